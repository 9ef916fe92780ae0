"""What a service declares that it sends, and the table of who carries each topic."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from benzene.clock import Clock
from benzene.dispatch.pipeline import Step
from benzene.formats import MediaFormats
from benzene.ids import IdGenerator
from benzene.scope import Scope
from benzene.topics import Topic, topic_matcher


class Declaration(NamedTuple):
    """Something the service puts on the wire: an event it defines, or a send to another's topic."""

    topic: Topic
    message_type: Any
    #: `None` for an event or a one-way send.
    response_type: Any
    is_event: bool


class OutboxWriter(Protocol):
    """The last step of a route with `outbox=True`. The outbox registers it."""

    async def save(self, send: Any) -> None:
        """Store a `SendContext` in its scope's transaction, and set its result."""

    async def cancel(self, scope: Scope, message_id: str) -> bool:
        """Withdraw a message in the scope's transaction, and say whether there was one."""


class OutboundRoute:
    """The topics that one sender carries. The host fills in the rest when it is built."""

    #: The application's outbound middleware, the route's, and then `deliver` or the outbox.
    pipeline: Step
    #: The sender's own middleware and the transport.
    deliver: Step
    transport: str
    #: Seconds that a send may take, unless it names its own.
    timeout: float
    #: The enabled sender; `None` if start-up is failing for want of one.
    sender: Any = None
    #: All the middleware that its sends pass, outermost first.
    middleware: Sequence[Any] = ()
    #: A feature added this route, for a topic that the application had not routed.
    implied = False

    def __init__(self, topics: str, idempotent: bool, outbox: bool = False) -> None:
        self.topics = topics
        self.idempotent = idempotent
        #: Its sends are saved with the scope's work, and delivered once that has committed.
        self.outbox = outbox
        self.matches = topic_matcher([topics])


class OutboundRoutes:
    """An exact topic wins; otherwise the first glob that fits."""

    def __init__(
        self,
        routes: Sequence[OutboundRoute],
        declarations: Sequence[Declaration],
        ids: IdGenerator,
        clock: Clock,
        formats: MediaFormats | None = None,
    ) -> None:
        self.routes = routes
        self.declared = {declaration.topic: declaration for declaration in declarations}
        #: Names the messages that are sent.
        self.ids = ids
        self.clock = clock
        self.formats = formats or None
        self._exact = {route.topics: route for route in routes}

    def find(self, topic: str) -> OutboundRoute | None:
        if exact := self._exact.get(topic):
            return exact
        for route in self.routes:
            if route.matches(topic):
                return route
        return None
