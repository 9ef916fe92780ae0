"""Checks asyncpg's own connection."""

import asyncio
import re
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from benzene import Scope
from benzene_hosting.sql.loss import BROKEN, UNCOMMITTED, Checks, fail_if, is_commit, listeners_of
from benzene_hosting.sql.postgres import ENDS, ask_if_written

_BEGINS = re.compile(r"\s*(?:begin|start\s+transaction)\b", re.I).match
#: The methods whose statements reach no query logger.
_UNLOGGED = (
    "copy_from_query",
    "copy_from_table",
    "copy_records_to_table",
    "copy_to_table",
    "cursor",
    "prepare",
)


def guard_asyncpg(scope: Scope, connection: Any, close: object) -> Checks:
    from asyncpg import InFailedSQLTransactionError, InterfaceError  # type: ignore[import-untyped]

    logging, unsaved = ExitStack(), False

    def is_open() -> bool:
        with suppress(InterfaceError):  # It is back in its pool.
            return not connection.is_closed() and connection.is_in_transaction()
        return False

    def on_query(logged: Any) -> None:
        nonlocal unsaved
        if ending := ENDS(logged.query):
            unsaved &= not ending[1] or logged.exception is not None
            logging.close()

    async def before() -> None:
        nonlocal unsaved
        await asyncio.sleep(0)  # Loggers are called on the loop's next turn.
        logging.close()
        fail_if(history.lost or history.refused, BROKEN)
        if is_open():
            query = ask_if_written(lambda name: getattr(connection.get_settings(), name, None))
            try:
                unsaved = await connection.execute(query) == "SELECT 1"
            except InFailedSQLTransactionError:  # asyncpg shows an aborted transaction only by this error.
                raise RuntimeError(BROKEN) from None
            logging.enter_context(connection.query_logger(on_query))

    async def after() -> None:
        await asyncio.sleep(0)
        fail_if(unsaved and not is_open(), UNCOMMITTED)

    history = _History(is_open())
    with suppress(InterfaceError):
        logging.enter_context(connection.query_logger(history.on_query))
        history.follow(connection)
    scope.on_closed(logging.close)
    return before, after


class _History:
    """What a handler's statements on asyncpg tell of the commits among them."""

    #: A COMMIT has come after an error, and so rolled back more than the statement that failed.
    lost = False
    #: A COMMIT has raised an error, which the handler has not answered with another try or a ROLLBACK.
    refused = False
    #: There may have been statements that were not logged.
    has_gaps = False
    _aborted = False

    def __init__(self, is_open: bool) -> None:
        #: The statements of the open transaction. The factory's may hold work already.
        self._count = 1 if is_open else None

    def follow(self, connection: Any) -> None:
        from asyncpg.pool import PoolConnectionProxy  # type: ignore[import-untyped]

        # A pool lends a proxy, but `transaction()` commits on the connection behind it.
        if isinstance(connection, PoolConnectionProxy):
            connection = connection.__getattr__("execute").__self__
        connection.__class__ = _telling_class(type(connection))  # type: ignore[arg-type]
        self._listeners = listeners_of(connection)
        self._listeners.add(self)

    def on_silent_rollback(self) -> None:
        self.lost |= self.has_gaps or not self._aborted  # Otherwise `on_query` knows what was lost.

    def on_query(self, logged: Any) -> None:
        error = logged.exception
        if self.refused and error is None and (ending := ENDS(logged.query)):
            # A COMMIT outside a transaction is no second try.
            self.refused = bool(ending[1]) and self._count is None and not _BEGINS(logged.query)
        if self._count is None:
            if _BEGINS(logged.query) and error is None and not ENDS(logged.query):
                self._count = logged.query.rstrip("; \n").count(";")
        elif is_commit(logged.query):
            self.lost |= self._aborted and self._count > 1
            self.refused |= error is not None
            self._count, self._aborted = None, False
        elif error is None:
            self._count, self._aborted = None if ENDS(logged.query) else self._count + 1, False
        else:
            self._count += 1
            # An error that the driver raises by itself, as for an argument's type, aborts nothing.
            self._aborted |= isinstance(error, TimeoutError | asyncio.CancelledError) or bool(
                getattr(error, "severity", None)
            )


@cache
def _telling_class(cls: Any) -> Any:
    """A subclass that reports what the query logger misses. asyncpg's slots allow no wrapper on the object."""

    async def execute(connection: Any, query: str, *args: Any, **kwargs: Any) -> Any:
        status = await cls.execute(connection, query, *args, **kwargs)
        if status == "ROLLBACK" and is_commit(query):
            for history in listeners_of(connection):
                history.on_silent_rollback()
        return status

    def unlogged(name: str) -> Any:
        def call(connection: Any, *args: Any, **kwargs: Any) -> Any:
            for history in listeners_of(connection):
                history.has_gaps = True
            return getattr(cls, name)(connection, *args, **kwargs)

        return call

    methods = {"execute": execute} | {name: unlogged(name) for name in _UNLOGGED}
    is_ours = cls.__module__ == __name__
    return (
        cls if is_ours else type(cls.__name__, (cls,), {"__module__": __name__, "__slots__": (), **methods})
    )
