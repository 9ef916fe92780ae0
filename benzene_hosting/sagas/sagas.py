"""`Sagas[T]`, the service through which a handler starts, loads and completes sagas."""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, ClassVar, Generic, TypeVar
from uuid import UUID

from benzene import Clock, Scope
from benzene.container.hints import name_of
from benzene.container.threads import on_event_loop
from benzene.logs import log
from benzene_hosting.sagas.kind import Kind
from benzene_hosting.sagas.store import SagaStore
from benzene_hosting.sagas.tracker import Tracker

T = TypeVar("T")
R = TypeVar("R")
Key = str | int | UUID


class Started:
    """True if this call began the saga. The log warns of a handler that does not test it."""

    def __init__(self, began: bool, on_tested: Callable[[], object] = lambda: None) -> None:
        self._began, self._on_tested = began, on_tested

    def __bool__(self) -> bool:
        self._on_tested()
        return self._began

    def __repr__(self) -> str:
        return f"Started({self._began})"


class Sagas(Generic[T]):
    """The sagas whose state is a `T`. Each that it touches is locked until the commit, which saves any change."""

    how_to_register: ClassVar[str] = "Call add_sql_sagas(services, TheClass) in configure_services."

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        #: The keys whose `start` the handler has neither tested nor followed with a `load`.
        self._untested: set[str] = set()

    async def start(self, key: Key, state: T) -> Started:
        """Begin a saga, unless the key is running or was lately completed. Send its first commands only if true."""
        text, tracker = _as_text(key), self._tracker
        self._require_state(state)
        entry = await tracker.lock(text)
        if entry.completed_as is not None:
            raise tracker.renamed(text, "was completed", entry.completed_as)
        is_free = entry.state is None and entry.unread is None and (entry.forget_at or 0) <= self._now()
        if is_free:
            entry.state, entry.forget_at = state, None
        else:
            tracker.detach(text, state)
        self._untested.add(text)
        return Started(is_free, lambda: self._untested.discard(text))

    async def load(self, key: Key) -> T | None:
        """The state, to change in place. It is `None` if the saga has not started, or is complete."""
        self._untested.discard(text := _as_text(key))
        state: T | None = (await self._tracker.read(text)).state
        return state

    def replace(self, key: Key, state: T) -> None:
        """Give another object as the state of a saga that this scope has loaded, as a frozen model needs."""
        self._tracker.require_open()
        self._require_state(state)
        if (entry := self._tracker.entries.get(_as_text(key))) is None or entry.state is None:
            raise LookupError(f"The saga {self._tracker.kind.name} {key!r} is not loaded, or is not running.")
        entry.state = state

    async def complete(self, key: Key) -> bool:
        """End the saga and delete its state. It is false if the saga was not running."""
        self._tracker.require_open()
        # The decision rests on what was loaded. To read again would hide another message's change since.
        entry = self._tracker.entries.get(text := _as_text(key))
        if entry is None or entry.state is None or entry.undone:
            entry = await self._tracker.read(text)
        if entry.state is None:
            return False
        entry.state, entry.forget_at = None, self._now() + self._tracker.kind.keep
        return True

    def start_blocking(self, key: Key, state: T) -> Started:
        """`start` for a plain `def` handler, or any other code on a thread."""
        return self._wait_for(self.start(key, state))

    def load_blocking(self, key: Key) -> T | None:
        """`load` for code on a thread."""
        return self._wait_for(self.load(key))

    def complete_blocking(self, key: Key) -> bool:
        """`complete` for code on a thread."""
        return self._wait_for(self.complete(key))

    def _wait_for(self, call: Coroutine[Any, Any, R]) -> R:
        if on_event_loop():
            call.close()
            raise RuntimeError(
                "A blocking call would stop the event loop. Await start, load or complete here."
            )
        return self._tracker.scope.wait_for(call)

    def _now(self) -> float:
        return self._tracker.clock.now().timestamp()

    def _require_state(self, state: object) -> None:
        if not isinstance(state, cls := self._tracker.kind.cls):
            raise TypeError(f"The state of this saga is a {name_of(cls)}, not a {name_of(type(state))}.")


def sagas_factory(kind: Kind) -> Callable[..., AsyncIterator[Sagas[Any]]]:
    async def open_sagas(scope: Scope, store: SagaStore, clock: Clock) -> AsyncIterator[Sagas[Any]]:
        """It is built after the store's unit of work, and so closes just before that commits."""
        sagas = Sagas[Any](tracker := Tracker(kind, scope, store, clock))
        scope.on_closed(store.follow(tracker))
        try:
            yield sagas
            tracker.closed = True
            if changes := tracker.take():
                await store.save(changes)
        except BaseException:
            tracker.closed = True
            tracker.discard()
            raise
        if sagas._untested and not kind.warned:
            kind.warned = True
            log.warning(
                "A handler ignores what `start` returns, so a repeated message would repeat its first steps. "
                "Write `if await sagas.start(key, state):`",
                saga=kind.name,
            )

    return open_sagas


def _as_text(key: Key) -> str:
    if not isinstance(key, Key):
        raise TypeError(f"A saga's key is a str, an int or a UUID, not a {name_of(type(key))}.")
    return key if isinstance(key, str) else str(key)
