"""Keeps a client's token, and fetches the next before it is needed."""

import asyncio
import contextvars
from math import inf

from benzene.logs import log
from benzene_hosting.auth.grant import GrantSettings, request_token
from benzene_hosting.auth.issuer_client import IssuerClient, reason_of
from benzene_hosting.host import Host

#: The part of a token's life after which the next is fetched.
_RENEW_AFTER = 0.75
#: A token must still be good when it arrives, so its last tenth goes unused, up to this many seconds.
_MAX_MARGIN = 30


class TokenCache:
    def __init__(self, settings: GrantSettings, client: IssuerClient, host: Host) -> None:
        self._settings, self._client = settings, client
        self._now, self._backoff = host.clock.monotonic, host.backoff
        self._token: str | None = None
        self._renew_at = self._usable_until = self._next_fetch = self._next_replacement = -inf
        self._failures = 0
        self._fetching: asyncio.Task[str | None] | None = None

    @property
    def retry_after(self) -> float:
        """Seconds until the issuer may be asked again."""
        return max(self._next_fetch - self._now(), 0)

    def current(self) -> str | None:
        """The token, if it is still good. When it grows old, this begins the fetch of the next."""
        if (now := self._now()) >= self._renew_at:
            self._begin_fetch()
        return self._token if now < self._usable_until else None

    async def fetched(self, timeout: float | None = None) -> str | None:
        """The token from the fetch that is under way, if there is one and it succeeds in time."""
        if (fetching := self._fetching) is None:
            return None
        await asyncio.wait([fetching], timeout=timeout)  # A waiter that is cancelled leaves it running.
        return fetching.result() if fetching.done() and not fetching.cancelled() else None

    async def replace(self, refused: str, timeout: float) -> str | None:
        """What to send now that a peer has refused this token; `None` if the issuer gives nothing.

        A peer that refuses every token gets the same one again, or it would cost a fetch for each send.
        """
        if refused == self._token and (now := self._now()) >= self._next_replacement:
            # The token stays usable meanwhile: the refusal may have had another cause, and the issuer may be down.
            self._renew_at, self._next_replacement = -inf, now + self._settings.replace_interval
        token = self.current()
        is_settled = token is not None and (token != refused or self._now() < self._renew_at)
        return token if is_settled else await self.fetched(timeout)

    async def stop(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
            await self.fetched()
            self._fetching = None

    def _begin_fetch(self) -> None:
        if self._fetching is None and self._now() >= self._next_fetch:
            # The fetch belongs to no one send, so it has nobody's deadline, trace or log fields.
            self._fetching = asyncio.create_task(self._fetch(), context=contextvars.Context())

    async def _fetch(self) -> str | None:
        settings, asked = self._settings, self._now()
        try:
            async with asyncio.timeout(settings.fetch_timeout):
                token, lifetime = await request_token(settings, self._client)
        except Exception as error:
            self._failures += 1
            wait = self._backoff.delay(self._failures, settings.retry_delay, settings.max_retry_delay)
            self._next_fetch = self._now() + wait
            log.error("A token could not be fetched", credentials=repr(settings), reason=reason_of(error))
            return None
        finally:
            self._fetching = None
        self._token, self._failures = token, 0
        self._renew_at = asked + lifetime * _RENEW_AFTER
        self._usable_until = asked + lifetime - min(lifetime / 10, _MAX_MARGIN)
        return token
