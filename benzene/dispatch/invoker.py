"""One invocation from start to end: scope, pipeline, response, closing, callbacks. Every binding uses it."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from types import NoneType
from typing import Any

from benzene.container import ServiceScope
from benzene.container.hints import class_of
from benzene.container.shield import uninterrupted
from benzene.content import Content
from benzene.context import Context, current_context
from benzene.dispatch.exceptions import record_exception
from benzene.dispatch.mapping import PayloadMapper, is_stream
from benzene.dispatch.pipeline import Pipeline
from benzene.dispatch.runtime import Runtime
from benzene.dispatch.send_tracker import SendTracker
from benzene.dispatch.versions import Target
from benzene.errors import InvocationFailed, PayloadError
from benzene.logs import log
from benzene.results import Result
from benzene.scope import Scope
from benzene.timers import TimeLimit
from benzene.topics import Topic

NO_RESULT: Result[Any] = Result.unexpected_error("The pipeline ended without a result.")
TIMED_OUT: Result[Any] = Result.timeout("The invocation did not end before its deadline.")


class Invoker:
    """Runs invocations for one mount. `await invoke(context)` raises nothing but a cancellation."""

    def __init__(
        self,
        runtime: Runtime,
        mapper: PayloadMapper,
        inside: Pipeline,
        outside: Pipeline,
        reaches: Callable[[str], object] | None = None,
        barred_hint: str | None = None,
        mounts: Sequence[Any] = (),
    ) -> None:
        #: The mounts that its messages come through; none in process.
        self.mounts = mounts
        self.caller_waits = all(mount.replies for mount in mounts)
        self.runtime = runtime
        self.names = runtime.names
        self.mapper = mapper
        #: Whether a topic id can be reached here; `None` if all can.
        self.reaches = reaches
        self._barred_hint = barred_hint
        self._reported: set[str] = set()
        self._container = runtime.container
        self._uses_threads = any(each.needs_thread for each in runtime.targets.every)
        self._pipeline = inside.around_last(runtime.router.handle)
        self._outside = outside.around(self._attempt_again)
        self.invoke = self._run_outside if outside.components else self._attempt

    def select(self, context: Context) -> Target | None:
        """What would serve this message, on the mounts that it came through."""
        selection = context.selection
        # A selector may answer differently each time, and the handler that runs must be the one that was guarded.
        if selection[1] is not context.topic or selection[0] is not self:
            found = context.fixed_target or self._find(context.topic)
            selection = context.selection = (self, context.topic, found)
        target: Target | None = selection[2]
        return target

    def streams(self, context: Context) -> bool:
        """Before the invocation: whether its response will be a stream."""
        try:
            target = self.select(context)
        except Exception:  # The selector raises again inside the invocation, where the error is mapped.
            return False
        return target is not None and target.response_item is not None

    def _find(self, topic: Topic) -> Target | None:
        if self.reaches is not None and not self.reaches(topic.id):
            return None
        return self.runtime.targets.select(topic, self.runtime.version_selector)

    def record_exception(self, context: Context, error: BaseException) -> None:
        """Make `error` the outcome of the invocation."""
        record_exception(self.runtime.exception_mapper, context, error)

    async def _attempt(self, context: Context) -> None:
        context.invoker = self
        scope = context.scope = ServiceScope(self._container, context)
        token = current_context.set(context)
        interruption: BaseException | None = None
        try:
            try:
                # Reserve the thread before middleware runs: it may open a connection that must stay on it.
                if self._uses_threads and (target := self.select(context)) and target.needs_thread:
                    await self.acquire_thread(context)
                await self._pipeline(context)
                if (streaming := self._write(context)) is not None:
                    await streaming
                if context.sends is not None:
                    await self.settle_sends(context, context.sends)
            except BaseException as error:
                interruption = self._fail(context, error)
            context.closing = True
            scope.closed = True
            if scope.finalisers or scope.thread or context._callbacks:
                await uninterrupted(self._finish(context, scope))
        finally:
            if context.sends is not None:
                _end_sends(context, context.sends)
            current_context.reset(token)
            # Without this cycle, reference counting frees the invocation's objects at once.
            scope.context = None
            scope.cache.clear()
        if interruption is not None:
            raise interruption

    async def _attempt_again(self, context: Context) -> None:
        """The `next` of middleware outside the scope, which may call it more than once."""
        context.result = context.handled = context.error = context.response_body = context.target = None
        context.closing = context.unmatched = False
        outer, context._callbacks = context._callbacks, ()  # Outer callbacks run after the last attempt.
        try:
            await self._attempt(context)
        finally:
            context._callbacks = outer
        context.written = context.result

    async def _run_outside(self, context: Context) -> None:
        context.invoker = self
        context.scope = self._container.root
        token = current_context.set(context)
        interruption: BaseException | None = None
        try:
            try:
                await self._outside(context)
                if context.result is not context.written and (streaming := self._write(context)) is not None:
                    await streaming
            except BaseException as error:
                interruption = self._fail(context, error)
            if context._callbacks:
                await uninterrupted(self._complete(context))
        finally:
            current_context.reset(token)
        if interruption is not None:
            raise interruption

    def _write(self, context: Context) -> Awaitable[None] | None:
        """Serialize a successful payload. For a stream, return the work of delivering it."""
        result, target = context.result, context.target
        if result is None or not result.is_successful or (payload := result.payload) is None:
            context.response_body = None
            return None
        if isinstance(payload, Content):
            return self.write_content(context, payload)
        if target is not None and result is context.handled and target.response_item is None:
            declared = target.response_type
            if declared is not Any:
                if declared is not NoneType:
                    context.response_body = self.mapper.write(context, payload, declared)
                return None
        target = target or self.select(context)
        if is_stream(payload):
            item = (target and target.response_item) or Any
            return self._stream(context, payload, self.mapper.write_stream, item)
        # Middleware's own payload is written as the handler's type only if it is one.
        cls = target and class_of(target.response_type)
        declared = target.response_type if target and cls and cls in type(payload).__mro__ else Any
        context.response_body = self.mapper.write(context, payload, declared)
        return None

    async def write_content(self, context: Context, content: Content) -> None:
        if content.stream is None:
            return await self.mapper.write_content(context, content)
        async with aclosing(content):  # Its stream may hold a connection, even if nothing reads it.
            await self._stream(context, content.chunks(), self.mapper.write_chunks, content)

    async def _stream(
        self, context: Context, payload: AsyncIterable[Any], write: Callable[..., Awaitable[None]], of: Any
    ) -> None:
        context.streamed = True
        if context.cancelled:
            raise _Abandoned
        limit = asyncio.timeout(context.time_left)
        try:
            async with limit, aclosing(_paced(payload)) as items:  # type: ignore[type-var]
                await write(context, items, of)
        except PayloadError as error:  # A later item of the request stream was unreadable.
            context.error, context.result = error, error.result
        except TimeoutError:
            if not limit.expired():
                raise
            context.result = TIMED_OUT

    def _fail(self, context: Context, error: BaseException) -> BaseException | None:
        """Record an exception. Return it if it must still be raised once everything is closed."""
        task = asyncio.current_task()
        cancelled = isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling()
        if cancelled or isinstance(error, KeyboardInterrupt | GeneratorExit | _Abandoned):
            context.cancelled = True
            late = (left := context.time_left) is not None and left <= 0
            context.result = (
                TIMED_OUT if late else Result.service_unavailable("The invocation was cancelled.")
            )
            return None if isinstance(error, _Abandoned) else error
        self.record_exception(context, error)
        return None

    async def _finish(self, context: Context, scope: ServiceScope) -> None:
        result, failure = context.result, None
        if result is None or not result.is_successful:
            failure = InvocationFailed(result)
            failure.__cause__ = context.error
            # Closing waits for the thread, whose late send may be waiting on `decide`.
            if context.sends is not None:
                context.sends.decide(False)
        if error := await scope.close(failure):
            self.record_exception(context, error)
        elif failure is None and context.sends is not None:  # A finaliser may have sent.
            await self.settle_sends(context, context.sends)
        if context._callbacks:
            await self._complete(context)

    async def settle_sends(
        self, context: Context, sends: SendTracker, ignoring: Collection[Any] = ()
    ) -> None:
        """Wait for the running sends, and turn a success into a failure if one went wrong unnoticed."""
        # Read the result before settling: if the handler returned a send's failure, that marks it as noticed.
        succeeded = context.result is not None and context.result.is_successful
        if error := await sends.settle(ignoring):
            if succeeded:
                self.record_exception(context, error)
            else:
                log.warning("A send was unsuccessful", reason=str(error))

    @asynccontextmanager
    async def scope_outside_pipeline(self, context: Context) -> AsyncIterator[Scope]:
        """A scope for work outside the pipeline. An unnoticed failed send raises, and callbacks still run."""
        scope = context.scope = self._container.scope()
        scope.context, context.result = context, None
        try:
            async with scope:
                yield scope
                await _raise_for_sends(context)
            await _raise_for_sends(context)  # A finaliser may have sent.
            context.result = Result.ok()
        finally:
            scope.context = None
            await self._conclude(context)

    async def _conclude(self, context: Context) -> None:
        """For work outside the pipeline, once its scope has closed: run its callbacks, and end its sends."""
        try:
            if context._callbacks:
                await uninterrupted(self._complete(context))
        finally:
            if context.sends is not None:
                _end_sends(context, context.sends)

    async def _complete(self, context: Context) -> None:
        callbacks, context._callbacks = context._callbacks, ()
        for callback in reversed(callbacks):
            try:
                if (pending := callback(context.result)) is not None and inspect.isawaitable(pending):
                    with TimeLimit(self._container.close_timeout):
                        await pending
            except (Exception, asyncio.CancelledError) as error:
                log.error("An on_completed callback failed", exc_info=error)

    async def acquire_thread(self, context: Context) -> None:
        if context.scope.thread is not None:
            return
        may_refuse = self.caller_waits and bool(self.mounts)  # An in-process caller is never refused.
        context.scope.thread = await self._container.threads.acquire(not context.nested, may_refuse)

    def report_barred(self, topic: str) -> None:
        if self._barred_hint and topic not in self._reported:
            self._reported.add(topic)
            log.warning(f"A registered topic was answered not-found. To open it, {self._barred_hint}.")


async def _raise_for_sends(context: Context) -> None:
    if context.sends is not None and (error := await context.sends.settle()):
        raise error


def _end_sends(context: Context, sends: SendTracker) -> None:
    context.sends, result = None, context.result or NO_RESULT
    if sends.outcome_unknown and not result.is_successful:
        context.result = result.with_outcome_unknown()
    if error := sends.end(result.is_successful):
        log.warning("A send was unsuccessful", reason=str(error))


class _Abandoned(Exception):
    """The caller left before its stream began."""


async def _paced(payload: AsyncIterable[Any]) -> AsyncIterator[Any]:
    items = aiter(payload)
    try:
        count = 0
        async for item in items:
            yield item
            count += 1
            # A stream that never waits would starve the loop, and never learn that its caller has left.
            if not count % 128:
                await asyncio.sleep(0)
    finally:
        if close := getattr(items, "aclose", None):
            await close()
