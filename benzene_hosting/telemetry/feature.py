"""The `Telemetry` feature. OpenTelemetry is imported only once it is on."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from benzene import Content, Result, StartupError, topics
from benzene.logs import log
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder, Host, Siblings
from benzene_hosting.parts import Feature, Flusher, Gauge, LogEnricher, OpenPage, Stage, StartupCheck
from benzene_hosting.telemetry.detection import PROMETHEUS, SIGNALS, exporters, has_provider, otel_variables

if TYPE_CHECKING:
    from benzene_hosting.telemetry.prometheus import Scrapes


class Telemetry(Feature):
    """`app.use(Telemetry())` is the explicit form of what providers or `OTEL_*` variables turn on."""

    #: Globs of topics whose invocations are neither traced nor counted, such as `benzene:*`.
    exclude_topics: list[str] = field(default_factory=list)
    #: How long shutdown, or a function host's invocation, waits for the exporters.
    flush_timeout: Seconds = 2
    #: Serve the metrics for Prometheus to scrape. `OTEL_METRICS_EXPORTER=prometheus` does the same.
    prometheus: bool = False
    #: How often the gauges that ask a database or a broker are read.
    gauge_interval: Annotated[Seconds, Field(gt=0)] = 15

    needs: ClassVar[tuple[str, ...]] = ("opentelemetry.trace",)
    extra: ClassVar[str] = "otel"
    starts_first: ClassVar[bool] = True

    def configure(self, app: AppBuilder) -> None:
        from benzene_hosting.telemetry.conventions import span_fields
        from benzene_hosting.telemetry.invocations import InvocationTelemetry
        from benzene_hosting.telemetry.providers import Providers
        from benzene_hosting.telemetry.sends import SendTelemetry

        self._scrapes = self._serve_scrapes(app)
        self._providers = Providers(app, self.flush_timeout, self._scrapes is not None)
        # A scrape must not show up in the metrics that it reads.
        excluded = [*self.exclude_topics, topics.METRICS] if self._scrapes else self.exclude_topics
        self._invocations, self._sends = InvocationTelemetry(excluded), SendTelemetry()
        app.use(self._invocations, stage=Stage.TRACING)
        app.use_outbound(self._sends, stage=Stage.OUTBOUND_TRACING)
        app.services.add_instance(Flusher, Flusher(self._providers.flush, last=True))
        app.services.add_instance(LogEnricher, LogEnricher(span_fields))

    def _serve_scrapes(self, app: AppBuilder) -> "Scrapes | None":
        variables = otel_variables(app.config, app.host)
        if app.host.may_freeze or not (self.prometheus or PROMETHEUS[1] in exporters(variables, "METRICS")):
            return None
        self.require_installed("prometheus", "opentelemetry.exporter.prometheus")
        from benzene_hosting.telemetry.prometheus import Scrapes

        async def metrics() -> Result[Content]:
            content_type, body = await scrapes.read()
            return Result.ok(Content(body, content_type))

        scrapes = Scrapes()
        app.add_reserved(topics.METRICS, metrics)
        app.services.add_instance(OpenPage, OpenPage("/benzene/metrics", scrapes.read))
        app.services.try_add_singleton(Siblings)
        return scrapes

    def bind(self, host: Host) -> None:
        is_reachable = host.kind.runs_servers or host.settings.health_port is not None
        if self._scrapes and host.kind.runs_consumers and not is_reachable:
            host.warnings.append("Prometheus cannot reach this worker. Set benzene:host:health_port.")

    async def start(self, host: Host) -> None:
        from benzene_hosting.telemetry.gauges import Gauges

        tracer, meter = await self._providers.start(host)
        self._stack = AsyncExitStack()
        if self._scrapes:
            reading = self._scrapes.reading(self._providers.meters, await host.get(Siblings))
            await self._stack.enter_async_context(reading)
        self._invocations.start(host, tracer, meter)
        self._sends.start(host, tracer, meter)
        gauges, providers = [*host.services.instances(Gauge), self._invocations.in_flight()], self._providers
        self._gauges = Gauges(meter, lambda: providers.meters, gauges)
        if not host.kind.may_freeze:
            self._stack.callback(asyncio.create_task(self._sample_gauges(host)).cancel)

    async def _sample_gauges(self, host: Host) -> None:
        while not host.started:  # The parts that the gauges read start after this one.
            await asyncio.sleep(0.05)
        while not host.health.draining:
            if self._providers.meters is not None:
                await self._gauges.sample()
            await asyncio.sleep(self.gauge_interval)

    async def stop(self) -> None:
        await self._stack.aclose()
        await self._providers.stop()
        self._gauges.close()


def add_if_wanted(app: AppBuilder) -> None:
    """Turn telemetry on if something would export it."""
    telemetry = Telemetry()
    if app.find_declared(Telemetry) or app.find_parts(Telemetry):
        return
    if telemetry.section in app.config or any(has_provider(app.services, signal) for signal in SIGNALS):
        app.add_part(telemetry)
    elif any(exporters(otel_variables(app.config, app.host), signal) for signal in SIGNALS):
        try:
            telemetry.require_installed("otel", "opentelemetry.sdk", "opentelemetry.exporter.otlp")
        except StartupError as error:
            # Clusters set these variables for every workload, so they must not stop one from starting.
            warning = f"OTEL_* variables ask for export, but nothing is exported. {error.problems[0]}"
            app.services.add_instance(StartupCheck, StartupCheck(lambda host: log.warning(warning)))
        else:
            app.add_part(telemetry)
