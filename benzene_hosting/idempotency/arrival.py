"""How a message came, and what the application has since asked of it.

A client's address changes between honest tries, so it is compared only if the application has looked at it.
"""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from benzene import Context, Headers, Next
from benzene_hosting.host import Host
from benzene_hosting.idempotency.identity import is_http_route, is_read
from benzene_hosting.parts import QUEUED


class Arrivals:
    """Notes each message, since middleware may give it a key, or take a tenant's header away."""

    def start(self, host: Host) -> None:
        self._at_start = copy_context() if host.kind.runs_servers and not host.listens else None

    async def handle(self, context: Context, next: Next) -> None:
        if not is_read(context):
            context.items[Arrival] = Arrival(context, self._at_start)
        await next()


class Arrival:
    """A copy of a message's headers and context variables, decoded only if the message turns out to have a key."""

    def __init__(self, context: Context, at_start: Any) -> None:
        native, mounts = context.raw, context.invoker.mounts
        # An envelope or a tool call has other headers than the request around it.
        self._own = [] if is_http_route(context) else context.headers.pairs()
        over_http = context.transport in ("http", "mcp") and isinstance(native, dict)
        self._raw = tuple(native.get("headers", ())) if over_http else ()
        # A caller in this process, or someone else's ASGI middleware, can name a tenant with no header.
        self._variables: Any = copy_context() if not mounts or at_start is not None else {}
        if (queued := context.items.get(QUEUED)) is not None:  # Its sender's middleware runs anew each time.
            self._own, self._variables = queued.saved_headers.pairs(), {}
        # What was set at start-up, such as a pod's name for the log, differs between replicas.
        self._old = (mounts and at_start) or {}
        #: The names of the headers that have been asked for; `*` for all.
        self.asked: set[str] = set()
        if mounts and context.caller_waits:
            context.headers = _WatchedHeaders.like(context.headers, self.asked)

    def headers(self) -> list[tuple[str, str]]:
        return self._own + [(name.decode("latin-1"), text.decode("latin-1")) for name, text in self._raw]

    def variables(self) -> list[tuple[str, Any]]:
        old = self._old
        return [(each.name, value) for each, value in self._variables.items() if old.get(each) is not value]


def _noted(method: Callable[..., Any]) -> Any:
    """Wrap a method of `Headers` to record the name that it reads, or `*` if it takes no name."""

    def read(headers: "_WatchedHeaders", *arguments: Any, **named: Any) -> Any:
        headers.asked.add(str(arguments[0] if arguments else named.get("name", "*")))
        return method(headers, *arguments, **named)

    return read


class _WatchedHeaders(Headers):
    asked: set[str]

    @classmethod
    def like(cls, headers: Headers, asked: set[str]) -> Headers:
        watched = cls.lowered(dict.items(headers))
        watched._repeats, watched.asked = headers._repeats, asked
        return watched

    def copy(self) -> Headers:
        return self.like(self, self.asked)

    __contains__ = _noted(Headers.__contains__)
    __getitem__ = _noted(Headers.__getitem__)
    __iter__ = _noted(Headers.__iter__)
    __repr__ = _noted(Headers.__repr__)
    get = _noted(Headers.get)
    items = _noted(Headers.items)
    keys = _noted(Headers.keys)
    pop = _noted(Headers.pop)
    values = _noted(Headers.values)
