"""Sending to Queue Storage and Event Grid."""

import math
import re
from dataclasses import field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from benzene import Result, SendContext, StartupError
from benzene.logs import log
from benzene.outbound import SendRefused, Undelivered
from benzene_hosting.azure.connections import Connection, has_credential
from benzene_hosting.azure.grid_events import cloud_event, grid_event
from benzene_hosting.azure.queue_calls import LONGEST_HIDING, check_queue_name, queue_service
from benzene_hosting.azure.queue_text import (
    LONGEST_TEXT,
    NEVER_EXPIRES,
    Encoding,
    is_plain,
    json_text,
    to_base64,
)
from benzene_hosting.configuration import Seconds, missing_setting
from benzene_hosting.host import Host
from benzene_hosting.oneway.record_ids import MESSAGE_ID
from benzene_hosting.parts import Sender

_LARGEST_EVENT = 1024 * 1024


class _HttpSender(Sender):
    extra: ClassVar[str] = "azure"

    def _message(self, send: SendContext) -> Any:
        """What goes on the wire. It raises `ValueError` for what the service would refuse."""
        raise NotImplementedError

    async def _transmit(self, send: SendContext, message: Any) -> None:
        raise NotImplementedError

    async def send(self, send: SendContext) -> Result[Any]:
        try:
            message = self._message(send)
        except ValueError as error:
            return Result.bad_request(str(error))
        try:
            await self._transmit(send, message)
        except Exception as error:
            if not type(error).__module__.startswith("azure."):
                raise
            raise self._failure(send, error) from None
        return Result.accepted()

    def _failure(self, send: SendContext, error: Exception) -> Exception:
        """Azure's own words name accounts, so they go to the log and not to the caller."""
        from aiohttp import ClientConnectorError

        reason = re.sub(r"(?i)sig=[^&\s]+", "sig=***", str(error))
        # Event Grid's SDK raises some errors anew, without their response.
        match getattr(error, "status_code", None) or getattr(error.__cause__, "status_code", None):
            case 429:
                return SendRefused(Result.too_many_requests(f"Azure is throttling {self!r}."))
            case 400 | 413 as code:
                log.warning("Azure refused a message", sender=repr(self), reason=reason)
                flaw = "invalid" if code == 400 else "too large"
                return SendRefused(Result.bad_request(f"Azure refused the message as {flaw}."))
            case None:
                cause = getattr(error, "inner_exception", None)
                send.outcome_unknown = not isinstance(cause, ClientConnectorError)
        return Undelivered(reason)


class QueueStorageSender(_HttpSender, Connection):
    """Sends to one queue."""

    #: Required. The queue to send to. It must exist.
    queue: str = ""
    #: Or `none`, for a reader that expects plain text. A Functions trigger expects Base64, unless its
    #: host.json says otherwise.
    encoding: Encoding = "base64"
    #: Off, only the payload is sent, for a reader that has a fixed topic.
    envelope: bool = True
    #: How long a message may wait once it is due. The service then deletes it without a trace. By default, for ever.
    time_to_live: Annotated[Seconds, Field(ge=1, le=2**30)] | None = None

    transport: ClassVar[str] = "queue-storage"
    needs: ClassVar[tuple[str, ...]] = ("azure.storage.queue", "aiohttp")

    @property
    def longest_delay(self) -> float:
        return LONGEST_HIDING

    @property
    def claim_check_threshold(self) -> float:
        # In an envelope, escapes can double a JSON body. That leaves 8 KiB for headers, of the 48 that Base64 holds.
        return 20 * 1024 if self.envelope else math.inf

    def bind(self, host: Host) -> None:
        self.verify(host, self.section)
        self.require("queue")
        check_queue_name(self.queue.lower(), f"{self.section}:queue")
        self._now = host.clock.now

    async def start(self, host: Host) -> None:
        self._service = await queue_service(self, host)
        self._queue = self._service.get_queue_client(self.queue.lower())

    async def stop(self) -> None:
        await self._service.close()

    async def _transmit(self, send: SendContext, message: str) -> None:
        wait = max(0, math.ceil((send.not_before - self._now()).total_seconds())) if send.not_before else 0
        life = NEVER_EXPIRES if self.time_to_live is None else wait + math.ceil(self.time_to_live)
        await self._queue.send_message(message, visibility_timeout=wait or None, time_to_live=life)

    def _message(self, send: SendContext) -> str:
        if send.span_attributes is not None:
            send.span_attributes["messaging.destination.name"] = self.queue
        if self.envelope:
            # The service's own id changes with each retry of the call, and in the poison queue.
            send.headers[MESSAGE_ID] = send.message_id
            data = send.envelope()
        elif send.topic.version or send.names.claim_check in send.headers:
            raise ValueError("Without an envelope, a message cannot have a version or a claim check.")
        else:
            data = send.body or b"{}"
        if self.encoding == "base64":
            text = to_base64(data)
            _check_size(len(text), LONGEST_TEXT)
            return text
        try:
            text = json_text(data) if self.envelope else data.decode()
        except UnicodeDecodeError:
            raise ValueError("A binary message needs the encoding base64.") from None
        _check_size(len(text.encode()), LONGEST_TEXT)
        if not is_plain(text):
            raise ValueError("A message with control characters needs the encoding base64.")
        return text


class EventGridSender(_HttpSender):
    """Publishes to one topic or domain of Event Grid. The Benzene topic is the event's type."""

    #: Required. The endpoint: `https://name.region.eventgrid.azure.net/api/events`.
    address: str = ""
    #: The topic's key. Without one, the registered credential is used.
    access_key: str = ""
    #: The input schema that the topic was made with.
    schema: Literal["cloudevents", "eventgrid"] = "cloudevents"
    #: A CloudEvent's source, by default the service's name. For a domain, in either schema, it names the
    #: domain's topic.
    source: str = ""
    #: More arguments for the SDK's client.
    client_options: dict[str, Any] = field(default_factory=dict)

    transport: ClassVar[str] = "event-grid"
    needs: ClassVar[tuple[str, ...]] = ("azure.eventgrid", "aiohttp")

    def bind(self, host: Host) -> None:
        self.require("address")
        if not self.address.strip().lower().startswith(("https://", "http://")):
            raise StartupError(
                f"{self.section}:address must be the topic's whole endpoint, from https:// on."
            )
        # The SDK's own ten retries would outlast a send's deadline.
        options = {"retry_total": 2, "retry_backoff_factor": 0.2, **self.client_options}
        self._connection = Connection(address=self.address.strip(), client_options=options)
        if not (self.access_key or has_credential(host)):
            raise StartupError(
                f"{missing_setting(f'{self.section}:access_key')} Or register a TokenCredential."
            )
        self._now, self._source = host.clock.now, self.source or host.service.name

    async def start(self, host: Host) -> None:
        from azure.core.credentials import AzureKeyCredential
        from azure.eventgrid.aio import EventGridPublisherClient

        connection = self._connection
        self._client: Any = (
            EventGridPublisherClient(
                connection.address, AzureKeyCredential(self.access_key.strip()), **connection.client_options
            )
            if self.access_key
            else await connection.client(host, EventGridPublisherClient)
        )

    async def stop(self) -> None:
        await self._client.close()

    def _message(self, send: SendContext) -> tuple[str, bytes]:
        if send.span_attributes is not None:
            send.span_attributes["messaging.destination.name"] = self._connection.endpoint
        if self.schema == "cloudevents":
            # With `utf-8` in lower case, the SDK's tracing would parse the body and write it again.
            kind = "application/cloudevents-batch+json; charset=UTF-8"
            event = cloud_event(send, self._source, self._now())
        else:
            kind, event = "application/json; charset=utf-8", grid_event(send, self.source, self._now())
        _check_size(len(body := b"[%b]" % event), _LARGEST_EVENT)
        return kind, body

    async def _transmit(self, send: SendContext, message: tuple[str, bytes]) -> None:
        kind, body = message
        # The SDK takes only parsed data, in which long numbers are rounded. So the body is set on its request.
        await self._client.send(
            {}, content_type=kind, raw_request_hook=lambda request: request.http_request.set_bytes_body(body)
        )


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"The message is too large: {size} bytes as sent, and the limit is {limit}.")
