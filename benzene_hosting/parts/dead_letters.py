"""Messages that a queue has given up on, and what an operator can do with them."""

from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias

from pydantic import AfterValidator

from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES

#: In characters. A reason travels in a header, beside the message's own.
_LONGEST_REASON = 500


class DeadLetter(NamedTuple):
    #: Names it within its source, and is the same at each look.
    id: str
    topic: str
    message_id: str | None
    reason: str
    #: `None` where the transport does not record them.
    attempts: int | None
    failed_at: datetime | None
    headers: Mapping[str, str]
    body: bytes | None


class DeadLetters(Protocol):
    """The dead letters of one queue. `replay` and `drop` return the ids that they found."""

    def peek(self) -> AsyncGenerator[DeadLetter, None]:
        """Each of them, oldest first. Looking uses up nothing. Close the generator if you stop early."""

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        """Queue these again, with their ids, headers and bodies. A crash may repeat one, but loses none."""

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        """Delete these for good."""


class DeadLetterSource(NamedTuple):
    """A part registers one for each place where its dead letters go."""

    name: str
    #: Given the host, which is built but need not be running, it connects.
    open: Callable[[Any], AbstractAsyncContextManager[DeadLetters]]


def short_reason(text: str) -> str:
    """One line that a header or a database will take, though it may quote a peer."""
    return "".join(each if each.isprintable() else " " for each in text[:_LONGEST_REASON])


def _failure_status(name: str) -> str:
    """Normalize the spelling of a standard status. Any other name may be the application's own status."""
    known = {status.replace("-", ""): status for status in (*FAILURE_TITLES, *SUCCESS_STATUSES)}
    status = known.get(name.lower().replace("-", "").replace("_", ""), name)
    if status in SUCCESS_STATUSES:
        raise ValueError(f"{name!r} is not a failure")
    return status


#: The type of a `dead_letter_on` setting.
FailureStatuses: TypeAlias = list[Annotated[str, AfterValidator(_failure_status)]]
