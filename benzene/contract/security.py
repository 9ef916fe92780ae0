"""Which credentials an OpenAPI operation takes."""

from collections.abc import Iterable, Sequence
from itertools import islice, product

from benzene.contract.hashes import Json

#: A known caller with one scope of each group; `None` where any caller will do.
Scopes = Sequence[Sequence[str]] | None
#: Each way that is listed is enough, so leaving some out keeps the document true.
_MOST_WAYS = 16


def add_security(operation: Json, schemes: Iterable[str], versions: Sequence[Scopes]) -> None:
    """List the ways in to any of the versions behind an operation, on top of what it asks for already."""
    ways: list[Json] = [
        {scheme: list(dict.fromkeys(scopes))}
        for scheme in schemes
        for groups in versions
        if groups is not None
        for scopes in islice(product(*groups), _MOST_WAYS)
    ]
    if ways:
        ways += [{}] * (None in versions)
        ways = [own | way for own in operation.get("security") or [{}] for way in ways]
        operation["security"] = [way for at, way in enumerate(ways) if way not in ways[:at]]
