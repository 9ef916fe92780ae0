"""The workload on other frameworks, each as its documentation advises, and on none."""

import asyncio
import sys
from typing import Annotated

from benchmarks.domain import (
    CLOCK,
    STORE,
    Clock,
    PeerOrder,
    PeerReceipt,
    Pricing,
    Store,
    UnitOfWork,
    order_json,
    price_by_hand,
)
from benchmarks.harness import best_times

NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False}


async def floor(scope, receive, send):
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message.get("more_body")
    reply = price_by_hand(PeerOrder.model_validate_json(body)).model_dump_json().encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 201, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


def floor_app():
    return floor


def benzene_app():
    from benchmarks.workload import BenchStartup
    from benzene_hosting.http import asgi_app

    return asgi_app(BenchStartup)


def fastapi_app():
    """Each of the four services is a dependency, and so can be overridden, as ours can."""
    from fastapi import Depends

    async def store() -> Store:
        return STORE

    async def clock() -> Clock:
        return CLOCK

    async def work(store: Annotated[Store, Depends(store)]) -> UnitOfWork:
        return UnitOfWork(store)

    async def pricing(
        work: Annotated[UnitOfWork, Depends(work)], clock: Annotated[Clock, Depends(clock)]
    ) -> Pricing:
        return Pricing(work, clock)

    return _fastapi_with(pricing)


def fastapi_globals_app(**options):
    """The singletons are module globals, which saves FastAPI two dependencies."""
    from fastapi import Depends

    async def work() -> UnitOfWork:
        return UnitOfWork(STORE)

    async def pricing(work: Annotated[UnitOfWork, Depends(work)]) -> Pricing:
        return Pricing(work, CLOCK)

    return _fastapi_with(pricing, **options)


def _fastapi_with(pricing, **options):
    from fastapi import Depends, FastAPI

    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY, **options)

    @app.post("/orders", status_code=201)
    async def create(order: PeerOrder, pricing: Annotated[Pricing, Depends(pricing)]) -> PeerReceipt:
        return PeerReceipt(customer_id=order.customer_id, total=pricing.total(order))

    return app


def upstream_app():
    """The upstream Python port, wired by hand. It needs its own interpreter: its package is `benzene` too."""
    from benzene.core import message
    from benzene.http import BenzeneHttpApp, HttpRouter, http_endpoint

    from benzene.results import Result

    @http_endpoint("POST", "/orders")
    @message("order:create")
    async def create(request: PeerOrder) -> Result:
        return Result.created(price_by_hand(request))

    return BenzeneHttpApp(HttpRouter().add(create))


def caller(app, body):
    """One request to an ASGI application, as a server would make it."""
    headers = [(b"host", b"localhost"), (b"accept", b"*/*"), (b"content-type", b"application/json")]
    scope = {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "method": "POST",
        "path": "/orders",
        "raw_path": b"/orders",
        "root_path": "",
        "query_string": b"",
        "headers": [*headers, (b"content-length", b"%d" % len(body))],
    }

    async def receive():
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(message):
        assert message.get("status", 201) == 201

    return lambda: app(dict(scope), receive, send)


async def _time_on_request(name):
    """For a peer in another interpreter: time one round for each line of input."""
    app = globals()[f"{name}_app"]()
    for line in sys.stdin:
        lines, calls = map(int, line.split())
        print((await best_times({name: caller(app, order_json(lines))}, calls, rounds=0))[name], flush=True)


if __name__ == "__main__":
    asyncio.run(_time_on_request(sys.argv[1]))
