"""What the commands that read a Contract Document share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from benzene.contract.canonical import TooLargeToHash
from benzene_hosting.cli._terminal import printable
from benzene_hosting.cli.porting import DocumentError


@contextmanager
def explained(exit_code: int = 1) -> Iterator[None]:
    """Report what is wrong with a document, without a traceback."""
    try:
        yield
        return
    except (DocumentError, TooLargeToHash) as error:
        text = str(error)
    except RecursionError:
        text = "The document's types are nested too deeply."
    failure = click.ClickException(printable(text))
    failure.exit_code = exit_code  # type: ignore[misc]
    raise failure from None
