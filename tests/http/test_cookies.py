"""Cookies, and `HttpContext` as a dependency."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from http.cookies import SimpleCookie
from urllib.parse import quote

import pytest
from azure.functions.http import HttpResponseConverter

from benzene import Result, message
from benzene_hosting.aws import ApiGateway, AwsLambda, lambda_handler
from benzene_hosting.azure import AzureFunctions, HttpTrigger, function_app
from benzene_hosting.http import Http, HttpContext, http_endpoint
from benzene_hosting.idempotency import Idempotency, MemoryIdempotencyStore
from benzene_hosting.limits import Timeout
from benzene_hosting.testing import TestHost
from benzene_hosting.testing.aws import http_event
from benzene_hosting.testing.azure import http_request
from tests.http.support import HOSTS, hosted
from tests.support import startup, startup_error

AWKWARD = {"a": "x; Domain=evil.example, b=2", "b": '"50%25" \\073 é日本 ', "empty": "", "token": "a+b/c=="}


@message("set")
@http_endpoint("POST", "/set")
async def set_all(request: dict[str, str], context: HttpContext) -> None:
    for name, value in request.items():
        context.set_cookie(name, value)


@message("get")
@http_endpoint("GET", "/get")
async def get_all(request: None, context: HttpContext) -> Result[dict[str, str]]:
    return Result.ok(dict(context.cookies))


def site(app):
    app.add_handlers(set_all, get_all).mount(Http(invoke_topics=["*"]))


def sent_back(lines):
    return {"cookie": "; ".join(line.partition(";")[0] for line in lines)}


async def read(headers):
    async with TestHost(startup(site)) as host:
        return (await host.http.get("/get", headers=headers)).json()


async def written(act):
    """The `set-cookie` lines that `act(context)` gives, or the exception that it raises."""
    raised = []

    async def handler(request: None, context: HttpContext) -> None:
        try:
            act(context)
        except (TypeError, ValueError) as error:
            raised.append(error)

    routed = message("act")(http_endpoint("POST", "/")(handler))
    async with TestHost(startup(lambda app: app.add_handlers(routed).mount(Http()))) as host:
        lines = (await host.http.post("/")).headers.get_list("set-cookie")
    return raised[0] if raised and not lines else lines


@pytest.mark.parametrize("kind", HOSTS[:3])
async def test_cookies_come_back_as_they_were_set(kind):
    async with hosted(kind, site) as http:
        lines = (await http.post("/set", json=AWKWARD)).headers.get_list("set-cookie")
        assert len(lines) == len(AWKWARD)
        assert (await http.get("/get", headers=sent_back(lines))).json() == AWKWARD


@pytest.mark.parametrize("form", ["v2", "v1", "rest", "url", "alb", "alb-multi"])
def test_several_cookies_pass_every_gateway(form):
    handler = lambda_handler(startup(lambda app: [site(app), app.mount(AwsLambda(ApiGateway()))]))
    try:
        reply = handler(http_event("POST", "/set", AWKWARD, form=form), None)
        single = [value for name, value in reply.get("headers", {}).items() if name.lower() == "set-cookie"]
        lines = reply.get("cookies") or reply.get("multiValueHeaders", {}).get("set-cookie") or single
        assert len(lines) == len(AWKWARD)
        body = handler(http_event("GET", "/get", headers=sent_back(lines), form=form), None)["body"]
    finally:
        handler.close()
    assert json.loads(body) == AWKWARD


async def test_the_functions_host_encodes_each_value_once():
    application = startup(lambda app: [site(app), app.mount(AzureFunctions(HttpTrigger()))])
    (function,) = function_app(application).get_functions()
    reply = await function.get_user_function()(http_request("POST", "/set", AWKWARD))
    parsed = HttpResponseConverter.encode(reply, expected_type=None).value["cookies"]
    cookies = [morsel for each in parsed for morsel in each.values()]
    assert {(m["secure"], m["httponly"], m["samesite"], m["path"]) for m in cookies} == {
        (True, True, "Lax", "/")
    }
    # The host gives each to ASP.NET Core, which percent-encodes its value.
    assert await read(sent_back(f"{m.key}={quote(m.value, safe='')}" for m in cookies)) == AWKWARD


async def test_any_name_and_value_comes_back_or_raises():
    chance, letters = random.Random(1), 'ab$%25=;," \\\t\n\x7fé日\ud800_-'
    pairs = [
        ["".join(chance.choices(letters, k=chance.randrange(size))) for size in (3, 6)] for _ in range(600)
    ]
    kept = []

    def act(context):
        for name, value in pairs:
            try:
                context.set_cookie(name, value)
                kept.append({name: value})
            except ValueError:
                pass

    lines = await written(act)
    assert 30 < len(lines) == len(kept)
    async with TestHost(startup(site)) as host:
        for line, cookie in zip(lines, kept, strict=True):
            assert SimpleCookie(line).keys() == cookie.keys()
            assert (await host.http.get("/get", headers=sent_back([line]))).json() == cookie


async def test_attributes_are_safe_unless_told_otherwise():
    def act(context):
        context.set_cookie("a", "1")
        context.set_cookie("b", "2", max_age=timedelta(hours=1), path="/shop", domain="shop.example")
        context.set_cookie("c", "3", expires=datetime(2030, 1, 1, tzinfo=UTC), samesite="none")
        context.set_cookie("d", "4", secure=False, httponly=False, samesite="strict")
        context.delete_cookie("__Host-e")

    assert await written(act) == [
        "a=1; Path=/; Secure; HttpOnly; SameSite=Lax",
        "b=2; Path=/shop; Domain=shop.example; Max-Age=3600; Secure; HttpOnly; SameSite=Lax",
        "c=3; Path=/; Expires=Tue, 01 Jan 2030 00:00:00 GMT; Secure; HttpOnly; SameSite=None",
        "d=4; Path=/; SameSite=Strict",
        "__Host-e=; Path=/; Max-Age=0; Secure; HttpOnly; SameSite=Lax",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "a=b"},
        {"name": "Version"},
        {"value": "secret\r\n"},
        {"value": b"secret"},
        {"value": "secret" + "é" * 700},
        {"path": "/; Domain=evil.example"},
        {"path": "shop"},
        {"domain": "a.example; Secure"},
        {"samesite": "lax; Domain=evil.example"},
        {"samesite": "none", "secure": False},
        {"max_age": "1; Domain=evil.example"},
        {"expires": datetime(2030, 1, 1)},
        {"name": "__Secure-a", "secure": False},
        {"name": "__Host-a", "path": "/shop"},
    ],
)
async def test_a_cookie_that_would_not_come_back_raises(arguments):
    error = await written(lambda context: context.set_cookie(**{"name": "a", "value": "secret"} | arguments))
    assert isinstance(error, Exception)
    assert "secret" not in str(error)


@pytest.mark.parametrize(
    "bad", [b"flag", b"=x", b'q="open', b'j={"a": 1}', b"p=%ff%", b"", b"\xff=\xfe", b"a b=c"]
)
async def test_a_malformed_cookie_loses_no_other(bad):
    found = await read([(b"cookie", b"first=1;" + bad + b"; last=2"), (b"cookie", b'old="x\\073y"')])
    assert found.items() >= {"first": "1", "last": "2", "old": "x;y"}.items()


async def test_a_cookie_is_refused_once_a_stream_has_begun():
    @message("count")
    @http_endpoint("GET", "/count")
    async def count(request: None, context: HttpContext) -> AsyncIterator[str]:
        yield "one"
        with pytest.raises(RuntimeError, match="has begun"):
            context.set_cookie("late", "1")
        yield "two"

    async with TestHost(startup(lambda app: site(app.add_handlers(count)))) as host:
        assert (await host.http.get("/count")).text.split() == ['"one"', '"two"']


async def test_a_duplicate_gets_no_cookie():
    application = startup(lambda app: site(app.use(Idempotency(store=MemoryIdempotencyStore()))))
    async with TestHost(application) as host:
        first = await host.http.post("/set", json=AWKWARD, headers={"idempotency-key": "k"})
        host.http.cookies.clear()
        again = await host.http.post("/set", json=AWKWARD, headers={"idempotency-key": "k"})
    assert ("set-cookie" in first.headers, "set-cookie" in again.headers) == (True, False)
    assert again.headers["idempotent-replayed"] == "true"


class Visitor:
    def __init__(self, context: HttpContext):
        self.cookies = context.cookies


async def test_another_transport_fails_clearly_unless_the_context_is_optional():
    def blocking(request: None, visitor: Visitor) -> None: ...

    @message("either")
    @http_endpoint("GET", "/either")
    async def either(request: None, context: HttpContext | None) -> Result[bool]:
        return Result.ok(context is not None)

    def configure(app):
        site(app.add_handlers(either).add_handler(blocking, "blocking"))

    async with TestHost(startup(configure, lambda services: services.add_scoped(Visitor))) as host:
        for topic in ("get", "blocking"):
            result = await host.invoke(topic)
            assert (result.status, "needs HttpContext" in result.detail) == ("not-implemented", True)
        envelope = await host.http.post("/benzene/invoke", json={"topic": "get"})
        assert envelope.json()["statusCode"] == "not-implemented"
        assert ((await host.invoke("either")).payload, (await host.http.get("/either")).json()) == (
            False,
            True,
        )


def test_the_context_in_the_requests_place_fails_start_up():
    async def handler(context: HttpContext) -> None: ...

    assert "HttpContext is a service" in startup_error(lambda app: app.add_handler(handler, "topic"))


def names_of_cookies(reply):
    return [line.partition("=")[0] for line in reply.headers.get_list("set-cookie")]


@pytest.mark.parametrize(
    ("outcome", "code", "has_session"),
    [
        ("success", 200, True),
        ("own failure", 409, True),
        ("failed commit", 503, False),
        ("exception", 503, False),
        ("timeout", 504, False),
    ],
)
async def test_a_cookie_is_not_sent_for_work_that_was_rolled_back(outcome, code, has_session):
    class Work: ...

    def work():
        yield Work()
        if outcome == "failed commit":
            raise OSError

    @http_endpoint("POST", "/join")
    async def join(request: None, context: HttpContext, work: Work) -> Result[None]:
        context.set_cookie("session", "7")
        if outcome == "exception":
            raise OSError
        if outcome == "timeout":
            await asyncio.Event().wait()
        return Result.conflict() if outcome == "own failure" else Result.ok()

    async def track(context, next):
        context.set_cookie("before", "1")
        await next()
        if not context.result.is_successful:
            context.set_cookie("after", "1")

    def configure(app):
        app.add_handler(join, "join").use(track).mount(Http())
        if outcome == "timeout":
            app.use(Timeout(seconds=0.1))

    async with TestHost(startup(configure, lambda services: services.add_scoped(Work, work))) as host:
        reply = await host.http.post("/join")
    after = outcome in ("own failure", "exception")
    assert reply.status_code == code
    assert names_of_cookies(reply) == ["before"] + ["session"] * has_session + ["after"] * after


async def test_a_thread_that_outlives_its_timeout_sets_no_cookie():
    @http_endpoint("POST", "/join")
    def join(request: None, context: HttpContext) -> None:
        while not context.cancelled:
            time.sleep(0.005)
        context.set_cookie("session", "7")

    def configure(app):
        app.add_handler(join, "join").use(Timeout(seconds=0.1)).mount(Http())

    async with TestHost(startup(configure)) as host:
        reply = await host.http.post("/join")
    assert (reply.status_code, names_of_cookies(reply)) == (504, [])
