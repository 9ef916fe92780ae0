"""Follows a Python value through its type, without deciding which option of a union it is."""

from collections.abc import Collection, Iterable, Iterator

from benzene.serialization.names import fold
from benzene.serialization.pydantic_internals import unparametrized
from benzene.serialization.shapes import Entries, Field, Items, Leaf, Record, Shape, TypeShape, options_of


class Place:
    """Every shape that a value may have at one position in a type. Where the type has no say, it has none."""

    def __init__(self, owner: TypeShape, shapes: Iterable[Shape], known: "_Known | None" = None) -> None:
        self._owner = owner
        self.naming = owner.naming
        self._known = {} if known is None else known
        options = list(self._opened(shapes, set()))
        self.records = [option for option in options if isinstance(option, Record)]
        self.maps = [option for option in options if isinstance(option, Entries)]
        self.leaves = [option for option in options if isinstance(option, Leaf)]
        self.kinds = {leaf.kind for leaf in self.leaves}
        self.is_declared = bool(options)
        self.takes_root_model = not owner.roots.isdisjoint(options)
        self._arrays = [option for option in options if isinstance(option, Items)]
        self._fields: dict[str | None, Place] = {}
        self._items: dict[int, Place] = {}
        fields = [field for record in self.records for field in record.fields]
        self._names = {field.name for field in fields}
        self.aliased = {fold(f.name): f for f in reversed(fields) if f.node and f.is_aliased}
        classed = [each for each in reversed(self.records) if each.has_class]
        self._classes = {cls: each for each in classed for cls in (unparametrized(each.cls), each.cls)}
        self._last = max((len(array.leading) for array in self._arrays), default=0)

    def find(self, key: str) -> Field | None:
        """The field that a member's name stands for, in any spelling."""
        for record in self.records:
            if key in record.exact:
                return record.exact[key]
        return next((found[0] for record in self.records if len(found := record.find(key)) == 1), None)

    def record_of(self, value: object) -> Record | None:
        """The record of the object's class, or of its nearest base that has one."""
        return next((self._classes[base] for base in type(value).__mro__ if base in self._classes), None)

    def fields_for(self, keys: Collection[str]) -> dict[str, Field]:
        """The fields that a dict's keys stand for. A key that is only a Python name shows that all are."""
        by_wire = {key: field for key in keys if (field := self.find(key))}
        if len(by_wire) == len(keys) or not self.aliased:
            return by_wire
        by_name = {key: field for key in keys if (field := self.aliased.get(fold(key)))}
        return by_wire | by_name if by_name.keys() - by_wire.keys() else by_wire

    def field(self, name: str | None) -> "Place":
        """The place of the field with this Python name. Any other name stands for an entry or an extra."""
        name = name if name in self._names else None
        if name not in self._fields:
            shapes = [field.shape for record in self.records for field in record.fields if field.name == name]
            extras = [record.extras for record in self.records if record.extras and name is None]
            self._fields[name] = self._of(*shapes, *extras, *(each.values for each in self.maps))
        return self._fields[name]

    def item(self, at: int) -> "Place":
        at = min(at, self._last)
        if at not in self._items:
            shapes = (each.leading[at] if at < len(each.leading) else each.rest for each in self._arrays)
            self._items[at] = self._of(*filter(None, shapes))
        return self._items[at]

    def _of(self, *shapes: Shape) -> "Place":
        if (key := frozenset(shapes)) not in self._known:
            self._known[key] = Place(self._owner, shapes, self._known)
        return self._known[key]

    def _opened(self, shapes: Iterable[Shape], seen: set[Shape]) -> Iterator[Shape]:
        for option in (option for shape in shapes for option in options_of(shape) if option not in seen):
            seen.add(option)
            if isinstance(option, Leaf) and option.kind == "root-model":
                yield from self._opened([self._owner.at[id(option.node)]], seen)
            else:
                yield option


_Known = dict[frozenset[Shape], Place]
