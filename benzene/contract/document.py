"""What a service says about itself, and the Contract Document that is derived from it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from types import NoneType
from typing import Any, NamedTuple

from benzene.contract.canonical import utf16
from benzene.contract.extensions import DEFAULTED, PARAMETER
from benzene.contract.hashes import Json, contract_hash, registration_hash
from benzene.contract.schemas import Schemas
from benzene.contract.security import Scopes
from benzene.errors import StartupError
from benzene.logs import log
from benzene.results import Result
from benzene.serialization import JsonSerializer, Serializer
from benzene.topics import Topic


class Route(NamedTuple):
    method: str
    path: str


class RouteNotes(NamedTuple):
    """What OpenAPI says of a route, beyond its types."""

    tags: Sequence[str] = ()
    summary: str = ""
    #: The statuses with which it may fail, each with its description or with none.
    failures: Sequence[tuple[str, str]] = ()
    deprecated: bool = False


@dataclass(frozen=True)
class Operation:
    """One version of a topic. A type of `NoneType` means no payload; a stream's type is a list of its items."""

    topic: Topic
    request: Any
    response: Any = NoneType
    routes: Sequence[Route] = ()
    #: Whether it serves the messages that name no version.
    default: bool = False
    streams_response: bool = False
    description: str = ""
    scopes: Scopes = None
    route_notes: Mapping[Route, RouteNotes] = field(default_factory=dict)
    #: False where nothing could give its response a `location`.
    may_redirect: bool = True
    #: Whether the request is a stream, and not just a list.
    streams_request: bool = False
    #: The handler's parameter, if it is the whole request and yet has a name that a query can give.
    lone_parameter: Parameter | None = None


@dataclass
class Contract:
    service: str
    requests: Sequence[Operation] = ()
    events: Sequence[Operation] = ()
    sends: Sequence[Operation] = ()
    schema_names: Mapping[Any, str] = field(default_factory=dict)
    #: Further top-level members of the document, such as `serviceVersion`, by their wire names.
    identity: Json = field(default_factory=dict)
    serializer: Serializer = field(default_factory=JsonSerializer)
    #: Gives a result its HTTP code, where the host serves HTTP.
    to_code: Callable[[Result[Any]], int] | None = None
    version_header: str = "benzene-version"
    #: The application's statuses that have a code of their own.
    own_statuses: Sequence[str] = ()
    #: OpenAPI's Security Scheme Objects, by name. Any one of them identifies a caller.
    security_schemes: Json = field(default_factory=dict)

    @property
    def info(self) -> Json:
        """The `info` member of each document."""
        info = {"title": self.service, "version": self.identity.get("serviceVersion", "unversioned")}
        return info | {key: self.identity[key] for key in ("description",) if key in self.identity}


def contract_document(contract: Contract) -> Json:
    """An extension gives the options of each union, unless their names clash."""
    try:
        body = derive_entries(contract, unions=True)
    except StartupError as clash:  # Start-up checks only the names that the hashed schemas need.
        body = derive_entries(contract)
        log.warning("The contract leaves out the options of its unions", reason=str(clash))
    hashes = {"contractHash": contract_hash(body), "registrationHash": registration_hash(body)}
    return head_of(contract) | hashes | body


def head_of(contract: Contract) -> Json:
    # The specification has no `info`, but .NET's tools do not read a document without one.
    return {
        "schemaDialect": "openapi-3.0",
        "service": contract.service,
        "info": contract.info,
    } | contract.identity


def derive_entries(contract: Contract, *, unions: bool = False) -> Json:
    """The three lists and their components. Raises `StartupError` if two types want one name."""
    schemas = Schemas(contract.schema_names, contract.serializer, unions=unions)
    users: dict[str, list[Json]] = defaultdict(list)

    def entry(operation: Operation, request: str) -> Json:
        topic = operation.topic
        found: Json = {"topic": topic.id, "version": topic.version} if topic.version else {"topic": topic.id}
        if operation.routes:
            found["httpMappings"] = [route._asdict() for route in sorted(operation.routes)]
        found[request] = schemas.of(operation.request)
        if lone := operation.lone_parameter:
            found[request][PARAMETER] = lone.name
            if lone.default is not lone.empty:
                default = schemas.default(schemas.shape_of(operation.request), lone.default)
                found[request].update(default or {DEFAULTED: True})
        if operation.response is not NoneType:
            found["response"] = schemas.of(operation.response)
        users[str(topic)].append(found)
        return found

    body = {
        "requests": [entry(operation, "request") for operation in in_order(contract.requests)],
        "events": [entry(operation, "message") for operation in in_order(contract.events)],
        "sends": [entry(operation, "request") for operation in in_order(contract.sends)],
        "components": {"schemas": schemas.components.finish(users)},
    }
    if schemas.has_unions and (names := schemas.components.conflated()):
        raise StartupError(
            f"Two different types are both called {names[0]!r} in the contract. "
            'Give one another name with app.name_schema(type, "Name").'
        )
    return body


def in_order(operations: Sequence[Operation]) -> list[Operation]:
    return sorted(operations, key=lambda operation: tuple(map(utf16, operation.topic)))
