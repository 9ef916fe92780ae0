"""Runs a native servicer's plain `def` methods on threads.

gRPC can too, but it takes the thread before the caller is known, and an authenticator may be waiting for one.
It also never gets back the thread of a stream whose caller has left.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import grpc

Behaviour = Callable[[Any, Any], Any]


def on_thread(method: Behaviour, handler: Any) -> Behaviour:
    """The method as a coroutine function. One thread runs a whole call."""

    def run(request: Any, context: _BlockingContext) -> Any:
        try:
            reply = method(context.requests() if handler.request_streaming else request, context)
        except StopIteration as error:  # A future cannot hold StopIteration, so the call would never end.
            raise RuntimeError("The method raised StopIteration.") from error
        if not handler.response_streaming:
            return reply
        for item in reply:
            context.write(item)
        return None

    async def serve(request: Any, native: Any) -> Any:
        return await asyncio.to_thread(run, request, _BlockingContext(native))

    return serve


class _BlockingContext:
    """A `grpc.aio.ServicerContext` for a thread: what would be awaited blocks."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._loop = asyncio.get_running_loop()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._native, name)
        if name in ("read", "write", "send_initial_metadata", "abort", "abort_with_status"):
            return lambda *args, **kwargs: self._wait(member(*args, **kwargs))
        return member

    def add_callback(self, callback: Callable[[], object]) -> None:
        self._native.add_done_callback(lambda _: callback())

    def requests(self) -> Iterator[Any]:
        while (request := self.read()) is not grpc.aio.EOF:
            yield request

    def _wait(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
