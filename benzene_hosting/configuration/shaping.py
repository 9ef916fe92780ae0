"""Arranges entries into the shape of a settings type, ready for pydantic to validate."""

from collections import abc
from collections.abc import Iterator, Sequence
from itertools import chain
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from benzene import StartupError
from benzene.container.hints import class_of, underlying, union_members
from benzene_hosting.configuration.entries import Entry, Rank, children, flatten, fold, split
from benzene_hosting.configuration.fields import (
    DICTIONARIES,
    LISTS,
    Member,
    defaults,
    holds_settings_class,
    is_settings_class,
    members,
)
from benzene_hosting.configuration.values import read_json, read_list, read_scalar

_PAST_ANY_INDEX = 10**9


class Key(str):
    """A key of the dictionary that stands for a `BaseSettings` object until validation makes it.

    The entries rank among the class's own sources. The key carries them, since a validator may copy the dictionary.
    """

    cls: type
    entries: list[Entry]
    #: The field's value in code, under its key, if it has one.
    given: dict[str, Any]
    #: The value before any validator saw it.
    original: Any

    def __deepcopy__(self, memo: object) -> "Key":
        return self

    def entries_for(self, value: Any) -> list[Entry]:
        """A value that a validator has changed stays in the layer of the one that it replaces."""
        if value == self.original:
            return self.entries
        secret = any(entry.secret for entry in self.entries)
        return list(
            flatten(value, self.entries[-1]._replace(path=(str(self),), key=str(self), secret=secret))
        )


class Unknown(NamedTuple):
    """An entry that no field takes."""

    entry: Entry
    name: str
    #: The names of the fields, and of those among them that a source sets beside this key.
    fields: list[str]
    beside: set[str]


class Shaper:
    def __init__(self, *, marks_keys: bool = False) -> None:
        self._marks_keys = marks_keys
        self.unknown: list[Unknown] = []

    def shape(self, hint: Any, entries: Sequence[Entry], base: Any = None) -> Any:
        """`base` is the value given in code, whose other members and keys are kept."""
        _refuse_two_spellings(entries)
        hint, last = underlying(hint), entries[-1]
        lists_settings = isinstance(last.value, list) and holds_settings_class(hint)
        if last.parsed and not last.path and not _is_empty_object(last) and not lists_settings:
            return last.value  # The class's own options have decided how it is read.
        if options := union_members(hint):
            blank = last.value is None or (last.value == "" and str not in options)
            if NoneType in options and not last.path and blank:
                return None
            return self.shape(choose(options, entries, base), entries, base)
        cls = class_of(hint)
        if cls in LISTS or (hint in (Any, object) and _changes_an_item(entries, base)):
            return self._list(hint, entries, base)
        fields = members(hint)
        if fields is None and cls not in DICTIONARIES and not last.path and not _is_empty_object(last):
            return read_scalar(last.value, hint)
        entries = _expand(entries)
        if entries and not entries[-1].path:
            return entries[-1].value  # An object given in code, or text for validation to refuse.
        if fields is None:
            return self._dictionary((get_args(hint) or (Any,))[-1], entries, base)
        if cls and issubclass(cls, dict):  # A TypedDict, which refuses `isinstance`.
            return self.model(cls, entries, dict(base) if isinstance(base, abc.Mapping) else {})
        given = {m.key: getattr(base, m.name) for m in fields.values()} if isinstance(base, cls or ()) else {}
        return self.model(cls, entries, given)

    def model(self, cls: Any, entries: Sequence[Entry], given: dict[str, Any]) -> Any:
        if self._marks_keys and is_settings_class(cls):
            return dict(_marked_items(cls, entries, given))
        fields = members(cls) or {}
        open_ended = getattr(cls, "model_config", {}).get("extra") == "allow"
        return given | self.record(fields, entries, defaults(cls, fields) | given, open_ended)

    def record(
        self,
        fields: dict[str, Member],
        entries: Sequence[Entry],
        given: abc.Mapping[str, Any],
        open_ended: bool = False,
    ) -> dict[str, Any]:
        grouped: dict[Member, list[Entry]] = {}
        named = children(entries)
        sources = {name: {entry.source for entry in found} for name, found in named.items()}
        for name, member in reversed(fields.items()):  # Within a layer, the first alias wins.
            if name in named:
                grouped.setdefault(member, []).extend(named.pop(name))
        for name, found in named.items():
            if open_ended:
                written = split(found[0].key)[-1 - len(found[0].path)]
                grouped[Member(written, _as_key(written), Any)] = found
            else:
                names = [member.name for member in fields.values()]
                beside = {
                    m.name for key, m in fields.items() if sources[name].intersection(sources.get(key, ()))
                }
                self.unknown.extend(Unknown(entry, name, names, beside) for entry in found)
        return {
            member.key: self.shape(member.hint, sorted(found, key=lambda e: e.layer), given.get(member.key))
            for member, found in grouped.items()
        }

    def _dictionary(self, hint: Any, entries: Sequence[Entry], base: Any) -> dict[str, Any]:
        given = dict(base) if isinstance(base, abc.Mapping) else {}
        plain = underlying(hint) in (str, int, float, bool)
        # Variables are often upper-case, so a later layer replaces a key that differs only in case.
        spellings = {str(key).lower(): (key, -1) for key in given}
        grouped: dict[str, list[Entry]] = {}
        for entry in entries:
            key, rest = (":".join(entry.path), ()) if plain else (entry.path[0], entry.path[1:])
            earlier, layer = spellings.setdefault(key.lower(), (key, entry.layer))
            key = earlier if layer < entry.layer and key not in grouped and key not in given else key
            grouped.setdefault(key, []).append(entry._replace(path=rest))
        return given | {key: self.shape(hint, found, given.get(key)) for key, found in grouped.items()}

    def _list(self, hint: Any, entries: Sequence[Entry], base: Any) -> Any:
        """The last whole list, with the items changed that keys such as `hosts:1` have since given.

        Items that have names follow the others, in the order of their names.
        """
        arguments = [argument for argument in get_args(hint) if argument is not ...]
        item = arguments[0] if len(arguments) == 1 else Any
        whole = next((entry for entry in reversed(entries) if not entry.path), None)
        changes = children(entry for entry in entries if whole is None or entry.layer >= whole.layer)
        values = base if whole is None else read_list(whole.value)
        if not isinstance(values, list | tuple):
            if not changes:
                return values
            values = ()
        items = dict(enumerate(values))
        grouped = {index: [whole._replace(value=value)] for index, value in items.items()} if whole else {}
        for place, (name, found) in enumerate(sorted(changes.items()), _PAST_ANY_INDEX):
            grouped.setdefault(int(name) if _is_index(name) else place, []).extend(found)
        for index, found in grouped.items():
            # An object given in code has no entries for its members, so it is the base that keeps them.
            in_code = whole is None or members(type(items.get(index))) is not None
            items[index] = self.shape(item, found, items.get(index) if in_code else None)
        return [items[index] for index in sorted(items)]


def _marked_items(cls: type, entries: Sequence[Entry], given: dict[str, Any]) -> Iterator[tuple[Key, Any]]:
    """What is set for a `BaseSettings` class from outside it. A validator may have a use for an unknown key."""
    fields = members(cls) or {}
    grouped: dict[str, list[Entry]] = {name: [] for name in given}
    for entry in entries:
        written = entry.path[0].partition(":")[0]
        member = fields.get(fold(written))
        name = written if entry.parsed else member.key if member else _as_key(written)
        grouped.setdefault(name, []).append(entry)
    for name, found in grouped.items():
        member = fields.get(fold(name))
        hint = member.hint if member and not all(entry.parsed for entry in found) else Any
        inner = sorted(chain(*children(found).values()), key=lambda entry: entry.layer)
        key = Key(name)
        key.cls, key.entries, key.given = cls, found, {name: given[name]} if name in given else {}
        if found:  # Shaped twice, because a validator may change its copy in place.
            key.original = Shaper().shape(hint, inner, given.get(name))
        yield key, Shaper().shape(hint, inner, given.get(name)) if found else given[name]


def _refuse_two_spellings(entries: Sequence[Entry]) -> None:
    """Refuse a file that sets a field under two spellings. In a dictionary, they would be two keys."""
    seen: dict[tuple[int, str], Entry] = {}
    for entry in entries:
        if not entry.path and Rank.FILES <= entry.layer < Rank.DOTENV:
            first = seen.setdefault((entry.layer, fold(":".join(split(entry.key)))), entry)
            if first is not entry:
                raise StartupError(f"{entry.source} has both {first.key} and {entry.key}. Remove one.")


def _as_key(written: str) -> str:
    return written.lower() if written.isupper() else written


def _is_index(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10


def _changes_an_item(entries: Sequence[Entry], base: Any) -> bool:
    """Where no type says so: whether these are a list and keys for some of its items."""
    whole = next((entry.value for entry in reversed(entries) if not entry.path), base)
    return isinstance(whole, list) and bool(keys := children(entries)) and all(map(_is_index, keys))


def _is_empty_object(entry: Entry) -> bool:
    return isinstance(entry.value, abc.Mapping) and not entry.value


def _expand(entries: Sequence[Entry]) -> list[Entry]:
    """Open objects that were typed as JSON. Any other whole value yields to a later key below it."""
    expanded: list[Entry] = []
    for entry in entries:
        value = read_json(entry.value) if not entry.path and isinstance(entry.value, str) else entry.value
        expanded.extend(
            flatten(value, entry) if not entry.path and isinstance(value, abc.Mapping) else [entry]
        )
    last = entries[-1]
    return [entry for entry in expanded if entry.path or (entry is last and not _is_empty_object(entry))]


def choose(options: Sequence[Any], entries: Sequence[Entry], base: Any) -> Any:
    """The member of a union that the entries describe: by a tag such as `kind`, then by the keys that it takes."""
    options = [underlying(option) for option in options if option is not NoneType]
    if len(options) == 1:
        return options[0]
    given = children(_expand(entries))
    models = {option: fields for option in options if (fields := members(option))}
    if not given or not models or (all(map(_is_index, given)) and set(map(class_of, options)) & {*LISTS}):
        return next((option for option in options if given and class_of(option) in LISTS), Any)

    def fit(option: Any) -> tuple[int, int, bool]:
        fields = {name: member.hint for name, member in models[option].items() if name in given}
        tags = [name for name, hint in fields.items() if get_origin(hint) is Literal]
        agreeing = sum(
            read_scalar(given[tag][-1].value, fields[tag]) in get_args(fields[tag]) for tag in tags
        )
        return 2 * agreeing - len(tags), len(fields), type(base) is option

    return max(models, key=fit)
