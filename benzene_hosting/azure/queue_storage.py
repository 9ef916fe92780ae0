"""The Queue Storage worker."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from benzene import Context, StartupError
from benzene.logs import log
from benzene_hosting.azure.connections import Connection
from benzene_hosting.azure.poison_queue import PoisonQueue, add_poison_queue
from benzene_hosting.azure.queue_calls import (
    LONGEST_HIDING,
    PAGE,
    Received,
    check_queue_name,
    code_of,
    for_each,
    queue_service,
    receive,
)
from benzene_hosting.azure.queue_text import QueueStorageReader
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import QueueConsumer, QueueSource, failure_reason, try_dead_letter
from benzene_hosting.parts import Mount

if TYPE_CHECKING:
    from azure.storage.queue.aio import QueueServiceClient

#: The wait after the first poll that finds nothing.
_FIRST_IDLE_WAIT = 0.1


class QueueStorageConsumer(QueueConsumer, Connection, QueueStorageReader):
    """Polls one queue, keeps its messages hidden while they run, and deletes those that succeed."""

    #: How long a message stays hidden if this process dies. It is renewed while the message runs or is held.
    visibility_timeout: Annotated[Seconds, Field(ge=2, le=3600)] = 60
    #: The wait after a poll that finds nothing doubles from 0.1 s up to this. Azure charges for each poll.
    max_poll_interval: Annotated[Seconds, Field(gt=0)] = 5
    #: A message that fails on this delivery goes to the poison queue. Keep it above `pause_after`, to outlast outages.
    max_attempts: Count = 20
    #: Where failed messages go. By default `<queue>-poison`. It is made on first need.
    poison_queue: str = ""

    needs: ClassVar[tuple[str, ...]] = ("azure.storage.queue", "aiohttp")
    extra: ClassVar[str] = "azure"

    @property
    def poison_name(self) -> str:
        return self.poison_queue.lower() or super().poison_name

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        add_poison_queue(app, self, self, self.section)

    def check_dead_letter_on(self) -> None:
        """There is always a poison queue."""

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        self.verify(host, self.section)
        self.require("queue")
        check_queue_name(self.queue_name, f"{self.section}:queue")
        check_queue_name(self.poison_name, f"{self.section}:poison_queue, by default <queue>-poison,")
        if self.poison_name == self.queue_name:
            raise StartupError(f"{self!r} would read its own dead letters. Give poison_queue another queue.")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[QueueSource[Any]]:
        async with await queue_service(self, self.host) as service:
            # So that a missing queue or a wrong key never counts as connected.
            await service.get_queue_client(self.queue_name).peek_messages()
            yield _Queue(self, service)


class _Queue(QueueSource[Received]):
    """The service has no dead-lettering, so this moves a failed message that is released on its last delivery.

    A message that is held through an outage is not released, and so is never moved.
    """

    def __init__(self, mount: QueueStorageConsumer, service: "QueueServiceClient") -> None:
        self._mount = mount
        self._queue = service.get_queue_client(mount.queue_name)
        self._poison = PoisonQueue(mount, service)
        self._hidden_for = math.ceil(mount.visibility_timeout)
        self.keep_interval = self._hidden_for / 3
        # Keeping that many hidden takes about 50 calls a second.
        self.max_held = min(max(17 * self._hidden_for, 200), self.max_held)
        self._empty_polls = self._deleting = 0
        self._released = asyncio.Event()
        self._is_closing = False

    async def receive(self, limit: int) -> Sequence[Received]:
        if self._deleting and limit < min(PAGE, self._mount.concurrency // 2):
            # A poll costs the same for one message as for a page, and there is about to be more room.
            await asyncio.sleep(0.005)
            return []
        if self._empty_polls:
            await self._idle()
        poll = asyncio.create_task(receive(self._queue, limit, self._hidden_for))
        try:
            messages = await asyncio.shield(poll)
        except asyncio.CancelledError:
            # What the poll finds would stay hidden with nobody to run it. The caller releases it.
            with suppress(Exception):
                return await asyncio.wait_for(poll, 1.5)
            raise
        except Exception:
            self._is_closing = True
            raise
        self._empty_polls = 0 if messages else self._empty_polls + 1
        return [each for each in messages if not await self._never_ends(each)]

    async def _idle(self) -> None:
        longest = self._mount.max_poll_interval
        wait = self._mount.host.backoff.delay(self._empty_polls, _FIRST_IDLE_WAIT, longest)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(wait, longest)):
                await self._released.wait()
        self._released.clear()

    async def _never_ends(self, received: Received) -> bool:
        """Dead-letter a message that keeps crashing its worker. Restarts count as deliveries, hence the margin."""
        is_overdue = received.message.dequeue_count > 2 * self._mount.max_attempts
        return is_overdue and await self._give_up(received, "It was never settled.")

    def decode(self, message: Received) -> Context:
        return self._mount.read(self._mount.data_of(message.text), message.message)

    async def acknowledge(self, message: Received, context: Context) -> None:
        self._deleting += 1
        try:
            await message.delete()
        finally:
            self._deleting -= 1

    async def divert(self, message: Received, context: Context) -> bool:
        message.failure = failure_reason(context)
        return False

    async def dead_letter(self, message: Received, context: Context | None, reason: str) -> None:
        await self._poison.add(message.text, message.message, reason)
        await message.delete()

    async def release(self, message: Received) -> None:
        await self.postpone(message, 0)
        self._released.set()

    async def postpone(self, message: Received, seconds: float) -> bool:
        mount = self._mount
        # What goes back because this connection is ending may be waiting out an outage.
        is_last = message.message.dequeue_count >= mount.max_attempts and not (
            self._is_closing or mount.stopping.is_set()
        )
        if not (is_last and message.failure and await self._give_up(message, message.failure)):
            await message.release(min(math.ceil(seconds), LONGEST_HIDING))
        return True

    async def _give_up(self, message: Received, reason: str) -> bool:
        refusal = await try_dead_letter(
            self.dead_letter(message, None, reason), self._mount, self.decode(message)
        )
        self._mount.set_trouble("dead_letters", refusal)
        return refusal is None

    async def keep(self, messages: Sequence[Received]) -> None:
        if errors := await for_each(messages, lambda each: each.keep(self._hidden_for)):
            code = code_of(errors[0])
            log.warning("Messages could not be kept hidden, and may run twice", count=len(errors), code=code)
