"""JSON to XML. The declared type gives the names of a root, of a list's items and of an enum's values."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any
from xml.sax.saxutils import escape, quoteattr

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
from benzene.serialization import (
    ANY,
    Entries,
    Field,
    Items,
    Leaf,
    Record,
    Shape,
    camel,
    options_of,
    parse_duration,
)
from benzene.serialization.names import pascal

#: Gives an element from its value, its name, and that name with any attributes.
_Write = Callable[[Any, str, str], str]

_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>'
_NAMESPACES = (
    ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:xsd="http://www.w3.org/2001/XMLSchema"'
)
# Latin, Greek, Cyrillic, kana, Han and Hangul, as far as every edition of XML allows them in a name.
_LETTERS = (
    "A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u0131\u0134-\u013e\u0141-\u0148\u014a-\u017e\u0391-\u03a1\u03a3-\u03ce"
    "\u0401-\u040c\u040e-\u044f\u0451-\u045c\u3041-\u3094\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3"
)
_IS_NAME = re.compile(f"[{_LETTERS}][{_LETTERS}0-9.-]*").fullmatch
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NEEDS_ESCAPE = re.compile("[&<>\r]").search
_TYPE_NAMES = {
    "str": "string",
    "url": "string",
    "literal": "string",
    "bytes": "base64Binary",
    "int": "int",
    "float": "double",
    "decimal": "decimal",
    "bool": "boolean",
    "uuid": "guid",
    "datetime": "dateTime",
    "date": "dateOnly",
    "time": "timeOnly",
    "timedelta": "TimeSpan",
}
#: By the `format` in a number's schema. .NET skips a list's items if they have another name.
_WIDTHS = {"int64": "long", "int16": "short", "float": "float"}
#: Base classes from these modules are shared by unrelated models, so they cannot name an item.
_LIBRARIES = ("abc", "builtins", "msgspec", "pydantic", "typing")
_REFERENCES = ("str", "url", "bytes", "any")


class _Number(str):
    """A number with the digits that it was written with."""


class XmlWriter:
    """A value that does not fit its type, such as one from a custom serializer, is written as if it had none."""

    def __init__(self, root: Shape, type_name: TypeName) -> None:
        self._root, self._type_name = root, type_name
        self._writer: Callable[[Shape], _Write] = cache(self._writer_for)
        self._name: Callable[[Shape], str] = cache(self._name_for)
        self._parse = json.JSONDecoder(parse_int=_Number, parse_float=_Number).decode

    def write(self, data: bytes) -> bytes:
        value, root = self._parse(data.decode()), self._root
        if len(options := options_of(root)) > 1 and type(value) is dict:
            root = _record_for(value, options) or root
        name = self._name(root)
        text = self._writer(root)(value, name, name)
        if isinstance(value, dict | list) or " xsi:" in text:
            text = f"<{name}{_NAMESPACES}{text[len(name) + 1 :]}"
        if found := _UNWRITABLE.search(text):
            raise ValueError(f"XML cannot hold the character U+{ord(found[0]):04X}.")
        return (_DECLARATION + text).encode()

    def _name_for(self, shape: Shape, within: tuple[Items, ...] = ()) -> str:
        only = _only(options_of(shape))
        if isinstance(only, Items):
            item, within = ANY if only.leading else only.rest or ANY, (*within, only)
            holds_itself = any(each in within for each in options_of(item))
            return ARRAY_OF + pascal(self._name_for(ANY if holds_itself else item, within))
        if (isinstance(only, Record) and only.cls) or (isinstance(only, Leaf) and only.kind == "enum"):
            return name_of(only, self._type_name)
        if isinstance(only, Leaf):
            extra = only.outer.get("metadata", {}).get("pydantic_js_extra")
            width = _WIDTHS.get(extra.get("format", "")) if isinstance(extra, dict) else None
            return width or _TYPE_NAMES.get(only.kind, "anyType")
        if only is None and (base := _shared_base(options_of(shape))):
            return self._type_name(base)
        return "Dictionary" if isinstance(only, Entries) else "anyType"

    def _writer_for(self, shape: Shape) -> _Write:
        match _only(options := options_of(shape)):
            case Record() as record:
                return self._record(record)
            case Items() as items:
                return self._items(items)
            case Entries() as entries:
                return self._entries(entries)
            case Leaf() as leaf:
                return _leaf(leaf)
        return self._union(options)

    def _record(self, record: Record) -> _Write:
        @cache
        def members() -> dict[str, tuple[_Write, str, str, bool]]:  # Later, since a type may hold itself.
            return {
                each.wire: (self._writer(each.shape), *_tags(_element_name(each, record)), _omits_null(each))
                for each in record.fields
            }

        def write(value: Any, name: str, opening: str) -> str:
            if type(value) is not dict:
                return _untyped(value, name, opening)
            known, parts = members(), []
            for key, each in value.items():
                writer, own_name, own_opening, omits_null = known.get(key) or (_untyped, *_tags(key), False)
                if each is not None or not omits_null:
                    parts.append(writer(each, own_name, own_opening))
            return _element("".join(parts), name, opening)

        return write

    def _items(self, items: Items) -> _Write:
        def write(value: Any, name: str, opening: str) -> str:
            if type(value) is not list:
                return _untyped(value, name, opening)
            parts = [
                self._writer(shape)(each, self._name(shape), self._name(shape))
                for shape, each in zip(items.leading, value, strict=False)
            ]
            writer, item = self._writer(items.rest or ANY), self._name(items.rest or ANY)
            parts += [writer(each, item, item) for each in value[len(parts) :]]
            return _element("".join(parts), name, opening)

        return write

    def _entries(self, entries: Entries) -> _Write:
        def write(value: Any, name: str, opening: str) -> str:
            if type(value) is not dict:
                return _untyped(value, name, opening)
            return _element(_members(value, self._writer(entries.values)), name, opening)

        return write

    def _union(self, options: list[Shape]) -> _Write:
        records = [each for each in options if isinstance(each, Record)]
        maps = [each for each in options if isinstance(each, Entries)]
        array = _only([each for each in options if isinstance(each, Items)])

        def write(value: Any, name: str, opening: str) -> str:
            if type(value) is list and array:
                return self._writer(array)(value, name, _typed(opening, self._name(array)))
            if type(value) is dict and maps:
                return self._writer(maps[0])(value, name, _typed(opening, UNTYPED_OBJECT))
            if type(value) is not dict or not records:
                return _untyped(value, name, opening)
            best = closest(records, value)  # JSON does not say which of two that fit alike it was.
            stated = self._name(best[0]) if len(best) == 1 and best[0].cls else UNTYPED_OBJECT
            return self._writer(best[0])(value, name, _typed(opening, stated))

        return write


def _record_for(members: dict[str, Any], options: list[Shape]) -> Record | None:
    """The one class of a union that these members fit best. If a dictionary is an option too, they must fit exactly."""
    best: Record | None = _only(closest([each for each in options if isinstance(each, Record)], members))
    if best and any(isinstance(each, Entries) for each in options):
        required = {field.wire for field in best.fields if field.required}
        return best if required <= members.keys() <= {field.wire for field in best.fields} else None
    return best


def _leaf(leaf: Leaf) -> _Write:
    if is_untyped(leaf):
        return _untyped
    spell = _enum_names(leaf) if leaf.kind == "enum" else _iso_duration if leaf.kind == "timedelta" else None

    def write(value: Any, name: str, opening: str) -> str:
        if type(value) is bool:
            return f"<{opening}>{'true' if value else 'false'}</{name}>"
        if not isinstance(value, str):
            return _untyped(value, name, opening)
        return _element(_escaped(spell(value) if spell else value), name, opening)

    return write


def _untyped(value: Any, name: str, opening: str) -> str:
    if value is None:
        return f'<{opening} xsi:nil="true" />'
    if type(value) is str:
        return _element(_escaped(value), name, opening)
    if type(value) is dict:
        return _element(
            _members(value, _untyped), name, opening if value else _typed(opening, UNTYPED_OBJECT)
        )
    if type(value) is list:
        items = "".join(_untyped(each, "anyType", "anyType") for each in value)
        return _element(items, name, _typed(opening, ARRAY_OF + "AnyType"))
    kind = "boolean" if type(value) is bool else "long" if value.lstrip("-").isdigit() else "double"
    return _element(str(value).lower(), name, _typed(opening, f"xsd:{kind}"))


def _members(value: dict[str, Any], write: _Write) -> str:
    return "".join(write(each, *_tags(key)) for key, each in value.items())


def _element(content: str, name: str, opening: str) -> str:
    return f"<{opening}>{content}</{name}>" if content else f"<{opening} />"


def _typed(opening: str, kind: str) -> str:
    return f'{opening} xsi:type="{kind}"'


def _tags(key: str) -> tuple[str, str]:
    return (key, key) if _IS_NAME(key) else (ENTRY, f"{ENTRY} {KEY}={quoteattr(key)}")


def _escaped(text: str) -> str:
    """A parser would make a bare carriage return a line feed."""
    return escape(text, {"\r": "&#xD;"}) if _NEEDS_ESCAPE(text) else text


def _element_name(field: Field, record: Record) -> str:
    if stated := stated_name(field):
        return stated
    name = pascal(camel(field.wire))
    has_twin = sum(pascal(camel(each.wire)) == name for each in record.fields) > 1
    return field.wire if has_twin or not _IS_NAME(name) else name


def _omits_null(field: Field) -> bool:
    """.NET leaves out a null text, list or object. We do too, unless a reader would then apply another default."""
    if any(isinstance(each, Leaf) and each.kind not in _REFERENCES for each in options_of(field.shape)):
        return False
    schema = field.node.get("schema", {})
    return schema.get("default", ...) is None if schema.get("type") == "default" else field.required


def _enum_names(leaf: Leaf) -> Callable[[str], str]:
    """An enum that JSON writes by number is written by name, with `SAFE_FIRST` as `SafeFirst`."""
    names = {
        value: name.title().replace("_", "") if name.isupper() else pascal(camel(name))
        for name, value in leaf.constants
        if isinstance(value, int)
    }

    def spell(text: str) -> str:
        if type(text) is not _Number or not text.lstrip("-").isdigit():
            return text
        if (number := int(text)) in names or not is_flags(leaf):
            return names.get(number, text)
        bits = [value for value in names if value.bit_count() == 1 and value & number]
        return " ".join(names[bit] for bit in bits) if sum(bits) == number else text

    return spell


def _iso_duration(text: str) -> str:
    if (length := parse_duration(text)) is None:
        return text
    sign, length = "-" if length.days < 0 else "", abs(length)
    minutes, seconds = divmod(length.seconds, 60)
    fraction = f".{length.microseconds:06}".rstrip("0.")
    counts = {"H": str(minutes // 60), "M": str(minutes % 60), "S": f"{seconds}{fraction}"}
    time = "".join(count + unit for unit, count in counts.items() if count != "0")
    days = f"{length.days}D" if length.days else ""
    return f"{sign}P{days}T{time}" if time else f"{sign}P{days or 'T0S'}"


def _shared_base(options: list[Shape]) -> type | None:
    """.NET names each item of a list after the declared class, and skips an item of another name."""
    lines = [each.cls.__mro__ if isinstance(each, Record) and each.cls else () for each in options]
    shared = (cls for line in lines[:1] for cls in line if all(cls in other for other in lines))
    return next((cls for cls in shared if cls.__module__.partition(".")[0] not in _LIBRARIES), None)


def _only(options: list[Any]) -> Any:
    return options[0] if len(options) == 1 else None
