"""Makes what `@requires` decorates check for itself, so that no way of reaching it skips the requirement.

The pipeline checks handlers, and FastAPI is made to check what it runs. This covers other frameworks and direct calls.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial, wraps
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from benzene import Result, StartupError
from benzene.container.components import marked, marks
from benzene.container.hints import class_of, name_of, open_aliases, union_members
from benzene.container.signatures import Signature
from benzene.container.threads import on_event_loop
from benzene.container.wrappers import SKIPPED_FOR_HANDLERS, layers
from benzene.dispatch.handlers import EndpointMark, Message
from benzene_hosting.auth.definitions import being_decorated, wrap_in_place
from benzene_hosting.parts import if_imported
from benzene_hosting.parts.access import (
    JOINED,
    NativeCall,
    Requirement,
    owners_of,
    running_call,
    unchecked_error,
)

#: The functions and classes that handlers are made of, by id.
_in_handlers: WeakValueDictionary[int, Any] = WeakValueDictionary()


def note_handlers(targets: Iterable[Any]) -> None:
    for owner in (owner for target in targets for owner in owners_of(target)):
        with suppress(TypeError):  # What takes no weak reference has no mark either.
            _in_handlers[id(owner)] = owner


def guard_fastapi() -> None:
    if if_imported("fastapi.applications"):
        with suppress(ImportError):  # Something else has brought in a FastAPI that Benzene could not join.
            from benzene_hosting.http.native_hooks import check_what_fastapi_runs

            check_what_fastapi_runs()


class Guard:
    """One requirement on one function, class or object."""

    def __init__(self, target: Any, requirement: Requirement) -> None:
        self._target = target
        self._requirement = requirement
        self._wrappers: WeakSet[Callable[..., Any]] = WeakSet()

    def apply(self) -> Any:
        """Returns what replaces the target. A class, an object or a new function is changed in place."""
        target = self._target
        if _is_left_to_pipeline(target) or not callable(target):
            return target
        functions = being_decorated(target)
        if functions and not _looks_like_handler(functions[0]):
            _refuse_cache(target)
        for function in functions:
            wrap_in_place(function, self._wrap_original)
        if any(function is target for function in functions):
            return target
        if not inspect.isclass(target) and not _give_own_class(target):
            return self._wrap(target, like=target)
        self._guard_methods(target)
        if inspect.isclass(target):
            self._guard_subclasses(target)
        return target

    def _guard_methods(self, target: Any) -> None:
        cls = target if inspect.isclass(target) else type(target)
        for name in _guarded_methods(target):
            if (method := getattr(cls, name)) not in self._wrappers:
                wrapper = self._wrap(method if name in vars(cls) else _inherited(cls, name), like=method)
                self._wrappers.add(wrapper)
                setattr(cls, name, wrapper)

    def _guard_subclasses(self, cls: Any) -> None:
        """An override need not call the method that is guarded."""
        own = vars(cls).get("__init_subclass__")

        def init_subclass(subclass: Any, /, **options: Any) -> None:
            (own.__get__(None, subclass) if own else super(cls, subclass).__init_subclass__)(**options)
            if not _is_left_to_pipeline(subclass):
                self._guard_methods(subclass)

        cls.__init_subclass__ = classmethod(init_subclass)

    def _wrap_original(self, original: Any) -> Callable[..., Any]:
        """A function that is changed in place keeps its kind, so a generator can be checked before it is made."""

        def checked(*args: Any, **kwargs: Any) -> Any:
            self._check_from_thread()
            return original(*args, **kwargs)

        if inspect.isgeneratorfunction(original):
            return _standing_for(original, checked)
        return self._wrap(original, like=original)

    def _wrap(self, function: Any, like: Any) -> Callable[..., Any]:
        """Frameworks go by a function's kind, such as coroutine or generator, so the wrapper keeps it."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            self._check_from_thread()
            return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            self._check_from_thread()
            return (yield from function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            await self._check()
            return await function(*args, **kwargs)

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            await self._check()
            async with aclosing(function(*args, **kwargs)) as items:
                with suppress(StopAsyncIteration):
                    step = anext(items)
                    while True:
                        item = await step
                        try:
                            step = items.asend((yield item))
                        except BaseException as error:  # A FastAPI dependency rolls back on it.
                            step = items.athrow(error)

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(like):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(like):
            wrapper = async_generator
        elif inspect.isgeneratorfunction(like):
            wrapper = generator
        return _standing_for(like, wrapper)

    async def _check(self) -> None:
        if call := self._unchecked_call():
            await call.check(self._requirement)

    def _check_from_thread(self) -> None:
        if call := self._unchecked_call():
            if on_event_loop():
                raise RuntimeError(f"{name_of(self._target)} has @requires, so it must be `async def` here.")
            asyncio.run_coroutine_threadsafe(call.check(self._requirement), call.loop).result()

    def _unchecked_call(self) -> NativeCall | None:
        """The request whose caller has yet to meet the requirement. Raises if nothing can check it."""
        target = self._target
        # A joined application checks the request itself, further in.
        if JOINED in getattr(getattr(target, "router", target), "__dict__", ()):
            return None
        if call := running_call():
            return None if self._requirement in call.met else call
        if id(target) in _in_handlers or _is_handler(target):
            return None
        raise unchecked_error(target)


def _refuse_cache(target: Any) -> None:
    """`functools.cache` cannot be changed in place, and a route that has stored it would answer from it unchecked."""
    if any(hasattr(each, "cache_info") and not inspect.isfunction(each) for each in layers(target)):
        raise TypeError(
            f"@requires cannot guard the cache of {name_of(target)}. Cache a function that it calls."
        )


def _standing_for(function: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    setattr(wraps(function)(wrapper), SKIPPED_FOR_HANDLERS, function)
    return wrapper


def _give_own_class(target: object) -> bool:
    """Python finds an object's `__call__` on its class. False for a function, or another built-in kind of object."""
    cls = type(target)
    try:
        own = type(cls.__name__, (cls,), {"__module__": cls.__module__, "__slots__": ()})
        object.__setattr__(target, "__class__", own)
    except TypeError:
        return False
    return True


def _guarded_methods(target: Any) -> list[str]:
    """The methods by which a class or an object is used."""
    # An application's other methods set it up. An included router is entered by `handle`.
    if not inspect.isclass(target) or _is_asgi(target.__call__):
        return [name for name in ("__call__", "handle") if hasattr(target, name)]
    names = [name for name, _ in inspect.getmembers_static(target, inspect.isfunction)]
    public = [name for name in names if name == "__call__" or not name.startswith("_")]
    return public or [name for name in names if name == "__init__"]


def _inherited(cls: type, name: str) -> Callable[..., Any]:
    """Looked up for each call, since a subclass's other bases may override it."""
    return lambda self, /, *args, **kwargs: getattr(super(cls, self), name)(*args, **kwargs)


def _is_asgi(method: Any) -> bool:
    return [each.name for each in Signature(method).parameters][-2:] == ["receive", "send"]


def _is_left_to_pipeline(target: Any) -> bool:
    """Whether it is, or has, a `handle` that returns a `Result`. The name alone may be another framework's."""
    methods = (target, getattr(target, "handle", None))
    return any(_is_handle(method) and _returns_result(method) for method in methods)


def _is_handle(method: Any) -> bool:
    """Whether it is a handler's `handle`. Routers have one too, and a route may have that name."""
    if not callable(method) or getattr(method, "__name__", "") != "handle":
        return False
    owner = getattr(method, "__qualname__", "").rpartition(".")[0]
    is_in_class = bool(owner) and not owner.endswith("<locals>")
    return (inspect.ismethod(method) or is_in_class) and not _is_asgi(method)


def _is_handler(target: Any) -> bool:
    """For a unit test, which calls a handler that no host has been given."""
    note_handlers(filter(_is_marked_handler, marked()))
    note_handlers(filter(_looks_like_handler, _with_subclasses(target)))
    return id(target) in _in_handlers


def _with_subclasses(target: Any) -> Iterator[Any]:
    yield target
    for subclass in type.__subclasses__(target) if inspect.isclass(target) else ():
        yield from _with_subclasses(subclass)


def _looks_like_handler(target: Any) -> bool:
    if inspect.isroutine(target) or isinstance(target, partial):
        return _is_marked_handler(target) or _returns_result(target) or _is_handle(target)
    methods = inspect.getmembers_static(class_of(target) or type(target), inspect.isfunction)
    return _is_marked_handler(target) or any(_looks_like_handler(method) for _, method in methods)


def _is_marked_handler(target: Any) -> bool:
    return any(isinstance(each, Message | EndpointMark) for each in marks(target))


def _returns_result(function: Any) -> bool:
    try:
        returns = open_aliases((signature := Signature(function)).evaluate(signature.returns))
    except StartupError:  # The annotation cannot be evaluated.
        return False
    return Result in map(class_of, union_members(returns) or (returns,))
