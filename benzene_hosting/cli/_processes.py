"""Supervises the child processes of `--workers` and `--reload`."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence

import click

from benzene.logs import log
from benzene_hosting.parts import Backoff

#: In seconds. A worker that exits by itself sooner than this has failed to start.
_STARTED_AFTER = 10
_WATCHED = (".py", ".json", ".toml", ".yaml", ".yml", ".env")


class _Worker:
    """A worker process, which is restarted when it exits."""

    def __init__(self, command: Sequence[str], backoff: Backoff) -> None:
        self._command, self._backoff = command, backoff
        self.process: subprocess.Popen[bytes] | None = None
        self.failed_to_start = False
        #: When the process began, or if there is none, when the next will.
        self._begins = time.monotonic()
        self._early_exits = 0

    def supervise(self) -> None:
        now = time.monotonic()
        if self.process is None:
            if now >= self._begins:
                self.process, self._begins = _spawn(self._command), now
        elif (code := self.process.poll()) is not None:
            is_early = now - self._begins < _STARTED_AFTER
            self.failed_to_start = is_early and code >= 0
            self._early_exits = self._early_exits + 1 if is_early else 0
            wait = self._backoff.delay(self._early_exits, 1, 30) if is_early else 0
            log.error("A worker exited", pid=self.process.pid, code=code)
            self.process, self._begins = None, now + wait


def run_workers(commands: Sequence[Sequence[str]], backoff: Backoff) -> int:
    """Run a worker for each command, and restart any that exits, until a signal comes or none can start."""
    stopping = _on_signal()
    workers = [_Worker(command, backoff) for command in commands]
    while not stopping.is_set():
        for worker in workers:
            worker.supervise()
        if all(worker.process is None and worker.failed_to_start for worker in workers):
            return 1
        stopping.wait(0.2)
    return int(_stop([worker.process for worker in workers if worker.process]))


def end_with_supervisor(pid: int) -> None:
    """Drain once the supervisor is gone. An orphan would keep the port, and share it with the next release."""

    def watch() -> None:
        while os.getppid() == pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.name == "posix":  # Windows gives an orphan no new parent.
        threading.Thread(target=watch, name="benzene-supervisor-watch", daemon=True).start()


def _spawn(command: Sequence[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*command, f"--supervisor={os.getpid()}"])


def run_reloading(command: Sequence[str]) -> int:
    try:
        import watchfiles
    except ModuleNotFoundError:
        raise click.ClickException(
            "--reload needs the package watchfiles, which the extra [http] has."
        ) from None
    stopping = _on_signal()
    usual = watchfiles.DefaultFilter()
    child = _spawn(command)
    try:
        for _ in watchfiles.watch(
            ".",
            watch_filter=lambda change, path: usual(change, path) and path.endswith(_WATCHED),
            stop_event=stopping,
        ):
            click.echo("Files changed; restarting.", err=True)
            _stop([child])
            child = _spawn(command)
    finally:
        _stop([child])
    return 0


def _on_signal() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Setting an event inside a handler can deadlock with the wait that it interrupts.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping


def _stop(children: Sequence[subprocess.Popen[bytes]]) -> bool:
    """Send each child SIGTERM, wait for it to drain, and say whether any failed."""
    for child in children:
        child.terminate()
    return any([child.wait() not in (0, -signal.SIGTERM) for child in children])  # noqa: C419 - wait for every one
