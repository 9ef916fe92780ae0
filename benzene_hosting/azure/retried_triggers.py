"""The triggers that need a retry policy from the platform: Event Hubs, Kafka, Cosmos DB and timers."""

import base64
import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from benzene import Context
from benzene_hosting.azure.app_settings import endpoint_named, expand
from benzene_hosting.azure.documents import FeedReader
from benzene_hosting.azure.entities import EventHubReader
from benzene_hosting.azure.functions import Decorator
from benzene_hosting.azure.triggers import ConnectedTrigger, OneWayTrigger, Shape
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import Host
from benzene_hosting.oneway import BatchFailed, BatchSource
from benzene_hosting.oneway.origins import KAFKA_INCIDENTAL_HEADERS, kafka_origin
from benzene_hosting.oneway.positions import KeepsPosition, kafka_cluster
from benzene_hosting.oneway.record_ids import KafkaRecord, identify_event, seconds_of
from benzene_hosting.parts import Mount

if TYPE_CHECKING:
    from azure.functions import DocumentList, EventHubEvent, FunctionApp, KafkaEvent, TimerRequest

M = TypeVar("M")
#: The worker reads a delay as a time of day.
Delay = Annotated[Seconds, Field(gt=0, le=86_399)]


class _RetriedTrigger(OneWayTrigger):
    """The platform moves on when such a function fails, unless it has a retry policy."""

    #: The first wait of the platform's exponential back-off, in whole seconds, under a day.
    retry_delay: Delay = 1
    #: The longest wait of the platform's exponential back-off, in whole seconds, under a day.
    max_retry_delay: Delay = 60
    #: Give up after this many attempts, and lose what the function was given. Without it, never give up.
    max_attempts: Count | None = None

    def _retry_policy(self, app: "FunctionApp") -> Decorator:
        first, last = (
            time.strftime("%H:%M:%S", time.gmtime(math.ceil(seconds)))
            for seconds in (self.retry_delay, max(self.retry_delay, self.max_retry_delay))
        )
        retries = -1 if self.max_attempts is None else self.max_attempts - 1
        policy: Decorator = app.retry(
            "exponential_backoff", str(retries), minimum_interval=first, maximum_interval=last
        )
        return policy


class _BatchTrigger(_RetriedTrigger, BatchSource):
    shape: ClassVar[Shape] = "stream"

    async def _run_batch(
        self, messages: Sequence[M], decode: Callable[[M], Context], partition: Callable[[M], Hashable]
    ) -> None:
        if failed := await self.process_batch(messages, decode, partition):
            raise BatchFailed(
                f"{len(failed)} of {len(messages)} messages are not done. The log has the reason."
            )


def _attempt(invocation: Any) -> int:
    retry = getattr(invocation, "retry_context", None)
    return 1 + (retry.retry_count if retry else 0)


class EventHubTrigger(_BatchTrigger, ConnectedTrigger, EventHubReader):
    """A batch from one partition, in order. A failure stops it, and the whole batch comes again."""

    connection: str = "EventHubConnection"

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.claim_hub(host, endpoint_named(host.config, self.connection), partial(expand, host.config))

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        trigger = app.event_hub_message_trigger(
            "event", self.connection, self.event_hub, "BINARY", "MANY", self.consumer_group, **self.binding
        )
        return [trigger, self._retry_policy(app)]

    async def run(self, event: Sequence["EventHubEvent"], invocation: Any) -> None:
        # Every event's metadata is that of the whole batch, and each would parse it again.
        batch = (event[0].metadata if event else None) or {}
        properties, system = batch.get("PropertiesArray"), batch.get("SystemPropertiesArray")
        partition = (batch.get("PartitionContext") or batch.get("TriggerPartitionContext") or {}).get(
            "PartitionId"
        )
        attempt = _attempt(invocation)

        def decode(index: int) -> Context:
            each = event[index]
            context = self.read(properties and properties[index], each.get_body(), each)
            context.delivery_count = attempt
            own = system and system[index].get("message-id")
            identify_event(context, own, self.event_hub, partition, each.sequence_number, each.enqueued_time)
            return self.labelled(context, system and system[index].get("content-type"))

        await self._run_batch(range(len(event)), decode, lambda _: "one")


class KafkaTrigger(_BatchTrigger, KeepsPosition):
    """A batch, each partition in order. After a failure the whole batch comes again."""

    #: Required. The brokers, or `%Name%` for an application setting.
    bootstrap_servers: str = ""
    #: Required. The Kafka topic to read.
    topic: str = ""
    #: Required. The consumer group.
    group_id: str = ""

    transport: ClassVar[str] = "kafka"
    position_setting: ClassVar[str] = "group_id"
    incidental_headers: ClassVar[tuple[str, ...]] = KAFKA_INCIDENTAL_HEADERS

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require("bootstrap_servers", "topic", "group_id")
        given = self.bootstrap_servers, self.topic, self.binding.get("consumer_group", self.group_id)
        servers, topic, self._group = (expand(host.config, each) for each in given)
        self.claim_position(host, kafka_cluster(servers), topic, self._group)

    def origin_of(self, context: Context) -> dict[str, Any]:
        return kafka_origin(context, context.raw.topic, context.raw.key, self._group)

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        # As text, a record would come wrapped in a document of the extension's own.
        options = {
            "consumer_group": self.group_id,
            "cardinality": "MANY",
            "data_type": "BINARY",
            **self.binding,
        }
        return [
            app.kafka_trigger("event", self.topic, self.bootstrap_servers, **options),
            self._retry_policy(app),
        ]

    async def run(self, event: Sequence["KafkaEvent"], invocation: Any) -> None:
        attempt = _attempt(invocation)

        def decode(record: "KafkaEvent") -> Context:
            context = _kafka_record(record).decode(self.context, record, record.topic or "", self._group)
            context.delivery_count = attempt
            return context

        await self._run_batch(event, decode, lambda record: (record.topic, record.partition))


def _kafka_record(event: "KafkaEvent") -> KafkaRecord:
    headers = [
        (header["Key"], base64.b64decode(header["Value"]))
        for header in event.headers or ()
        if header["Value"] is not None
    ]
    place = str(event.topic), event.partition or 0, event.offset or 0
    return KafkaRecord(*place, 1000 * seconds_of(event.timestamp), headers, event.get_body())


class CosmosTrigger(FeedReader, _RetriedTrigger, ConnectedTrigger):
    """Gives each batch of a container's changes to `handler`. The platform checkpoints when it succeeds."""

    connection: str = "CosmosConnection"

    shape: ClassVar[Shape] = "stream"

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require_feed(leases_in_same_database="lease_database_name" not in self.binding)
        config, binding = host.config, self.binding
        connections = self.connection, binding.get("lease_connection", self.connection)
        names = (
            self.database,
            self.container,
            binding.get("lease_database_name", self.database),
            binding.get("lease_container_name", self.lease_container),
            binding.get("lease_container_prefix", self.processor),
        )
        accounts = (endpoint_named(config, each) for each in connections)
        self.claim_position(host, *accounts, *(expand(config, name) for name in names))

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        options: dict[str, Any] = {
            "lease_container_name": self.lease_container,
            "lease_container_prefix": self.processor,
            "start_from_beginning": self.start_from == "earliest",
            "max_items_per_invocation": self.batch_size,
            **self.binding,
        }
        trigger = app.cosmos_db_trigger("event", self.connection, self.database, self.container, **options)
        return [trigger, self._retry_policy(app)]

    async def run(self, event: "DocumentList", invocation: Any) -> None:
        def decode(documents: "DocumentList") -> Context:
            context = self.feed.context(self.feed.encode(each.data for each in documents), documents)
            context.delivery_count = _attempt(invocation)
            return context

        if event:
            await self._run_one(event, decode)


class TimerTrigger(_RetriedTrigger):
    """Invokes a topic, with no body, on a schedule."""

    #: Required. An NCRONTAB expression, seconds first (`0 */5 * * * *`), or `%Name%` for an application setting.
    schedule: str = ""
    #: Required. The topic to invoke, with no body. Start-up fails if it has no handler.
    topic: str = ""
    #: How often a failed tick is tried. A tick holds nothing to lose, and retries would hold the next one back.
    max_attempts: Count | None = 1

    transport: ClassVar[str] = "timer"
    shape: ClassVar[Shape] = "one-shot"

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require("schedule", "topic")
        self.require_handler(host, self.topic)

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        trigger = app.timer_trigger("event", self.schedule, **self.binding)
        return [trigger] if self.max_attempts == 1 else [trigger, self._retry_policy(app)]

    def is_done(self, context: Context) -> bool:
        return context.result is None or super().is_done(context)

    async def run(self, event: "TimerRequest", invocation: Any) -> None:
        def decode(tick: "TimerRequest") -> Context:
            context = self.context({"timer-past-due": tick.past_due}, b"", tick, topic=self.topic)
            context.delivery_count = _attempt(invocation)
            return context

        await self._run_one(event, decode)
