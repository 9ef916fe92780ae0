"""A service's HTTP routes as OpenAPI 3.1."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import NoneType
from typing import Union, cast, get_args

from benzene.container.hints import class_of, union_members
from benzene.content import Content
from benzene.contract.components import PREFIX, merge
from benzene.contract.document import Contract, Operation, Route, RouteNotes, in_order
from benzene.contract.hashes import Json
from benzene.contract.schemas import JsonSchemas
from benzene.contract.security import Scopes, add_security
from benzene.contract.views import ReadAndWritten, free_id
from benzene.markers import header_fields
from benzene.results import FAILURE_TITLES, OUTCOME_UNKNOWN, SUCCESS_STATUSES, Result
from benzene.serialization import Serializer
from benzene.serialization.parameters import MAX_DOTS, is_single_value
from benzene.serialization.shapes import Field, Items, Leaf, Record, Shape, children_of, options_of
from benzene.serialization.uploads import takes_files, takes_one_file

_METHODS = frozenset({"GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE"})
_WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE"})
_PARAMETER = re.compile(r"\{([^{}]+)\}")
_PROBLEM = "BenzeneProblem"


def openapi_document(contract: Contract) -> Json:
    schemas = ReadAndWritten(contract)
    paths: Json = defaultdict(dict)
    templates: dict[str, str] = {}
    ids: set[str] = set()
    for route, versions in _by_route(contract).items():
        # OpenAPI forbids two paths that differ only in the names of their parameters.
        path = templates.setdefault(_PARAMETER.sub("{}", route.path), route.path)
        names = dict(zip(_PARAMETER.findall(path), _PARAMETER.findall(route.path), strict=True))
        topic = versions[0].topic if len(versions) == 1 else versions[0].topic.id
        ids.add(operation_id := free_id(str(topic), ids))
        notes = _notes_of(route, versions[0])
        operation: Json = {"operationId": operation_id, "summary": notes.summary or str(topic)}
        operation["tags"] = list(notes.tags or [contract.service])
        if notes.deprecated:
            operation["deprecated"] = True
        if versions[0].description:
            operation["description"] = versions[0].description
        operation |= schemas.reading(_request(contract, schemas.read, route.method, names, versions))
        responses = _responses(contract, schemas, versions) | _declared_failures(contract, notes)
        add_security(operation, contract.security_schemes, [each.scopes for each in versions])
        paths[path][route.method.lower()] = operation | {"responses": dict(sorted(responses.items()))}
    components = {"schemas": schemas.finish() | {_PROBLEM: _problem_schema()}}
    if contract.security_schemes:
        components["securitySchemes"] = contract.security_schemes
    return {"openapi": "3.1.0", "info": contract.info, "paths": dict(paths), "components": components}


def add_to_openapi(document: Json, contract: Contract, guarded: Mapping[Route, Scopes] | None = None) -> None:
    """Add the routes to another framework's document, whose own names and operations stay as they are.

    Those of its operations that are `guarded` also take the contract's credentials.
    """
    names = _add_schemes(document, contract.security_schemes)
    for (method, path), scopes in (guarded or {}).items():
        add_security(document.get("paths", {}).get(path, {}).get(method.lower(), {}), names, [scopes])
    ours = openapi_document(replace(contract, security_schemes=names))
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    merge(schemas, ours["components"]["schemas"], ours["paths"], "-Benzene")
    paths = document.setdefault("paths", {})
    theirs = (each for item in paths.values() for each in item.values() if isinstance(each, dict))
    ids = {operation.get("operationId", "") for operation in theirs}
    for path, item in ours["paths"].items():
        for method, operation in item.items():
            operation["operationId"] = free_id(operation["operationId"], ids)
            ids.add(operation["operationId"])
            paths.setdefault(path, {}).setdefault(method, operation)


def _add_schemes(document: Json, schemes: Json) -> Json:
    """The schemes, by the names that they get there."""
    added = {}
    for name, scheme in schemes.items():
        listed = document.setdefault("components", {}).setdefault("securitySchemes", {})
        free = free_id(name, listed)
        listed[free] = added[free] = scheme
    return added


def _by_route(contract: Contract) -> dict[Route, list[Operation]]:
    """The versions behind each route, the default first. A version segment gives each a path of its own."""
    found: dict[Route, list[Operation]] = defaultdict(list)
    for operation in sorted(in_order(contract.requests), key=lambda each: not each.default):
        version = operation.topic.version
        for method, path in operation.routes:
            if method in _METHODS and (version or "{version}" not in path):
                found[Route(method, path.replace("{version}", version))].append(operation)
    return dict(sorted(found.items(), key=lambda item: item[0].path))


def _notes_of(route: Route, operation: Operation) -> RouteNotes:
    for (method, path), notes in operation.route_notes.items():
        if Route(method, path.replace("{version}", operation.topic.version)) == route:
            return notes
    return RouteNotes()


def _declared_failures(contract: Contract, notes: RouteNotes) -> Json:
    reasons = defaultdict(list)
    for status, reason in notes.failures:
        # A mapper may give a failure the code of a success, which the class of that code describes.
        if contract.to_code and (code := contract.to_code(Result.failure(status))) >= 400:
            reasons[str(code)].append(f"`{status}`: {reason or FAILURE_TITLES.get(status, 'It failed')}")
    kind = contract.serializer.problem_content_type
    return {
        code: {"description": "\n\n".join(texts), "content": {kind: {"schema": {"$ref": PREFIX + _PROBLEM}}}}
        for code, texts in reasons.items()
    }


def _request(
    contract: Contract, schemas: JsonSchemas, method: str, names: dict[str, str], versions: list[Operation]
) -> Json:
    """`names` maps each parameter of the documented path to what the route itself calls it."""
    parameters: dict[tuple[str, str], Json] = {}
    bodies = []
    forms: list[Json] = []
    needs_body = True
    # The default `bind` takes a name as it is, so a dot leads to no nested field.
    most_dots = 0 if type(contract.serializer).bind is Serializer.bind else MAX_DOTS
    for operation in versions:
        shape = schemas.shape_of(operation.request)
        record = _record(shape)
        bound: list[Field] = []
        is_bare = operation.request not in (NoneType, bytes) and is_single_value(shape)
        is_whole_in_path = is_bare and len(names) == 1
        for name, own in names.items():
            bound += (fields := record.find(own)[:1] if record else [])
            schema = schemas.field(fields[0]) if fields else {"type": "string"}
            if is_whole_in_path:
                schema = _not_null(schemas.describe(shape))
            parameters.setdefault((name, "path"), {"required": True, "schema": schema})
        for field, header in _in_headers(record):
            bound.append(field)
            schema, required = _not_null(schemas.field(field)), len(versions) == 1 and field.required
            parameters.setdefault((header, "header"), {"required": required, "schema": schema})
        rest = [field for field in record.fields if field not in bound] if record else []
        if method in _WITHOUT_BODY:
            for name, path in _query_fields(rest, (), most_dots):
                bound.append(path[0])
                required = len(versions) == 1 and all(field.required for field in path)
                schema = _not_null(schemas.field(path[-1]))
                parameters.setdefault((name, "query"), {"required": required, "schema": schema})
            rest = [field for field in rest if field.required and field not in bound]
        has_body = bool(rest) if record else operation.request is not NoneType and method not in _WITHOUT_BODY
        has_body = has_body and not is_whole_in_path
        needs_body &= has_body and (not record or any(field.required for field in rest))
        if has_body:
            bodies.append(schemas.record(record, bound) if record and bound else schemas.describe(shape))
            forms += _forms(schemas, shape, rest, most_dots)
    if len(versions) > 1:
        parameters[contract.version_header, "header"] = _version_header(versions)
    request: Json = {}
    if parameters:
        request["parameters"] = [{"name": name, "in": at, **more} for (name, at), more in parameters.items()]
    if bodies:
        content = {"multipart/form-data": _media(forms)} if forms else {}
        content[contract.serializer.content_type] = _media(bodies)
        request["requestBody"] = {"required": needs_body, "content": content}
    return request


def _in_headers(record: Record | None) -> list[tuple[Field, str]]:
    if not (record and record.cls and (headers := header_fields(record.cls))):
        return []
    return [(field, headers[field.name]) for field in record.fields if field.name in headers]


def _forms(schemas: JsonSchemas, request: Shape, fields: list[Field], most_dots: int) -> Iterator[Json]:
    """The multipart form of a request that takes files, if a form can carry all that the request needs."""
    if takes_files(request):
        yield {"type": "object", "properties": {"file": _files(request, {})}, "required": ["file"]}
    elif files := [field for field in fields if takes_files(field.shape)]:
        properties = {field.wire: _files(field.shape, _not_null(schemas.field(field))) for field in files}
        required, carried = [field.wire for field in files if field.required], set(files)
        for name, path in _query_fields(fields, (), most_dots):
            properties[name] = _not_null(schemas.field(path[-1]))
            required += [name] * all(field.required for field in path)
            carried.add(path[0])
        if all(field in carried for field in fields if field.required):
            yield {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _files(shape: Shape, in_json: Json) -> Json:
    # 3.1 asks for `contentMediaType`, but most tools still go by `format`.
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    notes = {key: in_json[key] for key in ("description", "minItems", "maxItems") if key in in_json}
    return (file if takes_one_file(shape) else {"type": "array", "items": file}) | notes


def _version_header(versions: list[Operation]) -> Json:
    names = [each.topic.version for each in versions if each.topic.version]
    return {"required": not versions[0].default, "schema": {"type": "string", "enum": names}}


def _not_null(schema: Json) -> Json:
    """A query says null by leaving the parameter out, and forms are plainer without the choice."""
    if len(options := schema.get("anyOf", ())) == 2 and options[1] == {"type": "null"}:
        notes = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
        options[0].update(notes)  # In place, because `Components` renames references later.
        return cast(Json, options[0])
    return schema


def _record(shape: Shape) -> Record | None:
    only, *others = options_of(shape)
    return only if isinstance(only, Record) and not others else None


def _query_fields(
    fields: list[Field], outer: tuple[Field, ...], most_dots: int
) -> Iterator[tuple[str, tuple[Field, ...]]]:
    for field in fields:
        path = (*outer, field)
        if _is_text(field.shape):
            yield ".".join(each.wire for each in path), path
        elif takes_files(field.shape):
            continue
        elif (record := _record(field.shape)) and field not in outer and len(path) <= most_dots:
            yield from _query_fields(record.fields, path, most_dots)


def _is_text(shape: Shape) -> bool:
    """Whether a query can carry it: it is a single value, or a list of them."""
    parts = [part for o in options_of(shape) for part in (children_of(o) if isinstance(o, Items) else [o])]
    return all(isinstance(o, Leaf) and o.kind != "message" for part in parts for o in options_of(part))


def _responses(contract: Contract, schemas: ReadAndWritten, versions: list[Operation]) -> Json:
    successes, failures = _code_classes(contract)
    responses: Json = {}
    for digit in sorted(successes | failures):
        content = defaultdict(list)
        description = "The service failed" if digit == 5 else "The request was refused"
        if digit in successes:
            description = "Success"
            for kind, schema in _contents(contract, schemas, versions):
                content[kind].append(schema)
        if digit in failures:
            content[contract.serializer.problem_content_type].append({"$ref": PREFIX + _PROBLEM})
        media = {kind: _media(options) for kind, options in content.items()}
        responses[f"{digit}XX"] = {"description": description} | ({"content": media} if media else {})
    if any(map(_raw_forms, versions)):
        responses["304"] = {"description": "Not modified, for a conditional GET"}
    if any(code // 100 == 3 for code in _own_codes(contract)):
        location = {"schema": {"type": "string", "format": "uri-reference"}}
        responses.setdefault("3XX", {"description": "A redirect"})["headers"] = {"location": location}
    return responses


def _own_codes(contract: Contract) -> list[int]:
    to_code = contract.to_code
    return [to_code(Result(status, True)) for status in contract.own_statuses] if to_code else []


def _code_classes(contract: Contract) -> tuple[set[int], set[int]]:
    """The first digits of the codes for success and failure. A handler chooses its status only as it runs."""
    if not (to_code := contract.to_code):
        return {2}, {4, 5}
    successes = {to_code(Result(status, True)) // 100 for status in SUCCESS_STATUSES}
    return successes, {to_code(Result.failure(status)) // 100 for status in FAILURE_TITLES}


def _contents(
    contract: Contract, schemas: ReadAndWritten, versions: list[Operation]
) -> Iterator[tuple[str, Json]]:
    for operation in versions:
        if operation.streams_response:
            for kind in ("application/x-ndjson", "text/event-stream"):
                yield kind, schemas.written.of(get_args(operation.response)[0])
        elif raw := _raw_forms(operation):
            yield "*/*", {"type": "string", "format": "binary"}
            if rest := tuple(
                each for each in union_members(operation.response) if each not in (*raw, NoneType)
            ):
                yield contract.serializer.content_type, schemas.written.of(Union[rest])  # noqa: UP007
        elif operation.response is not NoneType:
            yield contract.serializer.content_type, schemas.written.of(operation.response)


def _raw_forms(operation: Operation) -> list[object]:
    """The members of the response type that are sent as a raw body."""
    members = union_members(operation.response) or (operation.response,)
    return [each for each in members if issubclass(class_of(each) or object, Content)]


def _media(options: list[Json]) -> Json:
    distinct = [schema for at, schema in enumerate(options) if schema not in options[:at]]
    return {"schema": distinct[0] if len(distinct) == 1 else {"anyOf": distinct}}


def _problem_schema() -> Json:
    def texts(*names: str) -> Json:
        return {name: {"type": "string"} for name in names}

    error = {"type": "object", "properties": texts("message", "field", "code"), "required": ["message"]}
    members = texts("type", "title", "benzeneStatus", "detail", "instance")
    members |= {"status": {"type": "integer"}, "errors": {"type": "array", "items": error}}
    members[OUTCOME_UNKNOWN] = {"type": "boolean"}
    return {"type": "object", "properties": members, "required": ["benzeneStatus"]}
