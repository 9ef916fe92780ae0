"""What an event's copies take from it besides the body: headers, an id and an ordering key."""

import re
from hashlib import sha256
from typing import Final

from benzene import Context, Headers
from benzene.logs import log
from benzene.topics import topic_matcher
from benzene_hosting.host import Host
from benzene_hosting.idempotency import Idempotency
from benzene_hosting.idempotency.identity import Identifier, digest
from benzene_hosting.idempotency.incidental import Incidental
from benzene_hosting.parts import QUEUED, CarriedHeader

#: Gateways and applications have their own names for credentials, so this goes by their words.
_IS_CREDENTIAL: Final = re.compile(
    "authoriz|authentic|(?<![a-z])auth(?![a-z])|cookie|token|secret|passw|credential|jwt|assertion|dpop|oidc"
    "|signature|hmac|csrf|xsrf|(?<![a-z])session.?(id|key)?$|(api|app|access|private|functions|subscription).?key"
).search
#: Under such words gateways also say who has signed in, as in `x-auth-tenant`.
_IS_IDENTITY: Final = re.compile(
    "(tenant|org|organi[sz]ation|account|customer|workspace|realm|user|email).?(id|name|slug)?$"
).search
#: These describe one hop over HTTP. `host` is not among them, since it may name a tenant.
_OF_CONNECTION: Final = (
    "connection keep-alive expect te upgrade transfer-encoding content-encoding content-length"
)
#: How many dropped header names are logged. Callers choose the names, so there is no end to them.
_MOST_REPORTED: Final = 20


class HeaderFilter:
    def __init__(self, host: Host) -> None:
        names = host.names
        self._dropped = {
            *_OF_CONNECTION.split(),
            *(each.name for each in host.services.instances(CarriedHeader)),  # The authenticators' own.
            # A send sets these itself.
            *(names.topic, names.version, names.idempotency_key),
            *(names.traceparent, names.tracestate, names.correlation_id),
        }
        self._reported: set[str] = set()

    def of(self, context: Context) -> Headers:
        """The headers to copy: no credentials, and none that differ between deliveries and so defeat deduplication."""
        is_incidental = topic_matcher(
            glob for mount in context.invoker.mounts for glob in mount.incidental_headers
        )
        kept = Headers()
        for name, value in context.headers.items():
            if name in self._dropped or is_incidental(name.replace("_", "-")):
                continue
            if not _IS_CREDENTIAL(name) or _IS_IDENTITY(name):
                kept[name] = value
            elif name not in self._reported and len(self._reported) < _MOST_REPORTED:
                self._reported.add(name)
                log.warning(
                    "An event's subscribers do not get a header that looks like a credential. If it names a "
                    "tenant, have middleware put that in another header.",
                    header=name[:100],
                )
        return kept


class EventIds:
    def __init__(self, host: Host) -> None:
        self._identifier = Identifier(host, None)
        self._is_per_try = Incidental(host, []).header

    def of(self, context: Context) -> str:
        """The same id for each delivery of an event. An idempotency key is not enough: two callers may choose it."""
        # What `Idempotency` has let through is new, though its copies might look like those of an earlier one.
        if Idempotency in context.items or (identity := self._identifier.identify(context)) is None:
            return context.invocation_id
        return digest(
            identity.name,
            identity.request.fingerprint,
            identity.request.appended_at,
            # The fingerprint may leave out a trace in the body, which a subscriber's would not.
            isinstance(context.body, bytes) and sha256(context.body).digest(),
            sorted(header for header in context.headers.items() if not self._is_per_try(header[0])),
            [mount.origin_of(context) for mount in context.invoker.mounts],
        )


def ordering_key(context: Context) -> str | None:
    key = queued.key if (queued := context.items.get(QUEUED)) else None
    for mount in context.invoker.mounts:
        key = key or mount.ordering_key(context)
    return key or None
