"""Tells from its shape what sent an event."""

from typing import Any

from benzene_hosting.oneway.envelopes import is_envelope

#: The attribute of an SQS message that has been dead-lettered or replayed from here.
MOVED = "benzene-moved"
#: How many attributes an SQS message can have.
MOST_ATTRIBUTES = 10

_RECORD_SOURCES = {
    "aws:sqs": "Sqs",
    "aws:sns": "Sns",
    "aws:s3": "S3",
    "aws:dynamodb": "DynamoDbStreams",
    "aws:kinesis": "Kinesis",
}
_DESCRIPTIONS = {
    "ApiGateway": "an HTTP request",
    "ApiGatewayAuthorizer": "a request to an authorizer",
    "Sqs": "an SQS batch",
    "Sns": "an SNS notification",
    "S3": "an S3 notification",
    "EventBridge": "an EventBridge event",
    "DynamoDbStreams": "a DynamoDB Streams batch",
    "Kinesis": "a Kinesis batch",
    "Msk": "a Kafka batch",
    "Envelope": "a Benzene envelope",
}


def kind_of(event: Any) -> str:
    """The name of the source that serves such an event; empty if there is none."""
    if not isinstance(event, dict):
        return ""
    if event.get("type") in ("TOKEN", "REQUEST") and ("methodArn" in event or "routeArn" in event):
        return "ApiGatewayAuthorizer"
    if isinstance(request := event.get("requestContext"), dict):
        # An authorizer is shown the request too, and must not run its handler.
        asks = "methodArn" in event or "routeArn" in event
        return "ApiGateway" if ("http" in request or "httpMethod" in event) and not asks else ""
    if isinstance(records := event.get("Records"), list):
        if not records:  # A tumbling window ends with an empty batch.
            return _RECORD_SOURCES.get("aws:" + "".join(source_arn(event).split(":")[2:3]), "")
        return _RECORD_SOURCES.get(_record_source(records[0]), "")
    if "detail-type" in event and "source" in event:
        return "EventBridge"
    if event.get("eventSource") in ("aws:kafka", "SelfManagedKafka", "aws:SelfManagedKafka"):
        return "Msk"
    if event.get("Event") == "s3:TestEvent":
        return "S3"
    if "httpMethod" in event and "path" in event and "methodArn" not in event:
        return "ApiGateway"
    return "Envelope" if is_envelope(event) else ""


def source_arn(event: dict[str, Any]) -> str:
    """The ARN of the queue, topic, bucket, stream, cluster or rule that an event came from."""
    first = (event.get("Records") or [event])[0]
    if "Sns" in first:
        return str(first["Sns"].get("TopicArn"))
    if "s3" in first:
        return str(first["s3"]["bucket"].get("arn"))
    return str(
        first.get("eventSourceARN") or first.get("eventSourceArn") or (first.get("resources") or [""])[0]
    )


def explain_unclaimed(event: Any, mounted: list[str]) -> str:
    """What an event looked like, and what would serve it. Its values stay out: they may be secret."""
    if (kind := kind_of(event)) in mounted:
        return (
            f"The event is {_DESCRIPTIONS[kind]} from {source_arn(event) or 'an unnamed source'}, "
            f"which is not among the `arns` of any {kind}. List it there, or add another {kind}."
        )
    if kind:
        return f"The event is {_DESCRIPTIONS[kind]}. To serve it, add {kind}() to AwsLambda(...), enabled."
    looks = f"a {type(event).__name__}, not an object"
    if isinstance(event, dict):
        looks = f"an object with the keys {sorted(str(name)[:40] for name in event)[:20]}"
        if isinstance(records := event.get("Records"), list) and records:
            looks = f"a batch of records from {_record_source(records[0])[:40] or 'an unnamed source'}"
    return (
        f"No source serves this event: it is {looks}. Mounted: {', '.join(mounted)}. "
        'To call a handler directly, mount Envelope() and send {"topic": ..., "headers": {}, "body": "..."}.'
    )


def _record_source(record: Any) -> str:
    return (
        str(record.get("eventSource") or record.get("EventSource") or "") if isinstance(record, dict) else ""
    )
