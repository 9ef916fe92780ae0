"""Decides which classes a document needs, and restates their schemas for datamodel-code-generator.

The generator sees placeholder names and a short list of keywords, so nothing in a document can steer it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from benzene.contract.components import PREFIX
from benzene.contract.extensions import FILE, HEADER
from benzene.contract.hashes import Json, target
from benzene.serialization import camel
from benzene_hosting.cli.porting.defaults import default_source
from benzene_hosting.cli.porting.document import closure, resolver_for
from benzene_hosting.cli.porting.dotnet import (
    MAYBE_NULLABLE,
    XML_NAME,
    ZERO,
    are_flags,
    is_dotnet,
    is_early,
    may_be_dotnet,
)
from benzene_hosting.cli.porting.names import TYPE_NAMES, Names, pascal, snake
from benzene_hosting.cli.porting.patterns import is_usable
from benzene_hosting.cli.porting.schemas import View, descendants, enum_names, options
from benzene_hosting.cli.porting.stated_rules import DISTINCT, StatedRules

_NOT_FIELDS = {*TYPE_NAMES, *dir(BaseModel), "self", "l", "re"}
_FORMATS = {"byte": "binary", "date-span": "duration"} | {f: f for f in ("uuid", "date", "time", "date-time")}
_ENUM_TYPES = {str: "string", int: "integer"}


@dataclass
class Member:
    name: str
    wire: str
    #: The default, as Python source.
    default: str | None
    required: bool = True
    nullable: bool = False
    #: If it is a discriminator, the values that select this class.
    tags: Sequence[str | None] = ()
    #: The header that fills it, if one does.
    header: str = ""
    #: The names of the helpers that check it.
    checks: list[str] = field(default_factory=list)
    xml_name: str = ""
    maybe_nullable: bool = False
    read_only: bool = False


@dataclass(eq=False)
class Model:
    name: str
    #: The name of the component that it stands for, if any.
    source: str
    members: list[Member] = field(default_factory=list)
    #: An enum's values, by the names of its members.
    values: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    has_rules: bool = False
    #: An enum's base class, where `IntEnum` or `StrEnum` will not do.
    base: str = ""
    #: The source's rules that it does not check, each with its member.
    unchecked: list[str] = field(default_factory=list)
    #: The models that its members hold.
    uses: "list[Model]" = field(default_factory=list)
    #: It is Benzene's `Upload` or `Content`, and needs no class.
    is_file: bool = False


class Plan:
    """With `rules` off, lengths, bounds and patterns are left for the service to check."""

    def __init__(self, document: Json, *kinds: str, names: Names, rules: bool) -> None:
        self._components = components = closure(document, *kinds)
        self.models: dict[str, Model] = {}
        self.schemas: dict[str, Json] = {}
        self.patterns: dict[str, str] = {}
        #: The members that have a default which could not be written.
        self.lost_defaults: list[str] = []
        self._enums: dict[str, dict[str, Any]] = {}
        self._resolver = resolver_for(document, *kinds)
        self._tags = self._resolver.tagged
        self._names = names
        self._rules = rules
        self._dotnet, self._early = may_be_dotnet(document), is_early(document)
        self.is_csharp = is_dotnet(document)
        self._python = document.get("runtime") == "python"
        self._keys: dict[int, tuple[str, Json]] = {}
        self._extended: dict[tuple[int, int], Json] = {}
        self._within: set[int] = set()
        self._unfilled: list[tuple[str, Json]] = []
        # Named types choose their names before the ones that are written inline.
        for name in components:
            view = self._resolver.view({"$ref": PREFIX + name})
            if _is_enum(view) or _is_record(view):
                self._reference(view, name)

    def payload(self, schema: Json, hint: str, part: str) -> tuple[Json, str | None]:
        """A request, response or event's schema for the generator, and its default as Python source."""
        view = self._resolver.view(schema)
        # Whole `bytes` are sent and read raw. Only Python does that, and its handlers still answer in base64.
        is_base64 = not self._python or (part == "response" and not self._rules)
        if view.schema.get("format") == "byte" and (is_base64 or view.nullable):
            return _or_null({"type": "string"}, view.nullable), None
        restated = self._restate(schema, hint, None)
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return restated, self._default(view, restated)

    def _restate(self, schema: Json, hint: str, owner: Model | None) -> Json:
        view = self._resolver.view(schema)
        return _or_null(self._not_null(view, hint, owner), view.nullable)

    def _not_null(self, view: View, hint: str, owner: Model | None) -> Json:
        if _is_enum(view) or _is_record(view):
            return self._reference(view, hint)
        if id(view.schema) in self._within:  # A list that holds itself has no class to refer to.
            return {}
        self._within.add(id(view.schema))
        restated = self._unnamed(view, view.name or hint, owner)
        self._within.remove(id(view.schema))
        return restated

    def _unnamed(self, view: View, hint: str, owner: Model | None) -> Json:
        schema = view.schema
        if choices := options(schema):
            if _may_change_values(map(self._resolver.view, choices)):
                return {}
            # Pydantic takes the first option that fits. Early .NET writes a base class with no tag, so there
            # untagged options go first. Elsewhere tagged options do.
            choices.sort(key=lambda each: (id(self._resolver.view(each).schema) in self._tags) == self._early)
            return {"anyOf": [self._option(schema, each, hint, owner) for each in choices]}
        rules = _rules_of(view) if self._rules and owner else {}
        if rules and owner:
            owner.has_rules = True
        if self.is_csharp and self._rules and owner:  # Bounds that a description names are not published.
            rules = _rules_of(replace(view, schema=schema | StatedRules(schema).bounds))
        if "pattern" in rules:
            placeholder = f"pattern{len(self.patterns)}"
            self.patterns[placeholder], rules["pattern"] = rules["pattern"], placeholder
        match view.type:
            case "array":
                items = self._restate(schema.get("items") or {}, f"{hint} item", owner)
                return {"type": "array", "items": items} | rules
            case "object":
                values = schema["additionalProperties"]
                values = {} if values is True else self._restate(values, f"{hint} value", owner)
                return {"type": "object", "additionalProperties": values}
            case "string" if not rules and schema.get("format") in _FORMATS:
                return {"type": "string", "format": _FORMATS[schema["format"]]}
            case "number" if self._is_decimal(view):
                return {"type": "number", "format": "decimal"} | rules
            case "string" | "integer" | "number" | "boolean":
                return {"type": view.type} | rules
        return {}

    def _option(self, union: Json, option: Json, hint: str, owner: Model | None) -> Json:
        """An option also has the members that are listed beside the union."""
        view, shared = self._resolver.view(option), union.get("properties", {})
        if _is_record(view) and shared.keys() - view.schema.get("properties", {}).keys():
            option = {"allOf": [{"properties": shared, "required": union.get("required", [])}, option]}
            option = self._extended.setdefault((id(union), id(view.schema)), option)
            if id(view.schema) in self._tags:
                self._tags[id(self._resolver.view(option).schema)] = self._tags[id(view.schema)]
        return self._restate(option, f"{hint} {view.name or 'option'}", owner)

    def _reference(self, view: View, hint: str) -> Json:
        if id(view.schema) not in self._keys:
            key = f"Model{len(self.models)}x"
            self._keys[id(view.schema)] = key, view.schema
            name = view.schema.get(FILE) or self._names.claim(pascal(view.name or hint, "Model"))
            self.models[key] = model = Model(name, view.name, is_file=FILE in view.schema)
            self.schemas[key] = _description(view.schema)
            if model.is_file:
                self.schemas[key] |= {"type": "object", "additionalProperties": False}
            elif _is_enum(view):
                model.values = _enum_members(view.schema)
                self._enums[key] = {f"{name}.{member}": value for member, value in model.values.items()}
                values = list(model.values.values())
                model.base = self._base_of(view, values)
                model.has_rules = model.base == "IntFlag" and self._rules
                if model.base and 0 not in values:
                    self._enums[key][f"{name}(0)"] = 0
                self.schemas[key] |= {"type": _ENUM_TYPES[type(values[0])], "enum": values}
            else:
                self._unfilled.append((key, view.schema))
        return {"$ref": PREFIX + self._keys[id(view.schema)][0]}

    def _base_of(self, enum: View, values: list[Any]) -> str:
        if self._dotnet and are_flags(values):
            return "IntFlag"
        if self.is_csharp and isinstance(values[0], int):
            return "NumberedEnum"
        return "NamedEnum" if self.is_csharp and enum.name else ""  # An inline enum is a validator's rule.

    def _fill(self, key: str, schema: Json) -> None:
        model, properties, restated = self.models[key], schema.get("properties", {}), {}
        tag, values = self._tags.get(id(schema), (None, []))
        if tag:  # System.Text.Json reads a discriminator only as the first member.
            properties = {tag: {"type": "string"}} | properties
        for number, (wire, name) in enumerate(_field_names(list(properties)).items()):
            member = Member(name, wire, None, required=wire in schema.get("required", ()))
            restated[f"field{number}"] = self._describe(member, properties[wire], model)
            if wire == tag:
                member = Member(name, wire, default=repr(values[0]), tags=values)
            elif self._is_untagged_base(schema) and wire == schema["discriminator"].get("propertyName"):
                member = Member(name, wire, "None", required=False, tags=[None])
            model.members.append(member)
            if camel(name) != wire:
                model.config["validate_by_name"] = True
        model.uses = self.models_in(descendants(restated.values()))
        self._configure_extras(model, schema)
        closed = {"additionalProperties": False} if not restated else {}  # or it would become a dict
        self.schemas[key] |= {"type": "object", "properties": restated, "required": list(restated), **closed}

    def _describe(self, member: Member, schema: Json, model: Model) -> Json:
        """Fill in the member, and give its restated schema."""
        view, label = self._resolver.view(schema), f"{model.name}.{member.name}"
        kind = self._not_null(view, f"{model.name} {member.wire}", model)
        default = self._default(view, _or_null(kind, view.nullable))
        if schema.get(ZERO) and not self._rules:  # What a client leaves out gets its C# initialiser.
            default, member.required = None, not self._early
        elif view.has_default and default is None:
            self.lost_defaults.append(label)
            member.required &= self._rules  # A client leaves it to the service.
        member.default = default or ("None" if view.nullable or not member.required else None)
        member.nullable, member.header = view.nullable, schema.get(HEADER, "")
        member.maybe_nullable, member.read_only = MAYBE_NULLABLE in schema, schema.get("readOnly") is True
        if not self._rules:
            return kind | _description(view.notes)
        member.xml_name = str(schema.get(XML_NAME, ""))
        if not is_usable(pattern := view.schema.get("pattern", "")):
            model.unchecked.append(f"{label}, the pattern {pattern}")
        stated = StatedRules((schema if view.name else view.schema | schema) if self.is_csharp else {})
        model.unchecked += [f"{label}, {rule}" for rule in stated.others]
        holds_classes = _is_record(self._resolver.view(view.schema.get("items") or {}))
        member.checks = stated.checks + ["DISTINCT"] * (DISTINCT in schema and not holds_classes)
        return kind if stated.is_listed and not stated.others else kind | _description(view.notes)

    def models_in(self, restated: Iterable[Json]) -> list[Model]:
        return [self.models[target(each)] for each in restated if "$ref" in each]

    def _is_untagged_base(self, schema: Json) -> bool:
        """C# writes a base class's own objects with no tag, unless the mapping gives it one."""
        mapping = schema.get("discriminator", {}).get("mapping")
        named = (self._components.get(target({"$ref": name}), {}) for name in (mapping or {}).values())
        return (
            self._early and bool(mapping) and all(self._resolver.view(e).schema is not schema for e in named)
        )

    def _configure_extras(self, model: Model, schema: Json) -> None:
        others = schema.get("additionalProperties", None if "properties" in schema else True)
        keeps_subtypes = "discriminator" in schema and not self._is_untagged_base(schema)
        if others is True or isinstance(others, dict) or keeps_subtypes:
            model.config["extra"] = "allow"
        elif others is False and self._rules:
            model.config["extra"], model.has_rules = "forbid", True

    def _default(self, view: View, restated: Json) -> str | None:
        if "default" not in view.notes:
            return None
        return default_source(view.notes["default"], restated, self._enums)

    def _is_decimal(self, view: View) -> bool:
        """Any number that may be money is a Decimal, which loses no digit. .NET calls a decimal `double`."""
        floats = ("float",) if self._dotnet else ("float", "double")
        return view.type == "number" and view.schema.get("format") not in floats


def _or_null(schema: Json, nullable: bool) -> Json:
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]} if nullable and schema else schema


def _description(schema: Json) -> Json:
    text = (schema.get("description") or "").replace("\r\n", "\n").strip()
    return {"description": text} if text else {}


def _is_enum(view: View) -> bool:
    kinds = {type(value) for value in view.schema.get("enum", ()) if value is not None}
    return len(kinds) == 1 and kinds <= _ENUM_TYPES.keys() and not options(view.schema)


def _is_record(view: View) -> bool:
    is_map = view.schema.get("additionalProperties", False) is not False and not view.schema.get("properties")
    return view.type == "object" and not is_map and not options(view.schema)


def _may_change_values(choices: Iterable[View]) -> bool:
    """Whether one option of a union could take another's value and write it differently, as bytes would a date."""
    by_type: dict[str, list[View]] = defaultdict(list)
    for view in choices:
        by_type[view.type].append(view)
    return any(
        len(alike) > 1 and (kind == "array" or any(map(_converts, alike))) for kind, alike in by_type.items()
    )


def _converts(view: View) -> bool:
    if view.type == "object":
        return not _is_record(view)
    return view.type == "string" and "format" in view.schema


def _rules_of(view: View) -> Json:
    keys = {"string": ("minLength", "maxLength", "pattern"), "array": ("minItems", "maxItems")}
    keys |= dict.fromkeys(("integer", "number"), ("minimum", "maximum", "multipleOf"))
    rules = {key: view.schema[key] for key in keys.get(view.type, ()) if key in view.schema}
    for bound in ("minimum", "maximum"):
        exclusive = f"exclusive{bound.capitalize()}"
        if view.schema.get(exclusive) is True and bound in rules:
            rules[exclusive] = rules.pop(bound)
    if "pattern" in rules and not is_usable(rules["pattern"]):
        del rules["pattern"]
    return rules


def _field_names(wires: list[str]) -> dict[str, str]:
    """A Python name for each wire name, never another field's wire name. Fields that need no alias choose first."""
    wanted = {wire: snake(wire, "field") for wire in wires}
    wanted = {
        w: f"field_{n}" if n.startswith(("model_validate", "model_dump")) else n for w, n in wanted.items()
    }
    names = Names(_NOT_FIELDS | {wire for wire in wires if wanted[wire] != wire})
    order = sorted(wires, key=lambda wire: (wanted[wire] != wire, camel(wanted[wire]) != wire))
    chosen = {wire: names.claim(wanted[wire]) for wire in order}
    return {wire: chosen[wire] for wire in wires}


def _enum_members(schema: Json) -> dict[str, Any]:
    values = schema["enum"]
    labels = enum_names(schema) or values
    names, members = Names({"I", "O"}), {}
    for value, label in dict(zip(values, labels, strict=True)).items():
        if value is not None:
            text = str(label).replace("-", "value minus ") if isinstance(label, int) else str(label)
            members[names.claim(snake(text, "value").upper())] = value
    return members
