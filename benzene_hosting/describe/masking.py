"""Keeps credentials out of what an operator is shown."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from benzene_hosting.configuration import fold, members

_MASK = "***"
_SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|(?<!routing)(?<!partition)key|credential|(?<!max)connection|auth|cookie|dsn|jaas"
    r"|users|sas$|signature"
)
# In an address, the part before @, the path and the query can each be the credential.
_ADDRESS = re.compile(r"(?P<start>.*?://)(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_TOKEN = re.compile(r"(?:^|: ?)(?i:bearer|basic) +\S+\s*$|\beyJ[\w-]{16}|\bsig=|PRIVATE KEY-----")
#: A user and password before a host, with no scheme. `order:create@v2` is a topic and its version.
_LOGIN = re.compile(r"\s*[^\s:@]++:\S*@(?!v?\d+(\.\d+){0,2}\W*$)")


def is_secret(name: str) -> bool:
    return _SECRET_NAME.search(fold(name)) is not None


def masked(value: Any, hidden: bool = False) -> Any:
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return value
    if hidden or hasattr(value, "get_secret_value"):
        return _MASK
    if isinstance(value, Enum):
        return value.name
    if fields := members(type(value)):
        value = {member.name: getattr(value, member.name) for member in fields.values()}
    if isinstance(value, Mapping):
        return {str(k): masked(v, is_secret(str(k))) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [masked(item) for item in value]
    if isinstance(value, int | float):
        return value
    return _masked_text(getattr(value, "__qualname__", None) or str(value))


def _masked_text(text: str) -> str:
    address = _ADDRESS.fullmatch(text)
    head = text[: address.start("rest")] if address else text
    has_pairs = "=" in head or '":' in head
    if _TOKEN.search(head.lstrip()) or (has_pairs and _SECRET_NAME.search(head.lower())):
        return _MASK
    if address is None:
        return _MASK if _LOGIN.match(text) else text
    start, user, host, rest = address.groups()
    if "@" in rest:  # A password may hold a `/` and a query an `@`, so no part is known to be the host.
        return start + _MASK
    return f"{start}{f'{_MASK}@' if user else ''}{host}{f'/{_MASK}' if rest.strip('/') else rest}"


def in_a_line(error: Exception) -> str:
    """An error's type and first line, with credentials masked. In later lines a driver quotes its parameters."""
    words = " ".join(map(_masked_text, str(error).strip().partition("\n")[0].split()))
    return f"{type(error).__name__}: {words}".rstrip(": ")
