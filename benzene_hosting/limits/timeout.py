"""A limit on how long an invocation takes."""

import time

from benzene import Context, Next
from benzene.dispatch.invoker import TIMED_OUT
from benzene.timers import TimeLimit
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder
from benzene_hosting.limits.limit import Limit


class Timeout(Limit):
    """Cancels the handler, rolls its scope back and answers `timeout`. A commit is never cut short."""

    #: How long an invocation may take. The transport's own deadline wins if it is sooner.
    seconds: Seconds = 30

    def configure(self, app: AppBuilder) -> None:
        self.require("seconds")

    async def apply(self, context: Context, next: Next) -> None:
        outer, now = context.deadline, time.monotonic()
        context.deadline = now + self.seconds if outer is None else min(outer, now + self.seconds)
        alarm = _Alarm(context, context.deadline - now)
        try:
            with alarm:
                await next()
        except TimeoutError:
            if not alarm.expired:
                raise
            # A send that was cut short may have acted, and a caller must not repeat it.
            unknown = context.result is not None and context.result.outcome_unknown
            context.result = TIMED_OUT.with_outcome_unknown() if unknown else TIMED_OUT
        finally:
            if alarm.expired:
                alarm.unmark()
            context.deadline = outer


class _Alarm(TimeLimit):
    """A time limit that holds off while the scope closes."""

    def __init__(self, context: Context, seconds: float) -> None:
        super().__init__(seconds)
        self._context = context

    def _expire(self) -> None:
        context = self._context
        if context.closing:  # Look again soon: a retry may follow.
            self._timer = self._task.get_loop().call_later(0.01, self._expire)
            return
        self._was_cancelled = context.cancelled
        # A loop's timer can fire a little early, and a passed deadline is what tells a timeout from a disconnect.
        context.deadline = time.monotonic()
        super()._expire()

    def unmark(self) -> None:
        """The invocation does not count as cancelled if nothing but this alarm has cancelled its task."""
        if self._task.cancelling() <= self._cancelling:
            self._context.cancelled = self._was_cancelled
