"""Each way to give a feature its store, for each kind of store."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Annotated, NamedTuple

import pytest

from benzene import Result, StartupError
from benzene_hosting import HostBuilder
from benzene_hosting.claim_check import ClaimCheck, ClaimCheckStore, ClaimStore, MemoryClaimStore
from benzene_hosting.idempotency import Idempotency, IdempotencyStore, MemoryIdempotencyStore
from benzene_hosting.limits import MemoryRateLimitStore, RateLimit, RateLimitStore
from benzene_hosting.testing import TestHost
from tests.support import startup, startup_error

HEADERS = {"idempotency-key": "k", "benzene-claim-check": "own://place/in/file"}


class Journal(list):
    """What has happened to the stores."""


class Database:
    is_closed = False

    def close(self):
        self.is_closed = True


class Noting:
    """The life cycle as 0.1.0 had it."""

    async def open(self, host):
        self.journal = await host.get(Journal)
        self.journal.append("open")

    async def close(self):
        self.journal.append("close")

    def note_use(self):
        if self.journal[-1] != "use":
            self.journal.append("use")


class Records(Noting, IdempotencyStore):
    table: str = ""

    async def swap(self, key, expected, record, seconds):
        self.note_use()


class Payloads(Noting, ClaimStore):
    table: str = ""
    prefix: str = "in"

    scheme = "own"
    location = "place"

    async def get(self, key, limit):
        self.note_use()
        return b""


class Buckets(Noting, RateLimitStore):
    table: str = ""

    async def take(self, rate, bucket, reserve):
        self.note_use()
        return 0

    async def peek(self, rate, bucket):
        return 0


class Kind(NamedTuple):
    key: type
    own: type
    in_memory: type
    feature: Callable


@pytest.fixture(
    params=[
        Kind(IdempotencyStore, Records, MemoryIdempotencyStore, Idempotency),
        Kind(ClaimCheckStore, Payloads, MemoryClaimStore, ClaimCheck),
        Kind(RateLimitStore, Buckets, MemoryRateLimitStore, lambda **more: RateLimit(limit=100, **more)),
    ],
    ids=lambda kind: kind.key.__name__,
)
def kind(request):
    return request.param


async def work() -> Result[None]:
    return Result.ok()


def application(*features, register=lambda services: None):
    def configure(app):
        for feature in features:
            app.use(feature)
        app.add_handler(work, "work")

    def configure_services(services):
        services.add_instance(Journal, Journal())
        services.add_singleton(Database)
        register(services)

    return startup(configure, configure_services)


async def run_twice(host):
    for _ in range(2):
        async with host:
            assert (await host.invoke("work", None, HEADERS)).is_successful
            journal = await host.get(Journal)
    return journal


def registration(kind, form):
    class Injected(kind.own):
        def __init__(self, database: Database):
            self.database = database

        def note_use(self):
            assert not self.database.is_closed
            super().note_use()

    def factory(database: Database):
        return Injected(database)

    def generator(database: Database) -> Iterator[object]:
        yield Injected(database)

    async def async_generator(database: Database) -> AsyncIterator[object]:
        yield Injected(database)

    if form == "instance":
        return lambda services: services.add_instance(kind.key, kind.own())
    forms = {"class": kind.own, "injected": Injected, "factory": factory, "generator": generator}
    return lambda services: services.add_singleton(kind.key, forms.get(form, async_generator))


FORMS = pytest.mark.parametrize("form", ["instance", "class", "injected", "factory", "generator", "async"])
HOSTS = pytest.mark.parametrize("build", [TestHost, lambda startup: HostBuilder(startup).build()])
TWO_RUNS = ["open", "use", "close"] * 2


@FORMS
@HOSTS
async def test_a_registered_store_is_opened_and_closed_once_for_each_start(kind, form, build):
    host = build(application(kind.feature(), register=registration(kind, form)))
    assert await run_twice(host) == TWO_RUNS


@pytest.mark.parametrize("listed", [False, True])
async def test_so_is_one_that_is_given_to_the_feature(kind, listed):
    store = [kind.in_memory(enabled=False), kind.own()] if listed else kind.own()
    assert await run_twice(HostBuilder(application(kind.feature(store=store))).build()) == TWO_RUNS


@pytest.mark.parametrize("listed", [False, True])
async def test_the_test_host_replaces_a_given_store_that_would_reach_a_server(kind, listed):
    store = [kind.in_memory(enabled=False), kind.own()] if listed else kind.own()
    async with TestHost(application(kind.feature(store=store))) as host:
        assert (type(await host.get(kind.key)), await host.get(Journal)) == (kind.in_memory, [])


@FORMS
async def test_a_registered_store_is_given_its_settings(kind, form):
    builder = HostBuilder(application(kind.feature(), register=registration(kind, form)))
    config = {f"benzene:{section}:table": "orders" for section in ("injected", kind.own.__name__)}
    async with builder.with_config(config).build() as host:
        assert (await host.get(kind.key)).table == "orders"


@HOSTS
async def test_a_registration_wins_over_the_store_of_a_feature_with_no_name(kind, build):
    feature = kind.feature(store=kind.in_memory())
    assert await run_twice(build(application(feature, register=registration(kind, "class")))) == TWO_RUNS


async def test_a_feature_with_a_name_keeps_its_store_unless_that_name_is_registered(kind):
    def by_name(services):
        services.add_singleton(Annotated[kind.key, "mine"], kind.own)

    feature = kind.feature(name="mine", store=kind.in_memory())
    async with TestHost(application(feature, register=registration(kind, "class"))) as host:
        await host.invoke("work", None, HEADERS)
        assert await host.get(Journal) == []
    assert await run_twice(TestHost(application(feature, register=by_name))) == TWO_RUNS


async def test_features_that_share_a_registered_store_start_it_once(kind):
    features = kind.feature(name="first"), kind.feature(name="second")
    assert await run_twice(TestHost(application(*features, register=registration(kind, "async")))) == TWO_RUNS


async def test_one_feature_s_store_does_not_replace_another_s():
    class OtherLimit(RateLimit): ...

    features = RateLimit(limit=9, store=MemoryRateLimitStore()), OtherLimit(limit=9, store=Buckets())
    assert await run_twice(HostBuilder(application(*features)).build()) == TWO_RUNS


async def test_a_registered_store_has_services_injected_into_its_life_cycle(kind):
    class Injected(kind.own):
        def bind(self, host, journal: Journal):
            self.journal = journal

        async def start(self, host, database: Database):
            self.journal.append("open")

    host = TestHost(application(kind.feature(), register=lambda s: s.add_singleton(kind.key, Injected)))
    assert await run_twice(host) == TWO_RUNS


def error_of(kind, register):
    return startup_error(lambda app: app.use(kind.feature()).add_handler(work), register)


def test_a_store_that_does_not_fit_is_reported_with_the_other_problems(kind):
    for register in (
        lambda services: services.add_instance(kind.key, Database()),
        lambda services: services.add_singleton(kind.key, Database),
    ):
        error = error_of(kind, register)
        assert f"Database is registered as {kind.key.__name__}, but does not fit it" in error
        assert "has no topic" in error


async def test_one_from_an_async_factory_that_does_not_fit_fails_the_start(kind):
    async def factory():
        return Database()

    host = TestHost(application(kind.feature(), register=lambda s: s.add_singleton(kind.key, factory)))
    with pytest.raises(StartupError, match="does not fit"):
        await host.host.start()


@pytest.mark.parametrize("key", [IdempotencyStore, RateLimitStore])
def test_a_store_that_lacks_its_operation_fails_start_up(key):
    class Empty(key): ...

    error = startup_error(
        lambda app: app.use(Idempotency() if key is IdempotencyStore else RateLimit(limit=1)),
        lambda services: services.add_singleton(key, Empty),
    )
    assert "Empty is abstract" in error


def test_a_registered_store_cannot_be_disabled(kind):
    assert "enabled is false" in error_of(kind, lambda s: s.add_instance(kind.key, kind.own(enabled=False)))


async def test_the_warning_of_a_store_from_an_async_factory_is_logged(capfd):
    async def factory():
        return MemoryIdempotencyStore()

    registering = application(Idempotency(), register=lambda s: s.add_singleton(IdempotencyStore, factory))
    async with TestHost(registering, config={"benzene:host:reuse_port": True}):
        assert capfd.readouterr().err.count("is not shared between processes") == 1


async def test_only_settings_that_no_store_reads_are_reported_as_unknown(kind, capfd):
    builder = HostBuilder(application(kind.feature(), register=registration(kind, "async")))
    await run_twice(builder.with_config({"benzene:injected:table": "a", "benzene:other:table": "b"}).build())
    unknown = [line for line in "".join(capfd.readouterr()).splitlines() if "matches no mount" in line]
    assert ["benzene:other:table" in line for line in unknown] == [True, True]


@pytest.mark.parametrize("name", ["", "injected"])
def test_the_settings_of_a_store_that_is_yet_to_be_built_draw_no_warning(kind, name):
    async def factory():
        return kind.own(name=name)

    app = application(kind.feature(), register=lambda services: services.add_singleton(kind.key, factory))
    config = {f"{kind.own(name=name).section}:Table": "a", "BENZENE__LOGING__LEVEL": "info"}
    [warning] = HostBuilder(app).with_config(config).build().warnings
    assert "Did you mean logging?" in warning


def test_a_store_must_be_a_singleton(kind):
    assert "with add_singleton" in error_of(kind, lambda services: services.add_scoped(kind.key, kind.own))
    assert "with add_singleton" in error_of(kind, lambda services: services.add_transient(kind.key, kind.own))


def test_a_registered_store_cannot_register_more(kind):
    class Configuring(kind.own):
        def configure(self, app):
            app.services.add_singleton(Database)

    assert "Give it as store=" in error_of(
        kind, lambda services: services.add_singleton(kind.key, Configuring)
    )
