"""Lets a package take part in every application without being named in its Startup."""

import sys
from collections.abc import Callable, Iterator
from itertools import chain
from types import ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[[Any], None])
_configurers: list[Callable[[Any], None]] = []
_last_configurers: list[Callable[[Any], None]] = []


def auto_configure(configure: F, *, last: bool = False) -> F:
    """Have `configure(app)` called for each application that is built from now on, after its own parts.

    It must leave alone an application that has no use for it. Authentication joins this way, so that a
    `@requires` with no authenticator fails start-up. One that is `last` sees what the others have added.
    """
    (_last_configurers if last else _configurers).append(configure)
    return configure


def auto_configurers() -> Iterator[Callable[[Any], None]]:
    """Iterates the live lists, because a configurer may import a package that adds another."""
    return chain(_configurers, _last_configurers)


def if_imported(module: str) -> ModuleType | None:
    """A library that the application has imported. Importing one only to look at it would slow every start."""
    return sys.modules.get(module)
