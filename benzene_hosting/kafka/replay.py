"""What an operator can do with a dead-letter topic.

Kafka cannot delete one record, so the topic `<dead-letter topic>.settled` lists those that have been replayed or
dropped. A group's offsets could not: they expire, and cover all that is before them.
"""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

from confluent_kafka import KafkaException, Message

from benzene_hosting.kafka.cluster import Cluster
from benzene_hosting.kafka.letter import Letter, Reader
from benzene_hosting.kafka.options import KafkaOptions
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.parts import DeadLetter, DeadLetters

T = TypeVar("T")

_FORMAT = 1
_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
#: How many letters one record settles, and so how many a crash can have replayed twice.
_BATCH = 20
_ID = re.compile(r"(0|[1-9][0-9]{0,9})-(0|[1-9][0-9]{0,18})")


@asynccontextmanager
async def open_dead_letters(
    owner: KafkaOptions, given: Mapping[str, Any], topic: str, reader: Reader
) -> AsyncIterator[DeadLetters]:
    # One thread, so that closing waits for a call that was cancelled.
    thread = ThreadPoolExecutor(1, "benzene-kafka-dead-letters")

    async def call(work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)
        except KafkaException as error:
            raise ConnectionError(f"Kafka: {error.args[0].str()}") from None

    try:
        cluster = await call(Cluster, owner, given, reader.group)
        try:
            yield _TopicDeadLetters(cluster, topic, reader, call)
        finally:
            await call(cluster.close)
    finally:
        thread.shutdown(wait=False)


class _TopicDeadLetters(DeadLetters):
    def __init__(self, cluster: Cluster, topic: str, reader: Reader, call: Callable[..., Any]) -> None:
        self._cluster, self._topic, self._reader, self._call = cluster, topic, reader, call
        self._ledger = f"{topic}.settled"

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        async for batch in self._batches(None):
            for letter in batch:
                yield letter.shown

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        return await self._settle(ids, "replayed")

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._settle(ids, "dropped")

    async def _settle(self, ids: Collection[str], outcome: str) -> list[str]:
        found, outdated = list[str](), list[str]()
        async for batch in self._batches(ids):
            stays = await self._call(self._outdated, batch) if outcome == "replayed" else []
            outdated += stays
            if not (batch := [letter for letter in batch if letter.shown.id not in stays]):
                continue
            if not found and not await self._call(self._cluster.offsets, self._ledger):
                await self._call(self._cluster.create, self._ledger, _FOR_EVER)
            await self._call(self._settle_batch, batch, outcome)
            found += (letter.shown.id for letter in batch)
        if outdated:
            raise DeadLetterRefused(
                f"{len(found)} replayed, and {len(outdated)} left, such as {outdated[0]}. Its key has a later value "
                "or is gone, and on a compacted topic a replay would undo that. Drop it; or if the topic is not "
                "compacted, allow DescribeConfigs on it."
            )
        return found

    def _outdated(self, batch: list[Letter]) -> list[str]:
        """The ids of the letters that are no longer their key's last value, on a compacted topic."""
        places: dict[tuple[str, int], list[Letter]] = defaultdict(list)
        for letter in batch:
            if letter.record.key() is not None:
                places[letter.topic, letter.partition].append(letter)
        outdated: list[str] = []
        for (topic, partition), letters in places.items():
            if self._cluster.may_be_compacted(topic):
                keys, first = {each.record.key() for each in letters}, min(each.offset for each in letters)
                end = self._cluster.offsets(topic).get(partition, range(0)).stop
                since = self._cluster.read(topic, {partition: range(first, end)})
                last = {each.key(): each.value() for each in since if each.key() in keys}.items()
                outdated += (
                    each.shown.id for each in letters if (each.record.key(), each.record.value()) not in last
                )
        return outdated

    def _settle_batch(self, batch: list[Letter], outcome: str) -> None:
        done = []
        try:
            for letter in batch:
                if outcome == "replayed":
                    record = letter.record
                    self._cluster.write(
                        letter.topic, letter.partition, record.key(), record.value(), letter.headers
                    )
                done.append(_mark(letter.record))
        finally:
            if done:
                entry = {"format": _FORMAT, "group": self._reader.group, "outcome": outcome, "letters": done}
                # A unique key keeps the entry even if the topic is compacted.
                self._cluster.write(self._ledger, 0, uuid4().hex.encode(), json.dumps(entry).encode())

    async def _batches(self, ids: Collection[str] | None) -> AsyncIterator[list[Letter]]:
        letters = self._letters(ids)
        while batch := await self._call(list, islice(letters, _BATCH)):
            yield batch

    def _letters(self, ids: Collection[str] | None) -> Iterator[Letter]:
        offsets = self._cluster.offsets(self._topic)
        if ids is not None:
            offsets, ids = _spanning(ids, offsets), set(ids)
        settled = self._settled(offsets)
        for record in self._cluster.read(self._topic, offsets):
            letter = None if _mark(record) in settled else self._reader.read(record)
            if letter is not None and (ids is None or letter.shown.id in ids):
                yield letter

    def _settled(self, offsets: Mapping[int, range]) -> set[tuple[Any, ...]]:
        """The settled letters within `offsets`, so that what retention has deleted takes no memory."""
        settled = set()
        for record in self._cluster.read(self._ledger, self._cluster.offsets(self._ledger)):
            with suppress(ValueError, TypeError, KeyError, IndexError, RecursionError):  # It is not an entry.
                entry = json.loads(record.value() or b"")
                if entry["format"] != _FORMAT:
                    raise RuntimeError(
                        f"{self._ledger} has an entry in a format that this version cannot read."
                    )
                if entry["group"] == self._reader.group:
                    settled |= {
                        tuple(each) for each in entry["letters"] if each[1] in offsets.get(each[0], ())
                    }
        return settled


def _mark(record: Message) -> tuple[int | None, int | None, int]:
    """A letter's identity. The timestamp tells it from one at the same offset of a recreated topic."""
    return record.partition(), record.offset(), record.timestamp()[1]


def _spanning(ids: Collection[str], offsets: Mapping[int, range]) -> dict[int, range]:
    """The part of each partition in which these ids lie."""
    wanted = defaultdict(list)
    for found in filter(None, map(_ID.fullmatch, ids)):
        if (offset := int(found[2])) in offsets.get(partition := int(found[1]), ()):
            wanted[partition].append(offset)
    return {partition: range(min(each), max(each) + 1) for partition, each in wanted.items()}
