"""Locks and saves sagas in the transaction of a scope's connection or session."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

from benzene_hosting.sagas.errors import SagaConflict, SagaStateError
from benzene_hosting.sagas.sql.table import Statements, statements
from benzene_hosting.sagas.store import SagaChange, SagaChanges, SagaStore, StoredSaga
from benzene_hosting.sql.database import digest_of, run_in
from benzene_hosting.sql.transactions import Transaction, before_commit, watch

FORMAT = 1
#: PostgreSQL's codes for a lock's timeout, a deadlock and a failure to serialize, and SQLite's for its one lock.
_CONFLICTS = {"55P03", "40P01", "40001", "SQLITE_BUSY", "SQLITE_BUSY_SNAPSHOT"}
_SWAP_LOCK_TIMEOUT = sa.text(
    "SELECT current_setting('lock_timeout'), set_config('lock_timeout', :value, true)"
)


class SqlSagaStore(SagaStore):
    def __init__(
        self, work: AsyncConnection | AsyncSession, table: sa.Table, lock_timeout: float = 5
    ) -> None:
        self._work, self._table, self._lock_timeout = work, table, lock_timeout
        #: Kinds and keys: those that this transaction has locked, and those that only its placeholder holds.
        self._locked: set[tuple[str, str]] = set()
        self._placeholders: set[tuple[str, str]] = set()
        self._followed: list[SagaChanges] = []
        #: The unsaved changes at each open savepoint.
        self._savepoints: list[list[object]] = []
        self._changed_in_lost_savepoint = False
        #: The last commit and its changes. SQLAlchemy has no event for how a connection's commit has ended.
        self._last_commit: tuple[Transaction, Sequence[SagaChange]] | None = None
        self._connections: list[sa.Connection] = []
        self._listeners: list[tuple[Any, str, Callable[..., None]]] = []

    async def lock(self, kind: str, key: str) -> StoredSaga | None:
        return await run_in(self._work, self._lock, kind, key)

    async def save(self, changes: Sequence[SagaChange]) -> None:
        await run_in(self._work, self._save, changes)

    async def forget(self, now: float, limit: int) -> int:
        values = {"now": now, "limit": limit}
        deleted = await run_in(self._work, lambda each: each.execute(self._sql(each).forget, values))
        return int(deleted.rowcount)

    async def kinds(self) -> Sequence[str]:
        """One step through the index for each kind, where DISTINCT would read all of it."""
        found = [""]
        while kind := await run_in(
            self._work, lambda c: c.scalar(self._sql(c).next_kind, {"after": found[-1]})
        ):
            found.append(kind)
        return found[1:]

    async def with_key(self, key: str) -> Sequence[StoredSaga]:
        values = {"key_digest": digest_of(key)}
        rows = await run_in(self._work, lambda each: each.execute(self._sql(each).with_key, values).all())
        return [_from_row(row) for row in rows]

    async def page(self, kind: str, *, after: str | None = None, limit: int = 100) -> Sequence[StoredSaga]:
        values = {"kind": kind, "after": "" if after is None else digest_of(after), "limit": max(limit, 0)}
        rows = await run_in(self._work, lambda each: each.execute(self._sql(each).page, values).all())
        return [_from_row(row) for row in rows]

    def follow(self, changes: SagaChanges) -> Callable[[], None]:
        self._followed.append(changes)
        return self._stop_following

    def _sql(self, connection: sa.Connection) -> Statements:
        return statements(self._table, connection.dialect.name)

    def _lock(self, connection: sa.Connection, kind: str, key: str) -> StoredSaga | None:
        """Only a row can be locked, so an absent key gets a placeholder: a saga that is already forgotten."""
        self._watch(connection)
        self._check_last_commit()
        sql, placeholder = self._sql(connection), _to_row(StoredSaga(kind, key, 0, 0, None, 0, 0))
        with self._short_wait(connection, kind, key):
            is_new = connection.execute(sql.lock, placeholder).all()
        self._locked.add((kind, key))
        if is_new:
            self._placeholders.add((kind, key))
            return None
        saga = _from_row(connection.execute(sql.read, placeholder).one())
        return saga if saga.revision else None

    @contextmanager
    def _short_wait(self, connection: sa.Connection, kind: str, key: str) -> Iterator[None]:
        """Limit the wait for a lock, whose holder may be frozen. On SQLite the connection's `timeout` does so."""
        limit = {"value": f"{max(round(self._lock_timeout * 1000), 1)}ms"}
        before = connection.dialect.name == "postgresql" and connection.scalar(_SWAP_LOCK_TIMEOUT, limit)
        try:
            yield
        except sa.exc.DBAPIError as error:
            if _CONFLICTS & {getattr(error.orig, name, None) for name in ("sqlstate", "sqlite_errorname")}:
                raise SagaConflict(f"The saga {kind} {key!r} could not be locked: {error.orig}") from None
            raise
        if before:
            connection.execute(_SWAP_LOCK_TIMEOUT, {"value": before})

    def _save(self, connection: sa.Connection, changes: Sequence[SagaChange]) -> None:
        for saga, replaces in changes:
            if (saga.kind, saga.key) not in self._locked:  # The handler has committed or rolled back.
                self._lock(connection, saga.kind, saga.key)
            if not connection.execute(
                self._sql(connection).save, _to_row(saga) | {"replaces": replaces}
            ).all():
                raise SagaConflict(f"Another message has changed the saga {saga.kind} {saga.key!r}.")
            self._placeholders.discard((saga.kind, saga.key))

    def _watch(self, connection: sa.Connection) -> None:
        if connection in self._connections:
            return
        if not self._connections and isinstance(self._work, AsyncSession):
            self._listen(self._work.sync_session, "after_begin", self._on_session_begin)
        self._connections.append(connection)
        self._listen(connection, "commit", self._on_commit)
        self._listen(connection, "rollback", lambda _: self._roll_back(()))
        self._listen(connection, "savepoint", lambda *_: self._savepoints.append(self._unsaved()))
        self._listen(connection, "release_savepoint", lambda *_: self._leave_savepoint())
        self._listen(connection, "rollback_savepoint", self._on_rollback_to_savepoint)

    def _listen(self, target: Any, event: str, listener: Callable[..., Any]) -> None:
        sa.event.listen(target, event, listener, insert=True)  # The outbox must take its locks last.
        self._listeners.append((target, event, listener))

    def _stop_following(self) -> None:
        """A factory may give the connection or session out again."""
        self._followed.clear()
        while self._listeners:
            sa.event.remove(*self._listeners.pop())

    def _on_session_begin(self, session: object, transaction: object, connection: sa.Connection) -> None:
        """A session takes another connection for each transaction, and one for each of its engines."""
        if connection.engine is self._connections[0].engine:
            self._watch(connection)

    def _on_commit(self, connection: sa.Connection) -> None:
        """The handler's own commit must not save its sends without the state that goes with them."""
        changes: list[SagaChange] = []
        self._check_last_commit()
        try:
            with before_commit(connection):
                if self._changed_in_lost_savepoint:
                    raise RuntimeError(
                        "A saga was changed inside a savepoint that was rolled back, which cannot undo the "
                        "change. Change it before or after the savepoint."
                    )
                for each in self._followed:
                    changes += each.take()
                self._save(connection, changes)
                if unused := [
                    {"kind": kind, "key_digest": digest_of(key)} for kind, key in self._placeholders
                ]:
                    connection.execute(self._sql(connection).remove_placeholder, unused)
        except BaseException:
            self._roll_back(changes)
            raise
        self._end_transaction()
        self._last_commit = (watch(connection), changes) if changes else None

    def _check_last_commit(self) -> None:
        last, self._last_commit = self._last_commit, None
        if last is not None and last[0].outcome == "rolled back":
            self._roll_back(last[1])

    def _roll_back(self, lost: Sequence[SagaChange]) -> None:
        self._end_transaction()
        for each in self._followed:
            each.roll_back(lost)

    def _end_transaction(self) -> None:
        self._locked, self._placeholders, self._savepoints = set(), set(), []
        self._changed_in_lost_savepoint = False

    def _on_rollback_to_savepoint(self, *_: object) -> None:
        self._locked.clear()  # Locks that were taken inside the savepoint are released.
        self._changed_in_lost_savepoint |= self._leave_savepoint() != self._unsaved()

    def _leave_savepoint(self) -> list[object]:
        """The unsaved changes when the savepoint began. One from before the first lock has no entry, and had none."""
        return self._savepoints.pop() if self._savepoints else []

    def _unsaved(self) -> list[object]:
        return [snapshot for each in self._followed if (snapshot := each.snapshot())]


def _to_row(saga: StoredSaga) -> dict[str, Any]:
    escaped = json.dumps(saga.key)[1:-1]
    return saga._asdict() | {"key": escaped, "key_digest": digest_of(saga.key), "format": FORMAT}


def _from_row(row: Any) -> StoredSaga:
    key = json.loads(f'"{row.key}"')
    if row.format != FORMAT:
        raise SagaStateError(f"The saga {row.kind} {key!r} has format {row.format}, from a newer release.")
    return StoredSaga(row.kind, key, row.version, row.revision, row.state, row.saved_at, row.forget_at)
