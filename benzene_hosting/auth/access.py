"""Turns authentication on for an application, and holds what it declares by topic."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from benzene import StartupError
from benzene.container.components import Component
from benzene.container.hints import name_of
from benzene.container.node import UNBUILT
from benzene.dispatch.handlers import Handler
from benzene.dispatch.versions import Target
from benzene.errors import Problems
from benzene_hosting.auth.authenticator import Authenticator
from benzene_hosting.auth.entry_points import EntryPoints
from benzene_hosting.auth.gate import Gate, principal_if_any, principal_of
from benzene_hosting.auth.guards import guard_fastapi, note_handlers
from benzene_hosting.auth.principal import Principal
from benzene_hosting.auth.requirements import make_rules
from benzene_hosting.host import AppBuilder, Host, RefusedTopic
from benzene_hosting.parts import CallerCheck, CarriedHeader, Stage, StartupCheck, auto_configure
from benzene_hosting.parts.access import Names, Requirement, declared_on


class _TopicRequirement(NamedTuple):
    glob: str
    requirement: Requirement


class _OpenTopic(NamedTuple):
    glob: str


class _Policy(NamedTuple):
    name: str
    check: Any


def add_requirement(
    app: AppBuilder, topic: str, *, scope: Names = None, role: Names = None, policy: Names = None
) -> None:
    """Put a requirement on the callers of a topic or glob, at every version."""
    app.services.add_instance(
        _TopicRequirement, _TopicRequirement(topic, Requirement.of(scope, role, policy))
    )


def allow_anonymous(app: AppBuilder, *topics: str) -> None:
    """Let callers with no identity reach these topics or globs. A glob skips topics with requirements."""
    for topic in topics:
        app.services.add_instance(_OpenTopic, _OpenTopic(topic))


def add_policy(app: AppBuilder, name: str, check: Any) -> None:
    """Name a test of the principal: a function of it and of services, or a class with `check`."""
    app.services.add_instance(_Policy, _Policy(name, check))


def _add_authentication(app: AppBuilder) -> None:
    """Add the gate's middleware and start-up checks. With no authenticator, add only the checks."""
    services, active, policies = app.services, app.find_parts(Authenticator), _register_policies(app)
    # Authenticators on mounts that this host ignores count too, so that every host guards the same handlers.
    declared = {each for each in app.find_declared(Authenticator) if each.is_enabled(app.config)}
    handlers = [*services.instances(Handler), *(target.handler for target in services.instances(Target))]
    if active or declared or _TopicRequirement in services or any(map(_has_requirements, handlers)):
        services.try_add_transient(Principal, principal_of)
        services.try_add_transient(Principal | None, principal_if_any)  # type: ignore[arg-type]
    services.add_instance(StartupCheck, StartupCheck(partial(_refuse_what_goes_unchecked, active)))
    if not active and not declared:
        services.add_instance(StartupCheck, StartupCheck(_refuse_to_run_open))
        return
    guard_fastapi()  # FastAPI may have been imported after the last `@requires`.
    gate = Gate(active, policies)
    for authenticator in active:
        authenticator.guard_with(gate.admit)
        for name in authenticator.carried_headers():
            services.add_instance(CarriedHeader, CarriedHeader(name))
    app.use(gate.identify, stage=Stage.AUTHENTICATION)
    app.use(gate.guard, stage=Stage.AUTHORIZATION)
    services.add_instance(CallerCheck, gate)
    services.add_instance(
        StartupCheck,
        StartupCheck(partial(_bind, gate, policies, len(active) >= len(declared)), describes=True),
    )


auto_configure(_add_authentication, last=True)


def _register_policies(app: AppBuilder) -> dict[str, Component]:
    policies: dict[str, Component] = {}
    problems = Problems()
    for name, check in app.services.instances(_Policy):
        with problems.gather():
            if name in policies:
                raise StartupError(f"Two policies are named {name!r}. Rename one.")
            component = policies[name] = Component(check, "check", "policy", leading=1)
            if not component.parameters:
                raise StartupError(f"The policy {name!r} must take the principal as its first parameter.")
            component.register(app.services)
    app.add_problem(*problems)
    return policies


def _bind(gate: Gate, policies: Mapping[str, Component], all_active: bool, host: Host) -> None:
    services, problems = host.services, Problems()
    opened = [each.glob for each in services.instances(_OpenTopic)]
    refused = [each.id for each in services.instances(RefusedTopic)]
    rules = make_rules(
        host.targets.handlers, services.instances(_TopicRequirement), opened, refused, problems
    )
    problems.extend(
        f"{handler.topic} requires the policy {name!r}, which does not exist. "
        f"Add it: add_policy(app, {name!r}, check)."
        for handler, rule in rules.items()
        for name in rule.policies
        if name not in policies
    )
    note_handlers(handler.component.target for handler, rule in rules.items() if rule.requirements)
    entry_points = EntryPoints(host, rules)
    gate.bind(host, rules, entry_points)
    # An authenticator with a wrong setting has been reported, and would leave its mounts looking bare.
    if all_active or not host.singleton(Problems):
        problems.extend(entry_points.problems())
    problems.check()


def _has_requirements(handler: Handler) -> bool:
    return bool(declared_on(handler.component.target))


def _refuse_to_run_open(host: Host) -> None:
    protected = [str(each.topic) for each in host.targets.handlers if _has_requirements(each)]
    if protected := protected + [each.glob for each in host.services.instances(_TopicRequirement)]:
        raise StartupError(
            f"There are requirements on {', '.join(protected[:10])}, but no authenticator is enabled. "
            "Add one, such as app.use(BearerAuth(...))."
        )


def _refuse_what_goes_unchecked(known: Sequence[Authenticator], host: Host) -> None:
    """Fail start-up for an authenticator or a `@requires` that the gate would never hear of."""
    problems = Problems(
        f"{each!r} was added after access was settled. Add it from an auto_configure that is not `last`."
        for each in host.find_parts(Authenticator)
        if each not in known
    )
    for handler in host.targets.handlers:
        component, node = handler.component, host.container.graph.nodes.get(handler.component.key)
        if node is None or component.key is component or node.implementation is component.target:
            continue
        built = node.implementation if node.value is UNBUILT else node.value
        if not set(declared_on(built)) <= set(declared_on(component.target)):
            problems.append(
                f"{name_of(built)} has requirements, but the handler of {handler.topic} was added as "
                f"{handler}. Put @requires on {handler}, or use add_requirement."
            )
    problems.extend(
        f"{endpoint} runs outside the pipeline, where @requires is not checked. "
        "Put the guarded work, and the requirement, in a handler that it dispatches to."
        for endpoint in host.endpoints
        if (run := getattr(endpoint, "run", None)) and declared_on(run)
    )
    problems.check()
