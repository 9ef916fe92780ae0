"""The relay's side of the table."""

import json
import re
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from benzene_hosting.outbox.batch import relaying
from benzene_hosting.outbox.dotnet import DotnetOutbox
from benzene_hosting.outbox.format import read_label
from benzene_hosting.outbox.quotas import Candidate, Quotas
from benzene_hosting.outbox.sql.dotnet import SqlDotnetOutbox
from benzene_hosting.outbox.sql.due import IN_INDEX_ORDER, due_queries
from benzene_hosting.outbox.sql.notifications import listen
from benzene_hosting.outbox.sql.statements import statements
from benzene_hosting.outbox.store import (
    Backlog,
    DeadLetterQueue,
    OutboxMessage,
    Setback,
    StoredMessage,
    Waiting,
)
from benzene_hosting.parts import DeadLetter
from benzene_hosting.sql.database import digest_of
from benzene_hosting.sql.engines import check_engine, connect_alone
from benzene_hosting.sql.tables import is_complete, prepare_table
from benzene_hosting.sql.transactions import watch
from benzene_hosting.sql.turns import take_turns

T = TypeVar("T")
#: How often one `take` chooses again after another relay has been quicker.
_TRIES = 3
#: Failures in one statement, each of which has several parameters.
_SETBACKS = 200
#: Dead letters in one query. Their bodies may be large.
_PAGE = 20
#: Dead letters in one change.
_IDS = 500


class SqlOutboxQueue(DeadLetterQueue):
    """No transaction of its own is open while a message is sent, so it never keeps the application waiting.

    On PostgreSQL each change commits by itself and returns little, so a process that is frozen at any
    moment leaves no row locked. A timeout would not do: none runs while the server waits in mid-statement.
    """

    def __init__(self, engine: AsyncEngine, table: sa.Table, *, create: bool = True) -> None:
        dialect = engine.dialect.name
        check_engine(engine, "The outbox", concurrent=False)
        self._is_postgres = dialect == "postgresql"
        self._engine = engine
        self._table = table
        self._create = create
        self._sql = statements(table, dialect)
        self._due = due_queries(table, dialect)
        self._channel = f"benzene_{digest_of(table.fullname)}"

    async def open(self, *, shared: bool) -> None:
        check_engine(self._engine, "The outbox", concurrent=shared)
        sa.event.listen(self._engine.sync_engine, "begin", watch)  # Also where no scope hands it out.
        if shared:
            take_turns(self._engine, relaying.get)
        await prepare_table(self._engine, self._table, create=self._create)

    async def open_unchanged(self) -> None:
        async with self._engine.connect() as connection:
            if not await connection.run_sync(is_complete, self._table):
                raise LookupError(
                    f"The table {self._table.fullname} is missing, unreadable or from an earlier release. "
                    "Check the database's settings, or start the service once."
                )

    async def take_within(
        self, owner: str, limit: int, lease: float, quotas: Quotas
    ) -> Sequence[StoredMessage]:
        if type(self).take is not SqlOutboxQueue.take:  # An override knows nothing of quotas.
            return await super().take_within(owner, limit, lease, quotas)
        return await self.take(owner, limit, lease, quotas)

    async def take(
        self, owner: str, limit: int, lease: float, quotas: Quotas | None = None
    ) -> Sequence[StoredMessage]:
        async with connect_alone(self._engine) as connection:
            for _ in range(_TRIES):
                # Reading comes first, so that an idle relay does not queue for SQLite's only write lock.
                if not (due := await self._choose(connection, limit, quotas)):
                    break
                await connection.rollback()  # On SQLite, a reader that begins to write may not wait.
                while chosen := due if quotas is None else quotas.admit(due):
                    alone = quotas is not None and quotas.goes_alone(chosen[0])
                    if ids := await self._lease(connection, chosen, owner, lease, alone):
                        return await self._load(connection, ids, crashed=alone and chosen[0].suspect)
                    # Another relay has these, or a cancellation that is still open. The rest need not wait.
                    lost = {each.order for each in chosen}
                    due = [each for each in due if each.order not in lost]
        return []

    async def _load(
        self, connection: AsyncConnection, ids: Sequence[int], crashed: bool
    ) -> list[StoredMessage]:
        rows = (await connection.execute(self._sql.load, {"ids": ids})).all()
        found = {
            row: StoredMessage(row, attempts, OutboxMessage(*rest), crashed) for row, attempts, *rest in rows
        }
        return [found[each] for each in ids if each in found]

    async def _choose(
        self, connection: AsyncConnection, limit: int, quotas: Quotas | None
    ) -> list[Candidate]:
        if quotas is None or not quotas.any_full:
            rows = await connection.execute(self._due.due, {"limit": limit})
            return list(map(Candidate._make, rows.all()))
        if self._is_postgres:
            await _isolate(connection, "READ COMMITTED")
            await connection.execute(IN_INDEX_ORDER)
        found = await self._choose_elsewhere(connection, limit, quotas)
        if self._is_postgres:
            await _isolate(connection, "AUTOCOMMIT")
        return found

    async def _choose_elsewhere(
        self, connection: AsyncConnection, limit: int, quotas: Quotas
    ) -> list[Candidate]:
        topics = (await connection.execute(self._due.topics)).scalars().all()
        full = [topic for topic in topics if quotas.room_for(topic).is_full]
        if len(full) == len(topics):
            return []
        lists = {"full": full, "open": list(set(topics).difference(full))}
        values = {name: each if self._is_postgres else json.dumps(each) for name, each in lists.items()}
        rows = await connection.execute(self._due.due_elsewhere, {"limit": limit, **values})
        return list(map(Candidate._make, rows.all()))

    async def _lease(
        self, connection: AsyncConnection, chosen: Sequence[Candidate], owner: str, lease: float, alone: bool
    ) -> list[int]:
        """Lease those that are still free. Of each lane, keep only the messages before the first that was not."""
        values = {"ids": [each.id for each in chosen], "me": owner, "wait": lease}
        statement = self._sql.lease_alone if alone else self._sql.lease
        leased = set((await connection.execute(statement, values)).scalars().all())
        kept, broken = [], set()
        for each in chosen:
            if each.id in leased and each.lane not in broken:
                kept.append(each.id)
            elif each.lane is not None:
                broken.add(each.lane)
        if strays := leased.difference(kept):
            await connection.execute(self._sql.release, {"ids": list(strays), "me": owner})
        await connection.commit()  # SQLite's write lock is not needed to read their content.
        return kept

    async def renew(self, owners: Sequence[str], lease: float) -> None:
        async with connect_alone(self._engine) as connection:
            await connection.execute(self._sql.renew, {"owners": owners, "wait": lease})

    async def settle(
        self, owner: str, sent: Sequence[int], failed: Sequence[Setback], untried: Sequence[int]
    ) -> None:
        async with connect_alone(self._engine) as connection:
            if sent:
                await connection.execute(self._sql.delete, {"ids": sent})
            for some in _pieces(failed, _SETBACKS):
                await connection.execute(self._sql.put_off(some), {"me": owner})
            if untried:
                await connection.execute(self._sql.release, {"ids": untried, "me": owner})

    async def backlog(self) -> Backlog:
        async with connect_alone(self._engine) as connection:
            waiting, failing, oldest = (await connection.execute(self._sql.backlog)).one()
        return Backlog(waiting, failing, oldest or 0)

    async def list_waiting(self, after: int, limit: int) -> Sequence[Waiting]:
        async with connect_alone(self._engine) as connection:
            rows = await connection.execute(self._sql.waiting_after, {"row": after, "limit": limit})
            return [Waiting(*row) for row in rows]

    async def release_due(self, now: float, limit: int) -> float | None:
        async with connect_alone(self._engine) as connection:
            first: float | None = await connection.scalar(self._sql.first_due, {"after": -1.0})
            if first is not None and first <= now:
                await connection.rollback()
                for statement in self._sql.release_due:
                    moved = await connection.execute(statement, {"now": now, "limit": limit})
                # Any that it left are locked by a cancellation that is still open, and wait for the next poll.
                if len(moved.all()) < limit:
                    first = await connection.scalar(self._sql.first_due, {"after": now})
        return first

    async def end_waits(self, ids: Sequence[int]) -> None:
        async with connect_alone(self._engine) as connection:
            for some in _pieces(ids, _IDS):
                await connection.execute(self._sql.end_waits, {"ids": some})

    async def notify(self) -> None:
        if self._is_postgres:
            async with connect_alone(self._engine) as connection:
                await connection.exec_driver_sql(f"NOTIFY {self._channel}")

    async def listen(self, wake: Callable[[], None]) -> None:
        await listen(self._engine, self._channel, wake)

    def dotnet_outbox(self, table: str) -> DotnetOutbox | None:
        return SqlDotnetOutbox(table or "BenzeneOutbox", self._engine, self._table, self._create)

    async def bury(self, owner: str, failed: Sequence[Setback]) -> None:
        async with connect_alone(self._engine) as connection:
            for some in _pieces(failed, _SETBACKS):
                await connection.execute(self._sql.bury(some), {"me": owner})

    async def count_dead(self) -> int:
        async with connect_alone(self._engine) as connection:
            return await connection.scalar(self._sql.count_dead) or 0

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        after = {"time": 0.0, "row": 0}
        while True:
            async with connect_alone(self._engine) as connection:
                rows = (await connection.execute(self._sql.dead_after, after | {"limit": _PAGE})).all()
            if not rows:
                return
            for row, dead_at, attempts, reason, topic, details, body in rows:
                message_id, headers = read_label(OutboxMessage(topic, None, details, body))
                time = datetime.fromtimestamp(dead_at, UTC)
                yield DeadLetter(str(row), topic, message_id, reason, attempts, time, headers, body)
                after = {"time": dead_at, "row": row}

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        found = await self._change_dead(self._sql.replay, ids)
        await self.notify()
        return found

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._change_dead([self._sql.drop], ids)

    async def _change_dead(self, steps: Sequence[sa.Executable], ids: Collection[str]) -> list[str]:
        """The last step returns the rows that it found."""
        rows = sorted({int(each) for each in ids if re.fullmatch("[1-9][0-9]{0,17}", each)})
        found: list[str] = []
        for some in _pieces(rows, _IDS):
            async with connect_alone(self._engine) as connection:
                for statement in steps:
                    changed = await connection.execute(statement, {"ids": some})
                found += map(str, changed.scalars())
        return found


async def _isolate(connection: AsyncConnection, level: str) -> None:
    await connection.commit()  # A rollback would make psycopg forget its prepared statements.
    await connection.execution_options(isolation_level=level)


def _pieces(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))
