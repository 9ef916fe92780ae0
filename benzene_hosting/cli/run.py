"""`benzene run`."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from tempfile import TemporaryDirectory

import click

from benzene_hosting.cli._loading import host_option, load, set_option, startup_argument
from benzene_hosting.cli._processes import end_with_supervisor, run_reloading, run_workers
from benzene_hosting.host import Siblings
from benzene_hosting.host.serving import serve
from benzene_hosting.parts import HostKind


@click.command("run")
@startup_argument
@host_option(*(kind for kind in HostKind if kind.runs_servers or kind.runs_consumers))
@set_option
@click.option(
    "--workers", type=click.IntRange(min=1), default=1, help="Processes to run; they share the ports."
)
@click.option("--reload", is_flag=True, help="Restart when code or settings change.")
@click.option("--supervisor", type=int, hidden=True)
def command(
    startup: str | None,
    kind: str,
    settings: tuple[str, ...],
    workers: int,
    reload: bool,
    supervisor: int | None,
) -> None:
    """Run STARTUP (module:Class) until Ctrl-C or SIGTERM."""
    if supervisor is not None:
        end_with_supervisor(supervisor)
    child = [sys.executable, "-m", "benzene_hosting", "run", *filter(None, [startup]), "--host", kind]
    child += [f"--set={setting}" for setting in settings]
    if reload:
        sys.exit(run_reloading([*child, f"--workers={workers}"]))
    host = load(startup, settings).build(kind)
    if workers > 1:
        # Made only if the workers talk to each other, since a container may have nowhere to write.
        with _socket_folder() if Siblings in host.services else nullcontext("") as folder:
            child += ["--set=benzene:host:reuse_port=true", f"--set=benzene:host:worker_folder={folder}"]
            commands = [[*child, f"--set=benzene:host:worker={number}"] for number in range(workers)]
            sys.exit(run_workers(commands, host.backoff))
    sys.exit(serve(host))


def _socket_folder() -> AbstractContextManager[str]:
    try:
        return TemporaryDirectory(prefix="benzene-")
    except OSError:  # Binding a socket in os.devnull fails too, and each part handles that in its own way.
        return nullcontext(os.devnull)
