"""The keys that tokens are checked against: one from the settings, or those that an issuer publishes."""

import asyncio
import contextvars
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jwt
from cryptography import x509
from jwt import Key  # A `Key` is bound to one algorithm, so a token cannot choose another.
from jwt.algorithms import get_default_algorithms
from jwt.utils import base64url_decode

from benzene import Clock, StartupError
from benzene.logs import log
from benzene_hosting.auth.authenticator import CannotVerify, Rejected, excerpt
from benzene_hosting.auth.issuer_client import IssuerClient, IssuerError, reason_of
from benzene_hosting.auth.settings import BearerSettings

#: How many keys a token without a key id is tried against.
MAX_CANDIDATES = 8
#: An algorithm and a key id.
KeyName = tuple[str, str | None]


class KeyRing:
    """The keys of each issuer. Discovered keys count for their own issuer alone (RFC 8725 3.8)."""

    def __init__(self, settings: BearerSettings, clock: Clock, client: IssuerClient) -> None:
        issuers = settings.issuers
        self._expected = f"{settings.section}:issuer is {settings.issuer!r}"
        self._by_issuer: dict[str, Keys]
        if settings.key:
            self._by_issuer = dict.fromkeys(issuers, StaticKey(settings))
        elif settings.jwks_url:
            self._by_issuer = dict.fromkeys(issuers, IssuerKeys(settings, issuers[0], clock, client))
        else:
            self._by_issuer = {issuer: IssuerKeys(settings, issuer, clock, client) for issuer in issuers}
        self.fetched = {keys for keys in self._by_issuer.values() if isinstance(keys, IssuerKeys)}

    def for_token(self, token: str) -> tuple["Keys", KeyName]:
        """The issuer's keys, and which of them the token asks for. Nothing in it has been verified yet."""
        header, _, rest = token.partition(".")
        issuer = _read(rest.partition(".")[0]).get("iss")
        if not isinstance(issuer, str) or issuer not in self._by_issuer:
            raise Rejected(f"the token is from the issuer {excerpt(issuer)}, but {self._expected}")
        return self._by_issuer[issuer], _key_name(header)


@lru_cache(maxsize=32)  # Tokens that are signed with one key nearly always have one header.
def _key_name(encoded: str) -> KeyName:
    header = _read(encoded)
    algorithm, id = header.get("alg"), header.get("kid")
    if not isinstance(algorithm, str) or not isinstance(id, str | None):
        raise Rejected("the token's algorithm or key id is not a string")
    return algorithm, id


def _read(part: str) -> dict[str, Any]:
    try:
        if isinstance(found := json.loads(base64url_decode(part).decode()), dict):
            return found
    except (ValueError, RecursionError):
        pass
    raise Rejected("the token is not a JSON Web Token")


class Keys:
    #: Changes when the keys do, which voids what was verified with the old ones.
    edition: object = None

    def __init__(self, settings: BearerSettings) -> None:
        self._settings = settings
        known = {name: each for name, each in get_default_algorithms().items() if name != "none"}
        spelt = {name.lower(): name for name in known}
        if unknown := [name for name in settings.algorithms if name.lower() not in spelt]:
            raise StartupError(
                f"{settings.section}:algorithms cannot have {', '.join(unknown)}. Choose from: {', '.join(known)}."
            )
        self._algorithms = {
            name: known[name] for name in (spelt[each.lower()] for each in settings.algorithms)
        }
        shared = [name.startswith("HS") for name in self._algorithms]
        if any(shared) and not (all(shared) and settings.key):
            raise StartupError(
                f"{settings!r} can use an HS algorithm only with a secret in `key`, and with no other kind of "
                "algorithm: a public key must never pass for a shared secret."
            )

    def is_current(self, edition: object) -> bool:
        return True

    async def candidates(self, wanted: KeyName) -> list[Key]:
        raise NotImplementedError

    def _require_allowed(self, algorithm: str) -> None:
        if algorithm not in self._algorithms:
            raise Rejected("the token's algorithm is not among `algorithms`")


class StaticKey(Keys):
    def __init__(self, settings: BearerSettings) -> None:
        super().__init__(settings)
        self._keys = {name: [Key.load(self._load(name), name)] for name in self._algorithms}

    def _load(self, name: str) -> Any:
        settings, algorithm = self._settings, self._algorithms[name]
        given: Any = settings.key.encode() if isinstance(settings.key, str) else settings.key
        try:
            if not name.startswith("HS"):
                # A variable often holds PEM on one line, with its line ends written as \n.
                given = given.decode("utf-8-sig").replace("\\r", "").replace("\\n", "\n").strip().encode()
                if b"BEGIN CERTIFICATE" in given:
                    given = x509.load_pem_x509_certificate(given).public_key()
            key = algorithm.prepare_key(given)
        except (jwt.PyJWTError, ValueError, TypeError):
            raise StartupError(
                f"{settings.section}:key is not a key for {name}. Give a public key or certificate in PEM, "
                'or for a shared secret set algorithms=["HS256"].'
            ) from None
        if weakness := algorithm.check_key_length(key):
            raise StartupError(f"{settings.section}:key is too short. {weakness}")
        return key.public_key() if hasattr(key, "public_key") else key

    async def candidates(self, wanted: KeyName) -> list[Key]:
        self._require_allowed(wanted[0])
        return self._keys[wanted[0]]


class IssuerKeys(Keys):
    """Fetched on first use, when they grow old, and when a token names one that is not among them."""

    def __init__(self, settings: BearerSettings, issuer: str, clock: Clock, client: IssuerClient) -> None:
        super().__init__(settings)
        settings.require_installed(settings.extra, "aiohttp")
        self._issuer, self._client = issuer, client
        self._now = clock.monotonic
        if not client.is_safe(settings.jwks_url or issuer):
            raise StartupError(
                f"{settings.section}:{'jwks_url' if settings.jwks_url else 'issuer'} must be an https:// "
                "address to fetch keys from. Otherwise give `key` or `jwks_url`, or for plain HTTP set "
                "require_https=False."
            )
        self._keys: dict[KeyName, list[Key]] = {}
        self._fresh_until = self._next_fetch = float("-inf")
        self._failing = False
        self._fetching: asyncio.Task[None] | None = None

    def is_current(self, edition: object) -> bool:
        return edition is self.edition and self._now() < self._fresh_until

    async def candidates(self, wanted: KeyName) -> list[Key]:
        self._require_allowed(wanted[0])
        if wanted in self._keys and self._now() < self._fresh_until:
            return self._keys[wanted]
        if self._fetching is not None and self._fetching.done():
            self._fetching = None
        if self._fetching is None and self._now() >= self._next_fetch:
            # The fetch belongs to no one invocation: it outlives a caller that leaves.
            self._fetching = asyncio.create_task(self._refresh(), context=contextvars.Context())
        if self._fetching is not None and not (self._failing and self._usable(wanted)):
            await asyncio.shield(self._fetching)
        if keys := self._usable(wanted):
            return keys
        if self._failing:
            raise CannotVerify("the issuer's keys could not be fetched")
        raise Rejected("the token's key is not among the issuer's")

    async def stop(self) -> None:
        if self._fetching is not None and self._fetching.cancel():
            await asyncio.wait([self._fetching])

    def _usable(self, wanted: KeyName) -> list[Key] | None:
        expired = self._failing and self._now() >= self._fresh_until + self._settings.outage_grace
        return None if expired else self._keys.get(wanted)

    async def _refresh(self) -> None:
        settings = self._settings
        try:
            async with asyncio.timeout(settings.fetch_timeout):
                published = await self._fetch()
            if published != self.edition:
                self._keys, self.edition = self._index(published), published
            self._failing, self._fresh_until = False, self._now() + settings.refresh_after
        except Exception as error:
            self._failing = True
            reason = reason_of(error)
            log.error("The issuer's keys could not be fetched", authenticator=repr(settings), reason=reason)
        # A fetch that was cancelled says nothing of the issuer, and does not count.
        self._next_fetch = self._now() + settings.fetch_interval

    async def _fetch(self) -> Any:
        address = (
            self._settings.jwks_url or (await self._client.discover(self._issuer, "jwks_uri"))["jwks_uri"]
        )
        document = await self._client.get(address)
        if not isinstance(document.get("keys"), list):
            raise IssuerError("the issuer's answer is not a key set")
        return document["keys"]

    def _index(self, published: list[Any]) -> dict[KeyName, list[Key]]:
        """The keys by algorithm and key id. Those for other uses, or that cannot be read, are left out."""
        keys: dict[KeyName, list[Key]] = {}
        for entry in published:
            for name, algorithm in self._algorithms.items():
                with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, AttributeError):
                    if entry.get("use", "sig") != "sig" or entry.get("alg", name) != name or "d" in entry:
                        continue
                    key = Key.load(algorithm.from_jwk(entry), name)
                    for id in {entry.get("kid"), None}:
                        if len(listed := keys.setdefault((name, id), [])) < MAX_CANDIDATES:
                            listed.append(key)
        if not keys and published:
            log.error("The issuer publishes no key for `algorithms`", authenticator=repr(self._settings))
        return keys
