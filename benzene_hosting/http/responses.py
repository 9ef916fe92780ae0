"""Writes the response to a finished invocation, or to a request that was refused."""

from collections.abc import Awaitable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from benzene import Context, MediaFormat, PayloadError, Result
from benzene.dispatch.envelope import write_envelope
from benzene.dispatch.invoker import NO_RESULT
from benzene.dispatch.problems import write_problem
from benzene.formats import MediaFormats
from benzene.serialization import fold
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import (
    BUFFERED,
    NO_CONTENT,
    RawHeaders,
    Receive,
    Refusal,
    Response,
    Send,
    abort,
    encode_headers,
    respond,
)
from benzene_hosting.http.content import Download
from benzene_hosting.http.context import HttpContext
from benzene_hosting.http.statuses import REDIRECTS, STANDARD, STATUS_HEADER, HttpStatusMapper, StatusCodes
from benzene_hosting.http.streams import EVENTS, RAW, StreamFormat, event

_UNHEALTHY = Result.service_unavailable()


class Responder:
    def __init__(self, host: Host) -> None:
        self.statuses = StatusCodes(host.singleton(HttpStatusMapper))
        self._serializer = serializer = host.serializer
        self._formats = host.formats or None
        self._write_problem = partial(write_problem, host.problem_writer, serializer)
        self._content_type = (b"content-type", serializer.content_type.encode())
        self._null = b"null" if "json" in serializer.content_type else b""

    def answer(self, context: Context, health: bool, receive: Receive, send: Send) -> Awaitable[None]:
        if not isinstance(context, HttpContext):
            reply = to_json(write_envelope(context))
            return respond(context.raw, send, 200, [(b"content-type", b"application/json")], reply)
        result, download = context.result or NO_RESULT, context.download
        if download and not (result.is_successful and download is context.response_body):
            context.download = None
            return _then_close(download, self.answer(context, health, receive, send))
        if context.stream_format and not download and (result.is_successful or BUFFERED not in context.raw):
            return self._end_stream(context, context.stream_format, result)
        code = self._health_code(context, result) if health and not download else context.status_code
        if code in REDIRECTS and result.is_successful:
            context.response_headers[STATUS_HEADER] = result.status
        if download:
            sending = download.send(context.raw, receive, send, code, context.response_headers)
            return _then_close(download, sending)
        if self._formats is not None:
            headers, body = self._negotiated(self._formats, context, result, code)
        elif result.is_successful:
            body = context.response_body or self._no_payload(context, code)
            headers = [self._content_type] if body else []
        else:
            headers, body = self._problem(result, code)
        if context.has_response_headers:
            own = context.response_headers
            if not result.is_successful:
                own.pop("content-type", None)
            headers = ([] if "content-type" in own else headers) + encode_headers(own)
        if self._formats is not None:
            headers.append((b"vary", b"accept"))
        return respond(context.raw, send, code, headers, body)

    def _negotiated(
        self, formats: MediaFormats, context: HttpContext, result: Result[Any], code: int
    ) -> tuple[RawHeaders, bytes]:
        if not result.is_successful:
            return self._problem(result, code, formats.for_reply(context))
        format = formats.for_success(context)
        body = context.response_body or (b"" if format else self._no_payload(context, code))
        kind = (b"content-type", format.media_types[0].encode()) if format else self._content_type
        return [kind] if body else [], body

    def _no_payload(self, context: HttpContext, code: int) -> bytes:
        """Where OpenAPI promises JSON that may be null, generated clients fail on an empty body."""
        target = context.target or context.selection[2]  # A replayed result has not been through the router.
        return self._null if target and target.allows_null and code < 300 and code not in NO_CONTENT else b""

    def refuse(self, refusal: Refusal, *, as_error: bool = False) -> Response:
        """With `as_error` the code is at least 400, for a caller that reads only the code, such as a probe."""
        code, result = refusal.code, refusal.result
        if code == STANDARD.to_code(result):
            code = self.statuses.error_code_of(result) if as_error else self.statuses.code_of(result)
        headers, body = self._problem(result, code)
        return Response(code, headers + refusal.headers, body)

    def _problem(
        self, result: Result[Any], code: int, format: MediaFormat | None = None
    ) -> tuple[RawHeaders, bytes]:
        kind, body = self._write_problem(result, code, format)
        return [(b"content-type", kind.encode())], body

    def _health_code(self, context: HttpContext, result: Result[Any]) -> int:
        if result.is_successful and not self._is_unhealthy(context, result.payload):
            return context.status_code
        return self.statuses.error_code_of(_UNHEALTHY if result.is_successful else result)

    def _is_unhealthy(self, context: HttpContext, payload: Any) -> bool:
        if not isinstance(payload, Mapping):
            body = context.response_body or b""
            if body and self._formats is not None and self._formats.for_success(context):
                body = self._serializer.serialize(payload, Any)
            with suppress(PayloadError):  # Whatever its type, the body has the members that callers see.
                payload = self._serializer.deserialize(body, dict)
        members = payload.items() if isinstance(payload, Mapping) else ()
        return any(fold(str(name)) == "ishealthy" and not value for name, value in members)

    async def _end_stream(self, context: HttpContext, format: StreamFormat, result: Result[Any]) -> None:
        scope, send = context.raw, context.asgi_send
        if result.is_successful:
            last = b"" if scope["method"] == "HEAD" else format.closing
        elif format is EVENTS:
            last = b"event: error\n" + event(self._write_problem(result)[1])
        else:
            # The other formats cannot report a failure, and a clean end would pass for the whole answer.
            if "app" in scope and format is not RAW:  # Middleware that buffers may pass this much on.
                await send({"type": "http.response.body", "body": b"{aborted", "more_body": True})
            await abort(scope, send, f"The streamed response ended with {result.status}.")
        await send({"type": "http.response.body", "body": last})


async def _then_close(download: Download, answering: Awaitable[None]) -> None:
    async with aclosing(download):
        await answering
