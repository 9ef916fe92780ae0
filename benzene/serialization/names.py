"""What a field is called on the wire."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from benzene.errors import StartupError
from benzene.serialization.core_schemas import Node

#: How a field that has no alias is named: in camelCase, or as in its class.
NamingPolicy = Literal["camel", "as_is"]

# The first word of a PascalCase name, as .NET finds it: `URLPath` is `urlPath`, `OrderID` is `orderID`.
_CAPITALS = re.compile(r"^[A-Z]+(?![a-z])|^[A-Z]")


@lru_cache(maxsize=4096)  # A model is named again for each payload type that holds it.
def camel(name: str) -> str:
    words = [word for word in name.split("_") if word]
    if not words or not name.isidentifier():
        return name
    prefix = name[: len(name) - len(name.lstrip("_"))]
    first = words[0] if words[0].islower() else _CAPITALS.sub(lambda found: found[0].lower(), words[0])
    return prefix + first + "".join(map(pascal, words[1:]))


def by_policy(name: str, policy: NamingPolicy) -> str:
    return camel(name) if policy == "camel" else name


def pascal(name: str) -> str:
    return name[:1].upper() + name[1:]


def fold(name: str) -> str:
    """The form that all spellings of a name share. A leading mark counts: `_id` is not `id`."""
    return (name[:1] + name[1:].replace("_", "").replace("-", "").replace(" ", "")).lower()


@dataclass(eq=False, repr=False, slots=True)
class Naming:
    """The names of one field."""

    name: str
    node: Node
    written: str
    own: str  # what the class's own validators and constructor call it
    keys: list[str]  # the spellings that are read without folding, the wire name first
    paths: list[list[str | int]]  # aliases that reach into a nested value
    read_alias: str | None = None


def name_fields(node: Node, config: Mapping[str, Any], policy: NamingPolicy, owner: str) -> list[Naming]:
    """Name the fields of a model, dataclass or TypedDict. Raises if two would share a name."""
    wires = {name: wire for name, (_, wire) in dumped_names(node, config, policy).items()}
    namings = [_naming(name, field, wires[name], config, policy) for name, field in fields_of(node)]
    excluded = {naming.name for naming in namings if naming.node.get("serialization_exclude")}
    written = [(wire, name) for name, wire in wires.items() if name not in excluded]
    for pairs in (written, [(n.keys[0], n.name) for n in namings if n.keys]):
        seen: dict[str, str] = {}
        for wire, name in pairs:
            if seen.setdefault(wire, name) != name:
                raise StartupError(
                    f"The fields {seen[wire]!r} and {name!r} of {owner} are both {wire!r} on the wire. "
                    "Rename one, or give it an alias."
                )
    # Knowing the usual spellings beforehand lets one pass read them all.
    taken = {key for naming in namings for key in naming.keys}
    wanted = [_usual_spellings(n) - taken if n.keys else set() for n in namings]
    claims = Counter(key for keys in wanted for key in keys)
    for naming, keys in zip(namings, wanted, strict=True):
        naming.keys += sorted(key for key in keys if claims[key] == 1)
    return namings


def _usual_spellings(naming: Naming) -> set[str]:
    keys = naming.keys if naming.read_alias is not None else [*naming.keys, camel(naming.name)]
    return {*keys, *map(pascal, keys), naming.written, naming.own}


def dumped_names(node: Node, config: Mapping[str, Any], policy: NamingPolicy) -> dict[str, tuple[str, str]]:
    """For each field, computed ones too: what `model_dump` calls it, and its name on the wire."""
    aliases = {name: field.get("serialization_alias") for name, field in fields_of(node)}
    aliases |= {each["property_name"]: each.get("alias") for each in node.get("computed_fields", ())}
    by_alias = config.get("serialize_by_alias")
    return {
        name: (name, by_policy(name, policy)) if alias is None else (alias if by_alias else name, alias)
        for name, alias in aliases.items()
    }


def fields_of(node: Node) -> Iterator[tuple[str, Node]]:
    fields = node["fields"]
    return iter(fields.items()) if isinstance(fields, dict) else ((f["name"], f) for f in fields)


def alias_paths(alias: Any) -> list[Any]:
    """pydantic gives an alias as a name, a path or a list of paths."""
    return [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


def _naming(name: str, field: Node, written: str, config: Mapping[str, Any], policy: NamingPolicy) -> Naming:
    wire, alias = by_policy(name, policy), field.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return Naming(name, field, written, name, [wire], [])
    paths = alias_paths(alias)
    keys = [path[0] for path in paths if len(path) == 1]
    first = keys[0] if keys else None
    if config.get("validate_by_name"):
        keys += [wire, name]
    deep = [path for path in paths if len(path) > 1]
    return Naming(name, field, written, keys[0] if keys else name, list(dict.fromkeys(keys)), deep, first)
