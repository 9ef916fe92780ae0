"""`benzene spec`."""

import json

import click

from benzene.contract.canonical import TooLargeToHash
from benzene_hosting.cli._loading import host_option, load_to_describe, set_option, startup_argument
from benzene_hosting.describe import DOCUMENT_TYPES, document


def _choice(*values: str) -> "click.Choice[str]":
    return click.Choice(values, case_sensitive=False)


@click.command("spec")
@startup_argument
@click.option("--type", "type_", type=_choice(*DOCUMENT_TYPES), default="benzene", show_default=True)
@click.option("--format", "format_", type=_choice("json", "yaml"), default="json", show_default=True)
@host_option()
@set_option
def command(startup: str | None, type_: str, format_: str, kind: str, settings: tuple[str, ...]) -> None:
    """Print the Contract Document, OpenAPI or AsyncAPI of STARTUP (module:Class), without starting it."""
    try:
        text = json.dumps(document(load_to_describe(startup, settings, kind), type_), indent=2)
    except TooLargeToHash as error:
        raise click.ClickException(str(error)) from None
    if format_ == "yaml":
        import yaml

        text = yaml.safe_dump(json.loads(text), sort_keys=False).rstrip()
    click.echo(text)
