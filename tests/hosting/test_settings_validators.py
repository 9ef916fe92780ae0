"""What the validators around a nested pydantic-settings class see and do. The library alone is the oracle."""

import copy
import os
import traceback
from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired
from unittest.mock import patch

import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    SecretStr,
    Tag,
    ValidationError,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode
from typing_extensions import TypedDict

from benzene import StartupError
from benzene_hosting import Configuration, Feature
from benzene_hosting.testing import TestHost
from tests.hosting.test_settings_classes import bind, folder, refusal  # noqa: F401
from tests.support import startup


class Database(BaseSettings, env_prefix="DB_"):
    host: str = "unset"
    port: int = 1
    user: str = "unset"
    limits: dict[str, int] = {}


class Bare(BaseSettings):
    host: str = "unset"
    user: str = "unset"


class App(BaseSettings, env_prefix="APP_", env_nested_delimiter="__"): ...


def in_place(values):
    values["host"] = values.get("host", "none") + "!"
    values.get("limits", {})["added"] = 1
    return values


EDITS = {
    "nothing": lambda values: values,
    "in place": in_place,
    "copy": lambda values: in_place(copy.deepcopy(values)),
    "add": lambda values: {"user": "added", **values},
    "remove": lambda values: {key: value for key, value in values.items() if key != "port"},
    "new keys": lambda values: {key.lower(): value for key, value in values.items()},
    "object": lambda values: Database(**values),
}


def outer_class(base, place, mode, see, **field):
    """A class whose validator hands `see` the input of `db`."""

    def whole(values):
        return values | {"db": see(values["db"])} if "db" in values else values

    change = whole if place == "model" else see
    function = (
        (lambda cls, v: change(v)) if mode == "before" else (lambda cls, v, handler: handler(change(v)))
    )
    decorator = model_validator(mode=mode) if place == "model" else field_validator("db", mode=mode)
    fields = {"db": (Database, Field(**field))}
    return create_model("Outer", __base__=base, __validators__={"check": decorator(function)}, **fields)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("mode", ["before", "wrap"])
@pytest.mark.parametrize("place", ["field", "model"])
@pytest.mark.parametrize(
    "variables",
    [
        {"APP_DB__HOST": "outer", "APP_DB__PORT": "2", "DB_PORT": "3", "DB_USER": "own"},
        {"APP_DB": '{"port": 2, "limits": {"Gold": 2}}', "DB_HOST": "own", "DB_LIMITS": '{"tin": 3}'},
        {"APP_DB": "{}", "DB_USER": "own"},
        {"DB_USER": "own"},
    ],
)
def test_a_validator_sees_and_does_what_it_would_without_the_host(variables, place, mode, edit):
    seen = []

    def see(value):
        seen.append(copy.deepcopy(value))
        return EDITS[edit](value) if isinstance(value, dict) else value

    outer = outer_class(App, place, mode, see, default_factory=Database)
    with patch.dict(os.environ, variables):
        alone, expected = outer(), seen.copy()
        seen.clear()
        found = bind(outer)
    assert (found, seen) == (alone, expected)
    assert found.model_dump(exclude_unset=True) == alone.model_dump(exclude_unset=True)


@pytest.mark.parametrize("mode", ["before", "wrap"])
@pytest.mark.parametrize("place", ["field", "model"])
def test_a_plain_model_is_given_its_sections_keys_and_no_default(place, mode):
    seen = []
    outer = outer_class(BaseModel, place, mode, lambda v: seen.append(v) or v, default_factory=Database)
    assert bind(outer, "o", DB_USER="own").db.user == "own"
    assert bind(outer, "o", O__DB__HOST="a", DB_USER="own").db == Database(host="a", user="own")
    assert seen == [{"host": "a"}] and type(seen[0]) is dict


def test_a_changed_value_keeps_its_layer(folder):  # noqa: F811
    outer = outer_class(BaseModel, "field", "before", lambda values: {k: v * 2 for k, v in values.items()})
    (folder / "appsettings.json").write_text('{"O": {"Db": {"Host": "file", "User": "file"}}}')
    found = bind(outer, "o", config={"o:db:port": "2"}, DB_HOST="own", DB_PORT="3")
    assert found.db == Database(host="own", user="filefile", port=22)


def test_a_key_that_a_validator_renames_is_not_unknown_and_stays_masked():
    outer = outer_class(BaseModel, "field", "before", lambda v: {"host": v.pop("hosts"), **v})
    config = Configuration({"O:Db:hosts": "a", "o:db:usr": "b"})
    assert (found := config.bind(outer, "o")).db.host == "a"
    assert [each.split()[0] for each in config.misspellings()] == ["o:db:usr"]
    assert [each.key for each in config.describe("o", found) if each.secret] == ["o:db:host"]


def from_address(text):
    return {"host": text.removeprefix("db://")} if isinstance(text, str) else text


Addressed = Annotated[Bare, BeforeValidator(from_address)]


@dataclass
class Pair:
    first: Addressed


class Constructed(BaseModel):
    inner: Addressed

    def __init__(self, **values):
        super().__init__(**values)


class Deep(BaseSettings, defer_build=True):
    inner: Addressed
    parent: "Deep | None" = None


async def test_a_class_that_a_validator_fills_still_reads_by_the_hosts_rules(monkeypatch):
    class Outer(BaseModel):
        one: Addressed
        many: dict[str, list[Addressed | None]]
        pair: Pair
        constructed: Constructed
        deep: Deep
        implied: Bare

        @model_validator(mode="before")
        @classmethod
        def imply(cls, values):
            return values | {"implied": {"host": "a"}}

    class Reporting(Feature):
        source: Addressed

        async def handle(self, context, next): ...

    monkeypatch.setenv("USER", "root")
    keys = ["one", "many:x:0", "pair:first", "constructed:inner", "deep:inner", "deep:parent:inner"]
    config = dict.fromkeys([*(f"o:{key}" for key in keys), "benzene:reporting:source"], "db://a")
    app = startup(lambda app: app.use(Reporting(source=None)), lambda s: s.add_settings(Outer, section="o"))
    async with TestHost(app, config=config) as host:
        found, [feature] = await host.get(Outer), host.host.find_parts(Reporting)
    made = [found.one, *found.many["x"], found.pair.first, found.constructed.inner, found.implied]
    made += [found.deep.inner, found.deep.parent.inner, feature.source]
    assert made == [Bare(host="a", user="unset")] * 8 and type(found.constructed) is Constructed


class Early(BaseModel):
    late: "Late" = {"size": 1}


class Late(TypedDict):
    main_db: Bare
    size: int
    tag: NotRequired[str]


def test_a_class_is_found_behind_a_forward_reference_and_in_a_typed_dict():
    found = bind(Early, "o", O__LATE__MAINDB__HOST="a", O__LATE__TAG="b", USER="root")
    assert found.late == {"size": 1, "tag": "b", "main_db": Bare(host="a", user="unset")}


def test_text_that_is_not_to_be_decoded_reaches_the_validator():
    class Outer(App):
        db: Annotated[Database, NoDecode, BeforeValidator(lambda text: {"host": text})]

    assert bind(Outer, APP_DB='{"port": 2}').db == Database(host='{"port": 2}')


def test_a_change_in_place_is_made_once_though_another_field_is_read_again():
    class Outer(App):
        db: Annotated[Database, BeforeValidator(in_place)]
        regions: list[str]

    assert bind(Outer, APP_DB__HOST="a", APP_REGIONS="eu,us").db.host == "a!"


def test_a_wrap_validator_may_catch_the_nested_classs_error():
    def or_none(value, handler):
        try:
            return handler(value)
        except ValidationError:
            return None

    class Outer(App):
        db: Annotated[Database | None, WrapValidator(or_none)]

    assert bind(Outer, APP_DB__HOST="a", DB_PORT="x").db is None


def test_every_problem_is_reported_and_none_that_a_validator_mends():
    class Needy(BaseSettings, env_prefix="NEEDY_"):
        token: str

    class Outer(BaseModel):
        mended: Needy = Field(default_factory=Needy)
        lacking: Needy = Field(default_factory=Needy)
        db: Annotated[Database, BeforeValidator(lambda text: {"port": text})]
        size: int

        @model_validator(mode="before")
        @classmethod
        def mend(cls, values):
            return values | {"mended": {"token": "a"}}

    text = refusal(Outer, "o", O__DB="hunter2")
    assert "3 problems" in text and "hunter2" not in text
    assert "o:lacking:token is missing" in text and "o:db:port (from" in text and "o:size is missing" in text


class Disk(BaseSettings):
    kind: Literal["disk"] = "disk"
    path: str = ""


class Memory(BaseSettings):
    kind: Literal["memory"] = "memory"
    size: int = 1


@pytest.mark.parametrize(
    "store",
    [
        Disk | Memory,
        Annotated[Disk | Memory, Discriminator("kind")],
        Annotated[
            Annotated[Disk, Tag("disk")] | Annotated[Memory, Tag("memory")],
            Discriminator(lambda values: values.get("kind", "memory")),
        ],
    ],
)
def test_a_unions_member_is_chosen_by_what_the_validator_leaves(store):
    def rename(values):
        return values | {"kind": "memory"} if values.get("kind") == "ram" else values

    outer = create_model("Outer", store=Annotated[store, BeforeValidator(rename)])
    assert bind(outer, "o", O__STORE__KIND="ram").store == Memory()
    assert bind(outer, "o", O__STORE__SIZE="2").store == Memory(size=2)


@pytest.mark.parametrize("error", [ValueError, RuntimeError])
@pytest.mark.parametrize("variable", ["VAULT_TOKEN", "APP_VAULT__TOKEN"])
def test_an_outer_validators_error_shows_no_nested_secret(variable, error):
    class Vault(BaseSettings, env_prefix="VAULT_"):
        token: SecretStr

    class Outer(App):
        vault: Vault = Field(default_factory=Vault)

        @model_validator(mode="after")
        def check(self):
            raise error(f"{self.vault.token.get_secret_value()} has expired")

    secret = "hunter2"
    with pytest.raises(StartupError, match=r"The settings Outer .*: .*\*\*\* has expired") as raised:
        bind(Outer, **{variable: secret})
    assert secret not in "".join(traceback.format_exception(raised.value))
