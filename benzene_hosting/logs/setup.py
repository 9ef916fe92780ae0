"""Sets up structlog, and gives standard-library logging the same format. Everything goes to stderr."""

import logging
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal

from benzene.context import Context, current_context
from benzene.logs import log
from benzene.tracing import read_traceparent
from benzene_hosting.logs.levels import NUMBERS, TALKATIVE, Level, by_module, set_logger_levels
from benzene_hosting.logs.safe import never_raising, write_json
from benzene_hosting.parts import HostKind, LogEnricher, if_imported

#: The enrichers of every host in the process, because logging is process-wide.
_enrichers: dict[LogEnricher, None] = {}


@dataclass
class LogSettings:
    """The section `benzene:logging`."""

    #: The lowest level that is logged: `debug`, `info`, `warning`, `error`, `critical` or `none`.
    level: Level = "info"
    #: A level for a logger or module, which also applies to those below it.
    levels: dict[str, Level] = field(default_factory=dict)
    #: `auto` is readable on a terminal, and JSON elsewhere.
    format: Literal["auto", "json", "console"] = "auto"


def configure_logging(settings: LogSettings, host: HostKind) -> None:
    """An application that has configured structlog or the root logger itself keeps what it chose."""
    root = logging.getLogger()
    # The Functions worker's handler gives each record its level and its invocation in Application Insights.
    relayed = host.relays_logs and bool(root.handlers)
    log.prepare = partial(_configure_structlog, settings, relayed, host.is_test)
    if if_imported("structlog") or not host.starts_cold:
        log.prepare()
    if not host.owns_process:
        return
    if relayed:
        return _set_library_levels(settings)
    # Lambda's runtime installs a handler of its own, which only needs the format.
    handlers = [handler for handler in root.handlers if type(handler).__module__.startswith("awslambdaric")]
    if not root.handlers:
        handlers = [logging.StreamHandler(_STDERR)]
        root.addHandler(handlers[0])
    if not handlers:
        return
    root.setLevel(NUMBERS[settings.level])
    for handler in handlers:
        handler.setFormatter(_Formatter(settings))
    _set_library_levels(settings)


def _set_library_levels(settings: LogSettings) -> None:
    for name in TALKATIVE:
        if logging.getLogger(name).level == logging.NOTSET and settings.level == "info":
            logging.getLogger(name).setLevel(logging.WARNING)
    set_logger_levels(settings.levels)


def add_invocation(logger: object, method: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """The structlog processor that adds the topic, transport, invocation id and trace ids."""
    if (context := current_context.get()) is not None:
        _add_missing(event, context.log_fields)
    for enricher in tuple(_enrichers):
        _add_missing(event, enricher.fields())
    if context is not None and context.invoker is not None:
        _add_caller_ids(event, context)
    return event


def add_enrichers(enrichers: Iterable[LogEnricher]) -> None:
    _enrichers.update(dict.fromkeys(enrichers))


def _add_missing(event: MutableMapping[str, Any], fields: Mapping[str, str]) -> None:
    for name in fields:
        if name not in event:
            event[name] = fields[name]


def _add_caller_ids(event: MutableMapping[str, Any], context: Context) -> None:
    names, headers = context.invoker.names, context.headers
    if "trace_id" not in event and (ids := read_traceparent(headers.get(names.traceparent))):
        event["trace_id"] = ids[0]
    # Read past the property, which would keep its value while middleware may still add the header.
    if correlation_id := vars(context).get("correlation_id") or headers.get(names.correlation_id):
        event.setdefault("correlation_id", str(correlation_id)[:200])


def _configure_structlog(settings: LogSettings, relayed: bool, under_test: bool) -> None:
    import structlog

    log.prepare = None
    is_ours = structlog.get_config()["logger_factory"] in (_to_stderr, _to_logging)
    if structlog.is_configured() and not is_ours:
        return
    lowest = min(logging.CRITICAL, *(NUMBERS[level] for level in (settings.level, *settings.levels.values())))
    is_uniform = not settings.levels and settings.level != "none"
    filters = [] if is_uniform else [by_module(settings.level, settings.levels)]
    structlog.configure(
        processors=[*filters, *_enriching(), *[_show_traceback] * under_test, *_rendering(settings)],
        wrapper_class=never_raising(structlog.make_filtering_bound_logger(lowest)),
        logger_factory=_to_logging if relayed else _to_stderr,
    )


def _to_logging(*names: object) -> logging.Logger:
    return logging.getLogger("benzene")


def _to_stderr(*names: object) -> Any:
    """structlog calls its logger factory for each line, unless the application has bound the logger."""
    return _stderr_logger()


@cache
def _stderr_logger() -> Any:
    import structlog

    return structlog.WriteLogger(_STDERR)  # type: ignore[arg-type]


def _show_traceback(logger: object, method: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """Repeat an exception to `logging`, so that pytest shows its traceback. In JSON it is one long line."""
    if error := event.get("exc_info"):
        logging.getLogger("benzene").error("%s", event["event"], exc_info=error)
    return event


def _enriching() -> list[Any]:
    import structlog

    return [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        add_invocation,
    ]


def _rendering(settings: LogSettings) -> list[Any]:
    import structlog

    terminal = sys.stderr is not None and sys.stderr.isatty()
    if settings.format == "json" or (settings.format == "auto" and not terminal):
        return [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(write_json)]
    # The default traceback shows local variables, and so payloads and secrets.
    return [structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=structlog.dev.plain_traceback)]


class _Stderr:
    """Whatever `sys.stderr` is at the time of writing."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


_STDERR = _Stderr()


class _Formatter(logging.Formatter):
    """Imports structlog with the first record."""

    def __init__(self, settings: LogSettings) -> None:
        super().__init__()
        self._settings = settings
        self._formatter: logging.Formatter | None = None

    def format(self, record: logging.LogRecord) -> str:
        if self._formatter is None:
            from structlog import stdlib

            self._formatter = stdlib.ProcessorFormatter(
                foreign_pre_chain=[*_enriching(), stdlib.add_logger_name, stdlib.ExtraAdder()],
                processors=[stdlib.ProcessorFormatter.remove_processors_meta, *_rendering(self._settings)],
            )
        vars(record).pop("color_message", None)  # uvicorn repeats its message there.
        return self._formatter.format(record)
