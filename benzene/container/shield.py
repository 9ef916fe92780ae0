"""Puts off a cancellation until a scope has closed.

`asyncio.shield` needs another task, but a generator factory must end in the task that began it, or its context
variables and task groups break. So the work stays in this task and waits through a gate, which is what
`Task.cancel` reaches. The gate passes on only the cancellations that the work itself set up, such as its
timeouts, which it knows by a context variable that their callbacks inherit.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Final, Self

#: The default for `next(steps)`, which says that the work has ended without the cost of an exception.
FINISHED: Final = object()
_inside: ContextVar[tuple[object, ...]] = ContextVar("shielded", default=())


class _Gate:
    """Stands in for the future that the work waits on. A task takes anything of this shape for a future."""

    def __init__(self, deferred: list[Any], waited: asyncio.Future[Any] | None) -> None:
        if waited is None:  # The work only gives the loop a turn.
            waited = asyncio.get_running_loop().create_future()
            waited.set_result(None)
        waited._asyncio_future_blocking = False  # What a task does to a future that is yielded to it.
        self._waited = waited
        self._deferred = deferred
        self.get_loop = waited.get_loop
        self.add_done_callback = waited.add_done_callback

    def __await__(self) -> Iterator[Self]:
        self._asyncio_future_blocking = True
        yield self

    def cancel(self, msg: Any = None) -> bool:
        if any(each is self._deferred for each in _inside.get()):
            return self._waited.cancel(msg)
        self._deferred.append(msg)
        return True


def is_shielded() -> bool:
    """Whether the running code is part of some work that `uninterrupted` awaits."""
    return bool(_inside.get())


@types.coroutine
def resume(
    work: Coroutine[Any, Any, object] | Generator[Any, Any, object],
    waited: Any,
    wait: Callable[[Any], Iterable[Any]] = lambda waited: (waited,),
) -> Generator[Any, None, Any]:
    """Await work that has run as far as its first wait. `wait` gives what the task waits on in place of each."""
    try:
        while True:
            thrown = []
            try:
                yield from wait(waited)
            except BaseException as error:
                # Thrown from here, it would be the `__context__` of all that the work raises, which anyio goes by.
                thrown.append(error)
            waited = work.throw(thrown.pop()) if thrown else work.send(None)
    except StopIteration as end:
        return end.value


@types.coroutine
def uninterrupted(work: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
    """Await `work` to its end, and only then raise a cancellation that came meanwhile."""
    deferred: list[Any] = []
    token = _inside.set((*_inside.get(), deferred))
    try:
        if (waited := next(steps := work.__await__(), FINISHED)) is not FINISHED:
            yield from resume(steps, waited, lambda waited: _Gate(deferred, waited).__await__())
    finally:
        _inside.reset(token)
        # A timeout that the work has since left takes its cancellation back.
        if deferred and (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError(*filter(None, deferred[:1]))
