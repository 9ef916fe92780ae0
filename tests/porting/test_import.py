"""`benzene import`, and the projects that it writes."""

import importlib
import json
import os
import re
import subprocess
import sys
from decimal import Decimal
from enum import IntEnum

import pytest

from benzene_hosting.host.locating import locate
from benzene_hosting.testing import TestHost
from tests.porting.documents import (
    AWKWARD,
    CSHARP,
    DOTNET,
    HOSTILE,
    INEXACT,
    INVOICE,
    RECORDINGS,
    SWASHBUCKLE,
    TEXT,
    benzene,
    document,
    saved,
)
from tests.support import ROOT, shared_json

pytestmark = pytest.mark.slow

JSON = {"content-type": "application/json"}


def imported(folder, source, *options):
    done = benzene("import", saved(folder, source), folder / "out", "--json", *options)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def succeeds(folder, *command):
    variables = {**os.environ, "MYPYPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    sources = {"dotnet": DOTNET, "awkward": AWKWARD, "inexact": INEXACT, "empty": document()}
    sources = {
        name: each if name == "awkward" else each | {"service": name} for name, each in sources.items()
    }
    sources |= {"billing": SWASHBUCKLE, "hotel": CSHARP}
    sources["shop"] = json.loads((RECORDINGS / "shop/contract.json").read_bytes())
    for sample in ("orders", "versioning"):
        sources[sample] = json.loads(succeeds(ROOT, "benzene_hosting", "spec", f"samples.{sample}"))
    as_is = ("--set", "benzene:serializer:naming=as_is")
    sources["gallery"] = json.loads(
        succeeds(ROOT, "benzene_hosting", "spec", "tests.contract.gallery", *as_is)
    )
    snake = json.loads(succeeds(ROOT, "benzene_hosting", "spec", "samples.orders", *as_is))
    sources["snake"] = snake | {"service": "snake"}
    folders = {name: tmp_path_factory.mktemp(name) for name in sources}
    return {name: (folders[name] / "out", imported(folders[name], sources[name])) for name in sources}


@pytest.mark.parametrize(
    "name",
    [
        "dotnet",
        "awkward",
        "inexact",
        "empty",
        "billing",
        "hotel",
        "shop",
        "orders",
        "versioning",
        "snake",
        "gallery",
    ],
)
def test_a_project_passes_its_checks(projects, name):
    folder, report = projects[name]
    assert (report["contractHash"] == report["sourceHash"]) is (name not in ("inexact", "shop")), report[
        "mismatches"
    ]
    assert ("skipped" in succeeds(folder, "pytest")) is (name in ("dotnet", "inexact"))
    assert "is ready" in succeeds(folder, "benzene_hosting", "check")
    succeeds(folder, "ruff", "check")
    succeeds(folder, "ruff", "check", "--select", "E4,E7,E9,F,I,B,UP")
    succeeds(folder, "ruff", "format", "--check")


def test_the_projects_are_strictly_typed(projects, tmp_path):
    for folder, _ in projects.values():
        assert "Success" in succeeds(folder, "mypy", "--strict", "--cache-dir", str(tmp_path), ".")


@pytest.fixture
async def ported(projects, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    async with TestHost(locate(None, projects["dotnet"][0])) as host:
        yield host, importlib.import_module("dotnet.models")


async def test_routes_and_rules_are_live(ported):
    host, _ = ported
    line = {"sku": "a1", "unitPrice": 1.5}
    assert (await host.http.post("/orders", json={"lines": [line]})).status_code == 501
    assert (
        await host.http.post("/orders", json={"lines": [line | {"unitPrice": 999.99}]})
    ).status_code == 501
    for change in (
        {"weight": 0.1},
        {"unitPrice": 1.005},
        {"sku": "0a"},
        {"unitPrice": 0},
        {"quantity": 3},
        {"other": 1},
    ):
        assert (await host.http.post("/orders", json={"lines": [line | change]})).status_code == 422
    assert (await host.http.get("/orders/not-a-guid")).status_code == 422
    assert (await host.invoke("order:list", {})).status == "not-implemented"


async def test_unknown_members_are_ignored_as_in_dotnet(projects, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    async with TestHost(locate(None, projects["billing"][0])) as host:
        for body in (INVOICE, b'{"total": 0.01, "other": 1}'):
            reply = await host.http.post("/invoices?code=1", content=body, headers=JSON)
            assert reply.status_code == 501, reply.text
        assert (await host.http.post("/invoices", json={"total": 0})).status_code == 422


def test_a_new_project_has_no_changes(projects, tmp_path):
    derived = succeeds(projects["billing"][0], "benzene_hosting", "spec")
    assert benzene("diff", saved(tmp_path, SWASHBUCKLE), "-", input=derived).stdout == "No changes.\n"


async def test_types_are_those_of_dotnet(ported):
    _, models = ported
    assert issubclass(models.Status, IntEnum) and list(models.Status) == [0, 1, -1]
    assert models.Channel.IN_STORE == 2
    assert models.Line(sku="a", unit_price="0.1").unit_price == Decimal("0.1")
    assert models.Filter().sort == "new"


def test_text_stays_text(projects):
    folder, _ = projects["awkward"]
    derived = json.loads(succeeds(folder, "benzene_hosting", "spec"))
    assert derived["description"] == HOSTILE and derived["service"] == AWKWARD["service"]
    assert derived["components"]["schemas"]["Names"]["properties"][HOSTILE]["description"] == HOSTILE
    assert {"Result", "order", "Order", "1st"} <= derived["components"]["schemas"].keys()
    assert not any(
        "os.system" in path.read_text()
        for name in ("awkward", "inexact")
        for path in projects[name][0].rglob("*.py")
    )


def test_each_difference_is_explained(projects):
    report = projects["inexact"][1]
    reasons = {each["where"]: each["why"] for each in report["mismatches"]}
    assert "union" in reasons["Pet"] and "pattern" in reasons["code request.code"]
    assert "PUT /pets/{id} here" in reasons["adopt"] and "none here" in reasons["tree"]
    assert "already leads to adopt" in " ".join(report["notes"])


def test_nothing_is_overwritten_unasked(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/README.md").write_text("mine")
    refused = benzene("import", saved(tmp_path, document()), tmp_path / "out")
    assert refused.exit_code == 1 and "--force" in refused.stderr
    assert [(path.name, path.read_text()) for path in (tmp_path / "out").iterdir()] == [("README.md", "mine")]
    files = imported(tmp_path, document(), "--force", "--host", "lambda")["files"]
    (wheel,) = (tmp_path / "out").glob("vendor/*.whl")
    assert {"lambda_function.py", "template.yaml", f"vendor/{wheel.name}"} < {*files}


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("README.md", lambda path: path.symlink_to("../elsewhere"), "--force"),
        ("tests", lambda path: path.write_text("mine"), "not a folder"),
    ],
)
def test_nothing_is_written_if_something_is_in_the_way(tmp_path, name, make, cause):
    (tmp_path / "out").mkdir()
    make(tmp_path / "out" / name)
    refused = benzene("new", tmp_path / "out")
    assert refused.exit_code == 1 and cause in refused.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["out", name]


def test_the_default_folder_is_a_plain_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = benzene("import", "-", input=json.dumps(document(service="../../Time")))
    assert "equals the source's" in done.stdout
    assert (tmp_path / "time/time_service/startup.py").exists()


def test_a_project_that_would_not_start_is_not_written(tmp_path):
    twice = document(events=[{"topic": "a", "message": TEXT}], sends=[{"topic": "a", "request": TEXT}])
    done = benzene("import", saved(tmp_path, twice), tmp_path / "out")
    assert done.exit_code == 1 and "nothing was written" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "datamodel_code_generator", None)
    done = benzene("import", saved(tmp_path, document()), tmp_path / "out")
    assert done.exit_code == 1 and "[codegen]" in done.stderr and "cannot start" not in done.stderr


def test_upstreams_documents_come_back_equal_but_for_unions(tmp_path):
    sources = shared_json("conformance/contract-document-cases.json")["documents"]
    sources |= {
        c["name"]: c["document"] for c in shared_json("conformance/contract-hash-cases.json")["cases"]
    }
    joined = document()
    for name, source in sources.items():
        text = (
            json.dumps(source)
            .replace("/schemas/", f"/schemas/{name}.")
            .replace('"path": "', f'"path": "/{name}')
        )
        source = json.loads(re.sub('"topic": "(?!benzene:)', f'"topic": "{name}:', text))
        joined["components"]["schemas"] |= {
            f"{name}.{k}": v for k, v in source["components"]["schemas"].items()
        }
        for kind in ("requests", "events", "sends"):
            joined[kind] += source[kind]
    unions = {"closure.Poly", "discriminator-mapping.Pet", "discriminator-mapping-renamed.Pet"}
    assert {each["where"] for each in imported(tmp_path, joined)["mismatches"]} == unions
    succeeds(tmp_path / "out", "pytest", "-k", "contract or graph or pets or tree")
    joined["requests"] = [e for e in joined["requests"] if not e["topic"].endswith((":poly", ":adopt"))]
    report = imported(tmp_path, joined, "--force")
    assert report["contractHash"] == report["sourceHash"]
