"""Lambda events, warm and cold. Each framework has a process of its own, and CPU time is compared.

A library that is merely installed can slow a cold start, as rich does structlog's import. To time those in an
environment that holds only what the function needs, name its interpreter in `BENZENE_LAMBDA_PYTHON` or
`POWERTOOLS_LAMBDA_PYTHON`.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.domain import order_json
from benchmarks.harness import report
from benzene_hosting.testing.aws import dynamodb_record, http_event, records_event, sqs_record

UPSTREAM = os.environ.get("BENZENE_UPSTREAM_PYTHON")
ROUNDS = 7
#: What an HTTP API passes on from curl.
HEADERS = {
    "accept": "*/*",
    "content-type": "application/json",
    "host": "test.execute-api.us-east-1.amazonaws.com",
    "user-agent": "curl/8.5.0",
    "x-amzn-trace-id": "Root=1-5e9f0c65-1de4d666d4dd26aced652b6c",
    "x-forwarded-for": "192.0.2.1",
    "x-forwarded-port": "443",
    "x-forwarded-proto": "https",
}


def request(lines):
    return http_event("POST", "/orders", order_json(lines).decode(), HEADERS)


def messages(count):
    return records_event(*(sqs_record("order:create", order_json(3)) for _ in range(count)))


def changes(count, lines):
    return records_event(*(dynamodb_record("orders", "INSERT", order_json(lines)) for _ in range(count)))


def contenders():
    names = ["benzene"]
    for module, peers in (
        ("aws_lambda_powertools", ["powertools", "powertools_async"]),
        ("mangum", ["mangum"]),
    ):
        if importlib.util.find_spec(module):
            names += peers
        else:
            print(f"Install {module} to include it.")
    if not UPSTREAM:
        print("Set BENZENE_UPSTREAM_PYTHON to an interpreter with benzene-aws to include the upstream port.")
    return names + ["upstream"] * bool(UPSTREAM)


def launch(name, folder, *arguments, python=sys.executable, stderr=None):
    # Deployed functions have their bytecode. Powertools keeps its event loop only if it sees Lambda's variable.
    env = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "LAMBDA_TASK_ROOT": str(folder)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    python, cwd = (UPSTREAM, folder) if name == "upstream" else (python, None)
    command = [python, "-m", "benchmarks.lambda_peers", name, *arguments]
    return subprocess.Popen(
        command, cwd=cwd, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
    )


def ask(process, calls, event):
    """Microseconds for a call, and the milliseconds that the process has used in all."""
    print(json.dumps([calls, event]), file=process.stdin, flush=True)
    return [float(figure) for figure in process.stdout.readline().split()]


def warm(names, folder):
    http, queue = ("powertools", "mangum", "upstream"), ("powertools", "powertools_async", "upstream")
    cases = [
        ("HTTP event, 3 lines", request(3), 1000, http, {"powertools": 2}),
        ("HTTP event, 1,000 lines", request(1000), 20, http, {}),
        ("SQS batch of 1", messages(1), 500, queue, {}),
        ("SQS batch of 10", messages(10), 200, queue, {"powertools_async": 1.5, "upstream": 3}),
        ("SQS batch of 10,000", messages(10_000), 1, queue, {}),
        ("DynamoDB batch of 100, 3 lines", changes(100, 3), 10, ("powertools",), {}),
        ("DynamoDB batch of 1, 1,000 lines", changes(1, 1000), 10, ("powertools",), {}),
    ]
    with ExitStack() as stack:
        processes = {name: stack.enter_context(launch(name, folder)) for name in names}
        for title, event, calls, peers, targets in cases:
            best = {name: float("inf") for name in names if name in ("benzene", *peers)}
            for _ in range(ROUNDS):
                for name in best:
                    best[name] = min(best[name], ask(processes[name], calls, event)[0])
            report(title, best, targets=targets)


def waiting(folder):
    with launch("benzene_waiting", folder) as ours, launch("powertools_waiting", folder) as theirs:
        rounds = [[ask(process, 100, messages(10))[0] for process in (ours, theirs)] for _ in range(ROUNDS)]
    best = dict(zip(("benzene", "powertools_async"), map(min, zip(*rounds, strict=True)), strict=True))
    report("SQS batch of 10, each of which waits once", best)


def cold_with_one_trigger(folder):
    for trigger, event in (("http", request(3)), ("sqs", messages(1))):
        best = dict.fromkeys(("benzene", "powertools"), float("inf"))
        for _ in range(ROUNDS):
            for name in best:
                python = os.environ.get(f"{name.upper()}_LAMBDA_PYTHON", sys.executable)
                with launch(
                    f"{name}_one", folder, trigger, python=python, stderr=subprocess.DEVNULL
                ) as process:
                    best[name] = min(best[name], ask(process, 1, event)[1])
        report(f"Cold start with one trigger, {trigger}, and a line of log", best, "ms", {"powertools": 1})


def cold(names, folder):
    best = {name: float("inf") for name in names if name != "powertools_async"}
    for _ in range(ROUNDS):
        for name in best:
            with launch(name, folder) as process:
                best[name] = min(best[name], ask(process, 1, request(3))[1])
    report("Cold start, from the process's start to its first reply", best, "ms", {"powertools": 1})


def main():
    names = contenders()
    with tempfile.TemporaryDirectory() as name:
        # The upstream port must see the benchmarks, but not our `benzene` package beside them.
        folder = Path(name)
        (folder / "benchmarks").symlink_to(Path(__file__).parent.resolve())
        warm(names, folder)
        cold(names, folder)
        if "powertools" in names:
            cold_with_one_trigger(folder)
            waiting(folder)


if __name__ == "__main__":
    main()
