"""Each `benzene` command on a generated service, at a usual size and at ten times that size.

The figures are the command's own CPU time and peak memory. They include starting Python, which the first row shows.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.harness import growth_heading, report_growth

HEAD = """
from datetime import datetime
from uuid import UUID
from pydantic import BaseModel, Field
from benzene import Result, message
from benzene_hosting import Startup
from benzene_hosting.http import Http, http_endpoint

class Address(BaseModel):
    street: str
    city: str
"""
HANDLER = """
class Request{n}(BaseModel):
    name: str = Field(max_length=50)
    quantities: list[int]
    address: Address | None = None

class Reply{n}(BaseModel):
    id: UUID
    placed_at: datetime
    held: {held}

class Store{n}: ...

@message("thing{n}:create")
@http_endpoint("POST", "/things{n}")
async def create{n}(request: Request{n}, store: Store{n}) -> Result[Reply{n}]: ...
"""
ENTITY = """
class Entity{n}(BaseModel):
    parent: Entity{parent} | None
    others: list[Entity{other}]
"""
STARTUP = """
class Service(Startup):
    def configure_services(self, services, config):
        for n in range({size}):
            services.add_scoped(globals()[f"Store{{n}}"])

    def configure(self, app, config):
        app.add_handlers(*(globals()[f"create{{n}}"] for n in range({size}))).mount(Http())
"""
SETTINGS = """
from pydantic import create_model
from benzene_hosting import Startup

class Service(Startup):
    def configure_services(self, services, config):
        for n in range({size} // 10):
            model = create_model(f"Part{{n}}", **{{f"key{{k}}": (int, 0) for k in range(10)}})
            services.add_settings(model, section=f"part{{n}}")
"""
OUTBOX = """
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine
from benzene_hosting import Startup
from benzene_hosting.memory import MemoryConsumer, MemorySender
from benzene_hosting.outbox.sql import add_sql_outbox
from benzene_hosting.sql import unit_of_work

async def open_database():
    yield (engine := create_async_engine("sqlite+aiosqlite:///outbox.db"))
    await engine.dispose()

class Service(Startup):
    def configure_services(self, services, config):
        services.add_singleton(AsyncEngine, open_database)
        services.add_scoped(AsyncConnection, unit_of_work)
        add_sql_outbox(services)

    def configure(self, app, config):
        app.mount(MemoryConsumer()).route_outbound("*", to=MemorySender(), outbox=True)
"""
DOTNET_OUTBOX = Path(__file__).parents[1] / "tests/porting/recordings/outbox-sqlite.sql"


def write_handlers(folder, size):
    handlers = "".join(HANDLER.format(n=n, held="Address") for n in range(size))
    (folder / "service.py").write_text(HEAD + handlers + STARTUP.format(size=size))


def write_linked(folder, size):
    """Each reply holds an entity, and each entity two earlier ones."""
    source = HEAD + "Entity0 = Address"
    for n in range(size):
        source += ENTITY.format(n=n + 1, parent=n // 2, other=n * 3 // 4)
        source += HANDLER.format(n=n, held=f"Entity{n + 1}")
    (folder / "service.py").write_text(source + STARTUP.format(size=size))


def write_settings(folder, size):
    (folder / "service.py").write_text(SETTINGS.format(size=size))
    values = {f"Part{n}": {f"Key{k}": 7777 for k in range(10)} for n in range(size // 10)}
    (folder / "appsettings.json").write_text(json.dumps(values))


def write_outbox(folder, size):
    """.NET has given up every row, so `migrate` makes the dead letters that the next commands work on."""
    (folder / "service.py").write_text(OUTBOX)
    with closing(sqlite3.connect(folder / "outbox.db")) as database, database:
        database.executescript(DOTNET_OUTBOX.read_text(encoding="utf-8"))
        database.execute("delete from BenzeneOutbox")
        row = "?, 'order:ship', '{}', '', '{}', '2027-01-01 09:00:00+00:00', 3, null, 2, 'no', null, null, ''"
        database.executemany(f"insert into BenzeneOutbox values ({row})", ((n,) for n in range(size)))


#: For each command, what its output must contain. `{size}` and `{last}` are the number of things and the last one's.
SUITES = (
    (1, "handler", write_handlers, {"check service": "create{last}"}),
    (
        100,
        "handlers",
        write_handlers,
        {
            "check service": "create{last}",
            "spec service > spec.json": "Reply{last}",
            "spec service --type openapi": "/things{last}",
            "spec service --type asyncapi": "thing{last}:create",
            "services service": "Store{last}",
            "graph service": "Store{last}",
            "diff spec.json spec.json --json": '"changes": []',
            "client spec.json": "def thing{last}_create",
            "import spec.json port --json": '"mismatches": []',
        },
    ),
    (6, "linked models", write_linked, {"check service": "create{last}", "spec service": "Entity{size}"}),
    (100, "keys", write_settings, {"config service": "PART9__KEY9"}),
    (
        1000,
        "rows",
        write_outbox,
        {
            "migrate service": "moved {size} parked",
            "dead-letters list service": "outbox has more",
            "dead-letters list service --limit 0": " {size} ",
            "dead-letters replay service --all": "Replayed {size} of outbox",
        },
    ),
)


def run(command, folder, expected):
    """The microseconds and the peak bytes of one run."""
    words, _, file = command.partition(" > ")
    output = folder / (file or "output.txt")
    with output.open("w") as stdout:
        arguments = [sys.executable, "-m", "benzene_hosting", *words.split()]
        child = subprocess.Popen(arguments, cwd=folder, stdout=stdout)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0 and expected in output.read_text(), command
    return (usage.ru_utime + usage.ru_stime) * 1e6, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def main():
    growth_heading("benzene")
    for size, unit, write, commands in SUITES:
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            folders = {size: Path(small), size * 10: Path(large)}
            for count, folder in folders.items():
                write(folder, count)
            for command, expected in commands.items():
                runs = [run(command, at, expected.format(size=n, last=n - 1)) for n, at in folders.items()]
                report_growth(command, f"{size:,} {unit}", *zip(*runs, strict=True))


if __name__ == "__main__":
    main()
