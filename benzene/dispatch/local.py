"""In-process invocation: objects go in and come out as they are."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self

from benzene.content import Content, gather_chunks
from benzene.context import Context
from benzene.dispatch.invoker import NO_RESULT, Invoker
from benzene.dispatch.mapping import MAX_GATHERED_CONTENT, PayloadMapper
from benzene.errors import InvocationFailed
from benzene.results import Result


class LocalMapper(PayloadMapper):
    def write(self, context: Context, payload: Any, declared: Any) -> Any:
        return payload

    async def write_stream(self, context: Context, items: AsyncIterator[Any], item: Any) -> None:
        if stream := context.items.get(LocalStream):
            await stream.feed(items)
        else:  # Nothing announced a stream, so the caller is waiting for the invocation to end.
            await super().write_stream(context, items, item)
            assert context.result is not None
            context.result = Result(context.result.status, True, _replay(context.response_body))

    async def write_content(self, context: Context, content: Content) -> None:
        """Open a file now: the caller reads it after the scope has closed, which may delete it."""
        assert context.result is not None
        if (held := await content.open()) is not context.result.payload:
            context.result = Result(context.result.status, True, held)

    async def write_chunks(self, context: Context, chunks: AsyncIterator[bytes], content: Content) -> None:
        await self.write_content(
            context, content.with_data(await gather_chunks(chunks, MAX_GATHERED_CONTENT))
        )


async def _replay(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


class LocalStream:
    """A response stream whose invocation stays open until it is exhausted or closed.

    A failure in mid-stream, or while the scope closes, raises `InvocationFailed` from the iteration.
    """

    def __init__(self, invocation: asyncio.Future[None], feeder: "_Feeder", context: Context) -> None:
        self._invocation = invocation
        self._feeder = feeder
        self._context = context
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._ended:
            raise StopAsyncIteration
        item = asyncio.get_running_loop().create_future()
        self._feeder.wanted.put_nowait(item)
        try:
            await asyncio.wait([item, self._invocation], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.aclose()
            raise
        if item.done():
            return item.result()
        self._ended = True
        result = self._context.result
        if result is None or not result.is_successful:
            raise InvocationFailed(result)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop early. The invocation is cancelled, so its scope rolls back."""
        self._ended = True
        self._invocation.cancel()
        await asyncio.wait([self._invocation])

    def __del__(self) -> None:
        # After `break`, nobody calls aclose.
        if not self._invocation.done() and not (loop := self._invocation.get_loop()).is_closed():
            loop.call_soon_threadsafe(self._invocation.cancel)


class _Feeder:
    def __init__(self) -> None:
        self.began = asyncio.get_running_loop().create_future()
        self.wanted: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()

    async def feed(self, items: AsyncIterator[Any]) -> None:
        self.began.set_result(None)
        wanted = await self.wanted.get()
        async for item in items:
            wanted.set_result(item)
            wanted = await self.wanted.get()


async def invoke_locally(
    invoker: Invoker, context: Context, running: set[asyncio.Future[None]]
) -> Result[Any]:
    """Invoke through an invoker with a `LocalMapper`. Open streams are kept in `running`."""
    context.invoker = invoker
    if not invoker.streams(context):
        await invoker.invoke(context)
        return context.result or NO_RESULT
    feeder = context.items[LocalStream] = _Feeder()
    invocation = asyncio.ensure_future(invoker.invoke(context))
    running.add(invocation)
    invocation.add_done_callback(running.discard)
    stream = LocalStream(invocation, feeder, context)
    try:
        await asyncio.wait([feeder.began, invocation], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        await stream.aclose()
        raise
    result = context.result or NO_RESULT
    return Result(result.status, True, stream) if feeder.began.done() and result.is_successful else result
