"""Checks of what an application has registered, which need no more than the registrations."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

from benzene import (
    Context,
    JsonSerializer,
    MessageSender,
    Scope,
    Serializer,
    Services,
    StartupError,
    StreamContext,
    Topic,
)
from benzene.container.hints import class_of, is_hashable, name_of, union_members
from benzene.container.node import Node
from benzene.dispatch.handlers import Endpoint, Handler
from benzene.dispatch.validators import Validator
from benzene.dispatch.versions import Targets
from benzene.errors import Problems
from benzene.markers import header_of, parts_of
from benzene.outbound import Declaration
from benzene.topics import RESERVED_PREFIX, topic_matcher
from benzene_hosting.host.records import RefusedTopic
from benzene_hosting.parts import HostKind, Mount
from benzene_hosting.parts.hooks import READ_AS_INSTANCES


def is_service(services: Services, hint: Any) -> bool:
    """Whether the container would fill a parameter of this plain type, such as an enum."""
    return any(
        each is HostKind or (is_hashable(each) and each in services.entries) for each in parts_of(hint)
    )


def services_as_requests(services: Services) -> Iterator[str]:
    """A service in the request's place would be filled from the caller's input."""
    for handler in services.instances(Handler):
        code = handler.component
        for name, hint in list(code.named.hints.items())[1:] if code.is_function else ():
            if is_service(services, hint) and not header_of(hint):
                yield (
                    f"`{name}` of {handler} is a field of its request, but {name_of(hint)} has since been "
                    "registered. Register a service before the handlers that need it."
                )
        for hint in _services_in_request(services, handler):
            yield (
                f"The first parameter of {handler} is its request, but {name_of(hint)} is a service. Put "
                "`request: None` before it in a function, or ask for it in a class's `__init__`."
            )


def _services_in_request(services: Services, handler: Handler) -> Iterator[Any]:
    hints = union_members(handler.request_type) or (handler.request_type,)
    for hint in hints if handler.inferred and not handler.is_reserved else ():
        cls = class_of(hint)
        # That `str` is registered says nothing of a request that is text.
        keys = (key for key in (hint, cls) if not (type(key) is type and key.__module__ == "builtins"))
        registered = handler.component.is_function and any(key in services for key in keys)
        is_context = cls and issubclass(cls, Context) and cls is not StreamContext
        if registered or is_context or cls is Scope:
            yield hint


def hooks_to_be_built(services: Services) -> Iterator[str]:
    for key in READ_AS_INSTANCES:
        if len(services.instances(key)) < len(services.entries.get(key, ())):
            yield f"A {key.__name__} is an object: register it with add_instance."


def sender_without_send(services: Services) -> Iterator[str]:
    """Check a replaced `MessageSender` by its class. It is scoped, so start-up cannot build it."""
    if isinstance(node := services.entries[MessageSender][-1], Node):
        found = node.value if node.given else class_of(node.implementation)
        if found is not None and not hasattr(found, "send") and not hasattr(found, "__getattr__"):
            yield f"What is registered as {node} does not fit it: it has no send. Subclass MessageSender."


def endpoints_without_handlers(services: Services, targets: Targets) -> Iterator[str]:
    refused = {topic.id for topic in services.instances(RefusedTopic)}
    for endpoint in services.instances(Endpoint):
        topic = Topic(endpoint.topic, endpoint.version)
        served = topic in targets if topic.version else topic.id in targets.versions
        if topic.id and not served and topic.id not in refused:
            yield f"{endpoint} leads to the topic {topic}, which has no handler. Add one for it."


def merge_endpoints(services: Services, problems: Problems) -> list[Endpoint]:
    """Merge the endpoints that several versions of a topic share, and refuse any other clash."""
    kept: dict[Hashable, Endpoint] = {}
    for endpoint in services.instances(Endpoint):
        with problems.gather():
            other = kept.setdefault(endpoint.identity, endpoint)
            if other is endpoint:
                continue
            if other.topic != endpoint.topic or other.version == endpoint.version:
                raise StartupError(
                    f"Duplicate route: {other} (to {other.topic}) and {endpoint} (to {endpoint.topic}). "
                    "Remove or change one."
                )
            kept[endpoint.identity] = replace(other, version="")  # type: ignore[type-var]
    return list(kept.values())


def uncarried_payloads(serializer: Serializer, targets: Targets, services: Services) -> Iterator[str]:
    """The payload types that the serializer cannot carry. A service taken as a request has its own error."""
    found = [
        (f"The handler {target.handler}", target.wire_types)
        for target in targets.every
        if not target.handler.is_reserved and not any(_services_in_request(services, target.handler))
    ]
    for target in () if isinstance(serializer, JsonSerializer) else targets.values():
        if target.read_type is not target.request_type:
            yield f"The handler {target.handler}: FromHeader needs a JsonSerializer. Read Context.headers."
    declared = services.instances(Declaration)
    found += [(str(each.topic), (each.message_type, each.response_type)) for each in declared]
    for owner, hints in found:
        for hint in hints:
            try:
                if hint not in (None, NoneType, Any):
                    serializer.verify(hint)
            except StartupError as error:
                yield from (f"{owner}: {problem}" for problem in error.problems)


def idle_validators(unused: Sequence[Validator]) -> Iterator[str]:
    """Refuse validators for a type that no handler takes, since they would never run."""
    for each in unused:
        yield (
            f"The validator {each} is for {name_of(each.request_type)}, which is no handler's request. Give "
            "add_validator the request's type. For a model inside a request, check it from that request's validator."
        )


def idle_globs(mounts: Sequence[Mount], targets: Targets) -> Iterator[str]:
    for mount in mounts:
        for glob in unmatched_globs(mount.handles, targets):
            yield f"{mount!r} handles {glob!r}, which fits no handler's topic."


def unmatched_globs(globs: Sequence[str] | None, targets: Targets) -> Iterator[str]:
    """The globs that match no handler's topic, and so are probably misspelt."""
    for glob in globs or ():
        if not any(map(topic_matcher([glob.removeprefix("!")]), targets.versions)):
            yield glob


def topics_without_default(targets: Targets) -> Iterator[str]:
    for topic, versions in targets.versions.items():
        if "" not in versions and not topic.startswith(RESERVED_PREFIX):
            yield (
                f"The topic {topic} has only versioned handlers and no default, so a message without a "
                "version is not-found. Give one of them default=True."
            )
