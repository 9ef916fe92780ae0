"""A project that has a document's contract, and handlers that are still to be filled in."""

import json
import re
import subprocess
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benzene import StartupError, Topic
from benzene.contract.canonical import utf16
from benzene.contract.extensions import DEFAULTED, PARAMETER
from benzene.contract.hashes import PARTS, Json
from benzene_hosting.cli.porting.document import DocumentError, include_topics, resolver_for, topic_of
from benzene_hosting.cli.porting.examples import NoExample, example, take_headers
from benzene_hosting.cli.porting.mismatches import Mismatch, mismatches
from benzene_hosting.cli.porting.models import MODEL_IMPORTS, TYPE_IMPORTS, Models
from benzene_hosting.cli.porting.names import Names, pascal, snake
from benzene_hosting.cli.porting.notes import notes_on
from benzene_hosting.cli.porting.tools import formatted, tidy
from benzene_hosting.cli.porting.validators import validators_source
from benzene_hosting.cli.scaffold import Project, write_files
from benzene_hosting.http import HttpRoute

_DERIVE = """
import json, pathlib
from benzene_hosting.describe import document
from benzene_hosting.host.locating import locate
from benzene_hosting.testing import TestHost
host = TestHost(locate(None, pathlib.Path.cwd())).host
pathlib.Path("derived.json").write_text(json.dumps(document(host, "benzene")))
"""


@dataclass
class Imported:
    files: dict[str, str]
    source_hash: str
    derived_hash: str
    mismatches: list[Mismatch]
    #: What the user has to decide or add.
    notes: list[str]


def import_service(source: Json, project: Project) -> Imported:
    document = include_topics(source)
    writer = _ProjectFiles(document, project)
    files = writer.files()
    derived = _derive(files)
    same = derived["contractHash"] == document["contractHash"]
    files["tests/test_handlers.py"] = writer.tests(derived["contractHash"], same)
    if source.get("contractHash", document["contractHash"]) != document["contractHash"]:
        writer.notes.append(
            "The contractHash in the document is not that of its content, so it was recomputed."
        )
    found = [] if same else mismatches(document, derived)
    return Imported(files, document["contractHash"], derived["contractHash"], found, writer.notes)


def _derive(files: dict[str, str]) -> Json:
    """The new project's own document. Building it in another process also proves that it starts."""
    with TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        run = subprocess.run([sys.executable, "-Pc", _DERIVE], cwd=folder, capture_output=True, text=True)
        if run.returncode:
            reason = re.split(r"\n(?=[\w.]+Error\b)", run.stderr.strip())[-1]
            reason = " ".join(reason.removeprefix("benzene.errors.StartupError:").split())
            raise DocumentError(f"The project would not start, so nothing was written. {reason}")
        return dict(json.loads((Path(folder) / "derived.json").read_bytes()))


class _ProjectFiles:
    """The text of each file. `notes` gathers what the user must decide or add."""

    def __init__(self, document: Json, project: Project) -> None:
        self._document, self._project = document, project
        names = Names()
        self._handlers = {
            topic: names.claim(pascal(" ".join(topic), "Topic") + "Handler")
            for topic in map(topic_of, document["requests"])
        }
        reserved = [*self._handlers.values(), "AppBuilder"]
        self._models = Models(document, *PARTS, reserved=reserved, rules=True)
        self.notes = list(notes_on(document, self._models))
        names_used = ", ".join(model.name for model in self._models.classes)
        self._imports = TYPE_IMPORTS + self._models.imports
        self._imports += f"from .models import {names_used}\n" if names_used else ""
        self._routes: dict[Hashable, list[Topic]] = {}
        # A document does not say which version is the default. .NET takes the greatest.
        topics = sorted(self._handlers, key=lambda topic: utf16(topic.version))
        self._defaults = {t.id: t for t in topics if Topic(t.id) not in self._handlers}

    def files(self) -> dict[str, str]:
        package, models = self._project.package, self._models
        declarations = "\n".join(f"    {line}" for line in self._declarations())
        modules = {"handlers": "app.add_handlers(handlers)"} if self._handlers else {}
        modules |= {"contract": "contract.declare(app)"} if declarations else {}
        if validators := validators_source(self._document, models, self._imports):
            modules["validators"] = "validators.add_to(app)"
            self.notes.append(
                "Requests that break a rule that is not checked are accepted. Fill in validators.py."
            )
        files = self._project.files(example=False, modules=modules)
        files |= {
            path: formatted(text)
            for path, text in files.items()
            if "Startup" in text and path.endswith(".py")
        }
        identity = {"Name": self._document["service"], "Description": self._document.get("description")}
        service = {key: text for key, text in identity.items() if text}
        files["appsettings.json"] = json.dumps({"Benzene": {"Service": service}}, indent=2) + "\n"
        files[f"{package}/models.py"] = tidy(f"{MODEL_IMPORTS}{models.imports}\n\n{models.source}\n")
        files[f"{package}/handlers.py"] = tidy(
            '"""A handler for each topic and version. Ask for its dependencies in `__init__`."""\n'
            "from benzene import Result, message\nfrom benzene_hosting.http import http_endpoint\n"
            + self._imports
            + "".join(map(self._handler, self._document["requests"]))
        )
        if validators:
            files[f"{package}/validators.py"] = tidy(validators)
        if declarations:
            files[f"{package}/contract.py"] = tidy(
                '"""The parts of the contract that the handlers do not show."""\n'
                f"from benzene_hosting import AppBuilder\n{self._imports}\n"
                f"def declare(app: AppBuilder) -> None:\n{declarations}\n"
            )
        return files

    def _handler(self, entry: Json) -> str:
        topic, types = topic_of(entry), self._models
        arguments = repr(topic.id) + (f", version={topic.version!r}" if topic.version else "")
        if self._defaults.get(topic.id) == topic:
            arguments += ", default=True"
            if sum(other.id == topic.id for other in self._handlers) > 1:
                self.notes.append(
                    f"{topic} serves messages that name no version. Move default=True if need be."
                )
        routes = "".join(f"@http_endpoint({r.method!r}, {r.path!r})\n" for r in self._usable_routes(entry))
        return f"""
@message({arguments})
{routes}class {self._handlers[topic]}:
    async def handle(self, {self._parameter(entry)}) -> Result[{types.type_of(entry, "response")}]:
        return Result.not_implemented()
"""

    def _parameter(self, entry: Json) -> str:
        schema = entry["request"]
        name = Names(["self"]).claim(snake(schema.get(PARAMETER, ""), "request"))
        declared = f"{name}: {self._models.type_of(entry, 'request')}"
        if name == "request":
            return declared
        if default := self._models.default_of(entry, "request"):
            return f"{declared} = {default}"
        if "default" in schema or DEFAULTED in schema:
            self.notes.append(
                f"The source has a default for {name} of {topic_of(entry)}. Write it in handlers.py."
            )
        return declared

    def _usable_routes(self, entry: Json) -> Iterator[HttpRoute]:
        topic = topic_of(entry)
        for mapping in entry.get("httpMappings", ()):
            # ASP.NET's constraints, as in {id:guid}, are the request type's business here.
            route = HttpRoute(mapping["method"], re.sub(r"(\{\w+):[^{}]*\}", r"\1}", mapping["path"]), *topic)
            if route.path.lower().startswith("/benzene/"):
                self.notes.append(f"{route} is left out, because /benzene/ is the framework's.")
                continue
            try:
                owners = self._routes.setdefault(route.identity, [])
            except StartupError as error:
                self.notes.append(f"A route of {topic} is left out. {error.problems[0]}")
                continue
            if any(owner == topic or owner.id != topic.id for owner in owners):
                self.notes.append(
                    f"{route} is left out for {topic}, because it already leads to {owners[0]}."
                )
            else:
                owners.append(topic)
                yield route

    def _declarations(self) -> Iterator[str]:
        for kind, method in (("events", "declare_event"), ("sends", "declare_send")):
            for entry in self._document[kind]:
                types = [self._models.type_of(entry, part) for part in PARTS[kind] if part in entry]
                version = [f"version={entry['version']!r}"] if "version" in entry else []
                yield f"app.{method}({', '.join([repr(entry['topic']), *types, *version])})"
        kept = {model.source for model in self._models.classes} | {m.name for m in self._models.classes}
        for number, model in enumerate(self._models.classes, 1):
            if re.fullmatch(r"[A-Za-z0-9._-]+", model.source):
                if model.source != model.name:
                    yield f"app.name_schema({model.name}, {model.source!r})"
            elif not model.name.isascii() or model.name in {other.source for other in self._models.classes}:
                # A contract's names are ASCII, and must not clash with those that are kept.
                yield f"app.name_schema({model.name}, {Names(kept, suffix='Model').claim(f'Type{number}')!r})"

    def tests(self, contract_hash: str, same: bool) -> str:
        resolver, names, tests = resolver_for(self._document, *PARTS), Names(), []
        for entry in self._document["requests"]:
            topic, skip = topic_of(entry), ""
            sent = {"benzene-version": topic.version} if topic.version else {}
            try:
                request = example(entry["request"], resolver)
                sent |= take_headers(request, resolver.view(entry["request"]).schema)
            except NoExample:
                request, skip = {}, '@pytest.mark.skip(reason="Write a request that fits the rules.")\n'
            if isinstance(request, str) and self._models.type_of(entry, "request") != "str":
                request = json.dumps(request).encode()  # `invoke` would read bare text as a JSON body.
            headers = f", {sent!r}" if sent else ""
            tests.append(f"""
{skip}async def test_{names.claim(snake(" ".join(topic), "topic"))}_answers(benzene_host: TestHost) -> None:
    result = await benzene_host.invoke({topic.id!r}, {request!r}{headers})
    assert result.status == "not-implemented"
""")
        origin = "The source service has the same hash." if same else "The source service has another hash."
        return tidy(f"""
import pytest
from benzene_hosting.testing import TestHost

# {origin}
CONTRACT_HASH = {contract_hash!r}

async def test_the_contract_is_unchanged(benzene_host: TestHost) -> None:
    document = (await benzene_host.http.get("/benzene/spec")).json()
    assert document["contractHash"] == CONTRACT_HASH
{"".join(tests)}""")
