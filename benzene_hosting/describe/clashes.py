"""Fails start-up if two types want one name in the contract, without deriving it where none can."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from benzene import StartupError
from benzene.serialization import Leaf, Record, Shape, TypeShape, naming_of, reachable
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
    for declared in {id(each): each for each in types}.values():
        with suppress(StartupError):  # Another serializer may carry it.
            yield from reachable(TypeShape(declared, writing=True, naming=naming_of(host.serializer)).root)
