"""Messages that are neither running nor settled: those that have failed, and those that wait out an outage."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Generic

from benzene import Context
from benzene_hosting.oneway.blame import blames_a_dependency
from benzene_hosting.oneway.consumer import Consumer
from benzene_hosting.oneway.outages import Outages, Turn
from benzene_hosting.oneway.queue_source import M, QueueSource

#: Past this share of `max_held`, a failed message waits at the broker if it can, which keeps room for outages.
_CROWDED = 0.1


class Delivery(Generic[M]):
    """One delivery of a message. Defaults live on the class, so that a success sets none of them."""

    #: How often it has run and failed.
    runs = 0
    #: How often the message is known to have been tried, in this delivery and in earlier ones.
    tries = 0
    #: The wait that its last failure earned.
    delay = 0.0
    #: Its topic, if an outage may be what keeps it from succeeding.
    topic: str | None = None
    #: Whether its last failure blamed a dependency.
    blames = False
    #: Why it was last woken.
    turn: Turn | None = None
    #: It failed, another message succeeded, and it failed again; so the fault is its own.
    at_fault = False
    #: How often a pause had ended when its last run began.
    resumptions = 0
    size = 0
    #: When, on the loop's clock, the broker stops letting it be held.
    expires: float | None = None

    def __init__(self, message: M) -> None:
        self.message = message

    def failed(self, context: Context, delay: Callable[[int], float], resumptions: int) -> None:
        if self.turn == "probe" and self.topic is not None:
            self.delay = 0  # `Outages.probe` does the waiting between probes.
        else:
            # Runs during an outage do not lengthen the back-off.
            self.delay = delay((context.delivery_count or 1) - (0 if self.turn == "retry" else self.runs))
        self.at_fault = self.runs > 0 and self.turn == "resume"
        self.tries = context.delivery_count or self.runs + 1
        self.blames = blames_a_dependency(context.error)
        self.runs, self.resumptions, self.size = self.runs + 1, resumptions, _size(context)

    def counting(self, source: QueueSource[M]) -> Callable[[M], Context]:
        """A decoder whose delivery count includes the runs that the broker has not seen."""

        def decode(message: M) -> Context:
            context = source.decode(message)
            if context.delivery_count is not None:
                context.delivery_count += self.runs
            return context

        return decode


class Held(Generic[M]):
    """Keeps the waits and their limits. It sets `left` whenever a message stops being held."""

    def __init__(
        self, mount: Consumer, source: QueueSource[M], outages: Outages, left: asyncio.Event
    ) -> None:
        self._mount = mount
        self._source = source
        self._outages = outages
        self._left = left
        self._closed = asyncio.Event()
        self._bytes = 0
        self.count = 0
        self.is_full = False

    @property
    def _load(self) -> float:
        return max(self.count / self._source.max_held, self._bytes / self._source.max_held_bytes)

    def sets_aside(self, delivery: Delivery[M]) -> bool:
        """Whether a message that has just arrived is to wait for its topic's outage without being tried."""
        with suppress(Exception):  # A decoding error is reported when the message runs.
            context = self._source.decode(delivery.message)
            topic, tries = context.topic.id, (context.delivery_count or 1) - 1
            if topic in self._outages.down and (tries or not self._outages.samples(topic)):
                delivery.topic, delivery.tries, delivery.size = topic, tries, _size(context)
        return delivery.topic is not None

    async def hand_over(self, delivery: Delivery[M]) -> bool:
        """When many are held, leave a failed message's wait to the source, so that fetching can go on."""
        self._begin(delivery)
        if self._closed.is_set() or self._load < _CROWDED or self._turn_owed(delivery):
            return False
        with suppress(Exception):  # The message then waits here.
            return await self._source.postpone(delivery.message, delivery.delay)
        return False

    async def wait(self, delivery: Delivery[M]) -> bool:
        """Hold a message, and say whether it is then to run again here. If not, it is to go back."""
        expires = self._begin(delivery)
        self._add(1, delivery.size)
        try:
            async with asyncio.timeout_at(None if expires == math.inf else expires):
                if delivery.delay and not self._closed.is_set():
                    await self._mount.back_off(delivery.delay, self._closed)
                turn = self._turn_owed(delivery)
                if turn == "probe" and delivery.topic is not None:
                    turn = await self._park(delivery.topic, tried=delivery.tries > 0)
                delivery.turn = turn
                return turn is not None and not self._closed.is_set()
        except TimeoutError:
            return False
        finally:
            self._add(-1, -delivery.size)
            self._left.set()

    def close(self) -> None:
        """End every wait."""
        self._closed.set()
        self._outages.close()

    def _begin(self, delivery: Delivery[M]) -> float:
        if delivery.expires is None:
            delivery.expires = asyncio.get_running_loop().time() + self._source.hold(delivery.message)
        return delivery.expires

    def _turn_owed(self, delivery: Delivery[M]) -> Turn | None:
        """The turn that a message is owed here, if an outage may account for it."""
        outages, topic = self._outages, delivery.topic
        if topic is None or delivery.at_fault or self._closed.is_set():
            return None
        if outages.covers(topic):
            return "probe"
        if not delivery.runs or outages.resumptions != delivery.resumptions:
            return "resume"
        # A suspected outage must not block a group: the success that would disprove it may be behind this message.
        is_doubtful = delivery.blames and outages.doubts(topic, delivery.tries)
        return "retry" if is_doubtful and self._source.group(delivery.message) is None else None

    async def _park(self, topic: str, *, tried: bool) -> Turn:
        turn = self._outages.park(topic, tried=tried)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.result() == "probe":  # It expired just as its turn came.
                self._outages.probed(still_down=False)
            raise

    def _add(self, count: int, size: int) -> None:
        self.count += count
        self._bytes += size
        load = self._load
        self.is_full = load >= 1
        if self.is_full:
            self._mount.troubles["held"] = f"{self.count} messages are held, so no more are fetched"
        elif load <= 0.5:
            self._mount.troubles.pop("held", None)


def _size(context: Context) -> int:
    return len(context.body) if isinstance(context.body, bytes | str) else 0
