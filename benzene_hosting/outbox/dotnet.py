"""The outbox that Benzene for .NET kept in the same database, whose messages no relay here would send."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.host import Host
from benzene_hosting.parts import MigrationReport

_LOOK_TIMEOUT = 5
#: .NET's relay polls every 5 seconds and leases for two minutes. An older message is failing, or has no relay.
_OVERDUE = 300


class Unsent(NamedTuple):
    pending: int = 0
    #: .NET has given these up.
    parked: int = 0
    #: The age of the oldest that is pending.
    oldest_seconds: float = 0


class DotnetOutbox(ABC):
    #: The name of .NET's table.
    name: str

    @abstractmethod
    async def unsent(self) -> Unsent:
        """The counts, which are zero if there is no such table."""

    @abstractmethod
    async def take_over(self, host: Host, dry_run: bool) -> MigrationReport:
        """Move what is pending to the queue and what is parked to its dead letters, as a `Migration` does."""


class Tally:
    """Decides whether each message can move, and counts it for the report."""

    def __init__(self, host: Host, what: str) -> None:
        self._host, self._what = host, what
        self._moved, self._left = Counter[str](), Counter[str]()

    def can_move(self, topic: str, *, parked: bool, leased: bool) -> bool:
        """A parked message becomes a dead letter, which needs no route yet."""
        if not parked and leased:
            self.left("that .NET's relay has leased. Run this again in two minutes")
        elif not parked and self._host.outbound.find(topic) is None:
            self.left(f"with the topic {topic!r}, which no outbound route carries")
        else:
            return True
        return False

    def moved(self, *, parked: bool) -> None:
        self._moved[f"parked {self._what} to the dead letters" if parked else f"pending {self._what}"] += 1

    def left(self, why: str, *, parked: bool = False) -> None:
        self._left[f"{'parked' if parked else 'pending'} {self._what} {why}"] += 1

    def report(self) -> MigrationReport:
        return MigrationReport(self._moved, self._left)


async def refuse_unsent(outbox: DotnetOutbox, setting: str) -> None:
    try:
        async with asyncio.timeout(_LOOK_TIMEOUT):
            pending, parked, _ = await outbox.unsent()
    except Exception as error:  # The database may be down, or the table another role's. Health looks again.
        log.warning(f"Could not look for unsent messages in .NET's {outbox.name}", error=type(error).__name__)
        return
    if pending or parked:
        raise StartupError(
            f".NET's table {outbox.name} has {pending} pending and {parked} parked messages, which this service "
            f"would never send. Run `benzene migrate` to take them over. While .NET's relay still runs, set "
            f"{setting} to beside. If the table is another service's, set it to ignore."
        )


async def add_to_health(outbox: DotnetOutbox, data: dict[str, Any], beside: bool) -> bool:
    """Count its messages among those in `data`, and say whether they need attention."""
    try:
        pending, parked, oldest = await outbox.unsent()
    except Exception as error:
        data[outbox.name] = {"error": type(error).__name__}
        return True
    if not (pending or parked):
        return False
    data["waiting"] += pending
    data["oldestSeconds"] = max(data["oldestSeconds"], round(oldest, 1))
    data[outbox.name] = {"pending": pending, "parked": parked}
    return not beside or parked > 0 or oldest > _OVERDUE
