"""From the JSON data that a plain type writes to a protobuf message."""

import base64
import json
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

from benzene.container.hints import name_of
from benzene.serialization import ANY, Leaf, Place, Shape, find_field, fold, map_value, parse_duration
from benzene_hosting.grpc.bridge.enums import pairs_of
from benzene_hosting.grpc.bridge.pairing import (
    DURATION,
    FREE,
    TIMESTAMP,
    Convert,
    Plan,
    Unfit,
    enum_names,
    is_dynamic,
    is_one_value,
    left_over,
    pair_enum,
)

_Slot = tuple[str, Convert | None]
#: The least that a 32-bit float rounds to infinity.
_FLOAT32_OVERFLOW = float(2**128 - 2**103)


class WritePlan(Plan):
    """A message's constructor takes nested dictionaries, so most of the work is to rename keys.

    A `shape` is that of the JSON. Its `place` has the Python types, even where the JSON's form is left open.
    """

    def __init__(self, *, lossless: bool) -> None:
        super().__init__(forgiving=False)  # Validators have no say in what is written.
        self._lossless = lossless

    def instance(self, message: Any, shape: Shape, place: Place) -> Callable[[Any], Message]:
        cls, convert = GetMessageClass(message), self._message(message, shape, place)
        return lambda data: cls(**built) if type(built := convert(data)) is dict else built

    def _message(self, message: Any, shape: Shape, place: Place) -> Convert:
        """A converter that gives the message, or the arguments of its constructor."""
        cls = GetMessageClass(message)
        if is_dynamic(message, shape):
            whole = _exact_double if message.full_name in FREE else int
            return lambda data: json_format.ParseDict(
                json.loads(json.dumps(data, default=float), parse_int=whole), cls()
            )
        if not is_one_value(message, shape):
            return self._messages.get((message, shape, place)) or self._fields(message, shape, place)
        if message.full_name in (TIMESTAMP, DURATION):
            self.time_of(message, shape)
            return _timestamp if message.full_name == TIMESTAMP else _duration
        (field,) = message.fields
        name, inner = field.name, self._field(field, shape, place)
        return lambda data: {name: inner(data) if inner else data}

    def _fields(self, message: Any, shape: Shape, place: Place) -> Convert:
        slots: dict[str, _Slot | None] = {}
        own_names = {fold(own.wire): own.name for record in place.records for own in record.fields}
        oneofs = {o.full_name: [f.name for f in o.fields] for o in message.oneofs if len(o.fields) > 1}

        def undeclared(key: str) -> _Slot | None:
            if not (field := find_field(message, key)):
                return None
            slot = field.name, self._field(field, ANY, place.field(own_names.get(fold(key))))
            # Other spellings are not kept, since a payload could hold any number of them.
            return slots.setdefault(key, slot) if key in (field.name, field.json_name) else slot

        def write(data: Any) -> dict[str, Any]:
            if type(data) is not dict:
                raise Unfit(f"{message.full_name} is a message, and the value is no object")
            arguments, stray = {}, None
            for key, value in data.items():
                if value is None:
                    continue
                if slot := slots[key] if key in slots else undeclared(key):
                    name, convert = slot
                    arguments[name] = convert(value) if convert else value
                elif key not in slots:
                    stray = key
            if stray is not None:
                if self._lossless:
                    raise Unfit(f"{message.full_name} has no field {stray[:100]!r}")
                _check_spelling(message, stray[:100], {find_field(message, key) for key in data})
            if oneofs:
                _check_oneofs(oneofs, arguments)
            return arguments

        self._messages[message, shape, place] = write  # before its fields, which may lead back to it
        if record := self.record_of(message, shape):
            pairs = {own: find_field(message, own.wire) for own in record.fields}
            for own, field in pairs.items():
                if field is not None:
                    slots[own.wire] = field.name, self._field(field, own.shape, place.field(own.name))
                elif not self._lossless:
                    slots[own.wire], label = None, f"{name_of(record.cls)}.{own.name}"
                    _check_spelling(message, label, set(pairs.values()))
                    self.unpaired.append(label)
        return write

    def _field(self, field: Any, shape: Shape, place: Place) -> Convert | None:
        if values := map_value(field):
            held, inside = self.values_of(field, shape), place.field(None)
            key = _KEYS.get(field.message_type.fields_by_name["key"].cpp_type, int)
            # A map, unlike other fields, does not take a dictionary for a message.
            entry = values.message_type
            value = self.instance(entry, held, inside) if entry else self._value(values, held, inside)
            return lambda data: {key(k): value(v) if value else v for k, v in data.items()}
        if not field.is_repeated:
            return self._value(field, shape, place)
        each = self._value(field, self.items_of(field, shape), place.item(0))

        def items(data: Any) -> Any:
            if type(data) is not list:  # A string would be taken apart into its letters.
                raise Unfit(f"{field.full_name} is repeated, and the value is no list")
            return list(map(each, data)) if each else data

        return items

    def _value(self, field: Any, shape: Shape, place: Place) -> Convert | None:
        if field.message_type:
            return self._message(field.message_type, shape, place)
        leaf = self.leaf_of(field, shape)
        if field.enum_type:
            return _enum(field.enum_type, leaf, place)
        if field.type == field.TYPE_BYTES:
            return _bytes
        if field.type == field.TYPE_STRING:
            return None if leaf.kind == "str" else _text
        if field.type == field.TYPE_FLOAT:
            return _real(_FLOAT32_OVERFLOW)
        if field.type == field.TYPE_DOUBLE:
            return None if leaf.kind == "float" else _real(math.inf)
        return None if leaf.kind == "int" or field.type == field.TYPE_BOOL else _integer


def _check_spelling(message: Any, dropped: str, filled: set[Any]) -> None:
    """Allow dropping a payload's field only if all of the message's are filled. Otherwise it may be a typo."""
    if empty := left_over(message, filled):
        raise Unfit(
            f"{dropped} would be lost: {message.full_name} has no such field, and nothing fills its "
            f"{', '.join(empty)}. Make the names agree, or give the payload those fields too"
        )


def _check_oneofs(oneofs: dict[str, list[str]], arguments: dict[str, Any]) -> None:
    """Given several fields of a oneof, protobuf would silently keep the last."""
    for oneof, names in oneofs.items():
        if len(given := [name for name in names if name in arguments]) > 1:
            raise Unfit(f"{oneof} holds one field, and the value has {' and '.join(given)}")


def _enum(enum: Any, leaf: Leaf, place: Place) -> Convert:
    pairs, names, possible = pair_enum(enum, leaf), enum_names(enum), _possible_numbers(enum, place)

    def number(value: Any) -> int:
        own = pairs
        if isinstance(value, Enum):
            own, value = pairs or pairs_of(enum, type(value)), value.value
        if own is not None:
            found = own.get(value)
        elif value in possible:
            found = possible[value]
        elif isinstance(value, str) and not value.removeprefix("-").isdigit():
            exact = enum.values_by_name.get(value)
            found = exact.number if exact else names.get(fold(value))
        else:
            found = _integer(value)
        if found is None:
            raise Unfit(f"{enum.full_name} has no such value")
        return found

    return number


def _possible_numbers(enum: Any, place: Place) -> dict[Any, int | None]:
    """The number for each enum value that a place may hold; `None` if it has none, or is ambiguous."""
    numbers: dict[Any, int | None] = {}
    if place.kinds & {"int", "any"}:  # A number may then be the message's own.
        return numbers
    for leaf in place.leaves:
        with suppress(Unfit):  # The enums share no name, but a custom serializer may still write one.
            pairs = pair_enum(enum, leaf) or {}
            for _, value in leaf.constants:
                if numbers.setdefault(value, pairs.get(value)) != pairs.get(value):
                    numbers[value] = None
    return numbers


def _timestamp(text: str) -> Timestamp:
    timestamp, moment = Timestamp(), datetime.fromisoformat(text)
    if moment.tzinfo is None:
        timestamp.FromDatetime(moment)
    else:
        timestamp.FromJsonString(text)  # The text may have nanoseconds, which a datetime has not.
    return timestamp


def _duration(text: str) -> Duration:
    duration = Duration()
    if (length := parse_duration(text)) is not None:
        duration.FromTimedelta(length)
    else:
        duration.FromJsonString(text)
    return duration


def _bytes(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)


def _text(value: Any) -> Any:
    if type(value) is Decimal and abs(value.adjusted()) < 30:  # Few parsers of decimals take an exponent.
        return format(value, "f")
    return str(value) if type(value) in (int, float, Decimal) else value


def _real(overflow: float) -> Convert:
    def real(value: Any) -> float:
        # protobuf turns an overflow into infinity, which is right only if the value was infinite.
        if abs(number := float(value)) >= overflow and value not in ("Infinity", "-Infinity"):
            raise Unfit("a number is too large for its field")
        return number

    return real


def _exact_double(digits: str) -> float:
    if (number := float(digits)) != int(digits):
        raise Unfit("a Struct holds numbers as doubles, which would round this integer. Write it as text")
    return number


def _integer(value: Any) -> int:
    if not isinstance(value, str) and value != int(value):
        raise Unfit("an integer field cannot hold a fraction")
    return int(value)


_KEYS: dict[int, Convert] = {
    FieldDescriptor.CPPTYPE_STRING: str,
    FieldDescriptor.CPPTYPE_BOOL: {"true": True, "false": False}.__getitem__,
}
