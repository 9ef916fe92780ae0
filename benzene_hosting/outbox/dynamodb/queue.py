"""The relay's side of the table: leases, outcomes and dead letters."""

import asyncio
import re
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile, zip_longest
from typing import Any

from benzene import StartupError
from benzene_hosting.outbox.dotnet import DotnetOutbox
from benzene_hosting.outbox.dynamodb import delayed
from benzene_hosting.outbox.dynamodb.dotnet import DynamoDbDotnetOutbox
from benzene_hosting.outbox.dynamodb.items import (
    DEAD,
    Item,
    key,
    lane_number,
    lane_of,
    now_micros,
    number,
    placeholders,
    position_of,
    read_message,
    text,
    write_dead_letter,
)
from benzene_hosting.outbox.dynamodb.search import Search
from benzene_hosting.outbox.dynamodb.table import Table, all_of
from benzene_hosting.outbox.dynamodb.writes import ConditionFailed, Writes
from benzene_hosting.outbox.format import read_label
from benzene_hosting.outbox.quotas import Candidate, Quotas
from benzene_hosting.outbox.store import LAPSED, Backlog, DeadLetterQueue, Setback, StoredMessage
from benzene_hosting.parts import DeadLetter

#: The most that `BatchWriteItem` takes.
_DELETIONS = 25
_MINE = "leaseOwner = :me"
#: A message is also free for its owner, who may be repeating a call whose answer was lost.
_FREE = f"attribute_exists(pk) AND (attribute_not_exists(heldUntil) OR heldUntil <= :now OR {_MINE})"


class DynamoDbOutboxQueue(DeadLetterQueue):
    """A lane belongs to the relay that has leased its first message. Leases go by each process's own clock."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._search = Search(table)
        #: By owner, the messages that it has leased or may have.
        self._leased: dict[str, set[int]] = {}

    async def open(self, *, shared: bool) -> None:
        await self._table.prepare()
        self._table.on_queued = self._search.note_queued

    async def open_unchanged(self) -> None:
        try:
            await self._table.prepare(change=False)
        except StartupError as error:
            raise LookupError(*error.problems) from None

    def dotnet_outbox(self, table: str) -> DotnetOutbox | None:
        return DynamoDbDotnetOutbox(table, self._table) if table else None

    def search(self, *, thorough: bool) -> None:
        self._search.begin(thorough=thorough)

    @property
    def has_more(self) -> bool:
        return self._search.has_more

    async def take_within(
        self, owner: str, limit: int, lease: float, quotas: Quotas
    ) -> Sequence[StoredMessage]:
        return await self.take(owner, limit, lease, quotas)

    async def take(
        self, owner: str, limit: int, lease: float, quotas: Quotas | None = None
    ) -> Sequence[StoredMessage]:
        search = self._search
        busy = {lane_of(each) for ids in self._leased.values() for each in ids}
        while True:
            await search.refresh(busy, limit)
            found = search.candidates(busy)
            if chosen := (found if quotas is None else quotas.admit(found))[:limit]:
                alone = quotas is not None and quotas.goes_alone(chosen[0])
                if taken := await self._lease(search.claim(chosen), owner, lease, alone):
                    search.note_success()
                    return sorted(taken, key=lambda each: position_of(each.id))
            elif search.can_go_on:
                await search.go_on(limit)
            elif not search.has_unread(busy):
                return []

    async def _lease(
        self, lanes: dict[int, list[Candidate]], owner: str, lease: float, alone: bool
    ) -> list[StoredMessage]:
        now = now_micros()
        values = placeholders(me=owner, now=now, until=now + int(lease * 1e6))
        change = "SET leaseOwner = :me, heldUntil = :until"
        if alone:
            change, values = f"{change}, lastFailure = :lapsed", values | placeholders(lapsed=LAPSED)
        mine = self._leased[owner] = {each.id for lane in lanes.values() for each in lane}
        errors = []

        async def lease_one(each: Candidate) -> StoredMessage | None:
            try:
                item = await self._update(each.id, change, _FREE, values, ReturnValues="ALL_NEW")
            except Exception as error:  # Under throttling, those that got through must still be sent.
                errors.append(error)
                return None
            crashed = alone and each.suspect
            return (
                StoredMessage(each.id, number(item, "attempts"), read_message(item), crashed)
                if item
                else None
            )

        async def lease_lane(lane: list[Candidate]) -> list[StoredMessage]:
            leased = [await lease_one(lane[0])]
            if leased[0] and len(lane) > 1:
                leased += await asyncio.gather(*map(lease_one, lane[1:]))
            kept = list(filter(None, takewhile(bool, leased)))
            if len(kept) < len(lane) and lane[0].lane is not None:
                self._search.read_again(lane[0].lane)
                await all_of(self._release(owner, each.id) for each in leased[len(kept) :] if each)
            return kept

        taken = [each for lane in await all_of(map(lease_lane, lanes.values())) for each in lane]
        if errors and not taken:
            raise errors[0]
        self._forget(owner, mine.difference(each.id for each in taken))
        return taken

    async def renew(self, owners: Sequence[str], lease: float) -> None:
        until = now_micros() + int(lease * 1e6)
        await all_of(
            self._update(each, "SET heldUntil = :until", _MINE, placeholders(me=owner, until=until))
            for owner in owners
            for each in self._leased.get(owner, ())
        )
        for owner in () if lease else owners:
            self._leased.pop(owner, None)

    async def settle(
        self, owner: str, sent: Sequence[int], failed: Sequence[Setback], untried: Sequence[int]
    ) -> None:
        lanes: dict[int, list[int]] = {}
        for each in sorted(sent):
            lanes.setdefault(lane_of(each), []).append(each)
        # A batch is not atomic. Were a later message deleted first, a crash would repeat the earlier one after it.
        for turn in zip_longest(*lanes.values()):
            ids = [each for each in turn if each is not None]
            await all_of(self._delete(ids[at : at + _DELETIONS]) for at in range(0, len(ids), _DELETIONS))
        await all_of(self._put_off(owner, each) for each in failed)
        await all_of(self._release(owner, each) for each in untried)
        self._forget(owner, [*sent, *(each.id for each in failed), *untried])
        for each in untried:
            self._search.read_again(lane_of(each))

    async def _delete(self, ids: Sequence[int]) -> None:
        left = {self._table.name: [{"DeleteRequest": {"Key": self._table.key_of(each)}} for each in ids]}
        async for _ in self._table.attempts():
            reply = await self._table.call("batch_write_item", RequestItems=left)
            if not (left := reply.get("UnprocessedItems", {})):
                return
        raise TimeoutError("DynamoDB kept putting off the deletion of sent messages.")

    async def _put_off(self, owner: str, failed: Setback) -> None:
        until = now_micros() + int(failed.delay * 1e6)
        values = placeholders(me=owner, until=until, reason=failed.reason, added=int(failed.counts))
        change = "SET heldUntil = :until, lastFailure = :reason ADD attempts :added REMOVE leaseOwner"
        await self._update(failed.id, change, _MINE, values)

    async def _release(self, owner: str, stored_id: int) -> None:
        await self._update(stored_id, "REMOVE leaseOwner, heldUntil", _MINE, placeholders(me=owner))

    async def end_waits(self, ids: Sequence[int]) -> None:
        waits = "attribute_exists(pk) AND attribute_not_exists(leaseOwner)"
        await all_of(
            self._update(each, "SET heldUntil = :never", waits, placeholders(never=0)) for each in ids
        )

    async def _update(
        self, stored_id: int, change: str, condition: str, values: Item, **more: Any
    ) -> Item | None:
        arguments = {"UpdateExpression": change, "ExpressionAttributeValues": values, **more}
        return await self._table.change(
            "update_item", condition, Key=self._table.key_of(stored_id), **arguments
        )

    def _forget(self, owner: str, ids: Iterable[int]) -> None:
        self._leased.setdefault(owner, set()).difference_update(ids)
        if not self._leased[owner]:
            del self._leased[owner]

    async def release_due(self, now: float, limit: int) -> float | None:
        return await delayed.release_due(self._table, now)

    async def backlog(self) -> Backlog:
        """Counts only the first page of each shard, since DynamoDB counts by reading."""
        table = self._table
        pages = await all_of(
            table.page(table.partition("queue", shard), ProjectionExpression="sk, lastFailure")
            for shard in table.shards
        )
        items, now = [item for page in pages for item in page["Items"]], now_micros()
        oldest = min([now, *(position_of(int(text(item, "sk"), 16)) for item in items)])
        return Backlog(len(items), sum("lastFailure" in item for item in items), (now - oldest) / 1e6)

    async def bury(self, owner: str, failed: Sequence[Setback]) -> None:
        await all_of(self._bury(owner, each) for each in failed)
        self._forget(owner, (each.id for each in failed))

    async def _bury(self, owner: str, failed: Setback) -> None:
        if item := await self._table.get(item_key := self._table.key_of(failed.id)):
            writes, values = Writes(self._table), placeholders(me=owner)
            writes.add("Delete", Key=item_key, ConditionExpression=_MINE, ExpressionAttributeValues=values)
            writes.add("Put", Item=write_dead_letter(item, number(item, "attempts") + 1, failed.reason))
            with suppress(ConditionFailed):
                await writes.commit()
        self._search.read_again(lane_of(failed.id))

    async def count_dead(self) -> int:
        found: int = (await self._table.page(DEAD, Select="COUNT"))["Count"]
        return found

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        async for item in self._table.read(DEAD):
            message_id, headers = read_label(message := read_message(item))
            time = datetime.fromtimestamp(number(item, "deadAt") / 1e6, UTC)
            failure = text(item, "lastFailure"), number(item, "attempts"), time
            yield DeadLetter(text(item, "sk"), message.topic, message_id, *failure, headers, message.body)

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        """One at a time, so that they join their lanes in the order in which they died."""
        found = []
        for each in _well_formed(ids):
            if item := await self._table.get(key(DEAD, each)):
                writes = Writes(self._table)
                writes.add("Delete", Key=key(DEAD, each), ConditionExpression="attribute_exists(pk)")
                fresh = {name: item[name] for name in item.keys() - {"attempts", "lastFailure", "deadAt"}}
                writes.enqueue(lane_number(read_message(item)), fresh)
                with suppress(ConditionFailed):
                    await writes.commit()
                    found.append(each)
        return found

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        chosen, exists = _well_formed(ids), "attribute_exists(pk)"
        gone = await all_of(self._table.change("delete_item", exists, Key=key(DEAD, each)) for each in chosen)
        return [each for each, reply in zip(chosen, gone, strict=True) if reply is not None]


def _well_formed(ids: Collection[str]) -> list[str]:
    return sorted({each for each in ids if re.fullmatch("[0-9a-f]{24}", each)})
