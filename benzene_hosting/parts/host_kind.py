"""The kinds of host, and what each can do."""

from enum import StrEnum


class HostKind(StrEnum):
    SERVER = "server"
    WEB = "web"
    WORKER = "worker"
    LAMBDA = "lambda"
    FUNCTIONS = "functions"
    IN_PROCESS = "in-process"
    TEST = "test"

    @property
    def runs_consumers(self) -> bool:
        """It polls brokers itself."""
        return self in (HostKind.SERVER, HostKind.WORKER)

    @property
    def runs_servers(self) -> bool:
        """It takes requests from the network, and not from a platform's events."""
        return self in (HostKind.SERVER, HostKind.WEB)

    @property
    def may_freeze(self) -> bool:
        """Its platform may freeze or end the process between invocations, so nothing can wait in memory."""
        return self in (HostKind.LAMBDA, HostKind.FUNCTIONS)

    @property
    def starts_cold(self) -> bool:
        """A caller waits while the process starts, so whatever can be put off should be."""
        return self is HostKind.LAMBDA

    @property
    def owns_process(self) -> bool:
        """It is the program, and so may set up logging for all of it."""
        return self not in (HostKind.IN_PROCESS, HostKind.TEST)

    @property
    def owns_stdio(self) -> bool:
        """Its standard input and output are free to carry a protocol."""
        return self is HostKind.WORKER

    @property
    def relays_logs(self) -> bool:
        """Its platform collects logs through a `logging` handler of its own, and not from stderr."""
        return self is HostKind.FUNCTIONS

    @property
    def is_test(self) -> bool:
        """It reads no environment, and must reach no server."""
        return self is HostKind.TEST
