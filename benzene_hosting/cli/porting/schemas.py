"""Sees through references and `allOf`, so that a schema can be read in one place."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from benzene.contract.extensions import DEFAULTED, HEADERS, UNION
from benzene.contract.hashes import Json, target

_COMBINED = ("allOf", "anyOf", "oneOf")
_IMPLIED_TYPES = {"properties": "object", "additionalProperties": "object", "items": "array"}
# A base type lists its subtypes in these, and they do not inherit the list.
_NOT_INHERITED = ("anyOf", "oneOf", "discriminator", "description", "nullable")


def children(schema: Json, extensions: Iterable[str] = (HEADERS, UNION)) -> list[Json]:
    found = [schema.get(key) for key in ("items", "additionalProperties", "not", *extensions)]
    found += schema.get("properties", {}).values()
    found += [member for key in _COMBINED for member in schema.get(key, ())]
    return [each for each in found if isinstance(each, dict)]


def descendants(schemas: Iterable[Json]) -> Iterator[Json]:
    """These schemas and all that are written inside them."""
    for schema in schemas:
        yield schema
        yield from descendants(children(schema))


def tags(schema: Json) -> dict[str, str]:
    """Each value of the schema's discriminator, and the name of the component that it selects."""
    mapping = schema.get("discriminator", {}).get("mapping", {})
    return {value: target({"$ref": name}) for value, name in mapping.items()}


def enum_names(schema: Json) -> dict[str, Any]:
    """An enum's values by their names, where the document gives those."""
    values, names = schema.get("enum", ()), schema.get("x-enum-varnames") or schema.get("x-enumNames")
    found = dict(zip(map(str, names), values, strict=False)) if isinstance(names, list) else {}
    return found if len(found) == len(values) else {}


def options(schema: Json) -> list[Json]:
    return list(schema.get("oneOf") or schema.get("anyOf") or ())


@dataclass(eq=False)
class View:
    """What a schema stands for. All uses of one type have the same `schema` object."""

    schema: Json
    #: The component's name, if it is one.
    name: str
    nullable: bool
    #: The `default` and `description` of this use.
    notes: Json

    @property
    def has_default(self) -> bool:
        return "default" in self.notes or bool(self.notes.get(DEFAULTED))

    @property
    def type(self) -> str:
        """The stated type, else the one that the keywords imply. Empty for a value of any type."""
        implied = (kind for key, kind in _IMPLIED_TYPES.items() if key in self.schema)
        return str(self.schema.get("type") or next(implied, ""))


class Resolver:
    def __init__(self, components: Mapping[str, Json], payloads: Iterable[Json] = ()) -> None:
        self._components = components
        self._roots = [*components.values(), *payloads]
        # The key is an object's id, so the object is kept alive beside its merged form.
        self._merged: dict[int, tuple[Json, Json]] = {}

    @cached_property
    def tagged(self) -> dict[int, tuple[str, list[str]]]:
        """By the id of a type's schema: its discriminator's name, and the values that select the type."""
        found: dict[int, tuple[str, list[str]]] = {}
        for union in descendants(self._roots):
            wire = union.get("discriminator", {}).get("propertyName")
            for value, name in tags(union).items() if wire else ():
                schema = self.view(self._components.get(name, {})).schema
                member = self.view(schema.get("properties", {}).get(wire, {"type": "string"}))
                is_base = "discriminator" in schema  # It must read the values of its subtypes too.
                if schema and member.type == "string" and "enum" not in member.schema and not is_base:
                    values = found.setdefault(id(schema), (wire, []))[1]
                    if value not in values:
                        values.append(value)
        return found

    def view(self, schema: Json) -> View:
        name, nullable, notes, seen = "", False, Json(), set()
        while id(schema) not in seen:
            seen.add(id(schema))
            noted = ("default",) if name else ("default", DEFAULTED, "description")
            notes = {key: schema[key] for key in noted if key in schema} | notes
            if "$ref" in schema:
                schema = self._components[name := target(schema)]
                continue
            nullable |= schema.get("nullable", False) or None in schema.get("enum", ())
            if UNION in schema:
                schema = schema[UNION]
                continue
            if not _only_wraps(schema):
                return View(self._merge(schema), name, nullable, notes)
            schema = schema["allOf"][0]
        return View({}, name, nullable, notes)  # References that go round in a circle say nothing.

    def _merge(self, schema: Json) -> Json:
        """With its inherited members, and those that headers fill, among its own."""
        if "allOf" not in schema and HEADERS not in schema:
            return schema
        if id(schema) not in self._merged:
            self._merged[id(schema)] = schema, {}  # what a type that extends itself inherits
            bases = [self.view(member).schema for member in schema.get("allOf", ())]
            parts = [{k: v for k, v in base.items() if k not in _NOT_INHERITED} for base in bases] + [schema]
            merged = {k: v for part in parts for k, v in part.items() if k not in ("allOf", HEADERS)}
            parts.append(schema.get(HEADERS, {}))
            if any("properties" in part for part in parts):
                merged["properties"] = {k: v for part in parts for k, v in part.get("properties", {}).items()}
                merged["required"] = sorted({name for part in parts for name in part.get("required", ())})
            self._merged[id(schema)] = schema, merged
        return self._merged[id(schema)][1]


def _only_wraps(schema: Json) -> bool:
    notes = {"allOf", "type", "nullable", "default", "description", "title", "example", "format"}
    notes |= {"deprecated", "readOnly", "writeOnly"}
    return len(schema.get("allOf", ())) == 1 and all(key in notes or key.startswith("x-") for key in schema)
