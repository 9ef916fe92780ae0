"""What a part can register for the host, or for other parts, to find: `app.services.add_instance(Gauge, ...)`."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from benzene import Context
from benzene.dispatch.handlers import Handler
from benzene_hosting.parts.access import Requirement
from benzene_hosting.parts.dead_letters import DeadLetterSource
from benzene_hosting.parts.migrations import Migration
from benzene_hosting.parts.part import Mount, Part


class StartupCheck(NamedTuple):
    """Called with the host once every part is bound. It raises `StartupError` for what is wrong."""

    run: Callable[[Any], object]
    #: The documents need what it works out, so it also runs for a host that is only described, and unbound.
    describes: bool = False


class Flusher(NamedTuple):
    """Awaited before a function host returns to a platform that may freeze the process."""

    flush: Callable[[], Awaitable[object]]
    #: After the others, whose own work may give it more to flush.
    last: bool = False


class Gauge(NamedTuple):
    """A level for telemetry to export."""

    name: str
    labels: Mapping[str, str]
    #: It gives `None` for unknown. An `async def` is awaited now and then; any other is called from a thread.
    read: Callable[[], float | None] | Callable[[], Awaitable[float | None]]
    description: str = ""
    unit: str = ""
    #: It only ever rises, and is exported as a counter.
    is_total: bool = False


class OpenPage(NamedTuple):
    """What the health port serves besides the probes, to any caller. `read` gives a content type and a body."""

    path: str
    read: Callable[[], Awaitable[tuple[str, bytes]]]


class LogEnricher(NamedTuple):
    """Gives more fields for every log line of the process. Of two with one field, the earlier wins."""

    fields: Callable[[], Mapping[str, str]]


class CarriedHeader(NamedTuple):
    """A header that an envelope, or an MCP call, takes from the request that carries it."""

    name: str


class PartFilter(NamedTuple):
    """Given each part as it was declared, it returns the one to use. `TestHost` puts in its stand-ins this way."""

    apply: Callable[[Part], Part]


class TimedWork(Protocol):
    """Work that falls due by the `Clock`. `TestHost.advance` runs it."""

    async def run_due(self) -> None:
        """Do all that is due now, and wait for it."""

    def next_due(self) -> datetime | None:
        """Asked after `run_due`: when there will be more."""


class CallerCheck(Protocol):
    """Registered while authentication is on, for work that must not wait for the pipeline's own check."""

    @property
    def policies(self) -> Collection[str]:
        """The names that a requirement may use."""

    async def admits(self, context: Context, requirements: Sequence[Requirement] = ()) -> bool:
        """Whether the caller has an identity and meets these. If not, the context's result is the refusal."""

    async def recognize(self, context: Context) -> None:
        """For work that is open to all: give the context its principal, if the caller can prove one."""

    async def allows(self, context: Context) -> bool:
        """For middleware: the same, for whether the caller may reach this message's handler, policies apart."""

    def requirements_of(self, handler: Handler) -> Sequence[Requirement] | None:
        """What a known caller must meet to reach it; `None` if it is anonymous."""

    def service_principal(self, mounts: Sequence[Mount]) -> Any:
        """The `Principal` of a message that has no credentials; `None` unless one of these mounts is trusted."""

    def authenticators(self, mounts: Sequence[Mount] | None = None) -> Sequence[Any]:
        """Those that count on these mounts, or on any."""

    def issuers(self, mounts: Sequence[Mount] | None = None) -> Sequence[str]:
        """Where callers get tokens for these mounts, or for any."""


class CallerCheckMiddleware(NamedTuple):
    """Runs around `CallerCheck.admits`. It is given the context and `next`, which gives the verdict."""

    handle: Callable[[Context, Callable[[], Awaitable[bool]]], Awaitable[bool]]


#: Keys that the host reads only as instances. Start-up refuses a class or factory, which would be ignored.
READ_AS_INSTANCES = (
    Mount,
    StartupCheck,
    Gauge,
    OpenPage,
    LogEnricher,
    CarriedHeader,
    PartFilter,
    CallerCheckMiddleware,
    DeadLetterSource,
    Migration,
)
