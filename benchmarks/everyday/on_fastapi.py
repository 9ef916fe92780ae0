"""Handlers have return types, so pydantic writes the JSON, and dependencies are async, so none needs a thread."""

from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Depends, FastAPI, HTTPException

from benchmarks.asgi_peers import NO_TELEMETRY
from benchmarks.everyday import shop
from benchmarks.everyday.shop import EVERYDAY, Audit, Cache, Events, Locks, State, UnitOfWork

#: A dependency that closes, and so commits, before the response, as ours does.
Scoped = partial(Depends, scope="function")


def empty_app(shape=EVERYDAY, telemetry=NO_TELEMETRY, **options):
    """It has no documentation routes, which FastAPI would try before ours."""
    app = FastAPI(openapi_url=None, telemetry=telemetry, **options)
    for middleware in shop.asgi_middleware(shape):
        app.add_middleware(middleware)
    return app


def make_app(shape=EVERYDAY, **options):
    NewOrder, Order, Orders = shape.models
    app = empty_app(shape, **options)

    async def repository(work: Annotated[UnitOfWork, Scoped(shape.work)]) -> Orders:
        return Orders(work)

    Injected = Annotated[Orders, Depends(repository)]

    @app.get("/orders/{id}")
    async def get(id: UUID, orders: Injected) -> Order:
        if not (order := orders.find(id)):
            raise HTTPException(404, "No such order.")
        return order

    @app.get("/plain/{id}")
    def get_plain(id: UUID, orders: Injected) -> Order:
        return orders.find(id)

    @app.get("/orders")
    async def page(state: State, offset: int, limit: int, orders: Injected) -> list[Order]:
        return orders.page(state, offset, limit)

    @app.post("/orders", status_code=201)
    async def create(new: NewOrder, orders: Injected) -> Order:
        return orders.add(new)

    @app.get("/busy/{id}")
    async def get_busy(
        id: UUID,
        orders: Injected,
        audit: Annotated[Audit, Scoped(shop.audit)],
        cache: Annotated[Cache, Scoped(shop.cache)],
        events: Annotated[Events, Scoped(shop.events)],
        locks: Annotated[Locks, Scoped(shop.locks)],
    ) -> Order:
        return orders.find(id)

    for path in shape.paths:
        app.get(path)(get)
    return app
