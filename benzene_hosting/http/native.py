"""Stands in for the pipeline around a FastAPI application's own routes: it turns strangers away, and gives scopes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from fastapi import FastAPI

from benzene import Context, Scope, Topic
from benzene.context import current_context
from benzene.dispatch.invoker import NO_RESULT
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import (
    AsgiApp,
    AsgiScope,
    Receive,
    Refusal,
    Send,
    encode_headers,
    never_sends,
    respond,
)
from benzene_hosting.http.context import HttpContext
from benzene_hosting.http.native_access import NativeAccess
from benzene_hosting.http.native_routes import NativeRoute, all_routes, find_route, top_of
from benzene_hosting.http.service import HttpService
from benzene_hosting.http.statuses import STANDARD
from benzene_hosting.parts import CallerCheck
from benzene_hosting.parts.access import Requirement, native_call

_POLICY_VIOLATION = 1008
_HEADS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})


class _Call:
    """One request on its way to a route. It is a `NativeCall`."""

    context: HttpContext | None = None
    is_open = is_running = True
    #: Sent in place of the application's response, even if the application catches it.
    refusal: Refusal | None = None
    _has_answered = _has_refused = False

    def __init__(
        self,
        scope: AsgiScope,
        send: Send,
        admit: Callable[..., Awaitable[None]],
        refuse: Callable[[Refusal], Awaitable[None]],
    ) -> None:
        self.reached: Mapping[str, Any] = scope
        self._send = send
        self._admit = admit
        self._refuse = refuse
        self.loop = asyncio.get_running_loop()
        self.outer = current_context.get()
        self.met: set[Requirement] = set()

    async def check(self, requirement: Requirement) -> None:
        if requirement not in self.met:
            with self.refusing():
                await self._admit(_reached_by(self.reached), requirement)
            self.met.add(requirement)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.refusal = None if self._has_answered else refusal
            raise

    async def send_refusal(self) -> None:
        if self.refusal is not None and not self._has_refused:
            self._has_refused = True
            await self._refuse(self.refusal)

    def send(self, message: MutableMapping[str, Any]) -> Awaitable[None]:
        """Adds the context's response headers. A header that the route has set too keeps the route's value."""
        # The refusal cannot wait for the application to return: Quart's returns only once a response is out.
        if self.refusal is not None:
            return self.send_refusal()
        self._has_answered = True
        if self.context is not None and self.context.has_response_headers and message["type"] in _HEADS:
            own = list(message.get("headers") or ())
            taken = {name.lower() for name, _ in own} - {b"set-cookie"}
            more = [each for each in encode_headers(self.context.response_headers) if each[0] not in taken]
            message = {**message, "headers": more + own}
        return self._send(message)


class NativeGuard:
    def __init__(self, app: FastAPI, host: Host, service: HttpService) -> None:
        self.host = host
        self._access = NativeAccess(host, service.invoker.mounts)
        self._top = top_of(app)
        self._service = service
        self._callers = self._access.callers
        #: The key of the ASGI scope for a request's `_Call`. Guards may be nested.
        self._key = f"benzene_native_{id(self)}"

    def routes(self) -> Iterator[NativeRoute]:
        return all_routes(self._top)

    def problems(self) -> list[str]:
        found = (problem for route in self.routes() for problem in self._access.problems(route))
        return list(dict.fromkeys(found))

    def guarded(self) -> Iterator[tuple[str, str, Sequence[Requirement]]]:
        """The method, documented path and requirements of each route that needs a known caller."""
        for route in self.routes():
            # One in a mounted application has a longer path, and is in that application's own document.
            if route.path == getattr(route.effective, "path", None):
                for method in getattr(route.effective, "methods", None) or ():
                    if (asked := self._access.requirements_of(route, method)) is not None:
                        yield method, route.effective.path_format, asked

    def guard(self, rest: AsgiApp) -> AsgiApp:
        """Routes are looked up for each request, so it makes no difference when one was added."""

        async def serve(scope: AsgiScope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await rest(scope, receive, send)
            admit, refuse = partial(self._admit_late, scope), partial(self._refuse, scope, send)
            call = scope[self._key] = _Call(scope, send, admit, refuse)
            token = native_call.set(call)
            try:
                if self._callers is not None:
                    await self._admit_early(self._callers, call, scope)
                await rest(scope, receive, call.send)
            except Exception:
                if call.refusal is None:
                    raise
            finally:
                call.is_running = False
                native_call.reset(token)
            await call.send_refusal()

        return serve

    async def _admit_early(self, callers: CallerCheck, call: _Call, request: AsgiScope) -> None:
        """Check the route that a request is about to reach, before anything of it runs."""
        if (route := find_route(self._top, request)) is None:
            return
        call.context = self._context(request, route)
        if (asked := self._access.requirements_of(route, request.get("method", ""))) is not None:
            call.is_open = False
            with call.refusing():
                await self._admit(callers, call.context, asked)
            # A hidden route may not be the one that runs, and a policy may have judged the wrong `route_values`.
            if route.hidden_from is None:
                call.met.update(asked)

    async def _admit_late(self, request: AsgiScope, route: NativeRoute, requirement: Requirement) -> None:
        """Checks in a new context, since the scope of the route's context may be open."""
        if self._callers is None:
            raise RuntimeError("A FastAPI route has requirements, but no authenticator is enabled.")
        await self._admit(self._callers, self._context(request, route), [requirement])

    @asynccontextmanager
    async def open_scope(self, request: AsgiScope) -> AsyncIterator[Scope]:
        """The scope of the route that a request has reached."""
        call: _Call = request[self._key]
        if (context := call.context) is None:
            context = call.context = self._context(request, _reached_by(request))
        # An open route learns who calls only here, so that one with no services checks no credentials.
        if call.is_open and self._callers is not None:
            with suppress(Refusal):
                await self._admit(self._callers, context, None)
        context.raw = request
        try:
            async with context.invoker.scope_outside_pipeline(context) as scope:
                yield scope
        except BaseException:  # The work that the cookies stood for is rolled back.
            context.response_headers.pop("set-cookie", None)
            raise

    def _context(self, request: AsgiScope, route: NativeRoute) -> HttpContext:
        context = HttpContext(Topic(""), None, request, route.path, never_sends)
        context.invoker = self._service.invoker
        context.route_values = {name: str(value) for name, value in route.values.items()}
        return context

    async def _admit(
        self, callers: CallerCheck, context: Context, asked: Sequence[Requirement] | None
    ) -> None:
        """Give the context its principal, or raise `Refusal`."""
        if b"origin" in (headers := dict(context.raw["headers"])):
            # Like a form's post, a WebSocket is opened from any site with the user's credentials.
            self._service.origins.check({"method": "POST", **context.raw}, headers)
        token = current_context.set(context)
        try:
            async with context.invoker.scope_outside_pipeline(context):
                if asked is None:
                    await callers.recognize(context)
                elif not await callers.admits(context, asked):
                    raise _refusal(context)
        except Refusal:
            raise
        except Exception as error:
            context.invoker.record_exception(context, error)
            raise _refusal(context) from None
        finally:
            current_context.reset(token)

    async def _refuse(self, scope: AsgiScope, send: Send, refusal: Refusal) -> None:
        async def send_denial(message: MutableMapping[str, Any]) -> None:
            await send({**message, "type": f"websocket.{message['type']}"})

        refuse = self._service.responder.refuse
        if scope["type"] == "http":
            await respond(scope, send, *refuse(refusal))
        elif "websocket.http.response" in (scope.get("extensions") or ()):
            await respond({**scope, "method": "GET"}, send_denial, *refuse(refusal, as_error=True))
        else:  # The server answers the handshake with 403.
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})


def _reached_by(request: Mapping[str, Any]) -> NativeRoute:
    return NativeRoute((), getattr(request.get("route"), "path", ""), values=request.get("path_params", {}))


def _refusal(context: Context) -> Refusal:
    result = context.result or NO_RESULT
    return Refusal(STANDARD.to_code(result), result, *encode_headers(context.response_headers))
