"""One invocation's hold on a key, inside a transaction that its handler may itself commit or roll back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from benzene import Context, Result, Scope
from benzene.logs import log
from benzene.timers import TimeLimit
from benzene_hosting.host.nesting import waiting_scopes
from benzene_hosting.idempotency.claim import NOT_RECORDED, TAKEN_OVER
from benzene_hosting.idempotency.sql.table import Rows
from benzene_hosting.idempotency.store import Swap
from benzene_hosting.sql.blocks import let_begin_once
from benzene_hosting.sql.database import run_in
from benzene_hosting.sql.sessions import count_changes
from benzene_hosting.sql.transactions import before_commit, is_open, waits_for_caller, watch

#: How long it waits for the row of a duplicate that has taken over, whose process may be frozen.
_LOCK_TIMEOUT = 5
_SERIALIZATION_FAILURE = "40001"
#: By connection or session, the claims that have no result yet.
_unfinished: dict[object, "Hold"] = {}


class Hold:
    #: Its key, its record and its lease.
    _claim: tuple[str, bytes, float]
    #: The handler has committed the claim.
    _is_committed = False

    def __init__(
        self,
        context: Context,
        work: AsyncConnection | AsyncSession,
        rows: Rows,
        running: dict[str, object],
        swap_alone: Swap,
    ) -> None:
        """`swap_alone` commits by itself.

        On SQLite, `running` maps each key that this process holds to its connection or session, or to a record
        that is yet to be written.
        """
        self._context, self._work, self._rows = context, work, rows
        self._running, self._swap_alone = running, swap_alone
        self._unit = work.sync_session if isinstance(work, AsyncSession) else work.sync_connection

    async def open(self) -> None:
        """A session waits for its connection here, as the handler would have."""
        is_unused = not self._work.in_transaction()
        self._had_begun = await run_in(self._work, is_open)
        if is_unused:  # The handler may expect to be the one that begins.
            self._context.scope.on_closed(let_begin_once(self._unit))
        self._context.scope.on_closed(self._forget)

    async def swap(self, key: str, expected: bytes, record: bytes | None, seconds: float) -> bytes | None:
        if record == expected:
            return await run_in(self._work, _apart, self._take, key, expected, seconds)
        if record is not None and ((caller := await self._writing_caller()) or await self._has_ended()):
            self._forget()
            self._context.on_completed(
                partial(self._complete_later, caller, (key, expected, record, seconds))
            )
            return None
        held = await run_in(self._work, self._rows.swap, key, expected, record, seconds)
        if record is None or held is None:
            self._forget()
        return held

    def _take(self, connection: sa.Connection, key: str, record: bytes, seconds: float) -> bytes | None:
        if connection.dialect.name == "postgresql":
            held = self._take_on_postgresql(connection, key, record, seconds)
        else:
            held = self._take_on_sqlite(connection, key, record, seconds)
        if held is None:
            self._claim, _unfinished[self._unit] = (key, record, seconds), self
        return held

    def _take_on_postgresql(self, connection: sa.Connection, *claim: Any) -> bytes | None:
        try:
            return self._rows.claim(connection, *claim)
        except sa.exc.DBAPIError as error:
            if self._had_begun or getattr(error.orig, "sqlstate", None) != _SERIALIZATION_FAILURE:
                raise
        # The record is newer than this transaction's snapshot, and nothing else has used the transaction.
        connection.exec_driver_sql("ROLLBACK AND CHAIN")
        return self._rows.claim(connection, *claim)

    def _take_on_sqlite(
        self, connection: sa.Connection, key: str, record: bytes, seconds: float
    ) -> bytes | None:
        """A write takes the only lock, and would stop all other handlers. So the row waits for the commit."""
        if isinstance(holder := self._running.setdefault(key, self._unit), bytes):
            return holder
        if holder is not self._unit or self._unit in _unfinished:
            return self._rows.read(connection, key) or b""
        self._context.scope.on_closed(partial(self._running.pop, key, None))
        if self._had_begun:  # A transaction that has read fails if it must then wait to write.
            return self._rows.swap(connection, key, record, record, seconds)
        return self._rows.read(connection, key)

    def before_commit(self, connection: sa.Connection) -> None:
        """If the handler commits before it has a result, commit the claim too. The claim then lasts for its lease."""
        key, record, lease = self._claim
        with TimeLimit(_LOCK_TIMEOUT):
            if self._rows.swap(connection, key, record, record, lease) is not None:
                raise RuntimeError(TAKEN_OVER)
        self._is_committed = True

    async def _has_ended(self) -> bool:
        """Whether the handler has left nothing to commit. Its factory may then refuse a write, or not commit it."""
        if not self._work.in_transaction():
            return True
        if not self._is_committed or (isinstance(self._unit, Session) and count_changes(self._unit)):
            return False
        return not (await run_in(self._work, watch)).wrote

    async def _writing_caller(self) -> Scope | None:
        """If a caller of this in-process send has SQLite's only write lock: the scope that must close first."""
        waiting = waiting_scopes(self._context)
        outermost = next((scope for scope in waiting if scope and not scope.closed), None)
        return (
            outermost
            if outermost is not None and await run_in(self._work, waits_for_caller, waiting)
            else None
        )

    async def _complete_later(
        self, caller: Scope | None, swap: tuple[str, bytes, bytes, float], result: Result[Any] | None
    ) -> None:
        """For a result that has no work left to commit with."""
        key, _, record, _ = swap

        async def write() -> None:
            try:
                with TimeLimit(_LOCK_TIMEOUT):
                    await self._swap_alone(*swap)
            except Exception as error:
                log.error(NOT_RECORDED, exc_info=error)
            finally:
                if self._running.get(key) is record:
                    del self._running[key]

        if result is None or not result.is_successful:
            return
        if caller is None or caller.closed:
            return await write()
        self._running[key] = record
        caller.on_closed(write)

    def _forget(self) -> None:
        if _unfinished.get(self._unit) is self:
            del _unfinished[self._unit]


def _apart(connection: sa.Connection, take: Callable[..., bytes | None], *claim: Any) -> bytes | None:
    """A claim is not among the handler's changes, whose loss fails an invocation."""
    transaction = watch(connection)
    wrote = transaction.wrote
    held = take(connection, *claim)
    transaction.wrote = wrote
    return held


@sa.event.listens_for(sa.Engine, "commit")
def _on_commit(connection: sa.Connection) -> None:
    if hold := _unfinished.get(connection):
        with before_commit(connection):
            hold.before_commit(connection)


@sa.event.listens_for(Session, "before_commit")
def _on_session_commit(session: Session) -> None:
    if (hold := _unfinished.get(session)) and not session.in_nested_transaction():
        hold.before_commit(session.connection())
