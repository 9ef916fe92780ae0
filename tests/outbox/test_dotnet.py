"""Taking over the table of .NET's outbox, as it was recorded."""

import asyncio
import json
import random
import sqlite3
import sys
import types
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from sqlalchemy.ext.asyncio import create_async_engine

from benzene import StartupError
from benzene_hosting import Sender
from benzene_hosting.cli import main
from benzene_hosting.outbox import OutboxQueue, OutboxRelay
from benzene_hosting.parts import Migration
from tests.outbox.shop import Shop

RECORDINGS = Path(__file__).parents[1] / "porting" / "recordings"
TIMES = ("CreatedAtUtc", "LeaseUntil")


def recorded_rows():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((RECORDINGS / "outbox-sqlite.sql").read_text("utf-8"))
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute("select * from BenzeneOutbox")]


RECORDED = recorded_rows()


def in_seconds(seconds):
    return str(datetime.now(UTC) + timedelta(seconds=seconds))


class Port(Shop):
    """A service on the database of the .NET service that it replaces."""

    def builder(self, more=None, sender=None):
        return super().builder(self.route, sender)

    def route(self, app):
        (wire,) = app.find_declared(Sender)
        app.route_outbound("order:*", to=wire, outbox=True)

    async def create(self):
        script = (RECORDINGS / f"outbox-{self.url.partition('+')[0]}.sql").read_text("utf-8")
        await self.sql(script[script.index("CREATE TABLE") :].partition(";")[0])

    async def add(self, *rows):
        for row in rows:
            row = RECORDED[2] | {"HeadersJson": "{}", "CreatedAtUtc": in_seconds(0)} | row
            if "postgresql" in self.url:
                row |= {name: datetime.fromisoformat(row[name]) for name in TIMES if row[name]}
            await self.sql(f'insert into "BenzeneOutbox" values (:{", :".join(row)})', row)

    async def unsent(self):
        return [
            each
            for (each,) in await self.sql('select "Id" from "BenzeneOutbox" where "Status" <> 1 order by 1')
        ]

    async def migrate(self, dry_run=False):
        async with self.host().unstarted() as host:
            (migration,) = host.services.instances(Migration)
            return await migration.run(host, dry_run)

    async def deliver(self):
        async with self.host() as host:
            await (await host.get(OutboxRelay)).flush()
        return [send.message_id for send in self.sends]


@pytest.fixture
async def port(url):
    await (port := Port(url)).create()
    return port


async def health(host):
    check = (await host.invoke("benzene:healthcheck")).payload["healthChecks"]["outbox"]
    return check["status"], check["data"]


async def test_the_recorded_rows_stop_start_up_until_they_are_migrated_and_then_go_out_as_they_were(port):
    await port.add(*RECORDED, {"Id": "sent", "Status": 1})
    with pytest.raises(StartupError, match=r"BenzeneOutbox has 3 pending and 0 parked.*`benzene migrate`"):
        await port.deliver()
    assert await port.migrate() == ({"pending rows of BenzeneOutbox": 3}, {})
    assert await port.migrate() == ({}, {})
    assert await port.deliver() == [row["Id"] for row in RECORDED]
    for send, row in zip(port.sends, RECORDED, strict=True):
        headers = {name.lower(): value for name, value in json.loads(row["HeadersJson"]).items()}
        assert (send.body, send.metadata()) == (row["Payload"].encode(), headers | {"topic": row["Topic"]})
    assert [send.topic.version for send in port.sends] == ["", "v2", ""]
    kept = await port.sql('select "PayloadType" from "BenzeneOutbox" where "DispatchedAtUtc" is not null')
    assert (await port.unsent(), len(kept)) == ([], 3)


async def test_the_command_and_its_dry_run(port, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "port", types.SimpleNamespace(Port=port.startup(port.route)))

    async def command(*arguments):
        result = await asyncio.to_thread(CliRunner().invoke, main, ["migrate", "port:Port", *arguments])
        return result.exit_code, result.output

    await port.add(*RECORDED)
    assert await command("--dry-run") == (0, "outbox: would move 3 pending rows of BenzeneOutbox.\n")
    assert len(await port.unsent()) == 3
    with pytest.raises(sa.exc.DBAPIError, match="benzene_outbox"):
        await port.is_empty()
    assert await command() == (0, "outbox: moved 3 pending rows of BenzeneOutbox.\n")


async def test_a_parked_row_becomes_a_dead_letter_that_can_be_replayed(port):
    await port.add({"Id": "p", "Status": 2, "AttemptCount": 10, "LastError": "The queue\nis gone"})
    with pytest.raises(StartupError, match="0 pending and 1 parked"):
        await port.deliver()
    assert await port.migrate() == ({"parked rows of BenzeneOutbox to the dead letters": 1}, {})
    assert await port.deliver() == []
    async with port.host() as host:
        queue = await host.get(OutboxQueue)
        (letter,) = [each async for each in queue.peek()]
        assert (letter.message_id, letter.attempts, letter.reason) == ("p", 10, "The queue is gone")
        await queue.replay([letter.id])
    assert await port.deliver() == ["p"]


async def test_rows_that_are_leased_damaged_or_without_a_route_stay_and_are_named(port):
    await port.add(
        {"Id": "leased", "LeaseUntil": in_seconds(120)},
        {"Id": "lapsed", "LeaseUntil": in_seconds(-1)},
        {"Id": "damaged", "HeadersJson": "{"},
        {"Id": "unrouted", "Topic": "mail:send"},
    )
    moved, left = await port.migrate()
    assert (sum(moved.values()), await port.unsent()) == (1, ["damaged", "leased", "unrouted"])
    for words, reason in zip(("has leased", "the id 'damaged'", "'mail:send', which no"), left, strict=True):
        assert words in reason
    with pytest.raises(StartupError, match="3 pending"):
        await port.deliver()


async def test_a_row_with_any_damage_is_moved_whole_or_left_and_counted(sqlite):
    luck, payloads = random.Random(1), {}
    await (port := Port(sqlite)).create()
    with closing(sqlite3.connect(sqlite.partition("///")[2])) as database, database:
        for number in range(200):
            row = luck.choice(RECORDED) | {"Id": str(number), "Status": luck.choice([0, 2])}
            name = luck.choice(["HeadersJson", "Topic", "Payload", "CreatedAtUtc"])
            cut = luck.randrange(len(row[name]))
            row[name] = row[name][:cut] + luck.choice('{}[]",:0\\é') + row[name][cut + luck.randrange(3) :]
            payloads[row["Id"]] = row["Payload"].encode()
            database.execute(f"insert into BenzeneOutbox values (:{', :'.join(row)})", row)
    moved, left = await port.migrate()
    stayed, rows = await port.unsent(), await port.sql("select details, body from benzene_outbox")
    assert (sum(moved.values()), sum(left.values())) == (len(rows), len(stayed))
    assert {json.loads(details)["messageId"]: body for details, body in rows} == {
        name: payload for name, payload in payloads.items() if name not in stayed
    }


async def test_an_interrupted_migration_moves_each_row_once(port):
    ids = [f"{number:03}" for number in range(120)]
    await port.add(*({"Id": each} for each in ids))
    marks = []

    def cut_off(connection, cursor, statement, *_):
        if statement.startswith('UPDATE "BenzeneOutbox"'):
            marks.append(statement)
            if len(marks) == 2:
                raise ConnectionError

    sa.event.listen(sa.Engine, "after_cursor_execute", cut_off)
    try:
        with pytest.raises(ConnectionError):
            await port.migrate()
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", cut_off)
    assert await port.unsent() == ids[100:]
    await port.migrate()
    assert sorted(await port.deliver()) == ids


async def test_two_migrations_and_dotnets_relay_never_take_the_same_row(port):
    ids = [f"{number:03}" for number in range(150)]
    await port.add(*({"Id": each} for each in ids))
    await port.sql("create table if not exists sales (number integer)")
    engine, leased = create_async_engine(port.url), []
    claim = sa.text(
        """update "BenzeneOutbox" set "LeaseUntil" = '2999-01-01 00:00:00+00:00'
        where "Id" = :id and "Status" = 0 and "LeaseUntil" is null"""
    )

    async def relay(some):
        for each in some:
            async with engine.begin() as connection:
                if (await connection.execute(claim, {"id": each})).rowcount:
                    leased.append(each)

    order = random.Random(1).sample(ids, 100)
    await relay(order[:1])
    await asyncio.gather(relay(order[1:]), port.migrate(), port.migrate())
    await engine.dispose()
    port.config["benzene:outbox:dotnet"] = "beside"
    assert sorted(await port.deliver() + leased) == ids


async def test_health_counts_what_dotnet_writes_after_the_start(url):
    async with (port := Port(url)).host() as host:
        assert await health(host) == ("ok", {"waiting": 0, "failing": 0, "oldestSeconds": 0, "dead": 0})
        await port.create()
        await port.add({"Id": "late", "CreatedAtUtc": in_seconds(-100)})
        status, data = await health(host)
    assert (status, data["waiting"], data["BenzeneOutbox"]) == ("warning", 1, {"pending": 1, "parked": 0})
    assert 100 <= data["oldestSeconds"] < 200


@pytest.mark.parametrize("stuck", [{"Status": 2}, {"CreatedAtUtc": in_seconds(-600)}])
async def test_beside_dotnet_it_starts_and_warns_only_of_what_dotnet_is_not_sending(port, stuck):
    port.config["benzene:outbox:dotnet"] = "beside"
    await port.add({"Id": "new"})
    async with port.host() as host:
        status, data = await health(host)
        assert (status, data["waiting"]) == ("ok", 1)
        await port.add({"Id": "old"} | stuck)
        assert (await health(host))[0] == "warning"
    assert (port.sends, await port.unsent()) == ([], ["new", "old"])


async def test_another_services_table_is_left_alone(port):
    port.config["benzene:outbox:dotnet"] = "ignore"
    await port.add({"Id": "theirs"})
    async with port.host() as host:
        assert (await health(host))[1]["waiting"] == 0
    assert (await port.migrate(), await port.unsent()) == (({}, {}), ["theirs"])


async def test_a_table_that_cannot_be_read_stops_nothing_and_shows_in_health(url):
    await (port := Port(url)).sql('create table "BenzeneOutbox" (other integer)')
    async with port.host() as host:
        status, data = await health(host)
    assert (status, list(data["BenzeneOutbox"])) == ("warning", ["error"])


async def test_a_table_with_another_name_schema_and_naming_convention(postgresql):
    await (port := Port(postgresql, dotnet_table="shop.outbox")).create()
    await port.add({"Id": "a"})
    await port.sql("create schema shop")
    for change in ('rename "HeadersJson" to headers_json', 'rename "Status" to status', "set schema shop"):
        await port.sql(f'alter table "BenzeneOutbox" {change}')
    await port.sql('alter table shop."BenzeneOutbox" rename to outbox')
    assert await port.migrate() == ({"pending rows of outbox": 1}, {})
    assert await port.deliver() == ["a"]


async def test_sqlite_finds_each_batch_by_its_ids_and_not_among_all_unsent_rows(tmp_path):
    queries = []

    def note(connection, cursor, statement, parameters, *_):
        if "is_free" in statement:
            queries.append((statement, parameters))

    with closing(sqlite3.connect(tmp_path / "port.db")) as database:
        database.executescript((RECORDINGS / "outbox-sqlite.sql").read_text("utf-8"))
        port = Port(f"sqlite+aiosqlite:///{tmp_path}/port.db")
        await port.add(*({"Id": str(n)} for n in range(97)))
        sa.event.listen(sa.Engine, "before_cursor_execute", note)
        try:
            assert await port.migrate() == ({"pending rows of BenzeneOutbox": 100}, {})
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", note)
        ((statement, parameters),) = queries
        assert "(Id=?)" in str(database.execute(f"explain query plan {statement}", parameters).fetchall())
