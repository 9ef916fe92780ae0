"""When a delayed send falls due, and whether its route can hold it until then."""

import math
from datetime import UTC, datetime, timedelta

from benzene.outbound.routes import OutboundRoute


def due_time(delay: float | timedelta | None, at: datetime | None, now: datetime) -> datetime:
    """In UTC, and not before `now`."""
    if at is not None:
        if delay is not None:
            raise TypeError("A send takes `delay` or `at`, not both.")
        if not isinstance(at, datetime) or at.utcoffset() is None:
            raise ValueError(f"`at` must be a datetime with a time zone, such as datetime.UTC, not {at!r}.")
    elif not isinstance(delay, timedelta | int | float) or isinstance(delay, bool):
        raise TypeError(f"`delay` must be seconds or a timedelta, not {delay!r}.")
    # In a zone with daylight saving, sums and comparisons go by the wall clock.
    now = now.astimezone(UTC)
    try:
        if at is None:
            at = now + (delay if isinstance(delay, timedelta) else timedelta(seconds=delay or 0))
        return max(at.astimezone(UTC), now)
    except (OverflowError, ValueError):
        raise ValueError(
            f"A send cannot be delayed by {delay!r}." if delay else f"{at!r} is out of range."
        ) from None


def require_holding(route: OutboundRoute, topic: str, wait: timedelta) -> None:
    """Raise `ValueError` if the route cannot hold a message that long: it must never be sent early."""
    longest = math.inf if route.outbox else route.sender.longest_delay
    if not longest or wait.total_seconds() > longest:
        most = f"for at most {longest:g} seconds" if longest else "for no time"
        raise ValueError(
            f"{topic!r} cannot be delayed: {route.sender!r} holds a message {most}. Route it with outbox=True."
        )
