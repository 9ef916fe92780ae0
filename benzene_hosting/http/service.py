"""HTTP semantics, as an ASGI application. Every host that speaks HTTP goes through it."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from pydantic_core import from_json

from benzene import Context, PayloadError, Result, Topic, topics
from benzene.dispatch.envelope import EnvelopeMapper, read_envelope
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import (
    BUFFERED,
    DEADLINE,
    MOUNTS,
    AsgiApp,
    AsgiScope,
    Receive,
    Refusal,
    Response,
    Send,
    is_utf8_path,
    location_of,
    read_path,
    replay,
    respond,
)
from benzene_hosting.http.bodies import BodyReader, ClientLeft
from benzene_hosting.http.compression import compressing
from benzene_hosting.http.context import HttpContext, request_headers
from benzene_hosting.http.disconnects import DisconnectWatcher
from benzene_hosting.http.endpoints import Endpoint, build_table
from benzene_hosting.http.forms import Forms, UnreadForm
from benzene_hosting.http.mapping import HttpMapper
from benzene_hosting.http.origins import OriginPolicy
from benzene_hosting.http.responses import Responder
from benzene_hosting.http.settings import HttpSettings
from benzene_hosting.parts import Mount

_BUSY = Result.too_many_requests("The service has too many requests in flight.")
_NO_ROUTE = Result.not_found("No route matches this path.")
_BAD_PATH = Result.bad_request("The path must be UTF-8.")


class HttpService:
    """`through` are the mounts, besides `Http`, whose middleware and `handles` apply, such as a gateway's."""

    def __init__(self, host: Host, http: HttpSettings, *through: Mount) -> None:
        self._host = host
        self._mounts = (*through, http)
        self._room = http.max_in_flight
        self._ignore_case = http.ignore_case
        self._carried = [name.lower() for name in http.carried_headers]
        self._version_header = host.names.version.encode()
        memory = max([http.max_body_memory, *(each.max_body_size for each in http.apps)])
        self._bodies = BodyReader(http.max_body_size, memory, http.stall_timeout)
        self.responder = Responder(host)
        #: For our routes, and for the contexts of a FastAPI application's own.
        self.invoker = host.invoker(
            *self._mounts, mapper=HttpMapper(host.serializer, host.formats, self.responder.statuses)
        )
        self._forms = Forms(http, self._bodies)
        self._form_routes = host.invoker(*self._mounts, mapper=self.invoker.mapper, once_admitted=self._forms)
        self._envelopes = host.invoker(
            *self._mounts,
            mapper=EnvelopeMapper(host.serializer, host.formats),
            only=_envelope_topics(http.invoke_topics),
            barred_hint=f"list it in {http.section}:invoke_topics",
        )
        self._table = build_table(host, http)
        self.origins = OriginPolicy(http.section)
        self.origins.allow(http.cors.allowed_origins)
        inner = partial(self, is_inside=True)
        self._middleware = http.cors.middleware(inner)
        if http.compression:
            self._middleware = compressing(self._middleware or inner)
        #: Whether the application that gets the requests that are not ours has a route for one.
        self.fallback_matches: Callable[[AsgiScope], bool] = lambda scope: False

    def __call__(
        self,
        scope: AsgiScope,
        receive: Receive,
        send: Send,
        rest: AsgiApp | None = None,
        is_inside: bool = False,
    ) -> Awaitable[None]:
        """Serve a request that is ours, and pass any other to `rest`."""
        endpoint, segments = self.route(scope)
        outer = None if is_inside else self._middleware
        if endpoint is not None:
            return (
                outer(scope, receive, send)
                if outer
                else self._serve(endpoint, segments, scope, receive, send)
            )
        if (answer := self._near_miss(scope, segments)) is None:
            return (rest or self.not_found)(scope, receive, send)
        return outer(scope, receive, send) if outer else respond(scope, send, *answer)

    def route(self, scope: AsgiScope) -> tuple[Endpoint | None, Sequence[str]]:
        """The endpoint that a request reaches without a redirect, and the segments of its path."""
        segments, spelling = read_path(scope)
        if self._ignore_case:
            return self._table.find_folded(scope["method"], segments), segments
        return self._table.find(scope["method"], spelling), segments

    def _near_miss(self, scope: AsgiScope, segments: Sequence[str]) -> Response | None:
        """The answer to a request whose path is ours, but is misspelt or does not take its method."""
        if not (allowed := self._table.methods_for(segments)) or self.fallback_matches(scope):
            return None
        if (endpoint := self._table.find_folded(scope["method"], segments)) is None:
            return self.responder.refuse(_wrong_method(allowed))
        if not is_utf8_path(scope):
            return self.responder.refuse(Refusal(400, _BAD_PATH))
        # A guard on the path, in middleware or a proxy, has not seen the route that this would reach.
        location = location_of(endpoint.template, segments, scope)
        return Response(308, [(b"location", location.encode())], b"") if location else None

    async def not_found(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await respond(scope, send, *self.responder.refuse(Refusal(404, _NO_ROUTE)))

    async def _serve(
        self, endpoint: Endpoint, segments: Sequence[str], scope: AsgiScope, receive: Receive, send: Send
    ) -> None:
        """Hold a request's share of the limits while it is served, and answer if it is refused."""
        self._room -= 1
        try:
            if self._room < 0 and not endpoint.health:
                raise Refusal(429, _BUSY, (b"retry-after", b"1"))
            if endpoint.app is None:
                context = await self._read(endpoint, segments, scope, receive, send)
                await self._invoke(context, endpoint, receive, send)
            else:
                body = await self._bodies.read(dict(scope["headers"]), receive, endpoint.max_body_size)
                scope[MOUNTS] = self._mounts
                await endpoint.app(scope, replay(body, receive), send)
        except Refusal as refusal:
            as_error = endpoint.health or endpoint.topic is None
            await respond(scope, send, *self.responder.refuse(refusal, as_error=as_error))
        except ClientLeft:
            pass
        finally:
            self._room += 1
            if self._bodies.budget.held:
                self._bodies.budget.release(receive)

    async def _read(
        self, endpoint: Endpoint, segments: Sequence[str], scope: AsgiScope, receive: Receive, send: Send
    ) -> Context:
        """The context of a request. Its body is `None` if that is to be read as it arrives."""
        headers = dict(scope["headers"])
        if b"origin" in headers:
            self.origins.check(scope, headers)
        if endpoint.topic is None:
            return self._open_envelope(await self._bodies.read(headers, receive), scope)
        context = HttpContext(endpoint.topic, None, scope, endpoint.template.path, send)
        if endpoint.takes_forms and b"form-" in headers.get(b"content-type", b"").lower():
            context.invoker = self._form_routes
            waits = endpoint.takes_files and self._forms.can_wait(headers)
        else:
            waits = endpoint.streams_in and b"ndjson" in headers.get(b"content-type", b"").lower()
        if not waits:
            context.body = await self._bodies.read(headers, receive)
        if self._version_header in headers:
            context.topic = Topic(context.topic.id, headers[self._version_header].decode("utf-8", "replace"))
        if endpoint.template.names:
            if "\ufffd" in scope["path"] and not is_utf8_path(scope):
                raise Refusal(400, _BAD_PATH)
            context.route_values = named = endpoint.template.values(segments)
            if "version" in named:
                context.topic = Topic(context.topic.id, named.pop("version"))
        return context

    def _open_envelope(self, body: bytes, scope: AsgiScope) -> Context:
        names = self._host.names
        try:
            context = read_envelope(from_json(body.removeprefix(codecs.BOM_UTF8)), names, "http")
        except PayloadError as error:
            raise Refusal(400, error.result) from None
        except ValueError:
            raise Refusal(400, Result.bad_request("The envelope is malformed: it is not JSON.")) from None
        context.raw, context.invoker = scope, self._envelopes
        carrier = request_headers(scope, names.tracestate)
        trace = [] if names.traceparent in context.headers else [names.traceparent, names.tracestate]
        for name in (*self._carried, *trace):
            if name in carrier:
                context.headers.setdefault(name, carrier[name])
        return context

    async def _invoke(self, context: Context, endpoint: Endpoint, receive: Receive, send: Send) -> None:
        """Run the pipeline while watching for the client to leave, and answer."""
        watcher = None
        if BUFFERED in context.raw:
            context.deadline = context.raw.get(DEADLINE)
        else:
            task: Any = asyncio.current_task()
            watcher = DisconnectWatcher(context, receive, task, _abandon)
        if context.body is None:
            # `receive` has one reader at a time, so watching begins where the body ends.
            ended = watcher.start if watcher else None
            if context.invoker is self._form_routes:
                context.body = UnreadForm(self._forms, context, receive, ended)
            else:
                context.body = self._bodies.lines(receive, ended)
        elif watcher:
            watcher.start()
        try:
            await (context.invoker or self.invoker).invoke(context)
        except asyncio.CancelledError:
            if watcher and watcher.stop() and not task.uncancel():
                return
            # If the grace period is over, the caller is still owed the outcome, which may be a commit.
            if not self._host.health.draining or context.result is None:
                raise
        if watcher:
            watcher.stop()
        await self.responder.answer(context, endpoint.health, receive, send)


def _envelope_topics(listed: list[str]) -> list[str]:
    """Metrics must be named, or this would be a way round a guard on their path."""
    return listed if topics.METRICS in listed else [*listed, f"!{topics.METRICS}"]


def _abandon(context: Context) -> bool:
    """Note that the client has left, and say whether to cancel. A write that is no stream runs to its end."""
    context.cancelled = True
    if context.closing:
        return False
    takes_stream = context.target is not None and context.target.request_item is not None
    if isinstance(context, HttpContext) and (takes_stream or context.raw["method"] in ("GET", "HEAD")):
        return True
    return context.streamed or bool(context.invoker.streams(context))


def _wrong_method(allowed: Sequence[str]) -> Refusal:
    allow = ", ".join(allowed)
    failure = Result.failure("method-not-allowed", f"This path takes {allow}.")
    return Refusal(405, failure, (b"allow", allow.encode()))
