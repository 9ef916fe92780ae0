"""What `@requires` and `@anonymous` record. It lies below the bindings, whose own routes may carry them."""

import asyncio
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, NamedTuple, Protocol

from benzene.container.components import marks
from benzene.container.hints import class_of, name_of
from benzene.container.wrappers import layers
from benzene.context import Context, current_context

Names = str | Iterable[str] | None
ANONYMOUS: Final = object()
#: The attribute that a router has once Benzene has joined its application.
JOINED: Final = "benzene_native_routes"
_ON_WRAPPERS: Final = "__benzene_required_by_wrappers__"


class Requirement(NamedTuple):
    """One of the scopes, one of the roles, and every policy."""

    scopes: tuple[str, ...]
    roles: tuple[str, ...]
    policies: tuple[str, ...]

    @classmethod
    def of(cls, scope: Names, role: Names, policy: Names) -> "Requirement":
        requirement = cls(_names("scope", scope), _names("role", role), _names("policy", policy))
        if any(len(each.split()) > 1 for each in requirement.scopes):
            raise ValueError(
                "A scope has no spaces. Give a list for any of several, or require each in turn."
            )
        return requirement

    def lacking(self, principal: Any) -> str | None:
        """What the principal lacks, policies apart."""
        if self.scopes and principal.scopes.isdisjoint(self.scopes):
            return f"the scope {' or '.join(self.scopes)}"
        if self.roles and principal.roles.isdisjoint(self.roles):
            return f"the role {' or '.join(self.roles)}"
        return None


class NativeCall(Protocol):
    """A request that a binding has passed on to another framework's routes."""

    loop: asyncio.AbstractEventLoop
    #: The invocation that was running when the request began. A later invocation has its own caller.
    outer: Context | None
    #: What its caller is known to meet.
    met: set[Requirement]
    is_running: bool
    #: The ASGI scope as the route got it, whose values a policy judges. A wrapper on the way may have made a copy.
    reached: Mapping[str, Any]

    async def check(self, requirement: Requirement) -> None:
        """Raises unless the caller meets it, and has the request answered with the refusal."""


native_call: ContextVar[NativeCall | None] = ContextVar("benzene_native_call", default=None)


def running_call() -> NativeCall | None:
    """The request on whose behalf this code runs, if any."""
    call = native_call.get()
    return call if call is not None and call.is_running and call.outer is current_context.get() else None


def unchecked_error(target: Any) -> RuntimeError:
    return RuntimeError(
        f"{name_of(target)} has @requires, but was called where nothing can check it. Make it a handler, "
        "or call it in a request to an application that Benzene has joined: add_benzene(app, ...)."
    )


def _names(kind: str, given: Names) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given or ())
    # An empty value, such as an unset variable's, must not pass for no requirement.
    if given is not None and not (names and all(isinstance(name, str) and name for name in names)):
        raise ValueError(f"{kind}= takes a name or a list of names, and none may be empty.")
    return names


def declared_on(target: Any) -> list[Requirement]:
    """Unlike other decorators' records, requirements pass to subclasses and wrappers: a lost one would admit anyone."""
    found = (each for owner in owners_of(target) for each in marks(owner))
    return list(dict.fromkeys(each for each in found if isinstance(each, Requirement)))


def note_on_wrapped(wrapper: Any, requirement: Requirement) -> None:
    """A route's decorator that stands further down has made its route of one of the functions inside."""
    for inner in layers(getattr(wrapper, "__wrapped__", None)):
        if isinstance(inner, partial):  # Its function has other uses.
            break
        if inspect.isfunction(inner):
            setattr(inner, _ON_WRAPPERS, (*getattr(inner, _ON_WRAPPERS, ()), requirement))


def declared_on_endpoint(endpoint: Any) -> list[Requirement]:
    return [*declared_on(endpoint), *getattr(endpoint, _ON_WRAPPERS, ())]


def owners_of(target: Any) -> list[Any]:
    """The target, and the functions and classes that it is made of."""
    owners = [target]
    for owner in owners:
        owners += [each for each in _parts_of(owner) if not any(each is known for known in owners)]
    return owners


def _parts_of(target: Any) -> Iterator[Any]:
    """Where else a decorator that was meant for this callable may have left its record."""
    if inspect.isfunction(target):  # Not every wrapper uses `functools.wraps`.
        for cell in target.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                if inspect.isfunction(cell.cell_contents):
                    yield cell.cell_contents
    elif isinstance(target, partial):
        yield target.func
    elif isinstance(target, staticmethod | classmethod):
        yield target.__func__
    else:
        owner, methods = target, ("handle", "__call__")
        if inspect.ismethod(target):
            owner, methods = target.__self__, (target.__name__, "handle")
            yield target.__func__
        for cls in (class_of(owner) or type(owner)).__mro__[:-1]:
            yield cls
            yield from (vars(cls)[name] for name in methods if name in vars(cls))
