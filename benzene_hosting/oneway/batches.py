"""Batches that a function platform delivers: running them, and saying which messages must come again."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from typing import Any

from benzene import Context
from benzene.container.shield import resume
from benzene_hosting.configuration import Count
from benzene_hosting.oneway.mount import M, OneWay, failure_reason
from benzene_hosting.oneway.refusals import DeadLetterRefused, try_dead_letter


class BatchFailed(Exception):
    """Raised to a platform that redelivers only when the function fails. The log has each reason."""


class BatchSource(OneWay):
    """A source that a function platform hands whole batches to."""

    #: How many of a batch's messages, groups or partitions run at once.
    concurrency: Count = 100

    async def process_batch(
        self,
        messages: Sequence[M],
        decode: Callable[[M], Context],
        group: Callable[[M], Hashable | None] | None = None,
        deadline: float | None = None,
        done: list[bool] | None = None,
    ) -> list[M]:
        """Run a batch, and return the messages that must come again, in their order.

        Messages with the same `group` run in order, and a failure holds back the rest of them. Whatever has
        not finished by `deadline`, a `time.monotonic()` value, is cancelled and returned too.
        `done` is filled with a flag for each message, for a caller that cannot wait for a thread to return.
        """
        done = [] if done is None else done
        done[:] = [False] * len(messages)
        lanes = deque(_lanes(messages, group) if group else zip(range(len(messages))))

        async def work() -> None:
            while lanes:
                for index in lanes.popleft():
                    # Handlers that never wait give the timer no chance to fire.
                    if deadline is not None and time.monotonic() >= deadline:
                        return
                    done[index] = self.at_most_once  # Even if it is cancelled, it has had its one run.
                    context = await self.process(messages[index], decode, deadline)
                    done[index] = self.is_done(context) or await self._gave_up(messages[index], context)
                    if not done[index]:
                        break

        # A batch in which no message waits costs no task and no timer.
        try:
            waited = (begun := work()).send(None)
        except StopIteration:
            pass
        else:
            await _work_through(lanes, resume(begun, waited), work, self.concurrency, deadline)
        return [] if all(done) else [m for m, is_done in zip(messages, done, strict=True) if not is_done]

    async def dead_letter(self, message: Any, context: Context, reason: str) -> None:
        """For `dead_letter_on`: copy the message to where its dead letters are kept, or raise. It is then done."""
        raise DeadLetterRefused(f"{type(self).__name__} has no dead_letter method.")

    async def _gave_up(self, message: Any, context: Context) -> bool:
        if not self.is_hopeless(context):
            return False
        move = self.dead_letter(message, context, failure_reason(context))
        return await try_dead_letter(move, self, context) is None


async def _work_through(
    lanes: deque[Any],
    own: Awaitable[None],
    work: Callable[[], Coroutine[Any, Any, None]],
    concurrency: int,
    deadline: float | None,
) -> None:
    """Await `own`, the work that this task has begun, while more tasks `work`. The deadline cancels them all."""
    loop = asyncio.get_running_loop()
    caller = asyncio.current_task(loop)
    assert caller is not None
    helpers: list[asyncio.Task[None]] = []
    expired = False

    def spread() -> None:
        helpers.extend(loop.create_task(work()) for _ in range(min(len(lanes), concurrency - 1)))

    def abandon(*tasks: asyncio.Task[Any]) -> None:
        lanes.clear()
        for task in tasks:
            if not task.cancelling():  # A second cancellation would cut its clean-up short.
                task.cancel()

    def expire() -> None:
        nonlocal expired
        expired = not caller.cancelling()
        abandon(caller, *helpers)

    if lanes:
        # Not at once: an eager task could await the future that `own` has yet to hand to this task.
        loop.call_soon(spread)
    timer = None if deadline is None else loop.call_later(deadline - time.monotonic(), expire)
    try:
        await own
        # The last to begin is likely the last to end, and one wait is then enough.
        for helper in reversed(helpers):
            if not helper.done():
                await asyncio.wait([helper])
    except asyncio.CancelledError:
        if not expired or caller.cancelling() > 1:
            raise
    finally:
        if expired:
            caller.uncancel()
        if timer is not None:
            timer.cancel()
        if closing := [helper for helper in helpers if not helper.done()]:
            abandon(*closing)
            await asyncio.wait(closing)


def _lanes(messages: Sequence[M], group: Callable[[M], Hashable | None]) -> Iterable[Sequence[int]]:
    lanes: dict[Hashable, list[int]] = {}
    for index, message in enumerate(messages):
        key = group(message)
        lanes.setdefault(index if key is None else (key,), []).append(index)
    return lanes.values()
