"""Dependencies are async and are not validated, and pydantic writes each model's JSON itself."""

from typing import Annotated
from uuid import UUID

from litestar import Litestar, get, post
from litestar.di import Provide
from litestar.exceptions import NotFoundException
from litestar.params import Parameter, SkipValidation
from msgspec import Raw
from pydantic import BaseModel

from benchmarks.everyday import shop
from benchmarks.everyday.shop import EVERYDAY, Audit, Cache, Events, Locks, State, UnitOfWork


def app_of(handlers, dependencies, shape=EVERYDAY, middleware=(), **options):
    return Litestar(
        handlers,
        dependencies={name: Provide(factory) for name, factory in dependencies.items()},
        middleware=[*middleware, *shop.asgi_middleware(shape)],
        # By default each model becomes a dictionary first, which is slower.
        type_encoders={BaseModel: lambda model: Raw(model.__pydantic_serializer__.to_json(model))},
        logging_config=None,
        openapi_config=None,
        **options,
    )


def make_app(shape=EVERYDAY, **options):
    NewOrder, Order, Orders = shape.models
    Injected = SkipValidation[Orders]

    async def repository(work: SkipValidation[UnitOfWork]) -> Orders:
        return Orders(work)

    @get([path.replace("{id}", "{id:uuid}") for path in ("/orders/{id}", *shape.paths)])
    async def get_one(id: UUID, orders: Injected) -> Order:
        if not (order := orders.find(id)):
            raise NotFoundException("No such order.")
        return order

    @get("/plain/{id:uuid}", sync_to_thread=True)
    def get_plain(id: UUID, orders: Injected) -> Order:
        return orders.find(id)

    @get("/orders")
    async def page(  # Litestar reserves the name `state`.
        wanted: Annotated[State, Parameter(query="state")], offset: int, limit: int, orders: Injected
    ) -> list[Order]:
        return orders.page(wanted, offset, limit)

    @post("/orders")
    async def create(data: NewOrder, orders: Injected) -> Order:
        return orders.add(data)

    @get("/busy/{id:uuid}")
    async def get_busy(
        id: UUID,
        orders: Injected,
        audit: SkipValidation[Audit],
        cache: SkipValidation[Cache],
        events: SkipValidation[Events],
        locks: SkipValidation[Locks],
    ) -> Order:
        return orders.find(id)

    dependencies = {"work": shape.work, "orders": repository}
    dependencies |= {"audit": shop.audit, "cache": shop.cache, "events": shop.events, "locks": shop.locks}
    return app_of([get_one, get_plain, page, create, get_busy], dependencies, shape, **options)
