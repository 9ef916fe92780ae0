"""`benzene services`, `graph` and `check`, which describe an application without starting it."""

import json
import logging
import re
import sys
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Generic, TypeVar

import pytest
from click.testing import CliRunner
from dependency_injector import containers, providers
from pydantic import BaseModel, Field

from benzene import Clock, Context, Next, ProblemWriter, Result, SendContext
from benzene_hosting import Feature, Sender
from benzene_hosting.cli import main
from benzene_hosting.idempotency import Idempotency, IdempotencyStore, MemoryIdempotencyStore
from tests.support import ROOT, startup

T = TypeVar("T")
SECRET = "hunter2"


class Mailer:
    def __init__(self, password: str = "") -> None:
        self.password = password

    def __repr__(self):
        return f"Mailer({self.password})"


class LoudMailer(Mailer): ...


class Repository(Generic[T]): ...


class MailSettings(BaseModel):
    password: str = SECRET


class FrozenClock(Clock): ...


class SignedProblems(ProblemWriter):
    def __init__(self, mailer: Mailer) -> None: ...


class OwnStore(MemoryIdempotencyStore): ...


class Legacy(containers.DeclarativeContainer):
    config = providers.Configuration(default={"password": SECRET})
    password = providers.Object(SECRET)
    option = config.password
    mailer = providers.Singleton(Mailer, password)
    attribute = mailer.provided.password


def open_mailer(password: str = ""):
    yield Mailer(password)


@pytest.fixture
def benzene(monkeypatch):
    """Runs a command on the application that `configure` and `services` make."""

    def run(*arguments, configure=None, services=None):
        monkeypatch.setitem(sys.modules, "described", SimpleNamespace(App=startup(configure, services)))
        done = CliRunner().invoke(main, [*arguments, "described:App"], catch_exceptions=False)
        assert SECRET not in done.output
        return done

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return run


@pytest.fixture
def listed(benzene):
    """The lines of `benzene services`, as lists of cells under each title. It checks them against `--json`."""

    def run(**application):
        groups = {"Replaceable defaults": [], "Services": []}
        for line in benzene("services", **application).stdout.splitlines():
            if line in groups:
                group = groups[line]
            elif not line.startswith("  Key "):
                group.append(re.split(r"\s{2,}", line.strip()))
        defaults, own = groups.values()
        rows = json.loads(benzene("services", "--json", **application).stdout)
        assert [list(row.values())[:4] for row in rows] == [cells[:4] for cells in defaults + own]
        assert [row["default"] for row in rows] == [True] * len(defaults) + [False] * len(own)
        return SimpleNamespace(defaults={key: cells for key, *cells in defaults}, own=own)

    return run


def test_an_empty_application_has_only_the_defaults(listed):
    found = listed()
    assert found.own == []
    assert found.defaults["Serializer"] == ["JsonSerializer", "class", "singleton", "framework"]
    assert found.defaults["MessageSender"] == ["MessageSender", "class", "scoped", "framework"]
    assert {"MessageRouter", "VersionSelector", "ProblemWriter", "Clock", "Backoff"} <= set(found.defaults)


@pytest.mark.parametrize(
    ("register", "line"),
    [
        (lambda s: s.add_scoped(Mailer, LoudMailer), ["Mailer", "LoudMailer", "class", "scoped"]),
        (lambda s: s.add_transient(Mailer, open_mailer), ["Mailer", "open_mailer", "factory", "transient"]),
        (
            lambda s: s.add_scoped(Mailer, partial(open_mailer, SECRET)),
            ["Mailer", "open_mailer", "factory", "scoped"],
        ),
        (
            lambda s: s.add_instance(Mailer, LoudMailer(SECRET)),
            ["Mailer", "LoudMailer", "instance", "singleton"],
        ),
        (
            lambda s: s.add_instance(Annotated[str, "password"], SECRET),
            ["Annotated[str, 'password']", "str", "instance", "singleton"],
        ),
        (lambda s: s.add_scoped(Repository[int]), ["Repository[int]", "Repository[int]", "class", "scoped"]),
        (
            lambda s: s.add_settings(MailSettings, section="mail"),
            ["MailSettings", "section 'mail'", "settings", "singleton"],
        ),
        (
            lambda s: s.add_transient(Mailer, providers.Factory(LoudMailer, SECRET)),
            ["Mailer", "LoudMailer", "provider", "transient"],
        ),
        (lambda s: s.add_singleton(str, providers.Object(SECRET)), ["str", "str", "provider", "singleton"]),
        (lambda s: s.add_alias(Mailer, Context), ["Mailer", "Context", "alias", "scoped"]),
    ],
)
def test_each_kind_of_registration(listed, register, line):
    assert listed(services=register).own == [[*line, "application"]]


def test_an_adopted_container(listed):
    own = [cells[:4] for cells in listed(services=lambda s: s.add_container(Legacy)).own]
    assert ["Annotated[str, 'password']", "str", "provider", "singleton"] in own
    assert ["Annotated[Mailer, 'mailer']", "Mailer", "provider", "singleton"] in own
    assert ["Mailer", "Annotated[Mailer, 'mailer']", "alias", "singleton"] in own


def test_every_registration_of_a_key_is_listed_and_the_last_wins(listed):
    def services(services):
        services.add_alias(Mailer, Repository)
        services.add_singleton(Mailer)
        services.add_scoped(Mailer, LoudMailer)

    assert listed(services=services).own == [
        ["Mailer", "Repository", "alias", "unknown", "application, superseded by the next"],
        ["Mailer", "Mailer", "class", "singleton", "application, superseded by the next"],
        ["Mailer", "LoudMailer", "class", "scoped", "application"],
    ]


@pytest.mark.parametrize(
    ("register", "kind"),
    [
        (lambda s: s.add_singleton(Clock, FrozenClock), "class"),
        (lambda s: s.add_instance(Clock, FrozenClock()), "instance"),
        (lambda s: (s.add_singleton(FrozenClock), s.add_alias(Clock, FrozenClock)), "alias"),
    ],
)
def test_a_replaced_default(listed, register, kind):
    line = listed(services=register).defaults["Clock"]
    assert line == ["FrozenClock", kind, "singleton", "application, replacing the default"]


def test_a_features_store_is_a_default_that_the_application_can_replace(listed):
    def configure(app):
        app.use(Idempotency(store=MemoryIdempotencyStore()))

    given = listed(configure=configure).defaults["IdempotencyStore"]
    assert given == ["MemoryIdempotencyStore", "instance", "singleton", "framework"]
    replaced = listed(configure=configure, services=lambda s: s.add_singleton(IdempotencyStore, OwnStore))
    line = replaced.defaults["IdempotencyStore"]
    assert line == ["OwnStore", "class", "singleton", "application, replacing the default"]


class Mailing(Feature):
    def configure(self, app):
        app.add_default(Mailer)

    async def handle(self, context: Context, next: Next, mailer: Mailer) -> None:
        await next()


def test_the_default_of_a_third_partys_feature(listed):
    def configure(app):
        app.use(Mailing())

    assert listed(configure=configure).defaults["Mailer"] == ["Mailer", "class", "singleton", "application"]
    replaced = listed(configure=configure, services=lambda s: s.add_singleton(Mailer, LoudMailer))
    assert replaced.defaults["Mailer"][::3] == ["LoudMailer", "application, replacing the default"]


def test_a_client_that_a_handler_asks_for_is_a_default(listed):
    aiohttp = pytest.importorskip("aiohttp")

    async def fetch(url: str, session: aiohttp.ClientSession) -> None: ...

    found = listed(configure=lambda app: app.add_handler(fetch, "fetch"))
    assert found.defaults["ClientSession"] == ["ClientSession", "client", "singleton", "framework"]
    assert found.own == []


def test_the_manual_shows_the_samples_real_lines():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)[1]
    printed = CliRunner().invoke(main, ["services", "samples.orders"]).stdout
    real = [line.split() for line in printed.splitlines()]
    assert [line for line in shown.splitlines() if line.split() not in real] == []


@pytest.mark.parametrize("command", ["services", "graph", "check"])
def test_a_broken_application_gives_every_start_up_problem(benzene, command):
    def services(services):
        services.add_singleton(ProblemWriter, SignedProblems)
        services.add_singleton(Clock, Repository)

    done = benzene(command, services=services)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "2 problems" in done.stderr and "Mailer is needed by `mailer`" in done.stderr


class Pager(Sender):
    transport = "pager"

    async def send(self, send: SendContext, pages: Repository[str]) -> Result[None]:
        return Result.accepted()


async def greet(name: str, mailers: Sequence[Mailer], log: logging.Logger) -> Result[str]:
    return Result.ok(name)


def busy_services(services):
    services.add_instance(Mailer, Mailer(SECRET))
    services.add_scoped(Repository[str])
    services.add_singleton(ProblemWriter, SignedProblems)


def busy_application(app):
    app.add_handler(greet, "greet").use(Mailing()).route_outbound("page:*", to=Pager())


def test_the_graph_has_what_handlers_parts_and_replaced_defaults_need(benzene):
    nodes = json.loads(benzene("graph", "--json", configure=busy_application, services=busy_services).stdout)
    names = {node["id"]: node["name"] for node in nodes}
    needs = [(node["name"], [names[need] for need in node["needs"]]) for node in nodes if node["needs"]]
    assert needs == [
        ("greet", ["greet"]),
        ("greet", ["Sequence[Mailer]", "Logger"]),
        ("Mailing.handle", ["Mailer"]),
        ("Pager.send", ["Repository[str]"]),
        ("ProblemWriter (SignedProblems)", ["Mailer"]),
        ("Sequence[Mailer]", ["Mailer"]),
    ]


def test_check_shows_the_applications_handlers_and_not_the_frameworks(benzene):
    report = json.loads(benzene("check", "--json", configure=busy_application, services=busy_services).stdout)
    assert report["handlers"] == [{"topic": "greet", "handler": "greet", "types": "str -> str"}]
    assert report["outbound"] == [{"topics": "page:*", "transport": "pager"}]
    assert "There are no handlers" in benzene("check").stdout


def test_check_names_a_request_without_its_rules(benzene):
    async def show(id: Annotated[int, Field(ge=1)]) -> None: ...

    assert " int -> None" in benzene("check", configure=lambda app: app.add_handler(show, "show")).stdout
