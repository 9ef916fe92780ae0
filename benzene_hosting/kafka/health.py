"""What one client's events mean for the mount's health and log. It runs on the loop."""

from collections.abc import Collection, Iterable

import msgspec
from confluent_kafka import KafkaError

from benzene.logs import log
from benzene_hosting.kafka.offsets import Key
from benzene_hosting.oneway import StreamConsumer


class _Group(msgspec.Struct):
    state: str


class _Broker(msgspec.Struct):
    nodeid: int
    state: str


class _Partition(msgspec.Struct):
    broker: int


class _Topic(msgspec.Struct):
    partitions: dict[int, _Partition]


class Statistics(msgspec.Struct):
    """The part of librdkafka's statistics that we read. Nothing else shows its connections' state."""

    cgrp: _Group
    brokers: dict[str, _Broker]
    topics: dict[str, _Topic]

    def unreachable(self, keys: Iterable[Key]) -> set[Key]:
        """Those of the partitions that have no connected broker to fetch from."""
        up = {broker.nodeid for broker in self.brokers.values() if broker.state == "UP"} - {-1}
        return set(keys) - {
            (name, number)
            for name, topic in self.topics.items()
            for number, partition in topic.partitions.items()
            if partition.broker in up
        }


def partition_name(key: Key) -> str:
    return f"{key[0]}[{key[1]}]"


class Health:
    def __init__(self, mount: StreamConsumer) -> None:
        self._mount = mount
        #: By topic, the error that has not yet been followed by a sign of life. The group's own is under "".
        self._errors: dict[str, str] = {}
        self._missing: dict[str, str] = {}
        self._unreachable: set[Key] = set()
        self._commit_error: str | None = None
        self._was_up = self._closed = False

    def sampled(self, statistics: Statistics, fetching: Collection[Key]) -> None:
        if statistics.cgrp.state == "up":
            self._connected()
        elif self._was_up and not self._mount.stopping.is_set():
            self._mount.disconnected("the group's coordinator cannot be reached")
        # Twice in a row, because a partition has no broker for a moment when it is assigned or its leader moves.
        before, self._unreachable = self._unreachable, statistics.unreachable(fetching)
        self._show("unreachable", sorted(map(partition_name, before & self._unreachable)))

    def committed(self, error: KafkaError | None) -> None:
        if error is not None and error.name() != self._commit_error:
            log.warning(
                "A commit was refused, so messages may come again",
                mount=repr(self._mount),
                error=error.name(),
            )
        self._commit_error = None if error is None else error.name()
        self._show("commit", self._commit_error)

    def refused(self, topic: str, error: KafkaError) -> None:
        if self._errors.get(topic) != error.name():
            where = {"mount": repr(self._mount), "kafka_topic": topic}
            log.warning("Kafka reported an error", **where, error=error.name(), reason=error.str())
        self._errors[topic] = error.name()
        self._show_errors()

    def missing(self, topics: dict[str, str]) -> None:
        for topic in topics.keys() - self._missing.keys():
            log.warning(
                "A topic cannot be read", mount=repr(self._mount), kafka_topic=topic, error=topics[topic]
            )
        self._missing = topics
        self._show_errors()

    def deleted(self, key: Key, count: int) -> None:
        """The loss is permanent, so health shows it for as long as the process runs."""
        name = partition_name(key)
        log.error(
            "Records were deleted before they were handled",
            mount=repr(self._mount),
            partition=name,
            lost=count,
        )
        lost = self._mount.troubles.setdefault("lost", {})
        lost[name] = lost.get(name, 0) + count

    def assigned(self, keys: Iterable[Key]) -> None:
        self.alive(keys)
        self.committed(None)

    def alive(self, keys: Iterable[Key]) -> None:
        if not self._was_up:
            self._connected()
        if self._errors:
            for topic in ("", *(topic for topic, _ in keys)):
                self._errors.pop(topic, None)
            self._show_errors()

    def close(self) -> None:
        for name in ("errors", "commit", "unreachable"):
            self._show(name, None)
        self._closed = True

    def _connected(self) -> None:
        if not self._closed:
            self._was_up = True
            self._mount.connected()

    def _show_errors(self) -> None:
        self._show("errors", self._errors | self._missing)

    def _show(self, name: str, trouble: object) -> None:
        if not self._closed:
            self._mount.set_trouble(name, trouble)
