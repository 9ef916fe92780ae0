"""Sending to a Pub/Sub topic."""

import asyncio
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from benzene import Result, SendContext
from benzene.outbound import Undelivered
from benzene_hosting.gcp.connection import CREDENTIALS, SDK, Connection
from benzene_hosting.gcp.messages import (
    LONGEST_NAME,
    LONGEST_VALUE,
    MESSAGE_ID,
    MOST_ATTRIBUTES,
    RESERVED_PREFIX,
)
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import Sender

if TYPE_CHECKING:
    from benzene_hosting.gcp.publisher import Publisher


class PubSubSender(Sender, Connection):
    """Publishes to one topic. A send's `key` is the ordering key."""

    #: Required. The topic's id, or `projects/<project>/topics/<id>`.
    topic: str = ""

    transport: ClassVar[str] = "pubsub"
    needs: ClassVar[tuple[str, ...]] = (SDK,)
    extra: ClassVar[str] = "gcp"

    def configure(self, app: AppBuilder) -> None:
        app.accept_client(CREDENTIALS)

    def bind(self, host: Host) -> None:
        self.require("topic")
        self._host = host
        self._path = self.full_name(host, f"{self.section}:topic", "topics", self.topic)
        self._publisher: Publisher | None = None

    async def start(self, host: Host) -> None:
        self._opening, self._waiting = asyncio.Lock(), 0
        if not host.kind.starts_cold:
            import_module(SDK)  # Imported on first use, it would stall the requests in flight.

    async def stop(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher is not None:
            await publisher.close()

    async def send(self, send: SendContext) -> Result[Any]:
        if send.span_attributes is not None:
            send.span_attributes["messaging.destination.name"] = self._path
        try:
            attributes, key = _attributes(send), _fitted(send.key or "")
        except UnicodeEncodeError:
            return Result.bad_request("The topic, the key or a header has no UTF-8 form.")
        except ValueError as error:
            return Result.bad_request(str(error))
        # The lock is fair, so sends that waited for it keep their order, and later ones must not pass them.
        publisher = self._publisher if self._publisher and not self._waiting else await self._open()
        await publisher.publish(send, attributes, key)
        return Result.accepted()

    async def _open(self) -> "Publisher":
        from google.auth.exceptions import GoogleAuthError

        from benzene_hosting.gcp.publisher import Publisher

        self._waiting += 1
        try:
            async with self._opening:
                if self._publisher is None:
                    client = await self.open_client(self._host)
                    self._publisher = Publisher(client, self._path, self._host.backoff)
                return self._publisher
        except GoogleAuthError as error:
            raise Undelivered(str(error)) from None
        finally:
            self._waiting -= 1


def _attributes(send: SendContext) -> dict[str, str]:
    """Raises `ValueError` for what Pub/Sub would refuse. Empty headers are left out, as in .NET Benzene."""
    attributes = {name: value for name, value in send.metadata().items() if value}
    if len(attributes) > MOST_ATTRIBUTES:
        raise ValueError(
            f"A message can have {MOST_ATTRIBUTES} attributes, and this one needs {len(attributes)}."
        )
    for name, value in attributes.items():
        if not 0 < len(name.encode()) <= LONGEST_NAME or len(value.encode()) > LONGEST_VALUE:
            raise ValueError(
                f"The header {name[:50]!r} does not fit an attribute, whose name has 1 to {LONGEST_NAME} bytes "
                f"and whose value has up to {LONGEST_VALUE}."
            )
        if name.startswith(RESERVED_PREFIX):
            raise ValueError(
                f"Pub/Sub reserves the names that begin with {RESERVED_PREFIX!r}, as {name!r} does."
            )
    if len(attributes) < MOST_ATTRIBUTES:  # The id is our addition, so it must not cause a refusal.
        attributes[MESSAGE_ID] = _fitted(send.message_id)
    return attributes


def _fitted(text: str) -> str:
    """The text, or its digest if it is too long."""
    return text if len(data := text.encode()) <= LONGEST_VALUE else sha256(data).hexdigest()
