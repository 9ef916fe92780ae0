"""The clock of a test host, and moving it on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from benzene import Clock
from benzene_hosting.parts import TimedWork

#: Turns of the event loop for a task whose sleep has ended to get on with its work.
_TURNS = 10


class MovableClock(Clock):
    """Real time, plus what a test has skipped. Given a time of day, it shows that until it is moved."""

    def __init__(self, now: datetime | None) -> None:
        if now is not None and now.utcoffset() is None:
            raise ValueError("TestHost's `now` needs a time zone, such as datetime.UTC.")
        # Adding to a time in a zone with daylight saving would move its wall clock, not the time.
        self._start = now and now.astimezone(super().now().tzinfo)
        self._skipped = timedelta()
        self._sleepers: set[asyncio.Event] = set()

    def now(self) -> datetime:
        return (self._start or super().now()) + self._skipped

    def monotonic(self) -> float:
        return super().monotonic() + self._skipped.total_seconds()

    async def sleep(self, seconds: float) -> None:
        until = self.monotonic() + seconds
        await asyncio.sleep(0)
        while (left := until - self.monotonic()) > 0:
            self._sleepers.add(moved := asyncio.Event())
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await moved.wait()
            finally:
                self._sleepers.discard(moved)

    async def advance(self, left: timedelta, work: Sequence[TimedWork]) -> None:
        """Stop at each time when something is due, so that it runs at that time and in order."""
        while True:
            began = self.now()
            for each in work:
                await each.run_due()
            # Work that is still due after `run_due` cannot run, and must not stop the clock.
            times = [time for each in work if (time := each.next_due()) is not None and time > began]
            if not left:
                return
            step = max(min([left, *(time - self.now() for time in times)]), timedelta())
            self._skipped, left = self._skipped + step, left - step
            for moved in self._sleepers:
                moved.set()
            for _ in range(_TURNS):
                await asyncio.sleep(0)
