"""Moving an SQS message is sending a copy, which gets a new id. One attribute carries what that would lose."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from benzene import Headers
from benzene_hosting.aws.shapes import MOST_ATTRIBUTES, MOVED
from benzene_hosting.oneway import DeadLetterRefused


@dataclass
class Move:
    #: The id that the message first had.
    id: str
    #: For a dead letter: its queue's ARN, why it was given up, and on which delivery.
    source: str = ""
    reason: str = ""
    attempts: int | None = None
    #: The attribute that has made room for this one, as its name and text.
    displaced: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, text: str | None) -> Self | None:
        """`None` for what is no move of this format. Any producer can write the attribute."""
        try:
            document = json.loads(text or "")
        except (ValueError, RecursionError):
            return None
        match document:
            case {
                "format": 1,
                "id": str(id),
                "source": str(source),
                "reason": str(reason),
                "attempts": int() | None as attempts,
                "displaced": [] | [str(), str()] as displaced,
            }:
                return cls(id, source, reason, attempts, list(displaced))
        return None

    @classmethod
    def take(cls, headers: Headers) -> Self | None:
        """Remove the move from a message's headers, and restore the header that it displaced."""
        if move := cls.read(headers[MOVED]):
            del headers[MOVED]
            if move.displaced:
                headers.setdefault(*move.displaced)
        return move

    @classmethod
    def of(cls, message: dict[str, Any]) -> Self | None:
        """The last move of a received message."""
        return cls.read(message.get("MessageAttributes", {}).get(MOVED, {}).get("StringValue"))


def copy_of(
    message: dict[str, Any], destination: str, source: str = "", reason: str = "", attempts: int | None = None
) -> dict[str, Any]:
    """The arguments of `SendMessage` that move a received message to the queue with this URL."""
    system, attributes = message.get("Attributes", {}), dict(message.get("MessageAttributes", {}))
    earlier = Move.of(message) or Move(message["MessageId"])
    move = Move(earlier.id, source, reason, attempts, earlier.displaced)
    if len(attributes) == MOST_ATTRIBUTES and MOVED not in attributes:
        if not (texts := [name for name, each in attributes.items() if "StringValue" in each]):
            raise DeadLetterRefused("All ten of its attributes are binary, which leaves no room for its id.")
        move.displaced = [min(texts), attributes.pop(min(texts))["StringValue"]]
    attributes[MOVED] = _text(json.dumps({"format": 1, **asdict(move)}, separators=(",", ":")))
    copy = {"QueueUrl": destination, "MessageBody": message["Body"], "MessageAttributes": attributes}
    if group := system.get("MessageGroupId"):
        copy["MessageGroupId"] = group
    if destination.endswith(".fifo"):
        # With the original's deduplication id, SQS would accept the copy and then discard it.
        copy["MessageDeduplicationId"] = f"moved-{message['MessageId']}"
    if trace := system.get("AWSTraceHeader"):
        copy["MessageSystemAttributes"] = {"AWSTraceHeader": _text(trace)}
    return copy


def _text(value: str) -> dict[str, str]:
    return {"DataType": "String", "StringValue": value}
