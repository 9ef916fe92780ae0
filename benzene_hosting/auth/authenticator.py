"""The base class of authentication schemes, and the exceptions that they raise."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

from benzene import Context, Next
from benzene_hosting.auth.principal import Principal
from benzene_hosting.parts import Feature, Stage


class Rejected(Exception):
    """The credentials are wrong. The text goes to the log only, and must hold no secret."""


class CannotVerify(Exception):
    """The issuer or credential store cannot be reached, so the caller should try again."""


class Authenticator(Feature):
    """Subclass it and write `authenticate` to add a scheme of your own."""

    #: The realm that its challenge names, in `www-authenticate`.
    realm: str = "Benzene"

    #: The scheme that its challenge names, and that `credentials` looks for.
    scheme: ClassVar[str] = ""
    stage: ClassVar[Stage] = Stage.APPLICATION

    async def authenticate(self, context: Context) -> Principal | None:
        """The caller, or `None` if the message has no credentials of this kind."""
        raise NotImplementedError

    def credentials(self, context: Context) -> str | None:
        """What follows this scheme's name in the `authorization` header."""
        header: str = context.headers.get("authorization", "")
        scheme, _, rest = header.strip().partition(" ")
        return rest.lstrip() if scheme and scheme.lower() == self.scheme.lower() else None

    def challenge(self, rejected: bool) -> str:
        """Its part of `www-authenticate`. `rejected` says that it found credentials, and refused them."""
        return f"{self.scheme} realm={quoted(self.realm)}" if self.scheme else ""

    def scope_challenge(self, scopes: Sequence[str]) -> str:
        """`www-authenticate` for an authenticated caller that lacks these scopes; empty if it cannot get more."""
        return ""

    def sign_in_at(self) -> Sequence[str]:
        """The addresses of the issuers that a client could get credentials from."""
        return ()

    def security_scheme(self) -> dict[str, Any] | None:
        """Its Security Scheme Object in OpenAPI documents, or `None` to be left out."""
        return {"type": "http", "scheme": self.scheme.lower()} if self.scheme else None

    def carried_headers(self) -> list[str]:
        """The headers that an envelope or an MCP call must take from the request that carries it."""
        return ["authorization"]

    async def handle(self, context: Context, next: Next) -> None:
        await self._admit(context, next)

    def guard_with(self, admit: Callable[[Context, Next], Awaitable[None]]) -> None:
        """Set by the host: one decision covers all the authenticators in use."""
        self._admit = admit


def quoted(text: str) -> str:
    """A parameter's value in a challenge."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def excerpt(value: object) -> str:
    """An untrusted value, for the log: short, on one line, and with look-alike letters escaped."""
    text = ascii(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
