"""One registration: its provider, its lifetime, and how its product is entered and closed."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from enum import Enum
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Final

from dependency_injector import providers

from benzene.container.closing import closer_of
from benzene.container.hints import class_of, name_of, open_alias, underlying
from benzene.container.providers import Factory, Singleton
from benzene.container.signatures import Signature
from benzene.container.wrappers import is_async, is_async_generator, is_generator
from benzene.errors import Problems, StartupError

UNBUILT: Final[Any] = object()
_MANAGERS: Final = (AbstractContextManager, AbstractAsyncContextManager)
#: Generators, and what contextlib's decorators make of them.
_GENERATORS: Final[tuple[type, ...]] = (
    GeneratorType,
    AsyncGeneratorType,
    type(contextlib.contextmanager(list)()),  # type: ignore[arg-type]
    type(contextlib.asynccontextmanager(list)()),  # type: ignore[arg-type]
)
#: The providers of dependency-injector that give one object until they are told to let go of it.
KEEPERS: Final = (providers.BaseSingleton, providers.Resource, providers.Object)


class Lifetime(Enum):
    SINGLETON = "singleton"
    SCOPED = "scoped"
    TRANSIENT = "transient"


class Node:
    """A registration. The container links it to its dependencies; scopes build from it."""

    def __init__(self, key: Any, lifetime: Lifetime, implementation: Any, *, lazy: bool = False) -> None:
        self.key = key
        self.lifetime = lifetime
        self.implementation = implementation
        self.lazy = lazy
        self.scoped = lifetime is Lifetime.SCOPED
        #: Who registered it, for `benzene services`.
        self.origin = ""
        #: An instance, or a singleton once it is built.
        self.value = UNBUILT
        #: The value was given to `add_instance`.
        self.given = False
        #: The host itself holds the value, which therefore outlasts a stop.
        self.pinned = False
        self.dependencies: Sequence[Node] = ()
        self.linked = False
        #: What is wrong with it, so that start-up does not try to build it.
        self.problems = Problems()
        #: A user's own provider, which is neither wired nor closed.
        self.foreign = isinstance(implementation, providers.Provider)
        #: A user's provider keeps the singleton, and is asked each time in case it has been reset.
        self.kept_elsewhere = lifetime is Lifetime.SINGLETON and isinstance(implementation, KEEPERS)
        #: Gives the product, from the values of the dependencies.
        self.build: Callable[..., Any] = implementation
        #: Calling `build` is all there is to do: nothing to await, enter or close.
        self.plain = False
        #: The classes of product that are entered to get the service.
        self.enters: tuple[type, ...] = ()
        self.awaits = False
        #: A plain `def` handler needs it, so it belongs on that handler's thread.
        self.threaded = False
        #: For a function that is called later, with this many arguments ahead of its dependencies.
        self.leading: int | None = None
        #: For such a function, the parameters that it is then given by name.
        self.named: Sequence[str] = ()
        #: Appended to the error for a dependency that is not registered.
        self.advice = ""
        self.provider: Any = implementation if self.foreign else self._own_provider()

    def _own_provider(self) -> Any:
        provider = (Singleton if self.lifetime is Lifetime.SINGLETON else Factory)(self.implementation)
        provider.node = self
        provider.disable_async_mode()  # Otherwise a first call that must wait would make all later ones wait.
        return provider

    @classmethod
    def instance(cls, key: Any, value: Any) -> "Node":
        node = cls(key, Lifetime.SINGLETON, providers.Object(value))
        node.value, node.given, node.linked = value, True, True
        return node

    @classmethod
    def view(cls, key: Any, lifetime: Lifetime, function: Callable[..., Any], *sources: "Node") -> "Node":
        """A node that only hands on what others own."""
        node = cls(key, lifetime, function)
        node.dependencies = sources
        node.provider.set_args(*(source.provider for source in sources))
        node.plain = node.linked = True
        return node

    @classmethod
    def function(cls, key: Any, lifetime: Lifetime, function: Callable[..., Any], leading: int) -> "Node":
        """A node that gives `function` with the parameters after the first `leading` filled in."""
        node = cls(key, lifetime, function)
        node.leading = leading
        return node

    @classmethod
    def faulty(cls, key: Any, problem: str) -> "Node":
        """A node that cannot be built, so that the problem is reported once and not for each consumer."""
        node = cls(key, Lifetime.SINGLETON, providers.Object(None))
        node.problems, node.linked = Problems([problem]), True
        return node

    def become(self, value: Any) -> None:
        """Stand for an object from now on, whatever it was registered as."""
        self.value, self.lifetime, self.scoped, self.given = value, Lifetime.SINGLETON, False, True
        self.dependencies, self.problems = (), Problems()

    def forget(self) -> None:
        """Have a singleton built again when it is next needed."""
        if not (self.given or self.pinned):
            self.value = UNBUILT

    def __str__(self) -> str:
        key, implementation = name_of(self.key), name_of(self.implementation)
        if self.leading is not None:
            return implementation
        is_view = self.plain and class_of(self.implementation) is None
        return key if self.foreign or is_view or key == implementation else f"{key} ({implementation})"

    def prepare_foreign(self) -> None:
        """Check a user's provider, and note the registrations whose providers it was given."""
        provider = self.implementation
        self.dependencies = tuple(_registrations_under(provider))
        if isinstance(provider, providers.ContextLocalSingleton | providers.ThreadLocalSingleton):
            raise StartupError(
                f"{self} is a {type(provider).__name__}, which leaks objects between invocations. "
                "Register the class or factory itself with add_scoped."
            )
        if isinstance(provider, providers.Resource) and self.lifetime is not Lifetime.SINGLETON:
            raise StartupError(
                f"{self} is a Resource, of which a process has one, but is {self.lifetime.value}. "
                "Use add_singleton, or register a generator function with add_scoped."
            )

    def prepare(self, signature: Signature, positional: int, keywords: Sequence[str]) -> None:
        """Work out how to build it. The last `keywords` dependencies are passed by name."""
        function, given = self.implementation, [dependency.provider for dependency in self.dependencies]
        self.provider.set_args(*given[:positional])
        self.provider.set_kwargs(**dict(zip(keywords, given[positional:], strict=True)))
        if self.named:
            self.build = lambda *values: partial(function, **dict(zip(keywords, values, strict=True)))
            self.plain = True
            return
        if self.leading is not None:
            call = _by_name(function, self.leading + positional, keywords)
            self.build = lambda *values: lambda *leading: call(*leading, *values)
            self.plain = True
            return
        if cls := class_of(function):
            if inspect.isabstract(cls) or getattr(cls, "_is_protocol", False):
                raise StartupError(
                    f"{name_of(cls)} is abstract and cannot be built. Give its implementation: "
                    f"services.add_{self.lifetime.value}({name_of(self.key)}, Implementation)."
                )
            function = cls
            self.plain = closer_of(cls) is None
        else:
            self._prepare_factory(signature)
        self.build = _by_name(function, positional, keywords)

    def _prepare_factory(self, signature: Signature) -> None:
        function = self.implementation
        try:
            product = class_of(open_alias(signature.evaluate(signature.returns)))
        except StartupError:
            if "ContextManager" in str(signature.returns):
                raise
            product = None
        self.awaits = (
            is_async(function) or is_async_generator(function) or product is AbstractAsyncContextManager
        )
        if product in _MANAGERS or is_generator(function) or is_async_generator(function):
            self.enters = (*_GENERATORS, *_MANAGERS)
        elif not _is_service_itself(class_of(underlying(self.key))):
            self.enters = _GENERATORS  # As `lambda: transaction(url)` gives, which no signature shows.


def _registrations_under(provider: Any) -> Iterator[Node]:
    seen, waiting = set(), [provider]
    for each in waiting:  # The list grows as providers are found.
        if isinstance(each, Singleton | Factory):
            yield each.node
        elif each not in seen and not isinstance(each, providers.Delegate):  # A delegate is called later.
            seen.add(each)
            waiting.extend(each.related)


def _is_service_itself(key: type | None) -> bool:
    """Whether a key, such as `Iterator[int]`, asks for the very generator or context manager."""
    return key is None or key.__module__ in ("collections.abc", "contextlib") or hasattr(key, "__next__")


def _by_name(function: Any, positional: int, keywords: Sequence[str]) -> Any:
    if not keywords:
        return function
    return lambda *values: function(
        *values[:positional], **dict(zip(keywords, values[positional:], strict=True))
    )
