"""The table of .NET's Entity Framework outbox, and moving its rows to ours."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from benzene_hosting.host import Host
from benzene_hosting.outbox.dotnet import DotnetOutbox, Tally, Unsent
from benzene_hosting.outbox.format import write_dotnet_send
from benzene_hosting.outbox.sql.table import NOW, PARKED, next_position
from benzene_hosting.parts import MigrationReport
from benzene_hosting.parts.dead_letters import short_reason
from benzene_hosting.sql.database import digest_of, hiding_values
from benzene_hosting.sql.engines import connect_alone
from benzene_hosting.sql.tables import SHORT_LOCKS, prepare_table
from benzene_hosting.sql.transactions import begin_writing

_PENDING, _SENT, _PARKED = 0, 1, 2
#: Rows in one transaction. On SQLite every other writer waits for it.
_BATCH = 100


class SqlDotnetOutbox(DotnetOutbox):
    def __init__(self, name: str, engine: AsyncEngine, table: sa.Table, create: bool) -> None:
        self.name = name
        self._engine, self._table, self._create = engine, table, create

    async def unsent(self) -> Unsent:
        async with connect_alone(self._engine) as connection:
            if (rows := await connection.run_sync(_find, self.name)) is None:
                return Unsent()
            return Unsent(*(await connection.execute(rows.counts())).one())

    async def take_over(self, host: Host, dry_run: bool) -> MigrationReport:
        async with connect_alone(self._engine) as connection:
            if (rows := await connection.run_sync(_find, self.name)) is None:
                return MigrationReport()
            ids = (await connection.scalars(rows.unsent_ids())).all()
        if ids and not dry_run:
            await prepare_table(self._engine, self._table, create=self._create)
        move = _Move(rows, self._table, host, dry_run)
        for first in range(0, len(ids), _BATCH):
            async with self._engine.connect() as connection:
                if rows.is_postgres:  # Where the engine's own level is AUTOCOMMIT, too.
                    await connection.execution_options(isolation_level="READ COMMITTED")
                await connection.run_sync(hiding_values, move.batch, (ids[first : first + _BATCH],))
        return move.tally.report()


class _Rows:
    """SQL for .NET's table. Its columns go by their names in lower case, whatever the naming convention."""

    def __init__(self, table: sa.TableClause, dialect: str) -> None:
        self.table, self.is_postgres = table, dialect == "postgresql"
        self._now = NOW[dialect]
        self._c = {column.name.replace("_", "").lower(): column for column in table.c}
        self._is_unsent = self._c["status"].in_([_PENDING, _PARKED])

    def counts(self) -> sa.Executable:
        is_pending, count = self._c["status"] == _PENDING, sa.func.count()
        oldest = sa.func.max(self._now - self._time("createdatutc")).filter(is_pending)
        columns = count.filter(is_pending), count.filter(~is_pending), sa.func.coalesce(oldest, 0)
        return sa.select(*columns).where(self._is_unsent)

    def unsent_ids(self) -> sa.Select[Any]:
        return self._oldest_first(self._c["id"]).where(self._is_unsent)

    def load(self, ids: Sequence[str]) -> sa.Select[Any]:
        names = "id", "topic", "payload", "headersjson", "status", "attemptcount", "lasterror"
        has_lapsed = sa.func.coalesce(self._time("leaseuntil") <= self._now, sa.false())
        # The sum hides .NET's index of statuses, by which SQLite would read all unsent rows for each batch.
        is_unsent = (self._c["status"] + 0).in_([_PENDING, _PARKED])
        return self._oldest_first(
            *(self._c[name].label(name) for name in names),
            sa.func.coalesce(self._time("createdatutc"), self._now).label("created"),
            (self._c["leaseuntil"].is_(None) | has_lapsed).label("is_free"),
            self._now.label("now"),
        ).where(self._c["id"].in_(ids), is_unsent)

    def mark_sent(self, ids: Sequence[str]) -> sa.Update:
        """As .NET's relay would, so that .NET sends none of them, and deletes them in its own time."""
        now = sa.func.now() if self.is_postgres else sa.func.strftime("%Y-%m-%d %H:%M:%f+00:00", "now")
        values = {"status": _SENT, "dispatchedatutc": now, "leaseuntil": None, "rowversion": uuid.uuid4().hex}
        changes = {self._c[name]: value for name, value in values.items()}
        return self.table.update().where(self._c["id"].in_(ids)).values(changes)

    def _oldest_first(self, *columns: Any) -> sa.Select[Any]:
        return sa.select(*columns).order_by(self._c["createdatutc"], self._c["id"])

    def _time(self, name: str) -> sa.ColumnElement[float]:
        if self.is_postgres:
            return sa.func.date_part(sa.literal_column("'epoch'"), self._c[name], type_=sa.Double)
        return (sa.func.julianday(self._c[name], type_=sa.Double) - 2440587.5) * 86400.0


def _find(connection: sa.Connection, full_name: str) -> _Rows | None:
    schema, _, name = full_name.rpartition(".")
    if not sa.inspect(connection).has_table(name, schema or None):
        return None
    table = sa.table(name, schema=schema or None)
    # By a query, since reflection warns of any column whose type SQLAlchemy does not know.
    for column in list(connection.execute(sa.select(sa.text("*")).select_from(table).limit(0)).keys()):
        table.append_column(sa.column(column))
    return _Rows(table, connection.dialect.name)


class _Move:
    def __init__(self, rows: _Rows, table: sa.Table, host: Host, dry_run: bool) -> None:
        self._rows, self._table, self._host, self._dry_run = rows, table, host, dry_run
        self.tally = Tally(host, f"rows of {rows.table.name}")

    def batch(self, connection: sa.Connection, ids: Sequence[str]) -> None:
        """One transaction, with the rows locked: .NET's relay has leased a row by now, or will find it sent."""
        query = self._rows.load(ids)
        if not self._dry_run:
            if self._rows.is_postgres:
                connection.execute(SHORT_LOCKS)
            begin_writing(connection)
            query = query.with_for_update()
        taken = {row.id: ours for row in connection.execute(query).all() if (ours := self._convert(row))}
        if self._dry_run or not taken:
            return
        insert = self._table.insert().inline()
        last = insert.values(position=next_position(self._table)) if self._rows.is_postgres else insert
        for statement, is_dead in ((last, False), (insert, True)):
            if alike := [each for each in taken.values() if ("dead_at" in each) == is_dead]:
                connection.execute(statement, alike)
        connection.execute(self._rows.mark_sent(list(taken)))
        connection.commit()

    def _convert(self, row: sa.Row[Any]) -> dict[str, Any] | None:
        """The row for our table, unless it must stay. Either way it is counted."""
        parked = row.status == _PARKED
        try:
            headers = dict(json.loads(row.headersjson) or {})
            message = write_dotnet_send(row.id, row.topic, row.payload, headers, self._host.names)
        except (ValueError, TypeError, AttributeError, RecursionError):
            self.tally.left(f"that are damaged, with the id {row.id!r}", parked=parked)
            return None
        if not self.tally.can_move(row.topic, parked=parked, leased=not row.is_free):
            return None
        self.tally.moved(parked=parked)
        ours = message._asdict() | {"id_digest": digest_of(row.id), "created_at": row.created}
        if not parked:
            return ours
        reason = short_reason(row.lasterror or "parked by .NET")
        return ours | PARKED | {"dead_at": row.now, "attempts": row.attemptcount, "last_failure": reason}
