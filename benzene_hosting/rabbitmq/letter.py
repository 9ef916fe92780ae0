"""A message in a dead-letter queue: whose it is, why it is there, and what it was before."""

from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from aiormq.abc import DeliveredMessage
from pamqp.commands import Basic

from benzene import Headers
from benzene_hosting.parts import DeadLetter
from benzene_hosting.rabbitmq.origins import COPIED_AT, DEAD_LETTER, DEAD_LETTER_ID, ROUTING_KEY
from benzene_hosting.rabbitmq.properties import flat, lasting_properties, properties_of_copy
from benzene_hosting.rabbitmq.settings import ConsumerSettings
from benzene_hosting.rabbitmq.undecodable import UnreadableTable

_FORMAT = 1
_BACKUP_REASON = "backup: copied before what may have been its last delivery, so it may have succeeded since"


def note_of_failure(queue: str, reason: str, attempts: int | None) -> dict[str, Any]:
    """The header that a dead letter of our own has in place of the broker's entry in `x-death`."""
    return {
        "format": _FORMAT,
        "queue": queue,
        "reason": reason,
        "attempts": attempts,
        "time": datetime.now(UTC),
    }


class Letter:
    def __init__(self, mount: ConsumerSettings, queue: str, message: DeliveredMessage) -> None:
        self.message = message
        self._mount, self._queue = mount, queue
        self._is_backup = queue == mount.backup_queue
        self.is_readable = not isinstance(message.header.properties.headers, UnreadableTable)
        self._headers: dict[str, Any] = message.header.properties.headers or {}
        #: The broker's entries, the latest first.
        self._deaths = _tables(self._headers.get("x-death"))
        self._notes = [
            each for each in _tables([self._headers.get(DEAD_LETTER)]) if each.get("format") == _FORMAT
        ]
        content = repr(list(lasting_properties(message))).encode() + message.body
        self.id = str(self._headers.get(DEAD_LETTER_ID) or sha256(content).hexdigest()[:16])

    @property
    def is_ours(self) -> bool:
        """A queue that a setting names may be shared. A message may have reached it through a queue for waiting."""
        if self._is_backup or not self._mount.dead_letter_queue:
            return True
        given_up = [each for each in self._deaths if each.get("reason") != "expired"][:1]
        records = self._notes + given_up or self._deaths
        return not records or bool(self._own(records))

    def describe(self) -> DeadLetter:
        records = [
            each for each in self._own(self._notes + self._deaths) if isinstance(each.get("time"), datetime)
        ]
        last = max(records, key=lambda each: each["time"], default={})
        if self._is_backup:
            last = {"reason": _BACKUP_REASON, "time": self._headers.get(COPIED_AT)}
        properties, attempts = self.properties_to_replay(), last.get("attempts")
        headers = Headers.of({name: flat(value) for name, value in (properties.headers or {}).items()})
        context = self._mount.context(dict(headers), None, None, headers.get(ROUTING_KEY, ""))
        return DeadLetter(
            id=self.id,
            topic=context.topic.id,
            message_id=properties.message_id,
            reason=str(last.get("reason", "unknown")),
            attempts=attempts if isinstance(attempts, int) else None,
            failed_at=_time(last.get("time")),
            headers=dict(headers),
            body=self.message.body,
        )

    def properties_to_keep(self) -> Basic.Properties:
        """For a copy that takes its place among the dead letters."""
        added = {DEAD_LETTER_ID: self.id, ROUTING_KEY: self._routing_key()}
        return properties_of_copy(self.message, self._mount.url, self._queue, **added)

    def properties_to_replay(self) -> Basic.Properties:
        """Without the record of its failures in the consumer's queue."""
        properties = self.properties_to_keep()
        headers: dict[str, Any] = properties.headers or {}
        gone: tuple[str, ...] = (DEAD_LETTER,)  # As a prefix, this covers the id too.
        headers["x-death"] = [each for each in self._deaths if not self._own([each])]
        if not headers["x-death"]:
            gone += ("x-death", "x-first-death-", "x-last-death-")
        properties.headers = {name: value for name, value in headers.items() if not name.startswith(gone)}
        return properties

    def _routing_key(self) -> Any:
        """The routing key that the message had in the consumer's queue, which may be its topic."""
        match self._own(self._deaths):
            case [{"routing-keys": [key, *_]}, *_]:
                return self._headers.get(ROUTING_KEY, key)
        return self._headers.get(ROUTING_KEY, self.message.routing_key)

    def _own(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [each for each in records if each.get("queue") == self._mount.queue]


def _tables(value: object) -> list[dict[str, Any]]:
    """Any publisher can write these headers, in any shape."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _time(value: object) -> datetime | None:
    with suppress(ValueError):
        value = datetime.fromisoformat(value) if isinstance(value, str) else value
    return value if isinstance(value, datetime) and value.tzinfo else None
