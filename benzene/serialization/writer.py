"""Writes a value as JSON: by its declared type, or where it has none, by the rules of its own class."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextvars import ContextVar
from datetime import date, datetime, time
from enum import Enum
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, Literal
from uuid import UUID

from pydantic_core import PydanticSerializationError, SchemaSerializer, from_json

from benzene.errors import StartupError
from benzene.serialization.core_schemas import UNTYPED, Node, type_name
from benzene.serialization.guard import Guard
from benzene.serialization.marks import MARK_BYTES, in_handler, without_marks
from benzene.serialization.names import NamingPolicy
from benzene.serialization.numbers import may_hold_non_finite
from benzene.serialization.per_type import PerType
from benzene.serialization.pydantic_internals import MISMATCH, compile_serializer
from benzene.serialization.shapes import Choice, Leaf, Record, TypeShape, reachable
from benzene.serialization.write_schema import CONFIG, WriteSchema

_UNBOUNDED = UNTYPED | {"json", "message", "root-model"}
PLAIN = frozenset({str, int, float, bool, type(None)})
AS_THEY_ARE = (str, int, float, date, time, UUID, Enum)
#: The commonest classes that pydantic writes as we would.
_READY = PLAIN | {date, datetime, time, UUID}
#: Up to this many items, going through a list costs less than asking whether that is needed.
_FEW = 2
NO_FORM = "is a class with no JSON form."  # pydantic passes on only the text of an exception
_NO_MEMBER = "`__getitem__`: TypeError"  # a list or the like was looked up among an enum's members
#: For a caller that walks a value after writing it. It sets a dictionary here, and each iterator that
#: writing exhausts is recorded as `id(iterator): (items, iterator)`.
emptied_iterators: ContextVar[dict[int, tuple[list[Any], Iterator[Any]]] | None] = ContextVar(
    "emptied_iterators", default=None
)


class Misfit(Exception):
    """The value is not, as it stands, of the declared type."""


class Writer:
    def __init__(self, shape: TypeShape, untyped: Callable[[Any], Any]) -> None:
        schema = WriteSchema(shape, untyped)
        if schema.has_wraps:
            schema = WriteSchema(shape, untyped, both_names=True)
        self._shape, self._schema, self._untyped = shape, schema.schema, untyped
        self._has_marks = schema.has_marks
        self._has_floats = schema.has_floats
        # Every value fits `Any`, and pydantic takes a microsecond to read the argument "error".
        self._warnings: bool | Literal["error"] = False if shape.declared is Any else "error"
        is_small = _is_small(shape) and not schema.has_wraps
        self._if_exact = _if_exact(schema.schema).to_json if is_small else None

    def write(self, value: Any) -> bytes:
        try:
            if not self._if_exact or (data := self._if_exact(value)) == b"null":
                if not self._guard.fits(value):
                    raise Misfit
                data = self._serializer.to_json(value, warnings=self._warnings, fallback=self._untyped)
        except PydanticSerializationError as error:
            raise _explained(error) from None
        if self._has_marks and MARK_BYTES in data:
            data = without_marks(data)
        if self._has_floats and may_hold_non_finite(data):
            try:
                from_json(data, allow_inf_nan=False)
            except ValueError:
                raise ValueError("A non-finite number has no JSON form.") from None
        return data

    def plain(self, value: Any) -> Any:
        """The value as dicts, lists and scalars, for a writer further out."""
        if not self._guard.fits(value):
            raise Misfit
        serializer = self._with_both_names if in_handler.get() else self._serializer
        try:
            return serializer.to_python(value, mode="json", warnings="error", fallback=self._untyped)
        except PydanticSerializationError as error:
            raise _explained(error) from None

    @cached_property
    def _guard(self) -> Guard:
        return Guard(self._shape)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return compile_serializer(self._schema, CONFIG)

    @cached_property
    def _with_both_names(self) -> SchemaSerializer:
        return compile_serializer(WriteSchema(self._shape, self._untyped, both_names=True).schema, CONFIG)


def _is_small(shape: TypeShape) -> bool:
    """Whether this is an object with no collection or undeclared value at any depth."""
    return isinstance(shape.root, Record) and all(
        isinstance(each, Record | Choice) or (isinstance(each, Leaf) and each.kind not in _UNBOUNDED)
        for each in reachable(shape.root)
    )


def _if_exact(schema: Node) -> SchemaSerializer:
    """Writes `null` unless every class and member is just as declared.

    In a union pydantic checks that itself. It costs a second pass over the value, which for a small one is
    less than the microsecond that pydantic takes to read the argument `warnings="error"`.
    """
    nothing = {"type": "function-plain", "function": lambda value: None}
    choices = [schema, {"type": "any", "serialization": nothing}]
    return compile_serializer({"type": "union", "choices": choices}, CONFIG)


def _explained(error: PydanticSerializationError) -> Exception:
    # A mismatch is reported with the value in it, which has no place in a log.
    if MISMATCH in (text := str(error)) or _NO_MEMBER in text:
        return Misfit()
    return ValueError(text.rpartition("Error calling function `_untyped`: ")[2])


class Writers:
    """`repair` writes a value that is not, as it stands, of its type, with the function that it is given."""

    def __init__(self, repair: Callable[[Any, Any, Callable[[Any], Any]], Any], naming: NamingPolicy) -> None:
        self.naming = naming
        shape_of = partial(TypeShape, writing=True, as_python=True, naming=naming)
        self.by_type = PerType(lambda t: Writer(shape_of(t), self._untyped))
        self.iterators = _Iterators()
        self._repair = repair
        #: `None` for a class with no JSON form.
        self.of_class: Callable[[type], Writer | None] = cache(self._of_class)

    def _of_class(self, cls: type) -> Writer | None:
        try:
            return None if cls is object else self.by_type.of(bytes if cls is bytearray else cls)
        except StartupError:
            return None

    def _untyped(self, value: Any) -> Any:
        # Test exact classes first: `isinstance` with an abstract class costs ten times as much.
        if (kind := type(value)) in _READY:
            return value
        if kind is dict or (kind is not list and isinstance(value, Mapping)):
            return {key: v if type(v) in _READY else self._untyped(v) for key, v in value.items()}
        if kind is not list and isinstance(value, AS_THEY_ARE):
            return value
        if kind is list and len(value) > _FEW and _needs_no_walk(value):
            return value
        if kind is list or isinstance(value, list | tuple) or is_listed(value):
            return [item if type(item) in _READY else self._untyped(item) for item in value]
        if isinstance(value, Iterator):
            return self._untyped(self.iterators.items_of(value))
        if not (writer := self.of_class(type(value))):
            raise TypeError(f"{type_name(type(value))} {NO_FORM}")
        try:
            return writer.plain(value)
        except Misfit:  # nothing checks a dataclass's fields or a model's defaults, so they may need reading
            pass
        return self._repair(value, type(value), writer.plain)


def _needs_no_walk(items: list[Any]) -> bool:
    """Whether a list holds only ready values, or only dictionaries of them, as the rows of a query are."""
    if (kinds := set(map(type, items))) == {dict}:
        return _READY.issuperset(map(type, chain.from_iterable(map(dict.values, items))))
    return kinds <= _READY


def is_listed(value: Any) -> bool:
    """A database's row is a sequence too, but its fields have names."""
    is_binary = isinstance(value, bytes | bytearray | memoryview)
    return isinstance(value, Sequence | Set | ValuesView) and not (is_binary or hasattr(value, "_fields"))


class _Iterators(threading.local):
    """A value that does not fit is gone through again, and by then the generators in it would be empty."""

    def __init__(self) -> None:
        self.emptied: dict[int, tuple[list[Any], Iterator[Any]]] = {}

    def items_of(self, iterator: Iterator[Any]) -> list[Any]:
        if id(iterator) not in self.emptied:
            items = list(iterator)
            self.emptied[id(iterator)] = items, iterator
            if (kept := emptied_iterators.get()) is not None:
                kept[id(iterator)] = items, iterator
        return self.emptied[id(iterator)][0]
