"""What each method and path leads to, worked out and checked at start-up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benzene import Context, Scope, StartupError, Topic, topics
from benzene.container.graph import closure
from benzene.container.hints import name_of
from benzene.dispatch.versions import Target
from benzene.errors import Problems
from benzene.serialization import Record, fold, is_single_value, options_of
from benzene.serialization.uploads import form_has_files
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import AsgiApp
from benzene_hosting.http.form_data import shape_of
from benzene_hosting.http.routes import HttpRoute, RouteTable, Template
from benzene_hosting.http.settings import HttpSettings

_HEALTH = (topics.HEALTHCHECK, topics.LIVENESS, topics.READINESS)


@dataclass(slots=True)
class Endpoint:
    """A topic, another ASGI application, or else the envelope endpoint."""

    template: Template
    topic: Topic | None = None
    app: AsgiApp | None = None
    #: The limit for `app`, or 0 for the mount's.
    max_body_size: int = 0
    health: bool = False
    #: Some version of the topic takes a stream. Which one serves is not known until middleware has run.
    streams_in: bool = False
    #: Some version has a request that a form could fill.
    takes_forms: bool = False
    #: Some version takes files, and none needs the body as it came.
    takes_files: bool = False


def build_table(host: Host, http: HttpSettings) -> RouteTable[Endpoint]:
    table: RouteTable[Endpoint] = RouteTable()
    problems, served = Problems(), host.targets
    takes = {topic.id for topic, target in served.items() if target.request_item}
    own = [HttpRoute("GET", path, topic) for path, topic in http.reserved_paths() if Topic(topic) in served]
    for route in (*host.endpoints, *own):
        if isinstance(route, HttpRoute):
            with problems.gather():
                template = Template(route.path)
                endpoint = Endpoint(
                    template,
                    Topic(route.topic, route.version),
                    health=route.topic in _HEALTH,
                    streams_in=route.topic in takes,
                )
                if route.method not in ("GET", "HEAD"):
                    versions = served.versions.get(route.topic, ())
                    _note_forms(endpoint, [served[Topic(route.topic, each)] for each in versions])
                table.add(route.method, template, endpoint)
                _verify_parameters(host, http, route, template.names)
    with problems.gather():
        if http.invoke_path:
            template = Template("/" + http.invoke_path.lstrip("/"))
            table.add("POST", template, Endpoint(template))
        for methods, path, app, when, limit in http.apps:
            for method in methods if when(host) else ():
                table.add(
                    method, template := Template(path), Endpoint(template, app=app, max_body_size=limit)
                )
    problems.check()
    return table


def _note_forms(endpoint: Endpoint, versions: list[Target]) -> None:
    types = [target.request_type for target in versions if target.reads_whole]
    endpoint.takes_forms = any(each is not bytes for each in types)
    shapes = filter(None, map(shape_of, () if bytes in types or endpoint.streams_in else types))
    endpoint.takes_files = any(map(form_has_files, shapes))


def _verify_parameters(host: Host, http: HttpSettings, route: HttpRoute, names: Sequence[str]) -> None:
    """The field that a misspelt parameter was meant for would keep its default, or be filled by the body."""
    target = host.expected_target(Topic(route.topic, route.version))
    if target:
        _refuse_unfilled(host, route, target)
    if target and len(set(names) - {"version"}) > 1:
        _refuse_bare_value(route, names, target)
    if not (names and target and (records := _closed_records(target.request_type))):
        return
    filled = [field for record in records for name in names for field in record.find(name)]
    others = [field.name for record in records for field in record.fields if field not in filled]
    for name in names:
        if name in ("version", *http.context_parameters) or any(record.find(name) for record in records):
            continue
        problem = (
            f"The parameter {{{name}}} of {route} fills no field of {name_of(target.request_type)}. Rename it "
            f"or add the field. If it is read from context.route_values, list it in "
            f"{http.section}:context_parameters."
        )
        if any(_resembles(name, other) or not _sees_context(host, http, target) for other in others):
            raise StartupError(f"{problem} The other fields are: {', '.join(others)}.")
        host.warnings.append(problem)


def _refuse_unfilled(host: Host, route: HttpRoute, target: Target) -> None:
    """Fail start-up for a parameter that looks like the caller's input, but would always have its default."""
    named = target.handler.component.named
    if named.unfilled:
        raise StartupError(
            f"No request to {route} fills `{named.unfilled[0]}` of {target.handler}, because the first parameter "
            "is the whole request. Mark that one Body[...], or drop it if it is None."
        )
    for name, model in named.optional_models.items():
        if model not in host.services:
            raise StartupError(
                f"No request to {route} fills `{name}` of {target.handler}, and {name_of(model)} is not "
                f"registered. Write Body[{name_of(model)}]. For an optional service, begin its name with `_`."
            )


def _refuse_bare_value(route: HttpRoute, names: Sequence[str], target: Target) -> None:
    """Only a route's one parameter fills a bare value. With several, the body would stand in for it."""
    named = [each.name for each in target.handler.component.parameters if fold(each.name) in map(fold, names)]
    if named and (shape := shape_of(target.request_type)) and is_single_value(shape):
        raise StartupError(
            f"{route} has several parameters, so none fills `{named[0]}` of {target.handler}. "
            "Take each of them as a parameter, or a request model with a field for each."
        )


def _resembles(name: str, other: str) -> bool:
    from difflib import SequenceMatcher

    short, long = sorted((fold(name), fold(other)), key=len)
    return long.startswith(short) or long.endswith(short) or SequenceMatcher(None, short, long).ratio() > 0.74


def _sees_context(host: Host, http: HttpSettings, target: Target) -> bool:
    """Whether any of the application's code could read a route's values for itself."""
    graph = host.container.graph
    needed = closure(filter(None, [graph.nodes.get(target.handler.component.key)]))
    return bool(host.middleware_of() or http.middleware or {graph.node(Context), graph.node(Scope)} & needed)


def _closed_records(declared: Any) -> list[Record]:
    """The forms of a request type, if each takes only the fields that it names."""
    if (shape := shape_of(declared)) is None:
        return []
    options = options_of(shape)
    records = [each for each in options if isinstance(each, Record) and each.fields and each.extra != "allow"]
    return records if len(records) == len(options) else []
