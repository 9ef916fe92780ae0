"""Finds the message in what AWS delivers, which may be one service's notification inside another's."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import unquote_plus

from pydantic_core import to_json

from benzene import Context, Headers, Topic, topics
from benzene.headers import DOTNET_HEADERS_MEMBER
from benzene_hosting.aws.shapes import MOVED
from benzene_hosting.host import Host
from benzene_hosting.oneway import OneWay
from benzene_hosting.oneway.envelopes import embed_headers, json_object, open_envelope, raw_members
from benzene_hosting.parts import Mount

_EVENT_FIELDS = ("id", "source", "account", "region", "time", "detail-type")


class AwsMount(OneWay):
    """A mount for AWS's messages. Any of them may have begun as an event of EventBridge."""

    #: What names one delivery of an event, and what AWS adds to a dead letter.
    incidental_headers: ClassVar[tuple[str, ...]] = (
        *("eventbridge-id", "eventbridge-region", "kinesis-sequence-number"),
        *("rule-arn", "target-arn", "error-code", "error-message", "exhausted-retry-condition"),
    )

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        self.reader = MessageReader(self, host)

    def comparable_body(self, context: Context) -> Any:
        body = context.body
        if type(body) is bytes and "eventbridge-id" in context.headers:
            from msgspec import DecodeError

            with suppress(DecodeError, RecursionError):
                return embed_headers(body, context.invoker.names.headers, {})
        return body


class Unwrapping(AwsMount):
    #: Look inside a message that names no topic for an envelope, or for another service's notification.
    unwrap: bool = True


class MessageReader:
    """Makes one mount's contexts. `native` is always the outermost record."""

    def __init__(self, mount: AwsMount, host: Host) -> None:
        self._mount = mount
        self._names = host.names
        self._unwrap = isinstance(mount, Unwrapping) and mount.unwrap
        reaches = topics.topic_matcher(["*"] if mount.handles is None else mount.handles)
        #: The topics among which an S3 event finds its own.
        self._handled = {topic.id for topic in host.targets if reaches(topic.id)}

    def carried(
        self, headers: Headers, text: str | None, native: Any, message_id: str | None, system: Any = None
    ) -> Context:
        """An SQS or SNS message. `system` is SQS's own attributes."""
        move = None
        if dict.get(headers, MOVED):
            from benzene_hosting.aws.moves import Move

            move = Move.take(headers)
        # A message that names its own topic is the payload itself, whatever it looks like.
        named = dict.get(headers, self._names.topic)
        context = self._mount.context(headers, text.encode("utf-8", "surrogatepass") if text else b"", native)
        if not named and self._unwrap:
            context = self._inside(context) or context
        if move:
            message_id, context.items[MOVED] = move.id, move.source
        context.message_id = context.message_id or message_id
        if system and (count := system.get("ApproximateReceiveCount")):
            context.delivery_count = int(count)
        return context

    def sns(self, notification: dict[str, Any], native: Any, outer: Headers | None = None) -> Context:
        metadata = dict(outer or ())
        for name, attribute in (notification.get("MessageAttributes") or {}).items():
            if not (attribute.get("Type") or "").startswith("Binary"):
                metadata[name] = attribute.get("Value")
        message_id = _id(notification.get("MessageId"))
        return self.carried(Headers.of(metadata), notification.get("Message"), native, message_id)

    def eventbridge(
        self, event: dict[str, Any], native: Any, outer: Headers | None = None, body: bytes | None = None
    ) -> Context:
        metadata = {**(outer or {}), **{f"eventbridge-{name}": event.get(name) for name in _EVENT_FIELDS}}
        detail = event.get("detail")
        # EventBridge Scheduler writes the object as a string.
        if (
            isinstance(detail, str)
            and (written := json_object(text := detail.encode("utf-8", "surrogatepass"))) is not None
        ):
            detail, body = written, text
        if isinstance(detail, dict):
            embedded = detail.get(self._names.headers, detail.get(DOTNET_HEADERS_MEMBER))
            if isinstance(embedded, dict):
                metadata.update((name, value) for name, value in embedded.items() if isinstance(value, str))
        if detail is None:
            body = b""
        context = self._mount.context(
            metadata, to_json(detail) if body is None else body, native, topic=event["detail-type"]
        )
        context.message_id = _id(event.get("id"))
        return context

    def s3(self, record: dict[str, Any], native: Any, outer: Headers | None = None) -> Context:
        if record.get("Event") == "s3:TestEvent":  # S3 sends it once, to see that it may.
            return Context(Topic(topics.PING), b"", None, self._mount.transport, native)
        name, bucket, item = record["eventName"], record["s3"]["bucket"]["name"], record["s3"]["object"]
        body = {
            "eventName": name,
            "awsRegion": record.get("awsRegion"),
            "bucketName": bucket,
            "key": unquote_plus(item["key"]),
            "size": item.get("size"),
            "eTag": item.get("eTag"),
        }
        metadata = {
            **(outer or {}),
            "s3-event-time": record.get("eventTime"),
            "s3-version-id": item.get("versionId"),
            "s3-sequencer": item.get("sequencer"),
        }
        present = {member: value for member, value in body.items() if value is not None}
        context = self._mount.context(metadata, to_json(present), native, topic=self._s3_topic(name))
        # Other events repeat the sequencer of the write, so that two of them would pass for duplicates.
        if name.startswith(("ObjectCreated", "ObjectRemoved")) and (sequencer := item.get("sequencer")):
            context.message_id = f"{name}:{sequencer}:{bucket}/{item['key']}"
        return context

    def _s3_topic(self, event_name: str) -> str:
        """A handler may name its events as a bucket's settings do. The most exact name wins."""
        name = event_name.removeprefix("s3:")
        family = f"{name.partition(':')[0]}:*"
        spellings = (event_name, name, f"s3:{name}", family, f"s3:{family}")
        return next((each for each in spellings if each in self._handled), event_name)

    def record(self, metadata: Any, body: bytes, native: Any, stream: str) -> Context:
        """A stream's record: its topic is in its metadata, else in an envelope, else the stream's name."""
        context = self._mount.context(metadata, body, native)
        if context.topic.id:
            return context
        if self._unwrap and (inner := open_envelope(context, self._names)):
            return inner
        context.topic = Topic(stream, context.topic.version)
        return context

    def _inside(self, outer: Context) -> Context | None:
        document, native, headers = json_object(outer.body) or {}, outer.raw, outer.headers
        if document.get("Type") == "Notification" and "TopicArn" in document:
            return self.sns(document, native, headers)
        if isinstance(document.get("detail-type"), str) and "source" in document and "detail" in document:
            # The detail's own text, since parsing has rounded its numbers.
            detail = raw_members(outer.body.removeprefix(BOM_UTF8))["detail"]
            return self.eventbridge(document, native, headers, bytes(detail))
        match document:
            case {"Event": "s3:TestEvent"}:
                return self.s3(document, native)
            case {"Records": [{"eventSource": "aws:s3"} as record]}:
                return self.s3(record, native, headers)
        return None if self._mount.fixed_topic else open_envelope(outer, self._names, document)


def _id(value: object) -> str | None:
    """A notification inside a body may be any producer's work, so its id need not be text."""
    return str(value) if value else None


def text_attributes(attributes: dict[str, Any] | None, member: str) -> Headers:
    """SQS's message attributes, without the binary ones."""
    found = {}
    for name, attribute in attributes.items() if attributes else ():
        if (value := attribute.get(member)) is not None:
            found[name.lower()] = value
    return Headers.lowered(found)


def sqs_origin(context: Context, queue: str, system: dict[str, Any] | None) -> dict[str, Any]:
    """`Mount.origin_of` for SQS. `queue` is an ARN or a URL, and `system` is SQS's own attributes."""
    system = system or {}
    source = system.get("DeadLetterQueueSourceArn") or context.items.get(MOVED)
    account_and_name = re.split("[:/]", (source or queue).rstrip("/"))[-2:]
    origin = {"subscription": "/".join(account_and_name), "key": system.get("MessageGroupId", "")}
    return {**origin, "mount": None} if source else origin
