"""A file that is a field of a request."""

import asyncio
import binascii
import io
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from typing import IO, Any, BinaryIO

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from benzene.context import current_context

UNKNOWN_TYPE = "application/octet-stream"
#: In a core schema's metadata: its serializer writes just what the schema describes.
WRITTEN_AS_READ = "benzene_written_as_read"
#: A form's file that is in memory is one chunk, which needs no copy.
_CHUNK = 1024 * 1024

#: Set by a binding while a request is deserialized: the files that are too large to go through the
#: serializer, keyed by the placeholder bytes that it sees as their `data`.
stand_ins: ContextVar[Mapping[bytes, "Upload"] | None] = ContextVar("stand_ins", default=None)


class Upload:
    """A file. Its name and its content type are whatever the caller says they are."""

    def __init__(self, data: bytes | IO[bytes], filename: str = "", content_type: str = UNKNOWN_TYPE) -> None:
        """`data` is the content, or a binary file that can seek. Whoever opened that file closes it."""
        if isinstance(data, bytes | bytearray | memoryview):
            data = bytes(data)
        elif isinstance(data, io.TextIOBase) or not hasattr(data, "seek"):
            raise TypeError(f"An Upload is made of bytes or a binary file, not {type(data).__name__}.")
        self.filename = filename
        self.content_type = content_type
        self.size: int
        self._data: bytes | IO[bytes]
        self._lock: threading.Lock
        if (held := stand_ins.get()) and isinstance(data, bytes) and (real := held.get(data)):
            self.size, self._data, self._lock = real.size, real._data, real._lock
        else:
            self.size = len(data) if isinstance(data, bytes) else data.seek(0, io.SEEK_END)
            self._data, self._lock = data, threading.Lock()
        self._file: BinaryIO | None = None
        self._file_scope: Any = None

    async def read(self) -> bytes:
        """All of it, in memory."""
        return await self._fetch(0, self.size)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """All of it, a chunk at a time."""
        for start in range(0, self.size, _CHUNK):
            yield await self._fetch(start, _CHUNK)

    @property
    def file(self) -> BinaryIO:
        """For code that blocks. A handler that is retried finds it open, and at its start."""
        if self._file is None or (self._file_scope is not None and self._file_scope.closed):
            self._file = io.BufferedReader(_Cursor(self))
            self._file_scope = (context := current_context.get()) and context.scope
        return self._file

    async def _fetch(self, start: int, count: int) -> bytes:
        if isinstance(self._data, bytes):
            return self._slice(start, count)
        return await asyncio.to_thread(self._slice, start, count)

    def _slice(self, start: int, count: int) -> bytes:
        if isinstance(self._data, bytes):
            return self._data[start : start + count]
        with self._lock:
            if self._data.closed:
                raise ValueError(
                    "The upload's file is closed. That of a request lasts only until it is answered."
                )
            self._data.seek(start)
            return self._data.read(count)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Upload) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.filename, self.content_type, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._slice(0, self.size), self.filename, self.content_type)

    def __deepcopy__(self, memo: Any) -> "Upload":
        return self  # `dataclasses.asdict` would otherwise bring a file of any size into memory.

    def __repr__(self) -> str:
        return f"Upload(filename={self.filename!r}, content_type={self.content_type!r}, size={self.size})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return file_schema(Upload, lambda upload: upload, lambda upload: upload)


def file_schema(
    cls: type, from_upload: Callable[[Upload], Any], to_upload: Callable[[Any], Upload]
) -> core_schema.CoreSchema:
    """The JSON form of a file, for a class that converts to and from an `Upload`."""

    def to_members(value: Any, info: core_schema.SerializationInfo) -> Any:
        if not isinstance(value, cls):  # In a union, this tells pydantic to try the next option.
            raise PydanticSerializationUnexpectedValue(f"Unexpected {type(value).__name__}")
        if not info.mode_is_json():
            return value
        upload = to_upload(value)
        data = binascii.b2a_base64(upload._slice(0, upload.size), newline=False).decode()
        return {"filename": upload.filename, "contentType": upload.content_type, "data": data}

    def text(default: str, alias: str) -> core_schema.TypedDictField:
        schema = core_schema.with_default_schema(core_schema.str_schema(), default=default)
        return core_schema.typed_dict_field(
            schema, required=False, validation_alias=alias, serialization_alias=alias
        )

    fields = {
        "filename": text("", "filename"),
        "content_type": text(UNKNOWN_TYPE, "contentType"),
        "data": core_schema.typed_dict_field(core_schema.bytes_schema()),
    }
    config = core_schema.CoreConfig(val_json_bytes="base64", validate_by_name=True)
    members = core_schema.typed_dict_schema(fields, cls=cls, config=config)
    built = core_schema.no_info_after_validator_function(lambda read: from_upload(Upload(**read)), members)
    given_or_built = core_schema.no_info_wrap_validator_function(
        lambda value, build: value if isinstance(value, cls) else build(value), built
    )
    write = core_schema.plain_serializer_function_ser_schema(to_members, info_arg=True)
    return core_schema.json_or_python_schema(
        built, given_or_built, serialization=write, metadata={WRITTEN_AS_READ: True}
    )


class _Cursor(io.RawIOBase):
    """A position of its own in an upload, so that reading or closing it disturbs no other reader."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._upload.size)[whence])
        return self._at

    def readall(self) -> bytes:
        return self._take(self._upload.size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        data = self._upload._slice(self._at, count)
        self._at += len(data)
        return data
