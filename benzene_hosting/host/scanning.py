"""Finds the decorated handlers that a module or package defines."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from benzene.container.components import marked_in, marks
from benzene.container.wrappers import layers
from benzene.errors import Problems
from benzene_hosting.parts.access import ANONYMOUS, Requirement


def scan(package: ModuleType, problems: Problems) -> list[Any]:
    inner = pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}.")
    names = [found.name for found in inner if not found.name.endswith(".__main__")]
    handlers = {}
    for module in (package, *map(importlib.import_module, names)):
        problems.extend(_hidden(module))
        for member in list(vars(module).values()):
            # What a module has only imported is some other module's handler.
            if _is_marked(member) and not _has_only_access(member) and module.__name__ in _modules_of(member):
                handlers[id(member)] = member
    return list(handlers.values())


def _is_marked(member: Any) -> bool:
    """Whether the member itself is decorated. An instance of a decorated class is not."""
    # The static look comes first, because a proxy may raise for any attribute.
    found = inspect.getattr_static(member, "__benzene__", None)
    return found is not None and "__benzene__" in vars(member) and bool(marks(member))


def _has_only_access(member: Any) -> bool:
    """Whether its only marks are `@requires` or `@anonymous`, as on a FastAPI route, router or application."""
    return all(mark is ANONYMOUS or isinstance(mark, Requirement) for mark in marks(member))


def _modules_of(member: Any) -> list[str | None]:
    """The modules that may have defined the member. A decorator may have wrapped the function in an object."""
    held = () if inspect.isclass(member) or inspect.isroutine(member) else vars(member).values()
    return [getattr(each, "__module__", None) for each in (*layers(member), *filter(callable, held))]


def _hidden(module: ModuleType) -> Iterator[str]:
    for name in marked_in(module.__name__):
        if name in vars(module) and not _is_marked(vars(module)[name]):
            yield (
                f"A decorator hides the handler {module.__name__}.{name}. Have it use functools.wraps, "
                "or put @message above it."
            )
