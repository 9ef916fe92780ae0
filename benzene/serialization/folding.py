"""Prepares parsed JSON for the validator: odd spellings get their wire name, decimals keep their digits.

The walk takes all the values at one place in the type together, such as every line of an order, so that
its cost in Python calls follows the size of the type and not that of the payload.
"""

from collections import defaultdict
from collections.abc import Container
from itertools import chain, islice, repeat
from typing import Any

import msgspec

from benzene.serialization.core_schemas import EXACT
from benzene.serialization.numbers import for_integer, may_overflow
from benzene.serialization.refusals import bad_request, given_twice
from benzene.serialization.shapes import Choice, Entries, Field, Items, Leaf, Record, Shape, options_of
from benzene.serialization.unions import choose

_MOST_UNKNOWN = 1000
_Number = msgspec.Raw  # a number with a fraction or an exponent, as it was written
_decode = msgspec.json.Decoder(float_hook=_Number).decode
_encode = msgspec.json.Encoder().encode


def respell(shape: Shape | None, value: Any, respelled_later: Container[Shape]) -> Any:
    """Folds what a user's validator has moved or parsed. The value may be shared, so it is not changed."""

    def inner(child: Shape | None, member: Any) -> Any:
        done = type(member) not in (dict, list) or child in respelled_later
        return member if done else respell(child, member, respelled_later)

    if isinstance(shape, Choice) and type(value) in (dict, list):
        shape = choose(options_of(shape), value)
    if isinstance(shape, Items) and type(value) is list:
        return list(map(inner, chain(shape.leading, repeat(shape.rest)), value))
    if type(value) is not dict or not isinstance(shape, Record | Entries):
        return value
    if isinstance(shape, Entries):
        return {key: inner(shape.values, member) for key, member in value.items()}
    given, members = set(map(shape.exact.get, value)), {}
    for key, member in value.items():
        field = shape.exact.get(key)
        if not field and type(key) is str and len(found := shape.find(key)) == 1 and found[0] not in given:
            given.add(field := found[0])
            key = field.wire
        members[key] = inner(field.shape if field else shape.extras, member)
    return members


class Folding:
    """`trim` drops most of a flood of members that are refused anyway, so that their errors stay few."""

    def __init__(self, *, trim: bool = False) -> None:
        self._trim = trim

    def parse(self, data: bytes) -> Any:
        try:
            return _decode(data)
        except UnicodeDecodeError:
            raise bad_request("The body is not valid UTF-8.") from None
        except msgspec.DecodeError as error:
            reason = str(error).removeprefix("JSON is malformed: ").partition(" - at `")[0]
            reason = reason[:1].lower() + reason[1:]
            raise bad_request(f"The body is not valid JSON in UTF-8: {reason}.") from None

    def encode(self, shape: Shape, parsed: Any, *, is_open: bool) -> bytes:
        """The JSON for the validator. An open type may have no rule that refuses `1e999`, so it is checked here."""
        data = _encode(self._prepare(shape, [parsed])[0])
        if is_open and may_overflow(data):
            try:
                msgspec.json.decode(data)  # Decimals are quoted by now.
            except msgspec.DecodeError:
                raise bad_request("The body holds a number that is too large for a float.") from None
        return data

    def _prepare(self, shape: Shape, values: list[Any]) -> list[Any]:
        """Objects and arrays are changed in place. The answer is `values` itself unless one was replaced."""
        if isinstance(shape, Record):
            self._records(shape, [value for value in values if type(value) is dict])
        elif isinstance(shape, Leaf):
            if shape.is_integer:
                return _for_integers(values)
            if shape.keeps_digits:
                return [str(value, "ascii") if type(value) is _Number else value for value in values]
            if shape.kind == "json":  # It is written as the value itself, so that form must read too.
                return [_encode(value).decode() if type(value) in (dict, list) else value for value in values]
        elif isinstance(shape, Items):
            self._arrays(shape, [value for value in values if type(value) is list])
        elif isinstance(shape, Entries):
            self._maps(shape.values, [value for value in values if type(value) is dict])
        elif len(shape.options) == 1:
            return self._prepare(shape.options[0], values)
        else:
            return self._choices(shape, values)
        return values

    def _records(self, record: Record, objects: list[dict[str, Any]]) -> None:
        if self._trim and record.extra == "forbid":
            for members in objects:
                if len(members) > _MOST_UNKNOWN:
                    _trim(record, members)
        for field, key in _fold_names(record, objects).items():
            shape = field.shape
            # An integer is common, and seldom has anything to change.
            is_integer = type(shape) is Leaf and shape.is_integer
            if _Number in map(type, map(dict.get, objects, repeat(key))) if is_integer else _matters(shape):
                self._column(shape, [members for members in objects if key in members], key)
        if record.extras and _matters(record.extras):
            extras = [{key: each[key] for key in each if key not in record.exact} for each in objects]
            self._maps(record.extras, extras)
            for members, prepared in zip(objects, extras, strict=True):
                members.update(prepared)

    def _column(self, shape: Shape, holders: list[Any], key: str | int) -> None:
        values = [holder[key] for holder in holders]
        if values and (prepared := self._prepare(shape, values)) is not values:
            for holder, value in zip(holders, prepared, strict=True):
                holder[key] = value

    def _arrays(self, shape: Items, arrays: list[list[Any]]) -> None:
        for at, item in enumerate(shape.leading):
            self._column(item, [array for array in arrays if len(array) > at], at)
        if shape.rest and _matters(shape.rest):
            start = len(shape.leading)
            values = list(chain.from_iterable([array[start:] for array in arrays] if start else arrays))
            if values and (prepared := self._prepare(shape.rest, values)) is not values:
                source = iter(prepared)
                for array in arrays:
                    array[start:] = list(islice(source, max(0, len(array) - start)))

    def _maps(self, shape: Shape, maps: list[dict[str, Any]]) -> None:
        if _matters(shape):
            values = [value for entries in maps for value in entries.values()]
            if values and (prepared := self._prepare(shape, values)) is not values:
                source = iter(prepared)
                for entries in maps:
                    entries.update(zip(list(entries), source, strict=False))

    def _choices(self, choice: Choice, values: list[Any]) -> list[Any]:
        options = options_of(choice)
        kinds = {option.kind for option in options if isinstance(option, Leaf)}
        groups: dict[Shape | None, list[Any]] = defaultdict(list)
        for value in values:
            if type(value) in (dict, list):
                groups[choose(options, value)].append(value)
        for shape, group in groups.items():
            if shape:
                self._prepare(shape, group)
        if kinds & {"float", "any"}:
            return values
        if "decimal" in kinds:
            return [{EXACT: str(value, "ascii")} if type(value) is _Number else value for value in values]
        has_integer = any(isinstance(option, Leaf) and option.is_integer for option in options)
        return _for_integers(values) if has_integer else values


def _find(record: Record, key: str) -> Field | None:
    if len(found := record.find(key)) > 1:
        raise bad_request(f"A member could mean {' or '.join(repr(f.wire) for f in found)}.")
    return found[0] if found else None


def _fold_names(record: Record, objects: list[dict[str, Any]]) -> dict[Field, str]:
    """Gives each field that occurs one key in all the objects, and one that the validator knows."""
    keys: dict[Field, str] = {}
    renames: dict[str, str] = {}
    must_rename = False
    for key in set().union(*objects):
        if field := record.exact.get(key) or _find(record, key):
            if key != field.wire:
                renames[key] = field.wire
            if keys.setdefault(field, key) is not key or key not in record.exact:
                must_rename = True
    if not must_rename:
        return keys
    for members in objects:
        for key in [key for key in members if key in renames]:
            if (wire := renames[key]) in members:
                raise given_twice(wire)
            members[wire] = members.pop(key)
    return {field: field.wire for field in keys}


def _trim(record: Record, members: dict[str, Any]) -> None:
    for key in [key for key in members if not record.find(key)][_MOST_UNKNOWN:]:
        del members[key]


def _matters(shape: Shape) -> bool:
    return not isinstance(shape, Leaf) or shape.keeps_digits or shape.is_integer or shape.kind == "json"


def _for_integers(values: list[Any]) -> list[Any]:
    if _Number not in map(type, values):
        return values
    exact = (for_integer(str(value, "ascii")) if type(value) is _Number else None for value in values)
    return [value if number is None else number for value, number in zip(values, exact, strict=True)]
