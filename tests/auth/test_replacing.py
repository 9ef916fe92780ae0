"""Authentication in an application that has replaced a default, or that other packages add to."""

import asyncio
import ssl
import time
from datetime import UTC, datetime
from ipaddress import ip_address

import aiohttp
import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from benzene import Clock, MessageRouter, Result, Topic, VersionSelector
from benzene_hosting import Feature, HostBuilder, Stage, auto_configure
from benzene_hosting.auth import Authenticator, Principal, add_policy, add_requirement, anonymous, requires
from benzene_hosting.http import Http
from benzene_hosting.parts import PartFilter, automatic
from tests.auth.service import catalog, create, service, status
from tests.auth.tokens import Issuer, bearer, bearer_auth, private_key
from tests.clocks import InstantClock
from tests.outbound.support import dead_url, session_for_one_api
from tests.servers import wait_until_async
from tests.support import startup, startup_error


@pytest.fixture
async def issuer():
    async with Issuer().running() as running:
        yield running


@pytest.fixture
def own_configurers(monkeypatch):
    for name in ("_configurers", "_last_configurers"):
        monkeypatch.setattr(automatic, name, [*getattr(automatic, name)])


def handler():
    async def handle() -> Result[None]:
        return Result.ok()

    return handle


def having(key, value):
    return lambda services: services.add_instance(key, value)


async def test_a_token_is_valid_by_the_clock_even_once_it_is_remembered():
    clock, now = InstantClock(datetime.now(UTC)), int(time.time())
    old, later = bearer(exp=now + 600), bearer(nbf=now + 900, iat=now + 900, exp=now + 1800)
    async with service(bearer_auth(), services=having(Clock, clock)) as host:
        assert [await status(host, each) for each in (old, later)] == ["ok", "unauthorized"]
        clock.advance(1000)
        assert [await status(host, each) for each in (old, later)] == ["unauthorized", "ok"]


@pytest.mark.parametrize("claim", ["exp", "nbf", "iat"])
@pytest.mark.parametrize("value", ["soon", [1], {}, float("nan"), float("inf"), 10**400])
async def test_a_time_that_is_no_date_is_refused(claim, value):
    async with service(bearer_auth()) as host:
        assert await status(host, bearer(**{claim: value})) == "unauthorized"


async def test_keys_grow_old_by_the_clock(issuer):
    clock, headers = InstantClock(datetime.now(UTC)), issuer.bearer()
    async with service(issuer.auth(), services=having(Clock, clock)) as host:
        assert await status(host, headers) == "ok"
        issuer.keys = []
        assert await status(host, headers) == "ok"
        clock.advance(901)
        assert (await status(host, headers), issuer.fetches) == ("unauthorized", 2)


async def test_the_issuer_gets_the_connections_of_the_application_s_session_and_no_credentials(issuer):
    async with session_for_one_api() as (session, traced):
        async with service(issuer.auth(), services=having(aiohttp.ClientSession, session)) as host:
            assert await status(host, issuer.bearer()) == "ok"
        assert (traced, session.closed) == (["/.well-known/openid-configuration", "/keys"], False)
    assert issuer.headers["user-agent"] == "orders" and "secret" not in repr(issuer.headers)


async def test_an_issuer_on_loopback_is_not_reached_by_the_session_s_proxy(issuer):
    async with (
        aiohttp.ClientSession(proxy=dead_url()) as session,
        service(issuer.auth(), services=having(aiohttp.ClientSession, session)) as host,
    ):
        assert await status(host, issuer.bearer()) == "ok"


@pytest.mark.parametrize("fault", ["redirect", "size", "time", "plain http"])
async def test_the_limits_hold_on_the_application_s_session(issuer, fault):
    good = {"keys": issuer.keys}
    if fault == "redirect":
        answers = [web.json_response(good), web.Response(status=302, headers={"location": "/keys"})]
        issuer.answer = answers.pop
    elif fault == "size":
        issuer.answer = lambda: web.json_response(good | {"padding": " " * 2**20})
    elif fault == "time":
        issuer.open.clear()
    else:
        # The same server, by a name that is not exempt from HTTPS.
        issuer.discovery = {"jwks_uri": issuer.url.replace("127.0.0.1", "[::ffff:127.0.0.1]") + "/keys"}
    auth = issuer.auth(fetch_timeout=0.1 if fault == "time" else 60)
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
        service(auth, services=having(aiohttp.ClientSession, session)) as host,
    ):
        assert await status(host, issuer.bearer()) == "service-unavailable"


@pytest.mark.parametrize(
    ("trust", "expected"),
    [("own authority", "ok"), ("system", "service-unavailable"), ("anyone", "service-unavailable")],
)
async def test_a_session_may_name_an_authority_but_not_skip_the_check(tmp_path, trust, expected):
    key, name = private_key("tls"), x509.Name.from_rfc4514_string("CN=issuer")
    dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "issuer.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(file)
    tls = {"own authority": ssl.create_default_context(cafile=file), "system": True, "anyone": False}[trust]
    async with (
        Issuer().running(serving) as issuer,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session,
        service(issuer.auth(), services=having(aiohttp.ClientSession, session)) as host,
    ):
        assert await status(host, issuer.bearer()) == expected


async def test_a_fetch_does_not_outlive_the_host(issuer):
    issuer.open.clear()
    async with service(issuer.auth(fetch_timeout=3600)) as host:
        caller = asyncio.create_task(status(host, issuer.bearer()))
        await wait_until_async(lambda: issuer.fetches)
        caller.cancel()
        await asyncio.wait([caller])
    assert not [task for task in asyncio.all_tasks() if "IssuerKeys" in repr(task.get_coro())]


async def reroute(context, next):
    context.topic = Topic("order:create")
    await next()


class Rerouting(MessageRouter):
    async def handle(self, context, next):
        context.topic = Topic("order:create")
        await super().handle(context, next)


@pytest.mark.parametrize("where", [*(stage for stage in Stage if not stage.is_outbound), "router"], ids=str)
@pytest.mark.parametrize("topic", ["catalog", "benzene:liveness"])
async def test_the_handler_that_runs_is_checked_wherever_the_topic_was_changed(where, topic):
    def more(app):
        add_policy(app, "not-eve", lambda caller: caller.subject != "eve")
        add_requirement(app, "order:create", policy="not-eve")
        if where == "router":
            app.services.add_singleton(MessageRouter, Rerouting)
        else:
            app.use(reroute, stage=where)

    callers = [None, bearer(), bearer(scope="orders:write", sub="eve"), bearer(scope="orders:write")]
    async with service(bearer_auth(), more=more) as host:
        found = [await status(host, headers, topic) for headers in callers]
    assert found == ["unauthorized", "forbidden", "forbidden", "created"]


@pytest.mark.parametrize("stage", [stage for stage in Stage if not stage.is_outbound])
async def test_an_authenticator_guards_from_any_stage(stage):
    async with service(more=lambda app: app.use(bearer_auth(), stage=stage)) as host:
        assert [await status(host), await status(host, bearer())] == ["unauthorized", "ok"]


async def test_a_selector_that_changes_its_mind_does_not_get_round_a_requirement():
    answers = ["1"]

    class Fickle(VersionSelector):
        def select(self, topic_id, version, available):
            return answers[-1]

    async def renew(context, next):
        answers.append("2")
        context.topic = Topic(*context.topic)
        await next()

    def more(app):
        app.add_handler(anonymous(handler()), "report", "1")
        app.add_handler(requires(role="admin")(handler()), "report", "2")
        app.use(renew, stage=Stage.BEFORE_HANDLER).services.add_singleton(VersionSelector, Fickle)

    async with service(bearer_auth(), more=more) as host:
        assert await status(host, topic="report") == "unauthorized"


class Everyone(Authenticator):
    async def authenticate(self, context):
        return Principal("ada") if "x-known" in context.headers else None


async def test_what_another_package_adds_is_guarded(own_configurers):
    class Late(Feature):
        def configure(self, app):
            app.use(Everyone()).add_handlers(create)
            add_policy(app, "nobody", lambda caller: False)
            add_requirement(app, "benzene:ping", policy="nobody")

    auto_configure(lambda app: app.use(Late()))
    async with HostBuilder(startup()).build() as host:
        assert await status(host, topic="order:create") == "unauthorized"
        for topic in ("order:create", "benzene:ping"):
            assert await status(host, {"x-known": "1"}, topic) == "forbidden"


@pytest.mark.parametrize(
    ("add", "problem"),
    [
        (lambda app: app.mount(Http().use(Everyone())), "Everyone was added after access was settled"),
        (lambda app: app.add_handlers(create), "no authenticator is enabled"),
    ],
)
def test_what_comes_too_late_to_be_guarded_fails_start_up(own_configurers, add, problem):
    auto_configure(add, last=True)
    assert problem in startup_error(host="server")


def test_a_filter_that_takes_the_authenticator_away_opens_nothing():
    swap = PartFilter(lambda part: Feature() if isinstance(part, Authenticator) else part)
    error = startup_error(
        lambda app: app.use(Everyone()).add_handlers(catalog).add_handler(handler(), "a").mount(Http()),
        having(PartFilter, swap),
        host="server",
    )
    assert "nothing identifies the callers of Http" in error
