"""Takes any object apart into named values that two tries of one request have in common."""

import os
import re
import sys
import time
from bisect import insort
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from datetime import datetime
from enum import Enum
from inspect import getmembers_static, ismemberdescriptor
from itertools import count, islice
from types import NoneType
from typing import Any, Final
from uuid import UUID

from benzene.serialization import has_fields

_MOST_VALUES: Final = 1000
_WHOLE: Final = (str, bytes, int, UUID, Enum, type, NoneType)
#: A time within this many seconds of now says when this try began or must end, and not whose it is.
_NOW: Final = 600
#: Their objects trace, log or schedule one try.
_PLUMBING: Final = ("opentelemetry", "sentry_sdk", "ddtrace", "structlog", "logging", "asyncio", "_asyncio")
#: What a library's connection, client or lock has.
_CLOSERS: Final = ("close", "aclose", "dispose", "release")
_NAMES_CALLER: Final = re.compile("tenant|(?<![a-z])org|account|customer|user", re.IGNORECASE).search
#: OpenTelemetry ends the key of its baggage with an id of the process.
_PROCESS_ID: Final = re.compile(r"(?<=^baggage)-[0-9a-f-]{36}$")


class Contents:
    """Everything counts, at any depth, unless it is known to change. `package` is the application's own."""

    #: One of the values holds `native`, which is left out.
    holds_native = False

    def __init__(self, source: str, ignores: Callable[[str], bool], package: str, native: Any = None) -> None:
        self.found: dict[str, list[str]] = {}
        self._source, self._ignores, self._package, self._native = source, ignores, package, native

    def add(self, name: str, value: Any) -> None:
        self._room, before = _MOST_VALUES, len(self.found)
        try:
            self._add(name, value, ())
        except Exception:  # What cannot be compared must never pass for the same.
            # Drop the members that were noted, which would crowd the value's own name out of the log.
            self.found = dict(islice(self.found.items(), before))
            self._note(name, os.urandom(16))

    def _add(self, name: str, value: Any, within: tuple[int, ...]) -> None:
        self._room -= 1
        if self._room < 0:
            raise OverflowError
        is_unset = not within and (value is None or value is ...)  # structlog unbinds a variable with `...`.
        if is_unset or self._ignores(name):
            return
        if isinstance(value, _WHOLE):
            self._note(name, value)
        elif _is_now(value) and not _NAMES_CALLER(name.rpartition(".")[2]):
            self.found[f"time {name}"] = []
        elif id(value) in within:
            self._note(name, within.index(id(value)))
        elif self._native and isinstance(value, Mapping) and getattr(value, "scope", value) is self._native:
            self.holds_native = True
        elif (members := self._members(name, value)) is not None:
            room = self._room
            for member, each in members:
                self._add(f"{name}.{_PROCESS_ID.sub('', str(member))}", each, (*within, id(value)))
            if room == self._room and (within or not isinstance(value, Mapping)):  # It has no members.
                self._note(name, value)

    def _members(self, name: str, value: Any) -> Iterable[tuple[Any, Any]] | None:
        """`None` for a library's span or connection, which are new on each try."""
        kind = type(value)
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(environ := getattr(value, "environ", None), dict) and "wsgi.version" in environ:
            return environ.items()  # A WSGI request is read from that.
        if isinstance(value, Sequence):
            return zip(getattr(kind, "_fields", count()), value, strict=False)
        if isinstance(value, Set):
            return (("*", each) for each in value)
        library = kind.__module__.partition(".")[0]
        is_own = library == self._package or has_fields(kind) or _NAMES_CALLER(name.rpartition(".")[2])
        if not is_own and (library in _PLUMBING or any(hasattr(kind, method) for method in _CLOSERS)):
            return None
        # The slots of a path or an address hold caches, and its text says all.
        is_value = library in sys.stdlib_module_names and not hasattr(value, "__dict__")
        return () if is_value else fields_of(value).items()

    def _note(self, name: str, value: Any) -> None:
        insort(self.found.setdefault(f"{self._source} {name}", []), ascii(value))


def _is_now(value: Any) -> bool:
    if isinstance(value, datetime):
        return abs(value - datetime.now(value.tzinfo)).total_seconds() < _NOW
    # On a machine that has just started, any small number is near its monotonic time.
    readings = (time.time(), time.monotonic(), time.perf_counter()) if isinstance(value, float) else ()
    return any(abs(value - now) < min(_NOW, now / 10) for now in readings)


def fields_of(value: Any) -> dict[str, Any]:
    slots = getmembers_static(type(value), ismemberdescriptor) if hasattr(value, "__slots__") else ()
    named = {name: getattr(value, name, None) for name, _ in slots if name != "__dict__"}
    return {**getattr(value, "__dict__", {}), **named}
