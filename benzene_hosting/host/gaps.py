"""Lets start-up go on past code that failed midway, without blaming the application for what that code left undone."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from benzene import Services, StartupError
from benzene.container.graph import Graph, Need
from benzene.container.hints import class_of, name_of, underlying
from benzene.container.node import Lifetime, Node
from benzene.container.services import Alias
from benzene.errors import Problems
from benzene_hosting.host.implicit import implicit_service
from benzene_hosting.parts import Part
from benzene_hosting.parts.part import MissingSettings


class CountingServices(Services):
    #: How often something has looked for a key that is not registered.
    misses = 0

    def __contains__(self, key: Any) -> bool:
        found = super().__contains__(key)
        self.misses += not found
        return found


class Gaps:
    """What the application may lack only because of a problem that is already in the report."""

    def __init__(self, services: CountingServices, problems: Problems) -> None:
        #: A method of the Startup failed, so any service may be absent.
        self.in_services = False
        #: `configure` failed, so any handler, route or part may be absent too.
        self.in_declarations = False
        self._services, self._problems = services, problems
        #: The classes of the parts that failed, each with the words in its source.
        self._failed: dict[type, list[str]] = {}

    @contextmanager
    def startup_method(self, *, declares: bool) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, StartupError) and error.problems:
                self._problems += error.problems
            elif not self.in_services:  # Otherwise it may only lack what an earlier method was to set.
                raise
            self.in_services = True
            self.in_declarations |= declares

    @contextmanager
    def gather(self) -> Iterator[None]:
        """For a part's own checks. What they find is left out if it may rest on a gap."""
        before, misses = len(self._problems), self._services.misses
        stands = not self.in_declarations
        try:
            yield
        except StartupError as error:
            self._problems += error.problems
            stands |= isinstance(error, MissingSettings)
        except Exception:
            if not before:  # Otherwise it may have met a part that failed, and must not hide the report.
                raise
        if not stands or (self.in_services and self._services.misses > misses):
            del self._problems[before:]

    def note_failed(self, part: Part) -> None:
        """Its `configure` did not finish, and may have been about to register any class that the part names."""
        for cls in type(part).__mro__ if type(part).configure is not Part.configure else ():
            with suppress(OSError, TypeError):  # Its source is not at hand.
                self._failed[cls] = re.findall(r"\w+", inspect.getsource(cls))

    def fallback(self, graph: Graph, need: Need) -> Node | None:
        """For the container: an implicit service, or a placeholder that spares each consumer a second problem."""
        if node := implicit_service(graph, need):
            return node
        self._services.misses += 1
        if need.required and (self._was_not_reached(need.key) or self._reports_alias_to(need)):
            return Node.view(need.key, Lifetime.SINGLETON, self._fail)
        return None

    def _was_not_reached(self, key: Any) -> bool:
        if self.in_services:
            return True
        if not self._problems or (cls := class_of(underlying(key))) is None:
            return False
        # A word in one of the framework's own classes does not mean the application's class of that name.
        owners = (each for each, words in self._failed.items() if cls.__name__ in words)
        return any(_is_ours(cls) or not _is_ours(each) for each in owners)

    def _reports_alias_to(self, need: Need) -> bool:
        aliases = (key for key, target in self._aliases().items() if target == need.key)
        if need.consumer is not None or (alias := next(aliases, None)) is None:
            return False
        self._problems.append(
            f"{name_of(need.key)} is the target of {name_of(alias)}, but is not registered. "
            "Register it in configure_services."
        )
        return True

    def break_alias_cycles(self) -> None:
        """The container would also report each of their keys as missing, and could then build no host."""
        targets = self._aliases()
        for key in list(targets):
            chain = [key]
            while chain[-1] in targets and chain[-1] not in chain[:-1]:
                chain.append(targets[chain[-1]])
            if chain[-1] == key:
                self._problems.append(f"These aliases form a cycle: {' -> '.join(map(name_of, chain))}.")
                self._services.add_singleton(key, self._fail)
                del targets[key]

    def _aliases(self) -> dict[Any, Any]:
        winning = ((key, entries[-1]) for key, entries in self._services.entries.items())
        return {key: entry.target for key, entry in winning if isinstance(entry, Alias)}

    def _fail(self) -> NoReturn:
        raise StartupError(*self._problems)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith(("benzene.", "benzene_hosting."))
