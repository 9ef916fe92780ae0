import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from benzene import Context, Error, InvocationFailed, MessageRouter, Pipeline, Result, Topic, message
from benzene_hosting import HostBuilder
from tests.support import log_lines, startup, startup_error


def host_for(configure, services=None, config=None):
    return HostBuilder(startup(configure, services)).with_config(config or {}).build()


class Greet(BaseModel):
    first_name: str


async def echo(request: Greet) -> Result[Greet]:
    return Result.ok(request)


async def test_a_request_of_the_right_type_passes_untouched_and_others_are_mapped():
    @dataclass
    class Other:
        first_name: str

    async with host_for(lambda app: app.add_handler(echo, "greet")) as host:
        request = Greet(first_name="a")
        assert (await host.invoke("greet", request)).payload is request
        for other in ({"firstName": "a"}, Other("a"), '{"firstName": "a"}', b'{"FirstName": "a"}'):
            assert (await host.invoke("greet", other)).payload == request
        assert (await host.invoke("greet", {})).errors[0].field == "/firstName"
        assert (await host.invoke("Greet", request)).status == "not-found"


async def test_every_form_of_handler():
    class Plain:
        def handle(self, request: int) -> Result[int]:
            return Result.ok(request + 1)

    class Static:
        @staticmethod
        async def handle(request: int) -> None: ...

    async def nothing() -> Result[str]:
        return Result.ok("none")

    def configure(app):
        app.add_handler(Plain, "class").add_handler(Plain(), "object").add_handler(Plain().handle, "method")
        app.add_handler(Static, "static").add_handler(nothing, "nothing")
        app.add_handler(lambda n: Result.ok(n * 2), "lambda", request_type=int, response_type=int)

    async with host_for(configure) as host:
        found = [
            await host.invoke(topic, b"1")
            for topic in ("class", "object", "method", "lambda", "static", "nothing")
        ]
    assert found == [*[Result.ok(2)] * 4, Result.accepted(), Result.ok("none")]


def test_unusable_handlers_fail_start_up():
    async def untyped(request) -> None: ...
    async def silent(request: int): ...
    async def bare(request: int) -> int: ...

    class Extra:
        async def handle(self, request: int, more: object) -> None: ...

    def configure(app):
        for handler in (untyped, silent, bare, Extra, Greet):
            app.add_handler(handler, handler.__name__)
        app.add_handler(echo).add_handler(echo, "benzene:ping")
        app.add_handler(echo, "a", "1", default=True).add_handler(echo, "a", "2", default=True)
        app.use(lambda context, next: None).use(MessageRouter).use(passes)

    text = startup_error(configure)
    for expected in (
        "untyped does not say what it takes",
        "silent has no return annotation",
        "bare returns int",
        "extra parameter `more`",
        "Greet has no `handle`",
        "echo has no topic",
        "cannot have the topic 'benzene:ping'",
        "several default handlers",
        "<lambda> has an unusable signature",
        "middleware after it",
    ):
        assert expected in text


async def test_scanning_a_package_takes_each_of_its_own_handlers_once(tmp_path, monkeypatch):
    (tmp_path / "scanned").mkdir()
    (tmp_path / "scanned/__init__.py").write_text("from scanned.inner import A")
    (tmp_path / "scanned/inner.py").write_text(
        "from benzene import message\n"
        "@message('a')\n@message('b')\nclass A:\n    async def handle(self) -> None: ...\n"
        "class Child(A): ...\nAlias = A\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    async with host_for(lambda app: app.add_handlers(__import__("scanned"))) as host:
        assert [handler.topic.id for handler in host.targets.handlers if not handler.is_reserved] == [
            "a",
            "b",
        ]
    del sys.modules["scanned"], sys.modules["scanned.inner"]


async def passes(context, next):
    await next()


async def test_middleware_order_and_short_circuit():
    trail = []

    class Built:
        def __init__(self, context: Context):
            trail.append("built")

        async def handle(self, context, next):
            trail.append("class in")
            await next()
            trail.append(f"class out {context.result.status}")

    class Given:
        async def handle(self, context, next):
            if context.headers.get("Stop"):
                context.result = Result.forbidden()
            else:
                await next()

    async def function(context, next, own: Context):
        trail.append("function")
        own.body = {"firstName": "replaced"}
        await next()

    async with host_for(
        lambda app: app.use(Built).use(Given()).use(function).use(MessageRouter).add_handler(echo, "a")
    ) as host:
        assert (await host.invoke("a")).payload.first_name == "replaced"
        assert (await host.invoke("a", headers={"STOP": "1"})).status == "forbidden"
    assert trail == [
        "built",
        "class in",
        "function",
        "class out ok",
        "built",
        "class in",
        "class out forbidden",
    ]


async def test_a_pipeline_needs_no_handlers():
    async def answer(context, next):
        if context.topic.id == "a":
            context.result = Result.ok(Greet(first_name="x"))

    async with host_for(lambda app: app.use(answer)) as host:
        assert (await host.envelope({"topic": "a"}))["body"] == '{"firstName":"x"}'
        assert (await host.envelope({"topic": "b"}))["statusCode"] == "unexpected-error"
    context = Context(Topic("a"))
    await Pipeline(passes, answer).run(context)
    assert context.result.status == "ok"


@pytest.mark.parametrize("where", ["handler", "middleware", "constructor"])
async def test_an_exception_is_logged_and_never_sent(where, capsys):
    def fail(place):
        if place == where:
            raise ValueError("hunter2")

    class Handler:
        def __init__(self):
            fail("constructor")

        async def handle(self) -> None:
            fail("handler")

    async def middleware(context, next):
        fail("middleware")
        await next()

    async with host_for(lambda app: app.use(middleware).add_handler(Handler, "a")) as host:
        reply = await host.envelope({"topic": "a"})
    (line,) = log_lines(capsys.readouterr().err)
    assert reply["statusCode"] == "service-unavailable"
    assert "hunter2" not in str(reply) and "ValueError: hunter2" in line["exception"]
    assert line["reference"] in reply["body"]


def versioned(name):
    async def handler() -> Result[str]:
        return Result.ok(name)

    return handler


async def test_selection_by_version():
    def configure(app):
        app.add_handler(versioned("v1"), "a", "v1", default=True).add_handler(versioned("v2"), "a", "v2")
        app.add_handler(versioned("plain"), "b").add_handler(versioned("v2"), "b", "v2", default=True)
        app.add_handler(versioned("v1"), "c", "v1")

    async with host_for(configure, config={"benzene:headers:version": "X-V"}) as host:
        assert (await host.invoke("a")).payload == "v1"
        assert (await host.invoke("a", headers={"x-v": "v2"})).payload == "v2"
        assert (await host.invoke("a", headers={"benzene-version": "v2"})).payload == "v1"
        assert (await host.invoke("b")).payload == "plain"
        assert "'v9'" in (await host.invoke(Topic("b", "v9"))).detail
        assert (await host.invoke("c")).status == "not-found"
        assert (await host.invoke(Topic("benzene:ping", "v9"))).status == "ok"
        assert "topic c has only versioned handlers" in host.warnings[0]


class Counter:
    """An application with a stream in each direction."""

    def __init__(self):
        self.events = events = []

        async def work() -> AsyncIterator[Greet]:
            try:
                yield Greet(first_name="")
                events.append("commit")
            except InvocationFailed:
                events.append("rollback")

        @message("double")
        async def double(numbers: AsyncIterator[int], work: Greet) -> AsyncIterator[int]:
            async for number in numbers:
                events.append(number)
                yield 12 // number

        self.host = host_for(lambda app: app.add_handlers(double), lambda s: s.add_scoped(Greet, work))

    async def stream(self, *items):
        async def source():
            for item in items:
                yield item

        return (await self.host.invoke("double", source())).payload


async def test_streams_are_lazy_and_keep_their_scope():
    counter = Counter()
    async with counter.host:
        stream = await counter.stream(1, b"2", 3)
        assert counter.events == []
        assert await anext(stream) == 12
        assert counter.events == [1]
        assert [item async for item in stream] == [6, 4]
        assert counter.events == [1, 2, 3, "commit"]
        assert (await counter.host.envelope({"topic": "double", "body": "[1,2]"}))["body"] == "[12,6]"


@pytest.mark.parametrize(("second", "status"), [(0, "service-unavailable"), (b'"x"', "validation-error")])
async def test_a_failure_in_mid_stream_rolls_back_and_shows(second, status):
    counter = Counter()
    async with counter.host:
        with pytest.raises(InvocationFailed, match=status):
            async for _ in await counter.stream(1, second):
                pass
        assert counter.events[-1] == "rollback"


async def test_an_abandoned_stream_rolls_back():
    counter = Counter()
    async with counter.host:
        async for _ in await counter.stream(1, 2):
            break
        gc.collect()
        async with asyncio.timeout(10):
            while counter.events != [1, "rollback"]:
                await asyncio.sleep(0.01)


def test_results_and_problem_documents():
    failure = Result.failure("teapot", "a", Error("b", "/x", "c")).with_problem(
        type="urn:t", extensions={"n": 1}
    )
    assert failure.problem == {
        "type": "urn:t",
        "benzeneStatus": "teapot",
        "detail": "a, b",
        "errors": [{"message": "a"}, {"message": "b", "field": "/x", "code": "c"}],
        "n": 1,
    }
    assert Result.from_problem("teapot", failure.problem) == failure
    assert Result.from_problem("conflict", {"detail": "a, b"}).errors == (Error("a, b"),)
    assert Result.from_problem("conflict", "<html>") == Result.conflict()
    assert Result.success("queued", 1).problem is None
    for wrong in (lambda: Result.success("conflict"), lambda: Result.failure("ok"), Result.ok().with_problem):
        with pytest.raises(ValueError):
            wrong()


@pytest.mark.parametrize(
    "envelope", [[], {}, {"topic": 1}, {"topic": "a", "body": {}}, {"topic": "a", "headers": {"a": 1}}]
)
async def test_a_malformed_envelope_is_a_bad_request(envelope):
    async with host_for(None) as host:
        assert (await host.envelope(envelope))["statusCode"] == "bad-request"


def test_a_result_can_be_narrowed_to_its_failure_or_its_payload():
    failure = Result.conflict("Taken")
    assert (failure.as_failure(), Result.ok(0).require_payload()) == (failure, 0)
    for wrong in (failure.require_payload, Result.ok().require_payload, Result.ok(1).as_failure):
        with pytest.raises(ValueError, match="The result is"):
            wrong()
