"""The middleware that finds a message's handler and calls it."""

import asyncio
import inspect
from collections.abc import Sequence
from typing import Any

from benzene.container.hints import name_of
from benzene.context import Context
from benzene.dispatch.casts import Cast
from benzene.dispatch.handlers import Handler
from benzene.dispatch.mapping import PayloadMapper
from benzene.dispatch.pipeline import Next
from benzene.dispatch.versions import Target
from benzene.errors import PayloadError
from benzene.logs import log
from benzene.results import Result

_ACCEPTED: Result[Any] = Result.accepted()
#: The member of the body that travels in place of a stored one.
_CLAIM_CHECK = b'"_benzeneClaimCheck"'


class MessageRouter:
    """Calls the handler of a message's topic and version. It ends every pipeline.

    It has no state, so a subclass can take its own dependencies and override `handle` alone.
    """

    async def handle(self, context: Context, next: Next) -> None:
        invoker = context.invoker
        target: Target | None = invoker.select(context)
        may_dispatch = context.may_dispatch
        if may_dispatch and target is not context.authorized_target and not await may_dispatch(context):
            return
        context.target = target
        if target is None:
            context.result = _refuse(context)
            return
        handler, scope = target.handler, context.scope
        earlier_sends = () if context.sends is None else set(context.sends.open)
        try:
            if target.reads_whole:
                if type(context.body) is bytes and context.body.find(_CLAIM_CHECK) >= 0:
                    _refuse_claim_check(context)
                request = invoker.mapper.read(context, context.body, target.read_type)
            else:
                request = _read_otherwise(invoker.mapper, context, target)
            if target.upcasts:
                if target.wire_validation is not None:
                    request = await target.wire_validation.check(context, request)
                request = await _cast(request, target.upcasts)
            if target.validation is not None:
                request = await target.validation.check(context, request)
            arguments = (request,) if handler.takes_request else ()
            component = handler.component
            if handler.blocking:
                await invoker.acquire_thread(context)
                result = await component.run_on_thread(scope, *arguments)
            else:
                result = component.function_of(await scope.get(component.key))(*arguments)
                if component.is_async:
                    result = await result
            if not isinstance(result, Result):
                result = await _as_result(context, handler, result)
            if target.downcasts and result.is_successful and result.payload is not None:
                result = Result(result.status, True, await _cast(result.payload, target.downcasts))
            context.result = context.handled = result
            # Middleware must see a failed send as the handler's failure. A stream has yet to run.
            if context.sends is not None and target.response_item is None:
                await asyncio.sleep(0)  # A task that the handler has made may be about to send.
                await invoker.settle_sends(context, context.sends, earlier_sends)
        except PayloadError as error:
            # Its traceback leads back to the context, a cycle that would leave the request to the collector.
            context.error, context.result = error.with_traceback(None), error.result
        except Exception as error:
            invoker.record_exception(context, error)


def _refuse(context: Context) -> Result[Any]:
    topic, invoker = context.topic, context.invoker
    if not topic.id:
        return Result.validation_error(
            f"The message has no topic. Name one in the envelope or the {invoker.names.topic!r} header."
        )
    known = topic.id in invoker.runtime.targets.versions
    barred = known and invoker.reaches is not None and not invoker.reaches(topic.id)
    context.unmatched = barred or not known
    if barred:
        invoker.report_barred(topic.id)
    version = f" at version {topic.version[:100]!r}" if topic.version else ""
    return Result.not_found(f"No handler for the topic {topic.id[:200]!r}{version}.")


def _refuse_claim_check(context: Context) -> None:
    """A type whose fields all have defaults would accept the placeholder body, and the message would be lost."""
    if context.invoker.names.claim_check in context.headers:
        raise LookupError("The body is a claim check that nothing has fetched. Add app.use(ClaimCheck(...)).")


def _read_otherwise(mapper: PayloadMapper, context: Context, target: Target) -> Any:
    if target.request_item is not None:
        return mapper.read_stream(context, context.body, target.request_item)
    if target.batch_type is not None:
        context.body = mapper.read(context, context.body, target.batch_type)
        return context
    return None


async def _cast(payload: Any, casts: Sequence[Cast]) -> Any:
    for cast in casts:
        payload = cast.function(payload)
        if inspect.isawaitable(payload):
            payload = await payload
    return payload


async def _as_result(context: Context, handler: Handler, returned: Any) -> Result[Any]:
    if inspect.iscoroutine(returned):  # A plain wrapper has hidden an `async def`.
        returned = await returned
    if isinstance(returned, Result):
        return returned
    if returned is None and handler.returns_none:
        return _ACCEPTED
    if handler.component.is_generator:
        return Result.ok(returned)
    log.error("The handler did not return a Result", returned=name_of(type(returned)))
    return Result.unexpected_error(f"The handler returned no result. Reference: {context.invocation_id}")
