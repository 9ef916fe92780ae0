"""Serves one client, the process's parent, on stdin and stdout."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Self

import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from benzene import Headers
from benzene.logs import log
from benzene_hosting.host import Host
from benzene_hosting.mcp.calls import Invokers, ToolCall
from benzene_hosting.mcp.messages import fault_of, take_arguments
from benzene_hosting.mcp.protocol import make_server
from benzene_hosting.mcp.settings import McpSettings
from benzene_hosting.mcp.tools import Catalog, Tool

_READ_AHEAD = 16
#: How long a client has to take its last replies once the calls have ended.
_LAST_REPLIES = 1


class Stdio:
    def __init__(self, host: Host, mount: McpSettings, catalog: Catalog, invokers: Invokers) -> None:
        self._host = host
        self._mount = mount
        self._running: dict[asyncio.Task[Any], ToolCall] = {}
        self._invokers = invokers
        self._headers = Headers.of(mount.stdio_headers)
        self._server = make_server(host, catalog, mount.instructions, self._begin)
        #: Empty bytes end the input, and `None` stands for a line that was too long.
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._room = threading.Semaphore(_READ_AHEAD)
        self._has_client = False

    async def start(self) -> None:
        # The SDK's own reader cannot be interrupted, so SIGTERM would wait for the client's next line.
        source = os.dup(0)
        # A handler, or its child, must not read the client's messages.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._read, args=(source, loop), name="benzene-mcp-stdin", daemon=True
        ).start()
        self._task = asyncio.create_task(self._serve(_Output()))

    async def stop(self, grace: float) -> None:
        self._lines.put_nowait(b"")
        await asyncio.wait([self._task, *self._running], timeout=grace)
        for call in self._running.values():
            call.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=self._host.settings.close_timeout)
        await asyncio.wait([self._task], timeout=_LAST_REPLIES)
        self._task.cancel()

    def _read(self, source: int, loop: asyncio.AbstractEventLoop) -> None:
        limit = self._mount.stdio_max_message_size
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with contextlib.suppress(OSError), open(source, "rb") as stream:
                while self._room.acquire() and (line := stream.readline(limit + 1)):
                    fits = len(line) <= limit or line.endswith(b"\n")
                    while not fits and line and not line.endswith(b"\n"):
                        line = stream.readline(limit)
                    loop.call_soon_threadsafe(self._lines.put_nowait, line if fits else None)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    async def _incoming(self) -> AsyncIterator[str]:
        while (line := await self._lines.get()) != b"":
            self._room.release()
            if line is None:
                limit = self._mount.stdio_max_message_size
                await self._refuse(types.INVALID_REQUEST, f"The message is over the limit of {limit} bytes.")
            elif not line.isspace():
                method, line, _ = take_arguments(line, seal=True)
                self._has_client |= method is not None
                if method is None and (fault := fault_of(line)):
                    await self._refuse(*fault)  # The SDK would say nothing.
                else:
                    yield line.decode(errors="replace")
        self._leave()

    async def _refuse(self, code: int, message: str) -> None:
        error = types.JSONRPCError(jsonrpc="2.0", id=None, error=types.ErrorData(code=code, message=message))
        await self._replies.send(SessionMessage(error))

    def _leave(self) -> None:
        """A client ends its server by closing stdin. The end of an input that had no message is ignored."""
        if self._has_client:
            self._host.stopping.set()

    async def _serve(self, output: "_Output") -> None:
        try:
            async with stdio_server(self._incoming(), output) as (requests, self._replies):  # type: ignore[arg-type]
                streams: Any = _Streams(requests, self._replies)
                try:
                    await self._server.run(streams, streams, self._server.create_initialization_options())
                finally:
                    await self._replies.aclose()
        except* ConnectionError:
            self._leave()
        except* Exception as error:
            log.error("MCP on stdio failed", exc_info=error)
            self._host.crashed(repr(self._mount))

    def _begin(self, tool: Tool, arguments: bytes, trace: dict[str, str], request: None) -> ToolCall:
        call = ToolCall(tool, arguments, self._invokers, self._headers | trace, None)
        self._running[call.task] = call
        call.task.add_done_callback(self._running.pop)
        return call


class _Output:
    """Takes stdout, and sends what is printed to stderr.

    The SDK's own writer would keep the process alive for as long as a client did not read.
    """

    def __init__(self) -> None:
        self._descriptor = os.dup(1)
        os.dup2(2, 1)
        self._pending: SimpleQueue[tuple[memoryview, Future[None]]] = SimpleQueue()
        threading.Thread(target=self._write_all, name="benzene-mcp-stdout", daemon=True).start()

    async def write(self, text: str) -> None:
        written: Future[None] = Future()
        written.set_running_or_notify_cancel()
        self._pending.put((memoryview(text.encode()), written))
        await asyncio.wrap_future(written)

    async def flush(self) -> None:
        """Nothing is buffered."""

    def _write_all(self) -> None:
        while True:
            data, written = self._pending.get()
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                written.set_exception(error)
            else:
                written.set_result(None)


class _Streams:
    """Both streams. The input ends only once every request is answered, as the SDK drops what is left."""

    def __init__(self, requests: Any, replies: Any) -> None:
        self._requests = requests
        self._replies = replies
        self._unanswered = 0
        self._answered = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (item := await anext(self._requests, None)) is None:
            while self._unanswered > 0:
                self._answered.clear()
                await self._answered.wait()
            raise StopAsyncIteration
        if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCRequest):
            self._unanswered += 1
            item.metadata = ServerMessageMetadata(on_request_unanswered=self._count_answer)
        return item

    async def send(self, item: SessionMessage) -> None:
        await self._replies.send(item)
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            await self._count_answer()

    async def _count_answer(self) -> None:
        self._unanswered -= 1
        self._answered.set()

    async def aclose(self) -> None:
        """The streams are their owner's to close."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *outcome: object) -> None:
        pass
