"""Reading requests and writing responses in ASGI's terms."""

import asyncio
import re
import string
from collections.abc import Awaitable, Callable, Iterable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote, unquote_to_bytes

from benzene import Headers, Result
from benzene.dispatch.mapping import MAX_GATHERED_CONTENT
from benzene.logs import log
from benzene_hosting.http.routes import Template, split_path

AsgiScope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
AsgiApp = Callable[[AsgiScope, Receive, Send], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]

#: Keys of the ASGI scope. `call_buffered` sets the first two, and `HttpService` the last for a mounted application.
BUFFERED, DEADLINE, MOUNTS = "benzene_buffered", "benzene_deadline", "benzene_mounts"
#: The codes whose responses have no content.
NO_CONTENT = frozenset({204, 205, 304})

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_FRAMING = frozenset({"content-length", "transfer-encoding"})
#: An escaped letter, digit, `-`, `.` or `_`. No client needs one, and a gateway may not decode it.
_NEEDLESS_ESCAPE = re.compile(r"%(?:2[DE]|3[0-9]|[46][1-9A-F]|[57][0-9A]|5F)", re.IGNORECASE)
#: A host that names a replica, not a site; and any host's port.
_REPLICA = re.compile(r"^(localhost|[\d.]+|\[.*\])(:\d*)?$|:\d*$")
#: An int, since `in` finds an int in `bytes` several times as fast as it finds `bytes`.
_PERCENT = ord("%")
_SAFE_IN_QUERY = string.punctuation.replace("#", "")


class Refusal(Exception):
    """Refuses a request with an HTTP code, a failure and headers.

    If `code` is the standard one for the result, the `HttpStatusMapper` may replace it. Any other code, such
    as 413, is sent as given.
    """

    def __init__(self, code: int, result: Result[Any], *headers: tuple[bytes, bytes]) -> None:
        self.code = code
        self.result = result
        self.headers = list(headers)


def joined_header(scope: AsgiScope, name: str, separator: bytes = b",") -> str:
    wanted = name.encode()
    return separator.join(v for key, v in scope["headers"] if key == wanted).decode("utf-8", "replace")


def room_for_content(scope: AsgiScope) -> int | None:
    """How large a raw body may be, on a platform that takes a response whole."""
    return scope.get("benzene_max_content", MAX_GATHERED_CONTENT) if BUFFERED in scope else None


def read_path(scope: AsgiScope) -> tuple[list[str], list[str]]:
    """The decoded segments below the root path, and a copy in which needless escapes match no route.

    Segment 0 is the text before the first slash. It is kept because some servers accept a target like `x/admin`.
    """
    segments = spelling = (scope["path"] or "/").split("/")
    if (raw := scope.get("raw_path")) and _PERCENT in raw:
        path = raw.partition(b"?")[0].decode("utf-8", "replace")
        if unquote(path) == scope["path"]:  # Otherwise middleware has rewritten the path.
            segments, spelling = _decode(path), _decode(_NEEDLESS_ESCAPE.sub("%00", path))
    if root := scope.get("root_path"):
        size = len(prefix := ["", *split_path(root)])
        if segments[1:size] == prefix[1:]:
            first = "" if spelling[:size] == prefix else "misspelt"
            return [first, *(segments[size:] or [""])], [first, *(spelling[size:] or [""])]
    return segments, spelling


def is_utf8_path(scope: AsgiScope) -> bool:
    """Servers decode invalid bytes as U+FFFD, which would give different paths the same value."""
    try:
        unquote_to_bytes((scope.get("raw_path") or b"").partition(b"?")[0]).decode()
    except UnicodeDecodeError:
        return False
    return True


def _decode(path: str) -> list[str]:
    """Splitting comes first, so that `%2F` stays in its segment."""
    return [unquote(segment) for segment in path.split("/")]


def location_of(template: Template, given: Sequence[str], scope: AsgiScope) -> str | None:
    """The request's address with the route as written; `None` if a client would resolve it to another."""
    segments = [*filter(None, scope.get("root_path", "").split("/")), *template.respell(given)[1:]]
    if {".", ".."}.intersection(segments):
        return None
    # Only a path of `/` begins with an empty segment, and slashes are escaped, so this names no other host.
    path = "".join("/" + quote(each, safe="!$&'()*+,=:@", errors="replace") for each in segments)
    query = quote(scope.get("benzene_whole_query") or scope.get("query_string", b""), safe=_SAFE_IN_QUERY)
    return f"{path}?{query}" if query else path


def address_of(scope: AsgiScope) -> dict[str, Any]:
    """The site and the URL that a request was sent to, whichever replica has it."""
    hosts = (text.decode("latin-1").lower() for name, text in scope.get("headers", ()) if name == b"host")
    query = scope.get("benzene_whole_query") or scope.get("query_string", b"").decode("latin-1")
    return {
        "host": [_REPLICA.sub("", host) for host in hosts],
        "url": (scope.get("root_path", ""), scope.get("raw_path") or scope.get("path"), query),
    }


def header_value(value: object) -> str:
    """A value that stays one header: control characters and non-ASCII text are percent-encoded."""
    text = str(value)
    if not (text.isascii() and text.isprintable()):
        text = quote(text, safe=string.punctuation + " ", errors="replace")
    return text.strip()


def is_header_name(name: str) -> bool:
    return _TOKEN.fullmatch(name) is not None and name not in _FRAMING


def encode_headers(headers: Headers) -> RawHeaders:
    encoded = []
    for name, value in headers.pairs():
        if is_header_name(name):
            encoded.append((name.encode(), header_value(value).encode()))
        else:
            log.warning("A response header was left out: HTTP does not allow it", header=name[:100])
    return encoded


async def respond(scope: AsgiScope, send: Send, code: int, headers: RawHeaders, body: bytes) -> None:
    if code in NO_CONTENT:
        headers, body = [header for header in headers if header[0] != b"content-type"], b""
    if code not in (204, 304):
        headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": code, "headers": headers})
    await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else body})


async def abort(scope: AsgiScope, send: Send, reason: str) -> NoReturn:
    """End a response that has begun, in a way that cannot pass for the whole answer."""
    if "app" in scope:
        # A framework's middleware may take the exception and end the body cleanly. A second head makes it fail.
        with suppress(Exception):
            await send({"type": "http.response.start", "status": 500, "headers": []})
    raise ConnectionAbortedError(reason)


def replay(body: bytes, then: Receive | None = None) -> Receive:
    """A `receive` for a body that has been read already."""
    waiting = [body]

    async def receive() -> MutableMapping[str, Any]:
        if waiting:
            return {"type": "http.request", "body": waiting.pop()}
        return await (then() if then else asyncio.Future[MutableMapping[str, Any]]())

    return receive


class Response(NamedTuple):
    code: int
    headers: RawHeaders
    body: bytes


async def never_sends(message: MutableMapping[str, Any]) -> None:
    """The `send` of a context whose response Benzene does not write, such as a native route's."""
    raise RuntimeError("This request's response is not Benzene's to send.")


def buffered_scope(
    method: str, raw_path: str, query: str, headers: Iterable[tuple[str, str]], **more: Any
) -> AsgiScope:
    """The ASGI scope of a request that a platform has handed over as an event.

    The path and query are still percent-encoded. `more` goes into the scope: `root_path`, `client`,
    `benzene_deadline` (a `time.monotonic()` value), `benzene_event` (the platform's own request),
    `benzene_whole_query` (for a redirect, if the platform's own values were taken out of `query`),
    `benzene_max_content` (the largest `Content` that the platform's reply can carry).
    """
    return {
        "type": "http",
        "http_version": "1.1",
        "scheme": "https",
        "method": method,
        "path": unquote(raw_path),
        "raw_path": raw_path.encode(errors="replace"),
        "query_string": query.encode(errors="replace"),
        "headers": [
            (name.lower().encode(errors="replace"), value.encode(errors="replace")) for name, value in headers
        ],
        BUFFERED: True,
        **more,
    }


async def call_buffered(
    app: AsgiApp,
    method: str,
    raw_path: str,
    query: str,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    **more: Any,
) -> Response:
    """One whole request and its whole response. The other arguments are those of `buffered_scope`."""
    scope = buffered_scope(method, raw_path, query, headers, **more)
    messages: list[MutableMapping[str, Any]] = []

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            messages.clear()  # A stream that fails is answered again, as the failure.
        messages.append(message)

    await app(scope, replay(body), send)
    start, *chunks = messages
    return Response(start["status"], start.get("headers", []), b"".join([c.get("body", b"") for c in chunks]))
