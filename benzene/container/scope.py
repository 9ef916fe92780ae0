"""A scope builds objects, shares the scoped ones, and closes what it built."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any, Protocol, TypeVar

from benzene.container.closing import Finaliser, closer_of, end_generator, finalise
from benzene.container.graph import Graph
from benzene.container.hints import class_of
from benzene.container.node import UNBUILT, Lifetime, Node
from benzene.container.shield import uninterrupted
from benzene.container.threads import Thread, on_event_loop
from benzene.errors import InvocationFailed
from benzene.scope import Scope

T = TypeVar("T")
#: The scope that is calling a user's own provider, which may in turn call a registration's.
calling_scope: ContextVar["ServiceScope | None"] = ContextVar("calling_scope", default=None)
_as_manager = contextmanager(lambda generator: generator)


class ClosingGuard(Protocol):
    """Register instances to check objects as they are closed, such as that a connection did commit."""

    def __call__(self, scope: "ServiceScope", value: Any, close: Finaliser, /) -> Iterable[Finaliser] | None:
        """The finalisers to run instead of `close` for `value`, the last one first; `None` to keep `close`."""


class ScopeFactory:
    """What all the scopes of a container share."""

    #: The host's event loop, while it runs.
    loop: asyncio.AbstractEventLoop | None = None

    def __init__(self, graph: Graph, guards: Sequence[ClosingGuard], close_timeout: float) -> None:
        self.graph = graph
        self.guards = guards
        self.close_timeout = close_timeout
        #: Instances and singletons by id, which no scope may close. They are held, so that no id is reused.
        self.shared = self._built_singletons()
        #: The latest object of each singleton that a user's provider keeps. No scope may close these either.
        self.borrowed: dict[Node, Any] = {}
        #: The task that is building each singleton.
        self.builders: dict[Node, asyncio.Task[Any] | None] = {}
        #: The scope of the singletons.
        self.root = ServiceScope(self)

    def _built_singletons(self) -> dict[int, Any]:
        return {id(node.value): node.value for node in self.graph.order if node.value is not UNBUILT}


class ServiceScope(Scope):
    __slots__ = ("_building", "_built", "_factory", "cache", "finalisers")

    thread: Thread | None

    def __init__(self, factory: ScopeFactory, context: Any = None) -> None:
        self._factory = factory
        #: The scoped objects.
        self.cache: dict[Node, Any] = {}
        #: The nodes that are being built, each with an event once a second task waits for it.
        self._building: dict[Node, asyncio.Event | None] = {}
        self.context = context
        #: The closable objects that some registration has given, by id, so that none is closed twice.
        self._built: dict[int, Any] = {}
        self.finalisers: list[Finaliser] = []
        self.thread = None
        self.closed = False

    def get(self, key: Any) -> Coroutine[Any, Any, Any]:
        graph = self._factory.graph
        return self.resolve(graph.nodes.get(key) or graph.node(key))

    def release_unused_thread(self) -> bool:
        """Before a long wait: give back a thread that nothing has run on, and say whether there was one."""
        if (thread := self.thread) is None or not thread.is_unused:
            return False
        self.thread = None
        thread.release()
        return True

    def node(self, key: Any) -> Node:
        return self._factory.graph.node(key)

    def child(self) -> "ServiceScope":
        return ServiceScope(self._factory)

    def on_closed(self, callback: Callable[[], object]) -> None:
        self.finalisers.insert(0, Finaliser(callback))

    def closes(self, value: Any) -> bool:
        return id(value) in self._built

    def disown(self, value: Any) -> None:
        """Leave it to someone else to close an object that this scope has built."""
        self.finalisers[:] = [f for f in self.finalisers if getattr(f.close, "__self__", None) is not value]

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        if (loop := self._factory.loop) is None:
            work.close()
            raise RuntimeError("The host is not running.")
        if self.thread is not None:
            return self.thread.wait_for(work, loop)
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.closed = True
        if self.finalisers or self.thread:
            await uninterrupted(self._close_after(error))

    async def _close_after(self, error: BaseException | None) -> None:
        if (problem := await self.close(None if error is None else InvocationFailed())) and error is None:
            raise problem

    async def resolve(self, node: Node) -> Any:
        cache = self.cache
        if self.closed:
            raise RuntimeError(f"{node} was asked for after its scope had closed.")
        if node in cache:
            return cache[node]
        if node.provider.last_overriding is not None:
            return await self._overridden(node)
        if not node.scoped:
            if node.value is not UNBUILT:
                return node.value
            if node is self._factory.graph.scope_node:
                return self
            if node.lifetime is Lifetime.SINGLETON:
                return await self._factory.root._build_once(node)
        elif self is self._factory.root:
            raise LookupError(f"{node} is scoped. Resolve it inside `async with scope.child() as child`.")
        if not node.plain or (node.threaded and self.thread):
            return await (self._build_once(node) if node.scoped else self._build(node))
        arguments = []
        for dependency in node.dependencies:
            value = dependency.value
            if value is UNBUILT or dependency.provider.last_overriding is not None:
                value = await self.resolve(dependency)
            arguments.append(value)
        if not node.scoped:
            return node.build(*arguments)
        if node in cache:  # Another task got here while this one waited.
            return cache[node]
        value = cache[node] = node.build(*arguments)
        return value

    def construct(self, node: Node, arguments: list[Any]) -> Any:
        """Build a plain node on the scope's thread, unless a call ahead of this one has."""
        if not node.scoped:
            return node.build(*arguments)
        cache = self.cache
        return cache[node] if node in cache else cache.setdefault(node, node.build(*arguments))

    async def _overridden(self, node: Node) -> Any:
        value = self._call_provider(node.provider.last_overriding)
        if inspect.iscoroutine(value) or asyncio.isfuture(value):
            value = await value
        return self.cache.setdefault(node, value) if node.scoped else value

    async def _build_once(self, node: Node) -> Any:
        building = self._building
        while node in building:
            done = building[node] = building[node] or asyncio.Event()
            await done.wait()
            if (value := self.cache.get(node, node.value)) is not UNBUILT:
                return value
        building[node] = None
        try:
            if node.scoped:
                return self.cache.setdefault(node, await self._build(node))
            return await self._build_singleton(node)
        finally:
            if (waited_for := building.pop(node)) is not None:
                waited_for.set()

    async def _build_singleton(self, node: Node) -> Any:
        factory = self._factory
        if self.closed and node in factory.borrowed:  # Another singleton needs it in order to close.
            return factory.borrowed[node]
        if on_event_loop():
            factory.builders[node] = asyncio.current_task()
        try:
            value = await self._build(node)
        finally:
            factory.builders.pop(node, None)
        if node.kept_elsewhere:
            factory.borrowed[node] = value
        else:
            node.value = factory.shared[id(value)] = value
        return value

    async def _build(self, node: Node) -> Any:
        arguments = []
        for dependency in () if node.foreign else node.dependencies:
            arguments.append(await self.resolve(dependency))
        if self.closed:
            raise RuntimeError(f"The scope closed before {node} was built.")
        if self.thread and node.threaded and not node.awaits and not node.foreign:
            if node.plain:
                return await self.thread.run(self.construct, node, arguments)
            value, pending = await self.thread.run(self._call, node, arguments, True)
        else:
            value, pending = self._call(node, arguments, False)
        if not pending:
            return value
        if not (enters := _enters_async(node, value)):
            enters = _enters_async(node, value := await value)
        finaliser: Finaliser | None
        if not enters:
            value, finaliser = self._take(node, value, arguments, False)
        elif type(value) is AsyncGeneratorType:
            finaliser = Finaliser(MethodType(end_generator, value), True)
            if (value := await anext(value, UNBUILT)) is UNBUILT:
                raise RuntimeError(f"The factory of {node} ended without yielding.")
        else:
            finaliser = Finaliser(value.__aexit__, True)
            value = await value.__aenter__()
        # A stray task outlived the invocation. Its object must not leak, nor fail the others.
        if self.closed:
            await finalise(
                [finaliser] if finaliser else [], None, InvocationFailed(), self._factory.close_timeout
            )
            raise RuntimeError(f"The scope closed while {node} was being built.")
        self._keep(node, value, finaliser)
        return value

    def _call(self, node: Node, arguments: list[Any], on_thread: bool) -> tuple[Any, bool]:
        """Build and record in one step, so that a cancellation cannot come between the two."""
        value = self._call_provider(node.provider) if node.foreign else node.build(*arguments)
        if _enters_async(node, value) or (inspect.isawaitable(value) and _is_pending(node, value, arguments)):
            return value, True
        value, finaliser = self._take(node, value, arguments, on_thread)
        self._keep(node, value, finaliser)
        return value, False

    def _call_provider(self, provider: Any) -> Any:
        token = calling_scope.set(self)
        try:
            return provider()
        finally:
            calling_scope.reset(token)

    def _take(
        self, node: Node, value: Any, arguments: list[Any], on_thread: bool
    ) -> tuple[Any, Finaliser | None]:
        """The service in what a provider gave, and how to close it if it is ours to close."""
        if isinstance(value, node.enters):
            manager: Any = _as_manager(value) if type(value) is GeneratorType else value
            return manager.__enter__(), Finaliser(manager.__exit__, True, on_thread)
        closer = None if node.foreign else closer_of(value.__class__)
        if closer is None or id(value) in self._factory.shared or id(value) in self._built:
            return value, None
        if any(value is each for each in (*arguments, *self._factory.borrowed.values())):
            return value, None
        return value, Finaliser(getattr(value, closer), False, on_thread)

    def _keep(self, node: Node, value: Any, finaliser: Finaliser | None) -> None:
        if finaliser is not None:
            finalisers = [finaliser]
            for guard in self._factory.guards:
                if (guarded := guard(self, value, finaliser)) is not None:
                    at = finalisers.index(finaliser)
                    finalisers[at : at + 1] = guarded
            self.finalisers += finalisers
        if finaliser is not None or (not node.kept_elsewhere and closer_of(value.__class__)):
            self._built[id(value)] = value

    def close(self, failure: InvocationFailed | None = None) -> Coroutine[Any, Any, BaseException | None]:
        """Close what was built, and give the first thing that went wrong. Callers shield it."""
        self.closed = True
        thread, self.thread = self.thread, None
        return finalise(self.finalisers, thread, failure, self._factory.close_timeout)


def _enters_async(node: Node, value: Any) -> bool:
    if type(value) is AsyncGeneratorType:
        return bool(node.enters)
    if not isinstance(value, node.enters):
        return False
    if not node.awaits and isinstance(value, AbstractContextManager):  # A manager may be both sync and async.
        return False
    return isinstance(value, AbstractAsyncContextManager)


def _is_pending(node: Node, value: Any, arguments: list[Any]) -> bool:
    """Whether an awaitable must be awaited to get the service, as from `lambda: connect()`, or is the service."""
    if node.foreign:
        return inspect.iscoroutine(value) or asyncio.isfuture(value)
    if isinstance(value, node.enters) or class_of(node.implementation):
        return False
    if asyncio.isfuture(value):
        return node.awaits
    return not any(value is argument for argument in arguments)
