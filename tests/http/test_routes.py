import asyncio
import json
from collections.abc import AsyncIterator
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel, create_model

from benzene import Result, StartupError, message
from benzene_hosting.http import Cors, Http, HttpRoute, http_endpoint
from benzene_hosting.testing import TestHost
from tests.http.support import HOSTS, hosted
from tests.support import startup, startup_error


class Query(BaseModel):
    id: str = ""
    page_size: int = 0
    tags: list[str] = []


@message("echo")
@http_endpoint("GET", "/items/{id}")
@http_endpoint("PUT", "/items/{id}")
@http_endpoint("GET", "/files/{id}.json")
async def echo(request: Query) -> Result[Query]:
    return Result.ok(request)


def answers(text, status="ok"):
    async def handler() -> Result[str]:
        return Result.success(status, text)

    return handler


@message("count")
@http_endpoint("POST", "/count")
async def count(numbers: AsyncIterator[int]) -> AsyncIterator[int]:
    async for number in numbers:
        yield 12 // number


def serve(configure=lambda app: None, **settings):
    def both(app):
        app.add_handlers(echo, count).mount(Http(**settings))
        configure(app)

    return TestHost(startup(both))


async def test_the_route_beats_the_body_and_the_body_beats_the_query():
    async with serve() as host:
        reply = await host.http.put(
            "/items/route?id=query&pageSize=1&tags=a&tags=b+c", json={"Id": "body", "page_size": 2}
        )
        assert reply.json() == {"id": "route", "pageSize": 2, "tags": ["a", "b c"]}
        assert (await host.http.get("/items/1?tags=a")).json()["tags"] == ["a"]
        wrong = await host.http.get("/items/1?pageSize=x")
        assert (wrong.status_code, wrong.json()["errors"][0]["field"]) == (422, "/pageSize")
        assert (await host.http.get("/items/1?tags=%ff")).status_code == 400
        assert (await host.http.put("/items/1", content="{")).status_code == 400


@pytest.mark.parametrize("path", ["/items/caf%E9", "/Items/caf%E9/"])
async def test_a_path_value_that_is_not_utf8_is_refused(path):
    async with serve() as host:
        assert (await host.http.get(path)).status_code == 400
        assert (await host.http.get("/items/caf%EF%BF%BD")).json()["id"] == "caf\ufffd"


@pytest.mark.parametrize("kind", HOSTS)
async def test_a_bad_query_is_the_callers_fault_when_middleware_reads_it(kind):
    async def read_query(context, next):
        context.response_headers["names"] = ",".join(context.query)
        await next()

    async with hosted(kind, lambda app: app.use(read_query).add_handlers(echo).mount(Http())) as http:
        assert (await http.get("/items/1?a=1")).headers["names"] == "a"
        assert (await http.get("/items/1?" + "a=1&" * 1001)).status_code == 400


async def test_matching():
    def configure(app):
        app.add_handler(answers("literal"), "new").add_endpoint(HttpRoute("get", "items/new", "new"))

    async with serve(configure) as host:
        assert (await host.http.get("/items/new")).json() == "literal"
        assert (await host.http.put("/items/new")).json()["id"] == "new"
        assert (await host.http.get("/files/A.b.json")).json()["id"] == "A.b"
        for path in ("/items", "/items//", "/items/1/2", "/items%2Fnew", "/"):
            assert (await host.http.get(path)).json()["benzeneStatus"] == "not-found"
        refused = await host.http.post("/items/new")
        assert (refused.status_code, refused.headers["allow"]) == (405, "GET, HEAD, PUT")
        head = await host.http.head("/items/new")
        assert (head.status_code, head.content, head.headers["content-length"]) == (200, b"", "9")


@pytest.mark.slow
@given(
    st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: text.strip(".")),
    st.text(st.characters(codec="utf-8")),
)
def test_any_text_is_decoded_exactly_once(segment, value):
    async def fetch():
        async with serve() as host:
            return (
                await host.http.get(f"/items/{quote(segment, safe='')}?tags={quote(value, safe='')}")
            ).json()

    assert asyncio.run(fetch()) == {"id": segment, "pageSize": 0, "tags": [value]}


async def test_versions_by_segment_header_and_route():
    def configure(app):
        for version in ("v1", "v2"):
            handler = http_endpoint("GET", "/shared")(
                http_endpoint("GET", f"/only-{version}")(answers(version))
            )
            app.add_handler(
                http_endpoint("GET", "/{version}/a")(handler), "a", version, default=version == "v2"
            )

    async with serve(configure) as host:
        v1 = {"benzene-version": "v1"}
        asked = [("/shared", {}), ("/shared", v1), ("/only-v1", {}), ("/v2/a", v1), ("/v1/a", {})]
        assert [(await host.http.get(path, headers=h)).json() for path, h in asked] == [
            "v2",
            "v1",
            "v1",
            "v2",
            "v1",
        ]
        assert (await host.http.get("/v3/a")).status_code == 404


def test_route_mistakes_fail_start_up():
    def configure(app):
        app.add_handlers(echo).add_handler(answers(""), "b")
        for route in (("GET", "/Items/{other}/", "b"), ("GET", "/x", "nowhere"), ("GET", "/y/{id:int}", "b")):
            app.add_endpoint(HttpRoute(*route))

    text = startup_error(configure)
    assert "Duplicate route" in text and "nowhere, which has no handler" in text and "{id:int}" in text
    assert "Duplicate route" in startup_error(
        lambda app: app.mount(Http(liveness_path="/benzene/health")), host="web"
    )


async def test_response_headers_stay_text_and_204_has_no_body():
    async def headers(context, next):
        await next()
        context.response_headers["X-Echo"] = "a\r\nset-cookie: evil"
        context.response_headers["bad name"] = context.response_headers["content-length"] = "1"
        context.response_headers.add("set-cookie", "a=1")
        context.response_headers.add("Set-Cookie", "b=2")

    def configure(app):
        app.use(headers).add_handler(http_endpoint("DELETE", "/a")(answers("x", "deleted")), "a")

    async with serve(configure) as host:
        reply = await host.http.delete("/a")
    assert (reply.status_code, reply.content) == (204, b"")
    assert reply.headers.multi_items() == [
        ("set-cookie", "a=1"),
        ("x-echo", "a%0D%0Aset-cookie: evil"),
        ("set-cookie", "b=2"),
    ]


async def test_streams():
    async def chunks():
        for chunk in (b"1\r\n", b"\n2\n", b"1", b"2"):
            yield chunk

    async with serve() as host:
        lines = await host.http.post(
            "/count", content=chunks(), headers={"content-type": "application/x-ndjson"}
        )
        assert (lines.headers["content-type"], lines.text) == ("application/x-ndjson", "12\n6\n1\n")
        events = await host.http.post("/count", json=[1, 0], headers={"accept": "text/event-stream"})
        first, error = events.text.split("\n\n")[:2]
        assert first == "data: 12"
        assert (
            json.loads(error.removeprefix("event: error\ndata: "))["benzeneStatus"] == "service-unavailable"
        )
        with pytest.raises(ConnectionAbortedError):
            await host.http.post("/count", json=[1, 0])


async def test_limits():
    sent, release = [], asyncio.Event()

    async def endless():
        while True:
            sent.append(1)
            yield b"0" * 60

    async def wait() -> None:
        sent.append("waiting")
        await release.wait()

    async with serve(
        lambda app: app.add_handler(http_endpoint("GET", "/wait")(wait), "wait"),
        max_body_size=100,
        max_in_flight=1,
    ) as host:
        for path in ("/count", "/benzene/invoke"):
            assert (await host.http.post(path, content=endless())).status_code == 413
        assert len(sent) == 4
        first = asyncio.create_task(host.http.get("/wait"))
        while "waiting" not in sent:
            await asyncio.sleep(0)
        busy = await host.http.get("/items/1")
        assert (busy.status_code, busy.headers["retry-after"]) == (429, "1")
        assert (await host.http.get("/benzene/liveness")).status_code == 200
        release.set()
        assert (await first).status_code == 202
        assert (await host.http.get("/items/1")).status_code == 200


async def test_the_envelope_endpoint_reaches_only_what_is_opened(capsys):
    seen = []

    async def spy(context, next):
        seen.append(dict(context.headers))
        await next()

    async def post(host, topic, path="/benzene/invoke", **more):
        return (await host.http.post(path, json={"topic": topic, "headers": {"A": "1"}}, **more)).json()

    async with serve() as host:
        barred, unknown = await post(host, "echo"), await post(host, "ohce")
        assert json.dumps(barred).replace("echo", "ohce") == json.dumps(unknown)
        assert (await post(host, "benzene:ping"))["isSuccessful"]
    assert "benzene:http:invoke_topics" in capsys.readouterr().err
    async with serve(lambda app: app.use(spy), invoke_topics=["ec*"], invoke_path="/in") as host:
        assert (await post(host, "echo", "/in", headers={"authorization": "x", "cookie": "y"}))[
            "statusCode"
        ] == "ok"
    assert seen == [{"a": "1", "authorization": "x"}]


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["echo", "{}", "\ud800"]),
    lambda v: st.lists(v) | st.dictionaries(st.sampled_from(["topic", "headers", "body"]), v),
)


@pytest.mark.slow
@given(st.binary() | JSON.map(json.dumps) | st.just("[" * 100_000))
def test_any_envelope_is_answered_or_refused(body):
    async def post():
        async with serve(invoke_topics=["*"]) as host:
            return await host.http.post("/benzene/invoke", content=body)

    reply = asyncio.run(post())
    assert reply.status_code == 400 or reply.json()["statusCode"] != "service-unavailable"


async def test_cors():
    preflight = {"origin": "https://a.example", "access-control-request-method": "PUT"}
    async with serve() as host:
        assert (
            "access-control-allow-origin"
            not in (await host.http.options("/items/1", headers=preflight)).headers
        )
    async with serve(cors=Cors(allowed_origins=["https://a.example/"])) as host:
        for method in ("OPTIONS", "GET"):
            reply = await host.http.request(method, "/items/1", headers=preflight)
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
                200,
                "https://a.example",
            )
        other = await host.http.get("/items/1", headers={"origin": "https://b.example"})
        assert "access-control-allow-origin" not in other.headers
    wide = Http(cors=Cors(allowed_origins=["*"], allow_credentials=True))
    assert "credentials" in startup_error(lambda app: app.mount(wide), host="web")


async def test_a_stream_that_fails_at_once_gets_its_status():
    async with serve() as host:
        assert (await host.http.post("/count", json=["x"])).status_code == 422
        assert (await host.http.post("/count", json=[])).status_code == 200


def test_a_parameter_that_fills_no_field_fails_start_up():
    with pytest.raises(StartupError, match=r"{key} of GET /a/{page-size}/{key} fills no field of Query"):
        serve(lambda app: app.add_endpoint(HttpRoute("GET", "/a/{page-size}/{key}", "echo")))


async def test_a_parameter_may_be_for_the_context_alone():
    async def tenant(context, next):
        context.response_headers["tenant"] = context.route_values["tenant"]
        await next()

    def configure(app):
        app.use(tenant).add_endpoint(HttpRoute("GET", "/{tenant}/items/{id}", "echo"))

    for listed, warnings in (([], 1), (["tenant"], 0)):
        async with serve(configure, context_parameters=listed) as host:
            assert (await host.http.get("/acme/items/1")).headers["tenant"] == "acme"
            assert sum("{tenant}" in warning for warning in host.host.warnings) == warnings
    with pytest.raises(StartupError, match=r"{item_id} of GET /a/{item_id} fills no field"):
        serve(lambda app: app.use(tenant).add_endpoint(HttpRoute("GET", "/a/{item_id}", "echo")))


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (create_model("Open", id=(str, ""), __config__={"extra": "allow"}), {"id": "", "key": "1"}),
        (create_model("Renamed", id=(str, Field(alias="key"))), {"key": "1"}),
        (RootModel[int], 1),
    ],
)
async def test_a_parameter_needs_no_field_of_its_own_name(declared, expected):
    async def same(request: declared) -> Result[declared]:
        return Result.ok(request)

    async with serve(lambda app: app.add_handler(http_endpoint("GET", "/a/{key}")(same), "a")) as host:
        assert (await host.http.get("/a/1")).json() == expected


async def test_a_bare_value_that_is_named_after_one_of_several_parameters_fails_start_up():
    async def cancel(order_id: int) -> None: ...
    async def rename(text: str) -> Result[str]:
        return Result.ok(text)

    def serving(handler):
        route = HttpRoute("POST", "/{shop}/orders/{orderId}", "a")
        return serve(lambda app: app.add_handler(handler, topic="a").add_endpoint(route))

    with pytest.raises(StartupError, match="none fills `order_id` of cancel"):
        serving(cancel)
    async with serving(rename) as host:
        assert (await host.http.post("/north/orders/3", json="tea")).json() == "tea"
