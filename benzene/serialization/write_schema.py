"""Rewrites a core schema so that pydantic writes what System.Text.Json reads."""

import binascii
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue

from benzene.serialization.core_schemas import ARRAYS, FIELD_SETS, MAPS, STRUCT, UNTYPED, Node, map_children
from benzene.serialization.durations import format_duration
from benzene.serialization.marks import MARK, marked_name
from benzene.serialization.names import dumped_names, fields_of
from benzene.serialization.places import Place
from benzene.serialization.pydantic_internals import encodes_itself, is_pydantics, is_secret, is_users_wrap
from benzene.serialization.shapes import Choice, TypeShape, labelled_choices
from benzene.serialization.wrap_serializers import in_own_names

CONFIG = {"serialize_by_alias": True, "ser_json_inf_nan": "constants", "polymorphic_serialization": False}
_ELEMENTS = dict.fromkeys(ARRAYS, "items_schema") | dict.fromkeys(MAPS - {"counter"}, "values_schema")
_TAG = "$type"
_revealing = ContextVar("revealing", default=False)


class revealing_secrets:
    """Inside it, secrets are written as their values. It is a class because every send enters it."""

    def __enter__(self) -> None:
        self._token = _revealing.set(True)

    def __exit__(self, *outcome: object) -> None:
        _revealing.reset(self._token)


class WriteSchema:
    """`untyped` turns a value whose type is not declared into plain ones.

    With `both_names`, each member's name is marked with its own name, for wrap serializers to see.
    """

    def __init__(self, shape: TypeShape, untyped: Callable[[Any], Any], *, both_names: bool = False) -> None:
        self.has_marks = both_names
        self.has_floats = False
        self.has_wraps = False
        self._both_names = both_names
        self._untyped = untyped
        self._shape = shape
        self.schema = self._rewrite(shape.schema, {})

    def _rewrite(self, source: Node, config: Mapping[str, Any]) -> Node:
        if encodes_itself(source):
            return source
        kind, config = source["type"], source.get("config", config)
        node = map_children(source, lambda child: self._rewrite(child, config))
        union = self._shape.at.get(id(source))
        if kind == "generator":  # pydantic would refuse a list for an `Iterable`
            kind = node["type"] = "list"
        if "config" in node:
            node["config"] = {**config, **CONFIG}
        if kind in FIELD_SETS:
            self._name_members(node, config)
            if (node.get("extra_behavior") or config.get("extra_fields_behavior")) == "allow":
                node.setdefault("extras_schema", self._any())
                node["extra_behavior"] = "allow"
        elif kind == "union" and isinstance(union, Choice) and union.recursive:
            # pydantic would write a TypedDict as each option in turn, at every level.
            from benzene.serialization.unions import picker

            node.pop("mode", None)
            node["choices"] = dict(labelled_choices(node))
            node |= {"type": "tagged-union", "discriminator": picker(union.labels.items())}
        elif kind in _ELEMENTS:
            if _ELEMENTS[kind] not in node:
                node[_ELEMENTS[kind]] = self._any()
            if source.get("keys_schema", {}).get("type") == "any":
                node["keys_schema"] = source["keys_schema"]  # as a value, a tuple would become a list
        self.has_floats |= kind == "float"
        if "serialization" in source:
            node["serialization"] = self._custom(source, node, config)
        elif ours := self._ours(node, config):
            node["serialization"] = ours
        return node

    def _name_members(self, node: Node, config: Mapping[str, Any]) -> None:
        names = dumped_names(node, config, self._shape.naming)
        keys = {name: marked_name(*both) if self._both_names else both[1] for name, both in names.items()}
        for name, field in fields_of(node):
            field["serialization_alias"] = keys[name]
        for field in node.get("computed_fields", ()):
            field["alias"] = keys[field["property_name"]]
        for at, (name, (_, wire)) in enumerate(names.items()):
            # A TypedDict is written in the order of its value.
            if wire == _TAG and (at > 0 or node["type"] == "typed-dict"):
                first = {"type": "function-wrap", "function": partial(_put_first, keys[name])}
                node.setdefault("serialization", first)

    def _ours(self, node: Node, config: Mapping[str, Any]) -> Node | None:
        kind = node["type"]
        if kind in UNTYPED:
            return self._by_class()
        if kind == "decimal":
            self.has_marks = True
            return _plain(_write_decimal)
        if kind == "timedelta" and not config.keys() & {"ser_json_timedelta", "ser_json_temporal"}:
            return _plain(_write_duration)
        if kind == "bytes" and "ser_json_bytes" not in config:
            return _plain(_write_base64)
        # A member equals its plain value, so in a union the look-up would also match other options' values.
        if kind == "enum" and not self._shape.unions and _equals_its_values(node):
            values = _EnumValues(node["cls"])
            return _plain(values.__getitem__) | {"return_schema": {"type": node["sub_type"]}}
        if kind == "function-after" and (cls := node.get("metadata", {}).get(STRUCT)):
            return _plain(_struct_members(cls)) | {"return_schema": node["schema"]}
        return None

    def _custom(self, source: Node, node: Node, config: Mapping[str, Any]) -> Node:
        custom: Node = source["serialization"]
        if custom["type"] == "any":
            return self._by_class()
        if not custom["type"].startswith("function-"):
            return custom
        if custom["type"] == "function-wrap" and source["type"] in ("decimal", "timedelta", "bytes"):
            return custom  # the user's function gets pydantic's usual text to work on
        if is_secret(custom):
            return custom | {"function": partial(self._secret, custom["function"])}
        custom = map_children(custom, lambda child: self._rewrite(child, config))
        if not is_pydantics(custom["function"]):
            custom.setdefault("return_schema", self._any())
        return self._wrap(custom, source, node, config) if is_users_wrap(custom) else custom

    def _wrap(self, custom: Node, source: Node, node: Node, config: Mapping[str, Any]) -> Node:
        self.has_wraps = True
        if "schema" not in custom and (ours := self._ours(node, config)):
            custom["schema"] = {"type": "any", "serialization": ours}
        result = source["serialization"].get("return_schema", {"type": "any"})
        given, returned = (Place(self._shape, [self._shape.of(n, config)]) for n in (source, result))
        return custom | {"function": in_own_names(custom, given, returned)}

    def _secret(self, mask: Callable[[Any, Any], Any], value: Any, info: Any) -> Any:
        return self._untyped(value.get_secret_value()) if _revealing.get() else mask(value, info)

    def _any(self) -> Node:
        return {"type": "any", "serialization": self._by_class()}

    def _by_class(self) -> Node:
        self.has_marks = self.has_floats = True
        return _plain(self._untyped)


def _plain(function: Callable[[Any], Any]) -> Node:
    return {"type": "function-plain", "function": function, "when_used": "unless-none"}


def _put_first(key: str, value: Any, handler: Callable[[Any], Any]) -> Any:
    """System.Text.Json refuses an object whose tag comes after another member."""
    members = handler(value)
    return {key: None} | members if key in members else members


def _expect(value: Any, cls: Any) -> None:
    """In a union, this tells pydantic to try the next option."""
    if not isinstance(value, cls):
        raise PydanticSerializationUnexpectedValue(f"Unexpected {type(value).__name__}")


def _write_decimal(value: Any) -> str:
    if type(value) is not Decimal:
        if type(value) in (int, float):  # such as the default in `amount: Decimal = 0`
            value = Decimal(str(value))
        _expect(value, Decimal)
    text = str(value)
    if not value.is_finite():
        raise ValueError("A non-finite number has no JSON form.")
    if "E" in text and abs(value.adjusted()) < 30:  # within .NET's range; beyond it zeros could fill memory
        text = format(value, "f")
    return f"{MARK}{text}{MARK}"


def _write_duration(value: Any) -> str:
    _expect(value, timedelta)
    return format_duration(value)


def _write_base64(value: Any) -> str:
    _expect(value, bytes | bytearray)
    return binascii.b2a_base64(value, newline=False).decode()


def _equals_its_values(enum: Node) -> bool:
    """Whether the members can be keys. A `__new__` or `__eq__` of the enum's own may make two of them equal."""
    base = {"str": str, "int": int}.get(enum.get("sub_type", ""))
    cls = enum["cls"]
    return base is not None and cls.__eq__ is base.__eq__ and all(member == member.value for member in cls)


class _EnumValues(dict[Any, Any]):
    """The value of each member. pydantic would ask `Enum.value`, which costs as much as a whole small model."""

    def __init__(self, cls: type[Enum]) -> None:
        super().__init__({member: member.value for member in cls})
        self._cls = cls

    def __missing__(self, value: Any) -> Any:
        _expect(value, self._cls)  # Flags combine into members that the class does not list.
        return value.value


def _struct_members(cls: Any) -> Callable[[Any], Any]:
    from msgspec import UNSET

    config, names = cls.__struct_config__, cls.__struct_fields__
    tag = {} if config.tag is None else {config.tag_field: config.tag}

    def members(value: Any) -> dict[str, Any]:
        _expect(value, cls)
        return tag | {name: member for name in names if (member := getattr(value, name)) is not UNSET}

    return members
