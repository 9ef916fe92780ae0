"""The work on a store that belongs to no message."""

import asyncio

from benzene.logs import log
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import Feature
from benzene_hosting.sagas.kind import Kind
from benzene_hosting.sagas.store import SagaStore
from benzene_hosting.sql.sweeper import Sweeper

_BATCH = 500
#: In seconds.
_TIMEOUT = 5


class SagaUpkeep(Feature):
    """Looks for sagas that no class is registered for, and deletes the keys of completed ones."""

    def configure(self, app: AppBuilder) -> None:
        self._sweeper = Sweeper(app, "keys of completed sagas", _TIMEOUT)

    async def start(self, host: Host) -> None:
        self._host = host
        #: The kinds that are registered, or have been reported.
        self._known = {kind.name for kind in host.services.instances(Kind)}
        try:
            async with asyncio.timeout(_TIMEOUT):
                await self._find_unregistered()
        except Exception as error:
            log.warning("The kinds of the stored sagas could not be checked", reason=repr(error))
        self._sweeper.start(host, self._sweep)

    async def stop(self) -> None:
        await self._sweeper.stop()

    async def _sweep(self) -> bool:
        await self._find_unregistered()  # Another release may have started beside this one.
        async with self._host.scope() as scope:
            store = await scope.get(SagaStore)
            return await store.forget(self._host.clock.now().timestamp(), _BATCH) == _BATCH

    async def _find_unregistered(self) -> None:
        """Only a warning, because a release must be able to start beside a newer one that has added a kind."""
        async with self._host.scope() as scope:
            store = await scope.get(SagaStore)
            running = sorted(set(await store.kinds()) - self._known)
        self._known.update(running)
        if running:
            log.warning(
                "Running sagas have a kind that nothing registers. If their class was renamed, give "
                "add_sql_sagas the old name as name=",
                kinds=running,
            )
