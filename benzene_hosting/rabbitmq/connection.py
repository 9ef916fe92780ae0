"""Opens and closes connections.

Only this module and `write_queue` use what aio-pika and aiormq do not document: a connection's `kwargs` and
`write_queue`, the built-in transport factories and the records that they log.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, cast

import aio_pika
from aiormq import Channel, Connection
from aiormq.abc import ChannelFrame, DeliveredMessage
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from yarl import URL

from benzene_hosting.rabbitmq.undecodable import forgiving
from benzene_hosting.rabbitmq.write_queue import WriteQueue

_CONNECTING_TIME = 30
CLOSING_TIME = 3
#: With the library's ten, a turn of the loop would take three messages, and acknowledge them on their own.
_FRAMES_READ_AHEAD = 1000


def _quotes_no_message(record: logging.LogRecord) -> bool:
    """The library logs whole messages: one that is returned late and, when debugging, every one that is sent."""
    return not any(isinstance(each, ChannelFrame | DeliveredMessage) for each in record.args or ())


for _logger in ("aiormq.channel", "aiormq.connection"):
    logging.getLogger(_logger).addFilter(_quotes_no_message)


class _Socket(TransportFactory):
    """The library's own socket, kept within reach so that it can be cut."""

    _writer: asyncio.StreamWriter | None = None

    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, self._writer = await factory.create(url, **kwargs)
        return reader, self._writer

    def cut(self) -> None:
        if self._writer is not None:
            self._writer.transport.abort()


@asynccontextmanager
async def open_channel(url: str, *, confirms: bool) -> AsyncIterator[Channel]:
    """A connection of its own, with one channel. Both are aiormq's, which can skip waits that aio-pika's cannot."""
    address, socket, channel = URL(url), _Socket(), None
    options = aio_pika.Connection(address).kwargs  # Those that the URL gives for opening the socket.
    connection = Connection(address, transport_factory=socket, **options)
    unsent = connection.write_queue = WriteQueue()
    try:
        async with asyncio.timeout(_CONNECTING_TIME):
            with forgiving():
                await connection.connect()
            await connection.ready()
            opening = connection.channel(
                publisher_confirms=confirms, on_return_raises=confirms, frame_buffer_size=_FRAMES_READ_AHEAD
            )
            channel = cast(Channel, await opening)
        on_closing(channel, lambda _: unsent.discard())
        yield channel
    finally:
        # The broker answers a channel's closing only after everything that was sent on it.
        closing = asyncio.create_task(_close(channel, connection))
        try:
            await asyncio.wait([closing], timeout=CLOSING_TIME)
        finally:
            # The library would wait on for a broker that does not answer, and keep the process from exiting.
            socket.cut()
        await asyncio.wait([closing], timeout=1)


class ConfirmingChannel:
    """A channel for publishing, which is opened when it is needed. One caller at a time may open or close it."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._stack = AsyncExitStack()
        self._channel: Channel | None = None

    def if_open(self) -> Channel | None:
        return None if self._channel is None or self._channel.is_closed else self._channel

    async def open(self) -> Channel:
        await self.aclose()
        self._channel = await self._stack.enter_async_context(open_channel(self._url, confirms=True))
        return self._channel

    async def aclose(self) -> None:
        self._channel = None
        await self._stack.aclose()


def on_closing(channel: Channel, callback: Callable[[Exception], None]) -> None:
    """Call back with the reason when the channel or its connection ends."""

    def closed(closing: asyncio.Future[Any]) -> None:
        error = None if closing.cancelled() else closing.exception()
        callback(error if isinstance(error, Exception) else ConnectionError("The channel was closed."))

    channel.closing.add_done_callback(closed)


async def _close(*resources: Any) -> None:
    for resource in filter(None, resources):
        with suppress(Exception):
            await resource.close(None)  # By default, whatever still waits would be cancelled.
