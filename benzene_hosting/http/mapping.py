"""How the payloads of an HTTP request and of its response are mapped."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from benzene import Content, Context, Headers, PayloadError, Result, Serializer
from benzene.content import check_size
from benzene.dispatch.invoker import NO_RESULT
from benzene.dispatch.mapping import MAX_GATHERED_CONTENT, PayloadMapper, fits
from benzene.formats import MediaFormats
from benzene.serialization import fold
from benzene_hosting.http.asgi import BUFFERED, NO_CONTENT, Refusal, encode_headers, joined_header
from benzene_hosting.http.content import Download, content_headers, send_stream
from benzene_hosting.http.context import HttpContext, fail_with, is_not_modified
from benzene_hosting.http.form_data import Form, places_of
from benzene_hosting.http.forms import UnreadForm
from benzene_hosting.http.statuses import StatusCodes
from benzene_hosting.http.streams import RAW, StreamFormat, choose_format

Query = Mapping[str, Sequence[str]]
#: The head of a stream waits this long for the first item, so that an early failure still gets its own status.
_HEAD_DELAY = 0.1


class HttpMapper(PayloadMapper):
    def __init__(self, serializer: Serializer, formats: MediaFormats, statuses: StatusCodes) -> None:
        super().__init__(serializer, formats)
        self.statuses = statuses

    def read(self, context: Any, body: Any, declared: Any) -> Any:
        route, lone = context.route_values, context.target.lone_parameter
        query: Query = {}
        if declared is bytes or context.target.request_item:
            route = {}
        elif context.raw.get("query_string"):
            query = context.query
        if lone and (query or type(body) is Form or lone.default is not lone.empty):
            body, route, query = self._for_lone(lone, declared, body, route, query)
        if type(body) is not bytes:
            if isinstance(body, Form):
                return body.bind(self.serializer, declared, route, query)
            if isinstance(body, UnreadForm):  # Middleware has sent the message to another topic.
                raise PayloadError(Result.bad_request("This topic takes no form."))
            if isinstance(body, AsyncGenerator) and not context.target.request_item:
                # The body was read by line because another version of the topic takes a stream.
                raise PayloadError(Result.bad_request("This version takes one message, and not NDJSON."))
        if not (query or route):
            return PayloadMapper.read(self, context, body, declared)
        if not isinstance(body, bytes) and fits(body, declared):  # Middleware has replaced it.
            return body
        if isinstance(body, str):
            body = body.encode()
        if not isinstance(body, bytes):
            body = self.serializer.serialize(body, Any)
        elif self.formats is not None:
            body = self.formats.to_json(context, body, declared)
        return self.serializer.bind(body, declared, route, query)

    def _for_lone(
        self, lone: Parameter, declared: Any, body: Any, route: Mapping[str, str], query: Query
    ) -> tuple[Any, Mapping[str, str], Query]:
        """What is left of a request for `name: str` or `limit: int = 10`, once other names are taken out."""
        places, own = places_of(self.serializer, declared), fold(lone.name)
        if places.is_object:
            return body, route, query
        texts = [text for name, values in query.items() if fold(name) == own for text in values]
        if isinstance(body, Form) and not any(places.is_whole or fold(name) == own for name, _ in body.files):
            body, texts = b"", places.lone_values(body.fields, own) or texts
        if lone.default is not lone.empty:  # Without a default, any single route parameter fills it.
            route = {name: text for name, text in route.items() if fold(name) == own}
        return body, route, {own: texts} if texts else {}

    async def write_stream(self, context: Context, items: AsyncIterator[Any], item: Any) -> None:
        """Send the head and the items. The end is sent once the scope has closed."""
        assert isinstance(context, HttpContext)
        try:
            format = choose_format(joined_header(context.raw, "accept"), self.serializer.content_type)
        except Refusal as refusal:
            return fail_with(context, refusal)
        headers = {"content-type": format.media_type, "cache-control": "no-cache"}
        head = _Head(context, self._code_of(context), format, lambda own: headers | own)
        await self._deliver(head, items, lambda: self._send_items(context, head, items, item))

    async def write_chunks(self, context: Context, chunks: AsyncIterator[bytes], content: Content) -> None:
        assert isinstance(context, HttpContext)
        head = _Head(context, self._code_of(context), RAW, lambda own: content_headers(content, own))
        await self._deliver(
            head, chunks, lambda: send_stream(context.raw, context.asgi_send, chunks, head.begin)
        )

    async def write_content(self, context: Context, content: Content) -> None:
        """Open a file and decide what of it to send. Nothing is sent until the scope has closed."""
        assert isinstance(context, HttpContext)
        # Middleware outside the scope may give the same content again, when its file has been deleted.
        if (download := context.download) is None or download.given is not content:
            if download is not None:
                await download.aclose()
            download = context.download = Download(content, await content.open())
        try:
            download.plan(context.raw, self._code_of(context), context.response_headers)
        except Refusal as refusal:
            fail_with(context, refusal)
        context.response_body = download

    def _code_of(self, context: Context) -> int:
        return self.statuses.code_of(context.result or NO_RESULT)

    async def _deliver(
        self, head: "_Head", items: AsyncIterator[Any], send_body: Callable[[], Awaitable[None]]
    ) -> None:
        if head.code in NO_CONTENT:  # The head would be the whole response, so it must wait for the commit.
            async for _ in items:
                pass
            return
        timer = asyncio.get_running_loop().call_later(_HEAD_DELAY, head.begin)
        try:
            if head.context.raw["method"] != "HEAD":
                await send_body()
            head.begin()
        finally:
            timer.cancel()
            if head.sending is not None:
                await head.sending

    async def _send_items(
        self, context: HttpContext, head: "_Head", items: AsyncIterator[Any], item: Any
    ) -> None:
        size, first, is_buffered = 0, True, BUFFERED in context.raw
        async for each in items:
            data = self.serializer.serialize(each, item)
            if is_buffered:
                check_size(size := size + len(data), MAX_GATHERED_CONTENT)
            if (sending := head.begin()) is None:
                return
            await sending
            chunk, first = head.format.frame(data, first), False
            await context.asgi_send({"type": "http.response.body", "body": chunk, "more_body": True})


@dataclass
class _Head:
    """The head of a streamed response, which a timer or the first item sends."""

    context: HttpContext
    code: int
    format: StreamFormat
    #: Gives all of the headers, from the application's own.
    with_defaults: Callable[[Headers], Headers]
    sending: asyncio.Future[None] | None = None

    def begin(self) -> asyncio.Future[None] | None:
        """`None` if the caller has this response already."""
        if self.sending is None and not is_not_modified(self.context, self.code):
            self.sending = asyncio.ensure_future(self._send())
        return self.sending

    async def _send(self) -> None:
        context, format, send = self.context, self.format, self.context.asgi_send
        context.stream_format = format
        headers = encode_headers({"x-accel-buffering": "no"} | self.with_defaults(context.response_headers))
        if format is not RAW:
            headers.insert(0, (b"vary", b"accept"))
        await send({"type": "http.response.start", "status": self.code, "headers": headers})
        if format.opening and context.raw["method"] != "HEAD":
            await send({"type": "http.response.body", "body": format.opening, "more_body": True})
