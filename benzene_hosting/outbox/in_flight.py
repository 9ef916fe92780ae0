"""The batches that a relay is sending: recording their outcomes, and keeping their leases."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from benzene_hosting.outbox.batch import Batch
from benzene_hosting.outbox.store import OutboxQueue


class InFlight:
    def __init__(self, lease: float, on_unblocked: Callable[[], None]) -> None:
        """`on_unblocked` is called when a dead letter has made way for the rest of its lane."""
        self._lease = lease
        self._on_unblocked = on_unblocked
        self._batches: list[Batch] = []

    def __bool__(self) -> bool:
        return bool(self._batches)

    @property
    def has_handlers(self) -> bool:
        return any(batch.handlers for batch in self._batches)

    @property
    def _lanes(self) -> list[asyncio.Task[None]]:
        return [lane for batch in self._batches for lane in batch.lanes]

    def add(self, batch: Batch) -> None:
        self._batches.append(batch)

    async def await_progress(self, queue: OutboxQueue, seconds: float) -> None:
        if not any(batch.has_outcomes for batch in self._batches) and (lanes := self._lanes):
            wait = min(seconds, self._lease / 4)
            await asyncio.wait(lanes, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        await self.record(queue)

    async def record(self, queue: OutboxQueue) -> None:
        """Write what has happened, and renew the leases of what is still being sent."""
        for batch in self._batches:
            if await batch.settle(queue):
                self._on_unblocked()
        self._batches = [batch for batch in self._batches if batch.lanes or batch.has_outcomes]
        await self._renew(queue)

    @asynccontextmanager
    async def renewing(self, queue: OutboxQueue) -> AsyncIterator[None]:
        """Keep the leases during a look at the queue, which a throttled database can make longer than they are."""
        if not self._batches:
            yield
            return

        async def keep() -> None:
            while True:
                await asyncio.sleep(self._lease / 4)
                with suppress(Exception):  # The next `record` tries again, and reports it.
                    await self._renew(queue)

        keeping = asyncio.create_task(keep())
        try:
            yield
        finally:
            keeping.cancel()

    async def _renew(self, queue: OutboxQueue) -> None:
        """Renews lapsed leases too: unless another relay has taken the message, its running send is not repeated."""
        lease, now = self._lease, time.monotonic()
        if due := [batch for batch in self._batches if batch.renewed + lease / 3 < now]:
            await queue.renew([batch.owner for batch in due], lease)
            for batch in due:
                batch.renewed = now
                if time.monotonic() < batch.expires:  # Otherwise some of it may have been taken meanwhile.
                    batch.expires = now + lease

    async def cancel(self, seconds: float) -> None:
        if lanes := [lane for lane in self._lanes if lane.cancel()]:
            await asyncio.wait(lanes, timeout=seconds)
