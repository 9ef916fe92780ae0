"""The work of one connection to a queue: fetching, running, holding and settling."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic

from benzene import Context
from benzene.logs import log
from benzene_hosting.oneway.blame import is_unavailable
from benzene_hosting.oneway.consumer import Consumer, finish
from benzene_hosting.oneway.held import Delivery, Held
from benzene_hosting.oneway.mount import failure_reason
from benzene_hosting.oneway.outages import Outages
from benzene_hosting.oneway.queue_source import M, QueueSource
from benzene_hosting.oneway.refusals import try_dead_letter

#: How long a message may wait for a slot after an outage. Then it goes back, for other workers to share.
_LONGEST_SLOT_WAIT = 300


class Session(Generic[M]):
    """A lane is a task that sees one message, or one group's messages, through to settlement."""

    def __init__(self, mount: Consumer, source: QueueSource[M], outages: Outages) -> None:
        self._mount = mount
        self._source = source
        self._outages = outages
        self._changed = asyncio.Event()
        self._held = Held(mount, source, outages, self._changed)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsettled: dict[int, M] = {}
        #: For each group that has a lane, the messages behind its first.
        self._groups: dict[Hashable, deque[M]] = {}
        #: The groups whose first message is being held.
        self._blocked: set[Hashable] = set()
        #: Fetching takes only what can start, but held messages may want to run again at the same moment.
        self._slots = asyncio.Semaphore(mount.concurrency)
        #: The messages of the lanes that have a slot or are waiting for one.
        self._active = 0
        self._ending = False

    async def run(self) -> None:
        fetching = asyncio.create_task(self._fetch())
        stopping = asyncio.create_task(self._mount.stopping.wait())
        keeping = asyncio.create_task(self._keep())
        probing = asyncio.create_task(self._outages.probe())
        try:
            await asyncio.wait([fetching, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._ending = True
            stopping.cancel()
            probing.cancel()
            if not fetching.cancel():
                self._mount.disconnected("receiving failed")
            self._held.close()
            try:
                await finish(self._tasks, self._mount.grace_left)
                await asyncio.wait([fetching], timeout=2)
                # Whatever is left was cancelled, or had not begun.
                await asyncio.gather(*map(self._release, list(self._unsettled.values())))
            finally:
                keeping.cancel()
                for trouble in ("paused", "held", "dead_letters"):
                    self._mount.troubles.pop(trouble, None)
        if fetching.done() and not fetching.cancelled():
            fetching.result()

    async def _fetch(self) -> None:
        while not self._ending:
            while (room := self._mount.concurrency - self._active) <= 0 or self._held.is_full:
                self._changed.clear()
                await self._changed.wait()
            for message in await self._source.receive(room):
                self._submit(message)
            await asyncio.sleep(0)  # A source with a full buffer need never wait.

    def _submit(self, message: M) -> None:
        self._unsettled[id(message)] = message
        if self._ending:
            return
        group = self._source.group(message)
        self._active += group not in self._blocked
        if group in self._groups:
            self._groups[group].append(message)
            return
        if group is not None:
            self._groups[group] = deque()
        task = asyncio.create_task(self._lane(message, group))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _lane(self, message: M, group: Hashable | None) -> None:
        followers = self._groups.get(group, ())
        while (settled := await self._run_until_settled(message, group)) and followers and not self._ending:
            message = followers.popleft()
        if settled:
            self._groups.pop(group, None)
            return
        while followers:
            await self._release(message)
            message = followers.popleft()
        # Before the last release, because the broker may deliver the group again before it answers that.
        self._blocked.discard(group)
        self._groups.pop(group, None)
        await self._release(message)

    async def _run_until_settled(self, message: M, group: Hashable | None) -> bool:
        """Run a message, and again for as long as an outage may be the cause. False means that it must go back."""
        delivery = Delivery(message)
        while True:
            try:
                if await self._try(delivery):
                    return True
                if group is None and await self._held.hand_over(delivery):
                    del self._unsettled[id(message)]
                    return True
            finally:
                self._active -= 1
                self._changed.set()
            if group is not None:
                self._blocked.add(group)
                self._active -= len(self._groups[group])
            if not await self._held.wait(delivery):
                return False
            self._blocked.discard(group)
            self._active += 1 + len(self._groups.get(group, ()))

    async def _try(self, delivery: Delivery[M]) -> bool:
        """Run a message in a slot, unless its topic is down, and say whether it has been settled."""
        if delivery.turn is None and self._outages.down and self._held.sets_aside(delivery):
            return False
        delivery.topic, delivery.delay = None, 0
        try:
            if delivery.turn == "resume":
                try:
                    async with asyncio.timeout(_LONGEST_SLOT_WAIT):
                        await self._slots.acquire()
                except TimeoutError:
                    return False
            else:
                await self._slots.acquire()
            try:
                return not self._ending and await self._run(delivery)
            finally:
                self._slots.release()
        finally:
            if delivery.turn == "probe":
                self._outages.probed(still_down=delivery.topic is not None)

    async def _run(self, delivery: Delivery[M]) -> bool:
        mount, source, message = self._mount, self._source, delivery.message
        key, resumptions = id(message), self._outages.resumptions
        mount.running[key] = time.monotonic()
        try:
            context = await mount.process(
                message, delivery.counting(source) if delivery.runs else source.decode
            )
        except asyncio.CancelledError:
            if mount.at_most_once:  # It has had its one run.
                del self._unsettled[key]
                with suppress(Exception):
                    await source.acknowledge(message, source.decode(message))
            if self._ending or (task := asyncio.current_task()) is None:
                raise
            # The handler cancelled its own task. If the lane ended, its message and group would wait until shutdown.
            while task.uncancel():
                pass
            delivery.delay = mount.delay(1)
            return mount.at_most_once
        finally:
            del mount.running[key]
        self._outages.record(context, self._held.count)
        if is_unavailable(context):
            delivery.topic = context.topic.id
        if await self._settle(message, context):
            del self._unsettled[key]
            return True
        delivery.failed(context, mount.delay, resumptions)
        return False

    async def _settle(self, message: M, context: Context) -> bool:
        try:
            if not self._mount.is_done(context):
                return await self._source.divert(message, context) or await self._gave_up(message, context)
            await self._source.acknowledge(message, context)
            return True
        except Exception as error:
            log.warning(
                "A message could not be settled, and will come again", mount=repr(self._mount), exc_info=error
            )
            return self._source.group(message) is None  # Its followers must not pass it.

    async def _gave_up(self, message: M, context: Context) -> bool:
        if not (mount := self._mount).is_hopeless(context):
            return False
        move = self._source.dead_letter(message, context, failure_reason(context))
        mount.set_trouble("dead_letters", refusal := await try_dead_letter(move, mount, context))
        return refusal is None

    async def _release(self, message: M) -> None:
        self._unsettled.pop(id(message), None)  # First, so that its lock is not renewed after the release.
        try:
            await self._source.release(message)
        except Exception as error:
            log.warning(
                "A message could not be released; its lock will lapse",
                mount=repr(self._mount),
                exc_info=error,
            )

    async def _keep(self) -> None:
        while (interval := self._source.keep_interval) is not None:
            await asyncio.sleep(interval)
            try:
                if self._unsettled:
                    await self._source.keep(list(self._unsettled.values()))
            except Exception as error:
                log.warning("Locks could not be renewed", mount=repr(self._mount), exc_info=error)
