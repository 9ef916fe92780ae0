"""The framework's logger. structlog is imported with the first line, which keeps it off cold starts."""

from collections.abc import Callable
from functools import cache
from typing import Any


class _Log:
    #: Set by a host that has put off configuring structlog.
    prepare: Callable[[], None] | None = None

    def __getattr__(self, method: str) -> Any:
        if self.prepare is not None:
            self.prepare()
        return getattr(_logger().bind(), method)


@cache
def _logger() -> Any:
    """A proxy, which follows changes to structlog's configuration."""
    import structlog

    return structlog.wrap_logger(None, cache_logger_on_first_use=False)


log = _Log()
