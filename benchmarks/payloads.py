"""What it costs when a request is not the clean case, and what self-description adds to start-up."""

import asyncio
import json
from decimal import Decimal
from functools import partial

import msgspec
from pydantic import BaseModel, create_model
from pydantic_core import to_json

from benchmarks import asgi_peers
from benchmarks.domain import PeerOrder, PeerReceipt, Store, order_json
from benchmarks.harness import best_times, report
from benchmarks.workload import BenchStartup, Order, PriceOrder, Receipt
from benzene import JsonSerializer, Result
from benzene_hosting import HostBuilder, Startup
from benzene_hosting.describe.clashes import verify_names
from benzene_hosting.http import Http, HttpRoute, asgi_app

LIMIT = 2.5


class ExactLine(BaseModel):
    sku: str
    quantity: int
    unit_price: Decimal


class ExactOrder(BaseModel):
    customer_id: str
    lines: list[ExactLine]


class StructLine(msgspec.Struct):
    sku: str
    quantity: int
    unit_price: float


class StructOrder(msgspec.Struct):
    customer_id: str
    lines: list[StructLine]


def app_for(request_type, number=float):
    """The workload's application, with another request type."""

    class Variant(BenchStartup):
        def configure_services(self, services, config):
            super().configure_services(services, config)
            services.add_instance(Store, store := Store())
            store.discount = number(1)

        def configure(self, app, config):
            app.add_handler(PriceOrder, "order:create", request_type=request_type).mount(Http())

    return asgi_app(Variant)


def respelled(data, spell, **more):
    return json.dumps(json.loads(data, object_hook=lambda o: {spell(k): o[k] for k in o} | more)).encode()


async def requests(lines, calls):
    clean, plain = order_json(lines), app_for(Order)
    cases = {
        "clean": (plain, clean),
        "PascalCase": (plain, respelled(clean, lambda key: key[0].upper() + key[1:])),
        "unknown members": (plain, respelled(clean, str, note="n")),
        "decimals": (app_for(ExactOrder, Decimal), clean),
        "UPPERCASE": (plain, respelled(clean, str.upper)),
        "msgspec": (app_for(StructOrder), clean),
        "fastapi": (asgi_peers.fastapi_app(), clean),
    }
    times = await best_times({name: asgi_peers.caller(*case) for name, case in cases.items()}, calls)
    print(f"\nASGI call, {lines} lines")
    for name in list(cases)[:5]:
        ratio = times[name] / times["clean"]
        verdict = f"   limit {LIMIT}x: {'met' if ratio <= LIMIT else 'MISSED'}"
        limited = name in ("PascalCase", "unknown members", "decimals")
        print(f"  {name:<28}{times[name]:>12,.1f} µs   {ratio:.2f}x the clean case{verdict * limited}")
    pair = {name: times[name] for name in ("msgspec", "fastapi")}
    report(f"A msgspec request, {lines} lines", pair, targets={"fastapi": 3 * (lines > 3)}, ours="msgspec")


async def beside_pydantic(lines, calls):
    serializer, data = JsonSerializer(), order_json(lines)
    ours, theirs = Receipt(customer_id="c", total=1.5), PeerReceipt(customer_id="c", total=1.5)
    reading = {
        "benzene": partial(serializer.deserialize, data, Order),
        "pydantic": partial(PeerOrder.model_validate_json, data),
    }
    report(f"Reading {lines} lines", await best_times(reading, calls))
    if lines == 3:
        writing = {
            "benzene": partial(serializer.serialize, ours, Receipt),
            "pydantic": theirs.model_dump_json,
        }
        report("Writing the receipt", await best_times(writing, calls))
    plain = json.loads(data)
    writing = {"benzene": partial(serializer.serialize, plain, dict), "pydantic": partial(to_json, plain)}
    report(f"Writing {lines} lines as dicts", await best_times(writing, calls))


async def start_up(handlers):
    async def handle(request):
        return Result.ok(request)

    def models():
        return [
            create_model(f"Model{n}", order_id=(str, ...), lines=(list[ExactLine], ...))
            for n in range(handlers)
        ]

    fresh = [models() for _ in range(4)]  # Each build meets its types for the first time.

    class Large(Startup):
        def configure(self, app, config):
            for n, model in enumerate(fresh.pop()):
                app.add_handler(handle, f"topic:{n}", request_type=model, response_type=model)
                app.add_endpoint(HttpRoute("POST", f"/things/{n}", f"topic:{n}"))

    host = HostBuilder(Large).build()
    cases = {
        "all": HostBuilder(Large).build,
        "names": partial(verify_names, host),
    }
    times = await best_times(cases, 2, rounds=0)
    print(f"\nBuilding a host with {handlers} handlers, each with a type of its own")
    print(f"  {times['all'] / 1000:,.1f} ms, of which checking schema names {times['names'] / 1000:,.1f} ms")


async def main():
    for lines, calls in ((3, 1500), (1000, 20)):
        await beside_pydantic(lines, calls)
        await requests(lines, calls)
    for handlers in (10, 1000):
        await start_up(handlers)


if __name__ == "__main__":
    asyncio.run(main())
