"""Metrics in Prometheus' text format, from OpenTelemetry's exporter, for all of a server's workers at once."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from benzene import StartupError
from benzene_hosting.host import Siblings

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_SUBJECT: Final = "metrics"


class Scrapes:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        # The exporter keeps what it has collected in one queue, so two scrapes would each get some of both.
        self._collecting = threading.Lock()

    @asynccontextmanager
    async def reading(self, provider: Any, siblings: Siblings) -> AsyncIterator[None]:
        if not hasattr(provider, "add_metric_reader"):
            raise StartupError(
                "Prometheus needs the MeterProvider of OpenTelemetry's SDK, and this is another."
            )
        self._siblings = siblings
        provider.add_metric_reader(reader := PrometheusMetricReader(registry=self._registry))
        async with AsyncExitStack() as stack:
            stack.callback(provider.remove_metric_reader, reader)
            try:
                answering = siblings.answering(_SUBJECT, lambda: asyncio.to_thread(self._collect))
                await stack.enter_async_context(answering)
            except OSError as error:
                raise StartupError(
                    f"For Prometheus, the workers meet on Unix sockets, and one cannot be made: {error}. "
                    "Set TMPDIR to a writable folder with a short path."
                ) from None
            yield

    async def read(self) -> tuple[str, bytes]:
        answers = await self._siblings.ask(_SUBJECT)
        return _CONTENT_TYPE, await asyncio.to_thread(generate_latest, _Merged(answers))

    def _collect(self) -> bytes:
        with self._collecting:
            families = list(self._registry.collect())
        return json.dumps(
            [(each.name, each.documentation, each.type, [s[:3] for s in each.samples]) for each in families]
        ).encode()


class _Merged(Collector):
    """Each worker's series keep a label. A sum would fall when a worker restarts, which reads as a reset."""

    def __init__(self, answers: dict[int | None, bytes]) -> None:
        self._answers = answers

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for worker, answer in self._answers.items():
            own = {} if worker is None else {"worker": str(worker)}
            for name, documentation, kind, samples in json.loads(answer):
                family = families.setdefault(name, Metric(name, documentation, kind))
                for sample, labels, value in samples:
                    if own and "worker" in labels:  # As Prometheus does, or two series would become one.
                        labels["exported_worker"] = labels.pop("worker")
                    family.add_sample(sample, labels | own, value)
        return families.values()
