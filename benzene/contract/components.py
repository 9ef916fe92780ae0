"""Names for the object and enum types that schemas refer to (contract-document §4.1)."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from benzene.contract.hashes import Json, normalize, references, target
from benzene.errors import Problems, StartupError
from benzene.serialization import Leaf, NamingPolicy, Record, TypeShape
from benzene.serialization.core_schemas import type_name

PREFIX = "#/components/schemas/"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9._-]")
_TOKENS = re.compile(r"[\[\]]|(?:[^\[\],|: ]*\.)?(\w+)(?::(\d+))?|:\d+")


@dataclass
class _Component:
    name: str
    label: str
    index: str
    schema: Json = field(default_factory=dict)
    references: list[Json] = field(default_factory=list)


class Components:
    """Gathers the named types. References stay provisional until `finish` has settled the names."""

    def __init__(
        self, declared_names: Mapping[Any, str], prefix: str = PREFIX, naming: NamingPolicy = "camel"
    ) -> None:
        self._prefix = prefix
        self._by_identity: dict[str, _Component] = {}
        self._declared = dict(_declared_names(declared_names, naming))
        self._by_class_id = {str(id(cls)): name for cls, name in declared_names.items()}

    def reference(self, shape: Record | Leaf, derive: Callable[[], Json]) -> Json:
        return self.named(_identity(shape), type_name(shape.cls), derive)

    def named(self, identity: str, label: str, derive: Callable[[], Json]) -> Json:
        """A reference to a component, which is derived the first time. Errors call it `label`."""
        if not (component := self._by_identity.get(identity)):
            name = self._declared.get(identity) or self._name(identity)
            component = self._by_identity[identity] = _Component(name, label, str(len(self._by_identity)))
            component.schema = derive()
        component.references.append(reference := {"$ref": component.index})
        return reference

    def finish(self, users: Mapping[str, list[Json]] | None = None) -> dict[str, Json]:
        """Given the schemas of each topic, a clash raises. Otherwise the later type's name gets a number."""
        schemas = {component.index: component.schema for component in self._by_identity.values()}
        rivals: dict[str, list[_Component]] = defaultdict(list)
        for component in sorted(self._by_identity.values(), key=lambda each: (each.name, each.label)):
            rivals[component.name].append(component)
        problems = Problems()
        for name, (first, *others) in rivals.items():
            for number, other in enumerate(others, 2):
                if normalize({"$ref": first.index}, schemas) == normalize({"$ref": other.index}, schemas):
                    continue
                other.name = f"{name}-{number}"
                if users is not None:
                    one, two = (f"{c.label} (in {_users_of(c, users, schemas)})" for c in (first, other))
                    problems.append(
                        f"Two different types are both called {name!r} in the contract: {one} and {two}. "
                        'Give one another name with app.name_schema(type, "Name").'
                    )
        problems.check()
        named: dict[str, Json] = {}
        for component in (each for group in rivals.values() for each in group):
            named.setdefault(component.name, component.schema)
            for reference in component.references:
                reference["$ref"] = self._prefix + component.name
        return named

    def conflated(self) -> list[str]:
        """After `finish`: the names that stand for several types, which differ in what no hash covers."""
        first: dict[str, Json] = {}
        found = (
            each.name
            for each in self._by_identity.values()
            if first.setdefault(each.name, schema := each.schema | {"description": ""}) != schema
        )
        return sorted(set(found))

    def _name(self, identity: str) -> str:
        """From pydantic's reference, such as `app.Page:1[app.Order:2]`, which gives `OrderPage`."""
        levels: list[list[str]] = [[]]
        for token in _TOKENS.finditer(identity):
            if token[0] == "[":
                levels.append([])
            elif token[0] == "]":
                arguments = "".join(levels.pop())
                levels[-1][-1] = arguments + levels[-1][-1]
            elif word := token[1]:
                own = self._by_class_id.get(token[2]) if len(levels) > 1 else None
                levels[-1].append(own or (word[0].upper() + word[1:] if len(levels) > 1 else word))
        return _NOT_IN_NAMES.sub("", "".join(levels[0])) or "Type"


def merge(into: dict[str, Json], schemas: dict[str, Json], users: Any, suffix: str) -> None:
    """Add `schemas`. One whose name is taken by a different schema gets the suffix, also in `users`."""
    needs = {name: {target(each) for each in references(schema)} for name, schema in schemas.items()}
    shared = schemas.keys() & into.keys()
    renamed = {name for name in shared if schemas[name] != into[name]}
    while more := {name for name in shared - renamed if needs[name] & renamed}:
        renamed |= more
    for reference in references([schemas, users]):
        if target(reference) in renamed:
            reference["$ref"] += suffix
    into.update((name + suffix * (name in renamed), schema) for name, schema in schemas.items())


def _identity(shape: Record | Leaf) -> str:
    if isinstance(shape, Record) and shape.ref:
        return shape.ref
    if isinstance(shape, Leaf) and shape.kind == "message":
        return str(shape.cls.DESCRIPTOR.full_name)
    return f"{shape.cls.__name__}:{id(shape.cls)}"


def _declared_names(names: Mapping[Any, str], naming: NamingPolicy) -> Iterator[tuple[str, str]]:
    for declared, name in names.items():
        shape = TypeShape(declared, naming=naming).root
        if not (isinstance(shape, Record) or (isinstance(shape, Leaf) and shape.kind in ("enum", "message"))):
            raise StartupError(
                f"name_schema takes an object or enum type, and {type_name(declared)} is neither."
            )
        if not name or _NOT_IN_NAMES.search(name):
            raise StartupError(f"The schema name {name!r} may hold only letters, digits, '.', '_' and '-'.")
        yield _identity(shape), name


def _users_of(component: _Component, users: Mapping[str, list[Json]], schemas: Mapping[str, Json]) -> str:
    def reaches(schema: Any, seen: set[str]) -> bool:
        fresh = {target(reference) for reference in references(schema)} - seen
        seen |= fresh
        return component.index in fresh or any(reaches(schemas[index], seen) for index in fresh)

    return ", ".join(topic for topic, own in users.items() if reaches(own, set()))
