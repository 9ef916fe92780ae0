"""A message of Queue Storage is only text: an envelope or a bare payload, either as it is or in Base64."""

import base64
import re
from contextlib import suppress
from typing import Any, ClassVar, Literal

from benzene import Context, Headers
from benzene_hosting.oneway import OneWay, open_envelope
from benzene_hosting.oneway.record_ids import MESSAGE_ID

#: The words of `messageEncoding` in host.json.
Encoding = Literal["base64", "none"]
#: The most bytes in a message's text.
LONGEST_TEXT = 64 * 1024
#: A time to live. The service's default would delete a message after seven days, whatever had become of it.
NEVER_EXPIRES = -1
#: The header in which a dead letter's envelope says why it was given up.
DEAD_LETTER_NOTE = "benzene-dead-letter"


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def json_text(document: bytes) -> str:
    """Plain text travels in XML, which has no form for two characters that JSON need not escape."""
    return document.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def is_plain(text: str) -> bool:
    """Whether XML keeps the text unchanged. XML turns a carriage return into a line feed."""
    return not re.search(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", text)


class QueueStorageReader(OneWay):
    #: Required. The queue to read. It must exist.
    queue: str = ""
    #: With `base64`, text that is not Base64 is read as it is. With `none`, text is never decoded. A trigger
    #: uses this only where `messageEncoding` in host.json is `none`.
    encoding: Encoding = "base64"

    transport: ClassVar[str] = "queue-storage"

    @property
    def queue_name(self) -> str:
        return self.queue.lower()

    @property
    def poison_name(self) -> str:
        return f"{self.queue_name}-poison"

    def data_of(self, text: str) -> bytes:
        if self.encoding == "base64":
            with suppress(ValueError):
                return base64.b64decode(text, validate=True)
        return text.encode()

    def read(self, data: bytes, message: Any) -> Context:
        """`message` is the SDK's or the platform's."""
        bare = self.context(Headers(), data, message)
        context = self.opened(bare) or bare
        context.message_id = context.headers.pop(MESSAGE_ID, None) or message.id
        context.delivery_count = message.dequeue_count
        context.headers.pop(DEAD_LETTER_NOTE, None)
        return context

    def opened(self, bare: Context) -> Context | None:
        """With a fixed topic, a payload may look like an envelope, so only our own sender's is opened."""
        if self.fixed_topic and MESSAGE_ID.encode() not in bare.body:
            return None
        if (inner := open_envelope(bare, self._names)) and self.fixed_topic:
            inner.topic = inner.topic._replace(id=self.fixed_topic)
        return inner

    def origin_of(self, context: Context) -> dict[str, Any]:
        if self.queue_name.endswith("-poison"):
            return {"subscription": self.queue_name.removesuffix("-poison"), "mount": None}
        return {"subscription": self.queue_name}
