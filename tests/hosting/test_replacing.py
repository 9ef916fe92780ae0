"""Replacements of the defaults that every host has: what they may do, and what start-up refuses."""

import asyncio
import json
import random
from collections.abc import AsyncIterator
from unittest.mock import AsyncMock

import pytest

from benzene import (
    Clock,
    Context,
    ExceptionMapper,
    IdGenerator,
    MessageRouter,
    MessageSender,
    ProblemWriter,
    Result,
    Serializer,
    Topic,
    VersionSelector,
)
from benzene_hosting import Backoff, HostBuilder, ServiceInfo
from benzene_hosting.auth import ApiKeyAuth, anonymous, requires
from benzene_hosting.http import HttpSender
from benzene_hosting.testing import TestHost
from tests.clocks import FailingClock
from tests.support import startup, startup_error


def replacing(key, implementation, configure):
    return TestHost(startup(configure, lambda services: services.add_singleton(key, implementation)))


async def greet(request: None) -> Result[str]:
    return Result.ok("hello")


async def crash(request: None) -> None:
    raise KeyError("EUR")


async def test_a_router_may_override_handle_alone_and_take_services():
    class Router(MessageRouter):
        def __init__(self, service: ServiceInfo) -> None:
            self._name = service.name

        async def handle(self, context, next):
            await super().handle(context, next)
            if context.unmatched:
                context.result = Result.ok(self._name)

    async with replacing(MessageRouter, Router, lambda app: app.add_handler(greet, "greet")) as host:
        assert [(await host.invoke(topic)).payload for topic in ("greet", "other")] == ["hello", "app"]


async def test_a_selector_is_asked_once_so_the_handler_that_runs_is_the_one_that_was_guarded():
    luck, asked = random.Random(1), []

    class Canary(VersionSelector):
        def select(self, topic_id, version, available):
            asked.append((topic_id, version, available))
            return luck.choice(available)

    @requires(role="admin")
    async def secret(request: None) -> Result[str]:
        return Result.ok("secret")

    @anonymous
    async def public(request: None) -> Result[str]:
        return Result.ok("public")

    def configure(app):
        app.use(ApiKeyAuth(keys={"erp": "k"})).add_handler(public, "a", "1").add_handler(secret, "a", "2")

    async with replacing(VersionSelector, Canary, configure) as host:
        results = [await host.invoke("a") for _ in range(30)]
    assert {result.payload or result.status for result in results} == {"public", "unauthorized"}
    assert asked == [("a", "", ("1", "2"))] * 30


@pytest.mark.parametrize(
    ("choose", "status"),
    [(lambda: None, "not-found"), (lambda: "9", "not-found"), (lambda: 1 / 0, "service-unavailable")],
)
async def test_a_selector_that_names_no_handler_fails_the_message_but_not_the_probes(choose, status):
    class Selector(VersionSelector):
        def select(self, topic_id, version, available):
            return choose()

    async with replacing(VersionSelector, Selector, lambda app: app.add_handler(greet, "greet")) as host:
        assert (await host.invoke("greet")).status == status
        assert (await host.envelope({"topic": "greet"}))["statusCode"] == status
        assert (await host.invoke("benzene:liveness")).is_successful


@pytest.mark.parametrize(("choose", "version"), [(max, "2"), (lambda _: None, "1"), (lambda _: 1 / 0, "1")])
def test_start_up_expects_the_selectors_choice_or_else_the_topics_own_handler(choose, version):
    class Selector(VersionSelector):
        def select(self, topic_id, version, available):
            return choose(available)

    app = startup(
        lambda app: app.add_handler(greet, "a", "1").add_handler(crash, "a", "2"),
        lambda services: services.add_singleton(VersionSelector, Selector),
    )
    assert HostBuilder(app).build().expected_target(Topic("a", "1")).handler.topic.version == version


async def test_an_exception_mapper_with_its_own_services_still_has_the_applications_mappings():
    class Mapper(ExceptionMapper):
        def __init__(self, service: ServiceInfo) -> None:
            self._name = service.name

        def to_result(self, error, context):
            return super().to_result(error, context).with_problem(instance=self._name)

    def configure(app):
        app.add_handler(crash, "crash").map_exception(LookupError, "not-found")

    async with replacing(ExceptionMapper, Mapper, configure) as host:
        result = await host.invoke("crash")
    assert (result.status, result.problem["instance"]) == ("not-found", "app")


@pytest.mark.parametrize("answer", [Result.ok, lambda: None, lambda: 1 / 0])
async def test_an_exception_mapper_cannot_turn_rolled_back_work_into_a_success(answer):
    class Mapper(ExceptionMapper):
        def to_result(self, error, context):
            return answer()

    async with replacing(ExceptionMapper, Mapper, lambda app: app.add_handler(crash, "crash")) as host:
        assert (await host.invoke("crash")).status == "service-unavailable"


@pytest.mark.parametrize("document", [lambda: {"title": "Sorry"}, lambda: 1 / 0])
async def test_a_problem_writer_hides_the_details_but_never_that_the_outcome_is_unknown(document):
    class Writer(ProblemWriter):
        def write(self, result):
            return document()

    async def pay(request: None) -> Result[None]:
        return Result.timeout("The bank at 10.0.0.7 is silent.").with_outcome_unknown()

    async with replacing(ProblemWriter, Writer, lambda app: app.add_handler(pay, "pay")) as host:
        reply = await host.envelope({"topic": "pay"})
    assert reply["statusCode"] == "timeout" and "10.0.0.7" not in reply["body"]
    assert json.loads(reply["body"])["outcomeUnknown"] is True


async def test_an_id_generator_names_invocations_and_messages():
    class Counter(IdGenerator):
        count = 0

        def new_id(self):
            self.count += 1
            return f"id-{self.count}"

    async def notify(request: None, context: Context, sender: MessageSender) -> Result[str]:
        own = context.invocation_id
        await sender.send("event")
        return Result.ok(own)

    def configure(app):
        app.add_handler(notify, "notify").route_outbound("event", to=HttpSender())

    async with replacing(IdGenerator, Counter, configure) as host:
        assert ((await host.invoke("notify")).payload, host.sent[0].message_id) == ("id-1", "id-2")


def test_start_up_lists_every_replacement_that_does_not_fit_beside_its_other_problems():
    class Unrelated: ...

    class Blocking(MessageRouter):
        def handle(self, context, next): ...

    class Short(Backoff):
        def delay(self, attempt): ...

    async def later() -> AsyncIterator[ProblemWriter]:
        yield ProblemWriter()

    def services(services):
        services.add_singleton(Serializer, Unrelated)
        services.add_singleton(MessageRouter, Blocking)
        services.add_singleton(Backoff, Short)
        services.add_scoped(Clock)
        services.add_singleton(ProblemWriter, later)

    error = startup_error(lambda app: app.route_outbound("event", to=HttpSender()), services)
    assert "6 problems" in error and "BENZENE__HTTP_SENDER__URL" in error
    assert "Unrelated is registered as Serializer, but does not fit it: it has no" in error
    assert (
        "Blocking.handle must be `async def`" in error
        and "Short.delay must take (attempt, first, longest)" in error
    )
    assert (
        "Clock is needed during start-up" in error
        and "ProblemWriter (later) is needed during start-up" in error
    )


def test_a_replacement_that_lacks_a_service_is_one_problem():
    class Database: ...

    class Ids(IdGenerator):
        def __init__(self, database: Database) -> None: ...

    error = startup_error(services=lambda services: services.add_singleton(IdGenerator, Ids))
    assert "1 problem" in error and "Database is needed by `database`" in error


def test_a_replacement_that_holds_a_scoped_service_hides_no_other_problem():
    class Alerting(ExceptionMapper):
        def __init__(self, sender: MessageSender) -> None: ...

    error = startup_error(
        lambda app: app.route_outbound("event", to=HttpSender()),
        lambda services: services.add_singleton(ExceptionMapper, Alerting),
    )
    assert "2 problems" in error
    assert "would hold the scoped MessageSender" in error and "BENZENE__HTTP_SENDER__URL" in error


def test_a_replaced_sender_needs_send_and_may_be_a_mock():
    assert "it has no send" in startup_error(
        services=lambda services: services.add_scoped(MessageSender, Clock)
    )
    HostBuilder(startup(services=lambda services: services.add_instance(MessageSender, AsyncMock()))).build()


async def test_the_host_guards_its_waits_and_injects_the_replacements_themselves():
    class Broken(FailingClock, Backoff):
        def delay(self, attempt, first, longest):
            return -1

    broken = Broken()
    app = startup(services=lambda services: [services.add_instance(key, broken) for key in (Clock, Backoff)])
    async with TestHost(app) as test:
        await test.host.clock.sleep(0)
        assert 0.8 <= test.host.backoff.delay(1, 1, 1) <= 1
        assert await test.get(Clock) is test.host.singleton(Backoff) is broken


def test_the_host_keeps_one_replacement_across_a_restart():
    class Own(Clock): ...

    async def clock_of(host):
        async with host:
            return await host.get(Clock)

    host = HostBuilder(startup(services=lambda services: services.add_singleton(Clock, Own))).build()
    assert asyncio.run(clock_of(host)) is asyncio.run(clock_of(host)) is host.singleton(Clock)
