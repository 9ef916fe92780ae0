"""Puts enum members back into a payload's JSON data, where no declared type says what their values are called."""

from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from enum import Enum
from functools import cache
from itertools import islice
from typing import Any

from pydantic import RootModel

from benzene.serialization import (
    Leaf,
    Record,
    TypeShape,
    emptied_iterators,
    find_field,
    fold,
    has_fields,
    map_value,
)
from benzene_hosting.grpc.bridge.pairing import Unfit, pair_enum


def with_members(data: Any, payload: Any, message: Any) -> Any:
    """`data` is what was written for `payload`. It is changed in place, in the message's enum fields only."""
    if type(data) is dict and (fields := _enum_fields(message)):
        for key, written in data.items():
            if written is not None and (field := find_field(message, key)) in fields:
                data[key] = _field(written, _unwrapped(_part(_unwrapped(payload), key)), field)
    return data


@cache
def pairs_of(enum: Any, cls: type[Enum]) -> dict[Any, int] | None:
    """What `pair_enum` gives for a field that is declared with this class."""
    with suppress(Unfit):
        if isinstance(leaf := TypeShape(cls, writing=True).root, Leaf):
            return pair_enum(enum, leaf)
    return None


def _field(data: Any, value: Any, field: Any) -> Any:
    if entry := map_value(field):
        if type(data) is not dict:
            return data
        is_whole = isinstance(value, Mapping) and len(value) == len(data)  # Its keys have become text.
        held = value.values() if is_whole else [_part(value, key) for key in data]
        return {key: _one(data[key], each, entry) for key, each in zip(data, held, strict=True)}
    if not field.is_repeated:
        return _one(data, value, field)
    if type(data) is not list:
        return data
    if isinstance(value, Iterator):  # Serializing has consumed it, unless a property makes a new one.
        emptied = (emptied_iterators.get() or {}).get(id(value))
        value = emptied[0] if emptied else list(islice(value, len(data) + 1))
    if isinstance(value, Sequence | Set | ValuesView) and len(value) == len(data):
        return [_one(written, each, field) for written, each in zip(data, value, strict=True)]
    return data


def _one(data: Any, value: Any, field: Any) -> Any:
    if field.message_type:
        return with_members(data, value, field.message_type)
    value = _unwrapped(value)
    # A serializer of the application's may have written something else.
    return value if isinstance(value, Enum) and value.value == data else data


def _part(value: Any, key: str) -> Any:
    """The member of `value` that was serialized under this key."""
    if not isinstance(value, Mapping):
        return getattr(value, _names(type(value)).get(fold(key), key), None)  # type: ignore[arg-type]
    if key in value:
        return value[key]
    return next((each for name, each in value.items() if fold(str(name)) == fold(key)), None)


def _unwrapped(value: Any) -> Any:
    return _unwrapped(value.root) if isinstance(value, RootModel) else value


@cache
def _names(cls: type) -> dict[str, str]:
    root = TypeShape(cls, writing=True).root if has_fields(cls) else None
    return {fold(own.wire): own.name for own in root.fields} if isinstance(root, Record) else {}


@cache
def _enum_fields(message: Any) -> frozenset[Any]:
    return frozenset(field for field in message.fields if _leads_to_enum(field, set()))


def _leads_to_enum(field: Any, seen: set[Any]) -> bool:
    inner = field.message_type
    if inner is None or inner in seen or inner.full_name.startswith("google.protobuf."):
        return field.enum_type is not None
    seen.add(inner)
    return any(_leads_to_enum(each, seen) for each in inner.fields)
