"""Remembers the sagas that a scope has read, and works out what to save at each commit."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from benzene import Clock, Scope
from benzene_hosting.host.nesting import waiting_scopes
from benzene_hosting.sagas.errors import SagaConflict, SagaStateError
from benzene_hosting.sagas.format import fingerprint
from benzene_hosting.sagas.kind import Kind
from benzene_hosting.sagas.store import SagaChange, SagaStore, StoredSaga

#: By the id of the scope, and the kind.
_open: "WeakValueDictionary[tuple[int, str], Tracker]" = WeakValueDictionary()


class Entry:
    """One key, as the scope sees it."""

    def __init__(self, stored: StoredSaga | None) -> None:
        self.revision = stored.revision if stored else 0
        self.forget_at = stored.forget_at if stored else None
        #: A `start` that finds the saga running has no need to read its state, which may be a newer release's.
        self.unread = stored if stored and stored.state is not None else None
        self.state: Any = None
        #: The kind, which nothing registers, under which this absent key was lately completed.
        self.completed_as: str | None = None
        #: It had changes when the handler rolled back.
        self.undone = False
        self.saved = self.snapshot()

    def snapshot(self) -> object:
        return fingerprint(self.state), self.forget_at

    @property
    def changed(self) -> bool:
        return self.snapshot() != self.saved


class Tracker:
    def __init__(self, kind: Kind, scope: Scope, store: SagaStore, clock: Clock) -> None:
        self.kind, self.scope, self.clock, self._store = kind, scope, clock, store
        self.entries: dict[str, Entry] = {}
        self.closed = False
        #: The keys that the current transaction has locked.
        self._locked: set[str] = set()
        #: Objects that the handler has, but that are not their saga's state: key, object and fingerprint.
        self._detached: list[tuple[str, Any, object]] = []
        self._turn = asyncio.Lock()
        _open[id(scope), kind.name] = self

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"Sagas[{self.kind.name}] was used after its scope had closed.")

    async def lock(self, key: str) -> Entry:
        async with self._turn:  # A handler may gather its calls.
            self.require_open()
            if key not in self._locked:
                self._refuse_if_caller_holds(key)
                entry = Entry(stored := await self._store.lock(self.kind.name, key))
                if stored is None:
                    entry.completed_as = await self._under_former_name(key)
                self.require_open()
                self._refresh(key, entry)
                self._locked.add(key)
            return self.entries[key]

    async def read(self, key: str) -> Entry:
        entry = await self.lock(key)
        if entry.unread is not None:
            entry.state, entry.unread = self.kind.from_stored(entry.unread), None
            entry.saved = entry.snapshot()
        return entry

    def detach(self, key: str, state: Any) -> None:
        """From now on, a change to this object fails the commit, because nothing would save it."""
        if state is not None:
            self._detached.append((key, state, fingerprint(state)))

    def _refresh(self, key: str, fresh: Entry) -> None:
        """The key was unlocked for a while if the handler has committed or rolled back since it read it."""
        if (known := self.entries.get(key)) is not None:
            if known.revision == fresh.revision and not known.undone:
                return
            if known.changed and not known.undone:
                raise SagaConflict(f"Another message has changed the saga {self.kind.name} {key!r}.")
            self.detach(key, known.state)
        self.entries[key] = fresh

    async def _under_former_name(self, key: str) -> str | None:
        """Raises if the key is running under a kind that nothing registers. Gives one under which it is completed."""
        others = [each for each in await self._store.with_key(key) if each.kind not in self.kind.registered]
        if running := [each.kind for each in others if each.state is not None]:
            raise self.renamed(key, "is running", running[0])
        now = self.clock.now().timestamp()
        return next((each.kind for each in others if (each.forget_at or 0) > now), None)

    def renamed(self, key: str, how: str, name: str) -> SagaStateError:
        return SagaStateError(
            f"The saga {self.kind.name} {key!r} is absent, but that key {how} as {name}, which nothing here "
            f"registers. If the class was renamed, give add_sql_sagas name={name!r}. If that kind is retired, "
            "delete its rows. If it is another service's, give each service its own table."
        )

    def _refuse_if_caller_holds(self, key: str) -> None:
        for scope in waiting_scopes():
            if (caller := _open.get((id(scope), self.kind.name))) and key in caller._locked:
                raise RuntimeError(
                    f"The saga {self.kind.name} {key!r} is locked by the caller that waits for this in-process "
                    "send. Route the topic with outbox=True."
                )

    def take(self) -> list[SagaChange]:
        self._locked.clear()
        self._refuse_lost_changes()
        now = self.clock.now().timestamp()
        unsaved = self.snapshot()
        changes = [self._change(key, self.entries[key], now) for key in unsaved]
        for saga, _ in changes:
            entry = self.entries[saga.key]
            entry.revision, entry.saved = saga.revision, unsaved[saga.key]
        return changes

    def roll_back(self, lost: Sequence[SagaChange]) -> None:
        self._locked.clear()
        keys = {saga.key for saga, _ in lost if saga.kind == self.kind.name}
        for key, entry in self.entries.items():
            entry.undone |= key in keys or entry.changed

    def snapshot(self) -> dict[str, object]:
        """Of each entry that has changed."""
        return {key: now for key, entry in self.entries.items() if (now := entry.snapshot()) != entry.saved}

    def discard(self) -> None:
        self.entries.clear()
        self._detached.clear()
        self._locked.clear()

    def _change(self, key: str, entry: Entry, now: float) -> SagaChange:
        kind, revision = self.kind, secrets.randbits(62) + 1
        text = None if entry.state is None else kind.to_text(key, entry.state)
        saga = StoredSaga(kind.name, key, kind.version, revision, text, now, entry.forget_at)
        return SagaChange(saga, entry.revision)

    def _refuse_lost_changes(self) -> None:
        for key, entry in self.entries.items():
            if entry.undone:  # To save it would part it from the sends and the rows that were rolled back.
                raise RuntimeError(
                    f"The saga {self.kind.name} {key!r} had changes when the transaction was rolled back. "
                    "Load it again after the rollback, which discards them."
                )
        for key, state, before in self._detached:
            if fingerprint(state) != before and all(
                each.state is not state for each in self.entries.values()
            ):
                raise SagaConflict(
                    f"An object that is not the state of the saga {self.kind.name} {key!r} was changed: one "
                    "that `start` did not use, or that a later `load` replaced. Change what `load` last gave."
                )
