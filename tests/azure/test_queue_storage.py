"""Queue Storage's worker, sender and trigger, with the real SDK on Azurite."""

import asyncio
import base64
import json
import time
from contextlib import ExitStack, aclosing, asynccontextmanager
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benzene import Context, MessageSender, Result, Topic
from benzene_hosting import HostBuilder
from benzene_hosting.azure import (
    AzureFunctions,
    BlobClaimStore,
    QueueStorageConsumer,
    QueueStorageSender,
    QueueStorageTrigger,
    function_app,
)
from benzene_hosting.claim_check import ClaimCheck
from benzene_hosting.idempotency import Idempotency, MemoryIdempotencyStore
from benzene_hosting.oneway import BatchFailed, DeadLetterRefused
from benzene_hosting.parts import DeadLetterSource
from tests.azure.support import Recorder, health, recorded, routed, timed_by, until_disconnected, until_health
from tests.clocks import InstantClock
from tests.servers import free_port, require, wait_until_async
from tests.servers.distance import distant
from tests.support import startup, startup_error

require("azure.storage.queue", "azure.functions")

from azure.core.exceptions import ResourceNotFoundError, ServiceResponseError  # noqa: E402
from azure.storage.queue.aio import QueueClient  # noqa: E402

from benzene_hosting.testing.azure import TestFunctions, queue_message  # noqa: E402

pytestmark = pytest.mark.slow


def job(number):
    return json.dumps({"topic": "job", "headers": {}, "body": json.dumps({"number": number})})


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


class Queue:
    def __init__(self, server, stack):
        self.server, self.name = server, server.create_queue()
        self.where = {"connection_string": server.connection_string, "queue": self.name}
        self.client = stack.enter_context(server.queue(self.name))
        self.poison = stack.enter_context(server.queue(f"{self.name}-poison"))

    def put(self, *texts):
        return [self.client.send_message(text).id for text in texts]

    def take(self):
        message = self.client.receive_message()
        self.client.delete_message(message)
        return message

    @property
    def count(self):
        return self.client.get_queue_properties().approximate_message_count

    @property
    def poisoned(self):
        try:
            return self.poison.peek_messages(32)
        except ResourceNotFoundError:
            return []

    def consumer(self, **options):
        quick = {"retry_delay": 0.01, "max_retry_delay": 0.02, "max_poll_interval": 0.05}
        return QueueStorageConsumer(**{**self.where, **quick, **options})

    async def send(self, *arguments, options=None, **named):
        async with routed(QueueStorageSender(**{**self.where, **(options or {})})).build() as host:
            return await (await host.get(MessageSender)).send(*arguments, **named)

    async def emptied(self):
        await wait_until_async(lambda: not self.count, what="the queue to be empty")


@pytest.fixture
def queue(azurite_queues):
    with ExitStack() as stack:
        yield Queue(azurite_queues, stack)


def catching(mount, seen):
    async def catch(context: Context, next) -> None:
        seen.append(context)
        context.result = Result.ok()

    return HostBuilder(startup(lambda app: app.use(catch).mount(mount)))


async def consumed(queue, **options):
    async with catching(queue.consumer(**options), seen := []).build("worker"):
        await queue.emptied()
    return seen


@asynccontextmanager
async def dead_letters(application, kind="worker"):
    async with (host := application.build(kind)).unstarted():
        (source,) = host.services.instances(DeadLetterSource)
        async with source.open(host) as letters:
            yield letters


def trigger(recorder, queue, config=None, **options):
    mount = AzureFunctions(QueueStorageTrigger(queue=queue.name, **{"retry_delay": 0, **options}))
    settings = {"AzureWebJobsStorage": queue.server.connection_string, **(config or {})}
    return recorder.application(mount).with_config(settings)


def function_of(application):
    return function_app(application).get_functions()[0].get_user_function()


class TestText:
    @pytest.mark.parametrize("encode", [str, in_base64])
    async def test_the_worker_reads_what_dotnet_writes(self, queue, encode):
        texts = [recorded(f"queue-storage/{name}")["messageText"] for name in ("plain", "headers", "void")]
        ids = queue.put(*map(encode, texts))
        seen = {each.message_id: each for each in await consumed(queue)}
        assert [seen[id].body.decode() for id in ids] == [json.loads(text)["body"] for text in texts]
        assert (seen[ids[1]].topic, seen[ids[1]].headers["x-tenant"]) == (
            Topic("order:created", "v2"),
            "north",
        )

    @settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.text(), st.text(), st.sampled_from(["base64", "none"]))
    def test_any_text_arrives_as_it_was_sent(self, queue, text, header, encoding):
        async def check():
            sent = await queue.send("t", {"a": text}, {"X-A": header}, options={"encoding": encoding})
            (context,) = await consumed(queue)
            assert (sent.status, json.loads(context.body)) == ("accepted", {"a": text})
            assert context.headers["x-a"] == header

        asyncio.run(check())

    @pytest.mark.parametrize(
        ("host_json", "encoding"), [("base64", "base64"), ("None", "base64"), ("none", "none")]
    )
    async def test_the_trigger_reads_what_the_sender_writes(self, queue, host_json, encoding):
        await queue.send("job", {"number": 1}, message_id="m", options={"encoding": encoding})
        text, recorder = queue.take().content, Recorder()
        config = {"AzureFunctionsJobHost:extensions:queues:messageEncoding": host_json}
        body = base64.b64decode(text, validate=True) if host_json == "base64" else text.encode()
        await function_of(trigger(recorder, queue, config))(queue_message("", body))
        assert (recorder.done, recorder.contexts[0].message_id) == ([1], "m")

    async def test_plain_text_has_nothing_that_xml_cannot_carry(self, queue):
        plain = {"encoding": "none"}
        for bare in (b"a\r\nb", b"\x01", "\uffff".encode()):
            assert (await queue.send("t", bare, options=plain | {"envelope": False})).status == "bad-request"
        await queue.send("nobody", "é\ufffe\uffff", options=plain)
        application = Recorder().application(queue.consumer(max_attempts=1))
        async with application.build("worker"):
            await queue.emptied()
        async with dead_letters(application) as letters:
            assert [json.loads(each.body) async for each in letters.peek()] == ["é\ufffe\uffff"]

    async def test_with_a_fixed_topic_only_our_own_envelope_is_opened(self, queue):
        queue.put(job(1))
        await queue.send("other", {"a": 1}, {"tenant": "north"})
        await queue.send("other", b"\xff\x00", options={"envelope": False})
        seen = await consumed(queue, fixed_topic="fixed")
        assert {each.topic.id for each in seen} == {"fixed"}
        assert {each.body: each.headers.get("tenant") for each in seen} == {
            job(1).encode(): None,
            b'{"a":1}': "north",
            b"\xff\x00": None,
        }

    async def test_without_an_encoding_a_payload_that_looks_like_base64_is_left_alone(self, queue):
        queue.put("1234", "")
        assert {each.body for each in await consumed(queue, fixed_topic="t", encoding="none")} == {
            b"1234",
            b"",
        }


class TestSending:
    async def test_a_message_never_expires_unless_told_to(self, queue):
        await queue.send("t", {})
        assert queue.take().expires_on.year == 9999
        await queue.send("t", {}, options={"time_to_live": 60})
        message = queue.take()
        assert message.expires_on - message.inserted_on == timedelta(seconds=60)

    async def test_a_delayed_message_is_not_early_and_does_not_expire_meanwhile(self, queue):
        due = time.time() + 2
        await queue.send("t", {}, delay=2, options={"time_to_live": 2})
        (message,) = await wait_until_async(lambda: queue.client.peek_messages())
        assert time.time() >= due
        assert message.expires_on - message.inserted_on == timedelta(seconds=4)
        with pytest.raises(ValueError, match="outbox"):
            await queue.send("t", {}, delay=timedelta(days=7, minutes=1))

    @pytest.mark.parametrize(("encoding", "limit"), [("base64", 48 * 1024), ("none", 64 * 1024)])
    async def test_the_limit_on_size(self, queue, encoding, limit):
        options = {"encoding": encoding, "envelope": False}
        assert (await queue.send("t", b"a" * limit, options=options)).status == "accepted"
        refused = await queue.send("t", b"a" * (limit + 1), options=options)
        assert (refused.status, "too large" in refused.detail, queue.count) == ("bad-request", True, 1)

    @pytest.mark.parametrize(
        ("body", "version", "options"),
        [
            (b"\xff", "", {}),
            (b"\xff", "", {"envelope": False, "encoding": "none"}),
            (b"{}", "2", {"envelope": False}),
        ],
    )
    async def test_what_cannot_travel_is_refused(self, queue, body, version, options):
        assert (await queue.send("t", body, version=version, options=options)).status == "bad-request"
        assert not queue.count

    async def test_a_missing_queue_or_service_is_unavailable_and_may_be_retried(self, queue):
        elsewhere = queue.server.connection_string.replace(f":{queue.server.port}", f":{free_port()}")
        for options in ({"queue": "missing"}, {"connection_string": elsewhere}):
            result = await queue.send("t", {}, options=options)
            assert (result.status, result.outcome_unknown) == ("service-unavailable", False)

    async def test_with_a_claim_check_a_body_of_any_size_arrives(self, queue, azurite):
        store = BlobClaimStore(
            connection_string=azurite.connection_string, container=azurite.create_container()
        )
        recorder, claims, sizes = Recorder(), ClaimCheck(store=store), [10_000, 10_300, 30_000, 100_000]
        application = recorder.application(queue.consumer()).with_app(
            lambda app: app.use(claims).route_outbound("*", to=QueueStorageSender(**queue.where).use(claims))
        )
        async with application.build("worker") as host:
            for size in sizes:  # Quotes are what an envelope makes longest.
                await (await host.get(MessageSender)).send("job", {"number": size, "text": '"' * size})
            await recorder.reach(sizes)


class TestWorker:
    async def test_a_long_run_is_kept_hidden_and_then_deleted_with_its_newest_receipt(self, queue):
        recorder = Recorder()
        recorder.waiting = {1}
        queue.put(job(1))
        async with recorder.worker(queue.consumer(visibility_timeout=3)):
            await asyncio.sleep(5)
            recorder.waiting = set()
            await queue.emptied()
        assert recorder.started == [1]

    async def test_a_deletion_waits_for_the_receipt_of_a_renewal_that_is_under_way(self, queue, monkeypatch):
        recorder, update = Recorder(), QueueClient.update_message
        recorder.waiting = {1}

        async def slow_reply(*arguments, **options):
            reply = await update(*arguments, **options)
            recorder.waiting = set()
            await asyncio.sleep(0.3)
            return reply

        monkeypatch.setattr(QueueClient, "update_message", slow_reply)
        queue.put(job(1))
        async with recorder.worker(queue.consumer(visibility_timeout=3)):
            await queue.emptied()
        assert recorder.started == [1]

    async def test_an_idle_worker_polls_less_and_less_often(self, queue, monkeypatch):
        polls, receive = [], QueueClient.receive_messages
        monkeypatch.setattr(
            QueueClient, "receive_messages", lambda *a, **k: polls.append(1) or receive(*a, **k)
        )
        async with Recorder().worker(queue.consumer(max_poll_interval=60)):
            await wait_until_async(lambda: polls)
            await asyncio.sleep(1.5)
        assert len(polls) <= 6

    async def test_what_a_poll_finds_during_shutdown_is_given_back(self, queue):
        recorder = Recorder()
        queue.put(job(1))
        async with distant(queue.server.port, 0.6) as port:
            far = queue.server.connection_string.replace(f":{queue.server.port}", f":{port}")
            async with recorder.worker(queue.consumer(connection_string=far)):
                await wait_until_async(lambda: not queue.client.peek_messages())
        assert [each.content for each in queue.client.peek_messages()] == [job(1)]

    async def test_a_missing_queue_fails_health_until_it_is_made(self, queue):
        async with Recorder().worker(queue.consumer(queue=f"{queue.name}-Later")) as host:
            await until_disconnected(host)
            with queue.server.queue(f"{queue.name}-later") as later:
                later.create_queue()
            await until_health(host, "ok")

    async def test_a_message_that_was_put_twice_runs_once(self, queue):
        recorder = Recorder()
        await queue.send("job", {"number": 1})
        queue.put(*[queue.take().content] * 2)
        once = Idempotency(store=MemoryIdempotencyStore())
        async with recorder.worker(queue.consumer().use(once)):
            await queue.emptied()
        assert recorder.started == [1]

    @pytest.mark.parametrize(
        ("options", "problem"),
        [
            ({"queue": "my_queue"}, "queue must be 3 to 63"),
            ({"queue": "q" * 57}, "poison_queue, by default"),
            ({"queue": "jobs", "poison_queue": "Jobs"}, "its own dead letters"),
        ],
    )
    def test_a_wrong_name_fails_start_up(self, options, problem):
        mount = QueueStorageConsumer(connection_string="AccountName=test", **options)
        assert problem in str(startup_error(lambda app: app.mount(mount), host="worker"))


class TestPoisonQueue:
    async def test_a_failing_message_goes_there_with_its_reason_and_is_replayed_with_its_id(self, queue):
        recorder = Recorder()
        recorder.failing = {1}
        (id,) = queue.put(job(1))
        application = recorder.application(queue.consumer(max_attempts=3))
        async with application.build("worker"):
            await queue.emptied()
        assert (recorder.started, queue.poisoned[0].expires_on.year) == ([1] * 3, 9999)
        async with dead_letters(application) as letters:
            (letter,) = [each async for each in letters.peek()]
            assert (letter.reason, letter.attempts, letter.message_id) == ("conflict: Not now.", 3, id)
            assert await letters.replay([letter.id]) == [letter.id]
        (context,) = await consumed(queue)
        assert (context.message_id, context.headers, context.native.expires_on.year) == (id, {}, 9999)

    @pytest.mark.parametrize(
        ("members", "options"),
        [
            ({"oneWay": True}, {}),
            ({"Headers": {"Benzene-Message-Id": ""}}, {}),
            ({"headers": {"benzene-message-id": None}}, {"fixed_topic": "job"}),
        ],
    )
    async def test_an_unusual_envelope_is_replayed_as_the_same_message(self, queue, members, options):
        (id,) = queue.put(json.dumps({"topic": "job", **members}))
        application = Recorder().application(queue.consumer(max_attempts=1, handles=["other"], **options))
        async with application.build("worker"):
            await queue.emptied()
        async with dead_letters(application) as letters:
            await letters.replay([each.id async for each in letters.peek()])
        (context,) = await consumed(queue, **options)
        assert (context.topic.id, context.message_id, context.body) == ("job", id, b"")

    async def test_text_with_no_room_for_a_reason_is_copied_exactly(self, queue):
        texts = ["not an envelope <&>", "", "/w==", job(1).ljust(100), job("a" * 65_450)]
        queue.put(*texts)
        async with Recorder().worker(queue.consumer(max_attempts=1, handles=["other"])):
            await queue.emptied()
        assert {each.content or "" for each in queue.poisoned} & set(texts) == set(texts) - {texts[3]}

    async def test_nothing_is_deleted_until_the_copy_is_safe(self, queue, monkeypatch):
        async def broken(*arguments, **options):
            raise ServiceResponseError("The connection broke.")

        recorder = Recorder()
        recorder.failing = {1}
        queue.put(job(1))
        monkeypatch.setattr(QueueClient, "send_message", broken)
        async with recorder.worker(queue.consumer(max_attempts=1)) as host:
            await wait_until_async(lambda: len(recorder.started) > 3)
            assert ((await health(host))["data"]["dead_letters"], queue.count) == ("ServiceResponseError", 1)
            monkeypatch.undo()
            await queue.emptied()
        assert len(queue.poisoned) == 1

    @pytest.mark.parametrize(("count", "options"), [(1, {}), (30, {"max_attempts": 3, "retry_delay": 0.5})])
    async def test_an_outage_and_a_restart_in_it_poison_nothing(self, queue, count, options):
        runs, done = [], []

        async def handle(request: dict) -> None:
            runs.append(request)
            if is_down:
                raise ConnectionError("The database is down.")
            done.append(request["number"])

        queue.put(*map(job, range(count)))
        mount = queue.consumer(**options)
        application = HostBuilder(startup(lambda app: app.add_handler(handle, topic="job").mount(mount)))
        for is_down in (True, True, False):
            async with application.build("worker"):
                await (wait_until_async(lambda: len(runs) > 60) if is_down else queue.emptied())
            runs.clear()
        assert (sorted(done), queue.poisoned) == (list(range(count)), [])

    async def test_a_message_that_kills_each_worker_is_given_up_unrun(self, queue):
        recorder = Recorder()
        queue.put(job(1))
        for _ in range(4):
            queue.client.update_message(queue.client.receive_message(), visibility_timeout=0)
        async with recorder.worker(queue.consumer(max_attempts=2)):
            await queue.emptied()
        assert (recorder.started, len(queue.poisoned)) == ([], 1)

    async def test_letters_past_the_first_page_are_listed_replayed_and_dropped(self, queue):
        async with dead_letters(Recorder().application(queue.consumer())) as letters:
            assert ([each async for each in letters.peek()], await letters.drop(["a"])) == ([], [])
            queue.poison.create_queue()
            ids = [queue.poison.send_message(in_base64(job(number))).id for number in range(70)]
            async with aclosing(letters.peek()) as partly:
                assert (await anext(partly)).reason == "unknown"
            listed = [each async for each in letters.peek()]
            assert sorted(each.id for each in listed) == sorted(ids)
            assert listed == sorted(listed, key=lambda each: each.failed_at)
            assert await letters.replay([ids[69], "unknown"]) == [ids[69]]
            assert set(await letters.drop(ids[1:40])) == set(ids[1:40])
            assert {each.id async for each in letters.peek()} == {ids[0], *ids[40:69]}
            assert [each.body for each in await consumed(queue)] == [b'{"number": 69}']
            queue.client.delete_queue()
            with pytest.raises(DeadLetterRefused, match="QueueNotFound"):
                await letters.replay(ids)
            assert len(queue.poisoned) == 30


class TestTrigger:
    @pytest.mark.parametrize(
        ("config", "options", "last"),
        [
            ({}, {}, 5),
            ({"AzureFunctionsJobHost:extensions:queues:maxDequeueCount": "8"}, {}, 8),
            ({}, {"dead_letter_on": ["conflict"]}, 1),
        ],
    )
    async def test_it_makes_the_last_failure_a_dead_letter_that_never_expires(
        self, queue, config, options, last
    ):
        recorder = Recorder()
        recorder.failing = {1}
        function = function_of(application := trigger(recorder, queue, config, **options))
        for count in range(1, last):
            with pytest.raises(BatchFailed):
                await function(queue_message("job", {"number": 1}, dequeue_count=count))
        await function(queue_message("job", {"number": 1}, dequeue_count=last, message_id="m"))
        (copy,) = queue.poisoned
        assert (json.loads(base64.b64decode(copy.content))["topic"], copy.expires_on.year) == ("job", 9999)
        async with dead_letters(application, "functions") as letters:
            (letter,) = [each async for each in letters.peek()]
        assert (letter.reason, letter.attempts, letter.message_id) == ("conflict: Not now.", last, "m")

    async def test_it_leaves_the_move_to_the_platform_if_it_cannot_make_it(self, queue):
        wrong = queue.server.connection_string.replace("AccountKey=", "AccountKey=AAAA")
        with pytest.raises(BatchFailed):
            await function_of(trigger(Recorder(), queue, {"AzureWebJobsStorage": wrong}))(
                queue_message("unmatched", dequeue_count=5)
            )

    async def test_a_test_host_moves_nothing(self, queue):
        async with TestFunctions(trigger(Recorder(), queue, dead_letter_on=["not-found"])) as host:
            with pytest.raises(BatchFailed):
                await host.trigger("queue_storage_trigger", queue_message("unmatched", dequeue_count=5))
        assert not queue.poisoned

    def test_dead_letter_on_needs_the_connection(self):
        mount = AzureFunctions(
            QueueStorageTrigger(queue="jobs", connection="Absent", dead_letter_on=["conflict"])
        )
        assert "the setting Absent" in str(startup_error(lambda app: app.mount(mount), host="functions"))

    async def test_it_waits_before_it_fails(self):
        clock, mount = InstantClock(), AzureFunctions(QueueStorageTrigger(queue="jobs"))
        function = function_of(Recorder().application(mount, timed_by(clock)))
        with pytest.raises(BatchFailed):
            await function(queue_message("unmatched", dequeue_count=3))
        assert clock.sleeps == [21]
