"""A read and an insert on PostgreSQL. Each framework is on uvicorn, and the database shares wrk's core."""

import os

import sqlalchemy as sql

from benchmarks import load
from benchmarks.everyday.calls import FRAMEWORKS, GET_ONE, INVALID, NOT_FOUND, POST
from benchmarks.everyday.on_postgres import ADD, TABLE
from benchmarks.everyday.shop import ORDERS
from benchmarks.everyday.sockets import compare
from tests.servers.programs import Postgres

#: SQLAlchemy's pool keeps five connections, and opens and closes any more each time.
CONNECTIONS = 5


def verify(servers, engine):
    """Only the valid order is stored, and it is there when the answer comes."""

    def rows():
        with engine.connect() as connection:
            return connection.scalar(sql.select(sql.func.count()).select_from(TABLE))

    for name, server in servers.items():
        before = rows()
        for case in (NOT_FOUND, INVALID, POST):
            assert server.ask(*case.request)[0] in case.codes, (name, case.title)
        assert rows() == before + 1, name


def main():
    if not load.is_possible():
        return
    with Postgres() as postgres:
        os.sched_setaffinity(postgres.child.process.pid, load.CORES[1:2])
        engine = sql.create_engine(postgres.url.replace("asyncpg", "psycopg"), poolclass=sql.NullPool)
        with engine.begin() as connection:
            TABLE.create(connection)
            connection.execute(ADD, [order.model_dump(by_alias=False) for order in ORDERS])
            connection.execute(sql.text("analyze"))
        env = {"DATABASE_URL": postgres.url}
        servers = {
            name: load.Served("uvicorn", f"benchmarks.everyday.on_postgres:{name}_app", env=env)
            for name in FRAMEWORKS
        }
        with load.serving(servers):
            verify(servers, engine)
            for case in (GET_ONE, POST):
                titled = case._replace(title=f"{case.title}, on PostgreSQL")
                compare(titled, servers, {"blacksheep": 1}, connections=CONNECTIONS)
