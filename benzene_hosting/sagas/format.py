"""The stored form of a state: JSON by field name, with a tag on each value that JSON has no type for.

It is made from the values themselves, so no alias, exclusion, serializer or wire setting bears on it.
"""

import dataclasses
import json
import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python


def _write_with_zone(value: datetime | time) -> Any:
    """An offset alone would make later sums wrong across a change of daylight saving."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold] if zone else value.isoformat()


def _read_with_zone(kind: type[datetime | time], stored: Any) -> datetime | time:
    if isinstance(stored, str):
        return kind.fromisoformat(stored)
    return kind.fromisoformat(stored[0]).replace(tzinfo=ZoneInfo(stored[1]), fold=stored[2])


def _read_set(items: list[Any]) -> Any:
    try:
        return set(items)
    except TypeError:  # Records are still dicts here. Validation makes a set of the list.
        return items


#: Each tag's class, writer and reader. A datetime is also a date, so it comes first.
_SCALARS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$float": (float, str, float),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$bytes": (bytes | bytearray, lambda value: b64encode(value).decode(), b64decode),
    "$datetime": (datetime, _write_with_zone, partial(_read_with_zone, datetime)),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, _write_with_zone, partial(_read_with_zone, time)),
    "$timedelta": (timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)),
}
_READERS: dict[str, Callable[[Any], Any]] = {"$dict": dict, "$tuple": tuple, "$set": _read_set}
_READERS |= {tag: read for tag, (_, _, read) in _SCALARS.items()}
#: Most values are of these classes, and asking whether a value is a record is slow.
_NO_RECORDS = frozenset({type(None), str, int, bool, float, dict, list})
_SECRETS = (SecretStr, SecretBytes, Secret)


def write(state: Any) -> str:
    return json.dumps(_to_json(state, False), separators=(",", ":"))


def read(text: str) -> Any:
    """Plain Python values, with a dict for each record."""
    return json.loads(text, object_hook=_untag)


def fingerprint(state: Any) -> object:
    """A value that differs after any change. An unstorable state always differs, so its save reports why."""
    try:
        return json.dumps(_to_json(state, True))
    except Exception:
        return object()


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model, a dataclass or a msgspec struct. Any other value has `None`."""
    if type(value) in _NO_RECORDS:
        return None
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields} | (value.model_extra or {})
    if isinstance(value, msgspec.Struct):
        return {name: getattr(value, name) for name in value.__struct_fields__}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def attributes_of(value: Any) -> dict[str, Any] | None:
    """A record's fields, and whatever else was set on it, which is not stored."""
    if (fields := fields_of(value)) is None:
        return None
    others = getattr(value, "__dict__", {}) | (getattr(value, "__pydantic_private__", None) or {})
    return fields | {
        name: each
        for name, each in others.items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


def _untag(members: dict[str, Any]) -> Any:
    tag = next(iter(members), "")
    return _READERS[tag](members[tag]) if tag.startswith("$") else members


def _to_json(value: Any, whole: bool) -> Any:
    """If `whole`, it also shows what the stored form leaves out: classes, and attributes that are not fields."""
    if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    if whole and (attributes := attributes_of(value)) is not None:
        return [id(type(value)), {name: _to_json(each, whole) for name, each in attributes.items()}]
    content = _content_of(value, whole)
    return [id(type(value)), content] if whole else content


def _content_of(value: Any, whole: bool) -> Any:
    if isinstance(value, Enum):
        return _to_json(value.value, whole)
    if isinstance(value, _SECRETS):
        return _to_json(value.get_secret_value(), whole)
    if (fields := fields_of(value)) is not None:
        return _to_json(_as_validated(value, fields), whole)
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _to_json(each, whole) for key, each in value.items()}
        return {"$dict": [[_to_json(key, whole), _to_json(each, whole)] for key, each in value.items()]}
    if isinstance(value, list | deque | tuple | set | frozenset):
        items = [_to_json(each, whole) for each in value]
        if isinstance(value, set | frozenset):
            return {"$set": sorted(items, key=json.dumps)}
        return {"$tuple": items} if isinstance(value, tuple) else items
    for tag, (kind, write_scalar, _) in _SCALARS.items():
        if isinstance(value, kind):
            return {tag: write_scalar(value)}
    return to_jsonable_python(value, fallback=repr if whole else str)  # URLs, paths, addresses and the like.


def _as_validated(record: Any, fields: dict[str, Any]) -> Any:
    """A record in the shape that its library reads."""
    if isinstance(record, RootModel):
        return record.root
    if not isinstance(record, msgspec.Struct):
        return fields
    config = record.__struct_config__
    named: dict[str, Any] = {} if config.tag_field is None else {config.tag_field: config.tag}
    named |= zip(record.__struct_encode_fields__, fields.values(), strict=True)
    if config.array_like:
        return list(named.values())
    return {name: each for name, each in named.items() if each is not msgspec.UNSET}
