"""A producer whose writes can be awaited. The sender and the consumer's dead-lettering both use it."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from benzene.logs import log
from benzene_hosting.kafka.clients import open_client
from benzene_hosting.kafka.resend import Record
from benzene_hosting.kafka.topic_writer import TopicWriter
from benzene_hosting.oneway.consumer import finish
from benzene_hosting.parts import Part

#: How long closing waits for records that are still on their way.
_FLUSH_TIME = 5
_POLL_TIME = 0.1
#: Authentication and TLS errors, which waiting will not mend.
_DENIALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
#: After one of those, how long writes wait for another connection to confirm something.
_DENIAL_TIME = 1

Report = tuple["asyncio.Future[KafkaError | None]", KafkaError | None]


class ConfirmingProducer:
    """After a fatal error, which ends an idempotent client for good, the next write opens another."""

    def __init__(self, owner: Part, settings: Mapping[str, Any], mute: str = "") -> None:
        self._open = lambda callbacks: open_client(Producer, owner, {**settings, **callbacks}, mute)
        self._on_error = settings.get("error_cb")
        self._opening, self._queueing = asyncio.Lock(), asyncio.Lock()
        self._link: _Link | None = None
        self._writers: dict[str, TopicWriter] = {}

    async def open(self) -> "_Link":
        async with self._opening:
            if self._link is None or self._link.closing:
                link = _Link(self._on_error)
                link.start(await asyncio.to_thread(self._open, {"error_cb": link.on_error}))
                self._link = link
            return self._link

    async def write(self, record: Record) -> KafkaError | None:
        """Wait for the broker's confirmation, and return the error if there is none."""
        # Concurrent writers then reach librdkafka in one burst, which it sends as one batch.
        await asyncio.sleep(0)
        topic = record[0]
        writer = self._writers.get(topic) or self._writers.setdefault(topic, TopicWriter(self._write))
        try:
            return await writer.write(record)
        except KafkaException as refusal:  # From librdkafka, before the record had a batch.
            error: KafkaError = refusal.args[0]
            return error

    async def close(self) -> None:
        await finish({each.resending for each in self._writers.values() if each.resending}, _FLUSH_TIME)
        if self._link is not None:
            self._link.closing = True
            await self._link.closed.wait()

    async def _write(self, record: Record) -> KafkaError | None:
        topic, value, key, headers = record
        # First come, first served, so that no record passes one that waits for room or for a new client.
        async with self._queueing:
            while True:
                link = self._link
                if link is None or link.closing:
                    link = await self.open()
                confirmed: asyncio.Future[KafkaError | None] = link.loop.create_future()
                try:
                    link.client.produce(
                        topic, value, key, callback=partial(link.report, confirmed), headers=headers
                    )
                    break
                except BufferError:
                    await asyncio.sleep(0.01)
                except KafkaException as refusal:
                    link.closing |= refusal.args[0].code() == KafkaError._FATAL
                    raise
        return await confirmed


class _Link:
    """One client, and the thread that waits for its delivery reports."""

    def __init__(self, on_error: Callable[[KafkaError], object] | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.closing = False
        self.closed = asyncio.Event()
        self._on_error = on_error
        self._reports: list[Report] = []
        #: Why a connection was refused, if no write has been confirmed since.
        self._denial: KafkaError | None = None

    def start(self, client: Producer) -> None:
        self.client = client
        threading.Thread(target=self._serve, name="benzene-kafka-producer", daemon=True).start()

    def report(
        self, confirmed: "asyncio.Future[KafkaError | None]", error: KafkaError | None, _: object
    ) -> None:
        if error is None:
            self._denial = None
        elif self._denial is not None and error.code() in (
            KafkaError._PURGE_QUEUE,
            KafkaError._MSG_TIMED_OUT,
        ):
            error = self._denial
        self._reports.append((confirmed, error))

    def on_error(self, error: KafkaError) -> None:
        if error.code() in _DENIALS:
            self._denial = error
        if self._on_error is not None:
            self._on_error(error)

    def _serve(self) -> None:
        try:
            well_at = time.monotonic()
            while not self.closing:
                self._poll()
                self._hand_over()
                if self._denial is None or not len(self.client):
                    well_at = time.monotonic()
                elif time.monotonic() - well_at > _DENIAL_TIME:
                    # librdkafka tells of a repeated error only now and then, so a new client tries next.
                    self.closing = True
                    self.client.purge(in_flight=False)
            with suppress(KafkaException):
                self.client.flush(_FLUSH_TIME)
            self.client.purge()
            self.client.poll(0)
        finally:
            self.closing = True
            self._hand_over()
            self._tell(self.closed.set)
        if not len(self.client):
            self.client.close()  # Here, or the collector would join its threads on the loop.

    def _poll(self) -> None:
        try:
            self.client.poll(_POLL_TIME)
        except Exception as error:  # A fatal error, or one from a callback in the settings.
            log.error("The Kafka producer failed, and will be replaced", exc_info=error)
            self.closing = True

    def _hand_over(self) -> None:
        # One wake-up of the loop for all of them.
        if reports := self._reports:
            self._reports = []
            self._tell(_resolve, reports)

    def _tell(self, *call: Any) -> None:
        try:
            self.loop.call_soon_threadsafe(*call)
        except RuntimeError:  # The loop has closed.
            self.closing = True


def _resolve(reports: list[Report]) -> None:
    for confirmed, error in reports:
        if not confirmed.done():
            confirmed.set_result(error)
