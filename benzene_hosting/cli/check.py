"""`benzene check`."""

import json
from typing import Any

import click

from benzene import StartupError, Topic
from benzene.container.hints import name_of, underlying
from benzene.dispatch.handlers import Handler
from benzene_hosting.cli._loading import load, print_table, report_options
from benzene_hosting.host import Host


@click.command("check")
@report_options
def command(startup: str | None, kind: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Verify STARTUP (module:Class) without starting it, and show what it would serve."""
    try:
        host = load(startup, settings).build(kind)
    except StartupError as error:
        if as_json:
            click.echo(json.dumps({"problems": error.problems}, indent=2))
        raise
    report = _report(host)
    if as_json:
        click.echo(json.dumps({**report, "warnings": host.warnings, "problems": []}, indent=2))
        return
    for title, rows in report.items():
        if rows:
            click.secho(title.capitalize(), bold=True)
            print_table([list(row.values()) for row in rows])
    if not report["handlers"]:
        click.echo("There are no handlers. Add them with app.add_handlers(...).")
    for warning in host.warnings:
        click.secho(f"Warning: {warning}", fg="yellow")
    click.echo(f"{host.service.name} is ready for the {kind} host.")


def _report(host: Host) -> dict[str, list[dict[str, Any]]]:
    return {
        "handlers": [
            {
                "topic": str(handler.topic),
                "handler": str(handler),
                "types": " -> ".join(
                    name_of(underlying(each)) for each in (handler.request_type, handler.response_type)
                ),
            }
            for handler in host.services.instances(Handler)
            if not handler.is_reserved
        ],
        "routes": [
            {"route": str(each), "topic": str(Topic(each.topic, each.version))} for each in host.endpoints
        ],
        "mounts": [
            {"mount": repr(mount), "state": "honoured" if honoured else "ignored", "reason": reason}
            for mount, honoured, reason in host.mount_decisions
        ],
        "outbound": [
            {"topics": route.topics, "transport": route.transport} for route in host.outbound.routes
        ],
    }
