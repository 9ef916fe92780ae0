"""Reading an SQS queue through. SQS cannot peek, so each message is received, kept hidden, and then given back."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Self

from benzene.logs import log
from benzene_hosting.aws.clients import SQS_BATCH, AwsClient
from benzene_hosting.aws.sqs_calls import Batcher, Message, hide, poll
from benzene_hosting.oneway import DeadLetterRefused

_COUNTS = tuple(f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed"))
#: A long poll asks all of SQS's servers, and may still come back empty. So reading ends only after this
#: many empty polls in a row, or the larger number while SQS counts messages that have not been seen.
_QUIET_POLLS = 2
_QUIET_POLLS_IF_SHORT = 6
#: For how many seconds to read on past SQS's count, which lags. Messages may never stop arriving.
_OVERTIME = 15
_MOST_BYTES = 256 * 2**20


class Browser:
    """One pass over a queue. It collects the messages that are `wanted`, and ends early once it has `enough`."""

    def __init__(
        self, client: AwsClient, url: str, wanted: Callable[[Message], bool], enough: float = math.inf
    ) -> None:
        #: By id. Those of one FIFO group are in their order.
        self.found: dict[str, Message] = {}
        #: Why the queue could not be read to its end, if that is known.
        self.cut_short = ""
        self._client = client
        self._url = url
        self._wanted = wanted
        self._enough = enough
        self._bytes = 0
        #: The latest receipt and the group of each message that is hidden, by id.
        self._held: dict[str, Message] = {}
        #: The FIFO groups that had to share a full reply, and so may have been cut short.
        self._crowded: set[str] = set()
        self._deletions = Batcher(client, "delete_message_batch", url)
        self._visibility = Batcher(client, "change_message_visibility_batch", url)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[Self]:
        """Read the queue. Whatever has not been deleted is visible again afterwards."""
        reply = await self._client.call(
            "get_queue_attributes", QueueUrl=self._url, AttributeNames=[*_COUNTS, "RedrivePolicy"]
        )
        if reply["Attributes"].get("RedrivePolicy"):
            raise DeadLetterRefused(
                f"{self._url} has a redrive policy of its own, and each look would count towards its limit. "
                "Remove that policy."
            )
        expected = sum(int(reply["Attributes"][count]) for count in _COUNTS)
        self._hidden_for = min(30 + expected // 50, 3600)  # Renewing many takes long.
        keeping = asyncio.create_task(self._keep())
        try:
            await self._read(expected)
            yield self
        finally:
            keeping.cancel()
            if refusal := await self._hide(self._held, 0):
                log.warning("Dead letters stay hidden for a while", seconds=self._hidden_for, code=refusal)

    async def delete(self, id: str) -> None:
        if refusal := await self._deletions.submit({"ReceiptHandle": self._held[id]["ReceiptHandle"]}):
            raise ConnectionError(f"SQS did not delete the dead letter {id}: {refusal}.")
        del self._held[id]

    async def _read(self, expected: int) -> None:
        quiet, ends = 0, math.inf
        while not self._is_full and time.monotonic() < ends:
            quiet = 0 if await self._receive() else quiet + 1
            if is_whole := len(self._held) >= expected:
                ends = min(ends, time.monotonic() + _OVERTIME)
            if quiet >= (_QUIET_POLLS if is_whole else _QUIET_POLLS_IF_SHORT):
                break
        # SQS withholds a group while any of its messages is hidden. Released alone, a group has a reply to itself.
        for group in list(self._crowded):
            if self._is_full or len(self._held) >= expected:
                break
            await self._hide([id for id, held in self._held.items() if held["group"] == group], 0)
            await self._receive()
        if len(self.found) < self._enough and (unseen := expected - len(self._held)) > 0:
            self._explain(unseen)

    def _explain(self, unseen: int) -> None:
        groups = Counter(held["group"] for held in self._held.values())
        if self._is_full:
            self.cut_short = f"About {unseen} more do not fit in one look."
        elif self._url.endswith(".fifo") and SQS_BATCH in groups.values():
            self.cut_short = f"About {unseen} more are out of sight: SQS shows only ten of each FIFO group."
        else:
            log.warning(
                "SQS counts more dead letters than it gave. Another reader may have them, or the count may lag",
                queue=self._url,
                about=unseen,
            )

    @property
    def _is_full(self) -> bool:
        return len(self.found) >= self._enough or self._bytes > _MOST_BYTES

    async def _receive(self) -> bool:
        """Poll once, and return whether any message was new."""
        messages = await self._client.run(poll, self._client, self._url, SQS_BATCH, 1, self._hidden_for)
        before, groups = len(self._held), set()
        for message in messages:
            id, group = message["MessageId"], message["Attributes"].get("MessageGroupId")
            if id not in self._held and self._wanted(message):
                self.found[id] = message
                self._bytes += len(message["Body"])
            self._held[id] = {"ReceiptHandle": message["ReceiptHandle"], "group": group}
            groups.add(group)
        if self._url.endswith(".fifo") and len(messages) == SQS_BATCH and len(groups) > 1:
            self._crowded |= groups
        return len(self._held) > before

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(self._hidden_for / 3)
            await self._hide(self._held, self._hidden_for)

    async def _hide(self, ids: Iterable[str], seconds: int) -> str:
        """Set the messages' visibility timeout, and return the first refusal, if any."""
        changes = [self._visibility.submit(hide(self._held[id], seconds)) for id in ids]
        return next(filter(None, await asyncio.gather(*changes)), "")
