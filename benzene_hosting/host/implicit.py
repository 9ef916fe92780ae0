"""Services that need no registration: the context, loggers, and SDK clients that have an obvious default."""

import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any

from benzene import Context, PayloadError, Result, Scope
from benzene.container.graph import Graph, Need
from benzene.container.hints import class_of, name_of
from benzene.container.node import Lifetime, Node
from benzene.container.wrappers import unwrap
from benzene.logs import log

if TYPE_CHECKING:
    from ssl import SSLContext

    from aiohttp import ClientSession


def implicit_service(graph: Graph, need: Need) -> Node | None:
    if (cls := class_of(need.key)) is None:
        return None
    if issubclass(cls, Context):
        context = _shared(graph, Node.view(Context, Lifetime.SCOPED, _context_of, graph.scope_node))
        if cls is Context:
            return context
        # The answer to `scope.get` is kept for the key, so it cannot depend on who asks.
        narrow = partial(_context_as, cls, need.required or need.consumer is None)
        return Node.view(cls, Lifetime.TRANSIENT, narrow, context)
    if need.key is logging.Logger:
        return Node.view(cls, Lifetime.TRANSIENT, partial(logging.getLogger, _logger_name(need.consumer)))
    # These are known by name, because importing their libraries would slow every start.
    library = cls.__module__.partition(".")[0]
    if library == "structlog" and "Logger" in cls.__name__:
        return Node.view(need.key, Lifetime.TRANSIENT, _bound_logger, graph.scope_node)
    if need.required and need.key is cls and (factory := _SDK_CLIENTS.get((library, cls.__name__))):
        return _shared(graph, Node(cls, Lifetime.SINGLETON, partial(factory, cls)))
    return None


def _shared(graph: Graph, node: Node) -> Node:
    """The first node that was made for its key, so that all who ask get one object."""
    return graph.nodes.setdefault((implicit_service, node.key), node)


def _context_of(scope: Scope) -> Context:
    context: Context | None = scope.context
    if context is None:
        raise LookupError("There is no Context here: this scope does not belong to an invocation.")
    return context


def _context_as(cls: type[Context], required: bool, context: Context) -> Context | None:
    """The context as a transport's own kind, such as `HttpContext`."""
    if isinstance(context, cls):
        return context
    if required:
        reason = f"The topic needs {cls.__name__}, so it is served only by that transport's own routes."
        raise PayloadError(Result.not_implemented(reason))
    return None


def _bound_logger(scope: Scope) -> Any:
    return log.bind(**scope.context.log_fields) if scope.context else log.bind()


def _logger_name(consumer: Any) -> str | None:
    """The module and name of the class or function that asks; for a method, those of its class."""
    if consumer is None:
        return None
    code = unwrap(consumer)
    owner = class_of(code) or (type(code.__self__) if hasattr(code, "__self__") else code)
    return f"{owner.__module__}.{name_of(owner)}"


def new_client_session(
    max_connections: int | None = None,
    keep_alive: float | None = None,
    tls: "SSLContext | None" = None,
    proxy: str | None = None,
) -> "ClientSession":
    """The session of whatever needs one where none is registered. The caller closes it."""
    from aiohttp import ClientSession, DummyCookieJar, TCPConnector

    connector = TCPConnector(
        limit=100 if max_connections is None else max_connections,
        # Many servers close an idle connection after 5 s, which would race a request.
        keepalive_timeout=4 if keep_alive is None else keep_alive,
        ssl=tls or True,
    )
    # One caller's cookies must not reach the next.
    return ClientSession(connector=connector, cookie_jar=DummyCookieJar(), proxy=proxy)


async def _client_session(cls: Any) -> AsyncIterator[Any]:
    async with new_client_session() as session:
        yield session


_SDK_CLIENTS: dict[tuple[str, str], Any] = {
    ("aiohttp", "ClientSession"): _client_session,
    ("boto3", "Session"): lambda cls: cls(),
}
