"""Has a feature remove its expired rows, a batch at a time, in whichever way the host allows."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import Final

from benzene.logs import log
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import Flusher, TimedWork, sleep_unless_woken

_INTERVAL: Final = 60
#: Between two batches, so that handlers get their turn at SQLite's only write lock.
_PAUSE: Final = 0.05


class Sweeper:
    _task: asyncio.Task[None] | None = None
    _remove_batch: Callable[[], Awaitable[bool]] | None = None

    def __init__(self, app: AppBuilder, rows: str, timeout: float) -> None:
        """`rows` says what they are, for the log."""
        self._rows, self._timeout = rows, timeout
        if app.host.may_freeze:
            app.services.add_instance(Flusher, Flusher(self._remove_if_due))
        elif app.host.is_test:
            app.services.add_instance(TimedWork, self)

    def start(self, host: Host, remove_batch: Callable[[], Awaitable[bool]]) -> None:
        """`remove_batch` returns whether there may be more."""
        self._clock, self._due, self._remove_batch = host.clock, -inf, remove_batch
        if not (host.kind.may_freeze or host.kind.is_test):
            self._task = asyncio.create_task(self._run(), name=f"sweeper of {self._rows}")

    async def stop(self) -> None:
        task, self._task, self._remove_batch = self._task, None, None
        if task is not None and task.cancel():
            await asyncio.wait([task], timeout=self._timeout)

    async def run_due(self) -> None:
        while await self._remove():
            await asyncio.sleep(_PAUSE)

    def next_due(self) -> None:
        """Expired rows are ignored already, so `TestHost.advance` need not stop to remove them."""

    async def _run(self) -> None:
        while True:
            await self.run_due()  # Before the first sleep: a process may not last for an interval.
            await sleep_unless_woken(self._clock, _INTERVAL, asyncio.Event())

    async def _remove_if_due(self) -> None:
        """A function's reply waits for one batch at most. The next invocation goes on."""
        if self._remove_batch is not None and (now := self._clock.monotonic()) >= self._due:
            self._due = now + _INTERVAL
            if await self._remove():
                self._due = now

    async def _remove(self) -> bool:
        try:
            async with asyncio.timeout(self._timeout):
                return self._remove_batch is not None and await self._remove_batch()
        except Exception as error:
            log.warning(f"Expired {self._rows} were not removed", error=type(error).__name__)
            return False
