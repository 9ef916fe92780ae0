"""A limit on how often invocations begin."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal
from urllib.parse import unquote

from benzene import Context, Next, StartupError, Status, topics
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import AppBuilder, Host, add_store
from benzene_hosting.limits.limit import Admission
from benzene_hosting.limits.redis import RedisRateLimitStore
from benzene_hosting.limits.store import MemoryRateLimitStore, Rate, RateLimitStore
from benzene_hosting.parts import PRINCIPAL, CallerCheck, CallerCheckMiddleware, Stores
from benzene_hosting.redis import verify_url


class RateLimit(Admission):
    """A token bucket: it holds `burst` tokens, refills at `limit` every `per` seconds, and a message takes one."""

    #: Required. How many tokens come back in each `per`. A message takes one.
    limit: Count | None = None
    #: The period that `limit` is for.
    per: Seconds = 1
    #: How many tokens a full bucket holds; by default, `limit`.
    burst: Count | None = None
    #: Who shares a bucket: the whole service, one caller or one address. A caller with no identity is known
    #: by its address.
    by: Literal["service", "caller", "address"] = "service"
    #: In place of `by`: a function from the context to a bucket's name, or to `None` for no limit.
    key: Any = None
    #: In code: a store, or a list of stores of which the settings enable one. By default, the registered
    #: `RateLimitStore`, or else memory.
    store: Stores[RateLimitStore] = None
    #: In place of `store`: a `RedisRateLimitStore` with this `url`, which `TestHost` does not replace.
    redis_url: str | None = None
    #: The `timeout` of the store that `redis_url` gives.
    redis_timeout: Seconds = 1

    def configure(self, app: AppBuilder) -> None:
        self.require("limit", "per")
        self._key: Callable[[Context], object] = self.key or _KEYS[self.by]
        if not callable(self._key):
            raise StartupError(f"{self!r} takes a function of the context as `key`. For a name, use `by`.")
        self._name = self.section.removeprefix("benzene:")
        store = self._redis_store(self.redis_url) if self.redis_url else self.store
        self._store_key = add_store(
            app,
            self,
            store,
            RateLimitStore,
            MemoryRateLimitStore,
            required=False,
            keep_in_tests=not self.store,
        )
        if self.by == "address" and self.key is None and self.topics is None:
            app.services.add_instance(CallerCheckMiddleware, CallerCheckMiddleware(self._limit_guesses))

    def _redis_store(self, url: str) -> RedisRateLimitStore:
        if self.store:
            raise StartupError(f"{self!r} has both store= and {self.section}:redis_url. Keep one.")
        self.require_installed("redis", "redis")
        verify_url(url, f"{self.section}:redis_url")
        return RedisRateLimitStore(name=f"{self._name}_in_redis", url=url, timeout=self.redis_timeout)

    def bind(self, host: Host) -> None:
        super().bind(host)
        assert self.limit is not None
        self._host = host
        self._rate = Rate(
            f"{host.service.name}:{self._name}", self.per / self.limit, self.burst or self.limit
        )
        if self.by == "address" and CallerCheck in host.services:
            # The full health check takes credentials, so exempting it would allow unlimited guesses.
            self._exempt -= {topics.HEALTHCHECK}

    async def start(self, host: Host) -> None:
        self._store: RateLimitStore = await host.get(self._store_key)

    async def apply(self, context: Context, next: Next) -> None:
        if (context.nested and self._admitted.get()) or (found := self._key(context)) is None:
            return await next()
        bucket, waits = str(found), not context.caller_waits
        if len(bucket) > 128 or not bucket.isascii():  # The name may be the caller's text.
            bucket = hashlib.sha256(bucket.encode("utf-8", "surrogatepass")).hexdigest()
        if (wait := await self._store.take(self._rate, bucket, waits)) > 0:
            if not waits:
                return self.refuse(context, wait)
            await self._host.clock.sleep(wait)
        await self.admit(next)

    async def _limit_guesses(self, context: Context, check: Callable[[], Awaitable[bool]]) -> bool:
        """Limit failed sign-ins on requests that a binding authenticates by itself, which pass no middleware."""
        if not any(self in self._host.middleware_of(owner) for owner in (None, *context.invoker.mounts)):
            return await check()
        bucket = f"refused:{_address(context)}"
        # Good credentials are turned away too, or the answer would tell a right guess from a wrong one.
        if (wait := await self._store.peek(self._rate, bucket)) > 0:
            self.refuse(context, wait)
            return False
        known = await check()
        if context.result is not None and context.result.status == Status.UNAUTHORIZED:
            await self._store.take(self._rate, bucket, True)
        return known


def _address(context: Context) -> str:
    address = ""
    if not context.invoker.mounts:  # In process, `native` may be the caller's own envelope.
        return address
    if context.transport == "grpc":  # Such as ipv4:10.0.0.1:4711 or ipv6:%5B::1%5D:4711.
        address = unquote(context.raw.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
    elif context.transport in ("http", "mcp") and isinstance(context.raw, dict):
        address = (context.raw.get("client") or [""])[0]
    return _network(address) if ":" in address else address


def _network(address: str) -> str:
    """One IPv6 subscriber has a whole /64 to choose addresses from."""
    from ipaddress import IPv6Address

    try:
        parsed = IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())


def _caller(context: Context) -> str:
    principal = context.items.get(PRINCIPAL)
    return _address(context) if principal is None else principal.id


_KEYS: dict[str, Callable[[Context], str]] = {"service": lambda _: "", "caller": _caller, "address": _address}
