"""What a verified token says: what it is for, whom it is for, who calls, and what they are granted.

An issuer signs ID tokens, logout tokens and error replies with the same keys as its access tokens.
"""

from collections.abc import Mapping
from typing import Any, Final, Literal

from benzene_hosting.auth.authenticator import Rejected

Claims = Mapping[str, Any]
Kind = Literal["access", "id"]

#: The values of the header's `typ` (RFC 9068), Keycloak's claim `typ` and Cognito's `token_use`.
_LABELS: Final[dict[str, Kind]] = {
    "at+jwt": "access",
    "access": "access",
    "bearer": "access",
    "dpop": "access",
    "id": "id",
    "id_token+jwt": "id",
}
#: Entra ID and Auth0 label neither kind. Their access tokens name a scope, or the client that holds them.
_GRANT: Final = frozenset({"scope", "scp", "client_id", "cid", "appid", "azpacr"})
#: Their ID tokens describe a sign-in. `name`, `email` and `sid` are left out: home-made tokens have them too.
_SIGN_IN: Final = frozenset(
    {"nonce", "at_hash", "c_hash", "auth_time", "uti"}
    | {"preferred_username", "nickname", "given_name", "family_name", "picture", "email_verified"}
)
_USER: Final = frozenset({"auth_time", "username", "user_name", "user_id", "uid", "email"})


def kind_of(header: Claims, claims: Claims, scope_claims: list[str]) -> Kind:
    """Raises `Rejected` for a token that is neither an access token nor an ID token."""
    kind: Kind | None = None
    for given in (header.get("typ"), claims.get("typ"), claims.get("token_use")):
        if given and (label := str(given).lower().removeprefix("application/")) not in ("jwt", "jose"):
            if label not in _LABELS:
                raise Rejected(f"the token is for another use: its type is {label[:40]!r}")
            kind = "id" if kind == "id" else _LABELS[label]
    if isinstance(claims.get("events"), dict):  # RFC 8417, of which a logout token is one.
        raise Rejected("the token is for another use: it reports an event")
    if kind:
        return kind
    if not _GRANT.isdisjoint(claims) or _SIGN_IN.isdisjoint(claims) or texts(claims, scope_claims):
        return "access"
    # An ID token may have `azp` too, but then it is the token's own audience.
    return "id" if set(texts(claims, ["azp"])).issubset(texts(claims, ["aud"])) else "access"


def is_bound(claims: Claims) -> bool:
    """Whether only the holder of some key may use the token (RFC 7800), as under DPoP and mutual TLS."""
    return "cnf" in claims or claims.get("typ") == "DPoP"


def audiences_of(claims: Claims) -> list[str]:
    """Cognito's access tokens name the app client in place of an audience."""
    cognito = "aud" not in claims and claims.get("token_use") == "access"
    return texts(claims, ["client_id" if cognito else "aud"])


def subject_of(claims: Claims) -> str:
    """A name that outlives a refresh. Never `azp`, which all the users of a client share."""
    if subject := claims.get("sub"):
        return str(subject)
    if (session := claims.get("sid")) and isinstance(session, str):
        return f"session:{session}"
    if (client := claims.get("client_id")) and isinstance(client, str) and _USER.isdisjoint(claims):
        return f"client:{client}"
    raise Rejected("the token names no caller: it needs `sub`")


def texts(claims: Claims, paths: list[str]) -> list[str]:
    """The strings in the claims at these paths, such as `roles` and `realm_access.roles`."""
    found = []
    for path in paths:
        if isinstance(value := _at(claims, path) if "." in path else claims.get(path), str):
            found.append(value)
        elif isinstance(value, list):
            found += [each for each in value if isinstance(each, str)]
    return found


def _at(value: Any, path: str) -> Any:
    """The value at a dotted path. A key may itself hold dots, as a URL does, so longer keys are tried first."""
    if not isinstance(value, dict):
        return None
    found, step = value.get(path), path
    while found is None and (step := step.rpartition(".")[0]):
        found = _at(value.get(step), path[len(step) + 1 :])
    return found
