"""Results, their errors, and the status vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar, overload

T_co = TypeVar("T_co", covariant=True)
P = TypeVar("P")


class Status:
    """The statuses of the specification. They are plain strings, so an application can add its own."""

    OK: Final = "ok"
    CREATED: Final = "created"
    ACCEPTED: Final = "accepted"
    UPDATED: Final = "updated"
    DELETED: Final = "deleted"
    IGNORED: Final = "ignored"
    BAD_REQUEST: Final = "bad-request"
    VALIDATION_ERROR: Final = "validation-error"
    UNAUTHORIZED: Final = "unauthorized"
    FORBIDDEN: Final = "forbidden"
    NOT_FOUND: Final = "not-found"
    CONFLICT: Final = "conflict"
    PRECONDITION_FAILED: Final = "precondition-failed"
    PRECONDITION_REQUIRED: Final = "precondition-required"
    TOO_MANY_REQUESTS: Final = "too-many-requests"
    TIMEOUT: Final = "timeout"
    NOT_IMPLEMENTED: Final = "not-implemented"
    SERVICE_UNAVAILABLE: Final = "service-unavailable"
    UNEXPECTED_ERROR: Final = "unexpected-error"


SUCCESS_STATUSES: Final = frozenset(
    {Status.OK, Status.CREATED, Status.ACCEPTED, Status.UPDATED, Status.DELETED, Status.IGNORED}
)
FAILURE_TITLES: Final = {
    Status.BAD_REQUEST: "Bad request",
    Status.VALIDATION_ERROR: "Validation failed",
    Status.UNAUTHORIZED: "Unauthorized",
    Status.FORBIDDEN: "Forbidden",
    Status.NOT_FOUND: "Not found",
    Status.CONFLICT: "Conflict",
    Status.PRECONDITION_FAILED: "Precondition failed",
    Status.PRECONDITION_REQUIRED: "Precondition required",
    Status.TOO_MANY_REQUESTS: "Too many requests",
    Status.TIMEOUT: "Timeout",
    Status.NOT_IMPLEMENTED: "Not implemented",
    Status.SERVICE_UNAVAILABLE: "Service unavailable",
    Status.UNEXPECTED_ERROR: "Unexpected error",
}
#: The problem document's member that says a failure may have had its effect all the same.
OUTCOME_UNKNOWN: Final = "outcomeUnknown"
_PROBLEM_TYPES: Final = "https://benzene.app/problems/"
_DERIVED_MEMBERS: Final = frozenset({"status", "benzeneStatus", "detail", "errors"})


@dataclass(frozen=True, slots=True)
class Error:
    """One reason for a failure. `field` is a JSON Pointer into the request; `code` is for programs."""

    message: str
    field: str | None = None
    code: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.message, str):
            raise TypeError(f"An error's message is a string, not {type(self.message).__name__}.")


class Result(Generic[T_co]):
    """The outcome of an invocation: a status, with a payload on success or errors on failure."""

    __slots__ = ("_members", "errors", "is_successful", "payload", "status")

    def __init__(
        self,
        status: str,
        is_successful: bool,
        payload: T_co | None = None,
        errors: tuple[Error, ...] = (),
        _members: Mapping[str, Any] | None = None,
    ) -> None:
        self.status: Final = status
        self.is_successful: Final = is_successful
        self.payload: Final = payload
        self.errors: Final = errors
        self._members: Final = _members

    @overload
    @staticmethod
    def success(status: str) -> "Result[None]": ...
    @overload
    @staticmethod
    def success(status: str, payload: P) -> "Result[P]": ...
    @staticmethod
    def success(status: str, payload: Any = None) -> "Result[Any]":
        """A success with any status, the application's own included."""
        if not status or status in FAILURE_TITLES:
            raise ValueError(f"{status!r} is not a success status.")
        return Result(status, True, payload)

    @staticmethod
    def failure(status: str, *errors: str | Error) -> "Result[Any]":
        """A failure with any status, the application's own included."""
        if not status or status in SUCCESS_STATUSES:
            raise ValueError(f"{status!r} is not a failure status.")
        return Result(status, False, None, tuple(map(_as_error, errors)))

    @overload
    @staticmethod
    def ok() -> "Result[None]": ...
    @overload
    @staticmethod
    def ok(payload: P) -> "Result[P]": ...
    @staticmethod
    def ok(payload: Any = None) -> "Result[Any]":
        return Result(Status.OK, True, payload)

    @overload
    @staticmethod
    def created() -> "Result[None]": ...
    @overload
    @staticmethod
    def created(payload: P) -> "Result[P]": ...
    @staticmethod
    def created(payload: Any = None) -> "Result[Any]":
        return Result(Status.CREATED, True, payload)

    @overload
    @staticmethod
    def accepted() -> "Result[None]": ...
    @overload
    @staticmethod
    def accepted(payload: P) -> "Result[P]": ...
    @staticmethod
    def accepted(payload: Any = None) -> "Result[Any]":
        return Result(Status.ACCEPTED, True, payload)

    @overload
    @staticmethod
    def updated() -> "Result[None]": ...
    @overload
    @staticmethod
    def updated(payload: P) -> "Result[P]": ...
    @staticmethod
    def updated(payload: Any = None) -> "Result[Any]":
        return Result(Status.UPDATED, True, payload)

    @overload
    @staticmethod
    def deleted() -> "Result[None]": ...
    @overload
    @staticmethod
    def deleted(payload: P) -> "Result[P]": ...
    @staticmethod
    def deleted(payload: Any = None) -> "Result[Any]":
        return Result(Status.DELETED, True, payload)

    @overload
    @staticmethod
    def ignored() -> "Result[None]": ...
    @overload
    @staticmethod
    def ignored(payload: P) -> "Result[P]": ...
    @staticmethod
    def ignored(payload: Any = None) -> "Result[Any]":
        return Result(Status.IGNORED, True, payload)

    @staticmethod
    def bad_request(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.BAD_REQUEST, *errors)

    @staticmethod
    def validation_error(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.VALIDATION_ERROR, *errors)

    @staticmethod
    def unauthorized(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.UNAUTHORIZED, *errors)

    @staticmethod
    def forbidden(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.FORBIDDEN, *errors)

    @staticmethod
    def not_found(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.NOT_FOUND, *errors)

    @staticmethod
    def conflict(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.CONFLICT, *errors)

    @staticmethod
    def precondition_failed(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.PRECONDITION_FAILED, *errors)

    @staticmethod
    def precondition_required(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.PRECONDITION_REQUIRED, *errors)

    @staticmethod
    def too_many_requests(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.TOO_MANY_REQUESTS, *errors)

    @staticmethod
    def timeout(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.TIMEOUT, *errors)

    @staticmethod
    def not_implemented(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.NOT_IMPLEMENTED, *errors)

    @staticmethod
    def service_unavailable(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.SERVICE_UNAVAILABLE, *errors)

    @staticmethod
    def unexpected_error(*errors: str | Error) -> "Result[Any]":
        return Result.failure(Status.UNEXPECTED_ERROR, *errors)

    def as_failure(self) -> "Result[Any]":
        """This failure, typed so that a handler with another payload can return it."""
        if self.is_successful:
            raise ValueError(f"The result is {self.status}, which is not a failure.")
        return self

    def require_payload(self) -> T_co:
        """The payload, typed without `None`. Raises `ValueError` if there is none, as in a failure."""
        if self.payload is None:
            raise ValueError(f"The result is {self.status}, and has no payload.")
        return self.payload

    def with_problem(
        self,
        *,
        type: str | None = None,
        title: str | None = None,
        instance: str | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> "Result[T_co]":
        """This failure with the application's own members in its problem document."""
        if self.is_successful:
            raise ValueError("Only a failure has a problem document.")
        if taken := _DERIVED_MEMBERS.intersection(extensions or ()):
            raise ValueError(f"The framework writes {sorted(taken)}; give the extensions other names.")
        named = {"type": type, "title": title, "instance": instance}
        members = {**(self._members or {}), **(extensions or {})}
        members.update((name, value) for name, value in named.items() if value is not None)
        return Result(self.status, False, None, self.errors, members)

    @property
    def outcome_unknown(self) -> bool:
        """Whether this failure may have had its effect all the same, so that repeating it is unsafe."""
        return self._members is not None and self._members.get(OUTCOME_UNKNOWN) is True

    def with_outcome_unknown(self) -> "Result[T_co]":
        return self.with_problem(extensions={OUTCOME_UNKNOWN: True})

    @property
    def detail(self) -> str:
        """The error messages as one line."""
        return ", ".join([error.message for error in self.errors])

    @property
    def problem(self) -> dict[str, Any] | None:
        """The RFC 9457 document of a failure, with its wire names; `None` for a success."""
        if self.is_successful:
            return None
        document: dict[str, Any] = {}
        if title := FAILURE_TITLES.get(self.status):
            document = {"type": _PROBLEM_TYPES + self.status, "title": title}
        document["benzeneStatus"] = self.status
        if self.errors:
            document["detail"] = self.detail
            document["errors"] = list(map(_wire_error, self.errors))
        return {**document, **self._members} if self._members else document

    @staticmethod
    def from_problem(status: str, document: object) -> "Result[Any]":
        """Rebuild a peer's failure. An unreadable document leaves the status standing, with no errors."""
        if not isinstance(document, Mapping):
            return Result.failure(status)
        listed, detail = document.get("errors"), document.get("detail")
        if isinstance(listed, list):
            errors = [
                Error(entry["message"], _text(entry.get("field")), _text(entry.get("code")))
                for entry in listed
                if isinstance(entry, Mapping) and isinstance(entry.get("message"), str)
            ]
        else:
            errors = [Error(detail)] if _text(detail) else []  # type: ignore[arg-type]
        members = {name: value for name, value in document.items() if name not in _DERIVED_MEMBERS}
        return Result.failure(status, *errors).with_problem(extensions=members)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        return (self.status, self.payload, self.problem) == (other.status, other.payload, other.problem)

    def __repr__(self) -> str:
        return f"Result({self.status!r}, {self.payload if self.is_successful else self.errors!r})"


def _as_error(error: str | Error) -> Error:
    return error if isinstance(error, Error) else Error(error)


def _wire_error(error: Error) -> dict[str, str]:
    members = {"message": error.message}
    if error.field is not None:
        members["field"] = error.field
    if error.code is not None:
        members["code"] = error.code
    return members


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
