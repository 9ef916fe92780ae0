"""Reads a host's contract off its registrations."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import GenericAlias, NoneType
from typing import Any

from benzene import Context, Scope, Topic
from benzene.container.graph import closure
from benzene.container.hints import class_of
from benzene.contract import Contract, Operation, Route, RouteNotes
from benzene.contract.hashes import Json
from benzene.dispatch.versions import Target
from benzene.markers import parts_of
from benzene.topics import RESERVED_PREFIX
from benzene_hosting.describe.http import HttpEndpoint, HttpPaths, http_paths
from benzene_hosting.describe.profile import self_assessment
from benzene_hosting.describe.security import scopes_of, security_schemes
from benzene_hosting.host import Host, SchemaName
from benzene_hosting.parts import CallerCheck, Feature, Mount


def contract_of(host: Host, *, types_only: bool = False) -> Contract:
    declared = [d for d in host.outbound.declared.values() if not d.topic.id.startswith(RESERVED_PREFIX)]
    outbound = [
        (d.is_event, Operation(d.topic, d.message_type, d.response_type or NoneType)) for d in declared
    ]
    http = None if types_only else http_paths(host)
    callers: CallerCheck | None = None if types_only else host.singleton(CallerCheck | None)
    return Contract(
        host.service.name,
        requests=list(_requests(host, {} if types_only else _routes(host), callers)),
        events=[operation for is_event, operation in outbound if is_event],
        sends=[operation for is_event, operation in outbound if not is_event],
        schema_names=dict(host.services.instances(SchemaName)),
        identity={} if types_only else _identity(host),
        serializer=host.serializer,
        to_code=http.status_codes(host).to_code if http else None,
        own_statuses=[name for each in host.services.instances(HttpPaths) for name in each.own_statuses],
        version_header=host.names.version,
        security_schemes=security_schemes(host, callers) if callers else {},
    )


def _routes(host: Host) -> dict[Topic, dict[Route, RouteNotes]]:
    """By topic and version. Under the empty version are the routes that lead to every version."""
    routes: dict[Topic, dict[Route, RouteNotes]] = defaultdict(dict)
    for endpoint in host.endpoints:
        if isinstance(endpoint, HttpEndpoint):
            version = "" if "{version}" in endpoint.path else endpoint.version
            routes[Topic(endpoint.topic, version)][Route(endpoint.method, endpoint.path)] = _notes(endpoint)
    return routes


def _notes(route: HttpEndpoint) -> RouteNotes:
    reasons = route.failures if isinstance(route.failures, Mapping) else dict.fromkeys(route.failures, "")
    return RouteNotes(route.tags, route.summary, list(reasons.items()), route.deprecated)


def _requests(
    host: Host, routes: dict[Topic, dict[Route, RouteNotes]], callers: CallerCheck | None
) -> Iterator[Operation]:
    targets = host.targets
    for topic, target in targets.items():
        stands_for_another = not topic.version and target.handler.topic.version
        if topic.id.startswith(RESERVED_PREFIX) or stands_for_another:
            continue
        default = targets.get(Topic(topic.id))
        own = routes.get(Topic(topic.id), {}) | routes.get(topic, {})
        yield Operation(
            topic,
            target.batch_type or _listed(target.request_item) or target.request_type,
            _listed(target.response_item) or target.response_type,
            list(own),
            default=default is not None and default.handler.topic == topic,
            streams_request=target.request_item is not None,
            lone_parameter=target.lone_parameter,
            streams_response=target.response_item is not None,
            description=_description(target),
            scopes=scopes_of(callers.requirements_of(target.handler)) if callers else None,
            route_notes=own,
            may_redirect=bool(own) and (_has_plain_middleware(host, callers) or _has_context(host, target)),
        )


def _has_plain_middleware(host: Host, callers: CallerCheck | None) -> bool:
    """Whether there is middleware besides features and authentication. Such middleware may redirect any route."""
    middleware = (each for owner in (None, *host.find_parts(Mount)) for each in host.middleware_of(owner))
    owners = (getattr(each, "__self__", each) for each in middleware)
    return not all(isinstance(each, Feature) or each is callers for each in owners)


def _has_context(host: Host, target: Target) -> bool:
    """Whether the handler, or a service that it needs, could set a response's `location`."""
    needed = closure(filter(None, [host.container.graph.nodes.get(target.handler.component.key)]))
    classes = (class_of(part) or object for node in needed for part in parts_of(node.key))
    return any(issubclass(cls, Context | Scope) for cls in classes)


def _listed(item: Any) -> Any:
    return None if item is None else GenericAlias(list, (item,))


def _description(target: Target) -> str:
    return inspect.cleandoc(target.handler.component.target.__doc__ or "")


def _identity(host: Host) -> Json:
    service, http = host.service, http_paths(host)
    mounts = host.find_parts(Mount)
    members = {
        "serviceVersion": service.version,
        "versionScheme": service.version and service.version_scheme,
        "description": service.description,
        "runtime": "python",
        "placement": _placement(host),
        "messageEndpoint": http and http.invoke and "/" + http.invoke.lstrip("/"),
        "transports": sorted({mount.transport for mount in mounts} - {""}),
        "profile": self_assessment(host, mounts),
    }
    return {name: value for name, value in members.items() if value}


def _placement(host: Host) -> Json:
    config = host.config
    cloud, region = "self-hosted", None
    if "AWS_LAMBDA_FUNCTION_NAME" in config or "AWS_EXECUTION_ENV" in config:
        cloud, region = "aws", config.get("AWS_REGION")
    elif "WEBSITE_SITE_NAME" in config or "CONTAINER_APP_NAME" in config:
        cloud, region = "azure", config.get("REGION_NAME")
    elif "K_SERVICE" in config:
        cloud = "gcp"
    region = host.service.region or region
    return {"cloud": host.service.cloud or cloud} | ({"region": region} if region else {})
