"""Sending to a handler of the same application."""

from types import NoneType
from typing import Any, ClassVar

from benzene import (
    Content,
    Context,
    Headers,
    InvocationFailed,
    PayloadError,
    Result,
    Scope,
    SendContext,
    Serializer,
    StartupError,
)
from benzene.container.hints import class_of
from benzene.context import current_context
from benzene.dispatch.invoker import NO_RESULT
from benzene.dispatch.local import LocalStream
from benzene.dispatch.mapping import MAX_CONTENT_IN_MESSAGE, fits
from benzene.outbound import misfit_reply
from benzene.serialization import revealing_secrets
from benzene_hosting.configuration import Count
from benzene_hosting.host import Host
from benzene_hosting.host.nesting import WAITING, waiting_scopes
from benzene_hosting.parts import CALLER, QUEUED, QueueSettings, Sender


class InProcessSender(Sender, QueueSettings):
    """Runs the topic's handler through the application's pipeline, in a scope of its own.

    On a route with `outbox=True` it is a durable local queue.
    """

    #: How many sends may wait inside one another, which stops handlers that send in a circle.
    max_depth: Count = 16

    transport: ClassVar[str] = "in-process"
    serializes: ClassVar[bool] = False
    local: ClassVar[bool] = True

    def bind(self, host: Host) -> None:
        self._host = host
        handled = host.targets
        routes = [route for route in host.outbound.routes if route.sender is self]
        has_queue_settings = self.concurrency or self.max_attempts or self.dead_letter_on
        if has_queue_settings and not any(route.outbox for route in routes):
            raise StartupError(
                f"{self!r} has concurrency, max_attempts or dead_letter_on, which only a route with outbox=True uses."
            )
        missing = [route.topics for route in routes if not any(route.matches(topic.id) for topic in handled)]
        missing += [
            str(topic)
            for topic in host.outbound.declared
            if host.outbound.find(topic.id) in routes and topic not in handled
        ]
        if missing:
            raise StartupError(
                *(
                    f"{topic} is routed to {self!r}, but has no handler here. Add one, or route it elsewhere."
                    for topic in dict.fromkeys(missing)
                )
            )

    async def send(self, send: SendContext) -> Result[Any]:
        caller = send.scope.context
        waiting = (*_waiting_outside(caller), send.scope)
        if len(waiting) > self.max_depth:
            return Result.unexpected_error(
                f"{send.topic.id!r} would be over {self.max_depth} in-process sends deep. "
                "Do handlers send to each other in a circle?"
            )
        # The bytes exist only if middleware has read or replaced them, and then they are the message.
        context = Context(send.topic, send.body if send.has_body else send.message, Headers(send.headers))
        context.deadline, context.message_id = send.deadline, send.message_id
        context.items.update({CALLER: caller, WAITING: waiting})
        if send.saved_headers is not None:
            context.items[QUEUED] = send
        result = await self._host.run(context)
        if isinstance(result.payload, LocalStream) and class_of(send.response_type) is list:
            result = await _gathered(result)
        elif isinstance(result.payload, Content):
            result = await _for_conversion(result, result.payload, send.response_type)
        send.reply_headers = context.response_headers
        if not result.is_successful:
            send.read_retry_after()
        return _as_asked(send, result, context.target.response_type if context.target else Any)


def _waiting_outside(caller: Context | None) -> tuple[Scope | None, ...]:
    """A child scope has no context of its own, but its invocation waits for it unless that has ended."""
    if caller is None and (running := current_context.get()) is not None and running.closing:
        return ()
    return waiting_scopes(caller)


async def _gathered(result: Result[Any]) -> Result[Any]:
    """A streamed reply as one list, which is how it comes over HTTP."""
    assert result.payload is not None
    try:
        return Result(result.status, True, [item async for item in result.payload])
    except InvocationFailed as failure:
        return failure.result or NO_RESULT


async def _for_conversion(result: Result[Any], content: Content, wanted: Any) -> Result[Any]:
    """Content becomes another type by way of its JSON form, which holds all of its bytes."""
    if wanted in (None, NoneType) or fits(content, wanted):
        return result
    try:
        return Result(result.status, True, content.with_data(await content.read(MAX_CONTENT_IN_MESSAGE)))
    except OverflowError as error:
        return Result.unexpected_error(f"{error} Ask for the reply as Content.")


def _as_asked(send: SendContext, result: Result[Any], declared: Any) -> Result[Any]:
    payload, wanted = result.payload, send.response_type
    if payload is None or wanted is None or isinstance(payload, LocalStream) or fits(payload, wanted):
        return result
    try:
        converted = None if wanted is NoneType else _convert(send.serializer, payload, declared, wanted)
    except PayloadError as error:
        return misfit_reply(error)
    return Result(result.status, True, converted)


def _convert(serializer: Serializer, payload: Any, declared: Any, wanted: Any) -> Any:
    try:
        return serializer.convert(payload, wanted)
    except (TypeError, ValueError):  # Such as an ORM's row, which has a form only as the handler's own type.
        with revealing_secrets():
            return serializer.deserialize(serializer.serialize(payload, declared), wanted)
