"""The workload's models and services, free of any framework."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

#: What a browser's `fetch` sends, behind a proxy.
HEADERS = {
    "host": "shop.example.com",
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36",
    "accept": "application/json, text/plain, */*",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "en-GB,en;q=0.9",
    "referer": "https://shop.example.com/account/orders",
    "cookie": "theme=dark; visitor=6f1c2b9e4a7d4c0f9b3e5d8a1c7f2e60",
    "sec-fetch-mode": "cors",
    "sec-fetch-site": "same-origin",
    "x-forwarded-for": "192.0.2.1",
    "x-request-id": "0b6d1f0e-5c1b-4a51-8f0e-3f6a2d9c7b14",
    "x-tenant": "north",
}


class State(StrEnum):
    OPEN = "open"
    PAID = "paid"


class _Camel(BaseModel):
    """Peers need aliases to speak camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class NewOrder(_Camel):
    customer_name: str = Field(min_length=1)
    total: float = Field(ge=0)
    state: State = State.OPEN


class Order(NewOrder):
    id: UUID
    placed_at: datetime


_OPENED = datetime(2026, 1, 1, tzinfo=UTC)
ORDERS = [
    Order(
        id=UUID(int=n), customer_name=f"Customer {n}", total=9.5 + n, placed_at=_OPENED + timedelta(hours=n)
    )
    for n in range(1, 2001)
]


class Database:
    def __init__(self):
        self.orders = {order.id: order for order in ORDERS}
        self.commits = 0


class UnitOfWork:
    def __init__(self, database: Database):
        self.database = database

    async def commit(self):
        self.database.commits += 1


DATABASE = Database()


async def unit_of_work() -> AsyncIterator[UnitOfWork]:
    work = UnitOfWork(DATABASE)
    yield work
    await work.commit()


class Orders:
    """It stores nothing, so that every round does the same work."""

    def __init__(self, work: UnitOfWork):
        self._orders = work.database.orders

    def find(self, id):
        return self._orders.get(id)

    def page(self, state, offset, limit):
        return ORDERS[offset : offset + limit] if state is State.OPEN else []

    def add(self, new):
        return Order(id=ORDERS[0].id, placed_at=_OPENED, **vars(new))


class Shape(NamedTuple):
    """What an application is made of. The defaults are the everyday workload."""

    #: One middleware reads each.
    headers: tuple[str, ...] = ("x-tenant", "x-request-id")
    class_middleware: bool = False
    work: Callable = unit_of_work
    #: The request's type, the response's type, and the repository that gives it.
    models: tuple[type, type, type] = (NewOrder, Order, Orders)
    #: More routes that find an order by its `{id}`.
    paths: tuple[str, ...] = ()


EVERYDAY = Shape()


def scoped_service(name):
    """A service, and its generator factory."""
    service = type(name, (), {})

    async def factory() -> AsyncIterator[service]:
        yield service()

    return service, factory


#: With the unit of work, the route `/busy/{id}` needs five factories.
(Audit, audit), (Cache, cache), (Events, events), (Locks, locks) = map(
    scoped_service, ("Audit", "Cache", "Events", "Locks")
)


def asgi_middleware(shape):
    """Pure ASGI middleware, which is the quickest kind in FastAPI and Litestar."""
    return [_noting(header, shape.class_middleware) for header in shape.headers]


def _noting(header, as_class):
    wanted = header.encode()

    def read(scope):
        for name, value in scope.get("headers", ()):
            if name == wanted:
                return value.decode()

    def wrap(app):
        async def note(scope, receive, send):
            scope[header] = read(scope)
            await app(scope, receive, send)

        return note

    class Note:
        def __init__(self, app):
            self.app = app

        async def __call__(self, scope, receive, send):
            scope[header] = read(scope)
            await self.app(scope, receive, send)

    return Note if as_class else wrap
