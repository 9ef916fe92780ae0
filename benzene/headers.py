"""Message headers and the names that the framework reserves among them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from benzene.topics import Topic

# These are called for each message, and `super()` costs more than they do.
_new, _get, _set, _has = dict.__new__, dict.get, dict.__setitem__, dict.__contains__
_pop, _update = dict.pop, dict.update
_BINARY = (bytes, bytearray)

#: Where .NET embeds an event's headers. It is read when the member that `HeaderNames` names is absent.
DOTNET_HEADERS_MEMBER = "_benzeneHeaders"


class Headers(dict[str, str]):
    """A dictionary whose keys ignore case, and which can repeat a name."""

    #: The earlier values of repeated names. The dictionary itself holds the last.
    _repeats: tuple[tuple[str, str], ...] = ()

    def __init__(self, items: Mapping[str, str] | Iterable[tuple[str, str]] = (), /, **more: str) -> None:
        if hasattr(items, "keys"):
            self.update(items)
        else:
            for name, value in items:
                self.add(name, value)
        if more:
            self.update(more)

    @classmethod
    def lowered(cls, items: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> Self:
        """The quick constructor, for names that are known to be lower-case."""
        headers = _new(cls)
        _update(headers, items)
        return headers

    @classmethod
    def of(cls, items: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None) -> Self:
        """Headers from native metadata. Bytes are UTF-8 (U+FFFD where invalid); nulls are left out."""
        headers = _new(cls)
        # Test for a list first: `isinstance(items, Mapping)` costs as much as adding a header.
        pairs = items.items() if type(items) is not list and isinstance(items, Mapping) else items or ()
        for name, value in pairs:
            if value is not None:
                _set(headers, (name if type(name) is str else _text(name)).lower(), _text(value))
        if isinstance(items, Headers):
            headers._repeats = items._repeats
        return headers

    def add(self, name: str, value: str) -> None:
        """Add a value without replacing an earlier one, for headers that repeat, such as `set-cookie`."""
        if name in self:
            self._repeats += ((name.lower(), self[name]),)
            super().__setitem__(name.lower(), value)
        else:
            self[name] = value

    def pairs(self) -> list[tuple[str, str]]:
        """Every name and value, repeats included."""
        return [*(pair for pair in self._repeats if pair[0] in self), *self.items()]

    def copy(self) -> "Headers":
        return Headers(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # By default `copy` and `pickle` set the items last, which would drop the repeats.
        return Headers, (dict(self),), {"_repeats": self._repeats}

    def __or__(self, other: Mapping[str, str]) -> "Headers":  # type: ignore[override]
        return self.copy().__ior__(other)

    def __ror__(self, other: Mapping[str, str]) -> "Headers":  # type: ignore[override]
        return Headers(other).__ior__(self)

    def __ior__(self, other: Mapping[str, str]) -> Self:  # type: ignore[override]
        self.update(other)
        return self

    def __getitem__(self, name: str) -> str:
        return dict.__getitem__(self, name.lower())

    def __setitem__(self, name: str, value: str) -> None:
        name = name.lower()
        if self._repeats:
            self._repeats = tuple(pair for pair in self._repeats if pair[0] != name)
        _set(self, name, value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and _has(self, name.lower())

    def get(self, name: str, default: Any = None) -> Any:
        return _get(self, name.lower(), default)

    def pop(self, name: str, *default: Any) -> Any:
        return _pop(self, name.lower(), *default)

    def setdefault(self, name: str, default: str) -> str:
        if name not in self:
            self[name] = default
        return self[name]

    def update(self, other: Any = (), /, **more: str) -> None:
        if isinstance(other, Headers):
            kept = (pair for pair in self._repeats if pair[0] not in other)
            self._repeats = (*kept, *(pair for pair in other._repeats if pair[0] in other))
            _update(self, other)
            other = ()
        for name, value in dict(other, **more).items():
            self[name] = value


def _text(value: object) -> str:
    if type(value) is str:
        return value
    if isinstance(value, _BINARY):
        return value.decode("utf-8", "replace")
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class HeaderNames:
    """The reserved header names, for both directions. Set them in the section `benzene:headers`."""

    #: The header that names a message's topic.
    topic: str = "topic"
    #: The header that names a message's version, and so picks among a topic's handlers.
    version: str = "benzene-version"
    #: The header that names the body's format.
    content_type: str = "content-type"
    #: The header of the correlation id, which is forwarded on sends.
    correlation_id: str = "x-correlation-id"
    #: The W3C Trace Context header that names the trace and the parent span.
    traceparent: str = "traceparent"
    #: The W3C Trace Context header that holds vendors' data.
    tracestate: str = "tracestate"
    #: The member of a JSON body that holds embedded headers. Its case counts.
    headers: str = "benzene-headers"
    #: The header by which a repeated message is recognised.
    idempotency_key: str = "idempotency-key"
    #: The header that refers to a body in the claim check store.
    claim_check: str = "benzene-claim-check"
    #: The header that names the MCP tool that was called.
    mcp_tool: str = "benzene-mcp-tool"
    #: The header that names the caller's MCP session.
    mcp_session: str = "benzene-mcp-session"

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.name != "headers":  # That one is also a JSON member, whose case counts.
                object.__setattr__(self, field.name, getattr(self, field.name).lower())

    def take_topic(self, headers: Headers, fallback: str = "") -> Topic:
        """Remove the topic and version from a transport's metadata and return them."""
        # The constructor of a named tuple is Python code, and this runs for every message.
        return tuple.__new__(
            Topic, (_pop(headers, self.topic, "") or fallback, _pop(headers, self.version, ""))
        )

    def take_version(self, headers: Headers, topic: str | Topic) -> Topic:
        """Join a topic that came from elsewhere with the version in the headers, unless it has its own."""
        version = _pop(headers, self.version, "")
        if isinstance(topic, Topic):
            return Topic(topic.id, topic.version or version)
        return Topic(topic, version)
