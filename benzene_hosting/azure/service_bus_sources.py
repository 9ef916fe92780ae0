"""Receiving from Service Bus and settling, with and without sessions.

An SDK receiver is not safe to share: whoever waits on it reads the socket for everyone, and blocks all writing
meanwhile. So receiving, renewing and settling take turns.
"""

import asyncio
import os
import time
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self

from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusReceivedMessage
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import (
    MessageLockLostError,
    OperationTimeoutError,
    ServiceBusError,
    SessionCannotBeLockedError,
)

from benzene import Context
from benzene.logs import log
from benzene_hosting.azure.amqp import cancel_all, seconds_until
from benzene_hosting.azure.entities import DEAD_LETTER
from benzene_hosting.oneway import QueueSource
from benzene_hosting.oneway.consumer import Consumer, wait_for

Message = ServiceBusReceivedMessage
Call = Callable[[ServiceBusReceiver], Awaitable[Any]]
#: A callback for a call's error, or for `None` on success.
Report = Callable[[Exception | None], None]

#: How often locks are looked at. The shortest lock that the service allows is 5 s.
_LOCK_CHECK = 0.5
#: How long a receive waits for a message, in seconds: at least, and when nothing else wants a turn.
_SHORT_WAIT = 0.1
_LONG_WAIT = 5
#: How long the last completions may take, even if the grace period is over.
_LAST_ROUND = 4
#: The service's limit on a dead letter's reason, and on its description.
_MAX_REASON = 4096


class _Source(QueueSource[Message]):
    def __init__(
        self, mount: Consumer, read: Callable[[Message], Context], receiver: Callable[..., ServiceBusReceiver]
    ) -> None:
        self._mount = mount
        self._read = read
        self._new_receiver = receiver

    @abstractmethod
    async def _settle(self, message: Message, call: Call) -> None: ...

    def decode(self, message: Message) -> Context:
        return self._read(message)

    async def acknowledge(self, message: Message, context: Context) -> None:
        if not await self.divert(message, context):
            await self._settle(message, lambda receiver: receiver.complete_message(message))

    async def release(self, message: Message) -> None:
        await self._settle(message, lambda receiver: receiver.abandon_message(message))

    async def divert(self, message: Message, context: Context) -> bool:
        if (why := context.items.get(DEAD_LETTER)) is None:
            return False
        await self._dead_letter(message, *(text[:_MAX_REASON] for text in why))
        return True

    async def dead_letter(self, message: Message, context: Context, reason: str) -> None:
        status, _, errors = reason.partition(": ")
        await self._dead_letter(message, status, errors)

    async def _dead_letter(self, message: Message, reason: str, description: str) -> None:
        await self._settle(
            message, lambda receiver: receiver.dead_letter_message(message, reason, description)
        )


class Messages(_Source):
    keep_interval = _LOCK_CHECK
    max_held = 3000  # Each has its lock renewed by a request of its own.

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        self._turn = asyncio.Lock()
        self._waiting: list[tuple[Call, Report]] = []
        self._rounds: set[asyncio.Task[None]] = set()
        #: The `id` of each message that will want a turn to be settled.
        self._unsettled: set[int] = set()
        self._acknowledged = 0
        self._wanted = 1
        self._lock_duration = 0.0
        self._broken = False
        began = time.monotonic()
        async with self._new_receiver() as self._receiver:
            #: How long the latest exchanges with the broker took. Opening takes more than four.
            self._round_trips = deque([(time.monotonic() - began) / 4], maxlen=3)
            try:
                yield self
            finally:
                await self._finish_rounds()

    async def _finish_rounds(self) -> None:
        """Wait for the pending completions, which `acknowledge` does not await."""
        try:
            if self._rounds:
                await asyncio.wait(self._rounds, timeout=max(self._mount.grace_left, _LAST_ROUND))
        finally:
            if not all(each.done() for each in self._rounds):
                log.warning("Messages were not settled in time, and will come again", mount=repr(self._mount))
            await cancel_all(self._rounds)

    async def receive(self, limit: int) -> Sequence[Message]:
        before = self._acknowledged
        async with self._turn:
            # Each message that was done during the wait for the turn has left room for another.
            limit = min(limit + self._acknowledged - before, self._wanted)
            try:
                messages = await self._receiver.receive_messages(limit, self._wait())
            except Exception:
                self._broken = True
                raise
        # The SDK holds a batch back while it waits for the rest, so ask for many only when there are many.
        if len(messages) < limit:
            self._wanted = max(len(messages) // 2, 1)
        elif limit == self._wanted:
            self._wanted *= 4
        if messages:
            self._unsettled.update(map(id, messages))
            self._lock_duration = max(self._lock_duration, seconds_until(messages[-1].locked_until_utc))
        return messages

    def _wait(self) -> float:
        """Whatever is running will want a turn to be settled, so a receive must then be short.

        But it must outlast a round trip, because the SDK gives back a message that arrives after it has ended.
        """
        if not self._unsettled:
            return _LONG_WAIT
        return min(max(2 * min(self._round_trips), _SHORT_WAIT), _LONG_WAIT)

    async def acknowledge(self, message: Message, context: Context) -> None:
        """Nothing depends on the broker's answer, so the message's place is free without a round trip."""
        if not await self.divert(message, context):
            self._acknowledged += 1
            self._enlist(
                lambda receiver: receiver.complete_message(message), partial(self._completed, message)
            )

    def _completed(self, message: Message, error: Exception | None) -> None:
        self._unsettled.discard(id(message))
        if error:
            log.warning(
                "A message could not be settled, and will come again", mount=repr(self._mount), exc_info=error
            )

    async def postpone(self, message: Message, seconds: float) -> bool:
        """An abandoned message comes again at once, ahead of the rest. One that is left comes when its lock ends."""
        self._unsettled.discard(id(message))
        return True

    async def keep(self, messages: Sequence[Message]) -> None:
        async def renew(message: Message, receiver: ServiceBusReceiver) -> None:
            if seconds_until(message.locked_until_utc) > 0:  # It may have been settled meanwhile.
                with suppress(MessageLockLostError):  # Settling it will say so.
                    await receiver.renew_message_lock(message)

        due = (m for m in messages if 0 < seconds_until(m.locked_until_utc) < self._lock_duration * 2 / 3)
        for error in filter(None, await asyncio.gather(*(self._call(partial(renew, m)) for m in due))):
            raise error

    async def _settle(self, message: Message, call: Call) -> None:
        try:
            if error := await self._call(call):
                raise error
        finally:
            self._unsettled.discard(id(message))

    def _call(self, call: Call) -> asyncio.Future[Exception | None]:
        done = asyncio.get_running_loop().create_future()
        self._enlist(call, lambda error: None if done.cancelled() else done.set_result(error))
        return done

    def _enlist(self, call: Call, report: Report) -> None:
        """Join the next round. A round's calls go out together, and so cost one round trip."""
        if not self._waiting:
            self._rounds.add(task := asyncio.create_task(self._round()))
            task.add_done_callback(self._rounds.discard)
        self._waiting.append((call, report))

    async def _round(self) -> None:
        async with self._turn:
            # Messages that have just come, and whose handlers never wait, are then in this round too.
            await asyncio.sleep(0)
            calls, self._waiting = self._waiting, []
            # The SDK reopens a broken link on its next call, and two calls must not do that at once.
            while calls and self._broken:
                if (error := await self._attempt(*calls.pop())) and self._broken:
                    for _, report in calls:
                        report(error)
                    return
            began = time.monotonic()
            if calls and not any(await asyncio.gather(*(self._attempt(*each) for each in calls))):
                self._round_trips.append(time.monotonic() - began)

    async def _attempt(self, call: Call, report: Report) -> Exception | None:
        error = None
        try:
            await call(self._receiver)
        except Exception as caught:
            error = caught
        self._broken = error is not None and not isinstance(error, MessageLockLostError)
        report(error)
        return error


class _Held(NamedTuple):
    receiver: ServiceBusReceiver
    turn: asyncio.Lock
    settled: asyncio.Event


class Sessions(_Source):
    """Each held session gives one message at a time, so nothing can pass a message that fails."""

    @asynccontextmanager
    async def opened(self, max_sessions: int, idle_timeout: float) -> AsyncIterator[Self]:
        self._idle_timeout = max(idle_timeout, _LOCK_CHECK)
        self._ready: asyncio.Queue[Message | Exception] = asyncio.Queue()
        self._held: dict[int, _Held] = {}
        # A link to the next session opens only once there is one. This shows at once that the entity is right.
        async with self._new_receiver(session_id=f"benzene-probe-{os.urandom(8).hex()}"):
            pass
        workers = {asyncio.create_task(self._take_sessions()) for _ in range(max_sessions)}
        try:
            yield self
        finally:
            await cancel_all(workers)

    async def receive(self, limit: int) -> Sequence[Message]:
        if isinstance(ready := await self._ready.get(), Exception):
            raise ready
        return [ready]

    async def _settle(self, message: Message, call: Call) -> None:
        if (held := self._held.get(id(message))) is None:
            raise ConnectionError("The message's session was lost.")
        try:
            async with held.turn:
                await call(held.receiver)
        except Exception:
            # The message is still the session's first, and comes again only once the session is let go.
            self._held.pop(id(message), None)
            raise
        finally:
            held.settled.set()

    async def _take_sessions(self) -> None:
        try:
            while True:
                with suppress(OperationTimeoutError, SessionCannotBeLockedError):  # No session is free.
                    async with self._new_receiver(
                        session_id=NEXT_AVAILABLE_SESSION, max_wait_time=20
                    ) as receiver:
                        try:
                            await self._serve(receiver)
                        except ServiceBusError as error:
                            log.warning("A session was lost", mount=repr(self._mount), reason=str(error))
        except Exception as error:
            self._ready.put_nowait(error)

    async def _serve(self, receiver: ServiceBusReceiver) -> None:
        session, turn = receiver.session, asyncio.Lock()
        duration = seconds_until(session.locked_until_utc)

        async def keep() -> None:
            if seconds_until(session.locked_until_utc) < duration * 2 / 3:
                async with turn:
                    await session.renew_lock()

        idle_since = time.monotonic()
        while time.monotonic() - idle_since < self._idle_timeout:
            await keep()
            for message in await receiver.receive_messages(1, _LOCK_CHECK):
                held = self._held[id(message)] = _Held(receiver, turn, asyncio.Event())
                self._ready.put_nowait(message)
                try:
                    while not held.settled.is_set():
                        await keep()
                        await wait_for(held.settled, _LOCK_CHECK)
                finally:
                    kept = self._held.pop(id(message), None)
                if kept is None:
                    return
                idle_since = time.monotonic()
