"""Servers under wrk. Each server has one core, and wrk has another."""

import http.client
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.harness import report
from tests.servers import HOST
from tests.servers.process import ROOT, Child, Server

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
#: What follows `python -m`, for a Startup or for a function that makes an ASGI application.
COMMANDS = {
    "benzene run": "benzene_hosting run {app} --set=benzene:http:host={host} --set=benzene:http:port={port}",
    "uvicorn": "uvicorn --factory {app} --host={host} --port={port} --loop=uvloop --http=httptools --ws=none"
    " --no-access-log --no-server-header",
    "granian": "granian --factory {app} --host={host} --port={port} --loop=uvloop --interface=asgi --no-ws"
    " --no-access-log",
}


def is_possible():
    if not (possible := shutil.which("wrk") and shutil.which("taskset") and len(CORES) > 1):
        print("\nMeasuring over a socket needs wrk, taskset and two cores.")
    return possible


class Served(Server):
    def __init__(self, server, app, *, python=sys.executable, cwd=ROOT, env=None):
        self._command, self._app, self._python = COMMANDS[server], app, python
        self._options = {"cwd": cwd, "env": env}

    def launch(self):
        arguments = self._command.format(app=self._app, host=HOST, port=self.port).split()
        return Child(
            ["taskset", "-c", CORES[0], self._python, "-m", *arguments], self.folder, **self._options
        )

    def ask(self, method, target, headers, body):
        """The status code and the body of one answer."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, target, body or None, headers)
            return (answer := connection.getresponse()).status, answer.read()
        finally:
            connection.close()

    def load(self, method, target, headers, body, connections):
        """Requests a second, and the CPU µs that the server's processes spend on each, over one second."""
        script = self.folder / "request.lua"
        script.write_text(f"wrk.method='{method}' " + f"wrk.body=[[{body.decode()}]]" * bool(body))
        command = ["taskset", "-c", str(CORES[1]), "wrk", "-t1", f"-c{connections}", "-d1s", "-s", script]
        command += [
            f"-H{name}: {value}" for name, value in headers.items() if name not in ("host", "content-length")
        ]
        before = self._cpu_time()
        output = subprocess.check_output([*command, f"http://{HOST}:{self.port}{target}"], text=True)
        spent = self._cpu_time() - before
        assert "Non-2xx" not in output and "Socket errors" not in output, output
        rate, count = re.search(r"Requests/sec:\s+([\d.]+)", output), re.search(r"(\d+) requests in", output)
        return float(rate[1]), spent / int(count[1]) * 1e6

    @property
    def processes(self):
        parent = psutil.Process(self.child.process.pid)
        return [parent, *parent.children(recursive=True)]

    def _cpu_time(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)


@contextmanager
def serving(servers):
    with ExitStack() as stack:
        yield {name: stack.enter_context(server) for name, server in servers.items()}


def compare(title, servers, request, targets, connections=32, rounds=3):
    """Print each server's best figures from interleaved rounds."""
    runs = {name: [] for name in servers}
    for _ in range(rounds):
        for name, server in servers.items():
            runs[name].append(server.load(*request, connections))
    rates = {name: max(rate for rate, _ in each) for name, each in runs.items()}
    notes = {name: f"{min(cpu for _, cpu in each):7.1f} CPU µs" for name, each in runs.items()}
    report(title, rates, "req/s", targets, higher_is_better=True, notes=notes)
