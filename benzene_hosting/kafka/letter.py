"""A record of a dead-letter topic: whose it is, why it is there, and what it was before."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from confluent_kafka import Message

from benzene import Headers
from benzene_hosting.kafka.dead_letters import FAILURE, FORMAT
from benzene_hosting.kafka.options import matches
from benzene_hosting.kafka.records import headers_of
from benzene_hosting.oneway import OneWay
from benzene_hosting.oneway.origins import KAFKA_ORIGINAL_GROUP, KAFKA_ORIGINAL_TOPIC, KAFKA_REASON
from benzene_hosting.oneway.record_ids import MESSAGE_ID, REPLAY_FOR, KafkaRecord
from benzene_hosting.parts import DeadLetter

#: The last second of the year 9999, in milliseconds. A producer may write any timestamp.
_LATEST = 253_402_300_799_000


class Letter(NamedTuple):
    record: Message
    shown: DeadLetter
    #: Where the group read it, and the headers with which it goes back there.
    topic: str
    partition: int
    offset: int
    headers: list[tuple[str, Any]]


class Reader(NamedTuple):
    """Picks out one mount's dead letters. Groups may share a dead-letter topic, as may one group's mounts."""

    mount: OneWay
    group: str
    subscriptions: Sequence[str]

    def read(self, record: Message) -> Letter | None:
        """`None` unless this mount dead-lettered the record."""
        pairs = headers_of(record)
        headers = Headers.of(pairs)
        try:
            failure = self._failure(headers)
            topic, partition, offset = failure["topic"], int(failure["partition"]), int(failure["offset"])
            is_ours = failure["group"] == self.group and any(
                matches(each, topic) for each in self.subscriptions
            )
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return None
        if not is_ours or REPLAY_FOR in headers:
            return None
        # A record that was already a dead letter when the group read it keeps its first origin's headers.
        gone = "x-dlt-" if headers.get(KAFKA_ORIGINAL_TOPIC) == topic else FAILURE
        pairs = [pair for pair in pairs if not pair[0].startswith(gone)]
        original = KafkaRecord(topic, partition, offset, 0, pairs, record.value())
        context = original.decode(self.mount.context, record, topic)
        time, attempts = record.timestamp()[1], failure.get("attempts")
        shown = DeadLetter(
            id=f"{record.partition()}-{record.offset()}",
            topic=context.topic.id,
            message_id=context.message_id,
            reason=str(failure.get("reason")),
            attempts=attempts if isinstance(attempts, int) else None,
            failed_at=datetime.fromtimestamp(time / 1000, UTC) if 0 < time < _LATEST else None,
            headers=dict(Headers.of(pairs)),
            body=record.value(),
        )
        # Without an id of its own, a record is known by its position, which a replay changes.
        kept = [] if headers.get(MESSAGE_ID) else [(MESSAGE_ID, original.position)]
        pairs += [*kept, (REPLAY_FOR, f"{topic} {self.group}")]
        return Letter(record, shown, topic, partition, offset, pairs)

    def _failure(self, headers: Headers) -> dict[str, Any]:
        if FAILURE in headers and (failure := json.loads(headers[FAILURE]))["format"] == FORMAT:
            return dict(failure)
        # As 0.1.0 wrote it, which did not name the group.
        place = {name: headers[f"x-dlt-original-{name}"] for name in ("topic", "partition", "offset")}
        return place | {
            "group": headers.get(KAFKA_ORIGINAL_GROUP, self.group),
            "reason": headers.get(KAFKA_REASON),
        }
