"""One invocation's hold on a key: taken, renewed while it runs, and then completed or freed."""

import asyncio
import os
from collections.abc import Awaitable
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from benzene import Clock, Context, Result
from benzene.container import ServiceScope
from benzene.logs import log
from benzene.timers import TimeLimit
from benzene_hosting.idempotency.record import Record, write_record
from benzene_hosting.idempotency.results import is_streamed
from benzene_hosting.idempotency.store import IdempotencyStore, Swap
from benzene_hosting.parts import Backoff
from benzene_hosting.sql.loss import on_success

#: Attempts to record a completion.
_ATTEMPTS = 3
#: The least real time that a turn of a loop takes, because a replaced clock's `sleep` may return at once.
REAL_PAUSE = 0.01
NOT_RECORDED = "A completion was not recorded, so a duplicate would run again"
TAKEN_OVER = "A duplicate of this message has taken over."


class Terms(NamedTuple):
    """What all the claims of one feature share."""

    store: IdempotencyStore
    clock: Clock
    backoff: Backoff
    lease: float
    keep: float
    store_timeout: float
    #: A `swap` in the invocation's transaction, to use in place of the store's own.
    joined: Swap | None = None

    async def swap(self, key: str, expected: bytes, record: bytes | None, seconds: float) -> bytes | None:
        swap = self.joined or self.store.swap
        if self.store.local:
            return await swap(key, expected, record, seconds)
        with TimeLimit(self.store_timeout):
            return await swap(key, expected, record, seconds)


class Claim:
    #: The record to keep if the invocation ends well.
    _completion: bytes | None = None
    #: Whether the store may hold this claim, as it may after a call whose answer never came.
    _placed = False
    _lost = False
    _expires = 0.0
    _timer: asyncio.TimerHandle | None = None
    _renewal: asyncio.Task[None] | None = None

    def __init__(self, terms: Terms, key: str, request: Record) -> None:
        self._terms = terms
        self._key = key
        self._own = write_record(replace(request, owner=os.urandom(12).hex()))

    async def take(self) -> bytes | None:
        """Take the key or renew the lease. If the key is another's, return their record."""
        began, self._placed = self._terms.clock.monotonic(), True
        if (held := await self._swap(self._own, self._terms.lease)) is None:
            self._expires = began + self._terms.lease
        else:
            self._placed = False
        return held

    def keep_alive(self, part: float = 1 / 3) -> None:
        """Renew the lease after this part of it, and from then on."""
        wait = self._terms.lease * part
        due = self._terms.clock.monotonic() + wait
        # Most invocations end within the pause, and so need no task.
        self._timer = asyncio.get_running_loop().call_later(min(wait, REAL_PAUSE), self._start_renewal, due)

    async def finish(self, record: bytes) -> bool:
        """Keep the record of a success. False if a duplicate has the key, as after a stall that missed renewals."""
        if not self._lost and (self._terms.clock.monotonic() < self._expires or await self.take() is None):
            self._completion = record
        return self._completion is not None

    def settle(self, result: Result[Any] | None) -> Awaitable[None] | None:
        """For `on_completed`, which comes after the commit."""
        if self._timer is not None:
            self._timer.cancel()
        if self._renewal is not None:
            self._renewal.cancel()
        if not self._placed:
            return None
        if self._completion is None or result is None or not result.is_successful:
            return self._free()
        return None if self._terms.joined else self._complete(self._completion)

    async def _complete(self, record: bytes) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if await self._swap(record, self._terms.keep) not in (None, record):
                    log.error("The idempotency lease lapsed during the commit, so a duplicate may have run")
                return
            except Exception as error:
                if attempt == _ATTEMPTS:
                    log.error(NOT_RECORDED, exc_info=error)
                else:
                    await self._terms.clock.sleep(self._terms.backoff.delay(attempt, 0.2, 0.5))

    async def _free(self) -> None:
        self._placed = False
        try:
            await self._swap(None, 0)
        except Exception as error:
            # There may be no claim: writing it may have failed, or been rolled back with the handler's work.
            log.warning("Any idempotency claim that is left will lapse", error=type(error).__name__)

    def _start_renewal(self, due: float) -> None:
        self._renewal = asyncio.create_task(self._renew(due))

    async def _renew(self, due: float) -> None:
        clock = self._terms.clock
        await clock.sleep(max(0, due - clock.monotonic()))
        try:
            self._lost = await self.take() is not None
        except Exception as error:
            log.warning("An idempotency lease could not be renewed", error=type(error).__name__)
            self.keep_alive(1 / 10)
        else:
            if not self._lost:
                self.keep_alive()

    def _swap(self, record: bytes | None, seconds: float) -> Awaitable[bytes | None]:
        return self._terms.swap(self._key, self._own, record, seconds)


class JoinedClaim(Claim):
    """A claim in the invocation's own transaction, whose commit records the result too."""

    def __init__(self, terms: Terms, key: str, request: Record, context: Context) -> None:
        super().__init__(terms, key, request)
        self._context, self._scope = context, cast(ServiceScope, context.scope)

    def keep_alive(self, part: float = 0) -> None:
        """The transaction holds the key."""

    async def finish(self, record: bytes) -> bool:
        # A stream is yet to run, and may commit or roll back meanwhile.
        if is_streamed(self._context.result):
            self._scope.finalisers.append(on_success(lambda: self._write_after_stream(record)))
            return True
        return await self._write(record)

    async def _write(self, record: bytes) -> bool:
        if await self._swap(record, self._terms.keep) is None:
            self._completion = record
        return self._completion is not None

    async def _write_after_stream(self, record: bytes) -> None:
        if not await self._write(record):
            raise RuntimeError(TAKEN_OVER)

    async def _free(self) -> None:
        if self._scope.closed:  # Its rollback has freed the key, unless the claim was committed before.
            self._terms = self._terms._replace(joined=None)
        await super()._free()
