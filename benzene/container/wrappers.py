"""Looking through decorators, partials and callable objects."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from benzene.container.hints import class_of

#: A decorator whose check the pipeline also makes sets this attribute to the wrapped function, to be skipped.
SKIPPED_FOR_HANDLERS = "__benzene_checks__"


def layers(function: Any) -> Iterator[Any]:
    """Everything that a call passes through, outermost first."""
    seen: list[Any] = []
    while function is not None and not any(function is each for each in seen):
        seen.append(function)
        yield function
        if class_of(function):
            return
        if isinstance(function, functools.partial):
            function = function.func
            continue
        if callable(function) and not inspect.isroutine(function):
            yield from layers(function.__call__)
        function = getattr(function, "__wrapped__", None)


def unwrap(function: Any) -> Any:
    """The innermost code, whose annotations count."""
    return list(layers(function))[-1]


def without_checks(function: Any) -> Any:
    """The function under such decorators. An attribute that `functools.wraps` only copied does not count."""
    while inspect.isfunction(function) and (inner := vars(function).get(SKIPPED_FOR_HANDLERS)):
        if inner is not vars(function).get("__wrapped__"):
            break
        function = inner
    return function


def is_async(function: Any) -> bool:
    """Whether a call gives something to await. A plain wrapper is taken to pass on what it gets."""
    for each in layers(function):
        if inspect.isasyncgenfunction(each) or inspect.isgeneratorfunction(each):
            return False
        if inspect.iscoroutinefunction(each):
            return True
    return False


def is_async_generator(function: Any) -> bool:
    return any(map(inspect.isasyncgenfunction, layers(function)))


def is_generator(function: Any) -> bool:
    return any(map(inspect.isgeneratorfunction, layers(function)))


def wrappers_take(function: Any, positional: int, keywords: Sequence[str]) -> bool:
    """Whether its wrappers accept such a call. `functools.wraps` hides their own signatures."""
    for layer in list(layers(function))[:-1]:
        if isinstance(layer, functools.partial):
            positional, keywords = positional + len(layer.args), [*keywords, *layer.keywords]
        elif inspect.isfunction(layer) or inspect.ismethod(layer):
            try:
                inspect.signature(layer, follow_wrapped=False).bind(
                    *[None] * positional, **dict.fromkeys(keywords)
                )
            except TypeError:
                return False
            if not _passes_arguments_on(layer):
                break
    return True


def _passes_arguments_on(layer: Any) -> bool:
    """A wrapper that names its arguments may call the next with others."""
    return bool(layer.__code__.co_flags & inspect.CO_VARARGS)
