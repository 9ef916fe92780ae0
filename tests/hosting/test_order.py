"""What a part can ask for that must come before, or after, the others."""

import asyncio

from benzene import Clock, Context, Result
from benzene_hosting import Feature, HostBuilder, auto_configure
from benzene_hosting.parts import automatic, sleep_unless_woken
from tests.clocks import InstantClock
from tests.support import startup


def test_a_last_configurer_follows_those_that_are_added_after_it(monkeypatch):
    for name in ("_configurers", "_last_configurers"):
        monkeypatch.setattr(automatic, name, [*getattr(automatic, name)])
    order = []
    auto_configure(lambda app: order.append("last"), last=True)
    auto_configure(lambda app: order.append("plain"))
    HostBuilder(startup()).build()
    assert order == ["plain", "last"]


async def test_a_part_that_starts_first_stops_last():
    order = []

    class Plain(Feature):
        async def start(self, host):
            order.append(f"start {self!r}")

        async def stop(self):
            order.append(f"stop {self!r}")

    class Early(Plain):
        starts_first = True

    async with HostBuilder(startup(lambda app: app.use(Plain()).use(Early()))).build():
        pass
    assert order == ["start Early", "start Plain", "stop Plain", "stop Early"]


async def test_the_router_asks_last_whether_it_may_dispatch():
    async def refuse(context):
        context.result = Result.forbidden()
        return False

    async def guard(context: Context, next):
        context.may_dispatch = refuse
        await next()

    async with HostBuilder(startup(lambda app: app.use(guard))).build() as host:
        assert (await host.invoke("benzene:ping")).status == "forbidden"


async def test_a_wait_ends_by_the_clock_or_when_it_is_woken():
    await sleep_unless_woken(InstantClock(), 3600, wake := asyncio.Event())
    wake.clear()
    asyncio.get_running_loop().call_soon(wake.set)
    before = asyncio.all_tasks()
    await sleep_unless_woken(Clock(), 3600, wake)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == before
