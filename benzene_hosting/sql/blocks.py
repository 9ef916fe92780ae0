"""All that goes beyond SQLAlchemy's public interface, which does not tell of `with` blocks, `begin()` or the driver."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session


def is_in_block(session: Session) -> bool:
    return session._trans_context_manager is not None


def let_begin_once(unit: Any) -> Callable[[], object]:
    """Let the next `begin()` return the open transaction instead of raising. Returns a function that undoes this."""
    begin = unit.begin

    def undo() -> object:
        return vars(unit).pop("begin", None)

    def join(nested: bool = False) -> Any:
        if nested:
            return begin(nested=True)
        if (transaction := unit.get_transaction()) is None:  # A connection's first statement calls it too.
            return begin()
        undo()
        return transaction

    unit.begin = join
    return undo


@cache
def on_leaving_block(cls: type, listener: Callable[[Any], None], method: str = "__exit__") -> None:
    """Call `listener` as a `with` block ends without an error, which SQLAlchemy's events cannot tell apart."""
    leave = getattr(cls, method)

    def tell_and_leave(self: Any, kind: Any, error: Any, traceback: Any) -> Any:
        try:
            if kind is None:
                listener(self)
        finally:
            leaving = leave(self, kind, error, traceback)
        return leaving

    setattr(cls, method, tell_and_leave)


@cache
def on_taking_driver(listener: Callable[[Connection], None]) -> None:
    """Call `listener` before `get_raw_connection()` hands out the driver's connection."""
    from sqlalchemy.ext.asyncio import AsyncConnection  # It needs greenlet, which the rest does not.

    take = AsyncConnection.get_raw_connection

    async def tell_and_take(self: AsyncConnection) -> Any:
        await self.run_sync(listener)
        return await take(self)

    AsyncConnection.get_raw_connection = tell_and_take  # type: ignore[method-assign]


@cache
def on_ending(method: str, listener: Callable[[Connection], None]) -> None:
    """Call `listener` before `commit` or `rollback`, which raise no event if SQLAlchemy knows of no transaction."""
    end = getattr(Connection, method)

    def tell_and_end(self: Connection) -> None:
        listener(self)
        end(self)

    setattr(Connection, method, tell_and_end)
