"""Notes for a later step of writing, carried inside strings between marks that no payload can guess."""

import os
import re
from contextvars import ContextVar

# pydantic can only quote a Decimal. It is written between two marks, and each is removed with its quote.
MARK = os.urandom(12).hex()
# Where a wrap serializer may see a member, its own name stands between two of these, before the wire name.
NAME = MARK + "~"
#: Whether a wrap serializer's handler is running. Values of undeclared types must then carry both names too.
in_handler = ContextVar("in_handler", default=False)

MARK_BYTES = MARK.encode()
_NAME_BYTES = NAME.encode()
_NUMBER_AS_KEY = re.compile(rb'%b([^"]*)%b":' % (MARK_BYTES, MARK_BYTES))


def marked_name(own: str, wire: str) -> str:
    return wire if own == wire else f"{NAME}{own}{NAME}{wire}"


def without_marks(data: bytes) -> bytes:
    """The JSON with wire names and bare numbers."""
    if ord("~") in data:
        data = b"".join(data.split(_NAME_BYTES)[::2])
    # CPython searches from the right several times as fast as it does for `in` and `replace`.
    if data.rfind(MARK_BYTES + b'":') >= 0:  # a key stays quoted
        data = _NUMBER_AS_KEY.sub(rb'\1":', data)
    data = b"".join(data.rsplit(b'"' + MARK_BYTES))
    return b"".join(data.rsplit(MARK_BYTES + b'"'))
