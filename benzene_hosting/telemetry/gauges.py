"""Exports the registered gauges."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opentelemetry.metrics import Meter, Observation

from benzene.logs import log
from benzene_hosting.parts import Gauge

#: How many seconds an async gauge may take.
_TIMEOUT = 10
#: The gauges of every running host. A meter keeps only the first callback for a name, which must read them all.
_open: list["Gauges"] = []


class Gauges:
    def __init__(self, meter: Meter, provider: Callable[[], object], gauges: Sequence[Gauge]) -> None:
        self._gauges, self._provider = list(gauges), provider
        #: The last value of each async gauge, by index. The SDK asks from a thread, and cannot wait.
        self._sampled: dict[int, float | None] = {
            place: None for place, gauge in enumerate(gauges) if inspect.iscoroutinefunction(gauge.read)
        }
        for gauge in {gauge.name: gauge for gauge in gauges}.values():
            create: Any = meter.create_observable_counter if gauge.is_total else meter.create_observable_gauge
            create(gauge.name, [partial(self._observe, gauge.name)], gauge.unit, gauge.description)
        _open.append(self)

    def _observe(self, name: str, options: object) -> list[Observation]:
        sharing = [each for each in _open.copy() if each._provider() is self._provider()]
        return [found for each in sharing for found in each._read(name)]

    def _read(self, name: str) -> Iterator[Observation]:
        for place, gauge in enumerate(self._gauges):
            if gauge.name != name:
                continue
            try:
                value: Any = self._sampled[place] if place in self._sampled else gauge.read()
            except Exception as error:
                log.warning("A gauge could not be read", gauge=name, error=type(error).__name__)
            else:
                if value is not None:
                    yield Observation(value, gauge.labels)

    async def sample(self) -> None:
        await asyncio.gather(*map(self._sample, self._sampled))

    async def _sample(self, place: int) -> None:
        """A gauge that fails is not exported, since its last value would hide the outage."""
        read: Any = (gauge := self._gauges[place]).read
        try:
            async with asyncio.timeout(_TIMEOUT):
                self._sampled[place] = await read()
        except Exception as error:
            if self._sampled[place] is not None:
                log.warning("A gauge could not be read", gauge=gauge.name, error=type(error).__name__)
            self._sampled[place] = None

    def close(self) -> None:
        _open.remove(self)
        self._gauges = []  # A meter keeps its callbacks.
