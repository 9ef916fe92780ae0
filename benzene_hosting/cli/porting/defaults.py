"""A schema's default as Python source."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from typing import Any
from uuid import UUID

from benzene.contract.hashes import Json, target
from benzene.serialization.durations import parse_duration

#: Python's parser limits how deeply brackets nest.
_MAX_BRACKETS = 100
_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}


def default_source(value: Any, schema: Json, enums: Mapping[str, Mapping[str, Any]]) -> str | None:
    """`schema` is one that `Plan` has restated, and `enums` has each enum's values by their source.

    `None` for a value that does not fit, or that holds an object of a class.
    """
    try:
        return _source(value, schema, enums) if sum(map(repr(value).count, "[{")) <= _MAX_BRACKETS else None
    except (ValueError, OverflowError):
        return None


def _source(value: Any, schema: Json, enums: Mapping[str, Mapping[str, Any]]) -> str:
    kind, form = schema.get("type", ""), schema.get("format")
    if not schema or (kind == "null" and value is None):
        return repr(value)
    if kind == "array" and isinstance(value, list):
        return f"[{', '.join(_source(each, schema['items'], enums) for each in value)}]"
    if kind == "object" and isinstance(value, dict):
        members = (f"{k!r}: {_source(v, schema['additionalProperties'], enums)}" for k, v in value.items())
        return f"{{{', '.join(members)}}}"
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if type(value) in _TYPES.get(kind, ()):
        return _FORMATS[form](value) if form else repr(value)
    named = enums.get(target(schema), {}) if "$ref" in schema else {}
    found = [source for source, each in named.items() if each == value]
    found += filter(None, (default_source(value, option, enums) for option in schema.get("anyOf", ())))
    if not found:
        raise ValueError
    return found[0]


def _duration(text: str) -> str:
    if (length := parse_duration(text)) is None:
        raise ValueError
    return repr(length).removeprefix("datetime.")


def _moment(cls: Any) -> Callable[[str], str]:
    def source(text: str) -> str:
        moment = cls.fromisoformat(text)
        made = "min" if moment == cls.min else f"fromisoformat({moment.isoformat()!r})"
        return f"{cls.__name__}.{made}"

    return source


_FORMATS: dict[str, Callable[[Any], str]] = {
    "decimal": lambda number: f"Decimal({number if type(number) is int else repr(str(number))})",
    "binary": lambda text: repr(b64decode(text, validate=True)),
    "uuid": lambda text: repr(UUID(text)) if UUID(text).int else "UUID(int=0)",
    "duration": _duration,
    "date": _moment(date),
    "time": _moment(time),
    "date-time": _moment(datetime),
}
