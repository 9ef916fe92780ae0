"""The calls to SQS that the worker and the dead letters share."""

import asyncio
from functools import partial
from typing import Any

from benzene_hosting.aws.clients import SQS_BATCH, AwsClient, error_code, numbered

#: As `ReceiveMessage` gives it.
Message = dict[str, Any]


def poll(client: AwsClient, url: str, size: int, wait: int, hidden_for: int) -> list[Message]:
    """One blocking `ReceiveMessage` call."""
    reply = client.call_blocking(
        "receive_message",
        QueueUrl=url,
        MaxNumberOfMessages=size,
        WaitTimeSeconds=wait,
        VisibilityTimeout=hidden_for,
        MessageAttributeNames=["All"],
        MessageSystemAttributeNames=["All"],
    )
    return list(reply.get("Messages") or ())


class Batcher:
    """Sends entries ten to a call. Those that arrive during a round go in the next, so their order holds."""

    def __init__(self, client: AwsClient, operation: str, url: str) -> None:
        self._call = partial(client.call, operation, QueueUrl=url)
        self._waiting: dict[str, tuple[dict[str, Any], list[asyncio.Future[str]]]] = {}
        self._sending: asyncio.Task[None] | None = None

    def submit(self, entry: dict[str, Any]) -> asyncio.Future[str]:
        """Queue an entry, replacing any unsent one for its message. The result is the refusal, or empty."""
        outcome = asyncio.Future[str]()
        _, earlier = self._waiting.get(entry["ReceiptHandle"], (None, []))
        self._waiting[entry["ReceiptHandle"]] = entry, [*earlier, outcome]
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return outcome

    async def _send_all(self) -> None:
        while waiting := list(self._waiting.values()):
            self._waiting.clear()
            await asyncio.gather(
                *(self._send(waiting[n : n + SQS_BATCH]) for n in range(0, len(waiting), SQS_BATCH))
            )

    async def _send(self, batch: list[tuple[dict[str, Any], list[asyncio.Future[str]]]]) -> None:
        entries, otherwise = numbered([entry for entry, _ in batch]), "no answer"
        answers: dict[str, str] = {}
        try:
            reply = await self._call(Entries=entries)
            answers.update((each["Id"], "") for each in reply.get("Successful") or ())
            answers.update((each["Id"], each["Code"]) for each in reply.get("Failed") or ())
        except Exception as error:
            otherwise = error_code(error) or type(error).__name__
        for entry, (_, outcomes) in zip(entries, batch, strict=True):
            for outcome in outcomes:
                if not outcome.done():
                    outcome.set_result(answers.get(entry["Id"], otherwise))


def hide(message: Message, seconds: int) -> dict[str, Any]:
    return {"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": seconds}
