"""The SDK's checkpoint store, made to read the checkpoints of .NET's SDK as well."""

from collections.abc import Mapping
from typing import Any

from azure.eventhub.extensions.checkpointstoreblobaio import BlobCheckpointStore

from benzene_hosting.azure.event_hubs_store import UNKNOWN

_NO_OFFSET = ("", "no offset", str(UNKNOWN))


class _SequenceNumber(int):
    """The SDK resumes after a position that is an `int` by sequence number, but takes 0 for no checkpoint."""

    def __bool__(self) -> bool:
        return True


class BlobStore(BlobCheckpointStore):
    async def list_checkpoints(
        self, fully_qualified_namespace: str, eventhub_name: str, consumer_group: str, **options: Any
    ) -> list[dict[str, Any]]:
        """The SDK's own would give .NET's placeholder as an offset, and fails on a blob that has none."""
        folder = f"{fully_qualified_namespace}/{eventhub_name}/{consumer_group}/checkpoint/".lower()
        blobs = self._container_client.list_blobs(name_starts_with=folder, include=["metadata"], **options)
        return [
            {"partition_id": blob.name.rpartition("/")[2], "offset": position}
            async for blob in blobs
            if (position := _position(blob.metadata or {})) is not None
        ]


def _position(metadata: Mapping[str, str | None]) -> str | int | None:
    """A blob with neither an offset nor a sequence number is no checkpoint, as in .NET."""
    if (offset := metadata.get("offset") or "").lower() not in _NO_OFFSET:
        return offset
    number = int(metadata.get("sequencenumber") or UNKNOWN)
    return None if number == UNKNOWN else _SequenceNumber(number)
