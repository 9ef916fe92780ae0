"""Fails an invocation whose connection or session did not commit, whichever factory made it.

A database library is imported here only if the application has imported it.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from benzene.container import ClosingGuard, ServiceScope
from benzene.container.closing import Finaliser
from benzene_hosting.host import AppBuilder
from benzene_hosting.parts import if_imported
from benzene_hosting.sql.asyncpg_guard import guard_asyncpg
from benzene_hosting.sql.loss import LOSS, Checks, on_success
from benzene_hosting.sql.psycopg_guard import guard_psycopg
from benzene_hosting.sql.sqlite import guard_sqlite


def add_guard(app: AppBuilder) -> None:
    app.services.add_instance(ClosingGuard, _guard)
    # These add their listeners. A handler may open transactions on an engine that no scope has built.
    if if_imported("sqlalchemy"):
        import benzene_hosting.sql.transactions
    if if_imported("sqlalchemy.orm"):
        import benzene_hosting.sql.sessions  # noqa: F401


def _guard(scope: ServiceScope, value: Any, close: Finaliser) -> Iterable[Finaliser] | None:
    finalisers = None
    for each in (value,) if _guard_for(type(value)) else _attributes(value):  # type: ignore[arg-type]
        guard = _guard_for(type(each))  # type: ignore[arg-type]
        if guard and (checks := guard(scope, each, close)):
            # The newest closes first, and must not commit if the scope has already lost another transaction.
            before = LOSS if LOSS in scope.finalisers else on_success(checks[0])
            finalisers = [on_success(checks[1]), *(finalisers or [close]), before]
    return finalisers


def _attributes(value: Any) -> Iterable[Any]:
    """The values that an object stores, in slots or not. No property runs."""
    if isinstance(value, tuple):
        return value
    try:
        state: Any = object.__getstate__(value)
    except Exception:  # An empty slot leads to `__getattr__`, in which a lazy proxy may raise anything.
        return ()
    stored = (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}
    return tuple(stored.values())


@cache
def _guard_for(cls: Any) -> Callable[[ServiceScope, Any, Finaliser], Checks | None] | None:
    libraries = {base.__module__.partition(".")[0] for base in cls.__mro__}
    if libraries & {"sqlite3", "aiosqlite"} and hasattr(cls, "set_trace_callback"):
        return guard_sqlite
    if "asyncpg" in libraries and hasattr(cls, "query_logger"):
        return guard_asyncpg
    if libraries & {"psycopg", "psycopg2"} and hasattr(cls, "info"):
        return guard_psycopg
    if "sqlalchemy" in libraries and hasattr(cls, "in_transaction"):
        from benzene_hosting.sql.units import guard_unit

        return guard_unit
    return None
