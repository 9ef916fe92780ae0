"""Delayed messages. Each is kept under its id, to be cancelled, with a pointer under its time."""

import math
from contextlib import suppress
from hashlib import sha256
from itertools import count, groupby

from benzene_hosting.outbox.dynamodb.items import (
    Item,
    attributes,
    key,
    lane_number,
    now_micros,
    size_of,
    text,
    write_message,
)
from benzene_hosting.outbox.dynamodb.table import Table, all_of
from benzene_hosting.outbox.dynamodb.writes import ConditionFailed, Writes
from benzene_hosting.outbox.store import OutboxMessage

#: How many of a shard's messages join the queue at once.
_AT_ONCE = 50
#: Of two with the same time, the one that was sent first goes first, even on a coarse clock.
_serial = count()


def partition_of(message_id: str) -> str:
    return f"delayed#{sha256(message_id.encode('utf-8', 'surrogatepass')).hexdigest()}"


def hold(table: Table, writes: Writes, message: OutboxMessage, due: float) -> list[Item]:
    """Add the message and its pointer to `writes`, and return those two items."""
    partition, lane = partition_of(message.message_id), lane_number(message)
    sort = f"{max(math.ceil(due * 1e6), 0):016x}{now_micros():016x}{next(_serial) % 2**32:08x}{lane:016x}"
    items = [
        write_message(message) | key(partition, sort),
        key(table.partition("due", lane), sort) | attributes(keptIn=partition),
    ]
    writes.reserve(len(items), size_of(message))
    for item in items:
        writes.add("Put", Item=item)
    return items


def remove(table: Table, writes: Writes, partition: str, sort: str) -> None:
    writes.add("Delete", Key=key(partition, sort), ConditionExpression="attribute_exists(pk)")
    writes.add("Delete", Key=key(table.partition("due", _lane(sort)), sort))


def due_time(sort: str) -> float:
    return int(sort[:16], 16) / 1e6


def _lane(sort: str) -> int:
    return int(sort[-16:], 16)


async def release_due(table: Table, now: float) -> float | None:
    """Move the first that are due to the back of their lanes. Return when there may be more."""
    pages = await all_of(table.page(table.partition("due", each), Limit=_AT_ONCE) for each in table.shards)
    due, later = [], []
    for page in pages:
        for pointer in page["Items"]:
            if (time := due_time(text(pointer, "sk"))) <= now:
                due.append(pointer)
            else:
                later.append(time)
        if "LastEvaluatedKey" in page:
            later.append(due_time(text(page["LastEvaluatedKey"], "sk")))

    def lane(pointer: Item) -> int:
        return _lane(text(pointer, "sk"))

    await all_of([_release(table, list(each)) for _, each in groupby(sorted(due, key=lane), lane)])
    return min(later, default=None)


async def _release(table: Table, pointers: list[Item]) -> None:
    """Queue one lane's due messages, in order."""
    for pointer in pointers:
        partition, sort = text(pointer, "keptIn"), text(pointer, "sk")
        if (item := await table.get(key(partition, sort))) is None:
            await table.call("delete_item", TableName=table.name, Key=key(text(pointer, "pk"), sort))
            continue
        writes = Writes(table)
        remove(table, writes, partition, sort)
        writes.enqueue(_lane(sort), item)
        with suppress(ConditionFailed):  # It was cancelled, or another relay was quicker.
            await writes.commit()
