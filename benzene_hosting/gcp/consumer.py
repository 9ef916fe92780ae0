"""The Pub/Sub worker."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib import import_module
from typing import Any, ClassVar

from benzene import Context
from benzene_hosting.gcp.connection import SDK
from benzene_hosting.gcp.settings import PullSettings
from benzene_hosting.host import Host
from benzene_hosting.oneway import QueueSource
from benzene_hosting.parts import Mount


class PubSubConsumer(PullSettings):
    """Pulls from one subscription, keeps its messages leased while they run, and acknowledges those that succeed."""

    needs: ClassVar[tuple[str, ...]] = (SDK,)

    def bind(self, host: Host, *outer: Mount) -> None:
        self.require("subscription")
        super().bind(host, *outer)
        self._keeps_order = self.ordered is not False

    async def start(self, host: Host) -> None:
        import_module(SDK)  # Imported on first use, it would stall the requests in flight.
        await super().start(host)

    def ordering_key(self, context: Context) -> str | None:
        return super().ordering_key(context) if self._keeps_order else None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[QueueSource[Any]]:
        from benzene_hosting.gcp.leases import Leases
        from benzene_hosting.gcp.pulls import Pulls, has_ordering

        async with await self.open_client(self.host) as client:
            found = await has_ordering(client, self._path)  # It also shows that Pub/Sub can be reached.
            self._keeps_order = found if self.ordered is None else self.ordered
            async with Leases(client, self._path, math.ceil(self.ack_deadline)) as leases:
                letters = self.dead_letter_topic(client)
                with closing(Pulls(self, leases, letters, self._keeps_order)) as pulls:
                    yield pulls
