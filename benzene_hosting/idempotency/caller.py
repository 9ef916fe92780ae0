"""Everything that may say whose a message is. There is no telling which of it an application goes by."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any, Final

import msgspec

from benzene import Context
from benzene_hosting.idempotency.arrival import Arrival
from benzene_hosting.idempotency.contents import Contents, fields_of
from benzene_hosting.idempotency.identity import verified_token
from benzene_hosting.idempotency.incidental import Incidental
from benzene_hosting.parts import PRINCIPAL

#: Headers that are lists of `name=value`, of which some members may be incidental.
_LISTS: Final = ("forwarded", "baggage", "cookie")
#: Some proxies give a client's address with its port, which is new for each connection.
_PORT: Final = re.compile(r"(\.\d{1,3}|\]):\d+")
_JWT: Final = re.compile(r"(?<![\w-])eyJ[\w-]*\.(eyJ[\w-]*)\.[\w-]*", re.ASCII)


def caller_of(context: Context, package: str, incidental: Incidental) -> dict[str, list[str]]:
    """The values that two tries of one request have in common, under names such as `header x-shop`.

    `package` is the application's own.
    """
    arrival, principal = context.items[Arrival], _principal(context)
    found = _of_principal(principal, incidental) if principal else {}
    # An expiring token is known by the claims that it gave. Any other may stand for more than its principal shows.
    token = verified_token(context) if principal and "exp" in principal.claims else None
    for name, text in arrival.headers():
        if not (incidental.header(name) or (name == "host" and context.transport in ("http", "mcp"))):
            if token:
                text = text.replace(token, "")
            # With no principal only the handler checks a token, and a forged one must not get a stored reply.
            if "eyJ" in text and (principal or not context.caller_waits):
                text = _JWT.sub(lambda jwt: _lasting_claims(jwt, incidental), text)
            if texts := _members(text, incidental) if name in _LISTS else [text]:
                found.setdefault(f"header {name}", []).extend(texts)
    variables = Contents("variable", incidental.variable, package, context.invoker.mounts and context.raw)
    for name, value in arrival.variables():
        variables.add(name, value)
    context.native_read |= variables.holds_native
    return found | variables.found


def asked_of(context: Context, incidental: Incidental) -> list[str]:
    """What the application has read that `caller_of` leaves out: `native`, and the client's headers by name."""
    if not (context.invoker.mounts and context.caller_waits):  # A one-way `native` is new on each delivery.
        return []
    if _principal(context):  # A principal identifies the caller, whatever the address.
        return ["native"] * context.native_read
    if context.native_read:
        return ["native", "*"]
    asked = context.items[Arrival].asked
    return sorted({name.lower() for name in asked if name == "*" or incidental.of_client(name)})


def answers_to(
    asked: list[str], context: Context, package: str, incidental: Incidental
) -> dict[str, list[str]]:
    """This message's values for the names that `asked_of` gave, for this message or an earlier one."""

    def ignores(name: str) -> bool:
        return incidental.native(name) or ("*" not in asked and incidental.of_client(name))

    native = Contents("native", ignores, package)
    if "native" in asked:
        parts = context.raw
        if context.transport == "grpc":  # Its context shows nothing but through methods.
            parts = {"client": parts.peer().rsplit(":", 1)}
        for name, value in parts.items() if isinstance(parts, Mapping) else [("object", parts)]:
            native.add(str(name), value)
    for name, text in context.items[Arrival].headers():
        if ("*" in asked or name in asked) and incidental.of_client(name):
            lasting = text if name == "host" else _PORT.sub(r"\1", text)
            native.found.setdefault(f"client {name}", []).append(lasting)
    return native.found


def _principal(context: Context) -> Any:
    principal = context.items.get(PRINCIPAL)
    # A service principal stands for the mount, not for who sent.
    return None if principal is None or principal.is_service else principal


def _of_principal(principal: Any, incidental: Incidental) -> dict[str, list[str]]:
    """Leaves out the subject and the issuer, which are part of the record's key."""
    known = {"sub": principal.subject, "iss": principal.issuer}
    found = {
        f"claim {name}": [_as_text(value)]
        for name, value in principal.claims.items()
        if not incidental.claim(str(name)) and (name, value) not in known.items()
    }
    for name, value in fields_of(principal).items():
        if name not in ("subject", "issuer", "claims") and not incidental.principal(name):
            found[f"principal {name}"] = [_as_text(value)]
    return found


def _members(text: str, incidental: Incidental) -> list[str]:
    members = filter(None, map(str.strip, re.split("[,;]", text)))
    return [each for each in members if not incidental.member(each.partition("=")[0])]


def _lasting_claims(jwt: re.Match[str], incidental: Incidental) -> str:
    """The claims that a refresh keeps. A token with no subject stays whole: only its id may name its holder."""
    with suppress(ValueError, RecursionError):
        claims = msgspec.json.decode(urlsafe_b64decode(jwt[1] + "=="), type=dict[str, Any])
        if "sub" in claims:
            lasting = {name: value for name, value in claims.items() if not incidental.claim(name)}
            return _as_text(lasting).encode().hex()  # No claim may pass for a member of a list.
    return jwt[0]


def _as_text(value: Any, depth: int = 2) -> str:
    """The same for equal values in every process, which an object's address and the order of roles are not.

    `depth` is how many plain objects, one inside another, are opened. They may refer to each other.
    """
    if type(value) in (str, int):
        return ascii(value)
    if isinstance(value, list | Set):
        return ascii(sorted([_as_text(each, depth) for each in value]))
    if isinstance(value, Mapping):
        return ascii(sorted((ascii(name), _as_text(each, depth)) for name, each in value.items()))
    if isinstance(value, tuple):
        return ascii([_as_text(each, depth) for each in value])
    if depth and value.__class__.__repr__ is object.__repr__ and (fields := fields_of(value)):
        fields.pop("_sa_instance_state", None)  # SQLAlchemy's bookkeeping, which is new with each query.
        return _as_text(fields, depth - 1)
    return ascii(value)
