"""`benzene run` over a socket, beside the peers and a bare ASGI function on each of two servers."""

import json

from benchmarks import load
from benchmarks.everyday.calls import FRAMEWORKS, GET_5, GET_ONE, POST

SERVERS = ("uvicorn", "granian")


def compare(case, servers, targets, **options):
    answers = {name: server.ask(*case.request) for name, server in servers.items()}
    for name, (code, body) in answers.items():
        assert code in case.codes and json.loads(body) == json.loads(answers["benzene"][1]), (name, answers)
    load.compare(case.title, servers, case.request, targets, **options)


def main():
    if not load.is_possible():
        return
    servers = {"benzene": load.Served("benzene run", "benchmarks.everyday.on_benzene:ShopStartup")}
    for server in SERVERS:
        for name in (*FRAMEWORKS[1:], "bare"):
            servers[f"{name} on {server}"] = load.Served(server, f"benchmarks.everyday.on_{name}:make_app")
    with load.serving(servers):
        for case in (GET_ONE, GET_5, POST):
            titled = case._replace(title=f"{case.title}, through `benzene run`")
            compare(titled, servers, {"fastapi on uvicorn": 3, "bare on uvicorn": 0.8})
