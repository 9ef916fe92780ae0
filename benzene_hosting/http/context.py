"""The context of an HTTP request."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from types import MappingProxyType
from typing import Any, Literal
from urllib.parse import parse_qs

from benzene import Context, Headers, PayloadError, Result, Topic
from benzene.container.threads import on_event_loop
from benzene.dispatch.invoker import NO_RESULT
from benzene.lazy import lazy
from benzene_hosting.http.asgi import AsgiScope, Refusal, Send, joined_header
from benzene_hosting.http.conditions import names_tag
from benzene_hosting.http.content import Download
from benzene_hosting.http.streams import StreamFormat

MAX_QUERY_FIELDS = 1000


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
    #: A failure and its HTTP code. The code applies only while that failure is still `result`.
    exact_code: tuple[Result[Any], int] | None = None
    #: The last `Content` of bytes or a file to be written. It is sent only if it is still `response_body`.
    download: Download | None = None

    def __init__(self, topic: Topic, body: Any, native: AsgiScope, route: str, send: Send) -> None:
        self.topic = topic
        self.body = body
        self.raw = native
        self.route = route
        self.asgi_send = send

    @lazy
    def headers(self) -> Headers:
        names = self.invoker.names
        headers = request_headers(self.raw, names.tracestate)
        dict.pop(headers, names.version, None)
        return headers

    @property
    def status_code(self) -> int:
        """The HTTP code of the result so far."""
        if self.exact_code and self.result is self.exact_code[0]:
            return self.exact_code[1]
        result = self.result or NO_RESULT
        code: int = self.invoker.mapper.statuses.code_of(result)
        if self.download and self.download is self.response_body and result.is_successful:
            code = self.download.code or code
        may_be_held = self._response_headers and result.is_successful and self.stream_format is None
        return 304 if may_be_held and is_not_modified(self, code) else code

    @lazy
    def query(self) -> dict[str, list[str]]:
        try:
            text = self.raw.get("query_string", b"").decode()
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


def fail_with(context: HttpContext, refusal: Refusal) -> None:
    """For a failure inside the pipeline whose code, such as 406, no status stands for."""
    context.exact_code = refusal.result, refusal.code
    context.error, context.result = PayloadError(refusal.result), refusal.result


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


def is_not_modified(context: HttpContext, code: int) -> bool:
    """Whether a successful GET or HEAD names the response's `etag` in `If-None-Match`. Weak tags match too."""
    etag = context.response_headers.get("etag")
    if not etag or code >= 300 or context.raw["method"] not in ("GET", "HEAD"):
        return False
    return names_tag(joined_header(context.raw, "if-none-match"), etag)
