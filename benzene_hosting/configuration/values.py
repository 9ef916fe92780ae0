"""Settings as people type them: durations, lists and enum names."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import time, timedelta
from enum import Enum, Flag
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from benzene_hosting.configuration.entries import fold

_TIME_SPAN = re.compile(r"(-)?(?:(\d+)\.)?(\d+):(\d\d?)(?::(\d\d?(?:\.\d+)?))?")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
#: JSON that did not parse: `["a",]`, or `[a,b]` once a shell has removed the quotes. `[::1]:80,b` is a plain list.
_BROKEN_ARRAY = re.compile(r"""\s*\[(\s*["'{]|[^\]]*,)""")


class Unquoted(str):
    """A number or flag in a file. It stays text until the setting's type is known, so that 1.10 and 007 are kept."""

    def guess(self) -> Any:
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        with suppress(ValueError):  # Not JSON, such as 007.
            if _NUMBER.fullmatch(self):
                return json.loads(self)
        return str(self)


def read_duration(value: Any) -> Any:
    """Seconds, or .NET's `[d.]hh:mm[:ss[.fffffff]]`. Anything else, such as `PT1H`, is left to pydantic."""
    if isinstance(value, time):  # TOML reads 00:15:00 as a time of day.
        value = value.isoformat()
    if not isinstance(value, str):
        return value
    if _NUMBER.fullmatch(value.strip()):
        return float(value)
    if match := _TIME_SPAN.fullmatch(value.strip()):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
        return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * (-1 if match[1] else 1)
    return value


def _read_seconds(value: Any) -> Any:
    value = read_duration(value)
    if isinstance(value, str):
        value = TypeAdapter(timedelta).validate_python(value)
    return value.total_seconds() if isinstance(value, timedelta) else value


#: A duration setting held as seconds. It also reads `00:00:30`, `PT30S` and a `timedelta`.
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_read_seconds)]
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=1)]


def read_list(value: Any) -> Any:
    """A JSON array, or `a,b`."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("[") and isinstance(parsed := read_json(value), list):
        return parsed
    if _BROKEN_ARRAY.match(value):
        return value  # Validation refuses it. Splitting would keep its brackets and quotes in the items.
    return [item.strip() for item in value.split(",") if item.strip()]


def read_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Unquoted)
    except (ValueError, RecursionError):
        return text


def _settle(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _settle(each) for key, each in value.items()}
    return list(map(_settle, value)) if isinstance(value, list) else read_scalar(value, Any)


def read_scalar(value: Any, hint: Any) -> Any:
    if isinstance(value, Unquoted):
        value = value.guess() if hint in (Any, object) else str(value)
    if hint in (Any, object) and isinstance(value, list | dict):
        return _settle(value)
    if hint is timedelta:
        return read_duration(value)
    if getattr(hint, "__name__", "") in ("str", "SecretStr") and isinstance(value, int | float):
        return json.dumps(value)
    if hint is int and isinstance(value, str) and re.fullmatch(r"\s*0[xX][\da-fA-F]+\s*", value):
        return int(value, 16)
    if isinstance(hint, type) and issubclass(hint, Flag) and isinstance(value, str):
        if re.fullmatch(r"\s*\d{1,20}\s*", value):
            return int(value)
        if "," in value:
            flags = [read_scalar(name.strip(), hint) for name in value.split(",")]
            return reduce(or_, flags) if all(isinstance(flag, hint) for flag in flags) else value
    choices: Mapping[str, Any] = {}
    if isinstance(hint, type) and issubclass(hint, Enum):
        choices = {**hint.__members__, **{str(member.value): member for member in hint}}
    elif get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in get_args(hint)}
    if choices and isinstance(value, str):
        folded = {fold(name): choice for name, choice in choices.items()}
        return choices.get(value, folded.get(fold(value), value))
    return value


def walk(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """A value and all that it holds, each with its key."""
    yield ":".join(path), value
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from walk(each, (*path, str(name)))
