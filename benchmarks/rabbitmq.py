"""Consuming and sending on RabbitMQ, beside FastStream and the bare client: `python -m benchmarks rabbitmq`.

Every consumer has the same prefetch, and acknowledges after its work. Every send is persistent, mandatory and
confirmed. The broker shares the machine, so the rate depends on it too; the CPU time is this process's alone.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from functools import partial

import aiormq
import uvloop
from pamqp.commands import Basic

from benchmarks import brokers, domain
from benchmarks.brokers import TOPIC, compare, compare_sends
from benzene_hosting.rabbitmq import RabbitMqConsumer, RabbitMqSender
from tests.servers.programs import RabbitMq

QUEUE = "orders"
#: Every consumer runs as many at once.
PREFETCH = 200


def benzene_consumer(url, meter, wait):
    mount = RabbitMqConsumer(url=url, queue=QUEUE, prefetch=PREFETCH, concurrency=PREFETCH)
    return brokers.benzene_consumer(mount, meter, wait)


@asynccontextmanager
async def faststream_consumer(url, meter, wait):
    from faststream import AckPolicy
    from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

    broker = RabbitBroker(url, logger=None, default_channel=Channel(prefetch_count=PREFETCH))
    subscribe = broker.subscriber(RabbitQueue(QUEUE, durable=True), ack_policy=AckPolicy.NACK_ON_ERROR)
    subscribe(brokers.faststream_handler(meter, wait))
    async with broker:
        await broker.start()
        yield


@asynccontextmanager
async def bare_consumer(url, meter, wait):
    async def handle(message):
        order = domain.PeerOrder.model_validate_json(message.body)
        domain.Pricing(domain.UnitOfWork(domain.STORE), domain.CLOCK).total(order)
        if wait:
            await asyncio.sleep(wait)
        await channel.basic_ack(message.delivery_tag, wait=False)
        meter.tick()

    async with aiormq.Connection(url) as connection:
        channel = await connection.channel(publisher_confirms=False)
        await channel.basic_qos(prefetch_count=PREFETCH)
        await channel.basic_consume(QUEUE, handle)
        yield
        await channel.close()


def benzene_sender(url, order):
    return brokers.benzene_sender(RabbitMqSender(url=url, routing_key=QUEUE), order)


@asynccontextmanager
async def faststream_sender(url, order):
    from faststream.rabbit import Channel, RabbitBroker

    async with RabbitBroker(url, logger=None, default_channel=Channel(on_return_raises=True)) as broker:
        yield partial(broker.publish, order, QUEUE, headers={"topic": TOPIC}, persist=True)


@asynccontextmanager
async def bare_sender(url, order):
    async def send():
        own = {"headers": {"topic": TOPIC}, "delivery_mode": 2, "message_id": os.urandom(16).hex()}
        body, properties = order.model_dump_json().encode(), Basic.Properties("application/json", **own)
        await channel.basic_publish(
            body, routing_key=QUEUE, properties=properties, mandatory=True, wait=False
        )

    async with aiormq.Connection(url) as connection:
        channel = await connection.channel()
        yield send


async def consuming(url, channel, lines, wait, count):
    body, properties = (
        domain.order_json(lines),
        Basic.Properties("application/json", headers={"topic": TOPIC}),
    )

    async def waiting():
        return (await channel.queue_declare(QUEUE, passive=True)).message_count

    async def run(consumer, meter):
        for _ in range(count):
            await channel.basic_publish(body, routing_key=QUEUE, properties=properties, wait=False)
        while await waiting() < count:
            await asyncio.sleep(0.02)
        async with consumer(url, meter, wait):
            await meter.done.wait()
        assert await waiting() == 0

    title = f"Consume {lines:,} lines" + (f" with a {wait * 1000:.0f} ms wait" if wait else "")
    consumers = {"benzene": benzene_consumer, "bare": bare_consumer, "faststream": faststream_consumer}
    rivals = {name: (partial(run, consumer), count) for name, consumer in consumers.items()}
    await compare(title, rivals, {"faststream": 2} if lines == 3 else None)


async def sending(url, channel, lines, at_once, count):
    @asynccontextmanager
    async def then_purging(sender, order):
        async with sender(url, order) as send:
            yield send
        await channel.queue_purge(QUEUE)

    senders = {"benzene": benzene_sender, "bare": bare_sender, "faststream": faststream_sender}
    await compare_sends(
        {n: partial(then_purging, each) for n, each in senders.items()}, lines, at_once, count
    )


async def main(url):
    async with aiormq.Connection(url) as connection:
        channel = await connection.channel(publisher_confirms=False)
        await channel.queue_declare(QUEUE, durable=True)
        for lines, wait, count in (3, 0, 4000), (3, 0.01, 4000), (1000, 0, 300):
            await consuming(url, channel, lines, wait, count)
        for lines, at_once, count in (3, 1, 300), (3, 100, 3000), (1000, 100, 400):
            await sending(url, channel, lines, at_once, count)


if __name__ == "__main__":
    with RabbitMq() as broker:
        uvloop.run(main(broker.url))
