"""The dead letters of an SQS queue, which are in the queue that its redrive policy names."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from typing import NamedTuple

from benzene import Context
from benzene.logs import log
from benzene_hosting.aws.browsing import Browser
from benzene_hosting.aws.clients import AwsClient, AwsOptions, error_code
from benzene_hosting.aws.messages import MessageReader, text_attributes
from benzene_hosting.aws.moves import Move, copy_of
from benzene_hosting.aws.sqs_calls import Message
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.parts import DeadLetter, DeadLetters


class _Redrive(NamedTuple):
    url: str
    arn: str
    dead_letter_url: str
    max_receives: int


async def _redrive_of(client: AwsClient, queue: str) -> _Redrive:
    url = await client.run(client.queue_url, queue)
    reply = await client.call(
        "get_queue_attributes", QueueUrl=url, AttributeNames=["QueueArn", "RedrivePolicy"]
    )
    if not (policy := json.loads(reply["Attributes"].get("RedrivePolicy") or "{}")):
        raise DeadLetterRefused("The queue has no redrive policy, and so no dead-letter queue.")
    target = await client.run(client.queue_url, policy["deadLetterTargetArn"])
    return _Redrive(url, reply["Attributes"]["QueueArn"], target, int(policy["maxReceiveCount"]))


async def copy_to_dead_letters(
    client: AwsClient, queue: str, message: Message, context: Context, reason: str
) -> None:
    """SQS cannot dead-letter on request, so send a copy. The caller deletes from `queue`, a URL or an ARN."""
    redrive = await _redrive_of(client, queue)
    copy = copy_of(message, redrive.dead_letter_url, redrive.arn, reason, context.delivery_count)
    await client.call("send_message", **copy)


@asynccontextmanager
async def open_dead_letters(
    options: AwsOptions, reader: MessageReader, queue: str
) -> AsyncIterator[DeadLetters]:
    with closing(AwsClient("sqs", options, queue)) as client:
        yield _DeadLetters(client, await _redrive_of(client, queue), reader)


class _DeadLetters:
    def __init__(self, client: AwsClient, redrive: _Redrive, reader: MessageReader) -> None:
        self._client = client
        self._redrive = redrive
        self._reader = reader

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        url, sources = self._redrive.dead_letter_url, await self._own_sources()
        async with Browser(self._client, url, lambda each: _source_of(each) in sources).holding() as browser:
            messages = list(browser.found.values())
        if not url.endswith(".fifo"):
            messages.sort(key=_sent_at)
        for message in messages:
            yield self._letter(message)
        if browser.cut_short:
            raise DeadLetterRefused(f"{browser.cut_short} Replay or drop the first, and repeat this.")

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(set(ids), replay=True)

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(set(ids), replay=False)

    async def _remove(self, ids: set[str], replay: bool) -> list[str]:
        sources = await self._own_sources()

        def wanted(message: Message) -> bool:
            return message["MessageId"] in ids and _source_of(message) in sources

        async with Browser(
            self._client, self._redrive.dead_letter_url, wanted, len(ids)
        ).holding() as browser:
            for id, message in browser.found.items():
                if replay:
                    await self._send_back(message)
                await browser.delete(id)
        return list(browser.found)

    async def _send_back(self, message: Message) -> None:
        try:
            await self._client.call("send_message", **copy_of(message, self._redrive.url))
        except Exception as error:
            raise DeadLetterRefused(f"{message['MessageId']} was not replayed, and stays. {error}") from error

    async def _own_sources(self) -> set[str]:
        """A message that names no source is this queue's only if no other has the same dead-letter queue."""
        try:
            reply = await self._client.call(
                "list_dead_letter_source_queues", QueueUrl=self._redrive.dead_letter_url
            )
        except Exception as error:
            if not error_code(error).startswith("AccessDenied"):
                raise
            log.info("Without sqs:ListDeadLetterSourceQueues, messages that name no source are left out")
            return {self._redrive.arn}
        names = [url.rpartition("/")[2] for url in reply["queueUrls"]]
        return {self._redrive.arn, ""} if names == self._redrive.arn.split(":")[5:] else {self._redrive.arn}

    def _letter(self, message: Message) -> DeadLetter:
        headers = text_attributes(message.get("MessageAttributes"), "StringValue")
        try:
            context = self._reader.carried(headers, message["Body"], message, message["MessageId"])
            topic, id, body = context.topic.id, context.message_id, context.body
            headers = context.headers
        except Exception:  # An unreadable message is a likely dead letter, and must still be listed.
            topic, id, body = "", message["MessageId"], message["Body"].encode()
        reason, attempts, failed_at = "unknown", None, None
        if "DeadLetterQueueSourceArn" in message["Attributes"]:
            # The message's receive count includes each browse, and SQS does not say when it was moved.
            reason, attempts = "maxReceiveCount exceeded", self._redrive.max_receives
        elif (move := Move.of(message)) and move.source:
            reason, attempts, failed_at = move.reason, move.attempts, _sent_at(message)
        return DeadLetter(message["MessageId"], topic, id, reason, attempts, failed_at, headers, body)


def _source_of(message: Message) -> str:
    """The ARN of the queue that dead-lettered the message; empty if unknown."""
    move = Move.of(message)
    return str(message["Attributes"].get("DeadLetterQueueSourceArn", move.source if move else ""))


def _sent_at(message: Message) -> datetime:
    return datetime.fromtimestamp(int(message["Attributes"]["SentTimestamp"]) / 1000, UTC)
