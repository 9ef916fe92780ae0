"""Closes what a scope built."""

import asyncio
import inspect
import types
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Generator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from benzene.container.hints import name_of
from benzene.container.shield import FINISHED, resume
from benzene.container.threads import Thread
from benzene.errors import InvocationFailed
from benzene.logs import log
from benzene.timers import TimeLimit

_late: set[asyncio.Task[None]] = set()
_awaited: ContextVar[list[asyncio.Task[None]] | None] = ContextVar("benzene:late_closings", default=None)


@dataclass(slots=True, eq=False)
class Finaliser:
    #: Called as `__exit__` is, or with nothing if it takes no outcome.
    close: Callable[..., Any]
    takes_outcome: bool = False
    on_thread: bool = False


async def end_generator(
    generator: AsyncGenerator[Any, None], kind: object, failure: InvocationFailed | None, traceback: object
) -> None:
    """The `__aexit__` of an async generator. contextlib's costs three times as much."""
    try:
        await (generator.asend(None) if failure is None else generator.athrow(failure))
    except StopAsyncIteration:
        return
    await generator.aclose()
    raise RuntimeError(f"The factory {name_of(generator)} yields more than once.")


@cache
def closer_of(cls: Any) -> str | None:
    """`aclose`, else `close`. A method that needs arguments, such as `close(ticket_id)`, is no finaliser."""
    for name in ("aclose", "close"):
        method = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(method):
            needed = list(inspect.signature(method).parameters.values())[1:]
            if all(p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in needed):
                return name
        elif callable(getattr(cls, name, None)):
            return name
    return None


async def finalise(
    finalisers: list[Finaliser], thread: Thread | None, failure: InvocationFailed | None, limit: float
) -> BaseException | None:
    """Run every finaliser, newest first. Return the first thing that went wrong, and log the others."""
    if thread is not None and thread.busy:
        try:
            await _within(limit, thread.idle())
        except (TimeoutError, asyncio.CancelledError):  # The latter if a cancellation was put off meanwhile.
            # Objects cannot be closed under a handler that is still running, so roll back once it ends.
            _later(_finalise_when_idle(finalisers, thread, limit))
            return TimeoutError("The handler's thread is still running.")
    first: BaseException | None = None
    while finalisers:
        try:
            if (rest := _begin(finalisers.pop(), thread, failure, limit)) is not None:
                await rest
        except BaseException as error:
            if error is failure:
                error.__traceback__ = None  # The traceback holds this frame, which makes a cycle.
                continue
            if first is not None:
                log.error("A finaliser failed", exc_info=error)
            first = first or error
            if failure is None:
                failure = InvocationFailed()
                failure.__cause__ = error
    if thread is not None and thread.busy:
        _later(_finalise_when_idle([], thread, limit))
    elif thread is not None:
        thread.release()
    return first


def _begin(
    finaliser: Finaliser, thread: Thread | None, failure: InvocationFailed | None, limit: float
) -> Awaitable[None] | None:
    """Run a finaliser up to its first wait, and give what is left of it.

    A time limit costs more than a finaliser that never waits, so it is set only at the first wait.
    """
    outcome = (failure and type(failure), failure, None) if finaliser.takes_outcome else ()
    if finaliser.on_thread and thread is not None:
        pending = _run_on(thread, finaliser.close, outcome)
    else:
        pending = finaliser.close(*outcome)
    if type(pending) is types.CoroutineType:
        steps = pending.__await__()
    elif pending is not None and inspect.isawaitable(pending):
        steps = _steps_of(pending)
    else:
        return None
    waited = next(steps, FINISHED)
    return None if waited is FINISHED else _within(limit, resume(steps, waited))


async def _run_on(thread: Thread, close: Callable[..., Any], outcome: tuple[Any, ...]) -> None:
    # Shielded, so that a finaliser queued behind a slow one still runs.
    if inspect.isawaitable(pending := await asyncio.shield(thread.run(close, *outcome))):
        await pending


async def _within(limit: float, work: Awaitable[object]) -> None:
    with TimeLimit(limit):
        await work


@types.coroutine
def _steps_of(pending: Any) -> Generator[Any, Any, None]:
    yield from pending if inspect.isgenerator(pending) else pending.__await__()


async def _finalise_when_idle(finalisers: list[Finaliser], thread: Thread, limit: float) -> None:
    await thread.idle()
    if error := await finalise(finalisers, thread, InvocationFailed(), limit):
        log.error("A finaliser failed", exc_info=error)


def _later(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    _late.add(task)
    task.add_done_callback(_late.discard)
    if (awaited := _awaited.get()) is not None:
        awaited.append(task)


@asynccontextmanager
async def waiting_for_threads() -> AsyncIterator[None]:
    """At the end of the block, wait for handler threads that outlived their scopes, and for their finalisers."""
    awaited: list[asyncio.Task[None]] = []
    token = _awaited.set(awaited)
    try:
        yield
    finally:
        _awaited.reset(token)
    if awaited:
        await asyncio.wait(awaited)
