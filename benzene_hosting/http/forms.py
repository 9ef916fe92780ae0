"""Reads a request's form, once authentication and the limits have let the request through."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import parse_qs

from benzene import Context, Next, PayloadError
from benzene_hosting.http.asgi import Receive, Refusal
from benzene_hosting.http.bodies import BodyReader, ClientLeft, declared_length, no_room, over_limit
from benzene_hosting.http.context import HttpContext, fail_with
from benzene_hosting.http.form_data import NOT_UTF8, Form
from benzene_hosting.http.settings import HttpSettings
from benzene_hosting.http.statuses import STANDARD
from benzene_hosting.parts.budget import MemoryBudget

_URLENCODED = re.compile(rb"\s*application/x-www-form-urlencoded\s*(;|$)", re.IGNORECASE)
_MULTIPART = re.compile(rb'\s*multipart/form-data\s*;.*?\bboundary="?([^";\s]+)', re.IGNORECASE)
#: `curl -d` labels any body a form. A real form begins with a name and `=`, which JSON and XML never do.
_FIRST_NAME = re.compile(rb"[\w%&*+.~$-][!-<>-~]{0,2000}=")


class Forms:
    """Middleware for the requests that say they are forms. It leaves any other body to the serializer."""

    def __init__(self, http: HttpSettings, bodies: BodyReader) -> None:
        self.http = http
        self.bodies = bodies
        self.disk = MemoryBudget(max(http.max_upload_space, http.max_upload_size))

    def can_wait(self, headers: Mapping[bytes, bytes]) -> bool:
        """Whether the body is multipart, and so is read later. Raises `Refusal` if its length is over the limit."""
        if not _MULTIPART.match(headers[b"content-type"]):
            return False
        declared_length(headers, self.http.max_upload_size)
        return True

    async def handle(self, context: HttpContext, next: Next) -> None:
        target = context.invoker.select(context)
        if target and target.reads_whole and target.request_type is not bytes:
            try:
                context.body = await self._read(context)
            except Refusal as refusal:
                context.response_headers.update({k.decode(): v.decode() for k, v in refusal.headers})
                if refusal.code != STANDARD.to_code(refusal.result):
                    fail_with(context, refusal)
                context.result = refusal.result
                return
            except PayloadError as error:
                context.error, context.result = error.with_traceback(None), error.result
                return
        await next()

    async def _read(self, context: Context) -> Any:
        body = context.body
        if isinstance(body, UnreadForm):
            return await body.read(context)
        if type(body) is not bytes:  # Middleware has replaced it.
            return body
        kind = dict(context.raw["headers"])[b"content-type"]
        if _URLENCODED.match(kind) and _FIRST_NAME.match(body):
            return self._urlencoded(body)
        if (multipart := _MULTIPART.match(kind)) and b"--" + multipart[1] in body:
            from benzene_hosting.http.multipart import MultipartReader  # It imports the parser.

            return await MultipartReader(kind, self.http, may_spool=False).read(_only(body))
        return body

    def _urlencoded(self, body: bytes) -> Form:
        """Parse it like a query. Starlette's parser would garble text that is not percent-encoded UTF-8."""
        http = self.http
        if body.count(b"&") >= http.max_form_fields:
            raise over_limit("The form", http.max_form_fields, "fields")
        longest = http.max_form_field_size
        if len(body) > longest and any(
            len(pair.partition(b"=")[2] or pair) > longest for pair in body.split(b"&")
        ):
            raise over_limit("A field of the form", longest)
        try:
            return Form(parse_qs(body.decode(), keep_blank_values=True, errors="strict"))
        except ValueError:
            raise Refusal(400, NOT_UTF8) from None


class UnreadForm:
    """`context.body`, until the files are wanted. It is read once, however often the invocation is retried."""

    _form: Form | None = None
    _has_begun = False

    def __init__(
        self, forms: Forms, context: Context, receive: Receive, ended: Callable[[], None] | None
    ) -> None:
        from benzene_hosting.http.multipart import IN_MEMORY, MultipartReader

        self._forms = forms
        self._receive = receive
        self._ended = ended
        headers = dict(context.raw["headers"])
        # Some servers let a chunked body run past its `content-length`.
        length = declared_length(headers, forms.http.max_upload_size)
        may_spool = b"transfer-encoding" in headers or not 0 < length <= IN_MEMORY
        self._reader = MultipartReader(headers[b"content-type"], forms.http, may_spool=may_spool)
        if may_spool:
            context.on_completed(self._close)  # This comes after the last attempt's scope has closed.

    async def read(self, context: Context) -> Form:
        if self._form is None:
            if self._has_begun:
                raise ClientLeft
            # What has been read of a body that fails cannot be had again, so `Retry` must not try.
            self._has_begun = context.streamed = True
            # `ended` refers to the context, a cycle that would leave the files to the collector.
            ended, self._ended = self._ended, None
            # Free the handler's thread while reading, or a few slow clients could hold the whole pool.
            had_thread = context.scope.release_unused_thread()  # type: ignore[attr-defined]
            self._form = await self._reader.read(self._chunks())
            context.streamed = False
            if ended:
                ended()
            if self._reader.uses_disk and context.invoker.names.idempotency_key in context.headers:
                # Hash the files on a thread now, or idempotency would do so on the event loop.
                await asyncio.to_thread(getattr, self._form, "digest")
            if had_thread:
                await context.invoker.acquire_thread(context)
        return self._form

    async def _chunks(self) -> AsyncIterator[bytes]:
        forms, receive, size, more = self._forms, self._receive, 0, True
        while more:
            message = await forms.bodies.receive(receive)
            if message["type"] != "http.request":
                raise ClientLeft
            chunk, more = message.get("body", b""), message.get("more_body", False)
            if (size := size + len(chunk)) > forms.http.max_upload_size:
                raise over_limit("The body", forms.http.max_upload_size)
            memory, disk = self._reader.usage_with(len(chunk))
            if not (forms.bodies.budget.hold(receive, memory) and forms.disk.hold(receive, disk)):
                raise no_room()
            yield chunk

    async def _close(self, result: object) -> None:
        self._forms.disk.release(self._receive)
        await self._reader.close()


async def _only(body: bytes) -> AsyncIterator[bytes]:
    yield body
