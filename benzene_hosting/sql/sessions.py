"""Follows the ORM sessions that an invocation uses, whether or not they are services.

A failed flush rolls the whole transaction back. `commit()` then raises, but the end of a `begin()` block does not.
"""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction

from benzene.context import current_context
from benzene_hosting.sql.blocks import on_leaving_block
from benzene_hosting.sql.loss import report_loss
from benzene_hosting.sql.rows import load_expired
from benzene_hosting.sql.transactions import Transaction, watch


@dataclass(slots=True)
class Notes:
    """What a session's events have told."""

    #: The id of the scope that it belongs to.
    owner: int
    #: It is a service, so the scope checks that it commits.
    is_guarded: bool = False
    #: One for each engine that its latest transaction has used.
    transactions: list[Transaction] = field(default_factory=list)
    #: When closing began it had changes to objects, and it has not written them since.
    unflushed: bool = False
    #: The flush that failed was of one object, and the transaction had no other work.
    harmless: bool = False
    #: `with session:` has closed it with changes, and it has not committed since.
    dropped: bool = False
    #: The transactions that had changes when such a block ended. One that the session only joined stays open.
    left: tuple[Transaction, ...] = ()
    #: Its rows may be read after a commit.
    keeps_rows: bool = False

    def forget_blocks(self) -> None:
        self.dropped, self.left = False, ()


_sessions: WeakKeyDictionary[Session, Notes] = WeakKeyDictionary()


def follow(session: Session, owner: int) -> Notes:
    notes = _sessions.setdefault(session, Notes(owner))
    notes.owner = owner
    return notes


def count_changes(session: Session) -> int:
    return len(session.new) + len(session.deleted) + sum(map(session.is_modified, session.dirty))


def follow_async_blocks() -> None:
    from sqlalchemy.ext.asyncio import AsyncSession  # It needs greenlet, which the ORM does not.

    on_leaving_block(AsyncSession, _on_leaving_session, "__aexit__")


def has_dropped_work(session: Session) -> bool:
    if (notes := _sessions.get(session)) is None:
        return False
    return notes.dropped or any(each.outcome == "rolled back" for each in notes.left)


def is_broken(session: Session) -> bool:
    """Whether a failure that nobody has answered with `rollback()` has cost it work."""
    if session.is_active or (notes := _sessions.get(session)) is None:
        return False
    return not notes.harmless or count_changes(session) > 0


def _notes_for(session: Session) -> Notes | None:
    if (notes := _sessions.get(session)) is None and (context := current_context.get()) is not None:
        return follow(session, id(context.scope))
    return notes


@event.listens_for(Session, "after_begin")
def _on_begin(session: Session, transaction: SessionTransaction, connection: Connection) -> None:
    if not transaction.nested and (notes := _notes_for(session)) is not None:
        begun = watch(connection)
        begun.owner, begun.is_guarded = notes.owner, notes.is_guarded
        notes.transactions = [*(each for each in notes.transactions if each.outcome == "open"), begun]
        notes.harmless = False


@event.listens_for(Session, "before_commit")
def _on_commit(session: Session) -> None:
    """A response that is written after the commit must not fail for want of a column: the work is saved."""
    if session.expire_on_commit or session.in_nested_transaction() or not (context := current_context.get()):
        return
    payload = context.response_body  # In process, it is the handler's own object.
    unwritten = not context.closing or not isinstance(payload, bytes | None)
    if unwritten and (notes := _notes_for(session)) is not None:
        notes.keeps_rows = True  # The commit's own flush is still to come.
        load_expired(session)


@event.listens_for(Session, "after_commit")
def _after_commit(session: Session) -> None:
    if (notes := _sessions.get(session)) is not None and not session.in_nested_transaction():
        notes.forget_blocks()


@event.listens_for(Session, "after_flush_postexec")
def _on_flush(session: Session, flush: object) -> None:
    if (notes := _sessions.get(session)) is not None:
        notes.unflushed = False
        if notes.keeps_rows:
            load_expired(session)


@event.listens_for(Session, "after_rollback")
def _on_rollback(session: Session) -> None:
    """The session still has the objects of a flush that has failed."""
    if (notes := _notes_for(session)) is not None:
        only_work = bool(notes.transactions) and not any(each.began for each in notes.transactions)
        notes.harmless = only_work and len(session.new) + len(session.deleted) + len(session.dirty) == 1
        if notes.harmless:  # Not for every session, whose statements it would slow.
            event.listen(session, "do_orm_execute", _on_statement)


def _on_statement(statement: ORMExecuteState) -> None:
    _sessions[statement.session].harmless = False


def _on_leaving_begin(block: SessionTransaction) -> None:
    if block is block.session.get_transaction() and is_broken(block.session):
        report_loss(_sessions[block.session].owner)


def _on_leaving_session(session: Any) -> None:
    session = getattr(session, "sync_session", session)
    if (notes := _notes_for(session)) is not None:
        left = tuple(each for each in notes.transactions if each.wrote and each.outcome == "open")
        notes.left += left
        notes.dropped |= count_changes(session) > 0 or any(each.savepoints for each in left)


on_leaving_block(SessionTransaction, _on_leaving_begin)
on_leaving_block(Session, _on_leaving_session)
