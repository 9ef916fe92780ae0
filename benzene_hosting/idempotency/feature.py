"""The middleware: it finds a message's key, and either runs the handler or answers for it."""

import asyncio
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, ClassVar, Final

from pydantic import Field

from benzene import Context, Error, Next, Result, StartupError
from benzene.dispatch.versions import Target
from benzene.logs import log
from benzene.topics import RESERVED_PREFIX, topic_matcher
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder, Host, add_store, unmatched_globs
from benzene_hosting.idempotency.arrival import Arrivals
from benzene_hosting.idempotency.claim import REAL_PAUSE, TAKEN_OVER, Claim, JoinedClaim, Terms
from benzene_hosting.idempotency.dotnet import DotnetMessage, dotnet_key
from benzene_hosting.idempotency.identity import Identifier, Identity, digest, is_read
from benzene_hosting.idempotency.origin import RECEIVER, Origins
from benzene_hosting.idempotency.record import Record, read_record
from benzene_hosting.idempotency.results import record_result, replay, write_completion
from benzene_hosting.idempotency.store import (
    IdempotencyStore,
    MemoryIdempotencyStore,
    TransactionalIdempotencyStore,
)
from benzene_hosting.parts import QUEUED, Feature, Stage, Stores
from benzene_hosting.sql.sweeper import Sweeper

_Positive = Annotated[Seconds, Field(gt=0)]
#: A record that is in the way of a claim, and its payload.
_Held = tuple[Record, bytes]
#: The default `wait` inside a transaction, which keeps one of the pool's connections meanwhile.
_JOINED_WAIT: Final = 1
_OTHER_REQUEST: Final = Result.conflict(
    Error("This idempotency key was used for a different request.", code="key-reused")
)
_IN_PROGRESS: Final = Result.too_many_requests(
    Error("A request with this idempotency key is still in progress.", code="in-progress")
)
_NO_STORE: Final = Result.service_unavailable("It cannot be told at the moment whether this is a duplicate.")
_LEASE_LOST: Final = Result.service_unavailable(TAKEN_OVER)
_OTHER_CALLER: Final = (
    "An idempotency key came again with other values. If they tell callers apart, pass caller=."
)
_OTHER_SERVICE: Final = (
    "Another consumer has this message. If it is another service, set benzene:service:name."
)


class Idempotency(Feature):
    """Wherever it is placed, it acts last: after all middleware, authentication and requirements."""

    #: In code: a store, or a list of stores of which the settings enable one. By default, the registered
    #: `IdempotencyStore`.
    store: Stores[IdempotencyStore] = None
    #: Globs of the topics that it covers; by default, all.
    topics: list[str] | None = None
    #: How many seconds a completed message is remembered.
    keep: _Positive = 24 * 3600
    #: How many seconds a crashed process keeps a key. A live one renews its lease.
    lease: _Positive = 30
    #: How long a one-way duplicate waits, within its deadline, for the first message to finish. Waiting spares its
    #: delivery count. By default `lease` + 1 s, or 1 s with the inbox.
    wait: Seconds | None = None
    #: The limit for each call to the store, in seconds.
    store_timeout: _Positive = 5
    #: Answer a message that has no key with `bad-request`.
    require_key: bool = False
    #: In code: a function from the context to text, such as a tenant, that tells callers apart beyond the principal.
    caller: Any = None
    #: Globs of more names, such as those of headers and claims, whose values may differ in a duplicate.
    ignore: list[str] = field(default_factory=list)

    stage: ClassVar[Stage] = Stage.BEFORE_HANDLER

    def configure(self, app: AppBuilder) -> None:
        if self.caller is not None and not callable(self.caller):
            raise StartupError(f"{self!r} takes a function of the context as `caller`.")
        stores = self.store if isinstance(self.store, Sequence) else [self.store]
        is_inbox = any(
            isinstance(store, TransactionalIdempotencyStore) and store.is_enabled(app.config)
            for store in stores
        )
        self._store_key = add_store(
            app, self, self.store, IdempotencyStore, MemoryIdempotencyStore, keep_in_tests=is_inbox
        )
        self._sweeper = Sweeper(app, "idempotency records", self.store_timeout)
        if self.caller is None and Arrivals not in app.services:
            app.services.add_instance(Arrivals, arrivals := Arrivals())
            app.use(arrivals, stage=Stage.ARRIVAL)

    def bind(self, host: Host) -> None:
        self._serializer, self._health = host.serializer, host.health
        self._identifier = Identifier(host, self.caller)
        self._origins = Origins(host, self.ignore, knows_caller=self.caller is not None)
        self._header = host.names.idempotency_key
        self._covers = None if self.topics is None else topic_matcher(self.topics)
        for glob in unmatched_globs(self.topics, host.targets):
            host.warnings.append(f"{self.section}:topics has {glob!r}, which matches no topic.")

    async def start(self, host: Host) -> None:
        if self.caller is None:
            (await host.get(Arrivals)).start(host)
        self._store: IdempotencyStore = await host.get(self._store_key)
        self._terms = Terms(self._store, host.clock, host.backoff, self.lease, self.keep, self.store_timeout)
        self._inbox = self._store if isinstance(self._store, TransactionalIdempotencyStore) else None
        usual_wait = self.lease + 1 if self._inbox is None else _JOINED_WAIT
        self._wait = usual_wait if self.wait is None else self.wait
        if self._inbox is not None:
            self._sweeper.start(host, self._inbox.remove_expired)

    async def stop(self) -> None:
        await self._sweeper.stop()

    async def handle(self, context: Context, next: Next) -> None:
        # Where a mount and the application each have one, the first that applies acts alone.
        target = self._applies(context) and context.invoker.select(context)
        if target and context.items.setdefault(Idempotency, self) is self:
            await self._run_once(context, next, target)
        else:
            await next()

    def _applies(self, context: Context) -> bool:
        topic = context.topic.id
        if topic.startswith(RESERVED_PREFIX) or (self._covers is not None and not self._covers(topic)):
            return False
        return not is_read(context)

    async def _run_once(self, context: Context, next: Next, target: Target) -> None:
        if (identity := self._identifier.identify(context)) is None:
            if not self.require_key:
                return await next()
            context.result = Result.bad_request(f"This message needs the header {self._header!r}.")
            return None
        self._origins.note(context, target, identity)
        # Middleware that calls `next` again after a failure must not find its own claim in the way.
        if (failed := context.items.pop(Claim, None)) and (freeing := failed.settle(None)):
            await freeing
        terms = self._terms
        if self._inbox is not None:
            terms = terms._replace(joined=await self._inbox.join(context))
        try:
            outcome = await self._claim(context, identity, terms)
        except Exception as error:
            log.error("The idempotency store failed", store=repr(self._store), exc_info=error)
            context.result = _NO_STORE
            return None
        if isinstance(outcome, Claim):
            return await self._run_first(context, next, target, outcome, identity)
        return self._answer(context, target, outcome, identity)

    async def _claim(self, context: Context, identity: Identity, terms: Terms) -> Claim | _Held:
        """Claim the message, or return the record that is in its way."""
        name = identity.name
        if identity.former_name != name and await terms.swap(identity.former_name, b"no record", None, 0):
            name = identity.former_name
        outcome = await self._take(context, identity, terms, name)
        if not isinstance(outcome, Claim) and identity.reuses_position_of(outcome[0]):
            return await self._take(context, identity, terms, digest(name, identity.request.appended_at))
        return outcome

    async def _take(self, context: Context, identity: Identity, terms: Terms, name: str) -> Claim | _Held:
        """Claim one name. A one-way duplicate waits for a message that is in progress."""
        request, clock = identity.request, terms.clock
        claim = JoinedClaim(terms, name, request, context) if terms.joined else Claim(terms, name, request)
        context.on_completed(claim.settle)
        attempt, until, former = 0, None, self._as_dotnet_knows(context)
        while (data := (former and await former.held(request)) or await claim.take()) is not None:
            # Another transaction's uncommitted record cannot be read, so assume that it is for the same request.
            record, payload = (request, b"") if terms.joined and not data else read_record(data)
            if context.caller_waits or record.status or not identity.has_request_of(record):
                return record, payload
            # After a crash the redelivery comes at once. Failing it until the dead claim lapsed would use
            # up its deliveries, and dead-letter a message that never ran.
            attempt, now, left = attempt + 1, clock.monotonic(), context.time_left
            until = until or now + self._wait
            pause = min(terms.backoff.delay(attempt, REAL_PAUSE, 0.5), until - now)
            if now >= until or (left is not None and left <= pause) or self._health.draining:
                return record, payload
            await asyncio.gather(clock.sleep(pause), asyncio.sleep(REAL_PAUSE))
        if former:
            context.on_completed(former.settle)
        return claim

    def _as_dotnet_knows(self, context: Context) -> DotnetMessage | None:
        records = self._store.dotnet()
        key = records and dotnet_key(context, self._header)
        return DotnetMessage(records, key, self.keep, self.store_timeout) if records and key else None

    async def _run_first(
        self, context: Context, next: Next, target: Target, claim: Claim, identity: Identity
    ) -> None:
        claim.keep_alive()
        earlier = context.response_headers.pairs() if context.has_response_headers else ()
        await next()
        if context.result is None or not context.result.is_successful:
            context.items[Claim] = claim
            return
        self._origins.note_reads(context, target, identity)
        record, payload = record_result(context, target, self._serializer, identity.request, earlier)
        try:
            if await claim.finish(write_completion(record, payload, self._store.max_record_size)):
                return
        except Exception as error:  # Not raised: middleware might catch it, and commit work with no record.
            context.invoker.record_exception(context, error)
            return
        log.warning("A duplicate has the idempotency key, so this invocation is rolled back")
        if self._inbox is None:
            context.result = _LEASE_LOST
        else:
            _say_in_progress(context)

    def _answer(self, context: Context, target: Target, held: _Held, identity: Identity) -> None:
        record, payload = held
        if not identity.has_request_of(record):
            context.result = _OTHER_REQUEST
        elif differences := self._origins.differences(record, context, target, identity):
            problem = _OTHER_CALLER if RECEIVER.isdisjoint(differences) else _OTHER_SERVICE
            advice = f"If not, list the names in {self.section}:ignore."
            log.warning(f"{problem} {advice}", differences=differences[:10])
            context.result = _OTHER_REQUEST
        elif record.status:
            replies = context.caller_waits and QUEUED not in context.items
            replay(context, target, self._serializer, record, payload, replies)
        else:
            _say_in_progress(context)


def _say_in_progress(context: Context) -> None:
    context.response_headers["retry-after"] = "1"
    context.result = _IN_PROGRESS
