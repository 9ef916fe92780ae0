"""`benzene graph`."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from benzene.container.node import Node
from benzene_hosting.cli._loading import load_to_describe, report_options
from benzene_hosting.describe.registrations import is_frameworks, replaced_defaults
from benzene_hosting.host import Host

_COLOURS = {"topic": "#fde68a", "singleton": "#bfdbfe", "scoped": "#bbf7d0", "transient": "#e5e7eb"}


@click.command("graph")
@report_options
def command(startup: str | None, kind: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Print the topics, handlers, services and lifetimes of STARTUP (module:Class) as a Mermaid diagram."""
    nodes = _nodes(load_to_describe(startup, settings, kind))
    if as_json:
        click.echo(json.dumps(nodes, indent=2))
        return
    click.echo("flowchart LR")
    for node in nodes:
        # Mermaid's own escapes keep a name from being read as markup.
        label = re.sub(r"[^\w :.,/@()-]", lambda match: f"#{ord(match[0])};", node["name"])
        click.echo(f'    {node["id"]}["{label}<br/>{node["kind"]}"]:::{node["kind"]}')
        for need in node["needs"]:
            click.echo(f"    {node['id']} --> {need}")
    for name, colour in _COLOURS.items():
        click.echo(f"    classDef {name} fill:{colour},color:#111")


def _needs(node: Node) -> Sequence[Node]:
    """The dependencies to draw. Those of the framework's own classes are left out."""
    is_opaque = isinstance(node.implementation, type) and is_frameworks(node.implementation)
    return () if is_opaque else node.dependencies


def _number(roots: Sequence[Node]) -> dict[Node, str]:
    """An id for each root, and then for all that they need."""
    ids: dict[Node, str] = {}
    waiting = list(roots)
    for node in waiting:  # It grows as dependencies are found.
        if node not in ids:
            ids[node] = f"s{len(ids)}"
            waiting.extend(_needs(node))
    return ids


def _nodes(host: Host) -> list[dict[str, Any]]:
    graph = host.container.graph
    handlers = [handler for handler in host.targets.handlers if not handler.is_reserved]
    others = (each for each in host.components if each.uses_container and not is_frameworks(each.target))
    names = {graph.node(each.key): each.name for each in (*(h.component for h in handlers), *others)}
    ids = _number([*names, *map(graph.node, replaced_defaults(host))])
    topics = [
        {"id": f"t{n}", "name": str(h.topic), "kind": "topic", "needs": [ids[graph.node(h.component.key)]]}
        for n, h in enumerate(handlers)
    ]
    return topics + [
        {
            "id": own,
            "name": names.get(node) or str(node),
            "kind": node.lifetime.value,
            "needs": [ids[need] for need in _needs(node)],
        }
        for node, own in ids.items()
    ]
