"""Event Grid's sender, with the real SDK on a stand-in endpoint, and its trigger; and the Blob trigger."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benzene import Context, MessageSender, Result, Topic
from benzene_hosting import HostBuilder
from benzene_hosting.azure import (
    AzureFunctions,
    BlobTrigger,
    EventGridSender,
    EventGridTrigger,
    TokenCredential,
)
from benzene_hosting.idempotency import Idempotency, MemoryIdempotencyStore
from benzene_hosting.oneway import BatchFailed
from tests.azure.support import Credential, Recorder, recorded, routed
from tests.servers import HOST, require
from tests.support import startup, startup_error

require("azure.eventgrid", "azure.functions", "aiohttp")

from aiohttp import test_utils, web  # noqa: E402
from azure.core.messaging import CloudEvent  # noqa: E402
from azure.eventgrid import EventGridEvent  # noqa: E402
from azure.functions.eventgrid import EventGridEventInConverter  # noqa: E402
from azure.functions.meta import Datum  # noqa: E402

from benzene_hosting.testing.azure import TestFunctions, blob, event_grid_event  # noqa: E402

SCHEMAS = ["cloudevents", "eventgrid"]


@asynccontextmanager
async def topic(*codes, **options):
    """A sender to an endpoint that answers with these codes, and then with 200. `None` drops the connection."""
    seen, answers = SimpleNamespace(requests=[], bodies=[]), list(codes)

    async def publish(request):
        seen.requests.append(request)
        seen.bodies.append(await request.read())
        if (code := answers.pop(0) if answers else 200) is None:
            request.transport.abort()
        return web.Response(status=code or 500)

    app = web.Application(client_max_size=2**21)
    app.router.add_post("/api/events", publish)
    async with test_utils.TestServer(app, host=HOST) as server:
        sender = EventGridSender(address=str(server.make_url("/api/events")), access_key="dummy", **options)
        async with routed(sender).build() as host:
            seen.send = (await host.get(MessageSender)).send
            yield seen


async def delivered(body):
    """The context of the one event in a request's body, once the Functions worker has parsed it."""
    seen = []

    async def catch(context: Context, next) -> None:
        seen.append(context)
        context.result = Result.ok()

    (event,) = json.loads(body)
    async with TestFunctions(
        startup(lambda app: app.use(catch).mount(AzureFunctions(EventGridTrigger())))
    ) as host:
        parsed = EventGridEventInConverter.decode(Datum(json.dumps(event), "json"), trigger_metadata={})
        await host.trigger("event_grid_trigger", parsed)
    return seen[0]


NAMES = st.from_regex(r"[a-z0-9_-]{1,25}", fullmatch=True) | st.sampled_from(["id", "type", "data", "self"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.slow
@pytest.mark.parametrize("schema", SCHEMAS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(VALUES, st.dictionaries(NAMES, st.text(), max_size=4))
def test_any_payload_and_headers_reach_the_trigger(schema, value, headers):
    async def check():
        async with topic(schema=schema) as grid:
            assert (
                await grid.send("a:b", {"v": value}, headers, version="2", message_id="m")
            ).status == "accepted"
        context = await delivered(grid.bodies[0])
        assert (context.topic, context.message_id) == (Topic("a:b", "2"), "m")
        assert json.loads(context.body) == {"v": value}
        assert headers.items() <= context.headers.items()
        (event,) = json.loads(grid.bodies[0])
        if schema == "cloudevents":
            assert CloudEvent.from_dict(event).type == "a:b"
            assert all(re.fullmatch("[a-z0-9]{1,20}", name) for name in event)
        else:
            assert EventGridEvent.from_dict(event).event_type == "a:b"

    asyncio.run(check())


@pytest.mark.parametrize(
    ("name", "schema"), [("event-grid/plain", "cloudevents"), ("event-grid-schema/headers", "eventgrid")]
)
async def test_dotnets_events_are_read_and_ours_have_their_shape(name, schema):
    dotnet = recorded(name)
    (theirs,), context = json.loads(dotnet["body"]), await delivered(dotnet["body"])
    assert (context.topic.id, context.message_id) == ("order:created", theirs["id"])
    assert (json.loads(context.body), context.headers["id"]) == (theirs["data"], theirs["id"])
    async with topic(schema=schema, source="/shop" * (schema == "cloudevents")) as grid:
        await grid.send("order:created", theirs["data"])
    (request,), (ours,) = grid.requests, json.loads(grid.bodies[0])
    assert (request.path_qs, request.headers["aeg-sas-key"]) == (dotnet["path"], "dummy")
    assert request.content_type == dotnet["contentType"].partition(";")[0]
    ours["data"].pop("benzene-headers", None)
    assert ours.keys() >= theirs.keys()
    assert {name for name in theirs if ours[name] != theirs[name]} in ({"id", "time"}, {"id", "eventTime"})


@pytest.mark.parametrize("schema", SCHEMAS)
async def test_a_number_that_a_double_would_round_arrives_whole(schema):
    body = b'{"exact":12345678901234567890.12345678}'
    async with topic(schema=schema) as grid:
        await grid.send("t", body)
        await grid.send("t", b'{"double":0.30000000000000004}', {"benzene-exact-data": "{}"})
    (event,) = json.loads(grid.bodies[0], parse_float=Decimal)
    assert event["data"]["exact"] == Decimal("12345678901234567890.12345678")
    assert (await delivered(grid.bodies[0])).body == body
    assert b"benzene-exact-data" not in grid.bodies[1]


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("number", [b"92E-382", b"1e+400", b"9007199254740993e0", b"4e99999999999999999999"])
async def test_a_number_with_an_exponent_arrives_whole(schema, number):
    async with topic(schema=schema) as grid:
        await grid.send("t", body := b'{"a":%b}' % number)
    assert (await delivered(grid.bodies[0])).body == body


async def test_binary_data_that_is_not_base64_fails_the_event():
    event = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
    assert (await delivered(json.dumps([{**event, "data_base64": "aGVs\r\nbG8h"}]))).body == b"hello!"
    with pytest.raises(BatchFailed):
        await delivered(json.dumps([{**event, "data_base64": "aGVs_-_-bG8h"}]))


@pytest.mark.parametrize("body", [b"\xff\x00", b"<a/>", b"NaN", b'"text"', b"[1]", b"0", b"null"])
async def test_a_cloud_event_carries_any_body_and_the_other_schema_only_objects(body):
    async with topic() as grid:
        await grid.send("t", body)
    assert (await delivered(grid.bodies[0])).body == body
    async with topic(schema="eventgrid") as grid:
        assert ((await grid.send("t", body)).status, grid.requests) == ("bad-request", [])


async def test_text_and_attributes_from_another_publisher():
    event = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "subject": "x", "tenant": 7}
    context = await delivered(json.dumps([{**event, "datacontenttype": "text/plain", "data": "é"}]))
    assert context.body == "é".encode()
    assert context.headers.items() >= {"tenant": "7", "id": "1", "source": "/s", "subject": "x"}.items()
    assert (await delivered(json.dumps([event]))).body == b"{}"


async def test_what_cannot_be_carried_is_refused_unsent():
    async with topic() as grid:
        assert (await grid.send("t", {"a": "a" * 2**20})).status == "bad-request"
        assert (await grid.send("t", {}, {"a": "\ud800"})).status == "bad-request"
        assert not grid.requests
        assert (await grid.send("t", {"a": "é" * 520_000})).status == "accepted"


@pytest.mark.parametrize(
    ("codes", "status", "requests"),
    [
        ([400], "bad-request", 1),
        ([413], "bad-request", 1),
        ([401], "service-unavailable", 1),
        ([404], "service-unavailable", 1),
        ([429] * 3, "too-many-requests", 1),
        ([503, 500], "accepted", 3),
        ([503] * 3, "service-unavailable", 3),
    ],
)
async def test_each_answer_of_the_service(codes, status, requests):
    async with topic(*codes) as grid:
        result = await grid.send("t", {})
    assert (result.status, result.outcome_unknown) == (status, False)
    assert grid.bodies == [grid.bodies[0]] * requests


async def test_after_a_broken_connection_the_outcome_is_unknown():
    async with topic(None, None, None) as grid:
        result = await grid.send("t", {})
    assert (result.status, result.outcome_unknown) == ("service-unavailable", True)


async def test_it_needs_a_key_or_a_credential():
    def configure(app):
        app.route_outbound("*", to=EventGridSender(address=f"https://{HOST}:9/api/events"))

    assert "ACCESS_KEY" in str(startup_error(configure))
    credential = Credential()
    async with HostBuilder(
        startup(configure, lambda it: it.add_instance(TokenCredential, credential))
    ).build() as host:
        assert (await (await host.get(MessageSender)).send("t", {})).status == "service-unavailable"
    assert credential.scopes == {"https://eventgrid.azure.net/.default"}


async def run_once_each(trigger, *events):
    recorder = Recorder()
    mount = AzureFunctions(trigger.use(Idempotency(store=MemoryIdempotencyStore())))
    async with TestFunctions(recorder.application(mount)) as host:
        for event in events:
            await host.trigger(trigger.function_name, event)
    return recorder.done


async def test_idempotency_knows_an_event_by_its_source_and_id():
    events = [event_grid_event("job", {"number": n}, event_id="1", source=f"/{n}") for n in (1, 2, 1)]
    assert await run_once_each(EventGridTrigger(), *events) == [1, 2]


async def test_idempotency_knows_a_blob_by_its_address_and_etag():
    blobs = [blob("jobs/a", {"number": n}, etag=f"0x{n}") for n in (1, 2, 1)]
    assert await run_once_each(BlobTrigger(path="jobs", topic="job"), *blobs) == [1, 2]


@pytest.mark.parametrize("content", [b"\xff\xd8 not JSON", b""])
async def test_a_blobs_bytes_reach_a_handler_and_its_metadata_names_no_version(content):
    seen = []

    async def uploaded(request: bytes, context: Context) -> None:
        seen.append((request, context.topic, context.headers["blob-name"]))

    mount = AzureFunctions(BlobTrigger(path="photos/{name}", topic="uploaded"))
    async with TestFunctions(
        startup(lambda app: app.add_handler(uploaded, topic="uploaded").mount(mount))
    ) as host:
        await host.trigger("blob_trigger", blob("photos/2027/a b.jpg", content, {"benzene-version": "9"}))
    assert seen == [(content, Topic("uploaded"), "2027/a b.jpg")]
