"""A scope, as the code that uses one sees it. `benzene.container` implements it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar, overload

T = TypeVar("T")


class Scope(ABC):
    """The objects of one invocation. Ask for it to resolve a service late, or to open a `child`."""

    __slots__ = ("closed", "context", "thread")

    closed: bool
    #: The `Context` of the scope's invocation, or `None`.
    context: Any
    #: The thread that is reserved for a plain `def` handler, or `None`.
    thread: Any

    @overload
    def get(self, key: Callable[..., T]) -> Coroutine[Any, Any, T]: ...
    @overload
    def get(self, key: Any) -> Coroutine[Any, Any, Any]: ...
    @abstractmethod
    def get(self, key: Any) -> Coroutine[Any, Any, Any]:
        """The service registered under `key`. Await it."""

    @abstractmethod
    def child(self) -> "Scope":
        """A new scope, for `async with`. It shares only singletons with this one."""

    @abstractmethod
    def on_closed(self, callback: Callable[[], object]) -> None:
        """Call `callback()`, plain or async, after every other finaliser, whatever the outcome."""

    @abstractmethod
    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """From a thread: block until `work` has run on the host's event loop."""

    async def __aenter__(self) -> Self:
        return self

    @abstractmethod
    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Close what the scope built. It commits unless there is an `error`."""
