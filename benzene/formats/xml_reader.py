"""XML to JSON. An element is only text, so the declared type says what value it stands for."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec

from benzene.formats.xml_layout import (
    ARRAY_OF,
    ENTRY,
    KEY,
    UNTYPED_OBJECT,
    TypeName,
    closest,
    is_flags,
    is_untyped,
    name_of,
    stated_name,
)
from benzene.serialization import ANY, Choice, Entries, Items, Leaf, Limits, Record, Shape, options_of
from benzene.serialization.limits import counted
from benzene.serialization.parameters import scalar_reader
from benzene.serialization.refusals import bad_request

_Read = Callable[[Element], Any]
#: How many bytes are parsed between depth checks.
_CHUNK = 256 * 1024
_SPACE = " \t\r\n"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NUMBER_TYPES = frozenset({"int", "long", "short", "integer", "decimal", "double", "float"})


class XmlReader:
    """What does not fit the type is passed on as it is, so that the refusal is the one that JSON would get."""

    def __init__(self, root: Shape, limits: Limits, type_name: TypeName) -> None:
        self._root, self._limits, self._type_name = root, limits, type_name
        self._reader: Callable[[Shape], _Read] = cache(self._reader_for)

    def read(self, data: bytes) -> bytes:
        root = _parse(data, self._limits.max_depth)
        token = self._limits.start_counting(data)  # The JSON may be far longer, and so seem less dense.
        try:
            return msgspec.json.encode(self._reader(self._root)(root))
        finally:
            token.var.reset(token)

    def _reader_for(self, shape: Shape) -> _Read:
        options = options_of(shape)
        if len(options) > 1:
            read = self._union(shape, options)
        elif isinstance(only := options[0], Record):
            read = self._record(only)
        elif isinstance(only, Items):
            read = self._items(only)
        elif isinstance(only, Entries):
            read = self._entries(only)
        else:
            read = _untyped if is_untyped(only) else _leaf(shape)
        return lambda element: None if element.keys() and _is_nil(element) else read(element)

    def _record(self, record: Record) -> _Read:
        # .NET leaves out a member that is null.
        nulls = {f.wire: None for f in record.fields if f.required and _is_nullable(f.shape)}

        renamed = {name: [f] for f in record.fields if (name := stated_name(f))}

        @cache
        def usual() -> dict[str, tuple[str, _Read]]:  # Later, since a type may hold itself.
            return {name: member(name) for name in record.exact if name != ENTRY and ":" not in name}

        def member(name: str) -> tuple[str, _Read]:
            if len(fields := renamed.get(name) or record.find(name)) != 1:
                return name, self._reader(record.extras or ANY)
            return fields[0].wire, self._reader(fields[0].shape)

        def read(element: Element) -> Any:
            if _is_text(element):
                return element.text
            known, members = usual(), counted({})
            for child in _members(element):
                wire, read_member = known.get(child.tag) or member(_name_of(child))
                if wire in members and (record.extra == "allow" or record.find(wire)):
                    raise bad_request(
                        f"The member {wire!r} is given twice. Put a list's items in one element."
                    )
                members[wire] = read_member(child)
            return nulls | members if nulls else members

        return read

    def _items(self, items: Items) -> _Read:
        def read(element: Element) -> Any:
            if _is_text(element):
                return element.text
            leading = [self._reader(s)(child) for s, child in zip(items.leading, element, strict=False)]
            return leading + list(map(self._reader(items.rest or ANY), element[len(leading) :]))

        return read

    def _entries(self, entries: Entries) -> _Read:
        def read(element: Element) -> Any:
            if _is_text(element):
                return element.text
            if is_untyped(entries.values):
                return _untyped_members(element)
            children, read_value = _members(element), self._reader(entries.values)
            members = {_name_of(child): read_value(child) for child in children}
            if len(members) < len(children):
                raise bad_request("A key of a dictionary is given twice.")
            return members

        return read

    def _union(self, shape: Shape, options: list[Shape]) -> _Read:
        records = [each for each in options if isinstance(each, Record)]
        by_name = {name_of(each, self._type_name): each for each in records if each.cls}
        # .NET gives a derived class's name in `xsi:type`, and writes no discriminator.
        tags = {name: _tags_of(record) for name, record in by_name.items()}
        arrays = [each for each in options if isinstance(each, Items)]
        objects = [each for each in options if isinstance(each, Record | Entries)]
        leaf, has_leaf = _leaf(shape), len(arrays) + len(objects) < len(options)

        def option_for(element: Element) -> Shape | None:
            stated = _xsi(element, "type")
            if named := by_name.get(_local(stated)) or by_name.get(_local(element.tag)):
                return named
            if arrays and stated.startswith(ARRAY_OF):
                return arrays[0]
            members = {_name_of(child): child.text for child in _members(element)}
            if _is_text(element) or (has_leaf and not members and stated != UNTYPED_OBJECT):
                return None
            if records and any(map((best := closest(records, members)[0]).find, members)):
                return best
            maps = [each for each in objects if isinstance(each, Entries)]
            likely: list[Shape] = [*(() if stated else arrays), *maps, *objects]
            return likely[0] if likely else None

        def read(element: Element) -> Any:
            if option := option_for(element):
                value = self._reader(option)(element)
                tag = tags.get(_local(_xsi(element, "type")))
                return tag | value if tag and isinstance(value, dict) else value
            return _untyped(element) if _xsi(element, "type") else leaf(element)

        return read


def _tags_of(record: Record) -> dict[str, Any]:
    """The members that can have only one value."""
    literals = {
        f.wire: f.shape for f in record.fields if isinstance(f.shape, Leaf) and f.shape.kind == "literal"
    }
    return {wire: leaf.constants[0][1] for wire, leaf in literals.items() if len(leaf.constants) == 1}


def _parse(data: bytes, max_depth: int) -> Element:
    # Namespaces are not expanded, since a long one would be copied into every name.
    parser, builder = expat.ParserCreate("utf-8"), TreeBuilder()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    document = builder.start("", {})
    try:
        for start in range(0, len(data), _CHUNK):
            if start:  # Elements that are still open cost the parser far more than their size.
                _check_depth(document, max_depth, slice(-1, None))
            parser.Parse(data[start : start + _CHUNK])
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise bad_request(f"The body is not well-formed XML in UTF-8: {error}.") from None
    if data.count(b"/") > max_depth:
        _check_depth(document, max_depth, slice(None))
    return document[0]


def _check_depth(document: Element, depth: int, children: slice) -> None:
    level = [document]
    for _ in range(depth + 2):  # Unlike in JSON, a single value is a level.
        if not (level := [child for element in level for child in element[children]]):
            return
    raise bad_request(f"The body is nested more than {depth} levels deep.")


def _refuse_doctype(*_: object) -> NoReturn:
    raise bad_request("The body has a document type declaration, which is not accepted.")


def _leaf(shape: Shape) -> _Read:
    leaves = [each for each in options_of(shape) if isinstance(each, Leaf)]
    kinds = {each.kind for each in leaves}
    keeps_space = any(map(_keeps_space, leaves))
    has_flags = any(map(is_flags, leaves)) and not kinds & {"str", "any"}
    is_base64, convert = kinds == {"bytes"}, scalar_reader(shape)

    def read(element: Element) -> Any:
        if len(element):
            return _untyped(element)
        text = element.text or ""
        if is_base64:  # It may be broken into lines. An empty element is zero bytes, not null.
            return "".join(text.split())
        if has_flags:  # .NET puts spaces between the names in XML, and commas in JSON.
            return convert(", ".join(text.replace(",", " ").split()) or "0")
        return convert(text if keeps_space else text.strip(_SPACE))

    return read


def _keeps_space(leaf: Leaf) -> bool:
    """Whether white space around the text can be part of the value."""
    padded = (isinstance(value, str) and value != value.strip(_SPACE) for _, value in leaf.constants)
    return leaf.kind in ("str", "any", "literal") or any(padded)


def _untyped(element: Element) -> Any:
    stated, text = _xsi(element, "type") if element.keys() else "", element.text or ""
    if element.keys() and _is_nil(element):
        return None
    if not _is_text(element):
        if stated.startswith(ARRAY_OF):
            return list(map(_untyped, element))
        return _untyped_members(element) if len(_members(element)) or stated == UNTYPED_OBJECT else text
    if _local(stated) == "boolean":
        return _BOOLEANS.get(text.strip(_SPACE), text)
    if _local(stated) in _NUMBER_TYPES and _NUMBER.fullmatch(number := text.strip(_SPACE)):
        return msgspec.Raw(number)
    return text


def _untyped_members(element: Element) -> dict[str, Any]:
    """A name that comes again makes a list."""
    found: dict[str, list[Any]] = {}
    for child in _members(element):
        found.setdefault(_name_of(child), []).append(_untyped(child))
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _members(element: Element) -> Element | list[Element]:
    """Its children, after those of its attributes that are data."""
    if not element.keys():
        return element
    members = []
    for name, text in element.items():
        if ":" not in name and name != "xmlns" and (element.tag, name) != (ENTRY, KEY):
            members.append(member := Element(name))
            member.text = text
    return [*members, *element]


def _is_text(element: Element) -> bool:
    """Whether it holds text other than white space. Text beside elements has no place in a value."""
    has_text = bool(element.text and element.text.strip(_SPACE))
    if len(element) and (has_text or "".join([child.tail or "" for child in element]).strip(_SPACE)):
        raise bad_request("An element holds both text and other elements.")
    return has_text


def _is_nullable(shape: Shape) -> bool:
    return isinstance(shape, Choice) and shape.nullable


def _is_nil(element: Element) -> bool:
    return _xsi(element, "nil") in ("true", "1")


def _xsi(element: Element, name: str) -> str:
    return next(
        (text for key, text in element.items() if key.endswith(f":{name}") and key[:6] != "xmlns:"), ""
    )


def _name_of(element: Element) -> str:
    return element.get(KEY, ENTRY) if element.tag == ENTRY else _local(element.tag)


def _local(name: str) -> str:
    return name.rpartition(":")[2]
