"""Pulls messages, keeps them leased, and settles them in batches."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Final, Self

from benzene.logs import log
from benzene_hosting.gcp.client import TRANSIENT, Client
from benzene_hosting.gcp.messages import PubSubMessage
from benzene_hosting.oneway.consumer import finish

#: In `Leases._changes`: acknowledge the message instead of setting its deadline.
_ACKNOWLEDGE: Final = -1
LONGEST_LEASE: Final = 600
#: A first lease is the subscription's own, of 10 s or more. Most messages are settled before they need another.
_FIRST_RENEWAL: Final = 2
#: A request may have 512 KB.
_MOST_IDS: Final = 1000
_CALL_TIMEOUT: Final = 4
_MOST_TRIES: Final = 60


@dataclass(slots=True, eq=False, repr=False)
class Leased(PubSubMessage):
    ack_id: str
    renew_at: float
    #: How many calls about this message have failed in a row.
    failures: int = 0
    #: Set by `acknowledge_surely`: why the acknowledgement was refused, or an empty string.
    refusal: asyncio.Future[str] | None = None


class Leases:
    """One subscription's leased messages. On exit, it releases those that are not settled."""

    def __init__(self, client: Client, subscription: str, duration: int = 60) -> None:
        self._client = client
        self._subscription = subscription
        self._duration = duration
        self._leased: set[Leased] = set()
        #: Each message's new deadline. Changes are sent in rounds, so that a renewal cannot overtake a release.
        self._changes: dict[Leased, int] = {}
        self._sending: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        #: The bytes of data that are leased.
        self.size = 0

    async def __aenter__(self) -> Self:
        self._renewing = asyncio.create_task(self._renew())
        return self

    async def __aexit__(self, *error: object) -> None:
        self._renewing.cancel()
        for message in list(self._leased):
            self.release(message)
        await finish([self._sending] if self._sending else [], _CALL_TIMEOUT + 1)

    async def pull(self, count: int, timeout: float, *, wait: bool = True) -> list[Leased]:
        path = self._subscription
        reply = await self._client.call(
            "Pull", path, timeout, max_messages=count, return_immediately=not wait
        )
        found, renew_at = [], time.monotonic() + _FIRST_RENEWAL
        for each in reply.received_messages:
            sent = each.message
            published = sent.publish_time
            message = Leased(
                sent.message_id,
                sent.data,
                dict(sent.attributes),
                sent.ordering_key,
                published.seconds + published.nanos / 1e9,
                each.delivery_attempt,
                path,
                each.ack_id,
                renew_at,
            )
            self.size += len(message.data)
            found.append(message)
        self._leased.update(found)
        return found

    async def wait_until_below(self, size: int) -> None:
        while self.size >= size:
            self._settled.clear()
            await self._settled.wait()

    def release(self, message: Leased, seconds: int = 0) -> None:
        """End the lease, so that the message is redelivered after `seconds`."""
        if message in self._leased:
            self._leased.remove(message)
            self.size -= len(message.data)
            self._settled.set()
            self._change(message, seconds)

    def acknowledge(self, message: Leased) -> None:
        """Acknowledge with the next round, without waiting. A refusal is logged."""
        self.release(message, _ACKNOWLEDGE)

    async def acknowledge_surely(self, message: Leased) -> None:
        """Wait for Pub/Sub's answer, and raise if that is a refusal."""
        message.refusal = asyncio.Future()
        self.acknowledge(message)
        if refusal := await message.refusal:
            raise ConnectionError(f"Pub/Sub did not take the acknowledgement: {refusal}.")

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            for message in self._leased:
                if message.renew_at <= now:
                    message.renew_at = now + self._duration / 3
                    self._change(message, self._duration)

    def _change(self, message: Leased, seconds: int) -> None:
        self._changes[message] = seconds
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._changes:
            alike = defaultdict[int, list[Leased]](list)
            for message, seconds in self._changes.items():
                alike[seconds].append(message)
            self._changes.clear()
            calls = (
                self._send(messages[first : first + _MOST_IDS], seconds)
                for seconds, messages in alike.items()
                for first in range(0, len(messages), _MOST_IDS)
            )
            if any(await asyncio.gather(*calls)):
                await asyncio.sleep(0.5)

    async def _send(self, messages: list[Leased], seconds: int) -> bool:
        """Send one change for these messages, and return whether some must be tried again."""
        refusals, again, lost = await self._call([each.ack_id for each in messages], seconds), False, []
        for message in messages:
            refusal = refusals.get(message.ack_id, "")
            message.failures = message.failures + 1 if refusal else 0
            if refusal.startswith("TRANSIENT_") and message.failures < _MOST_TRIES:
                self._changes.setdefault(message, seconds)
                again = True
            elif seconds == _ACKNOWLEDGE and message.refusal and not message.refusal.done():
                message.refusal.set_result(refusal)
            elif refusal:
                lost.append(refusal)
                if refusal.startswith("PERMANENT_"):
                    message.renew_at = math.inf
        if lost:
            log.warning(
                "Messages could not be settled or kept leased, and will come again",
                subscription=self._subscription,
                count=len(lost),
                reason=lost[0],
            )
        return again

    async def _call(self, ids: list[str], seconds: int) -> dict[str, str]:
        """Why each id was refused, in the words of exactly-once delivery, which answers for each on its own."""
        call, path = self._client.call, self._subscription
        try:
            if seconds == _ACKNOWLEDGE:
                await call("Acknowledge", path, _CALL_TIMEOUT, ack_ids=ids)
            else:
                await call(
                    "ModifyAckDeadline", path, _CALL_TIMEOUT, ack_ids=ids, ack_deadline_seconds=seconds
                )
        except Exception as error:
            named = getattr(error, "metadata", None) or {}
            prefix = "TRANSIENT_" if isinstance(error, TRANSIENT) else ""
            own = {id: named[id] for id in ids if id in named}
            return own or dict.fromkeys(ids, prefix + type(error).__name__)
        return {}
