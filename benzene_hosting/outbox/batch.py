"""Messages under one lease, and sending them: lanes side by side, each in order."""

import asyncio
import contextvars
import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from benzene.container.closing import waiting_for_threads
from benzene.logs import log
from benzene_hosting.auth import acting_as
from benzene_hosting.host import Host
from benzene_hosting.outbox.format import Undeliverable, read_send
from benzene_hosting.outbox.policy import policy_of
from benzene_hosting.outbox.quotas import Place, Quotas
from benzene_hosting.outbox.settings import OutboxSettings
from benzene_hosting.outbox.store import LAPSED, DeadLetterQueue, OutboxQueue, Setback, StoredMessage
from benzene_hosting.outbox.under_test import TestNotes
from benzene_hosting.parts.dead_letters import short_reason

#: Set inside a delivery, whose in-process handler may use the outbox in turn.
relaying = contextvars.ContextVar("benzene_relaying", default=False)
_ERROR_AFTER = 5


class _Failure(NamedTuple):
    reason: str
    status: str = ""
    #: False if this release cannot send the message, which stays for a release that can.
    tried: bool = True
    #: False if the receiver's `Idempotency` says that an earlier delivery is still running.
    counts: bool = True


_CUT_SHORT: _Failure | None = _Failure("it was still being sent when time ran out")


class Batch:
    def __init__(self, settings: OutboxSettings, host: Host, quotas: Quotas, notes: TestNotes) -> None:
        self.owner = os.urandom(12).hex()
        self.renewed = time.monotonic()
        #: In real time, as the database's lease is. It counts from before that was asked for, so is never later.
        self.expires = self.renewed + settings.lease
        self.lanes: set[asyncio.Task[None]] = set()
        #: How many of the application's own handlers it is running.
        self.handlers = 0
        self._settings = settings
        self._host = host
        self._quotas = quotas
        self._notes = notes
        self._sent: list[int] = []
        self._failed: list[Setback] = []
        self._untried: list[int] = []
        self._dead: list[Setback] = []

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
        return bool(self._sent or self._failed or self._untried or self._dead)

    async def settle(self, queue: OutboxQueue) -> bool:
        """Write the outcomes so far, or keep them if that fails. True if a dead letter has made way for others."""
        sent, failed, untried, dead = self._sent[:], self._failed[:], self._untried[:], self._dead[:]
        if sent or failed or untried:
            await queue.settle(self.owner, sent, failed, untried)
            del self._sent[: len(sent)], self._failed[: len(failed)], self._untried[: len(untried)]
        # Bury after deleting. Otherwise a crash in between would send the lane's earlier messages again.
        if dead and isinstance(queue, DeadLetterQueue):
            await queue.bury(self.owner, dead)
            del self._dead[: len(dead)]
        return bool(dead)

    async def _run(self, lane: list[StoredMessage], place: Place) -> None:
        relaying.set(True)
        tried = 0
        try:
            # Once the lease has lapsed the lane may be another relay's, and sending would break its order.
            while tried < len(lane) and time.monotonic() < self.expires:
                stored, failure = lane[tried], _CUT_SHORT
                if not place.move_to(stored.message.topic):
                    return
                tried += 1
                try:
                    failure = _Failure(LAPSED) if stored.crashed else await self._deliver(stored)
                finally:
                    if failure:
                        self._fail(stored, failure)
                if failure:
                    return
                self._sent.append(stored.id)
        finally:
            self._untried += (stored.id for stored in lane[tried:])

    async def _deliver(self, stored: StoredMessage) -> _Failure | None:
        handling = 0
        try:
            async with self._host.scope() as scope:
                send, caller = read_send(stored.message, self._host, scope)
                self._notes.restore_message(send)
                self.handlers += (handling := send.route.sender.local)
                # A plain handler runs on past its timeout, and its key's next turn must not begin beside it.
                async with waiting_for_threads() if handling and send.key is not None else nullcontext():
                    with acting_as(caller) if caller else nullcontext():
                        await send.route.deliver(send)
        except Undeliverable as error:
            return _Failure(str(error), tried=False)
        except Exception as error:
            log.error("The outbox's send pipeline raised", exc_info=error)
            return _Failure(type(error).__name__)
        finally:
            self.handlers -= handling
        if (result := send.result) is None:
            return _Failure("no result")
        codes = {error.code for error in result.errors}
        # The receiver has done the work, and has no result to give again. Without the header it may only be
        # passing on another's answer as its own failure.
        if result.is_successful or (
            "already-completed" in codes and "idempotent-replayed" in send.reply_headers
        ):
            return None
        reason = ": ".join(filter(None, (result.status, result.detail)))
        return _Failure(reason, result.status, counts="in-progress" not in codes)

    def _fail(self, stored: StoredMessage, failure: _Failure) -> None:
        settings, attempts, topic = self._settings, stored.attempts + failure.counts, stored.message.topic
        # The reason may be a peer's text, and one that the database refused would stop the whole relay.
        reason = short_reason(failure.reason)
        fields = {"sent_topic": topic[:200], "row": stored.id, "attempts": attempts, "reason": reason}
        policy = policy_of(self._host.outbound.find(topic), settings)
        if failure.tried and failure.counts and policy.gives_up(attempts, failure.status):
            self._dead.append(Setback(stored.id, 0, reason))
            log.error("An outbox message is now a dead letter", **fields)
            return
        delay = self._host.backoff.delay(stored.attempts + 1, settings.retry_delay, settings.max_retry_delay)
        self._failed.append(setback := Setback(stored.id, delay, reason, failure.counts))
        self._notes.note_failure(setback, attempts, policy.max_attempts)
        write = log.error if attempts >= _ERROR_AFTER else log.warning
        write("An outbox message was not sent, and stays", **fields)
