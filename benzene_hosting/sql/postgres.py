"""Checks a PostgreSQL driver's own connection, whose COMMIT or `close()` may discard work and raise nothing."""

import asyncio
import inspect
import re
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

from benzene import Scope
from benzene.container.closing import Finaliser
from benzene_hosting.sql.loss import BROKEN, UNCOMMITTED, Checks, fail_if, is_commit, listeners_of

#: libpq's transaction statuses, which both versions of psycopg report.
IDLE, IN_TRANSACTION, IN_ERROR = 0, 2, 3
_ENDS = re.compile(r"(?:^|;)\s*(?:(commit|end|prepare\s+transaction)|rollback(?!\s+to))\b", re.I).search
_BEGINS = re.compile(r"\s*(?:begin|start\s+transaction)\b", re.I).match


def _ask_if_written(setting: Any) -> str:
    """A query that gives a row if the transaction has written. Redshift and CockroachDB lack the function."""
    lacks = setting("crdb_version") or setting("server_version").startswith(("8.", "9."))
    return f"SELECT 1 WHERE {'false' if lacks else 'txid_current_if_assigned() IS NOT NULL'}"


def guard_asyncpg(scope: Scope, connection: Any, close: object) -> Checks:
    from asyncpg import InFailedSQLTransactionError, InterfaceError  # type: ignore[import-untyped]

    logging, unsaved = ExitStack(), False

    def is_open() -> bool:
        with suppress(InterfaceError):  # It is back in its pool.
            return not connection.is_closed() and connection.is_in_transaction()
        return False

    def on_query(logged: Any) -> None:
        nonlocal unsaved
        if ending := _ENDS(logged.query):
            unsaved &= not ending[1] or logged.exception is not None
            logging.close()

    async def before() -> None:
        nonlocal unsaved
        await asyncio.sleep(0)  # Loggers are called on the loop's next turn.
        logging.close()
        fail_if(history.lost or history.refused, BROKEN)
        if is_open():
            query = _ask_if_written(lambda name: getattr(connection.get_settings(), name, None))
            try:
                unsaved = await connection.execute(query) == "SELECT 1"
            except InFailedSQLTransactionError:  # Nothing but a statement tells.
                raise RuntimeError(BROKEN) from None
            logging.enter_context(connection.query_logger(on_query))

    async def after() -> None:
        await asyncio.sleep(0)
        fail_if(unsaved and not is_open(), UNCOMMITTED)

    history = _History(is_open())
    with suppress(InterfaceError):
        logging.enter_context(connection.query_logger(history.on_query))
    scope.on_closed(logging.close)
    return before, after


class _History:
    """What a handler's statements on asyncpg tell of the commits among them."""

    #: A COMMIT has come after an error, and so rolled back more than the statement that failed.
    lost = False
    #: A COMMIT has raised an error, which the handler has not answered with another try or a ROLLBACK.
    refused = False
    _aborted = False

    def __init__(self, is_open: bool) -> None:
        #: The statements of the open transaction. The factory's may hold work already.
        self._count = 1 if is_open else None

    def on_query(self, logged: Any) -> None:
        error = logged.exception
        if self.refused and error is None and _ENDS(logged.query):
            self.refused = False
        if self._count is None:
            self._count = 0 if _BEGINS(logged.query) and error is None else None
        elif is_commit(logged.query):
            self.lost |= self._aborted and self._count > 1
            self.refused |= error is not None
            self._count, self._aborted = None, False
        elif error is None:
            self._count, self._aborted = None if _ENDS(logged.query) else self._count + 1, False
        else:
            self._count += 1
            # An error that the driver raises by itself, as for an argument's type, aborts nothing.
            self._aborted |= isinstance(error, TimeoutError | asyncio.CancelledError) or bool(
                getattr(error, "severity", None)
            )


def guard_psycopg(scope: object, connection: Any, close: Finaliser) -> Checks:
    """It has no callback for the end of a transaction, so this one connection's methods are wrapped."""
    aborted, probe = False, None
    discards = close.close == connection.close  # This one was looked up before it could be wrapped.
    autocommits = connection.autocommit and connection.info.transaction_status == IDLE

    def on_end(method: str) -> None:
        nonlocal aborted, discards
        aborted |= method == "commit" and connection.info.transaction_status == IN_ERROR
        if probe is not None:
            discards = method != "commit" and connection.info.transaction_status == IN_TRANSACTION
            listeners.discard(on_end)  # A pool may lend it again before `after` runs.

    def before() -> object:
        nonlocal probe
        fail_if(aborted or connection.info.transaction_status == IN_ERROR, BROKEN)
        # psycopg 3 leaves a `with` block quietly if the connection was lost. psycopg2 raises.
        fail_if(getattr(connection, "broken", False) and not autocommits, BROKEN)
        if connection.info.transaction_status != IN_TRANSACTION:
            listeners.discard(on_end)
            return None
        probe, query = connection.cursor(), _ask_if_written(connection.info.parameter_status)
        is_async = inspect.iscoroutinefunction(probe.fetchone)
        return probe.execute(query) if is_async else asyncio.to_thread(probe.execute, query)

    (listeners := listeners_of(connection)).add(on_end)
    if connection.cursor_factory:  # psycopg2 has none by default.
        connection.cursor_factory = _telling_cursor(connection.cursor_factory)
    with suppress(AttributeError):  # Those of psycopg2 are read-only.
        for method in ("commit", "rollback", "close"):
            setattr(connection, method, partial(_end, connection, method, listeners))
    return before, lambda: fail_if(discards and probe is not None and probe.rowcount == 1, UNCOMMITTED)


def _end(connection: Any, method: str, listeners: Any) -> Any:
    for listener in tuple(listeners):
        listener(method)
    return getattr(type(connection), method)(connection)


@cache
def _telling_cursor(cls: Any) -> Any:
    """A cursor class for which the text COMMIT after an error counts as `commit()`."""

    def execute(cursor: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
        if cursor.connection.info.transaction_status == IN_ERROR:
            text = query.as_string(cursor) if hasattr(query, "as_string") else query
            if is_commit(text.decode(errors="replace") if isinstance(text, bytes) else str(text)):
                for listener in tuple(listeners_of(cursor.connection)):
                    listener("commit")
        return cls.execute(cursor, query, *args, **kwargs)

    is_ours = cls.execute.__module__ == __name__
    return cls if is_ours else type(cls.__name__, (cls,), {"execute": execute})
