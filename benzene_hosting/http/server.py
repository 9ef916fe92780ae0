"""Runs uvicorn inside the host's event loop, under the host's signals and drain."""

import asyncio
import contextlib
import logging
import math
import socket
from collections.abc import Callable, Generator
from functools import partial

import uvicorn

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.host import Host
from benzene_hosting.host.sockets import BACKLOG, listen
from benzene_hosting.http.connections import Connection, Connections
from benzene_hosting.http.server_options import tls_context, uvicorn_arguments
from benzene_hosting.http.service import HttpService
from benzene_hosting.http.settings import HttpSettings, listening_url


class _Uvicorn(uvicorn.Server):
    """A uvicorn server with no socket of its own. It updates the `date` header, and drains connections."""

    def __init__(self, config: uvicorn.Config, on_shutdown: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_shutdown = on_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_shutdown()
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield


class Server:
    def __init__(self, host: Host, http: HttpSettings, service: HttpService) -> None:
        self._service = service
        self._host = host
        self._http = http
        self._arguments = uvicorn_arguments(http)

    async def start(self) -> None:
        http, tls = self._http, tls_context(self._http)
        address = http.host or self._host.settings.address
        sock = self._listen(address)
        self._connections = Connections(http, self._service)
        config = uvicorn.Config(self._connections.serve, **self._arguments)
        await self._start_uvicorn(config)
        protocol: Callable[..., asyncio.Protocol] = config.http_protocol_class
        make_protocol = partial(protocol, config=config, server_state=self._server.server_state)
        self._listener = await asyncio.get_running_loop().create_server(
            partial(Connection, self._connections, make_protocol),
            sock=sock,
            backlog=BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=http.stall_timeout if tls else None,
        )
        self._closing_overdue = asyncio.create_task(self._connections.close_overdue())
        log.info("Listening", url=listening_url(http, self._host))

    def _listen(self, address: str) -> socket.socket:
        http = self._http
        sock = listen(address, http.port, f"{http.section}:port", self._host.settings.reuse_port)
        http.port = sock.getsockname()[1]
        # Only the kernel can tell a slow reader from a stalled one: its buffers hide megabytes of progress.
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):
            sock.setsockopt(socket.IPPROTO_TCP, option, math.ceil(http.stall_timeout * 1000))
        return sock

    async def _start_uvicorn(self, config: uvicorn.Config) -> None:
        logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
        self._server = _Uvicorn(config, self._connections.drain)
        self._task = asyncio.create_task(self._server.serve(sockets=[]))
        while not self._server.started:
            if (await asyncio.wait([self._task], timeout=0.005))[0]:
                raise StartupError("uvicorn did not start.") from self._task.exception()
        self._task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not self._server.should_exit:
            self._host.crashed(repr(self._http))

    async def stop(self, grace: float) -> None:
        self._listener.close()
        self._server.config.timeout_graceful_shutdown = grace  # type: ignore[assignment]
        self._server.should_exit = True
        try:
            await self._task
            # uvicorn cancels what is late without waiting for it, but scopes must close before singletons.
            if late := list(self._server.server_state.tasks):
                await asyncio.wait(late, timeout=self._host.settings.close_timeout)
        finally:
            self._closing_overdue.cancel()
            for connection in list(self._connections.open):
                connection.transport.abort()
