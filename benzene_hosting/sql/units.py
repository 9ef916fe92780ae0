"""Checks a scope's SQLAlchemy connection or session just before its factory closes it, and just after."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy.engine import Connection
from sqlalchemy.orm import Session

from benzene import Scope
from benzene_hosting.sql.blocks import is_in_block, on_ending, on_leaving_block, on_taking_driver
from benzene_hosting.sql.driver import before_driver_work, join_driver
from benzene_hosting.sql.loss import BROKEN, DROPPED, UNCOMMITTED, Checks, fail_if
from benzene_hosting.sql.sessions import (
    count_changes,
    follow,
    follow_async_blocks,
    has_dropped_work,
    is_broken,
)
from benzene_hosting.sql.transactions import Transaction, on_leaving_connection, watch


def guard_unit(scope: Scope, value: Any, close: object) -> Checks | None:
    if hasattr(value, "sync_session"):
        follow_async_blocks()
    if hasattr(value, "run_sync"):
        on_taking_driver(before_driver_work)
    value = getattr(value, "sync_session", None) or getattr(value, "sync_connection", value)
    if isinstance(value, Connection):
        return _guard_connection(value, id(scope))
    return _guard_session(value, scope) if isinstance(value, Session) else None


def _guard_connection(connection: Connection, owner: int) -> Checks:
    on_leaving_block(Connection, on_leaving_connection)
    on_ending("commit", join_driver)
    on_ending("rollback", join_driver)
    transaction = watch(connection)
    transaction.owner, transaction.is_guarded = owner, True
    still_open = []  # An earlier rollback was the handler's own choice.

    def before() -> None:
        fail_if(watch(connection).dropped, DROPPED)
        join_driver(connection)
        if (transaction := connection.get_transaction()) is not None:
            fail_if(not transaction.is_active, BROKEN)
            watch(connection).closing = True
            still_open.append(watch(connection))

    return before, lambda: fail_if(_lost(still_open), UNCOMMITTED)


def _guard_session(session: Session, scope: Scope) -> Checks:
    notes = follow(session, id(scope))
    notes.is_guarded = True
    for each in notes.transactions:
        each.is_guarded = True
    scope.on_closed(notes.forget_blocks)  # A factory may give the session out again.
    if is_in_block(session):
        _keep_rows(session, scope)

    def before() -> None:
        fail_if(is_broken(session), BROKEN)
        fail_if(has_dropped_work(session), DROPPED)
        notes.transactions = [each for each in notes.transactions if each.outcome == "open"]
        for each in notes.transactions:
            each.closing = True
        notes.unflushed = count_changes(session) > 0
        _keep_rows(session, scope)

    def after() -> None:
        dropped = notes.unflushed and not session.in_transaction()
        fail_if(dropped or _lost(notes.transactions), UNCOMMITTED)

    return before, after


def _keep_rows(session: Session, scope: Scope) -> None:
    """No statement can follow the next commit, so a row that it expired could never be read again."""
    if session.expire_on_commit:
        session.expire_on_commit = False
        scope.on_closed(lambda: setattr(session, "expire_on_commit", True))


def _lost(transactions: Iterable[Transaction]) -> bool:
    return any(each.wrote and each.outcome == "rolled back" for each in transactions)
