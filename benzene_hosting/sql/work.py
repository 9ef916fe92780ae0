"""The factories to give to `add_scoped`."""

from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy import Connection, PoolProxiedConnection, event
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from benzene_hosting.sql.driver import begin_on_driver
from benzene_hosting.sql.loss import DROPPED, fail_if
from benzene_hosting.sql.sessions import follow_async_blocks, has_dropped_work
from benzene_hosting.sql.transactions import require_transaction


async def unit_of_work(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    """A connection that commits before the caller is answered. If the invocation fails, it rolls back."""
    async with _Connection(engine) as connection:
        await connection.begin()
        assert connection.sync_connection is not None
        require_transaction(connection.sync_connection)
        yield connection
        await connection.commit()


async def session_unit_of_work(engine: AsyncEngine) -> AsyncIterator[AsyncSession]:
    """The same for the ORM. Rows stay readable after the commit, so a handler can return them."""
    follow_async_blocks()
    async with AsyncSession(engine, expire_on_commit=False, sync_session_class=_Session) as session:
        yield session
        # A scope checks only the sessions that it can see.
        fail_if(has_dropped_work(session.sync_session), DROPPED)
        await session.commit()


class _Connection(AsyncConnection):
    """`before_driver_work` acts only inside an invocation. This also covers a background service's scope."""

    async def get_raw_connection(self) -> PoolProxiedConnection:
        await self.run_sync(begin_on_driver)
        return await super().get_raw_connection()


class _Session(Session):
    def connection(self, *args: Any, **kwargs: Any) -> Connection:
        begin_on_driver(connection := super().connection(*args, **kwargs))
        return connection


@event.listens_for(_Session, "after_begin")
def _on_begin(session: Session, transaction: object, connection: Connection) -> None:
    require_transaction(connection)
