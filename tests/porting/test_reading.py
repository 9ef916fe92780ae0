"""Documents as users save and serve them."""

import json
import math
import sys
import threading
import types
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benzene import JsonSerializer
from benzene_hosting.cli.porting import DocumentError, compare, include_topics, load, parse
from benzene_hosting.cli.porting.examples import NoExample, example
from benzene_hosting.cli.porting.models import MODEL_IMPORTS, Models
from benzene_hosting.cli.porting.schemas import Resolver
from tests.porting.documents import DOTNET, TEXT, benzene, document, early, nullable, record, ref, saved
from tests.servers import free_port

ENTRY = {"topic": "a", "request": TEXT}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_windows_encodings_read_the_same(tmp_path, encoding):
    source = DOTNET | {"description": "Größe"}
    text = json.dumps(source, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert load(saved(tmp_path, text.encode(encoding))) == parse(json.dumps(source).encode())


def test_the_form_of_dotnet_0_0_3_is_read():
    old = {
        "openapi": "3.0.1",
        "info": {"title": "Orders"},
        "requests": [{**ENTRY, "version": "", "httpMappings": []}],
    }
    read = parse(json.dumps(old).encode())
    assert (read["service"], read["requests"], read["events"], read["sends"]) == ("Orders", [ENTRY], [], [])


def nested(levels):
    return json.loads('{"items":' * levels + "{}" + "}" * levels)


def chain(length):
    schemas = {f"T{n}": record({"next": ref(f"T{n + 1}")}) for n in range(length)} | {f"T{length}": TEXT}
    return document([{"topic": "a", "request": ref("T0")}], schemas)


DENSE = {f"T{n}": record({f"to{m}": nullable(f"T{m}") for m in range(20)}) for n in range(20)}
MISTAKES = {
    "It is empty": b"",
    "not JSON": b"<html>",
    "Save it as UTF-8": '{"service": "é"}'.encode("latin-1"),
    "not Unicode": document(description="\ud800"),
    "not finite or is too large to hash: NaN": document([{"topic": "a", "request": {"default": math.nan}}]),
    "too large to hash: 1000": document([{"topic": "a", "request": {"enum": [10**400]}}]),
    "It is OpenAPI": {"openapi": "3.1.0", "paths": {}},
    "It is AsyncAPI": {"asyncapi": "3.0.0"},
    "not a Contract Document": [],
    "schemaDialect": document(schemaDialect="other"),
    "At /requests/0/topic": document([{"request": {}}]),
    "At /requests/0/request/required": document([{"topic": "a", "request": {"required": True}}]),
    "discriminator/mapping": document([{"topic": "a", "request": {"discriminator": {"mapping": [1]}}}]),
    "lists a twice": document([ENTRY, ENTRY]),
    "not in components.schemas": document([{"topic": "a", "request": ref("Lost")}]),
    "schemas/Hidden": early(
        [{"topic": "a", "request": record({"b": ref("B") | {"items": ref("Hidden")}}, ["b"])}],
        {"B": record({})},
    ),
    "other.json": document([{"topic": "a", "request": {"$ref": "other.json#/A"}}], {"A": TEXT}),
    "It is nested too deeply": document([{"topic": "a", "request": nested(400)}]),
    "types are nested too deeply": chain(2000),
    "too many to hash": document([{"topic": "a", "request": ref("T0")}], DENSE),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(tmp_path, cause):
    done = benzene("client", saved(tmp_path, MISTAKES[cause]))
    assert done.exit_code == 1 and cause in done.stderr and not done.stdout


class Guarded(BaseHTTPRequestHandler):
    def do_GET(self):
        known = {
            "/benzene/spec": 200 if self.headers["authorization"] == "Bearer s3cret" else 401,
            "/moved": 302,
        }
        self.send_response(known.get(self.path, 404))
        self.send_header("location", "/benzene/spec")
        self.end_headers()
        self.wfile.write(json.dumps(DOTNET).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address():
    with HTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("header", ["Authorization=Bearer s3cret", "Authorization: Bearer s3cret"])
@pytest.mark.parametrize("form", ["{}", "http://{}/", "HTTP://{}/benzene/spec"])
def test_an_address_is_read(address, tmp_path, form, header):
    done = benzene("diff", form.format(address), saved(tmp_path, DOTNET), "-H", header)
    assert done.stdout == "No changes.\n"


@pytest.mark.parametrize(
    ("form", "header", "cause"),
    [
        ("http://{}", "A=s3cret", "401. Pass credentials"),
        ("http://{}/moved", "Authorization=Bearer s3cret", "401"),
        ("http://{}/other?code=s3cret", "A=b", "404"),
        ("http://me:s3cret@{}", "A=b", "user name"),
        ("http://{}", "A=s3cret\n", "malformed"),
        ("http://127.0.0.1:{down}", "A=b", "cannot be reached"),
    ],
)
def test_trouble_with_an_address_is_named_without_secrets(address, form, header, cause):
    done = benzene("client", form.format(address, down=free_port()), "-H", header)
    assert done.exit_code == 1 and cause in done.stderr and "s3cret" not in done.stderr


def test_a_port_that_is_too_great_does_not_wrap_round(address):
    host, port = address.split(":")
    done = benzene("client", f"{host}:{int(port) + 2**16}")
    assert done.exit_code == 1 and "malformed" in done.stderr


KEYWORDS = "type format nullable enum required properties items additionalProperties allOf oneOf $ref default"
KEYWORDS += " minimum exclusiveMinimum minLength pattern description discriminator not"
WORDS = ["object", "array", "string", "integer", "number", "uuid", "a", "", ref("A")["$ref"]]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=3)
    ),
)
NAMES = st.text(st.characters(codec="utf-8"), max_size=4)
RULED = [
    {"type": "string", "maxLength": 3, "nullable": True},
    {"type": "string", "format": "uuid", "minLength": 1, "pattern": "^(?!x)"},
    {"type": "integer", "minimum": 0.5, "maximum": 2**64},
    {"type": "integer", "minimum": 3, "exclusiveMinimum": True, "default": 4},
    {"type": "number", "maximum": -1, "multipleOf": 0.5, "nullable": True},
    {"type": "array", "minItems": 2, "items": {"type": "string", "minLength": 9}},
]
SCHEMAS = st.recursive(
    st.sampled_from(RULED)
    | st.sampled_from([{}, ref("A"), nullable("A"), *({"type": word} for word in WORDS[:5])])
    | st.fixed_dictionaries(
        {"enum": st.lists(NAMES | st.none(), min_size=1) | st.lists(st.integers(), min_size=1)}
    ),
    lambda inner: (
        st.builds(record, st.dictionaries(NAMES, inner, max_size=3), nullable=st.booleans())
        | st.fixed_dictionaries({"items": inner, "default": ANY_JSON})
        | st.fixed_dictionaries({"additionalProperties": inner})
        | st.dictionaries(st.sampled_from(["allOf", "oneOf"]), st.lists(inner, max_size=2))
    ),
    max_leaves=8,
)


def around(request, component, form=document):
    return parse(json.dumps(form([{"topic": "a", "request": request}], {"A": component})).encode())


@settings(max_examples=400, derandomize=True, deadline=None)
@given(ANY_JSON | SCHEMAS, ANY_JSON | SCHEMAS, st.sampled_from([document, early]))
def test_any_schema_is_refused_or_can_be_hashed_and_compared(one, other, form):
    with suppress(DocumentError):
        old, new = include_topics(around(one, other, form)), include_topics(around(other, one, form))
        assert compare(old, old) == []
        assert bool(compare(old, new)) == bool(compare(new, old))


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(SCHEMAS, SCHEMAS, st.sampled_from([document, early]))
def test_any_schema_gives_models_that_read_its_example(member, component, form):
    source = around(record({"member": member, "optional": member}, ["optional"]), component, form)
    models, module = Models(source, "requests", reserved=(), rules=True), types.ModuleType("fuzzed")
    entry, serializer = source["requests"][0], JsonSerializer()
    sys.modules["fuzzed"] = module  # where pydantic looks for the names in annotations
    with suppress(NoExample):
        exec(f"{MODEL_IMPORTS}\n{models.source}", vars(module))
        serializer.verify(declared := vars(module)[models.type_of(entry, "request")])
        body = json.dumps(example(entry["request"], Resolver(source["components"]["schemas"])))
        assert isinstance(serializer.deserialize(body.encode(), declared), declared)
