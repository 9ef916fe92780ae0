import asyncio
import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from pydantic import BaseModel, Field

from benzene import Clock, Result, StreamContext
from benzene_hosting.azure import CosmosChangeFeed, TokenCredential
from tests.azure.support import Credential, Linear, Recorder, timed_by, until_disconnected, until_health
from tests.clocks import FailingClock, ManualClock
from tests.servers import wait_until_async


class Source:
    def __init__(self, cosmos, ranges=1, leases=None, **options):
        self.cosmos, self.database = cosmos, cosmos.create_database()
        self.at = (self.database, cosmos.create_container(self.database, "jobs", ranges=ranges, **options))
        self.leases_at = (self.database, cosmos.create_container(self.database, "leases", **leases or {}))

    def worker(self, recorder, services=None, **options):
        where = {
            "connection_string": self.cosmos.connection_string,
            "database": self.database,
            "container": "jobs",
        }
        quick = {"retry_delay": 0.05, "max_retry_delay": 0.1, "poll_interval": 0.05, "lease_duration": 6}
        settings = {"handler": recorder.changes, "processor": "test", **where, **quick, **options}
        return recorder.worker(CosmosChangeFeed(**settings), services)

    def write(self, numbers):
        self.cosmos.upsert(*self.at, *({"id": str(number), "number": number} for number in numbers))
        return numbers

    def leases(self):
        return [each for each in self.cosmos.documents(*self.leases_at) if "owner" in each]

    def shares(self):
        return sorted(Counter(lease["owner"] for lease in self.leases() if lease["owner"]).values())

    def change_leases(self, **changes):
        self.cosmos.upsert(*self.leases_at, *(lease | changes for lease in self.leases()))

    async def unread(self):
        """What a worker that starts now is given."""
        recorder = Recorder()
        async with self.worker(recorder):
            await recorder.reach(self.write([-1]))
        return recorder.done[:-1]


@pytest.fixture
def source(cosmos):
    yield Source(cosmos)
    assert cosmos.errors() == ""


class Job(BaseModel):
    number: int


async def test_every_range_is_read_in_typed_batches(cosmos):
    source, batches = Source(cosmos, ranges=3), []

    async def handle(batch: StreamContext[Job]) -> None:
        batches.append([job.number async for job in batch])

    source.write(range(100))
    async with source.worker(Recorder(), handler=handle, batch_size=10):
        await wait_until_async(lambda: sum(map(len, batches)) >= 100)
    assert sorted(number for batch in batches for number in batch) == list(range(100))
    assert max(map(len, batches)) == 10
    assert [(lease["format"], lease["owner"]) for lease in source.leases()] == [(1, None)] * 3


class Mail(BaseModel):
    ts: int
    attachments: list[str] = []
    version: str = Field(alias="_etag")


class MailStruct(msgspec.Struct):
    ts: int
    version: str = msgspec.field(name="_etag")
    attachments: list[str] = []


@pytest.mark.parametrize("kind", [Mail, Mail | None, MailStruct, dict])
async def test_system_properties_never_pass_for_a_documents_own(source, kind):
    mails = []

    async def handle(batch: list[kind]) -> None:
        mails.extend(batch)

    source.cosmos.upsert(*source.at, {"id": "a", "ts": 5, "_attachments": "attachments/"})
    async with source.worker(Recorder(), handler=handle):
        (mail,) = await wait_until_async(lambda: mails)
    (stored,) = source.cosmos.documents(*source.at)
    if kind is dict:
        assert mail == stored | {"_lsn": mail["_lsn"]}
    else:
        assert (mail.ts, mail.attachments, mail.version) == (5, [], stored["_etag"])


async def test_a_token_is_never_sent_to_an_address_without_tls(source, capfd):
    recorder, credential = Recorder(), Credential()
    where = {"address": source.cosmos.url, "database": source.database, "container": "jobs"}
    mount = CosmosChangeFeed(handler=recorder.changes, processor="test", **where)
    async with recorder.worker(
        mount, lambda services: services.add_instance(TokenCredential, credential)
    ) as host:
        await until_disconnected(host)
    assert "Bearer token authentication is not permitted" in "".join(capfd.readouterr())
    assert credential.scopes == set()


async def test_a_failed_batch_is_retried_whole_and_as_it_was(source):
    seen = []

    async def handle(batch: list[dict]) -> Result[None]:
        seen.append([document.pop("number") for document in batch])
        return Result.ok() if len(seen) > 1 else Result.conflict("Not now.")

    source.write(range(3))
    async with source.worker(Recorder(), handler=handle, batch_size=2):
        await wait_until_async(lambda: len(seen) == 3)
    assert (seen, await source.unread()) == ([[0, 1], [0, 1], [2]], [])


@pytest.mark.parametrize("start_from", ["earliest", "latest"])
async def test_a_poison_first_batch_comes_again_after_a_restart(source, start_from):
    first, second = Recorder(), Recorder()
    first.failing = {0}
    source.write([9] if start_from == "latest" else [])
    async with source.worker(first, start_from=start_from):
        await wait_until_async(lambda: source.cosmos.counts(*source.at).feed_reads)
        source.write([0])
        await wait_until_async(lambda: len(first.started) > 1)
    async with source.worker(second, start_from=start_from):
        await second.reach(source.write([1]))
    assert (set(first.started), second.done) == ({0}, [0, 1])


async def test_with_manual_checkpoints_only_those_asked_for_in_a_success_count(source):
    seen = []

    async def handle(batch: StreamContext[Job]) -> Result[None]:
        seen.append(number := batch.body[0].number)
        if number in (1, 3):
            await batch.checkpoint()
        return Result.conflict("Not now.") if number == 3 else Result.ok()

    source.write(range(4))
    async with source.worker(Recorder(), handler=handle, batch_size=1, auto_checkpoint=False):
        await wait_until_async(lambda: 3 in seen)
    assert (seen[:4], await source.unread()) == ([0, 1, 2, 3], [2, 3])


async def test_a_checkpoint_asked_for_at_once_stands_whatever_follows(source):
    stored = []

    async def handle(batch: StreamContext[Job]) -> None:
        await batch.checkpoint(now=True)
        stored.append(source.leases()[0]["continuation"] == batch.native.continuation)
        raise RuntimeError("After the checkpoint.")

    source.write(range(2))
    async with source.worker(Recorder(), handler=handle, batch_size=1):
        await wait_until_async(lambda: len(stored) >= 2)
    assert (stored, await source.unread()) == ([True, True], [])


@pytest.mark.parametrize("when", ["in mid-batch", "while stopped"])
async def test_a_split_loses_and_repeats_nothing(cosmos, when):
    source, recorder = Source(cosmos, ranges=2), Recorder()

    def split():
        source.write(range(60, 90))
        cosmos.split(*source.at)
        cosmos.split(*source.at)
        source.write(range(90, 120))

    source.write(range(60))
    recorder.waiting = set(range(30, 60)) if when == "in mid-batch" else set()
    async with source.worker(recorder, batch_size=7):
        if recorder.waiting:
            await wait_until_async(lambda: recorder.waiting.intersection(recorder.started))
            split()
            recorder.waiting.clear()
        await recorder.reach(range(60))
    if when == "while stopped":
        split()
    async with source.worker(recorder, batch_size=7):
        await recorder.reach(source.write(range(120, 150)))
        await recorder.reach(range(150))
    assert (sorted(recorder.done), len(source.leases())) == (list(range(150)), 2)


async def test_a_range_that_splits_before_its_first_change_is_read_whole(source):
    recorder = Recorder()
    async with source.worker(recorder):
        await wait_until_async(source.shares)
    source.cosmos.split(*source.at)
    source.write(range(20))
    async with source.worker(recorder, batch_size=3):
        await recorder.reach(range(20))
    assert (sorted(recorder.done), await source.unread()) == (list(range(20)), [])


async def test_workers_share_the_ranges_and_take_back_those_of_one_that_leaves(cosmos):
    source, first, second = Source(cosmos, ranges=4), Recorder(), Recorder()
    async with source.worker(first):
        await first.reach(source.write(range(40)))
        async with source.worker(second):
            await wait_until_async(lambda: source.shares() == [2, 2])
            source.write(range(40, 80))
            await wait_until_async(lambda: second.done)
        await first.reach(source.write(range(80, 120)))
        assert source.shares() == [4]
    assert sorted(first.done + second.done) == list(range(120))
    assert min(second.done) >= 40


async def test_a_lease_lost_in_mid_batch_is_left_alone_until_its_new_owner_dies(source):
    recorder = Recorder()
    recorder.waiting = {1}
    source.write(range(3))
    async with source.worker(recorder, batch_size=1, lease_duration=3):
        await wait_until_async(lambda: 1 in recorder.started)
        source.change_leases(owner="rival")
        (stolen,) = source.leases()
        requests = source.cosmos.counts(*source.leases_at).requests
        recorder.waiting.clear()
        await wait_until_async(lambda: source.cosmos.counts(*source.leases_at).requests > requests + 4)
        assert (recorder.done, source.leases()) == ([0, 1], [stolen])
        await recorder.reach([2])
    assert recorder.done == [0, 1, 1, 2]


async def test_a_lease_outlives_a_slow_batch(source):
    first, second = Recorder(), Recorder()
    first.waiting = {0}
    source.write([0])
    async with source.worker(first, lease_duration=3):
        await wait_until_async(lambda: first.started)
        async with source.worker(second, lease_duration=3):
            etags = set()
            await wait_until_async(lambda: etags.add(source.leases()[0]["_etag"]) or len(etags) > 7)
            first.waiting.clear()
            await first.reach([0])
    assert (first.started, second.started) == ([0], [])


async def test_nothing_more_is_run_while_checkpoints_fail(source):
    recorder = Recorder()
    recorder.waiting = {0}
    source.write(range(3))
    async with source.worker(recorder, batch_size=1, lease_duration=600) as host:
        await wait_until_async(lambda: recorder.started)
        source.cosmos.throttle(*source.leases_at, 100_000, status=500)
        recorder.waiting.clear()
        assert (await until_health(host, "warning"))["data"]["failing"] == ["0"]
        assert recorder.started == [0]
        source.cosmos.throttle(*source.leases_at, 0)
        await recorder.reach([2])
        await until_health(host, "ok")
    assert (recorder.done, await source.unread()) == ([0, 1, 2], [])


async def test_a_worker_that_cannot_renew_gives_its_range_up_and_claims_it_again(source, capfd):
    recorder = Recorder()
    recorder.failing = {0}
    source.write([0])
    async with source.worker(recorder, lease_duration=2) as host:
        await wait_until_async(lambda: recorder.started)
        source.cosmos.throttle(*source.leases_at, 100_000, status=500)
        await until_disconnected(host)
        await wait_until_async(lambda: "could not be released" in "".join(capfd.readouterr()))
        assert "blocked" not in (await until_health(host, "failed"))["data"]
        recorder.failing.clear()
        source.cosmos.throttle(*source.leases_at, 0)
        await recorder.reach([0])
        await until_health(host, "ok")
    assert (recorder.done, recorder.contexts[-1].delivery_count) == ([0], 1)


async def test_throttling_that_outlasts_the_sdk_is_waited_out_by_the_registered_back_off(source):
    recorder, clock = Recorder(), ManualClock()
    source.write(range(3))
    source.cosmos.throttle(*source.at, 35, retry_after_ms=5)
    async with source.worker(recorder, timed_by(clock), client_options={"retry_throttle_total": 1}):
        await wait_until_async(lambda: clock.sleeps)
        assert (clock.sleeps, recorder.done) == ([Linear.STEP], [])
        await wait_until_async(lambda: clock.advance(1000) or recorder.done)
    assert (recorder.done, source.cosmos.counts(*source.at).throttled) == ([0, 1, 2], 35)


async def test_a_clock_that_fails_does_not_end_the_reading(source):
    recorder, options = Recorder(), {"client_options": {"retry_throttle_total": 1}}
    source.write(range(3))
    source.cosmos.throttle(*source.at, 35, retry_after_ms=5)
    async with source.worker(recorder, lambda each: each.add_singleton(Clock, FailingClock), **options):
        await recorder.reach(range(3))
    assert recorder.done == [0, 1, 2]


async def test_a_document_with_half_a_surrogate_pair_can_be_given_up(source):
    recorder = Recorder()
    source.cosmos.upsert(*source.at, {"id": "cut", "number": 0, "text": "\ud83d"})
    async with source.worker(recorder, batch_size=1, max_attempts=1, skip_failed=True):
        await recorder.reach(source.write([1]))
    assert recorder.done == [1]


async def test_each_processor_gets_every_change(source):
    first, second = Recorder(), Recorder()
    async with source.worker(first, processor="a/b?#"), source.worker(second, processor="a"):
        numbers = source.write(range(5))
        await asyncio.gather(first.reach(numbers), second.reach(numbers))
    assert first.done == second.done == list(numbers)


@pytest.mark.parametrize(
    ("mistake", "logged"),
    [("format", "has format 2"), ("partition key", "partitioned by /id"), ("container", "Not Found")],
)
async def test_leases_that_cannot_be_used_fail_health_and_are_not_touched(source, mistake, logged, capfd):
    await source.unread()
    source.write([0])
    options = {"lease_container": "other"}
    if mistake == "format":
        options = {}
        source.change_leases(format=2)
    elif mistake == "partition key":
        source.cosmos.create_container(source.database, "other", partition_key="/tenant")
    before, recorder = source.leases(), Recorder()
    async with source.worker(recorder, **options) as host:
        await until_disconnected(host)
    assert (recorder.started, source.leases()) == ([], before)
    assert logged in "".join(capfd.readouterr())


async def test_a_worker_that_joins_starts_nothing_on_a_range_whose_batch_still_runs(cosmos):
    source, first, second = Source(cosmos, ranges=2), Recorder(), Recorder()
    first.waiting = set(source.write(range(20)))
    async with source.worker(first, batch_size=1):
        await wait_until_async(lambda: len(first.started) == 2)
        async with source.worker(second, batch_size=1):
            etags = set()

            def renewed_several_times():
                etags.update(lease["_etag"] for lease in source.leases())
                return len(etags) > 8

            await wait_until_async(renewed_several_times)
            early = list(second.started)
            first.waiting.clear()
            await wait_until_async(lambda: {*first.done, *second.done} == set(range(20)))
            assert (early, source.shares()) == ([], [1, 1])
    assert (sorted(first.done + second.done), bool(second.done)) == (list(range(20)), True)


async def test_a_range_handed_to_a_worker_that_has_died_comes_back(source):
    recorder = Recorder()
    async with source.worker(recorder, lease_duration=2):
        await recorder.reach(source.write([0]))

        def handed_over():
            (lease,) = source.leases()
            if lease["owner"] != "gone" and not lease["successor"]:
                source.change_leases(successor="gone")
            return lease["owner"] == "gone"

        await wait_until_async(handed_over)
        await recorder.reach(source.write([1]))
    assert set(recorder.done) == {0, 1}


async def test_a_default_time_to_live_deletes_no_position(cosmos):
    source = Source(cosmos, leases={"default_ttl": 3600})
    source.write([0])
    assert await source.unread() == [0]
    cosmos.advance_clock(*source.leases_at, 7200)
    source.write([1])
    assert await source.unread() == [1]


async def test_a_container_that_is_made_again_under_a_worker_is_read_from_its_beginning(source):
    async with source.worker(recorder := Recorder()), source.cosmos.client() as client:
        await recorder.reach(source.write(range(5)))
        await client.get_database_client(source.database).delete_container("jobs")
        source.cosmos.create_container(*source.at)
        await recorder.reach(source.write(range(10, 20)))
    assert set(recorder.done) == {*range(5), *range(10, 20)}


async def test_leases_of_format_1_are_always_read(cosmos):
    """The sample is from a worker that had read 20 documents of this container. It must never be rewritten."""
    source, recorder = Source(cosmos, ranges=2, resource_id="Zm9ybWF0LTE="), Recorder()
    sample = json.loads(Path(__file__).with_name("leases-format-1.json").read_text())
    cosmos.upsert(*source.leases_at, *sample)
    source.write(range(40))
    async with source.worker(recorder, lease_duration=2):
        await recorder.reach(range(20, 40))
    assert (sorted(recorder.done), len(cosmos.documents(*source.leases_at))) == (list(range(20, 40)), 3)


async def test_a_document_arrives_as_it_was_written(source):
    seen = []

    async def handle(batch: list[dict]) -> None:
        seen.extend(batch)

    document = {
        "id": "é",
        "Documents": [0, {"_ts": None}],
        'a "quoted"\nname': "\N{GRINNING FACE}\\u0041",
        "numbers": [0.1, -1e-7, 2**53 - 1],
    }
    source.cosmos.upsert(*source.at, document)
    async with source.worker(Recorder(), handler=handle):
        (arrived,) = await wait_until_async(lambda: seen)
    assert {name: value for name, value in arrived.items() if name[0] != "_"} == document
