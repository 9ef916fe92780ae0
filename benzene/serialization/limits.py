"""What a body may cost to read, checked where possible before it is parsed."""

import re
from collections.abc import Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any

from benzene.errors import PayloadError
from benzene.serialization.core_schemas import MAPS, Node
from benzene.serialization.refusals import bad_request

#: Up to this size a body holds too few objects, set items or keys to matter.
HARMLESS_SIZE = 16 * 1024
LARGE_BODY = 64 * 1024

_DEEPEST = 200  # where pydantic's parser gives up
_FREE_OBJECTS = 10_000
_FREE_MEMBERS = 15_000
_BYTES_FOR_A_MEMBER = 16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_MEMBERS = bytes(set(range(256)) - set(b'{}:"'))
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_SMALL_OBJECT = re.compile(rb"\{:{0,1000}\}")
_room: ContextVar[tuple[Iterator[int], "Limits"]] = ContextVar("room")
_MOST_WITH_ONE_HASH = 64
# A sender cannot make these kinds collide: their hashes are salted for each process, or they have few values.
_HARMLESS = frozenset({"str", "bytes", "bool", "enum", "literal", "date"})
# By hash: the first value that had it, and the others.
_seen: ContextVar[tuple[dict[int, Any], dict[int, list[Any]]]] = ContextVar("seen")


@dataclass(frozen=True)
class Limits:
    """The options of `JsonSerializer` that bound a body."""

    #: How many levels a body may nest, at most 200.
    max_depth: int = 64
    #: How many validation errors are listed for one request.
    max_errors: int = 50
    #: How many objects a body may have for each KiB, once it has over 10,000. An array counts as half.
    #: `RootModel` values have an allowance of the same size. At 512 nothing is refused.
    max_objects_per_kib: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.max_depth <= _DEEPEST or min(self.max_errors, self.max_objects_per_kib) < 1:
            raise ValueError(
                f"max_depth is from 1 to {_DEEPEST}, and max_errors and max_objects_per_kib are at least 1."
            )

    def check_depth(self, data: bytes) -> None:
        """Refuse JSON that nests deeper than `max_depth`, without parsing it."""
        limit = self.max_depth
        if len(data) <= 1024 and data.count(91) + data.count(123) <= limit:  # [ and {
            return
        brackets = _structure(data, _ONE_BRACKET, _NOT_STRUCTURE)
        if len(brackets) <= limit:
            return
        brackets = _outside_strings(brackets)
        for remaining in range(limit, 0, -1):  # each round removes the innermost level
            shorter = brackets.replace(b"[]", b"")
            if len(shorter) < remaining:
                return
            if len(shorter) == len(brackets) or (remaining == limit and b"[" * limit in shorter):
                break
            brackets = shorter
        raise bad_request(f"The body is nested more than {limit} levels deep, or its brackets do not match.")

    def check_density(self, data: bytes) -> None:
        """Refuse JSON that is mostly tiny objects, each of which takes hundreds of bytes once it is read."""
        allowed = self.most_objects(data)
        if len(data) <= 2 * _FREE_OBJECTS or _objects(data) <= allowed:
            return
        if _objects(_outside_strings(_structure(data, None, _NOT_STRUCTURE))) > allowed:
            raise _too_dense(self)

    def most_objects(self, data: bytes) -> int:
        return max(_FREE_OBJECTS, len(data) * self.max_objects_per_kib // 1024)

    def start_counting(self, data: bytes) -> Token[Any]:
        """Apply the density limit to objects that have no JSON brackets, each of which goes through `counted`."""
        return _room.set((iter(range(self.most_objects(data))), self))

    def is_crowded(self, data: bytes) -> bool:
        """Whether the body is mostly short members, and has over a thousand of them in one object."""
        if data.count(b":") <= max(_FREE_MEMBERS, len(data) // _BYTES_FOR_A_MEMBER):
            return False
        members = _outside_strings(_structure(data, None, _NOT_MEMBERS))
        for _ in range(self.max_depth):  # each round removes the innermost level
            members, removed = _SMALL_OBJECT.subn(b"", members)
            if not removed:
                break
        return bool(members)


def counted(value: Any) -> Any:
    room, limits = _room.get()
    if next(room, None) is None:
        raise _too_dense(limits)
    return value


def _too_dense(limits: Limits) -> PayloadError:
    most = f"{limits.max_objects_per_kib} objects for each KiB"
    return bad_request(f"The body holds more than {most}, which is the limit max_objects_per_kib.")


def _objects(text: bytes) -> int:
    return text.count(b"{") + text.count(b"[") // 2  # An array takes about half the memory.


def _structure(data: bytes, table: bytes | None, dropped: bytes) -> bytes:
    """What is left without the bytes in `dropped`. A string that this leaves empty goes too."""
    if 92 in data:  # a backslash
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    return data.translate(table, dropped).replace(b'""', b"")


def _outside_strings(brackets: bytes) -> bytes:
    return b"".join(brackets.split(b'"')[::2])


def hashed_part(node: Node) -> str | None:
    """The key of the schema whose values this collection hashes, if a sender can make them collide."""
    kind = node["type"]
    if kind in ("set", "frozenset"):
        return None if node.get("items_schema", {}).get("type") in _HARMLESS else "items_schema"
    if kind in MAPS and node.get("keys_schema", {}).get("type") not in (*_HARMLESS, "any", None):
        return "keys_schema"
    return None


def start_watching(data: bytes) -> Token[Any]:
    return _seen.set(({}, {}))


def watch(value: Any) -> Any:
    """Refuses set items or keys that were chosen to share a hash, as numbers can: n of them take n² steps."""
    firsts, rivals = _seen.get()
    try:
        code = hash(value)
    except TypeError:  # pydantic says so in its own words
        return value
    first = firsts.setdefault(code, value)
    if first is not value and first != value:
        others = rivals.setdefault(code, [])
        if value not in others:
            others.append(value)
        if len(others) >= _MOST_WITH_ONE_HASH:
            raise bad_request(f"The body holds over {_MOST_WITH_ONE_HASH} keys or set items with one hash.")
    return value
