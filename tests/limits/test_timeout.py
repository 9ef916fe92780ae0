import asyncio
import threading
import time
from collections.abc import AsyncIterator

import pytest

from benzene import Context, Result, Topic
from benzene_hosting.limits import Timeout
from benzene_hosting.parts import Feature, Stage
from tests.limits.service import Transaction, service
from tests.servers import wait_until, wait_until_async
from tests.support import startup_error


async def hang(request: None, transaction: Transaction) -> None:
    await asyncio.Event().wait()


async def quick(request: None, transaction: Transaction, context: Context) -> Result[float]:
    return Result.ok(context.time_left)


async def test_it_cancels_the_handler_and_rolls_back():
    seen = []

    async def watch(context, next):
        context.on_completed(lambda result: seen.append(result.status))
        await next()

    async with service(hang, watch, Timeout(seconds=0.05)) as host:
        assert (await host.invoke("work")).status == "timeout"
        assert asyncio.current_task().cancelling() == 0
        assert (await host.http.post("/work")).json()["benzeneStatus"] == "timeout"
    assert host.outcomes == seen == ["timeout", "timeout"]


async def test_another_timeout_error_is_not_taken_for_its_own():
    class Slow(Feature):
        stage = Stage.OUTSIDE_SCOPE

        async def handle(self, context, next):
            raise TimeoutError

    async with service(quick, Timeout(), Slow()) as host:
        context = Context(Topic("work"))
        await host.host.run(context)
    assert isinstance(context.error, TimeoutError)


async def test_the_sooner_deadline_wins():
    async with service(quick, Timeout(), config={"benzene:timeout:seconds": "00:10:00"}) as host:
        assert 300 < (await host.invoke("work")).payload <= 600
        context = Context(Topic("work"))
        context.deadline = time.monotonic() + 100
        assert (await host.host.run(context)).payload <= 100


async def test_other_topics_have_no_deadline():
    async with service(quick, Timeout(topics=["report:*"])) as host:
        assert await host.invoke("work") == Result.ok(None)
        assert "'report:*', which matches no topic" in host.host.warnings[0]


async def test_a_plain_handler_is_told_and_rolled_back_once_it_returns():
    told = []

    def blocking(request: None, transaction: Transaction, context: Context) -> None:
        told.append(wait_until(lambda: context.cancelled))

    async with service(blocking, Timeout(seconds=1)) as host:
        assert (await host.invoke("work")).status == "timeout"
    assert (told, host.outcomes) == ([True], ["timeout"])


async def test_it_covers_the_wait_for_a_thread():
    began, release = threading.Event(), threading.Event()

    def blocking() -> None:
        began.set()
        release.wait(60)

    def more(app):
        app.add_handler(blocking, "hog")

    limit = Timeout(seconds=0.05, topics=["work"])
    async with service(blocking, limit, more=more, config={"benzene:host:threads": 1}) as host:
        hog = asyncio.create_task(host.invoke("hog"))
        await wait_until_async(began.is_set)
        assert (await host.invoke("work")).status == "timeout"
        release.set()
        assert (await hog).status == "accepted"


async def test_a_stream_ends_with_an_error_event():
    async def stream(request: None, transaction: Transaction) -> AsyncIterator[int]:
        yield 1
        await asyncio.Event().wait()

    async with service(stream, Timeout(seconds=0.5)) as host:
        response = await host.http.post("/work", headers={"accept": "text/event-stream"})
    assert response.text.startswith("data: 1\n\nevent: error\n")
    assert ('"timeout"' in response.text, host.outcomes) == (True, ["timeout"])


async def test_a_commit_is_not_cut_short():
    async with service(quick, Timeout(seconds=0.01), commit=lambda: asyncio.sleep(0.1)) as host:
        assert (await host.invoke("work")).status == "ok"
    assert host.outcomes == ["commit"]


async def test_a_caller_s_cancellation_stays_one():
    began = asyncio.Event()

    async def wait(request: None, transaction: Transaction) -> None:
        began.set()
        await asyncio.Event().wait()

    async with service(wait, Timeout()) as host:
        call = asyncio.create_task(host.invoke("work"))
        await began.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
    assert host.outcomes == ["service-unavailable"]


async def test_probes_have_no_deadline():
    async def slow():
        await asyncio.sleep(0.05)

    async with service(
        hang, Timeout(seconds=0.001), more=lambda app: app.add_health_check("a", slow)
    ) as host:
        assert (await host.http.get("/benzene/readiness")).status_code == 200


def test_zero_fails_start_up():
    assert "benzene:timeout:seconds" in startup_error(lambda app: app.use(Timeout(seconds=0)))
