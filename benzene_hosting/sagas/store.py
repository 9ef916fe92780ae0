"""Where sagas are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class StoredSaga(NamedTuple):
    kind: str
    key: str
    #: The version of the application's model.
    version: int
    #: A new random number above 0 at each save, so that a saga which starts anew cannot repeat one.
    revision: int
    #: JSON, which a store need not read. A completed saga has none.
    state: str | None
    #: Unix times, by the `Clock`. Only a completed saga has the second, when its key becomes free.
    saved_at: float
    forget_at: float | None


class SagaChange(NamedTuple):
    saga: StoredSaga
    #: The revision that was read, or 0 if the key was absent.
    replaces: int


class SagaChanges(Protocol):
    """What a scope has done to its sagas of one kind, and has yet to save."""

    def take(self) -> Sequence[SagaChange]:
        """Call it just before a commit, and save what it gives."""

    def roll_back(self, lost: Sequence[SagaChange]) -> None:
        """Call it at a rollback, and after a commit that failed, with whatever was taken for that."""

    def snapshot(self) -> object:
        """Equal to an earlier one unless something has changed since, and false if there is nothing to save."""


class SagaStore(ABC):
    """Scoped. It works in the scope's transaction."""

    @abstractmethod
    async def lock(self, kind: str, key: str) -> StoredSaga | None:
        """Lock the key, even if it is absent, until the transaction ends. After a long wait, raise `SagaConflict`."""

    @abstractmethod
    async def save(self, changes: Sequence[SagaChange]) -> None:
        """Raise `SagaConflict` if a stored revision is not the one that its change `replaces`."""

    @abstractmethod
    async def forget(self, now: float, limit: int) -> int:
        """Delete up to `limit` completed sagas whose `forget_at` has come, and say how many."""

    @abstractmethod
    async def kinds(self) -> Sequence[str]:
        """The kinds that have a running saga."""

    @abstractmethod
    async def with_key(self, key: str) -> Sequence[StoredSaga]:
        """The sagas of every kind that have this key, whether running or completed, unlocked."""

    @abstractmethod
    async def page(self, kind: str, *, after: str | None = None, limit: int = 100) -> Sequence[StoredSaga]:
        """Running sagas, unlocked, in an order of the store's own. `after` is the last key of the page before."""

    def follow(self, changes: SagaChanges) -> Callable[[], None]:
        """Override it if handlers can commit or roll back for themselves. It returns how to stop following."""
        return lambda: None
