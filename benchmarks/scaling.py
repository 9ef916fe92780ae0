"""Durable work on SQLite, at a usual size and at ten times that size. Name words of the titles to run only those.

A case is given a size, and returns a call that checks its own answer. The figures are that call's CPU time, and the
most that it allocates at once. Where the size is of what lies around the call, the growth should be 1.
"""

import asyncio
import itertools
import sys
import tempfile
import tracemalloc
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from benchmarks.harness import best_times, growth_heading, report_growth
from benchmarks.workload import Line, Order
from benzene import MessageSender, Result
from benzene_hosting import HostBuilder, Sender, Startup
from benzene_hosting.claim_check import ClaimCheck, MemoryClaimStore
from benzene_hosting.idempotency import Idempotency
from benzene_hosting.idempotency.sql import SqlIdempotencyStore
from benzene_hosting.outbox.sql import add_sql_outbox
from benzene_hosting.sagas import Sagas, add_sql_sagas
from benzene_hosting.scheduling import Job, Scheduler
from benzene_hosting.sending import InProcessSender
from benzene_hosting.sql import unit_of_work
from benzene_hosting.testing import TestHost

keys = map(str, itertools.count())


class Empty(Startup): ...


def order(lines):
    return Order(customer_id="ada", lines=[Line(sku=f"s{n}", quantity=1, unit_price=2) for n in range(lines)])


async def on_sqlite(stack, configure, sagas=False, **config):
    engine = create_async_engine(
        f"sqlite+aiosqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/db"
    )
    stack.push_async_callback(engine.dispose)

    def services(services):
        services.add_instance(AsyncEngine, engine)
        services.add_scoped(AsyncConnection, unit_of_work)
        add_sql_outbox(services)
        if sagas:
            add_sql_sagas(services, Order)

    builder = HostBuilder(Empty).with_services(services).with_app(configure).with_config({"benzene": config})
    return await stack.enter_async_context(TestHost(builder, now=datetime(2031, 1, 1, tzinfo=UTC)))


async def saga(stack, lines, others=0):
    async def start(names: list[str], sagas: Sagas[Order]) -> Result[bool]:
        return Result.ok(all([await sagas.start(name, order(lines)) for name in names]))

    async def change(name: str, sagas: Sagas[Order]) -> Result[int]:
        state = await sagas.load(name)
        state.lines[0].quantity += 1
        return Result.ok(len(state.lines))

    host = await on_sqlite(
        stack, lambda app: app.add_handler(start, topic="a").add_handler(change, topic="b"), sagas=True
    )
    assert (await host.invoke("a", [next(keys) for _ in range(others)])).payload

    async def call():
        assert (await host.invoke("a", [key := next(keys)])).payload
        assert (await host.invoke("b", key)).payload == lines

    return call


def add_tasks(app, count, runs):
    async def task(request: None) -> None:
        runs.append(True)

    topics = [f"task:{n}" for n in range(count)]
    for topic in topics:
        app.add_handler(task, topic=topic)
    return topics


async def fan_out(stack, size):
    runs = []
    host = await on_sqlite(stack, lambda app: app.subscribe("event", *add_tasks(app, size, runs)))

    async def call():
        runs.clear()
        await host.invoke("event", {})
        await host.advance(0)
        assert len(runs) == size

    return call


async def jobs(stack, size, cron):
    def configure(app):
        topics = add_tasks(app, size, runs)
        app.mount(Scheduler(*(Job(topic, cron=cron.format(n=n % 60)) for n, topic in enumerate(topics))))

    runs = []
    host = await on_sqlite(stack, configure)

    async def call():
        runs.clear()
        await host.advance(3600)
        assert len(runs) == size

    return call


async def delays(stack, size):
    def configure(app):
        app.route_outbound(*add_tasks(app, 1, runs), to=InProcessSender(), outbox=True)

    runs = []
    host = await on_sqlite(stack, configure)
    async with host.scope() as scope:
        for _ in range(size):
            await (await scope.get(MessageSender)).send("task:0", {}, delay=10**7)

    async def call():
        runs.clear()
        async with host.scope() as scope:
            sender = await scope.get(MessageSender)
            for message_id in (next(keys), next(keys)):
                await sender.send("task:0", {}, delay=60, message_id=message_id)
            assert await sender.cancel(message_id)
        await host.advance(60)
        assert len(runs) == 1

    return call


async def inbox(stack, size):
    runs, feature = [], Idempotency(store=SqlIdempotencyStore())
    host = await on_sqlite(stack, lambda app: add_tasks(app.use(feature), 1, runs))
    for _ in range(size):
        await host.invoke("task:0", {}, {"idempotency-key": next(keys)})

    async def call():
        runs.clear()
        for headers in [{"idempotency-key": next(keys)}] * 2:
            assert (await host.invoke("task:0", {}, headers)).is_successful
        assert len(runs) == 1

    return call


async def claim_check(stack, megabytes):
    async def measure(request: dict) -> Result[int]:
        return Result.ok(len(request["text"]))

    def configure(app):
        claims = ClaimCheck(store=MemoryClaimStore())
        app.use(claims).add_handler(measure, topic="report").route_outbound("report", to=Echo().use(claims))

    host = await stack.enter_async_context(TestHost(HostBuilder(Empty).with_app(configure)))
    sender, text = await host.get(MessageSender), "x" * megabytes * 10**6

    async def call():
        await sender.send("report", {"text": text})
        sent = host.sent.pop()
        assert len(sent.body) < 200 and (await host.invoke("report", sent.body, sent.headers)).payload == len(
            text
        )

    return call


class Echo(Sender):
    transport = "memory"

    async def send(self, send):
        return Result.ok(send.headers.get("authorization"))


CASES = (
    ("Saga: start, then load and save", 10, "items", saga),
    ("Saga: the same, among others", 1000, "running", lambda stack, size: saga(stack, 1, size)),
    ("Event: publish and deliver", 3, "subscribers", fan_out),
    ("Delays: send two, cancel one, deliver", 1000, "waiting", delays),
    ("Inbox: a message and its duplicate", 300, "records", inbox),
    ("Scheduler: an hour, jobs due together", 10, "jobs", partial(jobs, cron="0 * * * *")),
    ("Scheduler: an hour, jobs spread out", 10, "jobs", partial(jobs, cron="{n} * * * *")),
    ("Claim check: send and receive", 1, "MB", claim_check),
)


async def peak_of(call):
    tracemalloc.start()
    await call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


async def measure(heading, cases, words):
    growth_heading(heading)
    for title, size, unit, case in cases:
        if words and not any(word.lower() in title.lower() for word in words):
            continue
        async with AsyncExitStack() as stack:
            calls = {each: await case(stack, each) for each in (size, size * 10)}
            times = await best_times(calls, 1, rounds=0)
            if repeats := int(40_000 / max(times.values())):  # One call is too short to time.
                times = await best_times(calls, repeats, rounds=2)
            memory = [await peak_of(call) for call in calls.values()]
        report_growth(title, f"{size:,} {unit}", list(times.values()), memory)


if __name__ == "__main__":
    asyncio.run(measure("Durable work", CASES, sys.argv[1:]))
