"""Which handler and casts serve each topic and version."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import GenericAlias, NoneType
from typing import Any, get_args

from benzene.container.hints import class_of, name_of, underlying, union_members
from benzene.content import Content
from benzene.context import StreamContext
from benzene.dispatch.casts import Cast, chains
from benzene.dispatch.handlers import Handler, stream_item
from benzene.dispatch.header_fields import with_header_fields
from benzene.dispatch.validators import Validation, Validator
from benzene.errors import Problems
from benzene.topics import RESERVED_PREFIX, Topic


class Target:
    """A handler as one version's callers see it: the types are those on the wire."""

    def __init__(
        self, handler: Handler, upcasts: Sequence[Cast] = (), downcasts: Sequence[Cast] = ()
    ) -> None:
        self.handler = handler
        self.upcasts = upcasts
        self.downcasts = downcasts
        self.request_type: Any = upcasts[0].from_type if upcasts else handler.request_type
        #: What the body is read as.
        self.read_type: Any = with_header_fields(self.request_type) if upcasts else handler.read_type
        self.lone_parameter = lone = handler.component.named.lone
        if lone and upcasts:  # Its default is of the handler's own version.
            self.lone_parameter = lone.replace(default=lone.empty)
        self.response_type: Any = downcasts[-1].to_type if downcasts else handler.response_type
        self.request_item: Any = stream_item(self.request_type)
        self.response_item: Any = stream_item(self.response_type)
        #: Whether `None` is a value of the response's type, and not just the lack of a payload.
        self.allows_null = _allows_null(self.response_type)
        #: What the body becomes, for a handler that takes the `StreamContext` itself.
        self.batch_type: Any = None
        if class_of(self.request_type) is StreamContext:
            self.batch_type = GenericAlias(list, get_args(self.request_type) or (Any,))
        #: The request is one payload: not a stream, a batch or nothing.
        self.reads_whole = not (self.request_item or self.batch_type or self.request_type is NoneType)
        #: For the request as it came, if that is cast, and for what the handler is given.
        self.wire_validation: Validation | None = None
        self.validation: Validation | None = None
        self.needs_thread = handler.blocking

    def use_validators(self, validators: Sequence[Validator]) -> list[Validator]:
        """Attach the validators that apply to this target, and return them."""
        own = Validation(validators, self.handler.request_type, self.handler.component.named.body)
        is_cast = self.request_type != self.handler.request_type
        wire = Validation(validators if is_cast else (), self.request_type)
        self.validation = own if own.pickers else None
        self.wire_validation = wire if wire.pickers else None
        used = [*wire.pickers, *own.pickers]
        self.needs_thread |= any(each.blocking for each in used)
        return used

    @property
    def wire_types(self) -> tuple[Any, Any]:
        """What the serializer reads and writes at a time: for a stream, one item."""
        return (
            self.batch_type or self.request_item or self.request_type,
            self.response_item or self.response_type,
        )


def _allows_null(declared: Any) -> bool:
    options = {class_of(each) for each in union_members(underlying(declared))}
    return underlying(declared) in (Any, object) or (NoneType in options and Content not in options)


class VersionSelector:
    """Chooses among the versions of a topic."""

    def select(self, topic_id: str, version: str, available: Sequence[str]) -> str | None:
        """The version that serves a message, or `None` for not-found.

        `available` has each version with a handler or a cast to one, and `""` if there is a default handler.
        """
        return version if version in available else None


class Targets(dict[Topic, Target]):
    """What each topic and version leads to, worked out once at start-up."""

    def __init__(
        self,
        handlers: Sequence[Handler],
        casts: Iterable[Cast],
        unrouted: Sequence[Target],
        problems: Problems,
    ) -> None:
        super().__init__(_join(handlers, casts, problems))
        #: The targets that only their own mount can reach, such as a change feed's.
        self.unrouted = unrouted
        self.every = [*self.values(), *unrouted]
        self.handlers = [*handlers, *(target.handler for target in unrouted)]
        #: The available versions of each topic id.
        self.versions: dict[str, tuple[str, ...]] = {}
        for topic in self:
            self.versions[topic.id] = (*self.versions.get(topic.id, ()), topic.version)

    def use_validators(self, validators: Sequence[Validator]) -> list[Validator]:
        """Attach each validator to the targets that it applies to. Return the validators that apply to none."""
        targets = [each for each in self.every if not each.handler.is_reserved]
        used = (
            {each for target in targets for each in target.use_validators(validators)} if validators else ()
        )
        return [each for each in validators if each not in used]

    def select(self, topic: Topic, selector: VersionSelector) -> Target | None:
        """The target that serves a topic. A reserved one has no versions to choose among."""
        id, version = topic
        if (available := self.versions.get(id)) is None:
            return None
        chosen = "" if id.startswith(RESERVED_PREFIX) else selector.select(id, version, available)
        return None if chosen is None else self.get(topic if chosen == version else Topic(id, chosen))


def _join(handlers: Iterable[Handler], casts: Iterable[Cast], problems: Problems) -> dict[Topic, Target]:
    handlers_of: dict[str, list[Handler]] = defaultdict(list)
    casts_of: dict[str, list[Cast]] = defaultdict(list)
    for handler in handlers:
        handlers_of[handler.topic.id].append(handler)
    for cast in casts:
        casts_of[cast.topic].append(cast)
    targets: dict[Topic, Target] = {}
    for topic in handlers_of | casts_of:
        versions = _by_version(handlers_of[topic], problems)
        _verify_casts(casts_of[topic], handlers_of[topic], problems)
        targets.update({Topic(topic, version): Target(handler) for version, handler in versions.items()})
        for version in dict.fromkeys(cast.from_version for cast in casts_of[topic]):
            with problems.gather():
                if (
                    version
                    and version not in versions
                    and (found := _cast(version, versions, casts_of[topic]))
                ):
                    targets[Topic(topic, version)] = found
    return targets


def _by_version(handlers: Sequence[Handler], problems: Problems) -> dict[str, Handler]:
    """A topic's handlers, with its default under the empty version."""
    versions: dict[str, Handler] = {}
    for handler in handlers:
        if (other := versions.setdefault(handler.topic.version, handler)) is not handler:
            problems.append(
                f"Duplicate handlers for the topic {handler.topic}: {other} and {handler}. "
                "Remove one, or give it another topic or version."
            )
    defaults = [handler for handler in handlers if handler.default]
    if len(defaults) > 1:
        problems.append(
            f"The topic {defaults[0].topic.id} has several default handlers: "
            f"{', '.join(map(str, defaults))}. Keep default=True on one."
        )
    if defaults:
        versions.setdefault("", defaults[0])
    return versions


def _cast(version: str, versions: dict[str, Handler], casts: Sequence[Cast]) -> Target | None:
    candidates: dict[Handler, tuple[Cast, ...]] = {}
    for chain in chains((cast for cast in casts if cast.from_version == version), casts):
        for handler in versions.values():
            if handler.request_type == chain[-1].to_type:
                known = candidates.setdefault(handler, chain)
                # Versions may share a type, such as `dict`, and then the type alone would end a chain early.
                if chain[-1].to_version == handler.topic.version != known[-1].to_version:
                    candidates[handler] = chain
    if not candidates:
        return None

    def preference(candidate: tuple[Handler, tuple[Cast, ...]]) -> tuple[bool, int, bool, str]:
        handler, chain = candidate
        own = handler.topic.version
        return handler is versions.get(""), -len(chain), own == chain[-1].to_version, own

    handler, upcasts = max(candidates.items(), key=preference)
    served = (handler.topic.version, upcasts[-1].to_version)
    first = (c for c in casts if c.from_version in served and c.from_type == handler.response_type)
    downcasts = next((chain for chain in chains(first, casts) if chain[-1].to_version == version), ())
    return Target(handler, upcasts, downcasts)


def _verify_casts(casts: Sequence[Cast], handlers: Sequence[Handler], problems: Problems) -> None:
    requests = [handler.request_type for handler in handlers]
    responses = [handler.response_type for handler in handlers]
    replies = {chain[-1] for chain in chains((c for c in casts if c.from_type in responses), casts)}
    steps: dict[tuple[str, str, Any], Cast] = {}
    for cast in casts:
        if steps.setdefault((cast.from_version, cast.to_version, cast.from_type), cast) is not cast:
            problems.append(f"{cast} repeats another cast of {name_of(cast.from_type)}. Remove one.")
        if cast not in replies and not any(chain[-1].to_type in requests for chain in chains([cast], casts)):
            problems.append(
                f"{cast} turns {name_of(cast.from_type)} into {name_of(cast.to_type)}, but no chain of casts "
                f"joins it to the request or response of a handler of {cast.topic}. "
                "Add the missing cast or handler."
            )
    for handler in handlers:
        giving = [cast for cast in casts if cast.to_type == handler.request_type]
        ends = {cast.to_version for cast in giving}
        if (
            len(ends) > 1
            and handler.topic.version not in ends
            and any(c.from_type == c.to_type for c in giving)
        ):
            problems.append(
                f"The versions {sorted(ends)} of {handler.topic.id} share the type "
                f"{name_of(handler.request_type)}, so it is not clear which casts {handler} needs. "
                "Give it one of those versions, with default=True if it is the default."
            )
