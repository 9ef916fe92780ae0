"""The calls to Queue Storage that the worker, the trigger, the sender and the poison queue share."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from benzene import StartupError
from benzene_hosting.azure.connections import Connection
from benzene_hosting.host import Host

if TYPE_CHECKING:
    from azure.storage.queue.aio import QueueClient, QueueServiceClient

#: The most messages that one call receives or peeks at.
PAGE = 32
#: The most seconds for which the service hides a message.
LONGEST_HIDING = 7 * 24 * 3600
#: The SDK's own first retry comes after 15 s, and it waits a minute on a silent peer.
_PATIENCE = {
    "retry_total": 2,
    "initial_backoff": 0.2,
    "increment_base": 0,
    "random_jitter_range": 0.1,
    "connection_timeout": 10,
    "read_timeout": 20,
}


def check_queue_name(name: str, setting: str) -> None:
    if not re.fullmatch(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", name):
        raise StartupError(
            f"{setting} must be 3 to 63 letters and digits, with only single hyphens between them."
        )


async def queue_service(connection: Connection, host: Host) -> "QueueServiceClient":
    """A service client, whose connections its queue clients share. The caller closes it."""
    from azure.storage.queue.aio import QueueServiceClient

    return await connection.client(host, QueueServiceClient, **_PATIENCE)


class Received:
    """A message that is hidden from other readers.

    Each change of its visibility voids its pop receipt and gives a new one, so its calls take turns.
    """

    #: Why its last run failed, if it has.
    failure = ""

    def __init__(self, queue: "QueueClient", message: Any) -> None:
        self.message = message
        self.text: str = message.content or ""
        self._queue = queue
        self._turn = asyncio.Lock()
        self._is_settled = False

    async def keep(self, seconds: int) -> None:
        async with self._turn:
            if not self._is_settled:
                await self._hide(seconds)

    async def release(self, after: int = 0) -> None:
        async with self._turn:
            if not self._is_settled:
                await self._hide(after)
                self._is_settled = True

    async def delete(self) -> None:
        async with self._turn:
            await self._queue.delete_message(self.message.id, self.message.pop_receipt)
            self._is_settled = True

    async def _hide(self, seconds: int) -> None:
        message = self.message
        # By its id, because the SDK would send a whole message's text again.
        hidden = await self._queue.update_message(message.id, message.pop_receipt, visibility_timeout=seconds)
        message.pop_receipt = hidden.pop_receipt


def code_of(error: Exception) -> str:
    """The service's name for an error. Its text may quote an address that holds a signature."""
    code = getattr(error, "error_code", None) or type(error).__name__
    return str(getattr(code, "value", code))


async def receive(queue: "QueueClient", limit: int, hidden_for: int) -> list[Received]:
    """One call. The SDK's iterator would go on calling until the queue was empty."""
    pages = queue.receive_messages(
        messages_per_page=min(limit, PAGE), visibility_timeout=hidden_for
    ).by_page()
    async for page in pages:
        return [Received(queue, message) async for message in page]
    return []


async def for_each(
    messages: Iterable[Received], call: Callable[[Received], Awaitable[None]]
) -> list[Exception]:
    """The service has no batches, so make a page of calls at a time. It returns the errors."""
    waiting, errors = iter(messages), list[Exception]()

    async def work() -> None:
        for message in waiting:
            try:
                await call(message)
            except Exception as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(PAGE)))
    return errors
