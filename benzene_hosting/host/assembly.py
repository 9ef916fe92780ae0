"""Joins what an application registered into a host, and checks all of it before the first message."""

from collections.abc import Iterable

from benzene import Serializer, Services, StartupError
from benzene.container import Container
from benzene.container.components import Component
from benzene.container.node import Lifetime
from benzene.container.services import FRAMEWORK
from benzene.container.threads import Threads
from benzene.context import current_context
from benzene.dispatch.casts import Cast
from benzene.dispatch.handlers import Handler
from benzene.dispatch.runtime import Runtime
from benzene.dispatch.validators import Validator
from benzene.dispatch.versions import Target, Targets
from benzene.errors import Problems
from benzene.formats import MediaFormats
from benzene.health import Health, RegisteredCheck
from benzene.outbound import OutboundRoutes
from benzene_hosting.host import checks, routing
from benzene_hosting.host.activation import Parts
from benzene_hosting.host.background import BackgroundService
from benzene_hosting.host.defaults import ignored_naming, resolve_defaults
from benzene_hosting.host.host import Host
from benzene_hosting.host.records import RefusedTopic, RegisteredPart
from benzene_hosting.host.settings import HostSettings
from benzene_hosting.host.stores import sections_read_at_start
from benzene_hosting.parts import Mount


def assemble(services: Services, parts: Parts, settings: HostSettings) -> Host:
    """Raises one `StartupError` with every problem."""
    problems, gaps = parts.problems, parts.gaps
    casts = [] if gaps.in_declarations else services.instances(Cast)
    targets = Targets(services.instances(Handler), casts, services.instances(Target), problems)
    unused = targets.use_validators(services.instances(Validator))
    problems.extend(routing.build_routes(services, parts))
    problems.extend(checks.services_as_requests(services))
    problems.extend(checks.hooks_to_be_built(services))
    problems.extend(checks.sender_without_send(services))
    endpoints = checks.merge_endpoints(services, problems)
    singletons, scoped = _find_components(services, parts, targets)
    _register(services, singletons, scoped, (parts, parts.kind, problems, settings, targets))
    container = _build_container(services, singletons, scoped, settings, parts)
    faulty = resolve_defaults(container, problems)
    host = _build_host(container, problems)
    host.endpoints, host.components = endpoints, [*scoped, *singletons]
    if not gaps.in_declarations:
        problems.extend(checks.endpoints_without_handlers(services, targets))
        problems.extend(checks.idle_validators([] if services.instances(RefusedTopic) else unused))
        problems.extend(routing.unrouted_declarations(services, host.outbound))
    if not gaps.in_services and Serializer not in faulty:  # Otherwise the serializer may be a stand-in.
        problems.extend(checks.uncarried_payloads(host.serializer, targets, services))
        problems.extend(ignored_naming(services, host.serializer))
        problems.extend(host.formats.problems())
    if parts.describing:
        host.life_cycle.describe()
    else:
        host.life_cycle.bind()
    if not gaps.in_services:  # Otherwise an unread key may be for settings that were never bound.
        problems.extend(host.config.misspellings())
    _report(problems, [error for error in faulty.values() if not isinstance(error, StartupError)])
    host.warnings += checks.topics_without_default(targets)
    host.warnings += checks.idle_globs(host.find_parts(Mount), targets)
    host.warnings += host.config.warnings([*parts.sections, *sections_read_at_start(container, host.config)])
    return host


def _report(problems: Problems, crashes: list[Exception]) -> None:
    if crashes and len(problems) == 1:
        raise crashes[0]  # Its traceback says more than a report of it would.
    if problems:
        raise StartupError(*dict.fromkeys(problems)) from next(iter(crashes), None)


def _find_components(
    services: Services, parts: Parts, targets: Targets
) -> tuple[list[Component], list[Component]]:
    """The code that the host will call: what runs outside every scope, and what runs inside one."""
    layers = [layer for each in (parts.shared, *parts.layers.values()) for layer in each]
    inside = [each.component for each in layers if each.component and not each.stage.is_outside_scope]
    outside = [each.component for each in layers if each.component and each.stage.is_outside_scope]
    health_checks = [check.component for check in services.instances(RegisteredCheck)]
    background = [service.component for service in services.instances(BackgroundService)]
    handlers = [handler.component for handler in targets.handlers]
    validators = services.instances(Validator)
    return [*background, *outside], [*handlers, *validators, *inside, *health_checks, *parts.sends.values()]


def _register(
    services: Services, singletons: list[Component], scoped: list[Component], own: Iterable[object]
) -> None:
    # Singletons come first, so that a background service that is also a health check is the running one.
    for component in singletons:
        component.register(services, Lifetime.SINGLETON)
    for component in scoped:
        component.register(services)
    services.origin = FRAMEWORK
    for value in own:
        services.add_instance(type(value), value)
    for key in (Runtime, Health, MediaFormats, OutboundRoutes, Host):
        services.add_singleton(key)


def _build_container(
    services: Services,
    singletons: list[Component],
    scoped: list[Component],
    settings: HostSettings,
    parts: Parts,
) -> Container:
    problems = parts.problems
    roots = [each.key for each in (*scoped, *singletons)]
    container = Container(
        services,
        [*roots, *(each.key for each in services.instances(RegisteredPart))],
        fallback=parts.gaps.fallback,
        current_scope=lambda: (context := current_context.get()) and context.scope,
        close_timeout=settings.close_timeout,
        threads=Threads(settings.threads, settings.thread_queue),
    )
    problems.extend(container.graph.problems)
    for component in singletons:
        if (node := container.graph.nodes.get(component.key)) and node.scoped:
            problems.append(f"{node} outlives any scope. Register it with add_singleton.")
    for component in scoped:
        if not component.is_async and not component.is_generator:
            component.claim_thread(container)
    return container


def _build_host(container: Container, problems: Problems) -> Host:
    try:
        node = container.graph.require(Host)
        host: Host = container.get_now(node)
    except Exception as error:
        problems.extend(error.problems if isinstance(error, StartupError) else ())
        problems.check()  # What was found already explains it better than the exception does.
        raise
    node.pinned = True  # A restart must not build a second Host, even if a stop has closed a dependency.
    return host
