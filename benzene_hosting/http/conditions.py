"""Conditional and range requests, as RFC 9110 has them in sections 13 and 14."""

import re
from collections.abc import Mapping

from benzene import Result
from benzene_hosting.http.asgi import AsgiScope, Refusal, header_value, joined_header

_ENTITY_TAG = re.compile(r'(W/)?("[^"]*"|[^\s,]+)')
_ONE_RANGE = re.compile(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
_CHANGED = Result.conflict("The file is not the one that the request's conditions name.")


def names_tag(listed: str, etag: str, *, weakly: bool = True) -> bool:
    """Whether a header such as `If-None-Match` matches this entity tag."""
    own = header_value(etag)
    own = own.removeprefix("W/") if weakly else own
    return any(
        tag == "*" or (tag == own and (weakly or not weak)) for weak, tag in _ENTITY_TAG.findall(listed)
    )


def is_unchanged(scope: AsgiScope, validators: Mapping[str, str]) -> bool:
    """Whether the caller has this file already. Raises a 412 `Refusal` if a precondition fails."""
    etag, modified = validators["etag"], validators["last-modified"]
    if wanted := joined_header(scope, "if-match"):
        if not names_tag(wanted, etag, weakly=False):
            raise Refusal(412, _CHANGED)
    elif _is_later(modified, joined_header(scope, "if-unmodified-since")):
        raise Refusal(412, _CHANGED)
    if held := joined_header(scope, "if-none-match"):
        return names_tag(held, etag)
    return _is_later(modified, joined_header(scope, "if-modified-since")) is False


def range_of(scope: AsgiScope, validators: Mapping[str, str], size: int) -> range | None:
    """The requested byte range: empty if it lies past the end, and `None` for the whole file.

    A server may ignore `Range`, as this does if it is malformed or lists several.
    """
    if not (size and (asked := _ONE_RANGE.fullmatch(joined_header(scope, "range").strip()))):
        return None
    held = joined_header(scope, "if-range").strip()
    if held and (held.startswith("W/") or held not in (validators["etag"], validators["last-modified"])):
        return None
    first, last = asked.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last or size) + 1, size))


def _is_later(date: str, other: str) -> bool | None:
    """`None` unless both are dates."""
    if not other:
        return None
    from email.utils import mktime_tz, parsedate_tz

    try:
        ours, theirs = parsedate_tz(date), parsedate_tz(other)
        return mktime_tz(ours) > mktime_tz(theirs) if ours and theirs else None
    except (ValueError, OverflowError):
        return None
