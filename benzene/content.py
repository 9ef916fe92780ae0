"""A payload that is sent as a raw body: bytes, text, a stream or a file."""

import asyncio
import codecs
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from copy import copy
from typing import Any, Self

from benzene.open_file import OpenFile
from benzene.upload import UNKNOWN_TYPE, Upload, file_schema

_CHARSET = re.compile(r';\s*charset="?([^\s;"]+)', re.IGNORECASE)


class Content:
    """A file or other content. On an HTTP route it is the raw body of the response."""

    #: The bytes, unless they are in a stream or a file.
    data: bytes | None = None
    stream: AsyncIterable[bytes | str] | None = None
    path: str | None = None
    #: The file, in the copy that `open` gives.
    opened: OpenFile | None = None
    _is_spent = False

    def __init__(
        self, data: bytes | str | AsyncIterable[bytes | str], content_type: str, filename: str | None = None
    ) -> None:
        """Text is encoded as the charset in `content_type` says, or else as UTF-8.

        With a `filename`, a browser saves it.
        """
        if not isinstance(content_type, str) or not isinstance(filename, str | None):
            raise TypeError("The content_type and filename of a Content are text.")
        self.content_type = _writable(content_type) or UNKNOWN_TYPE
        self.filename = _writable(filename) if filename else None
        if isinstance(data, bytes | bytearray | memoryview):
            self.data = bytes(data)
        elif isinstance(data, str):
            self.data = data.encode(self._encoding)
        elif isinstance(data, AsyncIterable):
            self.stream = data
        else:
            raise TypeError(
                f"Content takes bytes, text or an async stream of them, and not a {type(data).__name__}. "
                "For a file, use Content.file(path)."
            )

    @classmethod
    def file(
        cls, path: str | os.PathLike[str], content_type: str | None = None, filename: str | None = None
    ) -> Self:
        """The type is by default that of the extension. The file is opened once the handler has returned."""
        path = os.fsdecode(path)
        content = cls(b"", content_type or _type_of(filename) or _type_of(path) or UNKNOWN_TYPE, filename)
        content.data, content.path = None, path
        return content

    async def read(self, limit: int | None = None) -> bytes:
        """All of the bytes. More than `limit` of them raise `OverflowError`."""
        if self.data is not None:
            check_size(len(self.data), limit)
            return self.data
        async with aclosing(self.chunks()) as chunks:
            return await gather_chunks(chunks, limit)

    def chunks(self) -> AsyncGenerator[bytes, None]:
        """The bytes, piece by piece. A stream can be read once."""
        return self._stored() if self.stream is None else self._encoded(self.stream)

    async def open(self) -> Self:
        """For a file, a copy that holds it open, and so can be read whatever becomes of the path."""
        if self.path is None or self.opened is not None:
            return self
        held = copy(self)
        held.opened = await self._open_file()
        return held

    async def aclose(self) -> None:
        """Close a file that is held open, or an unread stream. Reading a stream closes it."""
        if self.opened is not None:
            await self.opened.aclose()
        elif self.stream is not None and not self._is_spent:
            self._is_spent = True
            await _close(self.stream)

    def with_data(self, data: bytes) -> "Content":
        return Content(data, self.content_type, self.filename)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        source = self.path or ("a stream" if self.data is None else f"{len(self.data)} bytes")
        return f"<Content {self.content_type!r}, filename={self.filename!r}: {source}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return file_schema(Content, _from_upload, _to_upload)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.data, id(self.stream), self.path, self.content_type, self.filename

    @property
    def _encoding(self) -> str:
        return named[1] if (named := _CHARSET.search(self.content_type)) else "utf-8"

    async def _open_file(self) -> OpenFile:
        assert self.path is not None
        return await asyncio.to_thread(OpenFile, self.path)

    async def _stored(self) -> AsyncGenerator[bytes, None]:
        if self.data is not None:
            yield self.data
            return
        file = self.opened or await self._open_file()
        try:
            async for chunk in file.chunks(0, file.size):
                yield chunk
        finally:
            if file is not self.opened:
                await file.aclose()

    async def _encoded(self, stream: AsyncIterable[bytes | str]) -> AsyncGenerator[bytes, None]:
        if self._is_spent:  # A second read would silently give partial content.
            raise RuntimeError("The stream of this Content has been read already.")
        self._is_spent, encoder, pieces = True, None, aiter(stream)
        encoding = self._encoding
        try:
            async for piece in pieces:
                if isinstance(piece, str) and encoding == "utf-8":
                    yield piece.encode()
                elif isinstance(piece, str):  # Some encodings start with a BOM, or are stateful.
                    encoder = encoder or codecs.getincrementalencoder(encoding)()
                    yield encoder.encode(piece)
                elif isinstance(piece, bytes | bytearray | memoryview):
                    yield bytes(piece)
                else:
                    raise TypeError(
                        f"A Content's stream gives bytes or text, and not a {type(piece).__name__}."
                    )
            if encoder and (rest := encoder.encode("", final=True)):
                yield rest
        finally:
            if pieces is not stream:
                await _close(pieces)
            await _close(stream)


async def gather_chunks(chunks: AsyncIterable[bytes], limit: int | None) -> bytes:
    gathered = bytearray()
    async for chunk in chunks:
        check_size(len(gathered) + len(chunk), limit)
        gathered += chunk
    return bytes(gathered)


def check_size(size: int, limit: float | None) -> None:
    if limit is not None and size > limit:
        raise OverflowError(
            f"There are over {limit} bytes, which is the most that can be carried in one piece here."
        )


async def _close(stream: object) -> None:
    if close := getattr(stream, "aclose", None):
        await close()


def _from_upload(upload: Upload) -> Content:
    with upload.file as file:
        return Content(file.read(), upload.content_type, upload.filename)


def _to_upload(content: Content) -> Upload:
    if content.data is None:
        raise TypeError(
            "A Content of a stream or a file can only be the whole payload of a handler's result."
        )
    return Upload(content.data, content.filename or "", content.content_type)


def _writable(text: str) -> str:
    """A name from the file system, or from a caller, may hold surrogates, which no format can write."""
    return text.encode(errors="replace").decode()


def _type_of(name: str | None) -> str | None:
    import mimetypes

    # Given a whole name, `guess_type` would trust the type in `data:text/html,`.
    kind, encoding = mimetypes.guess_type("file" + os.path.splitext(name or "")[1])
    return "application/gzip" if encoding == "gzip" else None if encoding else kind
