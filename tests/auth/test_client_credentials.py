"""A sender's own token, from a stand-in issuer. test_keycloak.py has a real one."""

import asyncio
import base64
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from urllib.parse import parse_qsl

import aiohttp
import pytest
from aiohttp import web
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from benzene import Clock, MessageSender, Result
from benzene_hosting import HostBuilder
from benzene_hosting.auth import ClientCredentials
from benzene_hosting.aws import AwsLambda, Envelope
from benzene_hosting.http import EnvelopeSender, HttpSender
from benzene_hosting.outbox.sql import add_sql_outbox
from benzene_hosting.sending import InProcessSender, SendRetry
from benzene_hosting.sql import unit_of_work
from benzene_hosting.testing import TestHost
from tests.auth.tokens import Issuer
from tests.clocks import ManualClock, SkippingClock
from tests.servers import free_port, wait_until_async
from tests.support import benzene_process, startup, startup_error

SECRET = "dummy secret:+%/"
CHALLENGE = {"www-authenticate": 'Bearer error="invalid_token"'}


class World(Issuer):
    """An issuer that numbers its tokens, and a peer that notes those it is sent."""

    def __init__(self):
        super().__init__()
        self.requests, self.seen, self.revoked = [], [], set()
        self.grant = {"token_type": "Bearer", "expires_in": 1000}
        self.refusal = lambda token: web.Response(status=401, headers=CHALLENGE)
        self.clock = ManualClock()

    def add_routes(self, router):
        super().add_routes(router)
        router.add_post("/token", self._token)
        router.add_post("/peer", self._peer)

    async def _token(self, request):
        self.requests.append((request.headers.get("authorization"), parse_qsl(await request.text())))
        await self.open.wait()
        if self.answer:
            return self.answer()
        return web.json_response({"access_token": f"token-{len(self.requests)}", **self.grant})

    async def _peer(self, request):
        self.seen.append(token := request.headers.get("authorization", "").removeprefix("Bearer "))
        return self.refusal(token) if token in self.revoked else web.Response()

    def go_down(self):
        self.answer = lambda: web.Response(status=503)

    def credentials(self, **options):
        own = {"issuer": self.url, "client_id": "erp", "client_secret": SECRET, "fetch_timeout": 120}
        return ClientCredentials(**own | options)

    def sender(self, **options):
        return HttpSender(url=f"{self.url}/peer", timeout=120).use(self.credentials(**options))

    @asynccontextmanager
    async def sending(self, *middleware, idempotent=False, **options):
        def configure(app):
            app.services.add_instance(Clock, self.clock)
            app.route_outbound("ask", self.sender(**options), idempotent=idempotent, middleware=middleware)

        async with HostBuilder(startup(configure)).build() as host:
            sender = await host.get(MessageSender)
            yield lambda **given: sender.send("ask", {}, **given)


@pytest.fixture
async def world():
    async with World().running() as running:
        running.discovery = {"token_endpoint": f"{running.url}/token"}
        yield running


async def statuses(*sends):
    return [result.status for result in await asyncio.gather(*sends)]


async def test_the_request_for_a_token(world):
    async with world.sending(scopes=["a", "b"], audience="stock", resource=["urn:x", "urn:y"]) as send:
        assert await statuses(send()) == ["ok"]
    ((login, form),) = world.requests
    assert base64.b64decode(login.removeprefix("Basic ")) == b"erp:dummy%20secret%3A%2B%25%2F"
    assert form == [
        ("grant_type", "client_credentials"),
        ("scope", "a b"),
        ("audience", "stock"),
        ("resource", "urn:x"),
        ("resource", "urn:y"),
    ]
    assert world.seen == ["token-1"]


@pytest.mark.parametrize("discovered", [True, False])
async def test_the_secret_goes_in_the_form_where_the_issuer_wants_that(world, discovered):
    world.discovery["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    given = {"issuer": "", "token_url": f"{world.url}/token", "auth_method": "client_secret_post"}
    async with world.sending(**{} if discovered else given) as send:
        assert await statuses(send()) == ["ok"]
    form = [("grant_type", "client_credentials"), ("client_id", "erp"), ("client_secret", SECRET)]
    assert world.requests == [(None, form)]


async def test_sends_share_one_fetch_and_those_that_leave_do_not_end_it(world):
    world.open.clear()
    async with world.sending() as send:
        first, *others = (asyncio.create_task(send()) for _ in range(20))
        await wait_until_async(lambda: world.requests)
        first.cancel()
        hurried = await send(timeout=0.01)
        world.open.set()
        assert await statuses(*others, send()) == ["ok"] * 20
    assert (first.cancelled(), hurried.status, hurried.outcome_unknown) == (
        True,
        "service-unavailable",
        False,
    )
    assert (len(world.requests), world.seen) == (1, ["token-1"] * 20)


async def test_an_old_token_is_renewed_while_sends_go_on_with_it(world):
    async with world.sending() as send:
        await send()
        world.clock.advance(749)
        await send()
        assert len(world.requests) == 1
        world.open.clear()
        world.clock.advance(1)
        assert await statuses(send(), send()) == ["ok", "ok"]
        assert world.seen == ["token-1"] * 4
        world.open.set()

        async def has_the_next():
            return await send() and world.seen[-1] == "token-2"

        await wait_until_async(has_the_next)
    assert len(world.requests) == 2


@pytest.mark.parametrize(
    ("expires_in", "last_use"),
    [(1000, 969), (10, 8), ("1000", 969), (None, 269), (0, 269), ("nan", 269), (10**400, 269), ([], 269)],
    ids=lambda value: str(value)[:8],
)
async def test_a_token_is_not_sent_just_before_it_expires(world, expires_in, last_use):
    world.grant["expires_in"] = expires_in
    async with world.sending() as send:
        await send()
        world.go_down()
        world.clock.advance(last_use)
        assert await statuses(send()) == ["ok"]
        world.clock.advance(1)
        assert await statuses(send()) == ["service-unavailable"]
    assert world.seen == ["token-1"] * 2


async def test_an_issuer_that_is_down_is_not_asked_for_each_send(world):
    world.go_down()
    async with world.sending() as send:
        assert [(await send()).status for _ in range(5)] == ["service-unavailable"] * 5
        assert (len(world.requests), world.seen) == (1, [])
        world.answer = None
        world.clock.advance(1)
        assert await statuses(send()) == ["ok"]


async def test_send_retry_waits_for_the_next_fetch(world):
    def fail_once():
        world.answer = None
        return web.Response(status=503)

    world.answer, world.clock = fail_once, SkippingClock()
    async with world.sending(SendRetry(attempts=2, delay=0)) as send:
        assert await statuses(send()) == ["ok"]


def refusing(**document):
    return lambda: web.json_response(document, status=401)


def granting(**document):
    return lambda: web.json_response(document)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (refusing(error="invalid_client", error_description="No such client"), "No such client"),
        (refusing(error="invalid_client", error_description=f"Wrong: {SECRET}"), "invalid_client"),
        (refusing(error="x" * 100_000), "401"),
        (granting(error="invalid_scope"), "invalid_scope"),
        (granting(access_token="token-1\r\nx: y"), "does not fit in a header"),
        (granting(access_token=7), "does not fit in a header"),
        (granting(access_token="token-1", token_type="DPoP"), "not Bearer"),
        (lambda: web.Response(text="access_token=token-1"), "200 with no token"),
        (lambda: web.Response(text=" " * 2_000_000), "is over"),
        (lambda: web.Response(status=307, headers={"location": "/peer"}), "307"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_without_a_token_nothing_is_sent_and_the_log_says_why(world, capfd, answer, reason):
    world.answer = answer
    async with world.sending() as send:
        result = await send()
    logged = "".join(capfd.readouterr())
    assert (result.status, result.outcome_unknown, world.seen) == ("service-unavailable", False, [])
    assert reason in logged and reason not in result.detail
    assert len(logged) < 2000 and "dummy" not in logged and "token-1" not in logged


@pytest.mark.parametrize("member", ["issuer", "token_endpoint"])
async def test_the_secret_is_kept_from_a_discovery_that_misleads(world, capfd, member):
    world.discovery[member] = world.url.replace("http:", "ftp:")
    async with world.sending() as send:
        assert (await statuses(send()), world.requests) == (["service-unavailable"], [])
    assert "discovery" in "".join(capfd.readouterr())


async def test_an_issuer_that_is_absent_or_silent_fails_the_send_and_not_the_start(world):
    world.open.clear()
    for options in ({"issuer": f"http://127.0.0.1:{free_port()}"}, {"fetch_timeout": 0.05}):
        async with world.sending(**options) as send:
            assert await statuses(send()) == ["service-unavailable"]


async def test_stopping_ends_a_renewal(world):
    async with world.sending() as send:
        await send()
        world.open.clear()
        world.clock.advance(800)
        before = asyncio.all_tasks()
        await send()
        (renewal,) = (task for task in asyncio.all_tasks() - before if "fetch" in task.get_coro().__name__)
    assert renewal.cancelled()


async def test_a_revoked_token_is_replaced_once_and_the_sends_are_repeated(world):
    async with world.sending() as send:
        await send()
        world.revoked.add("token-1")
        assert await statuses(*(send() for _ in range(10))) == ["ok"] * 10
    assert (len(world.requests), world.seen.count("token-2")) == (2, 10)


@pytest.mark.parametrize(("idempotent", "first"), [(False, "unauthorized"), (True, "ok")])
async def test_a_401_that_may_be_a_handler_s_is_repeated_only_where_that_is_safe(world, idempotent, first):
    world.refusal, world.revoked = lambda token: web.Response(status=401), {"token-1"}
    async with world.sending(idempotent=idempotent) as send:
        assert [(await send()).status for _ in range(2)] == [first, "ok"]
    assert world.seen == ["token-1", *["token-2"] * (1 + idempotent)]


async def test_a_refusal_whose_outcome_is_unknown_is_not_repeated(world):
    problem = {"benzeneStatus": "unauthorized", "outcomeUnknown": True}
    world.refusal = lambda token: web.json_response(problem, status=401, headers=CHALLENGE)
    world.revoked.add("token-1")
    async with world.sending() as send:
        assert (await statuses(send()), world.seen) == (["unauthorized"], ["token-1"])


async def test_a_peer_that_refuses_every_token_does_not_cost_a_fetch_for_each_send(world, capfd):
    world.revoked = {f"token-{number}" for number in range(9)}
    async with world.sending() as send:
        assert [(await send()).status for _ in range(3)] == ["unauthorized"] * 3
        world.clock.advance(30)
        await send()
    assert world.seen == ["token-1", "token-2", "token-2", "token-2", "token-2", "token-3"]
    assert "A peer refused a token" in "".join(capfd.readouterr())


async def test_a_refusal_while_the_issuer_is_down_can_be_retried_and_keeps_the_token(world):
    async with world.sending() as send:
        await send()
        world.go_down()
        world.revoked.add("token-1")
        assert [(await send()).status for _ in range(2)] == ["service-unavailable"] * 2
        world.revoked.clear()
        assert await statuses(send()) == ["ok"]


async def test_a_peer_that_quotes_the_token_gets_it_into_no_result_or_log(world, capfd):
    world.revoked.add("token-1")
    world.refusal = lambda token: web.json_response(
        {"detail": f"Bad: {token}"}, status=403, content_type="application/problem+json"
    )
    async with world.sending() as send:
        result = await send()
    assert result.status == "forbidden"
    assert "token-1" not in f"{result.problem}{capfd.readouterr()}"


@pytest.mark.parametrize(("succeeds", "status"), [(False, "unexpected-error"), (True, "ok")])
async def test_nor_does_one_that_gives_the_token_as_its_status(world, capfd, succeeds, status):
    world.revoked.add("token-1")
    world.refusal = lambda token: web.json_response(
        {"statusCode": token, "isSuccessful": succeeds, "headers": {}, "body": "null"}
    )
    world.sender = lambda: EnvelopeSender(url=f"{world.url}/peer", timeout=120).use(world.credentials())
    async with world.sending() as send:
        result = await send()
    assert result.status == status
    assert "token-1" not in f"{result!r}{capfd.readouterr()}"


async def test_a_send_s_own_credentials_are_kept_and_never_replaced(world):
    world.revoked.add("ada")
    async with world.sending() as send:
        assert await statuses(send(headers={"Authorization": "Bearer ada"})) == ["unauthorized"]
    assert (world.seen, world.requests) == (["ada"], [])


async def test_outer_middleware_never_sees_the_token(world):
    seen = []

    async def watch(context, next):
        await next()
        seen.append(dict(context.headers))

    async with world.sending(watch) as send:
        await send()
    assert (seen, world.seen) == ([{}], ["token-1"])


async def test_each_sender_has_its_own_token_from_its_own_settings_or_none(world):
    def configure(app):
        for name in ("stock", "billing", "open"):
            sender = HttpSender(name=name, url=f"{world.url}/peer")
            own = ClientCredentials(name=f"{name}_login", issuer=world.url, client_id="erp")
            app.route_outbound(name, to=sender if name == "open" else sender.use(own))

    config = {
        f"benzene:{name}_login": {"client_secret": "s", "scopes": name} for name in ("stock", "billing")
    }
    async with HostBuilder(startup(configure)).with_config(config).build() as host:
        for topic in ("stock", "billing", "open", "stock"):
            await (await host.get(MessageSender)).send(topic, {})
    assert world.seen == ["token-1", "token-2", "", "token-1"]
    assert [dict(form)["scope"] for _, form in world.requests] == ["stock", "billing"]


async def test_the_application_s_session_lends_its_connections_and_not_its_credentials(world):
    connected = []

    async def note(session, context, request):
        connected.append(request.url.path)

    async def session():
        (trace := aiohttp.TraceConfig()).on_request_start.append(note)
        async with aiohttp.ClientSession(headers={"authorization": "other"}, trace_configs=[trace]) as opened:
            yield opened

    application = startup(
        lambda app: app.route_outbound("ask", to=world.sender(auth_method="client_secret_post")),
        lambda services: services.add_singleton(aiohttp.ClientSession, session),
    )
    async with HostBuilder(application).build() as host:
        await (await host.get(MessageSender)).send("ask", {})
    assert ("/token" in connected, world.requests[0][0]) == (True, None)


@pytest.mark.slow
async def test_the_outbox_stores_no_token_and_delivers_with_a_new_one(world, tmp_path):
    def rows():
        with closing(sqlite3.connect(tmp_path / "shop.db", timeout=60)) as database:
            return database.execute("SELECT attempts, * FROM benzene_outbox").fetchall()

    async def engine():
        yield (opened := create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db"))
        await opened.dispose()

    def services(services):
        services.add_singleton(AsyncEngine, engine)
        services.add_scoped(AsyncConnection, unit_of_work)
        add_sql_outbox(services)

    world.refusal = lambda token: web.json_response(
        {"benzeneStatus": "conflict", "detail": token}, status=409
    )
    world.revoked.add("token-1")
    application = startup(lambda app: app.route_outbound("ask", to=world.sender(), outbox=True), services)
    builder = HostBuilder(application).with_config({"benzene:outbox:max_retry_delay": 0.05})
    async with builder.build() as host:
        async with host.scope() as scope:
            await (await scope.get(MessageSender)).send("ask", {})
        await wait_until_async(lambda: len(world.seen) > 1)
    ((attempts, *row),) = rows()
    assert attempts > 0 and "token-1" not in str(row)
    async with builder.build():
        await wait_until_async(lambda: world.seen[-1] == "token-2")


@pytest.mark.parametrize("outbox", [False, True])
@pytest.mark.parametrize("place", ["application", "route", "both"])
@pytest.mark.parametrize("host", ["in-process", "test"])
def test_anywhere_but_on_a_sender_it_fails_start_up(place, outbox, host):
    def configure(app):
        own = ClientCredentials(issuer="https://issuer.test", client_id="erp", client_secret=SECRET)
        sender = EnvelopeSender(url="https://stock.test")
        if place == "both":
            sender.use(own)
        if place != "route":
            app.use_outbound(own)
        app.route_outbound("ask", sender, outbox=outbox, middleware=[own] * (place == "route"))

    assert "belongs on the sender" in startup_error(configure, host=host)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"client_secret": ""}, "BENZENE__CLIENT_CREDENTIALS__CLIENT_SECRET"),
        ({"issuer": ""}, "BENZENE__CLIENT_CREDENTIALS__ISSUER"),
        ({"issuer": "http://issuer.test"}, "issuer must be an https://"),
        ({"token_url": f"http://erp:{SECRET}@issuer.test"}, "token_url must be an https://"),
        ({"auth_method": "none"}, "client_secret_basic"),
    ],
)
def test_wrong_settings_fail_start_up(options, problem):
    own = ClientCredentials(
        **{"issuer": "https://issuer.test", "client_id": "erp", "client_secret": SECRET} | options
    )
    error = startup_error(
        lambda app: app.route_outbound("ask", EnvelopeSender(url="https://stock.test").use(own))
    )
    assert problem in error and "dummy" not in error


def test_it_is_refused_in_process():
    async def ask() -> None: ...

    def configure(app):
        app.add_handler(ask, topic="ask").route_outbound("ask", InProcessSender().use(ClientCredentials()))

    assert "has no use on InProcessSender" in startup_error(configure)


@pytest.mark.parametrize("configured", [True, False])
async def test_a_test_host_reaches_no_issuer_and_needs_no_settings(world, configured):
    sender = world.sender() if configured else HttpSender().use(ClientCredentials())
    async with TestHost(startup(lambda app: app.route_outbound("ask", to=sender))) as host:
        host.answer("ask", Result.unauthorized())
        assert (await (await host.get(MessageSender)).send("ask", {})).status == "unauthorized"
    assert [sent.headers["authorization"] for sent in host.sent] == ["Bearer test-token"]
    assert (world.requests, world.seen) == ([], [])


async def test_a_function_finishes_a_renewal_before_it_may_be_frozen(world):
    async def ask(request: None, sender: MessageSender) -> None:
        await sender.send("ask", {})

    def configure(app):
        app.services.add_instance(Clock, world.clock)
        app.add_handler(ask, topic="run").route_outbound("ask", world.sender()).mount(AwsLambda(Envelope()))

    async with HostBuilder(startup(configure)).build("lambda") as host:
        await host.invoke("run")
        world.clock.advance(800)
        world.open.clear()
        await host.invoke("run")
        world.open.set()
        await host.flush()
        await host.invoke("run")
    assert world.seen == ["token-1", "token-1", "token-2"]


Configured = startup(
    lambda app: app.route_outbound("ask", EnvelopeSender(url="https://stock.test").use(ClientCredentials()))
)


@pytest.mark.slow
def test_benzene_config_masks_the_secret(tmp_path):
    given = {"ISSUER": "https://issuer.test", "CLIENT_ID": "erp", "CLIENT_SECRET": "hunter2", "SCOPES": "a b"}
    env = {f"BENZENE__CLIENT_CREDENTIALS__{name}": value for name, value in given.items()}
    log, target = tmp_path / "output", "tests.auth.test_client_credentials:Configured"
    with benzene_process("config", target, "--json", "--host=worker", log=log, env=env) as process:
        process.wait(300)
    rows = {row["variable"]: row["value"] for row in json.JSONDecoder().raw_decode(log.read_text())[0]}
    assert [rows[name] for name in env] == ["https://issuer.test", "erp", "***", "a b"]
    assert "hunter2" not in log.read_text()
