"""The properties of a message that is published again."""

import struct
from typing import Any

import msgspec
from aiormq.abc import DeliveredMessage
from pamqp import encode
from pamqp.commands import Basic

from benzene_hosting.rabbitmq.origins import EXCHANGE, ROUTING_KEY, USER_ID, origin_of

#: The broker's count, and the further queues to which it would route the copy.
_NOT_COPIED = ("x-delivery-count", "x-acquired-count", "CC", "BCC")


def lasting_properties(message: DeliveredMessage) -> Basic.Properties:
    """The properties that are the same for every delivery of a message."""
    properties = _Properties()
    for name, value in message.header.properties:
        setattr(properties, name, value)
    headers: dict[str, Any] = {ROUTING_KEY: message.routing_key or "", **(properties.headers or {})}
    properties.headers = {name: value for name, value in headers.items() if name not in _NOT_COPIED}
    return properties


def properties_of_copy(message: DeliveredMessage, url: str, queue: str, **added: Any) -> Basic.Properties:
    """`queue` is where the message was, and `added` are further headers."""
    properties, origin = lasting_properties(message), origin_of(message, url, queue)
    added |= {EXCHANGE: origin["exchange"], USER_ID: origin["user-id"]}
    properties.user_id = None  # The broker refuses any but the publisher's own.
    properties.headers = (properties.headers or {}) | {name: value for name, value in added.items() if value}
    return properties


def flat(value: Any) -> Any:
    """A header's value for `Headers`. Tables and arrays, such as `x-death`, become JSON."""
    return msgspec.json.encode(value) if isinstance(value, dict | list) else value


class _Properties(Basic.Properties):
    """The library cannot write all that it reads: it refuses binary text, rounds a double and cuts a long name."""

    def encode_property(self, name: str, value: Any) -> bytes:
        return _field(value)[1:] if name == "headers" else super().encode_property(name, value)


def _field(value: Any) -> bytes:
    match value:
        case dict():
            kind, data = b"F", b"".join(encode.short_string(name) + _field(value[name]) for name in value)
        case list():
            kind, data = b"A", b"".join(map(_field, value))
        case bytes():
            kind, data = b"S", value
        case float():
            return b"d" + struct.pack(">d", value)
        case _:
            return encode.encode_table_value(value)
    return kind + len(data).to_bytes(4) + data
