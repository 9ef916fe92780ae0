"""The container: a verified graph, the singletons that are built from it, and the way to new scopes."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from dependency_injector import providers

from benzene.container.graph import Fallback, Graph, closure
from benzene.container.node import UNBUILT, Lifetime, Node
from benzene.container.providers import Registered
from benzene.container.scope import ClosingGuard, ScopeFactory, ServiceScope, calling_scope
from benzene.container.services import Services
from benzene.container.threads import Threads, on_event_loop
from benzene.errors import StartupError
from benzene.logs import log


class Container(ScopeFactory):
    def __init__(
        self,
        services: Services,
        roots: Iterable[Any],
        *,
        fallback: Fallback,
        current_scope: Callable[[], Any],
        close_timeout: float,
        threads: Threads,
    ) -> None:
        """`roots` are the keys in use. `current_scope` gives the scope that a provider's call is made in."""
        self.services = services
        self.threads = threads
        self._current_scope = current_scope
        #: The singletons that start-up code may have kept a reference to, and that `stop` closes.
        self._kept: set[Node] = set()
        #: Those of `_kept` that `stop` has closed, so that their holders now have a closed object.
        self.stale: set[Node] = set()
        services.add_instance(Container, self)
        graph = Graph(services, roots, fallback, self._connect_provider)
        super().__init__(graph, services.instances(ClosingGuard), close_timeout)

    def scope(self) -> ServiceScope:
        return ServiceScope(self)

    async def start(self) -> None:
        """Build the singletons that are in use."""
        for node in list(self.graph.order):
            if node.lifetime is Lifetime.SINGLETON and not node.lazy and node in self.graph.in_use:
                await self.root.resolve(node)

    async def stop(self) -> None:
        """Close the singletons, and be ready to start again."""
        root, order = self.root, self.graph.order
        # A Resource may have been started by another of the user's providers, so each is shut down.
        foreign = list(providers.traverse(*(node.provider for node in order if node.foreign)))
        for provider in foreign:
            if isinstance(provider, providers.Resource) and provider.initialized:
                root.on_closed(provider.shutdown)
        if error := await root.close():
            log.error("A service did not close cleanly", exc_info=error)
        self.threads.close()
        self.loop, self.stale = None, set(self._kept)
        self.root = ServiceScope(self)
        for node in order:
            node.forget()
        self.shared, self.borrowed = self._built_singletons(), {}
        for provider in foreign:
            if isinstance(provider, providers.BaseSingleton) and _ends_with_host(provider):
                provider.reset()

    def get_now(self, node: Node) -> Any:
        """A singleton for the caller to keep. It survives `stop`, unless `stop` closes it or a dependency."""
        value, needed = self.build_now(node), closure([node])
        closed = {each for each in needed if self._closes(each)}
        if self.loop is None:
            self._kept |= {
                each for each in closed if not each.foreign or _uses(each.provider, providers.Resource)
            }
        for each in needed:
            each.pinned |= not closed or closed.isdisjoint(closure([each]))
        return value

    def _closes(self, node: Node) -> bool:
        return _ends_with_host(node.provider) if node.foreign else self.root.closes(node.value)

    def build_now(self, node: Node) -> Any:
        """A singleton, before there is an event loop to wait on. Raises `StartupError` if it cannot be built."""
        needed = closure([node])
        if problems := [problem for each in needed for problem in each.problems]:
            raise StartupError(*problems)
        if any(each.scoped for each in needed) or self.must_wait(node):
            raise _needed_at_once(node)
        return _begin(self.root, node, may_wait=False)

    def must_wait(self, node: Node, scope: ServiceScope | None = None) -> bool:
        """Whether something that is still to be built for a node is async, or belongs on the scope's thread."""
        scope = scope or self.root

        def unbuilt(each: Node) -> bool:
            return each.value is UNBUILT and each not in scope.cache

        needed = filter(unbuilt, closure([node], unbuilt))
        return any(each.awaits or (each.threaded and scope.thread) for each in needed)

    def claim_thread(self, node: Node) -> None:
        """For plain `def` code: have what it needs built and closed on the thread that it runs on."""
        for needed in closure([node], lambda each: each.lifetime is not Lifetime.SINGLETON):
            needed.threaded = needed.leading is None and needed.lifetime is not Lifetime.SINGLETON

    def _connect_provider(self, node: Node) -> None:
        if not node.foreign:
            node.provider.supply = partial(self._supply, node)

    def _supply(self, node: Node) -> Any:
        """Answer a provider's call: with the object, or on the event loop with an awaitable if it must wait."""
        if node.value is not UNBUILT:
            return node.value
        current = calling_scope.get() or self._current_scope()
        # A singleton that is first built inside an invocation must not be handed that invocation's objects.
        for_singleton = self.builders and on_event_loop() and asyncio.current_task() in self.builders.values()
        scope = (
            self.root if current is None or for_singleton or node.lifetime is Lifetime.SINGLETON else current
        )
        if self.loop is not None and self.loop.is_running() and not on_event_loop():
            self.claim_thread(node)
            return scope.wait_for(scope.resolve(node))
        if self.must_wait(node, scope):
            return scope.resolve(node)
        return _begin(scope, node, may_wait=on_event_loop())


def _begin(scope: ServiceScope, node: Node, *, may_wait: bool) -> Any:
    """The object, built at once. A factory whose signature hides that it is async leaves a task instead."""
    building = scope.resolve(node)
    try:
        waited = building.send(None)
    except StopIteration as built:
        return built.value
    if not may_wait:
        building.close()
        raise _needed_at_once(node)
    if waited is not None:
        waited._asyncio_future_blocking = False  # What a task does to a future that is yielded to it.
    return asyncio.create_task(_resume(building, waited))


async def _resume(building: Coroutine[Any, Any, Any], waited: asyncio.Future[Any] | None) -> Any:
    if waited is not None:
        with suppress(Exception, asyncio.CancelledError):  # `building` reads the outcome for itself.
            await waited
    return await asyncio.create_task(building)


def _needed_at_once(node: Node) -> StartupError:
    return StartupError(f"{node} is needed during start-up: make it a singleton with no async factory.")


def _ends_with_host(provider: Any) -> bool:
    """Whether what a user's provider gives may hold something that the host closes."""
    return _uses(provider, providers.Resource, Registered)


def _uses(provider: Any, *kinds: type) -> bool:
    return any(isinstance(each, kinds) for each in providers.traverse(provider))
