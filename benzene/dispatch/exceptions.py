"""Turns exceptions into results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benzene.container.threads import Overloaded
from benzene.context import Context
from benzene.logs import log
from benzene.results import Result

_OVERLOADED = Result.too_many_requests("Too many requests are waiting for a thread. Try again later.")


class ExceptionMapping(NamedTuple):
    """What `app.map_exception` registers."""

    kind: type[BaseException]
    to_result: Callable[[Any], Result[Any]]


class ExceptionMapper:
    """Chooses the result for an exception from a handler, middleware, a constructor, the serializer or a commit."""

    def to_result(self, error: BaseException, context: Context) -> Result[Any]:
        """A failure: the one that `app.map_exception` names for the nearest class, else `service-unavailable`."""
        mapped = dict(context.invoker.runtime.exception_mappings) if context.invoker else {}
        to_result = next((mapped[cls] for cls in type(error).__mro__ if cls in mapped), None)
        return _unexpected(error, context) if to_result is None else to_result(error)


def record_exception(mapper: ExceptionMapper, context: Context, error: BaseException) -> None:
    """Make `error` the outcome of the invocation, whatever the mapper does."""
    context.error = error
    if isinstance(error, Overloaded):
        context.response_headers["retry-after"] = "1"
        context.result = _OVERLOADED
        return
    try:
        result = mapper.to_result(error, context)
        # The work was rolled back, so calling it a success would lose the message.
        if result.is_successful:
            raise TypeError(f"{type(error).__name__} must be mapped to a failure.") from error
    except Exception as mapping_error:
        result = _unexpected(mapping_error, context)
    context.result = result


def unexpected_failure(context: Context) -> Result[Any]:
    """The result of an exception that nothing maps."""
    return Result.service_unavailable(f"The service failed. Reference: {context.invocation_id}")


def _unexpected(error: BaseException, context: Context) -> Result[Any]:
    log.error("The invocation failed", reference=context.invocation_id, exc_info=error)
    return unexpected_failure(context)
