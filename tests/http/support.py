"""One application on each of the hosts that speak HTTP."""

import asyncio
import base64
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI

from benzene_hosting import HostBuilder
from benzene_hosting.aws import ApiGateway, AwsLambda, lambda_handler
from benzene_hosting.azure import AzureFunctions, HttpTrigger, function_app
from benzene_hosting.http import add_benzene, asgi_app
from benzene_hosting.testing.aws import http_event
from benzene_hosting.testing.azure import http_request
from tests.support import startup

HOSTS = ("server", "asgi_app", "add_benzene", "lambda", "functions")
#: What each platform puts before the routes.
ROOTS = {"lambda": "/prod", "functions": "/api"}


def client(app, **more):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False, **more)
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


@asynccontextmanager
async def hosted(kind, configure):
    """An httpx client for the application. Its paths are below the platform's root."""
    if kind == "server":
        async with HostBuilder(startup(configure)).with_config({"benzene:http:port": 0}).build(kind) as host:
            port = next(mount.port for mount in host.mounts if mount.transport == "http")
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
                yield http
    elif kind in ROOTS:
        async with (_on_lambda if kind == "lambda" else _on_functions)(configure) as answer:
            transport = httpx.MockTransport(answer)
            async with httpx.AsyncClient(transport=transport, base_url="https://localhost") as http:
                yield http
    else:
        app = asgi_app(startup(configure)) if kind == "asgi_app" else FastAPI()
        if kind == "add_benzene":
            add_benzene(app, startup(configure))
        async with app.router.lifespan_context(app), client(app) as http:
            yield http


def _parts(request):
    return request.method, request.url.raw_path.decode(), request.content, dict(request.headers)


@asynccontextmanager
async def _on_lambda(configure):
    application = startup(lambda app: [configure(app), app.mount(AwsLambda(ApiGateway()))])
    handler = await asyncio.to_thread(lambda_handler, application)

    async def answer(request):
        reply = await asyncio.to_thread(
            handler, http_event(*_parts(request), form="rest", stage="prod"), None
        )
        body = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"]
        return httpx.Response(reply["statusCode"], headers=reply["headers"], content=body)

    try:
        yield answer
    finally:
        await asyncio.to_thread(handler.close)


@asynccontextmanager
async def _on_functions(configure):
    application = startup(lambda app: [configure(app), app.mount(AzureFunctions(HttpTrigger()))])
    (function,) = function_app(application).get_functions()

    async def answer(request):
        reply = await function.get_user_function()(http_request(*_parts(request)))
        return httpx.Response(reply.status_code, headers=list(reply.headers), content=reply.get_body())

    yield answer
