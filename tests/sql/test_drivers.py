"""A PostgreSQL driver's own connection as the unit of work."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType

import pytest

from benzene_hosting import HostBuilder
from tests.servers import wait_until_async
from tests.support import startup

Connection = NewType("Connection", object)
ONE, TWO = "insert into notes values (1)", "insert into notes values (2)"
SLOW, DISCONNECT = "select pg_sleep(60)", "select pg_terminate_backend(pg_backend_pid())"


@pytest.fixture(params=["asyncpg", "asyncpg pool", "psycopg"])
def driver(request):
    pytest.importorskip(request.param.split()[0])
    return request.param


def factory_for(driver, url):
    async def transaction() -> AsyncIterator[Any]:
        if driver == "psycopg":
            import psycopg

            async with await psycopg.AsyncConnection.connect(url) as connection:
                yield connection
            return
        import asyncpg

        if driver == "asyncpg pool":
            async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:  # noqa: SIM117
                async with connection.transaction():
                    yield connection
            return
        connection = await asyncpg.connect(url)
        try:
            async with connection.transaction():
                yield connection
        finally:
            await connection.close()

    return transaction


@pytest.mark.parametrize(
    ("statements", "saved"),
    [
        ([ONE, TWO], [1, 2]),
        ([ONE, ONE], None),
        ([ONE, ONE, TWO], None),
        ([ONE, SLOW], None),
        ([ONE, DISCONNECT], None),
        ([ONE, DISCONNECT, TWO, "rollback"], None),
        ([ONE, "savepoint a", ONE, "rollback to a", TWO], [1, 2]),
        ([ONE, ONE, "rollback"], []),
        ([ONE, ONE, "COMMIT"], None),
        ([ONE, SLOW, "-- done\nend;", "select 1"], None),
        ([ONE, "savepoint a", ONE, "rollback to a; commit"], [1]),
        ([ONE, ONE, "rollback", TWO, "commit"], [2]),
    ],
)
async def test_success_means_committed(postgresql, driver, statements, saved):
    import asyncpg

    async def run(request: None, connection: Connection) -> None:
        for statement in statements:
            with suppress(Exception):
                running = asyncio.ensure_future(connection.execute(statement))
                if statement == SLOW:
                    await wait_until_async(lambda: outside.fetchval(sleeping))
                    running.cancel()
                    await asyncio.wait([running])
                else:
                    await running

    url = postgresql.replace("+asyncpg", "")
    sleeping = "select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    application = startup(
        lambda app: app.add_handler(run, "run"), lambda s: s.add_scoped(Connection, factory_for(driver, url))
    )
    outside = await asyncpg.connect(url)
    try:
        await outside.execute("create table notes (number integer primary key)")
        async with HostBuilder(application).build() as host:
            result = await host.invoke("run")
        numbers = [number for (number,) in await outside.fetch("select number from notes order by 1")]
    finally:
        await outside.close()
    assert (result.is_successful, numbers) == (saved is not None, saved or [])


@dataclass
class Plain:
    connection: Any


@dataclass(slots=True)
class Slotted:
    connection: Any


class Tupled(NamedTuple):
    connection: Any


async def outcome(url, factory, *handlers):
    """Whether each handler succeeded, and what is saved afterwards."""
    import asyncpg

    def configure(app):
        for number, handler in enumerate(handlers):
            app.add_handler(handler, f"run{number}")

    outside = await asyncpg.connect(url)
    try:
        await outside.execute("create table notes (number integer primary key)")
        async with HostBuilder(
            startup(configure, lambda s: s.add_scoped(Connection, factory))
        ).build() as host:
            results = [(await host.invoke(f"run{number}")).is_successful for number in range(len(handlers))]
        return *results, [number for (number,) in await outside.fetch("select number from notes order by 1")]
    finally:
        await outside.close()


def running(*statements):
    async def run(request: None, given: Connection) -> None:
        connection = given.connection if isinstance(given, Plain | Slotted | Tupled) else given
        for statement in statements:
            with suppress(Exception):
                await (
                    getattr(connection, statement)() if statement.isalpha() else connection.execute(statement)
                )

    return run


@pytest.fixture
def dsn(postgresql):
    return postgresql.replace("+asyncpg", "")


@pytest.mark.parametrize("wrapper", [Plain, Slotted, Tupled])
async def test_a_connection_inside_an_object_is_checked(dsn, driver, wrapper):
    async def wrapped() -> AsyncIterator[Any]:
        async with asynccontextmanager(factory_for(driver, dsn))() as connection:
            yield wrapper(connection)

    assert await outcome(dsn, wrapped, running(ONE, ONE), running(TWO)) == (False, True, [2])


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("ending", ["close", "rollback", "commit"])
async def test_a_factory_that_never_commits_fails_a_handler_that_wrote(dsn, driver, ending, wrapped):
    import asyncpg

    async def factory() -> AsyncIterator[Any]:
        if driver == "psycopg":
            connection = await pytest.importorskip("psycopg").AsyncConnection.connect(dsn)
        else:
            connection = await (pool.acquire() if "pool" in driver else asyncpg.connect(dsn))
            await connection.execute("begin")
        try:
            yield Plain(connection) if wrapped else connection
            if ending != "close":
                await (getattr(connection, ending)() if driver == "psycopg" else connection.execute(ending))
        finally:
            await (pool.release(connection) if "pool" in driver else connection.close())

    asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # The pool tells of each rollback.
    handlers = running(ONE), running("select * from notes"), running(TWO, "commit;")
    async with asyncpg.create_pool(dsn, min_size=1, max_size=1) as pool:
        commits = ending == "commit"
        assert await outcome(dsn, factory, *handlers) == (commits, True, True, [1, 2] if commits else [2])


async def test_a_transaction_that_the_handler_begins_on_asyncpg_and_leaves_open(dsn):
    import asyncpg

    async def connect() -> Any:
        return await asyncpg.connect(dsn)

    handlers = running("begin;", ONE), running(TWO), running("close")
    assert await outcome(dsn, connect, *handlers) == (False, True, True, [2])


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ([(ONE,), (ONE,)], (False, [])),
        ([("select 1 / 0",)], (True, [])),
        ([(ONE,), ("select $1::integer", "refused by the driver")], (True, [1])),
    ],
)
async def test_a_transaction_that_the_handler_begins_and_ends_on_asyncpg(dsn, statements, expected):
    import asyncpg

    async def connect() -> Any:
        return await asyncpg.connect(dsn)

    async def run(request: None, connection: Connection) -> None:
        async with connection.transaction():
            for statement in statements:
                with suppress(asyncpg.PostgresError):
                    await connection.execute(*statement)

    assert await outcome(dsn, connect, run) == expected


@pytest.mark.parametrize(
    ("then", "expected"), [(None, (False, [])), ("retry", (True, [1])), ("rollback", (True, []))]
)
async def test_a_handler_may_answer_a_commit_that_fails_on_asyncpg(dsn, then, expected):
    import asyncpg

    async def connect() -> Any:
        return await asyncpg.connect(dsn)

    async def run(request: None, connection: Connection) -> None:
        await connection.execute("create temp table late (n integer unique deferrable initially deferred)")
        with suppress(asyncpg.UniqueViolationError):
            async with connection.transaction():
                await connection.execute(f"{ONE}; insert into late values (1), (1)")
        if then == "retry":
            async with connection.transaction():
                await connection.execute(ONE)
        elif then:
            await connection.execute(then)

    assert await outcome(dsn, connect, run) == expected


async def test_a_handlers_own_commit_on_psycopg_is_checked(dsn):
    pytest.importorskip("psycopg")
    handlers = running(ONE, ONE, "commit"), running(ONE, ONE, "rollback", TWO, "commit", "close")
    assert await outcome(dsn, factory_for("psycopg", dsn), *handlers) == (False, True, [2])


@pytest.mark.parametrize("in_transaction", [False, True])
async def test_a_lost_connection_that_autocommits_has_lost_work_only_in_a_transaction(dsn, in_transaction):
    psycopg = pytest.importorskip("psycopg")

    async def factory() -> AsyncIterator[Any]:
        async with (
            await psycopg.AsyncConnection.connect(dsn, autocommit=True) as connection,
            connection.transaction() if in_transaction else nullcontext(),
        ):
            yield connection

    found = await outcome(dsn, factory, running(ONE, DISCONNECT))
    assert found == ((False, []) if in_transaction else (True, [1]))


@pytest.mark.parametrize("form", ["returned", "closing", "with", "transaction", "shared"])
async def test_psycopg_on_a_handlers_thread(dsn, form):
    psycopg = pytest.importorskip("psycopg")

    def returned() -> Any:
        return psycopg.connect(dsn)

    def yielded() -> Iterator[Any]:
        if form == "shared":
            with shared.transaction():
                yield shared
            return
        with closing(psycopg.connect(dsn, row_factory=psycopg.rows.dict_row)) as connection:
            blocks = {"closing": nullcontext(), "with": connection, "transaction": connection.transaction()}
            with blocks[form]:
                yield connection

    def blocking(*statements):
        def run(request: None, connection: Connection) -> None:
            for statement in statements:
                with suppress(psycopg.Error):
                    connection.execute(statement)

        return run

    commits = form not in ("returned", "closing")
    handlers = blocking(TWO, TWO), blocking(ONE), blocking("select 1")
    with psycopg.connect(dsn) as shared:
        found = await outcome(dsn, returned if form == "returned" else yielded, *handlers)
    assert found == (False, commits, True, [1] * commits)
