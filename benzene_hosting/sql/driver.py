"""Makes what a handler does on the PostgreSQL driver's own connection part of SQLAlchemy's transaction."""

from typing import Any

from sqlalchemy.engine import Connection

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
    if connection.dialect.name == "postgresql" and is_guarded(connection):
        if not connection.in_transaction():
            connection.begin()
            let_begin_once(connection)  # The handler may expect to be the one that begins.
        begin_on_driver(connection)
        _note_unseen_work(connection)
        if connection.dialect.driver == "asyncpg":
            _hear_notifications(connection.connection.driver_connection, watch(connection))


def _note_unseen_work(connection: Connection) -> None:
    """The driver's statements raise no SQLAlchemy event, so count them as one that may have written."""
    watch(connection).unreported.add("COPY")


def _hear_notifications(driver: Any, transaction: Transaction) -> None:
    def on_query(logged: Any) -> None:
        transaction.wrote |= transaction.outcome != "committed" and bool(NOTIFIES(logged.query))

    if (context := current_context.get()) is not None:
        driver.add_query_logger(on_query)
        context.scope.on_closed(lambda: driver.remove_query_logger(on_query))
