"""The naming policy `as_is`, from the serializer to the documents that describe a service."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import pytest
from pydantic import BaseModel, Field, computed_field, model_serializer, model_validator
from typing_extensions import TypedDict

from benzene import (
    JsonSerializer,
    MessageSender,
    PayloadError,
    Result,
    Serializer,
    StartupError,
    Upload,
    message,
)
from benzene_hosting.http import Http, HttpSender, http_endpoint
from benzene_hosting.mcp import McpTool
from benzene_hosting.mcp.catalog import read_catalog
from benzene_hosting.testing import TestHost
from tests.support import startup, startup_error

AS_IS = {"benzene:serializer:naming": "as_is"}
as_is, camel = JsonSerializer(naming="as_is"), JsonSerializer()


class Model(BaseModel):
    unit_price: int
    own_name: int = Field(0, alias="ownAlias")


@dataclass
class Data:
    unit_price: int
    own_name: Annotated[int, Field(alias="ownAlias")] = 0


class Typed(TypedDict):
    unit_price: int
    own_name: Annotated[int, Field(alias="ownAlias")]


class Struct(msgspec.Struct):
    unit_price: int
    own_name: int = msgspec.field(default=0, name="ownAlias")


KINDS = [Model, Data, Typed, Struct]


def errors_of(data, declared):
    with pytest.raises(PayloadError) as caught:
        as_is.deserialize(data, declared)
    return caught.value.result


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spelling", ["unit_price", "unitPrice", "UnitPrice", "UNIT-PRICE"])
def test_any_spelling_is_read_and_the_classs_own_is_written(kind, spelling):
    data = json.dumps([{spelling: 1, "ownAlias": 2}]).encode()
    for serializer, name in ((as_is, "unit_price"), (camel, "unitPrice"), (as_is, "unit_price")):
        value = serializer.deserialize(data, list[kind])
        assert json.loads(serializer.serialize(value, list[kind])) == [{name: 1, "ownAlias": 2}]


@pytest.mark.parametrize("kind", KINDS)
def test_errors_point_at_the_wire_name(kind):
    for body in (b'[{"ownAlias": 2}]', b'[{"unitPrice": "x", "ownAlias": 2}]'):
        assert [error.field for error in errors_of(body, list[kind]).errors] == ["/0/unit_price"]
    assert errors_of(b'{"unit_price": 1, "unitPrice": 2, "ownAlias": 2}', kind).status == "bad-request"


@pytest.mark.parametrize("kind", KINDS)
def test_values_of_other_types_and_undeclared_ones_follow_it(kind):
    for value in ({"unitPrice": 1, "own_name": 0}, Data(1), Struct(1), Model(unit_price=1)):
        assert camel.serialize(value, kind) == b'{"unitPrice":1,"ownAlias":0}'
        assert as_is.serialize(value, kind) == b'{"unit_price":1,"ownAlias":0}'
    assert as_is.serialize({"someKey": [Data(1)]}, Any) == b'{"someKey":[{"unit_price":1,"ownAlias":0}]}'


def test_a_models_own_code_and_tags_work():
    class Card(BaseModel):
        pay_kind: Literal["card"]
        card_number: str

        @model_validator(mode="before")
        @classmethod
        def trimmed(cls, given):
            return given | {"card_number": given["card_number"].strip()}

        @computed_field
        def last_digits(self) -> str:
            return self.card_number[-2:]

        @model_serializer(mode="wrap")
        def hidden(self, handler):
            return {name: value for name, value in handler(self).items() if name != "card_number"}

    class Cash(BaseModel):
        pay_kind: Literal["cash"]

    payment = Annotated[Card | Cash, Field(discriminator="pay_kind")]
    card = as_is.deserialize(b'{"payKind": "card", "cardNumber": " 1234 "}', payment)
    assert as_is.serialize(card, payment) == b'{"pay_kind":"card","last_digits":"34"}'
    assert "payKind" not in repr(errors_of(b"{}", payment).errors) + repr(
        errors_of(b'{"payKind": 1}', payment)
    )


@dataclass
class Twins:
    order_id: int
    orderId: int


def test_names_that_clash_only_in_camel_case_stay_apart():
    data = b'{"order_id":1,"orderId":2}'
    assert as_is.serialize(as_is.deserialize(data, Twins), Twins) == data
    with pytest.raises(StartupError):
        camel.verify(Twins)


class Paging(BaseModel):
    page_size: int = 10


class Search(BaseModel):
    shop_id: int
    sort_by: str = "name"
    page_options: Paging = Paging()
    any_note: Any = Data(1)


@message("search")
@http_endpoint("GET", "/shops/{shop_id}")
async def search(request: Search, sender: MessageSender) -> Result[Search]:
    await sender.send("searched", request.page_options)
    return Result.ok(request)


def shop(app):
    app.add_handlers(search).mount(Http()).declare_event("searched", Paging)
    app.route_outbound("searched", to=HttpSender(url="http://127.0.0.1:1"))
    app.add_endpoint(McpTool(name="search", topic="search"))


async def test_two_hosts_each_keep_their_own_names():
    async with TestHost(startup(shop), config=AS_IS) as one, TestHost(startup(shop)) as other:
        for host, names in ((one, ("shop_id", "page_size")), (other, ("shopId", "pageSize"))):
            reply = await host.http.get("/shops/7?sortBy=age&page_options.page_size=5")
            assert (reply.json()[names[0]], json.loads(host.sent[0].body)) == (7, {names[1]: 5})
            assert "age" in reply.json().values()
            problem = (await host.http.get("/shops/seven")).json()
            assert (problem["benzeneStatus"], problem["errors"][0]["field"]) == (
                "validation-error",
                f"/{names[0]}",
            )
            assert (await host.http.get("/benzene/health")).json()["isHealthy"]
            envelope = await host.http.post("/benzene/invoke", json={"topic": "benzene:ping"})
            assert envelope.json()["isSuccessful"]


@pytest.mark.parametrize("document", ["benzene", "openapi", "asyncapi", "mcp"])
async def test_the_documents_have_the_same_names(document):
    async with TestHost(startup(shop), config=AS_IS) as host:
        if document == "mcp":
            text = repr(read_catalog(host.host)["search"])
        else:
            text = (await host.http.get(f"/benzene/spec?type={document}")).text
    assert [name for name in ("sort_by", "page_size", "unit_price") if name not in text] == []
    assert [name for name in ("shopId", "sortBy", "pageSize", "unitPrice") if name in text] == []


class Profile(BaseModel):
    nick_name: str
    main_photo: Upload


@pytest.mark.parametrize(("config", "pointer"), [({}, "/mainPhoto"), (AS_IS, "/main_photo")])
async def test_a_form_is_refused_in_the_same_names(config, pointer):
    @message("profile")
    @http_endpoint("POST", "/profile")
    async def profile(request: Profile) -> Result[str]:
        return Result.ok(request.main_photo.filename)

    async with TestHost(startup(lambda app: app.add_handlers(profile).mount(Http())), config=config) as host:
        taken = await host.http.post(
            "/profile", data={"nickName": "a"}, files={"main_photo": ("a.png", b"1")}
        )
        refused = await host.http.post("/profile", data={"nick_name": "a", "mainPhoto": "text"})
    assert (taken.json(), refused.json()["errors"][0]["field"]) == ("a.png", pointer)


def test_a_wrong_or_ignored_setting_fails():
    assert "benzene:serializer:naming" in startup_error(config={"benzene:serializer:naming": "snake"})
    error = startup_error(services=lambda services: services.add_instance(Serializer, camel), config=AS_IS)
    assert 'JsonSerializer(naming="as_is")' in error
    with pytest.raises(ValueError, match="as_is"):
        JsonSerializer(naming="snake")
