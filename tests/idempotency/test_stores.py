"""One contract for every store, and the record format that they all hold."""

import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benzene import Clock, Result
from benzene_hosting import HostBuilder
from benzene_hosting.aws import DynamoDbIdempotencyStore
from benzene_hosting.azure import CosmosIdempotencyStore
from benzene_hosting.idempotency import (
    Idempotency,
    IdempotencyStore,
    MemoryIdempotencyStore,
    RedisIdempotencyStore,
)
from benzene_hosting.idempotency.record import Record, UnreadableRecord, read_record, write_record
from tests.clocks import ManualClock
from tests.servers import require, wait_until_async
from tests.servers.process import unique
from tests.servers.programs import Redis
from tests.support import startup, startup_error


def make_store(request, kind):
    if kind == "redis":
        require("redis", install="pip install 'benzene-hosting[redis]'")
        return RedisIdempotencyStore(url=request.getfixturevalue("redis_server").url, prefix=unique("keys"))
    if kind == "dynamodb":
        moto, table = request.getfixturevalue("moto"), unique("table")
        moto.client("dynamodb").create_table(
            TableName=table,
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        # moto checks a condition and writes in two steps, so it is given one call at a time.
        return DynamoDbIdempotencyStore(
            table=table, endpoint_url=moto.url, region=moto.region, max_connections=1
        )
    if kind == "cosmos":
        cosmos = request.getfixturevalue("cosmos")
        database = cosmos.create_database()
        container = cosmos.create_container(database, default_ttl=-1)
        return CosmosIdempotencyStore(
            connection_string=cosmos.connection_string, database=database, container=container
        )
    return MemoryIdempotencyStore()


def build(store, runs=None, clock=Clock):
    async def echo(request: dict) -> Result[dict]:
        runs.append(request)
        return Result.created({"run": len(runs), "padding": "x" * request.get("size", 0)})

    feature = Idempotency(store=store, store_timeout=60)
    builder = HostBuilder(startup(lambda app: app.use(feature).add_handler(echo, topic="echo")))
    return builder.with_services(lambda services: services.add_singleton(Clock, clock)).build()


def store_of(host):
    return host.find_parts(IdempotencyStore)[0]


@pytest.fixture(params=["memory", "redis", "dynamodb", "cosmos"])
def declared(request):
    return make_store(request, request.param)


@pytest.fixture
async def store(declared):
    async with build(declared) as host:
        yield store_of(host)


KEY = "a" * 64


def test_a_host_can_start_again_on_another_loop(declared):
    async def run():
        async with host:
            calls = (host.invoke("echo", {}, {"idempotency-key": str(key)}) for key in range(40))
            return {result.status for result in await asyncio.gather(*calls)}

    host = build(declared, runs := [])
    assert (asyncio.run(run()), asyncio.run(run()), len(runs)) == ({"created"}, {"created"}, 40)


async def test_one_of_many_claims_wins(store):
    claims = [b"claim %d" % number for number in range(20)]
    answers = await asyncio.gather(*(store.swap(KEY, claim, claim, 600) for claim in claims))
    assert answers.count(None) == 1
    assert set(answers) == {None, claims[answers.index(None)]}


async def test_only_the_holder_renews_completes_or_frees(store):
    done = bytes(range(256))
    assert await store.swap(KEY, b"mine", b"mine", 600) is None
    assert await store.swap(KEY, b"mine", b"mine", 600) is None
    assert await store.swap(KEY, b"theirs", None, 0) == b"mine"
    assert await store.swap(KEY, b"theirs", b"their result", 600) == b"mine"
    assert await store.swap(KEY, b"mine", done, 600) is None
    # A renewal or a release that arrives late leaves the completion alone.
    assert await store.swap(KEY, b"mine", b"mine", 600) == done
    assert await store.swap(KEY, b"mine", None, 0) == done
    assert await store.swap("b" * 64, b"theirs", b"theirs", 600) is None


async def test_a_freed_key_can_be_claimed(store):
    assert await store.swap(KEY, b"mine", None, 0) is None
    await store.swap(KEY, b"mine", b"mine", 600)
    assert await store.swap(KEY, b"mine", None, 0) is None
    assert await store.swap(KEY, b"theirs", b"theirs", 600) is None


async def test_a_lease_lapses_and_one_of_its_heirs_wins(store):
    await store.swap(KEY, b"dead", b"dead", 0.2)

    async def race():
        answers = await asyncio.gather(*(store.swap(KEY, heir, heir, 600) for heir in (b"1", b"2", b"3")))
        return None in answers and answers

    assert (await wait_until_async(race)).count(None) == 1
    assert await store.swap(KEY, b"dead", b"late result", 600) in (b"1", b"2", b"3")


async def test_a_completion_is_kept_though_its_claim_has_gone(store):
    assert await store.swap(KEY, b"lapsed", b"done", 600) is None
    assert await store.swap(KEY, b"new", b"new", 600) == b"done"


async def test_the_largest_record_fits(store):
    record = os.urandom(store.max_record_size)
    await store.swap(KEY, b"mine", record, 600)
    assert await store.swap(KEY, b"theirs", b"theirs", 600) == record


async def test_a_duplicate_gets_the_result(declared):
    runs, key = [], {"idempotency-key": "k"}
    async with build(declared, runs) as host:
        first = await host.invoke("echo", {}, key)
        assert (first.status, await host.invoke("echo", {}, key), len(runs)) == ("created", first, 1)
        assert (await host.invoke("echo", {"other": 1}, key)).status == "conflict"


@pytest.mark.parametrize("kind", ["memory", "dynamodb", "cosmos"])
async def test_a_record_expires_by_the_clock(request, kind):
    async with build(make_store(request, kind), [], ManualClock) as host:
        runs = []
        for seconds in (0, 24 * 3600 - 1, 2):
            host.singleton(Clock).advance(seconds)
            runs.append((await host.invoke("echo", {}, {"idempotency-key": "k"})).payload["run"])
    assert runs == [1, 1, 2]


async def test_each_store_can_be_registered_as_a_class(declared):
    async def handle() -> None:
        runs.append(1)

    application = startup(
        lambda app: app.use(Idempotency(store_timeout=60)).add_handler(handle, "t"),
        lambda services: services.add_singleton(IdempotencyStore, type(declared)),
    )
    runs, settings = [], {name: value for name, value in vars(declared).items() if value}
    async with HostBuilder(application).with_config({declared.section: settings}).build() as host:
        results = [await host.invoke("t", None, {"idempotency-key": "k"}) for _ in range(2)]
    assert ([result.status for result in results], runs) == (["accepted"] * 2, [1])


async def test_a_result_too_large_to_keep_is_still_not_repeated(request):
    runs, message = [], ("echo", {"size": 500_000}, {"idempotency-key": "k"})
    async with build(make_store(request, "dynamodb"), runs) as host:
        assert len((await host.invoke(*message)).payload["padding"]) == 500_000
        assert ((await host.invoke(*message)).errors[0].code, len(runs)) == ("already-completed", 1)


async def test_nothing_runs_while_redis_is_down_and_it_recovers():
    runs, message = [], ("echo", {}, {"idempotency-key": "k"})
    with Redis() as redis:
        async with build(RedisIdempotencyStore(url=redis.url), runs) as host:
            await host.invoke("echo", {}, {"idempotency-key": "first"})
            redis.restart()  # The open connection is now a dead one.
            assert (await host.invoke("echo", {}, {"idempotency-key": "second"})).is_successful
            redis.kill()
            assert ((await host.invoke(*message)).status, len(runs)) == ("service-unavailable", 2)
            redis.start()
            assert (await host.invoke(*message)).is_successful


async def test_a_late_answer_of_redis_is_not_taken_for_the_next_calls():
    with Redis() as redis:
        from redis.asyncio import from_url

        async with build(RedisIdempotencyStore(url=redis.url)) as host, from_url(redis.url) as other:
            store = store_of(host)
            await store.swap(KEY, b"theirs", b"theirs", 600)
            await other.client_pause(600_000, all=False)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(store.swap("b" * 64, b"mine", b"mine", 600), 0.2)
            await other.client_unpause()
            assert await store.swap(KEY, b"mine", b"mine", 600) == b"theirs"


async def test_cosmos_refuses_a_container_with_another_partition_key(cosmos):
    database, runs = cosmos.create_database(), []
    container = cosmos.create_container(database, partition_key="/tenant")
    store = CosmosIdempotencyStore(
        connection_string=cosmos.connection_string, database=database, container=container
    )
    async with build(store, runs) as host:
        assert (await host.invoke("echo", {}, {"idempotency-key": "k"})).status == "service-unavailable"
    assert runs == []


async def test_a_full_memory_store_forgets_old_results_but_no_claim():
    async with build(MemoryIdempotencyStore(capacity=5000)) as host:
        store = store_of(host)
        await store.swap("running", b"claim", b"claim", 600)
        for number in range(100):
            await store.swap(str(number), b"claim", b"done", 600)
        found = [await store.swap(key, b"new", None, 0) for key in ("running", "0", "99")]
    assert found == [b"claim", None, b"done"]


@pytest.mark.parametrize(
    ("store", "text"),
    [
        (None, "needs store="),
        (MemoryIdempotencyStore, "needs store="),
        (RedisIdempotencyStore(), "BENZENE__REDIS_IDEMPOTENCY_STORE__URL"),
        (RedisIdempotencyStore(url="hunter2@localhost"), "must be like redis://"),
        (DynamoDbIdempotencyStore(), "TABLE"),
        (CosmosIdempotencyStore(), "connection_string"),
        (
            [MemoryIdempotencyStore(), RedisIdempotencyStore(url="redis://127.0.0.1")],
            "exactly one enabled store",
        ),
    ],
)
def test_mistakes_fail_start_up(store, text):
    error = startup_error(lambda app: app.use(Idempotency(store=store)))
    assert text in error
    assert "hunter2" not in error


async def test_version_1_is_still_found_and_read():
    """The sample holds a key and its record, so a change to either digest fails here too."""
    key, _, record = (Path(__file__).parent / "record-v1.txt").read_bytes().partition(b"\n")
    runs = []
    async with build(MemoryIdempotencyStore(), runs) as host:
        await store_of(host).swap(key.decode(), b"", record, 600)
        result = await host.invoke("echo", b'{"a":1}', {"idempotency-key": "sample"})
    assert (result, runs) == (Result.created({"run": 7, "padding": ""}), [])


@given(st.text(), st.lists(st.tuples(st.text(), st.text())), st.binary())
def test_a_record_reads_as_it_was_written(status, headers, payload):
    record = Record(1, "f", status=status, headers=headers, payload="follows")
    assert read_record(write_record(record, payload)) == (record, payload)


_INCOMPLETE_AND_LATER = [b'{"format":2,"fingerprint":""}', b'{"format":4,"fingerprint":""}']


@given(st.binary() | st.binary().map(b'{"format":1,'.__add__) | st.sampled_from(_INCOMPLETE_AND_LATER))
def test_anything_else_is_refused(data):
    with pytest.raises(UnreadableRecord):
        read_record(data)
