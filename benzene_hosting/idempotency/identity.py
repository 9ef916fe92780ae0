"""Which messages are the same message, and whether they ask for the same thing."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, Final, NamedTuple

from benzene import Context, Serializer
from benzene.dispatch.mapping import is_stream
from benzene.serialization import revealing_secrets
from benzene_hosting.host import Host
from benzene_hosting.idempotency.record import Record
from benzene_hosting.parts import AUTHENTICATOR, FORMER_MESSAGE_ID, PRINCIPAL

_CREDENTIALS: Final = ("authorization", "cookie", "x-api-key")


class Identity(NamedTuple):
    """A message that has a key. The `former` values are those that 0.1.0 gave it, and mostly the same."""

    key: str
    #: The key of its record in the store.
    name: str
    former_name: str
    #: Its record, with no outcome yet.
    request: Record
    former_fingerprint: Callable[[], str]

    def has_request_of(self, record: Record) -> bool:
        return record.fingerprint == self.request.fingerprint or (
            record.format == 1 and record.fingerprint == self.former_fingerprint()
        )

    def reuses_position_of(self, record: Record) -> bool:
        """Whether its stream has been made again since the record was stored."""
        return bool(self.request.appended_at) and record.appended_at not in (0, self.request.appended_at)


class Identifier:
    def __init__(self, host: Host, caller: Callable[[Context], object] | None) -> None:
        self._service = host.service.name
        self._header = host.names.idempotency_key
        self._serializer = host.serializer
        self._caller = caller

    def identify(self, context: Context) -> Identity | None:
        """`None` for a message with no key."""
        if given := context.headers.get(self._header):
            key = former_key = str(given)
        elif context.message_id and not context.caller_waits:
            key = str(context.message_id)
            former_key = context.items.get(FORMER_MESSAGE_ID, key)
        else:
            return None
        principal = context.items.get(PRINCIPAL)
        mounts = context.invoker.mounts
        body = mounts[-1].comparable_body(context) if mounts else context.body
        fingerprint = _fingerprint(context, body, self._serializer, key, [])
        request = Record(1, fingerprint, appended_at=0 if given else context.appended_at)
        former = partial(self._former_fingerprint, context, body, principal, former_key)
        return Identity(key, *self._names(context, principal, key, former_key), request, former)

    def _names(self, context: Context, principal: Any, key: str, former_key: str) -> tuple[str, str]:
        own = self._caller and str(self._caller(context))
        who = principal and principal.id
        former_who = (principal and _former_id(context, principal)) or who
        name = digest(self._service, *context.topic, who, own, key)
        if (former_who, former_key) == (who, key):
            return name, name
        return name, digest(self._service, *context.topic, former_who, own, former_key)

    def _former_fingerprint(self, context: Context, body: Any, principal: Any, key: str) -> str:
        """0.1.0 took credentials for a part of the request, unless it knew who called."""
        known = self._caller or (principal and not (context.caller_waits and principal.is_service))
        credentials = [] if known else [context.headers.get(name) for name in _CREDENTIALS]
        whole = context.body if isinstance(context.body, bytes) else body  # It compared every byte.
        return _fingerprint(context, whole, self._serializer, key, credentials)


def digest(*parts: Any) -> str:
    """`ascii` quotes and escapes each part, so that no text can move the border between two."""
    return sha256(ascii(parts).encode()).hexdigest()


def is_http_route(context: Context) -> bool:
    """Whether it is an `HttpContext`. Importing that class would slow the start of a service with no HTTP."""
    return hasattr(context, "route_values")


def is_read(context: Context) -> bool:
    """A read has no effect to repeat, and a stored answer would be stale."""
    return is_http_route(context) and context.raw["method"] in ("GET", "HEAD")


def verified_token(context: Context) -> str | None:
    """The credentials in `authorization`, if they are what gave the principal."""
    if (authenticator := context.items.get(AUTHENTICATOR)) is None:
        return None
    scheme, _, token = context.headers.get("authorization", "").strip().partition(" ")
    return token.lstrip() if scheme.lower() == authenticator.scheme.lower() else None


def _former_id(context: Context, principal: Any) -> str | None:
    """The caller in the keys that 0.1.0 stored for a token with no `sub`, which it named by the token itself."""
    if str(principal.subject).startswith(("session:", "client:")) and (token := verified_token(context)):
        return f"{principal.issuer}#token:{sha256(token.encode(errors='replace')).hexdigest()}"
    return None


def _fingerprint(
    context: Context, body: Any, serializer: Serializer, key: str, credentials: list[str | None]
) -> str:
    """A digest of all that the handler's request is read from.

    The key, which no store holds, salts it: a reader of the store cannot try out passwords against it.
    """
    route, query = getattr(context, "route_values", None), b""
    if route is not None:
        query = context.raw.get("query_string", b"")
    found = sha256(ascii((key, sorted(route.items()) if route else [], query, credentials)).encode())
    found.update(_as_bytes(body, serializer))
    return found.hexdigest()


def _as_bytes(body: Any, serializer: Serializer) -> bytes | bytearray | memoryview:
    if isinstance(body, bytes | bytearray | memoryview):
        return body
    if body is None or is_stream(body):  # Reading a stream would take it from the handler.
        return b""
    if isinstance(body, str):
        return body.encode("utf-8", "surrogatepass")
    if hasattr(body, "SerializeToString"):
        return bytes(body.SerializeToString(deterministic=True))
    with revealing_secrets():  # Two passwords have the same mask.
        return serializer.serialize(body, Any)
