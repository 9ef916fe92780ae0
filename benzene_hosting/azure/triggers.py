"""The bases of the one-way triggers. Each fails its function unless everything that it was given is done."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, TypeVar

from benzene import Context, StartupError
from benzene_hosting.azure.app_settings import host_duration
from benzene_hosting.azure.functions import Trigger
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import Host
from benzene_hosting.oneway import BatchFailed, OneWay
from benzene_hosting.parts import Mount

M = TypeVar("M")
Shape = Literal["queue", "one-shot", "stream"]
#: The shortest of the plans' default timeouts.
_DEFAULT_TIMEOUT = 300


class OneWayTrigger(Trigger, OneWay):
    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *self.outer)

    def require_handler(self, host: Host, topic: str) -> None:
        """For a trigger whose topic is a setting."""
        if not (self.ignore_unmatched or any(topic == each.id for each in host.targets)):
            raise StartupError(f"{self!r} leads to the topic {topic}, which has no handler. Add one for it.")

    async def _run_one(self, message: M, decode: Callable[[M], Context]) -> None:
        if not self.is_done(await self.process(message, decode)):
            raise BatchFailed(f"{self!r} failed. The log has the reason.")


class ConnectedTrigger(OneWayTrigger):
    #: The name of the application setting that holds the connection. Never the connection string itself.
    connection: str = ""

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require("connection")
        if "=" in self.connection:
            raise StartupError(
                f"{self.section}:connection takes the name of an application setting, not a connection string."
            )


class HoldingTrigger(ConnectedTrigger):
    """Waits before failing. The platform redelivers at once, so a short outage would use up every delivery."""

    #: The wait before a message's first failure is reported. It doubles with each further delivery.
    retry_delay: Seconds = 1
    #: The longest wait before a failure is reported. The wait also ends before `functionTimeout`.
    max_retry_delay: Seconds = 60

    def bind(self, host: Host, *outer: Mount) -> None:
        self._host = host
        super().bind(host)

    def deliveries(self, event: Any) -> int:
        return 1

    def longest_lock(self) -> float:
        """For how many seconds the platform keeps a message from other instances."""
        return math.inf

    async def back_off(self, event: Any, began: float) -> None:
        delay = self._host.backoff.delay(self.deliveries(event), self.retry_delay, self.max_retry_delay)
        await self._host.clock.sleep(max(0, min(delay, began + self._time_allowed - time.monotonic())))

    @cached_property
    def _time_allowed(self) -> float:
        """How long an invocation may last. A function that times out takes the whole worker down with it."""
        timeout = host_duration(self._host.config, "functionTimeout") or _DEFAULT_TIMEOUT
        return 0.8 * min(timeout, self.longest_lock())  # The platform's clocks started before ours.
