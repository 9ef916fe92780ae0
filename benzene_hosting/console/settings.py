"""The settings of `Console`."""

from dataclasses import field

from benzene_hosting.configuration import Count
from benzene_hosting.parts import Feature


class ConsoleSettings(Feature):
    #: Where the console is served.
    path: str = "/benzene/console"
    #: The role that each visitor needs. Without one, the console serves only this machine, only in Development,
    #: and only by the link that is logged at start-up.
    role: str = ""
    #: With a role: the names that it is reached by, as in the `Host` header, besides `localhost` and loopback
    #: addresses. Any other is refused.
    hosts: list[str] = field(default_factory=list)
    #: The addresses of other Benzene services, whose contracts it reads for its picture.
    peers: list[str] = field(default_factory=list)
    #: How many of the latest invocations each process remembers. Under `--workers`, the page has those of all workers.
    recent: Count = 1000
