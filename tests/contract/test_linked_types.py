"""The hashes of types that refer to one another, which the specification expands along every path."""

import hashlib

import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from benzene import Result
from benzene.contract import contract_hash
from benzene_hosting.http import Http, http_endpoint
from benzene_hosting.testing import TestHost
from tests.porting.documents import array, benzene, document, record, ref
from tests.support import startup


def expanded(name, links, path=()):
    if name in path:
        return {}
    members = {to: array(expanded(to, links, (*path, name))) for to in links[name]}
    return {"type": "object", "maxProperties": 1e21, "properties": members | {"\U0001f600": {}, "\uff41": {}}}


NAMES = st.sampled_from("abcdef")


@settings(max_examples=60)
@given(st.fixed_dictionaries({name: st.sets(NAMES, max_size=4) for name in "abcdef"}), NAMES, NAMES)
def test_the_hash_is_that_of_the_whole_expansion(links, request, response):
    schemas = {
        name: {
            "type": "object",
            "maxProperties": 10**21,
            "properties": {to: array(ref(to)) for to in held} | {"\uff41": {}, "\U0001f600": {}},
        }
        for name, held in links.items()
    }
    source = document([{"topic": "t", "request": ref(request), "response": ref(response)}], schemas)
    entry = {"topic": "t", "request": expanded(request, links), "response": expanded(response, links)}
    whole = rfc8785.dumps({"requests": [entry], "events": []})
    assert contract_hash(source) == "sha256:" + hashlib.sha256(whole).hexdigest()


def test_a_change_at_the_end_of_a_million_paths_changes_the_hash():
    def doubling(last):
        schemas = {f"T{n}": record({"a": ref(f"T{n + 1}"), "b": ref(f"T{n + 1}")}) for n in range(20)}
        return document([{"topic": "t", "request": ref("T0")}], schemas | {"T20": {"type": last}})

    assert contract_hash(doubling("string")) != contract_hash(doubling("integer"))


def all_linked(app):
    names = [f"Entity{n}" for n in range(10)]
    fields = {name.lower(): (f"list[{name}]", ...) for name in names}
    models = {name: create_model(name, **fields) for name in names}
    for model in models.values():
        model.model_rebuild(_types_namespace=models)

    @http_endpoint("GET", "/")
    async def show(request: None) -> Result[model]: ...

    app.add_handler(show, "show").mount(Http())


LinkedStartup = startup(all_linked)


async def test_a_contract_that_is_too_large_to_hash_is_refused_and_openapi_is_not():
    async with TestHost(LinkedStartup) as host:
        refused = await host.http.get("/benzene/spec?type=benzene")
        assert (refused.status_code, "too large to hash" in refused.text) == (500, True)
        for kind in ("openapi", "dotnet"):
            assert "Entity9" in (await host.http.get(f"/benzene/spec?type={kind}")).text


def test_the_command_says_so_too():
    done = benzene("spec", f"{__name__}:LinkedStartup")
    assert (done.exit_code, "too large to hash" in done.output) == (1, True)
