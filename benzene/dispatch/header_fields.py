"""The fields that are marked `FromHeader`: fills them in a request, and keeps them out of a body that is sent."""

import inspect
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from benzene.container.hints import class_of, name_of
from benzene.context import current_context
from benzene.errors import PayloadError, StartupError
from benzene.markers import FromHeader, field_hints, header_fields, header_of, parts_of
from benzene.results import Error, Result
from benzene.serialization import (
    Field,
    JsonSerializer,
    Leaf,
    Record,
    Serializer,
    Shape,
    TypeShape,
    fold,
    reachable,
)
from benzene.serialization.names import fields_of
from benzene.serialization.shapes import options_of


def with_header_fields(request_type: Any) -> Any:
    """The type to read a request as: `request_type`, with a validator that fills any `FromHeader` fields."""
    cls = class_of(request_type)
    _refuse_nested(request_type, cls)
    if cls:
        _refuse_lookalikes(cls)
    if not (cls and (headers := header_fields(cls))):
        return request_type
    record = TypeShape(request_type).root
    if not isinstance(record, Record) or issubclass(cls, tuple):
        raise StartupError(
            f"{name_of(request_type)} may be read from a list or text, so it cannot have a FromHeader field."
        )
    if any(map(_is_strict, reachable(record))):
        raise StartupError(
            f"{name_of(cls)} is strict, so it cannot have a FromHeader field. Read Context.headers."
        )
    fields = {headers[field.name]: field for field in record.fields if field.name in headers}
    for name, node in fields_of(record.node):
        if name in headers and isinstance(node.get("validation_alias"), list):
            raise StartupError(
                f"`{name}` of {name_of(cls)} is from a header, so it cannot have an AliasPath or AliasChoices."
            )
    for field in fields.values():
        if not any(isinstance(option, Leaf) for option in options_of(field.shape)):
            raise StartupError(
                f"`{field.name}` of {name_of(cls)} is from a header, which is one text, and so no list or "
                "object. Make it a str."
            )
    if len(fields) < len(headers):
        raise StartupError(f"Two fields of {name_of(cls)} are from one header. Keep one.")
    spellings = {fold(key) for key, field in record.exact.items() if field.name in headers}
    return Annotated[request_type, BeforeValidator(partial(_fill, fields, spellings | {*map(fold, headers)}))]


def _refuse_lookalikes(cls: type) -> None:
    """Fail start-up for a field that looks like a header or a cookie, but that the body would fill."""
    hints = field_hints(cls)
    defaults = {name: getattr(cls, name, None) for name in hints}
    if issubclass(cls, BaseModel):
        defaults = {
            name: field if _is_fastapis(field) else field.default for name, field in cls.model_fields.items()
        }
        # Pydantic's own record of an annotation has lost the class of FastAPI's marker.
        for base in reversed(cls.__mro__[: cls.__mro__.index(BaseModel)]):
            with suppress(Exception):  # Evaluating a postponed annotation can raise anything.
                hints = hints | inspect.get_annotations(base, eval_str=True)
    for name, default in defaults.items():
        marks = (default, *parts_of(hints.get(name)))
        if isinstance(default, FromHeader) or any(each is FromHeader or _is_fastapis(each) for each in marks):
            raise StartupError(
                f"The body would fill `{name}` of {name_of(cls)}. For a header, write "
                '`Annotated[str, FromHeader("name")]`. For a cookie, read HttpContext.cookies.'
            )


def _is_fastapis(mark: object) -> bool:
    return type(mark).__module__ == "fastapi.params" and type(mark).__name__ in ("Header", "Cookie")


def without_header_fields(body: bytes, cls: type, serializer: Serializer) -> bytes:
    if not (isinstance(serializer, JsonSerializer) and body.startswith(b"{")):
        return body
    import msgspec

    names = {serializer.wire_name(cls, field.name, field.alias) for field in _written_header_fields(cls)}
    members = msgspec.json.decode(body, type=dict[str, msgspec.Raw])  # Raw, so that every digit is kept.
    return msgspec.json.encode({name: value for name, value in members.items() if name not in names})


@cache
def _written_header_fields(cls: type) -> list[Field]:
    shape = TypeShape(cls, writing=True).root
    return (
        [each for each in shape.fields if each.name in header_fields(cls)]
        if isinstance(shape, Record)
        else []
    )


def _is_strict(shape: Shape) -> bool:
    """Behind a `BeforeValidator`, pydantic's strict mode refuses the JSON text of a time or a UUID."""
    if isinstance(shape, Leaf):
        return bool(shape.node.get("strict")) and shape.kind not in ("str", "int", "float", "bool")
    return isinstance(shape, Record) and bool(shape.config.get("strict"))


def _fill(fields: dict[str, Field], spellings: set[str], given: Any) -> Any:
    if not isinstance(given, dict) or (context := current_context.get()) is None:
        return given
    members = {key: value for key, value in given.items() if fold(str(key)) not in spellings}
    missing = []
    for header, field in fields.items():
        if header in context.headers:
            members[field.alias or field.name] = context.headers[header]
        elif field.required:
            missing.append(Error(f"The header {header} is required", None, "missing"))
    if missing:
        raise PayloadError(Result.validation_error(*missing))
    return members


def _refuse_nested(request_type: Any, cls: type | None) -> None:
    """Fail start-up for `FromHeader` anywhere but on the request's own fields: the body would fill it."""
    waiting = list(field_hints(cls).values()) if cls and field_hints(cls) else [request_type]
    if header_of(request_type):
        raise StartupError(f"{name_of(request_type)} is a whole request, so it cannot be FromHeader.")
    seen = set()
    for hint in waiting:  # The list grows as classes are found.
        for inner in filter(None, map(class_of, parts_of(hint))):
            if header_fields(inner):
                raise StartupError(
                    f"{name_of(inner)} has a FromHeader field, but is inside the request "
                    f"{name_of(request_type)}. Move the field to the request's own class."
                )
            if inner not in seen:
                seen.add(inner)
                waiting += field_hints(inner).values()
