"""The function that Lambda calls, and the event loop that outlives each call."""

import asyncio
import atexit
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar, cast

from benzene import StartupError
from benzene.container.threads import on_event_loop
from benzene.logs import log
from benzene_hosting.aws.function import AwsLambda
from benzene_hosting.host import Host, HostBuilder, Startup
from benzene_hosting.parts import HostKind

T = TypeVar("T")


class LambdaHandler(Protocol):
    host: Host

    def __call__(self, event: Any, context: Any = None) -> Any: ...

    def close(self) -> None:
        """Stop the host. Lambda never asks for this; tests do."""


def lambda_handler(startup: type[Startup] | HostBuilder) -> LambdaHandler:
    """Build, verify and start the application now, and return the function for Lambda to call."""
    host = HostBuilder.of(startup).build(HostKind.LAMBDA)
    mounts = [mount for mount in host.mounts if isinstance(mount, AwsLambda)]
    if len(mounts) != 1:
        raise StartupError(
            f"lambda_handler needs one enabled AwsLambda mount, and there are {len(mounts)}. "
            "List every source in one: app.mount(AwsLambda(ApiGateway(), Sqs()))."
        )
    mount, loop, turn = mounts[0], _Loop(), threading.Lock()
    try:
        loop.run(host.start())
    except BaseException:
        loop.close()
        raise

    def handler(event: Any, context: Any = None) -> Any:
        with turn:
            if not host.started:
                raise RuntimeError("This handler has been closed.")
            # Of the margin, half is for cancelled work to close, and the rest for flushing and the reply.
            source, deadline, margin = mount.accept(event, context)
            done: list[bool] = []
            try:
                work = source.handle(event, deadline, done)
                # A batch cancels its own records, and keeps what the others achieved.
                cancel_at = deadline if source.answers(event) else None
                return loop.run(work, cancel_at, deadline and deadline + margin / 2)
            except asyncio.CancelledError:
                log.warning("The function ran out of time", source=repr(source))
                return source.out_of_time(event, done)
            finally:
                if host.flushers:
                    flush(deadline and deadline + margin * 0.7, deadline and deadline + margin * 0.85)

    def flush(cancel_at: float | None, leave_at: float | None) -> None:
        # A peer that hangs must not time out an invocation whose work is done. Once cancelled, the outbox needs
        # a moment to give back its messages, or they stay leased to a frozen process.
        try:
            loop.run(host.flush(), cancel_at, leave_at)
        except asyncio.CancelledError:
            log.warning("The function ran out of time while flushing")

    def close() -> None:
        atexit.unregister(close)
        if host.started:
            loop.run(loop.finish_overdue(host.settings.grace_period))
            loop.run(host.stop())
            loop.close()

    atexit.register(close)
    vars(handler).update(host=host, close=close)
    return cast(LambdaHandler, handler)


class _Loop:
    """One event loop, which runs only while a call waits for it."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._aside = ThreadPoolExecutor(1, "benzene-lambda")
        self._awaited: asyncio.Task[Any] | None = None
        self._overdue: set[asyncio.Task[Any]] = set()

    def run(
        self, work: Coroutine[Any, Any, T], cancel_at: float | None = None, leave_at: float | None = None
    ) -> T:
        """Raises `CancelledError` if the work is cancelled, or is still going at `leave_at`."""
        if not on_event_loop():
            return self._run(work, cancel_at, leave_at)
        # A thread runs one loop at a time, and the caller, an asynchronous test, has its own.
        return self._aside.submit(self._run, work, cancel_at, leave_at).result()

    def _run(self, work: Coroutine[Any, Any, T], cancel_at: float | None, leave_at: float | None) -> T:
        loop = self._loop
        task = loop.create_task(work)
        # One turn first: work that never waits then needs no timer and no second turn.
        loop.stop()
        loop.run_forever()
        if task.done():
            return task.result()
        now = time.monotonic()
        timers = [
            loop.call_later(when - now, action)
            for when, action in ((cancel_at, task.cancel), (leave_at, loop.stop))
            if when is not None
        ]
        self._awaited = task
        task.add_done_callback(self._stop)
        try:
            loop.run_forever()
        finally:
            self._awaited = None
            for timer in timers:
                timer.cancel()
        if not task.done():  # A handler's thread cannot be interrupted. Its scope rolls back when it returns.
            self._overdue.add(task)
            task.add_done_callback(self._forget)
            raise asyncio.CancelledError
        return task.result()

    async def finish_overdue(self, seconds: float) -> None:
        if self._overdue:
            await asyncio.wait(self._overdue, timeout=seconds)

    def _stop(self, task: asyncio.Task[Any]) -> None:
        if task is self._awaited:  # An overdue task may end during a later invocation.
            self._loop.stop()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._overdue.discard(task)
        if not task.cancelled():
            task.exception()  # Lambda has had its answer.

    def close(self) -> None:
        self._loop.close()
        self._aside.shutdown(wait=False)
