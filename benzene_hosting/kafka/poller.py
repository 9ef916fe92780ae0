"""The thread that makes every call to one consumer client, so that the loop never waits on librdkafka."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from benzene.logs import log
from benzene_hosting.kafka.assignment import Assignment
from benzene_hosting.kafka.clients import open_client
from benzene_hosting.kafka.health import Statistics
from benzene_hosting.kafka.lag import lag_of
from benzene_hosting.kafka.lane import Fetch
from benzene_hosting.kafka.membership import LAST_COMMIT_TIME, Membership
from benzene_hosting.kafka.offsets import Key, Offsets, Position, first_error, key_of
from benzene_hosting.kafka.session import Orders, Session
from benzene_hosting.kafka.topics import UNKNOWN_TOPIC, TopicWatch
from benzene_hosting.oneway.consumer import CLOSING_TIME, first_of, wait_for

T = TypeVar("T")

_BATCH = 1000
_POLL_TIME = 0.05
#: How often the topics, and the partitions that give no records, are looked at.
_CHECK_INTERVAL = 1
#: A paused partition notices nothing, so it resumes only after a look at its topic that is this recent.
_RECENT = 0.2
#: For how long a client may miss its coordinator, in a cluster that answers, before it is replaced.
_SEARCH_TIME = 15


class Fenced(Exception):
    """Another member has taken our `group.instance.id`."""


class Poller:
    def __init__(self, session: Session, membership: Membership) -> None:
        self._session = session
        self._membership = membership
        self._loop = asyncio.get_running_loop()
        self._closing = self._fatal = self._was_busy = False
        self._checked_at = self._looked_at = 0.0
        #: When the client last had its coordinator, or the cluster last failed to answer. At first, never.
        self._excused_at: float | None = None
        #: Set when this client cannot go on, and then when it has closed.
        self._ending, self._ended = asyncio.Event(), asyncio.Event()
        self._error: Exception | None = None
        self._admin: AdminClient | None = None

    def open(self) -> None:
        """Make the clients, which may block."""
        membership = self._membership
        admin = self._admin = open_client(
            AdminClient, membership.mount, membership.admin_settings, "CONFWARN"
        )
        callbacks = {"stats_cb": self._on_statistics, "on_commit": self._on_commit}
        self._client = open_client(Consumer, membership.mount, {**membership.settings, **callbacks})
        self._topics = TopicWatch(admin, membership.topics)
        committed = partial(self._tell, self._session.health.committed)
        self._offsets = Offsets(self._client, self._topics, membership.start, committed)
        self._assignment = Assignment(self._client, self._offsets, is_incremental=membership.is_incremental)

    async def run(self, stopping: asyncio.Event) -> None:
        """Poll until the drain is over, or this client cannot go on."""
        # A daemon, because closing waits long for a cluster that is down, and must not hold up the exit.
        in_context = partial(copy_context().run, self._run_thread)
        threading.Thread(target=in_context, name="benzene-kafka-consumer", daemon=True).start()
        try:
            await first_of(stopping.wait(), self._ending.wait())
            await self._session.drain()
        finally:
            self._session.close()
        await wait_for(self._ended, CLOSING_TIME)
        if not self._ended.is_set():
            mount = repr(self._membership.mount)
            log.warning("Kafka did not answer at shutdown, so messages may come again", mount=mount)
        if self._error is not None:
            raise self._error

    async def lag(self) -> int | None:
        if self._ending.is_set() or (admin := self._admin) is None:
            return None
        # This reference keeps the client alive. Once destroyed, it would never answer.
        return await lag_of(admin, self._session.progress())

    def _run_thread(self) -> None:
        try:
            self._serve()
        except Exception as error:
            # A traceback would keep the client alive.
            self._error = error.with_traceback(None) if self._fatal else error
        self._tell(self._ending.set)
        # After a fatal error, `close` would wait for ever. Dropping the client destroys it.
        if not self._fatal:
            with suppress(KafkaException):
                self._client.close()
        del self._client, self._offsets, self._assignment
        self._admin = None  # Destroying a client joins its threads, which must not block the loop.
        self._tell(self._ended.set)

    def _serve(self) -> None:
        try:
            self._client.subscribe(
                self._membership.subscriptions,
                on_assign=self._on_assign,
                on_revoke=self._on_revoke,
                on_lost=partial(self._on_revoke, lost=True),
            )
            while (orders := self._ask(self._session.exchange(self._poll()))) is not None:
                self._apply(orders)
        finally:
            self._closing = True
            self._topics.close()
            progress = self._ask(self._session.release(self._assignment.partitions))
            if not self._fatal:
                self._leave(progress)

    def _poll(self) -> dict[Key, Fetch]:
        if started := self._assignment.start_waiting():
            self._tell(self._session.assigned, started)
        is_due = time.monotonic() - self._checked_at > _CHECK_INTERVAL
        fetched = self._fetch(all_partitions=is_due)
        # After the fetch, so that a process that has been frozen looks before it handles anything.
        self._look_at_topics(_CHECK_INTERVAL)
        if is_due:
            self._check_subscriptions()
            self._checked_at = time.monotonic()
        if recreated := self._topics.recreated:
            return {key: fetch for key, fetch in fetched.items() if key[0] not in recreated}
        return fetched

    def _check_subscriptions(self) -> None:
        topics, start = self._topics, self._membership.start
        if start.needs_listing:
            start.known = topics.list_if_due()
        topics.check_patterns(self._assignment.topics)
        for topic, error in topics.missing.items():
            if error == UNKNOWN_TOPIC:
                start.forget(topic)
        self._tell(self._session.health.missing, topics.missing)

    def _fetch(self, *, all_partitions: bool) -> dict[Key, Fetch]:
        client, assigned = self._client, self._assignment.partitions
        # Read before fetching: if the queue is then empty, no record below a log's start is still on its way.
        log_starts = {key: self._log_start(key) for key in assigned} if all_partitions else {}
        # `consume` would wait for a whole batch, and `poll` returns with the first record.
        records = client.consume(_BATCH, 0)
        if not records and (first := client.poll(_POLL_TIME)) is not None:
            records = [first]
        fetched = {key: Fetch(own, self._log_start(key)) for key, own in self._sort(records).items()}
        has_gone_quiet, self._was_busy = self._was_busy and not records, bool(records)
        if assigned and (has_gone_quiet or (all_partitions and len(records) < _BATCH)):
            for each in client.position([*assigned.values()]):
                position = Position(each.offset, each.leader_epoch) if each.offset >= 0 else None
                fetched.setdefault(key_of(each), Fetch([], log_starts.get(key_of(each), -1), position))
        return fetched

    def _sort(self, records: list[Message]) -> dict[Key, list[Message]]:
        by_partition: dict[Any, list[Message]] = {}
        for record in records:
            if (error := record.error()) is None:
                by_partition.setdefault((record.topic(), record.partition()), []).append(record)
            elif error.fatal() or error.code() == KafkaError._FATAL:
                self._fatal = True
                raise Fenced if _is_fencing(error) else KafkaException(error)
            else:
                self._tell(self._session.health.refused, record.topic() or "", error)
        return by_partition

    def _log_start(self, key: Key) -> int:
        # Under `error`, librdkafka stops at a gap, and the group's offset must stay before it.
        if self._membership.start.reset == "error":
            return -1
        return self._client.get_watermark_offsets(TopicPartition(*key), cached=True)[0]

    def _look_at_topics(self, max_age: float, coming: Collection[str] = ()) -> None:
        if self._topics.recreated or time.monotonic() < self._looked_at + min(max_age, _RECENT):
            return
        self._looked_at = time.monotonic()
        self._topics.refresh(self._assignment.topics.union(coming), max_age)
        for topic in self._topics.recreated:
            # librdkafka would go on from its old position, so this takes a new client.
            mount = repr(self._membership.mount)
            log.warning(
                "A topic was created again, so it is read from its start", mount=mount, kafka_topic=topic
            )
            self._membership.start.forget(topic)
            self._tell(self._ending.set)

    def _apply(self, orders: Orders) -> None:
        if orders.resume:
            self._look_at_topics(_RECENT)
        self._offsets.store(orders.progress)
        if orders.pause:
            self._client.pause(_partitions(orders.pause))
        if orders.resume:
            self._client.resume(_partitions(orders.resume))

    def _leave(self, progress: Mapping[Key, Position]) -> None:
        """Workers that stop together put their group into a rebalance, which refuses commits for a while."""
        deadline = time.monotonic() + LAST_COMMIT_TIME
        self._offsets.release(progress)
        while self._offsets.owed and self._follow_rebalance(deadline):
            self._offsets.commit_owed()
        if self._membership.leaves_by_unsubscribing:
            # `close` tells the group nothing if we have no partition or are still joining. The next rebalance,
            # and the other members' commits, would then wait until our session timed out.
            self._client.unsubscribe()
            while self._client.memberid() and self._follow_rebalance(deadline):
                pass

    def _follow_rebalance(self, deadline: float) -> bool:
        """Poll once, and return whether there is time left. The records are left to the next member."""
        time.sleep(0.02)
        self._sort(self._client.consume(_BATCH, 0))
        return time.monotonic() < deadline

    def _on_assign(self, client: Consumer, partitions: list[TopicPartition]) -> None:
        if self._closing:
            return
        self._excused_at = time.monotonic()
        if partitions:
            self._look_at_topics(0, {each.topic for each in partitions})
        self._tell(self._session.assigned, self._assignment.add(partitions))

    def _on_revoke(self, client: Consumer, partitions: list[TopicPartition], *, lost: bool = False) -> None:
        if not self._closing:
            keys = [key_of(each) for each in partitions]
            self._offsets.release(self._ask(self._session.release(keys)), lost=lost)
            self._assignment.remove(keys)

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        error = error or first_error(partitions)
        if error is None or error.code() != KafkaError._NO_OFFSET:
            self._tell(self._session.health.committed, error)

    def _on_statistics(self, text: str) -> None:
        if not self._closing:
            statistics = msgspec.json.decode(text, type=Statistics)
            self._tell(self._session.sampled, statistics)
            self._check_coordinator(statistics.cgrp.state == "up")

    def _check_coordinator(self, is_up: bool) -> None:
        """After a broker's restart, librdkafka may never find its coordinator again. A new client does."""
        now = time.monotonic()
        if is_up or (self._excused_at is not None and not self._topics.is_answered):
            self._excused_at = now
        elif self._excused_at and now - self._excused_at > _SEARCH_TIME and not self._assignment.partitions:
            mount, self._excused_at = repr(self._membership.mount), None
            log.warning("The group's coordinator is not found, so a new client joins", mount=mount)
            self._tell(self._ending.set)

    def _ask(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _tell(self, call: Callable[..., object], *arguments: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(call, *arguments)


def _partitions(keys: list[Key]) -> list[TopicPartition]:
    return [TopicPartition(*key) for key in keys]


def _is_fencing(error: KafkaError) -> bool:
    # A fatal error comes with a code of its own, and names its cause only in its text.
    return KafkaError(KafkaError.FENCED_INSTANCE_ID).str() in error.str()
