"""Checks psycopg's own connection. It has no callbacks, so that one connection's methods are wrapped."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache, partial
from typing import Any

from benzene.container.closing import Finaliser
from benzene_hosting.sql.loss import BROKEN, UNCOMMITTED, Checks, fail_if, is_commit, listeners_of
from benzene_hosting.sql.postgres import ENDS, IDLE, IN_ERROR, IN_TRANSACTION, ask_if_written

_ENDINGS = ("commit", "rollback", "close")


def guard_psycopg(scope: object, connection: Any, close: Finaliser) -> Checks:
    aborted, refused, probe = False, False, None
    discards = close.close == connection.close  # The scope took this method before it was wrapped.
    autocommits = connection.autocommit and connection.info.transaction_status == IDLE

    def on_step(query: Any, was: int, failed: bool) -> None:
        nonlocal aborted, refused, discards
        status = connection.info.transaction_status
        aborted |= was == IN_ERROR and is_commit(_text(query, connection)) is not None
        if failed:
            refused |= was == IN_TRANSACTION and status not in (IN_TRANSACTION, IN_ERROR)
        elif refused and status == IDLE and (ending := ENDS(_text(query, connection))):
            refused = bool(ending[1]) and was != IN_TRANSACTION  # Unless it had nothing to commit.
        if probe is not None and query in _ENDINGS:
            discards = (failed or query != "commit") and was == IN_TRANSACTION
            listeners.discard(on_step)  # A pool may lend it again before `after` runs.

    def before() -> object:
        nonlocal probe
        fail_if(aborted or refused or connection.info.transaction_status == IN_ERROR, BROKEN)
        # psycopg 3 leaves a `with` block quietly if the connection was lost. psycopg2 raises.
        fail_if(getattr(connection, "broken", False) and not autocommits, BROKEN)
        if connection.info.transaction_status != IN_TRANSACTION:
            listeners.discard(on_step)
            return None
        probe, query = connection.cursor(), ask_if_written(connection.info.parameter_status)
        is_async = inspect.iscoroutinefunction(probe.fetchone)
        return probe.execute(query) if is_async else asyncio.to_thread(probe.execute, query)

    (listeners := listeners_of(connection)).add(on_step)
    if connection.cursor_factory:  # psycopg2 has none by default.
        connection.cursor_factory = _telling_cursor(connection.cursor_factory)
    with suppress(AttributeError):  # psycopg2's methods are read-only.
        for name in _ENDINGS:
            setattr(connection, name, partial(_telling_ending(type(connection), name), connection))  # type: ignore[arg-type]
        connection.transaction = partial(
            _async_block if hasattr(connection, "__aenter__") else _block, connection
        )
    return before, lambda: fail_if(discards and probe is not None and probe.rowcount == 1, UNCOMMITTED)


def _text(query: Any, connection: Any) -> str:
    text = query.as_string(connection) if hasattr(query, "as_string") else query
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


@contextmanager
def _step(connection: Any, query: Any) -> Iterator[None]:
    """Tells the listeners of a statement, with the status before it and whether it raised."""
    was, failed = connection.info.transaction_status, True
    try:
        yield
        failed = False
    finally:
        for listener in tuple(listeners_of(connection)):
            listener(query, was, failed)


def _within(step: Callable[..., AbstractContextManager[None]], cls: type, name: str) -> Any:
    """A method, plain or async, that runs inside what `step` gives for its arguments."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with step(*args, **kwargs):
            return getattr(cls, name)(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with step(*args, **kwargs):
            return await getattr(cls, name)(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(getattr(cls, name)) else plain


@cache
def _telling_ending(cls: type, name: str) -> Any:
    return _within(partial(_step, query=name), cls, name)


@cache
def _telling_cursor(cls: Any) -> Any:
    def step(cursor: Any, query: Any = "", *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        return _step(cursor.connection, query)

    names = [name for name in ("execute", "executemany", "copy", "stream") if hasattr(cls, name)]
    methods = {name: _within(step, cls, name) for name in names}
    return cls if cls.__module__ == __name__ else type(cls.__name__, (cls,), methods)


@contextmanager
def _block(connection: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    with (
        _watch_block(connection) as ending,
        type(connection).transaction(connection, *args, **kwargs) as block,
    ):
        yield block
        ending(block)


@asynccontextmanager
async def _async_block(connection: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    with _watch_block(connection) as ending:
        async with type(connection).transaction(connection, *args, **kwargs) as block:
            yield block
            ending(block)


@contextmanager
def _watch_block(connection: Any) -> Iterator[Callable[[Any], None]]:
    """The outermost `transaction()` block commits by no method that could be wrapped, just after `ending`."""
    is_outermost, holds_work = connection.info.transaction_status == IDLE, False

    def on_step(query: Any, was: int, failed: bool) -> None:
        nonlocal holds_work
        holds_work |= not failed

    def ending(block: Any) -> None:
        may_lose = holds_work or connection.info.transaction_status == IN_TRANSACTION
        if is_outermost and may_lose and not block.force_rollback:
            commit.enter_context(_step(connection, "commit"))

    listeners_of(connection).add(on_step)
    with ExitStack() as commit:
        yield ending
