"""The two hashes of a Contract Document (contract-document §6)."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from benzene.contract.canonical import TooLargeToHash, sha256_of, utf16
from benzene.topics import RESERVED_PREFIX

Json: TypeAlias = dict[str, Any]

#: Each list, and the members of its entries that hold a schema.
PARTS = {"requests": ("request", "response"), "events": ("message",), "sends": ("request", "response")}
#: Types that lead back to one another are expanded exponentially often. This many expansions take a second or two.
_MOST_REPEATS = 10_000
_ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"}
    | {"$comment", "$id", "$schema", "format"}
)


def contract_hash(document: Mapping[str, Any]) -> str:
    """Covers what the service serves and publishes."""
    return _hash(document, "requests", "events")


def registration_hash(document: Mapping[str, Any]) -> str:
    """Covers what it sends as well."""
    return _hash(document, "requests", "events", "sends")


def normalize(schema: Json, components: Mapping[str, Json]) -> Json:
    """The schema with references expanded and annotations removed: two that mean the same become equal."""
    return _Normalizer(components).of(schema)


def target(reference: Json) -> str:
    """The name of the component that a `$ref` leads to."""
    return str(reference["$ref"]).rpartition("/")[2]


def is_annotation(keyword: str) -> bool:
    """Whether the hashes leave a schema's keyword out."""
    return keyword in _ANNOTATIONS or keyword.startswith("x-")


def references(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        yield schema
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from references(child)


class _Normalizer:
    """Expands each component once for each set of ancestors that it leads back to, and shares the result."""

    def __init__(self, components: Mapping[str, Json]) -> None:
        self._components = components
        self._expanded: dict[tuple[str, frozenset[str]], Json | None] = {}
        self._needs = cache(lambda name: {target(each) for each in references(components.get(name))})
        self._reach = cache(self._reached_from)

    def of(self, schema: Json) -> Json:
        return self._normalize(schema, frozenset()) or {}

    def _reached_from(self, name: str) -> set[str]:
        reached, pending = set[str](), [name]
        while pending:
            pending += (fresh := self._needs(pending.pop()) - reached)
            reached |= fresh
        return reached

    def _expand(self, name: str, path: frozenset[str]) -> Json | None:
        if name in path:
            return None
        if (key := (name, path := path & self._reach(name))) not in self._expanded:
            if len(self._expanded) > len(self._components) + _MOST_REPEATS:
                raise TooLargeToHash
            self._expanded[key] = self._normalize(self._components[name], path | {name})
        return self._expanded[key]

    def _normalize(self, schema: Json, path: frozenset[str]) -> Json | None:
        """`None` stands for a reference that was cut because it leads back up the path."""
        if "$ref" in schema:
            return self._expand(target(schema), path)

        def inner(child: Any) -> Any:
            return (self._normalize(child, path) or {}) if isinstance(child, dict) else child

        kept: Json = {}
        cut = False
        for key, value in schema.items():
            if is_annotation(key) or (key in ("properties", "required") and not value):
                continue
            if key == "properties":
                value = {name: inner(child) for name, child in value.items()}
            elif key in ("items", "additionalProperties", "not"):
                value = inner(value)
            elif key in ("allOf", "anyOf", "oneOf"):
                members = [self._normalize(child, path) for child in value]
                cut |= key == "allOf" and members == [None]
                value = [member or {} for member in members]
            elif key == "required":
                value = sorted(value, key=utf16)
            elif key == "discriminator":
                value = {name: each for name, each in value.items() if name != "mapping"}
            kept[key] = value
        only_adds_null = kept.get("nullable") is True and kept.keys() <= {"nullable", "allOf", "type"}
        return {} if cut and only_adds_null else kept


def _hash(document: Mapping[str, Any], *lists: str) -> str:
    normalizer = _Normalizer(document.get("components", {}).get("schemas", {}))
    covered = {}
    for name in lists:
        entries = [e for e in document.get(name, ()) if not e["topic"].startswith(RESERVED_PREFIX)]
        entries.sort(key=lambda entry: (utf16(entry["topic"]), utf16(entry.get("version", ""))))
        covered[name] = [_covered(entry, name, normalizer) for entry in entries]
    return "sha256:" + sha256_of(covered)


def _covered(entry: Json, kind: str, normalizer: _Normalizer) -> Json:
    kept: Json = {key: entry[key] for key in ("topic", "version") if key in entry}
    kept |= {key: normalizer.of(entry[key]) for key in PARTS[kind] if key in entry}
    if kind == "requests" and "httpMappings" in entry:
        mappings = [mapping | {"method": mapping["method"].upper()} for mapping in entry["httpMappings"]]
        kept["httpMappings"] = sorted(mappings, key=lambda m: (utf16(m["method"]), utf16(m["path"])))
    return kept
