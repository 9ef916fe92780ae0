"""Schemas of payload types, derived from the shapes that the serializer works with."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Flag
from functools import cache
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from benzene.content import Content
from benzene.contract.components import PREFIX, Components
from benzene.contract.extensions import DEFAULTED, FILE, HEADER, HEADERS, UNION, in_headers
from benzene.contract.hashes import Json
from benzene.contract.messages import message_schema
from benzene.contract.notes import as_default, default_of, description_of, field_notes, json_schema_extra
from benzene.contract.rules import publishes_rules, rules_of
from benzene.errors import StartupError
from benzene.serialization import JsonSerializer, Serializer, fold, naming_of, reachable
from benzene.serialization.shapes import (
    ANY,
    Choice,
    Entries,
    Field,
    Items,
    Leaf,
    Record,
    Shape,
    TypeShape,
    options_of,
)
from benzene.upload import Upload

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_LEAVES: dict[str, Json] = {
    "any": {},
    "str": {"type": "string"},
    "int": {"type": "integer"},
    "bool": {"type": "boolean"},
    "float": {"type": "number", "format": "double"},
    "decimal": {"type": "number"},
    "bytes": {"type": "string", "format": "byte"},
    "timedelta": {"type": "string", "format": "date-span"},
    "datetime": {"type": "string", "format": "date-time"},
    **{kind: {"type": "string", "format": kind} for kind in ("uuid", "date", "time")},
}
_json_serializer = cache(JsonSerializer)


class Schemas:
    """The Contract Document's dialect (contract-document §4.2). Rules appear only where published."""

    def __init__(
        self,
        names: Mapping[Any, str],
        serializer: Serializer,
        *,
        writing: bool = True,
        prefix: str = PREFIX,
        unions: bool = False,
    ) -> None:
        self._states_unions = unions
        self.has_unions = False
        self._naming = naming_of(serializer)
        self._json = _json_serializer(naming=self._naming)
        self.components = Components(names, prefix, self._naming)
        self._wire_name = cache(serializer.wire_name)
        self._writing = writing
        self._within: list[Shape] = []
        self._has_rules = False

    def of(self, declared: Any) -> Json:
        return self.describe(self.shape_of(declared))

    def shape_of(self, declared: Any) -> Shape:
        try:
            root = TypeShape(declared, writing=self._writing, naming=self._naming).root
        except StartupError:  # JSON cannot carry it, but another serializer may.
            return ANY
        for shape in reachable(root):
            if isinstance(shape, Record) and shape.cls is not None:
                self._rename(shape)
        return root

    def _rename(self, record: Record) -> None:
        """Give the fields the serializer's names. Their former spellings still find them."""
        for field in record.fields:
            for spelling in (field.wire, field.name):
                record.folded.setdefault(fold(spelling), [field])
            if self._writing or field.alias is None:  # An alias for reading is read as it stands.
                field.wire = self._wire_name(record.cls, field.name, field.alias)
        record.exact = {field.wire: field for field in record.fields}

    def describe(self, shape: Shape) -> Json:
        if isinstance(shape, Record):
            if shape.cls is None:
                return self.record(shape)
            return self.components.reference(shape, lambda: self._component(shape))
        if isinstance(shape, Leaf):
            if shape.kind == "message":
                return message_schema(shape.cls.DESCRIPTOR, self.components, writing=self._writing)
            if shape.kind == "enum":
                return self.components.reference(shape, lambda: self._enum(shape.cls))
            return _values(shape.node["expected"]) if shape.kind == "literal" else self._leaf(shape)
        if shape in self._within:  # a recursive alias has no name to refer to
            return {}
        self._within.append(shape)
        if isinstance(shape, Entries):
            schema = self._entries(shape)
        else:
            schema = self._items(shape) if isinstance(shape, Items) else self._choice(shape)
        self._within.pop()
        return schema

    def record(self, record: Record, without: Collection[Field] = ()) -> Json:
        headers = in_headers(record)
        schema = self._object([field for field in record.fields if field not in (*without, *headers)])
        if headers:
            schema[HEADERS] = self._object(headers)
            for field, header in headers.items():
                schema[HEADERS]["properties"][field.wire][HEADER] = header
        if record.cls in (Upload, Content):
            schema[FILE] = record.cls.__name__
        return schema

    def _object(self, fields: Collection[Field]) -> Json:
        schema: Json = {"type": "object", "properties": {field.wire: self.field(field) for field in fields}}
        if required := [field.wire for field in fields if field.required]:
            schema["required"] = required
        return schema

    def field(self, field: Field) -> Json:
        shape, notes = field.shape, field_notes(field)
        if self._writing and isinstance(shape, Choice) and _omits_none(field) and not notes.get("nullable"):
            shape = replace(shape, nullable=False)
        schema = self.describe(shape)
        if schema.keys() <= {UNION} and notes.get("nullable"):
            schema["nullable"] = True
        if "$ref" not in schema and (text := notes.get("description")):
            schema["description"] = text
        # A default tells a reader that a request may leave the member out.
        has_default = field.node.get("schema", {}).get("type") == "default"
        schema.update(default_of(field, self._json) or ({DEFAULTED: True} if has_default else {}))
        return schema

    def default(self, shape: Shape, value: Any) -> Json:
        return as_default(shape, value, self._json)

    def _component(self, record: Record) -> Json:
        outer = self._within, self._has_rules
        self._within, self._has_rules = [], publishes_rules(record.cls)
        schema = self.record(record) | description_of(record.cls)
        declares_closed = json_schema_extra(record.cls).get("additionalProperties") is False
        if (self._has_rules and record.extra == "forbid") or declares_closed:
            schema["additionalProperties"] = False
        self._within, self._has_rules = outer
        return schema

    def _enum(self, cls: Any) -> Json:
        if issubclass(cls, Flag) and not publishes_rules(cls):
            return plain_enum(cls)
        members = {member.name: member for member in cls.__members__.values()}  # without aliases
        schema = _values(members.values())
        # Without its name, a reader cannot tell what a number means, or that its meaning has changed.
        names = {"x-enum-varnames": list(members)} if schema.get("type") == "integer" else {}
        return schema | names | description_of(cls)

    def _leaf(self, leaf: Leaf) -> Json:
        if leaf.kind in _LEAVES:
            return _LEAVES[leaf.kind] | self._rules(leaf)
        found = self._from_pydantic(leaf)
        known = found.get("type") in _JSON_TYPES.values()
        return {key: found[key] for key in ("type", "format") if known and key in found}

    def _rules(self, shape: Leaf | Items) -> Json:
        return rules_of(shape.node) if self._has_rules else {}

    def _from_pydantic(self, leaf: Leaf) -> Json:
        # The outer one has the notes, but its references may not resolve.
        for each in (leaf.outer, leaf.node):
            try:
                return GenerateJsonSchema().generate(each, "serialization" if self._writing else "validation")
            except (PydanticUserError, LookupError):
                pass
        return {}

    def _entries(self, entries: Entries) -> Json:
        return {"type": "object", "additionalProperties": self.describe(entries.values)}

    def _items(self, items: Items) -> Json:
        kinds = [self.describe(each) for each in (*items.leading, items.rest) if each]
        if any(each != kinds[0] for each in kinds):  # Items that differ only in unions hash as one type.
            kinds = list(map(_without_unions, kinds))
        common = kinds[0] if kinds and kinds.count(kinds[0]) == len(kinds) else {}
        return {"type": "array", "items": common} | self._rules(items)

    def _choice(self, choice: Choice) -> Json:
        if len(choice.options) > 1:
            return self._union(choice) if self._states_unions else {}
        schema = self.describe(option := choice.options[0])
        if not (choice.nullable and schema):
            return schema
        if UNION in schema:
            return {UNION: schema[UNION] | {"nullable": True}}
        if "$ref" not in schema and "enum" not in schema:
            return schema | {"nullable": True}
        own = self._enum(option.cls) if isinstance(option, Leaf) and option.kind == "enum" else schema
        kind = own.get("type", "object" if "$ref" in own else None)
        return ({"type": kind} if kind else {}) | {"nullable": True, "allOf": [schema]}

    def _union(self, choice: Choice) -> Json:
        """The dialect calls a union any value, so its options go in an extension, which no hash covers."""
        options: list[Json] = []
        for schema in map(self.describe, options_of(choice)):
            options += [] if schema in options else [schema]
        if {} in options or len(options) < 2:
            return {}
        self.has_unions = True
        return {UNION: {"anyOf": options, "nullable": _takes_null(choice)}}


def _takes_null(shape: Shape) -> bool:
    return isinstance(shape, Choice) and (shape.nullable or any(map(_takes_null, shape.options)))


def _without_unions(schema: Json) -> Json:
    if "$ref" in schema:  # It must stay the same object, which `Components` renames later.
        return schema
    return {k: _without_unions(v) if isinstance(v, dict) else v for k, v in schema.items() if k != UNION}


def _omits_none(field: Field) -> bool:
    with suppress(Exception):  # `exclude_if` is the user's code, and need not expect None.
        return bool(field.node["serialization_exclude_if"](None))
    return False


def _values(members: Collection[Any]) -> Json:
    values = to_jsonable_python(list(members))
    kinds = {_JSON_TYPES.get(type(value)) for value in values}
    return ({"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}) | {"enum": values}


def plain_enum(cls: Any) -> Json:
    return ({"type": "integer"} if issubclass(cls, Flag) else _values(cls)) | description_of(cls)
