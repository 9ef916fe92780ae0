"""Asks the port, as a real process, everything that the .NET service was asked."""

import json
import re
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import Any
from xml.etree import ElementTree

import httpx
import pytest

from samples.shop.tests.differences import edits_for
from tests.porting.documents import RECORDINGS, benzene, recorded_lines
from tests.servers import free_port, wait_until
from tests.support import ROOT, benzene_process

SHOP = RECORDINGS / "shop"
EXCHANGES = {each["name"]: each for each in recorded_lines("shop/exchanges.jsonl")}
VARIABLES = dict(line.split("=", 1) for line in (SHOP / "variables.txt").read_text().splitlines())


@dataclass
class Reply:
    name: str
    status: int
    type: str | None
    body: Any
    is_summary: bool = False


def read(text):
    """A body as its caller reads it: numbers by value, and members in any order."""
    if text.startswith("<"):
        return read_xml(ElementTree.fromstring(text))
    body = json.loads(text or "null", parse_float=Decimal)
    if isinstance(body, dict) and "statusCode" in body:
        body["body"] = read(body["body"] or "")
    return body


def read_xml(element):
    children = sorted(element, key=lambda child: child.tag)  # The items of a list keep their order.
    return element.tag, element.attrib, element.text, [read_xml(child) for child in children]


def summary(body):
    if isinstance(body, tuple):
        members = {tag: (text, children) for tag, _, text, children in body[3]}
        fields = [text for error in members["Errors"][1] for tag, _, text, _ in error[3] if tag == "Field"]
        return {"benzeneStatus": members["BenzeneStatus"][0], "fields": fields}
    if "statusCode" in body:
        return body | {"body": summary(body["body"])}
    assert body["errors"] and "The store is down" not in str(body)
    fields = [error["field"] for error in body["errors"] if error.get("field")]
    return {"benzeneStatus": body["benzeneStatus"], "fields": fields}


def recorded(name):
    reply = EXCHANGES[name]["reply"]
    return Reply(
        name, reply["status"], reply.get("headers", {}).get("content-type"), read(reply.get("body", ""))
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Gives a client of the shop whose database is in this health. It runs beside .NET's settings files."""

    @cache
    def start(health):
        port, log = free_port(), tmp_path_factory.mktemp("shop") / "log"
        env = VARIABLES | {"BENZENE__HTTP__PORT": str(port), "Shop__DatabaseHealth": health}
        stack.enter_context(benzene_process("run", "samples.shop", log=log, env=env, cwd=SHOP))
        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60))
        wait_until(lambda: answers(client))
        return client

    def answers(client):
        try:
            return client.get("/orders/count").is_success
        except httpx.TransportError:
            return False

    with ExitStack() as stack:
        yield start


@pytest.mark.slow
@pytest.mark.parametrize("name", EXCHANGES)
def test_the_port_answers_as_dotnet_did(shop, name):
    expected, request = recorded(name), EXCHANGES[name]["request"]
    for edit in edits_for(name):
        before = deepcopy(expected)
        edit(expected, recorded)
        assert expected != before, f"{edit.__name__} is no difference here"
    answer = shop(name.rpartition("/")[2] if "health/" in name else "ok").request(
        request["method"], request["path"], headers=request.get("headers"), content=request.get("body")
    )
    body = summary(read(answer.text)) if expected.is_summary else read(answer.text)
    assert (
        replace(expected, status=answer.status_code, type=answer.headers.get("content-type"), body=body)
        == expected
    )


def test_the_validator_names_each_line_that_is_wrong(shop):
    lines = [{"sku": "tea", "quantity": 1}, {"sku": " ", "quantity": 0}]
    answer = shop("ok").post("/orders", json={"name": "Tea", "lines": lines})
    assert summary(answer.json())["fields"] == ["/lines/1/sku", "/lines/1/quantity"]


@pytest.mark.slow
def test_the_models_are_as_generated_but_for_the_names_in_enums(tmp_path):
    assert benzene("import", SHOP / "contract.json", tmp_path / "shop").exit_code == 0
    names = {"FRAGILE": 1, "CHILLED": 2, "GIFT": 4, "NEW": 0, "PAID": 1, "SHIPPED": 2}
    ported = (ROOT / "samples/shop/models.py").read_text()
    ported = re.sub("|".join(names), lambda found: f"VALUE_{names[found[0]]}", ported)
    generated = (tmp_path / "shop/shop/models.py").read_text()
    assert (
        ported[ported.index("\n#:") :] == generated[generated.index("\n#:") :]
    )  # The imports are sorted anew.


def test_its_contract_breaks_no_caller_but_by_a_null_that_dotnet_sends_and_does_not_declare(shop, tmp_path):
    (ported := tmp_path / "ported.json").write_bytes(shop("ok").get("/benzene/spec?type=benzene").content)
    lines = benzene("diff", SHOP / "contract.json", ported).stdout.splitlines()
    assert [line for line in lines if line.startswith("breaking")] == [
        "breaking  topic order:outcome: response can now be null"
    ]
