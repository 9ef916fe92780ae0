"""The contract of a store of token buckets, and the store for a single process."""

from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from typing import ClassVar, NamedTuple

from benzene_hosting.configuration import Count
from benzene_hosting.host import Host
from benzene_hosting.parts import Store


class Rate(NamedTuple):
    """One limit. Its buckets are its own, whatever other limits share the store."""

    #: `<service>:<limit>`.
    name: str
    #: Seconds for one token to come back.
    interval: float
    #: The tokens in a full bucket, as a new one is.
    size: int


class RateLimitStore(Store, ABC):
    @abstractmethod
    async def take(self, rate: Rate, bucket: str, reserve: bool) -> float:
        """Atomically: take a token and return 0, or else return the seconds until there is one.

        With `reserve`, that later token is taken in advance.
        """

    @abstractmethod
    async def peek(self, rate: Rate, bucket: str) -> float:
        """What `take` would return, with nothing taken."""


class MemoryRateLimitStore(RateLimitStore):
    """A bucket is one number, the time at which it will be full again, so a full one needs no entry."""

    #: For each limit. Past it the least recently used are forgotten.
    max_buckets: Count = 100_000

    local: ClassVar[bool] = True

    def bind(self, host: Host) -> None:
        self._clock = host.clock
        #: Times are in nanoseconds, because whole numbers keep the count exact.
        self._full_at: defaultdict[str, OrderedDict[str, int]] = defaultdict(OrderedDict)

    async def take(self, rate: Rate, bucket: str, reserve: bool) -> float:
        wait, full_at = self._next_token(rate, bucket)
        if not wait or reserve:
            self._full_at[rate.name][bucket] = full_at
        return wait

    async def peek(self, rate: Rate, bucket: str) -> float:
        return self._next_token(rate, bucket)[0]

    def _next_token(self, rate: Rate, bucket: str) -> tuple[float, int]:
        """The seconds until the next token, and when the bucket would be full again if that were taken."""
        buckets, now = self._full_at[rate.name], round(self._clock.monotonic() * 1e9)
        if bucket in buckets:
            buckets.move_to_end(bucket)
        else:
            while buckets and (len(buckets) >= self.max_buckets or next(iter(buckets.values())) <= now):
                buckets.popitem(last=False)
        interval = round(rate.interval * 1e9) or 1
        full_at = max(buckets.get(bucket, now), now) + interval
        return max(0, full_at - now - interval * rate.size) / 1e9, full_at
