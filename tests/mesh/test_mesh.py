import asyncio
import json
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from benzene import Clock, Error, IdGenerator, MessageSender, Result, VersionSelector, message
from benzene_hosting.http import EnvelopeSender
from benzene_hosting.mesh import Mesh
from benzene_hosting.parts import Gauge
from benzene_hosting.testing import TestHost
from tests.clocks import InstantClock
from tests.mesh.support import Collector
from tests.outbound.support import (
    build,
    canned,
    dead_url,
    scripted,
    sending,
    session_for_one_api,
    silence,
    upstream,
)
from tests.servers import wait_until_async
from tests.support import startup, startup_error
from tests.telemetry.support import PARENT, TRACE_ID, Recorded


class Order(BaseModel):
    order_id: str = ""
    status: str = "ok"
    counts: dict[str, int] = {}
    errors: list[tuple[str | None, str | None]] = []


@message("order:create")
async def create(request: Order, sender: MessageSender) -> Result[None]:
    if request.status == "ok":
        return await sender.send("order:created", request)
    return Result.failure(request.status, *(Error("card 4111", *error) for error in request.errors))


@message("order:create", "v2")
async def broken(request: Order) -> Result[None]:
    raise ValueError("card 4111")


def orders(mesh, out=None, more=lambda app: None):
    def configure(app):
        app.use(mesh).add_handlers(create, broken).declare_event("order:created", Order)
        more(app.route_outbound("order:created", to=out or canned()))

    return configure


def running(*arguments, services=None, **options):
    return build(
        orders(*arguments, **options), {"benzene:service": {"name": "orders", "version": "1.4"}}, services
    )


async def first_report(collector):
    """Issues are reported once at the start, which would split the counts that follow."""
    await wait_until_async(lambda: collector.reports["issues"])


async def test_it_registers_the_served_document_and_beats_with_its_hash_and_health():
    collector = Collector()
    mesh = collector.mesh(instance_id="one", heartbeat_interval=0.01)
    async with running(mesh, more=lambda app: app.add_health_check("db", lambda: False)) as host:
        await wait_until_async(lambda: len(collector.reports["heartbeat"]) > 2)
        document = json.loads((await host.envelope({"topic": "benzene:spec"}))["body"])
    assert collector.reports["register"] == [document]
    beat = collector.reports["heartbeat"][0]
    assert datetime.fromisoformat(beat.pop("sentAt")).tzinfo == UTC
    assert beat == {
        "service": "orders",
        "serviceVersion": "1.4",
        "instanceId": "one",
        "registrationHash": document["registrationHash"],
        "health": {"isHealthy": False, "healthChecks": {"db": {"status": "failed", "type": "db"}}},
    }
    assert collector.reports["issues"] == [{"service": "orders", "issues": []}]


@pytest.mark.parametrize("traced", [False, True])
async def test_sends_name_the_events_span(traced):
    collector, out, otel = Collector(), canned(), Recorded()
    async with running(collector.mesh(), out, services=otel.register if traced else None) as host:
        await host.invoke("order:create", {}, {"traceparent": PARENT, "tracestate": "a=1, b=2"})
        await host.invoke("order:create", {}, {"traceparent": "junk", "tracestate": "a=1"})
    joined, fresh = collector.events
    assert joined["traceId"] == TRACE_ID != fresh["traceId"]
    assert [send.headers for send in out.sends] == [
        {"traceparent": f"00-{TRACE_ID}-{joined['spanId']}-01", "tracestate": "a=1, b=2"},
        {"traceparent": f"00-{fresh['traceId']}-{fresh['spanId']}-01"},
    ]
    invoked = [f"{span.context.span_id:016x}" for span in otel.spans if span.name == "order:create"]
    assert invoked == ([joined["spanId"], fresh["spanId"]] if traced else [])


async def test_issues_are_counted_by_signature_without_text_or_data():
    collector = Collector()
    async with running(collector.mesh()) as host:
        await first_report(collector)
        errors = [["/orderId", "required"], [None, "rule"], [None, None], ["/counts/alice", "low"]]
        for given in (errors, errors[:1], errors[:1], errors[:1]):
            await host.invoke("order:create", {"status": "validation-error", "errors": given})
        await host.invoke("order:create", {}, {"benzene-version": "v2"})
        await host.invoke("order:create", b"{")
        await host.invoke("nowhere")
        for status in ("not-found", "timeout", "unexpected-error", "conflict"):
            await host.invoke("order:create", {"status": status})
    invalid, raised, *others = collector.issues
    assert (invalid["fingerprint"], invalid["count"]) == ("26fc1f2e2e46096452d6b684bcb58fcd", 4)
    assert invalid["exemplarTraceIds"] == [event["traceId"] for event in collector.events[1:4]]
    assert invalid["errors"] == [
        {"field": "/orderId", "code": "required", "count": 4},
        {"code": "low", "count": 1},
        {"code": "rule", "count": 1},
    ]
    assert (raised["fingerprint"], raised["version"]) == ("ee7b0e88870fda750b57b66e8f702bf0", "v2")
    assert (collector.events[4]["exceptionType"], collector.events[4]["topicVersion"]) == ("ValueError", "v2")
    assert [(issue["classification"], issue.get("resolutionHint")) for issue in others] == [
        ("validation", "deserialization"),
        ("config-wiring", "no-handler"),
        ("config-wiring", None),
        ("dependency", None),
        ("exception", None),
        ("unclassified", None),
    ]
    assert "card" not in json.dumps(collector.reports) and "alice" not in json.dumps(collector.reports)


async def test_counts_are_deltas_and_no_result_is_an_empty_status():
    async def swallow(context, next): ...

    collector = Collector()
    async with running(collector.mesh(flush_timeout=60), more=lambda app: app.use(swallow)) as host:
        for times in (2, 1):
            for _ in range(times):
                await host.invoke("order:create", {})
            await host.flush()
    assert [(i["status"], i["classification"], i["count"]) for i in collector.issues] == [
        ("", "config-wiring", 2),
        ("", "config-wiring", 1),
    ]
    assert [event["status"] for event in collector.events] == [""] * 3


async def test_a_version_selector_that_raises_is_reported_as_an_issue():
    class Broken(VersionSelector):
        def select(self, topic_id, version, available):
            raise LookupError

    collector = Collector()
    async with running(collector.mesh(), services=lambda s: s.add_singleton(VersionSelector, Broken)) as host:
        await first_report(collector)
        await host.invoke("order:create", {})
    assert [(i["topic"], i["exceptionType"]) for i in collector.issues] == [("order:create", "LookupError")]


async def test_made_up_topics_neither_crowd_out_real_issues_nor_spoil_a_batch():
    collector = Collector()
    async with running(collector.mesh(max_issues=8)) as host:
        await first_report(collector)
        for n in range(50):
            await host.invoke(f"{n}\ud800" + "x" * 10_000)
        for n in range(50):
            await host.invoke("order:create", {"status": f"mine-{n}"})
    assert [issue["topic"] == "order:create" for issue in collector.issues] == [False] * 2 + [True] * 6
    assert len(collector.events) == 100 and max(len(event["topic"]) for event in collector.events) == 200


async def test_a_silent_collector_costs_events_and_never_traffic():
    collector = Collector()
    collector.mode["answer"] = silence
    async with running(collector.mesh(max_events=10, batch_size=5, stop_timeout=0.1)) as host:
        for _ in range(100):
            assert (await host.invoke("order:create", {})).status == "accepted"
            await asyncio.sleep(0)
        await host.flush()
        (dropped,) = (
            each.read()
            for each in host.services.instances(Gauge)
            if each.name == "benzene.mesh.events.dropped"
        )
        assert len(collector.reports["traces"]) == 1 and len(collector.events) + dropped == 90
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_it_registers_again_when_the_collector_is_back_and_logs_the_outage_once(capsys):
    async def refuse(feed):
        raise OSError

    collector = Collector()
    async with running(collector.mesh(heartbeat_interval=0.01)) as host:
        await wait_until_async(lambda: collector.reports["heartbeat"])
        collector.mode["answer"] = refuse
        await wait_until_async(lambda: len(collector.reports["register"]) > 3)
        collector.mode["answer"], before = None, len(collector.reports["register"])
        await wait_until_async(lambda: len(collector.reports["register"]) > before)
        assert host.crashes == []
    assert capsys.readouterr().err.count("does not reach") == 2  # The heartbeat and the registration.


async def test_a_dead_collector_does_not_fail_start_up():
    async with running(Mesh(collector_url=dead_url())) as host:
        assert (await host.invoke("order:create", {})).status == "accepted"


async def test_the_collector_gets_no_credentials_of_the_application_s_session():
    async with scripted({}) as collector, session_for_one_api() as (session, traced):
        mesh = Mesh(collector_url=collector.url)
        async with build(orders(mesh), None, lambda s: s.add_instance(type(session), session)):
            await wait_until_async(lambda: traced)
    assert "secret" not in repr([request.headers for request in collector.requests])


async def test_a_test_host_propagates_but_reports_nothing():
    async with TestHost(startup(orders(Mesh(), EnvelopeSender()))) as host:
        await host.invoke("order:create", {})
    assert [(sent.topic, list(sent.headers)) for sent in host.sent] == [("order:created", ["traceparent"])]


def test_the_collector_must_be_named():
    assert "BENZENE__MESH__COLLECTOR_URL" in startup_error(orders(Mesh()))


async def test_upstreams_collector_understands_all_four_feeds():
    async def has_beaten(send):
        return ((await send("benzene:mesh:query:service", {"service": "orders"})).payload or {}).get(
            "instances"
        )

    with upstream("collector") as url:
        mesh = Mesh(collector_url=url, timeout=60, stop_timeout=60)
        async with running(mesh) as host, sending(EnvelopeSender(url=url)) as send:
            await wait_until_async(lambda: has_beaten(send))
            await host.invoke("order:create", {})
            await host.invoke(
                "order:create", {"status": "validation-error", "errors": [["/orderId", "required"]]}
            )
        async with sending(EnvelopeSender(url=url)) as send:
            fleet = (await send("benzene:mesh:query:fleet", {})).payload
            service = (await send("benzene:mesh:query:service", {"service": "orders"})).payload
            topic = (await send("benzene:mesh:query:topic", {"topic": "order:created"})).payload
    assert [each["missingFeeds"] for each in fleet["services"]] == [[]]
    assert (service["invocations"], topic["providers"]) == (2, ["orders"])
    assert [(each["healthy"], each["hashMatches"]) for each in service["instances"]] == [(True, True)]
    assert [issue["fingerprint"] for issue in fleet["issues"]] == ["26fc1f2e2e46096452d6b684bcb58fcd"]


async def test_intervals_and_stamps_follow_the_clock_and_one_that_never_waits_starves_nothing():
    collector, clock = Collector(), InstantClock(datetime.now(UTC))
    clock.advance(100 * 366 * 86400)
    mesh = collector.mesh(heartbeat_interval=3600, register_interval=7200)
    async with running(mesh, services=lambda services: services.add_instance(Clock, clock)) as host:
        await host.invoke("order:create", {"status": "conflict"})
        await wait_until_async(lambda: collector.events and collector.issues)
        await wait_until_async(lambda: len(collector.reports["heartbeat"]) > 2)
        assert len(collector.reports["register"]) == 1
        clock.advance(7200)
        await wait_until_async(lambda: len(collector.reports["register"]) == 2)
    beat, event, issue = collector.reports["heartbeat"][0], collector.events[0], collector.issues[0]
    for stamp in (beat["sentAt"], event["startedAt"], issue["firstSeen"]):
        assert datetime.fromisoformat(stamp).year >= datetime.now(UTC).year + 100


async def test_reports_are_named_by_the_id_generator():
    class Fixed(IdGenerator):
        def new_id(self):
            return "fixed"

    class Naming(Collector):
        async def send(self, send):
            ids.add(send.message_id)
            return Result.ok()

    ids = set()
    async with running(Naming().mesh(), services=lambda services: services.add_singleton(IdGenerator, Fixed)):
        await wait_until_async(lambda: ids)
    assert ids == {"fixed"}
