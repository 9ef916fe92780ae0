"""HTTP's features at a usual size and at ten times that size, measured as in `scaling`."""

import asyncio
import json
import sys
from functools import partial

from aiohttp import test_utils, web
from fastapi import FastAPI
from opentelemetry.sdk.metrics import MeterProvider

from benchmarks.asgi_peers import NO_TELEMETRY
from benchmarks.scaling import Echo, Empty, add_tasks, measure, on_sqlite, order
from benchmarks.workload import Line, Order
from benzene import MessageSender, Result
from benzene_hosting import HostBuilder
from benzene_hosting.auth import ApiKeyAuth, ClientCredentials, requires
from benzene_hosting.http import HttpContext, add_benzene, http_endpoint
from benzene_hosting.sagas import Sagas
from benzene_hosting.scheduling import Job, Scheduler
from benzene_hosting.sending import InProcessSender

CONSOLE = {"console": {"enabled": True, "role": "operator"}, "logging": {"level": "critical"}}
PROMETHEUS = {"telemetry": {"prometheus": True}}


async def signed_sends(stack, size, signed):
    async def issue(request):
        return web.json_response({"access_token": "dummy", "token_type": "Bearer", "expires_in": 3600})

    issuer = await stack.enter_async_context(test_utils.RawTestServer(issue))
    login = ClientCredentials(token_url=str(issuer.make_url("/")), client_id="erp", client_secret="dummy")
    to = Echo().use(login) if signed else Echo()
    builder = HostBuilder(Empty).with_app(lambda app: app.route_outbound("*", to=to))
    sender = await (await stack.enter_async_context(builder.build())).get(MessageSender)

    async def call():
        for result in await asyncio.gather(*(sender.send("ping", {}) for _ in range(size))):
            assert result.payload == ("Bearer dummy" if signed else None)

    return call


async def serving(stack, api, path, expected, headers=(), body=b""):
    """A call that makes one ASGI request, whose reply must have `expected` in its head or body."""
    await stack.enter_async_context(api.router.lifespan_context(api))
    headers = {"host": "localhost", "x-api-key": "dummy", "content-type": "application/json", **dict(headers)}
    scope = {"type": "http", "http_version": "1.1", "scheme": "http", "root_path": "", "query_string": b""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]

    async def receive():
        return {"type": "http.request", "body": body}

    async def call(path=path, expected=expected):
        async def send(message):
            assert message.get("status", 200) < 300
            parts.extend([message.get("body", b""), *(value for _, value in message.get("headers", ()))])

        parts = []
        await api({**scope, "method": "POST" if body else "GET", "path": path}, receive, send)
        assert any(expected in part for part in parts)

    return call


def fastapi_with(configure=None, **config):
    api = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    if configure:
        builder = HostBuilder(Empty).with_app(configure).with_config({"benzene": config})
        if "telemetry" in config:  # Or each host would be scraped for the topics of all.
            builder.with_services(lambda services: services.add_instance(MeterProvider, MeterProvider()))
        add_benzene(api, builder)
    return api


def guard(app):
    return app.use(ApiKeyAuth(keys={"ada": "dummy"}, roles={"ada": ["operator"]}))


async def native(stack, size, configure, role=None):
    api = fastapi_with(configure)
    for n in range(size):

        async def thing(id: int) -> str:
            return f"thing {id}"

        api.get(f"/things{n}/{{id}}")(requires(role=role)(thing) if role else thing)
    return await serving(stack, api, f"/things{size - 1}/7", b"thing 7")


async def decorating(stack, size):
    async def call():
        for _ in range(size):

            async def report(id: int) -> str: ...

            assert requires(role="operator")(report).__name__ == "report"

    return call


async def compression(stack, lines, on):
    @http_endpoint("GET", "/order")
    async def get(request: None) -> Result[Order]:
        return Result.ok(reply)

    reply = order(lines)
    api = fastapi_with(lambda app: app.add_handler(get, topic="get"), http={"compression": on})
    return await serving(stack, api, "/order", b"gzip" if on else b"ada", {"accept-encoding": "gzip, br"})


async def cookies(stack, size):
    @http_endpoint("GET", "/visit")
    async def visit(request: None, context: HttpContext) -> None:
        for name, value in context.cookies.items():
            context.set_cookie(name, value, max_age=60)

    api = fastapi_with(lambda app: app.add_handler(visit, topic="visit"))
    header = "; ".join(f"c{n}=a%20b" for n in range(size))
    return await serving(stack, api, "/visit", b"c%d=a%%20b" % (size - 1), {"cookie": header})


async def validated(stack, lines, validators=1):
    @http_endpoint("POST", "/lines")
    async def add(request: list[Line]) -> Result[bool]:
        return Result.ok(all(line.quantity == 1 + validators for line in request))

    def count(line: Line):
        line.quantity += 1
        return ()

    def configure(app):
        app.add_handler(add, topic="add")
        for _ in range(validators):
            app.add_validator(Line, count)

    body = json.dumps([{"sku": "tea", "quantity": 1, "unitPrice": 2}] * lines).encode()
    return await serving(stack, fastapi_with(configure), "/lines", b"true", body=body)


async def observed(stack, topics, config, path="/things0", expected=b"seen"):
    """Every topic has been called, and the console's list of invocations is full."""

    def configure(app):
        for n in range(topics):

            async def thing(request: None) -> Result[str]:
                return Result.ok("seen")

            app.add_handler(http_endpoint("GET", f"/things{n}")(thing), topic=f"thing:{n}")
        guard(app)

    call = await serving(stack, fastapi_with(configure, **config), path, expected)
    for n in range(1000):
        await call(f"/things{n % topics}", b"seen")
    return call


async def stored(stack, size, name, expected):
    """A page of the console, over that many sagas, delayed messages and dead letters, and a tenth as many jobs."""

    async def fill(request: None, sagas: Sagas[Order], sender: MessageSender) -> None:
        for n in range(size):
            await sagas.start(f"saga-{n}", order(1))
            await sender.send("task:0", {}, delay=60)
            await sender.send("refuse", {})

    async def refuse(request: None) -> Result[None]:
        return Result.bad_request("No.")

    def configure(app):
        guard(app).add_handler(fill, topic="fill").add_handler(refuse, topic="refuse")
        topics = add_tasks(app, size // 10, [])
        app.mount(Scheduler(*(Job(topic, cron="0 9 * * *") for topic in topics)))
        app.route_outbound("*", to=InProcessSender(max_attempts=1), outbox=True)

    host, key = await on_sqlite(stack, configure, sagas=True, **CONSOLE), {"x-api-key": "dummy"}
    await host.invoke("fill", None, key)
    await host.advance(0)

    async def call():
        assert expected in (await host.http.get(f"/benzene/console/{name}", headers=key)).text

    return call


def page(name):
    case = partial(observed, config=CONSOLE, path=f"/benzene/console/{name}", expected=b"</html>")
    return f"Console's page: {name}", 10, "topics", case


CASES = (
    ("Sends, unsigned", 10, "at once", partial(signed_sends, signed=False)),
    ("Sends with ClientCredentials", 10, "at once", partial(signed_sends, signed=True)),
    ("Native route: plain FastAPI", 20, "routes", partial(native, configure=None)),
    ("Native route: add_benzene", 20, "routes", partial(native, configure=lambda app: app)),
    ("Native route: with authentication", 20, "routes", partial(native, configure=guard)),
    ("Native route: with @requires", 20, "routes", partial(native, configure=guard, role="operator")),
    ("Decorating with @requires", 100, "functions", decorating),
    ("Compression off", 100, "lines", partial(compression, on=False)),
    ("Compression on", 100, "lines", partial(compression, on=True)),
    ("Cookies: read and set", 3, "cookies", cookies),
    ("Validators: none", 100, "items", partial(validated, validators=0)),
    ("Validators: one, for each item", 100, "items", validated),
    ("Validators: several", 3, "validators", lambda stack, size: validated(stack, 1, size)),
    ("Request, unobserved", 10, "topics", partial(observed, config={})),
    ("Request with the console", 10, "topics", partial(observed, config=CONSOLE)),
    ("Request with Prometheus", 10, "topics", partial(observed, config=PROMETHEUS)),
    (
        "Prometheus's scrape",
        10,
        "topics",
        partial(observed, config=PROMETHEUS, path="/benzene/metrics", expected=b'"thing:9"'),
    ),
    *map(page, ("overview", "invocations", "health", "services", "settings")),
    *(
        (f"Console's page: {name}", 100, "of each", partial(stored, name=name, expected=text))
        for name, text in {
            "outbox": "task:0",
            "schedules": "task:9",
            "sagas": "saga-",
            "dead-letters": "bad-request",
        }.items()
    ),
)


if __name__ == "__main__":
    asyncio.run(measure("HTTP", CASES, sys.argv[1:]))
