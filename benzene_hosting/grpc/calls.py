"""Serves the calls of one method that has a route."""

import asyncio
import time
from typing import Any

import grpc

from benzene import Result, Topic
from benzene.dispatch.invoker import Invoker
from benzene_hosting.grpc.context import GrpcContext
from benzene_hosting.grpc.mapping import NO_ROOM, GrpcMapper, send_headers
from benzene_hosting.grpc.metadata import ROOM, Metadata, size_of, write_metadata
from benzene_hosting.grpc.statuses import DETAILS_TRAILER, STATUS_TRAILER, Statuses
from benzene_hosting.http.asgi import header_value

_NO_RESULT: Result[Any] = Result.failure("Unknown")
_BUSY: Result[Any] = Result.too_many_requests("The service has too many calls in flight.")
#: By whether the request and the response are streams.
HANDLER_FACTORIES = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}

Running = dict[GrpcContext, "asyncio.Task[Any]"]


class Method:
    """`running` holds the invocations of all the server's methods, for its limit and its drain."""

    def __init__(
        self, topic: Topic, invoker: Invoker, statuses: Statuses, running: Running, limit: int
    ) -> None:
        assert isinstance(invoker.mapper, GrpcMapper)
        self._mapper = mapper = invoker.mapper
        self._topic = topic
        self._invoker = invoker
        self._statuses = statuses
        self._running = running
        self._limit = limit
        # With no serializers gRPC deals in bytes, so a bad message is ours to answer, with `benzene-status`.
        self.handler: Any = HANDLER_FACTORIES[mapper.streams_in, mapper.streams_out](self._serve)

    async def _serve(self, request: Any, native: Any) -> bytes:
        mapper = self._mapper
        context = GrpcContext(self._topic, None, native, mapper.path)
        if (left := native.time_remaining()) is not None:
            context.deadline = time.monotonic() + left
        for name, value in native.invocation_metadata():
            if name == self._invoker.names.version and value:
                context.topic = Topic(self._topic.id, value)
        if len(self._running) >= self._limit:
            context.result = _BUSY
        else:
            ended = _Ended()
            ended.method, ended.context = self, context
            self._running[context] = asyncio.create_task(self._invoke(context, request, ended))
            await ended
        result = context.result or _NO_RESULT
        if context.has_response_headers and context._sent_headers is None:
            await send_headers(context)
        if (code := self._statuses.code_of(result)) is not grpc.StatusCode.OK:
            await self._abort(context, result, code)
        native.set_trailing_metadata(_trailers(context, result.status))
        if mapper.streams_out and context.response_body is not None:  # Middleware answered with one item.
            await native.write(context.response_body)
        return context.response_body or b""

    async def _invoke(self, context: GrpcContext, request: Any, ended: "_Ended") -> None:
        mapper = self._mapper
        try:
            if not (mapper.streams_in or mapper.budget.hold(context, len(request))):
                context.result = NO_ROOM
                return
            # Parsed only now, so that calls that arrive together do not all hold a message at once.
            context.body = mapper.incoming(context) if mapper.streams_in else mapper.request.parse(request)
            await self._invoker.invoke(context)
        finally:
            del self._running[context]
            mapper.budget.release(context)
            context.body = None  # A request stream refers to the context, which would be a cycle.
            if not ended.done():
                ended.set_result(None)

    async def _abort(self, context: GrpcContext, result: Result[Any], code: grpc.StatusCode) -> None:
        if context.cancelled:
            late = (left := context.time_left) is not None and left <= 0
            code = grpc.StatusCode.DEADLINE_EXCEEDED if late else grpc.StatusCode.CANCELLED
        text, details = self._statuses.details_of(code, result)
        trailers = _trailers(context, result.status, (DETAILS_TRAILER, details), spent=3 * len(text.encode()))
        await context.raw.abort(code, text, trailers)

    def abandon(self, context: GrpcContext) -> None:
        """The caller has left. A unary call that may write runs on, but not past its deadline."""
        context.cancelled = True
        task, mapper = self._running[context], self._mapper
        if mapper.streams_in or mapper.streams_out or mapper.reads_only:
            task.cancel()
            # A task that is cancelled before its first step runs nothing.
            task.add_done_callback(lambda _: self._running.pop(context, None))
        elif (left := context.time_left) is not None:
            timer = task.get_loop().call_later(left, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())


class _Ended(asyncio.Future[None]):
    """What gRPC's task waits on. gRPC cancels that task when the caller leaves, which calls `cancel` here."""

    method: Method
    context: GrpcContext

    def cancel(self, msg: Any = None) -> bool:
        # Abandon now: by the task's next step, the handler could take a broken request stream for complete.
        if not self.done():
            self.method.abandon(self.context)
        return super().cancel(msg)


def _trailers(
    context: GrpcContext, status: str, *details: tuple[str, bytes], spent: int = 0
) -> tuple[Any, ...]:
    """The status's trailers, and as many of the application's as fit beside them."""
    own: Metadata = [(STATUS_TRAILER, header_value(status)[:256]), *details]
    native = context.raw.trailing_metadata()
    if not (native or context._response_trailers or context.has_response_headers):
        return tuple(own)
    # Headers that were set after a stream began can only be sent as trailers.
    late = [pair for pair in context.response_headers.pairs() if pair not in (context._sent_headers or ())]
    given: Metadata = [*(native or ()), *late, *context.response_trailers.pairs()]
    room = ROOM - spent - sum(size_of(*pair) for pair in own)
    return (*write_metadata((pair for pair in given if pair[0].lower() != STATUS_TRAILER), room), *own)
