"""Route records, and the table that finds one in time that does not grow with their number."""

import re
from bisect import insort
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import Generic, NamedTuple, TypeVar

from benzene import StartupError
from benzene.container.components import mark
from benzene.dispatch.handlers import EndpointMark
from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES
from benzene.serialization import fold
from benzene_hosting.describe import HttpEndpoint

T = TypeVar("T")
_PARAMETER = re.compile(r"([^{}]*)\{([^\W\d][\w-]*)\}([^{}]*)")


class Parameter(NamedTuple):
    prefix: str
    name: str
    suffix: str


@dataclass(frozen=True)
class HttpRoute(HttpEndpoint):
    """A method and path that lead to a topic. `version` applies when the request names none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", self.method.upper())
        object.__setattr__(self, "path", "/" + self.path.lstrip("/"))

    @property
    def identity(self) -> Hashable:
        if not re.fullmatch("[A-Z-]+", self.method):
            raise StartupError(f'{self} has no HTTP method. Write it as ("GET", "/orders").')
        if wrong := [each for each in self.failures if not _is_failure(each)]:
            raise StartupError(f'{self} lists {wrong[0]!r} as a failure. Give a status, such as "not-found".')
        return "http", self.method, *map(_fold, parse_path(self.path))

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


def _is_failure(status: object) -> bool:
    """Any text can be an application's own status, except another spelling of a standard one."""
    if not isinstance(status, str) or not status:
        return False
    return status in FAILURE_TITLES or fold(status) not in map(fold, (*FAILURE_TITLES, *SUCCESS_STATUSES))


def http_endpoint(
    method: str,
    path: str,
    *,
    tags: Sequence[str] = (),
    summary: str = "",
    failures: Sequence[str] | Mapping[str, str] = (),
    deprecated: bool = False,
) -> Callable[[T], T]:
    """Give a handler a route. Short for `app.add_endpoint(HttpRoute(method, path, topic, version, ...))`."""
    route = partial(
        HttpRoute, method, path, tags=tags, summary=summary, failures=failures, deprecated=deprecated
    )
    return lambda handler: mark(handler, EndpointMark(lambda topic: route(*topic)))


def parse_path(path: str) -> list[str | Parameter]:
    segments: list[str | Parameter] = []
    for segment in split_path(path):
        if match := _PARAMETER.fullmatch(segment):
            segments.append(Parameter(*match.groups()))
        elif re.search("[{}?#]", segment):
            raise StartupError(
                f"The route {path} has the segment {segment!r}. A segment is plain text with at most one "
                "{name}; a parameter's type, and the query, come from the request type."
            )
        else:
            segments.append(segment)
    names = [segment.name for segment in segments if isinstance(segment, Parameter)]
    if len(set(names)) < len(names):
        raise StartupError(f"The route {path} uses a parameter's name twice.")
    return segments


def split_path(path: str) -> list[str]:
    return path.removesuffix("/").split("/")[1:]


def _fold(segment: str | Parameter) -> str | Parameter:
    """The segment in lower case and without its parameter's name, for comparing routes."""
    if isinstance(segment, str):
        return _lower(segment)
    return Parameter(_lower(segment.prefix), "", _lower(segment.suffix))


def _lower(text: str) -> str:
    """Leaves "İ" alone, whose lower case is two characters and would move a parameter's value."""
    return "İ".join(map(str.lower, text.split("İ")))


class Template:
    """A route's path as it was written. Its first segment is empty, as is its last if it ends in a slash."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.segments = ["", *parse_path(path), *([""] if path.endswith("/") else [])]
        self._places = [
            (each.name, index, slice(len(each.prefix), -len(each.suffix) or None))
            for index, each in enumerate(self.segments)
            if isinstance(each, Parameter)
        ]
        self.names = [name for name, _, _ in self._places]

    def values(self, segments: Sequence[str]) -> dict[str, str]:
        """The parameters in a path that fits."""
        values = {}
        for name, index, part in self._places:
            values[name] = segments[index][part]
        return values

    def respell(self, segments: Sequence[str]) -> list[str]:
        """A path that fits, with its fixed text as the route has it."""
        values = self.values(segments)
        return [s if isinstance(s, str) else s.prefix + values[s.name] + s.suffix for s in self.segments]


class RouteTable(Generic[T]):
    """Literal segments beat parameters, from the left."""

    def __init__(self) -> None:
        self._as_written: _Index[T] = _Index()
        self._folded: _Index[T] = _Index()
        #: The entry for a method and the segments of a path, if that is spelt as a route was written.
        self.find = self._as_written.find
        self._methods: set[str] = set()

    def add(self, method: str, template: Template, entry: T) -> None:
        if method in (methods := self._folded.methods_at(["", *map(_fold, parse_path(template.path))])):
            raise StartupError(
                f"Duplicate route: {method} {template.path} is taken. Move one, in code or in benzene:http."
            )
        methods[method] = self._as_written.methods_at(template.segments)[method] = entry
        self._methods.update((method, "HEAD"))

    def find_folded(self, method: str, segments: Sequence[str]) -> T | None:
        """`find`, in any letter case and with or without a trailing slash."""
        return self._folded.find(method, _fold_path(segments))

    def methods_for(self, segments: Sequence[str]) -> list[str]:
        """The methods that `find_folded` has an entry for."""
        folded = _fold_path(segments)
        return sorted(method for method in self._methods if self._folded.find(method, folded))


class _Layout(Generic[T]):
    """The routes that have their parameters in the same places, so that one look-up tries them all."""

    def __init__(self, segments: Sequence[str | Parameter]) -> None:
        self.literals = itemgetter(*(index for index, each in enumerate(segments) if isinstance(each, str)))
        self.parameters = _parameters_of(segments)
        self.rank = [(0, 0) if isinstance(s, str) else (1, -len(s.prefix + s.suffix)) for s in segments]
        #: The methods of each route, by its literal segments.
        self.routes: dict[Hashable, dict[str, T]] = {}


class _Index(Generic[T]):
    def __init__(self) -> None:
        #: For each number of segments, best first.
        self._layouts: dict[int, list[_Layout[T]]] = {}

    def methods_at(self, segments: Sequence[str | Parameter]) -> dict[str, T]:
        layouts, parameters = self._layouts.setdefault(len(segments), []), _parameters_of(segments)
        if (layout := next((each for each in layouts if each.parameters == parameters), None)) is None:
            insort(layouts, layout := _Layout(segments), key=attrgetter("rank"))
        return layout.routes.setdefault(layout.literals(segments), {})

    def find(self, method: str, segments: Sequence[str]) -> T | None:
        for layout in self._layouts.get(len(segments), ()):
            if (methods := layout.routes.get(layout.literals(segments))) is None:
                continue
            for index, prefix, suffix in layout.parameters:
                if not (_has_value(segments[index], prefix, suffix) if prefix or suffix else segments[index]):
                    break
            else:
                if entry := methods.get(method) or (methods.get("GET") if method == "HEAD" else None):
                    return entry
        return None


def _parameters_of(segments: Sequence[str | Parameter]) -> list[tuple[int, str, str]]:
    return [(index, s.prefix, s.suffix) for index, s in enumerate(segments) if isinstance(s, Parameter)]


def _has_value(segment: str, prefix: str, suffix: str) -> bool:
    return (
        len(segment) > len(prefix) + len(suffix) and segment.startswith(prefix) and segment.endswith(suffix)
    )


def _fold_path(segments: Sequence[str]) -> list[str]:
    return ["", *map(_lower, segments[1 : None if segments[-1] else -1])]
