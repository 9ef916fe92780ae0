"""One connection's deliveries: decoding them, holding them and giving them back."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, cast

from aiormq import Channel
from aiormq.abc import DeliveredMessage
from pamqp.commands import Basic

from benzene import Context
from benzene_hosting.oneway import DeadLetterRefused, QueueSource
from benzene_hosting.rabbitmq.connection import CLOSING_TIME, on_closing, open_channel
from benzene_hosting.rabbitmq.copies import Copies, fingerprint, redeliveries
from benzene_hosting.rabbitmq.declaring import declare
from benzene_hosting.rabbitmq.letter import note_of_failure
from benzene_hosting.rabbitmq.origins import EXCHANGE, ROUTING_KEY, USER_ID
from benzene_hosting.rabbitmq.properties import flat
from benzene_hosting.rabbitmq.settings import ConsumerSettings
from benzene_hosting.rabbitmq.settlements import Settlements
from benzene_hosting.rabbitmq.subscription import Subscription
from benzene_hosting.rabbitmq.undecodable import UnreadableTable

#: How many settlements a quorum queue may be behind with, by default, before the broker holds any back.
_BROKER_BACKLOG = 32
#: How many failed messages are remembered without their bodies.
_MOST_POSTPONED = 100_000
#: How much longer a stop waits for copies, once the broker has shown that it answers.
_COPYING_TIME = 4
#: How many seconds early a timer may fire.
_TIMER_ERROR = 0.01


@asynccontextmanager
async def open_source(mount: ConsumerSettings) -> AsyncIterator["_Source"]:
    async with open_channel(mount.url, confirms=False) as channel, aclosing(Copies(mount)) as copies:
        if mount.declare:
            await declare(channel, mount)
        source = _Source(mount, channel, copies)
        async with source.subscribed():
            yield source


class _Source(QueueSource[DeliveredMessage]):
    def __init__(self, mount: ConsumerSettings, channel: Channel, copies: Copies) -> None:
        self.max_held, self.max_held_bytes = mount.max_held, mount.max_held_bytes
        self.keep_interval = mount.consumer_timeout / 20
        self._mount = mount
        self._copies = copies
        self._settlements = Settlements(channel)
        self._subscription = Subscription(mount, channel, self._settlements, self._on_message, self._fail)
        #: How long a message may stay unsettled, with time to spare for giving it back.
        self._lease = mount.consumer_timeout * 0.7
        self._buffer: deque[DeliveredMessage] = deque()
        self._arrived = asyncio.Event()
        self._trouble: BaseException | None = None
        #: The tags of messages on their last delivery that could not be backed up.
        self._at_risk: set[int] = set()
        #: The tasks of the redelivered messages that are waiting for a copy, on their way to the buffer.
        self._arriving: set[asyncio.Task[Any]] = set()
        #: The tasks of the messages that are waiting for a copy, on their way back from a stopping worker.
        self._leaving: set[asyncio.Task[None]] = set()
        #: What gives back each postponed message, by its tag.
        self._postponed: dict[int, asyncio.TimerHandle] = {}
        #: How often recent messages have been given back here, for a classic queue, which does not count.
        self._failures: OrderedDict[int, int] = OrderedDict()
        on_closing(channel, self._fail)

    @asynccontextmanager
    async def subscribed(self) -> AsyncIterator[None]:
        await self._subscription.open()
        try:
            yield
        finally:
            working, self._trouble = self._trouble is None, self._trouble or ConnectionError("Closed.")
            for timer in self._postponed.values():  # Their messages go back with the channel.
                timer.cancel()
            flushing = asyncio.create_task(self._flush())
            try:
                await asyncio.wait([flushing], timeout=CLOSING_TIME if working else 0)
                if working and self._subscription.is_closed:
                    await asyncio.wait([flushing], timeout=_COPYING_TIME)
            finally:
                for task in (flushing, *self._leaving):
                    task.cancel()
                self._subscription.abandon()
                self._settlements.abandon()
                self._mount.troubles.pop("backup", None)

    async def _flush(self) -> None:
        """Return once the queue has every settlement.

        The broker holds back a channel's settlements while a quorum queue is behind with them, and loses them if
        the channel then closes (rabbitmq-server#10327). Subscribing and cancelling each wait for the queue, at
        the cost of one delivery of one message.
        """
        with suppress(Exception):
            await self._subscription.close()
            await self._settlements.sent()
            if self._settlements.last_tag >= _BROKER_BACKLOG:
                await self._subscription.touch()
        if self._arriving:
            await asyncio.wait(self._arriving)
        # Prefetched messages go back when the channel closes.
        await asyncio.gather(*map(self._copies.before_return, self._buffer), *self._leaving)
        await self._copies.finish()

    async def receive(self, limit: int) -> Sequence[DeliveredMessage]:
        buffer = self._buffer
        if not buffer and self._trouble is None:
            self._arrived.clear()
            await self._arrived.wait()
        if self._trouble is not None:
            raise self._trouble
        return [buffer.popleft() for _ in range(min(limit, len(buffer)))]

    def decode(self, message: DeliveredMessage) -> Context:
        properties, mount = message.header.properties, self._mount
        if isinstance(properties.headers, UnreadableTable):
            raise ValueError("The headers cannot be decoded.")
        native = properties.headers or {}
        metadata = {name: value if type(value) is str else flat(value) for name, value in native.items()}
        routing_key = message.routing_key or ""
        if ROUTING_KEY in metadata:  # A copy. Any publisher could write these, so only `origin` reads them.
            routing_key = metadata[ROUTING_KEY] or routing_key
            metadata.pop(EXCHANGE, None)
            metadata.pop(USER_ID, None)
        context = mount.context(metadata, message.body, message, str(routing_key))
        names = mount.host.names  # Header names are in lower case already.
        mount.labelled(context, properties.content_type)
        if properties.correlation_id:
            dict.setdefault(context.headers, names.correlation_id, properties.correlation_id)
        context.message_id = properties.message_id
        context.delivery_count = self._count(message)
        return context

    def _count(self, message: DeliveredMessage) -> int:
        if not message.redelivered:
            return 1
        return 1 + (redeliveries(message) or self._failures.get(fingerprint(message), 1))

    async def acknowledge(self, message: DeliveredMessage, context: Context) -> None:
        self._settle(_tag(message), done=True)

    async def divert(self, message: DeliveredMessage, context: Context) -> bool:
        # A message that could not be decoded has no count yet, and its back-off must grow too.
        context.delivery_count = context.delivery_count or self._count(message)
        return False

    async def dead_letter(self, message: DeliveredMessage, context: Context, reason: str) -> None:
        if self._trouble is not None:  # The broker has taken it back, so it would be copied twice.
            raise DeadLetterRefused("The connection was lost.")
        await self._copies.dead_letter(
            message, note_of_failure(self._mount.queue, reason, context.delivery_count)
        )
        self._settle(_tag(message), done=True)

    def hold(self, message: DeliveredMessage) -> float:
        self._subscription.held(message.consumer_tag, _tag(message))
        return self._time_left(message)

    async def postpone(self, message: DeliveredMessage, seconds: float) -> bool:
        """Giving a message back takes only its tag."""
        tag = _tag(message)
        if len(self._postponed) >= _MOST_POSTPONED or tag in self._at_risk:
            return False
        await self._before_return(message)
        wait = min(seconds, self._time_left(message))
        self._postponed[tag] = asyncio.get_running_loop().call_later(wait, self._settle, tag)
        return True

    async def release(self, message: DeliveredMessage) -> None:
        tag, is_overdue = _tag(message), self._time_left(message) <= _TIMER_ERROR
        if tag in self._at_risk and not is_overdue and not await self._back_up(message):
            self._offer(message)
            return
        renewed = is_overdue and "paused" in self._mount.troubles and await self._copies.renew(message)
        if renewed:
            self._settle(tag, done=True)
        elif self._copies.leaves_copies:
            # In a task, so that a broker that does not answer cannot hold up the stop.
            self._leaving.add(task := asyncio.create_task(self._leave(message)))
            task.add_done_callback(self._leaving.discard)
        else:
            await self._before_return(message)
            self._settle(tag)

    async def _leave(self, message: DeliveredMessage) -> None:
        await self._copies.before_return(message)
        self._settle(_tag(message))

    async def keep(self, messages: Sequence[DeliveredMessage]) -> None:
        """The broker's timeout also runs for the messages that wait in the prefetch."""
        while self._buffer and self._time_left(self._buffer[0]) <= 0:
            await self.release(self._buffer.popleft())

    def _time_left(self, message: DeliveredMessage) -> float:
        return self._lease - self._settlements.age(_tag(message))

    async def _before_return(self, message: DeliveredMessage) -> None:
        self._failures[key := fingerprint(message)] = self._count(message)
        self._failures.move_to_end(key)
        if len(self._failures) > _MOST_POSTPONED:
            self._failures.popitem(last=False)
        if self._trouble is None:  # Otherwise the broker has taken it back, and copying may hang.
            await self._copies.before_return(message)

    def _settle(self, tag: int, done: bool = False) -> None:
        self._postponed.pop(tag, None)
        self._subscription.settled(tag)
        self._settlements.add(tag, done)
        if done:
            self._copies.not_needed(tag)
        if self._at_risk:
            self._set_at_risk(self._at_risk - {tag})

    async def _on_message(self, message: DeliveredMessage) -> None:
        self._settlements.expect(tag := _tag(message))
        self._subscription.delivered(message.consumer_tag, tag)
        if (message.redelivered or self._copies.has_no_redeliveries) and (task := asyncio.current_task()):
            self._arriving.add(task)
            task.add_done_callback(self._arriving.discard)
            await self._protect(message)
        self._offer(message)
        if message.redelivered:
            await self._copies.announce(message)

    async def _protect(self, message: DeliveredMessage) -> None:
        """Copy a message before it runs, because a crash or a shutdown also uses up its delivery."""
        if self._copies.is_last(message, self._count(message)):
            await self._back_up(message)
        elif self._copies.may_be_last(message):
            await self._copies.stand_by(message)
        else:
            return
        # If this message crashes the process, the others in the prefetch must have their copies too.
        await self._copies.made()

    def _offer(self, message: DeliveredMessage) -> None:
        self._buffer.append(message)
        self._arrived.set()

    async def _back_up(self, message: DeliveredMessage) -> bool:
        is_safe, tag = await self._copies.back_up(message), _tag(message)
        self._set_at_risk(self._at_risk - {tag} if is_safe else self._at_risk | {tag})
        return is_safe

    def _set_at_risk(self, tags: set[int]) -> None:
        self._at_risk = tags
        trouble = f"{len(tags)} messages on their last delivery have no backup" if tags else None
        self._mount.set_trouble("backup", trouble)

    def _fail(self, error: Exception) -> None:
        if self._trouble is None:
            self._trouble = error
            self._arrived.set()
            # With every slot busy, nothing is waiting in `receive` to notice.
            self._mount.disconnected(type(error).__name__)


def _tag(message: DeliveredMessage) -> int:
    return cast(Basic.Deliver, message.delivery).delivery_tag or 0
