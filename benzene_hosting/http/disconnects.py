"""Notices clients that leave.

ASGI reports a disconnect only to a task that waits on `receive`. Such a task costs more than a quick request
does, so only slow requests are watched.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from benzene.timers import if_slow
from benzene_hosting.http.asgi import Receive


class DisconnectWatcher:
    """Watches one request. If the client leaves, `on_disconnect(request)` says whether to cancel `task`."""

    __slots__ = ("_batch", "_on_disconnect", "_receive", "_request", "_task", "_watcher")

    def __init__(
        self, request: Any, receive: Receive, task: asyncio.Task[Any], on_disconnect: Callable[[Any], bool]
    ) -> None:
        self._request = request
        self._receive = receive
        self._task = task
        self._on_disconnect = on_disconnect
        self._batch: set[Callable[[], object]] | None = None
        self._watcher: asyncio.Task[bool] | None = None

    def start(self) -> None:
        self._batch = if_slow(self._start_watcher, self._task.get_loop())

    def stop(self) -> bool:
        """Stop watching, and say whether the task was cancelled from here."""
        if (watcher := self._watcher) is None:
            if self._batch:
                self._batch.discard(self._start_watcher)
            return False
        still_watching = watcher.cancel()
        return not (still_watching or watcher.cancelled() or watcher.exception()) and watcher.result()

    def _start_watcher(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> bool:
        left = (await self._receive())["type"] == "http.disconnect"
        return left and self._on_disconnect(self._request) and self._task.cancel()
