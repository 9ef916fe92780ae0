"""Ends a send at its deadline.

`asyncio.timeout` would be a third of what a send costs, and most sends are over long before their timer matters.
So one shared timer gives a timer of their own to just those that are still running when it fires.
"""

import asyncio
import time
from contextvars import Context, copy_context

_INTERVAL = 0.1


class Deadline:
    """In a `with`, it acts as `asyncio.timeout` does. `when` is a `time.monotonic()` value."""

    _timer: asyncio.TimerHandle | None = None
    _waiting: "set[Deadline] | None" = None
    _expired = False

    def __init__(self, shared: "SharedTimer", when: float) -> None:
        self._shared = shared
        self._when = when

    def __enter__(self) -> None:
        if (left := self._when - time.monotonic()) <= 0:
            raise TimeoutError
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        # A scope that is closing lets through only the cancellations that come from its own context.
        self._context = copy_context()
        if left > _INTERVAL:
            self._waiting = self._shared.add(self, task.get_loop())
        else:
            self.set_timer()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if self._waiting is not None:
            self._waiting.discard(self)
        if self._timer is not None:
            self._timer.cancel()
            if self._expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
                raise TimeoutError from error

    def set_timer(self) -> None:
        left = self._when - time.monotonic()
        self._timer = self._task.get_loop().call_later(left, self._expire, context=self._context)

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()


class SharedTimer:
    def __init__(self) -> None:
        #: The loop on which it is set, and who waits for it. Each start of the host may have another loop.
        self._pending: tuple[asyncio.AbstractEventLoop | None, set[Deadline]] = None, set()

    def add(self, deadline: Deadline, loop: asyncio.AbstractEventLoop) -> set[Deadline]:
        """Set the deadline's own timer within the interval, unless it has left the returned set by then."""
        set_on, waiting = self._pending
        if set_on is not loop:
            self._pending = loop, (waiting := set())
            loop.call_later(_INTERVAL, self._fire, waiting, context=Context())
        waiting.add(deadline)
        return waiting

    def _fire(self, waiting: set[Deadline]) -> None:
        self._pending = None, set()
        for deadline in waiting:
            deadline.set_timer()
