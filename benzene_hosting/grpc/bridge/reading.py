"""From a protobuf message to the JSON data that a plain type reads."""

import base64
import math
import struct
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pool, json_format
from google.protobuf.message_factory import GetMessageClass

from benzene.container.hints import name_of
from benzene.serialization import ANY, Choice, Leaf, Shape, find_field, map_value
from benzene_hosting.grpc.bridge.pairing import (
    DURATION,
    LONG,
    PACKED,
    TIMESTAMP,
    Convert,
    Plan,
    Unfit,
    is_dynamic,
    is_one_value,
    left_over,
    pair_enum,
)

_FLOAT32 = struct.Struct("f")
#: Converting an `Any` holds a copy of its bytes for each level of nesting, so large ones may not nest deeply.
_LARGE_ANY = 16 * 1024
_MAX_ANY_DEPTH = 8


class ReadPlan(Plan):
    def message(self, message: Any, shape: Shape) -> Convert:
        if is_dynamic(message, shape):
            return _unpacked if message.full_name == PACKED else _as_json
        if is_one_value(message, shape):
            return self._one_value(message, shape)
        return self._messages.get((message.full_name, shape)) or self._fields(message, shape)

    def _fields(self, message: Any, shape: Shape) -> Convert:
        always: list[tuple[str, str, Convert | None]] = []
        optional: list[tuple[str, str, Convert | None, bool]] = []

        def read(value: Any) -> dict[str, Any]:
            data = {}
            for key, name, convert in always:
                data[key] = convert(getattr(value, name)) if convert else getattr(value, name)
            for key, name, convert, null in optional:
                if value.HasField(name):
                    data[key] = convert(getattr(value, name)) if convert else getattr(value, name)
                elif null:
                    data[key] = None
            return data

        self._messages[message.full_name, shape] = read  # before its fields, which may lead back to it
        for key, field, own, required in self._wanted(message, shape):
            convert, nullable = self._field(field, own), isinstance(own, Choice) and own.nullable
            if field.has_presence:
                optional.append((key, field.name, convert, required and nullable))
            elif nullable and not field.is_repeated and _lacks_zero(field, self.leaf_of(field, own)):
                always.append((key, field.name, _none_for_zero(convert)))
            else:  # The field's zero is an ordinary value.
                always.append((key, field.name, convert))
        return read

    def _wanted(self, message: Any, shape: Shape) -> list[tuple[str, Any, Shape, bool]]:
        """The key, field and shape of each member to give the type, and whether the member is required."""
        untyped = {field: (field.json_name, field, ANY, False) for field in message.fields}
        if not (record := self.record_of(message, shape)):
            return list(untyped.values())
        wanted, unpaired = [], []
        for own in record.fields:
            if field := find_field(message, own.wire):
                wanted.append((own.wire, field, own.shape, own.required))
                untyped.pop(field, None)
            elif own.required and not self._forgiving:
                raise Unfit(f"{name_of(record.cls)} requires {own.wire}, which {message.full_name} lacks")
            else:
                unpaired.append(f"{name_of(record.cls)}.{own.name}")
        if unpaired and left_over(message, {field for _, field, _, _ in wanted}):
            self.unpaired += unpaired
        return [*wanted, *untyped.values()] if self._forgiving and record.extra != "forbid" else wanted

    def _field(self, field: Any, shape: Shape) -> Convert | None:
        if values := map_value(field):
            held = self._value(values, self.values_of(field, shape))
            return (lambda entries: {key: held(entries[key]) for key in entries}) if held else dict
        if field.is_repeated:
            each = self._value(field, self.items_of(field, shape))
            return (lambda items: list(map(each, items))) if each else list
        return self._value(field, shape)

    def _value(self, field: Any, shape: Shape) -> Convert | None:
        if field.message_type:
            return self.message(field.message_type, shape)
        leaf = self.leaf_of(field, shape)
        if field.enum_type:
            return _enum(field.enum_type, leaf)
        if field.type == field.TYPE_BYTES:
            return base64.b64encode
        if field.cpp_type in LONG and leaf.kind in ("str", "any"):
            return str
        return _shortest if field.type == field.TYPE_FLOAT else None

    def _one_value(self, message: Any, shape: Shape) -> Convert:
        if message.full_name not in (TIMESTAMP, DURATION):
            (field,) = message.fields
            take, inner = attrgetter(field.name), self._field(field, shape)
            return (lambda wrapper: inner(take(wrapper))) if inner else take
        if self.time_of(message, shape).kind == "timedelta" and message.full_name == DURATION:
            return _iso_duration
        return lambda value: value.ToJsonString()


def _as_json(message: Any) -> Any:
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)


def _unpacked(packed: Any) -> Any:
    _check_nesting(packed, 0)
    return _as_json(packed)


def _check_nesting(message: Any, depth: int) -> None:
    """`depth` is how many large `Any` values hold the message."""
    if message.DESCRIPTOR.full_name == PACKED:
        if len(data := message.value) > _LARGE_ANY:
            if depth == _MAX_ANY_DEPTH:
                raise ValueError("An Any is nested too deeply.")
            inner = descriptor_pool.Default().FindMessageTypeByName(message.TypeName())
            _check_nesting(GetMessageClass(inner).FromString(data), depth + 1)
        return
    for field, value in message.ListFields():
        entry = map_value(field)
        if (entry or field).message_type:
            for each in value.values() if entry else value if field.is_repeated else [value]:
                _check_nesting(each, depth)


def _lacks_zero(field: Any, leaf: Leaf) -> bool:
    """Whether the type has no value for the field's zero, which is then how `None` was written."""
    if field.enum_type:
        pairs = pair_enum(field.enum_type, leaf)
        return pairs is not None and 0 not in pairs.values()
    if field.type != field.TYPE_STRING or leaf.kind in ("str", "bytes", "any"):
        return False
    return all(value != "" for _, value in leaf.constants)


def _none_for_zero(convert: Convert | None) -> Convert:
    return lambda value: (convert(value) if convert else value) if value else None


def _enum(enum: Any, leaf: Leaf) -> Callable[[int], Any] | None:
    if leaf.kind == "int":
        return None
    values: dict[int, Any] = {value.number: value.name for value in reversed(enum.values)}
    if pairs := pair_enum(enum, leaf):
        values |= {number: value for value, number in pairs.items()}
        # A number that this descriptor does not know must not pass for some member's own.
        return lambda number: values.get(number, f"#{number}")
    if enum.full_name == "google.protobuf.NullValue":
        return lambda number: None
    return lambda number: values.get(number, str(number) if leaf.kind == "str" else number)


def _iso_duration(duration: Any) -> str:
    text = duration.ToJsonString()
    days, seconds = divmod(abs(duration.seconds), 86400)
    return f"{'-' * text.startswith('-')}P{days}DT{seconds}.{abs(duration.nanos) // 1000:06}S"


def _shortest(value: float) -> float:
    """A 32-bit float as it was typed: 0.1, not 0.10000000149011612."""
    if math.isfinite(value):
        for digits in range(6, 10):
            if _FLOAT32.unpack(_FLOAT32.pack(short := float(f"{value:.{digits}g}")))[0] == value:
                return short
    return value
