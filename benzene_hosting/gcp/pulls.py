"""A subscription as a queue. Each pull asks for no more than can run, which a stream's flow control cannot do."""

import asyncio
import math
from collections.abc import Hashable, Sequence
from typing import Final

from google.api_core.exceptions import DeadlineExceeded, PermissionDenied

from benzene import Context
from benzene.logs import log
from benzene_hosting.gcp.client import TRANSIENT, Client
from benzene_hosting.gcp.dead_letters import DeadLetterTopic
from benzene_hosting.gcp.leases import LONGEST_LEASE, Leased, Leases
from benzene_hosting.gcp.settings import PullSettings
from benzene_hosting.oneway import QueueSource

#: Pub/Sub ends an empty pull by itself. One that is cut short may have taken messages, which then wait out a lease.
_PULL_TIMEOUT: Final = 120


async def has_ordering(client: Client, subscription: str) -> bool:
    try:
        return bool((await client.call("GetSubscription", subscription)).enable_message_ordering)
    except PermissionDenied:  # The subscriber's role does not include it.
        log.info("The subscription cannot be looked up, so `ordered` is true unless it is set")
        return True


class Pulls(QueueSource[Leased]):
    def __init__(self, mount: PullSettings, leases: Leases, letters: DeadLetterTopic, ordered: bool) -> None:
        self.max_held_bytes = mount.max_memory / 2
        self._mount = mount
        self._leases = leases
        self._letters = letters
        self._ordered = ordered
        self._batch_size = mount.batch_size or min(math.ceil(mount.concurrency / 2), 1000)
        #: The open pulls and their sizes. They outlast a `receive`, so that an empty pull holds up no other.
        self._pulls: dict[asyncio.Task[list[Leased]], int] = {}
        self._failures = 0

    def close(self) -> None:
        for pull in self._pulls:
            if not pull.cancel() and not pull.cancelled():
                pull.exception()  # Nobody is left to act on it.
        self._pulls.clear()  # A call that anything still holds keeps its connection open.

    async def receive(self, limit: int) -> Sequence[Leased]:
        if not self._pulls:
            await self._leases.wait_until_below(self._mount.max_memory)
        room = limit - sum(self._pulls.values()) if self._leases.size < self._mount.max_memory else 0
        most = 1 if self._failures else max(4, 32 // self._batch_size)
        while room > 0 and len(self._pulls) < most:
            count = min(room, self._batch_size)
            self._pulls[asyncio.create_task(self._pull(count))] = count
            room -= count
        await asyncio.wait(self._pulls, return_when=asyncio.FIRST_COMPLETED)
        messages = []
        for pull in [pull for pull in self._pulls if pull.done()]:
            del self._pulls[pull]
            messages += pull.result()
        # A key's messages go back together, and each time that counts against them all. So those that came with
        # a failing one would be dead-lettered with it, never having run.
        if self._ordered and any(each.delivery_attempt and each.ordering_key for each in messages):
            self._batch_size = self._mount.batch_size or 1
        return messages

    async def _pull(self, count: int) -> list[Leased]:
        """A transient error is waited out here. Reconnecting would give back every held message."""
        mount, failures = self._mount, self._failures
        try:
            # After a failure the pull returns immediately, so that health sees the recovery.
            messages = await self._leases.pull(count, _PULL_TIMEOUT, wait=not failures)
        except TRANSIENT as error:
            self._failures = failures + 1
            if failures:
                mount.disconnected(str(error))
            if failures or not isinstance(error, DeadlineExceeded):
                await mount.back_off(mount.reconnection_delay(self._failures))
            return []
        self._failures = 0
        mount.connected()
        return messages

    def decode(self, message: Leased) -> Context:
        return self._mount.decode(message)

    def group(self, message: Leased) -> Hashable | None:
        return (self._ordered and message.ordering_key) or None

    async def acknowledge(self, message: Leased, context: Context) -> None:
        if self.group(message) is None:
            self._leases.acknowledge(message)
        else:  # The key's next message must not run if this one will be redelivered.
            await self._leases.acknowledge_surely(message)

    async def release(self, message: Leased) -> None:
        # Without waiting, so that a key's messages go back in one call, before any can be delivered again.
        self._leases.release(message)

    async def postpone(self, message: Leased, seconds: float) -> bool:
        self._leases.release(message, min(math.ceil(seconds), LONGEST_LEASE))
        return True

    async def dead_letter(self, message: Leased, context: Context, reason: str) -> None:
        await self._letters.add(message, context, reason)
        await self.acknowledge(message, context)
