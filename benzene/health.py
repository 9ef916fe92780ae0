"""Health checks, and the handlers of the reserved topics that run them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from benzene.container import Container
from benzene.container.components import Component
from benzene.errors import StartupError
from benzene.logs import log
from benzene.results import Result

Verdict = Literal["ok", "warning", "failed"]
Probe = Literal["liveness", "readiness"]
_VERDICTS: dict[object, Verdict] = {None: "ok", True: "ok", False: "failed"}
_VERDICTS |= {verdict: verdict for verdict in get_args(Verdict)}


@dataclass(frozen=True)
class HealthReport:
    """What one check found. `data` is shown to callers with its keys as written."""

    status: Verdict
    data: Mapping[str, Any] | None = None
    type: str | None = None


class HealthCheck(ABC):
    """A check as a class, built with its dependencies in a scope of its own. A function works too."""

    @abstractmethod
    async def check(self) -> HealthReport | Verdict | bool | None:
        """`None` and `True` mean ok. `False`, an exception and running out of time mean failed."""


class RegisteredCheck:
    def __init__(
        self, name: str, check: Any, probes: Collection[str], critical: bool, timeout: float
    ) -> None:
        self.name = name
        self.component = Component(check, "check", "health check", leading=0)
        self.probes = frozenset([probes] if isinstance(probes, str) else probes)
        self.critical = critical
        self.timeout = timeout
        if unknown := self.probes - {"liveness", "readiness", "health"}:
            raise StartupError(
                f"The health check {name!r} names the probes {sorted(unknown)}. Use liveness or readiness."
            )


class Health:
    """Runs the checks concurrently and gives the health response."""

    #: Off where the probes are open to callers that the rest of the service is not.
    probes_show_data = True
    #: The host is stopping, so it should get no new traffic.
    draining = False

    def __init__(self, checks: Sequence[RegisteredCheck], container: Container) -> None:
        self.checks = {check.name: check for check in checks}
        self._container = container
        self._stuck: dict[str, asyncio.Task[Any]] = {}

    async def report(self, probe: Probe | None = None, *, open_to_all: bool = False) -> dict[str, Any]:
        chosen = [check for check in self.checks.values() if probe is None or probe in check.probes]
        reports = await asyncio.gather(*map(self._run, chosen))
        entries = {}
        for check, report in zip(chosen, reports, strict=True):
            status = "warning" if report.status == "failed" and not check.critical else report.status
            entry: dict[str, Any] = {"status": status, "type": report.type or check.name}
            if report.data is not None and (self.probes_show_data or not (probe or open_to_all)):
                entry["data"] = dict(report.data)
            entries[check.name] = entry
        if self.draining and probe != "liveness":
            entries["benzene:draining"] = {"status": "failed", "type": "host"}
        healthy = all(entry["status"] != "failed" for entry in entries.values())
        return {"isHealthy": healthy, "healthChecks": entries}

    async def _run(self, check: RegisteredCheck) -> HealthReport:
        # A blocked thread cannot be interrupted, so each probe of a hung check would strand another.
        if check.name not in self._stuck:
            task = asyncio.create_task(self._check(check))
            try:
                await asyncio.wait([task], timeout=check.timeout)
            finally:
                if task.cancel():
                    self._stuck[check.name] = task
                    task.add_done_callback(lambda _: self._stuck.pop(check.name, None))
            if task.done() and not task.cancelled():
                return task.result()
        return HealthReport("failed", {"error": "timeout"})

    async def _check(self, check: RegisteredCheck) -> HealthReport:
        try:
            async with self._container.scope() as scope:
                if check.component.is_async:
                    found = await (await check.component.resolve(scope))()
                else:
                    scope.thread = await self._container.threads.acquire(counted=False)
                    found = await check.component.run_on_thread(scope)
                    if asyncio.iscoroutine(found):  # A lambda around an async call.
                        found = await found
            report = found if isinstance(found, HealthReport) else HealthReport(found)
            if report.status not in tuple(_VERDICTS):
                raise TypeError("A check returns None, a bool, 'ok', 'warning', 'failed' or a HealthReport.")
            return HealthReport(_VERDICTS[report.status], report.data, report.type)
        except Exception as error:
            log.error("A health check raised", check=check.name, exc_info=error)
            return HealthReport("failed", {"error": type(error).__name__})


async def ping() -> Result[None]:
    return Result.ok()


async def healthcheck(request: None, health: Health) -> Result[dict[str, Any]]:
    return Result.ok(await health.report())


async def liveness(request: None, health: Health) -> Result[dict[str, Any]]:
    return Result.ok(await health.report("liveness"))


async def readiness(request: None, health: Health) -> Result[dict[str, Any]]:
    return Result.ok(await health.report("readiness"))
