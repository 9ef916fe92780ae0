"""The routing table, the send pipeline, and what every send carries."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from benzene import Context, MessageSender, Result, Scope, Topic
from benzene.tracing import read_traceparent
from benzene_hosting import Feature, Stage
from benzene_hosting.http import EnvelopeSender
from benzene_hosting.testing import TestHost
from tests.outbound.support import build, canned, sending, silence
from tests.support import startup, startup_error

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


class Stock(BaseModel):
    in_stock: int


class SecretStock(Stock):
    cost: int


async def relay(request: dict, sender: MessageSender) -> Result[dict]:
    return await sender.send("out", {}, request.get("headers"))


def relaying(to, config=None):
    return build(lambda app: app.add_handler(relay, "in").route_outbound("out", to=to), config)


async def test_an_exact_topic_beats_the_first_glob_that_fits():
    def configure(app):
        for name, topic in (("first", "a:*"), ("second", "*:b"), ("exact", "a:b")):
            app.route_outbound(topic, to=canned(Result.ok(name), name=name))

    async with build(configure) as host:
        send = (await host.get(MessageSender)).send
        assert [(await send(t)).payload for t in ("a:b", "a:x:b", "x:b")] == ["exact", "first", "second"]
        with pytest.raises(LookupError, match="route_outbound"):
            await send("A:c")


def test_start_up_lists_every_fault_of_the_table():
    class Around(Feature):
        stage = Stage.OUTSIDE_SCOPE

        async def handle(self, context, next): ...

    def configure(app):
        one = canned()
        app.route_outbound("twice", to=one).route_outbound("twice", to=one)
        app.route_outbound("both", to=[one, canned(name="other")])
        app.route_outbound("none", to=canned(name="off", enabled=False))
        app.route_outbound("hasty", to=one, timeout=0, middleware=[Around()])
        app.declare_event("lost", Stock)

    text = startup_error(configure)
    for part in ("Two outbound routes", "'both' needs exactly one", "BENZENE__OFF__ENABLED", "above 0"):
        assert part in text
    assert "lost is declared" in text and "cannot be used on sends" in text


async def test_settings_choose_among_senders():
    senders = [EnvelopeSender(), canned(Result.ok("local"), enabled=False)]
    config = {"benzene:envelope_sender:enabled": "false", "benzene:canned:enabled": "true"}
    async with sending(senders, config) as send:
        assert await send("a") == Result.ok("local")


async def test_middleware_runs_from_application_to_route_to_sender_with_scoped_services():
    class Trail(list):
        pass

    def step(name):
        async def middleware(context, next, trail: Trail):
            trail.append(name)
            await next()

        return middleware

    async def handler(request: dict, sender: MessageSender, trail: Trail) -> Result[list]:
        await sender.send("out")
        return Result.ok(list(trail))

    def configure(app):
        app.route_outbound("out", to=canned().use(step("sender")), middleware=[step("route")])
        app.use_outbound(step("app")).add_handler(handler, "in")

    async with build(configure, services=lambda s: s.add_scoped(Trail, lambda: Trail())) as host:
        for _ in range(2):
            assert (await host.invoke("in", {})).payload == ["app", "route", "sender"]


async def test_only_trace_context_and_correlation_are_forwarded():
    to = canned()
    kept = {"traceparent": PARENT, "tracestate": "a=1", "x-correlation-id": "c-1"}
    async with relaying(to) as host:
        await host.invoke("in", {}, kept | {"authorization": "Bearer x", "cookie": "a", "baggage": "a=1"})
        await host.invoke("in", {}, {"traceparent": "junk", "tracestate": "a=1"})
        await host.invoke("in", {"headers": {"TraceParent": PARENT.replace("4b", "5c")}}, kept)
    assert [send.wire for send in to.sends] == [
        kept | {"topic": "out"},
        {"topic": "out"},
        {"topic": "out", "traceparent": PARENT.replace("4b", "5c"), "x-correlation-id": "c-1"},
    ]


async def test_a_correlation_id_that_was_set_reaches_sends_from_a_child_scope():
    async def handler(request: dict, context: Context, scope: Scope) -> None:
        context.correlation_id = "mine"
        async with scope.child() as child:
            await (await child.get(MessageSender)).send("out")

    to = canned()
    async with build(lambda app: app.add_handler(handler, "in").route_outbound("out", to=to)) as host:
        await host.invoke("in", {})
    assert to.sends[0].wire["x-correlation-id"] == "mine"


async def test_renamed_headers_apply_in_both_directions():
    to = canned()
    names = {"topic": "X-Type", "version": "x-v", "correlation_id": "x-request", "traceparent": "x-trace"}
    async with relaying(to, {"benzene:headers": names}) as host:
        inbound = {"x-request": "c", "x-trace": PARENT, "x-correlation-id": "ordinary"}
        await host.invoke("in", {"headers": {"x-v": "v2"}}, inbound)
    assert to.sends[0].topic == Topic("out", "v2")
    assert to.sends[0].wire == {"x-type": "out", "x-v": "v2", "x-request": "c", "x-trace": PARENT}


async def test_the_invocations_deadline_shortens_the_sends():
    to = canned(silence)
    async with relaying(to) as host:
        context = Context(Topic("in"), {})
        context.deadline = time.monotonic() + 0.3
        assert (await host.run(context)).status == "timeout"
        assert [send.deadline for send in to.sends] == [context.deadline]
        assert (await host.run(context)).status == "timeout"
        assert len(to.sends) == 1  # Nothing leaves after the deadline.


async def test_a_senders_exception_is_a_result_but_cancellation_is_not():
    async def broken(send):
        raise OSError("password=hunter2")

    to = canned(broken, silence)
    async with sending(to) as send:
        result = await send("a")
        assert result.status == "service-unavailable" and "hunter2" not in result.detail
        task = asyncio.create_task(send("a"))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        with pytest.raises((TypeError, ValueError), match="no JSON form"):
            await send("a", object())


async def test_the_test_host_catches_and_answers_by_the_declared_types():
    def configure(app):
        app.route_outbound("stock:*", to=EnvelopeSender()).declare_send("stock:set", Stock, Stock)

    async with TestHost(startup(configure)) as host:
        host.answer("stock:set", Result.ok({"inStock": 3}))
        send = (await host.get(MessageSender)).send
        result = await send("stock:set", SecretStock(in_stock=1, cost=9), key="k", message_id="m")
        assert result == Result.ok(Stock(in_stock=3))
        assert await send("stock:other") == Result.accepted()
    assert (host.sent[0].body, host.sent[0].key, host.sent[0].message_id) == (b'{"inStock":1}', "k", "m")


@pytest.fixture(scope="module")
def send_context():
    caught = []

    async def catch(send):
        caught.append(send)
        return Result.ok()

    async def once():
        async with sending(canned(catch)) as send:
            await send("a")

    asyncio.run(once())
    return caught[0]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["ok", "conflict", "{}"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["message", "retry-after"]), inner)
    ),
    max_leaves=5,
)
PROBLEMS = st.dictionaries(st.sampled_from(["errors", "detail", "type", "status", "x"]), VALUES).map(
    json.dumps
)


@given(status=VALUES, flag=VALUES, body=VALUES | PROBLEMS, headers=VALUES)
def test_any_envelope_is_read_and_only_its_flag_makes_it_a_success(send_context, status, flag, body, headers):
    envelope = {"statusCode": status, "isSuccessful": flag, "body": body, "headers": headers}
    result = send_context.read_envelope(json.dumps(envelope).encode())
    assert result is not None or flag is None or (flag is True and not status)
    assert result is None or flag is True or not result.is_successful


@given(st.binary())
def test_other_bytes_are_no_envelope(send_context, data):
    assert send_context.read_envelope(data) is None


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The time zone cannot be changed.")
@pytest.mark.parametrize("date", ["Fri Jan  1 00:00:00 2100", "Fri, 01 Jan 2100 00:00:00 -0000"])
def test_a_retry_after_date_without_a_zone_is_in_utc(send_context, monkeypatch, date):
    envelope = {"statusCode": "too-many-requests", "headers": {"retry-after": date}}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        patch.setattr(time, "time", lambda: datetime(2099, 12, 31, 23, 59, tzinfo=UTC).timestamp())
        time.tzset()
        send_context.read_envelope(json.dumps(envelope).encode())
    time.tzset()
    assert send_context.retry_after == 60


@given(st.integers(0, len(PARENT) - 1), st.characters())
def test_a_traceparent_is_valid_only_in_lower_case_hex(at, character):
    fits = character == "-" if PARENT[at] == "-" else character in "0123456789abcdef"
    assert bool(read_traceparent(PARENT[:at] + character + PARENT[at + 1 :])) == fits
