"""Gives a feature its store."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from benzene import StartupError
from benzene.container import Container
from benzene.container.hints import underlying
from benzene.container.node import UNBUILT
from benzene_hosting.configuration import Configuration, fold, members
from benzene_hosting.host.app import AppBuilder
from benzene_hosting.host.records import RegisteredPart
from benzene_hosting.parts import Feature, Store


def add_store(
    app: AppBuilder,
    feature: Feature,
    given: Any,
    kind: type[Store],
    in_memory: type[Store],
    *,
    required: bool = True,
    keep_in_tests: bool = False,
) -> Any:
    """From a feature's `configure`: register its `store=`, and return the key to ask the host for in `start`.

    The application's own registration of `kind` wins, except over the `store=` of a feature that has a name.
    `in_memory` serves where there is no store and none is `required`. Under `TestHost` it also stands in
    for a `store=` that would reach a server, unless `keep_in_tests` is set.
    """
    stores = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    name = feature.section.removeprefix("benzene:")
    own: Any = Annotated[kind, name]
    keys = [own] if feature.name and stores else [own, kind]
    registered = next((key for key in keys if _is_registered(app, key, kind)), None)
    if not all(isinstance(store, kind) for store in stores) or (required and not stores and not registered):
        raise StartupError(
            f"{feature!r} needs store=: an object of a subclass of {kind.__name__}, or a list of them. Or register "
            f"one in configure_services. {in_memory.__name__}() will do for a single process."
        )
    app.ignore_settings(*stores)
    if registered:
        app.services.add_instance(RegisteredPart, RegisteredPart(registered))
        app.services.defaults.add(registered)
        return registered
    if not stores or (app.host.is_test and not keep_in_tests and not all(store.local for store in stores)):
        stores = [in_memory(name=f"{name}_in_memory")]
    key = own if feature.name or kind in app.services else kind
    app.services.try_add_instance(key, app.choose_part(stores, repr(feature), "store"))
    return key


def sections_read_at_start(container: Container, config: Configuration) -> Iterator[str]:
    """The sections that may belong to a store from an async factory, whose class and name only a start shows."""
    keys = (each.key for each in container.services.instances(RegisteredPart))
    classes = [underlying(key) for key in keys if container.graph.require(key).value is UNBUILT]
    for cls in classes:  # It grows as subclasses are found.
        classes += cls.__subclasses__()
    settings = {name for cls in classes for name in members(cls) or ()} - {"name", "enabled"}
    for entry in config.below("benzene"):
        name, *rest = ":".join(entry.path).split(":")
        if rest and fold(rest[0]) in settings:
            yield f"benzene:{name}"


def _is_registered(app: AppBuilder, key: Any, kind: type[Store]) -> bool:
    """Whether the application itself has registered a store. Another feature's `store=` does not count."""
    instances = app.services.instances(key)
    return key in app.services and not any(part in instances for part in app.find_parts(kind))
