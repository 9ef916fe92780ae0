"""The context of an HTTP request, and how its payloads are mapped."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from inspect import Parameter
from types import MappingProxyType
from typing import Any, Literal
from urllib.parse import parse_qs

from benzene import Content, Context, Headers, PayloadError, Result, Serializer, Topic
from benzene.container.threads import on_event_loop
from benzene.content import check_size
from benzene.dispatch.invoker import NO_RESULT
from benzene.dispatch.mapping import MAX_GATHERED_CONTENT, PayloadMapper, fits
from benzene.lazy import lazy
from benzene.serialization import fold
from benzene_hosting.http.asgi import (
    BUFFERED,
    NO_CONTENT,
    AsgiScope,
    CodedError,
    Send,
    encode_headers,
    joined_header,
)
from benzene_hosting.http.conditions import names_tag
from benzene_hosting.http.content import Download, content_headers, send_stream
from benzene_hosting.http.form_data import Form
from benzene_hosting.http.forms import UnreadForm
from benzene_hosting.http.statuses import StatusCodes
from benzene_hosting.http.streams import RAW, StreamFormat, choose_format

MAX_QUERY_FIELDS = 1000
#: The head of a stream waits this long for the first item, so that an early failure still gets its own status.
_HEAD_DELAY = 0.1


class BadQuery(PayloadError):
    """The caller's fault, also when it is middleware or an authenticator that reads the query."""


class HttpContext(Context):
    """`native` is the ASGI scope; `starlette.requests.Request(context.native)` reads the rest of it."""

    transport = "http"
    #: The route's template, such as `/orders/{id}`.
    route: str
    route_values: Mapping[str, str] = MappingProxyType({})
    #: The format of a streamed response that has begun.
    stream_format: StreamFormat | None = None
    #: A failure with a code of its own, which stands for as long as that is the result.
    exact_code: tuple[Result[Any], int] | None = None
    #: The last `Content` of bytes or a file to be written. It is the answer while it is `response_body`.
    download: Download | None = None

    def __init__(self, topic: Topic, body: Any, native: AsgiScope, route: str, send: Send) -> None:
        self.topic = topic
        self.body = body
        self.native = native
        self.route = route
        self.asgi_send = send

    @lazy
    def headers(self) -> Headers:
        names = self.invoker.names
        headers = request_headers(self.native, names.tracestate)
        dict.pop(headers, names.version, None)
        return headers

    @property
    def status_code(self) -> int:
        """The HTTP code of the result so far."""
        if self.error is not None:
            if isinstance(self.error, CodedError) and self.result is self.error.result:
                return self.error.code
            if self.exact_code and self.result is self.exact_code[0]:
                return self.exact_code[1]
        result = self.result or NO_RESULT
        code: int = self.invoker.mapper.statuses.code_of(result)
        if self.download and self.download is self.response_body and result.is_successful:
            code = self.download.code or code
        may_be_held = self._response_headers and result.is_successful and self.stream_format is None
        return 304 if may_be_held and _is_not_modified(self, code) else code

    @lazy
    def query(self) -> dict[str, list[str]]:
        try:
            text = self.native.get("query_string", b"").decode()
            return parse_qs(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_QUERY_FIELDS)
        except ValueError:
            reason = f"The query must be UTF-8, with at most {MAX_QUERY_FIELDS} values."
            raise BadQuery(Result.bad_request(reason)) from None

    @lazy
    def cookies(self) -> Mapping[str, str]:
        """The request's cookies, decoded. They are the caller's text: nothing here is signed."""
        from benzene_hosting.http.cookies import read_cookies  # It imports http.cookies and email.utils.

        return MappingProxyType(read_cookies(self.headers.get("cookie", "")))

    def set_cookie(
        self,
        name: str,
        value: str,
        *,
        max_age: int | timedelta | None = None,
        expires: datetime | None = None,
        path: str = "/",
        domain: str | None = None,
        secure: bool = True,
        httponly: bool = True,
        samesite: Literal["lax", "strict", "none"] = "lax",
    ) -> None:
        """Add a cookie to the response. Raises `ValueError` for one that a browser would not send back."""
        from benzene_hosting.http.cookies import write_cookie

        if self.stream_format is not None:
            raise RuntimeError("The response has begun. Set cookies before the handler returns its stream.")
        cookie = write_cookie(name, value, max_age, expires, path, domain, secure, httponly, samesite)
        self.response_headers.add("set-cookie", cookie)
        # A handler's thread runs on after a timeout, and cannot know of it.
        knows_failure = self.result is not None and not self.result.is_successful and on_event_loop()
        if self.target is not None and not knows_failure:
            self.on_completed(partial(self._withdraw_cookie, cookie))

    def _withdraw_cookie(self, cookie: str, result: Result[Any] | None) -> None:
        """A session must not be given for work that was rolled back, unless the handler chose the failure."""
        chosen = self.handled is not None and not self.handled.is_successful
        if not chosen and not (result or NO_RESULT).is_successful:
            kept = [pair for pair in self.response_headers.pairs() if pair != ("set-cookie", cookie)]
            self.response_headers.clear()
            self.response_headers.update(Headers(kept))

    def delete_cookie(
        self,
        name: str,
        *,
        path: str = "/",
        domain: str | None = None,
        secure: bool = True,
        samesite: Literal["lax", "strict", "none"] = "lax",
    ) -> None:
        """Have the browser forget a cookie. Give the arguments that it was set with."""
        self.set_cookie(name, "", max_age=0, path=path, domain=domain, secure=secure, samesite=samesite)


class _Names(dict[bytes, str]):
    """Header names as text. Requests repeat the same few, and a look-up costs a third of decoding one."""

    def __missing__(self, raw: bytes) -> str:
        if len(self) >= 1000:
            self.clear()
        name = raw.decode("utf-8", "replace").lower()
        return self.setdefault(raw, name) if len(raw) <= 100 else name


_names: dict[bytes, str] = _Names()


def request_headers(scope: AsgiScope, tracestate: str = "tracestate") -> Headers:
    """For a repeated name the last line wins, except where each line is a part of one value."""
    lines = scope["headers"]
    headers = Headers.lowered({_names[name]: text.decode("utf-8", "replace") for name, text in lines})
    if len(headers) < len(lines):
        for name, separator in (("cookie", b"; "), (tracestate, b",")):
            if name in headers:
                headers[name] = joined_header(scope, name, separator)
    return headers


def _is_not_modified(context: HttpContext, code: int) -> bool:
    """Whether a successful GET or HEAD names the response's `etag` in `If-None-Match`. Weak tags match too."""
    etag = context.response_headers.get("etag")
    if not etag or code >= 300 or context.native["method"] not in ("GET", "HEAD"):
        return False
    return names_tag(joined_header(context.native, "if-none-match"), etag)


class HttpMapper(PayloadMapper):
    def __init__(self, serializer: Serializer, statuses: StatusCodes) -> None:
        super().__init__(serializer)
        self.statuses = statuses

    def read(self, context: Any, body: Any, declared: Any) -> Any:
        if type(body) is not bytes:
            if isinstance(body, Form):
                lone = context.target.lone_parameter
                if lone and (values := body.lone_values(self.serializer, declared, lone.name)) is not None:
                    return self._read_lone(context, b"", declared, lone, values)
                query = context.query if context.native.get("query_string") else {}
                return body.bind(self.serializer, declared, context.route_values, query)
            if isinstance(body, UnreadForm):  # Middleware has sent the message to another topic.
                raise PayloadError(Result.bad_request("This topic takes no form."))
            if isinstance(body, AsyncGenerator) and not context.target.request_item:
                # The body was read by line because another version of the topic takes a stream.
                raise PayloadError(Result.bad_request("This version takes one message, and not NDJSON."))
        has_query, lone = context.native.get("query_string"), context.target.lone_parameter
        if lone and type(body) is bytes and (has_query or lone.default is not lone.empty):
            return self._read_lone(context, body, declared, lone)
        if not (has_query or context.route_values) or declared is bytes or context.target.request_item:
            return PayloadMapper.read(self, context, body, declared)
        if not isinstance(body, bytes):  # Middleware has replaced it.
            if fits(body, declared):
                return body
            body = body.encode() if isinstance(body, str) else self.serializer.serialize(body, Any)
        return self.serializer.bind(body, declared, context.route_values, context.query if has_query else {})

    def _read_lone(
        self, context: HttpContext, body: bytes, declared: Any, lone: Parameter, in_form: Sequence[str] = ()
    ) -> Any:
        """A whole request such as `limit: int = 10` takes the value of its own name, and else its default."""
        own = fold(lone.name)
        route = {name: text for name, text in context.route_values.items() if fold(name) == own}
        given: Mapping[str, Sequence[str]] = {own: in_form} if in_form else context.query
        query = {name: texts for name, texts in given.items() if fold(name) == own}
        if lone.default is lone.empty:
            return self.serializer.bind(body, declared, context.route_values, query or context.query)
        return (
            self.serializer.bind(body, declared, route, query)
            if body or route or query
            else copy(lone.default)
        )

    async def write_stream(self, context: Context, items: AsyncIterator[Any], item: Any) -> None:
        """Send the head and the items. The end is sent once the scope has closed."""
        assert isinstance(context, HttpContext)
        format = choose_format(joined_header(context.native, "accept"), self.serializer.content_type)
        headers = {"content-type": format.media_type, "cache-control": "no-cache"}
        head = _Head(context, self._code_of(context), format, lambda own: headers | own)
        await self._deliver(head, items, lambda: self._send_items(context, head, items, item))

    async def write_chunks(self, context: Context, chunks: AsyncIterator[bytes], content: Content) -> None:
        assert isinstance(context, HttpContext)
        head = _Head(context, self._code_of(context), RAW, lambda own: content_headers(content, own))
        await self._deliver(
            head, chunks, lambda: send_stream(context.native, context.asgi_send, chunks, head.begin)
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
            download.plan(context.native, self._code_of(context), context.response_headers)
        except CodedError as error:
            context.error, context.result = error.with_traceback(None), error.result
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
            if head.context.native["method"] != "HEAD":
                await send_body()
            head.begin()
        finally:
            timer.cancel()
            if head.sending is not None:
                await head.sending

    async def _send_items(
        self, context: HttpContext, head: "_Head", items: AsyncIterator[Any], item: Any
    ) -> None:
        size, first, is_buffered = 0, True, BUFFERED in context.native
        async for each in items:
            data = self.write(context, each, item)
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
        if self.sending is None and not _is_not_modified(self.context, self.code):
            self.sending = asyncio.ensure_future(self._send())
        return self.sending

    async def _send(self) -> None:
        context, format, send = self.context, self.format, self.context.asgi_send
        context.stream_format = format
        headers = encode_headers({"x-accel-buffering": "no"} | self.with_defaults(context.response_headers))
        if format is not RAW:
            headers.insert(0, (b"vary", b"accept"))
        await send({"type": "http.response.start", "status": self.code, "headers": headers})
        if format.opening and context.native["method"] != "HEAD":
            await send({"type": "http.response.body", "body": format.opening, "more_body": True})
