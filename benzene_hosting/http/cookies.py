"""Reading the `cookie` header, and writing `set-cookie`.

Values are percent-encoded UTF-8, as in ASP.NET Core and Express, and as the Functions host writes them anyway.
"""

import re
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.cookies import Morsel, SimpleCookie
from urllib.parse import quote, unquote

#: Browsers drop a cookie whose name and value together are longer.
_MAX_SIZE = 4096
_NAME = re.compile(r"(?!\$)[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PATH = re.compile(r"/[!$%&'()*+,./:=@_~0-9A-Za-z-]{0,1023}")
_DOMAIN = re.compile(r"[.0-9A-Za-z-]{1,255}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_BACKSLASH_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2})|(.))")


def read_cookies(header: str) -> dict[str, str]:
    """Each pair is read by itself. `SimpleCookie` would drop them all for one that is malformed."""
    pairs = (pair.partition("=") for pair in header.split(";"))
    return {name.strip(): _decode(value.strip()) for name, equals, value in pairs if equals and name.strip()}


def _decode(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':  # As Starlette, Django and Flask write it.
        return _BACKSLASH_ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 8)), value[1:-1])
    try:
        return unquote(value, errors="strict")
    except UnicodeDecodeError:
        return value


def write_cookie(
    name: str,
    value: str,
    max_age: int | timedelta | None,
    expires: datetime | None,
    path: str,
    domain: str | None,
    secure: bool,
    httponly: bool,
    samesite: str,
) -> str:
    """The value of a `set-cookie` header. Raises `ValueError` for a cookie that would not come back."""
    samesite = str(samesite).capitalize()
    _check_attributes(name, path, domain, secure, samesite)
    parts = [_pair(name, value), f"Path={path}"]
    if domain is not None:
        parts.append(f"Domain={domain}")
    if max_age is not None:
        seconds = max_age.total_seconds() if isinstance(max_age, timedelta) else max_age
        parts.append(f"Max-Age={max(0, int(seconds))}")
    if expires is not None:
        if expires.utcoffset() is None:
            raise ValueError("A cookie's expires needs a time zone.")
        parts.append(f"Expires={format_datetime(expires.astimezone(UTC), usegmt=True)}")
    return "; ".join(
        parts + ["Secure"] * bool(secure) + ["HttpOnly"] * bool(httponly) + [f"SameSite={samesite}"]
    )


def _pair(name: str, value: str) -> str:
    # The Functions SDK parses each cookie again, and takes `$name`, `path` and the like for attributes.
    if not _NAME.fullmatch(name) or Morsel().isReservedKey(name):
        raise ValueError(
            f"{name[:100]!r} cannot name a cookie. Use letters, digits, '-', '_' and '.', "
            "and not the name of an attribute, such as path or version."
        )
    # The value stays out of these messages, since it may be a credential.
    if not isinstance(value, str):
        raise TypeError(f"The value of the cookie {name} must be a string, not {type(value).__name__}.")
    if _CONTROL.search(value):
        raise ValueError(f"The value of the cookie {name} has a control character or a lone surrogate.")
    encoded = quote(value, safe="")
    if len(name) + len(encoded) > _MAX_SIZE:
        raise ValueError(f"The cookie {name[:100]} is over {_MAX_SIZE} bytes encoded, so browsers drop it.")
    return f"{name}={encoded}"


def _check_attributes(name: str, path: str, domain: str | None, secure: bool, samesite: str) -> None:
    if not _PATH.fullmatch(path):
        raise ValueError("A cookie's path begins with a slash, and is percent-encoded as in a URL.")
    if domain is not None and not _DOMAIN.fullmatch(domain):
        raise ValueError("A cookie's domain is a host name in ASCII, with no scheme or port.")
    if samesite not in ("Lax", "Strict", "None"):
        raise ValueError('A cookie\'s samesite is "lax", "strict" or "none".')
    if not secure and (samesite == "None" or name.lower().startswith(("__secure-", "__host-"))):
        raise ValueError('Browsers drop a __Secure-, __Host- or samesite="none" cookie that is not secure.')
    if name.lower().startswith("__host-") and (path != "/" or domain is not None):
        raise ValueError("Browsers drop a __Host- cookie that has a domain, or a path other than /.")


def with_plain_value(header: str) -> str:
    """A `set-cookie` header for a platform that parses it as `SimpleCookie` does, and encodes the value itself."""
    pair, separator, attributes = header.partition(";")
    name, _, value = pair.partition("=")
    if "%" not in value or _CONTROL.search(plain := _decode(value.strip())):
        return header
    return f"{name}={SimpleCookie().value_encode(plain)[1]}{separator}{attributes}"
