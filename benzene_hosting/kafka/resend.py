"""A broker refuses a whole batch for one bad record, or for its total size. Resending finds which."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from confluent_kafka import KafkaError

_BATCH_ERRORS = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError._INVALID_DIFFERENT_RECORD,
)
#: Up to this many records go again one at a time. More go in about this many waves.
_WAVES = 100

#: The topic, the value, the key and the headers.
Record = tuple[str, bytes | None, bytes | None, list[tuple[str, Any]]]


class _Refused(NamedTuple):
    record: Record
    error: KafkaError
    outcome: "asyncio.Future[KafkaError | None]"

    @property
    def key(self) -> bytes | None:
        return self.record[2]


class Resend:
    """The refused records of one topic. Its other writes wait until `run` has returned."""

    def __init__(self, write: Callable[[Record], Awaitable[KafkaError | None]]) -> None:
        self._write = write
        self._waiting: deque[_Refused] = deque()

    def add(self, record: Record, error: KafkaError) -> "asyncio.Future[KafkaError | None]":
        outcome: asyncio.Future[KafkaError | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Refused(record, error, outcome))
        return outcome

    async def run(self) -> None:
        """Call it once no write to the topic is under way."""
        limit = len(self._waiting)
        wave = [*self._waiting]
        self._waiting.clear()
        self._settle(wave, [each.error for each in wave])
        try:
            while wave := self._next_wave(min(limit, len(self._waiting) // _WAVES + 1)):
                errors = await asyncio.gather(*(self._write(each.record) for each in wave))
                limit = max(1, len(wave) // 2) if self._settle(wave, errors) else len(wave) + 1
        except Exception as error:
            for each in (*wave, *self._waiting):
                if not each.outcome.done():
                    each.outcome.set_exception(error)

    def _next_wave(self, size: int) -> list[_Refused]:
        """The next records, of which no two have one key: a wave may be split, and taken only in part."""
        wave: list[_Refused] = []
        keys = set()
        while self._waiting and len(wave) < size and self._waiting[0].key not in keys:
            each = self._waiting.popleft()
            if not each.outcome.done():  # Otherwise its send has timed out.
                wave.append(each)
                if each.key is not None:
                    keys.add(each.key)
        return wave

    def _settle(self, wave: list[_Refused], errors: list[KafkaError | None]) -> bool:
        """Settle the wave's records, and return whether some must go again."""
        again = [each for each, error in zip(wave, errors, strict=True) if is_batch_error(error)]
        if len(again) == 1:  # It had its batch to itself.
            again.clear()
        for each, error in zip(wave, errors, strict=True):
            if not (again and is_batch_error(error)) and not each.outcome.done():
                each.outcome.set_result(error)
        self._waiting.extendleft(reversed(again))
        return bool(again)


def is_batch_error(error: KafkaError | None) -> bool:
    return error is not None and error.code() in _BATCH_ERRORS
