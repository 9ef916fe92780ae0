"""An HTTP request: as an ASGI call, and over a socket under wrk."""

import asyncio
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import asgi_peers, load
from benchmarks.domain import order_json
from benchmarks.harness import best_times, report

UPSTREAM = os.environ.get("BENZENE_UPSTREAM_PYTHON")
NAMES = ("benzene", "fastapi", "fastapi_globals", "floor")


async def in_process(folder):
    apps = {name: getattr(asgi_peers, f"{name}_app")() for name in NAMES}
    with ExitStack() as stack:
        if UPSTREAM:
            command = [UPSTREAM, "-m", "benchmarks.asgi_peers", "upstream"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            upstream = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes))
        for lines, calls, targets in (
            (3, 3000, {"fastapi": 5, "upstream": 2}),
            (1000, 100, {"floor": 1 / 1.15}),
        ):
            cases = {name: asgi_peers.caller(app, order_json(lines)) for name, app in apps.items()}
            rounds = []
            for _ in range(7):
                rounds.append(await best_times(cases, calls, rounds=0))
                if UPSTREAM:
                    print(lines, calls, file=upstream.stdin, flush=True)
                    rounds[-1]["upstream"] = float(upstream.stdout.readline())
            best = {name: min(times[name] for times in rounds) for name in rounds[0]}
            report(f"ASGI call, {lines} lines", best, targets=targets)


def over_a_socket(folder):
    servers = {"benzene": load.Served("benzene run", "benchmarks.workload")}
    servers |= {name: load.Served("uvicorn", f"benchmarks.asgi_peers:{name}_app") for name in NAMES[1:]}
    if UPSTREAM:
        servers["upstream"] = load.Served(
            "uvicorn", "benchmarks.asgi_peers:upstream_app", python=UPSTREAM, cwd=folder
        )
    with load.serving(servers):
        request = "POST", "/orders", {"content-type": "application/json"}, order_json(3)
        load.compare(
            "`benzene run` beside uvicorn, 3 lines",
            servers,
            request,
            {"fastapi": 3, "upstream": 1.5},
            rounds=5,
        )


def main():
    if not UPSTREAM:
        print("Set BENZENE_UPSTREAM_PYTHON to an interpreter with benzene-http to include the upstream port.")
    with tempfile.TemporaryDirectory() as name:
        # The upstream port must see the benchmarks, but not our `benzene` package beside them.
        folder = Path(name)
        (folder / "benchmarks").symlink_to(Path(__file__).parent.resolve())
        asyncio.run(in_process(folder))
        if load.is_possible():
            over_a_socket(folder)


if __name__ == "__main__":
    main()
