"""Its container has no generator factories, so each handler opens the unit of work.

The models' own library reads and writes the JSON, which is quicker than BlackSheep's way through `json`.
"""

import asyncio
import logging
from contextlib import asynccontextmanager
from uuid import UUID

import msgspec
from blacksheep import Application, Content, FromBytes, FromQuery, Response, Router, not_found
from pydantic import TypeAdapter, ValidationError

from benchmarks.everyday import shop
from benchmarks.everyday.shop import EVERYDAY, State

audit, cache, events, locks = map(asynccontextmanager, (shop.audit, shop.cache, shop.events, shop.locks))


def reply(code, body):
    return Response(code, None, Content(b"application/json", body))


def noting(header, as_class):
    wanted = header.encode()

    async def note(request, handler):
        request.scope[header] = (value := request.get_first_header(wanted)) and value.decode()
        return await handler(request)

    class Note:
        async def __call__(self, request, handler):
            request.scope[header] = (value := request.get_first_header(wanted)) and value.decode()
            return await handler(request)

    return Note() if as_class else note


def codecs(NewOrder, Order):
    """What reads a request, writes an order and writes a page."""
    if issubclass(Order, msgspec.Struct):
        return msgspec.json.Decoder(NewOrder).decode, msgspec.json.encode, msgspec.json.encode
    return (
        TypeAdapter(NewOrder).validate_json,
        TypeAdapter(Order).dump_json,
        TypeAdapter(list[Order]).dump_json,
    )


def empty_app(shape=EVERYDAY):
    app = Application(router=Router())
    app.logger.setLevel(
        logging.WARNING
    )  # Or it would log each miss, through the handler that Benzene sets up.
    for header in shape.headers:
        app.middlewares.append(noting(header, shape.class_middleware))
    return app


def make_app(shape=EVERYDAY):
    NewOrder, Order, Orders = shape.models
    app, open_work = empty_app(shape), asynccontextmanager(shape.work)
    read, write_order, write_page = codecs(NewOrder, Order)

    @app.router.get("/orders/{id}")
    async def get(id: UUID):
        async with open_work() as work:
            order = Orders(work).find(id)
            return reply(200, write_order(order)) if order else not_found({"detail": "No such order."})

    @app.router.get("/plain/{id}")
    async def get_plain(id: UUID):
        """BlackSheep would run a plain function on the event loop."""
        async with open_work() as work:
            return reply(200, write_order(await asyncio.to_thread(Orders(work).find, id)))

    @app.router.get("/orders")
    async def page(state: FromQuery[State], offset: int, limit: int):
        async with open_work() as work:
            return reply(200, write_page(Orders(work).page(state.value, offset, limit)))

    @app.router.post("/orders")
    async def create(body: FromBytes):
        try:
            new = read(body.value)
        except ValidationError as error:
            return reply(422, error.json(include_url=False, include_input=False).encode())
        except msgspec.DecodeError as error:
            return reply(422, msgspec.json.encode({"detail": str(error)}))
        async with open_work() as work:
            return reply(201, write_order(Orders(work).add(new)))

    @app.router.get("/busy/{id}")
    async def get_busy(id: UUID):
        async with open_work() as work, audit(), cache(), events(), locks():
            return reply(200, write_order(Orders(work).find(id)))

    for path in shape.paths:
        app.router.add_get(path, get)
    return app
