"""Whether a failure points at a dependency, or may be the fault of one message."""

from benzene import Context, Status
from benzene.dispatch.send_tracker import SendFailed

_UNAVAILABLE = (Status.SERVICE_UNAVAILABLE, Status.TIMEOUT)
#: Known by name, because many clients and database drivers have classes of their own for a lost connection.
_CONNECTION_ERRORS = frozenset({"ConnectionError", "TimeoutError", "gaierror", "OperationalError"})


def is_unavailable(context: Context) -> bool:
    return context.result is not None and context.result.status in _UNAVAILABLE


def blames_a_dependency(error: BaseException | None) -> bool:
    """Whether the cause of a `service-unavailable` result is a lost connection, or no exception at all."""
    if error is None:
        return True
    for _ in range(10):  # Causes can form a circle.
        if _is_outage(error):
            return True
        if (error := error.__cause__ or error.__context__) is None:
            break
    return False


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, SendFailed):
        return error.status in _UNAVAILABLE
    # An unreachable host is a plain `OSError`. Other subclasses, such as a missing file, may concern one message.
    return type(error) is OSError or any(cls.__name__ in _CONNECTION_ERRORS for cls in type(error).__mro__)
