"""Handler records, the `message` decorator that is sugar over them, and endpoint records."""

from collections import abc
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from inspect import Parameter
from types import NoneType
from typing import Any, NamedTuple, Protocol, TypeVar, Union, get_args, get_origin

from benzene.container.components import Component, mark
from benzene.container.hints import EMPTY, class_of, name_of, open_aliases, union_members
from benzene.container.node import Lifetime, Node
from benzene.container.wrappers import without_checks, wrappers_take
from benzene.dispatch.header_fields import with_header_fields
from benzene.dispatch.parameters import IsService, NamedParameters
from benzene.errors import StartupError
from benzene.markers import BODY, FromHeader
from benzene.results import Result
from benzene.topics import RESERVED_PREFIX, Topic

T = TypeVar("T")


class Message(NamedTuple):
    topic: Topic
    default: bool


def message(topic: str, version: str = "", *, default: bool = False) -> Callable[[T], T]:
    """Name a handler's topic. Short for `app.add_handler(handler, topic=, version=, default=)`."""
    if not isinstance(topic, str):
        raise TypeError('Give the decorator a topic: @message("order:create").')
    return lambda handler: mark(handler, Message(Topic(topic, version), default))


class Endpoint(Protocol):
    """A transport's address for a topic, such as an HTTP route."""

    @property
    def topic(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def identity(self) -> Hashable:
        """Equal for two endpoints that a caller could not tell apart. Raises `StartupError` if malformed."""


@dataclass(eq=False, repr=False)
class EndpointMark:
    """What an endpoint decorator attaches: it makes the record once the handler's topic is known."""

    make: Callable[[Topic], Endpoint]


def stream_item(hint: Any) -> Any:
    """The item type of an async stream, or `None` if the type is no stream."""
    if class_of(hint) in (abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator):
        return (get_args(hint) or (Any,))[0]
    return None


class HandlerCode(Component):
    """A handler's function or method. It is called with the request, even if it takes the fields by name."""

    def __init__(self, target: Any, is_service: IsService | None) -> None:
        """With no `is_service`, the first parameter is the whole request."""
        self._is_service = is_service
        super().__init__(target, "handle", "handler", leading=1)
        self._callee = without_checks(target)
        if self.named.hints:
            self.function_of = self._spreading  # type: ignore[method-assign]

    def _choose(self, parameters: list[Parameter], role: str, leading: int) -> list[Parameter]:
        # A class asks for its services in `__init__`, so no parameter of its method is a service.
        is_service = self._is_service if self._is_service and self.is_function else lambda hint: False
        self.named = NamedParameters(self.signature, parameters if self._is_service else (), is_service)
        if misplaced := [p.name for p in parameters if isinstance(p.default, FromHeader)]:
            raise StartupError(
                f"`{misplaced[0]}` of the handler {self} has FromHeader as its default. Write "
                '`Annotated[str, FromHeader("name")]`.'
            )
        if not self.named.hints:
            return super()._choose(parameters, role, leading)
        if positional := [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]:
            raise StartupError(f"The handler {self} is given `{positional[0]}` by name. Remove the `/`.")
        chosen = [p for p in parameters if p.name in self.named.hints or p is parameters[0]]
        names, for_self = [p.name for p in chosen], len(self.signature.parameters) - len(parameters)
        # The container makes this check for a function that has services too.
        if (chosen == parameters or not self.is_function) and not wrappers_take(
            self.signature.function, for_self, names
        ):
            raise StartupError(
                f"A decorator of the handler {self} does not take its parameters by name ({', '.join(names)}). "
                "Give its wrapper *args and **kwargs, and pass them on."
            )
        return chosen

    def _node(self, lifetime: Lifetime) -> Node:
        node = super()._node(lifetime)
        if self.named.hints or self.named.lone:
            node.advice = " If the request is to fill it, annotate it Body[...], or with a plain type."
        if self.named.hints:
            node.leading, node.named = 0, [p.name for p in self.parameters]
        return node

    def _spreading(self, owner: Any) -> Callable[..., Any]:
        function, arguments = Component.function_of(self, owner), self.named.arguments
        unused = {p.name: None for p in self.parameters if p.name not in self.named.hints}  # `request: None`
        return lambda request: function(**arguments(request), **unused)


class Handler:
    """One registration. A `request_type` or `response_type` of `NoneType` means no payload."""

    def __init__(
        self,
        target: Any,
        topic: Topic,
        default: bool = False,
        request_type: Any = None,
        response_type: Any = None,
        is_service: IsService = lambda hint: False,
    ) -> None:
        self.component = component = HandlerCode(target, is_service if request_type is None else None)
        self.topic = topic
        self.default = default
        self.is_reserved = topic.id.startswith(RESERVED_PREFIX)
        self.takes_request = bool(component.parameters)
        #: A plain `def`, which runs on a thread.
        self.blocking = not component.is_async and not component.is_generator
        if component.is_plain_generator:
            raise StartupError(f"The handler {self} yields, so it must be `async def`.")
        #: The request type was read from the signature.
        self.inferred = request_type is None
        self.request_type = open_aliases(request_type or self._request_type())
        self.read_type = with_header_fields(self.request_type)
        try:
            returns = open_aliases(component.signature.evaluate(component.signature.returns))
        except StartupError:
            if response_type is None:
                raise
            returns = EMPTY
        self.returns_none = returns is NoneType or (returns is EMPTY and response_type is NoneType)
        self.response_type = open_aliases(response_type) or self._response_type(returns)

    def __str__(self) -> str:
        return self.component.name

    def _request_type(self) -> Any:
        if not self.takes_request:
            return NoneType
        if self.component.named.hints:
            return self.component.named.model(self.topic, self)
        parameter = self.component.parameters[0]
        if parameter.annotation is EMPTY:
            raise StartupError(
                f"The handler {self} does not say what it takes. "
                f"Annotate `{parameter.name}`, or pass request_type= to add_handler."
            )
        hint = self.component.signature.evaluate(parameter.annotation)
        if isinstance(hint, TypeVar):
            raise StartupError(
                f"The handler {self} takes the type variable {hint}. Give it a type, such as {self}[Order]."
            )
        return hint.__origin__ if getattr(hint, "__metadata__", ()) == (BODY,) else hint

    def _response_type(self, returns: Any) -> Any:
        if returns is NoneType or (self.component.is_generator and stream_item(returns)):
            return returns
        members = union_members(returns) or (returns,)
        payloads = [
            (get_args(member) or (Any,))[0] for member in members if (get_origin(member) or member) is Result
        ]
        if not payloads or self.component.is_generator:
            found = "has no return annotation" if returns is EMPTY else f"returns {name_of(returns)}"
            raise StartupError(
                f"The handler {self} {found}. Annotate it `-> Result[Payload]`, `-> None`, or "
                "`-> AsyncIterator[Item]` if it yields; or pass response_type= to add_handler."
            )
        return Union[tuple(payloads)]  # noqa: UP007
