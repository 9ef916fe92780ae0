"""A send's time limit, which shares a timer with others until the send is slow."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import pytest

from benzene import MessageSender, Result
from tests.outbound.support import build, canned, sending, silence

LIMITS = [0.09, 0.25]


async def by_topic(send):
    return await silence(send) if send.topic.id == "silent" else Result.accepted()


async def test_each_send_has_its_own_deadline():
    async with sending(canned(by_topic)) as send:
        patient = asyncio.create_task(send("silent", timeout=600))
        for _ in range(2):
            sends = [send(topic, timeout=limit) for topic in ("silent", "quick") for limit in LIMITS]
            statuses = [result.status for result in await asyncio.gather(*sends)]
            assert statuses == ["timeout", "timeout", "accepted", "accepted"]
        assert patient.cancel()


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_send_that_is_over_leaves_its_task_alone(limit):
    async with sending(canned(by_topic)) as send:
        await send("quick", timeout=limit)
        assert (await send("silent", timeout=limit + 0.1)).status == "timeout"
        assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("limit", LIMITS)
async def test_a_cancellation_that_comes_with_the_deadline_is_not_lost(limit):
    async def cancelled_as_well(send):
        try:
            await silence(send)
        finally:
            task.cancel()

    async with sending(canned(cancelled_as_well)) as send:
        task = asyncio.create_task(send("a", timeout=limit))
        await asyncio.wait([task])
    assert task.cancelled()


async def test_a_transport_that_answers_as_its_time_runs_out_is_heard():
    async def at_the_last_moment(send):
        with suppress(asyncio.CancelledError):
            await silence(send)
        return Result.accepted()

    async with sending(canned(at_the_last_moment)) as send:
        assert (await send("a", timeout=0.25)).status == "accepted"
        assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("limit", LIMITS)
async def test_the_deadline_ends_a_finalisers_send(limit):
    class Work: ...

    statuses = []

    async def work(sender: MessageSender) -> AsyncIterator[Work]:
        yield Work()
        statuses.append((await sender.send("silent", timeout=limit)).status)

    async def handler(request: None, work: Work, sender: MessageSender) -> None:
        await sender.send("quick")  # The shared timer is then set from outside the finaliser.

    def configure(app):
        app.add_handler(handler, topic="a").route_outbound("*", to=canned(by_topic))

    async with build(configure, services=lambda services: services.add_scoped(Work, work)) as host:
        await host.invoke("a")
    assert statuses == ["timeout"]


def test_deadlines_hold_when_the_host_starts_again_on_another_loop():
    host = build(lambda app: app.route_outbound("*", to=canned(by_topic), timeout=0.25))

    async def status_of(topic):
        async with host, asyncio.timeout(30):
            return (await (await host.get(MessageSender)).send(topic)).status

    assert [asyncio.run(status_of(topic)) for topic in ("quick", "silent")] == ["accepted", "timeout"]
