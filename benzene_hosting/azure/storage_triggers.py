"""The triggers of a storage account: Queue Storage and Blob Storage."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from benzene import Context, StartupError
from benzene_hosting.azure.app_settings import expand, host_setting, queues_named
from benzene_hosting.azure.functions import Decorator
from benzene_hosting.azure.poison_queue import add_poison_queue, open_poison_queue
from benzene_hosting.azure.queue_text import QueueStorageReader, to_base64
from benzene_hosting.azure.triggers import HoldingTrigger, Shape
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import BatchFailed, failure_reason, try_dead_letter
from benzene_hosting.parts import Mount

if TYPE_CHECKING:
    from azure.functions import FunctionApp, QueueMessage


class _StorageTrigger(HoldingTrigger):
    connection: str = "AzureWebJobsStorage"
    #: The wait before a failure is reported. It is long because by default the platform makes only five
    #: attempts. For a queue's message, it doubles with each delivery.
    retry_delay: Seconds = 15


class QueueStorageTrigger(_StorageTrigger, QueueStorageReader):
    """One message an invocation. The platform deletes it, or makes it visible again if the function fails."""

    shape: ClassVar[Shape] = "queue"

    @property
    def queue_name(self) -> str:
        return expand(self._config, self.queue).lower()

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        self._config, self._account = app.config, queues_named(app.config, self.connection)
        if self._account:
            add_poison_queue(app, self, self._account, self.connection)

    def check_dead_letter_on(self) -> None:
        if self._host.kind.is_test:
            return
        if not self._account:
            raise StartupError(
                f"{self!r} has dead_letter_on, but the setting {self.connection} is not there."
            )
        self._account.verify(self._host, self.connection)

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require("queue")
        encoding = host_setting(host.config, "extensions:queues:messageEncoding") or "base64"
        self._platform_decodes = str(encoding).lower() != "none"
        self._last_delivery = int(host_setting(host.config, "extensions:queues:maxDequeueCount") or 5)

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        return [
            app.queue_trigger("event", self.queue, self.connection, **{"data_type": "BINARY", **self.binding})
        ]

    def deliveries(self, event: "QueueMessage") -> int:
        return event.dequeue_count or 1

    async def run(self, event: "QueueMessage", invocation: Any) -> None:
        context = await self.process(event, self._decode)
        if not (self.is_done(context) or await self._gave_up(event, context)):
            raise BatchFailed(f"{self!r} failed. The log has the reason.")

    def _decode(self, event: "QueueMessage") -> Context:
        body = event.get_body()
        return self.read(body if self._platform_decodes else self.data_of(body.decode()), event)

    async def _gave_up(self, event: "QueueMessage", context: Context) -> bool:
        """Copy a failed message to the poison queue. The platform's own copy has no reason, and expires."""
        account, body = self._account, event.get_body()
        if account is None or self._host.kind.is_test:
            return False
        if not self.is_hopeless(context) and self.deliveries(event) < self._last_delivery:
            return False

        async def copy() -> None:
            async with open_poison_queue(self._host, self, account, self.connection) as poison:
                text = to_base64(body) if self._platform_decodes else body.decode()
                await poison.add(text, event, failure_reason(context))

        return await try_dead_letter(copy(), self, context) is None


class BlobTrigger(_StorageTrigger):
    """Invokes a topic with the content of each blob that is made or changed."""

    #: Required. A container, and after it any pattern of names: `uploads/{name}.csv`.
    path: str = ""
    #: Required. The topic to invoke with each blob. Start-up fails if it has no handler.
    topic: str = ""
    #: How the platform finds blobs. The default polls, and may miss one. `EventGrid` is quicker and misses
    #: none, but needs an event subscription.
    source: Literal["LogsAndContainerScan", "EventGrid"] = "LogsAndContainerScan"

    transport: ClassVar[str] = "blob-storage"
    shape: ClassVar[Shape] = "one-shot"

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host)
        self.require("path", "topic")
        self.require_handler(host, self.topic)

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        options = {"source": self.source, "data_type": "BINARY", **self.binding}
        return [app.blob_trigger("event", self.path, self.connection, **options)]

    async def run(self, event: Any, invocation: Any) -> None:
        await self._run_one(event, self._decode)

    def _decode(self, blob: Any) -> Context:
        properties = blob.blob_properties or {}
        container, _, name = (blob.name or "").partition("/")
        uri = (blob.uri or "").partition("?")[0]  # The query may be a shared access signature.
        # Some versions of the extension write the ETag as an empty object.
        etag = etag if isinstance(etag := properties.get("ETag"), str) else None
        headers = {
            # With a prefix, or whoever uploads a blob could write reserved headers.
            **{f"blob-meta-{key}": value for key, value in (blob.metadata or {}).items()},
            "blob-container": container,
            "blob-name": name,
            "blob-uri": uri,
            "blob-etag": etag,
            "blob-content-type": properties.get("ContentType"),
        }
        context = self.context(headers, blob.read(), blob, topic=self.topic)
        context.message_id = etag and f"{uri}@{etag}"
        return context
