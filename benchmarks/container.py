"""One scope beside other containers; start-up and dispatch as an application grows; memory over time."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator

import dishka
import wireup
from pydantic import create_model

from benchmarks.asgi_peers import caller
from benchmarks.domain import CLOCK, STORE, Clock, Pricing, Store, UnitOfWork, order_json
from benchmarks.harness import best_times, report
from benchmarks.workload import BenchStartup
from benzene import Result
from benzene_hosting import HostBuilder
from benzene_hosting.http import HttpRoute, asgi_app


async def open_work(store: Store) -> AsyncIterator[UnitOfWork]:
    yield UnitOfWork(store)
    store.committed = True


async def scopes(title, work):
    """`work` makes the unit of work: its class, or a generator factory."""
    provider = dishka.Provider()
    provider.provide_all(Store, Clock, scope=dishka.Scope.APP)
    provider.provide_all(work, Pricing, scope=dishka.Scope.REQUEST)
    dishkas = dishka.make_async_container(provider)
    marked = [
        *map(wireup.injectable, (Store, Clock)),
        *map(wireup.injectable(lifetime="scoped"), (work, Pricing)),
    ]
    wireups = wireup.create_async_container(injectables=marked)
    builder = HostBuilder(BenchStartup).with_services(lambda services: services.add_scoped(UnitOfWork, work))

    async def case(open_scope):
        async def one():
            async with open_scope() as scope:
                await scope.get(Pricing)

        async with open_scope() as scope:
            store = (await scope.get(UnitOfWork)).store
        assert hasattr(store, "committed") == (work is open_work), open_scope
        return one

    async def floor():
        Pricing(UnitOfWork(STORE), CLOCK)

    async with builder.build() as host:
        cases = {
            "benzene": await case(host.scope),
            "dishka": await case(dishkas),
            "wireup": await case(wireups.enter_scope),
            "floor": floor,
        }
        report(title, await best_times(cases, 20_000), targets={"dishka": 2, "wireup": 1})


def grown(count):
    """The workload with `count` more services, request types, handlers and routes."""
    parts = []
    for n in range(count):

        def init(self, work: UnitOfWork): ...
        async def handler(request, service) -> Result[int]: ...

        service = type(f"Service{n}", (), {"__init__": init})
        handler.__annotations__.update(
            request=create_model(f"Request{n}", id=int, unit_price=float), service=service
        )
        parts.append((service, handler))

    def configure(app):
        for n, (service, handler) in enumerate(parts):
            app.services.add_scoped(service)
            app.add_handler(handler, f"topic{n}").add_endpoint(
                HttpRoute("GET", f"/things{n}/{{id}}", f"topic{n}")
            )

    return HostBuilder(BenchStartup).with_app(configure)


async def growth():
    print("\nStart-up (target: 1,000 under 2 s)")
    apps = {"benzene": asgi_app(BenchStartup)}
    for count in (100, 1000, 3000):
        builder, began = grown(count), time.process_time()
        apps[f"with {count} more routes"] = asgi_app(builder)
        print(f"  {count:>5} handlers and services {time.process_time() - began:8.2f} s")
    calls = {name: caller(app, order_json(3)) for name, app in apps.items()}
    report("ASGI call by number of routes", await best_times(calls, 3000))


async def memory():
    print("\nPeak memory")
    call = caller(asgi_app(BenchStartup), order_json(3))
    for done in range(1, 1_000_001):
        await call()
        if done in (10_000, 1_000_000):
            print(
                f"  after {done:>9,} calls {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:8.1f} MiB"
            )


async def main():
    await scopes("One scope", UnitOfWork)
    await scopes("One scope with a generator factory", open_work)
    await memory()
    await growth()


if __name__ == "__main__":
    asyncio.run(main())
