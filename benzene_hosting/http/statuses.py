"""Statuses as HTTP codes, and back."""

from collections.abc import Mapping
from typing import Any, Final

from benzene import Result, Status
from benzene.errors import Problems
from benzene.logs import log
from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES
from benzene.serialization import fold

_CODES: Final[dict[str, int]] = {
    Status.OK: 200,
    Status.IGNORED: 200,
    Status.CREATED: 201,
    Status.ACCEPTED: 202,
    Status.UPDATED: 204,
    Status.DELETED: 204,
    Status.BAD_REQUEST: 400,
    Status.UNAUTHORIZED: 401,
    Status.FORBIDDEN: 403,
    Status.NOT_FOUND: 404,
    Status.CONFLICT: 409,
    Status.PRECONDITION_FAILED: 412,
    Status.VALIDATION_ERROR: 422,
    Status.PRECONDITION_REQUIRED: 428,
    Status.TOO_MANY_REQUESTS: 429,
    Status.UNEXPECTED_ERROR: 500,
    Status.NOT_IMPLEMENTED: 501,
    Status.SERVICE_UNAVAILABLE: 503,
    Status.TIMEOUT: 504,
}
_STATUSES: Final = {code: status for status, code in _CODES.items()} | {
    200: Status.OK,
    204: Status.DELETED,
    304: Status.OK,
    408: Status.TIMEOUT,
    502: Status.SERVICE_UNAVAILABLE,
}
_FINAL_CODES: Final = range(200, 600)
REDIRECTS: Final = frozenset(range(300, 400)) - {304}
#: Names the status of a redirect that a handler gave. A sender cannot otherwise tell it from a proxy's.
STATUS_HEADER: Final = "benzene-status"


class HttpStatusMapper:
    """Used by the servers, the gateways and the senders alike."""

    # `add_statuses` sets these, so that a subclass keeps the settings whatever its constructor does.
    _codes: Mapping[str, int] = _CODES
    _statuses: Mapping[int, str] = _STATUSES
    #: The application's own statuses, by their folded names.
    _own_codes: Mapping[str, int] = {}

    def to_code(self, result: Result[Any]) -> int:
        if code := self._codes.get(result.status):
            return code
        code = self._own_codes.get(fold(result.status), 0)
        if result.is_successful:
            return code or 200
        return code if code >= 300 else 500  # A failure must not pass for a success.

    def from_code(self, code: int) -> str:
        """The status of a reply that names none of its own."""
        return self._statuses.get(code, Status.UNEXPECTED_ERROR)


STANDARD: Final = HttpStatusMapper()


def read_statuses(settings: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """The `statuses` settings of each section, checked and merged. One mapper serves them all."""
    names = {fold(status): status for status in _CODES}
    codes: dict[str, int] = {}
    problems = Problems()
    for section, given in settings.items():
        own = {}
        for key, code in given.items():
            # A shell's variable cannot have a hyphen, so SEE_OTHER stands for see-other.
            spelt = key.lower().replace("_", "-") if key.isupper() else key
            own[names.setdefault(fold(key), spelt)] = code
        for status, code in own.items():
            allowed = _allowed_codes(status)
            if not status.strip() or not (status.isascii() and status.isprintable()):
                problems.append(f"{section}:statuses has {status!r}. Name a status in ASCII, as see-other.")
            elif code not in allowed:
                problems.append(
                    f"{section}:statuses gives {status} the code {code}. "
                    f"It needs one from {allowed[0]} to {allowed[-1]}."
                )
            elif codes.setdefault(status, code) != code:
                problems.append(
                    f"{section}:statuses gives {status} the code {code}, and another mount gives it "
                    f"{codes[status]}. A status has one code in an application."
                )
    problems.check()
    return codes


def _allowed_codes(status: str) -> range:
    if status in SUCCESS_STATUSES:
        return range(200, 300)
    return range(400, 600) if status in FAILURE_TITLES else _FINAL_CODES


def add_statuses(mapper: object, codes: Mapping[str, int]) -> None:
    """Apply the `statuses` settings. A code reads back as its standard status, or else the first listed."""
    if isinstance(mapper, HttpStatusMapper):  # Any other replacement decides everything itself.
        mapper._codes = {status: codes.get(status, code) for status, code in _CODES.items()}
        mapper._own_codes = {fold(status): code for status, code in codes.items()}
        mapper._statuses = {code: status for status, code in reversed(list(codes.items()))} | _STATUSES


class StatusCodes:
    """Wraps the application's mapper. If that fails, the standard mapping is used: the work is already done."""

    def __init__(self, mapper: HttpStatusMapper) -> None:
        self._mapper = mapper

    def code_of(self, result: Result[Any]) -> int:
        try:
            code = self._mapper.to_code(result)
            if code in _FINAL_CODES:
                return int(code)  # It may be an `HTTPStatus`.
            raise ValueError(f"to_code gave {code!r}, which is not a code from 200 to 599.")
        except Exception as error:
            log.error("The HttpStatusMapper failed", status=result.status, exc_info=error)
            return STANDARD.to_code(result)

    def error_code_of(self, failure: Result[Any]) -> int:
        """For callers that go by the code alone, and take one below 400 for a success."""
        return code if (code := self.code_of(failure)) >= 400 else STANDARD.to_code(failure)

    def is_listed(self, status: str) -> bool:
        """Whether the `statuses` setting lists this status."""
        return isinstance(self._mapper, HttpStatusMapper) and fold(status) in self._mapper._own_codes

    def status_of(self, code: int) -> str:
        try:
            status = self._mapper.from_code(code)
            if isinstance(status, str) and status:
                return status
            raise ValueError(f"from_code gave {status!r}, which is not a status.")
        except Exception as error:
            log.error("The HttpStatusMapper failed", code=code, exc_info=error)
            return STANDARD.from_code(code)
