"""Threads that are lent to one scope at a time, because objects such as sqlite3's must stay on theirs."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_waited_for: contextvars.ContextVar["Thread | None"] = contextvars.ContextVar("waited_for", default=None)


class Overloaded(Exception):
    """Too many callers are waiting for a thread already."""


class Thread:
    """One scope's thread. Its calls run in order and share one set of context variables."""

    def __init__(self, pool: "Threads", executor: ThreadPoolExecutor, counted: bool) -> None:
        self._pool = pool
        self._executor = executor
        self._counted = counted
        self._loop = asyncio.get_running_loop()
        self._variables = contextvars.Context()
        #: How many calls have not ended. A running call continues even if its caller is cancelled.
        self.busy = 0
        self._ident: int | None = None
        self._nested: SimpleQueue[Callable[[], None] | None] | None = None

    def run(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Queue a call. It is skipped if the future is cancelled before its turn."""
        future, variables = self._loop.create_future(), contextvars.copy_context()
        call = partial(self._call, future, variables, function, arguments)
        if self._nested is not None and variables.get(_waited_for) is self:
            self._nested.put(call)
        else:
            self._executor.submit(self._variables.run, call)
        self.busy += 1
        return future

    def _call(
        self,
        future: asyncio.Future[T],
        variables: contextvars.Context,
        function: Callable[..., T],
        arguments: tuple[Any, ...],
    ) -> None:
        self._ident = threading.get_ident()
        for variable, value in variables.items():
            variable.set(value)
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = None if future.cancelled() else function(*arguments), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # The loop has closed, so nothing waits for this.
            self._loop.call_soon_threadsafe(self._settle, future, *outcome)

    def _settle(self, future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
        self.busy -= 1
        if future.cancelled():
            return
        if error is None:
            future.set_result(value)
        elif isinstance(error, StopIteration):  # A future cannot carry it.
            refusal = RuntimeError("The function raised StopIteration.")
            refusal.__cause__ = error
            future.set_exception(refusal)
        else:
            future.set_exception(error)

    def wait_for(self, work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
        """Block until `work` has run on the loop. Calls that it makes to this thread are served meanwhile."""
        if self._ident != threading.get_ident():
            return asyncio.run_coroutine_threadsafe(work, loop).result()
        calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        outer, self._nested = self._nested, calls
        token = _waited_for.set(self)

        def end() -> None:
            self._nested = outer  # On the loop, so that no call joins the queue behind its end.
            calls.put(None)

        try:
            done = asyncio.run_coroutine_threadsafe(work, loop)
            done.add_done_callback(lambda _: end() if on_event_loop() else loop.call_soon_threadsafe(end))
            for call in iter(calls.get, None):
                contextvars.copy_context().run(call)
            return done.result()
        finally:
            self._nested = outer
            _waited_for.reset(token)

    @property
    def is_unused(self) -> bool:
        return self._ident is None and not self.busy

    def idle(self) -> asyncio.Future[Any]:
        return self.run(int)

    def release(self) -> None:
        self._pool._idle.append(self._executor)
        if self._counted:
            self._pool._free.release()


class Threads:
    def __init__(self, limit: int, max_waiting: int) -> None:
        self._limit = limit
        self._room = max_waiting
        self._free = asyncio.Semaphore(limit)
        self._idle: list[ThreadPoolExecutor] = []

    async def acquire(self, counted: bool = True, may_refuse: bool = False) -> Thread:
        """Wait for a thread. Work nested in another scope is not `counted`, or both could wait forever.

        If it `may_refuse`, it raises `Overloaded` rather than join a queue that is full.
        """
        if counted:
            if may_refuse and self._room <= 0:
                raise Overloaded
            self._room -= may_refuse
            try:
                await self._free.acquire()
            finally:
                self._room += may_refuse
        return Thread(self, self._idle.pop() if self._idle else ThreadPoolExecutor(1, "benzene"), counted)

    def close(self) -> None:
        self._free = asyncio.Semaphore(self._limit)  # The next start may be on another loop.
        while self._idle:
            self._idle.pop().shutdown(wait=False)


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
