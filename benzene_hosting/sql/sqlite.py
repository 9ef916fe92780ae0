"""Notices when work on a plain `sqlite3` or `aiosqlite` connection is not saved.

SQLite rolls back by itself after some errors: a full disk, `ON CONFLICT ROLLBACK`, a trigger's
`RAISE(ROLLBACK)`. The next write then begins another transaction, and `commit()` raises nothing. Nor does
`close()`, which discards what was not committed.
"""

import asyncio
import inspect
import re
from contextlib import suppress
from typing import Any

from benzene_hosting.sql.loss import BROKEN, COMMENTS, UNCOMMITTED, Checks, fail_if, listeners_of

_ENDS = re.compile(rf"{COMMENTS}(?:(commit|end|release)|rollback)\b", re.I | re.S).match


def guard_sqlite(scope: object, connection: Any, close: object) -> Checks | None:
    """aiosqlite sets the callback after the handler's first statement, before which there is no work to lose."""
    checks = listeners_of(connection)

    def trace(statement: str) -> None:
        for each in tuple(checks):
            each.on_statement(statement)

    async def start_tracing() -> None:
        with _if_usable():
            await connection.set_trace_callback(trace)

    with _if_usable():
        checks.add(check := _Check(connection))
        if inspect.iscoroutinefunction(connection.set_trace_callback):
            check.tracing = asyncio.get_running_loop().create_task(start_tracing())
        else:
            connection.set_trace_callback(trace)
        return check.before, check.after
    return None


def _if_usable() -> suppress:
    """A connection may be closed, not yet open, or another thread's."""
    from sqlite3 import ProgrammingError

    return suppress(ProgrammingError, ValueError, RuntimeError)


class _Check:
    #: The loop holds a task only weakly.
    tracing: object = None
    #: The last statement should have left its transaction open.
    _expected = False
    _undone = False
    #: When closing began it had changed rows, and nothing has committed them since.
    _uncommitted = False

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        #: The connection's count of changed rows when its transaction began.
        self._changes = connection.total_changes

    def on_statement(self, statement: str) -> None:
        is_open, ending = self._connection.in_transaction, _ENDS(statement)
        self._undone |= self._expected and not is_open
        self._expected = is_open and not ending
        if not is_open:
            self._changes = self._connection.total_changes
        if ending and ending[1]:
            self._uncommitted = False

    def before(self) -> None:
        fail_if(self._undone or (self._expected and not self._is_open()), BROKEN)
        self._uncommitted = self._has_changes()

    def after(self) -> None:
        fail_if(self._uncommitted and not self._has_changes(), UNCOMMITTED)

    def _has_changes(self) -> bool:
        return self._is_open() and self._connection.total_changes != self._changes

    def _is_open(self) -> bool:
        with _if_usable():
            return bool(self._connection.in_transaction)
        return False
