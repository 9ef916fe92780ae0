"""Acknowledges and rejects a channel's deliveries, in as few frames as it can."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aio_pika.exceptions import ChannelInvalidStateError
from aiormq import Channel


class Settlements:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        #: When each tag arrived that is neither acknowledged nor rejected; lowest first.
        self._open: OrderedDict[int, float] = OrderedDict()
        self._acknowledged: list[int] = []
        self._rejected: list[int] = []
        self._sending: asyncio.Task[None] | None = None
        self._held_back: list[tuple[int, bool]] | None = None
        self.last_tag = 0

    def expect(self, tag: int) -> None:
        """Take note of a delivery."""
        # The library drops a delivery that follows the end of its subscription. No acknowledgement may cover it.
        for dropped in range(self.last_tag + 1, tag):
            self.add(dropped, done=False)
        self.last_tag = tag
        self._open[tag] = time.monotonic()

    def age(self, tag: int) -> float:
        return time.monotonic() - self._open[tag]

    def add(self, tag: int, done: bool) -> None:
        """Acknowledge a delivery that is done, or give it back."""
        if self._held_back is not None:
            self._held_back.append((tag, done))
            return
        self._open.pop(tag, None)
        (self._acknowledged if done else self._rejected).append(tag)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Delay settlements until the block ends, so that the broker sends nothing in their place."""
        waiting = self._held_back = list[tuple[int, bool]]()
        try:
            yield
        finally:
            self._held_back = None
            for tag, done in waiting:
                self.add(tag, done)

    async def sent(self) -> None:
        if self._sending is not None:
            await asyncio.wait([self._sending])

    def abandon(self) -> None:
        if self._sending is not None:
            self._sending.cancel()

    async def _send(self) -> None:
        """Send the settlements of one turn of the loop together."""
        channel = self._channel
        while self._acknowledged or self._rejected:
            acknowledged, self._acknowledged = self._acknowledged, []
            rejected, self._rejected = self._rejected, []
            # One `multiple` acknowledgement covers every lower tag, so it must stay below the first open one.
            first_open = next(iter(self._open), float("inf"))
            covered = max((tag for tag in acknowledged if tag < first_open), default=0)
            # Tags end with their channel, and the broker has then requeued the messages.
            with suppress(ChannelInvalidStateError):
                for tag in rejected:
                    # From RabbitMQ 4.3, `nack` no longer counts towards a delivery limit; `reject` does.
                    await channel.basic_reject(tag, requeue=True, wait=False)
                if covered:
                    await channel.basic_ack(covered, multiple=True, wait=False)
                for tag in acknowledged:
                    if tag > covered:
                        await channel.basic_ack(tag, wait=False)
