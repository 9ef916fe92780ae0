"""Some versions of the Functions host drop a chunked body. Read as empty, it would give each field its default."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from types import NoneType
from typing import Any, NoReturn
from uuid import UUID

from benzene import Result
from benzene.container.hints import class_of
from benzene.dispatch.versions import Target
from benzene_hosting.configuration import fold, members
from benzene_hosting.http.asgi import AsgiScope, Receive, Refusal, Send
from benzene_hosting.http.service import HttpService

_BARE_VALUES = (str, Number, UUID, Enum, date, time, timedelta)


def announces_body(method: str, headers: Mapping[str, str]) -> bool:
    chunked = "chunked" in headers.get("transfer-encoding", "").lower()
    return method not in ("GET", "HEAD") and (chunked or bool(headers.get("content-length", "").strip(" 0")))


class LostBodyGuard:
    """Serves a request whose announced body is missing, but only if its handler has no use for one."""

    def __init__(self, service: HttpService, targets: Iterable[Target]) -> None:
        self._service = service
        self._targets = list(targets)

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        if self._takes_body(scope):
            # With no content type the service reads the body, and so refuses, before any handler runs.
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"content-type"]
            receive = _refuse
        await self._service(scope, receive, send)

    def _takes_body(self, scope: AsgiScope) -> bool:
        if (endpoint := self._service.route(scope)[0]) is None:
            return False
        if endpoint.topic is None:  # The envelope endpoint, or an application such as MCP.
            return bool(scope["method"] != "DELETE")
        names = {fold(name) for name in endpoint.template.names}
        return not all(
            _filled_by_route(target.request_type, names)
            for target in self._targets
            if target.handler.topic.id == endpoint.topic.id
        )


def _filled_by_route(request_type: Any, names: Collection[str]) -> bool:
    if (fields := members(request_type)) is not None:
        return all(fold(field.key) in names for field in fields.values())
    kind = class_of(request_type) or object
    return kind is NoneType or (bool(names) and issubclass(kind, _BARE_VALUES))


async def _refuse() -> NoReturn:
    advice = "The request's body did not arrive. Send it with Content-Length, and not in chunks."
    raise Refusal(411, Result.bad_request(advice))
