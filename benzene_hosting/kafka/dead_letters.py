"""Copying a record that is given up to the dead-letter topic."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, Message

from benzene import Context, Headers
from benzene_hosting.kafka.options import KafkaOptions
from benzene_hosting.kafka.producer import ConfirmingProducer
from benzene_hosting.kafka.records import headers_of
from benzene_hosting.oneway import DeadLetterRefused, failure_reason
from benzene_hosting.oneway.origins import KAFKA_ORIGINAL_GROUP, KAFKA_ORIGINAL_TOPIC, KAFKA_REASON
from benzene_hosting.oneway.record_ids import REPLAY_FOR

#: Who gave a dead letter up last, where and why, as JSON with a `format`.
FAILURE = "x-dlt-failure"
FORMAT = 1

_TIMEOUT = 30
#: librdkafka's highest limit on a record's size. Only the broker knows what is too large.
ANY_SIZE = 1_000_000_000


class DeadLetterWriter:
    def __init__(
        self, owner: KafkaOptions, given: Mapping[str, Any], topic: str, group: str, topic_header: str
    ) -> None:
        self._topic = topic
        self._group = group
        self._topic_header = topic_header
        settings = owner.producer_settings(given, _TIMEOUT) | {"message.max.bytes": ANY_SIZE}
        # The producers need the consumer's settings for credentials, and would warn of each consumer-only one.
        self._plain = ConfirmingProducer(owner, settings, "CONFWARN")
        self._compressing = ConfirmingProducer(owner, settings | {"compression.type": "gzip"}, "CONFWARN")

    async def write(self, fallback_topic: str, record: Message, context: Context) -> None:
        copy = (self._topic, record.value(), record.key(), self._headers(fallback_topic, record, context))
        async with asyncio.timeout(_TIMEOUT):
            error = await self._plain.write(copy)
            # The broker's limit is on the compressed size, so the original may have been within it only that way.
            if error is not None and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                error = await self._compressing.write(copy)
        if error is not None:
            raise DeadLetterRefused(f"Kafka did not confirm the write to {self._topic}: {error.name()}.")

    async def close(self) -> None:
        await asyncio.gather(self._plain.close(), self._compressing.close())

    def _headers(self, fallback_topic: str, record: Message, context: Context) -> list[tuple[str, Any]]:
        own = [pair for pair in headers_of(record) if pair[0].lower() != REPLAY_FOR]
        failure = {
            "format": FORMAT,
            "group": self._group,
            "topic": record.topic(),
            "partition": record.partition(),
            "offset": record.offset(),
            "attempts": context.delivery_count,
            "reason": failure_reason(context),
        }
        added = {
            KAFKA_REASON: context.result.status if context.result else "no result",
            FAILURE: json.dumps(failure),
        }
        # A dead letter that fails in its turn goes on naming the first record.
        if Headers.of(own).get(KAFKA_ORIGINAL_TOPIC) in (None, "", record.topic()):
            added |= {
                KAFKA_ORIGINAL_TOPIC: record.topic() or "",
                KAFKA_ORIGINAL_GROUP: self._group,
                "x-dlt-original-partition": str(record.partition()),
                "x-dlt-original-offset": str(record.offset()),
            }
        if not any(name.lower() == self._topic_header and value for name, value in own):
            # The dead-letter topic's name would otherwise route the copy.
            added[self._topic_header] = fallback_topic
        return [*(pair for pair in own if pair[0] not in added), *added.items()]
