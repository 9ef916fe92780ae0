"""Checks requirements at the moment that FastAPI runs a route, a dependency or `frontend` files, in any application.

A wrapper cannot do that: the check must come before the body is read, a dependency class may only be constructed,
and files have no function. FastAPI offers no hook, so this patches it, once for the process.
"""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

from starlette.routing import Route

from benzene_hosting.http.asgi import AsgiScope
from benzene_hosting.http.fastapi_internals import included_route_of, on_frontend_match, running_points
from benzene_hosting.http.native_routes import methods_for, routers_to_frontend
from benzene_hosting.parts.access import (
    Requirement,
    declared_on,
    declared_on_endpoint,
    running_call,
    unchecked_error,
)

#: The key of the ASGI scope for the included routers that lead to the files that were matched.
_ROUTERS = "benzene_frontend_routers"
_MOST_KNOWN = 10_000
_Finder = Callable[[Any], Sequence[Requirement]]
#: Requirements, each after what declares it.
_Asked = tuple[tuple[object, Requirement], ...]
#: Each entry holds its target, so that the id in its key is not reused.
_known: dict[tuple[int, _Finder], tuple[_Asked, object]] = {}


def check_what_fastapi_runs() -> None:
    """Patch FastAPI. Call this after each new requirement, which outdates what is cached."""
    _known.clear()
    _patch()


@cache
def _patch() -> None:
    finders: tuple[Callable[..., _Asked], ...] = _of_route, _of_dependency, _of_frontend
    for owner, name, asks in running_points(*finders):
        _precede(owner, name, asks)
    on_frontend_match(lambda router, frontend: {_ROUTERS: routers_to_frontend(router, frontend)})


def _precede(owner: object, name: str, asks: Callable[..., _Asked]) -> None:
    """Have a coroutine function first check what `asks` finds for its arguments."""
    original = getattr(owner, name)

    @wraps(original)
    async def checked(*args: Any, **kwargs: Any) -> Any:
        for target, requirement in asks(*args, **kwargs):
            if (call := running_call()) is None:
                raise unchecked_error(target)
            await call.check(requirement)
        return await original(*args, **kwargs)

    setattr(owner, name, checked)


def _of_route(route: Route, scope: AsgiScope, receive: object, send: object) -> _Asked:
    if call := running_call():
        call.reached = scope
    asked = _asked_by(route.endpoint, declared_on_endpoint)
    for method in methods_for(route.endpoint, scope.get("method", "")):
        asked += _asked_by(method, declared_on)
    if original := included_route_of(scope):  # What runs may be a copy of it.
        return _asked_by(original, declared_on) + asked
    return asked


def _of_dependency(*, request: object, dependant: Any, **others: object) -> _Asked:
    """With no request, FastAPI only looks for the dependencies of the lifespan."""
    return () if request is None else _asked_by(dependant.call, declared_on)


def _of_frontend(frontend: object, scope: AsgiScope, receive: object, send: object) -> _Asked:
    return tuple(each for router in scope.get(_ROUTERS, ()) for each in _asked_by(router, declared_on))


def _asked_by(target: object, find: _Finder) -> _Asked:
    if (known := _known.get(key := (id(target), find))) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        known = _known[key] = tuple((target, each) for each in find(target)), target
    return known[0]
