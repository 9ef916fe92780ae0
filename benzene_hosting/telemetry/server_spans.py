"""Takes over the span that FastAPI, or an instrumentation, has already begun for a request."""

from typing import Any, Final

from opentelemetry import trace
from opentelemetry.context import Context as Ambient
from opentelemetry.trace import Span, SpanKind

from benzene import Context
from benzene_hosting.http.fastapi_internals import name_route, span_of

#: By transport, attributes that show a span to be another library's for the same request.
_SAME_REQUEST: Final = {"http": {"http.request.method", "http.method"}, "grpc": {"rpc.method"}}


def claim_span(
    context: Context, parent: Ambient | None, name: str, attributes: dict[str, Any]
) -> Span | None:
    """Give the request's existing server span this name and these attributes. `None` if it has no such span."""
    over_http = "http.route" in attributes
    span: Span = (span_of(context.raw) if over_http else None) or trace.get_current_span()
    if not span.is_recording() or getattr(span, "kind", None) is not SpanKind.SERVER:
        return None
    known = getattr(span, "attributes", None) or {}
    if "benzene.transport" in known or _SAME_REQUEST.get(context.transport, set()).isdisjoint(known):
        return None
    # An envelope may belong to another trace than the request that carries it.
    named = trace.get_current_span(parent).get_span_context()
    if named.is_remote and named.trace_id != span.get_span_context().trace_id:
        return None
    span.update_name(name)
    span.set_attributes(attributes)
    if over_http:
        name_route(context.raw, attributes["http.route"])
    return span
