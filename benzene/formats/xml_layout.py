"""What reading and writing XML must agree on."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from benzene.serialization import Field, Leaf, Record, Shape
from benzene.serialization.names import pascal
from benzene.serialization.pydantic_internals import notes_of

TypeName = Callable[[type], str]

#: A member whose name is not a valid XML name is `<Entry Key="...">`.
ENTRY: Final = "Entry"
KEY: Final = "Key"
#: How the name of an array's type begins.
ARRAY_OF: Final = "ArrayOf"
#: The `xsi:type` of an object that has no class, where nothing else says that it is an object.
UNTYPED_OBJECT: Final = "xsd:anyType"
#: As the argument of a generic class, a type has the name of its class in .NET.
_ARGUMENTS: Final = {
    "str": "String",
    "int": "Int32",
    "float": "Double",
    "bool": "Boolean",
    "UUID": "Guid",
    "datetime": "DateTime",
}


def spelled(name: str) -> str:
    """`Page[Line]` as `PageOfLine`, without the modules and ids that pydantic adds."""
    words = re.findall(r"\w+", re.sub(r":\d+|[\w<>]+\.", "", name).replace("[", " Of "))
    return "".join(_ARGUMENTS.get(word) or pascal(word) for word in words)


def name_of(shape: Record | Leaf, type_name: TypeName) -> str:
    """Only a pydantic model has a class for each set of arguments. Other generics have theirs in `ref`."""
    if isinstance(shape, Leaf) or "[" in shape.cls.__name__:
        return type_name(shape.cls)
    return type_name(shape.cls) + spelled("".join(shape.ref.partition("[")[1:]))


def stated_name(field: Field) -> str | None:
    """The element that a member asks for, with OpenAPI's keyword `xml`."""
    match notes_of(field.node):
        case {"xml": {"name": str(name)}}:
            return name
    return None


def is_untyped(shape: Shape) -> bool:
    return isinstance(shape, Leaf) and shape.kind in ("any", "message")


def is_flags(leaf: Leaf) -> bool:
    return leaf.kind == "enum" and issubclass(leaf.cls, enum.Flag)


def closest(records: Sequence[Record], members: Mapping[str, Any]) -> list[Record]:
    """The options of a union that these members fit best: by their tags, and then by their names."""

    def fit(record: Record) -> tuple[int, int, int]:
        given = {fields[0]: value for name, value in members.items() if (fields := record.find(name))}
        tags = (
            any(str(value).lower() == str(tag).lower() for _, tag in field.shape.constants)
            for field, value in given.items()
            if isinstance(field.shape, Leaf) and field.shape.kind == "literal"
        )
        missing = sum(field.required and field not in given for field in record.fields)
        return -sum(not matches for matches in tags), len(given), -missing

    fits = [fit(each) for each in records]
    return [record for record, each in zip(records, fits, strict=True) if each == max(fits)]
