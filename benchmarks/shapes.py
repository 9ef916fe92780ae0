"""The everyday workload with one thing changed at a time. Name words of the titles to run only those."""

import asyncio
import dataclasses
import sys
from datetime import datetime
from uuid import UUID

import msgspec

from benchmarks.everyday.calls import FRAMEWORKS, GET_50, GET_ONE, POST, Case, all_running, compare, make_apps
from benchmarks.everyday.shop import DATABASE, EVERYDAY, HEADERS, ORDERS, Shape, State, UnitOfWork


class SuspendingWork(UnitOfWork):
    async def commit(self):
        await asyncio.sleep(0)
        self.database.commits += 1


async def suspending_work():
    work = SuspendingWork(DATABASE)
    yield work
    await work.commit()


def models(define):
    """The order as another kind of class. Each name is one word, so that no peer needs aliases."""
    fields = [("customer", str), ("total", float), ("state", State)]
    NewOrder = define("NewOrder", fields)
    Order = define("Order", [*fields, ("id", UUID), ("placed", datetime)])
    orders = [Order(each.customer_name, each.total, each.state, each.id, each.placed_at) for each in ORDERS]
    by_id = {order.id: order for order in orders}

    class Orders:
        def __init__(self, work: UnitOfWork): ...

        def find(self, id):
            return by_id.get(id)

        def page(self, state, offset, limit):
            return orders[offset : offset + limit]

        def add(self, new):
            return Order(new.customer, new.total, new.state, orders[0].id, orders[0].placed)

    return NewOrder, Order, Orders


def each_id(title, path, codes=(200,)):
    """Litestar and BlackSheep remember the routes of the last 1,024 and 1,200 paths, and these are more."""
    return Case(title, path, codes, turns=[(path.format(id=order.id), {}) for order in ORDERS])


ID = ORDERS[6].id
PATHS = tuple(f"/api/things{n}/{{id}}" for n in range(500))
ROUTE_CASES = (
    Case("the last", PATHS[-1].format(id=ID)),
    each_id("the last, with a new id each time", PATHS[-1]),
    Case("a miss", f"/api/nothing/{ID}", (404,)),
    each_id("a miss, with a new id each time", "/api/nothing/{id}", (404,)),
)
PAYLOAD_CASES = (GET_ONE, GET_50, POST._replace(body=b'{"customer":"Ada","total":12.5,"state":"paid"}'))
SHAPES = (
    ("Many ids", EVERYDAY, [each_id("GET one, with a new id each time", "/orders/{id}")]),
    ("Ten middleware", Shape(headers=tuple(HEADERS)[-10:]), [GET_ONE]),
    ("Class middleware", Shape(class_middleware=True), [GET_ONE]),
    ("Five scoped factories", EVERYDAY, [GET_ONE._replace(target=f"/busy/{ID}")]),
    ("A commit that suspends", Shape(work=suspending_work), [GET_ONE, POST]),
    ("500 routes", Shape(paths=PATHS), ROUTE_CASES),
    ("Dataclasses", Shape(models=models(dataclasses.make_dataclass)), PAYLOAD_CASES),
    ("msgspec Structs", Shape(models=models(msgspec.defstruct)), PAYLOAD_CASES),
)


async def main(words):
    for title, shape, cases in SHAPES:
        if words and not any(word.lower() in title.lower() for word in words):
            continue
        has_structs = issubclass(shape.models[0], msgspec.Struct)  # FastAPI does not take them.
        names = [name for name in FRAMEWORKS if not (has_structs and name == "fastapi")]
        async with all_running(make_apps(shape, names)) as apps:
            for case in cases:
                await compare(case._replace(title=f"{title}: {case.title}"), apps, calls=500)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
