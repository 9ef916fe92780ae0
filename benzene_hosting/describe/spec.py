"""Answers `benzene:spec`. Names are checked at start-up; the documents are derived when first asked for."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

from pydantic import BaseModel

from benzene import Result, topics
from benzene_hosting.describe.clashes import verify_names
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import StartupCheck
from benzene_hosting.parts.access import Requirement

Json = dict[str, Any]
DOCUMENT_TYPES = ("benzene", "openapi", "asyncapi", "dotnet")
_UNKNOWN_TYPE = f"The type of a spec is one of: {', '.join(DOCUMENT_TYPES)}."


class SpecRequest(BaseModel, defer_build=True):
    type: str | None = None
    format: str | None = None


class _Documents:
    """Each is derived when it is first asked for."""

    def __init__(self, host: Host) -> None:
        self.of = cache(partial(_answer, host))


def _answer(host: Host, kind: str) -> Result[dict[str, Any]]:
    from benzene.contract.canonical import TooLargeToHash

    try:
        return Result.ok(document(host, kind))
    except TooLargeToHash as error:  # As a result it is cached, so that each request does not try again.
        return Result.unexpected_error(str(error))


async def _spec(request: SpecRequest | None, documents: _Documents) -> Result[dict[str, Any]]:
    kind = ((request and request.type) or "benzene").lower()
    if kind not in DOCUMENT_TYPES:
        return Result.not_implemented(_UNKNOWN_TYPE)
    if ((request and request.format) or "json").lower() != "json":
        return Result.not_implemented("The format of a spec is json.")
    return documents.of(kind)


def add_spec(app: AppBuilder) -> None:
    app.services.add_singleton(_Documents)
    app.add_reserved(topics.SPEC, _spec)
    app.services.add_instance(StartupCheck, StartupCheck(verify_names))


def document(host: Host, type: str = "benzene") -> Json:
    """One of `DOCUMENT_TYPES`, for a host that need not be started."""
    # These are imported late, to keep them out of a cold start.
    from benzene.contract import asyncapi_document, contract_document, dotnet_document, openapi_document
    from benzene_hosting.describe.registry import contract_of

    if type not in DOCUMENT_TYPES:
        raise ValueError(_UNKNOWN_TYPE)
    derive = {
        "benzene": contract_document,
        "openapi": openapi_document,
        "asyncapi": asyncapi_document,
        "dotnet": dotnet_document,
    }
    return derive[type](contract_of(host))


def add_routes_to_openapi(
    own: Callable[[], Json],
    host: Host,
    guarded: Callable[[], Iterable[tuple[str, str, Sequence[Requirement]]]] = tuple,
) -> Callable[[], Json]:
    """Wrap a FastAPI application's `openapi`, so that its document has the host's routes as well.

    `guarded` gives the method, path and requirements of each of its own routes that needs a known caller.
    """
    extended: list[Json] = []

    def openapi() -> Json:
        from benzene.contract import Route, add_to_openapi
        from benzene_hosting.describe.registry import contract_of
        from benzene_hosting.describe.security import scopes_of

        found = own()
        if not extended or extended[0] is not found:  # FastAPI keeps its document between calls.
            scopes = {Route(method, path): scopes_of(asked) for method, path, asked in guarded()}
            add_to_openapi(found, contract_of(host), scopes)
            extended[:] = [found]
        return found

    return openapi
