"""Event Grid's two schemas, written and read. Each function that writes raises `ValueError` for what cannot be."""

import base64
import json
import re
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from msgspec import Raw
from msgspec.json import encode
from pydantic_core import from_json

from benzene import HeaderNames, SendContext
from benzene_hosting.oneway import embed_headers
from benzene_hosting.oneway.envelopes import parsed

#: The attribute with the headers whose names or values CloudEvents does not allow, as a JSON object.
HEADERS_ATTRIBUTE = "benzeneheaders"
#: The header with a copy of the data as text. The Functions host and its worker read each fraction as a double.
_EXACT_DATA = "benzene-exact-data"
#: The SDK refuses to read a name that is all digits.
_ATTRIBUTE_NAME = re.compile("[a-z][a-z0-9]{0,19}")
_RESERVED = frozenset(
    {
        "specversion",
        "id",
        "source",
        "type",
        "time",
        "subject",
        "datacontenttype",
        "dataschema",
        "data",
        HEADERS_ATTRIBUTE,
    }
    # The worker passes attributes on as keyword arguments of a method.
    | {"self"}
)
#: A double holds any 15 digits, unless an exponent takes them out of its range.
_RISKY_NUMBER = re.compile(rb"[0-9.]{17}|[0-9][eE][-+0-9]")


def cloud_event(send: SendContext, source: str, time: datetime) -> bytes:
    event: dict[str, Any] = {"specversion": "1.0", "id": send.message_id, "source": source}
    event |= {"type": send.topic.id, "time": time}
    headers, body = _headers(send), send.body
    if body and _is_json(body):
        event |= {"datacontenttype": "application/json", "data": Raw(body)}
        headers |= _exact_copy(body)
    elif body:
        kind = headers.get(send.names.content_type, "application/octet-stream")
        event |= {"datacontenttype": kind, "data_base64": body}
    for name, value in list(headers.items()):
        if _ATTRIBUTE_NAME.fullmatch(name) and name not in _RESERVED and value and value.isprintable():
            event[name] = headers.pop(name)
    if headers:
        event[HEADERS_ATTRIBUTE] = json.dumps(headers, separators=(",", ":"))
    return encode(event)


def grid_event(send: SendContext, domain_topic: str, time: datetime) -> bytes:
    """This schema has no attributes of one's own, so the headers are a member of the data."""
    body = send.body or b"{}"
    if not (_is_json(body) and body.lstrip().startswith(b"{")):
        raise ValueError("Event Grid's own schema carries only JSON objects.")
    data = embed_headers(body, send.names.headers, _headers(send) | _exact_copy(body))
    event = {"id": send.message_id, "eventType": send.topic.id, "subject": send.topic.id, "eventTime": time}
    place = {"topic": domain_topic} if domain_topic else {}
    return encode({**event, **place, "dataVersion": "1.0", "data": Raw(data)})


def read_event(event: Any, names: HeaderNames) -> tuple[str, dict[str, Any], bytes]:
    """The topic, headers and body of the platform's `CloudEvent` or `EventGridEvent`."""
    data, body = event.get_json(), None
    if hasattr(event, "specversion"):
        topic, source, headers = event.type, event.source, event.extension_attrs
        embedded = parsed(headers.pop(HEADERS_ATTRIBUTE)) if HEADERS_ATTRIBUTE in headers else None
        if (binary := headers.pop("data_base64", None)) is not None:
            body = base64.b64decode("".join(binary.split()), validate=True)
        elif isinstance(data, str) and "json" not in (event.datacontenttype or "json").lower():
            body = data.encode()
    else:
        topic, source, headers, embedded = event.event_type, event.topic, {}, None
        if isinstance(data, dict) and isinstance(embedded := data.get(names.headers), dict):
            data = {name: value for name, value in data.items() if name != names.headers}
    headers |= {"id": event.id, "subject": event.subject, "source": source}
    if isinstance(embedded, dict):
        headers |= embedded
    if (exact := headers.pop(_EXACT_DATA, None)) is not None:
        body = exact.encode()
    return topic, headers, encode({} if data is None else data) if body is None else body


def _headers(send: SendContext) -> dict[str, str]:
    headers = send.metadata(topic=False)
    headers.pop(_EXACT_DATA, None)  # From a caller, it would replace the data.
    try:
        "".join((send.topic.id, send.message_id, *headers, *headers.values())).encode()
    except UnicodeEncodeError:
        raise ValueError("The topic or a header has no UTF-8 form.") from None
    return headers


def _is_json(body: bytes) -> bool:
    try:
        from_json(body, allow_inf_nan=False)
    except ValueError:
        return False
    return True


def _exact_copy(body: bytes) -> dict[str, str]:
    """The header for a body that the platform would change: it rounds to doubles, and takes `null` for no data."""
    fractions: list[str] = []
    if _RISKY_NUMBER.search(body):
        json.loads(body, parse_float=fractions.append)
    is_kept = body.strip() != b"null" and all(map(_fits_double, fractions))
    return {} if is_kept else {_EXACT_DATA: body.decode()}


def _fits_double(number: str) -> bool:
    try:
        return Decimal(number) == Decimal(repr(float(number)))
    except InvalidOperation:  # The exponent is beyond even a Decimal's range.
        return False
