"""Which option of a union a JSON value is meant as. It must be known before the value's names are folded."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec

from benzene.serialization.pydantic_internals import compile_validator
from benzene.serialization.shapes import Choice, Entries, Items, Leaf, Record, Shape, options_of

# The order of pydantic's own choice: no wrong tag, no fault, the most members, the fewest conversions.
_WRONG_TAG, _FAULT, _MEMBER, _CONVERTED = -(2**96), -(2**64), 2**32, -1
_NATIVE = {"str": str, "int": int, "float": float, "bool": bool, "decimal": float}
_CHECKED = {*_NATIVE, "none", "date", "datetime", "time", "uuid"}


def choose(options: list[Shape], value: Any) -> Shape | None:
    """The option for an object or an array."""
    kinds = (Record, Entries) if type(value) is dict else Items
    rivals = [o for o in options if isinstance(o, kinds) or (isinstance(o, Leaf) and o.kind == "any")]
    if len(rivals) < 2:
        return rivals[0] if rivals else None
    return max(rivals, key=lambda option: _fit(option, value))


def picker(choices: Iterable[tuple[str, Shape]]) -> Callable[[Any], str]:
    """A discriminator, which gives the label of the option that fits best."""
    options = [(label, option) for label, shape in choices for option in options_of(shape)]
    return lambda value: max(options, key=lambda each: _fit(each[1], value))[0]


def unless_taken(earlier: Iterable[Leaf], value: Any) -> Any:
    """A validator for an option that gives way to these earlier ones."""
    if type(value) is str and any(_fit_leaf(leaf, value) > _FAULT for leaf in earlier):
        raise ValueError("Input should be base64 that is no other option's text")
    return value


def _fit(shape: Shape, value: Any) -> int:
    if isinstance(shape, Leaf):
        return _fit_leaf(shape, float(bytes(value)) if type(value) is msgspec.Raw else value)
    if isinstance(shape, Choice):
        # A recursive union is chosen when its turn comes. Looking into it now would multiply the work.
        if shape.recursive or (value is None and shape.nullable):
            return 0
        return max(_fit(option, value) for option in shape.options)
    if isinstance(shape, Record):
        if type(value) is dict:
            return _fit_record(shape, value)
        bases = type(value).__mro__  # It is built already, and the nearest class loses the fewest members.
        return _CONVERTED * bases.index(shape.cls) if shape.cls in bases else _WRONG_TAG
    if isinstance(shape, Entries):
        return sum(_fit(shape.values, each) for each in value.values()) if type(value) is dict else _WRONG_TAG
    if not isinstance(value, list | tuple):
        return _WRONG_TAG
    score, rest = sum(map(_fit, shape.leading, value)), value[len(shape.leading) :]
    return score + (sum(_fit(shape.rest, each) for each in rest) if shape.rest else _FAULT * len(rest))


def _fit_record(record: Record, members: dict[Any, Any]) -> int:
    given = {field: v for key, v in members.items() if type(key) is str for field in record.find(key)}
    score = _FAULT if record.extra == "forbid" and len(given) < len(members) else 0
    for field in record.fields:
        if field in given:
            fit = _fit(field.shape, given[field])
            if fit < 0 and isinstance(field.shape, Leaf) and field.shape.kind == "literal":
                return _WRONG_TAG
            score += _MEMBER + max(fit, _FAULT)
        elif field.required:
            score += _FAULT
    return score


def _fit_leaf(leaf: Leaf, value: Any) -> int:
    if leaf.kind == "literal":
        known = (value == each or value == getattr(each, "value", each) for each in leaf.node["expected"])
        return 0 if any(known) else _FAULT
    if leaf.kind == "any":
        return 0
    if (accepts := _check(leaf)) and not accepts(value, strict=False):
        return _FAULT
    return 0 if type(value) is _NATIVE.get(leaf.kind) else _CONVERTED


@lru_cache(maxsize=4096)
def _check(leaf: Leaf) -> Callable[..., bool] | None:
    """pydantic's test of a plain value, with its rules. The user's own validators are not run."""
    plain = leaf.kind in _CHECKED and leaf.outer["type"] in (leaf.kind, "function-after")
    return compile_validator(leaf.node).isinstance_python if plain else None
