"""What an object gives towards a declared type of another class.

Its own JSON comes first, so that what it excludes or masks stays so. Its attributes give the rest.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any, Final, get_args

from benzene.serialization.core_schemas import Node, child_nodes
from benzene.serialization.names import NamingPolicy, fold
from benzene.serialization.per_type import PerType
from benzene.serialization.places import Place
from benzene.serialization.pydantic_internals import FIELD_TABLE, is_pydantics, unparametrized
from benzene.serialization.shapes import Field, Leaf, Record, TypeShape, reachable
from benzene.serialization.tables import is_row
from benzene.serialization.writer import AS_THEY_ARE, NO_FORM, Writers

NO_JSON: Final = object()

_FIELD_TABLES = (FIELD_TABLE, "__dataclass_fields__", "__struct_fields__")


class OwnForms:
    def __init__(self, writers: Writers) -> None:
        self._writers = writers
        self._written = _WRITTEN[writers.naming]
        #: Whether objects of a class have nothing but their attributes to give.
        self.is_formless = PerType(self._is_formless).of

    def _is_formless(self, cls: type) -> bool:
        is_collection = issubclass(cls, Collection | Iterator) and not hasattr(cls, "_fields")
        return not (is_collection or issubclass(cls, AS_THEY_ARE) or self._writers.of_class(cls))

    def is_data(
        self, cls: type, declared: tuple[type, ...], fields: Collection[Field], *, decimals: bool
    ) -> bool:
        """Whether an object's JSON is all that it can give to a type of these classes and fields."""
        if issubclass(cls, AS_THEY_ARE):
            return True
        if not self._writers.of_class(cls):
            return False
        for shape in reachable(self._written.shape_of(cls).root):
            if isinstance(shape, Leaf) and shape.kind in (("any",) if decimals else ("any", "decimal")):
                return False
            if isinstance(shape, Record) and shape.has_class:
                own = unparametrized(shape.cls)
                if is_row(own) or any(issubclass(own, each) or issubclass(each, own) for each in declared):
                    return False
                if any(
                    self._written.is_renamed(own, field) or _is_computed(own, field.name) for field in fields
                ):
                    return False
        return not issubclass(cls, declared)

    def of(self, value: Any, place: Place) -> Any:
        """The value's JSON, with the objects in it that `place` can use as they are; or `NO_JSON`."""
        try:
            data = self._writers.by_type.of(Any).write(value)
        except ValueError as error:
            if not str(error).endswith(NO_FORM):
                raise
            return NO_JSON
        return self._with_objects(json.loads(data, parse_float=_exactly), value, place)

    def _with_objects(self, form: Any, value: Any, place: Place) -> Any:
        if place.record_of(value):
            return value
        if type(form) is list and isinstance(value, Collection) and len(value) == len(form):
            pairs = enumerate(zip(form, value, strict=True))
            return [self._with_objects(*pair, place.item(at)) for at, pair in pairs]
        if type(form) is not dict or not (place.records or place.maps):
            return form
        if not isinstance(value, Mapping):
            return self._with_attributes(form, value, place)
        if place.records or len(value) != len(form):
            return form
        members = zip(form.items(), value.values(), strict=True)
        return {key: self._with_objects(each, raw, place.field(None)) for (key, each), raw in members}

    def _with_attributes(self, form: dict[str, Any], value: Any, place: Place) -> dict[str, Any]:
        cls, given = type(value), {key: field for key in form if (field := place.find(key))}
        if not self._writers.of_class(cls):
            return form
        for key, name in self._written.plainly(cls).items():
            if key in given and type(form[key]) in (dict, list):
                form[key] = self._with_objects(form[key], getattr(value, name), place.field(given[key].name))
        taken = {field.name for field in given.values()}
        for field in (field for record in place.records for field in record.fields):
            if field.name in taken:
                continue
            if (written := self._written.wire_names(cls).get(field.name)) in form and written not in given:
                form[field.wire] = form.pop(written)
            elif _is_computed(cls, field.name) and is_attribute(value, field.name):
                form[field.wire] = getattr(value, field.name)
        return form


def is_attribute(value: Any, name: str) -> bool:
    return not callable(getattr(value, name, is_attribute))


def _is_computed(cls: type, name: str) -> bool:
    """Whether it is a property, a relationship or their like, which an object's own JSON leaves out."""
    if any(name in getattr(cls, table, ()) for table in _FIELD_TABLES):
        return False
    found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return hasattr(found, "__get__") and not callable(found)


def _exactly(text: str) -> float | Decimal:
    return number if repr(number := float(text)) == text else Decimal(text)


def _is_customised(node: Node) -> bool:
    if node["type"] in ("model", "dataclass"):  # Its serializers are its own, wherever it is written.
        return False
    if (custom := node.get("serialization")) and not is_pydantics(custom.get("function")):
        return True
    return any(map(_is_customised, child_nodes(node)))


class _Written:
    """How classes are written under one naming policy."""

    def __init__(self, naming: NamingPolicy) -> None:
        self.shape_of = PerType(
            lambda cls: TypeShape(bytes if cls is bytearray else cls, writing=True, naming=naming)
        ).of
        self.wire_names = PerType(lambda cls: {field.name: field.wire for field in self._fields_of(cls)}).of
        self.plainly = PerType(self._plainly).of

    def is_renamed(self, cls: type, field: Field) -> bool:
        """Whether the class has a field of this name, but an alias on either side keeps the two apart."""
        return fold(self.wire_names(cls).get(field.name, field.wire)) != fold(field.wire)

    def _fields_of(self, cls: type) -> list[Field]:
        return root.fields if isinstance(root := self.shape_of(cls).root, Record) else []

    def _plainly(self, cls: type) -> dict[str, str]:
        """By their wire names, the fields that the class writes with no serializer of its own."""
        fields = self._fields_of(cls)
        return {f.wire: f.name for f in fields if "schema" in f.node and not _is_customised(f.node["schema"])}


_WRITTEN = {naming: _Written(naming) for naming in get_args(NamingPolicy)}
