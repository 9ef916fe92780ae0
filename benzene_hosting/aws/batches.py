"""What the one-way sources share: running an event's records, and telling Lambda which must come again."""

from collections.abc import Callable, Hashable
from itertools import zip_longest
from typing import Any, ClassVar, Literal

from benzene import Context
from benzene_hosting.aws.function import Source
from benzene_hosting.aws.messages import AwsMount
from benzene_hosting.host import Host
from benzene_hosting.oneway import BatchFailed, BatchSource
from benzene_hosting.parts import Mount

Record = dict[str, Any]


class RecordSource(AwsMount, BatchSource, Source):
    """By default, a failed record fails the invocation, and Lambda sends the whole event again."""

    #: Globs of the ARNs to serve: a queue's, topic's, bucket's, stream's or cluster's, or an EventBridge
    #: event's first resource. By default, all. A source with `arns` is tried before one without.
    arns: list[str] | None = None

    shape: ClassVar[Literal["queue", "one-shot", "stream"]] = "one-shot"

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, self.function)
        self._function_name = host.config.get("AWS_LAMBDA_FUNCTION_NAME")

    def origin_of(self, context: Context) -> dict[str, Any]:
        """Where an event names no subscription, the function's name tells the receivers apart."""
        return {} if self.replies else {"function": self._function_name}

    def records(self, event: Record) -> list[Record]:
        found: list[Record] = event.get("Records", [event])
        return found

    def decode(self, record: Record) -> Context:
        raise NotImplementedError

    def grouping(self, records: list[Record]) -> Callable[[Record], Hashable] | None:
        """Gives each record a key. Records with the same key run in order."""
        return None

    async def handle(self, event: Record, deadline: float | None, done: list[bool]) -> Record | None:
        records = self.records(event)
        return self.settle(event, len(records), await self.run(records, deadline, done))

    async def run(self, records: list[Record], deadline: float | None, done: list[bool]) -> list[Record]:
        """Run the records, and return those that must come again."""
        return await self.process_batch(records, self.decode, self.grouping(records), deadline, done)

    def out_of_time(self, event: Record, done: list[bool]) -> Record | None:
        records = self.records(event)
        failed = [record for record, is_done in zip_longest(records, done) if not is_done]
        return self.settle(event, len(records), failed)

    def settle(self, event: Record, count: int, failed: list[Record]) -> Record | None:
        if failed:
            raise BatchFailed(f"{len(failed)} of {count} {self!r} records did not succeed. The log says why.")
        return None


class ReportingSource(RecordSource):
    """A source whose event source mapping can be told which records failed."""

    #: Return `batchItemFailures` instead of raising. Only for a mapping with `ReportBatchItemFailures`: any
    #: other ignores the report and drops the failed records, and a function cannot see which it has.
    report_failures: bool = False
    #: With `report_failures`, still raise when no record succeeded, so that Lambda counts an error and slows down.
    raise_if_all_fail: bool = False

    def identifiers(self, failed: list[Record]) -> list[Any]:
        raise NotImplementedError

    def settle(self, event: Record, count: int, failed: list[Record]) -> Record:
        if not self.report_failures or (self.raise_if_all_fail and len(failed) == count):
            super().settle(event, count, failed)
        reply: Record = {"batchItemFailures": [{"itemIdentifier": each} for each in self.identifiers(failed)]}
        if "window" in event:  # A tumbling window is retried unless its state comes back.
            reply["state"] = event.get("state") or {}
        return reply
