"""The everyday commands, in a project that `benzene new` wrote."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.servers import accepts, free_port, wait_until
from tests.support import ROOT, benzene_process

pytestmark = pytest.mark.slow


def run(folder, module, *arguments, env=None, input=None):
    command = [sys.executable, "-m", "benzene_hosting" if module == "benzene" else module, *arguments]
    variables = {**os.environ, "MYPYPATH": str(ROOT), **(env or {})}
    return subprocess.run(command, cwd=folder, env=variables, input=input, capture_output=True, text=True)


def succeeds(*arguments, **more):
    done = run(*arguments, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    succeeds(folder, "benzene", "new", "My Shop")
    return folder / "My Shop"


@pytest.mark.parametrize(("name", "host"), [("email", "worker"), ("3d", "lambda"), ("class", "functions")])
def test_a_project_for_each_host_passes_its_checks(tmp_path, name, host):
    succeeds(tmp_path, "benzene", "new", name, "--host", host)
    assert "2 passed" in succeeds(tmp_path / name, "pytest")
    assert "honoured" in succeeds(tmp_path / name, "benzene", "check", "--host", host)
    succeeds(tmp_path / name, "ruff", "check", "--select", "E,F,I")


def test_a_new_project_is_strictly_typed(project):
    assert "Success" in succeeds(project, "mypy", ".")


def test_new_never_overwrites_unasked(project):
    (project / "README.md").write_text("mine")
    refused = run(project, "benzene", "new", ".")
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert (project / "README.md").read_text() == "mine"


def test_invoke_in_process(project):
    (project / "body.json").write_text('\ufeff{"Name": "Ada"}\r\n', "utf-8")
    assert succeeds(project, "benzene", "invoke", "greet", "@body.json") == '{"text":"Hello, Ada"}\n'
    failed = run(project, "benzene", "invoke", "greet", "-", "--json", input="{}")
    assert (failed.returncode, json.loads(failed.stdout)["statusCode"]) == (1, "validation-error")
    nobody = run(project, "benzene", "invoke", "greet", "@body.json", "--role", "admin")
    assert nobody.returncode == 2 and "--as" in nobody.stderr
    missing = run(project, "benzene", "invoke", "greet", "@nowhere.json")
    assert missing.stderr == "Error: nowhere.json: No such file or directory.\n"


def test_run_and_invoke_by_address(project):
    port = free_port()
    url, env = f"http://127.0.0.1:{port}", {"BENZENE__HTTP__PORT": str(port), "MY_SHOP__GREETING": "Hi"}
    call = ("benzene", "invoke", "greet", '{"name": "Ada"}', "--url", url)
    with benzene_process(
        "run", "--set", "benzene:http:invoke_topics=*", log=project / "log", env=env, cwd=project
    ):
        wait_until(lambda: accepts(port))
        assert httpx.get(f"{url}/greet/Ada").json() == {"text": "Hi, Ada"}
        assert succeeds(project, *call) == '{"text":"Hi, Ada"}\n'
    down = run(project, *call)
    assert down.returncode == 1 and "service-unavailable" in down.stderr and "Traceback" not in down.stderr


def test_config_shows_sources_and_masks_secrets(tmp_path):
    env = {
        "ORDERS__MAX_PAGE_SIZE": "50",
        "ORDERS__CONNECTION_STRING": "postgresql+asyncpg://app:hunter2@db/orders",
        "BENZENE__KAFKA_CONSUMER__BOOTSTRAP_SERVERS": "ssl://me:hunter2@127.0.0.1:1",
        "BENZENE__KAFKA_CONSUMER__CLIENT_SETTINGS": '{"sasl.password": "hunter2", "client.id": "me"}',
    }
    done = run(
        ROOT,
        "benzene",
        "config",
        "samples.orders.on_kafka",
        "--json",
        "--set",
        "benzene:http:port=1",
        env=env,
    )
    assert "hunter2" not in done.stdout + done.stderr
    assert "BENZENE__KAFKA_SENDER__BOOTSTRAP_SERVERS" in done.stderr  # Missing, and the rest is still listed.
    rows = {row.pop("variable"): row for row in json.loads(done.stdout)}
    assert rows["BENZENE__HTTP__PORT"] == {"key": "benzene:http:port", "value": 1, "source": "--set"}
    assert rows["ORDERS__MAX_PAGE_SIZE"]["source"] == "the environment"
    assert rows["BENZENE__KAFKA_CONSUMER__CLIENT_SETTINGS"]["value"] == {
        "sasl.password": "***",
        "client.id": "me",
    }


def test_config_does_not_take_a_number_of_connections_for_a_secret():
    env = {"BENZENE__SQS_SENDER__QUEUE_URL": "http://127.0.0.1:1/queue"}
    shown = succeeds(ROOT, "benzene", "config", "samples.orders.on_aws", "--json", "--host=lambda", env=env)
    assert {row["key"]: row["value"] for row in json.loads(shown)}["benzene:sqs:max_connections"] == 32


def test_graph(project):
    lines = succeeds(project, "benzene", "graph").splitlines()
    assert lines[:6] == [
        "flowchart LR",
        '    t0["greet<br/>topic"]:::topic',
        "    t0 --> s0",
        '    s0["GreetHandler<br/>scoped"]:::scoped',
        "    s0 --> s1",
        '    s1["MyShopSettings<br/>singleton"]:::singleton',
    ]


def test_describing_needs_no_connection_settings():
    startup = "samples.orders.on_rabbitmq"
    assert "BENZENE__RABBITMQ_CONSUMER__URL" in run(ROOT, "benzene", "check", startup).stderr
    assert "rabbitmq" in json.loads(succeeds(ROOT, "benzene", "spec", startup))["transports"]
    assert "OutboundRoutes" not in succeeds(ROOT, "benzene", "graph", startup)


GUARDED = """
from benzene import Context, Result
from benzene_hosting import Startup
from benzene_hosting.auth import BearerAuth, Principal, requires

@requires(scope="read")
async def who(request: None, caller: Principal, context: Context) -> Result[list[str]]:
    return Result.ok([caller.subject, context.headers["note"]])

class App(Startup):
    def configure(self, app, config):
        app.use(BearerAuth(issuer="a", audience="a", key="k" * 32, algorithms=["HS256"])).add_handler(who, "who")
"""


def test_invoke_as_a_caller_with_a_header_in_curls_form(tmp_path):
    (tmp_path / "app.py").write_text(GUARDED)
    call = ("benzene", "invoke", "who", "--startup", "app", "-H", "Note: a=b", "--as", "ada")
    assert "forbidden" in run(tmp_path, *call).stderr
    assert json.loads(succeeds(tmp_path, *call, "--scope", "read")) == ["ada", "a=b"]


def test_a_modules_own_startup_is_chosen_over_one_that_it_imports(tmp_path):
    imports = "from samples.orders import OrdersStartup\n"
    (tmp_path / "one.py").write_text(imports + "class One(OrdersStartup): pass")
    (tmp_path / "two.py").write_text("from one import One\nclass Two(One): pass\nclass Three(Two): pass")
    assert "is ready" in succeeds(tmp_path, "benzene", "check", "one", env={"PYTHONPATH": str(ROOT)})
    assert (
        "Name one Startup" in run(tmp_path, "benzene", "check", "two", env={"PYTHONPATH": str(ROOT)}).stderr
    )
