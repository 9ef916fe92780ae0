"""The everyday requests with a bearer token, and with a log line, a span and metrics for each."""

import sys
import tempfile
import time
from contextlib import redirect_stderr
from typing import Annotated

import structlog
from blacksheep.server.authentication.jwt import JWTBearerAuthentication
from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from guardpost.common import AuthenticatedRequirement, Policy
from guardpost.jwks import JWK, JWKS, InMemoryKeysProvider, KeyType
from litestar.plugins.opentelemetry import OpenTelemetryConfig, OpenTelemetryPlugin
from litestar.security.jwt import JWTAuth
from opentelemetry import propagate, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks.auth import AUDIENCE, ISSUER, PEM, PUBLIC, claims_of, token
from benchmarks.everyday import on_benzene, on_blacksheep, on_fastapi, on_litestar
from benchmarks.everyday.calls import GET_ONE, POST, all_running, compare, verify
from benzene_hosting import HostBuilder
from benzene_hosting.auth import BearerAuth
from benzene_hosting.auth.bearer import REMEMBERED_TOKENS
from benzene_hosting.http import asgi_app


class Recorder(SpanProcessor):
    """One application's providers. Exporting is left out: it costs each the same, on another thread."""

    def __init__(self):
        self.spans, self.reader = 0, InMemoryMetricReader()
        self.tracing, self.metering = TracerProvider(), MeterProvider([self.reader])
        self.tracing.add_span_processor(self)
        self.providers = {"tracer_provider": self.tracing, "meter_provider": self.metering}

    def on_end(self, span):
        self.spans += 1


def peer_logger():
    """What writes a peer's line: as ours, JSON with a time, a level and the span's ids."""
    processors = structlog.processors
    log = structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        [processors.add_log_level, processors.TimeStamper(fmt="iso"), processors.JSONRenderer()],
        structlog.make_filtering_bound_logger("info"),
    ).bind()

    def write(scope, status):
        span = trace.get_current_span().get_span_context()
        ids = {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        log.info("Answered", method=scope["method"], path=scope["path"], status=status, **ids)

    return write


def asgi_logging(app):
    write = peer_logger()

    async def log_answer(scope, receive, send):
        async def watch(message):
            if message["type"] == "http.response.start":
                write(scope, message["status"])
            await send(message)

        await app(scope, receive, watch)

    return log_answer


def benzene_app(recorder):
    log = structlog.get_logger()

    async def log_answer(context, next):
        context.on_completed(lambda result: log.info("Answered", status=result.status))
        await next()

    def providers(services):
        services.add_instance(TracerProvider, recorder.tracing)
        services.add_instance(MeterProvider, recorder.metering)

    def protect(app):
        app.use(log_answer).use(BearerAuth(issuer=ISSUER, audience=AUDIENCE, key=PEM))

    return asgi_app(HostBuilder(on_benzene.ShopStartup).with_services(providers).with_app(protect))


def fastapi_app(recorder):
    async def caller(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> dict:
        return claims_of(given.credentials)

    telemetry = {**recorder.providers, "operation_spans": False, "logs": False}
    app = on_fastapi.make_app(telemetry=telemetry, dependencies=[Depends(caller)])
    app.add_middleware(asgi_logging)
    return app


def litestar_app(recorder):
    async def caller(token, connection):
        return token.sub

    accepted = {"accepted_audiences": [AUDIENCE], "accepted_issuers": [ISSUER]}
    auth = JWTAuth(retrieve_user_handler=caller, token_secret=PUBLIC, algorithm="RS256", **accepted)
    telemetry = OpenTelemetryConfig(**recorder.providers, exclude_spans=["receive", "send"])
    return on_litestar.make_app(
        middleware=[asgi_logging], on_app_init=[auth.on_app_init], plugins=[OpenTelemetryPlugin(telemetry)]
    )


def blacksheep_app(recorder):
    """Its own middleware for OpenTelemetry has no metrics and joins no trace, so this one uses the SDK."""
    tracer, write = recorder.tracing.get_tracer("shop"), peer_logger()
    duration = recorder.metering.get_meter("shop").create_histogram("http.server.request.duration")

    async def observe(request, handler):
        began, parent = time.perf_counter(), request.get_first_header(b"traceparent")
        context = propagate.extract({"traceparent": parent.decode()}) if parent else None
        with tracer.start_as_current_span(request.method, context, trace.SpanKind.SERVER) as span:
            response = await handler(request)
            labels = {"http.request.method": request.method, "http.response.status_code": response.status}
            span.set_attributes({**labels, "url.path": request.path, "url.scheme": request.scheme})
            duration.record(time.perf_counter() - began, labels)
            write(request.scope, response.status)
        return response

    app, keys = on_blacksheep.make_app(), InMemoryKeysProvider(JWKS([JWK(KeyType.RSA, PUBLIC, "one")]))
    app.middlewares.append(observe)
    app.use_authentication().add(
        JWTBearerAuthentication(valid_audiences=[AUDIENCE], valid_issuers=[ISSUER], keys_provider=keys)
    )
    app.use_authorization().with_default_policy(Policy("known", AuthenticatedRequirement()))
    return app


APPS = {
    "benzene": benzene_app,
    "fastapi": fastapi_app,
    "litestar": litestar_app,
    "blacksheep": blacksheep_app,
}


def carrying(case, title, tokens):
    turns = [(None, {"authorization": f"Bearer {each}"}) for each in tokens]
    return case._replace(title=f"{case.title}, with a log line, telemetry and {title}", turns=turns)


async def verify_observed(apps, recorders, log):
    """Each refuses a token that is missing, forged or expired, and leaves one line and one span for a good one."""
    forged = f"{token('eve').rpartition('.')[0]}.{token('ada').rpartition('.')[2]}"
    refused = GET_ONE._replace(codes=(401,))
    for case in (
        refused,
        *(carrying(refused, "a bad token", [bad]) for bad in (forged, token("ada", -3600))),
    ):
        await verify(case, apps)
    for name, app in apps.items():
        spans, written = recorders[name].spans, log.tell()
        await verify(carrying(GET_ONE, "a good token", [token("ada")]), {name: app})
        log.seek(written)
        assert len(lines := log.readlines()) == 1 and "span_id" in lines[0], (name, lines)
        assert recorders[name].spans == spans + 1 and recorders[name].reader.get_metrics_data(), name


async def main():
    recorders = {name: Recorder() for name in APPS}
    # More than Benzene remembers, in a cycle, so that each is forgotten before its next turn.
    many = [token(str(n)) for n in range(REMEMBERED_TOKENS + 1)]
    with tempfile.TemporaryFile("w+") as log, redirect_stderr(log):
        async with all_running({name: make(recorders[name]) for name, make in APPS.items()}) as apps:
            await verify_observed(apps, recorders, log)
            for case in (
                carrying(GET_ONE, "a token that is reused", many[:1]),
                carrying(POST, "a token that is reused", many[:1]),
                carrying(GET_ONE, "a new token each time", many),
            ):
                await compare(case, apps, calls=300)
