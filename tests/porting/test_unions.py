"""The hashes count a union as any value. `diff` and `client` still see its options."""

import json
from dataclasses import dataclass, make_dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import pytest

from benzene import JsonSerializer, Result
from benzene_hosting import HostBuilder
from benzene_hosting.describe import document
from tests.porting.documents import benzene, saved
from tests.porting.test_client import generate  # noqa: F401
from tests.support import startup


@dataclass
class Card:
    kind: Literal["card"]
    last4: str


@dataclass
class Voucher:
    kind: Literal["voucher"]
    code: str


OtherCard = make_dataclass("Card", [("number", int)])


def payment(method):
    return make_dataclass("Payment", [("method", method)])


def served(*types, form="benzene"):
    def configure(app):
        for at, declared in enumerate(types):

            async def echo(request): ...

            echo.__annotations__ = {"request": declared, "return": Result[declared]}
            app.add_handler(echo, f"pay{at}")

    return document(HostBuilder(startup(configure)).build(), form)


def changes(folder, old, new):
    done = benzene("diff", saved(folder, old, "old.json"), saved(folder, new, "new.json"), "--json")
    return [(each["where"], each["what"]) for each in json.loads(done.stdout)["changes"] if each["breaking"]]


@pytest.mark.parametrize(
    ("union", "plain"),
    [
        (Card | Voucher, Any),
        (Card | Voucher | None, Any),
        (list[int | str], list[Any]),
        (dict[str, Card | int | None], dict[str, Any]),
        (tuple[list[int | str], list[Card | Voucher]], list[list[Any]]),
    ],
)
def test_a_union_hashes_as_any_value_and_differs_in_nothing_from_a_contract_that_says_so(
    tmp_path, union, plain
):
    stated, hidden = served(payment(union)), served(payment(plain))
    assert stated["contractHash"] == hidden["contractHash"]
    assert changes(tmp_path, hidden, stated) == changes(tmp_path, stated, hidden) == []


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        (Card | Voucher, Voucher | Card, []),
        (Card | Voucher, Card | Voucher | int, [("response.method", "can now be integer")]),
        (Card | Voucher, Card, [("request.method", "can no longer be Voucher")]),
        (Card | Voucher, Card | Voucher | None, [("response.method", "can now be null")]),
        (Any, Card | Voucher, [("request.method", "was anything, is now one of several types")]),
    ],
)
def test_a_change_to_a_union_is_judged(tmp_path, old, new, breaking):
    assert changes(tmp_path, served(payment(old), int | str), served(payment(new), int | str)) == breaking


@pytest.mark.parametrize(
    "types",
    [(payment(Card | OtherCard),), (payment(Card | Voucher), payment(int | str))],
    ids=["options of one name", "holders of one name"],
)
def test_names_that_clash_only_through_unions_leave_the_options_out(types, capsys):
    contract = served(*types)
    assert contract["components"]["schemas"]["Payment"]["properties"] == {"method": {}}
    assert "name_schema" in "".join(capsys.readouterr())


def test_the_form_for_dotnet_has_no_options():
    assert list(served(payment(Card | Voucher), form="dotnet")["components"]["schemas"]) == ["Payment"]


@pytest.mark.parametrize(
    ("union", "value"),
    [
        (int | bytes | str, "2020-01-01"),
        (date | bytes, "2020-01-01"),
        (list[bytes] | list[str], ["2020-01-01"]),
        (dict[str, Decimal] | Voucher, {"kind": "1", "code": "2"}),
    ],
)
def test_a_client_keeps_a_value_that_several_options_could_take(generate, union, value):  # noqa: F811
    module, serializer = generate(served(payment(union))), JsonSerializer()
    read = serializer.deserialize(json.dumps({"method": value}).encode(), module.Payment)
    assert json.loads(serializer.serialize(read, module.Payment)) == {"method": value}


def test_a_client_has_the_options(generate):  # noqa: F811
    module = generate(served(payment(Card | Voucher)))
    read = module.Payment.model_validate({"method": {"kind": "voucher", "code": "A"}})
    assert read.method == module.Voucher(kind="voucher", code="A")
