"""Tells an outage from messages that fail by their own fault.

The two look the same until another message succeeds. So after a run of `service-unavailable` results the failed
messages stay here, where trying them costs none of the deliveries that a broker allows, and fetching goes on in
search of that success.
"""

import asyncio
import math
import random
from collections import Counter, deque
from contextlib import suppress
from typing import Literal

from benzene import Context, Status
from benzene.logs import log
from benzene.topics import RESERVED_PREFIX
from benzene_hosting.oneway.blame import blames_a_dependency, is_unavailable
from benzene_hosting.oneway.consumer import Consumer

#: Why a held message runs again: its wait is over, it probes an outage, or the outage is over.
Turn = Literal["retry", "probe", "resume"]

#: While a topic is down, one new message in this many is still tried, in search of a healthy one.
_SAMPLE = 10


class Outages:
    """What one connection has seen of its dependencies, and the line of messages that wait for them."""

    def __init__(self, mount: Consumer, pause_after: int) -> None:
        self._mount = mount
        self._threshold = pause_after or math.inf
        #: How many different messages have failed since the last success of any topic.
        self._failures = 0
        #: For each topic, the failures since its last success that blame a dependency.
        self._blamed = Counter[str]()
        self._has_worked = False
        #: The topics whose messages wait their turn without being tried first.
        self.down: set[str] = set()
        #: For each topic that is down, how many new messages have arrived.
        self._arrivals = Counter[str]()
        #: How often a pause has ended.
        self.resumptions = 0
        #: By topic, what wakes each parked message. The rightmost is next.
        self._parked: dict[str, deque[asyncio.Future[Turn]]] = {}
        self._has_parked = asyncio.Event()
        self._probe: asyncio.Future[bool] | None = None
        #: The topics whose next probe is picked at random.
        self._at_random: set[str] = set()

    def covers(self, topic: str) -> bool:
        """Whether a `service-unavailable` result of this topic is put down to an outage."""
        return self._failures >= self._threshold or topic in self.down

    def doubts(self, topic: str, tries: int) -> bool:
        """Whether an outage may be beginning, for a message that has blamed a dependency on the last of `tries`.

        One that fails alone first gets as many deliveries as make a pause, which may take it to its dead-letter queue.
        """
        if topic not in self._blamed or self._threshold == math.inf:
            return False
        return self._blamed.total() > tries or tries > self._threshold

    def samples(self, topic: str) -> bool:
        """Whether a new message of a topic that is down is to be tried all the same."""
        self._arrivals[topic] += 1
        return not self._arrivals[topic] % _SAMPLE and not self._mount.at_most_once

    def record(self, context: Context, held: int) -> None:
        """Take note of an outcome. `held` is how many other messages have failed and are still here."""
        result, topic = context.result, context.topic.id
        if result is None:
            return
        if is_unavailable(context):
            self._fail(context, held)
        # Only a success shows that the dependencies work; a refusal may have come before any was used.
        elif result.is_successful and result.status != Status.IGNORED:
            is_news = self._failures or self._blamed or not self._has_worked
            if is_news and not topic.startswith(RESERVED_PREFIX):
                self._succeed(topic)
        elif topic in self.down and topic not in self._parked:  # Nothing is left to probe it with.
            del self._blamed[topic]
            self.down.remove(topic)
            self._report()

    def _fail(self, context: Context, held: int) -> None:
        topic, tries = context.topic.id, context.delivery_count
        # Any other exception may be a bug that only some messages meet, so each is worth a try. Under
        # `at_most_once`, that try would lose it.
        blames = blames_a_dependency(context.error) or self._mount.at_most_once
        # Messages that always fail come back again and again, and must not pass for an outage each time. But a
        # consumer that starts in mid-outage may get only redeliveries.
        is_suspect = tries not in (1, None) and self._has_worked
        if tries == 1:
            self._failures += 1
        elif blames or not is_suspect:
            self._failures = max(self._failures, held + 1)
        if blames and (topic in self._blamed or not is_suspect):
            self._blamed[topic] += 1
            if self._blamed[topic] >= self._threshold and self.doubts(topic, tries or 1):
                self.down.add(topic)
        self._report()

    def _succeed(self, topic: str) -> None:
        was_paused = self.covers(topic)
        self._failures, self._has_worked = 0, True
        del self._blamed[topic]
        if was_paused:
            self.resumptions += 1
            self.down.discard(topic)
            self._at_random.clear()
            for recovered in self._parked.keys() - self.down:
                _wake(self._parked.pop(recovered))
            self._report()

    def _report(self) -> None:
        mount = self._mount
        if not self.down and self._failures < self._threshold:
            if mount.troubles.pop("paused", None):
                log.info("The consumer has resumed", mount=repr(mount))
        elif "paused" not in mount.troubles:
            mount.troubles["paused"] = "a run of service-unavailable results"
            log.warning("The consumer is paused; one message at a time probes the outage", mount=repr(mount))

    def park(self, topic: str, *, tried: bool) -> asyncio.Future[Turn]:
        """Join the line for a turn. Whoever is woken to probe must call `probed`."""
        turn = asyncio.Future[Turn]()
        line = self._parked.setdefault(topic, deque())
        # The newest untried message goes first: it is the furthest from those that have failed.
        if tried:
            line.appendleft(turn)
        else:
            line.append(turn)
        self._has_parked.set()
        return turn

    def probed(self, *, still_down: bool) -> None:
        if self._probe is not None and not self._probe.done():
            self._probe.set_result(still_down)

    async def probe(self) -> None:
        """Wake one parked message at a time, of each topic in turn, with a wait after each that finds an outage."""
        while True:
            if not self._parked:
                self._has_parked.clear()
                await self._has_parked.wait()
            await self._mount.back_off(max(self._mount.delay(1), 0.01))
            while self._parked:
                if not (turn := self._next_probe()).done():
                    turn.set_result("probe")
                    self._probe = asyncio.Future()
                    if await self._probe:
                        break

    def _next_probe(self) -> asyncio.Future[Turn]:
        topic = next(iter(self._parked))
        line = self._parked.pop(topic)
        # Every second probe is random, to find a healthy message that has failing ones on both sides.
        index = random.randrange(len(line)) if topic in self._at_random else -1
        self._at_random ^= {topic}
        turn = line[index]
        del line[index]
        if line:
            self._parked[topic] = line
        return turn

    def close(self) -> None:
        while self._parked:
            _wake(self._parked.popitem()[1])


def _wake(line: deque[asyncio.Future[Turn]]) -> None:
    for turn in line:
        with suppress(asyncio.InvalidStateError):  # It has stopped waiting.
            turn.set_result("resume")
