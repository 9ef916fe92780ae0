"""One send, as its middleware and its transport see it."""

import codecs
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from types import MappingProxyType, NoneType
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from benzene.dispatch.envelope import NO_PAYLOAD
from benzene.dispatch.header_fields import without_header_fields
from benzene.errors import PayloadError
from benzene.headers import HeaderNames, Headers
from benzene.ids import IdGenerator
from benzene.lazy import lazy
from benzene.outbound.routes import OutboundRoute
from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES, Result, Status
from benzene.scope import Scope
from benzene.serialization import Serializer, has_fields, revealing_secrets
from benzene.topics import Topic


class Undelivered(Exception):
    """From a sender: the peer is out of reach. The text is logged, without a traceback.

    The send may be retried, unless the sender has set `outcome_unknown`.
    """


class SendRefused(Exception):
    """From a sender: the send ends with this result, because trying again would not help."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result.detail)
        self.result = result


class SendContext:
    """One send. Outbound middleware has the inbound shape: `async def handle(self, context, next)`."""

    result: Result[Any] | None = None
    ids = IdGenerator()
    #: The transport's ordering key.
    key: str | None = None
    #: For a delayed send, the time in UTC before which no receiver may get it.
    not_before: datetime | None = None
    #: The type to read a reply as; with `None`, a reply is read as plain data.
    response_type: Any = None
    #: The declared type of `message`, which limits what is written.
    message_type: Any = Any
    #: The peer's `retry-after`, in seconds.
    retry_after: float | None = None
    #: The send failed after the message may have left, so the peer may have acted on it.
    outcome_unknown = False
    #: The headers of the reply, where the transport has them.
    reply_headers: Mapping[str, str] = MappingProxyType({})
    #: The caller gave a `traceparent`, as a relay does for a stored message. That trace is continued.
    has_own_trace = False
    #: For a send from the outbox: its headers as they were saved, before its sender's middleware.
    saved_headers: Headers | None = None
    #: While the send is traced: attributes for its span, which the transport may add to.
    span_attributes: dict[str, Any] | None = None
    _has_header_fields = False

    def __init__(
        self,
        topic: Topic,
        message: Any,
        headers: Headers,
        deadline: float,
        route: OutboundRoute,
        scope: Scope,
        serializer: Serializer,
        names: HeaderNames,
    ) -> None:
        self.topic = topic
        self.message = message
        self.headers = headers
        #: A `time.monotonic()` value.
        self.deadline = deadline
        self.route = route
        #: The sender's scope. `scope.context` is the invocation that is sending, if any.
        self.scope = scope
        self.serializer = serializer
        self.names = names

    @lazy
    def message_id(self) -> str:
        """The same on every attempt."""
        return self.ids.new_id()

    @lazy
    def body(self) -> bytes | None:
        """The serialized message, which middleware may replace. `None` and bytes are sent as they are."""
        message, declared = self.message, self.message_type
        if message is None or isinstance(message, bytes):
            return message
        # Writing a model as its own class takes one pass, and as `Any` takes two.
        if declared is Any and has_fields(type(message)):
            declared = type(message)
        with revealing_secrets():  # A mask would reach the peer as if it were the value.
            body = self.serializer.serialize(message, declared)
        return (
            without_header_fields(body, type(message), self.serializer) if self._has_header_fields else body
        )

    def add_header_fields(self, headers: Mapping[str, str]) -> None:
        """These fields of the message travel only as headers, so that none ends up in a URL's query."""
        self._has_header_fields = True
        values = {header: getattr(self.message, name) for name, header in headers.items()}
        shown = {k: v.get_secret_value() if hasattr(v, "get_secret_value") else v for k, v in values.items()}
        for header, text in Headers.of(to_jsonable_python(shown)).items():
            self.headers.setdefault(header, text)

    @property
    def has_message_id(self) -> bool:
        """Whether `message_id` has been read or set. Unlike reading it, this makes none."""
        return "message_id" in self.__dict__

    @property
    def has_body(self) -> bool:
        """Whether `body` has been read or set. Unlike reading it, this serializes nothing."""
        return "body" in self.__dict__

    @property
    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def metadata(self, *, topic: bool = True) -> dict[str, str]:
        """The headers for the wire: with the version, and the topic unless that has a place of its own."""
        metadata = dict(self.headers)
        if topic:
            metadata[self.names.topic] = self.topic.id
        if self.topic.version:
            metadata[self.names.version] = self.topic.version
        return metadata

    def read_reply(self, status: str, body: bytes | None) -> Result[Any]:
        """A successful reply, with its payload as the type that was asked for."""
        if not body or self.response_type is NoneType:
            return Result(status, True)
        if self.response_type is bytes:
            return Result(status, True, body)
        try:
            return Result(status, True, self.serializer.deserialize(body, self.response_type or Any))
        except PayloadError as error:
            return misfit_reply(error)

    def read_problem(self, body: bytes) -> Mapping[str, Any] | None:
        """The problem document in a failure's body, if it holds one."""
        try:
            document = self.serializer.deserialize(body, dict) if body else None
        except PayloadError:
            return None
        return document if isinstance(document, Mapping) else None

    def envelope(self) -> bytes:
        """The request envelope, as JSON. Its body is text, so a binary one is refused."""
        try:
            body = (self.body or b"").decode()
            return to_json({"topic": self.topic.id, "headers": self.metadata(topic=False), "body": body})
        except UnicodeDecodeError:
            raise SendRefused(Result.bad_request("An envelope cannot carry a binary message.")) from None
        except PydanticSerializationError:
            raise SendRefused(Result.bad_request("The topic or a header has no UTF-8 form.")) from None

    def read_envelope(self, data: bytes, *, refused: bool = False) -> Result[Any] | None:
        """The result in a response envelope; `None` if `data` is not one.

        `refused` says that the carrier reports a failure, which an envelope with no status leaves standing.
        """
        try:
            envelope = from_json(data.removeprefix(codecs.BOM_UTF8))
        except ValueError:
            return None
        if not isinstance(envelope, dict):
            return None
        members = {name.lower(): value for name, value in envelope.items()}
        status, text, headers = _status_of(members, refused), members.get("body"), members.get("headers")
        if status is None:
            return None
        if not isinstance(text, str | None):
            return Result.unexpected_error("The reply's envelope is malformed: `body` must be a string.")
        if headers and isinstance(headers, dict):
            self.reply_headers = Headers.of(headers)
        body = text.encode() if text and text != NO_PAYLOAD else b""
        if members.get("issuccessful") is True:
            return self.read_reply(status, body)
        if status in SUCCESS_STATUSES:
            return Result.unexpected_error(f"The reply says {status!r}, but not that it is successful.")
        self.read_retry_after()
        return Result.from_problem(status, self.read_problem(body))

    def read_retry_after(self) -> None:
        """Set `retry_after` from the reply's header, which holds seconds or a date."""
        if not (text := self.reply_headers.get("retry-after", "").strip()):
            return
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            if text.isdigit():
                self.retry_after = float(text)
            else:  # HTTP's asctime form names no zone, and means UTC.
                date = parsedate_to_datetime(text)
                self.retry_after = max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)


def _status_of(members: Mapping[str, Any], refused: bool) -> str | None:
    """An envelope's status; `None` for other objects, such as a gateway's error with a `statusCode`."""
    status, flag = members.get("statuscode"), members.get("issuccessful")
    name = status if isinstance(status, str) and not status.isdecimal() else ""
    if name and (flag is not None or name in SUCCESS_STATUSES or name in FAILURE_TITLES):
        return name
    if refused:
        return None
    if flag is True:
        return Status.OK if status else None
    # The carrier's success must not decide for an envelope that says it failed, or that lacks its flag.
    if flag is not None or (status and "body" in members):
        return name or Status.UNEXPECTED_ERROR
    return None


def misfit_reply(error: PayloadError) -> Result[Any]:
    return Result.unexpected_error("The reply does not fit its type.", *error.result.errors)
