"""A queue that lives in its consumer, and ends with it."""

import asyncio
import heapq
import itertools
import math
import os
import time
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from benzene import Clock, Context, Result
from benzene.logs import log
from benzene_hosting.configuration import Count
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import DeadLetterRefused, QueueConsumer, QueueSource
from benzene_hosting.parts import DeadLetter, DeadLetterSource, HostKind, Mount


@dataclass(repr=False)
class MemoryMessage:
    """What `context.native` is."""

    sequence: int
    body: bytes | None
    metadata: Mapping[str, str]
    key: str | None
    message_id: str | None
    #: How often it has failed and been given back.
    failures: int = 0


class MemoryConsumer(QueueConsumer):
    #: The name that a `MemorySender` finds this queue by.
    queue: str = "default"
    #: How many messages may be unacknowledged. A send past it is `service-unavailable` at once. The consumer
    #: keeps as many dead letters besides.
    capacity: Count = 10_000

    hosts: ClassVar[frozenset[str]] = frozenset({*QueueConsumer.hosts, HostKind.IN_PROCESS})
    transport: ClassVar[str] = "memory"
    stops_last: ClassVar[bool] = True

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        if self.dead_letter_on:
            source = DeadLetterSource(
                self.section.removeprefix("benzene:"), lambda _: nullcontext(self._queue)
            )
            app.services.add_instance(DeadLetterSource, source)

    def check_dead_letter_on(self) -> None:
        """The queue keeps its own."""

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        self._queue = _Queue(self.context, self.capacity, host.clock)

    @property
    def backlog(self) -> int:
        """How many messages have been accepted and not yet acknowledged."""
        return self._queue.size

    def put(
        self,
        body: bytes | None,
        metadata: Mapping[str, str],
        key: str | None = None,
        message_id: str | None = None,
    ) -> Result[Any]:
        """Queue a message as it would be on a wire. Messages with the same `key` run in order."""
        queue = self._queue
        if self.stopping.is_set():
            return Result.service_unavailable(f"The in-memory queue {self.queue!r} has stopped.")
        if queue.size >= self.capacity:
            return Result.service_unavailable(f"The in-memory queue {self.queue!r} is full.")
        queue.size += 1
        queue.offer(MemoryMessage(next(queue.sequence), body, metadata, key, message_id))
        return Result.accepted()

    def connect(self) -> AbstractAsyncContextManager[QueueSource[Any]]:
        return nullcontext(self._queue)

    def origin_of(self, context: Context) -> dict[str, Any]:
        return {"subscription": self.queue, "key": context.raw.key or ""}

    async def stop(self, grace: float) -> None:
        """No broker keeps what is left, so the grace period goes to the whole queue."""
        ends = time.monotonic() + grace
        # Long enough for a first retry, without sitting out the grace period for a message that always fails.
        quiet, first_retry = 0.0, max(self.retry_delay, self.delay(1))
        while self.backlog and quiet < first_retry + 0.05 and time.monotonic() < ends:
            await asyncio.sleep(0.01)
            has_untried = "paused" in self.troubles and self.backlog > len(self._queue.failed)
            quiet = 0 if self._queue.ready or self.running or has_untried else quiet + 0.01
        await super().stop(max(0, ends - time.monotonic()))
        if self.backlog:
            log.error("In-memory messages were lost at shutdown", queue=self.queue, count=self.backlog)
        if dead := len(self._queue.dead):
            log.error("In-memory dead letters were lost at shutdown", queue=self.queue, count=dead)


class _Queue(QueueSource[MemoryMessage]):
    def __init__(self, make_context: Callable[..., Context], capacity: int, clock: Clock) -> None:
        self.max_held, self.max_held_bytes = capacity, math.inf  # Held or not, a message is in memory.
        self.size = 0
        self.sequence = itertools.count()
        #: A heap, so that a released message goes back to its old place.
        self.ready: list[tuple[int, MemoryMessage]] = []
        self._arrived = asyncio.Event()
        self._make_context = make_context
        self._clock = clock
        #: The sequence numbers of failed messages. Those of the same key that are released with one are not in it.
        self.failed: set[int] = set()
        self.dead: dict[str, tuple[DeadLetter, MemoryMessage]] = {}

    def offer(self, message: MemoryMessage) -> None:
        heapq.heappush(self.ready, (message.sequence, message))
        self._arrived.set()

    async def receive(self, limit: int) -> Sequence[MemoryMessage]:
        if not self.ready:
            self._arrived.clear()
            await self._arrived.wait()
        return [heapq.heappop(self.ready)[1] for _ in range(min(limit, len(self.ready)))]

    def decode(self, message: MemoryMessage) -> Context:
        context = self._make_context(message.metadata, message.body, message)
        context.message_id, context.delivery_count = message.message_id, message.failures + 1
        return context

    def group(self, message: MemoryMessage) -> str | None:
        return message.key

    async def acknowledge(self, message: MemoryMessage, context: Context) -> None:
        self.failed.discard(message.sequence)
        self.size -= 1

    async def divert(self, message: MemoryMessage, context: Context) -> bool:
        self.failed.add(message.sequence)
        return False

    async def release(self, message: MemoryMessage) -> None:
        if message.sequence in self.failed:
            self.failed.remove(message.sequence)
            message.failures += 1
        self.offer(message)

    async def dead_letter(self, message: MemoryMessage, context: Context, reason: str) -> None:
        if len(self.dead) >= self.max_held:
            raise DeadLetterRefused("The queue has as many dead letters as its capacity.")
        letter = DeadLetter(
            # Random, because a counter would repeat in another worker or after a restart.
            id=os.urandom(8).hex(),
            topic=context.topic.id,
            message_id=message.message_id,
            reason=reason,
            attempts=context.delivery_count,
            failed_at=self._clock.now(),
            headers=message.metadata,
            body=message.body,
        )
        self.dead[letter.id] = letter, message
        await self.acknowledge(message, context)

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        for letter, _ in list(self.dead.values()):
            yield letter

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        found = [id for id in dict.fromkeys(ids) if id in self.dead]
        for id in found:
            _, message = self.dead.pop(id)
            self.size += 1
            self.offer(replace(message, sequence=next(self.sequence), failures=0))
        return found

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return [id for id in ids if self.dead.pop(id, None)]
