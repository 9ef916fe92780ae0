"""Follows an invocation's sends, so that it cannot succeed while one of them has failed unnoticed."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine
from functools import partial
from typing import Any, Final

from benzene.results import Result
from benzene.topics import Topic

#: A task made from a send begins within a turn of the loop. `gather` and `wait_for` each add one.
_TURNS_TO_BEGIN: Final = 5
#: How many discarded, unread failures are kept. The invocation fails just the same without the rest.
_MOST_UNREAD: Final = 100
_OUTCOME: Final = frozenset({"status", "is_successful", "payload", "errors"})


class SendFailed(Exception):
    """The cause of an invocation's failure, when a send failed or never ran and the handler did not notice."""

    #: The status of the first send that failed, if any did.
    status: str | None = None


class _WatchedFailure(Result[Any]):
    """A failed result that reports when its outcome is read. Logging it, or testing its type, is not reading."""

    __slots__ = ("_on_discard", "_on_read", "_plain")

    def __init__(
        self, failure: Result[Any], on_read: Callable[[], object], on_discard: Callable[[], object]
    ) -> None:
        super().__init__(failure.status, False, None, failure.errors, failure._members)
        self._plain, self._on_read, self._on_discard = failure, on_read, on_discard

    def __del__(self) -> None:
        self._on_discard()

    def __getattribute__(self, name: str) -> Any:
        if name in _OUTCOME:
            self._on_read()
        return super().__getattribute__(name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Result, (self.status, False, None, self.errors, self._members)

    def __repr__(self) -> str:
        return repr(self._plain)


class _Send:
    __slots__ = ("call", "failure", "topic")

    def __init__(self, topic: str | Topic) -> None:
        self.topic = topic
        #: The coroutine, until it begins.
        self.call: Coroutine[Any, Any, Result[Any]] | None = None
        self.failure: Result[Any] | None = None


class SendTracker:
    """The sends of one invocation that have not begun, are running, or have failed and not been looked at."""

    #: A failed send may have had its effect, so running this invocation again may repeat it.
    outcome_unknown = False
    #: The invocation is over, so a later failure cannot change its result.
    ended = False
    #: How many failed results were thrown away unread since the sends were last settled.
    _unread = 0
    _send_ended: asyncio.Future[None] | None = None
    _succeeded: bool | None = None
    _decided: asyncio.Event | None = None

    def __init__(self) -> None:
        self.open: dict[_Send, None] = {}
        #: The tasks in which a send raised.
        self._raised: dict[asyncio.Task[Any], _Send] = {}

    def track(
        self, topic: str | Topic, deliver: Callable[[], Awaitable[Result[Any]]], *, waited_for: bool
    ) -> Coroutine[Any, Any, Result[Any]]:
        """The coroutine for a send, which counts from now, whether or not anyone awaits it."""
        send = _Send(topic)
        call = send.call = self._run(send, deliver, waited_for)
        self.open[send] = None
        return call

    def decide(self, succeeded: bool) -> None:
        """Say whether the invocation's work is saved. A failure is known before its scope has closed."""
        self._succeeded = succeeded
        if self._decided is not None:
            self._decided.set()

    async def committed(self) -> bool:
        """Wait for `decide`, and give its answer."""
        if self._succeeded is None:
            self._decided = self._decided or asyncio.Event()
            await self._decided.wait()
        return bool(self._succeeded)

    def end(self, succeeded: bool) -> SendFailed | None:
        """The scope has closed. Return the failures that an exception kept from being settled."""
        self.ended = True
        self.decide(succeeded)
        return self._unnoticed([send for send in list(self.open) if send.failure]) if self.open else None

    async def _run(
        self, send: _Send, deliver: Callable[[], Awaitable[Result[Any]]], waited_for: bool
    ) -> Result[Any]:
        send.call = None
        if not waited_for:
            self.open.pop(send, None)
        try:
            result = await deliver()
        except Exception:
            if (task := asyncio.current_task()) is not None:
                self._raised[task] = send
            raise
        finally:
            self.open.pop(send, None)
            if self._send_ended is not None and not self._send_ended.done():
                self._send_ended.set_result(None)
        if result.is_successful or self.ended:
            return result
        send.failure, self.open[send] = result, None
        return _WatchedFailure(result, partial(self.open.pop, send, None), partial(self._discarded, send))

    def _discarded(self, send: _Send) -> None:
        """Keeps the memory of an endless stream flat."""
        if send in self.open:
            self._unread += 1
            if self._unread > _MOST_UNREAD:
                del self.open[send]

    async def settle(self, ignoring: Collection[_Send] = ()) -> SendFailed | None:
        """Wait for the running sends. Return what went wrong unnoticed, and forget it."""
        if not self.open and not self._raised:
            return None
        turns = 0
        while True:
            sends = [send for send in list(self.open) if send not in ignoring]
            if any(send.call is None and send.failure is None for send in sends):
                self._send_ended, turns = asyncio.get_running_loop().create_future(), 0
                await self._send_ended
            elif (turns := turns + 1) <= _TURNS_TO_BEGIN:  # A task may yet begin a send, or read a result.
                await asyncio.sleep(0)
            else:
                return self._unnoticed(sends, ignoring)

    def _unnoticed(self, sends: list[_Send], ignoring: Collection[_Send] = ()) -> SendFailed | None:
        reasons, cause, self._unread = [], None, 0
        for send in sends:
            self.open.pop(send, None)
            if send.failure is not None:
                reasons.append(
                    f"The send to {send.topic} failed with {send.failure.status}, and nothing looked at its "
                    f"result: {send.failure.detail}"
                )
            elif send.call is not None and inspect.getcoroutinestate(send.call) != inspect.CORO_CLOSED:
                send.call.close()  # One that is closed already was cancelled on purpose.
                reasons.append(
                    f"The send to {send.topic} never ran. Await it, or use send_blocking in a plain `def`."
                )
        for task in [task for task, send in self._raised.items() if send not in ignoring]:
            topic = self._raised.pop(task).topic
            # asyncio has no public way to ask whether a task's exception was ever retrieved.
            if task.done() and getattr(task, "_log_traceback", False):
                cause = task.exception()
                reasons.append(f"The send to {topic} raised in a task that nothing awaited.")
        if not reasons:
            return None
        more = f" ({len(reasons) - 1} more sends went wrong.)" if len(reasons) > 1 else ""
        error = SendFailed(reasons[0] + more)
        error.status = next((send.failure.status for send in sends if send.failure is not None), None)
        error.__cause__ = cause
        return error
