"""Runs a user's wrap serializer with the names that it was written for, and writes its result in wire names.

A function that removes `apiKey` finds nothing among a class's own names, and one that removes `api_key` finds
nothing among wire names. Neither fails, and the member would be sent. So the function is run with both. If the
results differ, a control run with names that it cannot know shows which of the two it reacts to.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, ValuesView
from functools import lru_cache, partial, wraps
from itertools import count
from os.path import commonprefix
from typing import Any

from benzene.serialization.core_schemas import Node
from benzene.serialization.marks import MARK, NAME, in_handler, marked_name
from benzene.serialization.names import dumped_names
from benzene.serialization.places import Place

_WORD = re.compile(r"[^\s,:()\[\]{}]+")
_Spell = Callable[[str, str], str]


def in_own_names(custom: Node, given: Place, returned: Place) -> Callable[..., Any]:
    """The function for a wrap serializer of a value at `given`, with the return type at `returned`."""
    function, at = custom["function"], 2 if custom.get("is_field_serializer") else 1
    title = getattr(function, "__qualname__", type(function).__name__)

    @wraps(function)
    def serialize(*arguments: Any) -> Any:
        def run(handler: Any) -> Any:
            return _for_the_wire(function(*arguments[:at], handler, *arguments[at + 1 :]), given, returned)

        return _Trial(run, arguments[at]).result(title)

    return serialize


def _for_the_wire(value: Any, given: Place, returned: Place) -> Any:
    if isinstance(value, _Text):
        return value.marked
    if isinstance(value, Mapping):
        return _members(value, given, returned)
    is_builtin = type(value) in (list, tuple, set, frozenset)
    if not (is_builtin or isinstance(value, Iterator | ValuesView)):
        return value
    items = [_for_the_wire(each, given.item(at), returned.item(at)) for at, each in enumerate(value)]
    return type(value)(items) if is_builtin else items


def _members(value: Mapping[Any, Any], given: Place, returned: Place) -> dict[Any, Any]:
    """Of two spellings of a member the later one wins, which is the one that the function added."""
    # Where a union also takes a dict, an object with none of the handler's names is one.
    is_data = given.maps and not any(isinstance(key, _Text) for key in value)
    fields = {} if is_data else _fields(given)
    members = {}
    for key, member in value.items():
        name, written = fields.get(key, (None, key))
        if isinstance(key, _Text) and (written := key.marked) is None:
            continue
        # A TypedDict that is declared as the result names its own members.
        written = key if returned.records else written
        members[written] = _for_the_wire(member, given.field(name), returned.field(key))
    return members


@lru_cache(maxsize=4096)
def _fields(place: Place) -> dict[str, tuple[str, str]]:
    """The Python name and the marked name for each spelling that the function may write itself."""
    fields = [
        (name, wire, (name, marked_name(own, wire)))
        for record in reversed(place.records)
        for name, (own, wire) in dumped_names(record.node, record.config, place.naming).items()
    ]
    return {wire: found for _, wire, found in fields} | {name: found for name, _, found in fields}


class _Text(str):
    """A name or a decimal as the function sees it. Wherever the function puts it, it is written as `marked`."""

    marked: str | None  # `None` for a name that is only lent to the function


class _Trial:
    """One call of a wrap serializer. `function` takes a handler, and gives its result in marked names."""

    def __init__(self, function: Callable[[Any], Any], handler: Callable[..., Any]) -> None:
        self._function = function
        self._handler = handler
        self._handled: dict[int, Any] = {}  # by call, so that serializers further in do not run again
        self._names: set[str] = set()  # both spellings of each member that has two
        self._lent: set[str] = set()

    def result(self, title: str) -> Any:
        by_own = self._run(lambda own, wire: own)
        if not self._names:
            return by_own
        by_wire = self._try(lambda own, wire: wire, otherwise=by_own)
        if (own_text := repr(by_own)) == (wire_text := repr(by_wire)):
            return by_own
        control_text = repr(self._try(_unknown, otherwise=[by_own, by_wire]))
        if control_text in (own_text, wire_text):
            return by_wire if control_text == own_text else by_own
        own, wire, control = (Counter(_WORD.findall(text)) for text in (own_text, wire_text, control_text))
        if not _reacts(wire, own, control):
            return by_own
        if not _reacts(own, wire, control):
            return by_wire
        raise ValueError(
            f"The wrap serializer {title} picks members both by their own names and by their wire names. "
            "Use only the names that model_dump gives."
        )

    def _try(self, spell: _Spell, otherwise: Any) -> Any:
        try:
            return self._run(spell)
        except Exception:  # It cannot work with these names, so it was not written for them.
            return otherwise

    def _run(self, spell: _Spell) -> Any:
        """A name that the function insists on is lent to it, so that it gets as far as its filters."""
        while True:
            try:
                return self._function(partial(self._handle, spell, count()))
            except KeyError as error:
                if not (missed := {name for name in self._names - self._lent if (name,) == error.args}):
                    raise
                self._lent |= missed

    def _handle(self, spell: _Spell, calls: "count[int]", /, *arguments: Any, **options: Any) -> Any:
        if (call := next(calls)) not in self._handled:
            token = in_handler.set(True)
            try:
                self._handled[call] = self._handler(*arguments, **options)
            finally:
                in_handler.reset(token)
        return self._shown(self._handled[call], spell, self._lent)

    def _shown(self, value: Any, spell: _Spell, lent: set[str]) -> Any:
        if type(value) is str and value.startswith(NAME):
            self._names.update(names := value.split(NAME)[1:])
            return _text(spell(*names), value)
        if type(value) is str and value.startswith(MARK):
            return _text(value.split(MARK)[1], value)
        if type(value) is not dict:
            return [self._shown(each, spell, lent) for each in value] if type(value) is list else value
        members, loans = {}, {}
        for key, member in value.items():
            asked = lent.intersection(key.split(NAME)[1:]) if lent else lent
            # Lent at every level of a tree, a name would double the function's work at each.
            shown = members[self._shown(key, spell, lent)] = self._shown(member, spell, lent - asked)
            loans.update({_text(name, None): shown for name in asked})
        return members | {name: shown for name, shown in loans.items() if name not in members}


def _unknown(own: str, wire: str) -> str:
    """A name that keeps what the two have in common, so that a test such as `startswith` treats it alike."""
    return f"{commonprefix([own, wire])}{abs(hash(own))}"  # noqa: RUF071


def _reacts(tried: Counter[str], other: Counter[str], control: Counter[str]) -> bool:
    """Whether one spelling alone makes the function hold something back, or let more through."""
    return bool((other & control) - tried) or tried.total() > other.total() == control.total()


def _text(shown: str, marked: str | None) -> _Text:
    text = _Text(shown)
    text.marked = marked
    return text
