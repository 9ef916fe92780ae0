"""A built application: it starts and stops its parts, and can be invoked in process."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from types import ModuleType
from typing import Any, Self, TypeVar, overload

from dependency_injector.providers import Provider

from benzene import Clock, Context, Headers, PayloadError, Result, Scope, Serializer, Topic
from benzene.container.components import Component
from benzene.context import current_context
from benzene.dispatch.envelope import EnvelopeMapper, read_envelope, write_envelope
from benzene.dispatch.handlers import Endpoint
from benzene.dispatch.invoker import Invoker
from benzene.dispatch.local import LocalMapper, invoke_locally
from benzene.dispatch.mapping import PayloadMapper
from benzene.dispatch.pipeline import Step
from benzene.dispatch.runtime import Runtime
from benzene.dispatch.versions import Target
from benzene.formats import MediaFormats
from benzene.health import Health, HealthReport, RegisteredCheck
from benzene.logs import log
from benzene.outbound import OutboundRoutes
from benzene.topics import RESERVED_PREFIX, topic_matcher
from benzene_hosting.configuration import Configuration
from benzene_hosting.host.activation import Parts
from benzene_hosting.host.layers import layer_for, pipeline_of
from benzene_hosting.host.life_cycle import LifeCycle, quietly
from benzene_hosting.host.nesting import nest
from benzene_hosting.host.routing import Transport, transport_of
from benzene_hosting.host.settings import HostSettings, ServiceInfo
from benzene_hosting.parts import Backoff, CallerCheck, Flusher, Mount, Part, Sender, Stage
from benzene_hosting.parts.waiting import GuardedBackoff, GuardedClock

T = TypeVar("T")
P = TypeVar("P", bound=Part)


class Host:
    """Made by `HostBuilder.build`. `async with` starts it, and drains and stops it afterwards."""

    #: Its routes, and the handlers, middleware, checks, senders and background services that it calls.
    endpoints: Sequence[Endpoint]
    components: Sequence[Component]

    def __init__(
        self,
        runtime: Runtime,
        parts: Parts,
        config: Configuration,
        settings: HostSettings,
        service: ServiceInfo,
        serializer: Serializer,
        formats: MediaFormats,
        clock: Clock,
        backoff: Backoff,
        outbound: OutboundRoutes,
        health: Health,
        flushers: Sequence[Flusher],
    ) -> None:
        self.kind = parts.kind
        #: Whether it opens its own ports, which under `asgi_app` and `add_benzene` it does not.
        self.listens = parts.listens
        self.config = config
        self.settings = settings
        self.service = service
        self.serializer = serializer
        self.formats = formats
        #: The registered `Clock` and `Backoff`, wrapped so that the default takes over if one raises.
        self.clock = clock if type(clock) is Clock else GuardedClock(clock)
        self.backoff: Backoff = GuardedBackoff(backoff)
        self.names = runtime.names
        self.problem_writer = runtime.problem_writer
        self.container = runtime.container
        self.services = runtime.container.services
        self.targets = runtime.targets
        self.outbound = outbound
        self.health = health
        health.probes_show_data = CallerCheck not in self.services
        #: The mounts that it starts, and why each declared one is among them or not.
        self.mounts = parts.honoured
        self.mount_decisions = parts.mount_decisions
        self.flushers = sorted(flushers, key=lambda flusher: flusher.last)
        #: What is legal but probably unintended. They are logged at start.
        self.warnings: list[str] = []
        #: Set to ask `benzene run` to drain and exit.
        self.stopping = asyncio.Event()
        #: The parts that have died.
        self.crashes: list[str] = []
        self.started = False
        #: Each combination of mounts that a binding has asked for an invoker for.
        self.entry_points: dict[tuple[Mount, ...], None] = {}
        self.life_cycle = LifeCycle(self, self.container, parts, config, settings)
        self._runtime = runtime
        self._parts = parts
        self._stack: AsyncExitStack | None = None
        self._own_scope = self.container.scope()
        self._starting = asyncio.Lock()

    def find_parts(self, kind: type[P]) -> list[P]:
        """The parts of a kind that are in use, with their settings."""
        return [part for part in self._parts.in_use if isinstance(part, kind)]

    def middleware_of(self, owner: Mount | Sender | None = None) -> list[Any]:
        """A mount's or sender's own middleware, or else what `app.use` added. Features have their settings."""
        inbound = (layer for layer in self._parts.shared if not layer.stage.is_outbound)
        return [layer.source for layer in (inbound if owner is None else self._parts.layers[owner])]

    def expected_target(self, topic: Topic) -> Target | None:
        """For checks and schemas at start-up: what the `VersionSelector` chooses, or else the topic's own target."""
        with suppress(Exception):  # It may need a running invocation.
            if target := self.targets.select(topic, self._runtime.version_selector):
                return target
        return self.targets.get(topic)

    def invoker(
        self,
        *mounts: Mount,
        mapper: PayloadMapper | None = None,
        only: Sequence[str] | None = None,
        barred_hint: str | None = None,
        once_admitted: Any = None,
    ) -> Invoker:
        """What a binding runs messages with: the mounts' middleware and `handles`, then the application's.

        `only` narrows the reachable topics further, and `barred_hint` tells the log how to widen them.
        `once_admitted` is middleware of the binding's own, which runs first in `Stage.BEFORE_HANDLER`.
        """
        self.entry_points[mounts] = None
        layers = [layer_for(once_admitted, Stage.BEFORE_HANDLER, False)] if once_admitted else []
        layers += (layer for mount in mounts for layer in self._parts.layers[mount])
        layers += (layer for layer in self._parts.shared if not layer.stage.is_outbound)
        inside = pipeline_of(layer for layer in layers if not layer.stage.is_outside_scope)
        outside = pipeline_of(layer for layer in layers if layer.stage.is_outside_scope)
        lists = [*(mount.handles for mount in mounts), only]
        tests = [topic_matcher([*globs, f"{RESERVED_PREFIX}*"]) for globs in lists if globs is not None]
        reaches = (lambda topic: all(test(topic) for test in tests)) if tests else None
        mapper = mapper or PayloadMapper(self.serializer)
        return Invoker(self._runtime, mapper, inside, outside, reaches, barred_hint, mounts)

    def sending_step(self, sender: Sender, around: Callable[[Transport], Step]) -> Step:
        """For a part with a sender of its own: that sender's middleware, and then `around` its `send`."""
        return pipeline_of(self._parts.layers[sender]).around(around(transport_of(self._parts.sends[sender])))

    async def invoke(
        self, topic: str | Topic, message: Any = None, headers: Mapping[str, str] | None = None
    ) -> Result[Any]:
        """Run the pipeline in process. A message of the handler's own type reaches it untouched."""
        given = Headers.of(headers) if headers else Headers.lowered()
        return await self.run(Context(self.names.take_version(given, topic), message, given))

    async def run(self, context: Context) -> Result[Any]:
        """The explicit form of `invoke`, for a context of your own."""
        self._refuse_if_stopped()
        if (caller := current_context.get()) is not None:
            nest(context, caller)
        self.life_cycle.invoking += 1
        try:
            return await invoke_locally(self._local, context, self.life_cycle.streams)
        finally:
            self.life_cycle.invoking -= 1

    async def envelope(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Answer a request envelope with a response envelope."""
        self._refuse_if_stopped()
        try:
            context = read_envelope(request, self.names)
        except PayloadError as error:
            context = Context(Topic(""))
            context.invoker, context.result = self._enveloped, error.result
        else:
            self.life_cycle.invoking += 1
            try:
                await self._enveloped.invoke(context)
            finally:
                self.life_cycle.invoking -= 1
        return write_envelope(context)

    @overload
    async def get(self, key: Callable[..., T]) -> T: ...
    @overload
    async def get(self, key: Any) -> Any: ...
    async def get(self, key: Any) -> Any:
        """A service. A scoped one comes from a scope that lasts until the host stops."""
        return await self._own_scope.get(key)

    @overload
    def singleton(self, key: Callable[..., T]) -> T: ...
    @overload
    def singleton(self, key: Any) -> Any: ...
    def singleton(self, key: Any) -> Any:
        """`get` for code that cannot wait, such as `bind`. The service must have no async factory."""
        return self.container.get_now(self.container.graph.require(key))

    def scope(self) -> Scope:
        """A new scope, for `async with`."""
        return self.container.scope()

    def provider(self, key: Any) -> Provider[Any]:
        """A registration's dependency-injector provider, to call or to `override`."""
        provider: Provider[Any] = self.container.graph.node(key).provider
        return provider

    def wire(self, modules: Sequence[ModuleType | str]) -> None:
        """Make dependency-injector's `@inject` and `Provide[Key]` work in these modules."""
        from benzene.container.adoption import wire

        keys = (*self.services.entries, Context, Scope)
        wire(modules, {key: self.provider(key) for key in keys}, self.services.containers)

    def crashed(self, name: str) -> None:
        """Report that a part has died: liveness fails, and `benzene run` drains and exits with an error."""
        self.crashes.append(name)

        async def dead() -> HealthReport:
            return HealthReport("failed", {"stopped": list(self.crashes)})

        check = RegisteredCheck("benzene:host", dead, ("liveness", "readiness"), True, 1)
        self.health.checks[check.name] = check
        self.stopping.set()

    async def flush(self) -> None:
        """Send on what is buffered, such as telemetry."""
        for flusher in self.flushers:
            await quietly(flusher.flush)

    async def start(self) -> None:
        """Start in order, unless running. If a part fails to start, those before it are stopped."""
        async with self._starting:
            if self._stack is not None:
                return
            if self.life_cycle.drain_began is not None and any(m.runs_once for m in self.mounts):
                raise RuntimeError("This host's consumers have stopped. Build another.")
            if stale := ", ".join(sorted(map(str, self.container.stale))):
                raise RuntimeError(
                    f"This host has closed {stale}, which a replaced default or a part's `bind` was given and may "
                    "still hold. Build another host, or have the part ask for it in `start`."
                )
            self.health.draining = False
            stack = self._stack = AsyncExitStack()
            self.container.loop = asyncio.get_running_loop()
            stack.push_async_callback(self._close_scopes)
            try:
                await self.life_cycle.start(stack)
            except BaseException:
                self._stack = None
                await stack.aclose()
                raise
            self.started = True

    async def stop(self) -> None:
        """Drain the mounts, then stop background services, senders and singletons."""
        self.health.draining = True
        async with self._starting:
            if self._stack is not None:
                try:
                    await self._stack.aclose()
                finally:
                    self._stack, self.started = None, False

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:  # What `get` handed out commits only if the block ended well, and a failed commit is raised.
            await self._own_scope.__aexit__(kind, error, traceback)
        finally:
            await self.stop()

    @asynccontextmanager
    async def unstarted(self) -> AsyncIterator[Self]:
        """For a tool that only needs services: no part starts, and what `get` has built is closed afterwards."""
        if self._stack is not None:
            raise RuntimeError("The host is running.")
        self.container.loop = asyncio.get_running_loop()
        try:
            yield self
        finally:
            await self._close_scopes()

    async def _close_scopes(self) -> None:
        scope, self._own_scope = self._own_scope, self.container.scope()
        if error := await scope.close():
            log.error("A service did not close cleanly", exc_info=error)
        await self.container.stop()

    def _refuse_if_stopped(self) -> None:
        if self._stack is None:  # While it starts, background services may already invoke.
            raise RuntimeError("The host is not running. Use it inside `async with`.")

    @cached_property
    def _local(self) -> Invoker:
        return self.invoker(mapper=LocalMapper(self.serializer, self.formats))

    @cached_property
    def _enveloped(self) -> Invoker:
        return self.invoker(mapper=EnvelopeMapper(self.serializer, self.formats))
