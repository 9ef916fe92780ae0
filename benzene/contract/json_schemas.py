"""Payload types as JSON Schema 2020-12, for OpenAPI, AsyncAPI and MCP."""

from collections.abc import Collection
from typing import Any

from benzene.contract.extensions import in_headers
from benzene.contract.hashes import Json, references, target
from benzene.contract.notes import class_notes, default_of, field_notes
from benzene.contract.rules import ITEM_COUNTS
from benzene.contract.schemas import Schemas, plain_enum
from benzene.serialization import JsonSerializer, Serializer
from benzene.serialization.shapes import Choice, Entries, Field, Items, Leaf, Record

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_BOUNDS["multiple_of"] = "multipleOf"
_MEMBER_COUNTS = {"min_length": "minProperties", "max_length": "maxProperties"}
_JSON = JsonSerializer()


def input_schema(declared: Any, serializer: Serializer = _JSON) -> Json:
    """A self-contained JSON Schema (2020-12) of what a type reads. A field with a default is optional."""
    return _self_contained(declared, serializer, writing=False)


def output_schema(declared: Any, serializer: Serializer = _JSON) -> Json:
    """A self-contained JSON Schema (2020-12) of what is written for a type."""
    return _self_contained(declared, serializer, writing=True)


def _self_contained(declared: Any, serializer: Serializer, *, writing: bool) -> Json:
    schemas = JsonSchemas({}, serializer, writing=writing, prefix="#/$defs/")
    root = schemas.of(declared)
    named = schemas.components.finish()
    if "$ref" in root:
        # Tools want an object at the top, so the type is written out there.
        name = target(root)
        recursive = name in map(target, references(named))
        root = dict(named[name] if recursive else named.pop(name))
    return root | {"$defs": named} if named else root


class JsonSchemas(Schemas):
    """JSON Schema 2020-12, with every rule that pydantic can express."""

    def record(self, record: Record, without: Collection[Field] = ()) -> Json:
        left_out = (*without, *(() if self._writing else in_headers(record)))
        schema = self._object([field for field in record.fields if field not in left_out])
        if record.extra == "forbid" and not self._writing:
            schema["additionalProperties"] = False
        return schema | class_notes(record, {field.wire for field in left_out})

    def field(self, field: Field) -> Json:
        schema = self.describe(field.shape)
        schema.update(field_notes(field))  # In place, because `Components` renames references later.
        if not self._writing:
            schema.update(default_of(field, self._json))
        return schema

    def _enum(self, cls: Any) -> Json:
        return plain_enum(cls)

    def _leaf(self, leaf: Leaf) -> Json:
        if leaf.kind == "decimal":
            bounds = {to: float(leaf.node[key]) for key, to in _BOUNDS.items() if key in leaf.node}
            return {"type": "number"} | bounds
        if leaf.kind == "timedelta":
            return {"type": "string", "examples": ["1.02:03:04"]}
        if leaf.kind == "bytes":
            return {"type": "string", "format": "byte", "contentEncoding": "base64"}
        schema = self._from_pydantic(leaf)
        if self._writing:
            schema.pop("writeOnly", None)  # A secret is written, as a mask.
        return schema

    def _entries(self, entries: Entries) -> Json:
        counts = {to: entries.node[key] for key, to in _MEMBER_COUNTS.items() if key in entries.node}
        return super()._entries(entries) | counts

    def _items(self, items: Items) -> Json:
        schema: Json = {"type": "array"}
        if items.leading:
            schema["prefixItems"] = [self.describe(each) for each in items.leading]
            if items.node["type"] == "tuple":
                schema["minItems"] = len(items.leading)
        if items.rest:
            schema["items"] = self.describe(items.rest)
        else:
            schema["maxItems"] = len(items.leading)
        return schema | {to: items.node[key] for key, to in ITEM_COUNTS.items() if key in items.node}

    def _choice(self, choice: Choice) -> Json:
        options: list[Json] = []
        for option in choice.options:
            schema = self.describe(option)
            options += schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
        if choice.nullable:
            options.append({"type": "null"})
        return {"anyOf": options} if len(options) > 1 else options[0]
