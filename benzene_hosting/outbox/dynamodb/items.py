"""The table's keys and items. A key's messages lie side by side, so one consistent query reads them in order."""

import json
import os
import time
from typing import Any, Final

from benzene_hosting.outbox.store import OutboxMessage

FORMAT: Final = 1
#: An item holds 409,600 bytes. The rest is for its keys, a lease and the reason of a failure.
MAX_MESSAGE_SIZE: Final = 400_000
#: The partition of the dead letters.
DEAD: Final = "dead"

#: In the SDK's low-level form, as in `{"pk": {"S": "dead"}}`.
Item = dict[str, Any]


def now_micros() -> int:
    return time.time_ns() // 1000


def lane_number(message: OutboxMessage) -> int:
    """Unsigned. A message without a key gets a lane to itself."""
    return int.from_bytes(os.urandom(8)) if message.lane is None else message.lane % 2**64


def id_of(lane: int, position: int) -> int:
    """The position is the time of the commit in microseconds, made later if the lane has a later one."""
    return lane << 64 | position


def lane_of(stored_id: int) -> int:
    return stored_id >> 64


def position_of(stored_id: int) -> int:
    return stored_id % 2**64


def sort_key(stored_id: int) -> str:
    return f"{stored_id:032x}"


def key(partition: str, sort: str) -> Item:
    return {"pk": {"S": partition}, "sk": {"S": sort}}


def attributes(**values: str | float | bytes | None) -> Item:
    """The values that are not `None`, as DynamoDB attributes."""
    return {name: _attribute(value) for name, value in values.items() if value is not None}


def _attribute(value: str | float | bytes) -> Item:
    if isinstance(value, bytes):
        return {"B": value}
    return {"S": value} if isinstance(value, str) else {"N": str(value)}


def placeholders(**values: str | float) -> Item:
    return {f":{name}": _attribute(value) for name, value in values.items()}


def text(item: Item, name: str) -> str:
    found: str = item.get(name, {}).get("S", "")
    return found


def number(item: Item, name: str) -> int:
    return int(item.get(name, {}).get("N", 0))


def size_of(message: OutboxMessage) -> int:
    return len(message.topic.encode()) + len(message.details.encode()) + len(message.body or b"")


def write_message(message: OutboxMessage) -> Item:
    return attributes(formatVersion=FORMAT, storedSize=size_of(message), **message._asdict())


def read_message(item: Item) -> OutboxMessage:
    """An item that this release cannot read gets details that make the relay keep it, and say why."""
    version = number(item, "formatVersion")
    details = text(item, "details") if version == FORMAT else json.dumps({"format": f"item {version}"})
    lane = number(item, "lane") if "lane" in item else None
    return OutboxMessage(text(item, "topic"), lane, details, item.get("body", {}).get("B"))


def write_dead_letter(message: Item, attempts: int, reason: str) -> Item:
    """Its sort key, which is its id for an operator, begins with the time."""
    now = now_micros()
    kept = {name: value for name, value in message.items() if name not in ("leaseOwner", "heldUntil")}
    place = key(DEAD, f"{now:016x}{os.urandom(4).hex()}")
    return kept | place | attributes(attempts=attempts, lastFailure=reason, deadAt=now)
