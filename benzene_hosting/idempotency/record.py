"""The record that every store holds: one line of JSON, and after it the serialized payload."""

from typing import Final, Literal

import msgspec

#: Format 2 adds `caller`, and 3 a payload of `content`. A release that would overlook either must not answer.
FORMATS: Final = (1, 2, 3)
#: By name, a digest of each value.
Digests = dict[str, str]


class UnreadableRecord(Exception):
    """It is damaged, or of a later format. It must never pass for an absent one."""


class Record(msgspec.Struct, omit_defaults=True):
    format: int
    #: A digest of the request.
    fingerprint: str
    #: While the message is in progress: a random name, which makes each claim's bytes its own.
    owner: str = ""
    #: Once it is complete: the result's status, and the response headers that the handler set.
    status: str = ""
    headers: list[tuple[str, str]] = []
    #: `lost` is a payload that could not be kept. After `content` come the bytes of a `Content`, as they are.
    payload: Literal["none", "follows", "content", "lost"] = "none"
    content_type: str = ""
    filename: str | None = None
    #: The payload had secrets, of which it keeps only the masks.
    masked: bool = False
    #: The headers, claims and so on that a repeat must share; `None` where the key alone says who called.
    caller: Digests | None = None
    #: What else the application read, such as the client's address, and the values that a repeat must share.
    asked: list[str] = []
    answers: Digests = {}
    #: What the transport showed of the message's way, such as its routing key and its queue.
    route: Digests = {}
    #: `Context.appended_at`, where the key is a position in a stream.
    appended_at: int = 0


class _Versioned(msgspec.Struct):
    format: int


def write_record(record: Record, payload: bytes = b"") -> bytes:
    return b"%b\n%b" % (msgspec.json.encode(record), payload)


def read_record(data: bytes) -> tuple[Record, bytes]:
    head, _, payload = data.partition(b"\n")
    try:
        if (found := msgspec.json.decode(head, type=_Versioned).format) not in FORMATS:
            raise UnreadableRecord(
                f"An idempotency record has format {found}, and this version reads up to {FORMATS[-1]}."
            )
        record = msgspec.json.decode(head, type=Record)
        if found == 2 and record.caller is None:  # Without that it would answer any caller.
            raise ValueError
        return record, payload
    except (ValueError, RecursionError):
        raise UnreadableRecord("An idempotency record is damaged.") from None
