"""Any headers survive the way to the dead-letter topic and back to an operator. It runs on the mock cluster."""

import random

import pytest

from benzene_hosting.parts import DeadLetterSource
from tests.kafka.support import Stream, Worker

pytestmark = pytest.mark.slow

NAMES = ["a", "benzene-message-id", "x-dlt-failure", "x-dlt-original-topic", "x-dlt-replay-for"]
VALUES = [None, b"", b"\xff", b"other", b"other group", b"{}", b'{"format": 1}']


async def test_every_dead_letter_is_listed_with_its_id_whatever_its_headers(kafka):
    chance, stream, dead = random.Random(1), Stream(kafka), Stream(kafka)
    kafka.create_topic(f"{dead.topic}.settled")

    def header():
        return chance.choice([str, str.title])(chance.choice(NAMES)), chance.choice(VALUES)

    stream.write({"value": b"{}", "headers": [("topic", "work"), header(), header()]} for _ in range(60))
    worker = Worker(stream.consumer(dead_letter_topic=dead.topic, dead_letter_on=["conflict"]))
    worker.failing.add(None)
    async with worker:
        await stream.commits([60])
    (source,) = worker.host.services.instances(DeadLetterSource)
    async with source.open(worker.host) as letters:
        listed = [letter.message_id async for letter in letters.peek()]
    assert listed == [context.message_id for context in worker.contexts]
