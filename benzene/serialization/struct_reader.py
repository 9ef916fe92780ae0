"""Lets msgspec read its own Structs, which it does several times faster than pydantic can build them.

A Struct fixes its names when it is defined. So the bytes are decoded into twins that have the wire names
and refuse unknown members, and msgspec converts those. What they refuse takes the general route.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import EnumType
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

import msgspec

from benzene.serialization.names import pascal
from benzene.serialization.shapes import (
    Choice,
    Entries,
    Items,
    Leaf,
    Record,
    Shape,
    TypeShape,
    options_of,
    reachable,
)

_SCALARS = (str, int, float, bool, bytes, date, datetime, time, Decimal, UUID, Any)
_LEAVES: dict[str, Any] = {cls.__name__.lower(): cls for cls in _SCALARS}
_CONTAINERS = (list, tuple, set, frozenset, dict, Sequence, Mapping, Union, UnionType)
# msgspec would round such a time up, and .NET's last tick of a day into the next day.
_ROUNDS_UP = re.compile(rb"\.\d{6}[5-9]\d*[\"Z+-]")


class _NoTwin(Exception):
    pass


def struct_reader(shape: TypeShape) -> Callable[[bytes], Any] | None:
    """A function that reads or raises `ValueError`; `None` if the type has a part that msgspec lacks."""
    if not _is_msgspecs(shape.declared, set()):
        return None
    try:
        twins = [_twin(shape.root, spell, ()) for spell in (str, pascal)]
    except _NoTwin:
        return None
    decode_wire, decode_pascal = (msgspec.json.Decoder(twin).decode for twin in twins)
    has_times = any(isinstance(s, Leaf) and s.kind in ("datetime", "time") for s in reachable(shape.root))

    def read(data: bytes) -> Any:
        if has_times and _ROUNDS_UP.search(data):
            raise ValueError
        try:
            try:
                twin = decode_wire(data)
            except msgspec.ValidationError:
                twin = decode_pascal(data)
            return msgspec.convert(twin, shape.declared, from_attributes=True)
        except msgspec.DecodeError:
            raise ValueError from None

    return read


def _is_msgspecs(kind: Any, seen: set[Any]) -> bool:
    """Whether msgspec sees all that the annotations say. It would pass over pydantic's rules in silence."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        own_notes = all(isinstance(note, msgspec.Meta) for note in arguments[1:])
        return own_notes and _is_msgspecs(arguments[0], seen)
    if isinstance(origin, type) and issubclass(origin, msgspec.Struct):
        fields = () if kind in seen else msgspec.structs.fields(kind)
        seen.add(kind)
        return all(_is_msgspecs(field.type, seen) for field in fields)
    if origin in _CONTAINERS:
        return all(_is_msgspecs(argument, seen) for argument in arguments)
    return origin in (*_SCALARS, Literal, NoneType, ...) or isinstance(origin, EnumType)


def _twin(shape: Shape, spell: Callable[[str], str], within: tuple[Shape, ...]) -> Any:
    def inner(child: Shape) -> Any:
        return _twin(child, spell, (*within, shape))

    if shape in within:
        raise _NoTwin
    match shape:
        case Leaf(kind="decimal") if not _is_field(within):
            raise _NoTwin  # only a field can be checked for NaN
        case Leaf(kind="enum"):
            return shape.cls
        case Leaf() if shape.kind in _LEAVES and shape.outer["type"] == shape.kind:
            return _LEAVES[shape.kind]
        case Leaf(kind="literal") if all(type(each) is str for each in shape.node["expected"]):
            return str
        case Items(leading=[], rest=rest) if rest:
            return list[inner(rest)]  # type: ignore[misc]
        case Entries() if shape.node.get("keys_schema", {}).get("type") == "str":
            return dict[str, inner(shape.values)]  # type: ignore[misc]
        case Choice(options=[option]):
            return inner(option) | None
        case Record() if shape.is_struct and shape.cls.__struct_config__.tag is None:
            own = {field.name: field for field in msgspec.structs.fields(shape.cls)}
            fields = [(f.name, inner(f.shape), _default(own[f.name], spell(f.wire))) for f in shape.fields]
            if len({spell(f.wire) for f in shape.fields}) == len(fields):
                options: dict[str, Any] = {"kw_only": True, "forbid_unknown_fields": True, "gc": False}
                return msgspec.defstruct("Twin", fields, namespace=_checks(shape), **options)
    raise _NoTwin


def _is_field(within: tuple[Shape, ...]) -> bool:
    return isinstance(next((each for each in reversed(within) if not isinstance(each, Choice)), None), Record)


def _checks(record: Record) -> dict[str, Any]:
    """msgspec takes the string "NaN" for a Decimal."""
    leaves = [(field.name, option) for field in record.fields for option in options_of(field.shape)]
    names = [name for name, leaf in leaves if isinstance(leaf, Leaf) and leaf.kind == "decimal"]

    def check(twin: Any) -> None:
        for name in names:
            if type(value := getattr(twin, name)) is Decimal and not value.is_finite():
                raise ValueError

    return {"__post_init__": check} if names else {}


def _default(field: msgspec.structs.FieldInfo, name: str) -> Any:
    return msgspec.field(default=field.default, default_factory=field.default_factory, name=name)  # type: ignore[call-overload]
