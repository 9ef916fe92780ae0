"""Follows SQLAlchemy's transactions through its events, and refuses a COMMIT that would not save their work.

After an error PostgreSQL answers COMMIT with a rollback, and after some errors SQLite has rolled back already.
Neither raises. The listeners hear every engine, but follow only connections that begin inside an invocation
or are given to `watch`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

from sqlalchemy import event
from sqlalchemy.engine import Connection, Dialect, Engine, ExceptionContext
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import SingletonThreadPool, StaticPool

from benzene.context import current_context
from benzene_hosting.host.nesting import waiting_scopes
from benzene_hosting.sql.loss import BROKEN, COMMENTS, fail_if, is_commit, report_loss
from benzene_hosting.sql.pools import split_by_depth
from benzene_hosting.sql.postgres import HIDES_WRITES, IDLE, IN_ERROR, NOTIFIES, ask_after

#: A write, behind any comments, or in a WITH clause.
is_write = re.compile(
    rf"{COMMENTS}(?:with\b.*?[()]\s*)?(?:insert|update|delete|merge|replace|truncate)\s",
    re.I | re.S,
).match


@dataclass(slots=True)
class Transaction:
    """Holds no connection, scope or exception, any of which would keep its key in `_transactions` alive."""

    #: The id of the scope that it belongs to.
    owner: int = 0
    #: Its connection or session is a service, so the scope checks that it commits.
    is_guarded: bool = False
    outcome: Literal["open", "committed", "rolled back"] = "open"
    #: It has changed rows, which a rollback would lose.
    wrote: bool = False
    #: What `wrote` was at each savepoint that is still open.
    savepoints: tuple[bool, ...] = ()
    #: The driver has raised an error, after which PostgreSQL may have aborted it.
    erred: bool = False
    #: It may hold work: a statement has left the driver's transaction open, or several have failed.
    began: bool = False
    #: The database has ended it at an error: SQLite at some, and PostgreSQL at that of the text COMMIT.
    undone: bool = False
    #: `with connection:` has closed it with changes.
    dropped: bool = False
    #: Its statements that report no changed rows, until one does.
    unreported: set[str] = field(default_factory=set)
    #: Its invocation has succeeded, so a rollback is not the handler's choice.
    closing: bool = False


#: The latest transaction of each connection that is followed.
_transactions: WeakKeyDictionary[Connection, Transaction] = WeakKeyDictionary()
#: For each SQLite engine, the transaction that last had its only write lock.
_writers: WeakKeyDictionary[Dialect, Transaction] = WeakKeyDictionary()


def watch(connection: Connection) -> Transaction:
    """Follow a connection from here on, and return its latest transaction."""
    if (transaction := _transactions.get(connection)) is None:
        split_by_depth(connection.engine)
        transaction = _transactions[connection] = Transaction()
    return transaction


def latest_transaction(connection: Connection) -> Transaction | None:
    """`None` if the connection is not followed."""
    return _transactions.get(connection)


def is_guarded(connection: Connection) -> bool:
    """Whether the current invocation's scope checks that it commits. A singleton's is not checked."""
    transaction, context = _transactions.get(connection), current_context.get()
    return bool(transaction and context and transaction.is_guarded and transaction.owner == id(context.scope))


def require_transaction(connection: Connection) -> None:
    if _autocommits(connection):
        raise RuntimeError(
            "A unit of work needs a transaction, but this connection commits each statement by itself. "
            'Remove isolation_level="AUTOCOMMIT" from its engine.'
        )


def begin_writing(connection: Connection) -> None:
    """Take SQLite's write lock before reading what is to be changed. sqlite3 itself begins at the first write."""
    if _is_sqlite(connection) and not is_open(connection):
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def on_leaving_connection(connection: Connection) -> None:
    if (transaction := _transactions.get(connection)) is not None:
        transaction.dropped |= transaction.wrote and transaction.outcome == "open"


@contextmanager
def before_commit(connection: Connection) -> Iterator[None]:
    """For a `commit` listener that may raise. SQLAlchemy would then pool the connection with no rollback."""
    try:
        yield
    except BaseException:
        _roll_back(connection)
        raise


def _roll_back(connection: Connection) -> None:
    _on_rollback(connection)
    if not connection.invalidated:
        connection.connection.rollback()


@event.listens_for(Engine, "begin")
def _on_begin(connection: Connection) -> None:
    if (previous := _transactions.get(connection)) is not None:
        _transactions[connection] = Transaction(previous.owner, previous.is_guarded)
    elif (context := current_context.get()) is not None:
        watch(connection).owner = id(context.scope)


@event.listens_for(Engine, "savepoint")
def _on_savepoint(connection: Connection, name: str | None) -> None:
    if (transaction := _transactions.get(connection)) is None:
        return
    transaction.savepoints += (transaction.wrote,)
    # sqlite3 begins at the first write. A savepoint before that would commit its rows on being released.
    if _is_sqlite(connection) and not is_open(connection) and not _autocommits(connection):
        if waits_for_caller(connection, waiting_scopes()):
            connection.exec_driver_sql("BEGIN")
        else:  # A transaction that has read fails at once if it must then wait to write.
            begin_writing(connection)
            _writers[connection.dialect] = transaction


@event.listens_for(Engine, "release_savepoint")
def _on_release(connection: Connection, *_: object) -> None:
    if (transaction := _transactions.get(connection)) is not None:
        transaction.savepoints = transaction.savepoints[:-1]


@event.listens_for(Engine, "rollback_savepoint")
def _on_rollback_to(connection: Connection, *_: object) -> None:
    if (transaction := _transactions.get(connection)) is not None and transaction.savepoints:
        transaction.wrote = transaction.savepoints[-1]
        _on_release(connection)


@event.listens_for(Engine, "before_cursor_execute")
def _before_statement(connection: Connection, cursor: object, statement: str, *_: object) -> None:
    transaction = _transactions.get(connection)
    if transaction is not None and not transaction.began:
        transaction.began = is_open(connection)  # By work on the driver's own connection, say.
    if transaction is not None and is_commit(statement):
        fail_if(transaction.undone or _is_aborted(connection, transaction), BROKEN)
    if (waiting := waiting_scopes()) and waits_for_caller(connection, waiting) and is_write(statement):
        raise RuntimeError(
            "SQLite has one writer at a time, and the caller that waits for this in-process send has written "
            "already. Send before writing, or route the topic with outbox=True."
        )


def waits_for_caller(connection: Connection, waiting: Sequence[object]) -> bool:
    """Whether one of the waiting scopes has SQLite's write lock, on another connection."""
    writer = _writers.get(connection.dialect)
    if writer is None or writer is _transactions.get(connection) or writer.owner not in map(id, waiting):
        return False
    return writer.began and writer.outcome == "open" and not has_one_connection(connection.engine)


def has_one_connection(engine: Engine) -> bool:
    return isinstance(engine.pool, StaticPool | SingletonThreadPool)


@event.listens_for(Engine, "after_cursor_execute")
def _after_statement(connection: Connection, cursor: Any, statement: str, *_: object) -> None:
    if (transaction := _transactions.get(connection)) is None:
        return
    transaction.began = is_open(connection)
    if not transaction.began:
        transaction.wrote &= transaction.undone
    elif transaction.wrote:
        return
    elif not is_write(statement):
        transaction.unreported.add(statement)
    elif _is_sqlite(connection):
        _writers[connection.dialect] = transaction
        # With RETURNING, rows are counted only as they are fetched.
        transaction.wrote = cursor.rowcount != 0 or cursor.description is not None
    else:
        transaction.wrote = cursor.rowcount != 0 and not _autocommits(connection)


@event.listens_for(Engine, "handle_error")
def _on_error(context: ExceptionContext) -> None:
    connection = context.connection
    if connection is None or not connection.in_transaction():
        return
    if (transaction := _transactions.get(connection)) is None:
        return
    is_sqlite, execution = _is_sqlite(connection), context.execution_context
    if not is_sqlite and (transaction.erred or (execution is not None and execution.executemany)):
        transaction.began = True
    transaction.erred |= isinstance(context.sqlalchemy_exception, DBAPIError)
    began = transaction.began and not (context.is_disconnect or connection.invalidated)
    if transaction.outcome == "committed":  # It is the COMMIT that has failed.
        transaction.outcome = "rolled back"
        if began and is_sqlite:  # It stays open, and would go back to the pool for the next user to commit.
            connection.connection.rollback()
    elif began and (is_sqlite or is_commit(context.statement or "")):
        transaction.undone |= not is_open(connection)


@event.listens_for(Engine, "commit")
def _on_commit(connection: Connection) -> None:
    if (transaction := _transactions.get(connection)) is None:
        return
    try:
        if not (transaction.undone or _is_aborted(connection, transaction)):
            transaction.outcome = "committed"
            return
    except DBAPIError:
        transaction.outcome, transaction.wrote = "rolled back", True
        raise
    transaction.wrote = True  # In case the factory swallows the error.
    _roll_back(connection)
    report_loss(transaction.owner)


@event.listens_for(Engine, "rollback")
def _on_rollback(connection: Connection) -> None:
    if (transaction := _transactions.get(connection)) is not None:
        transaction.outcome = "rolled back"
        if transaction.closing and not transaction.wrote:
            transaction.wrote = _has_written(connection, transaction.unreported)


def _has_written(connection: Connection, statements: set[str]) -> bool:
    """Only PostgreSQL knows what a function did. Plain reads need no query."""
    if connection.dialect.name != "postgresql":
        return False
    if any(map(NOTIFIES, statements)):
        return True
    if not any(map(HIDES_WRITES, statements)):
        return False
    with suppress(Exception):  # The rollback must go ahead.
        (cursor := connection.connection.cursor()).execute(ask_after(statements))
        return cursor.fetchone() is not None
    return False


def _is_aborted(connection: Connection, transaction: Transaction) -> bool:
    """Whether PostgreSQL has discarded work. An error on the driver's own connection raises no event, so ask."""
    if connection.dialect.name != "postgresql" or connection.invalidated:  # SQLAlchemy refuses the latter.
        return False
    # Skip the query if the first statement failed, so nothing is lost, or if no scope owns the transaction.
    if not (transaction.began if transaction.erred else transaction.owner) or not is_open(connection):
        return False
    if connection.dialect.driver.startswith("psycopg"):
        return bool(_driver(connection).info.transaction_status == IN_ERROR)
    if connection.dialect.driver == "asyncpg" and _asyncpg_answers(connection):
        return False
    try:
        connection.exec_driver_sql("SELECT 1")
    except DBAPIError as error:
        if error.connection_invalidated:  # The connection is lost, which is none of the handler's doing.
            raise
        return True
    return False


def _asyncpg_answers(connection: Connection) -> bool:
    """Ask the driver itself, at half the cost. After a failure the caller asks through SQLAlchemy, for the cause."""
    adapter: Any = connection.connection.dbapi_connection
    try:
        adapter.run_async(lambda driver: driver.execute("SELECT 1"))
    except Exception:
        return False
    except BaseException:
        connection.invalidate()  # As SQLAlchemy does when a statement is cancelled.
        raise
    return True


def is_open(connection: Connection) -> bool:
    """Whether the driver has begun a transaction, or cannot say."""
    if _is_sqlite(connection):
        return bool(_driver(connection).in_transaction)
    if (driver := connection.dialect.driver) == "asyncpg":
        return bool(_driver(connection).is_in_transaction())
    return not driver.startswith("psycopg") or _driver(connection).info.transaction_status != IDLE


def _autocommits(connection: Connection) -> bool:
    if _is_sqlite(connection):  # With no isolation level, the application may still issue BEGIN itself.
        driver = _driver(connection)
        return driver.isolation_level is None and not driver.in_transaction
    setting = getattr(connection.connection.dbapi_connection, "autocommit", None)
    return setting is True or connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT"


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.driver in ("aiosqlite", "pysqlite")


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection
