"""Lets a decorator reach the function that it stands over, even if a decorator further down has kept that function.

A route's decorator stores the function that it is given. A wrapper made afterwards is never called, so a check has to
go into the stored function itself.
"""

import gc
import inspect
import traceback
from collections.abc import Callable, Iterator
from functools import cache, update_wrapper
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final

from benzene.container.wrappers import layers

#: A decorator's result holds its function within a few references. An application holds far more, and no such function.
_MOST_SEARCHED: Final = 2000
_ASYNC_KINDS: Final = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_KINDS: Final = _ASYNC_KINDS | inspect.CO_GENERATOR


def being_decorated(target: object) -> list[FunctionType]:
    """The function whose decorators are being applied right now, and its wrappers, if `target` is or holds them."""
    running = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe())
    ]
    passed: list[FunctionType] = []
    for each in islice(_held_by(target), _MOST_SEARCHED):
        if type(each) is FunctionType:
            code = each.__code__
            if any(file == code.co_filename and line in _heading(code) for file, line in running):
                return [each, *(other for other in passed if _may_answer_for(other, each))]
            passed.append(each)
    return []


def _may_answer_for(wrapper: FunctionType, function: FunctionType) -> bool:
    """A wrapper such as a cache need not call its function. A plain one around an async one has no result to keep."""
    is_async = [bool(each.__code__.co_flags & _ASYNC_KINDS) for each in (wrapper, function)]
    return is_async != [False, True] and any(each is function for each in layers(wrapper))


def wrap_in_place(function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]) -> None:
    """Send every call of `function` to `wrap(original)`. The original is a copy, which becomes its `__wrapped__`."""
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(original, function)
    original.__dict__ = dict(vars(function))
    wrapper = wrap(original)
    forward = _forwarder(len(code.co_freevars))
    # It returns the wrapper's coroutine or generator, so it may pass for that kind of function.
    function.__code__ = forward.replace(
        co_name=code.co_name, co_flags=forward.co_flags | code.co_flags & _KINDS
    )
    function.__defaults__, function.__kwdefaults__ = None, {"_benzene_wrapper": wrapper}
    vars(function).update(vars(wrapper))


@cache
def _forwarder(closure_size: int) -> CodeType:
    """Python lets a function take new code only if that has as many free variables."""
    cells = "".join(f"_{number}," for number in range(closure_size))
    call = f"_benzene_wrapper(*args, **kwargs) if True else ({cells})"
    outer = eval(f"lambda {cells}: lambda *args, _benzene_wrapper, **kwargs: {call}", {})
    forward: FunctionType = outer(*range(closure_size))
    return forward.__code__


def _heading(code: CodeType) -> range:
    """The lines from a function's first decorator up to its body."""
    first = code.co_firstlineno
    return range(first, min((line for _, _, line in code.co_lines() if line and line > first), default=first))


def _held_by(target: object) -> Iterator[object]:
    """What it refers to, nearest first, without going through classes and modules."""
    found, seen = [target], {id(target)}
    for each in found:
        yield each
        if type(each) is FunctionType:
            held = [vars(each), *(each.__closure__ or ()), *(each.__defaults__ or ())]
        else:
            held = [] if issubclass(type(each), type | ModuleType) else gc.get_referents(each)
        found += (other for other in held if id(other) not in seen)
        seen.update(map(id, held))
