"""Decides which declared parts a host uses, fills in their settings, and configures each once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

from benzene import MessageRouter, Services, StartupError
from benzene.container.components import Component
from benzene.container.hints import name_of
from benzene.container.services import APPLICATION, FRAMEWORK
from benzene.container.signatures import Signature
from benzene.errors import Problems
from benzene_hosting.configuration import Configuration, fold, variable_name
from benzene_hosting.host.gaps import CountingServices, Gaps
from benzene_hosting.host.layers import Layer, layer_for
from benzene_hosting.host.records import Middleware, RouteDeclaration
from benzene_hosting.parts import Feature, HostKind, Mount, Part, PartFilter, Sender, Stage

P = TypeVar("P", bound=Part)
M = TypeVar("M", bound=Mount)


class MountDecision(NamedTuple):
    mount: Mount
    honoured: bool
    reason: str


class Parts:
    #: The `AppBuilder` that each part's `configure` is given.
    app: Any

    def __init__(
        self,
        services: CountingServices,
        config: Configuration,
        kind: HostKind,
        *,
        listens: bool,
        describing: bool,
    ) -> None:
        self.problems = Problems()
        self.gaps = Gaps(services, self.problems)
        #: Off where another server listens for the host.
        self.listens = listens
        #: The host will only be described, so its parts need no SDK or connection settings.
        self.describing = describing
        #: The copies that are enabled and have their settings. Each comes after those that it added.
        self.in_use: list[Part] = []
        #: The mounts that this host starts.
        self.honoured: list[Mount] = []
        self.mount_decisions: list[MountDecision] = []
        #: The application's own middleware, in both directions.
        self.shared: list[Layer] = []
        #: That of each mount, sender and outbound route.
        self.layers: dict[object, list[Layer]] = {}
        #: The `send` method of each sender.
        self.sends: dict[Sender, Component] = {}
        #: Sections that belong to something declared, in use or not.
        self.sections: list[str] = []
        self.kind = kind
        self._services, self._config = services, config
        self._copies: dict[Part, Any] = {}
        self._owners: dict[str, Part] = {}
        self._implied: list[Mount] = []
        self._seen: set[object] = set()

    def activate_declared(self) -> None:
        """Activate what has been declared since the last call, and whatever that declares in turn."""
        self._drop_placed_router()
        while record := self._next_declared():
            self._seen.add(record)
            with self.problems.gather():
                if isinstance(record, Middleware):
                    self.shared += self._arrange([record.target], record.outbound, record.stage)
                elif isinstance(record, RouteDeclaration):
                    self.layers[record.route] = self._arrange(record.middleware, outbound=True)
                    record.route.sender = self.choose(
                        record.senders, f"The outbound route {record.route.topics!r}", "sender"
                    )
                else:
                    self._decide(record)

    def _next_declared(self) -> Middleware | Mount | RouteDeclaration | None:
        records: Iterator[Any] = (
            record
            for key in (Middleware, Mount, RouteDeclaration)
            for record in self._services.instances(key)
        )
        return next((record for record in records if record not in self._seen), None)

    def _drop_placed_router(self) -> None:
        """`app.use(MessageRouter)`, placed last, only says where the router is anyway."""
        inbound = [each for each in self._services.instances(Middleware) if not (each.outbound or each.stage)]
        if not self._seen and inbound and inbound[-1].target is MessageRouter:
            self._seen.add(inbound[-1])

    def _decide(self, mount: Mount) -> None:
        self.sections.append(mount.section)
        active = None
        if self.kind not in mount.hosts:
            reason = f"it runs on: {', '.join(sorted(mount.hosts))}"
        elif mount.listens and not self.listens:
            reason = "the ASGI server has the port"
        elif active := self.activate(mount):
            self.honoured.append(active)
            reason = f"the {self.kind} host runs it"
        else:
            reason = f"{mount.section}:enabled is false"
        self.mount_decisions.append(MountDecision(mount, active is not None, reason))

    def activate(self, part: P) -> P | None:
        """The part with its settings, configured once. `None` if it is disabled or its settings are wrong."""
        if part not in self._copies:
            self._copies[part] = None
            self.sections.append(part.section)
            try:
                self._activate(part)
            except StartupError as error:
                self.problems += error.problems
                self.gaps.in_parts = True
        active: P | None = self._copies[part]
        return active

    def _activate(self, declared: Part) -> None:
        part = declared
        for each in self._services.instances(PartFilter):
            part = each.apply(part)
        part = part.filled(self._config)
        if not part.enabled:
            return
        if (other := self._owners.setdefault(fold(part.section), part)) is not part:
            raise StartupError(
                f"{other!r} and {part!r} would both read the settings in {part.section}. "
                'Give one of them a name of its own: name="...".'
            )
        if not self.describing:
            part.require_installed(part.extra, *part.needs)
        _refuse_injection(part)
        if isinstance(part, Sender):
            self.sends[part] = send = Component(part.send, "send", "sender", leading=1)
            if not send.is_async:
                self.problems.append(f"{send} must be `async def`.")
        self._copies[declared] = part
        if isinstance(part, Mount | Sender):
            self.layers[part] = self._arrange(part.middleware, outbound=isinstance(part, Sender))
        with self.gaps.gather(), registering_as(self._services, type(part)):
            with suppress(StartupError) if self.describing else nullcontext():
                part.configure(self.app)
            self.in_use.append(part)
        if part not in self.in_use:
            self.gaps.in_parts = True

    def choose(self, parts: Sequence[P], owner: str, role: str) -> P:
        """The one among several alternatives that the settings enable."""
        before = len(self.problems)
        enabled = [active for part in parts if (active := self.activate(part))]
        if len(enabled) == 1:
            return enabled[0]
        switches = ", ".join(variable_name(f"{part.section}:enabled") for part in parts)
        found = " and ".join(map(repr, enabled)) + " are" if enabled else "none is"
        raise StartupError(
            *self.problems[before:]
            or [f"{owner} needs exactly one enabled {role}, but {found}. See {switches}."]
        )

    def get_mount(self, kind: type[M], serve: bool) -> M:
        declared = [mount for mount in self._services.instances(Mount) if isinstance(mount, kind)]
        found = declared or [mount for mount in self._implied if isinstance(mount, kind)]
        if not found:
            found = [kind()]
            self._implied += found
        if serve and not declared:
            self._services.add_instance(Mount, found[0])
        before = len(self.problems)
        for mount in found:
            if active := self.activate(mount):
                return active
        raise StartupError(
            *self.problems[before:] or [f"{found[0]!r} is needed here, but is disabled or misconfigured."]
        )

    def declared(self) -> Iterator[Any]:
        """All the parts and middleware that the application names, whether or not this host uses them."""
        found = [
            *(each.target for each in self._services.instances(Middleware)),
            *self._services.instances(Mount),
        ]
        for route in self._services.instances(RouteDeclaration):
            found += (*route.middleware, *route.senders)
        for each in found:  # It grows as children are found.
            # A class in place of an object is reported, and still shows what the application meant.
            yield object.__new__(each) if isinstance(each, type) and issubclass(each, Feature) else each
            found += each.children if isinstance(each, Part) else ()

    def _arrange(self, middleware: Iterable[Any], outbound: bool, stage: Stage | None = None) -> list[Layer]:
        layers = []
        for each in middleware:
            with self.problems.gather():
                if (active := self.activate(each) if isinstance(each, Feature) else each) is not None:
                    layers.append(layer_for(active, stage, outbound))
        return layers


def _refuse_injection(part: Part) -> None:
    after_app = Signature(part.configure).parameters[1:]
    if extra := [each.name for each in after_app if each.default is each.empty]:
        raise StartupError(
            f"{name_of(type(part))}.configure asks for `{extra[0]}`, but runs before the container is built. "
            "Ask for it in `bind` or `start`."
        )


@contextmanager
def registering_as(services: Services, author: Any) -> Iterator[None]:
    """Count what is registered meanwhile as the framework's if the class or function `author` is."""
    outer = services.origin
    services.origin = FRAMEWORK if author.__module__.startswith("benzene_hosting.") else APPLICATION
    try:
        yield
    finally:
        services.origin = outer
