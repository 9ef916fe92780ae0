"""What the names, repeats and blanks in a form mean. Forms write them in ways that a query does not."""

import re

from benzene.serialization import ANY, Record, Shape, options_of
from benzene.serialization.parameters import MAX_DOTS
from benzene.serialization.shapes import Choice, Entries, Items, Leaf

_SEPARATOR = re.compile(r"\]?[.\[]")
#: A blank, and what pydantic reads as false.
_UNTICKED = frozenset({"", "0", "f", "false", "n", "no", "off"})


def split_name(name: str) -> list[str]:
    """`a.b` and `a[b]` are the same. axios and jQuery write the second, and `a[]` or `a[0]` for a list."""
    return _SEPARATOR.split(name.removesuffix("]"), MAX_DOTS + 2)


def follow(shape: Shape, keys: list[str]) -> tuple[list[str], Shape] | None:
    """Where keys lead in a value, without a list's index. `None` if it is somewhere that a form cannot fill."""
    if not keys:
        return [], shape
    key, *rest = keys
    is_index = key.isdigit() and any(isinstance(each, Items) for each in options_of(shape))
    if not rest and (is_index or not key):
        return [], shape
    if (member := _member(shape, key)) and (found := follow(member, rest)) and len(found[0]) < MAX_DOTS:
        return [key, *found[0]], found[1]
    return None


def _member(shape: Shape, key: str) -> Shape | None:
    member: Shape | None = None
    for option in options_of(shape):
        if isinstance(option, Record) and (fields := option.find(key)):
            return fields[0].shape
        if isinstance(option, Entries):
            return option.values
        if isinstance(option, Record) or (isinstance(option, Leaf) and option.kind in ("any", "message")):
            member = ANY
    return member


def values_for(shape: Shape, values: list[str]) -> list[str]:
    """Of a name that is repeated for one value the last counts, but a ticked checkbox beats its hidden input."""
    if len(values) > 1 and all(isinstance(each, Leaf) and each.kind != "any" for each in options_of(shape)):
        is_checkbox = all(map(_is_boolean, options_of(shape)))
        ticked = [each for each in values if is_checkbox and each.lower() not in _UNTICKED]
        values = (ticked or values)[-1:]
    return [] if values == [""] and not _takes_blank(shape) else values


def _is_boolean(leaf: Shape) -> bool:
    """`Literal[True]` counts too: it is a box that must be ticked."""
    return isinstance(leaf, Leaf) and (
        leaf.kind == "bool" or any(value is True for _, value in leaf.constants)
    )


def _takes_blank(shape: Shape) -> bool:
    """Whether a blank input is a value of this shape. For a number or a date it is not."""
    if isinstance(shape, Choice):
        return shape.nullable or any(map(_takes_blank, shape.options))
    if isinstance(shape, Leaf):
        return shape.kind in ("str", "bytes", "any") or any(value == "" for _, value in shape.constants)
    return isinstance(shape, Items)
