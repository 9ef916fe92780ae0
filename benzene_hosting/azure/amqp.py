"""What Service Bus and Event Hubs share."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from typing import Any


def body_of(message: Any) -> Any:
    """A message's data sections, joined; or its AMQP value, as it is."""
    body = message.body
    return b"".join(body) if message.body_type.value == "data" else body


def as_sent(value: Any) -> Any:
    """A received value, ready to send again. The SDKs read text as bytes, and write any `int` in 32 bits."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
        return bytearray(value)  # Service Bus's SDK would try to decode bytes.
    if isinstance(value, int) and not -(2**31) <= value < 2**31:
        return {"TYPE": "LONG" if value < 2**63 else "ULONG", "VALUE": value}
    return value


def seconds_until(moment: datetime | None) -> float:
    return moment.timestamp() - time.time() if moment else 0


async def cancel_all(tasks: set[asyncio.Task[None]]) -> None:
    """Cancel until they end. The SDKs read with `wait_for`, which on Python 3.11 can swallow a cancellation."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=2)
