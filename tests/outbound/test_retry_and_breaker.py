import asyncio
import time
from typing import Annotated

import pytest
from pydantic import AfterValidator

from benzene import Clock, Context, MessageSender, Result
from benzene_hosting import Backoff
from benzene_hosting.http import HttpSender
from benzene_hosting.sending import CircuitBreaker, SendRetry
from tests.clocks import InstantClock
from tests.outbound.support import build, canned, hang_up, scripted, sending, silence
from tests.servers import wait_until_async

DOWN, OK = Result.service_unavailable(), Result.ok()


@pytest.fixture
def waits(monkeypatch):
    """The back-offs that were asked for, none of which is waited out."""
    asked, sleep = [], asyncio.sleep

    async def note(seconds):
        asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked


@pytest.mark.parametrize(
    ("status", "idempotent", "attempts"),
    [
        ("service-unavailable", False, 4),
        ("too-many-requests", False, 4),
        ("timeout", False, 1),
        ("timeout", True, 4),
        ("unexpected-error", True, 1),
        ("conflict", True, 1),
        ("sold-out", True, 1),
    ],
)
async def test_only_what_is_safe_is_retried(status, idempotent, attempts):
    to = canned(Result.failure(status))
    async with sending(to, middleware=[SendRetry(delay=0)], idempotent=idempotent) as send:
        assert (await send("a")).status == status
    assert len(to.sends) == attempts and len({each.id for each in to.sends}) == 1


async def test_waits_double_with_jitter_up_to_the_limit(waits):
    async with sending(canned(DOWN), middleware=[SendRetry(attempts=5, delay=1, max_delay=4)]) as send:
        await send("a")
    assert all(full / 2 <= wait < full for wait, full in zip(waits, [1, 2, 4, 4], strict=True))


async def test_no_wait_outlasts_the_deadline(waits):
    async with sending(canned(DOWN, OK), middleware=[SendRetry(delay=50, max_delay=50)]) as send:
        assert (await send("a", timeout=20), waits) == (DOWN, [])


@pytest.mark.parametrize(
    ("header", "status", "least"),
    [
        ("2", "ok", 2),
        ("Sun, 06 Nov 1994 08:49:37 GMT", "ok", 0),
        ("soon", "ok", 0),
        ("60", "too-many-requests", None),
    ],
)
async def test_retry_after_is_obeyed(header, status, least, waits):
    async with (
        scripted({"status": 429, "headers": {"retry-after": header}}, {"status": 200}) as peer,
        sending(HttpSender(url=peer.url), middleware=[SendRetry(delay=0)]) as send,
    ):
        assert (await send("a")).status == status
        assert waits == ([] if least is None else [least])
    assert len({request.headers["idempotency-key"] for request in peer.requests}) == 1


@pytest.mark.parametrize(
    ("idempotent", "status", "requests"), [(False, "service-unavailable", 1), (True, "ok", 2)]
)
async def test_a_request_that_may_have_been_acted_on_is_repeated_only_if_idempotent(
    idempotent, status, requests
):
    async with (
        scripted(hang_up, {"status": 200}) as peer,
        sending(HttpSender(url=peer.url), middleware=[SendRetry(delay=0)], idempotent=idempotent) as send,
    ):
        assert ((await send("a")).status, len(peer.requests)) == (status, requests)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [({"status": 502}, 1), ({"status": 502, "body": b'{"benzeneStatus": "service-unavailable"}'}, 2)],
)
async def test_a_bad_gateway_leaves_the_outcome_unknown(reply, requests):
    async with (
        scripted(reply, {"status": 200}) as peer,
        sending(HttpSender(url=peer.url), middleware=[SendRetry(delay=0)]) as send,
    ):
        await send("a")
    assert len(peer.requests) == requests


async def test_a_fault_in_reading_the_reply_does_not_repeat_the_request():
    def broken(value):
        raise KeyError

    async with (
        scripted({"body": b"1", "content_type": "application/json"}) as peer,
        sending(HttpSender(url=peer.url), middleware=[SendRetry(delay=0)]) as send,
    ):
        result = await send("a", response_type=Annotated[int, AfterValidator(broken)])
    assert (result.is_successful, len(peer.requests)) == (False, 1)


async def test_a_callers_short_deadline_does_not_open_the_circuit():
    to = canned(silence)

    async def relay(request: None, context: Context, sender: MessageSender) -> Result[None]:
        context.deadline = time.monotonic() + 0.2
        return await sender.send("a")

    def configure(app):
        app.add_handler(relay, "relay").route_outbound("a", to=to, middleware=[CircuitBreaker(failures=1)])

    async with build(configure) as host:
        assert (await host.invoke("relay")).status == "timeout"
        send = (await host.get(MessageSender)).send
        assert (await send("a", timeout=0.2)).status == "timeout"  # The program's own limit does count.
        assert "circuit is open" in (await send("a")).detail


async def test_a_silent_peer_leaves_time_for_another_attempt():
    retry = SendRetry(delay=0, attempt_timeout=0.2)
    async with sending(canned(silence, OK), middleware=[retry], idempotent=True) as send:
        assert await send("a") == OK


async def test_each_route_has_a_circuit_that_only_failures_in_a_row_open():
    failing, other = canned(DOWN, Result.not_found(), DOWN, Result.timeout(), OK), canned(OK, name="other")

    def configure(app):
        app.use_outbound(CircuitBreaker(failures=2)).route_outbound("a", to=failing).route_outbound(
            "b", to=other
        )

    async with build(configure) as host:
        send = (await host.get(MessageSender)).send
        for _ in range(3):
            assert (await send("b", timeout=0)).status == "timeout"
        results = [await send("a") for _ in range(5)]
        assert "circuit is open" in results[4].detail and len(failing.sends) == 4
        assert await send("b") == OK


async def test_one_trial_at_a_time_and_its_success_closes_the_circuit(capsys):
    to = canned(DOWN, silence, DOWN, OK, DOWN)
    async with sending(to, middleware=[CircuitBreaker(failures=1, reset_after=0)]) as send:
        await send("a")
        trial = asyncio.create_task(send("a"))
        await wait_until_async(lambda: len(to.sends) == 2)
        assert "circuit is open" in (await send("a")).detail
        trial.cancel()
        await asyncio.wait([trial])
        assert [await send("a"), await send("a")] == [DOWN, OK]
    assert capsys.readouterr().err.count("A circuit has closed") == 1


async def test_retries_stop_at_an_open_circuit(waits):
    to = canned(DOWN)
    async with sending(to, middleware=[SendRetry(attempts=9), CircuitBreaker(failures=2)]) as send:
        assert "circuit is open" in (await send("a")).detail
    assert (len(to.sends), len(waits)) == (2, 2)


async def test_retries_wait_on_the_clock_for_what_the_back_off_says():
    class Linear(Backoff):
        def delay(self, attempt, first, longest):
            return attempt * first + longest

    def configure(app):
        app.route_outbound("a", to=canned(DOWN), middleware=[SendRetry(delay=100)], timeout=3600)
        app.services.add_singleton(Backoff, Linear)
        app.services.add_instance(Clock, clock)

    clock = InstantClock()
    async with build(configure) as host:
        assert await (await host.get(MessageSender)).send("a") == DOWN
    assert clock.sleeps == [105, 205, 305]


async def test_a_circuit_stays_open_by_the_clock():
    def configure(app):
        app.route_outbound("a", to=canned(DOWN, OK), middleware=[CircuitBreaker(failures=1, reset_after=900)])
        app.services.add_instance(Clock, clock)

    clock = InstantClock()
    async with build(configure) as host:
        send = (await host.get(MessageSender)).send
        await send("a")
        assert "circuit is open" in (await send("a")).detail
        clock.advance(900)
        assert await send("a") == OK
