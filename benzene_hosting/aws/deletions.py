"""Deletes the SQS messages that succeeded, so that failing the invocation brings back only the others."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial

from benzene.logs import log
from benzene_hosting.aws.batches import Record
from benzene_hosting.aws.clients import SQS_BATCH, AwsClient, error_code, numbered

#: Seconds for one call, its wait for a thread included, so that calls do not pile up while SQS is out of reach.
_TIME_ALLOWED = 30


class Deletions:
    """The deletions of one batch, which sets a flag in `done` as each record succeeds.

    `group` gives a record's group on a FIFO queue.
    """

    def __init__(
        self,
        client: AwsClient,
        records: list[Record],
        done: list[bool],
        group: Callable[[Record], Hashable] | None,
    ) -> None:
        self._client = client
        self._records = records
        self._done = done
        self._group = group
        self._asked: set[int] = set()
        self._calls: list[Future[bool]] = []
        self._last_of_group: dict[Hashable, Future[bool]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def schedule(self, deadline: float) -> None:
        """Delete halfway to the deadline and at it, in case the batch does not end in time."""

        def halfway() -> None:
            # This makes the client. The margin after the deadline is too short to import boto3.
            self._client.submit(self._client.endpoint)
            self._begin()
            self._timer = loop.call_later(deadline - time.monotonic(), self._begin)

        loop = asyncio.get_running_loop()
        self._timer = loop.call_later((deadline - time.monotonic()) / 2, halfway)

    def unschedule(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    async def finish(self) -> None:
        self._begin()
        await asyncio.gather(*map(asyncio.wrap_future, self._calls))

    def _begin(self) -> None:
        places = [place for place, is_done in enumerate(self._done) if is_done and place not in self._asked]
        self._asked.update(places)
        records = [self._records[place] for place in places]
        if self._group is None:
            for first in range(0, len(records), SQS_BATCH):
                self._submit(records[first : first + SQS_BATCH], None)
        else:
            # One by one, up to the first refusal: a message that came again alone would run after its successors.
            for record in records:
                group = self._group(record)
                self._last_of_group[group] = self._submit([record], self._last_of_group.get(group))

    def _submit(self, records: list[Record], after: Future[bool] | None) -> Future[bool]:
        call = self._client.submit(partial(self._delete, records, after), time.monotonic() + _TIME_ALLOWED)
        self._calls.append(call)
        return call

    def _delete(self, records: list[Record], after: Future[bool] | None) -> bool:
        """Delete the records, if the call `after` succeeded, and return whether they are all gone."""
        if after is not None and not after.result():
            return False
        try:
            reply = self._client.call_blocking(
                "delete_message_batch",
                QueueUrl=self._client.queue_url(records[0]["eventSourceARN"]),
                Entries=numbered([{"ReceiptHandle": record["receiptHandle"]} for record in records]),
            )
            refusals = [each["Code"] for each in reply.get("Failed") or ()]
        except Exception as error:
            refusals = [error_code(error) or type(error).__name__] * len(records)
        if refusals:
            log.warning(
                "Messages that succeeded could not be deleted, and will run again",
                count=len(refusals),
                code=refusals[0],
            )
        return not refusals
