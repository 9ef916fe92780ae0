"""What an HTTP binding declares of itself, since this package lies below the bindings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Protocol

from benzene import Result
from benzene_hosting.host import Host


@dataclass(frozen=True)
class HttpEndpoint:
    """The base of the endpoints that the documents list as HTTP routes."""

    method: str
    path: str
    topic: str
    version: str = ""
    _: KW_ONLY
    #: These four are for OpenAPI. `failures` are statuses, or a description for each.
    tags: Sequence[str] = ()
    summary: str = ""
    failures: Sequence[str] | Mapping[str, str] = ()
    deprecated: bool = False

    def __post_init__(self) -> None:
        for name in ("tags", "failures"):
            if isinstance(only := getattr(self, name), str):
                object.__setattr__(self, name, [only])


class StatusCodes(Protocol):
    def to_code(self, result: Result[Any]) -> int: ...


class HttpPaths(NamedTuple):
    """Where the binding serves the profile's endpoints. An empty path is off."""

    invoke: str | None
    health: str | None
    spec: str | None
    #: The application's code has moved one. A deployment may do that and keep the claim, but code may not.
    moved_in_code: bool
    #: Gives what chooses a response's code, also for a host that is only described.
    status_codes: Callable[[Host], StatusCodes]
    #: The statuses that the settings give a code.
    own_statuses: tuple[str, ...] = ()


def http_paths(host: Host) -> HttpPaths | None:
    return next(iter(host.services.instances(HttpPaths)), None)
