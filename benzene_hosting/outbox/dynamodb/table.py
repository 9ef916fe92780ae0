"""The outbox's table: its settings, calls to it, and making sure that it is there."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field

from benzene import StartupError
from benzene_hosting.aws.clients import AwsClient, AwsOptions, error_code, http_status, never_left
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.outbox.dynamodb.items import (
    FORMAT,
    Item,
    attributes,
    key,
    lane_of,
    number,
    placeholders,
    sort_key,
)
from benzene_hosting.parts import Backoff

T = TypeVar("T")
#: Transient refusals, as the code of an error or as the reason for a cancelled transaction.
_PASSING = {
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "ThrottlingError",
    "ThrottlingException",
    "TransactionConflict",
    "TransactionConflictException",
}
#: Answers about the items themselves, which hold whatever became of an earlier attempt.
_VERDICTS = {"ConditionalCheckFailedException", "TransactionCanceledException"}
_LAYOUT = key("table", "layout")
#: How many seconds a new table may take to become active.
_CREATION = 60


class DynamoDbOutbox(AwsOptions):
    """The settings that `add_dynamodb_outbox` takes."""

    table: str = ""
    create: bool = True
    #: How many partition keys the messages are spread over. It is fixed when the table is first used.
    shards: Annotated[Count, Field(le=256)] = 4
    #: How long a call is tried again. DynamoDB remembers a transaction's token for ten minutes.
    retry_timeout: Annotated[Seconds, Field(le=300)] = 10

    def bind(self, host: Any) -> None:
        self.require("table")
        if host.kind.is_test and not self.endpoint_url:
            raise StartupError(
                f"Under TestHost the DynamoDB outbox would use the real table. Set {self.section}:endpoint_url "
                "to the address of an emulator, such as moto's server."
            )
        self.host = host


class Unanswered(Exception):
    """A call failed, and one of its attempts may have taken effect."""


class Attempts:
    """For `async for`. It backs off between its steps, and ends once `seconds` have passed."""

    def __init__(self, backoff: Backoff, seconds: float) -> None:
        self._backoff, self._ends, self._made = backoff, time.monotonic() + seconds, 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> None:
        if self._made:
            await asyncio.sleep(min(self._backoff.delay(self._made, 0.01, 1), self._ends - time.monotonic()))
            if time.monotonic() >= self._ends:
                raise StopAsyncIteration
        self._made += 1


class Table:
    def __init__(self, settings: DynamoDbOutbox, backoff: Backoff) -> None:
        self.settings = settings
        self.name = settings.table
        self.shards = range(settings.shards)
        #: Told the id, and the item, of each message that this process has put in the queue.
        self.on_queued: Callable[[int, Item], None] = lambda stored_id, item: None
        self.client = AwsClient("dynamodb", settings, settings.table, read_timeout=3, attempts=1)
        self._backoff = backoff

    def partition(self, kind: str, lane: int) -> str:
        return f"{kind}#{lane % len(self.shards)}"

    def key_of(self, stored_id: int) -> Item:
        return key(self.partition("queue", lane_of(stored_id)), sort_key(stored_id))

    def attempts(self) -> Attempts:
        return Attempts(self._backoff, self.settings.retry_timeout)

    async def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """Every call here can be repeated. boto3's own retries would hide that an answer was lost."""
        in_doubt = False
        async for _ in self.attempts():
            try:
                return await self.client.call(operation, **arguments)
            except Exception as error:
                failure = error
                if error_code(error) in _PASSING:
                    continue
                if never_left(error, operation):
                    if not in_doubt:
                        raise
                elif _leaves_doubt(error):
                    in_doubt = True
                elif in_doubt and error_code(error) not in _VERDICTS:
                    break
                else:
                    raise
        if in_doubt:
            raise Unanswered(f"DynamoDB did not confirm {operation}.") from failure
        raise failure

    async def get(self, item_key: Item) -> Item | None:
        reply = await self.call("get_item", TableName=self.name, Key=item_key, ConsistentRead=True)
        return reply.get("Item")

    async def change(self, operation: str, condition: str, **arguments: Any) -> Item | None:
        """`None` if the condition does not hold, else whatever attributes were asked for."""
        try:
            reply = await self.call(
                operation, TableName=self.name, ConditionExpression=condition, **arguments
            )
        except Exception as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise
            return None
        found: Item = reply.get("Attributes", {})
        return found

    async def page(
        self, partition: str, first: str = "0", last: str = "g", **arguments: Any
    ) -> dict[str, Any]:
        """A consistent read of at most 1 MB. Sort keys are hexadecimal, so the defaults take in all."""
        return await self.call(
            "query",
            TableName=self.name,
            KeyConditionExpression="pk = :pk AND sk BETWEEN :low AND :high",
            ExpressionAttributeValues=placeholders(pk=partition, low=first, high=last),
            ConsistentRead=True,
            **arguments,
        )

    async def read(self, partition: str, **arguments: Any) -> AsyncIterator[Item]:
        while True:
            page = await self.page(partition, **arguments)
            for item in page["Items"]:
                yield item
            if "LastEvaluatedKey" not in page:
                return
            arguments["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    async def prepare(self, *, change: bool = True) -> None:
        """Check the table's keys and layout, with one read. With `change`, make what is missing."""
        section = self.settings.section
        try:
            layout = await self.get(_LAYOUT)
        except Exception as error:
            if error_code(error) == "ValidationException":
                raise StartupError(
                    f"The table {self.name} is not keyed by the strings pk and sk. Give {section}:table a table of "
                    "its own. If this is .NET's outbox, name it in benzene:outbox:dotnet_table, and run "
                    "`benzene migrate`."
                ) from error
            if error_code(error) != "ResourceNotFoundException":
                raise
            if not (change and self.settings.create):
                raise StartupError(
                    f"There is no active DynamoDB table {self.name}. Create it with the string partition key pk "
                    "and the string sort key sk, and time to live on `expires`."
                ) from None
            await self._create()
            layout = None
        ours = attributes(formatVersion=FORMAT, shardCount=len(self.shards))
        if layout is None and change:
            await self.change("put_item", "attribute_not_exists(pk)", Item=_LAYOUT | ours)
            layout = await self.get(_LAYOUT)
        if (version := number(layout or ours, "formatVersion")) != FORMAT:
            raise StartupError(
                f"The table {self.name} has format {version}, and this version reads {FORMAT}."
            )
        if (shards := number(layout or ours, "shardCount")) != len(self.shards):
            raise StartupError(
                f"The table {self.name} has {shards} shards, and another number would strand its messages. "
                f"Set {section}:shards to {shards}, or use a new table."
            )

    async def _create(self) -> None:
        """Other processes may be doing the same."""
        try:
            await self.call(
                "create_table",
                TableName=self.name,
                KeySchema=[
                    {"AttributeName": "pk", "KeyType": "HASH"},
                    {"AttributeName": "sk", "KeyType": "RANGE"},
                ],
                AttributeDefinitions=[{"AttributeName": each, "AttributeType": "S"} for each in ("pk", "sk")],
                BillingMode="PAY_PER_REQUEST",
            )
        except Exception as error:
            if error_code(error) != "ResourceInUseException":
                raise
        async with asyncio.timeout(_CREATION):
            while not await self._is_active():
                await asyncio.sleep(0.5)
        expiry = {"Enabled": True, "AttributeName": "expires"}
        try:
            await self.call("update_time_to_live", TableName=self.name, TimeToLiveSpecification=expiry)
        except Exception as error:
            if error_code(error) not in ("ValidationException", "ResourceInUseException"):  # Already on.
                raise

    async def _is_active(self) -> bool:
        try:
            described = await self.call("describe_table", TableName=self.name)
        except Exception as error:
            if error_code(error) != "ResourceNotFoundException":  # Descriptions are eventually consistent.
                raise
            return False
        return bool(described["Table"]["TableStatus"] != "CREATING")


def is_passing(code: str) -> bool:
    return code in _PASSING


def _leaves_doubt(error: Exception) -> bool:
    return not 400 <= http_status(error) < 500 or error_code(error) == "TransactionInProgressException"


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run the calls concurrently. If one fails, the others still end before its error is raised."""
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
