"""`benzene invoke`."""

import asyncio
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from benzene import MessageSender, Next, Result, SendContext
from benzene.dispatch.envelope import NO_PAYLOAD
from benzene_hosting.auth import Principal, acting_as
from benzene_hosting.cli._loading import header_option, json_option, load, pairs, set_option
from benzene_hosting.host import AppBuilder, HostBuilder, Startup


@click.command("invoke")
@click.argument("topic")
@click.argument("body", default="")
@click.option(
    "--startup", metavar="MODULE:CLASS", help="The application; by default, the one in pyproject.toml."
)
@click.option("--url", help="Call a running service's envelope endpoint, in place of a Startup.")
@click.option("--version", default="", help="The topic's version.")
@header_option
@click.option("--as", "subject", help="In process, call as this subject, with no credentials.")
@click.option("--scope", "scopes", multiple=True, help="A scope of that subject.")
@click.option("--role", "roles", multiple=True, help="A role of that subject.")
@set_option
@json_option
def command(
    topic: str,
    body: str,
    startup: str | None,
    url: str | None,
    version: str,
    headers: dict[str, str],
    subject: str | None,
    scopes: tuple[str, ...],
    roles: tuple[str, ...],
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Send one message, and print the reply. The exit code is 1 if it failed.

    BODY is JSON, @file, or - for standard input.
    """
    if url and (startup or subject):
        raise click.UsageError("--startup and --as are for calls in process, so they cannot go with --url.")
    if (scopes or roles) and not subject:
        raise click.UsageError("--scope and --role describe the caller, so they need --as.")
    text = _read(body)
    if url:
        builder = HostBuilder(Startup).with_arguments(pairs("--set", settings))
        reply = asyncio.run(_invoke_remote(builder, url, topic, version, headers, text))
    else:
        with acting_as(Principal(subject, scopes=scopes, roles=roles)) if subject else nullcontext():
            reply = asyncio.run(_invoke_in_process(load(startup, settings), topic, version, headers, text))
    if as_json:
        click.echo(json.dumps(reply, indent=2))
    else:
        click.secho(reply["statusCode"], fg="green" if reply["isSuccessful"] else "red", err=True)
        if reply["body"] != NO_PAYLOAD:
            click.echo(reply["body"])
    sys.exit(0 if reply["isSuccessful"] else 1)


def _read(body: str) -> str:
    try:
        if body == "-":
            return sys.stdin.buffer.read().decode("utf-8-sig")
        return Path(body[1:]).read_text("utf-8-sig") if body.startswith("@") else body
    except UnicodeDecodeError:
        raise click.ClickException("The body is not UTF-8 text.") from None


async def _invoke_in_process(
    builder: HostBuilder, topic: str, version: str, headers: dict[str, str], body: str
) -> dict[str, Any]:
    async with builder.build() as host:
        versioned = {**headers, host.names.version: version} if version else headers
        return await host.envelope({"topic": topic, "headers": versioned, "body": body})


async def _invoke_remote(
    builder: HostBuilder, url: str, topic: str, version: str, headers: dict[str, str], body: str
) -> dict[str, Any]:
    from benzene_hosting.http import EnvelopeSender

    reply_headers: dict[str, str] = {}

    async def keep_headers(send: SendContext, next: Next) -> None:
        await next()
        reply_headers.update(send.reply_headers)

    def configure(app: AppBuilder) -> None:
        app.route_outbound(
            "*", to=EnvelopeSender(url=url if "://" in url else f"http://{url}").use(keep_headers)
        )

    async with builder.with_app(configure).build() as host:
        sender = await host.get(MessageSender)
        result: Result[Any] = await sender.send(
            topic, body.encode(), headers, version=version, response_type=bytes
        )
    text = (result.payload or b"").decode() if result.is_successful else json.dumps(result.problem)
    return {
        "statusCode": result.status,
        "isSuccessful": result.is_successful,
        "headers": reply_headers,
        "body": text or NO_PAYLOAD,
    }
