"""What middleware and services know about one invocation."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from benzene.headers import Headers
from benzene.ids import IdGenerator
from benzene.lazy import lazy
from benzene.results import Result
from benzene.scope import Scope
from benzene.topics import Topic

T = TypeVar("T")
Completed = Callable[[Result[Any] | None], object]


class Context:
    """One invocation. Defaults live on the class, so that a context costs only what a transport sets."""

    scope: Scope
    #: The `Invoker` that runs this invocation.
    invoker: Any = None
    result: Result[Any] | None = None
    #: The handler's own result, which middleware may since have replaced.
    handled: Result[Any] | None = None
    #: The result that `response_body` was written for.
    written: Result[Any] | None = None
    #: The successful payload in the transport's form, once it has been written.
    response_body: Any = None
    #: The `Target` that the router chose; `None` until then, and when nothing matched.
    target: Any = None
    #: Set by a binding that has a handler of its own, in place of routing by topic.
    fixed_target: Any = None
    #: The last (invoker, topic, target) that was selected, cached so that every step sees the same target.
    selection: tuple[Any, Topic | None, Any] = (None, None, None)
    #: The target that authorization has let this caller reach.
    authorized_target: Any = None
    #: Asked by the router before it calls any target but `authorized_target`. A refusal also sets `result`.
    may_dispatch: "Callable[[Context], Awaitable[bool]] | None" = None
    #: The exception behind a failed result.
    error: BaseException | None = None
    #: No handler is registered or reachable for the topic id, at any version.
    unmatched = False
    #: Part of a streamed request has been read, or part of a streamed response sent.
    streamed = False
    message_id: str | None = None
    #: Where the id is a position in a stream: the second in which the record was written, or 0 if unknown.
    #: A recreated stream reuses its positions, and this tells its records from the old stream's.
    appended_at = 0
    #: 1 on the first delivery; `None` where the transport does not count.
    delivery_count: int | None = None
    #: A `time.monotonic()` value.
    deadline: float | None = None
    #: The caller left, or the host gave up waiting.
    cancelled = False
    #: Another invocation of this host is waiting for this one.
    nested = False
    #: The pipeline has ended and the scope is closing, which nothing may interrupt.
    closing = False
    #: The invocation's `SendTracker`; `None` until something asks for a `MessageSender`.
    sends: Any = None
    #: `native` without setting `native_read`, for bindings and features whose reads do not shape the result.
    raw: Any = None
    #: `native` has been read, so a result may depend on any part of it.
    native_read = False
    _response_headers: Headers | None = None
    _callbacks: tuple[Completed, ...] = ()

    def __init__(
        self,
        topic: Topic,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        transport: str = "in-process",
        native: Any = None,
    ) -> None:
        self.topic = topic
        self.body = body
        self.transport = transport
        self.raw = native
        if headers is not None:
            self.headers = headers if type(headers) is Headers else Headers.of(headers)

    @property
    def native(self) -> Any:
        """The transport's own object for this message."""
        self.native_read = True
        return self.raw

    @native.setter
    def native(self, value: Any) -> None:
        self.raw = value

    @lazy
    def headers(self) -> Headers:
        return Headers.lowered()

    @property
    def response_headers(self) -> Headers:
        if self._response_headers is None:
            self._response_headers = Headers.lowered()
        return self._response_headers

    @property
    def has_response_headers(self) -> bool:
        """Unlike reading `response_headers`, this allocates nothing."""
        return bool(self._response_headers)

    @lazy
    def items(self) -> dict[Any, Any]:
        """Free storage for middleware. Unlike the scope, it lasts across in-process retries."""
        return {}

    @lazy
    def invocation_id(self) -> str:
        ids: IdGenerator = self.invoker.runtime.ids if self.invoker else IdGenerator()
        return ids.new_id()

    @property
    def log_fields(self) -> dict[str, str]:
        """The fields on each log line of this invocation."""
        # The topic is the caller's text, of any length.
        topic = str(self.topic)[:200]
        return {"topic": topic, "transport": self.transport, "invocation_id": self.invocation_id}

    @lazy
    def correlation_id(self) -> str | None:
        """The caller's correlation header, until middleware sets another. Sends forward it."""
        value: str | None = self.headers.get(self.invoker.names.correlation_id)
        return value

    @property
    def time_left(self) -> float | None:
        """Seconds until the deadline."""
        return None if self.deadline is None else self.deadline - time.monotonic()

    @property
    def caller_waits(self) -> bool:
        """Whether someone waits for the answer. If not, shedding load would use up a delivery attempt."""
        waits: bool = self.invoker.caller_waits
        return waits

    def on_completed(self, callback: Completed) -> None:
        """Call `callback(result)`, plain or async, once the scope has closed. The last added runs first."""
        self._callbacks += (callback,)


class StreamContext(Context, Generic[T]):
    """One batch of a change feed. Iterate it, or read `body`, for the items."""

    body: Sequence[T]
    #: The handler asked for a checkpoint, which the binding writes if the scope closes well.
    checkpoint_requested = False

    def __init__(
        self,
        topic: Topic,
        body: Sequence[T],
        headers: Mapping[str, str] | None = None,
        transport: str = "in-process",
        native: Any = None,
        write_checkpoint: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(topic, body, headers, transport, native)
        self._write_checkpoint = write_checkpoint

    def __iter__(self) -> Iterator[T]:
        return iter(self.body)

    async def __aiter__(self) -> AsyncIterator[T]:
        for item in self.body:
            yield item

    async def checkpoint(self, *, now: bool = False) -> None:
        """Mark the batch as done: after the scope has closed well, or at once, whatever follows."""
        self.checkpoint_requested = True
        if now and self._write_checkpoint is not None:
            await self._write_checkpoint()


current_context: ContextVar[Context | None] = ContextVar("benzene_context", default=None)
