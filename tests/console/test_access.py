"""Who gets the console."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from benzene import Result, StartupError
from benzene_hosting import HostBuilder
from benzene_hosting.auth import BasicAuth, Principal, ServicePrincipal
from benzene_hosting.console import Action, Console, ConsolePage
from benzene_hosting.http import Http, HttpRoute, asgi_app
from benzene_hosting.testing import TestHost
from tests.servers import free_port, wait_until
from tests.support import ROOT, benzene_process, startup

DEVELOPMENT = {"benzene:environment": "Development"}
ROLE = {"benzene:console": {"enabled": True, "role": "ops", "hosts": ["Shop.example"]}}
PAGE = "/benzene/console/settings"


def key():
    return (Path(os.environ["XDG_STATE_HOME"]) / "benzene/console-key").read_text()


def link_in(log):
    return re.findall(r"(?:http://[\d.:]+)?/benzene/console\?key=[\w%-]+", log)[-1]


async def users(username: str, password: str) -> Principal | None:
    return Principal(username, roles=[password]) if password in ("ops", "sales") else None


def application(*middleware, acted=None):
    async def show(visit):
        return []

    async def act(visit, action, ids):
        acted.extend(ids)
        return len(ids)

    def configure(app):
        app.mount(Http())
        app.services.add_instance(ConsolePage, ConsolePage("Own", show, act, [Action("Go")]))
        for each in middleware:
            app.use(each)

    return HostBuilder(startup(configure))


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({}, 404),
        (DEVELOPMENT, 200),
        (DEVELOPMENT | {"benzene:console:enabled": "False"}, 404),
        (DEVELOPMENT | {"benzene:http:host": "::1"}, 200),
        (DEVELOPMENT | {"benzene:http:host": "0.0.0.0"}, 404),
        (DEVELOPMENT | {"benzene:host:address": "0.0.0.0"}, 404),
        ({"benzene:console:role": "ops"}, 404),
    ],
)
async def test_it_is_on_by_default_only_in_development_and_on_loopback(config, code):
    async with TestHost(application(), config=config) as test:
        assert ((await test.http.get(PAGE)).status_code, test.host.warnings) == (code, [])


@pytest.mark.parametrize(
    ("uses", "config", "words"),
    [
        ([], {"benzene:console:enabled": True}, "needs an authenticated role"),
        ([Console()], {}, "needs an authenticated role"),
        ([Console()], DEVELOPMENT | {"benzene:http:host": "0.0.0.0"}, "needs an authenticated role"),
        ([Console()], DEVELOPMENT | {"ASPNETCORE_URLS": "http://+:80"}, "needs an authenticated role"),
        ([], ROLE, "needs an authenticator"),
    ],
)
def test_anywhere_else_it_fails_start_up_without_a_role_but_not_on_a_host_that_has_none(uses, config, words):
    builder = application(*uses).with_config(config)
    with pytest.raises(StartupError, match=words):
        builder.build("server")
    assert not any("console" in each for each in builder.build("in-process").warnings)


@pytest.mark.slow
def test_off_it_is_not_imported():
    program = """
import sys
from benzene_hosting import HostBuilder
from samples.checkout import CheckoutStartup
HostBuilder(CheckoutStartup).build("server")
assert not [name for name in sys.modules if "console" in name and "benzene" in name]
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("client", "headers", "code"),
    [
        ("127.0.0.1", {"host": "127.0.0.1:8080"}, 200),
        ("::ffff:127.0.0.1", {"host": "[::1]:8080"}, 200),
        ("192.0.2.1", {}, 403),
        ("127.0.0.1", {"host": "rebound.example"}, 403),
        ("127.0.0.1", {"host": "localhost.rebound.example"}, 403),
        ("127.0.0.1", {"host": "rebound.example@localhost"}, 403),
        ("127.0.0.1", {"host": "[bad"}, 403),
        ("127.0.0.1", {"x-forwarded-for": "192.0.2.1"}, 403),
        ("127.0.0.1", {"forwarded": "for=192.0.2.1"}, 403),
        ("127.0.0.1", {"origin": "http://other.example"}, 403),
        ("127.0.0.1", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ("127.0.0.1", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
    ],
)
async def test_without_a_role_it_answers_only_this_machine_whatever_cors_allows(client, headers, code):
    app = asgi_app(application().with_config(DEVELOPMENT | {"benzene:http:cors:allowed_origins": ["*"]}))
    transport = httpx.ASGITransport(app, client=(client, 1))
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=transport, base_url="http://localhost") as http,
    ):
        assert (await http.get(PAGE, params={"key": key()}, headers=headers)).status_code == code


@pytest.mark.parametrize("seen", ["", "/api"], ids=["directly", "through the proxy"])
@pytest.mark.parametrize("given", ["", "/api"], ids=["path without it", "path with it"])
async def test_the_link_opens_it_under_a_root_path(seen, given):
    app = asgi_app(application().with_config(DEVELOPMENT))

    async def server(scope, receive, send):
        path = given + scope["path"].removeprefix(seen)
        await app({**scope, "root_path": "/api", "path": path, "raw_path": path.encode()}, receive, send)

    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(server), base_url="http://127.0.0.1") as http,
    ):
        opened = await http.get(f"{seen}/benzene/console?key={key()}", follow_redirects=True)
    assert (opened.status_code, opened.url.path) == (200, f"{seen}/benzene/console/overview")


@pytest.mark.parametrize("stored", [None, "", "\ufeffmy own\r\n", "nowhere"])
async def test_a_proxy_that_passes_for_this_machine_lacks_the_key_in_the_log(
    stored, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull if stored == "nowhere" else str(tmp_path))
    if stored is not None:
        (tmp_path / "benzene").mkdir()
        (tmp_path / "benzene/console-key").write_bytes(stored.encode())
    app = asgi_app(application(acted=(acted := [])).with_config(DEVELOPMENT))
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as http,
    ):
        for guess in ("", "?key=", "?key=guess", "?key=%ff"):
            for path in ("/benzene/console", PAGE):
                refused = await http.get(path + guess, headers={"cookie": "benzene-console="})
                assert (refused.status_code, "set-cookie" in refused.headers) == (403, False)
        action = {"data": {"action": "Go", "id": "1"}, "headers": {"origin": "http://127.0.0.1"}}
        assert (await http.post("/benzene/console/own", **action)).status_code == 403

        opened = await http.get(link_in("".join(capfd.readouterr())), follow_redirects=True)
        assert (opened.status_code, str(opened.url)) == (200, "http://127.0.0.1/benzene/console/overview")
        await http.post("/benzene/console/own", **action)
        assert "cookie" not in (await http.get("/benzene/liveness")).request.headers
    assert acted == ["1"]
    if stored is None:
        assert (tmp_path / "benzene/console-key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"origin": "http://localhost"}, 303),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 303),
        ({}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "http://localhost:3000", "sec-fetch-site": "same-site"}, 403),
        (
            {"origin": "http://rebound.example", "host": "rebound.example", "sec-fetch-site": "same-origin"},
            403,
        ),
    ],
)
async def test_an_action_is_taken_only_from_its_own_page(headers, code):
    async with TestHost(application(acted=(acted := [])), config=DEVELOPMENT) as test:
        reply = await test.http.post(
            "/benzene/console/own", data={"action": "Go", "id": "1"}, headers=headers
        )
        await test.http.get("/benzene/console/own?action=Go&id=2")
    assert (reply.status_code, acted) == (code, ["1"] * (code == 303))


@pytest.mark.parametrize("environment", ["Production", "Development"])
async def test_with_a_role_it_needs_that_role_and_a_listed_name(environment):
    config = ROLE | {"benzene:environment": environment}
    async with TestHost(application(BasicAuth(validator=users)), config=config) as test:

        async def code(password, name="shop.example:8443", path=PAGE):
            auth = password and ("ada", password)
            return (await test.http.get(f"https://{name}{path}", auth=auth)).status_code

        assert [await code(each) for each in (None, "wrong", "sales", "ops")] == [401, 401, 403, 200]
        assert [await code("ops", "other.example"), await code(None, "localhost")] == [403, 401]
        assert await code(None, path="/benzene/console") == await code(None, path="/benzene/console/x") == 401
        assert "Basic" in (await test.http.get(PAGE)).headers["www-authenticate"]


async def test_a_trusted_mounts_own_role_does_not_count():
    def configure(app):
        trusted = Http(trusted=True, handles=[]).use(ServicePrincipal(roles=["ops"]))
        app.use(BasicAuth(validator=users)).mount(trusted)

    async with TestHost(startup(configure), config=ROLE) as test:
        assert (await test.http.get(PAGE)).status_code == 403


async def test_by_default_it_gives_way_to_the_applications_own_route():
    async def own(request: None) -> Result[str]:
        return Result.ok("ours")

    def configure(app):
        app.mount(Http()).add_handler(own, "own").add_endpoint(HttpRoute("GET", "/benzene/console", "own"))

    async with TestHost(startup(configure), config=DEVELOPMENT) as test:
        assert (await test.http.get("/benzene/console")).json() == "ours"


def with_nowhere_to_write(app):
    tempfile.tempdir = "/no/such/folder"
    app.mount(Http())


ReadOnlyStartup = startup(with_nowhere_to_write)


@pytest.mark.slow
def test_workers_with_nowhere_to_meet_still_start(tmp_path):
    port = free_port()
    env = {"BENZENE_ENVIRONMENT": "Development", "BENZENE__HTTP__PORT": str(port)}

    def page():
        try:
            url = f"http://127.0.0.1:{port}/benzene/console/invocations"
            return httpx.get(url, params={"key": key()}, trust_env=False)
        except (httpx.TransportError, FileNotFoundError):
            return None

    with benzene_process("run", f"{__name__}:ReadOnlyStartup", "--workers=2", log=tmp_path / "log", env=env):
        assert wait_until(page).status_code == 200
