import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benzene import MessageSender
from benzene_hosting import Backoff
from tests.gcp.support import App, Feed
from tests.servers import wait_until_async as until


@asynccontextmanager
async def sending(sender):
    async with App(sender=sender).builder.build("in-process") as host:
        yield (await host.get(MessageSender)).send


def published(front):
    return [[json.loads(each.data) for each in request.messages] for request in front.requests["Publish"]]


def hold_first_call(front, then=None):
    go_on = asyncio.Event()

    async def hold(request, context):
        del front.before["Publish"]
        await go_on.wait()
        if then:
            await context.abort(then, "Spoilt.")

    front.before["Publish"] = hold
    return go_on


async def test_the_wire_form(feed):
    async with sending(feed.sender()) as send:
        assert (
            await send("run", None, {"Tenant": "açme", "empty": ""}, key="k", message_id="m")
        ).is_successful
    (message,) = feed.take()
    assert (message.data, message.ordering_key) == (b"", "k")
    assert (
        dict(message.attributes).items()
        >= {"topic": "run", "tenant": "açme", "benzene-message-id": "m"}.items()
    )
    assert "empty" not in message.attributes


@pytest.mark.parametrize(
    ("body", "headers", "reason"),
    [
        (b"", {f"h{n}": "a" for n in range(100)}, "100 attributes"),
        (b"", {"n" * 257: "a"}, "does not fit"),
        (b"", {"": "a"}, "does not fit"),
        (b"", {"a": "é" * 513}, "does not fit"),
        (b"", {"Google-Id": "a"}, "reserves"),
        (b"", {"a": "\ud800"}, "UTF-8"),
        (bytes(10_000_000), {}, "too large"),
    ],
    ids=range(7),
)
async def test_what_pubsub_would_refuse_is_not_sent(feed, front, body, headers, reason):
    async with sending(feed.sender(front)) as send:
        result = await send("run", body, headers)
    assert (result.status, front.requests["Publish"]) == ("bad-request", [])
    assert reason in result.detail


async def test_a_message_at_every_limit_is_sent(feed):
    headers = {f"{n:0256}": "é" * 512 for n in range(99)}
    async with sending(feed.sender()) as send:
        assert (await send("run", b"", headers, key="k" * 2000)).is_successful
    (message,) = feed.take()
    assert (len(message.attributes), len(message.ordering_key)) == (100, 64)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.sampled_from([0, 0, 400_000])), max_size=20))
def test_batches_keep_to_the_limits_and_to_each_keys_order(pubsub, plan):
    async def run():
        async with pubsub.front() as front, sending(Feed(pubsub).sender(front)) as send:
            sends = (send("run", [n, "x" * size], key=key) for n, (key, size) in enumerate(plan))
            assert all(each.is_successful for each in await asyncio.gather(*sends))
        return [list(request.messages) for request in front.requests["Publish"]]

    calls = asyncio.run(run())
    assert all(
        len({m.ordering_key for m in call}) == 1 and sum(len(m.data) for m in call) <= 10**6 for call in calls
    )
    sent = [(m.ordering_key, json.loads(m.data)[0]) for call in calls for m in call]
    assert sorted(n for _, n in sent) == list(range(len(plan)))
    assert all(ns == sorted(ns) for ns in ([n for each, n in sent if each == key] for key in "ab"))


async def test_a_burst_takes_few_calls(feed, front):
    async with sending(feed.sender(front)) as send:
        await send("run", -1)
        await asyncio.gather(*(send("run", n) for n in range(2500)))
    assert sorted(map(len, published(front))) == [1, 500, 1000, 1000]


async def test_an_invalid_message_fails_alone(feed, front):
    front.fail("Publish", "INVALID_ARGUMENT", when=lambda request: b"1" in [m.data for m in request.messages])
    async with sending(feed.sender(front)) as send:
        await send("run", -1)
        results = await asyncio.gather(*(send("run", n) for n in range(3)))
    assert [each.status for each in results] == ["accepted", "bad-request", "accepted"]
    assert sorted(each.data for each in feed.take()) == [b"-1", b"0", b"2"]


async def test_sends_that_wait_behind_a_failure_of_their_key_fail_too(feed, front):
    import grpc

    go_on = hold_first_call(front, then=grpc.StatusCode.PERMISSION_DENIED)
    async with sending(feed.sender(front)) as send:
        first = asyncio.create_task(send("run", 1, key="k"))
        await until(lambda: published(front))
        second = asyncio.create_task(send("run", 2, key="k"))
        assert (await send("run", 3, key="other")).is_successful
        go_on.set()
        assert [(await each).status for each in (first, second)] == ["service-unavailable"] * 2
        assert (await send("run", 4, key="k")).is_successful
    assert published(front) == [[1], [3], [4]]


async def test_a_send_that_timed_out_while_waiting_is_never_published(feed, front):
    go_on = hold_first_call(front)
    async with sending(feed.sender(front)) as send:
        first = asyncio.create_task(send("run", 1, key="k"))
        await until(lambda: published(front))
        late, behind = await asyncio.gather(send("run", 2, key="k", timeout=0.2), send("run", 3, key="k"))
        assert (late.status, behind.status) == ("timeout", "service-unavailable")
        go_on.set()
        assert all(each.is_successful for each in await asyncio.gather(first, send("run", 4, key="k")))
    assert published(front) == [[1], [4]]


@pytest.mark.parametrize(
    ("code", "times", "status", "unknown"),
    [
        ("UNAVAILABLE", 2, "accepted", False),
        ("UNAVAILABLE", 3, "service-unavailable", True),
        ("RESOURCE_EXHAUSTED", 3, "too-many-requests", False),
        ("NOT_FOUND", 1, "service-unavailable", False),
    ],
)
async def test_errors_become_results(feed, front, code, times, status, unknown):
    front.fail("Publish", code, times)
    async with sending(feed.sender(front)) as send:
        result = await send("run", 1)
    assert (result.status, result.outcome_unknown) == (status, unknown)
    assert len({each.messages[0].attributes["benzene-message-id"] for each in front.requests["Publish"]}) == 1


async def test_a_failed_call_is_repeated_after_the_registered_back_off(feed, front):
    attempts = []

    class Recording(Backoff):
        def delay(self, attempt, first, longest):
            attempts.append(attempt)
            return 0

    front.fail("Publish", "UNAVAILABLE", 2)
    builder = App(sender=feed.sender(front)).builder.with_services(
        lambda it: it.add_instance(Backoff, Recording())
    )
    async with builder.build("in-process") as host:
        result = await (await host.get(MessageSender)).send("run", 1)
    assert (result.status, attempts) == ("accepted", [1, 2])
