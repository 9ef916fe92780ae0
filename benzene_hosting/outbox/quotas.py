"""How much of the relay each route may use, so that a silent destination fills only its own part."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from benzene.outbound import OutboundRoute
from benzene_hosting.host import Host


class Candidate(NamedTuple):
    """A message that is due, without its content."""

    id: int
    topic: str
    lane: int | None
    size: int
    #: Its last lease ran out, so the process that had it died or froze.
    lapsed: bool = False
    #: That has also happened to a lease that held it alone.
    suspect: bool = False

    @property
    def order(self) -> object:
        """The same for messages that must go in order."""
        return (self.id,) if self.lane is None else self.lane


@dataclass(slots=True)
class _Room:
    """What a route has left. The last message that it takes may overdraw `size`."""

    lanes: int
    size: int
    #: It has had its turn, and the other routes are having theirs.
    resting: bool = False

    @property
    def is_full(self) -> bool:
        return self.lanes <= 0 or self.size <= 0 or self.resting


class Quotas:
    """A whole lane counts against the route that it is sending on, because that is what it waits for."""

    def __init__(
        self, host: Host, lanes: Mapping[OutboundRoute | None, int], size: int, on_refusal: Callable[[], None]
    ) -> None:
        """`lanes` has each route, and `None` for the topics that no route carries."""
        self._find = host.outbound.find
        self._routes = [route for route in host.outbound.routes if route.outbox]
        share = max(size // max(len(self._routes), 1), 1)
        self._rooms = {route: _Room(count, share) for route, count in lanes.items()}
        #: Called when a running lane has to stop, because its next message is for a full route.
        self.on_refusal = on_refusal
        #: The last `admit` stopped early, so as to lease a message alone.
        self.stopped_early = False

    @property
    def any_full(self) -> bool:
        return any(room.is_full for room in self._rooms.values())

    @property
    def all_full(self) -> bool:
        return self.any_full and all(self._rooms[route].is_full for route in self._routes)

    def room_for(self, topic: str) -> _Room:
        return self._rooms[self._find(topic)]

    def rest(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self.room_for(topic).resting = True

    def end_rest(self) -> bool:
        """Whether any route was resting."""
        resting = [room for room in self._rooms.values() if room.resting]
        for room in resting:
            room.resting = False
        return bool(resting)

    def goes_alone(self, candidate: Candidate) -> bool:
        """Whether to lease it alone: its handler may have crashed the process, and would do so to every batch."""
        return candidate.lapsed and (route := self._find(candidate.topic)) is not None and route.sender.local

    def admit(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """The candidates that fit, in order. A route with any room takes a message, however large."""
        left: dict[OutboundRoute | None, _Room] = {}
        #: What each lane draws on. `None` if its first message did not fit, so that none of it may go.
        lanes: dict[object, _Room | None] = {}
        admitted: list[Candidate] = []
        self.stopped_early = False
        for candidate in candidates:
            if (lane := candidate.order) not in lanes:
                if (route := self._find(candidate.topic)) not in left:
                    left[route] = replace(self._rooms[route])
                lanes[lane] = None if left[route].is_full else left[route]
                left[route].lanes -= 1
            if (room := lanes[lane]) is not None and room.size > 0:
                if self.goes_alone(candidate):
                    self.stopped_early = True
                    return admitted or [candidate]
                room.size -= candidate.size
                admitted.append(candidate)
        return admitted


class Place:
    """What one running lane uses."""

    def __init__(self, quotas: Quotas, topic: str, size: int) -> None:
        self._quotas = quotas
        self._size = size
        self._enter(quotas.room_for(topic))

    def move_to(self, topic: str) -> bool:
        """Follow the lane to its next message. False if that is for another route, which is full."""
        if (room := self._quotas.room_for(topic)) is not self._room:
            if room.is_full:
                self._quotas.on_refusal()
                return False
            self.leave()
            self._enter(room)
        return True

    def leave(self) -> None:
        self._room.lanes += 1
        self._room.size += self._size

    def _enter(self, room: _Room) -> None:
        self._room = room
        room.lanes -= 1
        room.size -= self._size
