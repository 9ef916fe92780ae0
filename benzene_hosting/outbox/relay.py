"""Moves committed messages from the outbox to their senders."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from math import inf

from benzene import Scope, SendContext, StartupError
from benzene.logs import log
from benzene_hosting.host import Host
from benzene_hosting.outbox.batch import Batch, relaying
from benzene_hosting.outbox.in_flight import InFlight
from benzene_hosting.outbox.peers import Notifier, keep_listening
from benzene_hosting.outbox.policy import policy_of
from benzene_hosting.outbox.quotas import Quotas
from benzene_hosting.outbox.settings import OutboxSettings
from benzene_hosting.outbox.store import DeadLetterQueue, OutboxQueue
from benzene_hosting.outbox.timetable import Timetable
from benzene_hosting.outbox.under_test import TestNotes
from benzene_hosting.parts import sleep_unless_woken

#: How often the routes behind another's backlog get a turn. One that fails at once never fills its quota.
_TURN = 0.5
#: The share of its time that goes on looks which find nothing. Past a busy key, each reads that key's whole backlog.
_DEEP_LOOKS = 0.1
#: A test may be on a busy machine, or at a breakpoint.
_TEST_TIMEOUT = 20
#: How long past the end of a flush the database may take to answer.
_MARGIN = 3
#: After this long without an answer the connection is taken for dead.
_STALLED = 60


class OutboxRelay:
    """A singleton. `flush` is all that an application may need of it."""

    host: Host
    queue: OutboxQueue
    _quotas: Quotas

    def __init__(self, settings: OutboxSettings) -> None:
        self._settings = settings

    @property
    def _on_demand(self) -> bool:
        """Whether it runs only when flushed: a function's process may be frozen, and a test must not race."""
        return self.host.kind.may_freeze or self.host.kind.is_test

    def bind(self, host: Host) -> None:
        self.host = host
        self._reset()

    def _reset(self) -> None:
        """A host that has stopped can start again, and on another event loop."""
        self._batches = InFlight(self._settings.lease, self._look_again)
        #: The open scopes that have saved something, each with the first time when any of it is due.
        self._scopes: dict[Scope, float] = {}
        self._timetable = Timetable(self.host.clock, self._settings.poll_interval)
        self._notes = TestNotes(self.host)
        self._peers = Notifier()
        self._wake = asyncio.Event()
        self._turn = asyncio.Lock()
        self._stopping = False
        #: Since the last look, a scope has closed that saved something.
        self._saved = False
        #: Since other processes were last woken, something was saved here.
        self._untold = False
        #: Messages may be waiting behind those being sent, so a flush looks again as these end.
        self._behind = False
        self._next_poll = self._next_search = self._next_turn = self._next_deep_look = float("-inf")
        self._failing = False
        #: The owner of a `take` that failed, and may have leased messages all the same.
        self._unanswered: str | None = None

    def expect(self, send: SendContext) -> None:
        """Look at the outbox as soon as this send's scope has closed."""
        self._notes.note_send(send)
        if (scope := send.scope) not in self._scopes:
            self._scopes[scope] = inf
            scope.on_closed(lambda: self._closed(scope))
        if send.not_before is not None:
            self._scopes[scope] = min(self._scopes[scope], send.not_before.timestamp())

    def _closed(self, scope: Scope) -> Awaitable[None] | None:
        self._timetable.note(self._scopes.pop(scope, inf))
        if not self._settings.relay:
            self._peers.tell_soon()
            return None
        self._saved = self._untold = True
        self._wake.set()
        if relaying.get():
            self._look_again()
        elif self.host.kind.is_test and not self._stopping:
            return self.flush_if_due(_TEST_TIMEOUT)
        return None

    def _look_again(self) -> None:
        self._behind = True

    async def flush(self, timeout: float | None = None) -> None:
        """Try all that is due now, and wait for it: `flush_timeout` at most, by default."""
        self._saved = True
        self._timetable.poll_soon()
        self._search(thorough=True)
        await self.flush_if_due(timeout)

    async def run_due(self) -> None:
        if due := self._notes.take_due():
            await self.queue.end_waits(due)
        await self.flush(_TEST_TIMEOUT)

    def next_due(self) -> datetime | None:
        return self._notes.next_due(self._timetable.first)

    async def flush_if_due(self, timeout: float | None = None) -> None:
        ends = time.monotonic() + (self._settings.flush_timeout if timeout is None else timeout)
        async with self._turn:
            # The flush that this one waited for may have done its work.
            is_poll = self.host.clock.monotonic() >= self._next_poll
            more = self._settings.relay and (self._saved or is_poll or not self._timetable.seconds_left)
            try:
                async with asyncio.timeout(max(ends - time.monotonic(), 0) + _MARGIN):
                    await self._send_until(ends, more)
            except Exception as error:
                self._report(error)
            finally:
                if self._on_demand:
                    await self._abandon()
        await self._peers.tell(self.queue)

    async def _send_until(self, ends: float, more: bool) -> None:
        """Take without waiting for what was taken before, whose destination may be silent."""
        self._behind |= more and bool(self._batches)
        while (left := ends - time.monotonic()) > 0:
            if more:
                more = await self._take()
            elif self._batches:
                await self._batches.await_progress(self.queue, left)
                more = self._behind
            elif self._settings.relay and not self._timetable.seconds_left:
                more = True  # Delayed messages join the queue a page at a time.
            else:
                return

    async def serve(self) -> AsyncIterator[None]:
        await self._open()
        running = None
        async with AsyncExitStack() as stack:
            if not self._on_demand:
                stack.push_async_callback(_end, asyncio.create_task(self._peers.keep_telling(self.queue)))
                if self._settings.relay:
                    stack.push_async_callback(self._abandon)
                    running = asyncio.create_task(self._run(), name="outbox relay")
                    stack.push_async_callback(_end, running)
                if self._settings.relay and self._settings.listen:
                    listening = asyncio.create_task(
                        keep_listening(self.queue, self.host.backoff, self._wake.set)
                    )
                    stack.push_async_callback(_end, listening)
            yield
            self._stopping = True
            if running is not None:
                self._wake.set()
                await running
                await self._drain()
            await self._peers.tell(self.queue)

    async def _open(self) -> None:
        self._reset()
        host, settings = self.host, self._settings
        routes = [None, *host.outbound.routes]
        policies = {route: policy_of(route, settings) for route in routes}
        lanes = {route: policy.concurrency for route, policy in policies.items()}
        self._quotas = Quotas(host, lanes, settings.max_bytes, self._look_again)
        self.queue = queue = await host.get(OutboxQueue)
        if any(each.has_dead_letters for each in policies.values()) and not isinstance(
            queue, DeadLetterQueue
        ):
            raise StartupError(
                f"max_attempts and dead_letter_on need a DeadLetterQueue, which {type(queue).__name__} is not."
            )
        await queue.open(shared=not host.kind.is_test)

    async def _drain(self) -> None:
        """Send what is due for a short while. Handlers that are then running have the rest of the grace period."""
        grace = self.host.settings.grace_period
        ends = (self.host.life_cycle.drain_began or time.monotonic()) + grace - _MARGIN
        await self.flush(min(self._settings.flush_timeout, grace / 2))
        try:
            while self._batches.has_handlers and (left := ends - time.monotonic()) > 0:
                await self._batches.await_progress(self.queue, left)
        except Exception as error:
            self._report(error)

    async def _run(self) -> None:
        settings = self._settings
        while not self._stopping:
            self._wake.clear()
            try:
                async with self._turn, asyncio.timeout(_STALLED):
                    await self._batches.record(self.queue)
                    more = await self._take()
                if self._untold and self._quotas.any_full:  # Otherwise this relay sends it all.
                    self._untold = False
                    self._peers.tell_soon()
                if more:
                    continue
            except Exception as error:
                self._report(error)
                await asyncio.sleep(min(settings.poll_interval, 0.25))
            with suppress(TimeoutError):
                async with asyncio.timeout(settings.lease / 4):  # Leases lapse in real time.
                    seconds = min(settings.poll_interval, self._timetable.seconds_left)
                    await sleep_unless_woken(self.host.clock, seconds, self._wake)

    async def _take(self) -> bool:
        """Begin sending a batch, and say whether there may be more to take at once."""
        async with self._batches.renewing(self.queue):
            return await self._take_batch()

    async def _take_batch(self) -> bool:
        settings, quotas = self._settings, self._quotas
        self._saved = False
        self._behind &= bool(self._batches)
        self._next_poll = self.host.clock.monotonic() + settings.poll_interval
        if self._unanswered is not None:
            await self.queue.renew([self._unanswered], 0)
            self._unanswered = None
        if self.host.clock.monotonic() >= self._next_search:
            self._search(thorough=False)
        await self._timetable.release_due(self.queue)
        if quotas.all_full:
            return self._end_turn()
        batch = Batch(settings, self.host, quotas, self._notes)
        self._unanswered, began = batch.owner, time.monotonic()
        messages = await self.queue.take_within(batch.owner, settings.batch_size, settings.lease, quotas)
        self._unanswered = None
        if self._failing:
            self._failing = False
            log.info("The outbox works again")
        if not messages:
            self._next_deep_look = began + (time.monotonic() - began) / _DEEP_LOOKS
            return self._end_turn()
        self._batches.add(batch)
        batch.start(messages, self._wake.set)
        await asyncio.sleep(0)  # A lane that is cancelled before its first step would report nothing.
        if len(messages) < settings.batch_size:
            more = self._end_turn() or quotas.any_full or quotas.stopped_early or self.queue.has_more
        else:
            more, self._behind = time.monotonic() >= self._next_deep_look, True
            if more and time.monotonic() >= self._next_turn:
                quotas.rest({stored.message.topic for stored in messages})
        self._behind |= more
        return more

    def _search(self, *, thorough: bool) -> None:
        self._next_search = self.host.clock.monotonic() + self._settings.poll_interval
        self.queue.search(thorough=thorough)

    def _end_turn(self) -> bool:
        """Go back to the oldest messages, if the routes behind a backlog were having their turn."""
        if ended := self._quotas.end_rest():
            self._next_turn = time.monotonic() + _TURN
        return ended

    async def _abandon(self) -> None:
        """Give back what is still being sent, because nothing will run to finish it."""
        await self._batches.cancel(_MARGIN)
        if self._batches:
            try:
                async with asyncio.timeout(_MARGIN):
                    await self._batches.record(self.queue)
            except Exception as error:
                self._report(error)

    def _report(self, error: Exception) -> None:
        if not self._failing:
            self._failing = True
            log.error("The outbox cannot be read or updated. Its messages stay.", exc_info=error)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=_MARGIN)
