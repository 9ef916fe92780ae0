"""Reads a Contract Document, and narrows it to some topics (contract-document §5)."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from benzene import Topic
from benzene.contract import contract_hash, registration_hash
from benzene.contract.components import PREFIX
from benzene.contract.extensions import FILE, HEADER, HEADERS, PARAMETER, UNION
from benzene.contract.hashes import PARTS, Json, target
from benzene.topics import RESERVED_PREFIX
from benzene_hosting.cli.porting.dotnet import is_dotnet, restate
from benzene_hosting.cli.porting.schemas import Resolver, children

DIALECT = "openapi-3.0"
#: A hash covers every path through the types, which can be exponentially many.
MAX_EXPANDED = 200_000


class DocumentError(Exception):
    """A document cannot be read, or code cannot be generated from it. The text is for the user."""


class UnknownTopics(DocumentError):
    def __init__(self, unknown: Collection[str], valid: Collection[str]) -> None:
        self.unknown, self.valid = sorted(unknown), sorted(valid)
        served = ", ".join(self.valid) or "nothing"
        super().__init__(f"The service does not serve {', '.join(self.unknown)}. It serves {served}.")


class _Strict(BaseModel):
    """These models only check the members that we rely on. The document itself stays plain data."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel)


class _Discriminator(_Strict):
    property_name: str = ""
    mapping: dict[str, str] = {}


class _Schema(_Strict):
    ref: str = Field("", alias="$ref")
    type: str = ""
    format: str | None = None
    description: str | None = None
    nullable: bool = False
    enum: list[Any] = []
    required: list[str] = []
    properties: "dict[str, _Schema]" = {}
    items: "_Schema | None" = None
    additional_properties: "_Schema | bool" = True
    negated: "_Schema | None" = Field(None, alias="not")
    all_of: "list[_Schema]" = []
    any_of: "list[_Schema]" = []
    one_of: "list[_Schema]" = []
    discriminator: _Discriminator = _Discriminator()
    pattern: str = ""
    minimum: float = 0
    maximum: float = 0
    multiple_of: float = Field(1, gt=0)
    min_length: int = Field(0, ge=0, lt=2**63)
    max_length: int = Field(0, ge=0, lt=2**63)
    min_items: int = Field(0, ge=0, lt=2**63)
    max_items: int = Field(0, ge=0, lt=2**63)
    min_properties: int = 0
    max_properties: int = 0
    headers: "_Schema" = Field(default_factory=dict, validation_alias=HEADERS)  # type: ignore[assignment]
    union: "_Schema" = Field(default_factory=dict, validation_alias=UNION)  # type: ignore[assignment]
    header: str = Field("", validation_alias=HEADER)
    parameter: str = Field("", validation_alias=PARAMETER)
    file: Literal["Upload", "Content"] = Field("Upload", validation_alias=FILE)


class _Mapping(_Strict):
    method: str
    path: str


class _Entry(_Strict):
    topic: str = Field(min_length=1)
    version: str | None = None


class _Request(_Entry):
    http_mappings: list[_Mapping] | None = None
    request: _Schema
    response: _Schema | None = None


class _Event(_Entry):
    message: _Schema


class _Components(_Strict):
    schemas: dict[str, _Schema] = {}


class _Info(_Strict):
    title: str = ""


class _Document(_Strict):
    service: str = ""
    info: _Info = _Info()
    description: str | None = None
    transports: list[str] | None = None
    degraded: list[str] | None = None
    requests: list[_Request]
    events: list[_Event] = []
    sends: list[_Request] = []
    components: _Components = _Components()


def parse(data: bytes) -> Json:
    """A checked document, with every list present and no reserved topics."""
    try:
        found = json.loads(data, parse_int=_number, parse_float=_number, parse_constant=_number)
        json.dumps(found, ensure_ascii=False).encode()  # An escape can give half of a surrogate pair.
    except UnicodeError:
        raise DocumentError("It is not Unicode text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise DocumentError(f"It is not JSON: {error}." if data.strip() else "It is empty.") from None
    _check_kind(found)
    try:
        checked = _Document.model_validate(found)
    except ValidationError as error:
        first = error.errors()[0]
        where = "/".join(map(str, first["loc"][:16]))
        reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        if first["type"].startswith("recursion"):
            reason = "It is nested too deeply"
        raise DocumentError(f"At /{where}: {reason}.") from None
    document: Json = found | {
        "service": checked.service or checked.info.title or "service",
        "components": {"schemas": found.get("components", {}).get("schemas", {})},
    }
    for kind in PARTS:
        entries = [each for each in found.get(kind, ()) if not each["topic"].startswith(RESERVED_PREFIX)]
        document[kind] = [{k: v for k, v in each.items() if v not in (None, "", [])} for each in entries]
        if twice := [topic for topic, n in Counter(map(topic_of, document[kind])).items() if n > 1]:
            raise DocumentError(f"It lists {twice[0]} twice in {kind}.")
    closure(document, *PARTS)
    if is_dotnet(document):
        restate(document)
        closure(document, *PARTS)  # Keywords beside a `$ref` were ignored, and may count now.
    return document


def _number(text: str) -> Any:
    """A contract's hash reads every number as a double."""
    if not math.isfinite(float(text)):
        raise DocumentError(f"It holds a number that is not finite or is too large to hash: {text[:20]}.")
    return json.loads(text)


def _check_kind(found: Any) -> None:
    """.NET 0.0.3 names no dialect, and calls its document OpenAPI. Only `requests` tells it from one."""
    members = found if isinstance(found, dict) else {}
    if members.get("schemaDialect", DIALECT) != DIALECT:
        raise DocumentError(f"Its schemaDialect is {found['schemaDialect']!r}; only {DIALECT!r} is known.")
    if "requests" not in members:
        others = {"openapi": "OpenAPI", "swagger": "OpenAPI", "asyncapi": "AsyncAPI"}
        other = next((f"It is {name}, not" for key, name in others.items() if key in members), "It is not")
        raise DocumentError(
            f"{other} a Contract Document, which lists `requests`. "
            "A service serves its own at /benzene/spec?type=benzene."
        )


def topic_of(entry: Json) -> Topic:
    return Topic(entry["topic"], entry.get("version", ""))


def payloads(document: Json, *kinds: str) -> Iterator[tuple[Json, str]]:
    """Each entry of these lists, with each of its members that holds a schema."""
    return ((e, part) for kind in kinds for e in document[kind] for part in PARTS[kind] if part in e)


def closure(document: Json, *kinds: str) -> dict[str, Json]:
    """The components that these lists reach."""
    components, reached = document["components"]["schemas"], set()
    pending = [entry[part] for entry, part in payloads(document, *kinds)]
    while pending:
        schema = pending.pop()
        if "$ref" not in schema:
            pending += children(schema)
        elif (name := target(schema)) not in components or schema["$ref"] != PREFIX + name:
            raise DocumentError(f"It refers to {schema['$ref']!r}, which is not in components.schemas.")
        elif name not in reached:
            reached.add(name)
            pending.append(components[name])
    return {name: schema for name, schema in components.items() if name in reached}


def resolver_for(document: Json, *kinds: str) -> Resolver:
    return Resolver(closure(document, *kinds), [entry[part] for entry, part in payloads(document, *kinds)])


def only_requests(document: Json, topics: Collection[str]) -> Json:
    """Without the requests of other topics. The hashes are left as they were."""
    served = {entry["topic"] for entry in document["requests"]}
    if unknown := set(topics) - served:
        raise UnknownTopics(unknown, served)
    return document | {"requests": [e for e in document["requests"] if not topics or e["topic"] in topics]}


def include_topics(document: Json, topics: Collection[str] = ()) -> Json:
    """The include-list projection. No topics means all."""
    return _with_hashes(only_requests(document, topics))


def topic_scope(document: Json, topic: str) -> Json:
    """The topic-scoped projection: one topic's requests, and the components that they reach."""
    scoped: Json = only_requests(document, [topic]) | {"events": [], "sends": []}
    return _with_hashes(scoped | {"components": {"schemas": closure(scoped, "requests")}})


def _with_hashes(document: Json) -> Json:
    components = document["components"]["schemas"]
    pending = [(entry[part], frozenset[str]()) for entry, part in payloads(document, *PARTS)]
    for _ in range(MAX_EXPANDED):
        if not pending:
            hashes = {"contractHash": contract_hash, "registrationHash": registration_hash}
            return document | {name: compute(document) for name, compute in hashes.items()}
        schema, path = pending.pop()
        if "$ref" not in schema:
            pending += [(child, path) for child in children(schema, extensions=())]
        elif (name := target(schema)) not in path:
            pending.append((components[name], path | {name}))
    raise DocumentError(
        f"Its types refer to one another so often that they expand to over {MAX_EXPANDED:,} schemas, "
        "which is too many to hash. Remove references that lead back, or take fewer topics."
    )
