"""Configuration as a flat list of entries. Only a settings type knows which keys are fields and which are data."""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

_SEPARATORS = re.compile(r"[-_. ]")


def fold(name: str) -> str:
    """A name without its case and word separators."""
    return _SEPARATORS.sub("", name).lower()


def split(key: str) -> tuple[str, ...]:
    return tuple(key.replace("__", ":").split(":"))


def variable_name(key: str) -> str:
    return key.replace(":", "__").upper()


def missing_setting(key: str, variable: str = "") -> str:
    return (
        f"The setting {key} is missing. Set {variable or variable_name(key)}, or add it to appsettings.json."
    )


class Rank(IntEnum):
    """The higher wins. Layers of one kind count up from its rank."""

    #: What stands in for a setting that nothing else gives.
    FALLBACK = -1
    CODE = 0
    #: Variables with one of .NET's two host prefixes.
    HOST = 1
    FILES = 2
    DOTENV = 100
    #: The sources that a `BaseSettings` class puts after its environment source.
    CLASS_FALLBACKS = 200
    SECRETS = 300
    ENVIRONMENT = 400
    #: The sources that such a class puts before its environment source.
    CLASS_OVERRIDES = 500
    OVERRIDES = 600


class Entry(NamedTuple):
    #: What is left of the key below the section being read.
    path: tuple[str, ...]
    value: Any
    #: The whole key as it was written.
    key: str
    source: str
    layer: int
    #: It came from the secrets folder, or from a source that may be a vault.
    secret: bool = False
    #: pydantic-settings has already read it for a `BaseSettings` class.
    parsed: bool = False

    @property
    def identity(self) -> tuple[str, str, int]:
        """Identifies the entry whichever section it is read from, which `path` does not."""
        return self.key, self.source, self.layer

    @property
    def is_host_setting(self) -> bool:
        return self.layer == Rank.HOST

    def __str__(self) -> str:
        return f"{self.key} (from {self.source})"

    def __repr__(self) -> str:
        return str(self)  # The value may be a secret.


def flatten(value: Any, parent: Entry) -> Iterator[Entry]:
    """An entry for each leaf below `parent`. A list is one leaf, and so is an empty object."""
    if isinstance(value, Mapping) and value:
        for name, child in value.items():
            key = f"{parent.key}:{name}" if parent.key else str(name)
            yield from flatten(child, parent._replace(path=(*parent.path, str(name)), key=key))
    else:
        yield parent._replace(value=value)


def from_mapping(values: Mapping[str, Any], source: str, layer: int, secret: bool) -> Iterator[Entry]:
    """Nested values. A top-level key may itself be a path, with `:` or `__`."""
    for key, value in values.items():
        yield from flatten(value, Entry(split(key), None, key, source, layer, secret))


def children(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """The entries one level down, by folded name."""
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.path:
            name, *rest = entry.path[0].split(":")
            found.setdefault(fold(name), []).append(entry._replace(path=(*rest, *entry.path[1:])))
    return found


def below(entries: Iterable[Entry], section: str) -> list[Entry]:
    found = list(entries)
    for name in filter(None, split(section)):
        found = children(found).get(fold(name), [])
    return found
