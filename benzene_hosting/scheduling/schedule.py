"""When a job's ticks are. Times are in UTC, since those of one zone compare by their wall clock."""

import heapq
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from itertools import count, groupby, takewhile, tee
from typing import Final

NEVER: Final = datetime(9999, 1, 1, tzinfo=UTC)
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_DAY: Final = timedelta(days=1)


class Schedule(ABC):
    @abstractmethod
    def ticks_after(self, time: datetime) -> Iterator[datetime]: ...

    def next_after(self, time: datetime) -> datetime:
        return next(self.ticks_after(time), NEVER)

    def latest(self, after: datetime, now: datetime) -> datetime | None:
        """The last tick in between. It looks ever further back, so a long outage costs little."""
        span = timedelta(milliseconds=10)
        while True:
            start = max(after, now - span)
            if found := deque(takewhile(now.__ge__, self.ticks_after(start)), maxlen=1):
                return found[0]
            if start == after:
                return None
            span *= 4


class Interval(Schedule):
    """It counts from 1970, so that every replica has the same ticks, and a restart moves none."""

    def __init__(self, seconds: float) -> None:
        self._step = timedelta(seconds=seconds)

    def ticks_after(self, time: datetime) -> Iterator[datetime]:
        return (_EPOCH + number * self._step for number in count((time - _EPOCH) // self._step + 1))


class Cron(Schedule):
    def __init__(self, expression: str, zone: tzinfo) -> None:
        """Raises `ValueError` for a bad expression."""
        from cronsim import CronSim, CronSimError

        try:
            self._seconds = [timedelta(seconds=each) for each in sorted(CronSim(expression, _EPOCH).seconds)]
        except CronSimError as error:
            raise ValueError(str(error)) from None
        fields = expression.split()
        for text, most in zip(reversed(fields[:-3]), (24, 60, 60), strict=False):
            if any(int(step) > most for step in re.findall(r"/(\d+)", text)):  # Cron would cut it to that.
                raise ValueError(f"A step there is at most {most}. For a longer one, use every=")
        # Given the seconds too, cronsim would skip or repeat a fixed time when the clocks change.
        self._minutes, self._zone = partial(CronSim, " ".join(fields[-5:])), zone
        self._has_fixed_time = not any(field.startswith("*") for field in fields[-5:-3])

    def ticks_after(self, time: datetime) -> Iterator[datetime]:
        start = (time - timedelta(minutes=1)).astimezone(self._zone)
        minutes = self._minutes(start) if self._has_fixed_time else self._by_wall_clock(start.astimezone(UTC))
        ticks = (minute.astimezone(UTC) + second for minute in minutes for second in self._seconds)
        # From within an hour that is repeated, cronsim first gives the ticks of that hour's first pass.
        return (tick for tick in ticks if tick > time)

    def _by_wall_clock(self, start: datetime) -> Iterator[datetime]:
        """Each matching minute that the zone's clocks show, twice if they go back over it.

        Given the zone, cronsim adds or misses ticks where the clocks change at midnight or by half an hour.
        """
        # If the clocks are about to go back, earlier wall times will come again.
        now, tomorrow = (each.astimezone(self._zone).replace(tzinfo=None) for each in (start, start + _DAY))
        matches = self._minutes(min(now, tomorrow - _DAY))
        # The clocks may skip every match, year after year.
        first, second = tee(takewhile(lambda wall: wall.year <= start.year + 50, matches))
        passes = heapq.merge(self._in_utc(first, fold=0), self._in_utc(second, fold=1))
        return (minute for minute, _ in groupby(passes))

    def _in_utc(self, wall_times: Iterator[datetime], fold: int) -> Iterator[datetime]:
        """Leaves out the times that the clocks skip."""
        for wall in wall_times:
            time = wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)
            if time.astimezone(self._zone).replace(tzinfo=None) == wall:
                yield time
