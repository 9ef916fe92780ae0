"""Publishes with confirms, on a connection that opens with the first send and again after it is lost."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, DeliveryError, PublishError
from aiormq import Channel
from pamqp.commands import Basic

from benzene import Result, SendContext
from benzene.outbound import Undelivered
from benzene_hosting.rabbitmq.connection import ConfirmingChannel
from benzene_hosting.rabbitmq.settings import SenderSettings
from benzene_hosting.rabbitmq.write_queue import FULL_BYTES

_ACCEPTED: Result[Any] = Result.accepted()
_REFUSED: Result[Any] = Result.service_unavailable("RabbitMQ refused the message. Its queue may be full.")
_UNROUTABLE: Result[Any] = Result.service_unavailable("RabbitMQ has no queue for the message's routing key.")
_TOO_LARGE: Result[Any] = Result.bad_request("The message is larger than RabbitMQ's max_message_size.")

_PERSISTENT = 2
#: How long closing waits for confirmations.
_FLUSH_TIME = 5
#: The most that a frame of properties needs besides its headers.
_OTHER_PROPERTIES = 540


class Publisher:
    def __init__(self, sender: SenderSettings) -> None:
        self._sender = sender
        self._channel = ConfirmingChannel(sender.url)
        self._opening: asyncio.Task[Channel] | None = None
        self._stopped = False
        #: How many bytes have been written since the last confirmation or the last wait for the socket.
        self._written = 0
        #: The library knows a returned message by its id alone, so sends that share one take turns.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def publish(self, send: SendContext) -> Result[Any]:
        channel = self._channel.if_open() or await self._connect()
        sender, headers, body, message_id = self._sender, send.metadata(), send.body or b"", send.message_id
        routing_key = send.topic.id if sender.routing_key is None else sender.routing_key
        content_type = headers.get(send.names.content_type)
        if content_type is None and not isinstance(send.message, bytes | None):
            content_type = send.serializer.content_type
        try:
            self._written += len(body) + _measure(
                channel, headers, routing_key, message_id, content_type or ""
            )
        except ValueError as error:
            return Result.bad_request(str(error))
        # Waiting every time is slow. Never waiting would pile up timed-out sends while the broker reads nothing.
        if wait := self._written > FULL_BYTES:
            self._written = 0
        table: dict[str, Any] = headers
        try:
            async with self._turns.setdefault(message_id, asyncio.Lock()):
                await channel.basic_publish(
                    body,
                    exchange=sender.exchange,
                    routing_key=routing_key,
                    properties=Basic.Properties(
                        content_type, headers=table, delivery_mode=_PERSISTENT, message_id=message_id
                    ),
                    mandatory=sender.mandatory,
                    wait=wait,
                )
        except PublishError:
            return _UNROUTABLE
        except DeliveryError:
            return _REFUSED
        except (AMQPError, ChannelInvalidStateError, OSError, asyncio.CancelledError) as error:
            # The library reports a link that has gone silent as a cancellation, which is not the caller's.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # An oversized message closes the channel, so every waiting send gets this error.
            if f"message size {len(body)} is larger than" in str(error):
                return _TOO_LARGE
            # If the channel was closed already, nothing was sent.
            send.outcome_unknown = not isinstance(error, ChannelInvalidStateError)
            raise Undelivered(f"The channel closed before the confirmation: {error!r}") from None
        self._written = 0
        return _ACCEPTED

    async def close(self) -> None:
        self._stopped = True
        if self._opening is not None and self._opening.cancel():
            await asyncio.wait([self._opening])
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIME):
                for turn in list(self._turns.values()):
                    async with turn:
                        pass
        await self._channel.aclose()

    async def _connect(self) -> Channel:
        """Every waiting send shares one attempt, which none of their deadlines cancels."""
        if self._stopped:
            raise Undelivered("The sender has stopped.")
        if (opening := self._opening) is None or opening.done():
            opening = self._opening = asyncio.create_task(self._channel.open())
            opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([opening])
        if opening.cancelled():
            raise Undelivered("The connection closed while it was being opened.")
        if (error := opening.exception()) is not None:
            raise Undelivered(f"RabbitMQ could not be reached: {type(error).__name__}: {error}")
        return opening.result()


def _measure(channel: Channel, headers: Mapping[str, str], *short: str) -> int:
    """The size of a message's properties, at most. Raises `ValueError` for what AMQP cannot carry."""
    size = _OTHER_PROPERTIES
    try:
        for text in short:
            if len(text.encode()) > 255:
                raise ValueError(
                    "RabbitMQ allows 255 bytes for a routing key, a message id or a content type."
                )
        for name, value in headers.items():
            if (length := len(name.encode())) > 128:  # The library would cut it short.
                raise ValueError("AMQP allows 128 bytes for a header's name.")
            size += length + len(value.encode()) + 6
    except UnicodeEncodeError:
        raise ValueError(
            "The topic, id or a header holds a lone surrogate, which has no UTF-8 form."
        ) from None
    # Sent anyway, they would end the connection under every other send.
    if 0 < (limit := channel.connection.connection_tune.frame_max) < size:
        raise ValueError(f"This broker allows {limit - _OTHER_PROPERTIES} bytes for a message's headers.")
    return size
