"""The records of Benzene for .NET, which has other keys than ours, and keeps no result."""

from abc import ABC, abstractmethod
from hashlib import sha256
from typing import Any, Literal

from msgspec.structs import replace

from benzene import Context, Result, Status
from benzene.logs import log
from benzene.timers import TimeLimit
from benzene_hosting.idempotency.record import Record, write_record


class DotnetRecords(ABC):
    """Reads and writes .NET's records in one store. Keys are given without .NET's prefix."""

    @abstractmethod
    async def find(self, key: str) -> Literal["completed", "in-progress"] | None:
        """What a live record says, if .NET wrote it."""

    @abstractmethod
    async def complete(self, key: str, seconds: float) -> None:
        """Record a completion for .NET to find, unless the key has a live record."""


class DotnetMessage:
    """One message, as .NET would know it."""

    def __init__(self, records: DotnetRecords, key: str, keep: float, timeout: float) -> None:
        self._records, self._key, self._keep, self._timeout = records, key, keep, timeout

    async def held(self, request: Record) -> bytes | None:
        """.NET's record as one of ours. It says nothing of the request, so it stands for this one."""
        with TimeLimit(self._timeout):
            found = await self._records.find(self._key)
        return found and write_record(replace(request, status=Status.OK if found == "completed" else ""))

    async def settle(self, result: Result[Any] | None) -> None:
        """Record only a success. Given an in-progress record, .NET would acknowledge a duplicate too early."""
        if result is not None and result.is_successful:
            try:
                with TimeLimit(self._timeout):
                    await self._records.complete(self._key, self._keep)
            except Exception as error:
                log.warning("A completion was not recorded for .NET", error=type(error).__name__)


def dotnet_key(context: Context, header: str) -> str | None:
    """The header's value, or else a hash of the topic, the version and the body."""
    if (given := str(context.headers.get(header, ""))).strip():
        return given
    body = context.body or ""
    if not isinstance(body, str | bytes):
        return None
    parts = *context.topic, body if isinstance(body, str) else body.decode(errors="replace")
    # Each part follows its length, which .NET counts in UTF-16.
    text = "|".join(f"{len(part.encode('utf-16-le', 'replace')) // 2}:{part}" for part in parts)
    return sha256(text.encode(errors="replace")).hexdigest().upper()
