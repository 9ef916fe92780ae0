"""Outages and messages that always fail, against delivery limits. They hold on RabbitMQ 3 and 4."""

import asyncio
import json
import re
from datetime import UTC, datetime

import pytest

from tests.rabbitmq.support import JOB, Proxy, Queue, aio_pika, consuming, jobs, never
from tests.servers import wait_until_async
from tests.servers.process import unique

QUICK = {"retry_delay": 0.005, "max_retry_delay": 0.005}


@pytest.fixture(scope="module")
def limited(rabbitmq):
    """Gives a name to a quorum queue that has RabbitMQ 4's default limit, which on 3.x takes a policy."""
    if rabbitmq.ctl("version").startswith("3."):
        rabbitmq.ctl(
            "set_policy", "limited", "^limited-", json.dumps({"delivery-limit": 20}), "--apply-to", "queues"
        )
    return lambda: Queue(rabbitmq.url, "quorum", unique("limited"))


def beside(queue, suffix):
    return Queue(queue.url, "quorum", f"{queue.name}.{suffix}")


async def exists(queue):
    try:
        await queue.state()
    except aio_pika.exceptions.ChannelNotFoundEntity:
        return False
    return True


def down_for(runs, error=ConnectionError):
    left = iter(range(runs))

    async def act(body):
        if next(left, None) is not None:
            raise error("The database is down.")
        return True

    return act


async def at_least_zero(body):
    return int(body) >= 0


@pytest.mark.parametrize("error", [ConnectionError, RuntimeError])
async def test_an_outage_uses_up_no_deliveries(limited, error):
    queue = await limited().create()
    await queue.publish(jobs(*range(12)))
    async with consuming(queue, down_for(12 * 25, error), **QUICK) as run:
        await wait_until_async(lambda: len(run.done) == 12)
    assert sorted(map(int, run.done)) == list(range(12))
    assert not await exists(beside(queue, "backup"))


@pytest.mark.parametrize("max_held", [100, 2])
async def test_an_outage_that_outlasts_the_consumer_timeout_uses_up_no_deliveries(rabbitmq, max_held):
    queue, exchange, is_up = Queue(rabbitmq.url), unique("exchange"), asyncio.Event()

    async def act(body):
        return is_up.is_set() or await down_for(1)(body)

    def renewed():
        return {each.body for each in run.seen if "benzene-routing-key" in each.headers}

    options = {
        "declare": True,
        "delivery_limit": 2,
        "exchange": exchange,
        "bindings": ["job"],
        "pause_after": 1,
    }
    async with consuming(
        queue, act, consumer_timeout=0.5, max_held=max_held, concurrency=2, **options, **QUICK
    ) as run:
        await run.reaches("connected")
        async with queue.channel() as channel:
            for number in range(6):
                await (await channel.get_exchange(exchange)).publish(aio_pika.Message(b"%d" % number), "job")
        await wait_until_async(renewed)
        await asyncio.sleep(1.5)  # Long enough for the copies to be worn out in their turn.
        is_up.set()
        await wait_until_async(lambda: len(run.done) == 6)
    assert (await queue.unsettled(), await beside(queue, "dead").ready()) == (0, 0)


async def test_a_message_that_the_queue_drops_at_its_limit_is_kept_as_a_copy(limited):
    queue = await limited().create()
    headers = {
        **JOB,
        "raw": bytearray(b"\xff"),
        "at": datetime(2020, 1, 1, tzinfo=UTC),
        "list": [1, {"a": None}],
    }
    await queue.publish([(headers, b"1")], message_id="m", user_id="guest", expiration=600)
    backup = beside(queue, "backup")
    async with consuming(queue, never, **QUICK) as run:
        await wait_until_async(lambda: len(run.seen) == 21)
    copy = await backup.get()
    assert (copy.body, copy.message_id, copy.expiration) == (b"1", "m", None)
    assert copy.headers.items() >= {**headers, "benzene-routing-key": queue.name}.items()
    assert (await queue.unsettled(), await backup.ready()) == (0, 0)


@pytest.mark.parametrize(("limit", "count", "max_held"), [(1, 1, 100), (5, 1, 100), (3, 40, 5)])
async def test_a_lower_limit_that_the_consumer_was_not_told_of_loses_nothing(
    rabbitmq, limit, count, max_held
):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=limit)
    await queue.publish(jobs(*range(count)))
    async with consuming(queue, never, max_held=max_held, **QUICK) as run:
        await wait_until_async(lambda: len(run.seen) == count * (limit + 1))
    backup = beside(queue, "backup")
    assert (await queue.unsettled(), await backup.ready()) == (0, count)
    assert sorted([int((await backup.get()).body) for _ in range(count)]) == list(range(count))


@pytest.mark.parametrize("max_held", [100, 2])
async def test_a_limit_of_0_that_the_consumer_was_not_told_of_loses_no_message_that_fails(rabbitmq, max_held):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=0)
    backup = await beside(queue, "backup").create(delivery_limit=2**31 - 1)
    await queue.publish(jobs(*range(8)))

    async def is_all_kept():
        return await backup.ready() == 8

    async with consuming(queue, never, max_held=max_held, consumer_timeout=10, **QUICK):
        await wait_until_async(is_all_kept)
    assert sorted([int((await backup.get()).body) for _ in range(8)]) == list(range(8))


async def test_a_limit_of_0_that_the_consumer_knows_loses_nothing_to_a_shutdown(rabbitmq):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=0)
    await queue.publish(jobs(0, 1, 2))  # One succeeds, one runs on, and one waits in the prefetch.

    async def act(body):
        return body == b"0" or await asyncio.Future()

    async def is_taken():
        return len(run.seen) == 2 and not await queue.ready()

    async with consuming(
        queue, act, {"benzene:host:grace_period": 0}, delivery_limit=0, concurrency=1
    ) as run:
        await wait_until_async(is_taken)
    backup = beside(queue, "backup")
    assert (await queue.unsettled(), await backup.ready()) == (0, 2)
    assert {(await backup.get()).body for _ in range(2)} == {b"1", b"2"}


async def bodies_in(queue, count):
    async with consuming(queue, backup=False) as run:
        await wait_until_async(lambda: len(set(run.done)) >= count)
    return set(map(int, run.done))


async def stop_with_three_unfinished(queue, **options):
    """Of four messages one succeeds, one fails, one runs on, and one waits in the prefetch."""

    async def act(body):
        return body == b"0" or (body != b"1" and await asyncio.Future())

    async def is_taken():
        return len(run.seen) == 3 and not await queue.ready()

    await queue.publish(jobs(0, 1, 2, 3))
    options = {"concurrency": 1, "prefetch": 4, "retry_delay": 600, "max_retry_delay": 600, **options}
    async with consuming(queue, act, {"benzene:host:grace_period": 0}, **options) as run:
        await wait_until_async(is_taken)


async def test_a_limit_of_0_that_the_consumer_was_not_told_of_loses_nothing_to_a_shutdown(rabbitmq):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=0)
    await stop_with_three_unfinished(queue)
    returned = beside(queue, "backup.returned")
    assert (await queue.unsettled(), await returned.ready()) == (0, 3)
    copies = [await returned.get() for _ in range(3)]
    assert {(copy.body, copy.expiration) for copy in copies} == {(b"1", 1800), (b"2", 1800), (b"3", 1800)}


async def test_stops_in_mid_backlog_on_a_limit_of_0_leave_what_is_unfinished_in_the_backup(rabbitmq):
    queue, done = await Queue(rabbitmq.url, "quorum").create(delivery_limit=0), set()
    await queue.fill(jobs(*range(2000)))
    while await queue.unsettled():
        async with consuming(queue, consumer_timeout=5) as run:
            await wait_until_async(lambda: run.done, interval=0)
        done.update(map(int, run.done))
    unfinished = set(range(2000)) - done
    assert await bodies_in(beside(queue, "backup"), len(unfinished)) == unfinished


async def test_making_room_among_failing_messages_uses_up_no_delivery_of_any_other(rabbitmq):
    async def act(body):
        return int(body) % 3

    queue = await Queue(rabbitmq.url, "quorum").create()
    await queue.fill(jobs(*range(900)))
    async with consuming(queue, act, concurrency=10, retry_delay=600, max_retry_delay=600) as run:
        await wait_until_async(lambda: len(run.done) == 600)
    assert {each.delivery_count for each in run.seen} == {1}


async def test_what_a_shutdown_gives_back_is_unchanged_and_leaves_no_copy_once_it_comes_again(limited):
    queue = await limited().create()
    await stop_with_three_unfinished(queue)
    async with consuming(queue) as run:
        await wait_until_async(lambda: len(run.done) == 3)
    assert {(each.delivery_count, "benzene-routing-key" in each.headers) for each in run.seen} == {(2, False)}
    assert (await exists(beside(queue, "backup.returned")), await beside(queue, "backup").ready()) == (
        False,
        0,
    )
    await stop_with_three_unfinished(queue)  # The queue is now known to redeliver.
    assert not await exists(beside(queue, "backup.returned"))


@pytest.mark.parametrize(("kind", "options"), [("classic", {}), ("quorum", {"backup": False})])
async def test_a_shutdown_copies_nothing_where_no_backup_is_needed(rabbitmq, kind, options):
    queue = await Queue(rabbitmq.url, kind).create()
    await stop_with_three_unfinished(queue, **options)
    assert (await queue.unsettled(), await exists(beside(queue, "backup"))) == (3, False)


async def test_a_shutdown_gives_messages_back_without_the_permission_to_copy(rabbitmq, capfd):
    queue, user = await Queue(rabbitmq.url, "quorum").create(), unique("user")
    rabbitmq.ctl("add_user", user, "guest")
    rabbitmq.ctl("set_permissions", user, "", "", ".*")
    await stop_with_three_unfinished(queue, url=queue.url.replace("guest:", f"{user}:"))
    assert await queue.unsettled() == 3
    assert "ACCESS_REFUSED" in "".join(capfd.readouterr())


async def test_a_message_that_comes_back_to_another_worker_leaves_no_backup(rabbitmq):
    queue = await Queue(rabbitmq.url, "quorum").create()

    async def fail_once(body):
        return len(one.seen + two.seen) > 1

    async with consuming(queue, fail_once, **QUICK) as one, consuming(queue, fail_once, **QUICK) as two:
        await asyncio.gather(one.reaches("connected"), two.reaches("connected"))
        await queue.publish(jobs(1))
        await wait_until_async(lambda: one.done + two.done)
        assert (len(one.seen), len(two.seen)) == (1, 1)  # The broker gives them turns.
        await wait_until_async(lambda: exists(beside(queue, "backup.redelivers")))
    assert (await beside(queue, "backup").ready(), await held_anywhere(rabbitmq, queue)) == (0, False)


async def test_a_first_failure_on_a_classic_queue_is_not_copied(rabbitmq):
    async def act(body):
        return len(run.seen) == 2

    queue = await Queue(rabbitmq.url, "classic").create()
    async with consuming(queue, act, **QUICK) as run:
        await queue.publish(jobs(1))
        await wait_until_async(lambda: run.done)
    assert not await exists(beside(queue, "backup"))


async def test_messages_that_are_alike_each_get_a_copy(rabbitmq):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=3)
    await queue.publish(jobs(1) * 5, message_id="same")
    async with consuming(queue, never, **QUICK) as run:
        await wait_until_async(lambda: len(run.seen) == 5 * 4)
    assert await beside(queue, "backup").ready() >= 5


async def test_a_copy_that_is_put_back_is_copied_again(rabbitmq):
    async def act(body):
        return len(run.seen) == 3

    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=2)
    await queue.publish(jobs(1), message_id="m")
    backup = beside(queue, "backup")
    async with consuming(queue, act, **QUICK) as run:
        await wait_until_async(lambda: run.done)
        copy = await backup.get()
        await queue.publish([(copy.headers, copy.body)], message_id="m")
        await wait_until_async(lambda: len(run.seen) == 6)
    assert (await queue.unsettled(), await backup.ready()) == (0, 1)


async def test_a_delivery_that_the_queue_is_known_to_outlast_needs_no_copy(limited):
    async def act(body):
        return run.seen[-1].delivery_count == 4

    queue = await limited().create()
    async with consuming(queue, act, **QUICK) as run:
        for number in range(3):
            await queue.publish(jobs(number))
            await wait_until_async(lambda count=number + 1: len(run.done) == count)
    assert await beside(queue, "backup").ready() == 1


async def test_a_lower_limit_dead_letters_without_the_permission_to_copy(rabbitmq):
    queue, user = Queue(rabbitmq.url, "quorum"), unique("user")
    dead = await beside(queue, "dead").create()
    await queue.create(delivery_limit=2, dead_letter_exchange="", dead_letter_routing_key=dead.name)
    rabbitmq.ctl("add_user", user, "guest")
    rabbitmq.ctl("set_permissions", user, "", "", ".*")
    await queue.publish(jobs(1))
    async with consuming(queue, never, url=queue.url.replace("guest:", f"{user}:"), **QUICK) as run:
        await wait_until_async(dead.ready)
    assert len(run.seen) == 3


@pytest.mark.parametrize("told", [1, 20])
async def test_a_message_whose_last_delivery_ends_in_a_shutdown_is_kept_too(rabbitmq, told):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=1)
    await queue.publish(jobs(1, 2))  # One runs, and one waits in the prefetch.

    async def is_taken():
        return not await queue.ready()

    for _ in range(2):
        config = {"benzene:host:grace_period": 0}
        async with consuming(
            queue, lambda body: asyncio.Future(), config, delivery_limit=told, concurrency=1
        ) as run:
            await wait_until_async(lambda: run.seen)
            await wait_until_async(is_taken)
    assert (await queue.unsettled(), await beside(queue, "backup").ready()) == (0, 2)


@pytest.mark.parametrize("backup", [True, False])
async def test_a_queue_of_ones_own_still_dead_letters(limited, backup):
    queue = limited()
    dead = await beside(queue, "dead").create()
    await queue.create(dead_letter_exchange="", dead_letter_routing_key=dead.name)
    await queue.publish(jobs(1))
    async with consuming(queue, never, backup=backup, **QUICK) as run:
        await wait_until_async(dead.ready)
    assert (len(run.seen), await exists(beside(queue, "backup"))) == (21, backup)


async def test_a_message_that_cannot_be_backed_up_is_not_given_back_until_it_can(rabbitmq, capfd):
    queue, user = await Queue(rabbitmq.url, "quorum").create(delivery_limit=1), unique("user")
    rabbitmq.ctl("add_user", user, "guest")
    rabbitmq.ctl("set_permissions", user, "", "", ".*")
    await queue.publish(jobs(1))

    async def is_safe():
        return "backup" not in await run.health()

    url = queue.url.replace("guest:", f"{user}:")
    async with consuming(queue, never, url=url, delivery_limit=1, retry_delay=0.05) as run:
        await wait_until_async(lambda: len(run.seen) > 3)
        assert not await is_safe()
        await asyncio.to_thread(rabbitmq.ctl, "set_permissions", user, ".*", ".*", ".*")
        await wait_until_async(is_safe)
    assert (await beside(queue, "backup").get()).body == b"1"
    assert "ACCESS_REFUSED" in "".join(capfd.readouterr())


async def test_a_message_whose_headers_cannot_be_decoded_is_kept_too(limited):
    queue = await limited().create()
    async with Proxy(queue.url, swap=(b"SWAP", b"\xff\xfe\xfd\xfc")) as proxy:
        await Queue(proxy.url, name=queue.name).publish([({"SWAP": "x"}, b"1")])
    backup = await beside(queue, "backup").create()
    async with consuming(queue, **QUICK):
        await wait_until_async(backup.ready)
    assert (await backup.get()).body == b"1"


async def test_looking_at_a_dead_letter_does_not_delete_it(rabbitmq):
    queue = Queue(rabbitmq.url)
    dead = beside(queue, "dead")
    async with consuming(queue, declare=True) as run:
        await run.reaches("connected")
    await dead.create(delivery_limit=2**31 - 1)  # Any other arguments would be refused.
    await dead.publish(jobs(1))
    async with dead.channel() as channel:
        letters = await channel.get_queue(dead.name)
        for _ in range(30):
            await (await wait_until_async(lambda: letters.get(fail=False))).reject(requeue=True)
    assert await wait_until_async(dead.ready) == 1


async def test_a_dead_letter_queue_that_exists_with_other_arguments_is_used_as_it_is(rabbitmq, capfd):
    queue = Queue(rabbitmq.url)
    dead = await beside(queue, "dead").create()
    async with consuming(queue, never, declare=True, delivery_limit=1, **QUICK) as run:
        await run.reaches("connected")
        await queue.publish(jobs(1))
        await wait_until_async(dead.ready)
    assert "delivery-limit of -1" in "".join(capfd.readouterr())


async def test_failing_messages_do_not_delete_an_auto_delete_queue(rabbitmq):
    queue = Queue(rabbitmq.url)
    async with queue.channel() as channel:
        await channel.declare_queue(queue.name, durable=True, auto_delete=True)
    await queue.publish(jobs(*range(-20, 50)))
    async with consuming(queue, at_least_zero, concurrency=2) as run:
        await wait_until_async(lambda: len(run.done) == 50)
        assert await run.state() == "connected"


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_a_single_active_consumer_gets_past_failing_messages(rabbitmq, kind):
    queue = await Queue(rabbitmq.url, kind).create(single_active_consumer=True)
    await queue.publish(jobs(*range(-20, 20)))
    async with consuming(queue, at_least_zero, concurrency=2) as run:
        await wait_until_async(lambda: len(run.done) == 20)
    assert await queue.unsettled() == 20


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_healthy_messages_are_reached_behind_more_unreadable_ones_than_can_be_held(rabbitmq, kind):
    queue = await Queue(rabbitmq.url, kind).create()
    await queue.fill([({"topic": "unknown"}, b"")] * 600 + jobs(*range(20)))
    async with consuming(queue, max_held=20, concurrency=10, retry_delay=600, max_retry_delay=600) as run:
        await wait_until_async(lambda: len(run.done) == 20)
    assert await queue.unsettled() == 600


async def test_messages_that_are_not_held_come_again_after_their_wait(rabbitmq):
    async def act(body):
        return [each.body for each in run.seen].count(body) == 3

    queue = await Queue(rabbitmq.url).create()
    async with consuming(queue, act, max_held=5, retry_delay=0.05) as run:
        await queue.publish(jobs(*range(30)))
        await wait_until_async(lambda: len(run.done) == 30)
    assert [each.delivery_count for each in run.seen if each.body == b"20"] == [1, 2, 3]


async def test_healthy_messages_are_reached_behind_many_that_always_raise(limited):
    async def act(body):
        return await at_least_zero(body) or {}["bug"]

    queue = await limited().create()
    await queue.fill(jobs(*range(-1300, 20)))
    async with consuming(queue, act, {"benzene:logging:level": "critical"}) as run:
        await wait_until_async(lambda: len(run.done) == 20)
    assert await queue.unsettled() == 1300


async def held_anywhere(rabbitmq, queue):
    listed = await asyncio.to_thread(rabbitmq.ctl, "list_queues", "name")
    return bool(re.search(rf"{queue.name}\.backup\.[0-9a-f]{{16}}", listed))


@pytest.mark.parametrize(("limit", "told"), [(1, 20), (3, 20), (0, 0)])
async def test_a_lower_limit_loses_nothing_when_each_delivery_ends_in_a_crash(rabbitmq, limit, told):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=limit)
    await queue.publish(jobs(*range(10)), message_id="m")
    for _ in range(limit + 1):
        # To the broker, a crash is all of a worker's connections ending at once.
        async with Proxy(queue.url) as proxy:

            async def crash(body, proxy=proxy):
                proxy.mute = True
                proxy.cut()
                await asyncio.Future()

            async with consuming(
                queue, crash, {"benzene:host:grace_period": 0}, url=proxy.url, delivery_limit=told
            ) as run:
                await wait_until_async(lambda: run.seen)
    backup = beside(queue, "backup")
    assert await queue.unsettled() == 0
    async with consuming(backup, backup=False) as run:
        await wait_until_async(lambda: set(map(int, run.done)) == set(range(10)))
    assert run.seen[0].message_id == "m"
    origin = run.seen[0].invoker.mounts[0].origin_of(run.seen[0])
    assert (origin["subscription"], origin["key"], origin["exchange"]) == (f"/{queue.name}", None, None)


async def test_a_worker_that_dies_as_the_last_delivery_arrives_loses_nothing(rabbitmq):
    async def act(body):
        return len(run.seen) == 7 and await asyncio.Future()

    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=3)
    async with consuming(queue, act, {"benzene:host:grace_period": 0}, delivery_limit=3, **QUICK) as run:
        await queue.publish(jobs(1))  # It shows that the queue allows three redeliveries.
        await wait_until_async(lambda: len(run.seen) == 4)
        await queue.publish(jobs(2))
        await wait_until_async(lambda: len(run.seen) == 7)
    assert await queue.unsettled() == 1
    async with queue.channel() as channel:
        await (await channel.get_queue(queue.name)).get()
    backup = beside(queue, "backup")
    assert (await queue.unsettled(), await backup.ready()) == (0, 2)
    assert [(await backup.get()).body for _ in range(2)] == [b"1", b"2"]


async def test_a_redelivery_that_succeeds_leaves_no_copy(rabbitmq):
    async def act(body):
        return [each.body for each in run.seen].count(body) == 2

    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=1)
    await queue.publish(jobs(*range(20)))
    async with consuming(queue, act, **QUICK) as run:
        await wait_until_async(lambda: len(run.done) == 20)
    assert (await beside(queue, "backup").ready(), await held_anywhere(rabbitmq, queue)) == (0, False)


async def test_a_stop_while_copies_are_being_made_leaves_no_queue_of_its_own(rabbitmq):
    queue = await Queue(rabbitmq.url, "quorum").create(delivery_limit=1)
    await queue.publish(jobs(*range(30)))
    async with queue.channel() as channel:
        source = await channel.get_queue(queue.name)
        for _ in range(30):
            await source.get()
    assert await queue.unsettled() == 30
    async with Proxy(queue.url) as proxy, consuming(queue, url=proxy.url) as run:
        await wait_until_async(lambda: proxy.connections == 2, interval=0)
    assert not await held_anywhere(rabbitmq, queue)
    assert len(run.done) + await beside(queue, "backup").unsettled() == 30
