"""Lets start-up go on past code that failed midway, without blaming the application for what that code left undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benzene import Services, StartupError
from benzene.container.graph import Graph, Need
from benzene.container.hints import class_of, underlying
from benzene.container.node import Node
from benzene.errors import Problems
from benzene_hosting.host.implicit import implicit_service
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
        #: A part's `configure` did not finish, so any of the framework's own services may be absent.
        self.in_parts = False
        self._services, self._problems = services, problems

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
        """Collect the problems of a part's own checks, except those that an earlier failure may have caused."""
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

    def fallback(self, graph: Graph, need: Need) -> Node | None:
        """For the container: an implicit service, or a placeholder for one that start-up did not reach."""
        if node := implicit_service(graph, need):
            return node
        self._services.misses += 1
        if need.required and self._problems and (self.in_services or (self.in_parts and _is_ours(need.key))):
            return Node.faulty(need.key, self._problems[0])
        return None


def _is_ours(key: Any) -> bool:
    return (class_of(underlying(key)) or object).__module__.startswith(("benzene.", "benzene_hosting."))
