"""Log levels: .NET's way of setting them, and a level for each logger."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import cache
from typing import Any, Literal, get_args

from benzene_hosting.configuration import Configuration, fold

Level = Literal["debug", "info", "warning", "error", "critical", "none"]

NUMBERS: Mapping[str, int] = dict(zip(get_args(Level), range(10, 70, 10), strict=True))
#: .NET's levels, in the order of their numbers, which it reads too.
_DOTNET = {"trace": "debug", "debug": "debug", "information": "info"} | {n: n for n in get_args(Level)[2:]}
_FROM_DOTNET = _DOTNET | {str(number): level for number, level in enumerate(_DOTNET.values())}
_FRAMEWORK = "benzene"
#: At the info level and below, these log every request that they make, with its address and headers.
TALKATIVE = ("azure", "httpx", "httpx2", "botocore", "mcp")
_TALKATIVE_AT_DEBUG = (
    *("aio_pika", "aiormq", "aiosqlite", "boto3", "google"),
    *("hpack", "httpcore", "httpcore2", "sse_starlette", "urllib3", "websockets"),
)


def adopt_dotnet_levels(config: Configuration) -> None:
    """Let `Logging:LogLevel` stand in for what `benzene:logging` does not set."""
    general, console = config.below("Logging:LogLevel"), config.below("Logging:Console:LogLevel")
    # The console's rules beat the general ones, so its `Default` leaves none of those.
    entries = console if "Logging:Console:LogLevel:Default" in config else [*general, *console]
    latest = {entry.path[0].lower(): entry for entry in entries if len(entry.path) == 1}
    default = latest.get("default")
    if default and _FROM_DOTNET.get(str(default.value).strip().lower()) == "debug":
        # At debug these libraries log credentials, which a settings file written for .NET does not expect.
        quiet = dict.fromkeys((*TALKATIVE, *_TALKATIVE_AT_DEBUG), "warning")
        config.add_fallback("benzene:logging:levels", quiet, default)
    for entry in latest.values():
        name, text = entry.path[0].rstrip(".*"), str(entry.value).strip().lower()
        if entry.value in (None, "") or name.lower().partition(".")[0] in ("microsoft", "system"):
            continue
        level = _FROM_DOTNET.get(text, text)
        if name.lower() in ("default", ""):
            config.add_fallback("benzene:logging:level", level, entry)
        else:
            config.add_fallback("benzene:logging:levels", {name: level}, entry)


def set_logger_levels(levels: Mapping[str, Level]) -> None:
    """Set the standard library's loggers, except `benzene`, whose lines `by_module` has already filtered."""
    for prefix, level in levels.items():
        for name in {*_spellings(prefix)} - {_FRAMEWORK}:
            logging.getLogger(name).setLevel(NUMBERS[level])


def _spellings(prefix: str) -> Iterator[str]:
    """`Shop.OrderBook` may be the module `shop.order_book`, or the class `shop.OrderBook`."""
    names = prefix.split(".")
    modules = [re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower() for name in names]
    yield prefix.lower()
    for count in range(len(names) + 1):
        yield ".".join([*modules[:count], *names[count:]])


def by_module(default: Level, levels: Mapping[str, Level]) -> Callable[..., Any]:
    """A structlog processor. Its loggers have no names, so a line has the level of the module that writes it."""
    import structlog

    rules = {tuple(map(fold, prefix.split("."))): NUMBERS[level] for prefix, level in levels.items()}
    methods = {**NUMBERS, "warn": logging.WARNING, "exception": logging.ERROR, "fatal": logging.CRITICAL}

    @cache
    def level_of(module: str) -> int:
        first, *rest = module.split(".")
        names = tuple(map(fold, [_FRAMEWORK if first == "benzene_hosting" else first, *rest]))
        prefixes = (names[:count] for count in range(len(names), 0, -1))
        return next((rules[prefix] for prefix in prefixes if prefix in rules), NUMBERS[default])

    def drop_lower(logger: object, method: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
        frame: Any = sys._getframe(1)
        while (module := frame.f_globals.get("__name__", "")).startswith(("structlog.", f"{__package__}.")):
            frame = frame.f_back
        if methods.get(method, logging.INFO) < level_of(module):
            raise structlog.DropEvent
        return event

    return drop_lower
