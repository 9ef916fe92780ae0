"""Existing dependency-injector code: its containers become registrations, and its `@inject` is wired to ours."""

import warnings
from collections import abc, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from types import ModuleType, SimpleNamespace
from typing import Annotated, Any, get_args

from dependency_injector import providers

from benzene.container.hints import EMPTY, class_of
from benzene.container.node import KEEPERS, Lifetime, Node
from benzene.container.signatures import Signature
from benzene.errors import StartupError

_WRAPPERS = (
    *(abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator),
    *(AbstractContextManager, AbstractAsyncContextManager),
)


def adopt(container: Any) -> Iterator[tuple[Node, list[Any]]]:
    """Each provider's node, keyed `Annotated[Class, "name"]`, and the class too if no other provides it."""
    found = [(name, each, _product_of(each)) for name, each in _providers_of(container)]
    givers = defaultdict(list)
    for _, provider, product in found:
        givers[product].append(provider)
    for name, provider, product in found:
        lifetime = Lifetime.SINGLETON if isinstance(provider, KEEPERS) else Lifetime.TRANSIENT
        # A nested container's `Dependency` only passes on what another provider makes.
        makers = [each for each in givers[product] if not isinstance(each, providers.Dependency)]
        alone = (makers or givers[product]) == [provider]
        # A built-in type is no key: a provider of a `str` must not fill every `str` parameter.
        is_key = alone and product is not Any and getattr(product, "__module__", "") != "builtins"
        yield Node(Annotated[product, name], lifetime, provider), [product] if is_key else []


def _providers_of(container: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, provider in container.providers.items():
        if isinstance(provider, providers.Container):
            yield from _providers_of(provider.container, f"{prefix}{name}.")
        elif isinstance(provider, providers.Dependency) and not provider.is_defined:
            continue  # It gives nothing, and would hide the application's own registration of its class.
        elif not isinstance(provider, providers.Configuration | providers.DependenciesContainer):
            yield prefix + name, provider


def _product_of(provider: Any) -> Any:
    """The class that a provider gives, or `Any` if it does not say."""
    if isinstance(provider, providers.Object):
        return type(provider.provides)
    if isinstance(provider, providers.Dependency):
        return Any if provider.instance_of is object else provider.instance_of
    makers = (providers.BaseSingleton, providers.Factory, providers.Callable, providers.Resource)
    if not isinstance(provider, makers) or (maker := provider.provides) is None:
        return Any
    if isinstance(provider, providers.Resource) and class_of(maker):
        # A subclass of the library's `Resource` gives what its `init` returns.
        maker = getattr(maker, "init", maker)
    if class_of(maker):
        return maker
    with suppress(StartupError):
        signature = Signature(maker)
        product = signature.evaluate(signature.returns)
        if isinstance(provider, providers.Resource) and class_of(product) in _WRAPPERS:
            product = (get_args(product) or (Any,))[0]
        return Any if product is EMPTY else product
    return Any


def wire(modules: Iterable[ModuleType | str], by_key: Mapping[Any, Any], adopted: Iterable[Any]) -> None:
    """Point each `Provide[Key]`, and each marker that names an adopted container's provider, at its provider."""
    from dependency_injector import containers, wiring  # They import FastAPI, if it is installed.

    # The library finds a marker's provider by looking for the marker's value in the container's declaration.
    declared, current = {}, {}
    for index, (key, provider) in enumerate(by_key.items()):
        declared[f"benzene_{index}"], current[f"benzene_{index}"] = key, provider
    for index, container in enumerate(adopted):
        originals = (container.declarative_parent or container).providers
        for name, provider in container.providers.items():
            unique = f"benzene_{index}_{name}" if name in current else name
            declared[unique], current[unique] = originals.get(name, provider), provider
    joined: Any = containers.DynamicContainer()
    for name, provider in current.items():
        vars(joined)[name] = joined.providers[name] = provider  # `setattr` would re-parent the provider.
    joined.declarative_parent = SimpleNamespace(providers=declared, __self__=joined.__self__)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", wiring.UnresolvedMarkerWarning)
        joined.wire(modules=list(modules), warn_unresolved=True)
    if unresolved := [each.message for each in caught if each.category is wiring.UnresolvedMarkerWarning]:
        raise StartupError(*dict.fromkeys(f"{each}: its key is not registered." for each in unresolved))
