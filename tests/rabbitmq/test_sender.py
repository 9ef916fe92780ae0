import asyncio
import ssl
import subprocess
import tracemalloc
from contextlib import asynccontextmanager

import pytest

from benzene import MessageSender
from benzene_hosting import HostBuilder
from benzene_hosting.rabbitmq import RabbitMqSender
from tests.rabbitmq.support import Proxy, Queue
from tests.rabbitmq.test_consumer import consuming
from tests.servers import HOST, free_port, require, wait_until_async
from tests.servers.process import unique
from tests.support import startup


@pytest.fixture
async def queue(rabbitmq):
    return await Queue(rabbitmq.url).create()


@asynccontextmanager
async def sending(url, **options):
    sender = RabbitMqSender(url=url, **options)
    async with HostBuilder(startup(lambda app: app.route_outbound("*", to=sender))).build() as host:
        yield (await host.get(MessageSender)).send


async def test_a_message_is_persistent_and_routed_by_its_topic(queue):
    async with sending(queue.url) as send:
        assert (await send(queue.name, {"a": 1}, {"Tenant": "t"}, message_id="m")).status == "accepted"
        assert (await send(queue.name)).is_successful
    message, empty = await queue.get(), await queue.get()
    assert message.body == b'{"a":1}'
    assert message.headers == {"topic": queue.name, "tenant": "t", "idempotency-key": "m"}
    assert (message.delivery_mode, message.message_id, message.content_type) == (2, "m", "application/json")
    assert (empty.body, empty.content_type) == (b"", None)


async def test_an_unroutable_message_fails_unless_it_is_not_mandatory(queue):
    async with sending(queue.url) as send:
        result = await send(unique("nowhere"), 1)
        assert (result.status, "no queue" in result.errors[0].message) == ("service-unavailable", True)
    async with sending(queue.url, mandatory=False) as send:
        assert (await send(unique("nowhere"), 1)).is_successful


@pytest.mark.parametrize("message_id", [None, "shared"])
async def test_each_of_many_concurrent_sends_gets_its_own_outcome(queue, message_id):
    topics = [queue.name if number % 3 else "nowhere" for number in range(300)]
    async with Proxy(queue.url) as proxy, sending(proxy.url) as send:
        results = await asyncio.gather(*(send(topic, 1, message_id=message_id) for topic in topics))
    assert [result.is_successful for result in results] == [topic != "nowhere" for topic in topics]
    assert (await queue.ready(), proxy.connections) == (200, 1)


async def test_concurrent_sends_of_any_size_arrive_whole_and_in_order(queue):
    bodies = [b"%d," % number * (50_000 if number % 40 == 39 else 1) for number in range(200)]
    async with sending(queue.url) as send:
        assert (await send(queue.name, b"first")).is_successful
        results = await asyncio.gather(*(send(queue.name, body) for body in bodies))
    assert all(result.is_successful for result in results)
    async with queue.channel() as channel:
        source = await channel.get_queue(queue.name)
        assert [(await source.get(no_ack=True)).body for _ in range(201)] == [b"first", *bodies]


async def test_a_full_queue_refuses(rabbitmq):
    queue = await Queue(rabbitmq.url).create(max_length=1, overflow="reject-publish")
    async with sending(queue.url) as send:
        assert [(await send(queue.name, 1)).status for _ in range(2)] == ["accepted", "service-unavailable"]


async def test_a_message_that_is_too_large_is_no_outage(rabbitmq, queue):
    # RabbitMQ 3 reads the first, and 4 the second.
    setting = (
        "application:set_env(rabbit, max_message_size, {0}), persistent_term:put(max_message_size, {0})."
    )
    usual = rabbitmq.ctl("eval", "application:get_env(rabbit, max_message_size, 0).").strip()
    rabbitmq.ctl("eval", setting.format(1000))
    try:
        async with sending(queue.url) as send:
            results = await asyncio.gather(send(queue.name, b"x" * 1001), send(queue.name, b"x"))
            assert [result.status for result in results] == ["bad-request", "service-unavailable"]
            assert (await send(queue.name, b"x" * 1000)).is_successful
    finally:
        rabbitmq.ctl("eval", setting.format(usual))


async def test_a_missing_exchange_fails_sends_only_until_it_exists(queue):
    exchange = unique("exchange")
    async with sending(queue.url, exchange=exchange) as send:
        assert (await send("a", 1)).status == "service-unavailable"
        async with queue.channel() as channel:
            await (await channel.get_queue(queue.name)).bind(await channel.declare_exchange(exchange), "a")
        assert (await send("a", 1)).is_successful


async def test_a_broker_that_is_down_fails_the_send_and_not_start_up(capfd):
    async with sending(f"amqp://user:hunter2@{HOST}:{free_port()}") as send:
        assert (await send("a", 1)).status == "service-unavailable"
    assert "hunter2" not in "".join(capfd.readouterr())


async def test_a_send_succeeds_only_on_confirmation_and_the_next_one_reconnects(queue):
    async with Proxy(queue.url) as proxy, sending(proxy.url) as send:
        assert (await send(queue.name, 1)).is_successful
        proxy.silence()
        assert (await send(queue.name, 2, timeout=0.2)).status == "timeout"
        waiting = asyncio.create_task(send(queue.name, "third"))
        await asyncio.sleep(0.05)
        proxy.cut()
        assert (await waiting).status == "service-unavailable"
        assert (await send(queue.name, 4)).is_successful
    assert await queue.ready() == 2


async def test_a_link_that_goes_silent_fails_the_send_and_does_not_cancel_its_caller(queue):
    async with Proxy(queue.url) as proxy, sending(f"{proxy.url}?heartbeat=1") as send:
        assert (await send(queue.name, 1)).is_successful
        proxy.silence()
        assert (await send(queue.name, 2)).status == "service-unavailable"
        assert (await send(queue.name, 3)).is_successful


async def test_sends_to_a_broker_that_reads_nothing_do_not_pile_up_and_fail_with_the_link(queue):
    body = b"x" * 1_000_000
    async with Proxy(queue.url) as proxy, sending(proxy.url) as send:
        assert (await send(queue.name, 1)).is_successful
        proxy.stop_reading()
        tracemalloc.start()
        try:
            for _ in range(80):
                assert (await send(queue.name, body, timeout=0.01)).status == "timeout"
            assert tracemalloc.get_traced_memory()[0] < 30 * len(body)
        finally:
            tracemalloc.stop()
        waiting = asyncio.gather(*(send(queue.name, 1) for _ in range(30)))
        await asyncio.sleep(0.05)
        proxy.cut()
        assert {result.status for result in await waiting} == {"service-unavailable"}


@pytest.mark.parametrize("connected", [True, False])
async def test_stopping_on_a_silent_link_leaves_no_task_to_keep_the_process_alive(queue, connected):
    async with Proxy(queue.url) as proxy:
        before, proxy.mute = asyncio.all_tasks(), not connected
        async with sending(proxy.url) as send, consuming(queue, url=proxy.url) as run:
            if connected:
                assert (await send("nowhere", 1)).status == "service-unavailable"
                await run.reaches("connected")
                proxy.silence()
            assert (await send(queue.name, 1, timeout=0.2)).status == "timeout"

        def left():
            return [task for task in asyncio.all_tasks() - before if "Proxy" not in repr(task.get_coro())]

        await wait_until_async(lambda: not left(), 10, what="the library's tasks to end")


async def test_neither_the_password_nor_a_message_is_logged_even_when_debugging(queue, caplog):
    async with Proxy(queue.url) as proxy, sending(proxy.url) as send:
        caplog.set_level("DEBUG", "aiormq")
        caplog.set_level("DEBUG", "aio_pika")
        assert (await send(queue.name, 1)).is_successful
        proxy.stop_reading()
        assert (await send(unique("nowhere"), "hunter2", timeout=0.1)).status == "timeout"
        proxy.read_on()
        assert (await send(queue.name, 2)).is_successful
    assert "Basic.Return" in caplog.text
    assert "hunter2" not in caplog.text
    assert "guest:guest" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"topic": "é" * 128},
        {"message_id": "m" * 256},
        {"headers": {"n" * 129: "v"}},
        {"message_id": "\ud800"},
        {"headers": {"content-type": "t" * 256}},
        {"headers": {"large": "v" * 200_000}},
    ],
    ids=["routing key", "message id", "header name", "surrogate", "content type", "headers"],
)
async def test_what_amqp_cannot_carry_is_refused_and_the_connection_stays(queue, options):
    async with Proxy(queue.url) as proxy, sending(proxy.url) as send:
        assert (await send(**{"topic": queue.name, **options})).status == "bad-request"
        assert (await send(queue.name, b"x" * 1_000_000, {"large": "v" * 130_000})).is_successful
    assert (proxy.connections, await queue.ready()) == (1, 1)


async def test_both_directions_use_tls_and_check_the_certificate(queue, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    openssl = require(program="openssl", install="apt-get install openssl")
    subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    async with Proxy(queue.url, tls=tls) as proxy:
        async with sending(proxy.url) as send, consuming(queue, url=proxy.url) as run:
            assert not (await send(queue.name, 1)).is_successful
            await run.reaches("disconnected")
        url = f"{proxy.url}?cafile={certificate}"
        async with sending(url, routing_key=queue.name) as send, consuming(queue, url=url) as run:
            assert (await send("job", 1)).is_successful
            await wait_until_async(lambda: run.done)
