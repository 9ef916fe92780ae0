"""Reads `multipart/form-data` with Starlette's parser, within the limits."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import IO, Any
from urllib.parse import unquote

from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from benzene import Result, Upload
from benzene.upload import UNKNOWN_TYPE
from benzene_hosting.http.asgi import Refusal
from benzene_hosting.http.bodies import over_limit
from benzene_hosting.http.form_data import NOT_UTF8, Form
from benzene_hosting.http.settings import HttpSettings
from benzene_hosting.parts.budget import SMALL_REQUEST

#: The files of a form stay in memory until this much of it has arrived. After that, only very small ones do.
IN_MEMORY = 1024 * 1024
#: .NET's client gives a name that is not ASCII in this way. Its `filename` is then in the encoding of mail.
_FULL_NAME = re.compile(r";\s*filename\*=utf-8''([^;\s\"]+)\s*$", re.IGNORECASE)


class MultipartReader(MultiPartParser):
    """Reads one body. `close` deletes the files that `read` has left on disk."""

    def __init__(self, content_type: bytes, http: HttpSettings, *, may_spool: bool) -> None:
        self._http = http
        self._may_spool = may_spool
        self._is_complete = False
        self._received = self._text_size = self._part_size = 0
        self.on_disk: list[IO[bytes]] = []
        super().__init__(
            Headers(raw=[(b"content-type", content_type)]),
            None,  # type: ignore[arg-type]
            max_files=http.max_form_files,
            max_fields=http.max_form_fields,
            max_part_size=http.max_form_field_size,
        )
        self.spool_max_size = IN_MEMORY if may_spool else 0  # 0 is no limit.

    def usage_with(self, more: int) -> tuple[int, int]:
        """About how much memory and disk it takes, once it has been given `more` bytes."""
        size = self._received + more
        memory = min(size, IN_MEMORY + self._text_size, self._http.max_body_size)
        return memory, size if self._spools(size) else 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._part_size += end - start
        super().on_part_data(data, start, end)

    def on_part_end(self) -> None:
        super().on_part_end()
        (name, part), size, self._part_size = self.items[-1], self._part_size, 0
        self._text_size += len(name)
        if isinstance(part, str):
            self._text_size += size
            # Starlette takes what is not UTF-8 for Latin-1, with a character for each byte.
            if len(part) == size and not part.isascii():
                raise Refusal(400, NOT_UTF8)
        elif part.headers.get("content-transfer-encoding", "").lower() in ("base64", "quoted-printable"):
            raise MultiPartException("A file must be sent as it is, with no Content-Transfer-Encoding.")
        if self._text_size > self._http.max_body_size:
            raise over_limit("The text of the form", self._http.max_body_size)

    def on_end(self) -> None:
        self._is_complete = True

    async def read(self, chunks: AsyncIterator[bytes]) -> Form:
        """Raises `Refusal`. Starlette closes its files if anything at all is raised while it parses."""
        self.stream = self._fed(chunks)
        try:
            async with aclosing(self.stream):
                await self.parse()
        except MultiPartException as error:
            raise self._refusal(error.message) from None
        fields: dict[str, list[str]] = {}
        files = []
        for name, part in self.items:
            if isinstance(part, str):
                fields.setdefault(name, []).append(part)
            elif part.filename or part.size:
                files.append((name, self._upload(part)))
            else:  # A browser sends this for a file input that was left empty.
                part.file.close()
        return Form(fields, files)

    async def close(self) -> None:
        if self.on_disk:  # Deleting a large file takes a while.
            await asyncio.to_thread(lambda: [file.close() for file in self.on_disk])

    async def _fed(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        batch: list[bytes] = []
        parsed = 0
        async for chunk in chunks:
            self._received += len(chunk)
            batch.append(chunk)
            if self._spools(parsed):
                self.spool_max_size = SMALL_REQUEST
                # Each write to disk is a trip to a thread, which costs more than a chunk's parsing.
                if self._received - parsed < IN_MEMORY // 2:
                    continue
            yield b"".join(batch)
            batch, parsed = [], self._received
        if batch:
            yield b"".join(batch)
        if not self._is_complete:  # Starlette would drop the unfinished part, and say nothing.
            raise MultiPartException("It ends before its last boundary.")

    def _spools(self, size: int) -> bool:
        return self._may_spool and size > IN_MEMORY

    def _upload(self, part: UploadFile) -> Upload:
        data: Any = part.file
        if self._spools(self._received):
            self.on_disk.append(data)
        else:
            with part.file:
                data = part.file.read()
        full = _FULL_NAME.search(part.headers["content-disposition"])
        return Upload(
            data, unquote(full[1]) if full else part.filename or "", part.content_type or UNKNOWN_TYPE
        )

    def _refusal(self, message: str) -> Refusal:
        """Only its message says whether Starlette met a limit."""
        http = self._http
        if message.startswith("Too many files"):
            return over_limit("The form", http.max_form_files, "files")
        if message.startswith("Too many fields"):
            return over_limit("The form", http.max_form_fields, "fields")
        if message.startswith("Part exceeded"):
            return over_limit("A field of the form", http.max_form_field_size)
        return Refusal(400, Result.bad_request(f"The body is not a multipart form. {message}"))
