"""How callers are identified on each entry point: by which authenticators, or as which service."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cache
from typing import NamedTuple, TypeVar

from benzene.dispatch.handlers import Handler
from benzene.topics import RESERVED_PREFIX, topic_matcher
from benzene_hosting.auth.authenticator import Authenticator
from benzene_hosting.auth.principal import SERVICE_ISSUER, Principal
from benzene_hosting.auth.requirements import Rule
from benzene_hosting.host import Host, Subscription
from benzene_hosting.parts import Feature, Mount

F = TypeVar("F", bound=Feature)


class ServicePrincipal(Feature):
    """Given to a trusted mount's `use`: its messages act as `name`, with exactly these scopes and roles."""

    #: The scopes that the mount's messages have.
    scopes: list[str] = field(default_factory=list)
    #: The roles that the mount's messages have.
    roles: list[str] = field(default_factory=list)


class EntryPoint(NamedTuple):
    """A combination of mounts that messages come through."""

    authenticators: Sequence[Authenticator]
    #: Who a message without credentials is, on a trusted mount.
    service: Principal | None
    replies: bool


class EntryPoints:
    def __init__(self, host: Host, rules: Mapping[Handler, Rule]) -> None:
        self._host = host
        self._rules = rules
        self.through = cache(self._work_out)

    def _work_out(self, mounts: Sequence[Mount]) -> EntryPoint:
        trusted = self._trusted(mounts)
        service = self._service(trusted, mounts) if trusted else None
        return EntryPoint(self._authenticators(mounts), service, all(mount.replies for mount in mounts))

    def _trusted(self, mounts: Sequence[Mount]) -> Mount | None:
        # Trusting a function's queues must not open its public HTTP source along with them.
        first = next((at for at, mount in enumerate(mounts) if mount.transport == "http"), 0)
        return next((mount for mount in reversed(mounts[first:]) if mount.trusted), None)

    def _service(self, trusted: Mount, mounts: Sequence[Mount]) -> Principal:
        name = trusted.section.removeprefix("benzene:")
        if named := self._features(ServicePrincipal, [trusted]):
            return Principal(named[-1].name or name, SERVICE_ISSUER, named[-1].scopes, named[-1].roles)
        asked = [each for _, rule in self._reached(mounts) for each in rule.requirements]
        scopes = (each.scopes[0] for each in asked if each.scopes)
        return Principal(name, SERVICE_ISSUER, scopes, (each.roles[0] for each in asked if each.roles))

    def _reached(self, mounts: Sequence[Mount]) -> Iterator[tuple[Handler, Rule]]:
        tests = [topic_matcher(mount.handles) for mount in mounts if mount.handles is not None]
        feeds = {target.handler for target in self._host.targets.unrouted}
        own = {mount.section.removeprefix("benzene:") for mount in mounts}
        has_feed = any(feed.topic.id in own for feed in feeds)
        for handler, rule in self._rules.items():
            id = handler.topic.id
            if handler in feeds:
                reached = id in own
            else:
                is_handled = any(all(test(each) for test in tests) for each in self._leading_to(id))
                reached = is_handled and not (has_feed or id.startswith(RESERVED_PREFIX))
            if reached:
                yield handler, rule

    def _leading_to(self, topic: str) -> list[str]:
        """The topic and the events that it subscribes to, since a subscriber runs as its event's caller."""
        found, subscriptions = [topic], self._host.services.instances(Subscription)
        for each in found:  # It grows as events are found.
            found += [
                event for event, subscriber in subscriptions if subscriber == each and event not in found
            ]
        return found

    def _authenticators(self, mounts: Sequence[Mount]) -> list[Authenticator]:
        if not all(mount.carries_credentials for mount in mounts):
            return []
        # Most queues carry no credentials, so a one-way mount uses only the authenticators given to it.
        one_way = [mount for mount in mounts if not mount.replies]
        return self._features(Authenticator, one_way or [*mounts, None])

    def _features(self, kind: type[F], owners: Iterable[Mount | None]) -> list[F]:
        """The features of this kind on these mounts, where `None` stands for the application."""
        given = (each for owner in owners for each in self._host.middleware_of(owner))
        return list(dict.fromkeys(each for each in given if isinstance(each, kind)))

    def problems(self) -> Iterator[str]:
        """Each mount that could only ever refuse its messages, or that is trusted too widely."""
        host = self._host
        declared = {decision.mount.section for decision in host.mount_decisions}
        for mounts in host.entry_points:
            # A mount that only lends its settings to another takes no messages of its own.
            served = any(mount in host.mounts for mount in mounts) or not host.listens
            if mounts and served and (not host.kind.is_test or mounts[0].section in declared):
                yield from self._problems_of(mounts)
        for mount in host.mounts:
            if not any(mount in mounts for mounts in host.entry_points):
                yield from self._problems_of((mount,))

    def _problems_of(self, mounts: Sequence[Mount]) -> Iterator[str]:
        entry, trusted, reached = self.through(mounts), self._trusted(mounts), list(self._reached(mounts))
        where = " > ".join(map(repr, mounts))
        if trusted is None or entry.service is None:
            if self._features(ServicePrincipal, (mount for mount in mounts if not mount.trusted)):
                yield f"{where} has a ServicePrincipal, which needs trusted=True on the same mount."
            elif not entry.authenticators and not (reached and all(rule.is_open for _, rule in reached)):
                yield (
                    f"Authentication is on, but nothing identifies the callers of {where}. If its messages "
                    "carry credentials, give the mount an authenticator: .use(BearerAuth(...)). If only "
                    "trusted parties can reach it, say so on that mount: trusted=True, handles=[...]."
                )
            return
        feeds = [target.handler for target in self._host.targets.unrouted]
        if trusted.handles is None and not any(handler in feeds for handler, _ in reached):
            yield f"{trusted!r} is trusted, so it must list the topics that it may reach: handles=[...]."
        for handler, rule in reached:
            if not entry.authenticators and (lacking := rule.lacking(entry.service)):
                yield (
                    f"{where} handles {handler.topic}, but its ServicePrincipal lacks {lacking}, so every "
                    "message would be refused. Grant it, or take the topic out of `handles`."
                )
