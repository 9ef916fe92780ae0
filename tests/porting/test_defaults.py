"""Defaults, and parameters that stand alone, through `spec`, `client`, `import` and `diff`."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

from benzene import JsonSerializer, MessageSender, Result
from benzene_hosting import HostBuilder
from benzene_hosting.describe import document as describe
from benzene_hosting.http import Http, HttpRoute, HttpSender
from tests.contract.gallery import Size
from tests.porting.documents import HOSTILE, TEXT, benzene, document, record, saved
from tests.porting.test_client import generate  # noqa: F401
from tests.porting.test_headers_and_files import breaks, contract, url_of
from tests.porting.test_import import imported, succeeds
from tests.support import startup

pytestmark = pytest.mark.slow


class Stated(BaseModel):
    since: date | None = date(2020, 1, 2)
    until: datetime = datetime(2030, 1, 2, tzinfo=UTC)
    opens: time = time(9)
    wait: timedelta = timedelta(days=-1, seconds=5)
    owner: UUID = UUID(int=7)
    salt: bytes = b"\xff\x00"
    sizes: list[Size] = [Size.LARGE]
    prices: dict[str, Decimal | None] = {HOSTILE: Decimal("1.5"), "none": None}
    tags: set[str] = Field(default_factory=set)
    either: int | str = "a"


class Paging(BaseModel):
    number: int = 1


class Unstated(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    paging: Paging | None = Paging(number=2)
    token: SecretStr = SecretStr("a secret")


def served(handler, path="/a"):
    app = startup(lambda app: app.add_handler(handler, "a").add_endpoint(HttpRoute("GET", path, "a")))
    return describe(HostBuilder(app).build())


def sent(model):
    return json.loads(JsonSerializer().serialize(model, type(model)))


def test_a_client_has_the_services_defaults_or_leaves_the_member_out(generate):  # noqa: F811
    module = generate(contract(Stated, Unstated))
    assert sent(module.Stated()) == sent(Stated())
    assert sent(module.Unstated()) == {}


@pytest.mark.parametrize("form", ["uuid", "date", "time", "date-time", "date-span", "byte"])
def test_a_default_that_does_not_fit_its_format_is_left_out(generate, form):  # noqa: F811
    request = record({"a": TEXT | {"format": form, "default": HOSTILE}})
    assert sent(generate(document([{"topic": "a", "request": request}])).ARequest()) == {}


async def lone(page_size: Size = Size.LARGE) -> Result[Stated]: ...


async def raw(request: bytes) -> Result[bytes]: ...


@pytest.mark.parametrize("handler", [lone, raw])
def test_an_import_breaks_no_caller(tmp_path, handler):
    imported(tmp_path, source := served(handler))
    command = [sys.executable, "-m", "benzene_hosting", "spec"]
    derived = subprocess.run(command, cwd=tmp_path / "out", capture_output=True, check=True).stdout
    assert json.loads(derived)["requests"] == source["requests"]
    assert benzene("diff", saved(tmp_path, source), "-", input=derived).output == "No changes.\n"


def test_an_imports_tests_pass_for_requests_that_are_text_in_json(tmp_path):
    forms = [
        {"format": "uuid"},
        {"format": "date"},
        {"enum": ["new"]},
        {"nullable": True},
        {"format": "byte"},
        {},
    ]
    requests = [{"topic": f"t{number}", "request": TEXT | form} for number, form in enumerate(forms)]
    imported(tmp_path, document(requests, runtime="python"))
    assert "7 passed" in succeeds(tmp_path / "out", "pytest")


def test_an_import_names_the_defaults_that_it_cannot_write(tmp_path):
    notes = imported(tmp_path, contract(Unstated))["notes"]
    assert any("a default for Unstated.id, Unstated.paging, Unstated.token." in each for each in notes)


def test_an_import_names_a_lone_parameter_whose_default_it_cannot_write(tmp_path):
    source = served(limit_10)
    source["requests"][0]["request"]["default"] = "ten"
    notes = imported(tmp_path, source)["notes"]
    assert "The source has a default for limit of a. Write it in handlers.py." in notes


def test_an_import_names_a_lone_parameter_whose_default_is_a_secret(tmp_path):
    async def sign_in(token: SecretStr = SecretStr("a secret")) -> None: ...  # noqa: B008

    notes = imported(tmp_path, served(sign_in))["notes"]
    assert "The source has a default for token of a. Write it in handlers.py." in notes


def test_a_whole_default_may_be_written_with_a_point(generate):  # noqa: F811
    request = record({"size": {"type": "integer", "default": 12.0}})
    assert repr(generate(document([{"topic": "a", "request": request}])).ARequest().size) == "12"


def test_diff_knows_a_default_that_is_computed(tmp_path):
    fields = ({}, {"a": UUID}, {"a": (UUID, Field(default_factory=uuid4))}, {"a": (UUID, UUID(int=1))})
    absent, required, computed, stated = (contract(create_model("A", **each)) for each in fields)
    assert breaks(tmp_path, computed, required) and breaks(tmp_path, computed, stated)
    assert not breaks(tmp_path, absent, computed) and not breaks(tmp_path, required, computed)


async def limit(limit: int) -> None: ...
async def limit_10(limit: int = 10) -> None: ...
async def limit_20(limit: int = 20) -> None: ...
async def count(count: int) -> None: ...
async def count_10(count: int = 10) -> None: ...
async def unnamed(request: int) -> None: ...


@pytest.mark.parametrize(
    ("old", "new", "path", "expected"),
    [
        (limit_10, count_10, "/a", True),
        (limit_10, limit_20, "/a", True),
        (limit_10, limit, "/a", True),
        (limit, count, "/a", True),
        (unnamed, limit_10, "/a", True),
        (limit, limit_10, "/a", False),
        (unnamed, limit, "/a", False),
        (limit, count, "/a/{limit}", False),
    ],
)
def test_diff_knows_a_lone_parameter(tmp_path, old, new, path, expected):
    assert breaks(tmp_path, served(old, path), served(new, path)) is expected


@pytest.mark.parametrize(("declared", "default", "value"), [(int, 10, 3), (list[str], [], ["a&b", "c"])])
async def test_a_client_sends_a_lone_parameter_by_its_name(generate, declared, default, value):  # noqa: F811
    async def echo(limit=default):
        return Result.ok(limit)

    echo.__annotations__ = {"limit": declared, "return": Result[declared]}
    route = HttpRoute("GET", "/a", "a")
    app = startup(lambda app: app.add_handler(echo, "a").add_endpoint(route).mount(Http(port=0)))
    async with HostBuilder(app).build("server") as peer:
        sender = HttpSender(url=url_of(peer), routes={"a": "GET /a?x=1&limit={limit}"})
        caller = HostBuilder(startup(lambda app: app.route_outbound("*", to=sender))).build("in-process")
        async with caller, caller.scope() as scope:
            client = generate(describe(peer)).AppClient(await scope.get(MessageSender))
            assert (await client.a(value)).payload == value
