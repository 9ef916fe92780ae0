"""Writes the frames of one turn of the loop to the socket together."""

import asyncio
from dataclasses import replace

from aiormq.abc import ChannelFrame

#: The queue is full once it holds both this many frames and this many bytes.
_FULL_FRAMES = 10
FULL_BYTES = 1 << 18


class WriteQueue(asyncio.Queue[ChannelFrame]):
    """aiormq's own queue holds ten frames, however small, and each costs a system call.

    An eleventh publisher would wait with the channel's lock, which then lets only one pass in each turn.
    """

    _bytes = 0

    def full(self) -> bool:
        return self._bytes >= FULL_BYTES and self.qsize() >= _FULL_FRAMES

    def put_nowait(self, item: ChannelFrame) -> None:
        super().put_nowait(item)
        self._bytes += len(item.payload)

    def get_nowait(self) -> ChannelFrame:
        """The waiting frames as one, as far as the first that asks for more than to be written."""
        payloads = [(last := super().get_nowait()).payload]
        while not (self.empty() or last.should_close or last.drain_future):
            payloads.append((last := super().get_nowait()).payload)
        joined = replace(last, payload=b"".join(payloads)) if len(payloads) > 1 else last
        self._bytes -= len(joined.payload)
        return joined

    def discard(self) -> None:
        """Whoever is waiting for room in a lost connection's queue would otherwise wait for ever."""
        while not self.empty():
            self.get_nowait()
