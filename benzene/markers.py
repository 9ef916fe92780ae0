"""Annotations that say where a part of a request comes from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel

T = TypeVar("T")
_MEANINGS = {"TypeAliasType": "__value__", "NewType": "__supertype__"}


class _Body:
    def __repr__(self) -> str:
        return "Body"


BODY = _Body()
#: `change: Body[Change]` adds a model's fields to those that a handler takes by name.
Body: TypeAlias = Annotated[T, BODY]


@dataclass(frozen=True)
class FromHeader:
    """`etag: Annotated[str | None, FromHeader("if-match")] = None` is filled by that header, and by nothing else."""

    name: str


def header_of(hint: Any) -> str | None:
    """The header that a field or parameter of this type is marked with."""
    return next((each.name.lower() for each in parts_of(hint) if isinstance(each, FromHeader)), None)


@cache
def header_fields(cls: Any) -> dict[str, str]:
    """By a field's name, its header."""
    return {name: header for name, hint in field_hints(cls).items() if (header := header_of(hint))}


@cache
def field_hints(cls: Any) -> dict[str, Any]:
    """The annotations of a model, a dataclass, a TypedDict, a Struct or a NamedTuple. Any other class has none."""
    if issubclass(cls, BaseModel):
        cls.model_rebuild(raise_errors=False)  # A field may name a class that was defined after it.
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    is_record = hasattr(cls, "__required_keys__") or hasattr(cls, "__struct_fields__")
    if is_record or is_dataclass(cls) or issubclass(cls, tuple):
        with suppress(NameError):  # The serializer reports it.
            return get_type_hints(cls, include_extras=True)
    return {}


def parts_of(hint: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """A hint, and its arguments and notes at every depth, also behind a `type` statement or a `NewType`."""
    yield hint
    for argument in get_args(hint):
        yield from parts_of(argument, within)
    named = get_origin(hint) or hint
    if (meaning := _MEANINGS.get(type(named).__name__)) and named not in within:
        with suppress(NameError):  # The serializer reports it.
            yield from parts_of(getattr(named, meaning), (*within, named))
