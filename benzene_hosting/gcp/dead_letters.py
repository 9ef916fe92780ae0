"""A subscription's dead letters, which are in a subscription of its dead-letter topic."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Final

from google.api_core.exceptions import DeadlineExceeded, GoogleAPICallError

from benzene import Context
from benzene_hosting.gcp import messages as names
from benzene_hosting.gcp.client import Client, WireMessage
from benzene_hosting.gcp.leases import Leased, Leases
from benzene_hosting.gcp.messages import PubSubMessage
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.parts import DeadLetter

#: For how many seconds a subscription that was found is taken to exist. Pub/Sub limits the rate of lookups.
_LOOKUP_INTERVAL: Final = 10
#: Pub/Sub cannot be browsed or counted. A look pulls until this many pulls in a row have found nothing.
_EMPTY_PULLS: Final = 2
_PULL_TIMEOUT: Final = 5
_MOST_LETTERS: Final = 100_000
_MOST_BYTES: Final = 256 * 2**20
_NOT_COPIED: Final = (names.RESERVED_PREFIX, names.DEAD_LETTER_PREFIX, names.REASON, names.REPLAY_FOR)


class DeadLetterTopic:
    """`source` is the subscription that gives messages up, and `keeper` the one that keeps them."""

    def __init__(
        self, client: Client, source: str, keeper: str, read: Callable[[PubSubMessage], Context]
    ) -> None:
        self._client = client
        self._source = source
        self._keeper = keeper
        self._read = read
        _, project, _, id = source.split("/")
        self._marks = {names.SOURCE: id, names.SOURCE_PROJECT: project}
        self._topic, self._next_lookup = "", 0.0
        self._looking_up = asyncio.Lock()

    async def add(self, message: PubSubMessage, context: Context, reason: str) -> None:
        """Pub/Sub cannot dead-letter on request, so publish a copy. The caller acknowledges the message."""
        async with self._looking_up:
            if time.monotonic() >= self._next_lookup:
                self._topic = await self._find_topic()
                self._next_lookup = time.monotonic() + _LOOKUP_INTERVAL
        marks = {
            **self._marks,
            names.REASON: reason.encode()[: names.LONGEST_VALUE].decode(errors="ignore"),
        }
        if context.delivery_count:
            marks[names.DELIVERY_COUNT] = str(context.delivery_count)
        await self._copy(message, self._topic, marks)

    async def _find_topic(self) -> str:
        keeper = await self._look_up(self._keeper)
        if keeper.filter or keeper.detached:
            raise DeadLetterRefused(
                "dead_letter_subscription has a filter or is detached, and may keep nothing."
            )
        own_topic = None
        with suppress(DeadLetterRefused):  # A subscriber need not be allowed to see its own subscription.
            own_topic = (await self._look_up(self._source)).topic
        if keeper.topic == own_topic:
            raise DeadLetterRefused("dead_letter_subscription needs a topic of its own.")
        return str(keeper.topic)

    async def _look_up(self, subscription: str) -> Any:
        try:
            return await self._client.call("GetSubscription", subscription)
        except GoogleAPICallError as error:
            reason = f"The subscription {names.short_name(subscription)} could not be looked up"
            raise DeadLetterRefused(f"{reason}: {type(error).__name__}.") from error

    async def _copy(self, message: PubSubMessage, topic: str, marks: Mapping[str, str]) -> None:
        kept = {name: value for name, value in message.attributes.items() if not name.startswith(_NOT_COPIED)}
        attributes = {**({names.MESSAGE_ID: message.id} if message.id else {}), **kept, **marks}
        copy = WireMessage(data=message.data, attributes=attributes, ordering_key=message.ordering_key)
        await self._client.call("Publish", topic, messages=[copy])

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        async with self._holding(None) as (_, found, is_whole):
            pass
        for message in found:
            yield self._letter(message)
        if not is_whole:
            raise DeadLetterRefused(
                "There are too many to hold at once. Replay or drop these, and repeat this."
            )

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(ids, (await self._look_up(self._source)).topic)

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(ids, None)

    async def _remove(self, ids: Collection[str], replay_to: str | None) -> list[str]:
        async with self._holding(set(ids)) as (leases, found, _):
            for message in found:
                if replay_to is not None:
                    await self._copy(message, replay_to, {names.REPLAY_FOR: self._marks[names.SOURCE]})
                await leases.acknowledge_surely(message)
        return [message.id for message in found]

    @asynccontextmanager
    async def _holding(self, ids: set[str] | None) -> AsyncIterator[tuple[Leases, list[Leased], bool]]:
        """Lease the source's dead letters, or those with these ids: oldest first, and whether that is all."""
        keeper = await self._look_up(self._keeper)
        if keeper.HasField("dead_letter_policy") or keeper.enable_message_ordering:
            raise DeadLetterRefused(
                "dead_letter_subscription must have no dead-letter policy, under which a look uses up a delivery, "
                "and no message ordering, under which it sees only the first messages of a key."
            )
        found: dict[str, Leased] = {}
        seen = empty = 0
        async with Leases(self._client, self._keeper) as leases:
            while empty < _EMPTY_PULLS and seen < _MOST_LETTERS and leases.size < _MOST_BYTES:
                empty += 1
                with suppress(DeadlineExceeded):
                    for message in await leases.pull(1000, _PULL_TIMEOUT):
                        seen, empty = seen + 1, 0
                        if self._is_ours(message) and (ids is None or message.id in ids):
                            found[message.id] = message
                if ids is not None and len(found) == len(ids):
                    break
            yield leases, sorted(found.values(), key=lambda each: each.publish_time), empty == _EMPTY_PULLS

    def _is_ours(self, message: PubSubMessage) -> bool:
        """Several subscriptions may share the topic. An emulator does not say whose a dead letter is."""
        return all(message.attributes.get(name, own) == own for name, own in self._marks.items())

    def _letter(self, message: PubSubMessage) -> DeadLetter:
        context, count = self._read(message), message.attributes.get(names.DELIVERY_COUNT, "")
        return DeadLetter(
            message.id,
            context.topic.id,
            context.message_id,
            context.headers.pop(names.REASON, "max_delivery_attempts exceeded"),
            int(count) if count.isdecimal() else None,
            datetime.fromtimestamp(message.publish_time, UTC),
            context.headers,
            message.data,
        )
