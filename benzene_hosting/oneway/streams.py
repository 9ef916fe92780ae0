"""Streams: a partition's messages run in order, and one that fails is retried in place."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ClassVar, Generic, Literal, TypeVar

from benzene import Context, StartupError
from benzene.logs import log
from benzene_hosting.configuration import Count
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway.consumer import Consumer, finish
from benzene_hosting.oneway.refusals import report_refusal
from benzene_hosting.parts import Mount

M = TypeVar("M")

#: Handlers that never wait give the loop, and the other partitions, a turn this often.
_TURN = 0.002


class StreamConsumer(Consumer):
    #: Give a message up after this many attempts. Without it, a failing message blocks its partition.
    max_attempts: Count | None = None
    #: After `max_attempts`, log the message and go on without it. The message is lost.
    skip_failed: bool = False

    shape: ClassVar[Literal["queue", "one-shot", "stream"]] = "stream"
    #: The setting that names where given-up messages go, if the transport has one.
    dead_letter_setting: ClassVar[str] = ""

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        fates = [name for name in (self.dead_letter_setting, "skip_failed") if name]
        chosen = [name for name in fates if getattr(self, name)]
        if len(chosen) > 1:
            raise StartupError(f"{self!r} has both {' and '.join(chosen)}. Choose one.")
        if chosen and not self.dead_letter_on:
            self.require("max_attempts")
        elif not chosen and self.max_attempts is not None:
            raise StartupError(
                f"{self!r} has max_attempts, so say what becomes of the message: set {' or '.join(fates)}."
            )
        about = "Partitions that wait to try a message again."
        self.add_gauge(app, "benzene.partitions.blocked", lambda: len(self.blocked), about)
        about = "Messages in this process's partitions that are not done."
        self.add_gauge(app, "benzene.consumer.lag", self.lag, about)

    async def lag(self) -> int | None:
        """How many messages its partitions have that are not done, by the broker's word. `None` if unknown."""
        return None

    def check_dead_letter_on(self) -> None:
        if not self.dead_letter_setting:
            super().check_dead_letter_on()
        self.require(self.dead_letter_setting)

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        self.slots = asyncio.Semaphore(self.concurrency)
        #: The partitions that are waiting to try a message again.
        self.blocked: set[Partition[Any]] = set()


class Partition(Generic[M]):
    """Runs one partition's messages. The binding submits them, and checkpoints `settled`.

    `give_up` is awaited to dead-letter a message, by `max_attempts` or `dead_letter_on`; if it raises, the message
    stays. Without it `max_attempts` skips. Close every partition before its connection, also after an error.
    """

    def __init__(
        self,
        mount: StreamConsumer,
        name: str,
        decode: Callable[[M], Context],
        give_up: Callable[[M, Context], Awaitable[None]] | None = None,
    ) -> None:
        self.name = name
        #: The last message that is done, as is every one before it.
        self.settled: M | None = None
        #: What has been submitted and is not done, the running message first.
        self.backlog: deque[M] = deque()
        self._mount = mount
        self._decode = decode
        self._give_up = give_up
        self._closed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        #: Which attempt the first message of the backlog is on.
        self._attempt = 1
        #: Waiting for a slot, which other partitions may hold for long.
        self._queueing = False

    def submit(self, messages: Iterable[M]) -> None:
        """Queue messages. The binding stops fetching while `backlog` is long."""
        self.backlog.extend(messages)
        if self.backlog and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._work())

    async def idle(self) -> bool:
        """Wait until the backlog is done, and return True; or until the partition ends, and return False."""
        if self._task is not None and not self._task.done():
            await asyncio.wait([self._task])
        return not self.backlog

    async def close(self) -> None:
        """Start nothing more, and give the running message its grace period. `settled` is then final."""
        self._closed.set()
        if self._task is not None:
            await finish({self._task}, 0 if self._queueing else self._mount.grace_left)

    def _is_open(self) -> bool:
        return not (self._closed.is_set() or self._mount.stopping.is_set())

    async def _work(self) -> None:
        mount = self._mount
        try:
            while self.backlog and self._is_open():
                self._queueing = True
                async with mount.slots:
                    self._queueing = False
                    # A task of their own, so that nothing handlers do to it can end the partition.
                    run = asyncio.create_task(self._run())
                    try:
                        await finish({run})
                    finally:
                        mount.running.pop(self, None)
                if run.cancelled():
                    await self._back_off(None)
                elif (failed := run.result()) is None:
                    continue
                elif await self._gave_up(failed):
                    self._settle()
                else:
                    await self._back_off(failed.message_id)
        finally:
            self._set_blocked(False)

    async def _back_off(self, message_id: str | None) -> None:
        if self.backlog and self._is_open():
            self._set_blocked(True)
            log.warning("A partition is blocked", **self._log_fields(message_id), attempts=self._attempt)
            await self._mount.back_off(self._mount.delay(self._attempt), self._closed, self._mount.stopping)
            self._attempt += 1

    async def _run(self) -> Context | None:
        """Run messages for as long as they can share a task and a slot. Return the context of one that fails."""
        mount, backlog, decode = self._mount, self.backlog, self._context
        turn_ends = time.monotonic() + _TURN
        while backlog and self._is_open():
            mount.running[self] = now = time.monotonic()
            if now > turn_ends:
                if mount.slots.locked():  # Another partition may be waiting for one.
                    break
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _TURN
                continue
            context = await mount.process(backlog[0], decode)
            if not mount.is_done(context):
                return context
            self._settle()
        return None

    def _settle(self) -> None:
        self.settled = self.backlog.popleft()
        if self._attempt > 1:
            self._attempt = 1
            self._set_blocked(False)

    def _context(self, message: M) -> Context:
        context = self._decode(message)
        # A stream keeps no delivery count, so this restarts with each new owner of the partition.
        context.delivery_count = self._attempt
        return context

    async def _gave_up(self, context: Context) -> bool:
        mount = self._mount
        has_attempts = mount.max_attempts is None or self._attempt < mount.max_attempts
        if has_attempts and not (self._give_up and mount.is_hopeless(context)):
            return False
        where = self._log_fields(context.message_id)
        try:
            if self._give_up is not None:
                await self._give_up(self.backlog[0], context)
        except Exception as error:
            mount.troubles.setdefault("dead_letters", {})[self.name] = report_refusal(error, **where)
            return False
        mount.given_up += 1
        log.error("A message was dead-lettered" if self._give_up else "A message was skipped", **where)
        return True

    def _log_fields(self, message_id: str | None) -> dict[str, Any]:
        return {"mount": repr(self._mount), "partition": self.name, "message_id": message_id}

    def _set_blocked(self, blocked: bool) -> None:
        mount = self._mount
        refusals = mount.troubles.get("dead_letters", {})
        if not blocked and refusals.pop(self.name, None):
            mount.set_trouble("dead_letters", refusals)
        if blocked != (self in mount.blocked):
            mount.blocked ^= {self}
            mount.set_trouble("blocked", sorted(partition.name for partition in mount.blocked))
