"""The middleware, for both directions: it stores a large body on the way out, and fetches it on the way in."""

import asyncio
from typing import Annotated, Any, Final

from pydantic import Field
from pydantic_core import to_json

from benzene import Context, Next, Result, SendContext, StartupError
from benzene.logs import log
from benzene_hosting.claim_check.store import ClaimCheckStore, MemoryClaimStore
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import AppBuilder, Host, add_store
from benzene_hosting.parts import CallerCheck, Feature, Stores

_FOREIGN: Final = Result.bad_request("The claim check is not a reference into this service's store.")
_MISSING: Final = Result.not_found("The claim-checked payload does not exist. It may have expired.")
_NO_STORE: Final = Result.service_unavailable("The claim-checked payload could not be fetched.")


class ClaimCheck(Feature):
    """Give it to `app.use` to receive, and to `sender.use` or `app.use_outbound` to send. One object does both."""

    #: In code: a store, or a list of stores of which the settings enable one. By default, the registered
    #: `ClaimCheckStore`.
    store: Stores[ClaimCheckStore] = None
    #: A body of this many bytes or more is sent by reference. 0 is every body.
    threshold: Annotated[int, Field(ge=0)] = 192 * 1024
    #: The largest body that is stored or fetched, in bytes. Each is held in memory whole.
    max_size: Count = 100 * 1024 * 1024
    #: The limit for fetching a body. Storing one shares the send's deadline.
    fetch_timeout: Annotated[Seconds, Field(gt=0)] = 60

    def configure(self, app: AppBuilder) -> None:
        self._store_key = add_store(app, self, self.store, ClaimCheckStore, MemoryClaimStore)

    def bind(self, host: Host, callers: CallerCheck | None = None) -> None:
        self._header, self._clock, self._callers = host.names.claim_check, host.clock, callers
        # Unless an async factory builds the store, `benzene check` can tell already.
        if isinstance(store := host.container.graph.node(self._store_key).value, ClaimCheckStore):
            self._refuse_private_references(host, store)

    async def start(self, host: Host) -> None:
        self._store: ClaimCheckStore = await host.get(self._store_key)
        self._refuse_private_references(host, self._store)

    def _refuse_private_references(self, host: Host, store: ClaimCheckStore) -> None:
        for route in host.outbound.routes if store.local and not host.kind.is_test else ():
            sender = route.sender
            if self in route.middleware and sender.serializes and sender.transport != "memory":
                raise StartupError(
                    f"{sender!r} would send references that nobody else can fetch, because {self!r} has "
                    f"{store!r}. Give it a shared store, such as S3ClaimStore or BlobClaimStore."
                )

    async def handle(self, context: Context | SendContext, next: Next) -> None:
        if isinstance(context, SendContext):
            context.result = await self._check_in(context) if context.route.sender.serializes else None
            if context.result is None:
                await next()
        elif self._header not in context.headers:
            await next()
        # Even ahead of authentication, a refused caller must cause no fetch, nor learn what the store holds.
        elif self._callers is None or await self._callers.allows(context):
            context.result = await self._check_out(context, context.headers.pop(self._header))
            if context.result is None:
                await next()

    async def _check_in(self, send: SendContext) -> Result[Any] | None:
        body, store = send.body, self._store
        if (earlier := send.headers.get(self._header)) is not None:
            if body == _placeholder(earlier):  # A retry, or a message that an outbox has held.
                return None
            del send.headers[self._header]  # Copied from another message, it would replace this one's body.
        if not body or len(body) < min(self.threshold, send.route.sender.claim_check_threshold):
            return None
        if len(body) > self.max_size:
            return self._too_large()
        key = store.new_key(send.topic.id, self._clock.now())
        try:
            async with asyncio.timeout(send.time_left):
                await store.put(key, body)
        except Exception as error:
            log.warning("A payload could not be stored", store=repr(store), exc_info=error)
            return Result.service_unavailable(f"The payload of {send.topic.id!r} could not be stored.")
        reference = send.headers[self._header] = store.reference_to(key)
        send.body = _placeholder(reference)
        return None

    async def _check_out(self, context: Context, reference: str) -> Result[Any] | None:
        if (key := self._store.key_of(reference)) is None:
            log.warning("A foreign claim check was refused", store=repr(self._store))
            return _FOREIGN
        try:
            async with asyncio.timeout(self.fetch_timeout):
                content = await self._store.get(key, self.max_size + 1)
        except Exception as error:
            log.error("A payload could not be fetched", store=repr(self._store), exc_info=error)
            return _NO_STORE
        if content is None:
            return _MISSING
        if len(content) > self.max_size:
            return self._too_large()
        context.body = content
        return None

    def _too_large(self) -> Result[Any]:
        return Result.bad_request(f"The payload is over the claim check's limit of {self.max_size} bytes.")


def _placeholder(reference: str) -> bytes:
    return to_json({"_benzeneClaimCheck": reference})
