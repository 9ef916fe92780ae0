"""Registers a kind of saga, and the SQL store that all kinds share."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from benzene import Scope, Services, StartupError
from benzene.container.hints import name_of
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import StartupCheck, auto_configure
from benzene_hosting.sagas.kind import Kind, Upgrade
from benzene_hosting.sagas.sagas import Sagas, sagas_factory
from benzene_hosting.sagas.sql.store import SqlSagaStore
from benzene_hosting.sagas.sql.table import saga_table
from benzene_hosting.sagas.store import SagaStore
from benzene_hosting.sagas.upkeep import SagaUpkeep
from benzene_hosting.sql.database import Database
from benzene_hosting.sql.engines import check_engine
from benzene_hosting.sql.tables import prepare_table
from benzene_hosting.sql.turns import take_turns


class _Options(NamedTuple):
    """The store's options, as one call of `add_sql_sagas` gave them."""

    unit_of_work: Any
    engine: Any
    table: sa.Table | None
    create: bool | None
    lock_timeout: float | None


def add_sql_sagas(
    services: Services,
    model: type,
    *,
    name: str | None = None,
    version: int = 1,
    upgrades: Mapping[int, Upgrade] | None = None,
    keep_completed: float | timedelta = timedelta(days=30),
    unit_of_work: Any = None,
    engine: Any = None,
    table: sa.Table | None = None,
    create: bool | None = None,
    lock_timeout: float | None = None,
) -> None:
    """Register `Sagas[model]`. Its sagas are stored under `name`, which by default is that of the class.

    `upgrades[n]` turns the stored members of version `n` into those of the next. The options from `unit_of_work`
    on are the store's, which all kinds share, so give them in any one call.
    """
    kind = Kind(model, name, version, upgrades or {}, keep_completed)
    for other in services.instances(Kind):
        if other.name == kind.name and other.model != model:
            raise StartupError(
                f"Two classes of saga are named {kind.name!r}. Give add_sql_sagas a name= for one."
            )
    if lock_timeout is not None and not (isinstance(lock_timeout, int | float) and 0 < lock_timeout <= 86400):
        raise StartupError(
            f"The lock_timeout of {name_of(model)} must be above 0 seconds, and at most a day."
        )
    services.add_instance(Kind, kind)
    services.add_instance(_Options, _Options(unit_of_work, engine, table, create, lock_timeout))
    services.add_scoped(Sagas[model], sagas_factory(kind))  # type: ignore[valid-type]


def _merged(calls: list[_Options]) -> _Options:
    merged = []
    for option, values in zip(_Options._fields, zip(*calls, strict=True), strict=True):
        if len(given := set(values) - {None}) > 1:
            raise StartupError(
                f"All sagas share one store, but the calls of add_sql_sagas differ in {option}."
            )
        merged.append(next(iter(given), None))
    return _Options(*merged)


def _add_defaults(app: AppBuilder) -> None:
    """This waits for the application's own registrations, which win whenever they were made."""
    if not (calls := app.services.instances(_Options)):
        return
    kinds = app.services.instances(Kind)
    for kind in kinds:
        kind.registered = {each.name for each in kinds}
    options = _merged(calls)
    table = saga_table(sa.MetaData()) if options.table is None else options.table
    key, engine = database = Database(options.unit_of_work, options.engine).or_defaults(app.services)
    is_default = SagaStore not in app.services

    def check_store(host: Host) -> None:
        nonlocal key
        if is_default:
            key = database.find_unit_of_work(host, "A saga", "add_sql_sagas")
            if engine not in host.services:
                raise StartupError(
                    f"Sagas need {name_of(engine)}. Register it, or give add_sql_sagas engine=."
                )
        if not host.container.graph.require(SagaStore).scoped:
            raise StartupError(
                "SagaStore must be registered with add_scoped, to share the scope's transaction."
            )

    async def sql_saga_store(scope: Scope) -> SagaStore:
        return SqlSagaStore(await scope.get(key), table, options.lock_timeout or 5)

    class SqlSagaUpkeep(SagaUpkeep):
        async def start(self, host: Host) -> None:
            if engine in host.services:
                given = await host.get(engine)
                if is_default:
                    check_engine(given, "The store of sagas", concurrent=not host.kind.is_test)
                    take_turns(given)
                await prepare_table(given, table, create=options.create is not False)
            await super().start(host)

    app.services.add_instance(StartupCheck, StartupCheck(check_store))
    app.services.try_add_scoped(SagaStore, sql_saga_store)
    app.add_part(SqlSagaUpkeep(name="sagas"))


auto_configure(_add_defaults, last=True)
