"""One job: what is sent, and when."""

import re
from dataclasses import field
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any, Final, Self
from zoneinfo import ZoneInfo

from pydantic import Field

from benzene import StartupError, Topic
from benzene_hosting.configuration import Configuration, Seconds
from benzene_hosting.parts import Part
from benzene_hosting.scheduling.schedule import Cron, Interval, Schedule

#: How long a run may take, unless its job or its route allows more.
DEFAULT_TIMEOUT: Final = 3600
_CENTURY: Final = 100 * 365 * 24 * 3600


class Job(Part):
    """Give it `cron` or `every`. Its `name` is by default its topic."""

    #: Required. The first argument: the topic that each tick is sent to.
    topic: str = field(kw_only=False)
    #: The second argument: the request of each run.
    message: Any = field(default=None, kw_only=False)
    #: The topic's version.
    version: str = ""
    #: Minute, hour, day of the month, month and day of the week. A sixth field in front gives seconds.
    cron: str | None = None
    #: In place of `cron`: the interval, in seconds or as a `timedelta`. Ticks count from 1970 in UTC.
    every: Annotated[Seconds, Field(ge=0.001, le=_CENTURY)] | None = None
    #: The IANA name of the zone that `cron` is read in, such as `Europe/London`. Windows names are refused.
    timezone: str = "UTC"
    #: A run that takes longer is cancelled, and has failed. By default an hour, or its route's timeout if longer.
    timeout: Annotated[Seconds, Field(gt=0)] | None = None

    @property
    def label(self) -> str:
        return self.name or str(self.topic)

    @property
    def section(self) -> str:
        """Only the label's letters and digits: a colon would nest the section, and few signs suit a variable's name."""
        return "benzene:job_" + "_".join(re.findall(r"[^\W_]+", self.label))

    @property
    def address(self) -> Topic:
        return Topic(self.topic, self.version)

    @property
    def key(self) -> str:
        """The ordering key of its messages."""
        return f"job:{self.label}"

    def message_id(self, tick: datetime) -> str:
        return f"{self.key}@{tick.isoformat()}"

    def headers(self, tick: datetime) -> dict[str, str]:
        return {"benzene-job": self.label, "benzene-tick": tick.astimezone(self._zone()).isoformat()}

    def filled(self, config: Configuration) -> Self:
        job = super().filled(config)
        # A schedule in the settings replaces one of the other kind in code.
        has_cron, has_every = (f"{self.section}:{name}" in config for name in ("cron", "every"))
        if has_cron != has_every:
            job.cron, job.every = (job.cron, None) if has_cron else (None, job.every)
        return job

    def schedule(self) -> Schedule:
        """Raises `StartupError` if the schedule or its time zone is invalid."""
        zone = self._zone()
        if self.every is not None and self.cron is None:
            return Interval(self.every)
        if self.cron is None or self.every is not None:
            raise StartupError(f'{self!r} needs one schedule: either cron="0 9 * * *" or every=seconds.')
        self.require_installed("cron", "cronsim")
        try:
            return Cron(self.cron, zone)
        except ValueError as error:
            raise StartupError(
                f"{self!r} has the cron expression {self.cron!r}: {error}. Give minute, hour, day-of-month, "
                'month and day-of-week, as in "0 9 * * 1-5".'
            ) from None

    def _zone(self) -> tzinfo:
        try:
            return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise StartupError(
                f'{self!r} has the unknown time zone {self.timezone!r}. Give a name such as "Europe/London".'
            ) from None

    def __repr__(self) -> str:
        return f"Job({self.label!r})"
