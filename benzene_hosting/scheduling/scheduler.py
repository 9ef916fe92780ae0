"""The mount that keeps time for its jobs."""

import asyncio
import contextvars
import glob
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, ClassVar, Final, Self

from benzene import Context, PayloadError, StartupError
from benzene.container.hints import class_of
from benzene.context import current_context
from benzene.dispatch.mapping import NoReplyMapper
from benzene.errors import Problems
from benzene.logs import log
from benzene.markers import header_fields
from benzene.topics import topic_matcher
from benzene_hosting.auth import ServicePrincipal
from benzene_hosting.configuration import Configuration, fold
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.outbox import OutboxRelay, OutboxStore
from benzene_hosting.outbox.local_routes import require_handler
from benzene_hosting.parts import CallerCheck, HostKind, Mount, TimedWork, if_imported, sleep_unless_woken
from benzene_hosting.scheduling.job import Job
from benzene_hosting.scheduling.routes import for_subscribers, route_jobs
from benzene_hosting.scheduling.runners import LocalRunner, Runner, SharedRunner, body_of
from benzene_hosting.scheduling.schedule import NEVER
from benzene_hosting.scheduling.store import TickStore

#: How often a tick that waits for the run before it looks again.
_POLL: Final = 1
#: The time of day is read again this often, since it may be set, or the machine may sleep.
_LONGEST_SLEEP: Final = 30
#: A lasting failure is logged again after this many attempts, which is a few minutes.
_LOG_EVERY: Final = 60


class _SchedulerSettings(Mount):
    #: Each process runs every tick itself, with no outbox and no record.
    every_process: bool = False
    trusted: bool = True


class Scheduler(_SchedulerSettings):
    """Sends each job's message at its ticks, once among all the replicas that share an outbox."""

    hosts: ClassVar[frozenset[str]] = frozenset(kind for kind in HostKind if not kind.may_freeze)
    replies: ClassVar[bool] = False
    carries_credentials = False

    def __init__(self, *jobs: Job, **settings: Any) -> None:
        super().__init__(**settings)
        if not all(isinstance(job, Job) for job in jobs):
            raise StartupError('Scheduler takes jobs, as in Scheduler(Job("cache:warm", every=30)).')
        #: As declared; on the copy that a host uses, with their settings.
        self.jobs: Sequence[Job] = jobs
        #: The jobs that this process keeps time for. `add_jobs` sets them.
        self._running: Sequence[Job] | None = None

    def filled(self, config: Configuration) -> Self:
        scheduler, problems = super().filled(config), Problems()
        scheduler.jobs = []
        for job in self.jobs:
            with problems.gather():
                scheduler.jobs.append(job.filled(config))
        problems.check()
        return scheduler

    def configure(self, app: AppBuilder) -> None:
        app.services.add_instance(TimedWork, self)
        if not self.every_process and if_imported("benzene_hosting.outbox.sql"):
            from benzene_hosting.scheduling.sql import add_default_store

            add_default_store(app)

    def bind(self, host: Host) -> None:
        if self._running is None:
            raise StartupError(
                f"{self!r} was mounted after jobs were settled. Mount it from an auto_configure that is not `last`."
            )
        # With authentication on, these decide the scopes and roles of its principal.
        self.handles = [glob.escape(job.topic) for job in self._running if job.topic in host.targets.versions]
        self._invoker = host.invoker(self, mapper=NoReplyMapper(host.serializer))
        problems = Problems(() if self.every_process or not self.jobs else self._problems_of_sharing(host))
        for job in self._running:
            with problems.gather():
                if job.schedule().next_after(host.clock.now()) == NEVER:
                    raise StartupError(f"{job!r} has the cron expression {job.cron!r}, which no date fits.")
            with problems.gather():
                self._verify_message(job, host)
        problems.check()

    def _problems_of_sharing(self, host: Host) -> Iterator[str]:
        if OutboxStore not in host.services:
            yield (
                f"{self!r} needs the outbox to run each tick once among all replicas. In configure_services, "
                "call benzene_hosting.outbox.sql.add_sql_outbox(services). Or, to run every tick in every "
                "process, give it every_process=True."
            )
        elif TickStore not in host.services or not host.container.graph.node(TickStore).scoped:
            yield f"{self!r} needs a TickStore that shares the outbox's transaction. Register it with add_scoped."
        if not all(isinstance(each, ServicePrincipal) for each in self.middleware):
            yield (
                f"{self!r} has middleware, which its jobs would not pass, since they come from the outbox. "
                "Give that to app.use."
            )

    def _verify_message(self, job: Job, host: Host) -> None:
        """Otherwise the mistake would show at the first tick, which may be months away."""
        route = None if self.every_process else host.outbound.find(job.topic)
        if job.topic not in host.targets.versions or (route and route.sender and not route.sender.local):
            return
        if (target := host.expected_target(job.address)) is None:
            raise StartupError(f"{job!r} sends {job.address}, but no handler has that version.")
        context = Context(job.address, headers=job.headers(host.clock.now()))
        context.target = target
        wanted = header_fields(class_of(target.request_type) or object).values()
        token = current_context.set(context)  # Header fields are filled from it.
        try:
            body = body_of(job, host)
            # Middleware may supply any other header, so without one nothing can be told.
            if target.reads_whole and all(name in context.headers for name in wanted):
                self._invoker.mapper.read(context, body, target.read_type)
        except (PayloadError, TypeError, ValueError) as error:
            raise StartupError(f"{job!r} needs a `message` that {target.handler} can take: {error}") from None
        finally:
            current_context.reset(token)

    async def start(self, host: Host) -> None:
        self._host = host
        self._runners = [self._runner(job) for job in self._running or ()]
        self._stopping = False
        self._tasks: dict[asyncio.Task[None], asyncio.Event] = {}
        for runner in self._runners:
            if host.kind.is_test:
                await runner.join()
            else:
                work = self._keep_time(runner, wake := asyncio.Event())
                self._tasks[asyncio.create_task(work, context=contextvars.Context())] = wake

    def _runner(self, job: Job) -> Runner:
        if self.every_process:
            return LocalRunner(job, self._host, self._invoker)
        callers: CallerCheck | None = self._host.singleton(CallerCheck | None)
        return SharedRunner(job, self._host, callers.service_principal((self,)) if callers else None)

    async def _keep_time(self, runner: Runner, wake: asyncio.Event) -> None:
        failures = 0
        while not self._stopping:
            wake.clear()
            was_due = runner.due
            try:
                await runner.run_due()
            except Exception as error:
                failures += 1
                # Skip the first failure, which may be only a serialization conflict with another replica.
                if failures % _LOG_EVERY == 2:
                    log.error("A job's tick cannot be saved, and waits", job=runner.job.label, exc_info=error)
                seconds = self._host.backoff.delay(failures, 0.25, 5)
            else:
                failures, seconds = 0, (runner.due - runner.now()).total_seconds()
                if seconds <= 0 and runner.due == was_due:
                    seconds = _POLL
            await sleep_unless_woken(self._host.clock, min(max(seconds, 0), _LONGEST_SLEEP), wake)

    async def stop(self, grace: float) -> None:
        self._stopping = True
        for wake in self._tasks.values():
            wake.set()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=grace)
            if cancelled := [task for task in late if task.cancel()]:
                await asyncio.wait(cancelled)

    async def run_due(self) -> None:
        """For `TestHost.advance`."""
        for runner in self._runners:
            await runner.run_due()
            if not self.every_process and runner.due <= runner.now():
                # The run before it is still in the outbox, and its retry may be due at this same time.
                await (await self._host.get(OutboxRelay)).run_due()
                await runner.run_due()

    def next_due(self) -> datetime | None:
        times = (
            each.due if each.due > each.now() else each.schedule.next_after(each.now())
            for each in self._runners
        )
        return min(times, default=None)


def add_jobs(app: AppBuilder) -> None:
    """Choose the jobs that run here, and route them. Call it after the application's own routes and handlers."""
    sections: set[str] = set()
    for declared in app.find_declared(Scheduler):
        app.ignore_settings(*declared.jobs)
        for job in declared.jobs:
            if fold(job.section) in sections:
                app.add_problem(
                    f'Two jobs would both be {job.section}. Give {job!r} its own name: name="...".'
                )
            sections.add(fold(job.section))
        if app.host.may_freeze:
            if not declared.every_process:
                route_jobs(app, for_subscribers(app, declared.jobs), sent=())
            continue
        try:
            scheduler = app.add_part(declared) or declared.filled(app.config)
        except StartupError:  # Its settings are wrong, which `add_part` has reported.
            continue
        reaches = topic_matcher(["*"] if scheduler.handles is None else scheduler.handles)
        wanted = [job for job in scheduler.jobs if scheduler.enabled and job.enabled and reaches(job.topic)]
        scheduler._running = running = for_subscribers(app, wanted)
        if scheduler.every_process:
            for job in running:
                require_handler(app, job.topic, "job")
        else:
            route_jobs(app, for_subscribers(app, scheduler.jobs), sent={job.topic for job in running})
