"""Registrations are real providers, and existing dependency-injector code joins the host."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import pytest
from dependency_injector import containers, providers
from dependency_injector.wiring import Provide, inject

from benzene import Context, Result, Scope, StartupError
from benzene_hosting import HostBuilder
from tests.support import startup, startup_error


class Pool: ...


class Session:
    def __init__(self, pool: Pool) -> None:
        self.pool, self.closed = pool, False

    def close(self):
        self.closed = True


class Report:
    def __init__(self, session: Session) -> None:
        self.session = session


def build(services, *handlers):
    def configure(app):
        for handler in handlers:
            app.add_handler(handler, handler.__name__)

    return HostBuilder(startup(configure, services)).build()


def register(services):
    services.add_singleton(Pool)
    services.add_scoped(Session)
    services.add_transient(Report)


async def test_a_provider_is_what_its_lifetime_says():
    async def compare(request: None, session: Session) -> Result[bool]:
        first, second = host.provider(Report)(), host.provider(Report)()
        return Result.ok(first is not second and first.session is host.provider(Session)() is session)

    async with build(register, compare) as host:
        pool = host.provider(Pool)
        assert isinstance(pool, providers.Singleton) and isinstance(host.provider(Report), providers.Factory)
        assert pool() is pool() is await host.get(Pool)
        assert (await host.invoke("compare")).payload is True
        with pytest.raises(LookupError, match="Session is scoped"):
            host.provider(Session)()


async def test_a_provider_shows_its_dependencies():
    host = build(register)
    assert host.provider(Report).provides is Report
    assert set(host.provider(Report).traverse()) == {host.provider(Session), host.provider(Pool)}


async def test_a_singleton_that_is_reset_is_built_again():
    async with build(register) as host:
        first = await host.get(Pool)
        host.provider(Pool).reset()
        assert await host.get(Pool) is host.provider(Pool)() is not first


async def test_a_provider_that_must_wait_gives_an_awaitable_until_it_is_built():
    built = []

    async def open_pool() -> AsyncIterator[Pool]:
        await asyncio.sleep(0)
        built.append(Pool())
        yield built[-1]

    async with build(lambda services: services.add_singleton(Pool, open_pool)) as host:
        provider = host.provider(Pool)
        assert await asyncio.gather(provider(), provider()) == built * 2
        assert provider() is built[0]


async def connect_pool() -> Pool:
    await asyncio.sleep(0.001)
    return Pool()


async def lease_pool() -> AsyncIterator[Pool]:
    yield await connect_pool()


@pytest.mark.parametrize(
    "hidden",
    [lambda: connect_pool(), lambda: lease_pool(), providers.Resource(lease_pool)],
    ids=["coroutine", "generator", "resource"],
)
async def test_so_does_one_whose_signature_does_not_show_that_it_waits(hidden):
    def services(services):
        services.add_singleton(Pool, hidden)
        services.add_transient(Session)

    async with build(services) as host:
        first, second = await asyncio.gather(host.provider(Session)(), host.provider(Session)())
        assert first.pool is second.pool is await host.get(Pool)


async def test_a_providers_call_that_is_cancelled_lets_its_factory_clean_up():
    began, ended = asyncio.Event(), []

    async def never():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            ended.append(True)

    async with build(lambda services: services.add_singleton(Pool, lambda: never())) as host:
        call = host.provider(Pool)()
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert began.is_set() and call.cancelled() and ended == [True]


def test_a_provider_is_not_called_before_the_host_exists():
    with pytest.raises(RuntimeError, match="once the host is built"):
        build(lambda services: services.add_singleton(Pool)())


async def test_a_users_provider_gets_the_objects_of_the_scope_that_asks():
    def services(services):
        services.add_singleton(Pool)
        services.add_scoped(Report, providers.Factory(Report, services.add_scoped(Session)))

    async with build(services) as host:
        async with host.scope() as scope:
            report = await scope.get(Report)
            assert report.session is await scope.get(Session)
        assert report.session.closed and report.session.pool is await host.get(Pool)


def test_a_users_singleton_provider_cannot_hold_a_scoped_service():
    def services(services):
        services.add_singleton(Pool)
        services.add_singleton(Report, providers.Singleton(Report, services.add_scoped(Session)))

    assert "would hold the scoped Session" in startup_error(services=services)


class Mailer:
    def __init__(self, sender: str) -> None:
        self.sender = sender


class Cache:
    def __init__(self, name) -> None:
        self.name = name


def open_pool(events) -> Iterator[Pool]:
    events.append("open")
    yield Pool()
    events.append("close")


class Legacy(containers.DeclarativeContainer):
    config = providers.Configuration(default={"sender": "shop"})
    events = providers.Singleton(list)
    pool = providers.Resource(open_pool, events)
    mailer = providers.Singleton(Mailer, config.sender)
    session = providers.Factory(Session, pool)
    near = providers.Singleton(Cache, "near")
    far = providers.Singleton(Cache, "far")


async def test_a_container_is_adopted_by_what_each_provider_provides():
    legacy = Legacy()

    async def use(
        request: None, mailer: Mailer, session: Session, far: Annotated[Cache, "far"]
    ) -> Result[bool]:
        return Result.ok((mailer, session.pool, far) == (legacy.mailer(), legacy.pool(), legacy.far()))

    async with build(lambda services: services.add_container(legacy), use) as host:
        assert (await host.invoke("use")).payload is True
        assert await host.get(Session) is not await host.get(Session)
        with legacy.mailer.override(fake := Mailer("fake")):
            assert await host.get(Mailer) is fake
    assert legacy.events() == ["open", "close"]


async def test_a_users_singleton_does_not_keep_what_the_host_closed_across_a_restart():
    class Holding(containers.DeclarativeContainer):
        events = providers.Singleton(list)
        pool = providers.Resource(open_pool, events)
        session = providers.Singleton(Session, pool)

    def services(services):
        services.add_container(holding)
        own = services.add_singleton(Annotated[Session, "own"], Session)
        services.add_singleton(Report, providers.Singleton(Report, own))

    holding = Holding()
    host = build(services)
    for _ in range(2):
        async with host:
            assert (await host.get(Session)).pool is holding.pool()
            assert not (await host.get(Report)).session.closed
    assert holding.events() == ["open", "close"] * 2


async def test_a_dependency_that_a_container_lacks_does_not_hide_the_applications_registration():
    class Lacking(containers.DeclarativeContainer):
        pool = providers.Dependency(instance_of=Pool)

    def services(services):
        services.add_instance(Pool, pool)
        services.add_container(Lacking)

    pool = Pool()
    async with build(services) as host:
        assert await host.get(Pool) is pool


async def test_a_provider_keeps_its_class_when_it_fills_a_nested_containers_dependency():
    class Inner(containers.DeclarativeContainer):
        pool = providers.Dependency(instance_of=Pool)
        session = providers.Factory(Session, pool)

    class Outer(containers.DeclarativeContainer):
        pool = providers.Singleton(Pool)
        inner = providers.Container(Inner, pool=pool)

    async with build(lambda services: services.add_container(Outer)) as host:
        assert (await host.get(Session)).pool is await host.get(Pool)


def test_a_class_that_two_providers_give_must_be_asked_for_by_name():
    async def use(request: None, cache: Cache) -> None: ...

    error = startup_error(
        lambda app: app.add_handler(use, "use"), lambda services: services.add_container(Legacy)
    )
    assert "Cache is needed by `cache`" in error


@inject
async def old_async(session: Session = Provide[Session], context: Context = Provide[Context]):
    return session, context.topic.id


@inject
def old_plain(connection: sqlite3.Connection = Provide[sqlite3.Connection]):
    return connection.execute("select 1").fetchone()[0]


@inject
def old_by_container(mailer: Mailer = Provide[Legacy.mailer], sender: str = Provide["config.sender"]):
    return mailer, sender


async def test_wired_code_gets_the_objects_of_the_running_invocation():
    legacy, threads = Legacy(), set()

    def connect() -> Iterator[sqlite3.Connection]:
        threads.add(threading.get_ident())
        yield (connection := sqlite3.connect(":memory:"))
        threads.add(threading.get_ident())
        connection.close()

    def services(services):
        services.add_container(legacy)
        services.add_scoped(Session)
        services.add_scoped(sqlite3.Connection, connect)

    async def awaits(request: None, session: Session) -> Result[bool]:
        await asyncio.sleep(0)
        return Result.ok(await old_async() == (session, "awaits"))

    def blocks(request: None) -> Result[int]:
        threads.add(threading.get_ident())
        return Result.ok(old_plain())

    host = build(services, awaits, blocks)
    host.wire([sys.modules[__name__]])
    async with host:
        assert [each.payload for each in await asyncio.gather(*map(host.invoke, ["awaits"] * 3))] == [
            True
        ] * 3
        assert (await host.invoke("blocks")).payload == 1 and len(threads) == 1
        assert old_by_container() == (legacy.mailer(), "shop")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_singleton_that_is_built_late_gets_no_object_of_the_invocation(is_async, capfd):
    providers_of = {}

    def capture() -> Report:
        return Report(providers_of[Session]())

    async def capture_later() -> Report:
        await asyncio.sleep(0)
        return capture()

    def services(services):
        services.add_singleton(Pool)
        providers_of[Session] = services.add_scoped(Session)
        services.add_singleton(Report, capture_later if is_async else capture, lazy=True)

    async def use(request: None, report: Report) -> None: ...

    async with build(services, use) as host:
        assert (await host.invoke("use")).status == "service-unavailable"
    assert "Session is scoped" in "".join(capfd.readouterr())


def test_wiring_names_a_marker_whose_key_is_not_registered():
    with pytest.raises(StartupError, match="connection in old_plain"):
        build(register).wire([sys.modules[__name__]])


def test_the_librarys_containers_are_not_imported_unless_they_are_used():
    program = (
        "import sys, benzene_hosting as b; b.HostBuilder(b.Startup).build();"
        "print(sorted({'dependency_injector.containers', 'fastapi'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def pools():
    yield Pool()


@pytest.mark.parametrize(
    ("make", "let_go"),
    [
        (lambda: providers.Singleton(Pool), lambda container: container.pool.reset()),
        (lambda: providers.ThreadSafeSingleton(Pool), lambda container: container.reset_singletons()),
        (lambda: providers.Resource(pools), lambda container: container.shutdown_resources()),
    ],
)
async def test_handlers_get_the_new_object_once_a_users_provider_lets_go_of_its_own(make, let_go):
    container, seen = containers.DynamicContainer(), []
    container.pool = make()

    async def note(request: None, pool: Pool, session: Session) -> None:
        seen.append((pool, session.pool, container.pool()))

    def services(services):
        services.add_singleton(Pool, container.pool)
        services.add_scoped(Session)

    async with build(services, note) as host:
        await host.invoke("note")
        await host.invoke("note")
        let_go(container)
        await host.invoke("note")
    assert [len(set(each)) for each in seen] == [1, 1, 1]
    assert seen[0] == seen[1] != seen[2]


async def test_resetting_an_adopted_containers_singleton_reaches_handlers():
    class Legacy(containers.DeclarativeContainer):
        pool = providers.Singleton(Pool)

    legacy = Legacy()

    async def same(request: None, pool: Pool) -> Result[bool]:
        return Result.ok(pool is legacy.pool())

    async with build(lambda services: services.add_container(legacy), same) as host:
        first = await host.get(Pool)
        legacy.pool.reset()
        assert (await host.invoke("same")).payload is True and await host.get(Pool) is not first


async def test_what_a_users_provider_has_let_go_of_is_neither_kept_nor_closed():
    provider, sessions = providers.Singleton(Session, None), weakref.WeakSet()

    async def note(request: None, session: Session, same: Annotated[Session, "same"]) -> None:
        assert session is same
        sessions.add(session)

    def services(services):
        services.add_singleton(Session, provider)
        services.add_scoped(Annotated[Session, "same"], lambda: provider())

    async with build(services, note) as host:
        for _ in range(5):
            provider.reset()
            assert (await host.invoke("note")).is_successful
        gc.collect()
        assert list(sessions) == [provider()] and not provider().closed


async def test_a_singleton_that_is_closing_still_gets_what_a_users_provider_keeps():
    provider, flushed = providers.Singleton(Pool), []

    class Buffer:
        def __init__(self, scope: Scope) -> None:
            self.scope = scope

        async def aclose(self):
            async with self.scope.child() as child:
                flushed.append((await child.get(Session)).pool)

    async def note(request: None, buffer: Buffer, session: Session) -> None: ...

    def services(services):
        services.add_singleton(Pool, provider)
        services.add_singleton(Buffer)
        services.add_scoped(Session)

    async with build(services, note):
        pass
    assert flushed == [provider()]
