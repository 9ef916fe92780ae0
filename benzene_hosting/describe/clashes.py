"""Fails start-up if two types want one name in the contract, without deriving it where none can."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from benzene import StartupError
from benzene.serialization import ANY, Leaf, NamingPolicy, Record, Shape, TypeShape, naming_of
from benzene.topics import RESERVED_PREFIX
from benzene_hosting.host import Host, SchemaName

#: pydantic's reference to a class that is not generic, whose name is therefore its schema's.
_PLAIN = re.compile(r"(?:[\w.<>]*\.)?([A-Za-z0-9_]+)(?::\d+)?")


def verify_names(host: Host) -> None:
    if SchemaName in host.services or _may_clash(host):
        from benzene.contract.document import derive_entries
        from benzene_hosting.describe.registry import contract_of

        derive_entries(contract_of(host, types_only=True))


def _may_clash(host: Host) -> bool:
    owners: dict[str, Any] = {}
    for shape in _shapes(host):
        if isinstance(shape, Record) and shape.cls is not None:
            plain = _PLAIN.fullmatch(shape.ref)
        elif isinstance(shape, Leaf) and shape.kind in ("enum", "message"):
            plain = _PLAIN.fullmatch(shape.cls.__name__) if shape.kind == "enum" else None
        else:
            continue
        if not plain or owners.setdefault(plain[1], shape.cls) is not shape.cls:
            return True
    return False


def _shapes(host: Host) -> Iterator[Shape]:
    types = [
        kind for each in host.outbound.declared.values() for kind in (each.message_type, each.response_type)
    ]
    for topic, target in host.targets.items():
        if not topic.id.startswith(RESERVED_PREFIX):
            types += target.wire_types
    seen: set[int] = set()
    for declared in {id(each): each for each in types}.values():
        with suppress(StartupError):  # Another serializer may carry it.
            parts = _NewParts(declared, naming_of(host.serializer), seen).parts
            seen.update(parts)
            yield from parts.values()


class _NewParts(TypeShape):
    """Passes over the schemas that other types have had, or each handler would pay for every shared model."""

    def __init__(self, declared: Any, naming: NamingPolicy, seen: set[int]) -> None:
        self._seen = seen
        #: By the id of its schema. Schemas are kept, so no id is used again.
        self.parts: dict[int, Shape] = {}
        super().__init__(declared, writing=True, naming=naming)

    def of(self, node: dict[str, Any], config: Mapping[str, Any]) -> Shape:
        if id(node) in self._seen:
            return ANY
        shape = self.parts[id(node)] = super().of(node, config)
        return shape
