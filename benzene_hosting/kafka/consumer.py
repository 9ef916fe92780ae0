"""Consuming from Kafka: the mount, its settings and how a record becomes a context."""

import asyncio
import re
from contextlib import AbstractAsyncContextManager
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from benzene import Context, StartupError
from benzene.logs import log
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.kafka.options import KafkaOptions, kafka_topic, matches, overlap
from benzene_hosting.oneway import Partition, StreamConsumer
from benzene_hosting.oneway.origins import KAFKA_INCIDENTAL_HEADERS, kafka_origin
from benzene_hosting.oneway.positions import KeepsPosition, kafka_cluster
from benzene_hosting.oneway.record_ids import KafkaRecord
from benzene_hosting.parts import DeadLetters, DeadLetterSource, Mount

if TYPE_CHECKING:
    from confluent_kafka import Message

    from benzene_hosting.kafka.poller import Poller

_RESERVED = {
    "group.id": "set group_id",
    "enable.auto.commit": "offsets are committed once their messages have succeeded",
    "enable.auto.offset.store": "offsets are committed once their messages have succeeded",
    "auto.commit.interval.ms": "set commit_interval",
    "enable.partition.eof": "handlers get only records",
    "statistics.interval.ms": "the health check reads the statistics",
    "on_commit": "the health check watches the commits",
    "stats_cb": "the health check reads the statistics",
}


class KafkaConsumer(KafkaOptions, StreamConsumer, KeepsPosition):
    """A member of a consumer group. It commits an offset only when everything before it is done."""

    #: Required. The consumer group. By default, a new group starts at the earliest offset.
    group_id: str = ""
    #: Required. Kafka topics. One that begins with `^` is a regular expression, which need not match to the
    #: end of the name.
    topics: list[str] = field(default_factory=list)
    #: Where a message goes after `max_attempts`, or by `dead_letter_on`. It may not be among `topics`.
    dead_letter_topic: str | None = None
    #: How often progress is committed, and so how much of it a crash repeats.
    commit_interval: Seconds = 1

    dead_letter_setting: ClassVar[str] = "dead_letter_topic"
    position_setting: ClassVar[str] = "group_id"
    incidental_headers: ClassVar[tuple[str, ...]] = KAFKA_INCIDENTAL_HEADERS

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        if self.dead_letter_topic:
            source = DeadLetterSource(self.section.removeprefix("benzene:"), self._open_dead_letters)
            app.services.add_instance(DeadLetterSource, source)

    def _open_dead_letters(self, host: Host) -> AbstractAsyncContextManager[DeadLetters]:
        from benzene_hosting.kafka.letter import Reader
        from benzene_hosting.kafka.replay import open_dead_letters

        topic = kafka_topic(self.dead_letter_topic or "")
        reader = Reader(self, self.group_id, [*self._written])
        return open_dead_letters(self, self._membership.admin_settings, topic, reader)

    def bind(self, host: Host, *outer: Mount) -> None:
        from benzene_hosting.kafka.dead_letters import DeadLetterWriter
        from benzene_hosting.kafka.membership import Membership

        self.require("bootstrap_servers", "group_id", "topics")
        super().bind(host, *outer)
        self._polling: Poller | None = None
        #: Each Kafka topic, with its name as it was written.
        self._written = {name if name.startswith("^") else kafka_topic(name): name for name in self.topics}
        dead_letter_topic = kafka_topic(self.dead_letter_topic or "")
        self._check_topics(dead_letter_topic)
        self.claim_position(host, kafka_cluster(self.bootstrap_servers), self.group_id)
        given = self.given_settings(_RESERVED)
        own = {
            "group.id": self.group_id,
            "auto.commit.interval.ms": max(1, round(self.commit_interval * 1000)),
        }
        self._membership = Membership(self, [*self._written], given, own, host.settings.grace_period)
        self._dead_letters = DeadLetterWriter(self, given, dead_letter_topic, self.group_id, host.names.topic)
        self._first: Poller | None = None

    def _check_topics(self, dead_letter_topic: str) -> None:
        try:
            circles = [each for each in self._written if matches(each, dead_letter_topic)]
        except re.error as error:
            raise StartupError(f"{self!r} has a topic that is not a regular expression: {error}.") from None
        if dead_letter_topic and circles:
            raise StartupError(
                f"{self!r} consumes its own dead_letter_topic, so a failure would circle for ever."
            )

    def origin_of(self, context: Context) -> dict[str, Any]:
        return kafka_origin(context, context.raw.topic(), context.raw.key(), self.group_id)

    def competes_with(self, other: "KafkaConsumer") -> bool:
        # Members that would give a record to the same middleware and handler are replicas, and miss nothing.
        return any(
            overlap(ours, theirs) and self._treatment(ours) != other._treatment(theirs)
            for ours in self._written
            for theirs in other._written
        )

    def _treatment(self, subscription: str) -> object:
        """What decides which code runs for a record."""
        written = self._written[subscription]
        topic = self.fixed_topic or (None if written == subscription else written)
        return topic, None if self.handles is None else set(self.handles), self.middleware

    async def start(self, host: Host) -> None:
        # Some wrong settings, such as a missing certificate, show only in making a client, and must fail start-up.
        self._first = await self._connect()
        await super().start(host)

    async def consume(self) -> None:
        from benzene_hosting.kafka.poller import Fenced

        poller, self._first = self._first or await self._connect(), None
        self._polling = poller
        try:
            await poller.run(self.stopping)
        except Fenced:
            # Joining again would fence the other member, and the two would take turns for ever.
            log.error("Another member has this group.instance.id, so this one stays out", mount=repr(self))
            self.troubles["errors"] = {"": "FENCED_INSTANCE_ID"}
            self.disconnected("the member was fenced")
            await self.stopping.wait()
        finally:
            self._polling = None

    async def lag(self) -> int | None:
        return await self._polling.lag() if self._polling else None

    async def stop(self, grace: float) -> None:
        await super().stop(grace)
        await self._dead_letters.close()

    async def _connect(self) -> "Poller":
        from benzene_hosting.kafka.poller import Poller
        from benzene_hosting.kafka.session import Session

        poller = Poller(Session(self, self._partition), self._membership)
        await asyncio.to_thread(poller.open)
        return poller

    def _partition(self, topic: str, number: int) -> "Partition[Message]":
        from benzene_hosting.kafka.health import partition_name
        from benzene_hosting.kafka.records import headers_of

        fallback = self._written.get(topic, topic)

        def decode(record: "Message") -> Context:
            offset, timestamp = record.offset() or 0, record.timestamp()[1]
            unpacked = KafkaRecord(topic, number, offset, timestamp, headers_of(record), record.value())
            return unpacked.decode(self.context, record, fallback, self.group_id)

        give_up = partial(self._dead_letters.write, fallback) if self.dead_letter_topic else None
        return Partition(self, partition_name((topic, number)), decode, give_up)
