"""Finds the messages that are due. What this process queued needs no search, so an invocation reads little."""

import heapq
from collections.abc import Collection
from itertools import groupby, takewhile
from math import inf
from typing import Any

from benzene_hosting.outbox.dynamodb.items import (
    Item,
    id_of,
    lane_of,
    now_micros,
    number,
    position_of,
    sort_key,
    text,
)
from benzene_hosting.outbox.dynamodb.table import Table, all_of
from benzene_hosting.outbox.quotas import Candidate
from benzene_hosting.outbox.store import LAPSED

_SUMMARY = "sk, topic, lane, storedSize, heldUntil, leaseOwner, lastFailure"
#: How many lanes are remembered. A later search finds any others.
_MOST_LANES = 2000
#: How many pages of each shard a poll reads in vain. The next goes on from there.
_PAGES = 3
_LAST_POSITION = 2**64 - 1


class Search:
    def __init__(self, table: Table) -> None:
        self._table = table
        #: The first messages of lanes that were free when read. Nothing can come before them later.
        self._found: dict[int, list[Candidate]] = {}
        #: Lanes to read, each with the id of a message that is known to have committed.
        self._unread: dict[int, int] = {}
        #: Where the search goes on in each shard that it has not finished.
        self._cursors: dict[int, int] = {}
        self._pages_left = 0.0
        self._is_overdue = False

    @property
    def has_more(self) -> bool:
        return bool(self._found or self._unread or self.can_go_on)

    @property
    def can_go_on(self) -> bool:
        return bool(self._cursors) and self._pages_left > 0

    def has_unread(self, busy: Collection[int]) -> bool:
        return bool(self._readable(busy))

    def _readable(self, busy: Collection[int]) -> list[int]:
        """The unread lanes that can be read now. The others wait until their earlier messages have been sent."""
        return [lane for lane in self._unread if lane not in busy and lane not in self._found]

    def begin(self, *, thorough: bool) -> None:
        if thorough or not self._cursors:
            self._cursors = dict.fromkeys(self._table.shards, 0)
            self._pages_left = inf if thorough else 0
        self._pages_left = max(self._pages_left, _PAGES)
        self._is_overdue = True

    def note_queued(self, stored_id: int, item: Item) -> None:
        if "lane" in item:
            self.read_again(lane_of(stored_id), stored_id)
        elif len(self._found) < _MOST_LANES:
            self._found[lane_of(stored_id)] = [_candidate(stored_id, item)]

    def read_again(self, lane: int, committed: int = 0) -> None:
        if lane in self._unread or len(self._unread) < _MOST_LANES:
            self._unread[lane] = max(committed, self._unread.get(lane, 0))

    def candidates(self, busy: Collection[int]) -> list[Candidate]:
        """Oldest first."""
        found = (each for lane, messages in self._found.items() if lane not in busy for each in messages)
        return sorted(found, key=lambda each: position_of(each.id))

    def claim(self, chosen: list[Candidate]) -> dict[int, list[Candidate]]:
        """Group the chosen messages by lane, and forget those lanes."""
        lanes: dict[int, list[Candidate]] = {}
        for each in chosen:
            lanes.setdefault(lane_of(each.id), []).append(each)
        for lane, messages in lanes.items():
            if len(rest := self._found.pop(lane)) > len(messages):
                self.read_again(lane, rest[-1].id)
        return lanes

    async def refresh(self, busy: Collection[int], limit: int) -> None:
        """Read the lanes that have changed, and a page if a poll is waiting for one."""
        lanes = self._readable(busy)[:limit]
        await all_of([self._read_lane(lane, self._unread.pop(lane), limit) for lane in lanes])
        if self._is_overdue and self.can_go_on:
            await self.go_on(limit)

    async def go_on(self, limit: int) -> None:
        """Read the next page of each shard."""
        self._is_overdue = False
        self._pages_left -= 1
        await all_of([self._read_shard(shard, first, limit) for shard, first in self._cursors.items()])
        if len(self._found) > _MOST_LANES:
            oldest = heapq.nsmallest(
                _MOST_LANES, self._found.items(), lambda each: position_of(each[1][0].id)
            )
            self._found = dict(oldest)

    def note_success(self) -> None:
        """A search that finds work goes on."""
        if self._cursors:
            self._pages_left = max(self._pages_left, _PAGES)

    async def _read_lane(self, lane: int, committed: int, limit: int) -> None:
        await self._read(lane, id_of(lane, 0), id_of(lane, _LAST_POSITION), limit, {lane: committed})
        if lane in self._found:
            # Whoever commits to it while it is leased here leaves that message to this process.
            self.read_again(lane)

    async def _read_shard(self, shard: int, first: int, limit: int) -> None:
        last = await self._read(shard, first, id_of(2**64 - 1, _LAST_POSITION), limit, {})
        if last is not None and lane_of(last) in self._found:
            self.read_again(lane_of(last))  # The page may have ended in the middle of it.
        if self._cursors.get(shard) != first:  # A thorough search has begun meanwhile.
            return
        if last is None or lane_of(last) == 2**64 - 1:
            del self._cursors[shard]
        else:
            self._cursors[shard] = id_of(lane_of(last) + 1, 0)

    async def _read(self, shard: int, first: int, last: int, limit: int, known: dict[int, int]) -> int | None:
        """Note the free messages of a page. Return its last id, if more may follow.

        A query is no snapshot: it may pass a message's place just before that commits, and then see the next
        of its lane. So a lane counts only up to a message that had committed before the query began.
        """

        async def read() -> tuple[dict[int, list[Candidate]], int | None]:
            partition, bounds = self._table.partition("queue", shard), map(sort_key, (first, last))
            return _free(
                await self._table.page(partition, *bounds, Limit=limit, ProjectionExpression=_SUMMARY)
            )

        lanes, end = await read()
        if any(
            each[-1].lane is not None and each[-1].id > known.get(lane, 0) for lane, each in lanes.items()
        ):
            known = {lane: each[-1].id for lane, each in lanes.items()}
            lanes, end = await read()
        for lane, messages in lanes.items():
            sure = [each for each in messages if each.lane is None or each.id <= known.get(lane, 0)]
            if sure:
                self._found[lane] = sure
            if len(sure) < len(messages):
                self.read_again(lane, messages[-1].id)
        return end


def _free(page: dict[str, Any]) -> tuple[dict[int, list[Candidate]], int | None]:
    """Each lane's messages up to the first that is leased or waits for a retry."""
    now, lanes = now_micros(), {}
    for lane, items in groupby(page["Items"], lambda item: lane_of(_id(item))):
        if free := list(takewhile(lambda item: number(item, "heldUntil") <= now, items)):
            lanes[lane] = [_candidate(_id(item), item) for item in free]
    return lanes, _id(page["LastEvaluatedKey"]) if "LastEvaluatedKey" in page else None


def _id(item: Item) -> int:
    return int(text(item, "sk"), 16)


def _candidate(stored_id: int, item: Item) -> Candidate:
    lane = lane_of(stored_id) if "lane" in item else None
    lapsed, suspect = "leaseOwner" in item, text(item, "lastFailure") == LAPSED
    return Candidate(stored_id, text(item, "topic"), lane, number(item, "storedSize"), lapsed, suspect)
