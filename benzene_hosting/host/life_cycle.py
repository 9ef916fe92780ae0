"""Binds a host's parts, starts them in order, and drains and stops them in reverse."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from benzene import Services, StartupError
from benzene.container import Container
from benzene.container.fit import verify_fit
from benzene.container.hints import class_of, name_of, underlying
from benzene.container.node import Lifetime, Node
from benzene.container.wrappers import is_async
from benzene.context import current_context
from benzene.errors import Problems
from benzene.logs import log
from benzene_hosting.configuration import Configuration
from benzene_hosting.host.activation import Parts
from benzene_hosting.host.background import BackgroundService
from benzene_hosting.host.inner_mounts import InnerMount
from benzene_hosting.host.records import RegisteredPart
from benzene_hosting.host.settings import HostSettings
from benzene_hosting.parts import Mount, Part, Sender, StartupCheck

Stop = Callable[..., Awaitable[None]]


class LifeCycle:
    def __init__(
        self, host: Any, container: Container, parts: Parts, config: Configuration, settings: HostSettings
    ) -> None:
        #: How many in-process invocations are running.
        self.invoking = 0
        #: The invocations of in-process streams that are still open.
        self.streams: set[asyncio.Future[None]] = set()
        #: When the drain began, once it has.
        self.drain_began: float | None = None
        self._host = host
        self._container = container
        self._parts = parts
        self._config = config
        self._settings = settings
        #: For each part that is bound: what gives its `start` and its `stop`, with their services filled in.
        self._calls: dict[Part, tuple[Node, Node]] = {}
        self._registered = dict.fromkeys(each.key for each in container.services.instances(RegisteredPart))

    def bind(self) -> None:
        """Bind every part, and run the start-up checks. What they find joins the other problems."""
        container, gather = self._container, self._parts.gaps.gather
        for key in self._registered:
            with gather():
                if (node := container.graph.require(key)).lifetime is not Lifetime.SINGLETON:
                    raise StartupError(
                        f"{node} starts and stops with the host. Register it with add_singleton."
                    )
                if not container.must_wait(node):
                    self._adopt(key, container.build_now(node))
        for part in self._parts.in_use:
            with gather():
                self._bind(part)
        for check in container.services.instances(StartupCheck):
            with gather():
                check.run(self._host)

    def describe(self) -> None:
        """In place of `bind`: have registered parts name their SDK clients. A factory might connect, so none runs."""
        for key in self._registered:
            with suppress(Exception):  # `bind` reports a faulty part.
                node = self._container.graph.require(key)
                if node.given or (class_of(node.implementation) and not node.dependencies):
                    self._container.build_now(node).configure(self._parts.app)
        for check in self._container.services.instances(StartupCheck):
            if check.describes:
                with suppress(StartupError):
                    check.run(self._host)

    def _bind(self, part: Part) -> None:
        graph, problems, nodes = self._container.graph, Problems(), []
        for method, fixed, must_be_async in (
            (part.bind, 1, False),
            (part.start, 1, True),
            (part.stop, int(isinstance(part, Mount)), True),
        ):
            with problems.gather():
                self._check_shape(method, fixed, must_be_async)
                nodes.append(graph.link(Node.function(method, Lifetime.SINGLETON, method, fixed)))
        problems.check()
        bind, start, stop = nodes
        self._calls[part] = start, stop
        self._container.get_now(bind)(self._host)

    def _check_shape(self, method: Callable[..., Any], fixed: int, must_be_async: bool) -> None:
        parameters = inspect.signature(method).parameters.values()
        first = [each.annotation for each in parameters if each.kind < each.KEYWORD_ONLY][:fixed]
        # A service among the fixed parameters would be given the host, or the grace period.
        # The base class is asked, because `Gaps` would take a counted miss for a service that the part needs.
        services = self._container.services
        is_service = any(
            each is not type(self._host) and Services.__contains__(services, each) for each in first
        )
        if len(first) < fixed or is_service:
            raise StartupError(f"{name_of(method)} lacks its first parameter. See Part.{method.__name__}.")
        if is_async(method) != must_be_async:
            raise StartupError(
                f"{name_of(method)} must be {'`async def`' if must_be_async else 'a plain `def`'}."
            )

    def _adopt(self, key: type, part: Any) -> None:
        """Give a part that the container has built its settings, and the life cycle of any other."""
        verify_fit(underlying(key), part)
        self._container.root.disown(part)  # Its `stop` closes it.
        if part in self._calls or part in self._parts.in_use:
            return
        self._config.fill(part, part.section)
        if not part.enabled:
            raise StartupError(
                f"{part!r} is the registered {name_of(key)}, but {part.section}:enabled is false."
            )
        part.require_installed(part.extra, *part.needs)
        try:
            part.configure(self._parts.app)
        except RuntimeError as error:
            raise StartupError(
                f"{part!r} comes from the container, so its `configure` can register nothing. Give it as store=."
            ) from error
        self._bind(part)

    async def start(self, stack: AsyncExitStack) -> None:
        """Start each thing, and put what stops it on the stack."""
        self.drain_began = None
        parts = await self._supporting_parts()
        for warning in dict.fromkeys(self._host.warnings):  # Binding those parts may have added some.
            log.warning(warning)
        for part in parts:
            stack.push_async_callback(quietly, await self._start(part))
        await self._container.start()
        last: dict[Mount, Stop] = {}
        stack.push_async_callback(self._drain, last)
        background = self._container.services.instances(BackgroundService)
        for service in sorted(background, key=lambda each: not each.stops_last):
            running = service.running(self._container.root, self._settings.grace_period, self._host.crashed)
            await stack.enter_async_context(running)
        first: dict[Mount, Stop] = {}
        stack.push_async_callback(self._drain, first)
        for outer in self._parts.honoured:
            for mount in (*self._inner_mounts(outer), outer):
                stop = await self._start(mount)
                (last if outer.stops_last else first)[mount] = stop

    def _inner_mounts(self, outer: Mount) -> list[Mount]:
        return [part for part in self._parts.in_use if isinstance(part, InnerMount) and outer in part.outer]

    async def _supporting_parts(self) -> list[Part]:
        """Stores and features, and then the senders, whose sends may pass through them."""
        parts = [await self._registered_part(key) for key in self._registered]
        parts += (part for part in self._parts.in_use if not isinstance(part, Mount))
        return sorted(
            dict.fromkeys(parts), key=lambda part: (not part.starts_first, isinstance(part, Sender))
        )

    async def _registered_part(self, key: type) -> Part:
        """Get and bind a part that the container builds. Like any singleton, it is new after a restart."""
        part: Part = await self._container.root.get(key)
        # A part from an async factory reads its settings only now, so earlier warnings called them unknown.
        outdated = set(self._config.warnings(self._parts.sections))
        self._adopt(key, part)
        kept = [each for each in self._host.warnings if each not in outdated]
        self._host.warnings = [*kept, *self._config.warnings(self._parts.sections)]
        return part

    async def _start(self, part: Part) -> Stop:
        """Start a part, and return what stops it."""
        start, stop = self._calls[part]
        stopping: Stop = await self._container.root.resolve(stop)
        await (await self._container.root.resolve(start))(self._host)
        return stopping

    async def _drain(self, mounts: dict[Mount, Stop]) -> None:
        grace = self._settings.grace_period
        if self.drain_began is None:
            self.drain_began = time.monotonic()
        else:
            grace = max(grace - (time.monotonic() - self.drain_began), min(grace, 1))
        await self._stop_mounts(mounts, grace)
        ends = time.monotonic() + grace
        while self.invoking > (current_context.get() is not None) and time.monotonic() < ends:
            await asyncio.sleep(0.01)
        if streams := list(self.streams):
            for stream in streams:
                stream.cancel()
            await asyncio.wait(streams, timeout=self._settings.close_timeout + 1)

    async def _stop_mounts(self, mounts: dict[Mount, Stop], grace: float) -> None:
        """Work that ignores its cancellation must not keep senders from flushing and singletons from closing."""
        stopping = {asyncio.ensure_future(quietly(stop, grace)): mount for mount, stop in mounts.items()}
        if stopping:
            _, stuck = await asyncio.wait(stopping, timeout=grace + self._settings.close_timeout + 2)
            for task in stuck:
                log.error("A mount did not stop in time", mount=repr(stopping[task]))
                task.cancel()


async def quietly(work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
    """One part's trouble at shutdown must not keep the others from closing."""
    try:
        await work(*arguments)
    except Exception as error:
        log.error("A part of the host failed to stop or flush", exc_info=error)
