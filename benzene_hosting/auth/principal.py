"""Who is calling."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Final

from benzene.context import Context, current_context
from benzene_hosting.parts import PRINCIPAL

SERVICE_ISSUER: Final = "benzene:mount"


@dataclass(frozen=True, init=False)
class Principal:
    """A caller's identity. Ask for it like any service; `Principal | None` is `None` for an anonymous caller."""

    subject: str
    issuer: str
    scopes: frozenset[str]
    roles: frozenset[str]
    claims: Mapping[str, Any] = field(repr=False, compare=False)

    def __init__(
        self,
        subject: str,
        issuer: str = "",
        scopes: str | Iterable[str] = (),
        roles: str | Iterable[str] = (),
        claims: Mapping[str, Any] | None = None,
    ) -> None:
        vars(self).update(
            subject=subject,
            issuer=issuer,
            scopes=frozenset(scopes.split() if isinstance(scopes, str) else scopes),
            roles=frozenset([roles] if isinstance(roles, str) else roles),
            claims=MappingProxyType(claims or {}) if claims is None or isinstance(claims, dict) else claims,
        )

    @property
    def id(self) -> str:
        """The same for each of a caller's messages, and different for every other caller."""
        return f"{self.issuer}#{self.subject}"

    @property
    def is_authenticated(self) -> bool:
        return self is not NOBODY

    @property
    def is_service(self) -> bool:
        """Whether a trusted mount supplied it."""
        return self.issuer == SERVICE_ISSUER


NOBODY: Final = Principal("")
#: The principal of `acting_as`, and whether an invocation was running when it was named.
_actor: ContextVar[tuple[Principal, bool] | None] = ContextVar("benzene_actor", default=None)


@contextmanager
def acting_as(principal: Principal) -> Iterator[None]:
    """Give in-process invocations, and those of `TestHost.http`, a caller in place of any other."""
    token = _actor.set((principal, current_context.get() is not None))
    try:
        yield
    finally:
        _actor.reset(token)


def sending_principal(context: Context | None) -> Principal | None:
    """Whom a handler would run as, if this invocation sent to it in process now."""
    who = actor(current_context.get() is not None) or (context.items.get(PRINCIPAL) if context else None)
    return None if who is NOBODY else who


def actor(nested: bool) -> Principal | None:
    """The principal of `acting_as`, if it applies. `nested` says that another invocation began this one."""
    if (named := _actor.get()) is None:
        return None
    # A server started inside `acting_as` inherits the variable, but its handlers must send as their own callers.
    principal, named_by_handler = named
    return principal if named_by_handler or not nested else None
