"""A file that is held open to be sent, and is read off the event loop."""

import asyncio
import os
import stat
import threading
from collections.abc import AsyncGenerator

CHUNK_SIZE = 256 * 1024


class FileChanged(OSError):
    def __init__(self) -> None:
        super().__init__("The file was changed while it was being read.")


class OpenFile:
    """Stays readable when its path is deleted or replaced. The constructor blocks."""

    _descriptor: int | None = None
    #: The content of a file that fits in one chunk. Such a file is read and closed at once.
    whole: bytes | None = None

    def __init__(self, path: str) -> None:
        self._lock = threading.Lock()
        # Without O_NONBLOCK, opening a pipe would hold the thread until somebody wrote to it.
        self._descriptor = os.open(
            path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        )
        status = os.fstat(self._descriptor)
        self.size, self.modified_ns = status.st_size, status.st_mtime_ns
        if not stat.S_ISREG(status.st_mode):
            self._close()
            raise FileNotFoundError(f"{path!r} is not a regular file.")
        if self.size <= CHUNK_SIZE:
            with open(self._descriptor, "rb", buffering=0, closefd=False) as file:
                self.whole = file.readall()
            self._check_unchanged(self._descriptor)
            self.size = len(self.whole)
            self._close()

    async def chunks(self, start: int, end: int) -> AsyncGenerator[bytes, None]:
        while start < end:
            count = min(end - start, CHUNK_SIZE)
            if self.whole is not None:
                chunk = self.whole[start : start + count]
            elif not (chunk := await asyncio.to_thread(self._read, start, count)):
                raise FileChanged
            start += len(chunk)
            yield chunk

    async def aclose(self) -> None:
        if self._descriptor is not None:
            await asyncio.to_thread(self._close)  # The last close of a deleted file waits for the disk.

    def _read(self, start: int, count: int) -> bytes:
        with self._lock:
            if self._descriptor is None:
                raise ValueError("The file has been closed.")
            os.lseek(self._descriptor, start, os.SEEK_SET)
            chunk = os.read(self._descriptor, count)
            self._check_unchanged(self._descriptor)
            return chunk

    def _check_unchanged(self, descriptor: int) -> None:
        """A write sets the time before it changes a byte, so what was read before this check is the old file's."""
        status = os.fstat(descriptor)  # `st_ctime` would also change when the file is renamed or deleted.
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            raise FileChanged

    def _close(self) -> None:
        with self._lock:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)

    # A cancellation can drop the object before its opener gets it, and an in-process caller need not close it.
    __del__ = _close
