"""The self-hosted SQS worker."""

import asyncio
import math
from collections.abc import AsyncIterator, Hashable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import Field

from benzene import Context
from benzene.logs import log
from benzene_hosting.aws.clients import SQS_BATCH, AwsClient, AwsOptions, numbered
from benzene_hosting.aws.messages import sqs_origin, text_attributes
from benzene_hosting.aws.sqs_calls import Batcher, Message, hide, poll
from benzene_hosting.aws.sqs_reader import SqsReader
from benzene_hosting.aws.threads import detached
from benzene_hosting.configuration import Seconds
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import QueueConsumer, QueueSource
from benzene_hosting.parts import Mount

#: How many receives may run side by side while there is a backlog, and how many messages they may ask for.
_MOST_POLLS = 24
_MOST_FETCHED = 80
#: SQS hides a message for at most 12 hours from its receipt. This leaves room for its run and a renewal.
_LONGEST_HOLD = 10 * 3600


class SqsConsumer(SqsReader, QueueConsumer):
    """Polls one queue, keeps its messages hidden while they run, and deletes those that succeed."""

    #: Required. The URL of the queue to poll.
    queue_url: str = ""
    #: How long one poll waits for a message, from 1 to 20 s.
    wait_time: Annotated[Seconds, Field(ge=1, le=20)] = 20
    #: How long a message stays hidden if this process dies. By default, the queue's own timeout, kept between
    #: 2 s and an hour.
    visibility_timeout: Annotated[Seconds, Field(ge=2, le=3600)] | None = None
    #: How many messages one poll asks for. By default 10, but 1 on a FIFO queue with a redrive policy.
    batch_size: Annotated[int, Field(ge=1, le=SQS_BATCH)] | None = None

    transport: ClassVar[str] = "sqs"

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        self.add_dead_letters(app, [self.queue_url])

    def bind(self, host: Host, *outer: Mount) -> None:
        self.require("queue_url")
        super().bind(host, *outer)

    def origin_of(self, context: Context) -> dict[str, Any]:
        return sqs_origin(context, self.queue_url, context.raw.get("Attributes"))

    def ordering_key(self, context: Context) -> str | None:
        return super().ordering_key(context) if self.queue_url.endswith(".fifo") else None

    async def start(self, host: Host) -> None:
        await AwsOptions.start(self, host)
        self._client = AwsClient("sqs", self, self.queue_url, read_timeout=self.wait_time + 10)
        await self._client.open()
        await QueueConsumer.start(self, host)

    async def stop(self, grace: float) -> None:
        try:
            await super().stop(grace)
        finally:
            self._client.close()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[QueueSource[Message]]:
        reply = await self._client.call(
            "get_queue_attributes",
            QueueUrl=self.queue_url,
            AttributeNames=["VisibilityTimeout", "RedrivePolicy"],
        )
        # Renewing the timeout needs a little time, and SQS refuses renewals past 12 hours in all.
        own = min(max(int(reply["Attributes"]["VisibilityTimeout"]), 2), 3600)
        # Every receive counts towards the policy's limit, and a group comes again only whole. So messages that
        # were received with a failing one would go to the dead-letter queue with it, never having run.
        singly = self.queue_url.endswith(".fifo") and reply["Attributes"].get("RedrivePolicy")
        batch_size = self.batch_size or (1 if singly else SQS_BATCH)
        yield _Queue(self, self._client, math.ceil(self.visibility_timeout or own), batch_size)


class _Queue(QueueSource[Message]):
    def __init__(self, mount: SqsConsumer, client: AwsClient, hidden_for: int, batch_size: int) -> None:
        self.keep_interval = hidden_for / 3
        # Keeping that many hidden takes about 50 calls a second.
        self.max_held = min(max(170 * hidden_for, 1000), self.max_held)
        self._batch_size = batch_size
        self._url = mount.queue_url
        self._wait_time = int(mount.wait_time)
        self._client = client
        self._reader = mount.reader
        self._hidden_for = hidden_for
        self._polls = 1
        self._deleting: set[str] = set()
        #: The handles being renewed, less those being deleted, whose renewal SQS may rightly refuse.
        self._renewing: set[str] = set()
        self._deletions = Batcher(client, "delete_message_batch", self._url)
        self._visibility = Batcher(client, "change_message_visibility_batch", self._url)

    async def receive(self, limit: int) -> Sequence[Message]:
        step = self._batch_size
        sizes = [min(left, step) for left in range(min(limit, _MOST_FETCHED), 0, -step)][: self._polls]
        # Polls that run side by side do not wait, or an empty one would hold up what the others found.
        wait = self._wait_time if len(sizes) == 1 else 0
        polls = [
            detached(partial(poll, self._client, self._url, size, wait, self._hidden_for)) for size in sizes
        ]
        try:
            outcomes = await asyncio.gather(*map(asyncio.wrap_future, polls), return_exceptions=True)
        except asyncio.CancelledError:
            detached(partial(self._give_back, polls))
            raise
        messages = [message for found in outcomes if isinstance(found, list) for message in found]
        if not messages and isinstance(outcomes[0], BaseException):
            raise outcomes[0]
        self._polls = min(self._polls * 2, _MOST_POLLS) if len(messages) == sum(sizes) else 1
        return messages

    def _give_back(self, polls: list[Future[list[Message]]]) -> None:
        """A poll cannot be called off, and what it finds would stay hidden with nobody to run it."""
        for each in polls:
            if each.exception() is None and (found := each.result()):
                entries = numbered([hide(message, 0) for message in found])
                self._client.call_blocking(
                    "change_message_visibility_batch", QueueUrl=self._url, Entries=entries
                )

    def decode(self, message: Message) -> Context:
        headers = text_attributes(message.get("MessageAttributes"), "StringValue")
        return self._reader.carried(
            headers, message.get("Body"), message, message["MessageId"], message.get("Attributes")
        )

    def group(self, message: Message) -> Hashable | None:
        # A standard queue's messages may have a group too, which promises no order.
        return message.get("Attributes", {}).get("MessageGroupId") if self._url.endswith(".fifo") else None

    async def acknowledge(self, message: Message, context: Context) -> None:
        handle = message["ReceiptHandle"]
        self._deleting.add(handle)
        self._renewing.discard(handle)
        try:
            await self._settle(self._deletions, {"ReceiptHandle": handle})
        finally:
            self._deleting.discard(handle)

    async def dead_letter(self, message: Message, context: Context, reason: str) -> None:
        from benzene_hosting.aws.dead_letters import copy_to_dead_letters

        await copy_to_dead_letters(self._client, self._url, message, context, reason)
        await self.acknowledge(message, context)

    async def release(self, message: Message) -> None:
        await self._settle(self._visibility, hide(message, 0))

    def hold(self, message: Message) -> float:
        return _LONGEST_HOLD

    async def postpone(self, message: Message, seconds: float) -> bool:
        await self._settle(self._visibility, hide(message, min(math.ceil(seconds), _LONGEST_HOLD)))
        return True

    async def keep(self, messages: Sequence[Message]) -> None:
        self._renewing = {message["ReceiptHandle"] for message in messages} - self._deleting
        renewals = [self._visibility.submit(hide(message, self._hidden_for)) for message in messages]
        refusals = zip(messages, await asyncio.gather(*renewals), strict=True)
        lost = [why for message, why in refusals if why and message["ReceiptHandle"] in self._renewing]
        if lost:
            log.warning("Messages could not be kept hidden, and may run twice", count=len(lost), code=lost[0])

    async def _settle(self, batcher: Batcher, entry: dict[str, Any]) -> None:
        if refusal := await batcher.submit(entry):
            raise ConnectionError(f"SQS did not settle the message: {refusal}.")
