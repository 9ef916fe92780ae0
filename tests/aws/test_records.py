"""What each one-way source makes of its records. test_contract.py covers settlement in general."""

import asyncio
import base64
import json
from decimal import Decimal

import pytest
from boto3.dynamodb.types import TypeDeserializer
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from benzene import Context, Topic
from benzene_hosting.aws import S3, DynamoDbStreams, EventBridge, Kinesis, Msk, S3Notification, Sns, Sqs
from benzene_hosting.oneway import BatchFailed
from benzene_hosting.testing.aws import (
    dynamodb_record,
    envelope_event,
    eventbridge_event,
    kafka_event,
    kafka_record,
    kinesis_record,
    records_event,
    s3_record,
    sns_record,
    sqs_record,
)
from tests.aws.support import failures
from tests.support import shared_json

EXACT = "12345678901234567890.123456789012345678"


def grouped(queue, *entries):
    return records_event(
        *(sqs_record("t", [body], message_id=id, queue=queue, group=id[0]) for id, body in entries)
    )


def test_a_batch_runs_concurrently(function):
    barrier = asyncio.Barrier(10)

    async def work(request: dict) -> None:
        await asyncio.wait_for(barrier.wait(), 30)

    handler = function(Sqs(), configure=lambda app: app.add_handler(work, topic="t"))
    assert handler(records_event(*(sqs_record("t") for _ in range(10)))) == {"batchItemFailures": []}


def test_a_fifo_failure_holds_back_its_own_group_only(watched):
    handler, seen = watched(Sqs(report_failures=True))
    entries = [("a1", "ok"), ("b1", "ok"), ("a2", "fail"), ("b2", "ok"), ("a3", "ok")]
    assert failures(handler(grouped("q.fifo", *entries))) == ["a2", "a3"]
    assert "a3" not in [context.message_id for context in seen]
    assert failures(handler(grouped("fair", *entries))) == ["a2"]


def test_a_batch_that_fails_entirely_is_reported_unless_asked_to_raise(watched):
    event = grouped("q", ("a", "fail"), ("b", "fail"))
    handler, _ = watched(Sqs(report_failures=True))
    assert [failures(handler(event)) for _ in range(2)] == [["a", "b"]] * 2
    handler, _ = watched(Sqs(report_failures=True, raise_if_all_fail=True))
    assert failures(handler(grouped("q", ("a", "fail"), ("b", "ok")))) == ["a"]
    with pytest.raises(BatchFailed, match="2 of 2"):
        handler(event)


def test_the_sqs_sample(watched):
    handler, seen = watched(Sqs())
    handler(shared_json("events/sqs-event.json"))
    (context,) = seen
    assert context.headers == {"attribute1": "AttributeValue1", "attribute2": "123"}
    assert (context.body, context.message_id, context.delivery_count) == (b"Message Body", "MessageID_1", 2)


def test_null_members_are_empty_and_a_broken_record_fails_alone(watched):
    handler, seen = watched(Sqs(report_failures=True))
    bare = sqs_record(None) | {"body": None, "messageAttributes": None, "attributes": None}
    broken = sqs_record("t", message_id="broken") | {"messageAttributes": {"topic": 7}}
    assert failures(handler(records_event(bare, broken, sqs_record("t")))) == ["broken"]
    assert seen.messages == [("", None), ("t", None)]


def through_sns(body, topic=None):
    return sns_record(topic, body, {"tenant": "a"})["Sns"]


ENVELOPE = envelope_event("order:create", {"n": 1}, {"tenant": "a", "benzene-version": "2"})


@pytest.mark.parametrize(
    "body",
    [
        ENVELOPE,
        {name.title(): value for name, value in ENVELOPE.items()},
        "\ufeff" + json.dumps(ENVELOPE),
        "\ufeff" + json.dumps(eventbridge_event("order:create", {"n": 1}, ENVELOPE["headers"])),
        through_sns(ENVELOPE),
        sns_record("order:create", {"n": 1}, ENVELOPE["headers"])["Sns"],
        eventbridge_event("order:create", {"n": 1}, ENVELOPE["headers"]),
        through_sns(eventbridge_event("order:create", {"n": 1}, {"benzene-version": "2"})),
    ],
)
def test_the_message_is_found_inside_the_body(watched, body):
    handler, seen = watched(Sqs())
    record = sqs_record(None, body, {"outer": "kept"}, receive_count=3)
    handler(records_event(record))
    (context,) = seen
    assert (context.topic, json.loads(context.body)["n"]) == (Topic("order:create", "2"), 1)
    assert (context.headers["tenant"], context.headers["outer"]) == ("a", "kept")
    assert (context.transport, context.native, context.delivery_count) == ("sqs", record, 3)


@pytest.mark.parametrize(
    ("source", "topic", "body", "expected"),
    [
        (Sqs(), "audit", ENVELOPE, "audit"),
        (Sqs(), "audit", through_sns({}, "inner"), "audit"),
        (Sqs(), None, {"topic": "news", "title": "Hello"}, ""),
        (Sqs(), None, {"topic": "news", "body": {"n": 1}}, ""),
        (Sqs(), None, records_event(s3_record("a"), s3_record("b")), ""),
        (Sqs(fixed_topic="post"), None, {"topic": "news", "body": "Hello"}, "post"),
        (Sqs(fixed_topic="audit", unwrap=False), None, through_sns({}, "inner"), "audit"),
    ],
)
def test_a_payload_is_not_mistaken_for_a_wrapper(watched, source, topic, body, expected):
    handler, seen = watched(source)
    handler(records_event(sqs_record(topic, body)))
    assert seen.messages == [(expected, body)]


def test_any_body_is_run_or_reported_and_never_dropped(watched):
    handler, seen = watched(Sqs(report_failures=True))
    names = [
        "Type",
        "TopicArn",
        "Message",
        "MessageAttributes",
        "detail",
        "detail-type",
        "source",
        "topic",
        "body",
    ]
    leaves = st.none() | st.integers() | st.sampled_from(["Notification", "", "t", "{}"])
    documents = st.recursive(leaves, lambda inner: st.dictionaries(st.sampled_from(names), inner))

    @given(documents.map(json.dumps) | st.text() | st.just("[" * 100_000))
    def check(body):
        seen.clear()
        reported = failures(handler(records_event(sqs_record(None, body))))
        assert len(seen) + len(reported) == 1

    check()


@pytest.mark.parametrize("detail_type", [5, ["t"], {"a": 1}])
def test_a_body_that_only_resembles_an_event_fails_alone(function, detail_type):
    async def work(request: dict) -> None: ...

    handler = function(Sqs(report_failures=True), configure=lambda app: app.add_handler(work, topic="t"))
    odd = sqs_record(None, {**eventbridge_event("t", {}), "detail-type": detail_type}, message_id="odd")
    assert failures(handler(records_event(odd, sqs_record("t", {})))) == ["odd"]


def test_the_id_inside_a_body_is_always_text(watched):
    handler, seen = watched(Sqs())
    bodies = {**eventbridge_event("t", {}), "id": 7}, {**through_sns({}), "MessageId": 8}
    handler(records_event(*(sqs_record(None, body) for body in bodies)))
    assert [context.message_id for context in seen] == ["7", "8"]


def test_a_notification_keeps_its_own_id_and_drops_binary_attributes(watched):
    handler, seen = watched(Sns(), Sqs())
    event = shared_json("events/sns-event.json")
    handler(event)
    handler(records_event(sqs_record(None, event["Records"][0]["Sns"])))
    expected = (b"Hello from SNS!", {"test": "TestString"}, "95df01b4-ee98-5cb9-9903-4c221d41eb5e")
    assert [(each.body, each.headers, each.message_id) for each in seen] == [expected] * 2


def test_s3_keys_are_decoded_once_however_they_arrive(watched):
    handler, seen = watched(S3(), Sqs(), Sns())

    @given(st.text(st.sampled_from("a +%2B/é"), min_size=1))
    def check(key):
        seen.clear()
        event = records_event(s3_record(key))
        handler(event)
        handler(records_event(sns_record(None, event)))
        handler(records_event(sqs_record(None, event), sqs_record(None, through_sns(event))))
        assert [(topic, body["key"], body["size"]) for topic, body in seen.messages] == [
            ("ObjectCreated:Put", key, 0)
        ] * 4

    check()


def test_s3_notifications_have_a_request_type(function):
    got = []

    async def note(request: S3Notification) -> None:
        got.append(request)

    handler = function(S3(fixed_topic="file"), configure=lambda app: app.add_handler(note, topic="file"))
    handler(shared_json("events/s3-event.json"))
    handler(records_event(s3_record("gone", "ObjectRemoved:Delete")))
    assert got == [
        S3Notification(
            "ObjectCreated:Put",
            "sourcebucket",
            "Happy Face.jpg",
            "us-east-1",
            1024,
            "d41d8cd98f00b204e9800998ecf8427e",
        ),
        S3Notification("ObjectRemoved:Delete", "test", "gone", "us-east-1"),
    ]


def arrivals(event):
    """An event as it comes directly, through SNS, through SQS, and through both."""
    wrapped = sns_record(None, event), sqs_record(None, event), sqs_record(None, through_sns(event))
    return [event, *map(records_event, wrapped)]


@pytest.mark.parametrize(
    ("handled", "name", "winner"),
    [
        (["ObjectCreated:*"], "ObjectCreated:CompleteMultipartUpload", "ObjectCreated:*"),
        (["s3:ObjectCreated:*", "s3:ObjectRemoved:*"], "ObjectRemoved:Delete", "s3:ObjectRemoved:*"),
        (["ObjectCreated:*", "s3:ObjectCreated:Put"], "ObjectCreated:Put", "s3:ObjectCreated:Put"),
        (["ObjectCreated:*", "ObjectCreated:Put"], "ObjectCreated:Put", "ObjectCreated:Put"),
        (["ObjectCreated:*", "ObjectCreated:Put"], "ObjectCreated:Copy", "ObjectCreated:*"),
        (["s3:IntelligentTiering"], "IntelligentTiering", "s3:IntelligentTiering"),
    ],
)
def test_an_s3_handler_may_be_named_as_in_the_buckets_settings(function, handled, name, winner):
    got = []

    async def note(request: S3Notification, context: Context) -> None:
        got.append((context.topic.id, request.event_name))

    def configure(app):
        for topic in handled:
            app.add_handler(note, topic=topic)

    handler = function(S3(), Sns(), Sqs(), configure=configure)
    for event in arrivals(records_event(s3_record("a", name))):
        handler(event)
    assert got == [(winner, name)] * 4
    with pytest.raises(BatchFailed):
        handler(records_event(s3_record("a", "ObjectTagging:Put")))


def test_an_s3_event_goes_to_a_handler_that_its_source_may_reach(function):
    got = []

    async def note(request: S3Notification, context: Context) -> None:
        got.append(context.topic.id)

    handler = function(
        S3(handles=["s3:*"]),
        configure=lambda app: app.add_handler(note, "ObjectCreated:Put").add_handler(
            note, "s3:ObjectCreated:*"
        ),
    )
    handler(records_event(s3_record("a")))
    assert got == ["s3:ObjectCreated:*"]


def test_only_a_writes_sequencer_identifies_an_s3_event(watched):
    handler, seen = watched(S3())
    for name in ("s3-event", "s3-replication-event", "s3-restore-event"):
        handler(shared_json(f"events/{name}.json"))
    assert [bool(context.message_id) for context in seen] == [True, False, False]


def test_the_test_event_of_s3_is_acknowledged_without_a_handler(function):
    handler = function(S3(), Sqs(fixed_topic="file"), Sns())
    probe = {"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "b"}
    assert handler(probe) is None
    assert handler(records_event(sns_record(None, probe))) is None
    assert (
        failures(handler(records_event(sqs_record(None, probe), sqs_record(None, through_sns(probe))))) == []
    )


def test_eventbridge_headers_are_prefixed_and_embedded_ones_win(watched):
    handler, seen = watched(EventBridge(), config={"benzene:headers:headers": "meta"})
    embedded = {"EventBridge-Source": "mine", "Tenant": "a", "topic": "other", "count": 1}
    handler(event := eventbridge_event("Order Placed", {"meta": embedded}))
    (context,) = seen
    assert seen.messages == [("Order Placed", {"meta": embedded})]
    assert context.message_id == event["id"]
    assert context.headers == {
        **{f"eventbridge-{name}": event[name] for name in ("id", "account", "region", "time", "detail-type")},
        "eventbridge-source": "mine",
        "tenant": "a",
        "topic": "other",
    }


@pytest.mark.parametrize("detail", [{}, None])
def test_a_schedule_has_no_detail(function, detail):
    async def tick(request: dict) -> None: ...

    handler = function(EventBridge(), configure=lambda app: app.add_handler(tick, topic="Scheduled Event"))
    assert handler(eventbridge_event("Scheduled Event") | {"detail": detail}) is None


@pytest.mark.parametrize(
    ("detail", "body"), [("{}", "{}"), (f'{{"n": {EXACT}}}', f'{{"n": {EXACT}}}'), ("text", '"text"')]
)
def test_a_detail_that_is_an_object_in_a_string_is_read_as_the_object(watched, detail, body):
    handler, seen = watched(EventBridge(), Sns(), Sqs())
    for event in arrivals(eventbridge_event("Scheduled Event", source="aws.scheduler") | {"detail": detail}):
        handler(event)
    assert [(each.topic.id, each.body.decode()) for each in seen] == [("Scheduled Event", body)] * 4


def test_a_renamed_headers_member_is_read_as_it_is_spelled(watched):
    handler, seen = watched(
        EventBridge(), Sns(), Sqs(), config={"benzene:headers:headers": "_benzeneHeaders"}
    )
    for event in arrivals(
        eventbridge_event("t", {"_benzeneHeaders": {"Tenant": "a", "benzene-version": "2"}})
    ):
        handler(event)
    assert [(each.topic, each.headers["tenant"]) for each in seen] == [(Topic("t", "2"), "a")] * 4


def test_an_events_numbers_stay_exact_through_sqs(watched):
    handler, seen = watched(Sqs())
    handler(
        records_event(sqs_record(None, f'{{"detail-type": "t", "source": "s", "detail": {{"n": {EXACT}}}}}'))
    )
    assert seen[0].body == f'{{"n": {EXACT}}}'.encode()


def test_the_dynamodb_sample_becomes_plain_json(watched):
    handler, seen = watched(DynamoDbStreams())
    assert handler(shared_json("events/dynamodb-event.json")) == {"batchItemFailures": []}
    topic, image = seen.messages[1]
    assert topic == "Example-Table:INSERT"
    assert {
        "Binary": "AAEqQQ==",
        "Boolean": True,
        "BinarySet": ["AAEqQQ==", "AAEqQQ=="],
        "List": ["Cookies", "Coffee", 3.14159],
        "Map": {"Name": "Joe", "Age": 35},
        "NumberSet": [1234, 567.8],
        "Null": None,
        "StringSet": ["Giraffe", "Zebra"],
    }.items() <= image.items()
    names = "event-name event-id table sequence-number stream-view-type event-source-arn aws-region"
    assert list(seen[1].headers) == [f"dynamodb-{name}" for name in names.split()]


def test_dynamodb_numbers_reach_the_handler_exactly(function):
    class Item(BaseModel):
        amount: Decimal
        count: int
        data: bytes

    got = []

    async def note(request: Item) -> None:
        got.append(request)

    handler = function(DynamoDbStreams(), configure=lambda app: app.add_handler(note, topic="t:MODIFY"))

    @given(st.integers(-(10**38) + 1, 10**38 - 1), st.integers(-130, 88))
    def check(digits, exponent):
        amount, count = Decimal(f"{digits}e{exponent}"), digits * 10 ** abs(exponent // 2)
        record = dynamodb_record("t", "MODIFY", {})
        record["dynamodb"]["NewImage"] = {
            "amount": {"N": f"{amount:f}"},
            "count": {"N": str(count)},
            "data": {"B": "/wA="},
        }
        assert failures(handler(records_event(record))) == []
        assert got.pop() == Item(amount=amount, count=count, data=b"\xff\x00")

    check()


@pytest.mark.parametrize(("text", "number"), [("1E+100", 10**100), ("-1.5e2", -150), ("007", 7)])
def test_a_whole_dynamodb_number_is_an_integer_however_it_is_written(watched, text, number):
    handler, seen = watched(DynamoDbStreams())
    record = dynamodb_record("t", "INSERT", {})
    record["dynamodb"]["NewImage"] = {"n": {"N": text}, "set": {"NS": [text]}}
    handler(records_event(record))
    assert seen[0].body.decode() == f'{{"n":{number},"set":[{number}]}}'


def test_the_image_is_the_new_one_else_the_old_else_the_keys(watched):
    handler, seen = watched(DynamoDbStreams())
    keys_only = dynamodb_record("t", "INSERT", {"id": 3, "name": "c"})
    del keys_only["dynamodb"]["NewImage"]
    changed = dynamodb_record("t", "MODIFY", {"id": 1})
    changed["dynamodb"]["OldImage"] = {"id": {"N": "0"}}
    handler(records_event(changed, dynamodb_record("t", "REMOVE", {"id": 2, "name": "b"}), keys_only))
    assert seen.messages == [
        ("t:MODIFY", {"id": 1}),
        ("t:REMOVE", {"id": 2, "name": "b"}),
        ("t:INSERT", {"id": 3}),
    ]


@pytest.mark.parametrize("image", [{"a": {"S": "fail"}}, {"a": {"N": "one"}}, {"a": {"X": 1}}])
def test_a_shard_stops_at_its_first_failure(watched, image):
    handler, seen = watched(DynamoDbStreams(report_failures=True))
    records = [dynamodb_record("t", "INSERT", {"id": n}) for n in range(3)]
    records[1]["dynamodb"]["NewImage"] = image
    assert failures(handler(records_event(*records))) == [records[1]["dynamodb"]["SequenceNumber"]]
    assert ("t:INSERT", {"id": 2}) not in seen.messages


def test_a_tumbling_window_gets_its_state_back(watched):
    handler, _ = watched(Kinesis())
    event = shared_json("events/kinesis-time-window-event.json")
    last = event | {"Records": [], "eventSourceARN": "arn:aws:kinesis:us-east-1:1:stream/s"}
    assert handler(event) == handler(last) == {"batchItemFailures": [], "state": event["state"]}


def test_kinesis_routes_by_envelope_else_by_stream(watched):
    handler, seen = watched(Kinesis())
    handler(
        records_event(
            kinesis_record(ENVELOPE), kinesis_record([1], stream="clicks/consumer/app:1", partition_key="p")
        )
    )
    assert seen.messages == [("order:create", {"n": 1}), ("clicks", [1])]
    assert seen[1].headers["kinesis-partition-key"] == "p"


def test_kafka_headers_are_signed_bytes_and_values_may_be_missing(watched):
    handler, seen = watched(Msk())
    handler(shared_json("events/kafka-event.json"))
    assert (seen[0].topic.id, seen[0].headers) == ("AWSKafkaTopic", {"headerkey": "v\ufffd\x00\x7f\ufffd"})
    assert base64.b64encode(seen[0].body).startswith(b"OGQ1")
    tombstone = kafka_record("t", None, {"tenant": "açme", "benzene-message-id": "m"})
    handler(kafka_event(tombstone, kafka_record(None) | {"value": None, "headers": None}, self_managed=True))
    assert [(c.topic.id, c.body, c.message_id) for c in seen[1:]] == [
        ("t", b"", "m"),
        ("test", b"", "test[0]@1"),
    ]
    assert seen[1].headers == {"tenant": "açme"}


def test_a_kafka_failure_stops_its_own_partition_only(watched):
    handler, seen = watched(Msk(report_failures=True))
    records = [
        kafka_record("t", [body], partition=n % 2) for n, body in enumerate(["a", "b", "fail", "d", "e"])
    ]
    assert failures(handler(kafka_event(*records))) == [{"partition": "test-0", "offset": n} for n in (1, 2)]
    assert sorted(body for _, (body,) in seen.messages) == ["a", "b", "d", "fail"]


@pytest.mark.parametrize("spelling", ["aws:kafka", "SelfManagedKafka", "aws:SelfManagedKafka"])
def test_every_spelling_of_kafkas_event_source_is_claimed(watched, spelling):
    handler, seen = watched(Msk())
    handler(kafka_event(kafka_record("t", [1])) | {"eventSource": spelling})
    assert seen.messages == [("t", [1])]


@pytest.mark.parametrize(
    ("source", "record"),
    [(Kinesis, kinesis_record), (DynamoDbStreams, lambda item: dynamodb_record("t", "INSERT", item))],
)
def test_by_default_a_stream_fails_the_invocation_and_stops_at_the_failure(watched, source, record):
    handler, seen = watched(source())
    with pytest.raises(BatchFailed, match="2 of 3"):
        handler(records_event(*(record({"id": id}) for id in ("a", "fail", "c"))))
    assert [body["id"] for _, body in seen.messages] == ["a", "fail"]


def test_any_dynamodb_image_reads_as_boto3_reads_it(watched):
    handler, seen = watched(DynamoDbStreams())
    names = st.sampled_from(["S", "N", "M", "é"])
    numbers = st.builds("{}E{:+}".format, st.integers(-(10**37), 10**37), st.integers(-90, 85))
    leaves = st.sampled_from([{"S": ""}, {"S": "1"}, {"BOOL": False}, {"NULL": True}])
    values = st.recursive(
        leaves | st.fixed_dictionaries({"N": numbers}),
        lambda inner: (
            st.fixed_dictionaries({"L": st.lists(inner)})
            | st.fixed_dictionaries({"M": st.dictionaries(names, inner)})
        ),
        max_leaves=6,
    )

    @settings(max_examples=40)
    @given(values)
    def check(value):
        record = dynamodb_record("t", "MODIFY", {})
        record["dynamodb"]["NewImage"] = {"a": value}
        handler(records_event(record))
        assert json.loads(seen.pop().body, parse_float=Decimal) == {
            "a": TypeDeserializer().deserialize(value)
        }

    check()
