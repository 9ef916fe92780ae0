"""Hosts for Benzene applications. Each transport and feature is a package of its own below this one."""

from benzene import StartupError
from benzene_hosting import describe, sql, telemetry
from benzene_hosting.configuration import Configuration, Seconds
from benzene_hosting.host import AppBuilder, Host, HostBuilder, ServiceInfo, Startup, Subscription, add_store
from benzene_hosting.parts import (
    Backoff,
    Feature,
    HostKind,
    Mount,
    Part,
    Sender,
    Stage,
    StartupCheck,
    Store,
    auto_configure,
    if_imported,
)


def _map_http_exception(app: AppBuilder) -> None:
    if if_imported("starlette.exceptions"):
        from benzene_hosting.http.exceptions import map_http_exception

        map_http_exception(app)


def _add_subscriptions(app: AppBuilder) -> None:
    if known := len(app.services.instances(Subscription)):
        from benzene_hosting.subscriptions.events import add_events

        add_events(app)

    def refuse_later(host: Host) -> None:
        if late := host.services.instances(Subscription)[known:]:
            raise StartupError(
                f"{late[0].subscriber} subscribed to {late[0].event} after events were settled. "
                "Subscribe from an auto_configure that is not `last`."
            )

    app.services.add_instance(StartupCheck, StartupCheck(refuse_later))


def _add_jobs(app: AppBuilder) -> None:
    if if_imported("benzene_hosting.scheduling"):
        from benzene_hosting.scheduling.scheduler import add_jobs

        add_jobs(app)


class _ConsoleSwitch(Part):
    """Reads `enabled`, so that nothing is imported for a console that is off."""

    section = "benzene:console"


def _add_console(app: AppBuilder) -> None:
    switch = _ConsoleSwitch(enabled=app.config.is_development)
    if switch.is_enabled(app.config) and (app.host.runs_servers or app.host.is_test):
        from benzene_hosting.console.feature import add_console

        add_console(app)
    else:
        app.ignore_settings(switch)


# What every application has without asking for it.
auto_configure(_map_http_exception)
# Subscriptions and jobs need what other packages have added. They precede the outbox, which needs their routes.
auto_configure(_add_subscriptions, last=True)
auto_configure(_add_jobs, last=True)
auto_configure(describe.add_spec)
auto_configure(_add_console)
auto_configure(telemetry.add_if_wanted, last=True)
auto_configure(sql.add_guard)

__all__ = [
    "AppBuilder",
    "Backoff",
    "Configuration",
    "Feature",
    "Host",
    "HostBuilder",
    "HostKind",
    "Mount",
    "Part",
    "Seconds",
    "Sender",
    "ServiceInfo",
    "Stage",
    "Startup",
    "Store",
    "add_store",
    "auto_configure",
]
