"""All that goes beyond SQLAlchemy's public interface, which does not tell of `with` blocks."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sqlalchemy.orm import Session


def is_in_block(session: Session) -> bool:
    return session._trans_context_manager is not None


@cache
def on_leaving_block(cls: type, listener: Callable[[Any], None], method: str = "__exit__") -> None:
    """For a block that ends normally. Its events are those of `close()`, or of an error that is leaving it."""
    leave = getattr(cls, method)

    def tell_and_leave(self: Any, kind: Any, error: Any, traceback: Any) -> Any:
        try:
            if kind is None:
                listener(self)
        finally:
            leaving = leave(self, kind, error, traceback)
        return leaving

    setattr(cls, method, tell_and_leave)
