"""Restates a document from Benzene for .NET, where it does not say what its service does.

Everything else then treats it as it does any other document.
"""

from typing import Any

from benzene.contract.components import PREFIX
from benzene.contract.hashes import PARTS, Json, is_annotation, target
from benzene.serialization import camel
from benzene.serialization.names import pascal
from benzene_hosting.cli.porting.schemas import descendants
from benzene_hosting.cli.porting.stated_rules import DISTINCT, StatedRules

#: On a member whose `default` is only what C# gives its type. The class may have an initialiser too.
ZERO = "x-benzene-zero"
#: On a member that may or may not be a `Nullable<T>`.
MAYBE_NULLABLE = "x-benzene-maybe-nullable"
#: On a member whose C# name, which XML uses, does not follow from its wire name.
XML_NAME = "x-benzene-xml-name"
_ZERO_TEXTS = {
    "uuid": "00000000-0000-0000-0000-000000000000",
    "date-time": "0001-01-01T00:00:00",
    "date": "0001-01-01",
    "time": "00:00:00",
    "date-span": "00:00:00",
}
#: Types that .NET describes as objects but serializes otherwise: a property that identifies each, and its real schema.
_CONVERTED: dict[str, tuple[str, Json]] = {
    "TimeSpan": ("totalDays", {"type": "string", "format": "date-span"}),
    "DateOnly": ("dayNumber", {"type": "string", "format": "date"}),
    "TimeOnly": ("ticks", {"type": "string", "format": "time"}),
    "Version": ("majorRevision", {"type": "string"}),
    "JsonElement": ("valueKind", {}),
    "JsonDocument": ("rootElement", {}),
    **dict.fromkeys(("JsonNode", "JsonValue"), ("root", Json())),
}


def may_be_dotnet(document: Json) -> bool:
    """.NET does not always name its runtime. It calls a decimal `double`, and does not mark flags."""
    return document.get("runtime") in (None, "dotnet")


def is_early(document: Json) -> bool:
    """Until it named a dialect, .NET described classes in Swashbuckle's way, not the specification's."""
    return may_be_dotnet(document) and "schemaDialect" not in document


def is_dotnet(document: Json) -> bool:
    return is_early(document) or document.get("runtime") == "dotnet"


def restate(document: Json) -> None:
    """A document that names a dialect gains only annotations, and so keeps its hash."""
    components, early = document["components"]["schemas"], is_early(document)
    roots = [e[part] for kind, parts in PARTS.items() for e in document[kind] for part in parts if part in e]
    if early:
        _use_wire_names(list(descendants([*components.values(), *roots])))
        for name, (member, form) in _CONVERTED.items():
            if member in components.get(name, {}).get("properties", ()):
                components[name] = dict(form)
        for entry in document["requests"]:  # A handler that returns nothing is said to return `Void`.
            if entry.get("response") == {"$ref": PREFIX + "Void"}:
                _allow_null(entry["response"], components)
    schemas = list(descendants([*components.values(), *roots]))
    for schema in schemas:
        for name, member in schema.get("properties", {}).items():
            if name != schema.get("discriminator", {}).get("propertyName"):
                _restate_member(member, name in schema.get("required", ()), components, early)
    for schema in schemas if early else ():
        if "properties" in schema:
            schema["required"] = list(schema["properties"])  # C# always writes every member.
        if schema.get("additionalProperties") is False:  # Unknown members are ignored.
            del schema["additionalProperties"]
            schema.setdefault("properties", {})
        if schema.pop("uniqueItems", False):  # A set drops a repeated item, and does not refuse it.
            schema[DISTINCT] = True
        for inner in (schema.get("items"), schema.get("additionalProperties")):
            if isinstance(inner, dict) and not _is_value_type(inner, components):
                _allow_null(inner, components)
    for schema in filter(_is_any, schemas if early else ()):  # Any value includes null.
        schema.pop("nullable", None)


def _restate_member(member: Json, required: bool, components: Json, early: bool) -> None:
    """In an early document, `required` means that a rule refuses null. Later it means always written."""
    stated = StatedRules(member)
    if "GUID" in stated.checks:  # It is a string with a rule, not a Guid.
        member.pop("format", None)
    if early:
        member |= stated.bounds
    if stated.needs_a_value or (early and required):
        if early:
            member.pop("nullable", None)
        return
    is_named = "$ref" in member
    zero = None if member.get("nullable") else _zero(_named(member, components) | stated.bounds, is_named)
    if early and is_named and zero is not None:  # A reference has no room to say whether it may be null.
        member[MAYBE_NULLABLE] = True
    if early and (is_named or not _is_value_type(member, components)):
        _allow_null(member, components)
    has_zero = zero is not None or member.get("nullable") or (early and _is_any(_named(member, components)))
    if "default" not in member and has_zero and (early or required):
        member |= {"default": zero, ZERO: True}


def _is_any(schema: Json) -> bool:
    """C#'s `object`, or a `JsonElement`. It may be null without being marked so."""
    return all(map(is_annotation, schema.keys() - {"nullable"}))


def _named(schema: Json, components: Json) -> Json:
    found: Json = components.get(target(schema), {}) if "$ref" in schema else schema
    return found


def _is_value_type(schema: Json, components: Json) -> bool:
    named = _named(schema, components)
    return named.get("type") in ("integer", "number") or _zero(named, "$ref" in schema) is not None


def _allow_null(schema: Json, components: Json) -> None:
    named = _named(schema, components)
    if not named:  # Any value, which includes null.
        return
    if "$ref" in schema and "enum" not in named and named.get("type") == "string":
        del schema["$ref"]  # Only classes and enums keep their names.
        schema |= named
    elif "$ref" in schema:
        schema |= {"allOf": [{"$ref": schema.pop("$ref")}], "type": named.get("type", "object")}
    elif "enum" in schema and "allOf" not in schema:  # `nullable` does not add null to a list of values.
        schema["allOf"] = [
            {key: schema[key] for key in ("type",) if key in schema} | {"enum": schema.pop("enum")}
        ]
    schema["nullable"] = True


def _zero(schema: Json, is_named: bool) -> Any:
    """What a value type holds until it is set. `None` for other types, and where a rule refuses it."""
    match schema.get("type"):
        case "boolean":
            return False
        case "integer" | "number":
            low, high = schema.get("minimum", -1), schema.get("maximum", 1)
            above = low < 0 if schema.get("exclusiveMinimum") else low <= 0
            below = high > 0 if schema.get("exclusiveMaximum") else high >= 0
            return 0 if above and below else None
        case "string" if is_named and schema.get("enum"):
            return schema["enum"][0]
        case "string":
            return _ZERO_TEXTS.get(schema.get("format", ""))
    return None


def _use_wire_names(classes: list[Json]) -> None:
    """The earliest documents give members their C# names, though the service writes camelCase."""
    names = [name for each in classes for name in each.get("properties", ())]
    if 2 * sum(name[:1].isupper() for name in names) <= len(names):
        return
    tags = {each.get("discriminator", {}).get("propertyName") for each in classes}
    for each in classes:
        members = each.get("properties", {})
        wire = {name: _wire(name) for name in members if name not in tags and _wire(name) not in members}
        for name in wire:
            if name[:1].isupper() and pascal(camel(wire[name])) != name:
                members[name][XML_NAME] = name
        if wire:
            each["properties"] = {wire.get(name, name): member for name, member in members.items()}
            each["required"] = [wire.get(name, name) for name in each.get("required", ())]


def _wire(name: str) -> str:
    first, separator, rest = name.partition("_")  # System.Text.Json changes only the first word.
    return camel(first) + separator + rest


def are_flags(values: list[Any]) -> bool:
    """A [Flags] enum lists only its named values. One such as 1, 2, 4 is also sent as 3."""
    if not all(isinstance(value, int) and value >= 0 for value in values):
        return False
    bits = {value for value in values if value.bit_count() == 1}
    has_gaps = len({0, *values}) <= max(values)
    return has_gaps and len(bits) > 2 and not any(value & ~sum(bits) for value in values)
