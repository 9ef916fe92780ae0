"""The relay's SQL for finding the messages that are due."""

from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import array

from benzene_hosting.outbox.sql.table import LIMIT, NOW, PARKED, is_among, is_queued
from benzene_hosting.outbox.store import LAPSED

#: Always true. PostgreSQL would keep the plan that suited an empty table, which for a backlog takes minutes.
#: Only a plan for the given parameters can drop the costly half, so it never settles on a general one.
_PLANNED_ANEW = sa.or_(
    sa.bindparam("anew", True, type_=sa.Boolean),
    sa.text("(SELECT count(*) FROM generate_series(1, 1000000000)) > 0"),
)
#: For the transaction of `topics` and `due_elsewhere`. PostgreSQL expects few rows, so would find and sort them all
#: where an index gives the first ones, and would spend longer on compiling it than on running it.
IN_INDEX_ORDER = sa.text(
    "SELECT set_config(name, 'off', true), set_config('idle_in_transaction_session_timeout', '8s', true) "
    "FROM unnest(ARRAY['enable_sort', 'enable_incremental_sort', 'jit']) name "
    "WHERE current_setting(name, true) IS NOT NULL"
)


class _DueQueries:
    def __init__(self, table: sa.Table, dialect: str) -> None:
        self._table = table
        self._is_postgres = dialect == "postgresql"
        self._now = NOW[dialect]
        self.topics = self._topics()
        # A subquery hides the number. Given it, a planner that knows only parked rows would sort the whole queue.
        unseen = sa.select(sa.literal_column(str(PARKED["position"]))).scalar_subquery()
        self.due = _first(_candidates(table).where(table.c.position < unseen, self._is_due(table)), table)
        self.due_elsewhere = self._due_elsewhere()

    def _topics(self) -> sa.Executable:
        """It steps from each topic to the next in the index, where DISTINCT would read the whole backlog."""
        topic = self._table.c.topic
        least = sa.select(topic).where(is_queued(self._table)).order_by(topic).limit(1)
        found = sa.select(least.scalar_subquery().label("topic")).cte("found", recursive=True)
        following = least.where(topic > found.c.topic).scalar_subquery()
        found = found.union_all(sa.select(following).where(found.c.topic.is_not(None)))
        return sa.select(found.c.topic).where(found.c.topic.is_not(None))

    def _due_elsewhere(self) -> sa.Executable:
        """The first messages of the topics in `open`, without reading the backlog of those in `full`."""
        rows, first = self._table.alias("chosen"), self._table.alias("first")
        topics = self._topics_in("open")
        # Given `=`, the planner may look for a rare topic by walking the whole queue in order.
        place = sa.tuple_(first.c.topic, first.c.position)
        is_of_topic = (place >= sa.tuple_(topics.c.value, 0)) & (first.c.topic <= topics.c.value)
        of_topic = sa.select(first.c.id).where(
            is_of_topic,
            is_queued(first),
            self._is_due(first),
            first.c.lane.is_(None) | self._blocker(first).is_(None),
        )
        chosen = is_among(
            rows.c.id, _first(of_topic.order_by(first.c.topic), first).correlate(topics), self._is_postgres
        )
        # These few are to be sorted, and the sum keeps the planner from walking the queue for them.
        found = _candidates(rows).select_from(topics.join(rows, chosen))
        return found.order_by(rows.c.position + 0, rows.c.id).limit(LIMIT)

    def _blocker(self, rows: sa.FromClause) -> sa.ColumnElement[Any]:
        """An earlier message in the same lane whose topic is in `full`. It reads none of the later ones."""
        other = self._table.alias("other")
        found = sa.select(other.c.id).where(other.c.topic.in_(sa.select(self._topics_in("full").c.value)))
        if self._is_postgres:  # With `ANY` the order keeps the lane, and only one index has that order.
            is_earlier = sa.tuple_(other.c.position, other.c.id) < sa.tuple_(rows.c.position, rows.c.id)
            found = found.where(other.c.lane == sa.any_(array([rows.c.lane])), is_earlier)
            found = found.order_by(other.c.lane, other.c.position, other.c.id)
        else:
            found = found.where(other.c.lane == rows.c.lane, other.c.position == 0, other.c.id < rows.c.id)
        return found.limit(1).scalar_subquery()

    def _is_due(self, rows: sa.FromClause) -> sa.ColumnElement[bool]:
        """A queue's statistics are seldom current, so this leaves the planner no join to get wrong."""
        lane = self._table.alias("same_lane")
        latest = sa.select(lane.c.held_until).where(lane.c.lane == rows.c.lane)
        latest = latest.order_by(lane.c.held_until.desc()).limit(1)
        held_until = sa.case((rows.c.lane.is_(None), rows.c.held_until), else_=latest.scalar_subquery())
        is_due = held_until <= self._now
        return is_due & _PLANNED_ANEW if self._is_postgres else is_due

    def _topics_in(self, name: str) -> sa.FromClause:
        """The topics are one parameter, because a glob's route may have any number."""
        if self._is_postgres:
            topics = sa.func.unnest(sa.bindparam(name, type_=sa.ARRAY(sa.Text)))
            return topics.table_valued("value").render_derived()
        return sa.func.json_each(sa.bindparam(name, type_=sa.Text)).table_valued("value")


def _candidates(rows: sa.FromClause) -> sa.Select[Any]:
    size = sa.func.length(rows.c.details) + sa.func.coalesce(sa.func.length(rows.c.body), 0)
    lapsed, suspect = rows.c.owner.is_not(None), rows.c.last_failure.is_not_distinct_from(LAPSED)
    columns = [rows.c.id, rows.c.topic, rows.c.lane, size, lapsed, suspect]
    return sa.select(*columns)


def _first(query: sa.Select[Any], rows: sa.FromClause) -> sa.Select[Any]:
    return query.order_by(rows.c.position, rows.c.id).limit(LIMIT)


due_queries = cache(_DueQueries)
