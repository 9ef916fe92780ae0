"""Replacements for the `Clock`."""

import asyncio
from datetime import UTC, datetime, timedelta

from benzene import Clock


class ManualClock(Clock):
    """Its time passes only by `advance`."""

    def __init__(self, start=datetime(2031, 2, 3, tzinfo=UTC)):
        self.sleeps = []
        self._start, self._elapsed = start, 0.0

    def advance(self, seconds):
        self._elapsed += seconds

    def now(self):
        return self._start + timedelta(seconds=self._elapsed)

    def monotonic(self):
        return self._elapsed

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        until = self._elapsed + seconds
        while self._elapsed < until:
            await asyncio.sleep(0.001)


class InstantClock(ManualClock):
    """Its `sleep` returns at once, without giving the event loop a turn."""

    async def sleep(self, seconds):
        self.sleeps.append(seconds)


class SkippingClock(ManualClock):
    """Its `sleep` returns at once, with the time moved on."""

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.advance(seconds)


class FailingClock(Clock):
    async def sleep(self, seconds):
        raise TimeoutError


def on_clock(clock):
    return lambda app: app.services.add_instance(Clock, clock)
