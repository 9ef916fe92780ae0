"""Times each case as an ASGI call, once every framework has been seen to give the same answer."""

import asyncio
import importlib
import io
import itertools
import json
from collections.abc import Sequence
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stderr, suppress
from functools import partial
from typing import NamedTuple
from uuid import UUID

from benchmarks.everyday.shop import DATABASE, EVERYDAY, HEADERS, ORDERS, Shape, UnitOfWork
from benchmarks.harness import best_times, report

FRAMEWORKS = ("benzene", "fastapi", "litestar", "blacksheep")
#: How many times each peer's speed is the target.
TARGETS = {"fastapi": 5, "litestar": 2, "blacksheep": 1}


class Case(NamedTuple):
    title: str
    target: str
    codes: tuple[int, ...] = (200,)
    body: bytes = b""
    #: Requests take these in turn. Each has another target, or None, and more headers.
    turns: Sequence[tuple[str | None, dict[str, str]]] = ((None, {}),)
    targets: dict[str, float] = TARGETS

    @property
    def method(self):
        return "POST" if self.body else "GET"

    @property
    def headers(self):
        of_body = {"content-type": "application/json", "content-length": str(len(self.body))}
        return HEADERS | of_body if self.body else HEADERS

    @property
    def request(self):
        return self.method, self.target, self.headers, self.body


CASES = (
    GET_ONE := Case("GET one by id", f"/orders/{ORDERS[6].id}"),
    GET_5 := Case("GET a page of 5", "/orders?state=open&offset=10&limit=5"),
    GET_50 := Case("GET a page of 50", "/orders?state=open&offset=10&limit=50"),
    POST := Case("POST", "/orders", (201,), b'{"customerName":"Ada","total":12.5,"state":"paid"}'),
    NOT_FOUND := Case("Not found", f"/orders/{UUID(int=0)}", (404,)),
    INVALID := Case("Invalid body", "/orders", (400, 422), b'{"customerName":"","total":-1}'),
    Case("Plain def handler", f"/plain/{ORDERS[6].id}", targets=TARGETS | {"fastapi": None}),
)
REFUSED = (
    Case("An id that is no UUID", "/orders/seven", (400, 404, 422)),
    Case("An unknown state", "/orders?state=lost&offset=10&limit=5", (400, 422)),
    Case("A limit that is no number", "/orders?state=open&offset=10&limit=few", (400, 422)),
    Case("No limit", "/orders?state=open&offset=10", (400, 422)),
    Case("A body that is no JSON", "/orders", (400, 422), b"{"),
    Case("A total that is no number", "/orders", (400, 422), b'{"customerName":"Ada","total":"much"}'),
)


def scope_of(case, target, headers):
    path, _, query = (target or case.target).partition("?")
    return {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "client": ("127.0.0.1", 50000),
        "server": ("127.0.0.1", 8080),
        "method": case.method,
        "path": path,
        "raw_path": path.encode(),
        "root_path": "",
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in (case.headers | headers).items()],
    }


def caller(app, case):
    """One request, as a server would make it. The call gives the messages that were sent in reply."""
    scopes = itertools.cycle([scope_of(case, *turn) for turn in case.turns])

    async def receive(waiting):
        return waiting.pop() if waiting else await asyncio.Future()  # The client stays connected.

    async def send(sent, message):
        sent.append(message)

    async def call():
        waiting, sent = [{"type": "http.request", "body": case.body, "more_body": False}], []
        await app(dict(next(scopes)), partial(receive, waiting), partial(send, sent))
        return sent

    return call


@asynccontextmanager
async def running(app):
    events, answers = asyncio.Queue(), asyncio.Queue()
    lifespan = asyncio.create_task(app({"type": "lifespan", "state": {}}, events.get, answers.put))
    events.put_nowait({"type": "lifespan.startup"})
    assert (answer := await answers.get())["type"] == "lifespan.startup.complete", answer
    yield app
    events.put_nowait({"type": "lifespan.shutdown"})
    await lifespan


@asynccontextmanager
async def all_running(apps):
    async with AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(running(app)) for name, app in apps.items()}


def make_apps(shape=EVERYDAY, names=FRAMEWORKS):
    return {name: importlib.import_module(f"benchmarks.everyday.on_{name}").make_app(shape) for name in names}


async def verify(case, apps):
    """A success must have committed once, and have the same JSON everywhere."""
    payloads = []
    for name, app in apps.items():
        commits = DATABASE.commits
        head, *chunks = await caller(app, case)()
        assert head["status"] in case.codes, (case.title, name, head, chunks)
        if head["status"] < 300:
            assert DATABASE.commits == commits + 1, (case.title, name)
            payloads.append(json.loads(b"".join(chunk.get("body", b"") for chunk in chunks)))
    assert all(payload == payloads[0] for payload in payloads), payloads


async def verify_failed_commits():
    """A commit that fails must fail the answer, which shows that it also comes first."""

    async def failing():
        yield UnitOfWork(DATABASE)
        raise ConnectionError("The commit failed.")

    async def quietly(app, *arguments):
        with suppress(ConnectionError), redirect_stderr(io.StringIO()):  # FastAPI raises it after answering.
            await app(*arguments)

    async with all_running(make_apps(Shape(work=failing))) as apps:
        apps = {name: partial(quietly, app) for name, app in apps.items()}
        for case in CASES:
            if case.codes[0] < 300:
                await verify(case._replace(codes=(500, 503)), apps)


async def compare(case, apps, calls=1000):
    await verify(case, apps)
    times = await best_times({name: caller(app, case) for name, app in apps.items()}, calls)
    report(case.title, times, targets=case.targets)


async def main():
    await verify_failed_commits()
    async with all_running(make_apps()) as apps:
        for case in REFUSED:
            await verify(case, apps)
        for case in CASES:
            await compare(case, apps)
