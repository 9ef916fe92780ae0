"""Reads `multipart/form-data` with python-multipart, within the limits."""

import asyncio
import io
import re
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import IO
from urllib.parse import unquote

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from benzene import Result, Upload
from benzene.upload import UNKNOWN_TYPE
from benzene_hosting.http.asgi import Refusal
from benzene_hosting.http.bodies import over_limit
from benzene_hosting.http.form_data import NOT_UTF8, Form
from benzene_hosting.http.settings import HttpSettings
from benzene_hosting.parts.budget import SMALL_REQUEST

#: A form's files stay in memory until this many bytes have arrived. After that, only very small files do.
IN_MEMORY = 1024 * 1024
#: .NET's client sends a non-ASCII name as `filename*`, and MIME-encodes the plain `filename`.
_FULL_NAME = re.compile(rb";\s*filename\*=utf-8''([^;\s\"]+)\s*$", re.IGNORECASE)


class _Part:
    """A field, or a file if it has a `filename`."""

    filename: str | None = None
    #: The temporary file, once the part has been moved from `held` to disk.
    spooled: IO[bytes] | None = None

    def __init__(self, headers: dict[bytes, bytes]) -> None:
        self.held = io.BytesIO()
        options = parse_options_header(disposition := headers.get(b"content-disposition", b""))[1]
        if b"name" not in options:
            raise _malformed("Each part needs a name in its Content-Disposition.")
        self.name = options[b"name"].decode(errors="replace")
        if b"filename" in options:
            full = _FULL_NAME.search(disposition)
            self.filename = unquote(full[1]) if full else options[b"filename"].decode(errors="replace")
            self.content_type = headers.get(b"content-type", b"").decode("latin-1") or UNKNOWN_TYPE
        if headers.get(b"content-transfer-encoding", b"").lower() in (b"base64", b"quoted-printable"):
            raise _malformed("A part must be sent as it is, with no Content-Transfer-Encoding.")

    def spool(self) -> None:
        if self.spooled is None and self.held.tell() > SMALL_REQUEST:
            self.spooled = tempfile.TemporaryFile()  # noqa: SIM115
        if self.spooled is not None:
            self.spooled.write(self.held.getvalue())
            self.spooled.flush()
            self.held = io.BytesIO()


class MultipartReader:
    """Reads one body. `close` deletes the files that `read` has put on disk."""

    #: Whether any file may be on disk.
    uses_disk = False
    _is_complete = _is_closed = False
    _received = _text_size = _field_count = 0
    _header_name = _header_value = b""
    _part: _Part

    def __init__(self, content_type: bytes, http: HttpSettings, *, may_spool: bool) -> None:
        self._boundary = parse_options_header(content_type)[1].get(b"boundary")
        self._http = http
        self._may_spool = may_spool
        self._headers: dict[bytes, bytes] = {}
        self._fields: dict[str, list[str]] = {}
        self._files: list[_Part] = []
        self._lock = threading.Lock()  # The spooling thread keeps writing after its request is cancelled.

    def usage_with(self, more: int) -> tuple[int, int]:
        """About how much memory and disk it takes, once it has been given `more` bytes."""
        size = self._received + more
        memory = min(size, IN_MEMORY + self._text_size, self._http.max_body_size)
        return memory, size if self._may_spool and size > IN_MEMORY else 0

    async def read(self, chunks: AsyncIterator[bytes]) -> Form:
        """Raises `Refusal`."""
        spool_at = IN_MEMORY
        try:
            parser = self._parser()
            async for chunk in chunks:
                self._received += len(chunk)
                parser.write(chunk)
                if self._may_spool and self._received > spool_at:
                    # Each write to disk is a trip to a thread, which costs more than a chunk's parsing.
                    self.uses_disk, spool_at = True, self._received + IN_MEMORY // 2
                    await asyncio.to_thread(self._spool)
        except FormParserError:
            raise _malformed("Its boundaries or headers are malformed.") from None
        if self._received and not self._is_complete:  # httpx sends no bytes for an empty form.
            raise _malformed("It ends before its last boundary.")
        if self.uses_disk:
            await asyncio.to_thread(self._spool)
        files = [
            (part.name, Upload(part.spooled or part.held.getvalue(), part.filename or "", part.content_type))
            for part in self._files
            # A browser sends a part with no file name and no bytes for a file input that was left empty.
            if part.filename or part.spooled or part.held.tell()
        ]
        return Form(self._fields, files)

    async def close(self) -> None:
        if self.uses_disk:  # Deleting a large file takes a while.
            await asyncio.to_thread(self._delete)

    def _spool(self) -> None:
        with self._lock:
            for part in () if self._is_closed else self._files:
                part.spool()

    def _delete(self) -> None:
        with self._lock, ExitStack() as closing:  # On a full disk, closing one raises.
            self._is_closed = True
            for file in filter(None, (part.spooled for part in self._files)):
                closing.push(file)

    def _parser(self) -> MultipartParser:
        if not self._boundary:
            raise _malformed("Its content type names no boundary.")
        return MultipartParser(
            self._boundary,
            {
                "on_header_field": self._add_to_header_name,
                "on_header_value": self._add_to_header_value,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_to_part,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def _add_to_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _add_to_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _end_header(self) -> None:
        self._headers[self._header_name.lower()] = self._header_value
        self._header_name = self._header_value = b""

    def _begin_part(self) -> None:
        http, self._part, self._headers = self._http, _Part(self._headers), {}
        if self._part.filename is None:
            self._field_count += 1
        else:
            self._files.append(self._part)
        if self._field_count > http.max_form_fields:
            raise over_limit("The form", http.max_form_fields, "fields")
        if len(self._files) > http.max_form_files:
            raise over_limit("The form", http.max_form_files, "files")

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        part, longest = self._part, self._http.max_form_field_size
        if part.filename is None and part.held.tell() + end - start > longest:
            raise over_limit("A field of the form", longest)
        part.held.write(memoryview(data)[start:end])

    def _end_part(self) -> None:
        part = self._part
        self._text_size += len(part.name)
        if part.filename is None:
            self._text_size += part.held.tell()
            try:
                self._fields.setdefault(part.name, []).append(part.held.getvalue().decode())
            except UnicodeDecodeError:
                raise Refusal(400, NOT_UTF8) from None
        if self._text_size > self._http.max_body_size:
            raise over_limit("The text of the form", self._http.max_body_size)

    def _end(self) -> None:
        self._is_complete = True


def _malformed(reason: str) -> Refusal:
    return Refusal(400, Result.bad_request(f"The body is not a multipart form. {reason}"))
