import asyncio
from datetime import UTC, datetime

import pytest

from benzene import Clock, Context, MessageSender, Result
from benzene_hosting import Backoff, HostBuilder
from benzene_hosting.memory import MemoryConsumer, MemorySender
from benzene_hosting.parts import DeadLetterSource
from benzene_hosting.testing import TestHost
from tests.servers import wait_until_async
from tests.support import startup, startup_error


def application(handler, more=lambda app: None, **options):
    def configure(app):
        app.add_handler(handler, topic="job").route_outbound("job", to=MemorySender())
        more(app.mount(MemoryConsumer(**options)))

    return startup(configure)


async def nothing(number: int) -> None:
    pass


@pytest.mark.parametrize(
    ("host", "consumer", "advice"),
    [
        ("server", None, "app.mount(MemoryConsumer(queue='default'))"),
        ("in-process", MemoryConsumer(enabled=False), "leave it enabled"),
        ("worker", MemoryConsumer(queue="other"), "queue 'default'"),
        ("web", MemoryConsumer(), "The web host runs no consumers"),
        ("lambda", MemoryConsumer(), "The lambda host runs no consumers"),
    ],
)
def test_a_sender_with_no_consumer_in_its_process_fails_start_up(host, consumer, advice):
    def configure(app):
        app.route_outbound("job", to=MemorySender())
        if consumer:
            app.mount(consumer)

    assert advice in startup_error(configure, host=host)


def test_two_consumers_of_one_queue_fail_start_up():
    def configure(app):
        app.route_outbound("job", to=MemorySender()).mount(MemoryConsumer()).mount(MemoryConsumer(name="b"))

    assert "queue= of its own" in startup_error(configure)


async def test_the_test_host_catches_sends_and_runs_no_consumer():
    async with TestHost(application(nothing)) as host:
        await (await host.get(MessageSender)).send("job", 1)
        assert ([sent.message for sent in host.sent], host.host.mounts) == ([1], [])


async def test_two_hosts_of_one_application_share_nothing():
    seen = []

    async def handle(number: int, context: Context) -> None:
        seen.append((number, context.message_id, context.native.key))

    builder = HostBuilder(application(handle))
    async with builder.build() as first, builder.build() as second:
        await (await first.get(MessageSender)).send("job", 1, message_id="m", key="k")
        assert (first.mounts[0].backlog, second.mounts[0].backlog) == (1, 0)
    assert seen == [(1, "m", "k")]


async def test_a_full_queue_refuses_until_it_has_room():
    async with HostBuilder(application(nothing, capacity=2)).build() as host:
        sender = await host.get(MessageSender)
        statuses = [(await sender.send("job", number)).status for number in range(3)]
        assert statuses == ["accepted", "accepted", "service-unavailable"]
        await wait_until_async(lambda: not host.mounts[0].backlog)
        assert (await sender.send("job", 3)).is_successful


async def test_shutdown_handles_the_whole_queue_and_what_is_sent_meanwhile():
    seen = []

    async def handle(number: int, sender: MessageSender) -> Result[None]:
        await asyncio.sleep(0.001)
        seen.append(number)
        return await sender.send("job", number + 100) if number < 100 else Result.ok()

    async def farewell():
        yield
        async with host.scope() as scope:
            assert (await (await scope.get(MessageSender)).send("job", 500)).is_successful

    builder = HostBuilder(
        application(handle, lambda app: app.add_background_service(farewell), concurrency=3)
    )
    async with builder.build() as host:
        for number in range(100):
            await (await host.get(MessageSender)).send("job", number)
    assert sorted(seen) == [*range(200), 500]


class Patient(Backoff):
    def delay(self, attempt, first, longest):
        return 4 * first


@pytest.mark.parametrize("backoff", [Backoff, Patient])
async def test_a_message_that_has_just_failed_gets_its_retry_at_shutdown(backoff):
    async def handle(number: int, context: Context) -> Result[None]:
        return Result.ok() if context.delivery_count == 2 else Result.conflict()

    builder = HostBuilder(application(handle, retry_delay=0.2))
    async with builder.with_services(lambda each: each.add_singleton(Backoff, backoff)).build() as host:
        await (await host.get(MessageSender)).send("job", 1)
    assert host.mounts[0].backlog == 0


async def test_shutdown_waits_out_a_short_outage_for_messages_that_have_not_been_tried():
    failures = iter(range(40))

    async def handle(number: int) -> Result[None]:
        return Result.ok() if next(failures, None) is None else Result.service_unavailable()

    async with HostBuilder(application(handle, concurrency=5, retry_delay=0.01)).build() as host:
        for number in range(100):
            await (await host.get(MessageSender)).send("job", number)
    assert host.mounts[0].backlog == 0


async def test_what_is_lost_at_shutdown_is_logged_and_later_sends_are_refused(capsys):
    async def fail(number: int) -> Result[None]:
        return Result.conflict()

    builder = HostBuilder(application(fail, retry_delay=0.05)).with_config(
        {"benzene:host:grace_period": 3600}
    )
    async with builder.build() as host:
        await (await host.get(MessageSender)).send("job", 1)
    assert "lost at shutdown" in "".join(capsys.readouterr())
    assert not host.mounts[0].put(b"1", {"topic": "job"}).is_successful


async def test_dead_letters_are_kept_up_to_the_capacity_and_then_messages_stay():
    runs = []

    async def refuse(number: int) -> Result[None]:
        runs.append(number)
        return Result.bad_request()

    options = {"capacity": 1, "dead_letter_on": ["bad-request"], "retry_delay": 0.01}
    async with HostBuilder(application(refuse, **options)).build() as host:
        sender, (consumer,) = await host.get(MessageSender), host.mounts
        await sender.send("job", 1)
        await wait_until_async(lambda: not consumer.backlog)
        await sender.send("job", 2)
        await wait_until_async(lambda: runs.count(2) > 1)
        assert (runs.count(1), consumer.backlog) == (1, 1)


async def test_a_dead_letter_has_the_time_of_the_registered_clock():
    class Stopped(Clock):
        def now(self):
            return datetime(2001, 2, 3, tzinfo=UTC)

    async def refuse(number: int) -> Result[None]:
        return Result.bad_request()

    builder = HostBuilder(application(refuse, dead_letter_on=["bad-request"]))
    async with builder.with_services(lambda services: services.add_singleton(Clock, Stopped)).build() as host:
        await (await host.get(MessageSender)).send("job", 1)
        await wait_until_async(lambda: not host.mounts[0].backlog)
        async with host.services.instances(DeadLetterSource)[0].open(host) as letters:
            assert [letter.failed_at async for letter in letters.peek()] == [Stopped().now()]
