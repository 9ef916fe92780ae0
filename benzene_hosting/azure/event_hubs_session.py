"""One connection to a hub. The SDK decides who owns a partition; what is checkpointed is decided here."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from azure.eventhub import EventData
from azure.eventhub.aio import EventHubConsumerClient, EventHubProducerClient, PartitionContext

from benzene import Context, Headers
from benzene.logs import log
from benzene_hosting.azure.amqp import as_sent, body_of, cancel_all
from benzene_hosting.azure.entities import (
    DEAD_LETTER_GROUP,
    DEAD_LETTER_REASON,
    DEAD_LETTER_SOURCE,
    DEAD_LETTER_STATUS,
    source_hub,
)
from benzene_hosting.azure.event_hubs_client import WatchedClient
from benzene_hosting.azure.event_hubs_settings import EventHubSettings
from benzene_hosting.azure.event_hubs_store import EARLIEST, STORE_TIME, Checkpoints
from benzene_hosting.oneway import Partition, failure_reason
from benzene_hosting.oneway.record_ids import identify_event

#: How often the SDK itself looks for events in an empty buffer, in seconds.
_POLL = 0.05


class _Reader:
    """A partition, for as long as this worker owns it."""

    def __init__(self, partition: Partition[EventData], place: PartitionContext) -> None:
        self.partition = partition
        self.place = place
        self.last_sequence_number = -1
        self.checkpointed: EventData | None = None
        #: An older checkpoint must not land after a newer one.
        self.writing = asyncio.Lock()
        self.closing: asyncio.Task[None] | None = None


class Session:
    def __init__(self, mount: EventHubSettings) -> None:
        self._mount = mount
        self._readers: dict[str, _Reader] = {}
        #: How often each partition's link has failed to open, while it is closed.
        self._unreachable: dict[str, int] = {}
        #: The SDK would wait for ever on a peer that accepts a connection and says nothing.
        self._patience = max(mount.lease_duration, 10)
        self._checkpoints: Checkpoints | None = None
        #: The hub has been made again, so this session's positions mean nothing.
        self._outdated = False
        #: A call to the store has failed since the last probe.
        self._write_failed = False
        self._dead_letters: EventHubProducerClient | None = None

    async def run(self) -> None:
        mount = self._mount
        async with AsyncExitStack() as stack:
            client = await self._connect(stack)
            async with asyncio.timeout(self._patience):
                await self._find_starts(client)
            mount.connected()
            receiving = asyncio.create_task(
                client.receive_batch(
                    self._on_events,
                    max_batch_size=mount.batch_size,
                    prefetch=mount.batch_size,
                    starting_position={**mount.starts},
                    on_partition_initialize=self._on_claimed,
                    on_partition_close=self._on_released,
                    on_error=self._on_error,
                )
            )
            growing = asyncio.create_task(self._until_partitions_are_added(client))
            try:
                while not (mount.stopping.is_set() or receiving.done() or growing.done() or self._outdated):
                    await mount.sleep(mount.checkpoint_interval)
                    await asyncio.gather(*map(self._checkpoint, self._readers.values()))
                    if "checkpoints" in mount.troubles and not mount.stopping.is_set():
                        await self._probe_store()
                # The partitions stay ours, and their leases renewed, until their running events are done.
                await asyncio.gather(*map(self._close, self._readers.values()))
            finally:
                try:
                    await client.close()  # It gives the partitions up, which a cancellation would cut short.
                finally:
                    await cancel_all({receiving, growing})
                await asyncio.gather(*map(self._close, self._readers.values()), return_exceptions=True)
                mount.troubles.pop("checkpoints", None)
            if not receiving.cancelled():
                receiving.result()

    async def _connect(self, stack: AsyncExitStack) -> WatchedClient:
        mount, host = self._mount, self._mount.host
        store = None
        if not mount.checkpoint_in_memory:
            from benzene_hosting.azure.event_hubs_blobs import BlobStore

            # Every call is repeated on a timer, and the SDK's own first retry comes after 15 s.
            blobs = mount.checkpoints
            store = await blobs.client(host, BlobStore, container_name=blobs.container, retry_total=0)
            await stack.enter_async_context(store)
        if mount.dead_letter_hub:
            producer = await mount.client(host, EventHubProducerClient, eventhub_name=mount.dead_letter_hub)
            self._dead_letters = await stack.enter_async_context(producer)
        where = {"eventhub_name": mount.event_hub, "consumer_group": mount.consumer_group}
        # The SDK's own retries would keep an outage from health.
        inspector = await mount.client(host, EventHubConsumerClient, **where, retry_total=0)
        self._inspector = await stack.enter_async_context(inspector)
        client = await mount.client(
            host,
            WatchedClient,
            **where,
            checkpoint_store=store,
            load_balancing_interval=mount.lease_duration / 6,
            partition_ownership_expiration_interval=mount.lease_duration,
        )
        client.around_open = self._open_link
        await stack.enter_async_context(client)
        if store:
            self._checkpoints = Checkpoints(
                store, client.namespace, client.eventhub_name, mount.consumer_group
            )
        return client

    async def _find_starts(self, client: WatchedClient) -> None:
        """Offsets, because `@latest` would mean somewhere else each time that a link is reopened."""
        mount, hub = self._mount, await client.get_eventhub_properties()
        starts = dict.fromkeys(hub["partition_ids"], EARLIEST)
        rewound = self._checkpoints and await self._checkpoints.rewind_if_recreated(hub["created_at"], starts)
        if rewound or mount.created_at not in (None, hub["created_at"]):
            log.warning("The hub was made again, and is read from its beginning", mount=repr(mount))
            mount.starts = starts
        mount.created_at = hub["created_at"]
        # All that a partition added since the first connection holds is later than that "latest".
        for name in starts if mount.start_from == "latest" and not mount.starts else ():
            partition = await client.get_partition_properties(name)
            if not partition["is_empty"]:
                starts[name] = partition["last_enqueued_offset"]
        mount.starts = starts | mount.starts

    async def lag(self) -> int:
        """A partition that has given no event yet is taken to be up to date."""

        async def behind(name: str, reader: _Reader) -> int:
            if reader.last_sequence_number < 0:
                return 0
            done = reader.last_sequence_number - len(reader.partition.backlog)
            end: int = (await self._inspector.get_partition_properties(name))["last_enqueued_sequence_number"]
            return max(0, end - done)

        return sum(await asyncio.gather(*(behind(*each) for each in self._readers.items())))

    async def _until_partitions_are_added(self, client: WatchedClient) -> None:
        """The SDK asks for the partitions only once, so reading a new one takes a new connection."""
        while True:
            await asyncio.sleep(self._mount.lease_duration)
            with suppress(Exception):  # The partitions' own links report an outage.
                if added := {*await client.get_partition_ids()} - self._mount.starts.keys():
                    log.info("Reconnecting for new partitions", mount=repr(self._mount), added=sorted(added))
                    return

    async def _open_link(self, name: str, open_link: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(self._patience):
                await self._require_same_hub()
                await open_link()
        except Exception as error:
            failures = self._unreachable[name] = self._unreachable.get(name, 0) + 1
            self._mount.disconnected(str(error) or type(error).__name__)
            await self._mount.host.clock.sleep(self._mount.reconnection_delay(failures))
            raise
        self._unreachable.pop(name, None)
        self._report()

    async def _require_same_hub(self) -> None:
        if (await self._inspector.get_eventhub_properties())["created_at"] != self._mount.created_at:
            self._outdated = True
            raise ConnectionError("The hub was made again.")

    def _report(self) -> None:
        if not self._readers and "checkpoints" in self._mount.troubles:
            self._mount.disconnected("no partition can be claimed without the checkpoint store")
        elif not self._unreachable:
            self._mount.connected()

    async def _on_claimed(self, place: PartitionContext) -> None:
        mount, name = self._mount, place.partition_id

        def decode(event: EventData) -> Context:
            context = mount.read(event.properties, body_of(event), event)
            identify_event(
                context, event.message_id, mount.event_hub, name, event.sequence_number, event.enqueued_time
            )
            return mount.labelled(context, event.content_type)

        async def give_up(event: EventData, context: Context) -> None:
            await self._dead_letter(event, context, name)

        # Otherwise a restart would start from a newer "latest", past a first event that had failed.
        stored = self._checkpoints if mount.start_from == "latest" else None
        while stored:
            try:
                await stored.pin(name, mount.starts[name])
                break
            except Exception as error:
                self._store_failed(error)
            await asyncio.sleep(mount.checkpoint_interval)
        partition = Partition(mount, name, decode, give_up if self._dead_letters else None)
        reader = _Reader(partition, place)
        if earlier := self._readers.get(name):  # Claimed again while one of its events still runs.
            await asyncio.wait([self._close(earlier)])
            if settled := earlier.partition.settled:
                reader.last_sequence_number = settled.sequence_number or 0
        self._readers[name] = reader
        log.info("A partition was claimed", mount=repr(mount), partition=name)

    async def _on_events(self, place: PartitionContext, events: list[EventData]) -> None:
        if reader := self._readers.get(place.partition_id):
            for event in events:
                # After a reconnection the SDK gives again what it still had in its buffer.
                if (number := event.sequence_number or 0) > reader.last_sequence_number:
                    reader.last_sequence_number = number
                    reader.partition.backlog.append(event)
            reader.partition.submit(())
            next_poll = time.monotonic() + _POLL
            try:
                if not await reader.partition.idle():
                    await asyncio.sleep(0.5)  # The partition is closing, so more events would only pile up.
                elif len(events) < self._mount.batch_size:
                    # Or the SDK would call again for every few events, while it is still reading the rest.
                    await asyncio.sleep(next_poll - time.monotonic())
            except asyncio.CancelledError:
                # The partition is no longer ours, and the SDK says so only once its link has closed.
                self._close(reader)
                raise

    async def _on_released(self, place: PartitionContext, reason: object) -> None:
        def forget(_: object) -> None:
            if self._readers.get(name) is reader:
                del self._readers[name]
            log.info("A partition was released", mount=repr(self._mount), partition=name)

        if reader := self._readers.get(name := place.partition_id):
            (closing := self._close(reader)).add_done_callback(forget)
            # Less than a round of balancing: after one, the SDK may start a second receiver beside this one.
            await asyncio.wait([closing], timeout=self._mount.lease_duration / 12)
        self._unreachable.pop(name, None)
        if not self._mount.stopping.is_set():
            self._report()

    async def _on_error(self, place: PartitionContext | None, error: Exception) -> None:
        if place is None:
            self._store_failed(error)
        else:  # Usually another worker has taken the partition. If not, the SDK claims it again.
            where = {"mount": repr(self._mount), "partition": place.partition_id}
            log.info("A partition's link closed", **where, reason=str(error))
            if reader := self._readers.get(place.partition_id):
                self._close(reader)

    def _close(self, reader: _Reader) -> asyncio.Task[None]:
        async def close() -> None:
            await reader.partition.close()
            await self._checkpoint(reader)

        reader.closing = reader.closing or asyncio.create_task(close())
        return reader.closing

    async def _checkpoint(self, reader: _Reader) -> None:
        async with reader.writing:
            if (settled := reader.partition.settled) is reader.checkpointed or self._outdated:
                return
            try:
                async with asyncio.timeout(STORE_TIME):
                    await reader.place.update_checkpoint(settled)
                reader.checkpointed = settled
            except Exception as error:
                self._store_failed(error)

    def _store_failed(self, error: Exception) -> None:
        if "checkpoints" not in self._mount.troubles:
            log.warning("The checkpoint store failed", mount=repr(self._mount), exc_info=error)
        self._mount.troubles["checkpoints"] = "failing"
        self._write_failed = True
        self._report()

    async def _probe_store(self) -> None:
        """End the warning once a whole interval has passed with no failure, and the store answers."""
        failed, self._write_failed = self._write_failed, False
        if self._checkpoints and not failed:
            with suppress(Exception):
                await self._checkpoints.partitions()
                del self._mount.troubles["checkpoints"]
                log.info("The checkpoint store works again", mount=repr(self._mount))
                self._report()

    async def _dead_letter(self, event: EventData, context: Context, partition: str) -> None:
        assert self._dead_letters is not None
        mount, own = self._mount, event.properties or {}
        status = context.result.status if context.result else "no result"
        added = {DEAD_LETTER_STATUS: status, DEAD_LETTER_REASON: failure_reason(context)}
        # A dead letter that fails in its turn goes on naming the first event.
        if source_hub(Headers.of(own)) in ("", mount.event_hub.lower()):
            added[DEAD_LETTER_SOURCE] = f"{mount.event_hub}/{partition}/{event.sequence_number}"
            added[DEAD_LETTER_GROUP] = mount.consumer_group
        letter = EventData(body_of(event))
        letter.message_id = str(context.message_id)
        if event.content_type:
            letter.content_type = event.content_type
        letter.properties = {name: as_sent(value) for name, value in own.items()}
        letter.properties |= {name.encode(): value for name, value in added.items()}
        key = event.partition_key
        await self._dead_letters.send_event(letter, partition_key=key.decode() if key else None)
