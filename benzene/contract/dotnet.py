"""The Contract Document in the form from which .NET's client generator writes the right types."""

from benzene.contract.components import PREFIX
from benzene.contract.document import Contract, derive_entries, head_of
from benzene.contract.hashes import PARTS, Json, is_annotation, target
from benzene.contract.views import free_id

_VOID: Json = {"type": "object", "properties": {}}


def dotnet_document(contract: Contract) -> Json:
    """It has no hashes, since they would not be those of the service's contract."""
    document = head_of(contract) | derive_entries(contract)
    components = document["components"]["schemas"]
    schemas = {name: _restated(each, components) for name, each in components.items() if "enum" not in each}
    void = free_id("Void", {name for name, each in schemas.items() if each != _VOID})
    for kind, parts in PARTS.items():
        for entry in document[kind]:
            entry |= {part: _restated(entry[part], components) for part in parts if part in entry}
            if "response" in parts and "response" not in entry:  # .NET's reader throws without one.
                entry["response"], schemas[void] = {"$ref": PREFIX + void}, _VOID
    return document | {"components": {"schemas": schemas}}


def _restated(schema: Json, components: Json) -> Json:
    """The generator makes `object` of an `allOf`, an empty class of a named enum, and `int` of any integer."""
    if "allOf" in schema:  # We write it only to make one type nullable.
        schema = schema["allOf"][0] | {key: value for key, value in schema.items() if key != "allOf"}
    if "$ref" in schema:
        if "enum" not in (named := components[target(schema)]):
            return {key: value for key, value in schema.items() if key == "$ref" or is_annotation(key)}
        schema = named | {key: value for key, value in schema.items() if key != "$ref"}
    inner = {key: schema[key] for key in ("items", "additionalProperties") if type(schema.get(key)) is dict}
    schema = schema | {key: _restated(each, components) for key, each in inner.items()}
    if "properties" in schema:
        schema["properties"] = {k: _restated(v, components) for k, v in schema["properties"].items()}
    if schema.get("type") == "integer":
        schema.setdefault("format", "int64")
    return schema
