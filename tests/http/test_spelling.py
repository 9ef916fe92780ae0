"""A route's fixed text matches only as it was written."""

import asyncio
from urllib.parse import quote, urljoin, urlsplit

import httpx
import pytest
from fastapi import FastAPI, Response
from hypothesis import given, settings
from hypothesis import strategies as st

from benzene import Context, Result
from benzene_hosting import HostBuilder
from benzene_hosting.host.probes import serve_probes
from benzene_hosting.http import Cors, Http, HttpRoute, add_benzene, asgi_app
from benzene_hosting.testing import TestHost
from tests.http.support import HOSTS, ROOTS, client, hosted
from tests.http.wire import answer_to, head, under_uvicorn
from tests.servers import free_port
from tests.support import startup

ROUTES = [
    "/",
    "/admin/users",
    "/Reports/",
    "/files/v{name}.json",
    "/items/new",
    "/items/{id}",
    "/café",
    "/{a}/x",
]


async def where(request: dict, context: Context) -> Result[list]:
    return Result.ok([context.route, *context.route_values.values()])


def routes(app):
    app.add_handler(where, "where").add_endpoint(HttpRoute("PUT", "/ADMIN/users", "where"))
    for path in ROUTES:
        app.add_endpoint(HttpRoute("GET", path, "where"))


@pytest.mark.parametrize(
    ("path", "location"),
    [
        ("/ADMIN/users", "/admin/users"),
        ("/admin/users/?a=B%26c&d=+", "/admin/users?a=B%26c&d=+"),
        ("/%61dmin/users", "/admin/users"),
        ("/Reports", "/Reports/"),
        ("/reports/", "/Reports/"),
        ("/files/VA%2Fb.json", "/files/vA%2Fb.json"),
        ("/files/vA.JSON", "/files/vA.json"),
        ("/files/vA%2Ejson", "/files/vA.json"),
        ("/CAF%C3%89", "/caf%C3%A9"),
        ("/Benzene/Health", "/benzene/health"),
        ("/%2Fother.example/X", "/%2Fother.example/x"),
        ("/%5Cother.example/X", "/%5Cother.example/x"),
    ],
)
async def test_another_spelling_is_redirected_to_the_route(path, location):
    async with TestHost(startup(routes)) as host:
        reply = await host.http.get(path)
        assert (reply.status_code, reply.headers["location"], reply.content) == (308, location, b"")
        assert (await host.http.get(location)).status_code == 200


async def test_a_route_that_matches_as_written_beats_a_redirect():
    async with TestHost(startup(routes)) as host:
        assert (await host.http.get("/items/NEW")).json() == ["/items/{id}", "NEW"]
        assert (await host.http.get("/items/%41")).json() == ["/items/{id}", "A"]
        assert (await host.http.put("/ADMIN/users")).status_code == 200
        assert (await host.http.put("/admin/users")).headers["location"] == "/ADMIN/users"
        assert (await host.http.get("/ITEMS/%2E%2E")).status_code == 404


@pytest.mark.parametrize("kind", HOSTS)
async def test_every_host_redirects_below_its_root(kind):
    async with hosted(kind, lambda app: routes(app.mount(Http()))) as http:
        assert (await http.get("/")).json() == ["/"]
        for method, path, location in [
            ("GET", "/Items/A%20b/?q=1", "/items/A%20b?q=1"),
            ("POST", "/benzene/INVOKE", "/benzene/invoke"),
        ]:
            reply = await http.request(method, path)
            assert (reply.status_code, reply.headers["location"]) == (308, ROOTS.get(kind, "") + location)


@pytest.mark.parametrize(
    ("root", "prefix"), [("/my api", "/my%20api"), ("//other.example", "/other.example")]
)
async def test_a_root_path_is_kept_and_names_no_host(root, prefix):
    async with client(asgi_app(startup(routes)), root_path=root) as http:
        assert (await http.get("/ADMIN/users")).headers["location"] == f"{prefix}/admin/users"


@pytest.mark.parametrize(("path", "location"), [("/%761/admin/users", "/v1/admin/users"), ("/v%31", "/v1/")])
async def test_the_root_path_has_one_spelling_too(path, location):
    async with client(asgi_app(startup(routes)), root_path="/v1") as http:
        assert (await http.get(path)).headers["location"] == location
        assert (await http.get(location)).status_code == 200


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: text.strip(".")))
def test_any_value_survives_a_redirect_on_the_same_host(value):
    async def follow():
        async with TestHost(startup(routes)) as host:
            location = (await host.http.get(f"/{quote(value, safe='')}/X/")).headers["location"]
            return location, (await host.http.get(location)).json()

    if value.lower() != "items":
        location, reached = asyncio.run(follow())
        assert urlsplit(urljoin("http://own/", location)).netloc == "own"
        assert reached == ["/{a}/x", value]


async def test_no_spelling_passes_a_guard_and_a_native_route_keeps_its_own():
    api = FastAPI()

    @api.middleware("http")
    async def guard(request, call_next):
        return Response(status_code=403) if request.url.path == "/admin/users" else await call_next(request)

    api.get("/Admin/Users")(lambda: "native")
    add_benzene(api, startup(routes))
    async with api.router.lifespan_context(api), client(api) as http:
        for path in ("/admin/users", "/ADMIN/users", "/admin/users/"):
            assert (await http.get(path, follow_redirects=True)).status_code == 403
        assert (await http.get("/Admin/Users")).json() == "native"


async def test_a_target_without_its_leading_slash_is_another_spelling():
    async with under_uvicorn(asgi_app(startup(routes)), http="h11") as port:
        assert (await answer_to(port, head(path="x/admin/users"))).code == 308


async def test_a_page_on_an_allowed_origin_may_follow_the_redirect():
    cors = Cors(allowed_origins=["https://a.example"])
    async with TestHost(startup(lambda app: routes(app.mount(Http(cors=cors))))) as host:
        reply = await host.http.get("/ADMIN/users", headers={"origin": "https://a.example"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (308, "https://a.example")


async def test_ignore_case_serves_every_spelling():
    async with TestHost(startup(routes), config={"benzene:http:ignore_case": True}) as host:
        assert (await host.http.get("/ITEMS/New/")).json() == ["/items/new"]
        assert (await host.http.get("/Files/VA.b.JSON")).json() == ["/files/v{name}.json", "A.b"]


async def test_a_letter_whose_lower_case_is_longer_leaves_no_parameter_empty():
    async def show(name: str) -> Result[str]:
        return Result.ok(name)

    def configure(app):
        app.mount(Http(ignore_case=True)).add_handler(show, "show")
        app.add_endpoint(HttpRoute("GET", "/i{name}.k", "show"))

    async with TestHost(startup(configure)) as host:
        assert (await host.http.get("/İ.k")).status_code == 404
        assert (await host.http.get("/Iİ.K")).json() == "İ"


async def test_a_workers_probes_redirect_too():
    port = free_port()
    async with (
        HostBuilder(startup(routes)).build() as host,
        serve_probes(host, port),
        httpx.AsyncClient(trust_env=False, follow_redirects=True) as http,
    ):
        reply = await http.get(f"http://127.0.0.1:{port}/Benzene/liveness/")
    assert [each.status_code for each in (*reply.history, reply)] == [308, 200]


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/a/b/c", "/a/b/{z}"),
        ("/a/q/c", "/a/{y}/c"),
        ("/q/b/c", "/{x}/b/c"),
        ("/q/b/v1.json", "/{x}/b/v{z}.json"),
        ("/q/b/v.json", "/{x}/b/{z}.json"),
        ("/q/b/.json", "/{x}/{y}/{z}"),
    ],
)
@given(st.randoms())
@settings(max_examples=5)
def test_fixed_text_beats_a_parameter_from_the_left_in_whatever_order_routes_are_added(path, route, random):
    paths = ["/a/b/{z}", "/a/{y}/c", "/{x}/b/c", "/{x}/b/v{z}.json", "/{x}/b/{z}.json", "/{x}/{y}/{z}"]
    random.shuffle(paths)

    def configure(app):
        app.add_handler(where, "where")
        for each in paths:
            app.add_endpoint(HttpRoute("GET", each, "where"))

    async def get():
        async with TestHost(startup(configure)) as host:
            return (await host.http.get(path)).json()

    assert asyncio.run(get())[0] == route
