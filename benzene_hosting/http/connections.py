"""Stands between a socket and uvicorn, which bounds neither what a client sends nor how long it takes."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, cast

from benzene import Result
from benzene_hosting.http.asgi import AsgiScope, Receive, Refusal, Send
from benzene_hosting.http.framing import RequestSplitter
from benzene_hosting.http.service import HttpService
from benzene_hosting.http.settings import HttpSettings

#: The key by which a request's `state` leads to its connection.
_CONNECTION = "benzene_connection"
_STALLED = Result.timeout("The request did not arrive in time.")


@dataclass
class Connections:
    """The connections of one listening socket."""

    http: HttpSettings
    service: HttpService
    open: set["Connection"] = field(default_factory=set)
    accepting: bool = True

    async def serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        """The application that uvicorn runs. If it raises, uvicorn closes the connection."""
        connection: Connection = scope["state"].pop(_CONNECTION)
        connection.answering = True
        await self.service(scope, receive, send)
        connection.answered()

    def drain(self) -> None:
        """Close the connections with no request to answer. uvicorn closes the others as it answers them."""
        self.accepting = False
        for connection in list(self.open):
            connection.close_unless_busy()

    async def close_overdue(self) -> None:
        """One timer for all connections saves one for each request. Time that the loop was blocked does not count."""
        interval = min(1, self.http.stall_timeout / 4, self.http.keep_alive / 4)
        while True:
            await asyncio.sleep(interval)
            for connection in list(self.open):
                connection.age(interval)


class _Transport:
    """A transport as uvicorn sees it. When reading resumes, and how it closes, are for `Connection` to decide."""

    def __init__(
        self, transport: asyncio.Transport, resume_reading: Callable[[], None], close: Callable[[], None]
    ) -> None:
        self._transport, self._close = transport, close
        self.resume_reading = resume_reading
        self.write, self.is_closing = transport.write, transport.is_closing  # Each request calls these.

    def close(self) -> None:
        self.write, self.is_closing = lambda data: None, lambda: True  # The socket may stay open a while.
        self._close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(asyncio.Protocol):
    """Gives uvicorn's protocol one request at a time. `make_protocol` is given the ASGI `state` as `app_state`."""

    transport: asyncio.Transport

    def __init__(self, connections: Connections, make_protocol: Callable[..., asyncio.Protocol]) -> None:
        self._connections = connections
        self._http = connections.http
        self._protocol = make_protocol(app_state={_CONNECTION: self})
        self._requests = RequestSplitter(self._http.max_header_size)
        # A request that reading was resumed for would otherwise inherit the variables of the one before.
        self._context = copy_context()
        #: Whether uvicorn has a request that has not been answered, and whether its task has begun.
        self._busy = self.answering = False
        #: Whether the last request is whole, with no byte after it.
        self._idle = False
        #: Whether the last response has been sent, and what still arrives is dropped.
        self._lingering = False
        self._waited = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(
            cast(asyncio.Transport, _Transport(self.transport, self._resume_reading, self._close_gently))
        )
        self._connections.open.add(self)
        if not self._connections.accepting:  # Its TLS handshake began before the drain did.
            self._close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.discard(self)
        self._requests.held = b""
        self._protocol.connection_lost(None)  # Given an error, it would leave its keep-alive timer set.
        self._protocol = asyncio.Protocol()  # The two refer to each other, and would wait for the collector.

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._lingering:
            return
        if self._idle:
            self._idle, self._waited = False, 0
        self._requests.held += data
        self._pass_on()

    def answered(self) -> None:
        self._busy = self.answering = False
        self._waited = 0
        if self._requests.held:
            asyncio.get_running_loop().call_soon(self._take_next)

    def _take_next(self) -> None:
        if not (self._busy or self.transport.is_closing()):
            self.transport.resume_reading()
            self._pass_on()

    def _resume_reading(self) -> None:
        """uvicorn resumes reading after each large body, even if pipelined requests are still waiting."""
        if not self._is_backed_up():
            self.transport.resume_reading()

    def _is_backed_up(self) -> bool:
        """A little is read ahead of the running request, because only reading shows that a client has left."""
        return not self._requests.in_body and len(self._requests.held) >= self._http.max_header_size

    def _pass_on(self) -> None:
        requests = self._requests
        try:
            while requests.held and not self.transport.is_closing():
                if requests.in_body:
                    part = requests.take_body()
                elif not self._busy:
                    part = requests.take_head()
                    self._busy = bool(part)
                    if requests.in_body:  # Each hand-over costs as much as parsing a small body.
                        part += requests.take_body()
                else:
                    if self._is_backed_up():
                        self.transport.pause_reading()
                    return
                if not part:
                    return
                self._idle, self._waited = not (requests.held or requests.in_body), 0
                self._context.run(self._protocol.data_received, part)
        except Refusal as refusal:
            self._refuse(refusal)

    def age(self, seconds: float) -> None:
        """Close a connection that has waited too long for a request. During one, `BodyReader` has the timeout."""
        if (self.answering and not self._lingering) or self.transport.is_closing():
            return
        self._waited += seconds
        if self._waited < (self._http.keep_alive if self._idle else self._http.stall_timeout):
            return
        if self._requests.held and not self._requests.in_body:
            self._refuse(Refusal(408, _STALLED))
        else:
            self._close()

    def close_unless_busy(self) -> None:
        if not (self._busy or self.transport.is_closing()):
            self._close()

    def _close_gently(self) -> None:
        """Closing on a client that is still sending resets the connection, and it may never read its answer."""
        transport = self.transport
        if self._lingering or transport.is_closing():
            return
        if not self._requests.in_body:
            self._close()
        elif transport.can_write_eof():
            self._lingering, self._busy, self._waited, self._requests.held = True, False, 0, b""
            transport.resume_reading()
            with suppress(OSError):  # The client has gone, which the next read will show.
                transport.write_eof()
        else:
            transport.close()  # TLS waits for the client by itself.

    def _close(self) -> None:
        transport = self.transport
        if transport.get_extra_info("sslcontext") and not transport.get_write_buffer_size():
            # TLS would wait 30 s for the client to close too, and then drop whatever is unsent. A client with
            # the connection in a pool never closes, and a slow reader needs longer.
            with suppress(OSError), transport.get_extra_info("socket").dup() as sock:
                sock.shutdown(socket.SHUT_RD)
        transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        code, headers, body = self._connections.service.responder.refuse(refusal, as_error=True)
        headers += [(b"content-length", b"%d" % len(body)), (b"connection", b"close")]
        lines = [
            b"HTTP/1.1 %d %s" % (code, HTTPStatus(refusal.code).phrase.encode()),
            *map(b": ".join, headers),
        ]
        self.transport.write(b"\r\n".join([*lines, b"", body]))
        self._close()
