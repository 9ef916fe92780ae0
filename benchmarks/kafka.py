"""Consuming and sending on Apache Kafka, beside FastStream and the bare client: `python -m benchmarks kafka`.

Every consumer keeps each partition's order, commits a record only after its work, and has Benzene's prefetch.
Every send is idempotent, has a topic and an id, and awaits its confirmation. The broker shares the machine, so
the rate depends on it too; the CPU time is this process's alone.
"""

import asyncio
import os
import threading
from contextlib import asynccontextmanager
from functools import partial

import uvloop
from confluent_kafka import Consumer, Producer

from benchmarks import brokers, domain
from benchmarks.brokers import TOPIC, compare, compare_sends
from benzene_hosting.kafka import KafkaConsumer, KafkaSender
from tests.servers.apache_kafka import ApacheKafka
from tests.servers.process import unique

PARTITIONS, BATCH = 16, 1000
# With librdkafka's default, a consumer that has emptied its prefetch idles for a second.
PREFETCH = {"fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 4096, "queued.min.messages": 10_000}


async def benzene_consumes(address, topic, meter, wait=0):
    mount = KafkaConsumer(bootstrap_servers=address, group_id=unique("group"), topics=[topic])
    async with brokers.benzene_consumer(mount, meter, wait):
        await meter.done.wait()


def faststream_broker(address, **options):
    from faststream.confluent import KafkaBroker

    return KafkaBroker(address, logger=None, allow_auto_create_topics=False, **options)


async def run_faststream(address, meter, handler, subscriptions):
    from faststream import AckPolicy

    broker = faststream_broker(address, config=PREFETCH)
    common = {"group_id": unique("group"), "auto_offset_reset": "earliest"}
    for topics, options in subscriptions:
        broker.subscriber(*topics, ack_policy=AckPolicy.NACK_ON_ERROR, **common, **options)(handler)
    async with broker:
        await broker.start()
        await meter.done.wait()


async def faststream_consumes(address, topic, meter):
    await run_faststream(address, meter, brokers.faststream_handler(meter, 0), [([topic], {})])


async def faststream_consumes_batches(address, topic, meter):
    """Its quickest way. A whole batch then shares one unit of work, and comes again if one record fails."""

    async def handle(orders: list[domain.PeerOrder], pricing=brokers.faststream_pricing()):  # noqa: B008
        for order in orders:
            pricing.total(order)
            meter.tick()

    await run_faststream(address, meter, handle, [([topic], {"batch": True, "max_records": BATCH})])


async def faststream_consumes_by_partition(address, topic, meter, wait):
    """`max_workers` would give up order and commit before the work, so each partition has a subscriber."""
    from faststream.confluent import TopicPartition

    each = [([], {"partitions": [TopicPartition(topic, number)]}) for number in range(PARTITIONS)]
    await run_faststream(address, meter, brokers.faststream_handler(meter, wait), each)


async def bare_consumes(address, topic, meter):
    settings = {"group.id": unique("group"), "auto.offset.reset": "earliest", "enable.auto.commit": False}
    with Consumer({"bootstrap.servers": address, **settings, **PREFETCH}) as client:
        client.subscribe([topic])
        while not meter.done.is_set():
            for record in (records := client.consume(BATCH, 0.01)):
                order = domain.PeerOrder.model_validate_json(record.value())
                domain.Pricing(domain.UnitOfWork(domain.STORE), domain.CLOCK).total(order)
                meter.tick()
            if records:
                client.commit()


def benzene_sender(address, topic, order):
    return brokers.benzene_sender(KafkaSender(bootstrap_servers=address, topic=topic), order)


@asynccontextmanager
async def faststream_sender(address, topic, order):
    async with faststream_broker(address, enable_idempotence=True, acks="all") as broker:
        yield partial(broker.publish, order, topic, headers={"topic": TOPIC})


@asynccontextmanager
async def bare_sender(address, topic, order):
    """A future for each send, and a thread that waits for the confirmations."""
    loop, closing = asyncio.get_running_loop(), threading.Event()

    def poll():
        while not closing.is_set():
            producer.poll(0.1)

    async def send():
        confirmed = loop.create_future()
        producer.produce(
            topic,
            order.model_dump_json(),
            headers={"topic": TOPIC, "message-id": os.urandom(16).hex()},
            callback=lambda error, _: loop.call_soon_threadsafe(confirmed.set_result, error),
        )
        assert await confirmed is None

    with Producer({"bootstrap.servers": address, "enable.idempotence": True, "linger.ms": 0}) as producer:
        (polling := threading.Thread(target=poll)).start()
        try:
            yield send
        finally:
            closing.set()
            polling.join()


def filled_topic(kafka, lines, count):
    topic, body = kafka.create_topic(partitions=PARTITIONS), domain.order_json(lines)
    with Producer({"bootstrap.servers": kafka.bootstrap_servers, "log_level": 0}) as producer:
        for number in range(count):
            producer.produce(topic, body, partition=number % PARTITIONS, headers={"topic": TOPIC})
    return topic


async def consuming(kafka):
    def on(topic, run, **options):
        return partial(run, kafka.bootstrap_servers, topic, **options)

    small, large = filled_topic(kafka, 3, 80_000), filled_topic(kafka, 1000, 320)
    rivals = {
        "benzene": (on(small, benzene_consumes), 80_000),
        "bare": (on(small, bare_consumes), 80_000),
        "faststream": (on(small, faststream_consumes), 2_000),
        "faststream, in batches": (on(small, faststream_consumes_batches), 40_000),
    }
    await compare("Consume 3 lines", rivals, {"bare": 0.5, "faststream": 5})

    runs = {"benzene": benzene_consumes, "bare": bare_consumes, "faststream": faststream_consumes}
    await compare("Consume 1,000 lines", {name: (on(large, run), 320) for name, run in runs.items()})

    runs = {"benzene": benzene_consumes, "faststream, by partition": faststream_consumes_by_partition}
    rivals = {name: (on(small, run, wait=0.01), 2_000) for name, run in runs.items()}
    await compare(f"Consume with a 10 ms wait, {PARTITIONS} partitions", rivals)


async def sending(kafka):
    place = kafka.bootstrap_servers, kafka.create_topic(partitions=PARTITIONS)
    senders = {"benzene": benzene_sender, "bare": bare_sender, "faststream": faststream_sender}
    for lines, at_once, count in (3, 1, 2_000), (3, 100, 10_000), (1000, 10, 300):
        await compare_sends({n: partial(each, *place) for n, each in senders.items()}, lines, at_once, count)


if __name__ == "__main__":
    with ApacheKafka() as broker:
        uvloop.run(consuming(broker))
        uvloop.run(sending(broker))
