"""Waits by the registered `Backoff` and `Clock`, with the default standing in for one that fails.

A wait that raised would strand its message, and one that was skipped would use up the message's deliveries.
"""

import asyncio
import math
from datetime import datetime

from benzene import Clock
from benzene.logs import log
from benzene_hosting.parts.backoff import Backoff

#: In real seconds. A replaced clock may not wait at all, and the loop would then leave no time for other work.
_LEAST = 0.002


class GuardedBackoff(Backoff):
    def __init__(self, backoff: Backoff) -> None:
        self._backoff = backoff

    def delay(self, attempt: int, first: float, longest: float) -> float:
        try:
            if not 0 <= (seconds := float(self._backoff.delay(attempt, first, longest))) < math.inf:
                raise ValueError(f"A delay cannot be {seconds} seconds.")
        except Exception as error:
            log.error("The registered Backoff failed, so the default gives this wait", exc_info=error)
            return super().delay(attempt, first, longest)
        return seconds


class GuardedClock(Clock):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def now(self) -> datetime:
        return self._clock.now()

    def monotonic(self) -> float:
        return self._clock.monotonic()

    async def sleep(self, seconds: float) -> None:
        try:
            await self._clock.sleep(seconds)
        except Exception as error:
            log.error("The registered Clock failed, so this wait is in real time", exc_info=error)
            await super().sleep(seconds)


async def sleep_unless_woken(clock: Clock, seconds: float, wake: asyncio.Event) -> None:
    """Wait until something sets `wake`, or set it once `seconds` have passed on the clock."""

    async def ring() -> None:
        await GuardedClock(clock).sleep(seconds)
        await asyncio.sleep(_LEAST)
        wake.set()

    if not wake.is_set():
        alarm = asyncio.create_task(ring())
        try:
            await wake.wait()
        finally:
            alarm.cancel()
