"""Queue Storage has no dead letters of its own. They go to `<queue>-poison`, as on Azure Functions."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from benzene import Context, Headers
from benzene_hosting.azure.connections import Connection
from benzene_hosting.azure.queue_calls import PAGE, Received, code_of, for_each, queue_service, receive
from benzene_hosting.azure.queue_text import (
    DEAD_LETTER_NOTE,
    LONGEST_TEXT,
    NEVER_EXPIRES,
    QueueStorageReader,
    json_text,
    to_base64,
)
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.oneway.envelopes import ONE_WAY, json_object
from benzene_hosting.oneway.record_ids import MESSAGE_ID
from benzene_hosting.parts import DeadLetter, DeadLetterSource

if TYPE_CHECKING:
    from azure.storage.queue.aio import QueueServiceClient

#: For how many seconds a search hides the letters that it has passed.
_SEARCH_TIME = 300
#: How many bytes of letters a look holds in memory.
_MOST_LISTED = 128 * 2**20


def add_poison_queue(
    app: AppBuilder, mount: QueueStorageReader, connection: Connection, setting: str
) -> None:
    """`setting` is where the connection was read, for an error to name."""
    source = DeadLetterSource(
        mount.section.removeprefix("benzene:"),
        lambda host: open_poison_queue(host, mount, connection, setting),
    )
    app.services.add_instance(DeadLetterSource, source)


@asynccontextmanager
async def open_poison_queue(
    host: Host, mount: QueueStorageReader, connection: Connection, setting: str
) -> AsyncIterator["PoisonQueue"]:
    connection.verify_for_dead_letters(host, setting)
    async with await queue_service(connection, host) as service:
        yield PoisonQueue(mount, service)


class PoisonQueue:
    def __init__(self, mount: QueueStorageReader, service: "QueueServiceClient") -> None:
        self._mount = mount
        self._source = service.get_queue_client(mount.queue_name)
        self._poison = service.get_queue_client(mount.poison_name)

    async def add(self, text: str, message: Any, reason: str) -> None:
        """Return once the service has the copy. The caller then deletes the message."""
        from azure.core.exceptions import ResourceExistsError, ResourceNotFoundError

        note = {"format": 1, "reason": reason, "attempts": message.dequeue_count}
        copy = self._noted(text, message.id, to_json(note).decode())
        try:
            await self._poison.send_message(copy, time_to_live=NEVER_EXPIRES)
        except ResourceNotFoundError:
            with suppress(ResourceExistsError):
                await self._poison.create_queue()
            await self._poison.send_message(copy, time_to_live=NEVER_EXPIRES)

    async def peek(self) -> AsyncGenerator[DeadLetter, None]:
        letters, refusal = list(map(self._letter, await self._first_page())), None
        if len(letters) == PAGE:
            letters, size = [], 0
            try:
                async with aclosing(self._search()) as pages:
                    async for page in pages:
                        letters += (self._letter(each.message) for each in page)
                        if (size := size + sum(len(each.text) for each in page)) > _MOST_LISTED:
                            raise _cut_short(len(letters))
            except DeadLetterRefused as error:
                refusal = error
        # The queue's own order changes with each search.
        for letter in sorted(letters, key=attrgetter("failed_at")):
            yield letter
        if refusal:
            raise refusal

    async def replay(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(set(ids), replay=True)

    async def drop(self, ids: Collection[str]) -> Collection[str]:
        return await self._remove(set(ids), replay=False)

    async def _remove(self, wanted: set[str], replay: bool) -> list[str]:
        removed: list[str] = []

        async def remove(letter: Received) -> None:
            if replay:
                copy = self._noted(letter.text, letter.message.id, None)
                await self._source.send_message(copy, time_to_live=NEVER_EXPIRES)
            await letter.delete()
            removed.append(letter.message.id)

        if wanted and await self._first_page():
            async with aclosing(self._search()) as pages:
                async for page in pages:
                    if errors := await for_each((each for each in page if each.message.id in wanted), remove):
                        why = code_of(errors[0])
                        raise DeadLetterRefused(
                            f"{len(removed)} dead letters are done, and the rest stay: {why}."
                        )
                    if len(removed) == len(wanted):
                        break
        return removed

    async def _first_page(self) -> list[Any]:
        from azure.core.exceptions import ResourceNotFoundError

        try:
            return await self._poison.peek_messages(PAGE)
        except ResourceNotFoundError:  # The queue is made with the first dead letter.
            return []

    async def _search(self) -> AsyncGenerator[list[Received], None]:
        """Receive the whole queue, and then release it. A peek sees one page, and there is no look-up by id."""
        hidden: list[Received] = []
        ends = time.monotonic() + 0.8 * _SEARCH_TIME
        try:
            while page := await receive(self._poison, PAGE, _SEARCH_TIME):
                hidden += page
                yield page
                for each in page:  # Its id and receipt are enough to release it.
                    each.text = each.message.content = ""
                if time.monotonic() > ends:
                    raise _cut_short(len(hidden))
        finally:
            await for_each(hidden, Received.release)  # If a release fails, the message reappears by itself.

    def _opened(self, data: bytes) -> Context | None:
        return self._mount.opened(self._mount.context({}, data, None))

    def _noted(self, text: str, id: str, note: str | None) -> str:
        """An envelope with its first id, and with this note or none. Other text has no place for them."""
        data = self._mount.data_of(text)
        if self._opened(data) is None:
            return text
        members = (json_object(data) or {}).items()
        envelope = {name if name == ONE_WAY else name.lower(): value for name, value in members}
        headers = Headers.of(envelope.get("headers"))
        added = {MESSAGE_ID: headers.get(MESSAGE_ID) or id, DEAD_LETTER_NOTE: note}
        envelope["headers"] = Headers.of({**headers, **added})
        noted = to_json(envelope, ensure_ascii=data.isascii())
        copy = json_text(noted) if data == text.encode() else to_base64(noted)
        return copy if len(copy.encode()) <= LONGEST_TEXT else text

    def _letter(self, message: Any) -> DeadLetter:
        data = self._mount.data_of(message.content or "")
        context, opened = self._mount.read(data, message), self._opened(data)
        note = (opened and json_object(opened.headers.get(DEAD_LETTER_NOTE, "").encode())) or {}
        attempts = note.get("attempts")
        return DeadLetter(
            id=message.id,
            topic=context.topic.id,
            message_id=context.message_id,
            reason=str(note.get("reason", "unknown")),
            attempts=attempts if isinstance(attempts, int) else None,
            failed_at=message.inserted_on,
            headers=context.headers,
            body=context.body,
        )


def _cut_short(count: int) -> DeadLetterRefused:
    return DeadLetterRefused(
        f"Only {count} dead letters could be read. Replay or drop some, and repeat this."
    )
