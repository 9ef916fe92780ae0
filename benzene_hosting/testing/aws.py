"""Lambda events as AWS writes them, and a test host that takes them.

A `body` is sent as it is if it is text or bytes, and otherwise as the JSON that a sender would write.
"""

import asyncio
import base64
import itertools
import json
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import parse_qs, quote_plus, unquote

from benzene import JsonSerializer, Services
from benzene_hosting.aws import AwsLambda
from benzene_hosting.host import AppBuilder, HostBuilder, Startup
from benzene_hosting.oneway.envelopes import ONE_WAY
from benzene_hosting.testing.host import TestHost

Event = dict[str, Any]
Metadata = Mapping[str, str] | None

_REGION, _ACCOUNT, _TIME = "us-east-1", "123456789012", "2026-01-01T00:00:00.000Z"
_serializer = JsonSerializer()
_sequence = itertools.count(10**20)


class LambdaTestHost(TestHost):
    """A `TestHost` that also serves Lambda events, with its sends caught and no environment read."""

    def __init__(
        self,
        startup: type[Startup] | HostBuilder,
        services: Callable[[Services], object] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(HostBuilder.of(startup).with_app(self._get_function), services, config)
        self._turn = asyncio.Lock()

    def _get_function(self, app: AppBuilder) -> None:
        self._function = app.get_mount(AwsLambda)

    async def event(self, event: Any, context: Any = None) -> Any:
        """What the function returns to Lambda. It raises what the function would."""
        async with self._turn:
            source, deadline, _ = self._function.accept(event, context)
            done: list[bool] = []
            try:
                async with asyncio.timeout(deadline and deadline - time.monotonic()):
                    return await source.handle(event, deadline, done)
            except TimeoutError:
                return source.out_of_time(event, done)


class LambdaContext:
    """The second argument of a handler, with `timeout` seconds left from when it is made."""

    function_name = "test"
    function_version = "$LATEST"
    memory_limit_in_mb = 128
    invoked_function_arn = f"arn:aws:lambda:{_REGION}:{_ACCOUNT}:function:test"

    def __init__(self, timeout: float = 30) -> None:
        self.aws_request_id = str(uuid.uuid4())
        self._ends = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._ends - time.monotonic()) * 1000))


def http_event(
    method: str,
    url: str,
    body: Any = None,
    headers: Metadata = None,
    *,
    form: Literal["v2", "v1", "rest", "url", "alb", "alb-multi"] = "v2",
    stage: str | None = None,
) -> Event:
    """A request for `url`, a path and query as a client would write them.

    `v2` and `v1` are an HTTP API's payload formats, `url` is a function URL, and `alb-multi` is a load
    balancer with multi-value headers.
    """
    path, _, query = url.partition("?")
    given = {name.lower(): value for name, value in (headers or {}).items()}
    binary = isinstance(body, bytes)
    event: Event = {"body": _base64(body) if binary else _text(body), "isBase64Encoded": binary}
    if form.startswith("alb"):
        values: dict[str, list[str]] = {}
        for name, _, value in (pair.partition("=") for pair in query.split("&") if pair):
            values.setdefault(name, []).append(value)
        given = {"x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https", **given}
        target = {"targetGroupArn": _arn("elasticloadbalancing", "targetgroup/test/1")}
        maps = _multi_maps(given, values) if form == "alb-multi" else _single_maps(given, values)
        return event | maps | {"httpMethod": method, "path": path, "requestContext": {"elb": target}}
    domain = (
        f"test.lambda-url.{_REGION}.on.aws" if form == "url" else f"test.execute-api.{_REGION}.amazonaws.com"
    )
    stage = stage or ("prod" if form == "rest" else "$default")
    request: Event = {"apiId": "test", "domainName": domain, "stage": stage, "requestId": str(uuid.uuid4())}
    whole = path if stage == "$default" else f"/{stage}{path}"
    if form in ("v1", "v2"):
        path = whole = unquote(unquote(whole))  # An HTTP API decodes the path twice.
    if form in ("v2", "url"):
        if "cookie" in given:
            event["cookies"] = given.pop("cookie").split("; ")
        request["http"] = {"method": method, "path": unquote(path), "sourceIp": "192.0.2.1"}
        event |= {"version": "2.0", "routeKey": "$default", "rawPath": path, "rawQueryString": query}
        return event | {"headers": given, "requestContext": request}
    values = parse_qs(query, keep_blank_values=True)
    request |= {"httpMethod": method, "path": whole, "identity": {"sourceIp": "192.0.2.1"}}
    if form == "v1":
        event |= {"version": "1.0", "resource": "$default"}
    else:
        event |= {"resource": "/{proxy+}", "pathParameters": {"proxy": path[1:]}}
    maps = {
        name: found or None
        for name, found in (_single_maps(given, values) | _multi_maps(given, values)).items()
    }
    return event | maps | {"httpMethod": method, "path": path, "requestContext": request}


def records_event(*records: Event) -> Event:
    """One event from SQS, SNS, S3, DynamoDB or Kinesis records."""
    return {"Records": list(records)}


def authorizer_event(
    url: str = "/", headers: Metadata = None, *, form: Literal["v2", "v1", "rest", "token"] = "v2"
) -> Event:
    """What a Lambda authorizer is asked about a `GET`. For `token`, give the one header that it reads."""
    event = http_event("GET", url, None, headers, form="rest" if form == "token" else form)
    arn = _arn("execute-api", f"test/{event['requestContext']['stage']}/GET{url.partition('?')[0]}")
    if form == "token":
        (token,) = (headers or {}).values()
        return {"type": "TOKEN", "authorizationToken": token, "methodArn": arn}
    del event["body"], event["isBase64Encoded"]
    return event | {"type": "REQUEST", "routeArn" if form == "v2" else "methodArn": arn}


def sqs_record(
    topic: str | None,
    body: Any = None,
    headers: Metadata = None,
    *,
    message_id: str | None = None,
    queue: str = "test",
    group: str | None = None,
    receive_count: int = 1,
) -> Event:
    """A queue whose name ends with `.fifo` orders each `group`."""
    attributes = _with_topic(topic, headers)
    return {
        "messageId": message_id or str(uuid.uuid4()),
        "receiptHandle": _base64(uuid.uuid4().bytes),
        "body": _text(body),
        "attributes": {"ApproximateReceiveCount": str(receive_count)}
        | ({"MessageGroupId": group} if group else {}),
        "messageAttributes": {
            name: {"stringValue": value, "dataType": "String"} for name, value in attributes.items()
        },
        "eventSource": "aws:sqs",
        "eventSourceARN": _arn("sqs", queue),
        "awsRegion": _REGION,
    }


def sns_record(
    topic: str | None, body: Any = None, headers: Metadata = None, *, sns_topic: str = "test"
) -> Event:
    """Its member `Sns` is the body that a queue gets without raw delivery."""
    attributes = _with_topic(topic, headers)
    notification = {
        "Type": "Notification",
        "MessageId": str(uuid.uuid4()),
        "TopicArn": _arn("sns", sns_topic),
        "Message": _text(body),
        "Timestamp": _TIME,
        "MessageAttributes": {name: {"Type": "String", "Value": value} for name, value in attributes.items()},
    }
    return {"EventSource": "aws:sns", "EventVersion": "1.0", "Sns": notification}


def s3_record(
    key: str, event_name: str = "ObjectCreated:Put", *, bucket: str = "test", size: int = 0
) -> Event:
    item: Event = {"key": quote_plus(key, safe="/"), "sequencer": f"{next(_sequence):X}"}
    if not event_name.startswith("ObjectRemoved"):
        item |= {"size": size, "eTag": uuid.uuid4().hex}
    return {
        "eventSource": "aws:s3",
        "eventName": event_name,
        "eventTime": _TIME,
        "awsRegion": _REGION,
        "s3": {"bucket": {"name": bucket, "arn": f"arn:aws:s3:::{bucket}"}, "object": item},
    }


def dynamodb_record(table: str, event_name: Literal["INSERT", "MODIFY", "REMOVE"], item: Any) -> Event:
    """`item` is the new image, or the old one of a `REMOVE`."""
    image = _attribute(json.loads(_text(item), parse_float=Decimal))["M"]
    return {
        "eventSource": "aws:dynamodb",
        "eventID": uuid.uuid4().hex,
        "eventName": event_name,
        "awsRegion": _REGION,
        "eventSourceARN": _arn("dynamodb", f"table/{table}/stream/{_TIME[:-1]}"),
        "dynamodb": {
            "Keys": dict(itertools.islice(image.items(), 1)),
            "OldImage" if event_name == "REMOVE" else "NewImage": image,
            "SequenceNumber": str(next(_sequence)),
            "StreamViewType": "NEW_AND_OLD_IMAGES",
        },
    }


def kinesis_record(body: Any, *, stream: str = "test", partition_key: str = "key") -> Event:
    """To name a topic other than the stream's, make `body` an `envelope_event`."""
    number = str(next(_sequence))
    return {
        "eventSource": "aws:kinesis",
        "eventID": f"shardId-000000000000:{number}",
        "eventName": "aws:kinesis:record",
        "awsRegion": _REGION,
        "eventSourceARN": _arn("kinesis", f"stream/{stream}"),
        "kinesis": {"partitionKey": partition_key, "sequenceNumber": number, "data": _base64(body)},
    }


def kafka_record(
    topic: str | None,
    body: Any = None,
    headers: Metadata = None,
    *,
    kafka_topic: str = "test",
    partition: int = 0,
) -> Event:
    """With no `body`, it is a tombstone."""
    signed = [
        {name: memoryview(value.encode()).cast("b").tolist()}
        for name, value in _with_topic(topic, headers).items()
    ]
    record = {"topic": kafka_topic, "partition": partition, "headers": signed}
    return record if body is None else record | {"value": _base64(body)}


def kafka_event(*records: Event, self_managed: bool = False) -> Event:
    """Offsets count from 0 in each partition."""
    partitions: dict[str, list[Event]] = {}
    for record in records:
        earlier = partitions.setdefault(f"{record['topic']}-{record['partition']}", [])
        earlier.append({"offset": len(earlier), **record})
    if self_managed:
        return {"eventSource": "SelfManagedKafka", "records": partitions}
    return {
        "eventSource": "aws:kafka",
        "eventSourceArn": _arn("kafka", "cluster/test/1"),
        "records": partitions,
    }


def eventbridge_event(
    topic: str, detail: Any = None, headers: Metadata = None, *, source: str = "test"
) -> Event:
    embedded = {"benzene-headers": dict(headers)} if headers else {}
    return {
        "version": "0",
        "id": str(uuid.uuid4()),
        "detail-type": topic,
        "source": source,
        "account": _ACCOUNT,
        "time": _TIME,
        "region": _REGION,
        "resources": [],
        "detail": json.loads(_text(detail) or "{}") | embedded,
    }


def envelope_event(topic: str, body: Any = None, headers: Metadata = None, *, one_way: bool = False) -> Event:
    """With `one_way`, it is what `LambdaSender(invocation_type="Event")` sends."""
    mark = {ONE_WAY: True} if one_way else {}
    return {"topic": topic, "headers": dict(headers or {}), "body": _text(body), **mark}


def _single_maps(headers: Mapping[str, str], query: Mapping[str, Sequence[str]]) -> Event:
    return {"headers": headers, "queryStringParameters": {name: values[-1] for name, values in query.items()}}


def _multi_maps(headers: Mapping[str, str], query: Mapping[str, Sequence[str]]) -> Event:
    listed = {name: [value] for name, value in headers.items()}
    return {"multiValueHeaders": listed, "multiValueQueryStringParameters": query}


def _attribute(value: Any) -> Event:
    match value:
        case None:
            return {"NULL": True}
        case bool():
            return {"BOOL": value}
        case str():
            return {"S": value}
        case list():
            return {"L": list(map(_attribute, value))}
        case dict():
            return {"M": {name: _attribute(member) for name, member in value.items()}}
    return {"N": format(Decimal(value), "f")}


def _with_topic(topic: str | None, headers: Metadata) -> dict[str, str]:
    return {**(headers or {}), **({"topic": topic} if topic else {})}


def _text(body: Any) -> str:
    if body is None or isinstance(body, str):
        return body or ""
    return (body if isinstance(body, bytes) else _serializer.serialize(body, Any)).decode()


def _base64(body: Any) -> str:
    return base64.b64encode(body if isinstance(body, bytes) else _text(body).encode()).decode()


def _arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{_REGION}:{_ACCOUNT}:{resource}"
