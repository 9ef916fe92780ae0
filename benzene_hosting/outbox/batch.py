"""Messages under one lease, and sending them: lanes side by side, each in order."""

import asyncio
import contextvars
import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from benzene.logs import log
from benzene_hosting.auth import acting_as
from benzene_hosting.host import Host
from benzene_hosting.outbox.format import Undeliverable, read_send
from benzene_hosting.outbox.quotas import Place, Quotas
from benzene_hosting.outbox.settings import OutboxSettings
from benzene_hosting.outbox.store import OutboxQueue, Setback, StoredMessage

#: Set inside a delivery, whose in-process handler may use the outbox in turn.
relaying = contextvars.ContextVar("benzene_relaying", default=False)
_ERROR_AFTER = 5
_MAX_REASON = 500


class Batch:
    def __init__(
        self, settings: OutboxSettings, host: Host, quotas: Quotas, originals: dict[str, Any]
    ) -> None:
        self.owner = os.urandom(12).hex()
        #: In real time, as the database's lease is. It counts from before that was asked for, so is never later.
        self.expires = time.monotonic() + settings.lease
        self.lanes: set[asyncio.Task[None]] = set()
        self._settings = settings
        self._host = host
        self._quotas = quotas
        self._originals = originals
        self._sent: list[int] = []
        self._failed: list[Setback] = []
        self._untried: list[int] = []

    def start(self, messages: Sequence[StoredMessage], on_progress: Callable[[], None]) -> None:
        lanes: dict[object, list[StoredMessage]] = {}
        for stored in messages:
            key = (stored.id,) if stored.message.lane is None else stored.message.lane
            lanes.setdefault(key, []).append(stored)

        def ended(place: Place, task: asyncio.Task[None]) -> None:
            place.leave()
            self.lanes.discard(task)
            on_progress()

        for lane in lanes.values():
            size = sum(len(stored.message.details) + len(stored.message.body or b"") for stored in lane)
            place = Place(self._quotas, lane[0].message.topic, size)
            # A delivery is no part of whichever invocation happened to set it off.
            task = asyncio.create_task(self._run(lane, place), context=contextvars.Context())
            self.lanes.add(task)
            task.add_done_callback(partial(ended, place))

    @property
    def has_outcomes(self) -> bool:
        return bool(self._sent or self._failed or self._untried)

    async def settle(self, queue: OutboxQueue) -> None:
        """Write the outcomes so far. If that fails, they are kept for the next time."""
        if self.has_outcomes:
            sent, failed, untried = self._sent[:], self._failed[:], self._untried[:]
            await queue.settle(self.owner, sent, failed, untried)
            del self._sent[: len(sent)], self._failed[: len(failed)], self._untried[: len(untried)]

    async def _run(self, lane: list[StoredMessage], place: Place) -> None:
        relaying.set(True)
        tried = 0
        try:
            # Once the lease has lapsed the lane may be another relay's, and sending would break its order.
            while tried < len(lane) and time.monotonic() < self.expires:
                stored, reason = lane[tried], "it was still being sent when time ran out"
                if not place.move_to(stored.message.topic):
                    return
                tried += 1
                try:
                    reason = await self._deliver(stored)
                finally:
                    if reason:
                        self._fail(stored, reason)
                if reason:
                    return
                self._sent.append(stored.id)
        finally:
            self._untried += (stored.id for stored in lane[tried:])

    async def _deliver(self, stored: StoredMessage) -> str:
        """Why it failed, or nothing."""
        try:
            async with self._host.scope() as scope:
                send, caller = read_send(stored.message, self._host, scope)
                send.message = self._originals.get(send.message_id, send.message)
                with acting_as(caller) if caller else nullcontext():
                    await send.route.deliver(send)
        except Undeliverable as error:
            return str(error)
        except Exception as error:
            log.error("The outbox's send pipeline raised", exc_info=error)
            return type(error).__name__
        if (result := send.result) is None:
            return "no result"
        return "" if result.is_successful else ": ".join(filter(None, (result.status, result.detail)))

    def _fail(self, stored: StoredMessage, reason: str) -> None:
        settings, attempts = self._settings, stored.attempts + 1
        delay = self._host.backoff.delay(attempts, settings.retry_delay, settings.max_retry_delay)
        # It may be a peer's text. One that the database refused would stop the whole relay.
        reason = "".join(each if each.isprintable() else " " for each in reason[:_MAX_REASON])
        self._failed.append(Setback(stored.id, delay, reason))
        (log.error if attempts >= _ERROR_AFTER else log.warning)(
            "An outbox message was not sent, and stays",
            sent_topic=stored.message.topic[:200],
            row=stored.id,
            attempts=attempts,
            reason=reason,
        )
