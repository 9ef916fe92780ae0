"""Finds the application's providers, or makes them from the `OTEL_*` variables, and flushes them."""

import asyncio
import atexit
import os
import pkgutil
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Protocol, runtime_checkable

from opentelemetry import metrics, trace

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.telemetry.detection import (
    PROMETHEUS,
    SIGNALS,
    exporters,
    global_provider,
    has_provider,
    otel_variables,
    registered_provider,
)

#: The name of the tracer and the meter, as in .NET.
SOURCE = "Benzene"
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
#: Below `opentelemetry`, by signal and name.
_EXPORTERS = {
    ("TRACES", "otlp"): "exporter.otlp.proto.{}.trace_exporter:OTLPSpanExporter",
    ("METRICS", "otlp"): "exporter.otlp.proto.{}.metric_exporter:OTLPMetricExporter",
    ("TRACES", "console"): "sdk.trace.export:ConsoleSpanExporter",
    ("METRICS", "console"): "sdk.metrics.export:ConsoleMetricExporter",
}
#: The providers that were made here, as opposed to the application's.
_ours: list[Any] = []


def _exporter_type(variables: dict[str, str], signal: str, name: str) -> Any:
    if (path := _EXPORTERS.get((signal, name))) is None:
        raise StartupError(
            f"OTEL_{signal}_EXPORTER names {name!r}. Choose otlp, console, none or, for metrics, prometheus. "
            "Or set up a provider of your own."
        )
    setting = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
    setting = setting if variables.get(setting) else "OTEL_EXPORTER_OTLP_PROTOCOL"
    protocol = _PROTOCOLS.get(variables.get(setting, "").lower() or "http/protobuf")
    if name == "otlp" and protocol is None:
        raise StartupError(f"{setting} must be http/protobuf or grpc.")
    path = f"opentelemetry.{path.format(protocol)}"
    try:
        return pkgutil.resolve_name(path)
    except ImportError:
        raise StartupError(f"Export needs {path}. Install benzene-hosting with the extra [otel].") from None


def _new_provider(host: Host, signal: str, made: Sequence[Any]) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    ours = {"service.name": host.service.name, "service.version": host.service.version}
    resource = Resource.create({name: value for name, value in ours.items() if value})
    resource = resource.merge(OTELResourceDetector().detect())  # The variables win.
    if signal == "TRACES":
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(resource=resource)
        for exporter in made:
            provider.add_span_processor(BatchSpanProcessor(exporter))
        return provider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    return MeterProvider([PeriodicExportingMetricReader(exporter) for exporter in made], resource)


@runtime_checkable
class Flushable(Protocol):
    """A provider of an SDK. Those of the API, its proxy and its no-op, have nothing to flush."""

    def force_flush(self) -> object: ...


class Providers:
    def __init__(self, app: AppBuilder, flush_timeout: float, is_scraped: bool) -> None:
        self._variables = variables = otel_variables(app.config, app.host)
        # They are looked up now, so that `benzene check` finds a wrong variable.
        self._exporter_types = {
            signal: [
                _exporter_type(variables, signal, name)
                for name in exporters(variables, signal)
                if (signal, name) != PROMETHEUS
            ]
            for signal in SIGNALS
            if not has_provider(app.services, signal)
        }
        self._timeout, self._is_scraped = flush_timeout, is_scraped
        self._in_use: dict[str, Any] = {}
        self._running: dict[int, Future[None]] = {}

    async def start(self, host: Host) -> tuple[trace.Tracer, metrics.Meter]:
        self._in_use = {signal: await self._find(host, signal) for signal in SIGNALS}
        return self._in_use["TRACES"].get_tracer(SOURCE), self._in_use["METRICS"].get_meter(SOURCE)

    @property
    def meters(self) -> Any:
        """The provider that exports metrics, if there is one by now."""
        given = self._in_use["METRICS"]
        return given if isinstance(given, Flushable) else global_provider("METRICS")

    async def _find(self, host: Host, signal: str) -> Any:
        """The container's provider, else the process's, which is made here if the variables ask for it."""
        if key := registered_provider(host.services, signal):
            return await host.get(key)
        kinds, is_scraped = self._exporter_types.get(signal, ()), signal == "METRICS" and self._is_scraped
        if is_scraped and host.kind.is_test:  # Each test counts from zero.
            return _new_provider(host, signal, ())
        if global_provider(signal) is None and (kinds or is_scraped):
            os.environ.update(self._variables)  # The SDK reads only the environment, not `.env`.
            # A global provider can be set once, so it outlives the host. The SDK shuts it down at exit.
            set_global = trace.set_tracer_provider if signal == "TRACES" else metrics.set_meter_provider
            set_global(_new_provider(host, signal, [kind() for kind in kinds]))
            _ours.append(global_provider(signal))
        # With none set, this is a proxy for one that the application sets later.
        return trace.get_tracer_provider() if signal == "TRACES" else metrics.get_meter_provider()

    async def flush(self) -> None:
        """On threads, because the SDK blocks for as long as a dead collector makes it retry."""
        waiting = []
        for signal, given in self._in_use.items():
            # The provider behind a proxy may have been set since the host started.
            provider = given if isinstance(given, Flushable) else global_provider(signal)
            earlier = self._running.get(id(provider))
            # While an earlier flush is stuck, another would only make every invocation wait.
            if isinstance(provider, Flushable) and (earlier is None or earlier.done()):
                done: Future[None] = Future()
                try:
                    threading.Thread(target=_flush, args=(provider, done), daemon=True).start()
                except RuntimeError:  # The interpreter is exiting, and the SDK's own hook takes over.
                    return
                self._running[id(provider)] = done
                waiting.append(asyncio.wrap_future(done))
        if waiting and (await asyncio.wait(waiting, timeout=self._timeout))[1]:
            log.warning("Telemetry was not flushed in time", seconds=self._timeout)

    async def stop(self) -> None:
        await self.flush()
        for provider in _ours:  # The SDK's hook at exit must not wait on the same dead collector again.
            if (running := self._running.get(id(provider))) and not running.done():
                atexit.unregister(provider.shutdown)


def _flush(provider: Flushable, done: Future[None]) -> None:
    try:
        provider.force_flush()
    except Exception as error:
        log.warning("Telemetry could not be flushed", exc_info=error)
    finally:
        done.set_result(None)
