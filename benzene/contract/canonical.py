"""SHA-256 of a value's canonical JSON (RFC 8785), for values that hold the same objects very many times."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final, NamedTuple

import rfc8785

MOST_BYTES: Final = 256 * 1024 * 1024
#: A text up to this size is kept whole. A longer one refers to its parts, which others share.
_SHORT: Final = 4096


class TooLargeToHash(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The contract's types refer to one another so often that it is too large to hash. Remove references "
            "that lead back, or hold ids in place of the objects."
        )


class _Text(NamedTuple):
    size: int
    parts: "bytes | list[_Text]"


def sha256_of(value: Any) -> str:
    text, digest = _canonical(value, {}), hashlib.sha256()
    _feed(text, digest.update)
    return digest.hexdigest()


def utf16(text: str) -> bytes:
    """The sort key that every port agrees on."""
    return text.encode("utf-16-be")


def _canonical(value: Any, known: dict[int, _Text]) -> _Text:
    """The library writes the single values. Given an object, it would write it anew wherever it occurs."""
    if not isinstance(value, dict | list | tuple):
        return _single(value)
    if id(value) not in known:
        parts = []
        for each in sorted(value, key=utf16) if isinstance(value, dict) else value:
            parts += [_plain(b","), _canonical(each, known)]
            if isinstance(value, dict):
                parts += [_plain(b":"), _canonical(value[each], known)]
        opening, closing = (b"{", b"}") if isinstance(value, dict) else (b"[", b"]")
        known[id(value)] = _joined([_plain(opening), *parts[1:], _plain(closing)])
    return known[id(value)]


@lru_cache(maxsize=4096, typed=True)
def _single(value: Any) -> _Text:
    # RFC 8785 knows only doubles, and the library refuses an integer that is not one exactly.
    is_integer = isinstance(value, int) and not isinstance(value, bool)
    return _plain(rfc8785.dumps(float(value) if is_integer else value))


def _plain(data: bytes) -> _Text:
    return _Text(len(data), data)


def _joined(parts: list[_Text]) -> _Text:
    whole = _Text(sum(part.size for part in parts), parts)
    if whole.size > MOST_BYTES:
        raise TooLargeToHash
    if whole.size > _SHORT:
        return whole
    pieces: list[bytes] = []
    _feed(whole, pieces.append)
    return _plain(b"".join(pieces))


def _feed(text: _Text, take: Callable[[bytes], object]) -> None:
    if isinstance(text.parts, bytes):
        take(text.parts)
    else:
        for part in text.parts:
            _feed(part, take)
