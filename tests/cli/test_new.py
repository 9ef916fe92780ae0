"""What `benzene new` writes. tests/packaging installs such projects into clean environments."""

import base64
import csv
import hashlib
import re
import shlex
import sys
from zipfile import ZipFile

import pytest
import yaml

from benzene_hosting.cli.scaffold import HOSTS
from benzene_hosting.testing.aws import sqs_record
from tests.cli.deploying import SECRETS, plant_secrets, published
from tests.cli.test_everyday import run, succeeds
from tests.porting.documents import benzene
from tests.servers import require
from tests.support import ROOT

pytestmark = pytest.mark.slow


def new(folder, *options):
    done = benzene("new", folder, *options)
    assert done.exit_code == 0, done.output
    return folder


@pytest.mark.parametrize("host", HOSTS)
def test_a_project_holds_benzene_and_names_no_path_of_this_machine(tmp_path, host):
    project = new(tmp_path / "shop", "--host", host)
    (named,) = re.findall(
        r'"benzene-hosting\[.+\] @ \{root:uri\}/(.+)"', (project / "pyproject.toml").read_text()
    )
    with ZipFile(project / named) as wheel:
        contents = [wheel.read(name) for name in wheel.namelist() if ".dist-info/" in name]
    contents += [path.read_bytes() for path in project.rglob("*") if path.is_file() and path.suffix != ".whl"]
    for place in (ROOT, tmp_path, sys.prefix, "file:/"):
        assert not any(str(place).encode() in content for content in contents)


def test_the_wheel_is_whole_and_the_same_each_time(tmp_path):
    first, second = (next(new(tmp_path / name).glob("vendor/*.whl")) for name in ("one", "two"))
    assert first.read_bytes() == second.read_bytes()
    with ZipFile(first) as wheel:
        *names, record = wheel.namelist()
        listed = {path: digest for path, digest, _ in csv.reader(wheel.read(record).decode().splitlines())}
        for name in names:
            digest = base64.urlsafe_b64decode(listed[name].removeprefix("sha256=") + "=")
            assert digest == hashlib.sha256(wheel.read(name)).digest()
    assert {"benzene/py.typed", "benzene_pytest.py", "benzene_hosting/http/browser.js"} < {*names}
    assert not [name for name in names if name.endswith((".pyc", "direct_url.json"))]


@pytest.mark.parametrize("name", ["shop", "tests-api", "distance", "vendor", "function app"])
def test_publishing_to_azure_takes_the_project_and_no_secret(tmp_path, name):
    project = new(tmp_path / name, "--host", "functions", "--database")
    needed = {path for path in published(project, ignoring=False) if not path.startswith((".", "tests/"))}
    plant_secrets(project)
    assert published(project) == needed
    assert {"requirements.txt", "pyproject.toml", "function_app.py", "host.json"} < needed


def test_an_image_gets_no_secret(tmp_path):
    project = new(tmp_path / "shop")
    patterns = (project / ".dockerignore").read_text().splitlines()
    at_any_depth = [pattern.removeprefix("**/") for pattern in patterns if pattern.startswith("**/")]
    assert [name for name in SECRETS if not any(map((project / name).match, at_any_depth))] == []


@pytest.mark.parametrize("options", [(), ("--database",)])
def test_a_lambda_reports_failures_only_to_a_mapping_that_reads_them(tmp_path, options):
    project = new(tmp_path / "shop", "--host", "lambda", *options)
    template = yaml.load((project / "template.yaml").read_text(), yaml.BaseLoader)
    function = template["Resources"]["Function"]["Properties"]
    assert function["Events"]["Messages"]["Properties"]["FunctionResponseTypes"] == [
        "ReportBatchItemFailures"
    ]
    variables = function["Environment"]["Variables"]
    assert variables["BENZENE__SQS__ARNS"] == function["Events"]["Messages"]["Properties"]["Queue"]
    variables["BENZENE__SQS__ARNS"] = sqs_record("greet")["eventSourceARN"]
    if options:
        assert variables["SHOP__DATABASE_URL"] in template["Parameters"]
        variables["SHOP__DATABASE_URL"] = "sqlite+aiosqlite:///shop.db"
    program = """
import pytest
from benzene_hosting.aws import UnclaimedEvent
from benzene_hosting.testing.aws import records_event, sqs_record
from lambda_function import handler
with pytest.raises(UnclaimedEvent, match="not among the `arns`"):
    handler(records_event(sqs_record("greet", {}) | {"eventSourceARN": "arn:aws:sqs:us-east-1:1:added"}), None)
reply = handler(records_event(sqs_record("greet", {"name": "Ada"}), sqs_record("greet", {}, message_id="bad")), None)
handler.close()
assert reply == {"batchItemFailures": [{"itemIdentifier": "bad"}]}, reply
"""
    (project / "trial.py").write_text(program)
    succeeds(project, "trial", env=variables)


def test_the_lambda_template_is_valid(tmp_path):
    require("cfnlint")
    from cfnlint.api import lint

    project = new(tmp_path / "shop", "--host", "lambda", "--database")
    assert lint((project / "template.yaml").read_text()) == []


def test_a_database_must_be_named_and_keeps_what_a_handler_stores(tmp_path):
    project = new(tmp_path / "My Shop", "--database")
    assert "4 passed" in succeeds(project, "pytest")
    assert "MY_SHOP__DATABASE_URL" in run(project, "benzene", "check").stderr
    (setting,) = re.findall(r"^echo (\S+) >> \.env$", (project / "README.md").read_text(), re.MULTILINE)
    (project / ".env").write_text(setting)
    added = succeeds(project, "benzene", "invoke", "note:add", '{"text": "Tea"}')
    counted = added.replace(
        '"Tea","words":null', '"Tea","words":1'
    )  # By the job that it left on the local queue.
    assert succeeds(project, "benzene", "invoke", "note:get", added) == counted != added
    succeeds(project, "ruff", "check", "--select", "E,F,I")
    succeeds(project, "ruff", "format", "--check")


@pytest.mark.parametrize("host", ["worker", "lambda"])
def test_the_readme_checks_the_projects_own_host_and_calls_a_handler(tmp_path, host):
    project = new(tmp_path / "order-desk", "--host", host, "--database")
    readme, env = (
        (project / "README.md").read_text(),
        {"ORDER_DESK__DATABASE_URL": "sqlite+aiosqlite:///a.db"},
    )
    check, invoke = (re.search(f"benzene {name} [^`\n]+", readme)[0] for name in ("check", "invoke"))
    assert f"order-desk is ready for the {host} host." in succeeds(project, *shlex.split(check), env=env)
    assert succeeds(project, *shlex.split(invoke), env=env) == '{"text":"Hello, Ada"}\n'
    assert ("on a schedule" in readme) == (host == "lambda")
    succeeds(project, "ruff", "check", "--select", "E,F,I")


def test_a_project_called_benzene_keeps_out_of_the_frameworks_settings(tmp_path):
    printed = succeeds(new(tmp_path / "benzene"), "benzene", "check")
    assert "benzene-service is ready" in printed and "Warning" not in printed


def test_a_project_with_a_database_is_strictly_typed(tmp_path):
    assert "Success" in succeeds(new(tmp_path / "shop", "--host", "lambda", "--database"), "mypy", ".")
