"""Writes a send in the form that SQS, SNS or EventBridge takes, and refuses one that cannot be."""

import re
from typing import Any

from pydantic_core import PydanticSerializationError

from benzene import Result, SendContext
from benzene.headers import DOTNET_HEADERS_MEMBER
from benzene.logs import log
from benzene.outbound import SendRefused
from benzene_hosting.aws.shapes import MOST_ATTRIBUTES
from benzene_hosting.oneway.envelopes import embed_headers, parsed

#: What SQS refuses in a body or an attribute. SNS takes it, and then cannot deliver it to a queue.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def attributed(send: SendContext, destination: str, max_size: int) -> tuple[str, dict[str, Any]]:
    """The body, and the members that SQS's and SNS's requests have in common."""
    fifo = destination.endswith(".fifo")
    body, metadata = _text(send), _attributes(send, fifo)
    sizes = (len(f"{name}String{value}".encode()) for name, value in metadata.items())
    check_size(len(body.encode()) + sum(sizes), max_size)
    attributes = {name: {"DataType": "String", "StringValue": value} for name, value in metadata.items()}
    members: dict[str, Any] = {"MessageAttributes": attributes}
    if fifo:
        members["MessageGroupId"] = _allowed_id(send.key or send.topic.id)
        members["MessageDeduplicationId"] = _allowed_id(send.message_id)
    return body, members


def _attributes(send: SendContext, fifo: bool) -> dict[str, str]:
    metadata, key = send.metadata(), send.names.idempotency_key
    if key in metadata and metadata[key] == send.message_id:
        _fit_message_id(metadata, send, fifo)
    # SNS accepts more, and then discards the message on its way to a queue with raw delivery.
    if len(metadata) > MOST_ATTRIBUTES:
        raise unfit(
            f"A message can have {MOST_ATTRIBUTES} attributes, and this one needs {len(metadata)}: "
            f"{', '.join(metadata)}."
        )
    if empty := [name for name, value in metadata.items() if not value]:
        raise unfit(f"An attribute cannot be empty, and these headers are: {', '.join(empty)}.")
    if forbidden := [name for name, value in metadata.items() if _FORBIDDEN.search(value)]:
        raise unfit(f"These headers have a character that SQS does not allow: {', '.join(forbidden)}.")
    return metadata


def _fit_message_id(metadata: dict[str, str], send: SendContext, fifo: bool) -> None:
    """The id's header is added for the caller, so it must not be why a message is refused."""
    key = send.names.idempotency_key
    if len(metadata) == MOST_ATTRIBUTES + 1:
        del metadata[key]
        if not fifo:  # A FIFO message still has the id, as its deduplication id.
            log.warning(
                "A message has no attribute left for its id, so a repeat of it would be handled again",
                sent_topic=str(send.topic),
            )
    elif _FORBIDDEN.search(metadata[key]):
        metadata[key] = _allowed_id(metadata[key])


def _allowed_id(text: str) -> str:
    """The text if AWS allows it as an id, and otherwise its digest."""
    import hashlib

    return text if re.fullmatch(r"[!-~]{1,128}", text) else hashlib.sha256(text.encode()).hexdigest()


def event_detail(send: SendContext) -> str:
    """The message with its headers as a member, since an event has no other place for them."""
    text = _text(send)
    if not isinstance(detail := parsed(text), dict):
        raise unfit("EventBridge carries only JSON objects.")
    metadata, name = send.metadata(topic=False), send.names.headers
    if not metadata and name not in detail and DOTNET_HEADERS_MEMBER not in detail:
        return text
    try:  # A member of either name is a relayed event's or a caller's, and would pass for our headers.
        return _escaped(embed_headers(text.encode(), name, metadata).decode())
    except PydanticSerializationError:
        raise unfit("A header has no UTF-8 form.") from None


def _text(send: SendContext) -> str:
    try:
        text = (send.body or b"{}").decode()  # None of these services takes an empty message.
    except UnicodeDecodeError:
        raise unfit(f"{send.route.transport} carries text, and this message is binary.") from None
    if (forbidden := _FORBIDDEN.search(text)) is None:
        return text
    if parsed(text) is None:
        raise unfit(
            f"SQS does not allow the character U+{ord(forbidden[0]):04X}, and only JSON can escape it."
        )
    return _escaped(text)


def _escaped(json: str) -> str:
    """Escape the only two forbidden characters that valid JSON can hold. The value stays the same."""
    return json.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise unfit(f"The message is too large: {size} bytes, over the limit of {limit}.")


def unfit(reason: str) -> SendRefused:
    return SendRefused(Result.bad_request(reason))
