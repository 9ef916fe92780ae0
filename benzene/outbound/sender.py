"""The sender that handlers call."""

import asyncio
import inspect
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from benzene.container.shield import is_shielded
from benzene.container.threads import on_event_loop
from benzene.context import Context, current_context
from benzene.dispatch.send_tracker import SendTracker
from benzene.headers import HeaderNames, Headers
from benzene.logs import log
from benzene.markers import header_fields
from benzene.outbound.context import SendContext
from benzene.outbound.delays import due_time, require_holding
from benzene.outbound.routes import OutboundRoutes, OutboxWriter
from benzene.results import Result, Status
from benzene.scope import Scope
from benzene.serialization import Serializer
from benzene.topics import Topic
from benzene.tracing import forward_trace

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class _Options(TypedDict, total=False):
    version: str
    key: str | None
    message_id: str | None
    timeout: float | None
    delay: float | timedelta | None
    at: datetime | None


def returns_a_coroutine(function: F) -> F:
    """Mark a plain function so that `AsyncMock(spec=...)` and the like treat it as an `async def`."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(function)
    vars(function)["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
    return function


class MessageSender:
    """Sends messages by topic. Ask for it in a handler; it lives as long as the invocation."""

    def __init__(
        self, routes: OutboundRoutes, scope: Scope, serializer: Serializer, names: HeaderNames
    ) -> None:
        self._routes = routes
        self._scope = scope
        self._serializer = serializer
        self._names = names
        self._invocation: Context | None = scope.context  # `scope.context` is cleared on closing.
        self._tracker = None if scope.context is None else _tracker_of(scope.context)

    @overload
    def send(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        response_type: None = None,
        **options: Unpack[_Options],
    ) -> Coroutine[Any, Any, Result[Any]]: ...
    @overload
    def send(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        response_type: "TypeForm[T]",
        **options: Unpack[_Options],
    ) -> Coroutine[Any, Any, Result[T]]: ...
    @returns_a_coroutine
    def send(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        version: str = "",
        response_type: Any = None,
        key: str | None = None,
        message_id: str | None = None,
        timeout: float | None = None,
        delay: float | timedelta | None = None,
        at: datetime | None = None,
    ) -> Coroutine[Any, Any, Result[Any]]:
        """Send one message; await it. Trouble in transport is a failed result.

        A failure that nothing looks at fails the invocation, and so does a send that is never awaited.
        """
        tracker = self._tracker or _running_tracker()

        async def deliver() -> Result[Any]:
            send = self._address(topic, message, headers, version, timeout)
            send.response_type = response_type or send.response_type
            if headers and self._routes.formats is not None:
                self._routes.formats.relabel(send.headers, message, send.response_type)
            if key is not None:
                send.key = str(key)
            if message_id is not None:
                send.message_id = str(message_id)
            if delay is not None or at is not None:
                now = self._routes.clock.now()
                send.not_before = due_time(delay, at, now)
                require_holding(send.route, send.topic.id, send.not_before - now)
            return await self._run(send, tracker)

        if tracker is None or tracker.ended:
            return deliver()
        # Another scope's send, or a late one, may itself be waiting for the invocation to commit.
        return tracker.track(topic, deliver, waited_for=tracker is self._tracker and not self._is_late())

    @overload
    def send_blocking(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        response_type: None = None,
        **options: Unpack[_Options],
    ) -> Result[Any]: ...
    @overload
    def send_blocking(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        response_type: "TypeForm[T]",
        **options: Unpack[_Options],
    ) -> Result[T]: ...
    def send_blocking(
        self,
        topic: str | Topic,
        message: Any = None,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Result[Any]:
        """`send` for a plain `def` handler, or any other code on a thread."""
        if on_event_loop():
            raise RuntimeError("send_blocking would stop the event loop. Use `await sender.send(...)` here.")

        # The tracker is not thread-safe, so `send` is called on the loop.
        async def send() -> Result[Any]:
            result: Result[Any] = await self.send(topic, message, headers, **options)
            return result

        return self._scope.wait_for(send())

    async def cancel(self, message_id: str) -> bool:
        """Withdraw a message from the outbox, in this scope's transaction. False if it has left, or is leaving."""
        if not any(route.outbox for route in self._routes.routes):
            raise LookupError("Only a message in the outbox can be cancelled, and no route has outbox=True.")
        if self._is_late():
            raise RuntimeError("The message was not cancelled: the scope of this sender has closed.")
        outbox: OutboxWriter = await self._scope.get(OutboxWriter)
        return await outbox.cancel(self._scope, str(message_id))

    def cancel_blocking(self, message_id: str) -> bool:
        """`cancel` for a plain `def` handler, or any other code on a thread."""
        if on_event_loop():
            raise RuntimeError(
                "cancel_blocking would stop the event loop. Use `await sender.cancel(...)` here."
            )
        return self._scope.wait_for(self.cancel(message_id))

    async def _run(self, send: SendContext, tracker: SendTracker | None) -> Result[Any]:
        try:
            await (self._send_late(send) if self._is_late() else send.route.pipeline(send))
        finally:
            if tracker is not None and _may_have_acted(send):
                tracker.outcome_unknown = True
        result = send.result or Result.unexpected_error("The send pipeline ended without a result.")
        if not result.is_successful and (tracker is None or tracker.ended):
            log.warning(
                "A send was unsuccessful",
                sent_topic=str(send.topic),
                status=result.status,
                reason=result.detail,
            )
        return result

    def _address(
        self,
        topic: str | Topic,
        message: Any,
        headers: Mapping[str, str] | None,
        version: str,
        timeout: float | None,
    ) -> SendContext:
        """A send with its route, its deadline, its declared types and the headers that it inherits."""
        names, scope = self._names, self._scope
        outgoing = Headers.of(headers) if headers else Headers.lowered()
        topic = names.take_version(outgoing, topic)
        if version:
            topic = Topic(topic.id, version)
        route = self._routes.find(topic.id)
        if route is None:
            raise LookupError(
                f"No outbound route for {topic.id!r}. Add app.route_outbound({topic.id!r}, to=...)."
            )
        deadline = time.monotonic() + (route.timeout if timeout is None else timeout)
        if scope.context is not None and scope.context.deadline is not None:
            deadline = min(deadline, scope.context.deadline)
        send = SendContext(topic, message, outgoing, deadline, route, scope, self._serializer, names)
        send.ids = self._routes.ids
        if marked := header_fields(message.__class__):
            send.add_header_fields(marked)
        if declared := self._routes.declared.get(topic):
            send.message_type, send.response_type = declared.message_type, declared.response_type
        if headers and names.traceparent in outgoing:
            send.has_own_trace = True
        # A child scope, or a task that outlives the invocation, has no deadline but is part of the trace.
        if (invocation := scope.context or current_context.get()) is not None:
            if invocation.correlation_id:
                outgoing.setdefault(names.correlation_id, invocation.correlation_id)
            if not send.has_own_trace:
                forward_trace(invocation.headers, outgoing, names)
        return send

    def _is_late(self) -> bool:
        if not self._scope.closed:
            return False
        # A finaliser runs shielded, and its sends still belong to the invocation. A task that it starts
        # inherits the shield and may outlive the invocation, so the tracker is checked too.
        return not is_shielded() or (self._tracker is not None and self._tracker.ended)

    async def _send_late(self, send: SendContext) -> None:
        """For a task that has outlived its scope: send in a scope of its own."""
        if send.route.outbox and not (self._tracker is not None and await self._tracker.committed()):
            raise RuntimeError(
                f"{send.topic} was not sent: the work that it belongs to is not known to be saved."
            )
        async with self._scope.child() as send.scope:
            send.scope.context = self._invocation  # Middleware must still see who is sending.
            await send.route.pipeline(send)


def _may_have_acted(send: SendContext) -> bool:
    """Whether a send that did not succeed may have had an effect that is unsafe to repeat."""
    result = send.result
    if send.route.idempotent or (result is not None and result.is_successful):
        return False
    return send.outcome_unknown or (result is not None and result.status == Status.TIMEOUT)


def _running_tracker() -> SendTracker | None:
    """For the sender of a child scope, or of the host: the tracker of the invocation that is using it."""
    invocation = current_context.get()
    return _tracker_of(invocation) if invocation and invocation.scope.context is invocation else None


def _tracker_of(invocation: Context) -> SendTracker:
    if invocation.sends is None:
        invocation.sends = SendTracker()
    tracker: SendTracker = invocation.sends
    return tracker
