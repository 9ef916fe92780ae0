"""Results as gRPC statuses, and back."""

import re
from contextlib import suppress
from typing import Any, Final

from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from benzene import Error, Result, Status
from benzene.dispatch.problems import problem_of
from benzene.logs import log
from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES
from benzene_hosting.grpc.status_mapper import GrpcStatusMapper
from benzene_hosting.host import Host

STATUS_TRAILER: Final = "benzene-status"
DETAILS_TRAILER: Final = "grpc-status-details-bin"

# Clients begin to refuse metadata at 8 KiB, and then report their own error in place of the status.
# The text may triple when it is percent-encoded, and the details grow by a third as base64.
_TEXT_BYTES = 512
_DETAILS_BYTES = 2700

_UNKNOWN_OUTCOME: Final = error_details_pb2.ErrorInfo(reason="OUTCOME_UNKNOWN", domain="benzene.app")
# gRPC gives the code of throttling for a size limit too, and only its text tells them apart.
# These are the words of the C core, Go, Java and .NET.
_TOO_LARGE = re.compile(r"larger than max \(|message exceeds (the )?maximum|metadata size exceeds")
_OF_THE_REPLY = re.compile(r"CLIENT: Received|SERVER: Sent|Stream removed|Sending message|trying to send")


class Statuses:
    """The application's `GrpcStatusMapper` and `ProblemWriter`.

    If the mapper fails, the standard mapping is used, since the work may already be committed.
    """

    def __init__(self, host: Host) -> None:
        self._mapper = host.singleton(GrpcStatusMapper)
        self._problems = host.problem_writer

    def code_of(self, result: Result[Any]) -> StatusCode:
        try:
            return StatusCode(self._mapper.to_code(result))
        except Exception as error:
            log.error("The GrpcStatusMapper gave no code", status=result.status, exc_info=error)
            return GrpcStatusMapper().to_code(result)

    def refusal_code_of(self, refusal: Result[Any]) -> StatusCode:
        """For a call that has no reply to give, and so cannot end with `OK`."""
        codes = self.code_of(refusal), GrpcStatusMapper().to_code(refusal)
        return next((code for code in codes if code is not StatusCode.OK), StatusCode.UNAUTHENTICATED)

    def details_of(self, code: StatusCode, result: Result[Any]) -> tuple[str, bytes]:
        """The detail text and the `google.rpc.Status`, which hold no more than the problem document does."""
        detail = None
        if not result.is_successful:
            document = problem_of(self._problems, result)
            result, detail = Result.from_problem(result.status, document), document.get("detail")
        text = _clip((detail if isinstance(detail, str) else result.detail) or result.status)
        return text, _write_errors(code, text, result)

    def status_of(self, code: StatusCode, trailer: str, text: str) -> tuple[str, bool]:
        """A reply's status, and whether it is a success. `text` is gRPC's detail."""
        succeeded = code is StatusCode.OK
        if trailer and (succeeded or trailer not in SUCCESS_STATUSES):
            return trailer, succeeded and trailer not in FAILURE_TITLES
        # A call can still fail once the server has called it a success, as when the reply is too large.
        if code is StatusCode.RESOURCE_EXHAUSTED and (trailer or _TOO_LARGE.search(text)):
            ran = trailer or _OF_THE_REPLY.search(text)
            return Status.UNEXPECTED_ERROR if ran else Status.BAD_REQUEST, False
        try:
            if not (isinstance(status := self._mapper.from_code(code), str) and status):
                raise ValueError(f"from_code gave {status!r}, which is not a status.")
        except Exception as error:
            log.error("The GrpcStatusMapper gave no status", code=code.name, exc_info=error)
            status = GrpcStatusMapper().from_code(code)
        return status, status in SUCCESS_STATUSES or (succeeded and status not in FAILURE_TITLES)


def _write_errors(code: StatusCode, text: str, result: Result[Any]) -> bytes:
    """The `google.rpc.Status` of a failure, with as many errors as are safe to send."""
    status = status_pb2.Status(code=code.value[0], message=text)
    if result.outcome_unknown:
        status.details.add().Pack(_UNKNOWN_OUTCOME)
    request = error_details_pb2.BadRequest()
    room = _DETAILS_BYTES - status.ByteSize()
    for count, error in enumerate(result.errors):
        violation = request.field_violations.add(
            field=_clip(field_path(error.field or "")),
            description=_clip(error.message),
            reason=_clip(error.code or ""),
        )
        if request.ByteSize() > room:
            violation.Clear()
            violation.description = f"{len(result.errors) - count} more errors were left out."
            break
    if result.errors:
        status.details.add().Pack(request)
    return bytes(status.SerializeToString())


def read_failure(status: str, text: str, details: bytes) -> Result[Any]:
    """A peer's failure, with what its `google.rpc.Status` adds if that can be read."""
    errors, outcome_unknown = [], False
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(details).details:
            if detail.Unpack(request := error_details_pb2.BadRequest()):
                errors += [
                    Error(each.description, pointer(each.field) or None, each.reason or None)
                    for each in request.field_violations
                ]
            elif detail.Unpack(info := error_details_pb2.ErrorInfo()):
                outcome_unknown |= info == _UNKNOWN_OUTCOME
    failure = Result.failure(status, *(errors or ([Error(text)] if text and text != status else [])))
    return failure.with_outcome_unknown() if outcome_unknown else failure


def field_path(pointer: str) -> str:
    """`/items/0/sku` as `items[0].sku`."""
    segments = (part.replace("~1", "/").replace("~0", "~") for part in pointer.removeprefix("/").split("/"))
    return "".join(f"[{s}]" if s.isascii() and s.isdigit() else f".{s}" for s in segments).removeprefix(".")


def pointer(path: str) -> str:
    """`items[0].sku` as `/items/0/sku`."""
    segments = re.sub(r"\[([0-9]+)\]", r".\1", path).removeprefix(".").split(".") if path else ()
    return "".join("/" + segment.replace("~", "~0").replace("/", "~1") for segment in segments)


def _clip(text: str) -> str:
    data = text[: _TEXT_BYTES + 1].encode(errors="replace")
    if len(data) <= _TEXT_BYTES:
        return data.decode()
    return data[: _TEXT_BYTES - 3].decode(errors="ignore") + "..."
