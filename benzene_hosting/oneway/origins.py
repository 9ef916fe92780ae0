"""`Mount.origin_of` for a stream's records. A dead letter gives the origin of the record that it is a copy of."""

from typing import Any, Final

from benzene import Context, Status

#: The headers in which a Kafka dead letter says why it was given up, where it was read, and by which group.
KAFKA_REASON: Final = "x-dlt-reason"
KAFKA_ORIGINAL_TOPIC: Final = "x-dlt-original-topic"
KAFKA_ORIGINAL_GROUP: Final = "x-dlt-original-group"
#: For `Mount.incidental_headers`: those of our dead letters and of Spring's, and the id of a send.
KAFKA_INCIDENTAL_HEADERS: Final = ("x-dlt-*", "kafka-dlt-*", "benzene-message-id")


def kafka_origin(context: Context, topic: str, key: bytes | str | None, group: str | None) -> dict[str, Any]:
    """`group` is `None` on a platform that does not name it."""
    headers = context.headers
    return stream_origin(
        topic,
        key,
        group,
        source=headers.get(KAFKA_ORIGINAL_TOPIC),
        status=headers.get(KAFKA_REASON),
        given_up_by=headers.get(KAFKA_ORIGINAL_GROUP),
    )


def stream_origin(
    stream: str,
    key: bytes | str | None,
    group: str | None,
    *,
    source: str | None,
    status: str | None,
    given_up_by: str | None = None,
) -> dict[str, Any]:
    """The last three are a dead letter's: the stream that it came from, its failure, and the group that had it."""
    text = key.decode(errors="backslashreplace") if isinstance(key, bytes) else key
    origin: dict[str, Any] = {"stream": stream, "key": text or ""}
    if group is not None:
        origin["subscription"] = group
    if source and source != stream:
        origin["stream"] = source
        # A conflict may mean that the record is another service's or mount's, so both are then still compared.
        if status != Status.CONFLICT:
            origin.update(subscription=None, mount=None)
        if given_up_by:
            origin["subscription"] = given_up_by
    return origin
