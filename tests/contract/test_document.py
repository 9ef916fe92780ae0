import json
import subprocess
import sys
from dataclasses import make_dataclass
from enum import Enum
from ipaddress import IPv4Address
from typing import Annotated, Any, Generic, TypedDict, TypeVar

import jsonschema
import msgspec
import pytest
import yaml
from click.testing import CliRunner
from pydantic import BaseModel, HttpUrl, Json, PlainSerializer, create_model

from benzene import Result
from benzene.contract import contract_hash, input_schema, output_schema, registration_hash
from benzene_hosting import HostBuilder
from benzene_hosting.cli import main
from benzene_hosting.describe import document
from benzene_hosting.http import Http
from benzene_hosting.memory import MemoryConsumer
from benzene_hosting.testing import TestHost
from tests.contract.service import Grade, Page, Parcel, ParcelId, ParcelsStartup
from tests.support import startup, startup_error

T = TypeVar("T")


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def described(source, kind="server", **config):
    return document(HostBuilder(source).with_config(config).build(kind))


def publishing(*types, names=None):
    def configure(app):
        for number, declared in enumerate(types):
            app.declare_event(f"event:{number}", declared)
        for declared, name in (names or {}).items():
            app.name_schema(declared, name)

    return configure


def test_the_document():
    found = described(ParcelsStartup, **{"benzene:service:version": "7"})
    assert found["requests"] == [
        {
            "topic": "parcel:put",
            "httpMappings": [{"method": "PUT", "path": "/parcels/{parcel_id}"}],
            "request": ref("Parcel"),
            "response": ref("Parcel"),
        },
        {
            "topic": "parcel:remove",
            "httpMappings": [{"method": "DELETE", "path": "/parcels/{id}"}],
            "request": ref("ParcelId"),
        },
        {
            "topic": "parcel:search",
            "httpMappings": [{"method": "GET", "path": "/parcels"}],
            "request": ref("Search"),
            "response": ref("ParcelPage"),
        },
        {
            "topic": "parcel:watch",
            "httpMappings": [{"method": "GET", "path": "/parcels/watch"}],
            "request": {},
            "response": {"type": "array", "items": ref("ParcelId")},
        },
    ]
    assert found["events"] == [{"topic": "parcel:scanned", "version": "v1", "message": ref("Scanned")}]
    assert found["sends"] == [{"topic": "depot:find", "request": ref("ParcelId"), "response": ref("Paging")}]
    identity = ("service", "serviceVersion", "runtime", "messageEndpoint", "transports", "profile")
    assert [found[member] for member in identity] == [
        "parcels",
        "7",
        "python",
        "/benzene/invoke",
        ["http"],
        {"name": "cloud-service"},
    ]
    assert (found["contractHash"], found["registrationHash"]) == (
        contract_hash(found),
        registration_hash(found),
    )
    assert described(ParcelsStartup, "worker")["contractHash"] == found["contractHash"]


def test_schemas_say_what_is_written():
    schemas = described(ParcelsStartup)["components"]["schemas"]
    assert schemas["Parcel"]["properties"] == {
        "parcelId": {"type": "integer"},
        "labelText": {"type": "string", "description": "What the label says."},
        "declaredValue": {"type": "number", "default": 1.5},
        "grade": {"type": "integer", "nullable": True, "allOf": [ref("Grade")], "default": None},
        "size": {"type": "array", "items": {"type": "integer"}, "default": [1, 1]},
        "inside": {"type": "array", "items": ref("Parcel"), "default": []},
        "isEmpty": {"type": "boolean"},
    }
    assert schemas["Parcel"]["required"] == list(schemas["Parcel"]["properties"])
    assert schemas["Grade"] == {"type": "integer", "enum": [1, 2], "x-enum-varnames": ["LOW", "HIGH"]}
    assert schemas["Scanned"]["properties"] == {
        "scanner": {"type": "string", "format": "uuid"},
        "at": {"type": "string", "format": "date-time"},
        "took": {"type": "string", "format": "date-span"},
        "photo": {"type": "string", "format": "byte"},
        "side": {"type": "string", "nullable": True, "allOf": [{"type": "string", "enum": ["in", "out"]}]},
        "reading": {
            "x-benzene-union": {"anyOf": [{"type": "integer"}, {"type": "string"}], "nullable": False}
        },
    }


@pytest.mark.parametrize(
    ("declared", "schema"),
    [
        (Annotated[int, PlainSerializer(str)], {}),
        (HttpUrl, {"type": "string", "format": "uri"}),
        (IPv4Address, {"type": "string", "format": "ipv4"}),
        (dict[str, Any], {"type": "object", "additionalProperties": {}}),
        (set[int] | None, {"type": "array", "items": {"type": "integer"}, "nullable": True}),
    ],
)
def test_other_types(declared, schema):
    assert described(startup(publishing(declared)))["events"][0]["message"] == schema


class ModelBox(BaseModel, Generic[T]):
    held: T


class StructBox(msgspec.Struct, Generic[T]):
    held: T


class DictBox(TypedDict, Generic[T], total=False):
    held: T


def test_generic_types_lead_with_their_arguments():
    types = (
        ModelBox[Grade],
        StructBox[Page[int]],
        DictBox[list[Grade]],
        ModelBox[ModelBox[str]],
        Page[ParcelId],
    )
    schemas = described(startup(publishing(*types, names={ParcelId: "Key"})))["components"]["schemas"]
    assert set(schemas) == {
        *("Grade", "GradeModelBox", "IntPage", "IntPageStructBox", "GradeListDictBox"),
        *("StrModelBox", "StrModelBoxModelBox", "Key", "KeyPage"),
    }
    assert "required" not in schemas["GradeListDictBox"]


def test_a_name_clash_fails_start_up_unless_the_schemas_agree():
    one, same, other = (make_dataclass("Item", [(name, str)]) for name in ("sku", "sku", "code"))
    assert list(described(startup(publishing(one, same)))["components"]["schemas"]) == ["Item"]
    error = startup_error(publishing(one, make_dataclass("Basket", [("items", list[other])])))
    assert all(part in error for part in ("'Item'", "event:0", "event:1", "name_schema"))
    renamed = described(startup(publishing(one, other, names={other: "Other"})))
    assert list(renamed["components"]["schemas"]) == ["Item", "Other"]
    assert "only letters" in startup_error(publishing(one, names={one: "An item"}))
    assert "object or enum" in startup_error(publishing(one, names={list[one]: "Items"}))


@pytest.mark.parametrize(
    ("one", "name"),
    [
        (Grade, "Grade"),
        (Enum("Side", "IN OUT"), "Side"),
        (Page[Parcel], "ParcelPage"),
        (msgspec.defstruct("Item", [("sku", str)]), "Item"),
        (TypedDict("Item", {"sku": str}), "Item"),
        (make_dataclass("Größe", [("sku", str)]), "Gre"),
    ],
)
def test_every_kind_of_type_can_clash(one, name):
    assert repr(name) in startup_error(publishing(list[one], make_dataclass(name, [("code", str)])))


@pytest.mark.parametrize("holding", [lambda model: model, lambda model: Json[model]])
def test_a_model_that_several_types_share_can_clash(holding):
    shared, other = create_model("Item", sku=str), create_model("Item", code=str)
    basket, order = create_model("Basket", item=holding(shared)), create_model("Order", item=shared)
    assert "'Item'" in startup_error(publishing(basket, order, other))


def test_start_up_derives_no_schema_where_no_name_can_clash():
    code = (
        "import sys, benzene_hosting as b; from samples.versioning import VersioningStartup as s; "
        "b.HostBuilder(s).build('lambda'); print('benzene.contract' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_hashes_without_the_fixtures():
    assert contract_hash({}) == "sha256:bf6017a6af2dc275a2804ada3f476ba0bfca4faae43ac0cc0202468fa86e850e"
    assert registration_hash({}) == "sha256:35bd89c914389a6bc6e0a8eb98119fe1d158148e9ad3d7e676a4d514f531f1b6"
    events = ({"events": [{"topic": "a", "message": {"enum": [number]}}]} for number in (2**60, 2.0**60))
    assert len(set(map(contract_hash, events))) == 1


@pytest.mark.parametrize(
    ("configure", "config", "missing"),
    [
        (lambda app: None, {}, ["R1", "R2", "R4"]),
        (lambda app: app.mount(MemoryConsumer()), {}, ["R2", "R4"]),
        (
            lambda app: app.mount(Http(health_path="", invoke_path="", spec_path="")),
            {},
            ["R2", "R3", "R4", "R5"],
        ),
        (lambda app: app.mount(Http(health_path="/up")), {}, ["R2", "R7"]),
        (lambda app: app.mount(Http()), {"benzene:http:health_path": "/up"}, ["R2"]),
    ],
)
def test_the_profile_names_what_is_missing(configure, config, missing):
    assert described(startup(configure), **config)["profile"]["missing"] == missing


def test_placement(monkeypatch):
    assert described(ParcelsStartup)["placement"] == {"cloud": "self-hosted"}
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "parcels")
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    assert described(ParcelsStartup)["placement"] == {"cloud": "aws", "region": "eu-west-2"}
    assert described(ParcelsStartup, **{"benzene:service:region": "x"})["placement"]["region"] == "x"


async def test_the_spec_goes_through_the_pipeline():
    async def refuse(context, next):
        context.result = Result.unauthorized()

    async with TestHost(startup(lambda app: app.use(refuse))) as host:
        assert (await host.http.get("/benzene/spec")).status_code == 401
    async with TestHost(ParcelsStartup) as host:
        assert (await host.envelope({"topic": "benzene:spec", "body": "null"}))["statusCode"] == "ok"
        assert (await host.http.get("/benzene/spec?Type=OpenAPI")).json()["openapi"] == "3.1.0"
        assert (await host.invoke("benzene:spec", {"type": "asyncapi"})).payload["asyncapi"] == "3.0.0"


def test_the_command_prints_each_document():
    def run(*options):
        result = CliRunner().invoke(main, ["spec", "tests.contract.service:ParcelsStartup", *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert json.loads(run()) == described(ParcelsStartup)
    assert yaml.safe_load(run("--type", "openapi", "--format", "yaml")) == json.loads(
        run("--type", "OpenAPI")
    )
    assert json.loads(run("--type", "asyncapi"))["asyncapi"] == "3.0.0"


def test_the_input_schema_says_what_is_read():
    schema = input_schema(Parcel)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["required"] == ["parcelId", "labelText"]
    assert schema["properties"]["declaredValue"] == {"type": "number", "minimum": 0, "default": 1.5}
    assert "secret" in schema["properties"] and "secret" not in output_schema(Parcel)["properties"]
    check = jsonschema.Draft202012Validator(schema).is_valid
    assert check({"parcelId": 1, "labelText": "a", "inside": [{"parcelId": 2, "labelText": "b", "grade": 1}]})
    assert not check({"parcelId": 1, "labelText": "a", "inside": [{"parcelId": 2, "labelText": "b" * 21}]})


def test_an_input_schema_keeps_two_types_of_one_name_apart():
    one, other = (make_dataclass("Item", [(name, str)]) for name in ("sku", "code"))
    check = jsonschema.Draft202012Validator(input_schema(tuple[one, other])).is_valid
    assert check([{"sku": "a"}, {"code": "b"}]) and not check([{"sku": "a"}, {"sku": "b"}])
