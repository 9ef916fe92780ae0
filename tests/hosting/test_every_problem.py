"""Start-up goes on past code that fails, and reports nothing that only follows from that failure."""

import pytest
from pydantic import BaseModel

from benzene import Clock, IdGenerator, MessageRouter, Result, Serializer, StartupError
from benzene_hosting import Feature, HostBuilder, Mount, Startup
from benzene_hosting.auth import ApiKeyAuth, requires
from benzene_hosting.http import Http, HttpRoute, HttpSender
from benzene_hosting.idempotency import Idempotency, IdempotencyStore, MemoryIdempotencyStore
from benzene_hosting.parts import StartupCheck
from tests.support import startup


class Limits(BaseModel):
    size: int


class Mail(BaseModel):
    server: str


class Orders: ...


class Directory: ...


async def ping(request: None) -> Result[None]:
    return Result.ok()


async def place(request: None, orders: Orders) -> Result[None]:
    return Result.ok()


async def opaque(request: Orders) -> Result[None]:
    return Result.ok()


def refuse(*arguments):
    raise StartupError("Refused.")


def assert_reports(app, *expected, config=None):
    """Each problem has one of the texts, and each text is in one problem."""
    with pytest.raises(StartupError) as caught:
        HostBuilder(app).with_config(config or {}).build("server")
    problems = caught.value.problems
    assert [sum(text in each for each in problems) for text in expected] == [1] * len(expected), problems
    assert len(problems) == len(expected), problems
    return caught.value


def with_mistakes(app):
    app.add_handler(ping, "a").add_handler(ping, "a").route_outbound("event", to=HttpSender())


MISTAKES = "Duplicate handlers", "BENZENE__HTTP_SENDER__URL"


def test_bad_settings_in_configure_services_hide_no_other_problem():
    class App(Startup):
        def configure_services(self, services, config):
            services.add_settings(Mail, section="mail")
            config.bind(Limits, "limits")

        def configure(self, app, config):
            with_mistakes(app)
            app.mount(Http()).add_endpoint(HttpRoute("GET", "/b", "b"))
            app.route_outbound("other", to=HttpSender(name="other", url="nowhere"))

    others = "limits:size", "mail:server", "host:threads", "http:port", "no handler", "other:url must be"
    assert_reports(App, *MISTAKES, *others, config={"benzene:host:threads": "x", "benzene:http:port": "x"})


@pytest.mark.parametrize("method", ["configure_services", "configure"])
def test_a_mounts_missing_setting_is_reported_beside_a_failed_method(method):
    class Listener(Mount):
        address: str = ""

        def bind(self, host):
            self.require("address")

    def configure(app):
        app.mount(Listener())
        if method == "configure":
            refuse()

    services = (lambda _: refuse()) if method == "configure_services" else None
    assert_reports(startup(configure, services), "Refused.", "listener:address")


def test_what_configure_services_did_not_reach_is_not_reported():
    class Ids(IdGenerator):
        def __init__(self, orders: Orders) -> None: ...

    class Asking(Feature):
        def bind(self, host, orders: Orders): ...

        async def handle(self, context, next): ...

    def services(services):
        services.add_singleton(IdGenerator, Ids)
        services.add_alias(Clock, Directory)
        services.add_settings(Mail, section="mail")
        refuse()
        services.add_singleton(IdempotencyStore, MemoryIdempotencyStore)

    def configure(app):
        app.use(Idempotency()).use(Asking()).add_handler(place, "place").add_handler(opaque, "opaque")
        app.route_outbound("event", to=HttpSender(url="http://127.0.0.1:9"), outbox=True)

    assert_reports(startup(configure, services), "Refused.", config={"mail:server": "a"})


def test_a_key_may_be_for_settings_that_configure_services_did_not_reach():
    class Relay(BaseModel):
        server: str = ""

    class App(Startup):
        def configure_services(self, services, config):
            config.bind(Relay, "mail")
            refuse()
            config.get("mail:servers")

    assert_reports(App, "Refused.", config={"mail:servers": "a"})


def test_configure_may_lack_what_configure_services_was_to_set():
    class App(Startup):
        def configure_services(self, services, config):
            self.limits = config.bind(Limits, "limits")

        def configure(self, app, config):
            with_mistakes(app)
            app.add_handler(ping, f"up-to-{self.limits.size}")

    assert_reports(App, *MISTAKES, "limits:size")


def test_a_failure_of_configure_hides_no_other_problem_and_adds_none():
    @requires(role="admin")
    async def secret(request: None) -> Result[None]:
        return Result.ok()

    def widen(old: Limits) -> Mail: ...

    def configure(app):
        with_mistakes(app)
        app.mount(Http()).add_endpoint(HttpRoute("GET", "/b", "b")).add_cast("b", "1", "2", widen)
        app.add_handler(secret, "secret").add_handler(place, "place").declare_event("news", Mail)
        refuse()
        app.use(ApiKeyAuth(keys={"erp": "k"}))

    app = startup(configure, lambda services: services.add_settings(Mail, section="mail"))
    assert_reports(app, *MISTAKES, "Refused.", "mail:server")


def test_another_exception_of_the_startup_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError):
        HostBuilder(startup(services=lambda services: 1 / 0)).build()


class Tenancy(Feature):
    size: int = 1
    fails_in: str = ""

    def configure(self, app):
        if self.fails_in == "configure":
            refuse()
        app.services.add_instance(StartupCheck, StartupCheck(lambda host: self.bound))

    def bind(self, host):
        if self.fails_in == "bind":
            refuse()
        self.bound = True

    async def handle(self, context, next): ...


@pytest.mark.parametrize(
    ("setting", "value", "problem"),
    [("fails_in", "configure", "Refused."), ("fails_in", "bind", "Refused."), ("size", "x", "tenancy:size")],
)
def test_a_part_that_fails_hides_no_other_problem_and_adds_none(setting, value, problem):
    def configure(app):
        with_mistakes(app.use(Tenancy()).add_handler(place, "place"))

    config = {f"benzene:tenancy:{setting}": value}
    assert_reports(startup(configure), *MISTAKES, problem, "Orders is needed", config=config)


def test_a_built_in_part_that_fails_is_not_taken_to_register_the_applications_classes():
    class Context: ...

    async def work(request: None, context: Context) -> None: ...

    app = startup(lambda app: app.mount(Http()).add_handler(work, "work"))
    assert_reports(app, "http:port", "Context is needed", config={"benzene:http:port": "x"})


def test_a_built_in_part_that_fails_is_not_also_blamed_for_the_services_that_it_adds():
    async def work(request: None, store: IdempotencyStore) -> None: ...

    app = startup(lambda app: app.use(Idempotency(store=MemoryIdempotencyStore())).add_handler(work, "work"))
    assert_reports(app, "idempotency:keep", config={"benzene:idempotency:keep": "x"})


def crash():
    raise OSError("No such device")


@pytest.mark.parametrize("key", [Clock, MessageRouter, Serializer])
@pytest.mark.parametrize(
    ("replace", "problem"),
    [
        (lambda services, key: services.add_alias(key, Directory), "Directory is the target of"),
        (lambda services, key: [services.add_alias(key, Mail), services.add_alias(Mail, key)], "a cycle"),
        (lambda services, key: services.add_singleton(key, crash), "No such device"),
        (lambda services, key: services.add_singleton(key, refuse), "Refused."),
    ],
)
def test_a_faulty_replacement_is_one_problem_among_the_others(key, replace, problem):
    def configure(app):
        with_mistakes(app.add_handler(place, "place").add_handler(opaque, "opaque"))

    # Only the application's own serializer can say what it carries.
    others = ["Orders is needed", *["opaque"] * (key is not Serializer)]
    error = assert_reports(startup(configure, lambda s: replace(s, key)), *MISTAKES, problem, *others)
    assert isinstance(error.__cause__, OSError) == (problem == "No such device")


def test_a_replacement_whose_exception_is_the_only_problem_keeps_its_traceback():
    with pytest.raises(OSError, match="No such device"):
        HostBuilder(startup(services=lambda services: services.add_singleton(Clock, crash))).build()


def test_an_alias_that_leads_nowhere_is_one_problem():
    app = startup(lambda app: app.add_handler(place, "a"), lambda s: s.add_alias(Orders, Directory))
    assert_reports(app, "Directory is the target of Orders")
