"""Puts Benzene's routes in front of a FastAPI application's own."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI, routing
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.routing import Match
from starlette.routing import Mount as NativeMount

from benzene import Scope
from benzene.errors import Problems
from benzene_hosting.describe import add_routes_to_openapi
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import AsgiApp, AsgiScope, Receive, Send
from benzene_hosting.http.fastapi_internals import (
    answer_unmatched,
    cors_origins,
    dependencies_of,
    has_started,
    middleware_of,
    wrap_routing,
)
from benzene_hosting.http.native import NativeGuard
from benzene_hosting.http.service import HttpService
from benzene_hosting.parts.access import JOINED


class BenzeneApi(FastAPI):
    """A FastAPI application with no routes of its own until the user adds some."""

    def __init__(self, host: Host, service: HttpService) -> None:
        super().__init__(openapi_url=None)
        self._host = host
        self._service = service
        self._whole_stack = super().__call__
        self._middleware = middleware_of(self)
        answer_unmatched(self, service.not_found)
        join(self, host, service, ignore_app_dependencies=False)

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        # While ours is the only middleware, our routes have nothing in FastAPI's stack to pass through.
        if (
            scope["type"] == "http"
            and len(self._middleware) == 1
            and self._host.started
            and not self.root_path
        ):
            await self._service(scope, receive, send, self._whole_stack)
        else:
            await self._whole_stack(scope, receive, send)


def join(app: FastAPI, host: Host, service: HttpService, *, ignore_app_dependencies: bool) -> None:
    if has_started(app):
        raise RuntimeError("Call add_benzene before the FastAPI application starts.")

    native, router = NativeGuard(app, host, service), app.router

    def verify() -> None:
        problems = Problems([*_conflicts(app, service), *_missing_services(native), *native.problems()])
        if app.router.dependencies and not ignore_app_dependencies:
            problems.append(
                "The FastAPI application has app-level dependencies, which would not guard Benzene's routes. "
                "Guard those with middleware, then pass ignore_app_dependencies=True."
            )
        problems.check()

    async def start() -> None:
        verify()  # Again, for the routes that were added after the call.
        await host.start()

    def front(rest: AsgiApp) -> AsgiApp:
        if app.router is not router:  # Nothing would guard the new router.
            raise RuntimeError("Call add_benzene after the FastAPI application's router is replaced.")
        # The application's middleware is complete by now. The origins that it allows may write to our routes.
        for origins, pattern in cors_origins(app):
            service.origins.allow(origins, pattern)

        async def serve(scope: AsgiScope, receive: Receive, send: Send) -> None:
            if scope["type"] != "lifespan" and not host.started:
                await start()  # Not every server runs the lifespan.
            if scope["type"] == "http":
                await service(scope, receive, send, rest)
            else:
                await rest(scope, receive, send)

        return serve

    own_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(started: Any) -> AsyncIterator[Any]:
        async with own_lifespan(started) as state:
            await start()
            try:
                yield state
            finally:
                await host.stop()

    verify()
    app.state.benzene = host
    vars(app.router)[JOINED] = native
    wrap_routing(app.router, native.guard)  # Past all middleware, however that was added.
    app.openapi = add_routes_to_openapi(app.openapi, host, native.guarded)  # type: ignore[method-assign]
    app.router.lifespan_context = lifespan
    middleware_of(app).append(Middleware(lambda app: front(app)))  # Innermost.
    service.fallback_matches = lambda scope: any(
        route.matches(dict(scope))[0] is Match.FULL
        for route in app.routes
        if not isinstance(route, NativeMount)
    )


def _conflicts(app: FastAPI, service: HttpService) -> Iterator[str]:
    for route in routing.iter_route_contexts(app.routes):
        # Replace each FastAPI parameter with text that only a Benzene parameter can match.
        path = re.sub(r"\{[^}]*\}", "\0", route.path or "")
        for method in sorted(route.methods or ()):
            if endpoint := service.route({"method": method, "path": path})[0]:
                yield (
                    f"Benzene's route {method} {endpoint.template.path} shadows the FastAPI route "
                    f"{method} {route.path}. Remove or move one of them."
                )


def _missing_services(native: NativeGuard) -> Iterator[str]:
    for route in native.routes():
        for key in (each.key for each in dependencies_of(route.effective) if isinstance(each, _Resolver)):
            try:
                native.host.container.graph.node(key)
            except LookupError as error:
                yield f"The FastAPI route {route.path}: {error}"


async def _request_scope(connection: HTTPConnection) -> AsyncIterator[Scope]:
    # In a mounted application, `app` is that one, and `router` is the outermost.
    native: NativeGuard = vars(connection.app.router).get(JOINED) or vars(connection["router"])[JOINED]
    async with native.open_scope(connection.scope) as scope:
        yield scope


# With this scope FastAPI closes it before the response is sent, so that a failed commit is not a 200.
_REQUEST_SCOPE = Depends(_request_scope, scope="function")


class _Resolver:
    def __init__(self, key: Any) -> None:
        self.key = key

    async def __call__(self, scope: Scope = _REQUEST_SCOPE) -> Any:
        return await scope.get(self.key)


def depends_on(key: Any) -> Any:
    return Depends(_Resolver(key), scope="function")
