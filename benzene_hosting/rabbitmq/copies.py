"""Copies of messages that a quorum queue's delivery limit would otherwise take, and of those that are given up."""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

from aio_pika.exceptions import ChannelClosed, PublishError
from aiormq import Channel
from aiormq.abc import DeliveredMessage
from pamqp.commands import Basic

from benzene.logs import log
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.rabbitmq.connection import ConfirmingChannel
from benzene_hosting.rabbitmq.declaring import declare_unlimited_queue, is_classic
from benzene_hosting.rabbitmq.origins import COPIED_AT, DEAD_LETTER
from benzene_hosting.rabbitmq.properties import lasting_properties, properties_of_copy
from benzene_hosting.rabbitmq.redelivery import announce_redelivery, patience
from benzene_hosting.rabbitmq.returned import add_returned, declare_returned
from benzene_hosting.rabbitmq.settings import ConsumerSettings
from benzene_hosting.rabbitmq.standby import Standby
from benzene_hosting.rabbitmq.undecodable import UnreadableTable

_COPYING_TIME = 30
_MOST_REMEMBERED = 100_000


def redeliveries(message: DeliveredMessage) -> int:
    """A quorum queue's count of earlier deliveries. On a first one, the header came from another message."""
    count = (message.header.properties.headers or {}).get("x-delivery-count") if message.redelivered else 0
    return max(count, 0) if isinstance(count, int) else 0


class Copies:
    """Publishes copies one at a time, on a separate connection, where a refusal cannot end the subscription."""

    def __init__(self, mount: ConsumerSettings) -> None:
        self._mount = mount
        self._turn = asyncio.Lock()
        self._channel = ConfirmingChannel(mount.url)
        #: AMQP gives a consumer no way to ask for a queue's limit, or whether it has a dead-letter exchange.
        self._backs_up = mount.backup and not mount.declare
        #: The most redeliveries that the queue has been seen to allow.
        self._allowed = 1
        #: By fingerprint, the last redelivery that a backup has covered.
        self._covered: dict[int, int] = {}
        self._standby: Standby | None = None
        self._may_stand_by = True
        #: Every message has only one delivery, by `delivery_limit`.
        self.has_no_redeliveries = self._backs_up and mount.delivery_limit == 0
        #: Whether the queue's real limit may be 0: true for a quorum queue until a message is redelivered.
        #: `None` until the queue's type is known.
        self._may_be_zero: bool | None = None if self._backs_up and mount.delivery_limit else False
        self._next_announcement = 0.0
        self._has_returned_queue = False
        self._may_leave_copies = True

    async def announce(self, message: DeliveredMessage) -> None:
        """Tell other workers of a redelivery, so that the one that gave the message back can drop its copy."""
        if not (self._backs_up and redeliveries(message) and time.monotonic() > self._next_announcement):
            return
        self._next_announcement = time.monotonic() + patience(self._mount)
        async with self._turn:
            try:
                async with asyncio.timeout(_COPYING_TIME):
                    channel = self._channel.if_open() or await self._channel.open()
                    await announce_redelivery(channel, self._mount)
            except Exception as error:
                log.info("Other workers were not told of a redelivery", reason=_reason(error))

    def is_last(self, message: DeliveredMessage, delivery_count: int) -> bool:
        """Take note of a redelivery, and say whether it needs a backup by `delivery_limit`."""
        if self.has_no_redeliveries:  # Otherwise every message would get a lasting backup.
            return False
        self._may_be_zero = False
        if self._standby is not None:
            self._standby.drop_expiring()
        self._allowed = max(self._allowed, redeliveries(message))
        if isinstance(message.header.properties.headers, UnreadableTable):
            # The message will always fail, and its delivery count is in the headers that cannot be read.
            return self._backs_up and delivery_count == 2
        return self._backs_up and redeliveries(message) == self._mount.delivery_limit

    def may_be_last(self, message: DeliveredMessage) -> bool:
        """The real limit may be below `delivery_limit`, so the highest count seen so far may be the last."""
        is_at_most_seen = self._allowed == redeliveries(message) < self._mount.delivery_limit
        return self.has_no_redeliveries or (self._backs_up and is_at_most_seen)

    async def stand_by(self, message: DeliveredMessage, *, is_going_back: bool = False) -> None:
        """Hold a copy that reaches the backup queue only after a crash, or if the message is not redelivered."""
        async with self._turn:
            try:
                async with asyncio.timeout(_COPYING_TIME):
                    if self._may_stand_by:
                        await self._hold(message, is_going_back)
            except Exception as error:
                self._may_stand_by = not isinstance(error, ChannelClosed)  # The broker would refuse again.
                log.warning("A message has no copy in case this delivery is its last", reason=_reason(error))
                await self.aclose()

    async def _hold(self, message: DeliveredMessage, is_going_back: bool) -> None:
        channel, tag = self._channel.if_open() or await self._channel.open(), message.delivery_tag or 0
        if is_going_back and not await self._may_drop_any(channel):
            return
        if self._standby is None or self._standby.channel is not channel:
            self._standby = Standby(channel, self._mount)
        await self._standby.hold(tag, message.body, self._properties_of_copy(message, True))
        if is_going_back and self._may_be_zero:
            self._standby.expire_later(tag)
        elif is_going_back:  # A message came back meanwhile.
            self._standby.drop(tag)

    async def _may_drop_any(self, channel: Channel) -> bool:
        if self._may_be_zero is None:
            may_be_quorum = not await is_classic(channel, self._mount.queue)
            self._may_be_zero = may_be_quorum and self._may_be_zero is None
        return self._may_be_zero

    def not_needed(self, tag: int) -> None:
        if self._standby is not None:
            self._standby.drop(tag)

    async def before_return(self, message: DeliveredMessage) -> None:
        # On the last delivery itself, a crash could come before the backup.
        precedes_last = self._backs_up and 0 < redeliveries(message) == self._mount.delivery_limit - 1
        if not (precedes_last or self.may_be_last(message)) or await self.back_up(message):
            self.not_needed(message.delivery_tag or 0)
        if self.leaves_copies:
            await self._leave_copy(message)
        elif self._may_be_zero is not False and not self._mount.stopping.is_set():
            await self.stand_by(message, is_going_back=True)

    @property
    def leaves_copies(self) -> bool:
        """Whether the worker is stopping, and the queue may drop whatever it gives back."""
        return self._may_be_zero is not False and self._may_leave_copies and self._mount.stopping.is_set()

    async def _leave_copy(self, message: DeliveredMessage) -> None:
        """These copies are published concurrently, since there may be thousands and a stop has only seconds."""
        try:
            async with self._turn:
                if not self.leaves_copies:
                    return
                channel = self._channel.if_open() or await self._channel.open()
                if not self._has_returned_queue and await self._may_drop_any(channel):
                    self._has_returned_queue = await declare_returned(channel, self._mount)
                if not self._has_returned_queue:
                    self._may_be_zero = False
                    return
            await add_returned(channel, self._mount, message.body, self._properties_of_copy(message, True))
        except Exception as error:
            if self._may_leave_copies:
                log.warning(
                    "Messages have no copy in case this delivery is their last", reason=_reason(error)
                )
            self._may_leave_copies = False

    async def back_up(self, message: DeliveredMessage) -> bool:
        queue, key, count = self._mount.backup_queue, fingerprint(message), redeliveries(message)
        # An earlier delivery's copy serves, but only once, since two messages may be alike.
        if self._covered.pop(key, count) >= count:
            if not await self._copy(message, queue):
                return False
            log.warning(
                "A message may be on its last delivery, and has been copied. If its queue has a dead-letter "
                f"exchange, set {self._mount.section}:backup to false",
                copied_to=queue,
                message_id=message.header.properties.message_id,
            )
        if len(self._covered) < _MOST_REMEMBERED:
            self._covered[key] = count
        return True

    async def renew(self, message: DeliveredMessage) -> bool:
        """Queue a copy, whose count starts again, if giving a message back brings it near the limit."""
        is_near_limit = 2 * redeliveries(message) >= self._mount.delivery_limit
        return is_near_limit and await self._copy(message, self._mount.queue)

    async def dead_letter(self, message: DeliveredMessage, note: dict[str, Any]) -> None:
        """A rejection could carry no reason, and a queue with no dead-letter exchange would discard the message."""
        if isinstance(message.header.properties.headers, UnreadableTable):
            raise DeadLetterRefused("A copy would lose the headers, which cannot be decoded.")
        queue, properties = self._mount.dead_queue, self._properties_to_keep(message, {DEAD_LETTER: note})
        async with self._turn:
            try:
                async with asyncio.timeout(_COPYING_TIME):
                    channel = self._channel.if_open() or await self._channel.open()
                    await channel.basic_publish(
                        message.body, routing_key=queue, properties=properties, mandatory=True
                    )
                return
            except Exception as error:
                reason = "there is no such queue" if isinstance(error, PublishError) else _reason(error)
                await self.aclose()
        raise DeadLetterRefused(f"RabbitMQ did not confirm the copy to {queue}: {reason}.")

    async def made(self) -> None:
        """Wait for the copies that have been asked for."""
        async with self._turn:
            pass

    async def finish(self) -> None:
        await self.made()
        if self._standby is not None:
            await self._standby.finish()

    async def aclose(self) -> None:
        await self._channel.aclose()

    async def _copy(self, message: DeliveredMessage, queue: str) -> bool:
        async with self._turn:
            try:
                async with asyncio.timeout(_COPYING_TIME):
                    await self._publish(message, queue)
            except Exception as error:
                log.error("A message could not be copied", copied_to=queue, reason=_reason(error))
                await self.aclose()
                return False
        return True

    async def _publish(self, message: DeliveredMessage, queue: str) -> None:
        is_backup = queue != self._mount.queue
        properties = self._properties_of_copy(message, is_backup)
        channel = self._channel.if_open() or await self._channel.open()
        publish = partial(channel.basic_publish, routing_key=queue, properties=properties, mandatory=True)
        try:
            await publish(message.body)
        except PublishError:  # Declaring needs a permission that publishing does not.
            if not is_backup:
                raise
            await declare_unlimited_queue(channel, queue, "quorum")
            await publish(message.body)

    def _properties_of_copy(self, message: DeliveredMessage, is_backup: bool) -> Basic.Properties:
        if not is_backup:
            return properties_of_copy(message, self._mount.url, self._mount.queue)
        # The time changes the fingerprint, so that a replayed backup is not taken to have a backup still.
        return self._properties_to_keep(message, {COPIED_AT: datetime.now(UTC).isoformat()})

    def _properties_to_keep(self, message: DeliveredMessage, added: dict[str, Any]) -> Basic.Properties:
        properties = properties_of_copy(message, self._mount.url, self._mount.queue, **added)
        properties.expiration = None
        return properties


def _reason(error: Exception) -> str:
    """The broker's refusals say what is missing. Any other error's text may quote the message."""
    return str(error) if isinstance(error, ChannelClosed) else type(error).__name__


def fingerprint(message: DeliveredMessage) -> int:
    """The same for every delivery of a message."""
    return hash((repr(list(lasting_properties(message))), message.body))
