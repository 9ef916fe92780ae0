import asyncio
import json
import threading
import time
import weakref

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from benzene import Result
from benzene_hosting import HostBuilder
from benzene_hosting.parts import Gauge
from tests.kafka.support import PROTOCOLS, QUICK, Stream, Worker
from tests.servers import wait_until_async
from tests.servers.kafka import Kafka
from tests.servers.process import unique
from tests.support import log_lines, startup

pytestmark = pytest.mark.slow


@pytest.fixture
def stream(kafka):
    return Stream(kafka, partitions=2)


async def test_a_new_group_starts_at_the_earliest_and_commits_as_it_goes(stream):
    stream.put("a", "b", "c")
    async with Worker(stream.consumer(commit_interval=0.05)) as worker:
        await stream.commits([3, 0])
    assert worker.started == ["a", "b", "c"]
    context = worker.contexts[1]
    assert (context.message_id, context.native.offset()) == (f"{stream.topic}[0]@1", 1)


async def test_the_admin_client_is_destroyed_off_the_event_loop(stream, monkeypatch):
    destroyed_on, init = [], AdminClient.__init__

    def watched(admin, *arguments):
        init(admin, *arguments)
        weakref.finalize(admin, lambda: destroyed_on.append(threading.current_thread()))

    monkeypatch.setattr(AdminClient, "__init__", watched)
    stream.put("a")
    async with Worker(stream.consumer()) as worker:
        await worker.finishes("a")
        await worker.host.mounts[0].lag()
    assert [thread.name for thread in destroyed_on] == ["benzene-kafka-consumer"]


async def test_a_failure_blocks_only_its_partition_and_is_never_buried(stream):
    stream.put("a", "bad", "c")
    worker = Worker(stream.consumer(commit_interval=0.05))
    worker.failing.add("bad")
    async with worker:
        report = await worker.becomes("warning")
        stream.put("x", "y", partition=1)
        await stream.commits([1, 2])
        assert "c" not in worker.started
        assert report["data"]["blocked"] == [f"{stream.topic}[0]"]
        assert [each.read() for each in worker.host.services.instances(Gauge) if "blocked" in each.name] == [
            1
        ]
        worker.failing.clear()
        await stream.commits([3, 2])
        await worker.becomes("ok")
    assert worker.done == ["a", "x", "y", "bad", "c"]


async def test_a_long_blocked_partition_is_paused_and_resumed_without_a_gap(stream):
    stream.put(*range(6000))
    worker = Worker(stream.consumer())
    worker.failing.add(0)
    async with worker:
        await worker.becomes("warning")
        stream.put("other", partition=1)
        await worker.finishes("other")
        worker.failing.clear()
        await worker.finishes(5999)
    assert worker.done == ["other", *range(6000)]


async def test_a_group_that_starts_at_the_latest_keeps_a_first_message_that_failed(stream):
    worker = Worker(stream.consumer(client_settings={**QUICK, "auto.offset.reset": "latest"}))
    stream.put("old")
    worker.failing.add("new")
    async with worker:
        await wait_until_async(lambda: worker.started or stream.put("new"), interval=0.2)
    assert set(worker.started) == {"new"}
    assert stream.committed()[0] == worker.contexts[0].native.offset()


async def test_a_record_with_no_topic_header_routes_by_the_topic_as_it_was_written(kafka):
    name = unique("order")
    stream = Stream(kafka, name=f"{name}.create")
    stream.write([{"value": b'{"id": "a"}'}])
    async with Worker(stream.consumer(topics=[f"{name}:create"]), topic=f"{name}:create") as worker:
        await worker.finishes("a")


async def test_a_regular_expression_subscribes(stream):
    stream.put("a")
    async with Worker(stream.consumer(topics=[f"^{stream.topic[:-1]}.$"])) as worker:
        await worker.finishes("a")


async def test_a_tombstone_reaches_its_handler(stream):
    stream.write([{"key": b"gone", "value": None, "headers": {"topic": "work"}}])
    async with Worker(stream.consumer()) as worker:
        await worker.finishes(None)
    assert (worker.contexts[0].body, worker.contexts[0].native.key()) == (None, b"gone")
    assert stream.lag() == 0


async def test_header_values_that_are_null_repeated_or_not_utf8(stream):
    headers = [("Topic", b"work"), ("null", None), ("raw", b"a\xffb"), ("twice", b"1"), ("twice", b"2")]
    stream.write([{"value": b'{"id": "a"}', "headers": headers}])
    async with Worker(stream.consumer()) as worker:
        await worker.finishes("a")
    assert worker.contexts[0].headers == {"raw": "a\ufffdb", "twice": "2"}


async def test_a_header_name_that_is_not_utf8_is_left_out(kafka):
    stream = Stream(kafka)
    stream.put(*range(200))  # The interpreter's fault shows only in code that has warmed up.
    stream.write_raw(b'{"id": "odd"}', [(b"first", b"1"), (b"\xff", b"x"), (b"topic", b"work")])
    worker = Worker(stream.consumer())
    worker.failing.add("odd")
    async with worker:
        await wait_until_async(lambda: worker.started.count("odd") > 1)
    assert worker.contexts[200].headers == worker.contexts[201].headers == {"first": "1"}


async def test_skip_failed_gives_a_message_up_after_its_attempts(stream, capsys):
    stream.put("bad", "b")
    worker = Worker(stream.consumer(max_attempts=3, skip_failed=True))
    worker.failing.add("bad")
    async with worker:
        await worker.finishes("b")
    assert worker.started == ["bad", "bad", "bad", "b"]
    assert [context.delivery_count for context in worker.contexts] == [1, 2, 3, 1]
    assert stream.committed() == [2, 0]
    (line,) = (line for line in log_lines(capsys.readouterr().err) if line["level"] == "error")
    assert (line["event"], line["message_id"]) == ("A message was skipped", f"{stream.topic}[0]@0")


async def test_a_dead_letter_is_the_whole_record_and_says_where_it_came_from(kafka):
    stream, dead = Stream(kafka), Stream(kafka)
    stream.write([{"key": b"\x00k", "value": b"{broken", "headers": [("raw", b"\xff"), ("null", None)]}])
    stream.write([{"value": b'{"id": "b"}'}])
    mount = stream.consumer(max_attempts=2, dead_letter_topic=dead.topic)
    async with Worker(mount, topic=stream.topic) as worker:
        await worker.finishes("b")
    (record,) = dead.read()
    assert (record.key(), record.value(), stream.lag()) == (b"\x00k", b"{broken", 0)
    headers = dict(record.headers())
    failure = json.loads(headers.pop("x-dlt-failure"))
    assert failure.pop("reason").startswith("bad-request: The body is not valid JSON")
    place = {"topic": stream.topic, "partition": 0, "offset": 0}
    assert failure == {"format": 1, "group": stream.group, "attempts": 2, **place}
    assert headers == {
        "raw": b"\xff",
        "null": None,
        "topic": stream.topic.encode(),
        "x-dlt-reason": b"bad-request",
        "x-dlt-original-topic": stream.topic.encode(),
        "x-dlt-original-group": stream.group.encode(),
        "x-dlt-original-partition": b"0",
        "x-dlt-original-offset": b"0",
    }


async def test_a_message_stays_until_its_dead_letter_is_confirmed():
    with Kafka() as kafka:
        stream, dead = Stream(kafka), Stream(kafka)
        stream.put("a", "bad", "c")
        kafka.fail_next("Produce", *[KafkaError.MSG_SIZE_TOO_LARGE] * 1000)
        worker = Worker(stream.consumer(max_attempts=1, dead_letter_topic=dead.topic))
        worker.failing.add("bad")
        async with worker:
            await wait_until_async(lambda: worker.started.count("bad") > 2)
        assert (worker.done, stream.committed(), dead.ends()) == (["a"], [1], [0])


async def test_a_refused_commit_is_logged_and_made_good_by_a_later_one(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        async with Worker(stream.consumer(commit_interval=0.05)) as worker:
            await stream.commits([1])
            kafka.fail_next("OffsetCommit", *[KafkaError.REBALANCE_IN_PROGRESS] * 2)
            stream.put("b")
            await stream.commits([2])
            await worker.becomes("ok")
        assert worker.started == ["a", "b"]
    assert "A commit was refused" in capsys.readouterr().err


async def test_a_client_that_has_lost_its_coordinator_for_good_is_replaced(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        async with Worker(
            stream.consumer(client_settings=PROTOCOLS["cooperative"], commit_interval=0.05)
        ) as worker:
            await stream.commits([1])
            kafka.fail_next("FindCoordinator", *[KafkaError.COORDINATOR_NOT_AVAILABLE] * 1000)
            kafka.fail_next("Heartbeat", KafkaError.NOT_COORDINATOR)
            await wait_until_async(lambda: "a new client joins" in capsys.readouterr().err, interval=0.2)
            kafka.stop_failing("FindCoordinator")
            stream.put("b")
            await stream.commits([2])
            await worker.becomes("ok")
    assert worker.started == ["a", "b"]


async def test_the_last_commit_outlasts_a_rebalance():
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        async with Worker(stream.consumer(commit_interval=600)) as worker:
            await worker.finishes("a")
            kafka.fail_next("OffsetCommit", *[KafkaError.REBALANCE_IN_PROGRESS] * 4)
        assert stream.committed() == [1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_rebalance_waits_for_the_running_handler_and_drops_what_is_buffered(stream, protocol):
    for partition, name in enumerate("ab"):
        stream.put(*(f"{name}{n}" for n in range(1500)), partition=partition)
    first, second = (Worker(stream.consumer(client_settings=PROTOCOLS[protocol])) for _ in range(2))
    first.held = {"a1", "b1"}
    async with first:
        await wait_until_async(lambda: first.held <= set(first.started))
        await stream.commits([1, 1])
        async with second:
            await asyncio.sleep(1 if protocol == "eager" else 4)  # Until the first has been asked to let go.
            assert second.started == []
            first.held.clear()
            await wait_until_async(lambda: len({*first.done, *second.done}) == 3000)
    assert not any(context.cancelled for context in first.contexts)
    assert len(first.done + second.done) == 3000


@pytest.mark.parametrize("protocol", ["cooperative", "eager"])
async def test_a_new_owner_waits_for_a_hand_over_whose_commit_was_refused(protocol):
    with Kafka() as kafka:
        stream = Stream(kafka, partitions=2)
        stream.put("a")
        stream.put("b", partition=1)
        first, second = (
            Worker(stream.consumer(client_settings=PROTOCOLS[protocol], commit_interval=600))
            for _ in range(2)
        )
        async with first:
            await first.finishes("a", "b")
            # Our own commit at the revocation, and the one that librdkafka makes after it.
            kafka.fail_next("OffsetCommit", *[KafkaError.REBALANCE_IN_PROGRESS] * 2)
            async with second:
                await wait_until_async(
                    lambda: second.started or stream.put("c") or stream.put("c", partition=1), interval=0.3
                )
    assert set(second.started) == {"c"}
    assert first.started.count("a") == first.started.count("b") == 1


async def test_nothing_is_handled_until_the_group_takes_a_commit():
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("done", "a", "b")
        stream.commit(1, "")
        kafka.fail_next("OffsetCommit", *[KafkaError.REBALANCE_IN_PROGRESS] * 10)
        async with Worker(stream.consumer(commit_interval=600)) as worker:
            await worker.finishes("b")
            assert stream.commit_metadata()
    assert worker.started == ["a", "b"]


async def test_with_reset_error_a_partition_with_no_offset_stops_even_if_its_start_was_put_off(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka, partitions=2)
        stream.put("done", "a")
        stream.put("old", partition=1)
        stream.commit(1, "")
        kafka.fail_next("OffsetCommit", *[KafkaError.REBALANCE_IN_PROGRESS] * 2)
        async with Worker(stream.consumer(client_settings=QUICK | {"auto.offset.reset": "error"})) as worker:
            await worker.finishes("a")
            await wait_until_async(lambda: "_AUTO_OFFSET_RESET" in capsys.readouterr().err, 30)
        assert (worker.started, stream.committed()) == (["a"], [2, 0])


async def test_a_handler_may_outlast_the_poll_interval(stream, capsys):
    stream.put(*range(3000))
    mount = stream.consumer(client_settings={**QUICK, "max.poll.interval.ms": 3000})
    worker = Worker(mount, {"benzene:host:grace_period": 0})  # The interval is then the least there is, 5 s.
    worker.held.add(0)
    async with worker:
        await wait_until_async(lambda: worker.started)
        await asyncio.sleep(6.5)
        worker.held.clear()
        await worker.finishes(2999)
    assert worker.started == list(range(3000))
    assert "revoked" not in capsys.readouterr().err


async def test_a_blocking_handler_does_not_hold_up_other_partitions(stream):
    done = []

    def handle(request: dict) -> Result[None]:
        while request["id"] == "slow" and not done:
            time.sleep(0.01)
        done.append(request["id"])
        return Result.ok()

    def configure(app):
        app.add_handler(handle, topic="work")
        app.mount(stream.consumer())

    stream.put("slow")
    stream.put("quick", partition=1)
    async with HostBuilder(startup(configure)).build("worker"):
        await wait_until_async(lambda: len(done) == 2)
    assert done == ["quick", "slow"]


async def test_an_outage_shows_in_health_and_is_outlived(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka)
        kafka.down()
        settings = {**QUICK, "reconnect.backoff.max.ms": 200}
        async with Worker(stream.consumer(client_settings=settings)) as worker:
            assert (await worker.health())["status"] == "failed"
            kafka.up()
            await worker.becomes("ok")
            kafka.down()
            assert (await worker.becomes("failed"))["data"]["state"] == "disconnected"
            kafka.up()
            stream.put("a")
            await worker.finishes("a")
            await worker.becomes("ok")
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert any(line.get("logger") == "librdkafka" and line["facility"] == "FAIL" for line in lines)


async def test_shutdown_does_not_spend_the_grace_period_on_a_cluster_that_has_just_gone_down(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        mount = stream.consumer(commit_interval=600, client_settings={})
        async with Worker(mount, {"benzene:host:grace_period": 600}) as worker:
            await worker.finishes("a")
            kafka.down()
    assert "Kafka did not answer at shutdown" in capsys.readouterr().err


async def test_a_member_that_the_group_has_dropped_joins_again_and_repeats_nothing(capsys):
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        async with Worker(stream.consumer(commit_interval=600)) as worker:
            await worker.finishes("a")
            kafka.fail_next("Heartbeat", KafkaError.UNKNOWN_MEMBER_ID)
            await wait_until_async(lambda: "revoked" in capsys.readouterr().err)
            stream.put("b")
            await worker.finishes("b")
    assert worker.started == ["a", "b"]


async def test_a_fatal_error_opens_a_new_client(capsys):
    before = set(threading.enumerate())
    with Kafka() as kafka:
        stream = Stream(kafka)
        stream.put("a")
        kafka.fail_next("ConsumerGroupHeartbeat", KafkaError.UNRELEASED_INSTANCE_ID)
        async with Worker(stream.consumer(client_settings=PROTOCOLS["kip-848"])) as worker:
            await worker.finishes("a")
    await wait_until_async(
        lambda: all("kafka-consumer" not in each.name for each in set(threading.enumerate()) - before)
    )
    assert "The consumer lost its connection" in capsys.readouterr().err


async def test_a_group_that_may_not_be_joined_shows_in_health():
    with Kafka() as kafka:
        kafka.fail_next("JoinGroup", *[KafkaError.GROUP_AUTHORIZATION_FAILED] * 1000)
        async with Worker(Stream(kafka).consumer()) as worker:
            await wait_until_async(lambda: worker.host.mounts[0].troubles)
            report = await worker.health()
    assert report["status"] != "ok"
    assert list(report["data"]["errors"].values()) == ["GROUP_AUTHORIZATION_FAILED"]


async def test_a_missing_topic_shows_in_health(stream):
    stream.put("a")
    async with Worker(stream.consumer(topics=[stream.topic, "mistyped"])) as worker:
        await worker.finishes("a")
        report = await worker.becomes("warning")
    assert report["data"]["errors"] == {"mistyped": "UNKNOWN_TOPIC_OR_PART"}


async def test_health_shows_a_partition_whose_leader_is_gone():
    with Kafka(brokers=2) as kafka:
        stream = Stream(kafka)
        kafka.set_leader(stream.topic, 0, 2)
        kafka.set_coordinator(stream.group, 1)
        stream.put("a")
        async with Worker(stream.consumer(client_settings={"reconnect.backoff.max.ms": 200})) as worker:
            await worker.finishes("a")
            kafka.down(2)
            assert await worker.shows("unreachable") == [f"{stream.topic}[0]"]
            kafka.up(2)
            await worker.becomes("ok")


async def test_a_line_that_librdkafka_repeats_is_held_back_and_counted(capsys, monkeypatch):
    monkeypatch.setattr("benzene_hosting.kafka.clients._QUIET_TIME", 2)
    lines = []

    def counted():
        lines.extend(
            line for line in log_lines(capsys.readouterr().err) if line.get("logger") == "librdkafka"
        )
        return [line for line in lines if "repeats" in line]

    with Kafka() as kafka:
        stream = Stream(kafka)
        kafka.down()
        async with Worker(stream.consumer()):
            await wait_until_async(counted)
    assert len(lines) < 10
