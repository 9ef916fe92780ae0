"""Checks the classes in a value before it is written."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from pydantic import BaseModel

from benzene.serialization.core_schemas import Node, call
from benzene.serialization.pydantic_internals import compile_validator, unparametrized
from benzene.serialization.shapes import (
    Choice,
    Entries,
    Items,
    Leaf,
    Record,
    Shape,
    TypeShape,
    children_of,
    options_of,
    reachable,
)

_ANYTHING: Node = {"type": "any"}


class Guard:
    """Left to itself pydantic writes any object as if it were the model, leaves out the members that a
    model lacks, and empties a generator before it says that it wanted a list.
    """

    def __init__(self, shape: TypeShape) -> None:
        self._shape_at = shape.at
        self._known: dict[Shape, Node] = {}
        self._definitions: list[Node] = []
        root, declared = self._of(shape.root), shape.declared
        if root is _ANYTHING and isinstance(declared, type) and issubclass(declared, BaseModel):
            root = _instance(declared)  # It has a serializer of its own.
        schema = {"type": "definitions", "schema": root, "definitions": self._definitions}
        self._check = compile_validator(schema).isinstance_python

    def fits(self, value: Any) -> bool:
        try:
            return self._check(value)
        except (KeyError, AttributeError):  # a member is missing
            return False

    def _of(self, shape: Shape | None) -> Node:
        if shape is None:
            return _ANYTHING
        if shape not in self._known:
            reference = self._known[shape] = {"type": "definition-ref", "schema_ref": str(id(shape))}
            guard = self._derive(shape)
            self._definitions.append(guard | {"ref": reference["schema_ref"]})
            # Following a reference costs a third as much as checking a model. Copying the guards
            # of records that hold records could instead double the schema at each level.
            if guard is _ANYTHING or not _holds_records(shape):
                self._known[shape] = guard
        return self._known[shape]

    def _derive(self, shape: Shape) -> Node:
        match shape:
            case Leaf(kind="root-model"):
                root = self._of(self._shape_at[id(shape.node)])
                return _chain(_instance(shape.cls), call("plain", attrgetter("root")), root)
            case Record():
                return self._model(shape) if shape.node["type"] == "model-fields" else self._record(shape)
            case Items():
                guards = [self._of(item) for item in (*shape.leading, shape.rest)]
                items = _tuple(guards) | {"variadic_item_index": len(shape.leading)}
                return _chain(_instance(list, Collection), items if _any_checks(guards) else _ANYTHING)
            case Entries() if (values := self._of(shape.values)) is not _ANYTHING:
                return {"type": "dict", "values_schema": values}
            case Choice(options=[option]):
                return _or_none(self._of(option))
            case Choice():
                return self._union(shape)
        return _ANYTHING

    def _union(self, union: Choice) -> Node:
        """Among several options pydantic checks classes itself, but it empties generators as it does."""
        options = options_of(union)
        classes: dict[Shape, Any] = {o: o.cls for o in options if isinstance(o, Record) and o.has_class}
        if union.recursive and sum(not (isinstance(o, Leaf) or o in classes) for o in options) > 1:
            return _ANYTHING  # With no class to stop at, each option would be tried at every level.
        guards = [
            _chain(_instance(classes[option]), guard) if option in classes else guard
            for option in options
            if (guard := self._of(option)) is not _ANYTHING
        ]
        if not guards or any(isinstance(option, Leaf) and option.kind == "any" for option in options):
            return _ANYTHING
        nesting = [*map(unparametrized, classes.values()), list, tuple, set, frozenset, deque, Iterator]
        if not any(isinstance(option, Entries) and self._of(option) is _ANYTHING for option in options):
            nesting.append(dict)
        any_other = call("plain", partial(_none_of, tuple(nesting)))
        return {"type": "union", "choices": [*guards, any_other], "mode": "left_to_right"}

    def _model(self, record: Record) -> Node:
        guards = {f.name: self._of(f.shape) for f in record.fields if f.node["type"] == "model-field"}
        instance = _instance(unparametrized(record.cls))
        return _chain(instance, call("plain", attrgetter("__dict__")), *_members(itemgetter, guards))

    def _record(self, record: Record) -> Node:
        guards = {field: self._of(field.shape) for field in record.fields}
        if not record.has_class:
            members = {
                field.name: {"type": "typed-dict-field", "schema": guard, "required": field.required}
                for field, guard in guards.items()
            }
            return {"type": "typed-dict", "fields": members, "strict": True}
        nested = {f.name: guard for f, guard in guards.items() if guard is not _ANYTHING and f.required}
        return _chain(_instance(record.cls), *_members(attrgetter, nested))


def _members(getter: Callable[..., Any], guards: dict[str, Node]) -> list[Node]:
    """The steps that fetch each member, which fails if it is missing, and then check it."""
    if not guards:
        return []
    # A default is not validated, and `None` is a common one for any type.
    checks = [_or_none(guard) for guard in guards.values()]
    check = _ANYTHING if not _any_checks(checks) else _tuple(checks) if len(checks) > 1 else checks[0]
    return [call("plain", getter(*guards)), check]


def _holds_records(shape: Shape) -> bool:
    return any(isinstance(each, Record) for child in children_of(shape) for each in reachable(child))


def _any_checks(guards: list[Node]) -> bool:
    return any(guard is not _ANYTHING for guard in guards)


def _instance(*classes: Any) -> Node:
    return {"type": "is-instance", "cls": classes, "cls_repr": "class"}


def _tuple(guards: list[Node]) -> Node:
    return {"type": "tuple", "items_schema": guards}


def _or_none(guard: Node) -> Node:
    return guard if guard is _ANYTHING else {"type": "nullable", "schema": guard}


def _chain(*steps: Node) -> Node:
    return {"type": "chain", "steps": [step for step in steps if step is not _ANYTHING]}


def _none_of(classes: tuple[Any, ...], value: Any) -> None:
    if isinstance(value, classes):
        raise ValueError
