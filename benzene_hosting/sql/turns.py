"""Has a process's writers queue for SQLite's write lock.

SQLite keeps no queue: each writer tries again and again, and fails after five seconds. Under load the newer
ones, which try more often, would take the lock until the oldest failed.
"""

import asyncio
import weakref
from collections.abc import Callable

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.util import await_only

from benzene_hosting.sql.transactions import has_one_connection, is_open, is_write

#: After this many seconds the next writer goes on to SQLite's own wait, so a stuck writer hangs nobody.
_LONGEST_TURN = 1


class _Turns:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.in_background: Callable[[], bool] = bool
        self._everyone, self._background = asyncio.Lock(), asyncio.Lock()
        #: For each connection, the calls that release its locks. Collecting it does so too.
        self.held = weakref.WeakKeyDictionary[sa.Connection, list[Callable[[], object]]]()

    async def take(self, connection: sa.Connection) -> None:
        if self.in_background():
            await self._acquire(self._background, connection)
        timer = self.loop.call_later(_LONGEST_TURN, await self._acquire(self._everyone, connection))
        self.held[connection].append(timer.cancel)

    async def _acquire(self, lock: asyncio.Lock, connection: sa.Connection) -> Callable[[], object]:
        await lock.acquire()
        self.held.setdefault(connection, []).append(release := weakref.finalize(connection, lock.release))
        return release


_turns = weakref.WeakKeyDictionary[sa.Dialect, _Turns]()


def take_turns(engine: AsyncEngine, in_background: Callable[[], bool] | None = None) -> None:
    """Only one writer that is `in_background` joins the queue at a time, so a backlog delays no request."""
    if engine.dialect.driver != "aiosqlite" or has_one_connection(engine.sync_engine):
        return
    turns = _turns.get(engine.dialect)
    if turns is None or turns.loop is not asyncio.get_running_loop():
        turns = _turns[engine.dialect] = _Turns()
    turns.in_background = in_background or turns.in_background
    sa.event.listen(engine.sync_engine, "before_cursor_execute", _before_statement)
    sa.event.listen(engine.sync_engine, "after_cursor_execute", _after_statement)
    sa.event.listen(engine.sync_engine, "commit", _end_turn)
    sa.event.listen(engine.sync_engine, "rollback", _end_turn)


def _before_statement(connection: sa.Connection, cursor: object, statement: str, *_: object) -> None:
    if is_open(connection) or not (statement == "BEGIN IMMEDIATE" or is_write(statement)):
        return
    _end_turn(connection)  # An earlier write may have failed without beginning anything.
    if (turns := _turns[connection.dialect]).loop is asyncio.get_running_loop():
        await_only(turns.take(connection))


def _after_statement(connection: sa.Connection, *_: object) -> None:
    if not is_open(connection):
        _end_turn(connection)


def _end_turn(connection: sa.Connection) -> None:
    for release in _turns[connection.dialect].held.pop(connection, ()):
        release()
