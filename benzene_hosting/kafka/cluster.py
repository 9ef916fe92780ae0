"""Blocking reads and writes at given positions, for an operator. It joins no group and commits nothing."""

import heapq
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from benzene_hosting.kafka.clients import open_client
from benzene_hosting.kafka.dead_letters import ANY_SIZE
from benzene_hosting.kafka.options import KafkaOptions

_TIMEOUT = 15
#: This much of each partition is in memory at a time.
_PIECE_BYTES = 1 << 20
_PIECE_RECORDS = 1000
_READING = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 10,
    "queued.max.messages.kbytes": 2048,
    "fetch.queue.backoff.ms": 10,
}


class Cluster:
    def __init__(self, owner: KafkaOptions, given: Mapping[str, Any], group: str) -> None:
        self._owner = owner
        self._given = {name: value for name, value in given.items() if name != "group.instance.id"}
        self._consumer = open_client(Consumer, owner, self._given | _READING | {"group.id": group})
        self._consumer.poll(0)  # Serves its OAuth callback.

    def offsets(self, topic: str) -> dict[int, range]:
        """The offsets that each partition has now. A topic that does not exist has no partitions."""
        found = self._consumer.list_topics(topic, timeout=_TIMEOUT).topics[topic]
        if found.error is not None and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise ConnectionError(f"Kafka will not describe {topic}: {found.error.name()}.")
        ends = self._consumer.get_watermark_offsets
        return {each: range(*ends(TopicPartition(topic, each), _TIMEOUT)) for each in found.partitions}

    def read(self, topic: str, offsets: Mapping[int, range]) -> Iterator[Message]:
        """Oldest first, and each partition in its own order."""
        partitions = (self._read(topic, partition, offsets[partition]) for partition in sorted(offsets))
        return heapq.merge(*partitions, key=lambda record: record.timestamp()[1])

    def _read(self, topic: str, partition: int, offsets: range) -> Iterator[Message]:
        start = offsets.start
        while start < offsets.stop:
            self._consumer.assign([TopicPartition(topic, partition, start)])
            piece, size = list[Message](), 0
            while start < offsets.stop and size < _PIECE_BYTES and len(piece) < _PIECE_RECORDS:
                if (record := self._next(topic)) is None:
                    start = offsets.stop
                elif (start := (record.offset() or 0) + 1) <= offsets.stop:
                    piece.append(record)
                    size += len(record)
            yield from piece

    def _next(self, topic: str) -> Message | None:
        """`None` at the end of the partition."""
        if (record := self._consumer.poll(_TIMEOUT)) is None:
            raise TimeoutError(f"Kafka did not answer a read of {topic}.")
        if (error := record.error()) is not None and error.code() != KafkaError._PARTITION_EOF:
            raise ConnectionError(f"Kafka refuses a read of {topic}: {error.name()}.")
        return record if error is None else None

    def write(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Any = None
    ) -> None:
        """Return once the brokers have confirmed the record."""
        errors: list[KafkaError | None] = []
        self._producer.produce(
            topic, value, key, partition, callback=lambda error, _: errors.append(error), headers=headers
        )
        self._producer.flush(2 * _TIMEOUT)
        if not errors or errors[0] is not None:
            reason = errors[0].name() if errors and errors[0] is not None else "no answer"
            raise ConnectionError(f"Kafka did not confirm a write to {topic}: {reason}.")

    def may_be_compacted(self, topic: str) -> bool:
        """Also true where the topic's settings cannot be read."""
        resource = ConfigResource("topic", topic)
        try:
            settings = self._admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource].result()
            return "compact" in settings["cleanup.policy"].value
        except (KafkaException, KeyError):
            return True

    def create(self, topic: str, config: dict[str, str]) -> None:
        """With one partition, and the cluster's default number of replicas."""
        new = NewTopic(topic, 1, config=config)
        try:
            self._admin.create_topics([new], request_timeout=_TIMEOUT)[topic].result()
        except KafkaException as refusal:
            if (name := refusal.args[0].name()) != "TOPIC_ALREADY_EXISTS":
                raise ConnectionError(f"Kafka did not create the topic {topic}: {name}.") from None
        ends = time.monotonic() + _TIMEOUT
        while not self._consumer.list_topics(topic, timeout=_TIMEOUT).topics[topic].partitions:
            if time.monotonic() > ends:
                raise TimeoutError(f"The new topic {topic} did not appear.")
            time.sleep(0.05)

    def close(self) -> None:
        self._consumer.close()
        for name in ("_producer", "_admin"):  # Dropping a client destroys it.
            self.__dict__.pop(name, None)

    @cached_property
    def _admin(self) -> AdminClient:
        admin = open_client(AdminClient, self._owner, self._given, "CONFWARN")
        admin.poll(0)
        return admin

    @cached_property
    def _producer(self) -> Producer:
        # The broker's limit is on the compressed size, so the original may have been within it only that way.
        large = {"message.max.bytes": ANY_SIZE, "compression.type": "gzip"}
        settings = self._owner.producer_settings(self._given, _TIMEOUT) | large
        return open_client(Producer, self._owner, settings, "CONFWARN")
