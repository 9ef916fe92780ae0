"""W3C trace context, as far as it is needed without OpenTelemetry."""

import re

from benzene.context import Context
from benzene.errors import PayloadError
from benzene.headers import HeaderNames, Headers

#: In `context.items` while OpenTelemetry is on: the invocation's span.
SPAN = "benzene.span"
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")
#: W3C lets a long `tracestate` be dropped, and one over a peer's header limit would fail every send.
_LONGEST_STATE = 4096


def read_traceparent(header: str | None) -> tuple[str, str] | None:
    """The trace id and parent id of a valid header."""
    match = _TRACEPARENT.fullmatch(header) if header else None
    return (match[1], match[2]) if match else None


def forward_trace(inbound: Headers, outbound: Headers, names: HeaderNames) -> None:
    """Pass a valid trace context on unchanged, as a service does that records no spans."""
    if read_traceparent(parent := inbound.get(names.traceparent)):
        outbound[names.traceparent] = parent
        if (state := inbound.get(names.tracestate)) and len(state) <= _LONGEST_STATE:
            # A tab may stand beside a comma, but transports escape it, and the header would then be invalid.
            outbound[names.tracestate] = state.replace("\t", " ")


def raised_type(context: Context) -> str | None:
    """The name of the exception that failed an invocation. A `PayloadError` does not count."""
    error, result = context.error, context.result
    if error is None or isinstance(error, PayloadError) or (result is not None and result.is_successful):
        return None
    return type(error).__name__
