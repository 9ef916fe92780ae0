"""Stands in for the pipeline around a native servicer: it authenticates callers, and hides exceptions."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import grpc

from benzene import Topic
from benzene.dispatch.invoker import NO_RESULT, Invoker
from benzene_hosting.grpc.blocking import Behaviour, on_thread
from benzene_hosting.grpc.calls import HANDLER_FACTORIES
from benzene_hosting.grpc.context import GrpcContext
from benzene_hosting.grpc.metadata import write_metadata
from benzene_hosting.grpc.statuses import STATUS_TRAILER, Statuses
from benzene_hosting.host import Host
from benzene_hosting.parts import CallerCheck


class NativeGuard:
    """Every caller is let in if the servicer is `public`, or if the application has no authentication."""

    def __init__(self, host: Host, invoker: Invoker, statuses: Statuses, *, public: bool) -> None:
        self._root = host.container.root
        self._invoker = invoker
        self._statuses = statuses
        self._callers: CallerCheck | None = None if public else host.singleton(CallerCheck | None)

    def around(self, handler: Any, path: str) -> Any:
        own = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        if inspect.iscoroutinefunction(own):
            behaviour = self._coroutine(own, path)
        elif inspect.isasyncgenfunction(own):
            behaviour = self._async_generator(own, path)
        else:
            behaviour = self._coroutine(on_thread(own, handler), path)
        make: Any = HANDLER_FACTORIES[handler.request_streaming, handler.response_streaming]
        return make(behaviour, handler.request_deserializer, handler.response_serializer)

    def _coroutine(self, own: Behaviour, path: str) -> Behaviour:
        async def serve(request: Any, native: Any) -> Any:
            with _hiding_exceptions():
                return await own(request, native) if await self._admits(native, path) else None

        return serve

    def _async_generator(self, own: Behaviour, path: str) -> Behaviour:
        async def serve(request: Any, native: Any) -> AsyncIterator[Any]:
            with _hiding_exceptions():
                if await self._admits(native, path):
                    async with aclosing(own(request, native)) as items:
                        async for item in items:
                            yield item

        return serve

    async def _admits(self, native: Any, path: str) -> bool:
        """Whether the caller may go on. If not, the call's status is set."""
        if self._callers is None:
            return True
        context = GrpcContext(Topic(""), None, native, path)
        context.invoker, context.scope = self._invoker, self._root
        if await self._callers.admits(context):
            return True
        refusal = context.result or NO_RESULT
        trailers = [*context.response_headers.pairs(), (STATUS_TRAILER, refusal.status)]
        native.set_code(code := self._statuses.refusal_code_of(refusal))
        native.set_details(self._statuses.details_of(code, refusal)[0])
        native.set_trailing_metadata(tuple(write_metadata(trailers)))
        return False


@contextmanager
def _hiding_exceptions() -> Iterator[None]:
    """gRPC sends an exception's text to the caller. It also logs the exception, with its cause."""
    try:
        yield
    except grpc.aio.BaseError:  # An abort, or a caller that has left.
        raise
    except Exception as error:
        raise RuntimeError("The call failed. The service's log says why.") from error
