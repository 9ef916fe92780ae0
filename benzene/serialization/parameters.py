"""Merges the text of an HTTP route and query into a request."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from benzene.serialization.names import fold
from benzene.serialization.reader import Reader
from benzene.serialization.refusals import bad_request
from benzene.serialization.shapes import ANY, Choice, Entries, Items, Leaf, Record, Shape, options_of

#: `pagination.pageNumber` names a field of a nested object, down to this many levels.
MAX_DOTS = 3

_Convert = Callable[[Sequence[str]], Any]
_INTEGER = re.compile(r"[+-]?[0-9]{1,4000}")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


class Binder:
    """Text becomes the JSON value that its field would have been sent as, so strict models take it too."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        members = self._members = _Members(reader.root, {})
        self._whole = None if members.is_object else _converter(reader.root)
        self._is_single = is_single_value(reader.root)

    def bind(self, data: bytes, route: Mapping[str, str], query: Mapping[str, Sequence[str]]) -> Any:
        reader, members = self._reader, self._members
        if self._whole:
            return self._bare(self._whole, data, route, query)
        strong = members.from_route(route)
        weak = members.from_query(query) if query else {}
        if not (strong or weak):
            return reader.read(data)
        if not data:
            return reader.validate(to_json(members.merged(weak, strong) if weak else strong))
        body = reader.parse(data)
        if body is not None and type(body) is not dict:
            return reader.finish(body)
        return reader.finish(members.merged(members.merged(weak, body or {}), strong))

    def _bare(
        self, convert: _Convert, data: bytes, route: Mapping[str, str], query: Mapping[str, Sequence[str]]
    ) -> Any:
        """A bare value or list, which one parameter can stand for. A route's parameter is never a list."""
        reader = self._reader
        if not (route and self._is_single):
            only = None if data or len(query) != 1 else next(iter(query.values()))
            return reader.validate(to_json(convert(only))) if only else reader.read(data)
        if len(route) > 1:
            return reader.read(data)
        ((name, text),) = route.items()
        value = reader.validate(to_json(convert((text,))))
        # The handler could mean the route's value or the body's, so a disagreement is refused.
        if data and reader.read(data) != value:
            raise bad_request(f"The request is the route's {name!r}, and the body gives another value.")
        return value


def is_single_value(shape: Shape) -> bool:
    """Whether a request of this shape is filled from a route's only parameter."""
    return not is_object(shape) and any(isinstance(option, Leaf) for option in options_of(shape))


def is_object(shape: Shape) -> bool:
    """Whether parameters fill its members by name."""
    return _Members(shape, {}).is_object


class _Target(NamedTuple):
    wire: str
    convert: _Convert
    shape: Shape = ANY


class _Members:
    """Where parameters go in one object."""

    def __init__(self, shape: Shape, known: dict[Shape, "_Members"]) -> None:
        self._known = known
        options = options_of(shape)
        records = [option for option in options if isinstance(option, Record)]
        self._exact: dict[str, _Target] = {}
        self._folded: dict[str, _Target] = {}
        for record in reversed(records):
            targets = {each: _Target(each.wire, _converter(each.shape), each.shape) for each in record.fields}
            self._exact.update((key, targets[field]) for key, field in record.exact.items())
            self._folded.update((key, targets[f[0]]) for key, f in record.folded.items() if len(f) == 1)
        maps = [option.values for option in options if isinstance(option, Entries)]
        takes_any = any(isinstance(option, Leaf) and option.kind in ("any", "message") for option in options)
        self._other = _converter(maps[0] if maps else ANY)
        self._keeps_other = bool(maps) or takes_any or any(record.extra == "allow" for record in records)
        self._refuses_other = any(record.extra == "forbid" for record in records)
        self.is_object = bool(records) or self._keeps_other

    def from_route(self, route: Mapping[str, str]) -> dict[str, Any]:
        found = {}
        for name, text in route.items():
            if target := self._find(name):
                found[target.wire] = target.convert((text,))
            elif self._keeps_other:
                found[name] = self._other((text,))
        return found

    def from_query(self, query: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        texts: dict[_Target, list[str]] = {}
        nested: dict[_Target, dict[str, list[str]]] = {}
        for name, values in query.items():
            if not values:
                continue
            if target := self._find(name):
                texts.setdefault(target, []).extend(values)
            elif 0 < name.count(".") <= MAX_DOTS and (target := self._find(name.partition(".")[0])):
                nested.setdefault(target, {}).setdefault(name.partition(".")[2], []).extend(values)
            elif self._keeps_other or self._refuses_other:
                texts[_Target(name, self._other)] = list(values)
        found = {target.wire: target.convert(values) for target, values in texts.items()}
        for target, inner in nested.items():
            if target.shape not in self._known:
                self._known[target.shape] = _Members(target.shape, self._known)
            if members := self._known[target.shape].from_query(inner):
                found.setdefault(target.wire, members)
        return found

    def merged(self, weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
        if not (weaker and stronger):
            return weaker or stronger
        taken = set(map(self._identity, stronger))
        return {key: value for key, value in weaker.items() if self._identity(key) not in taken} | stronger

    def _find(self, name: str) -> _Target | None:
        return self._exact.get(name) or self._folded.get(fold(name))

    def _identity(self, key: str) -> str:
        return target.wire if (target := self._find(key)) else "\0" + fold(key)


def _converter(shape: Shape) -> _Convert:
    options = options_of(shape)
    arrays = [option for option in options if isinstance(option, Items)]
    one = scalar_reader(shape)
    if not arrays:
        # Several values for one field are passed on as a list, which the validator then refuses.
        return lambda texts: one(texts[0]) if len(texts) == 1 else list(texts)
    leading = [scalar_reader(item) for item in arrays[0].leading]
    rest = scalar_reader(arrays[0].rest or ANY)

    def convert(texts: Sequence[str]) -> Any:
        if len(texts) == 1 and len(arrays) < len(options):
            return one(texts[0])
        return [(leading[at] if at < len(leading) else rest)(text) for at, text in enumerate(texts)]

    return convert


def scalar_reader(shape: Shape) -> Callable[[str], Any]:
    """Gives the JSON value that a text stands for."""
    leaves = [option for option in options_of(shape) if isinstance(option, Leaf)]
    kinds = {leaf.kind for leaf in leaves}
    if kinds & {"str", "any"}:
        return str
    constants = {
        (str(value).lower() if isinstance(value, bool) else str(value)): value
        for leaf in leaves
        for _, value in leaf.constants
        if isinstance(value, str | int | float)
    }
    if isinstance(shape, Choice) and shape.nullable:
        constants.setdefault("", None)  # type: ignore[arg-type]

    def convert(text: str) -> Any:
        if text in constants:
            return constants[text]
        if "int" in kinds and _INTEGER.fullmatch(text):
            return int(text)
        if "bool" in kinds and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if "float" in kinds:
            try:
                return number if math.isfinite(number := float(text)) else text
            except ValueError:
                pass
        return text

    return convert
