"""`benzene migrate`."""

import asyncio
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from benzene_hosting.cli._loading import load, report_options
from benzene_hosting.cli._terminal import printable
from benzene_hosting.describe.masking import in_a_line
from benzene_hosting.host import Host
from benzene_hosting.parts import Migration, MigrationReport


@click.command("migrate")
@report_options
@click.option("--dry-run", is_flag=True, help="Change nothing, and say what would be moved.")
def command(startup: str | None, kind: str, settings: Sequence[str], as_json: bool, dry_run: bool) -> None:
    """Take over the work that a .NET service left in its stores.

    The service is not started, and the command can be repeated. It exits with 1 if anything is left.
    """
    outcomes = asyncio.run(_run_all(load(startup, settings).build(kind), dry_run))
    if as_json:
        click.echo(json.dumps({"dry_run": dry_run, "migrations": outcomes}, indent=2))
    elif not outcomes:
        click.echo(f"No part of the service has anything to migrate on the {kind} host.")
    for each in () if as_json else outcomes:
        _print(each, "would move" if dry_run else "moved")
    sys.exit(1 if any(each["left"] or each["error"] for each in outcomes) else 0)


async def _run_all(host: Host, dry_run: bool) -> list[dict[str, Any]]:
    """A migration that fails is reported, and the others still run."""
    outcomes = []
    async with host.unstarted():
        for migration in host.services.instances(Migration):
            try:
                report, error = await migration.run(host, dry_run), None
            except Exception as failure:
                report, error = MigrationReport(), in_a_line(failure)
            moved, left = map(_without_zeros, report)
            outcomes.append({"name": migration.name, "moved": moved, "left": left, "error": error})
    return outcomes


def _without_zeros(counts: Mapping[str, int]) -> dict[str, int]:
    return {what: count for what, count in counts.items() if count}


def _print(outcome: Mapping[str, Any], verb: str) -> None:
    name = outcome["name"]
    if outcome["error"]:
        click.echo(printable(f"Error: {name} failed, and can be run again: {outcome['error']}"), err=True)
        return
    lines = [f"{verb} {count} {what}" for what, count in outcome["moved"].items()]
    lines += [f"left {count} {what}" for what, count in outcome["left"].items()]
    for line in lines or ["nothing to move"]:
        click.echo(printable(f"{name}: {line}."))
