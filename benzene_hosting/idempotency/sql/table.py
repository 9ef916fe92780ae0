"""The table, and what is done with its rows."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from benzene import Clock

#: How many expired records one statement removes.
_BATCH = 1000


def inbox_table(metadata: sa.MetaData, name: str = "benzene_inbox") -> sa.Table:
    """The table, in the application's own metadata if its migrations are to create it."""
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Index(f"{name}_expires", "expires"),
    )


class Rows:
    """A first delivery only inserts. Reading the index would make serializable transactions conflict."""

    def __init__(self, table: sa.Table, dialect: str, clock: Clock) -> None:
        self._clock = clock
        c, key = table.c, sa.bindparam("key", type_=sa.String)
        row: dict[str, Any] = {
            "id": key,
            "record": sa.bindparam("new", type_=sa.LargeBinary),
            "expires": sa.bindparam("until", type_=sa.Double),
        }
        is_expired, is_expected = c.expires <= sa.bindparam("now"), c.record == sa.bindparam("expected")
        insert: Any = (postgresql if dialect == "postgresql" else sqlite).insert(table)
        insert = insert.execution_options(preserve_rowcount=True)
        self._write = insert.values(row).on_conflict_do_update(
            index_elements=[c.id],
            set_={"record": insert.excluded.record, "expires": insert.excluded.expires},
            where=is_expired | is_expected,
        )
        # An insert would wait for another transaction's row. Its advisory lock can be asked for without waiting.
        is_free = sa.func.pg_try_advisory_xact_lock(sa.bindparam("lock", type_=sa.BigInteger))
        if_free = insert.from_select(list(row), sa.select(*row.values()).where(is_free))
        self._insert_if_free = if_free.on_conflict_do_nothing()
        self._is_free = sa.select(is_free)
        self._read = sa.select(c.record).where(c.id == key, ~is_expired)
        self._delete = table.delete().where(c.id == key, is_expected)
        self._any_expired = sa.select(c.id).where(is_expired).limit(1)
        oldest = sa.select(c.id).where(is_expired).order_by(c.expires).limit(_BATCH)
        batch = oldest.with_for_update(skip_locked=True).scalar_subquery()
        # Given a subquery with a limit, PostgreSQL may read the whole table, or run the subquery again.
        is_chosen = c.id == sa.any_(sa.func.array(batch)) if dialect == "postgresql" else c.id.in_(batch)
        self._remove = table.delete().where(is_chosen)

    def _values(self, key: str = "", expected: bytes = b"", record: bytes = b"", seconds: float = 0) -> Any:
        now = self._clock.now().timestamp()
        return {"key": key, "expected": expected, "new": record, "now": now, "until": now + seconds}

    def read(self, connection: sa.Connection, key: str) -> bytes | None:
        held: bytes | None = connection.scalar(self._read, self._values(key))
        return held

    def swap(
        self, connection: sa.Connection, key: str, expected: bytes, record: bytes | None, seconds: float
    ) -> bytes | None:
        """`IdempotencyStore.swap`. It waits for any transaction that has the row locked."""
        if record is None:
            if (held := self.read(connection, key)) != expected:
                return held
            connection.execute(self._delete, self._values(key, expected))
            return None
        while not connection.execute(self._write, self._values(key, expected, record, seconds)).rowcount:
            if (held := self.read(connection, key)) is not None:  # Otherwise it has just gone.
                return held
        return None

    def claim(self, connection: sa.Connection, key: str, record: bytes, seconds: float) -> bytes | None:
        """`swap` on PostgreSQL, without waiting. It locks no row that it does not take, which its owner may need."""
        values = self._values(key, record, record, seconds) | {"lock": int(key[:15], 16)}
        if connection.execute(self._insert_if_free, values).rowcount:
            return None
        if (held := self.read(connection, key)) is not None:
            return held
        if connection.scalar(self._is_free, values):  # The row that was in the way has expired, or gone.
            return self.swap(connection, key, record, record, seconds)
        return b""

    def remove_expired(self, connection: sa.Connection) -> bool:
        # Reading comes first, so that an idle process does not queue for SQLite's only write lock.
        if connection.scalar(self._any_expired, self._values()) is None:
            return False
        connection.rollback()  # On SQLite, a reader that begins to write may not wait.
        return connection.execute(self._remove, self._values()).rowcount == _BATCH
