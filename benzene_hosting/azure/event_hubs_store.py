"""One consumer group's checkpoints, apart from those that the SDK writes as events are settled."""

import asyncio
from collections.abc import Iterable
from datetime import datetime
from typing import Any

#: The offset before a partition's first event.
EARLIEST = "-1"
#: How long one call to the checkpoint store may take.
STORE_TIME = 5
#: What .NET writes for an offset or a sequence number that it does not know. Any other number it would resume after.
UNKNOWN = -(2**63)


class Checkpoints:
    def __init__(self, store: Any, namespace: str, hub: str, group: str) -> None:
        self._store = store
        self._namespace, self._hub, self._group = namespace, hub, group

    async def partitions(self) -> Iterable[str]:
        """The partitions that have a checkpoint."""
        return await self._read(self._group)

    async def pin(self, partition: str, offset: str) -> None:
        """Store where a partition begins, unless it has a checkpoint."""
        if partition not in await self.partitions():
            await self._write(self._group, partition, offset)

    async def rewind_if_recreated(self, created_at: datetime, partitions: Iterable[str]) -> bool:
        """A hub that is made again reuses its offsets, so the old checkpoints would skip its first events."""
        # No consumer group has a slash in its name, so no reader takes this note for a checkpoint.
        notes, created = f"{self._group}/benzene-format-1", str(round(created_at.timestamp() * 1000))
        noted = (await self._read(notes)).get("hub-created-at")
        if recreated := noted not in (None, created):
            for partition in {*partitions, *await self.partitions()}:
                await self._write(self._group, partition, EARLIEST)
        if noted != created:
            await self._write(notes, "hub-created-at", created)
        return recreated

    async def _read(self, group: str) -> dict[str, str]:
        async with asyncio.timeout(STORE_TIME):
            found = await self._store.list_checkpoints(self._namespace, self._hub, group)
        return {checkpoint["partition_id"]: checkpoint["offset"] for checkpoint in found}

    async def _write(self, group: str, partition: str, offset: str) -> None:
        where = {
            "fully_qualified_namespace": self._namespace,
            "eventhub_name": self._hub,
            "consumer_group": group,
            "partition_id": partition,
        }
        number = -1 if offset == EARLIEST else UNKNOWN
        async with asyncio.timeout(STORE_TIME):
            await self._store.update_checkpoint({**where, "offset": offset, "sequence_number": number})
