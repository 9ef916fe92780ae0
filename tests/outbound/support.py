"""Peers on loopback, and hosts that send to them."""

import asyncio
import os
import socket
import subprocess
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from benzene import MessageSender, Result
from benzene_hosting import HostBuilder, Sender
from benzene_hosting.http import Http
from tests.servers import free_port, wait_until
from tests.support import startup


def build(configure, config=None, services=None, kind="in-process"):
    return HostBuilder(startup(configure, services)).with_config(config or {}).build(kind)


@asynccontextmanager
async def sending(to, config=None, **route):
    """The `send` of an application that routes every topic to one sender."""
    async with build(lambda app: app.route_outbound("*", to=to, **route), config) as host:
        yield (await host.get(MessageSender)).send


@asynccontextmanager
async def serving(configure, config=None, services=None):
    """The address of a Benzene service."""

    def with_http(app):
        configure(app)
        app.mount(Http(port=0, invoke_topics=["*"]))

    async with build(with_http, config, services, "server") as host:
        yield f"http://127.0.0.1:{host.mounts[0].port}"


@asynccontextmanager
async def scripted(*replies, tls=None):
    """An HTTP server that gives the replies in turn, then the last again. Functions get the request."""
    from aiohttp import web

    peer = SimpleNamespace(requests=[])

    async def answer(request):
        seen = SimpleNamespace(
            method=request.method,
            target=request.raw_path,
            headers=request.headers,
            port=request.transport.get_extra_info("peername")[1],
            body=await request.read(),
        )
        peer.requests.append(seen)
        reply = replies[min(len(peer.requests), len(replies)) - 1]
        return await reply(request) if callable(reply) else web.Response(**reply)

    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    peer.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield peer
    finally:
        await runner.cleanup()


@asynccontextmanager
async def session_for_one_api():
    """A session that has a secret wherever one can go, and the paths that its trace hook has seen."""
    import aiohttp

    traced, trace = [], aiohttp.TraceConfig()

    async def sign_in_hook(session, context, start):
        context.path = start.url.path
        start.headers["x-hook"] = "secret"

    async def note(session, context, end):
        traced.append(context.path)

    async def sign_in_middleware(request, send):
        request.headers["x-middleware"] = "secret"
        return await send(request)

    trace.on_request_start.append(sign_in_hook)
    trace.on_request_end.append(note)
    async with aiohttp.ClientSession(
        "https://api.invalid/v1/",
        headers={"User-Agent": "orders", "authorization": "Bearer secret", "x-team": "secret"},
        cookie_jar=aiohttp.CookieJar(unsafe=True),  # By default it ignores a peer that has no name.
        cookies={"session": "secret"},
        middlewares=[sign_in_middleware],
        trace_configs=[trace],
    ) as session:
        yield session, traced


async def silence(request):
    await asyncio.Event().wait()


async def hang_up(request):
    request.transport.abort()
    await silence(request)


def dead_url():
    return f"http://127.0.0.1:{free_port()}"


class Canned(Sender):
    """Gives its answers in turn, then the last again. Functions get the send."""

    local = True
    transport = "canned"

    def answering(self, *answers):
        self.answers, self.sends = answers, []
        return self

    async def send(self, send):
        self.sends.append(SimpleNamespace(**vars(send) | {"id": send.message_id, "wire": send.metadata()}))
        answer = self.answers[min(len(self.sends), len(self.answers)) - 1]
        return await answer(send) if callable(answer) else answer


def canned(*answers, **options):
    return Canned(**options).answering(*answers or [Result.accepted()])


def upstream_command(*arguments):
    """Runs upstream_peer.py on the upstream port, whose package has the same name as ours."""
    python = os.environ.get("BENZENE_UPSTREAM_PYTHON")
    if not python:
        pytest.skip(
            "set BENZENE_UPSTREAM_PYTHON to an interpreter with benzene-http, benzene-mesh and uvicorn"
        )
    return [python, "-I", str(Path(__file__).with_name("upstream_peer.py")), *arguments]


def wait_for_port(port, process):
    def listening():
        assert process.poll() is None, "the process has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening)


@contextmanager
def upstream(role):
    port = free_port()
    with subprocess.Popen(upstream_command(role, str(port))) as process:
        try:
            wait_for_port(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
