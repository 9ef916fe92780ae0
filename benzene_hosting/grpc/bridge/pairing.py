"""Which part of a plain type stands for which part of a protobuf message, in either direction."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor

from benzene.container.hints import name_of
from benzene.serialization import ANY, Entries, Items, Leaf, Record, Shape, fold, options_of

S = TypeVar("S", bound=Shape)
Convert = Callable[[Any], Any]

PACKED = "google.protobuf.Any"
TIMESTAMP = "google.protobuf.Timestamp"
DURATION = "google.protobuf.Duration"
FIELD_MASK = "google.protobuf.FieldMask"
#: Messages that hold JSON of any form, with every number a double.
FREE = frozenset(f"google.protobuf.{name}" for name in ("ListValue", "Struct", "Value"))
LONG = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_OPEN_LEAVES = frozenset({"any", "function-plain", "call", "is-instance"})


class Unfit(TypeError):
    """A plain type or value cannot stand for a message."""


class Plan:
    """Walks a message and a type together. A converter of `None` means that the value needs no change."""

    def __init__(self, *, forgiving: bool) -> None:
        #: The type's own validators may take forms that its fields do not show.
        self._forgiving = forgiving
        self._messages: dict[tuple[Any, ...], Convert] = {}
        #: The type's fields that have no counterpart, where that is worth a warning.
        self.unpaired: list[str] = []

    def expect(self, shape: Shape, where: str, what: str, *kinds: type[S]) -> S | Leaf:
        """The shape without its null. `ANY` where the type leaves the form open."""
        options = options_of(shape)
        if len(options) != 1 or (isinstance(only := options[0], Leaf) and only.kind in _OPEN_LEAVES):
            return ANY
        if isinstance(only, kinds):
            return only
        if self._forgiving:
            return ANY
        raise Unfit(f"{where} is {what}, and the type has {_describe(only)} there")

    def items_of(self, field: Any, shape: Shape) -> Shape:
        items = self.expect(shape, field.full_name, "repeated", Items)
        return (items.rest or ANY) if isinstance(items, Items) and not items.leading else ANY

    def values_of(self, field: Any, shape: Shape) -> Shape:
        entries: Shape = self.expect(shape, field.full_name, "a map", Entries, Record)
        return entries.values if isinstance(entries, Entries) else ANY

    def record_of(self, message: Any, shape: Shape) -> Record | None:
        found: Shape = self.expect(shape, message.full_name, "a message", Record, Entries)
        return found if isinstance(found, Record) else None

    def leaf_of(self, field: Any, shape: Shape) -> Leaf:
        leaf = self.expect(shape, field.full_name, "a single value", Leaf)
        if field.cpp_type == field.CPPTYPE_BOOL:
            fits = leaf.kind not in ("int", "float", "decimal", "str")
        elif field.type == field.TYPE_BYTES:  # Other text, such as a UUID's, could pass for base64.
            fits = leaf.kind in ("bytes", "str", "any")
        elif field.cpp_type in (*LONG, field.CPPTYPE_STRING, field.CPPTYPE_ENUM):
            fits = leaf.kind != "bool"
        else:
            fits = leaf.kind not in ("bool", "str")
        if not fits and not self._forgiving:
            raise Unfit(f"{field.full_name} cannot be {_describe(leaf)}")
        return leaf

    def time_of(self, message: Any, shape: Shape) -> Leaf:
        leaf = self.expect(shape, message.full_name, "a single value", Leaf)
        if leaf.kind in ("int", "float", "decimal", "bool"):
            raise Unfit(f"{message.full_name} cannot be {_describe(leaf)}")
        return leaf


def leaves_open(shape: Shape) -> bool:
    """Whether the shape may hold a value of any class."""
    if isinstance(shape, Record):
        return shape.extra == "allow"
    return isinstance(shape, Leaf) and shape.kind in _OPEN_LEAVES


def is_dynamic(message: Any, shape: Shape) -> bool:
    """Whether a message's JSON form depends on what it holds. protobuf's own code converts those."""
    if message.full_name == FIELD_MASK:
        return all(isinstance(option, Leaf) for option in options_of(shape))
    return message.full_name in FREE or message.full_name == PACKED


def is_one_value(message: Any, shape: Shape) -> bool:
    """Whether a message is a time, a mask or a wrapper, and the type does not spell out its fields."""
    is_wrapper = message.file.name == "google/protobuf/wrappers.proto"
    known = is_wrapper or message.full_name in (TIMESTAMP, DURATION, FIELD_MASK)
    return known and not any(isinstance(option, Record) for option in options_of(shape))


def left_over(message: Any, paired: Collection[Any]) -> list[str]:
    """The message's unpaired fields. If the type has an unpaired field too, a name is probably misspelt."""
    return [f.name for f in message.fields if f not in paired and not f.GetOptions().deprecated]


def enum_names(enum: Any) -> dict[str, int]:
    """An enum's numbers by folded name, with and without the customary prefix: `COLOR_RED` and `RED`."""
    names = {fold(value.name): value.number for value in enum.values}
    return {name.removeprefix(fold(enum.name)): number for name, number in names.items()} | names


def pair_enum(enum: Any, leaf: Leaf) -> dict[Any, int] | None:
    """The number for each JSON value of an `Enum` or `Literal` that has one. Names count before numbers."""
    if leaf.kind not in ("enum", "literal"):
        return None
    names, pairs, numbers = enum_names(enum), {}, {}
    for name, value in leaf.constants:
        if spellings := [fold(s) for s in (value, name) if isinstance(s, str) and fold(s) in names]:
            pairs[value] = names[spellings[0]]
        elif type(value) is int:
            numbers[value] = value
    if not pairs and not numbers:
        raise Unfit(f"{enum.full_name} shares no name with the values that the type has there")
    # Where names and numbers disagree, the numbers are another sequence altogether and mean nothing.
    return pairs | numbers if all(value == number for value, number in pairs.items()) else pairs


def _describe(shape: Shape) -> str:
    match shape:
        case Record():
            return name_of(shape.cls)
        case Leaf():
            return f"a value of the kind {shape.kind}"
    return "a list" if isinstance(shape, Items) else "a dictionary"
