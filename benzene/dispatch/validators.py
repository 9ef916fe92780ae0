"""Checks of a request that its type cannot make alone, such as those that need a service."""

import inspect
from collections import abc
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

from typing_extensions import is_typeddict

from benzene.container.components import Component
from benzene.container.hints import class_of, name_of, open_aliases, underlying, union_members
from benzene.context import Context, StreamContext
from benzene.dispatch.handlers import stream_item
from benzene.errors import PayloadError, StartupError
from benzene.results import Error, Result

_COLLECTIONS = (list, tuple, set, frozenset, abc.Sequence, StreamContext)
#: Gives the values that a validator is for, each with its JSON Pointer in the request.
_Picker = Callable[[Any], Iterable[tuple[str, Any]]]


class Validator(Component):
    """A class or object with `validate(request)`, or a function, which gives the request's errors."""

    def __init__(self, request_type: Any, target: Any) -> None:
        super().__init__(target, "validate", "validator", leading=1)
        if not self.parameters:
            raise StartupError(f"The validator {self} takes no request. Write `validate(self, request)`.")
        self.request_type = open_aliases(request_type)
        has_services = self.uses_container if self.is_function else not _is_stateless(target)
        #: A plain `def` that may wait for a service, and so runs on a thread.
        self.blocking = has_services and not self.is_async and not self.is_generator

    def function_of(self, owner: Any) -> Callable[..., Any]:
        function = super().function_of(owner)
        # A generator must run where the call does, which may be a thread.
        return lambda request: list(found) if inspect.isgenerator(found := function(request)) else found

    async def errors_in(self, context: Context, request: Any) -> Sequence[Error]:
        if self.blocking:
            await context.invoker.acquire_thread(context)
            found = await self.run_on_thread(context.scope, request)
        else:
            found = (await self.resolve(context.scope))(request)
        if inspect.isawaitable(found):
            found = await found
        if isinstance(found, abc.AsyncIterable):
            found = [each async for each in found]
        if found is None:
            return ()
        if not isinstance(found, str | Error | abc.Iterable):  # `False` must not pass for no errors.
            raise TypeError(f"The validator {self} returned {name_of(type(found))}, and not its errors.")
        errors = [found] if isinstance(found, str | Error) else found
        return [each if isinstance(each, Error) else Error(each) for each in errors]

    def picker_for(self, declared: Any) -> _Picker | None:
        """What finds this validator's values in a request of type `declared`; `None` if it can hold none."""
        if any(_is_a(declared, own) for own in (self.request_type, *union_members(self.request_type))):
            return lambda request: [("", request)]
        if members := union_members(underlying(declared)):
            return self._picker_among(members)
        items = [each for each in get_args(underlying(declared)) if each is not ...]
        if class_of(underlying(declared)) in _COLLECTIONS and (inner := self._picker_among(items)):
            return lambda request: _in_items(request, inner)
        return None

    def _picker_among(self, hints: Sequence[Any]) -> _Picker | None:
        """For a value that may be of any of these types."""
        options = [(_class_of_values(each), picker) for each in hints if (picker := self.picker_for(each))]
        if not options:
            return None
        return lambda value: next((pick(value) for cls, pick in options if isinstance(value, cls)), ())


class Validation:
    """The validators that apply to one request type."""

    def __init__(
        self,
        validators: Sequence[Validator],
        declared: Any,
        body: tuple[type, Callable[[Any], Any]] | None = None,
    ) -> None:
        """`body` is for a handler with parameters by name: its `Body[...]` class, and how to get that argument."""
        item = stream_item(declared)
        self._is_stream = item is not None
        self._checked: Callable[[Any], Any]
        whole, self._checked = body or (item or declared, _itself)
        self.pickers = {each: picker for each in validators if (picker := each.picker_for(whole))}

    async def check(self, context: Context, request: Any) -> Any:
        """Return the request, or a stream that checks each item. Raises `PayloadError` with every error."""
        if self._is_stream:
            return self._check_items(context, request)
        await self._check(context, self._checked(request))
        return request

    async def _check_items(self, context: Context, items: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for item in items:
            await self._check(context, item)
            yield item

    async def _check(self, context: Context, request: Any) -> None:
        errors: list[Error] = []
        # Validators run one at a time, since they share the scope's connection.
        for validator, picker in self.pickers.items():
            for pointer, value in picker(request):
                for error in await validator.errors_in(context, value):
                    errors.append(replace(error, field=pointer + (error.field or "")) if pointer else error)
        if errors:
            raise PayloadError(Result.validation_error(*errors))


def _in_items(items: Iterable[Any], inner: _Picker) -> Iterator[tuple[str, Any]]:
    for index, item in enumerate(items):
        for pointer, value in inner(item):
            yield f"/{index}{pointer}", value


def _itself(request: Any) -> Any:
    return request


def _is_stateless(target: Any) -> bool:
    return isinstance(target, type) and inspect.getattr_static(target, "__init__") is object.__init__


def _is_a(declared: Any, own: Any) -> bool:
    return own in (declared, underlying(declared), *getattr(class_of(underlying(declared)), "__mro__", ()))


def _class_of_values(hint: Any) -> type:
    cls = class_of(underlying(hint))
    return dict if is_typeddict(cls) else cls or object
