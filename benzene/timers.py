"""Cheap timeouts for work that nearly always ends at once, where an event loop timer would cost more than the work."""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Self

#: In seconds: the longest that work runs before it counts as slow.
TICK = 0.02


class _Batch(set[Callable[[], object]]):
    """The callbacks that share one timer."""

    loop: asyncio.AbstractEventLoop | None = None

    def ring(self) -> None:
        self.loop = None
        while self:
            self.pop()()


_batch = _Batch()


def if_slow(callback: Callable[[], object], loop: asyncio.AbstractEventLoop) -> set[Callable[[], object]]:
    """Call `callback` at the next tick, unless it has been discarded from the set that this returns."""
    global _batch
    if (batch := _batch).loop is not loop:
        batch = _batch = _Batch()
        batch.loop = loop
        loop.call_later(TICK, batch.ring, context=Context())
    batch.add(callback)
    return batch


class TimeLimit:
    """`asyncio.timeout`, for a plain `with`. It sets a timer of its own only once the work is slow."""

    _timer: asyncio.TimerHandle | None = None
    expired = False

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> Self:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        self._deadline = loop.time() + self._seconds
        self._variables = copy_context()  # Lets `uninterrupted` recognise its own work's timeout.
        self._batch = if_slow(self._set_timer, loop)
        if self._seconds <= TICK:
            self._set_timer()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._timer is None:
            self._batch.discard(self._set_timer)
            return
        self._timer.cancel()
        if self.expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _set_timer(self) -> None:
        self._batch.discard(self._set_timer)
        self._timer = self._task.get_loop().call_at(self._deadline, self._expire, context=self._variables)

    def _expire(self) -> None:
        self.expired = True
        self._task.cancel()
