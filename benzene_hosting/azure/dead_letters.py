"""The dead letters of a queue or subscription of Service Bus."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from typing import Any

from benzene_hosting.azure.amqp import as_sent, seconds_until
from benzene_hosting.azure.entities import ORIGINAL_ID, REPLAY_FOR, ServiceBusReader
from benzene_hosting.azure.subscription_rules import read_rules
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.parts import DeadLetter

_PAGE = 100
#: After this many seconds, browsing skips messages that arrived since it began, or it might never end.
_OVERTIME = 15
#: How many seconds a receive waits for a message that a peek has shown.
_PATIENCE = 5
#: In a sequence number, the bits below those of the partition.
_WITHIN_PARTITION = 2**48 - 1
#: The properties that say why a message was given up, or that an earlier replay added.
_ADDED = ("deadletterreason", "deadlettererrordescription", ORIGINAL_ID, REPLAY_FOR)
#: The fields of AMQP that belong to one send.
_OF_ONE_SEND = ("message_id", "user_id", "creation_time", "absolute_expiry_time")


class ServiceBusDeadLetters:
    """A letter's id is its sequence number."""

    def __init__(
        self, mount: ServiceBusReader, client: Any, administration: Callable[[], Awaitable[Any]]
    ) -> None:
        self._mount = mount
        self._client = client
        self._administration = administration

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        async with aclosing(self._browse(1)) as messages:
            async for message in messages:
                context = self._mount.read(message, addressed=False)
                why = [context.headers.pop(name, "") for name in _ADDED[:2]]
                body = context.body
                yield DeadLetter(
                    id=str(message.sequence_number),
                    topic=context.topic.id,
                    message_id=context.message_id,
                    reason=": ".join(filter(None, why)) or "unknown",
                    # For any other reason, the count leaves out the last delivery, if there was one.
                    attempts=message.delivery_count if why[0] == "MaxDeliveryCountExceeded" else None,
                    failed_at=None,
                    headers=context.headers,
                    body=body if isinstance(body, bytes | None) else repr(body).encode(),
                )

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        will_arrive, excluded = None, list[int]()
        if path := self._mount.subscription_path:
            async with await self._administration() as administration:
                will_arrive = await read_rules(administration, path)

        async def send(message: Any) -> bool:
            copy = self._copy(message)
            if will_arrive and not will_arrive(copy):
                excluded.append(message.sequence_number)
                return False
            await sender.send_messages(copy)
            return True

        async with self._mount.sender(self._client) as sender:
            replayed = await self._remove(ids, send)
        if excluded:
            raise DeadLetterRefused(
                f"{len(replayed)} replayed, and {len(excluded)} left, such as {excluded[0]}, which the rules of "
                f"{path} might discard. Add a rule to it with the SQL filter [{REPLAY_FOR}] = '{path}'"
            )
        return replayed

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(ids, None)

    async def _browse(self, first: int) -> AsyncGenerator[Any, None]:
        """Peeking locks nothing and counts no delivery. A page may be short, or now and then empty, before the end."""
        began, empty_pages = time.time(), 0
        async with self._mount.receiver(self._client, sub_queue="deadletter") as receiver:
            while empty_pages < 2:
                page = await receiver.peek_messages(_PAGE, sequence_number=first)
                empty_pages = 0 if page else empty_pages + 1
                for message in page:
                    first = message.sequence_number + 1
                    if time.time() > began + _OVERTIME and message.enqueued_time_utc.timestamp() > began:
                        first = (message.sequence_number | _WITHIN_PARTITION) + 1
                        break
                    yield message

    async def _present(self, ids: Collection[str]) -> set[int]:
        """The ids that a peek finds. Receiving in search of a missing id would lock every message."""
        numbers = {int(id) for id in ids if id.isdecimal() and len(id) < 20 and str(int(id)) == id}
        present: set[int] = set()
        if numbers := {number for number in numbers if number < 2**63}:
            last = max(numbers)
            async with aclosing(self._browse(min(numbers))) as messages:
                async for message in messages:
                    present |= {message.sequence_number} & numbers
                    if message.sequence_number >= last:
                        break
        return present

    async def _remove(
        self, ids: Collection[str], may_go: Callable[[Any], Awaitable[bool]] | None
    ) -> list[str]:
        """A message cannot be asked for by its number. So those ahead of it are received, and kept locked meanwhile."""
        wanted, removed = await self._present(ids), list[str]()
        async with self._mount.receiver(self._client, sub_queue="deadletter") as receiver:
            locks = _Locks(receiver)
            try:
                while wanted and (messages := await locks.receive()):
                    for message in messages:
                        await locks.keep()
                        if (number := message.sequence_number) in wanted:
                            wanted.remove(number)
                            if may_go is None or await may_go(message):
                                await locks.complete(message)
                                removed.append(str(number))
            finally:
                await locks.release()
        if stuck := await self._present([str(number) for number in wanted]):
            raise DeadLetterRefused(
                f"{len(removed)} dead letters are done. {len(stuck)} more, such as {min(stuck)}, "
                "are deferred or locked by another reader."
            )
        return removed

    def _copy(self, message: Any) -> Any:
        """A copy with a new id and no time to live. With the original's, the broker might silently discard it."""
        from azure.servicebus.amqp import AmqpAnnotatedMessage

        raw, context = message.raw_amqp_message, self._mount.read(message, addressed=False)
        fields = {name: as_sent(value) for name, value in raw.properties.items() if name not in _OF_ONE_SEND}
        own = ((as_sent(name), as_sent(value)) for name, value in (raw.application_properties or {}).items())
        properties = {name: value for name, value in own if name.lower() not in _ADDED}
        new_id = str(uuid.uuid4())
        properties[ORIGINAL_ID] = context.message_id or new_id
        if path := self._mount.subscription_path:
            properties[REPLAY_FOR] = path
        kind = raw.body_type.value
        body: dict[str, Any] = {f"{kind}_body": as_sent(raw.body) if kind == "value" else list(raw.body)}
        return AmqpAnnotatedMessage(
            properties={**fields, "message_id": new_id},
            application_properties=properties,
            annotations={"x-opt-partition-key": key} if (key := message.partition_key) else None,
            **body,
        )


class _Locks:
    """The messages that one receiver has locked. A receiver cannot be shared, so no background task renews them."""

    def __init__(self, receiver: Any) -> None:
        self._receiver = receiver
        self._held: dict[int, Any] = {}
        self._interval = self._renewed = 0.0

    async def receive(self) -> list[Any]:
        """Lock more messages, and return the new ones; none once no more come."""
        ends = time.monotonic() + _PATIENCE
        while time.monotonic() < ends:
            await self.keep()
            messages = await self._receiver.receive_messages(_PAGE, 1)
            if messages and not self._interval:
                self._interval = max(seconds_until(messages[0].locked_until_utc) / 3, 1)
                self._renewed = time.monotonic()
            new = [message for message in messages if message.sequence_number not in self._held]
            self._held.update((message.sequence_number, message) for message in messages)
            if new:
                return new
        return []

    async def keep(self) -> None:
        if time.monotonic() > self._renewed + self._interval:
            self._renewed = time.monotonic()
            await self._for_each(self._receiver.renew_message_lock)

    async def complete(self, message: Any) -> None:
        await self._receiver.complete_message(message)
        del self._held[message.sequence_number]

    async def release(self) -> None:
        """Abandoning is harmless, since a dead-letter queue has no limit on deliveries."""
        await self._for_each(self._receiver.abandon_message)

    async def _for_each(self, call: Callable[[Any], Awaitable[Any]]) -> None:
        """Errors are ignored: the lock then lapses, and its message stays where it is."""
        held = list(self._held.values())
        for first in range(0, len(held), _PAGE):
            await asyncio.gather(*map(call, held[first : first + _PAGE]), return_exceptions=True)
