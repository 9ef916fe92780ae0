"""`benzene dead-letters`."""

import asyncio
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from benzene import StartupError
from benzene.topics import topic_matcher
from benzene_hosting.cli._letters import print_summaries, print_whole, summary, whole
from benzene_hosting.cli._loading import F, host_option, json_option, load, set_option, startup_argument
from benzene_hosting.cli._terminal import printable
from benzene_hosting.describe.masking import in_a_line
from benzene_hosting.host.locating import default_startup
from benzene_hosting.parts import DeadLetter, DeadLetters, DeadLetterSource

_STARTUP = re.compile(r"[^\W\d][\w./]*:[^\W\d]\w*")


@dataclass
class _Job:
    """One run of a subcommand. A source that fails is reported, and the others go on."""

    startup: str | None
    kind: str
    settings: Sequence[str]
    sources: Collection[str]
    as_json: bool
    topics: Sequence[str] = ()
    errors: list[str] = field(default_factory=list)

    def on_each(self, work: Callable[[str, DeadLetters], Awaitable[None]], *, just_one: bool = False) -> None:
        host = load(self.startup, self.settings).build(self.kind)
        known = host.services.instances(DeadLetterSource)
        if not known:
            raise click.ClickException(
                f"{host.service.name} has no source of dead letters on the {self.kind} host."
            )
        names = ", ".join(each.name for each in known)
        if unknown := set(self.sources).difference(each.name for each in known):
            raise click.UsageError(f"There is no source {printable(min(unknown))}. Choose from: {names}.")
        chosen = [each for each in known if not self.sources or each.name in self.sources]
        if just_one and len(chosen) > 1:
            raise click.UsageError(f"An id belongs to one source. Give one --source: {names}.")

        async def run() -> None:
            async with host.unstarted():
                for source in chosen:
                    try:
                        async with source.open(host) as letters:
                            await work(source.name, letters)
                    except Exception as error:
                        self.errors.append(f"{source.name} failed: {in_a_line(error)}")

        asyncio.run(run())

    def find(self, keep: Callable[[str, DeadLetter], Any], limit: int) -> dict[str, list[Any]]:
        """The oldest letters of each source, each mapped by `keep`. A `limit` of 0 means all."""
        found: dict[str, list[Any]] = defaultdict(list)
        is_wanted = topic_matcher(self.topics or ["*"])

        async def look(source: str, letters: DeadLetters) -> None:
            async with aclosing(letters.peek()) as oldest_first:
                async for letter in oldest_first:
                    if is_wanted(letter.topic):
                        found[source].append(keep(source, letter))
                        if len(found[source]) == limit:
                            return

        self.on_each(look)
        return found

    def missed(self, ids: Sequence[str], found: Sequence[str], where: str = "") -> None:
        self.errors += (f"No dead letter{where} has the id {id}." for id in Counter(ids) - Counter(found))

    def finish(self, **report: Any) -> None:
        if self.as_json:
            click.echo(json.dumps({**report, "errors": self.errors}, indent=2))
        for error in self.errors:
            click.echo(f"Error: {printable(error)}", err=True)
        sys.exit(1 if self.errors else 0)


def _common(function: F) -> F:
    source = click.option("--source", "sources", multiple=True, help="Only this source, such as outbox.")
    return source(host_option()(set_option(json_option(function))))


_topic_option = click.option("--topic", "topics", multiple=True, metavar="GLOB", help="Only these topics.")
_words_argument = click.argument("words", nargs=-1, metavar="[STARTUP] [ID]...")


def _limit_option(default: int) -> Callable[[F], F]:
    words = "At most this many of each source, the oldest first; 0 for all."
    return click.option("--limit", type=click.IntRange(0), default=default, show_default=True, help=words)


def _choosing(function: F) -> F:
    every = click.option("--all", "every", is_flag=True, help="All that are there now, in place of ids.")
    return _words_argument(every(_topic_option(_limit_option(0)(_common(function)))))


@click.group("dead-letters")
def command() -> None:
    """List, show, replay or drop dead letters, without starting the service."""


@command.command("list")
@startup_argument
@_topic_option
@_limit_option(100)
@_common
def list_(limit: int, **options: Any) -> None:
    """List dead letters, and leave them where they are."""
    job = _Job(**options)
    found = job.find(summary, limit and limit + 1)
    letters = [each for some in found.values() for each in some[: limit or None]]
    more = [source for source, some in found.items() if 0 < limit < len(some)]
    if letters and not job.as_json:
        print_summaries(letters)
        for source in more:
            click.echo(f"{source} has more. Raise --limit to see them.")
    elif not (job.as_json or job.errors):
        click.echo("There are no dead letters" + (" of those topics." if job.topics else "."))
    job.finish(dead_letters=letters, more=more)


@command.command("show")
@_words_argument
@_common
def show(words: Sequence[str], **options: Any) -> None:
    """Print dead letters with their headers and bodies. Credentials in headers are masked."""
    startup, ids = _split(words)
    if not ids:
        raise click.UsageError("Give the id of a dead letter.")
    job, found = _Job(startup, **options), []

    async def look(source: str, letters: DeadLetters) -> None:
        wanted = set(ids)
        async with aclosing(letters.peek()) as oldest_first:
            async for letter in oldest_first:
                if letter.id in wanted:
                    found.append(whole(source, letter))
                    wanted.remove(letter.id)
                    if not wanted:
                        return

    job.on_each(look)
    job.missed(
        [*dict.fromkeys(ids)], [each["id"] for each in found], " that could be read" if job.errors else ""
    )
    for letter in () if job.as_json else found:
        print_whole(letter)
    job.finish(dead_letters=found)


@command.command("replay")
@_choosing
def replay(**options: Any) -> None:
    """Queue dead letters again, with their ids, headers and bodies."""
    _change("replayed", lambda letters, ids: letters.replay(ids), ask=False, **options)


@command.command("drop")
@_choosing
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def drop(yes: bool, **options: Any) -> None:
    """Delete dead letters for good. For more than one, or with --all, it asks first."""
    _change("dropped", lambda letters, ids: letters.drop(ids), ask=not yes, **options)


def _change(
    outcome: str,
    act: Callable[[DeadLetters, list[str]], Awaitable[Collection[str]]],
    *,
    ask: bool,
    words: Sequence[str],
    every: bool,
    limit: int,
    **options: Any,
) -> None:
    startup, ids = (words[0], list(words[1:])) if every and len(words) == 1 else _split(words)
    job = _Job(startup, **options)
    if every == bool(ids):
        raise click.UsageError("Give either ids or --all.")
    if ids and (job.topics or limit):
        raise click.UsageError("--topic and --limit go with --all.")
    # List the ids first, or a replayed message that fails again at once would be replayed for ever.
    chosen = job.find(lambda _, letter: letter.id, limit) if every else {}
    count = len(ids) + sum(map(len, chosen.values()))
    if ask and count and (every or count > 1):
        where = ", ".join(f"{len(some)} of {source}" for source, some in chosen.items()) or count
        click.confirm(
            f"Delete dead letters for good ({where})? --yes skips this question", abort=True, err=True
        )
    done: dict[str, list[str]] = {}

    async def change(source: str, letters: DeadLetters) -> None:
        wanted = ids or chosen[source]
        done[source] = list(await act(letters, wanted))
        job.missed(wanted, done[source], f" in {source} that can be {outcome}")

    if count:
        job.sources = chosen.keys() or job.sources
        job.on_each(change, just_one=not every)
        if len(done) < max(len(chosen), 1):
            job.errors.append(f"Some may have been {outcome} before that failure. List what is left.")
    if not job.as_json:
        for source, some in done.items():
            click.echo(f"{outcome.capitalize()} {len(some)} of {source}.")
        if not (count or job.errors):
            click.echo(f"There is nothing to be {outcome}.")
    job.finish(**{outcome: done})


def _split(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """Where pyproject.toml names a Startup, the first word is an id unless it has the form module:Class."""
    with suppress(StartupError):
        if not words or (not _STARTUP.fullmatch(words[0]) and default_startup(Path.cwd())):
            return None, list(words)
    return words[0], list(words[1:])
