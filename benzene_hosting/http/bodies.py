"""Reads request bodies, within limits on each one's size and pauses, and a memory budget for all."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from benzene import PayloadError, Result
from benzene.container.shield import resume
from benzene.timers import TimeLimit
from benzene_hosting.http.asgi import Receive, Refusal
from benzene_hosting.parts.budget import SMALL_REQUEST, MemoryBudget

_NO_ROOM = Result.too_many_requests("The service is receiving too many large bodies.")


class ClientLeft(PayloadError):
    def __init__(self) -> None:
        super().__init__(Result.bad_request("The request ended before its body did."))


class BodyReader:
    """Bytes count from when they arrive, since a declared length costs its sender nothing.

    Past the budget a request is refused. If it waited, unfinished bodies could all be waiting for each other.
    """

    def __init__(self, limit: int, budget: int, longest_pause: float) -> None:
        self._limit = limit
        self._longest_pause = longest_pause
        self._stalled = Result.timeout(f"No more of the body arrived for {longest_pause:g} seconds.")
        self._small = min(limit, SMALL_REQUEST)
        #: Each request's key in the budget is its `receive`.
        self.budget = MemoryBudget(max(budget, limit))

    async def read(self, headers: Mapping[bytes, bytes], receive: Receive, limit: int = 0) -> bytes:
        """The whole body. It counts against the budget until the caller releases `receive`."""
        small, limit = (min(limit, SMALL_REQUEST), limit) if limit else (self._small, self._limit)
        if has_length := b"content-length" in headers:
            declared_length(headers, limit)
        has_body = has_length or b"transfer-encoding" in headers
        message = await (self.receive(receive) if has_body else receive())
        first: bytes = message.get("body", b"")
        if not message.get("more_body") and len(first) <= small and message["type"] == "http.request":
            return first
        body = bytearray()
        while message["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > limit:
                raise over_limit("The body", limit)
            if not self.budget.hold(receive, len(body)):
                raise no_room()
            if not message.get("more_body"):
                return bytes(body)
            message = await self.receive(receive)
        raise ClientLeft

    async def lines(self, receive: Receive, ended: Callable[[], None] | None) -> AsyncIterator[bytes]:
        """An NDJSON body, line by line. The limit is on a line."""
        pending, more = bytearray(), True
        while more:
            try:
                message = await self.receive(receive)
            except Refusal as refusal:
                raise PayloadError(refusal.result) from None
            if message["type"] != "http.request":
                raise ClientLeft
            more = message.get("more_body", False)
            *whole, rest = (message.get("body", b"") + (b"" if more else b"\n")).split(b"\n")
            if whole:
                whole[0], pending = bytes(pending) + whole[0], bytearray()
            pending += rest
            longest = max(map(len, (pending, *whole)))
            if longest > self._limit:
                reason = f"A line of the body is over the limit of {self._limit} bytes."
                raise PayloadError(Result.bad_request(reason))
            if not self.budget.hold(receive, longest):
                raise PayloadError(_NO_ROOM)
            if ended and not more:
                ended()
            for line in whole:
                if line.strip():
                    yield line

    async def receive(self, receive: Receive) -> Any:
        """The next message. A client that has stalled or vanished would keep its share of the limits for ever."""
        try:
            waited = next(steps := receive().__await__())
        except StopIteration as end:  # Most bodies arrive with their headers, and need no time limit.
            return end.value
        try:
            with TimeLimit(self._longest_pause):
                return await resume(steps, waited)
        except TimeoutError:
            raise Refusal(408, self._stalled, (b"connection", b"close")) from None


def declared_length(headers: Mapping[bytes, bytes], limit: int) -> int:
    """0 if the request gives none. Raises `Refusal` if it is over the limit."""
    if not (text := headers.get(b"content-length", b"")).isdigit():
        return 0
    if len(text) > 18 or (length := int(text)) > limit:  # `int` raises for thousands of digits.
        raise over_limit("The body", limit)
    return length


def over_limit(what: str, limit: int, unit: str = "bytes") -> Refusal:
    return Refusal(413, Result.bad_request(f"{what} is over the limit of {limit} {unit}."))


def no_room() -> Refusal:
    return Refusal(429, _NO_ROOM, (b"retry-after", b"1"))
