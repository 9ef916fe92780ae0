"""Describes a host's registrations by name. It never shows a value, which may be a secret."""

import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from dependency_injector import providers

from benzene.container.components import Component
from benzene.container.hints import class_of, name_of
from benzene.container.node import Lifetime, Node
from benzene.container.services import APPLICATION, FRAMEWORK, Alias
from benzene_hosting.host import Host
from benzene_hosting.host.records import Default

#: The providers that call a class or function, as opposed to holding a value or choosing another provider.
_CALLING = (providers.BaseSingleton, providers.Factory, providers.Callable, providers.Resource)


class Registration(NamedTuple):
    key: str
    implementation: str
    kind: str
    lifetime: str
    origin: str
    #: The key has a default, which this either is or replaces.
    default: bool = False
    replaces_default: bool = False
    #: A later registration answers the key, so only `Sequence[key]` gets this one.
    superseded: bool = False


def is_frameworks(code: Any) -> bool:
    """Whether Benzene itself defines a class or function."""
    return getattr(code, "__module__", "").partition(".")[0] in ("benzene", "benzene_hosting")


def registrations(host: Host) -> Iterator[Registration]:
    """The defaults and the application's own services, with those of one key together and in order."""
    defaults, replaced = _keys_with_defaults(host), replaced_defaults(host)
    for key, entries in host.services.entries.items():
        for entry in entries:
            if key in defaults or not _is_internal(key, entry):
                wins = entry is entries[-1]
                yield Registration(
                    name_of(key),
                    *_describe(host, entry),
                    lifetime=_lifetime(host, entry),
                    origin=entry.origin,
                    default=key in defaults,
                    replaces_default=wins and key in replaced,
                    superseded=not wins,
                )
    for key, implementation in _default_clients(host).items():
        if key not in host.services:
            yield Registration(name_of(key), implementation, "client", "singleton", FRAMEWORK, default=True)


def replaced_defaults(host: Host) -> list[Any]:
    """The keys whose default has given way to the application's own registration."""
    # An application's own parts add defaults too, so the origin alone does not tell.
    declared = {each.key: each.implementation for each in host.services.instances(Default)}
    defaults = _keys_with_defaults(host)
    return [
        key
        for key, (*_, last) in host.services.entries.items()
        if key in defaults
        and last.origin == APPLICATION
        and (isinstance(last, Alias) or last.implementation is not declared.get(key))
    ]


def _keys_with_defaults(host: Host) -> set[Any]:
    declared = (each.key for each in host.services.instances(Default))
    return {*host.services.defaults, *declared, *_default_clients(host)}


def _default_clients(host: Host) -> dict[Any, str]:
    """The SDK clients in use that need no registration, each with what stands in for one."""
    clients = {}
    for name in host.services.sdk_clients:
        with suppress(ImportError):  # Describing an application needs none of its SDKs.
            clients[pkgutil.resolve_name(name)] = "each part's own"
    for node in host.container.graph.nodes.values():
        if node.lifetime is Lifetime.SINGLETON and node.key not in host.services:
            clients.setdefault(node.key, name_of(node.key))
    return clients


def _is_internal(key: Any, entry: Node | Alias) -> bool:
    """The host's own machinery, or what a verb such as `app.mount` has recorded, which `benzene check` shows."""
    is_record = isinstance(entry, Node) and entry.given and is_frameworks(class_of(key))
    return entry.origin == FRAMEWORK or isinstance(key, Component) or is_record


def _describe(host: Host, entry: Node | Alias) -> tuple[str, str]:
    """The implementation's name, and the kind of registration."""
    if isinstance(entry, Alias):
        return name_of(entry.target), "alias"
    if entry in host.services.settings:
        return f"section {host.services.settings[entry]!r}", "settings"
    if entry.given:
        return name_of(type(entry.value)), "instance"
    if entry.foreign:
        return _provided_by(entry.provider), "provider"
    if entry.origin == FRAMEWORK and entry.pinned:  # A default's class says more than its factory's name.
        return name_of(type(entry.value)), "class"
    return _code_name(entry.implementation), "class" if class_of(entry.implementation) else "factory"


def _provided_by(provider: Any) -> str:
    if isinstance(provider, providers.Object):
        return name_of(type(provider.provides))
    return _code_name(provider.provides) if isinstance(provider, _CALLING) else name_of(type(provider))


def _code_name(code: Any) -> str:
    return _code_name(code.func) if isinstance(code, partial) else name_of(code)


def _lifetime(host: Host, entry: Node | Alias) -> str:
    try:
        node = host.container.graph.node(entry.target) if isinstance(entry, Alias) else entry
    except LookupError:  # Start-up verifies a superseded alias only if something asks for the sequence.
        return "unknown"
    return node.lifetime.value
