"""For a feature that keeps its own rows in the handler's transaction, as the outbox does."""

import asyncio
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from benzene import Services, StartupError
from benzene.container.hints import name_of
from benzene_hosting.host import Host
from benzene_hosting.sql.transactions import require_transaction

T = TypeVar("T")
_turns: WeakKeyDictionary[AsyncConnection | AsyncSession, asyncio.Lock] = WeakKeyDictionary()


class Database(NamedTuple):
    """The keys of the scoped connection or session that handlers write with, and of its engine."""

    unit_of_work: Any = None
    engine: Any = None

    def or_defaults(self, services: Services) -> Self:
        """What is not named here is the outbox's. With no outbox, the engine is `AsyncEngine`."""
        shared = next(reversed(services.instances(Database)), self)
        return self._replace(
            unit_of_work=self.unit_of_work or shared.unit_of_work,
            engine=self.engine or shared.engine or AsyncEngine,
        )

    def find_unit_of_work(self, host: Host, user: str, call: str) -> Any:
        """The unit of work's key. `user` and `call` word the error, as "The outbox" and "add_sql_outbox" do."""
        keys = [AsyncConnection, AsyncSession] if self.unit_of_work is None else [self.unit_of_work]
        found = [key for key in keys if key in host.services]
        if not found:
            raise StartupError(
                f"{user} needs the {' or '.join(map(name_of, keys))} that handlers write with, which is not "
                f"registered. Register it with add_scoped, or give {call} the key that it has."
            )
        if len(found) > 1:  # The wrong one would put the rows in a second transaction.
            raise StartupError(
                f"Both AsyncConnection and AsyncSession are registered. {user} needs the one that handlers "
                f"write with, so give {call} unit_of_work=AsyncSession or unit_of_work=AsyncConnection."
            )
        if not host.container.graph.require(found[0]).scoped:
            raise StartupError(
                f"{name_of(found[0])} must be registered with add_scoped. {user} shares the handler's "
                "transaction."
            )
        return found[0]


async def run_in(work: AsyncConnection | AsyncSession, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(connection, *arguments)` with the plain SQLAlchemy connection of a unit of work."""
    # A handler may gather its calls, and a session does one thing at a time.
    async with _turns.get(work) or _turns.setdefault(work, asyncio.Lock()):
        return await work.run_sync(_call, function, arguments)


def _call(work: sa.Connection | Session, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    # Bypass the override in `session_unit_of_work`, whose extra statement only work on the driver needs.
    connection = Session.connection(work) if isinstance(work, Session) else work
    require_transaction(connection)
    return hiding_values(connection, function, arguments)


def hiding_values(connection: sa.Connection, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    try:
        return function(connection, *arguments)
    except sa.exc.StatementError as error:
        error.hide_parameters = True  # Its text goes to the log, and would quote what was being stored.
        raise


def digest_of(text: str) -> str:
    """Stands for the application's text, which may be too long for an index, or not valid in the database."""
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
