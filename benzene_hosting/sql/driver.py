"""Makes what a handler does on the PostgreSQL driver's own connection part of SQLAlchemy's transaction."""

from functools import cache
from typing import Any

from sqlalchemy.engine import Connection
from sqlalchemy.util import greenlet_spawn

from benzene import Scope
from benzene.context import current_context
from benzene_hosting.sql.blocks import let_begin_once
from benzene_hosting.sql.postgres import NOTIFIES
from benzene_hosting.sql.transactions import Transaction, is_guarded, is_open, latest_transaction, watch


def begin_on_driver(connection: Connection) -> None:
    """SQLAlchemy sends asyncpg's BEGIN with its first statement. Until then the driver's own would commit."""
    if connection.dialect.driver == "asyncpg" and not is_open(connection):
        connection.exec_driver_sql("SHOW server_version")  # After a SELECT, SET TRANSACTION would be refused.


def join_driver(connection: Connection) -> None:
    """psycopg begins by itself. SQLAlchemy would not commit that transaction, and the pool would roll it back."""
    if connection.in_transaction() or not connection.dialect.driver.startswith("psycopg"):
        return
    if (latest := latest_transaction(connection)) is None or not latest.is_guarded:
        return
    if not (connection.closed or connection.invalidated) and is_open(connection):
        connection.begin()
        _note_unseen_work(connection)


def before_driver_work(connection: Connection) -> None:
    if connection.dialect.name != "postgresql" or (context := current_context.get()) is None:
        return
    if connection.dialect.driver == "asyncpg":  # Guarded or not: the pool may lend the same driver to both.
        context.items[_JoinsAtCopy, connection.connection.driver_connection] = connection
    if not is_guarded(connection):
        return
    if not connection.in_transaction():
        connection.begin()
        let_begin_once(connection)  # The handler may expect to be the one that begins.
    begin_on_driver(connection)
    _note_unseen_work(connection)
    if connection.dialect.driver == "asyncpg":
        driver: Any = connection.connection.driver_connection
        _hear_notifications(driver, watch(connection), context.scope)
        if not isinstance(driver, _JoinsAtCopy):  # Its slots leave no room for a wrapper on the object.
            driver.__class__ = _joining_class(driver.__class__)


def _note_unseen_work(connection: Connection) -> None:
    """The driver's statements raise no SQLAlchemy event, so count them as one that may have written."""
    watch(connection).unreported.add("COPY")


def _hear_notifications(driver: Any, transaction: Transaction, scope: Scope) -> None:
    def on_query(logged: Any) -> None:
        transaction.wrote |= transaction.outcome != "committed" and bool(NOTIFIES(logged.query))

    driver.add_query_logger(on_query)
    scope.on_closed(lambda: driver.remove_query_logger(on_query))


class _JoinsAtCopy:
    """For an asyncpg connection that a handler keeps past its own commit, where a COPY would commit by itself."""

    __slots__ = ()

    async def copy_records_to_table(self, *args: Any, **kwargs: Any) -> Any:
        await _rejoin(self)
        return await super().copy_records_to_table(*args, **kwargs)  # type: ignore[misc]

    async def copy_to_table(self, *args: Any, **kwargs: Any) -> Any:
        await _rejoin(self)
        return await super().copy_to_table(*args, **kwargs)  # type: ignore[misc]


@cache
def _joining_class(cls: type) -> type:
    return type(cls.__name__, (_JoinsAtCopy, cls), {"__slots__": ()})


async def _rejoin(driver: Any) -> None:
    context = current_context.get()
    connection = context.items.get((_JoinsAtCopy, driver)) if context else None
    if connection is None or not is_guarded(connection):
        return
    if connection.closed:
        raise RuntimeError(
            "This driver's connection is back in the pool, as it is after a session's commit or rollback, so the "
            "COPY would not be part of the transaction. Take it again with get_raw_connection()."
        )
    if not driver.is_in_transaction():
        await greenlet_spawn(before_driver_work, connection)
