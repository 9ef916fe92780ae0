"""Benzene's own server, and a client that writes and reads its bytes."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple

import pytest
import uvicorn

from benzene import Context, Result, message
from benzene_hosting import HostBuilder
from benzene_hosting.http import Http, http_endpoint
from tests.support import startup

on_linux = pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs TCP_USER_TIMEOUT")


@message("echo")
@http_endpoint("GET", "/echo")
@http_endpoint("POST", "/echo")
async def echo(request: bytes, context: Context) -> Result[dict]:
    scope = context.native
    told = {"client": scope["client"][0], "scheme": scope["scheme"], "root": scope["root_path"]}
    return Result.ok({**told, "body": request.decode("latin-1"), "headers": dict(context.headers)})


@message("count")
@http_endpoint("POST", "/count")
async def count(request: AsyncIterator[int]) -> Result[int]:
    return Result.ok(len([each async for each in request]))


class Held:
    """A route that waits to be let go, and an endless stream. Each says when it has ended."""

    def __init__(self):
        self.began, self.go, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

        @message("wait")
        @http_endpoint("GET", "/wait")
        async def wait() -> Result[str]:
            self.began.set()
            try:
                await self.go.wait()
            finally:
                self.ended.set()
            return Result.ok("done")

        @message("export")
        @http_endpoint("GET", "/export")
        async def export() -> AsyncIterator[str]:
            self.began.set()
            try:
                while True:
                    yield "x" * 65536
            finally:
                self.ended.set()

        self.handlers = wait, export


def build(*handlers, services=None, config=None, **settings):
    http = Http(host="127.0.0.1", port=0, **settings)
    application = startup(lambda app: app.add_handlers(echo, count, *handlers).mount(http), services)
    return HostBuilder(application).with_config(config or {}).build("server")


@asynccontextmanager
async def listening(*handlers, **options):
    """The port of a service with `/echo`, `/count` and these handlers."""
    async with build(*handlers, **options) as host, asyncio.timeout(60):
        yield host.mounts[0].port


@asynccontextmanager
async def under_uvicorn(app, **options):
    """The port of a uvicorn that Benzene did not start."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
    sock = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(server.serve([sock]))
    try:
        yield sock.getsockname()[1]
    finally:
        server.should_exit = True
        await serving


def head(*headers, method="GET", path="/echo"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "host: localhost", *headers, "", ""]).encode()


def post(body, *headers, path="/echo"):
    return head(f"content-length: {len(body)}", *headers, method="POST", path=path) + body


class Reply(NamedTuple):
    code: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.send = reader, writer, writer.write

    async def reply(self, *, has_body=True):
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = await self.reader.readexactly(int(headers.get("content-length", 0)) if has_body else 0)
        return Reply(int(first.split()[1]), headers, body)

    async def rest(self):
        """What comes before the server ends the connection."""
        with suppress(ConnectionError):
            return await self.reader.read()
        return b""


@asynccontextmanager
async def connected(port, sent=b"", *, tls=None):
    """The small buffer makes the server wait for a client that does not read."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    sock.connect(("127.0.0.1", port))
    reader, writer = await asyncio.open_connection(sock=sock, ssl=tls, server_hostname=tls and "127.0.0.1")
    with closing(sock):
        try:
            writer.write(sent)
            yield Client(reader, writer)
        finally:
            writer.transport.abort()
            await asyncio.sleep(0)


async def answer_to(port, sent, **options):
    async with connected(port, sent, **options) as client:
        return await client.reply()
