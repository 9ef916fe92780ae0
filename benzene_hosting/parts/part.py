"""The parts that an application declares and configuration completes, and their life cycle.

Parameters that follow a life-cycle method's fixed ones are injected, which is why the methods here take any.
`app` is an `AppBuilder` and `host` a `Host`; both are built on this module, so it cannot name them.
"""

import copy
import dataclasses
import importlib.util
import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self, dataclass_transform

from pydantic import TypeAdapter, ValidationError

from benzene import Context, Result, SendContext, StartupError
from benzene_hosting.configuration import Configuration, Seconds, missing_setting
from benzene_hosting.parts.host_kind import HostKind


class MissingSettings(StartupError):
    """A part lacks settings of its own, whatever else the application declares."""


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class _Fields:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(kw_only=True, repr=False, eq=False)(cls)


class Part(_Fields):
    """Each annotated attribute is a keyword argument, and a setting in the section `benzene:<name>`.

    Making one does nothing. Each host that uses it works on a copy with the settings filled in.
    """

    #: Names its section, `benzene:<name>`, and is needed to use two of one class. It is set in code only.
    #: By default it is the class name in snake case.
    name: str = ""
    #: A disabled part does nothing and imports nothing.
    enabled: bool = True

    #: Modules that must be installed, and the extra that brings them.
    needs: ClassVar[tuple[str, ...]] = ()
    extra: ClassVar[str] = ""
    #: Start before the other features, stores and senders, and stop after them, so as to see all that they do.
    starts_first: ClassVar[bool] = False

    @property
    def section(self) -> str:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])(?!Mq|Db)", "_", type(self).__name__)
        return f"benzene:{self.name or words.lower()}"

    @property
    def children(self) -> Sequence[Any]:
        """The parts and middleware that it was given, whether or not this host uses it."""
        return ()

    def configure(self, app: Any, /) -> None:
        """Register what it needs: services, health checks, other parts. The container is not built yet."""

    def bind(self, host: Any, /, *services: Any, **named: Any) -> None:
        """Prepare, without I/O, and raise `StartupError` for what is wrong. `benzene check` runs this too."""

    async def start(self, host: Any, /, *services: Any, **named: Any) -> None:
        """Open clients, or begin taking messages, and return. A peer that is down must not fail this."""

    async def stop(self, *services: Any, **named: Any) -> None:
        """Flush and close. A mount is first given how many seconds its running work may take."""

    def require(self, *settings: str) -> None:
        """Fail start-up if any of these settings has no value."""
        if unset := [setting for setting in settings if not getattr(self, setting)]:
            raise MissingSettings(*(missing_setting(f"{self.section}:{setting}") for setting in unset))

    def is_enabled(self, config: Configuration) -> bool:
        """Reads only `enabled`, because the other settings may be given only on another host."""
        switch = config.get(f"{self.section}:enabled", self.enabled)
        try:
            return switch if isinstance(switch, bool) else TypeAdapter(bool).validate_python(switch)
        except ValidationError:
            return True

    def filled(self, config: Configuration) -> Self:
        """A copy with its settings read and validated."""
        part = copy.copy(self)
        config.fill(part, self.section)
        part.name = self.name
        return part

    def require_installed(self, extra: str, *modules: str) -> None:
        if missing := [module for module in modules if not _installed(module)]:
            advice = f" Install benzene-hosting with the extra [{extra}]." if extra else ""
            raise StartupError(f"{self!r} needs {' and '.join(missing)}, which is not installed.{advice}")

    def __repr__(self) -> str:
        # Settings stay out: they hold passwords.
        return f"{type(self).__name__}(name={self.name!r})" if self.name else type(self).__name__


class _Piped(Part):
    #: Not annotated, because an annotation would make it a setting.
    middleware = tuple[Any, ...]()

    @property
    def children(self) -> Sequence[Any]:
        return self.middleware

    def use(self, middleware: Any) -> Self:
        """Add middleware for this part's messages alone."""
        self.middleware += (middleware,)
        return self


class Mount(_Piped):
    """An inbound transport. A host that is not among its `hosts` ignores it altogether."""

    #: Globs of the topics that it serves; by default, all. Other topics are unmatched here.
    #: `!glob` bars the topics that it fits, a `benzene:` topic too.
    handles: list[str] | None = None
    #: With authentication on: its messages need no credentials, and act as a service principal.
    trusted: bool = False

    hosts: ClassVar[frozenset[str]] = frozenset({HostKind.SERVER})
    #: Its name in contexts, logs and the contract document.
    transport: ClassVar[str] = ""
    #: Whether it opens a port, which it may not under `asgi_app` and `add_benzene`.
    listens: ClassVar[bool] = False
    #: Drain after the other mounts and the background services, which may still send to it.
    stops_last: ClassVar[bool] = False
    #: Once it has stopped it cannot start again, and nor can its host.
    runs_once: ClassVar[bool] = False
    #: Whether callers wait for an answer.
    replies: ClassVar[bool] = True
    #: Whether its messages can bring credentials at all. If not, authentication needs `trusted`.
    carries_credentials = True
    #: Globs of the headers that its broker or platform adds, whose values differ between two deliveries.
    incidental_headers: ClassVar[tuple[str, ...]] = ()

    def origin_of(self, context: Context) -> dict[str, Any]:
        """Where a message came from, as far as its headers do not show it: its queue, routing key and the like.

        Idempotency replays a result only to a message with the same values. So a resend or a dead letter must give
        those of the original, or `None` for one that it does not show. `subscription` names the receiver.
        """
        return {}

    def ordering_key(self, context: Context) -> str | None:
        """Messages with the same key come in order, and their subscribers' copies keep it."""
        return self.origin_of(context).get("key")

    def comparable_body(self, context: Context) -> Any:
        """The body, less what its transport puts there that differs between two sends, such as a trace."""
        return context.body


class Sender(_Piped):
    """An outbound transport: the bottom step of a send pipeline."""

    #: How long a send may take, unless it or its route says otherwise.
    timeout: Seconds = 30

    transport: ClassVar[str] = ""
    #: Whether it puts `SendContext.body` on a wire.
    serializes: ClassVar[bool] = True
    #: Whether it calls this host's own handlers, and so is not caught by `TestHost`.
    local: ClassVar[bool] = False

    @property
    def longest_delay(self) -> float:
        """For how many seconds its broker can hold a message back. Above 0, `send` must keep to `not_before`."""
        return 0

    @property
    def claim_check_threshold(self) -> float:
        """For a broker of small messages: a body of this many bytes goes by claim check, even below its threshold."""
        return math.inf

    async def send(self, send: SendContext, /, *services: Any, **named: Any) -> Result[Any]:
        """Deliver one message. The deadline is enforced, and exceptions become results, around this."""
        raise NotImplementedError


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False
