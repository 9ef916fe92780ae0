"""A scope commits only a success, before the answer, whatever interrupts it."""

import asyncio
import sqlite3
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import pytest

from benzene import InvocationFailed, Result, Scope
from benzene_hosting import HostBuilder
from tests.support import log_lines, startup


class Outer:
    pass


class Work:
    pass


class Service:
    """An application with two nested transactions, which records how each ends."""

    def __init__(self, behave, commit=None, middleware=(), config=None):
        self.events = events = []

        async def outer() -> AsyncIterator[Outer]:
            try:
                yield Outer()
            except InvocationFailed:
                events.append("outer rollback")
            else:
                events.append("outer commit")

        async def work(outer: Outer) -> AsyncIterator[Work]:
            try:
                yield Work()
            except InvocationFailed:
                await asyncio.sleep(0)
                events.append("rollback")
                raise
            if commit:
                await commit()
            events.append("commit")

        async def handler(request: int, work: Work) -> Result[int]:
            return await behave()

        async def observe(context, next):
            context.on_completed(lambda result: events.append(result and result.status))
            await next()

        def configure(app):
            for each in (observe, *middleware):
                app.use(each)
            app.add_handler(handler, "a")

        app = startup(configure, lambda s: (s.add_scoped(Outer, outer), s.add_scoped(Work, work)))
        self.host = HostBuilder(app).with_config(config or {}).build()

    async def status(self):
        async with self.host:
            return (await self.host.envelope({"topic": "a", "body": "1"}))["statusCode"]


def returning(value):
    async def behave():
        return value

    return behave


def raising(error):
    async def behave(*_):
        raise error

    return behave


async def test_a_success_commits_before_the_callbacks():
    service = Service(returning(Result.ok(1)))
    assert await service.status() == "ok"
    assert service.events == ["commit", "outer commit", "ok"]


@pytest.mark.parametrize(
    ("behave", "status"),
    [
        (returning(Result.conflict("no")), "conflict"),
        (returning(None), "unexpected-error"),
        (returning(1), "unexpected-error"),
        (returning(Result.ok(object())), "service-unavailable"),
        (raising(ValueError()), "service-unavailable"),
        (raising(SystemExit()), "service-unavailable"),
        (raising(asyncio.CancelledError()), "service-unavailable"),
    ],
)
async def test_any_failure_rolls_back(behave, status):
    service = Service(behave)
    assert await service.status() == status
    assert service.events == ["rollback", "outer rollback", status]


async def test_middleware_that_fails_after_the_handler_rolls_back():
    async def late(context, next):
        await next()
        raise ValueError

    service = Service(returning(Result.ok(1)), middleware=[late])
    assert await service.status() == "service-unavailable"
    assert service.events[0] == "rollback"


async def test_a_failed_commit_fails_the_result_and_the_rest(capsys):
    service = Service(returning(Result.ok(1)), commit=raising(OSError("disk full")))
    assert await service.status() == "service-unavailable"
    assert service.events == ["outer rollback", "service-unavailable"]
    assert "disk full" in log_lines(capsys.readouterr().err)[0]["exception"]


async def hang():
    await asyncio.Event().wait()


async def spin():
    while True:
        await asyncio.sleep(0)


async def hang_later():
    await asyncio.sleep(0.001)
    await hang()


async def fail_later():
    await asyncio.sleep(0.001)
    raise OSError


@pytest.mark.parametrize("commit", [hang, spin, hang_later, fail_later])
async def test_a_commit_that_never_succeeds_is_given_up(commit):
    service = Service(returning(Result.ok(1)), commit, config={"benzene:host:close_timeout": 0.05})
    assert await service.status() == "service-unavailable"
    assert service.events == ["outer rollback", "service-unavailable"]


async def test_cancelling_the_handler_rolls_back():
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    service = Service(hang)
    async with service.host as host:
        task = asyncio.create_task(host.invoke("a", 1))
        await began.wait()
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert service.events == ["rollback", "outer rollback", "service-unavailable"]


async def test_cancelling_cannot_cut_a_commit_short():
    began, go = asyncio.Event(), asyncio.Event()

    async def commit():
        began.set()
        await go.wait()

    service = Service(returning(Result.ok(1)), commit)
    async with service.host as host:
        task = asyncio.create_task(host.invoke("a", 1))
        await began.wait()
        task.cancel()
        await asyncio.sleep(0.01)
        go.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert service.events == ["commit", "outer commit", "ok"]


@pytest.mark.parametrize("steps", range(8))
async def test_a_cancellation_at_any_moment_is_raised_and_leaves_nothing_open(steps):
    async def behave():
        await asyncio.sleep(0)
        return Result.ok(1)

    service = Service(behave, lambda: asyncio.sleep(0))
    async with service.host as host:
        task = asyncio.create_task(host.invoke("a", 1))
        for _ in range(steps):
            await asyncio.sleep(0)
        cancelled = task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() == cancelled
        assert service.events[:2] in ([], ["commit", "outer commit"], ["rollback", "outer rollback"])


def sqlite_host(path, handler, config=None):
    def connect() -> Iterator[sqlite3.Connection]:
        connection = sqlite3.connect(path)
        try:
            with connection:
                connection.execute("create table if not exists t (n)")
                yield connection
        finally:
            connection.close()

    class First:
        def __init__(self, connection: sqlite3.Connection): ...

        async def handle(self, context, next):
            await next()

    app = startup(
        lambda app: app.use(First).add_handler(handler, "a"),
        lambda s: s.add_scoped(sqlite3.Connection, connect),
    )
    return HostBuilder(app).with_config(config or {}).build()


def stored(path):
    connection = sqlite3.connect(path)
    rows = sorted(n for (n,) in connection.execute("select n from t"))
    connection.close()
    return rows


async def test_a_plain_handler_keeps_sqlite_on_one_thread(tmp_path):
    def handler(request: int, connection: sqlite3.Connection) -> Result[None]:
        assert threading.current_thread() is not threading.main_thread()
        connection.execute("insert into t values (?)", [request])
        return Result.conflict() if request % 2 else Result.ok()

    async with sqlite_host(tmp_path / "db", handler, {"benzene:host:threads": 3}) as host:
        await asyncio.gather(*(host.invoke("a", n) for n in range(20)))
    assert stored(tmp_path / "db") == list(range(0, 20, 2))


@pytest.mark.parametrize("close_timeout", [30, 0.01])
async def test_closing_waits_for_a_cancelled_handlers_thread(tmp_path, close_timeout):
    began, go, ended = threading.Event(), threading.Event(), []

    def handler(request: int, connection: sqlite3.Connection) -> None:
        began.set()
        go.wait()
        connection.execute("insert into t values (?)", [request])
        ended.append(request)

    async with sqlite_host(tmp_path / "db", handler, {"benzene:host:close_timeout": close_timeout}) as host:
        task = asyncio.create_task(host.invoke("a", 1))
        await asyncio.to_thread(began.wait)
        task.cancel()
        await asyncio.sleep(0.1)
        go.set()
        await asyncio.wait([task])
        while not ended:
            await asyncio.sleep(0.01)
    assert task.cancelled()
    assert await asyncio.to_thread(stored, tmp_path / "db") == []


@pytest.mark.parametrize("fail", [sys.exit, lambda: next(iter(()))])
async def test_odd_exceptions_on_a_thread_are_results(fail):
    def handler(request: int) -> None:
        fail()

    async with HostBuilder(startup(lambda app: app.add_handler(handler, "a"))).build() as host:
        assert (await host.invoke("a", 1)).status == "service-unavailable"


def host_with(services, configure=None, config=None):
    return HostBuilder(startup(configure, services)).with_config(config or {}).build()


async def test_stopping_a_background_service_cannot_cut_its_commit_short():
    events, began = [], asyncio.Event()

    async def work():
        yield Work()
        began.set()
        await asyncio.sleep(0.05)
        events.append("commit")

    async def job(scope: Scope):
        async with scope.child() as child:
            await child.get(Work)
        events.append("went on")

    async with host_with(lambda s: s.add_scoped(Work, work), lambda app: app.add_background_service(job)):
        await began.wait()
    assert events == ["commit"]


async def test_a_close_method_may_return_a_future():
    closed = []

    class Link:
        def close(self):
            return asyncio.get_running_loop().run_in_executor(None, closed.append, self)

    async with HostBuilder(startup(services=lambda services: services.add_scoped(Link))).build() as host:
        async with host.scope() as scope:
            link = await scope.get(Link)
        assert closed == [link]


async def test_a_finalisers_own_timeout_still_works():
    async def commit():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()

    assert await Service(returning(Result.ok(1)), commit).status() == "ok"


async def test_a_stray_task_is_cleaned_up_and_does_not_undo_the_commit():
    events, strays, committing = [], [], asyncio.Event()

    async def late():
        await committing.wait()
        try:
            yield Outer()
        finally:
            events.append("stray closed")

    async def work():
        yield Work()
        committing.set()
        await asyncio.wait(strays)
        events.append("commit")

    async def handler(request: int, work: Work, scope: Scope) -> None:
        strays.append(asyncio.create_task(scope.get(Outer)))
        await asyncio.sleep(0)

    async with host_with(
        lambda s: (s.add_scoped(Work, work), s.add_scoped(Outer, late)),
        lambda app: app.add_handler(handler, "a"),
    ) as host:
        assert (await host.invoke("a", 1)).status == "accepted"
    assert events == ["stray closed", "commit"] and isinstance(strays[0].exception(), RuntimeError)


async def test_a_hung_finaliser_keeps_its_thread_from_other_handlers():
    release = threading.Event()

    def work():
        yield Work()
        release.wait()

    def hangs(request: int, work: Work) -> None: ...
    def other(request: int) -> None: ...

    def configure(app):
        app.add_handler(hangs, "a").add_handler(other, "b")

    async with host_with(
        lambda s: s.add_scoped(Work, work), configure, {"benzene:host:close_timeout": 0.05}
    ) as host:
        try:
            assert (await host.invoke("a", 1)).status == "service-unavailable"
            assert (await asyncio.wait_for(host.invoke("b", 1), 30)).status == "accepted"
        finally:
            release.set()


async def test_stopping_waits_for_in_process_invocations():
    async def slow():
        await asyncio.sleep(0.05)
        return Result.ok(1)

    service = Service(slow)
    async with service.host as host:
        task = asyncio.create_task(host.invoke("a", 1))
        await asyncio.sleep(0)
    assert task.result().status == "ok"


async def test_what_the_host_handed_out_commits_only_if_the_block_ends_well():
    service = Service(None)
    with pytest.raises(ValueError):
        async with service.host as host:
            await host.get(Work)
            raise ValueError
    assert service.events == ["rollback", "outer rollback"]
    with pytest.raises(OSError):
        async with Service(None, commit=raising(OSError())).host as host:
            await host.get(Work)


@pytest.mark.parametrize(("times", "words"), [(0, "ended without yielding"), (2, "yields more than once")])
async def test_a_generator_factory_must_yield_once(times, words):
    ended = []

    async def work():
        try:
            for _ in range(times):
                yield Work()
        finally:
            ended.append(True)

    async with host_with(lambda services: services.add_scoped(Work, work)) as host:
        with pytest.raises(RuntimeError, match=words):
            async with host.scope() as scope:
                await scope.get(Work)
    assert ended == [True]


@pytest.mark.parametrize("close_timeout", [0.001, 0.05])
@pytest.mark.parametrize("pause", [0, 60])
async def test_commits_that_never_end_are_each_given_up_on(close_timeout, pause):
    async def commit():
        while True:
            await asyncio.sleep(pause)

    service = Service(returning(Result.ok(1)), commit, config={"benzene:host:close_timeout": close_timeout})
    async with service.host as host:
        results = await asyncio.gather(*(host.invoke("a", n) for n in range(3)))
    assert {result.status for result in results} == {"service-unavailable"}
    assert service.events.count("outer rollback") == 3


async def test_the_time_limit_of_a_commit_ends_with_it():
    service = Service(
        returning(Result.ok(1)), lambda: asyncio.sleep(0), config={"benzene:host:close_timeout": 0.03}
    )
    async with service.host as host, host.scope() as outer:
        async with outer.child() as scope:
            await scope.get(Work)
        await asyncio.sleep(0.1)
    assert service.events == ["commit", "outer commit"]


async def test_an_error_that_a_finaliser_has_handled_is_not_the_context_of_its_next():
    class Work: ...

    async def begin() -> AsyncIterator[Work]:
        yield Work()
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Future()
        raise OSError

    async with HostBuilder(startup(services=lambda s: s.add_scoped(Work, begin))).build() as host:
        with pytest.raises(OSError) as caught:
            async with host.scope() as scope:
                await scope.get(Work)
    assert caught.value.__context__ is None
