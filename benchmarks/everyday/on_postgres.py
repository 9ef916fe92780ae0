"""Orders in PostgreSQL, through SQLAlchemy, asyncpg and the default pool, on each framework.

Each imports only its own framework. Benzene's checks listen to every engine in a process, and would slow a peer.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated
from uuid import UUID

import sqlalchemy as sql
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from benchmarks.everyday.shop import EVERYDAY, ORDERS, NewOrder, Order

TABLE = sql.Table(
    "orders",
    sql.MetaData(),
    sql.Column("number", sql.BigInteger, primary_key=True),
    sql.Column("id", sql.Uuid, index=True),
    sql.Column("customer_name", sql.Text),
    sql.Column("total", sql.Float),
    sql.Column("state", sql.Text),
    sql.Column("placed_at", sql.DateTime(timezone=True)),
)
FIND, ADD = TABLE.select().where(TABLE.c.id == sql.bindparam("id")), TABLE.insert().inline()


class Orders:
    def __init__(self, connection: AsyncConnection):
        self._connection = connection

    async def find(self, id):
        row = (await self._connection.execute(FIND, {"id": id})).mappings().first()
        return row and Order(**row)

    async def add(self, new):
        """Every new row has the same id, so that answers can be compared."""
        order = Order(id=ORDERS[0].id, placed_at=ORDERS[0].placed_at, **vars(new))
        await self._connection.execute(ADD, vars(order))
        return order


def new_engine() -> AsyncEngine:
    return create_async_engine(os.environ["DATABASE_URL"])


def transactions():
    """A peer's unit of work."""
    engine = new_engine()

    async def transaction() -> AsyncIterator[AsyncConnection]:
        async with engine.begin() as connection:
            yield connection

    return transaction


def benzene_app():
    from benchmarks.everyday.on_benzene import noting
    from benzene import Result, message
    from benzene_hosting import Startup
    from benzene_hosting.http import Http, asgi_app, http_endpoint
    from benzene_hosting.sql import unit_of_work

    @message("order:get")
    @http_endpoint("GET", "/orders/{id}")
    async def get(id: UUID, orders: Orders) -> Result[Order]:
        return Result.ok(order) if (order := await orders.find(id)) else Result.not_found("No such order.")

    @message("order:create")
    @http_endpoint("POST", "/orders")
    async def create(request: NewOrder, orders: Orders) -> Result[Order]:
        return Result.created(await orders.add(request))

    class ShopStartup(Startup):
        def configure_services(self, services, config):
            services.add_singleton(AsyncEngine, new_engine)
            services.add_scoped(AsyncConnection, unit_of_work)
            services.add_scoped(Orders)

        def configure(self, app, config):
            for header in EVERYDAY.headers:
                app.use(noting(header))
            app.add_handlers(get, create)
            app.mount(Http())

    return asgi_app(ShopStartup)


def fastapi_app():
    from fastapi import Depends, HTTPException

    from benchmarks.everyday.on_fastapi import Scoped, empty_app

    app = empty_app()

    async def repository(connection: Annotated[AsyncConnection, Scoped(transactions())]) -> Orders:
        return Orders(connection)

    @app.get("/orders/{id}")
    async def get(id: UUID, orders: Annotated[Orders, Depends(repository)]) -> Order:
        if not (order := await orders.find(id)):
            raise HTTPException(404, "No such order.")
        return order

    @app.post("/orders", status_code=201)
    async def create(new: NewOrder, orders: Annotated[Orders, Depends(repository)]) -> Order:
        return await orders.add(new)

    return app


def litestar_app():
    from litestar import get, post
    from litestar.exceptions import NotFoundException
    from litestar.params import SkipValidation

    from benchmarks.everyday.on_litestar import app_of

    async def repository(connection: SkipValidation[AsyncConnection]) -> Orders:
        return Orders(connection)

    @get("/orders/{id:uuid}")
    async def get_one(id: UUID, orders: SkipValidation[Orders]) -> Order:
        if not (order := await orders.find(id)):
            raise NotFoundException("No such order.")
        return order

    @post("/orders")
    async def create(data: NewOrder, orders: SkipValidation[Orders]) -> Order:
        return await orders.add(data)

    return app_of([get_one, create], {"connection": transactions(), "orders": repository})


def blacksheep_app():
    from blacksheep import FromBytes, not_found

    from benchmarks.everyday.on_blacksheep import codecs, empty_app, reply

    app, transaction = empty_app(), asynccontextmanager(transactions())
    read, write, _ = codecs(NewOrder, Order)

    @app.router.get("/orders/{id}")
    async def get(id: UUID):
        async with transaction() as connection:
            order = await Orders(connection).find(id)
            return reply(200, write(order)) if order else not_found({"detail": "No such order."})

    @app.router.post("/orders")
    async def create(body: FromBytes):
        new = read(body.value)  # BlackSheep answers pydantic's error with a 400.
        async with transaction() as connection:
            return reply(201, write(await Orders(connection).add(new)))

    return app
