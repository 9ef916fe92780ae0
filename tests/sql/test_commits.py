"""Success means committed, whichever factory made the connection or the session."""

import asyncio
import io
import random
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pytest
from structlog.testing import capture_logs

from benzene import Result, Scope
from benzene_hosting.sql import session_unit_of_work
from tests.servers import require
from tests.support import ROOT

require("sqlalchemy", install="pip install 'benzene-hosting[sql]'")

from sqlalchemy import Connection, NullPool, create_engine, event, select, text  # noqa: E402
from sqlalchemy.exc import DBAPIError, IntegrityError, InvalidRequestError, StatementError  # noqa: E402
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_sessionmaker  # noqa: E402
from sqlalchemy.orm import Session, sessionmaker  # noqa: E402

from benzene_hosting.sql import unit_of_work  # noqa: E402
from tests.sql.ledger import (  # noqa: E402
    CONNECTIONS,
    SESSIONS,
    Entry,
    add,
    begun_session,
    closed_connection,
    closed_session,
    committed_connection,
    forgiving_session,
    key_of,
    ledger,
    plain_session,
)

every_factory = pytest.mark.parametrize("factory", CONNECTIONS + SESSIONS)
shipped = pytest.mark.parametrize("factory", [unit_of_work, session_unit_of_work])
closing_only = pytest.mark.parametrize("factory", [closed_connection, closed_session, plain_session])


def fatal(url):
    """A statement whose failure ends the whole transaction."""
    return add(0).prefix_with("OR ROLLBACK") if url.startswith("sqlite") else add(0)


@every_factory
async def test_a_caught_error_that_ended_the_transaction_fails_the_invocation(url, factory, capfd):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        for statement in (fatal(url), add(2)):
            with suppress(DBAPIError):
                await unit.execute(statement)

    async def healthy(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(3))

    one_connection = {"pool_size": 1, "max_overflow": 0}
    async with ledger(url, factory, engine=one_connection, run=run, healthy=healthy) as app:
        assert await app.run() == (False, [])
        assert (await app.host.invoke("healthy")).is_successful
        assert await app.numbers() == [3]
    assert "not saved" in "".join(capfd.readouterr())


@every_factory
async def test_a_scope_outside_an_invocation_raises(url, factory):
    async def work():
        async with app.host.scope() as scope:
            unit = await scope.get(key_of(factory))
            await unit.execute(add(1))
            with suppress(IntegrityError):
                await unit.execute(fatal(url))

    async def idle(request: None) -> None: ...

    async with ledger(url, factory, run=idle) as app:
        with pytest.raises(RuntimeError, match="not saved"):
            await work()


@every_factory
async def test_whatever_a_handler_does_success_means_that_its_rows_are_saved(url, factory):
    luck, written, plan = random.Random(1), [], []

    async def run(request: int, unit: key_of(factory)) -> None:
        for number, step in enumerate(plan, request):
            with suppress(StatementError):
                if step == "write":
                    await unit.execute(add(number))
                    written.append(number)
                elif step == "savepoint":
                    async with unit.begin_nested():
                        await unit.execute(add(number))
                        await unit.execute(add(0))
                else:
                    await unit.execute(
                        {"duplicate": add(0), "fatal": fatal(url), "unsent": text("select :a")}[step]
                    )

    async with ledger(url, factory, run=run) as app:
        for first in range(10, 300, 10):
            plan = luck.choices(["write", "savepoint", "duplicate", "fatal", "unsent"], [5, 2, 1, 1, 1], k=4)
            written.clear()
            succeeded = (await app.host.invoke("run", first)).is_successful
            assert [each for each in await app.numbers() if each >= first] == (
                written if succeeded else []
            ), plan
            harmful = {"fatal"} if url.startswith("sqlite") else {"fatal", "duplicate"}
            assert succeeded or harmful & set(plan), plan


@pytest.mark.parametrize("factory", SESSIONS)
@pytest.mark.parametrize("step", ["flush", "commit"])
async def test_a_caught_failure_to_flush_fails_the_invocation(url, factory, step):
    async def run(request: None, session: AsyncSession) -> None:
        await session.execute(add(1))
        session.add(Entry(number=0))
        with suppress(IntegrityError):
            await getattr(session, step)()

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (False, [])


@pytest.mark.parametrize("factory", SESSIONS)
@pytest.mark.parametrize(("number", "outcome"), [(2, (True, [1, 2])), (0, (False, []))])
async def test_objects_are_flushed_at_the_end_and_a_savepoint_contains_a_failed_flush(
    url, factory, number, outcome
):
    async def run(request: None, session: AsyncSession) -> None:
        session.add(Entry(number=1))
        with suppress(IntegrityError):
            async with session.begin_nested():
                session.add(Entry(number=0))
        session.add(Entry(number=number))

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == outcome


@every_factory
@pytest.mark.parametrize("caught", [False, True])
async def test_a_commit_that_fails_is_a_failure_and_leaves_nothing_for_the_next(url, factory, caught):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        await unit.execute(text("insert into links values (99)"))
        if caught:
            with suppress(IntegrityError):
                await unit.commit()

    async with ledger(url, factory, engine={"pool_size": 1, "max_overflow": 0}, run=run) as app:
        async with app.engine.begin() as connection:
            if url.startswith("sqlite"):
                await connection.execute(text("pragma foreign_keys = on"))
            links = "create table links (entry integer references entries deferrable initially deferred)"
            await connection.execute(text(links))
        assert await app.run() == (False, [])


@every_factory
async def test_a_statement_that_timed_out_takes_the_transaction_with_it(postgresql, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        with suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await unit.execute(text("select pg_sleep(60)"))

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == (False, [])


@every_factory
async def test_a_healthy_transaction_shows_sqlalchemys_listeners_no_statement_of_ours(url, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))

    statements = []
    async with ledger(url, factory, run=run) as app:
        event.listen(
            app.engine.sync_engine, "before_cursor_execute", lambda *given: statements.append(given[2])
        )
        assert (await app.host.invoke("run")).is_successful
    assert len(statements) == 1


@shipped
async def test_a_connection_that_is_lost_just_before_its_commit_fails_only_that_invocation(url, factory):
    if url.startswith("sqlite"):
        pytest.skip("SQLite has no server to lose")

    async def run(request: int, unit: key_of(factory), engine: AsyncEngine) -> None:
        await unit.execute(add(request))
        if request == 1:
            backend = await unit.scalar(text("select pg_backend_pid()"))
            async with engine.connect() as other:
                await other.execute(text(f"select pg_terminate_backend({backend}, 10000)"))

    async with ledger(url, factory, run=run) as app:
        statuses = [(await app.host.invoke("run", number)).status for number in (1, 2, 3)]
        assert (statuses, await app.numbers()) == (["service-unavailable", "accepted", "accepted"], [2, 3])


@every_factory
@pytest.mark.parametrize("commits", [False, True])
async def test_a_connection_lost_before_its_commit_is_not_blamed_on_the_handler(postgresql, factory, commits):
    errors = []

    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        backend = await unit.scalar(text("select pg_backend_pid()"))
        other = create_engine(postgresql.replace("asyncpg", "psycopg"), poolclass=NullPool)
        with other.connect() as connection:  # It blocks the loop, so the driver hears nothing until it asks.
            connection.execute(text(f"select pg_terminate_backend({backend}, 10000)"))
        if commits:
            try:
                await unit.commit()
            except DBAPIError as error:
                errors.append(error)

    require("psycopg")
    async with ledger(postgresql, factory, run=run) as app:
        with capture_logs() as logs:
            assert await app.run() == (False, [])
    errors += [entry["exc_info"] for entry in logs if "exc_info" in entry]
    # A factory that swallows the error has indeed caught it.
    assert isinstance(errors[0], DBAPIError) or (factory is forgiving_session and not commits)


@every_factory
async def test_a_failed_invocation_rolls_back_a_savepoint_that_came_first(url, factory):
    async def run(request: None, unit: key_of(factory)) -> Result[None]:
        async with unit.begin_nested():
            await unit.execute(add(1))
        return Result.conflict()

    async with ledger(url, factory, run=run) as app:
        assert ((await app.host.invoke("run")).status, await app.numbers()) == ("conflict", [])


@pytest.mark.parametrize("factory", [session_unit_of_work, forgiving_session, closed_session, plain_session])
@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("ending", "outcome"),
    [(None, (False, [])), ("commit", (True, [1])), ("rollback", (True, [])), ("retry", (True, [2]))],
)
async def test_leaving_the_sessions_own_block_does_not_drop_its_work(
    url, factory, as_object, ending, outcome
):
    async def run(request: None, session: AsyncSession) -> None:
        async with session:
            if as_object:
                session.add(Entry(number=1))
            else:
                await session.execute(add(1))
            if ending in ("commit", "rollback"):
                await getattr(session, ending)()
        if ending == "retry":
            async with session:
                session.add(Entry(number=2))
                await session.commit()

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == outcome


@pytest.mark.parametrize(
    ("mode", "ending", "outcome"),
    [
        ("rollback_only", "commit", (True, [1, 2])),
        ("rollback_only", "flush", (True, [1, 2])),
        ("control_fully", "commit", (True, [1, 2])),
        ("control_fully", "flush", (False, [])),
        ("create_savepoint", "flush", (False, [])),
    ],
)
async def test_leaving_the_block_of_a_session_on_the_invocations_connection(url, mode, ending, outcome):
    async def joined(connection: AsyncConnection) -> AsyncIterator[AsyncSession]:
        async with AsyncSession(connection, join_transaction_mode=mode) as session:
            yield session

    async def run(request: None, connection: AsyncConnection, session: AsyncSession) -> None:
        await connection.execute(add(1))
        async with session:
            session.add(entry := Entry(number=2))
            await getattr(session, ending)()
            await session.refresh(entry)

    def register(services):
        services.add_scoped(AsyncSession, joined)

    async with ledger(url, unit_of_work, run=run, services=register) as app:
        assert await app.run() == outcome


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("unit", [Session, Connection, AsyncSession])
async def test_leaving_a_units_own_block_inside_the_factorys_transaction(sqlite, unit, writes):
    engine, statement = create_engine(sqlite.replace("+aiosqlite", "")), add(1) if writes else select(1)

    def begun() -> Iterator[Any]:
        with (sessionmaker(engine) if unit is Session else engine).begin() as opened:
            yield opened

    def blocking(request: None, given: unit) -> None:
        with given:
            given.execute(statement)

    async def waiting(request: None, given: AsyncSession) -> None:
        async with given:
            await given.execute(statement)

    options = {"run": blocking, "services": lambda services: services.add_scoped(unit, begun)}
    async with ledger(sqlite, begun_session, **{"run": waiting} if unit is AsyncSession else options) as app:
        assert await app.run() == (not writes, [])
    engine.dispose()


@pytest.mark.parametrize("factory", [*CONNECTIONS, *SESSIONS, closed_connection, closed_session])
@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
async def test_a_commit_as_text_is_checked_like_any_other(postgresql, driver, factory):
    pytest.importorskip(driver)
    late = "insert into links values (99)"  # Its constraint is checked at the commit.
    plans = [
        ([add(0), "COMMIT"], False),
        ([add(0), "/* done */ end transaction;", "select 1"], False),
        ([add(0), "commit and chain"], False),
        ([late, "commit", "select 1"], False),
        (["commit"], True),
        (["savepoint a", add(0), "rollback to a", "commit"], True),
    ]

    async def run(request: int, unit: key_of(factory)) -> None:
        for statement in (add(request), *plans[request - 1][0]):
            with suppress(DBAPIError):
                await unit.execute(text(statement) if isinstance(statement, str) else statement)

    async with ledger(postgresql.replace("asyncpg", driver), factory, run=run) as app:
        async with app.engine.begin() as connection:
            links = "create table links (entry integer references entries deferrable initially deferred)"
            await connection.execute(text(links))
        for number, (plan, saved) in enumerate(plans, 1):
            succeeded = (await app.host.invoke("run", number)).is_successful
            assert (succeeded, number in await app.numbers()) == (saved, saved), plan


@closing_only
async def test_a_commit_as_text_does_not_hide_that_sqlite_has_rolled_back(sqlite, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        for statement in (add(1), fatal(sqlite), add(2), text("commit")):
            with suppress(DBAPIError):
                await unit.execute(statement)

    async with ledger(sqlite, factory, run=run) as app:
        assert await app.run() == (False, [])


@shipped
async def test_a_handler_may_commit_or_roll_back_and_carry_on(url, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        await unit.commit()
        await unit.execute(add(2))
        try:
            await unit.execute(fatal(url))
        except IntegrityError:
            await unit.rollback()
        await unit.execute(add(3))

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (True, [1, 3])


async def test_rows_stay_readable_after_the_commit(url):
    async def run(request: None, session: AsyncSession) -> Result[Any]:
        session.add(entry := Entry(number=1, note="tea"))
        return Result.ok(entry)

    async with ledger(url, session_unit_of_work, run=run) as app:
        assert (await app.host.invoke("run")).payload.note == "tea"


@shipped
async def test_an_engine_that_autocommits_is_refused_before_any_write(url, factory, capfd):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))

    async with ledger(url, factory, engine={"isolation_level": "AUTOCOMMIT"}, run=run) as app:
        assert await app.run() == (False, [])
    assert "AUTOCOMMIT" in "".join(capfd.readouterr())


@shipped
async def test_an_engine_that_issues_its_own_begin_is_not_taken_to_autocommit(sqlite, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        async with unit.begin_nested():
            await unit.execute(add(1))

    async with ledger(sqlite, factory, engine={"connect_args": {"isolation_level": None}}, run=run) as app:
        event.listen(app.engine.sync_engine, "begin", lambda begun: begun.exec_driver_sql("BEGIN IMMEDIATE"))
        assert await app.run() == (True, [1])


@closing_only
@pytest.mark.parametrize(
    "statement",
    [add(1), text("-- a note\n  /* and one */ UPDATE entries SET note = 'x'")],
    ids=["insert", "update"],
)
async def test_a_factory_that_only_closes_fails_a_handler_that_wrote(url, factory, statement, capfd):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(statement)

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (False, [])
    assert "nothing had committed" in "".join(capfd.readouterr())


@pytest.mark.parametrize("change", ["add", "alter", "delete"])
async def test_a_session_that_is_closed_with_unflushed_changes_fails(sqlite, change):
    async def run(request: None, session: AsyncSession) -> None:
        entry = await session.get(Entry, 0)
        if change == "add":
            session.add(Entry(number=1))
        elif change == "alter":
            entry.note = "altered"
        else:
            await session.delete(entry)

    async with ledger(sqlite, closed_session, run=run) as app:
        assert await app.run() == (False, [])


@closing_only
@pytest.mark.parametrize("autocommit", [False, True])
async def test_a_factory_that_only_closes_suits_a_handler_that_commits_and_reads(url, factory, autocommit):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(add(1))
        if not autocommit:
            await unit.commit()
        await unit.execute(select(Entry).with_for_update())

    options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
    async with ledger(url, factory, engine=options, run=run) as app:
        assert await app.run() == (True, [1])


@closing_only
@pytest.mark.parametrize("how", ["no rows", "savepoint"])
async def test_a_factory_that_only_closes_suits_a_handler_that_changed_nothing(url, factory, how):
    async def run(request: None, unit: key_of(factory)) -> None:
        if how == "no rows":
            await unit.execute(text("insert into entries values (0, '') on conflict do nothing"))
        else:
            with suppress(IntegrityError):
                async with unit.begin_nested():
                    await unit.execute(add(1))
                    await unit.execute(add(0))

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (True, [])


@closing_only
@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
async def test_a_factory_that_only_closes_fails_a_write_that_reports_no_rows(postgresql, driver, factory):
    pytest.importorskip(driver)
    insert = "insert into entries values (1, '')"
    succeeds = {
        "select enter()": False,
        'select * from "enter"()': False,
        f"do $$ begin {insert}; end $$": False,
        "/* new */ create table more (number integer)": False,
        "select max(number) from entries": True,
        "select abs(number) from entries for update": True,
        "select nextval('numbers')": True,
        "create temp table scratch (number integer primary key, note text)": True,
        "select enter() from entries for update": False,
        "select enter(), nextval('numbers')": False,
        "notify news": False,
        "select pg_notify('news', '')": False,
        "select 'notify me'": True,
    }

    async def run(request: str, unit: key_of(factory)) -> None:
        await unit.execute(text(request))

    async with ledger(postgresql.replace("asyncpg", driver), factory, run=run) as app:
        async with app.engine.begin() as connection:
            await connection.execute(
                text(f"create function enter() returns void as $$ {insert} $$ language sql")
            )
            await connection.execute(text("create sequence numbers"))
        assert {each: (await app.host.invoke("run", each)).is_successful for each in succeeds} == succeeds
        assert await app.numbers() == []


@closing_only
async def test_a_savepoint_that_rolls_back_does_not_excuse_an_earlier_write(url, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        async with unit.begin_nested():
            await unit.execute(add(1))
        await (await unit.begin_nested()).rollback()

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (False, [])


async def test_a_session_that_its_factory_has_used_is_checked_too(url):
    async def prepared_session(engine: AsyncEngine) -> AsyncIterator[AsyncSession]:
        async with AsyncSession(engine) as session:
            await session.execute(select(1))
            yield session

    async def run(request: None, session: AsyncSession) -> None:
        await session.execute(add(1))

    async with ledger(url, prepared_session, run=run) as app:
        assert await app.run() == (False, [])


@every_factory
@pytest.mark.parametrize("more", ["nothing", "a second statement", "a second row"])
async def test_a_caught_error_is_harmless_if_its_statement_was_all_the_work(postgresql, factory, more):
    async def run(request: None, unit: key_of(factory)) -> None:
        rows = [{"number": 0}, {"number": 1}] if more == "a second row" else {"number": 0}
        with suppress(DBAPIError):
            await unit.execute(text("insert into entries values (:number, '')"), rows)
        if more == "a second statement":
            with suppress(DBAPIError):
                await unit.execute(add(1))

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == (more == "nothing", [])


@pytest.mark.parametrize("factory", [begun_session, closed_session])
@pytest.mark.parametrize("more", ["nothing", "an object beside", "an object after", "a statement after"])
async def test_a_caught_failure_to_flush_is_harmless_if_one_object_was_all_the_work(url, factory, more):
    async def run(request: None, session: AsyncSession) -> None:
        session.add_all([Entry(number=0), *[Entry(number=1)] * (more == "an object beside")])
        with suppress(IntegrityError):
            await session.flush()
        with suppress(InvalidRequestError):
            if more == "an object after":
                session.add(Entry(number=1))
            elif more == "a statement after":
                await session.execute(add(1))

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (more == "nothing", [])


@pytest.mark.parametrize("opener", ["handler", "class"])
async def test_a_caught_failure_to_flush_fails_a_session_that_is_no_service(url, opener):
    @dataclass
    class Work:
        session: AsyncSession

    async def work(engine: AsyncEngine) -> AsyncIterator[Work]:
        async with AsyncSession(engine) as session, session.begin():
            yield Work(session)

    async def given(request: None, work: Work) -> None:
        await work.session.execute(add(1))
        work.session.add(Entry(number=0))
        with suppress(IntegrityError):
            await work.session.flush()

    async def opening(request: None, engine: AsyncEngine) -> None:
        async with asynccontextmanager(work)(engine) as opened:
            await given(None, opened)

    run = opening if opener == "handler" else given
    async with ledger(url, unit_of_work, services=lambda s: s.add_scoped(Work, work), run=run) as app:
        assert await app.run() == (False, [])


@pytest.mark.parametrize("unit", ["connection", "session"])
async def test_a_failure_returned_from_inside_a_handlers_own_block_is_the_answer(url, unit):
    async def run(request: None, engine: AsyncEngine) -> Result[None]:
        async with engine.begin() if unit == "connection" else async_sessionmaker(engine).begin() as opened:
            await opened.execute(add(1))
            try:
                if unit == "connection":
                    await opened.execute(fatal(url))
                opened.add(Entry(number=0))
                await opened.flush()
            except IntegrityError:
                return Result.conflict()

    async with ledger(url, unit_of_work, run=run) as app:
        assert ((await app.host.invoke("run")).status, await app.numbers()) == ("conflict", [])


@shipped
async def test_a_commit_by_the_handler_saves_nothing_of_a_transaction_that_was_ended(url, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        for statement in (add(1), fatal(url), add(2)):
            with suppress(DBAPIError):
                await unit.execute(statement)
        await unit.commit()
        await unit.execute(add(3))

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (False, [])


async def test_a_unit_of_work_that_is_built_after_a_loss_does_not_commit(url):
    async def run(request: None, engine: AsyncEngine, scope: Scope) -> None:
        async with engine.begin() as connection:
            await connection.execute(add(1))
            with suppress(IntegrityError):
                await connection.execute(fatal(url))
        await (await scope.get(AsyncConnection)).execute(add(2))  # As a send through the outbox does.

    async with ledger(url, unit_of_work, run=run) as app:
        assert await app.run() == (False, [])


@every_factory
async def test_a_child_scope_raises_by_itself(url, factory):
    async def run(request: None, scope: Scope) -> None:
        async def work():
            async with scope.child() as child:
                unit = await child.get(key_of(factory))
                await unit.execute(add(1))
                with suppress(IntegrityError):
                    await unit.execute(fatal(url))

        with pytest.raises(RuntimeError, match="not saved"):
            await work()

    async with ledger(url, factory, run=run) as app:
        assert await app.run() == (True, [])


async def test_a_handler_may_try_again_when_an_error_has_left_its_own_block(url):
    async def run(request: None, engine: AsyncEngine) -> None:
        for number in (0, 2):
            with suppress(IntegrityError):
                async with AsyncSession(engine) as session, session.begin():
                    await session.execute(add(1))
                    session.add(Entry(number=number))
                    await session.flush()

    async with ledger(url, unit_of_work, run=run) as app:
        assert await app.run() == (True, [1, 2])


@pytest.mark.parametrize(
    ("raw", "then", "outcome"), [(1, 2, (True, [1, 2])), (1, 0, (False, [])), (0, None, (False, []))]
)
async def test_work_and_errors_on_psycopgs_own_connection_count(postgresql, raw, then, outcome):
    pytest.importorskip("psycopg")

    async def run(request: None, connection: AsyncConnection) -> None:
        driver = (await connection.get_raw_connection()).driver_connection
        with suppress(Exception):
            await driver.execute("insert into entries values (%s, '')", [raw])
            await connection.execute(add(then))

    async with ledger(postgresql.replace("asyncpg", "psycopg"), unit_of_work, run=run) as app:
        assert await app.run() == outcome


async def copy(unit, *numbers):
    connection = await unit.connection() if isinstance(unit, AsyncSession) else unit
    driver = (await connection.get_raw_connection()).driver_connection
    await driver.copy_records_to_table("entries", records=[(number, "") for number in numbers])


@every_factory
@pytest.mark.parametrize(("copied", "outcome"), [(2, (True, [1, 2])), (0, (False, []))])
async def test_an_error_on_asyncpgs_own_connection_counts(postgresql, factory, copied, outcome):
    async def run(request: None, unit: key_of(factory)) -> None:
        with suppress(StatementError):
            await unit.execute(text("select :unsent"))
        await unit.execute(add(1))
        with suppress(Exception):
            await copy(unit, copied)

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == outcome


@pytest.mark.parametrize("then", ["succeed", "fail", "catch"])
@pytest.mark.parametrize(
    ("factory", "committed"),
    [(each, []) for each in CONNECTIONS + SESSIONS]
    + [(each, [1]) for each in CONNECTIONS + SESSIONS if "begun" not in each.__name__],
)
async def test_a_copy_that_comes_first_is_part_of_the_transaction(postgresql, factory, committed, then):
    async def run(request: None, unit: key_of(factory)) -> Result[None]:
        for number in committed:
            await unit.execute(add(number))
            await unit.commit()
        await copy(unit, 2)
        if then == "catch":
            with suppress(Exception):
                await copy(unit, 0)
        return Result.conflict() if then == "fail" else Result.ok()

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == ((True, [*committed, 2]) if then == "succeed" else (False, committed))


@closing_only
@pytest.mark.parametrize(("copied", "outcome"), [([1], (False, [])), ([], (True, []))])
async def test_a_factory_that_only_closes_fails_a_copy(postgresql, factory, copied, outcome):
    async def run(request: None, unit: key_of(factory)) -> None:
        await copy(unit, *copied)

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == outcome


@pytest.mark.parametrize(
    ("factory", "last", "outcome"),
    [
        (unit_of_work, None, (True, [1, 2])),
        (unit_of_work, "rollback", (True, [1])),
        (closed_connection, "commit", (True, [1, 2])),
        (closed_connection, None, (False, [1])),
    ],
)
async def test_a_copy_on_psycopg_after_a_commit_is_not_lost(postgresql, factory, last, outcome):
    require("psycopg", install="pip install psycopg")

    async def run(request: None, connection: AsyncConnection) -> None:
        driver = (await connection.get_raw_connection()).driver_connection
        for number, end in [(1, "commit"), (2, last)]:
            async with driver.cursor().copy("copy entries from stdin") as rows:
                await rows.write_row((number, ""))
            if end:
                await getattr(connection, end)()

    async with ledger(postgresql.replace("asyncpg", "psycopg"), factory, run=run) as app:
        assert await app.run() == outcome


@pytest.mark.parametrize(
    ("factory", "end", "result", "outcome"),
    [
        (unit_of_work, "commit", Result.ok(), (True, [1, 2])),
        (unit_of_work, "commit", Result.conflict(), (False, [1])),
        (committed_connection, "rollback", Result.ok(), (True, [2])),
        (committed_connection, "rollback", Result.conflict(), (False, [])),
        (closed_connection, "commit", Result.ok(), (False, [1])),
        (session_unit_of_work, "commit", Result.ok(), (False, [1])),
    ],
)
@pytest.mark.parametrize("from_file", [False, True])
async def test_a_copy_on_asyncpg_after_a_commit_does_not_commit_by_itself(
    postgresql, factory, end, result, outcome, from_file
):
    async def run(request: None, unit: key_of(factory)) -> Result[None]:
        connection = await unit.connection() if isinstance(unit, AsyncSession) else unit
        driver = (await connection.get_raw_connection()).driver_connection
        await driver.copy_records_to_table("entries", records=[(1, "")])
        await getattr(unit, end)()
        if from_file:
            await driver.copy_to_table("entries", source=io.BytesIO(b"2\tnote\n"))
        else:
            await driver.copy_records_to_table("entries", records=[(2, "")])
        return result

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == outcome


async def test_a_handler_may_copy_on_a_connection_that_its_session_has_returned_to_the_pool(postgresql):
    async def run(request: None, engine: AsyncEngine, session: AsyncSession) -> None:
        await copy(session, 1)
        await session.commit()
        async with engine.connect() as connection:
            await copy(connection, 2)

    async with ledger(postgresql, session_unit_of_work, engine={"pool_size": 1}, run=run) as app:
        assert await app.run() == (True, [1, 2])


@closing_only
async def test_a_temporary_table_that_was_dropped_is_no_change(postgresql, factory):
    async def run(request: None, unit: key_of(factory)) -> None:
        await unit.execute(text("create temp table scratch (number integer)"))
        await unit.execute(text("drop table scratch"))

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == (True, [])


@pytest.mark.parametrize(
    ("factory", "succeeds"), [(unit_of_work, True), (closed_connection, False), (closed_session, False)]
)
async def test_a_notification_on_asyncpgs_connection_is_not_dropped_silently(postgresql, factory, succeeds):
    async def run(request: None, unit: key_of(factory)) -> None:
        connection = await unit.connection() if isinstance(unit, AsyncSession) else unit
        await (await connection.get_raw_connection()).driver_connection.execute("notify news")

    async with ledger(postgresql, factory, run=run) as app:
        assert await app.run() == (succeeds, [])


async def test_a_handler_may_begin_after_it_has_taken_the_drivers_connection(postgresql):
    async def run(request: None, connection: AsyncConnection) -> None:
        driver = (await connection.get_raw_connection()).driver_connection
        async with connection.begin():
            await driver.execute("insert into entries values (1, '')")

    async with ledger(postgresql, closed_connection, run=run) as app:
        assert await app.run() == (True, [1])


@pytest.mark.parametrize("factory", [unit_of_work, session_unit_of_work])
async def test_a_copy_rolls_back_with_a_scope_that_is_no_invocation(postgresql, factory):
    async with ledger(postgresql, factory) as app:
        with suppress(ZeroDivisionError):
            async with app.host.scope() as scope:
                await copy(await scope.get(key_of(factory)), 1)
                raise ZeroDivisionError
        assert await app.numbers() == []


async def test_a_copy_on_a_singleton_connection_still_commits_by_itself(postgresql):
    async def run(request: None, connection: AsyncConnection) -> None:
        await copy(connection, 1)

    def services(given):
        given.add_singleton(AsyncConnection, closed_connection)

    async with ledger(postgresql, session_unit_of_work, services=services, run=run) as app:
        assert await app.run() == (True, [1])


async def test_a_copy_on_a_connection_that_the_handler_opens_still_commits_by_itself(postgresql):
    async def run(request: None, engine: AsyncEngine, unused: AsyncConnection) -> None:
        async with engine.connect() as connection:
            await copy(connection, 1)

    async with ledger(postgresql, unit_of_work, run=run) as app:
        assert await app.run() == (True, [1])


async def test_a_handler_that_takes_the_sessions_connection_may_still_choose_its_isolation(postgresql):
    async def run(request: None, session: AsyncSession) -> None:
        await (await session.connection()).execute(text("set transaction isolation level serializable"))

    async with ledger(postgresql, session_unit_of_work, run=run) as app:
        assert await app.run() == (True, [])


@pytest.mark.parametrize("factory", [closed_connection, closed_session, *CONNECTIONS, *SESSIONS])
async def test_a_factory_that_only_closes_is_noticed_inside_a_class_of_the_applications(url, factory):
    @dataclass(slots=True)
    class Work:
        unit: Any

    async def work(engine: AsyncEngine) -> AsyncIterator[Work]:
        async with asynccontextmanager(factory)(engine) as unit:
            yield Work(unit)

    async def run(request: None, work: Work) -> None:
        await work.unit.execute(add(1))

    async with ledger(url, unit_of_work, services=lambda s: s.add_scoped(Work, work), run=run) as app:
        assert await app.run() == ((False, []) if "closed" in factory.__name__ else (True, [1]))


@every_factory
async def test_a_closable_class_may_hold_the_scopes_own_unit_of_work(url, factory):
    class Entries:
        def __init__(self, unit: key_of(factory)) -> None:
            self.unit = unit

        def close(self) -> None: ...

    async def run(request: None, entries: Entries) -> None:
        await entries.unit.execute(add(1))

    async with ledger(url, factory, services=lambda s: s.add_scoped(Entries), run=run) as app:
        assert await app.run() == (True, [1])


async def test_a_session_may_leave_the_commit_to_the_scopes_connection(url):
    def joined(connection: AsyncConnection) -> AsyncSession:
        return AsyncSession(connection)

    async def run(request: None, session: AsyncSession) -> None:
        session.add(Entry(number=1))
        await session.flush()

    async with ledger(
        url, unit_of_work, services=lambda s: s.add_scoped(AsyncSession, joined), run=run
    ) as app:
        assert await app.run() == (True, [1])


async def test_a_handlers_own_transaction_is_checked_and_one_outside_any_invocation_is_not(url):
    async def run(request: None, engine: AsyncEngine) -> None:
        async with engine.begin() as connection:
            await connection.execute(add(1))
            with suppress(IntegrityError):
                await connection.execute(fatal(url))

    async with ledger(url, unit_of_work, run=run) as app:
        assert await app.run() == (False, [])
        await run(None, app.engine)


@pytest.mark.parametrize("error", ["none", "statement", "flush"])
async def test_a_synchronous_session_on_a_handlers_thread(sqlite, error):
    engine = create_engine(sqlite.replace("+aiosqlite", ""))

    def session() -> Iterator[Session]:
        with Session(engine) as opened, opened.begin():
            yield opened

    def run(request: None, session: Session) -> None:
        session.execute(add(1))
        with suppress(IntegrityError):
            if error == "statement":
                session.execute(fatal(sqlite))
            session.add(Entry(number=0 if error == "flush" else 2))
            session.flush()

    async with ledger(
        sqlite, unit_of_work, services=lambda s: s.add_scoped(Session, session), run=run
    ) as app:
        assert await app.run() == ((True, [1, 2]) if error == "none" else (False, []))
    engine.dispose()


def test_an_application_without_a_database_imports_none():
    code = (
        "import sys; from benzene_hosting import HostBuilder, Startup; HostBuilder(Startup).build()\n"
        "print({'sqlalchemy', 'sqlite3'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
