"""Publishes in batches. No send waits for a batch to fill: sends that arrive during a call share the next."""

import asyncio
import contextvars
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Final

from google.api_core.exceptions import InvalidArgument, ResourceExhausted

from benzene import Result, SendContext
from benzene.logs import log
from benzene.outbound import SendRefused, Undelivered
from benzene_hosting.gcp.client import TRANSIENT, Client, WireMessage
from benzene_hosting.gcp.messages import LARGEST_MESSAGE
from benzene_hosting.oneway.consumer import finish
from benzene_hosting.parts import Backoff

_MOST_MESSAGES: Final = 1000
#: A larger message goes alone.
_MOST_BYTES: Final = 1_000_000
#: How many calls carry messages with no ordering key at once. Each key has one.
_UNORDERED_CALLS: Final = 8
#: Pub/Sub fails a call now and then, and expects it to be made again.
_RETRIES: Final = 2
_FIRST_DELAY: Final = 0.2
_LONGEST_DELAY: Final = 0.4


@dataclass(slots=True, eq=False)
class _Entry:
    send: SendContext
    message: Any
    size: int
    #: The error, or `None`. It is cancelled if the send is.
    outcome: asyncio.Future[Exception | None] = field(default_factory=asyncio.Future)
    tries: int = 0
    #: Its batch was refused as invalid, so each message is retried alone to find the culprit.
    goes_alone: bool = False


class Publisher:
    def __init__(self, client: Client, topic: str, backoff: Backoff) -> None:
        self._client = client
        self._topic = topic
        self._backoff = backoff
        #: The waiting sends by ordering key, since one call can carry only one key.
        self._lines: dict[str, deque[_Entry]] = {}
        self._callers = Counter[str]()
        self._tasks: set[asyncio.Task[None]] = set()
        #: Whether a task for messages with no key has yet to begin, and so will take the next such message.
        self._is_due = False

    async def publish(self, send: SendContext, attributes: dict[str, str], key: str) -> None:
        message = WireMessage(data=send.body, attributes=attributes, ordering_key=key)
        if (size := message.ByteSize()) > LARGEST_MESSAGE:
            reason = f"The message is too large: {size} bytes, over the limit of {LARGEST_MESSAGE}."
            raise SendRefused(Result.bad_request(reason))
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = deque()
        line.append(entry := _Entry(send, message, size))
        self._add_caller(key)
        try:
            error = await entry.outcome
        except asyncio.CancelledError:
            if key and entry in line:  # Later sends with this key must not overtake the cancelled one.
                while (last := line.pop()) is not entry:
                    _refuse(last)
            raise
        if error is not None:
            raise self._failure(error)

    async def close(self) -> None:
        await finish(self._tasks, 5)
        await self._client.close()

    def _add_caller(self, key: str) -> None:
        if not self._callers[key] or not (key or self._is_due or self._callers[key] >= _UNORDERED_CALLS):
            self._callers[key] += 1
            self._is_due |= not key
            # The task serves many sends, and must not log as the first one's invocation.
            task = asyncio.create_task(self._work_off(key), context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _work_off(self, key: str) -> None:
        line = self._lines[key]
        self._is_due &= bool(key)
        try:
            while line:
                batch = _take(line, ordered=bool(key))
                if line:
                    self._add_caller(key)
                if batch and not await self._call(batch, line) and key:
                    _refuse_all(line)
        finally:
            self._callers[key] -= 1
            if not self._callers[key]:
                del self._callers[key], self._lines[key]
                _refuse_all(line)  # The line is empty unless this task was cancelled.

    async def _call(self, batch: list[_Entry], line: deque[_Entry]) -> bool:
        """Publish a batch, or put it back to be tried again. False means that some of it has failed."""
        timeout = max(entry.send.deadline for entry in batch) - time.monotonic()
        failure: Exception | None = Undelivered("The sender was stopped.")
        again: list[_Entry] = []
        were_unknown = [entry.send.outcome_unknown for entry in batch]
        for entry in batch:
            entry.send.outcome_unknown = True
        try:
            await self._client.call("Publish", self._topic, timeout, messages=[e.message for e in batch])
            failure = None
        except Exception as error:
            failure, is_transient = error, isinstance(error, TRANSIENT)
            for entry, was_unknown in zip(batch, were_unknown, strict=True):
                if not is_transient or isinstance(error, ResourceExhausted):
                    entry.send.outcome_unknown = was_unknown
                entry.tries += is_transient
                entry.goes_alone |= isinstance(error, InvalidArgument)
            if isinstance(error, InvalidArgument) and len(batch) > 1:
                again = batch
            elif is_transient and (tries := batch[0].tries) <= _RETRIES:
                await asyncio.sleep(self._backoff.delay(tries, _FIRST_DELAY, _LONGEST_DELAY))
                again = batch
        finally:
            line.extendleft(reversed(again))
            for entry in () if again else batch:
                if not entry.outcome.done():
                    entry.send.outcome_unknown &= failure is not None
                    entry.outcome.set_result(failure)
        return failure is None or bool(again)

    def _failure(self, error: Exception) -> Exception:
        """Google's own words name projects and may quote the message, so they do not go to the caller."""
        if isinstance(error, ResourceExhausted):
            return SendRefused(Result.too_many_requests("A quota of Pub/Sub is used up."))
        if isinstance(error, InvalidArgument) and "resource name" not in str(error):
            log.warning("Pub/Sub refused a message", destination=self._topic, reason=str(error))
            return SendRefused(Result.bad_request("Pub/Sub refused the message as invalid."))
        return Undelivered(str(error))


def _take(line: deque[_Entry], *, ordered: bool) -> list[_Entry]:
    """The next batch, without the sends that have been given up."""
    batch: list[_Entry] = []
    size = 0
    while line and len(batch) < _MOST_MESSAGES:
        entry = line[0]
        if entry.outcome.done():
            if ordered:
                _refuse_all(line)
            else:
                line.popleft()
        elif batch and (entry.goes_alone or batch[0].goes_alone or size + entry.size > _MOST_BYTES):
            break
        else:
            batch.append(line.popleft())
            size += entry.size
    return batch


def _refuse_all(line: deque[_Entry]) -> None:
    while line:
        _refuse(line.popleft())


def _refuse(entry: _Entry) -> None:
    if not entry.outcome.done():
        entry.outcome.set_result(Undelivered("An earlier message with the same key was not sent."))
