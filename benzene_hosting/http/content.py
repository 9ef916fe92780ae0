"""`Content` as a raw body: its headers, and how it is sent."""

import asyncio
import re
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from urllib.parse import quote

from benzene import Content, Headers, Result
from benzene.content import check_size
from benzene.open_file import CHUNK_SIZE, FileChanged, OpenFile
from benzene_hosting.http.asgi import (
    BUFFERED,
    NO_CONTENT,
    AsgiScope,
    Receive,
    Refusal,
    Send,
    abort,
    encode_headers,
    respond,
    room_for_content,
)
from benzene_hosting.http.conditions import is_unchanged, range_of
from benzene_hosting.http.disconnects import DisconnectWatcher

#: Separators of paths, control characters, and the marks that reverse text, with which `fdp.exe` reads `exe.pdf`.
_NOT_IN_NAME = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
#: Browsers disagree over what the others mean between quotes.
_NOT_PLAIN = re.compile(r'[^ -~]|["%;]|(?<==)\?')
_MAX_NAME = 200
_MAX_BATCH = 64 * 1024


def content_headers(content: Content, own: Headers) -> Headers:
    """The headers of a response, in which the application's own win."""
    kind = content.content_type
    if kind[:5].lower() == "text/" and "charset=" not in kind.lower():
        kind += "; charset=utf-8"
    headers = Headers.lowered({"content-type": kind, "x-content-type-options": "nosniff"})
    if file := content.opened:
        headers.update(_file_headers(file, content.path or ""))
    if own:
        headers.update(own)
    if content.filename and (manner := own.get("content-disposition", "attachment")) in (
        "attachment",
        "inline",
    ):
        headers["content-disposition"] = manner + _name_parameters(content.filename)
    return headers


def _file_headers(file: OpenFile, path: str) -> dict[str, str]:
    from email.utils import formatdate

    # The path tells apart the files that one address gives, when a build has given them all the same time.
    where = zlib.crc32(path.encode(errors="replace"))
    return {
        "accept-ranges": "bytes",
        # Otherwise a shared cache may give one user's file to another, for a time guessed from its age.
        "cache-control": "no-cache",
        "etag": f'"{file.modified_ns:x}-{file.size:x}-{where:x}"',
        "last-modified": formatdate(min(file.modified_ns // 10**9, time.time()), usegmt=True),
    }


def _name_parameters(filename: str) -> str:
    """The name as RFC 6266 writes it: in ASCII, and also in full if that differs."""
    if len(filename) > _MAX_NAME:
        filename = filename[: _MAX_NAME - 20] + filename[-20:]
    name = _NOT_IN_NAME.sub("_", filename) if filename.strip(". ") else "_"
    plain = _NOT_PLAIN.sub("_", name)
    return f'; filename="{plain}"' + ("" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}")


def read_content(body: bytes, content_type: str, disposition: str | None) -> Content:
    """A peer's reply as `Content`, with the file name that `content-disposition` gives, if it can be read."""
    from email.message import Message
    from email.utils import collapse_rfc2231_value

    parsed, filename = Message(), ""
    parsed["content-disposition"] = disposition or ""
    with suppress(TypeError, ValueError):  # `email` raises these for some malformed `filename*` parameters.
        for name, value in parsed.get_params([], "content-disposition"):
            if name == "filename":  # `filename*` comes last, as a tuple, and so is preferred.
                filename = value if isinstance(value, str) else collapse_rfc2231_value(value)
    return Content(body, content_type, filename)


async def send_stream(
    scope: AsgiScope, send: Send, chunks: AsyncIterator[bytes], begin: Callable[[], Awaitable[None] | None]
) -> None:
    """Send a stream's body. `begin` sends the head, or gives `None` if no body is wanted.

    A write for each row would cost several times what the rows do. So a task sends what has gathered, and
    gets its turn as soon as the stream waits.
    """
    batch, size, room = bytearray(), 0, room_for_content(scope)
    head: Awaitable[None] | None = None
    flushing: asyncio.Task[None] | None = None

    async def flush() -> None:
        while data := bytes(batch):
            batch.clear()
            await send({"type": "http.response.body", "body": data, "more_body": True})

    try:
        async for chunk in chunks:
            if room is not None:
                check_size(size := size + len(chunk), room)
            if head is None:
                if (head := begin()) is None:
                    return
                await head
            batch += chunk
            if flushing is None or flushing.done():
                if flushing is not None:
                    flushing.result()
                flushing = asyncio.create_task(flush())
            if len(batch) >= _MAX_BATCH:
                await flushing
        if flushing is not None:
            await flushing
    finally:
        if flushing is not None:
            flushing.cancel()


class Download:
    """Bytes or an open file. What can fail is settled before the commit, and `send` follows it."""

    #: The code that the request's conditions or range call for, in place of the result's.
    code: int | None = None
    _has_left = False

    def __init__(self, given: Content, held: Content) -> None:
        self.given = given
        self._content = held
        self._size = held.opened.size if held.opened else len(held.data or b"")
        self._part = range(self._size)

    def plan(self, scope: AsgiScope, code: int, own: Headers) -> None:
        """Choose what to send. Raises if the request cannot be met."""
        self.code, self._part, method = None, range(self._size), scope["method"]
        if self._content.opened and code == 200 and method in ("GET", "HEAD") and _has_conditions(scope):
            validators = content_headers(self._content, own)
            if is_unchanged(scope, validators):
                self.code = 304
            elif method == "GET" and (part := range_of(scope, validators, self._size)) is not None:
                if not part:
                    own["content-range"] = f"bytes */{self._size}"
                    raise Refusal(416, Result.bad_request(f"The file has {self._size} bytes."))
                self.code, self._part = 206, part
        if method != "HEAD" and (self.code or code) not in NO_CONTENT:
            check_size(len(self._part), room_for_content(scope))

    async def send(self, scope: AsgiScope, receive: Receive, send: Send, code: int, own: Headers) -> None:
        part, headers = self._part, encode_headers(content_headers(self._content, own))
        if code in NO_CONTENT:
            return await respond(scope, send, code, headers, b"")
        if self.code == 206:
            headers.append((b"content-range", b"bytes %d-%d/%d" % (part.start, part.stop - 1, self._size)))
        headers.append((b"content-length", b"%d" % len(part)))
        await send({"type": "http.response.start", "status": code, "headers": headers})
        data = self._content.opened.whole if self._content.opened else self._content.data
        if scope["method"] == "HEAD":
            await send({"type": "http.response.body", "body": b""})
        elif data is not None and (len(part) <= CHUNK_SIZE or BUFFERED in scope):
            await send({"type": "http.response.body", "body": data[part.start : part.stop]})
        else:
            await self._send_chunks(scope, receive, send, data)

    async def aclose(self) -> None:
        if self._content is not self.given:  # Content that was given already open is its owner's to close.
            await self._content.aclose()

    async def _send_chunks(self, scope: AsgiScope, receive: Receive, send: Send, data: bytes | None) -> None:
        """A server drops what is sent to a client that has left, so the rest would be read for nothing."""
        task = asyncio.current_task()
        assert task is not None
        watcher = DisconnectWatcher(self, receive, task, Download._note_departure)
        if BUFFERED not in scope:
            watcher.start()
        try:
            async for chunk in self._chunks(data):
                if self._has_left:
                    return
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except FileChanged as error:
            await abort(scope, send, str(error))
        finally:
            watcher.stop()
        await send({"type": "http.response.body", "body": b""})

    def _chunks(self, data: bytes | None) -> AsyncIterator[bytes]:
        if data is not None:
            return _slices(data, self._part)
        assert self._content.opened is not None
        return self._content.opened.chunks(self._part.start, self._part.stop)

    def _note_departure(self) -> bool:
        self._has_left = True
        return False


def _has_conditions(scope: AsgiScope) -> bool:
    return any(name == b"range" or name.startswith(b"if-") for name, _ in scope["headers"])


async def _slices(data: bytes, part: range) -> AsyncIterator[bytes]:
    """The server copies what the socket does not take at once, so it gets a little at a time."""
    for start in part[::CHUNK_SIZE]:
        yield data[start : min(start + CHUNK_SIZE, part.stop)]
        await asyncio.sleep(0)
