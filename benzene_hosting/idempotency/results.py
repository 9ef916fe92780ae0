"""Turns a handler's result into a record, and a record into a duplicate's result."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any, Final

from msgspec.structs import replace

from benzene import Content, Context, Error, PayloadError, Result, Serializer
from benzene.dispatch.local import LocalMapper
from benzene.dispatch.mapping import is_stream
from benzene.dispatch.versions import Target
from benzene.serialization import revealing_secrets
from benzene_hosting.idempotency.record import Record, write_record

REPLAYED_HEADER: Final = "idempotent-replayed"
_MASK: Final = b"**********"
_NOT_KEPT: Final = Result.conflict(
    Error(
        "This request was completed already, and its result cannot be given again.", code="already-completed"
    )
)


def record_result(
    context: Context,
    target: Target,
    serializer: Serializer,
    request: Record,
    earlier_headers: Sequence[tuple[str, str]],
) -> tuple[Record, bytes]:
    result, payload = context.result, b""
    assert result is not None
    record = replace(request, status=result.status)
    if context.has_response_headers:
        # Middleware sets its own again for a duplicate, and a session is no part of a result.
        record.headers = [
            (name, str(value))
            for name, value in context.response_headers.pairs()
            if (name, value) not in earlier_headers and name != "set-cookie"
        ]
    if isinstance(content := result.payload, Content):
        if content.data is None or target.request_item:  # A stream is yet to run, and a file may change.
            return _without_result(record), b""
        kind, name = content.content_type, content.filename
        return replace(record, format=3, payload="content", content_type=kind, filename=name), content.data
    # A payload that cannot be written is for the transport to report: a one-way transport does not mind.
    with suppress(Exception):
        if not target.request_item and not is_stream(result.payload):
            if result.payload is not None and target.response_type is not NoneType:
                write = partial(serializer.serialize, result.payload, target.response_type)
                record.payload, payload = "follows", write()
                if _MASK in payload:
                    with revealing_secrets():
                        record.masked = write() != payload
            return record, payload
    return _without_result(record), b""


def is_streamed(result: Result[Any] | None) -> bool:
    payload = result and result.payload
    return payload.stream is not None if isinstance(payload, Content) else is_stream(payload)


def write_completion(record: Record, payload: bytes, limit: int) -> bytes:
    data = write_record(record, payload)
    return data if len(data) <= limit else write_record(_without_result(record))


def _without_result(record: Record) -> Record:
    return replace(record, headers=[], payload="lost", content_type="", filename=None)


def replay(
    context: Context, target: Target, serializer: Serializer, record: Record, payload: bytes, replies: bool
) -> None:
    if not replies or record.payload == "none":
        context.result = Result(record.status, True)
    # In process the first caller got the secrets themselves, and a mask would pass for one.
    elif record.payload == "lost" or (record.masked and isinstance(context.invoker.mapper, LocalMapper)):
        context.result, context.response_headers[REPLAYED_HEADER] = _NOT_KEPT, "true"
        return
    elif record.payload == "content":
        context.result = Result(record.status, True, Content(payload, record.content_type, record.filename))
    elif (typed := _read_exactly(serializer, payload, target.response_type)) is not None:
        context.result = context.handled = Result(record.status, True, typed)
        context.target = target
    else:
        context.result = Result(record.status, True, serializer.deserialize(payload, Any))
    for name, value in record.headers:
        context.response_headers.add(name, value)
    context.response_headers[REPLAYED_HEADER] = "true"


def _read_exactly(serializer: Serializer, payload: bytes, declared: Any) -> Any:
    """The payload as its type, unless reading changes it, as a validator or a later release's fields may."""
    with suppress(PayloadError, TypeError):
        value = serializer.deserialize(payload, declared)
        # What was stored as data must not come back as a raw body.
        if not isinstance(value, Content) and serializer.serialize(value, declared) == payload:
            return value
    return None
