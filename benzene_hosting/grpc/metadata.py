"""Headers as gRPC metadata, and back."""

import re
from collections.abc import Iterable
from typing import Any

from benzene import Headers
from benzene.logs import log
from benzene_hosting.http.asgi import header_value

Metadata = list[tuple[str, str | bytes]]

#: Every client accepts 8 KiB of metadata, of which gRPC's own entries and the status need a part.
ROOM = 7000
_ENTRY_OVERHEAD = 32
_KEY = re.compile(r"[0-9a-z_.-]+")
# HTTP/2 forbids these, or gRPC writes them itself.
_TAKEN = re.compile("grpc-.*|connection|content-(length|type)|host|keep-alive|te|transfer-encoding|upgrade")


def is_metadata_key(name: str) -> bool:
    return _KEY.fullmatch(name) is not None


def read_metadata(pairs: Iterable[Any] | None) -> Headers:
    return Headers.lowered({name: value for name, value in pairs or () if not name.endswith("-bin")})


def write_metadata(pairs: Iterable[tuple[str, Any]], room: float = ROOM) -> Metadata:
    """Metadata that gRPC accepts. An entry that would fail the whole call is left out, and logged."""
    metadata: Metadata = []
    for name, value in pairs:
        name = name.lower()
        if not is_metadata_key(name) or _TAKEN.fullmatch(name):
            log.warning("A header was left out: gRPC does not allow its name", header=name[:100])
            continue
        if not name.endswith("-bin"):
            value = header_value(value)
        elif not isinstance(value, bytes):
            value = str(value).encode(errors="replace")
        if (size := size_of(name, value)) > room:
            log.warning("A header was left out: gRPC clients refuse so much metadata", header=name[:100])
            continue
        room -= size
        metadata.append((name, value))
    return metadata


def size_of(name: str, value: str | bytes) -> int:
    return len(name) + (len(value) if isinstance(value, str) else len(value) * 4 // 3) + _ENTRY_OVERHEAD
