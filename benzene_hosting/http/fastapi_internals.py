"""What Benzene uses of FastAPI and Starlette beyond their documentation. Check it at each upgrade."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from benzene_hosting.http.asgi import AsgiApp, AsgiScope, Receive, Send

if TYPE_CHECKING:  # Telemetry uses this module whether or not FastAPI is installed.
    from fastapi import FastAPI
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.routing import Router


T = TypeVar("T")


def has_started(app: "FastAPI") -> bool:
    return app.middleware_stack is not None


def middleware_of(app: "Starlette") -> list["Middleware"]:
    """The application's own list, outermost first. `add_middleware` inserts at its front."""
    return app.user_middleware


def wrap_routing(router: "Router", wrap: Callable[[AsgiApp], AsgiApp]) -> None:
    """Put something between a router and its choice of a route."""
    router.middleware_stack = wrap(router.middleware_stack)  # type: ignore[assignment]


def has_wrapped_routing(router: "Router") -> bool:
    return bool(router.middleware_stack != router.app)


class _NotFound:
    def __init__(self, http: AsgiApp, websocket: AsgiApp) -> None:
        self._apps = {"http": http, "websocket": websocket}

    def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._apps[scope["type"]](scope, receive, send)


def answer_unmatched(app: "FastAPI", not_found: AsgiApp) -> None:
    app.router.default = _NotFound(not_found, app.router.default)


def fallback_of(router: "Router") -> AsgiApp | None:
    """The application that gets the requests that match no route; `None` if it only answers 404."""
    default: AsgiApp = router.default
    return None if default == router.not_found or isinstance(default, _NotFound) else default


def is_docs_route(endpoint: object) -> bool:
    """Whether FastAPI added it, for its OpenAPI document or a page that shows that."""
    return inspect.isfunction(endpoint) and endpoint.__module__ == "fastapi.applications"


def included_by(route: object) -> "Router | None":
    """The router that a route stands for, if `include_router` added it."""
    return getattr(route, "original_router", None)


def match_included(route: Any, scope: AsgiScope) -> tuple[Any, Any, AsgiScope]:
    """The route that such a router chooses, the same with its prefix and dependencies, and what it matched.

    Matching the listed routes instead would pass over a `matches` of the application's own.
    """
    _, matched, chosen, effective = route._match(scope)
    if effective is None:
        return chosen, chosen, matched
    return effective.original_route, effective.starlette_route or effective, matched


def frontends_of(router: "Router") -> list[Any]:
    """What `frontend` has added to this router itself."""
    return getattr(router, "_low_priority_routes", [])


def match_frontend(router: Any, scope: AsgiScope) -> tuple[Any, Any]:
    """The frontend that would get a request that no route matches, and the same with its dependencies."""
    if not hasattr(router, "frontend"):  # A plain Starlette router.
        return None, None
    _, _, chosen, effective = router._match_low_priority(scope)
    return chosen, effective or chosen


def running_points(route: T, dependency: T, frontend: T) -> list[tuple[object, str, T]]:
    """The owner and name of each coroutine function that runs one of these three, with the argument for its kind."""
    from fastapi.dependencies import utils
    from fastapi.routing import APIRoute, _FrontendRouteGroup
    from starlette.routing import Route, WebSocketRoute

    return [
        *((cls, "handle", route) for cls in (Route, WebSocketRoute, APIRoute)),
        (utils, "solve_dependencies", dependency),  # It calls itself by this name for each one.
        (_FrontendRouteGroup, "handle", frontend),
    ]


def on_frontend_match(more: Callable[[Any, Any], dict[str, Any]]) -> None:
    """Add to the scope of each request for `frontend` files. `more` is given the router and what it has chosen."""
    from fastapi import APIRouter

    original = APIRouter._match_low_priority

    def match(router: APIRouter, scope: AsgiScope) -> Any:
        outcome, matched, chosen, effective = original(router, scope)
        return outcome, {**matched, **more(router, chosen)}, chosen, effective

    APIRouter._match_low_priority = match  # type: ignore[assignment]


def included_route_of(scope: AsgiScope) -> Any:
    """The route that a request has reached, as it was declared, if its router was included."""
    from fastapi.routing import _get_scope_effective_route_context

    return getattr(_get_scope_effective_route_context(scope), "original_route", None)


def cors_origins(app: "FastAPI") -> Iterator[tuple[Iterable[str], re.Pattern[str] | None]]:
    """The origins and the pattern that each `CORSMiddleware` of the application allows."""
    from starlette.middleware.cors import CORSMiddleware

    for middleware in middleware_of(app):
        kind: Any = middleware.cls
        if isinstance(kind, type) and issubclass(kind, CORSMiddleware):
            cors: Any = middleware.cls(app, *middleware.args, **middleware.kwargs)
            listed = cors.allow_origins
            yield [listed] if isinstance(listed, str) else listed, cors.allow_origin_regex


def dependencies_of(route: object) -> Iterator[object]:
    """What was given to each `Depends` of a route, at any depth. Starlette's own routes have none."""
    waiting = [dependant] if (dependant := getattr(route, "dependant", None)) else []
    for each in waiting:
        yield each.call
        waiting += each.dependencies


def span_of(scope: AsgiScope) -> Any:
    """The span that FastAPI has begun for a request, if any."""
    return getattr(scope.get("fastapi.telemetry"), "span", None)


def name_route(scope: AsgiScope, route: str) -> None:
    """FastAPI labels its own metrics with this."""
    if (telemetry := scope.get("fastapi.telemetry")) is not None:
        telemetry.route = route
