"""A log call never fails the work that it describes, and its line is written whatever it was given."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Final

_METHODS: Final = ("debug", "info", "msg", "warning", "warn", "error", "exception", "critical", "fatal")
_DEEPEST: Final = 20


def write_json(event: Any, default: Callable[[Any], Any]) -> str:
    """Strict JSON. What has no JSON form, such as NaN, a key that is a UUID or a cycle, becomes text."""
    try:
        return _encoder(default).encode(event)
    except Exception:
        return json.dumps(_plain(event))


@cache
def _encoder(default: Callable[[Any], Any]) -> json.JSONEncoder:
    """Given any option, `json.dumps` makes one for each call."""
    return json.JSONEncoder(allow_nan=False, default=default)


@cache
def never_raising(logger: type[Any]) -> type[Any]:
    """A subclass of a structlog logger whose calls fall back on plain values."""
    methods: dict[str, Any] = {}
    for name, leading in (*((name, 0) for name in _METHODS), ("log", 1)):
        methods[name] = _guarded(getattr(logger, name), leading)
        if twin := getattr(logger, f"a{name}", None):
            methods[f"a{name}"] = _guarded_async(twin, leading)
    return type(logger.__name__, (logger,), methods)


def _guarded(method: Callable[..., Any], leading: int) -> Callable[..., Any]:
    def call(self: Any, /, *arguments: Any, **fields: Any) -> Any:
        try:
            return method(self, *arguments, **fields)
        except Exception:
            with suppress(Exception):  # The stream itself may be closed.
                arguments, context, fields = _simplified(self, arguments, fields, leading)
                return method(context, *arguments, **fields)

    return call


def _guarded_async(method: Callable[..., Any], leading: int) -> Callable[..., Any]:
    async def call(self: Any, /, *arguments: Any, **fields: Any) -> Any:
        try:
            return await method(self, *arguments, **fields)
        except Exception:
            with suppress(Exception):
                arguments, context, fields = _simplified(self, arguments, fields, leading)
                return await method(context, *arguments, **fields)

    return call


def _simplified(
    logger: Any, arguments: tuple[Any, ...], fields: dict[str, Any], leading: int
) -> tuple[tuple[Any, ...], Any, dict[str, Any]]:
    """The same call, with nothing in it that can raise."""
    import structlog

    event, *spare = arguments[leading:] or [fields.pop("event", "")]
    given = {**structlog.get_context(logger), **fields, **({"arguments": spare} if spare else {})}
    plain = {
        f"{name}_" if name in ("event", "self") else name: value if name == "exc_info" else _plain(value)
        for name, value in given.items()
    }
    return (*arguments[:leading], _plain(event)), logger.unbind(*structlog.get_context(logger)), plain


def _plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    if isinstance(value, str | bool | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int) and value.bit_length() < 2000:  # Python refuses to write a much longer one.
        return value
    if not isinstance(value, dict | list | tuple):
        with suppress(Exception):  # structlog's hook, with which an object can keep a secret out of the log.
            return _plain(value.__structlog__(), within)
        return _text(value, repr)
    if id(value) in within or len(within) > _DEEPEST:
        return "..."
    within = (*within, id(value))
    if isinstance(value, dict):
        return {_text(key, str): _plain(each, within) for key, each in value.items()}
    return [_plain(each, within) for each in value]


def _text(value: Any, write: Callable[[Any], str]) -> str:
    try:
        return write(value)
    except Exception as error:
        return f"<a {type(value).__name__} whose {write.__name__} raised {type(error).__name__}>"
