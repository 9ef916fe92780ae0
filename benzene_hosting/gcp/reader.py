"""What the worker and push share: decoding, and the settings of a subscription and its dead letters."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from benzene import Context, StartupError
from benzene_hosting.gcp.connection import CREDENTIALS, SDK, Connection
from benzene_hosting.gcp.messages import MESSAGE_ID, REASON, REPLAY_FOR, SOURCE, PubSubMessage, short_name
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import NotOurs, OneWay
from benzene_hosting.parts import DeadLetters, DeadLetterSource, Mount

if TYPE_CHECKING:
    from benzene_hosting.gcp.client import Client
    from benzene_hosting.gcp.dead_letters import DeadLetterTopic


class PubSubReader(OneWay, Connection):
    #: The subscription's id, or `projects/<project>/subscriptions/<id>`. Required for the worker; push needs
    #: it only for dead letters.
    subscription: str = ""
    #: A subscription of the dead-letter topic. The setting names no topic, since a topic alone keeps nothing.
    dead_letter_subscription: str = ""

    transport: ClassVar[str] = "pubsub"
    shape: ClassVar[Literal["queue", "one-shot", "stream"]] = "queue"
    extra: ClassVar[str] = "gcp"
    incidental_headers: ClassVar[tuple[str, ...]] = ("googclient_*", "cloudpubsubdeadletter*", REASON)

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        app.accept_client(CREDENTIALS)
        if self.dead_letter_subscription:
            source = DeadLetterSource(self.section.removeprefix("benzene:"), self._open_dead_letters)
            app.services.add_instance(DeadLetterSource, source)

    def check_dead_letter_on(self) -> None:
        self.require("dead_letter_subscription")

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        if self.dead_letter_subscription:
            self.require("subscription")
            self.require_installed(self.extra, SDK)

        def path(setting: str, name: str) -> str:
            return name and self.full_name(host, f"{self.section}:{setting}", "subscriptions", name)

        self._path = path("subscription", self.subscription)
        self._dead_letter_path = path("dead_letter_subscription", self.dead_letter_subscription)
        if self._path and self._path == self._dead_letter_path:
            raise StartupError(f"{self!r} cannot keep dead letters in the subscription that it reads.")

    def decode(self, message: PubSubMessage) -> Context:
        attributes = message.attributes
        # A dead letter may be that of a replay, and is for whoever reads dead letters.
        if REPLAY_FOR in attributes and SOURCE not in attributes:
            receiver = short_name(message.subscription or self._path)
            if receiver and receiver != attributes[REPLAY_FOR]:
                raise NotOurs
        context = self.read(message)
        context.delivery_count = message.delivery_attempt or None
        return context

    def read(self, message: PubSubMessage) -> Context:
        context = self.context(message.attributes, message.data, message)
        headers = context.headers
        context.message_id = dict.pop(headers, MESSAGE_ID, "") or message.id or None
        dict.pop(headers, REPLAY_FOR, "")
        if trace := message.attributes.get("googclient_traceparent"):  # From Google's own publishers.
            headers.setdefault(self._names.traceparent, trace)
        return context

    def origin_of(self, context: Context) -> dict[str, Any]:
        message: PubSubMessage = context.raw
        origin: dict[str, Any] = {"key": message.ordering_key}
        if source := message.attributes.get(SOURCE):
            return {**origin, "subscription": source, "mount": None}
        return {**origin, "subscription": short_name(message.subscription or self._path) or None}

    def ordering_key(self, context: Context) -> str | None:
        return context.raw.ordering_key or None

    def dead_letter_topic(self, client: "Client") -> "DeadLetterTopic":
        from benzene_hosting.gcp.dead_letters import DeadLetterTopic

        return DeadLetterTopic(client, self._path, self._dead_letter_path, self.read)

    @asynccontextmanager
    async def _open_dead_letters(self, host: Host) -> AsyncIterator[DeadLetters]:
        async with await self.open_client(host) as client:
            yield self.dead_letter_topic(client)
