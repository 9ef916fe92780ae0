"""Rewrites a core schema so that pydantic reads wire names and .NET's forms."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake
from pydantic_core import SchemaValidator

from benzene.serialization.core_schemas import (
    ARRAYS,
    EXACT,
    FIELD_SETS,
    MAPS,
    PICKED,
    Node,
    around,
    call,
    map_children,
)
from benzene.serialization.limits import Limits, counted, hashed_part, watch
from benzene.serialization.names import Naming, alias_paths, camel, name_fields, pascal
from benzene.serialization.numbers import with_its_digits
from benzene.serialization.pydantic_internals import compile_validator, encodes_itself, is_pydantics
from benzene.serialization.read_values import (
    for_enum,
    in_any_case,
    read_base64,
    read_duration,
    read_exact,
    refold_text,
)
from benzene.serialization.shapes import Choice, Leaf, Shape, TypeShape, labelled_choices, options_of
from benzene.serialization.tables import is_table, validated_first

_COLLECTIONS = {"tuple", *ARRAYS, *MAPS}
_TEXTS = frozenset({"str", "literal", "date", "datetime", "time", "uuid"})
_BY_ALIAS = {"validate_by_alias": True, "validate_by_name": False, "loc_by_alias": True}
_WRAPPERS = frozenset({"default", "function-after", "function-before", "function-wrap", "model", "dataclass"})


class Mode(NamedTuple):
    #: Refuse whatever needs a second look, such as an unknown member, even if the type would take it.
    first_pass: bool = False
    #: Stop at a collection's first bad item.
    fail_fast: bool = False
    #: Look out for set items and keys with one hash.
    watch_hashes: bool = False
    #: Give a number that was moved to its field the digits that it had in the body.
    recall_digits: bool = False
    #: Count each `RootModel` as an object.
    count_roots: bool = False


class ReadSchema:
    def __init__(self, shape: TypeShape, limits: Limits, mode: Mode) -> None:
        self._shape = shape
        self._limits = limits
        self._mode = mode
        self._respelled: set[Shape] = set()

    def compile(self) -> SchemaValidator:
        return compile_validator(self.rewrite(self._shape.schema, {}))

    def rewrite(self, source: Node, config: Mapping[str, Any]) -> Node:
        if encodes_itself(source):
            return source
        kind, config = source["type"], source.get("config", config)
        node = map_children(source, lambda child: self.rewrite(child, config))
        if kind == "generator":  # pydantic would check an `Iterable` only as the handler reads it
            kind = node["type"] = "list"
        if self._mode.count_roots and node.get("root_model"):
            node["schema"] = call("after", counted, node["schema"])
        if "config" in node:
            node["config"] = {**config, **_BY_ALIAS}
        if kind in FIELD_SETS:
            for naming in name_fields(node, config, self._shape.naming, ""):
                naming.node["validation_alias"] = _aliases(naming)
            if self._mode.first_pass:
                node["extra_behavior"] = "forbid"
        elif kind in _COLLECTIONS:
            self._bound_cost(node)
        elif self._mode.recall_digits and id(source) in self._shape.moved_numbers:
            return _before(partial(with_its_digits, kind), node)
        elif self._can_narrow(source):
            node["strict"] = True  # Otherwise `9007199254740993.0` would come by way of a float.
        elif is_table(node):
            return around(validated_first(node), node)
        elif kind == "float":
            node.setdefault("allow_inf_nan", config.get("allow_inf_nan", False))
        elif kind == "timedelta":
            return _before(read_duration, node)
        elif kind == "bytes" and "val_json_bytes" not in config:
            return _before(read_base64, node)
        elif kind == "enum" and (read := self._enum_reader(node["cls"], node["members"])):
            return _before(read, node)
        elif kind == "json" and id(source) in self._shape.at:
            return _before(partial(refold_text, self._shape.at[id(source)], self._limits), node)
        elif kind == "union":
            self._label(node, self._shape.at.get(id(source)))
        elif kind == "tagged-union":
            node["discriminator"] = _discriminator(node["discriminator"])
        elif kind in ("function-before", "function-wrap") or node.get("custom_init"):
            if "function" in node and not is_pydantics(node["function"]["function"]):
                self._respell(node, self._shape.at.get(id(source)))
            return self._in_own_names(source, node, config)
        return node

    def _can_narrow(self, source: Node) -> bool:
        """Whether this is an `int` whose refusal is sure to bring on the second pass."""
        is_hidden = self._shape.forgiving or id(source) in self._shape.lenient_integers
        return source["type"] == "int" and self._mode.first_pass and not is_hidden

    def _enum_reader(self, cls: Any, members: list[Any]) -> Callable[[Any], Any] | None:
        """Where a refusal is sure to bring on the second pass, the first reads names without a call."""
        is_retried = self._mode.first_pass and not (self._shape.forgiving or self._shape.unions)
        return for_enum(cls, members) or (None if is_retried else in_any_case(cls, members))

    def _bound_cost(self, collection: Node) -> None:
        if self._mode.fail_fast:
            collection["fail_fast"] = True
        if self._mode.watch_hashes and (key := hashed_part(collection)):
            collection[key] = call("after", watch, collection.get(key, {"type": "any"}))

    def _innermost(self, node: Node, config: Mapping[str, Any]) -> tuple[Node, Mapping[str, Any]]:
        while node["type"] in _WRAPPERS or node["type"] == "definition-ref":
            config = node.get("config", config)
            node = node.get("schema") or self._shape.definitions.get(node["schema_ref"], {"type": ""})
        return node, node.get("config", config)

    def _label(self, union: Node, shape: Shape | None) -> None:
        choices = dict(labelled_choices(union))
        decimals = [child for child in choices.values() if self._innermost(child, {})[0]["type"] == "decimal"]
        exact = [(_before(read_exact, {**child, "ref": None}), EXACT) for child in decimals]
        if isinstance(shape, Choice):
            choices |= _bytes_after_text(choices, shape)
        if isinstance(shape, Choice) and shape.recursive:
            # pydantic would try every option at every level, which takes exponential time.
            from benzene.serialization.unions import picker

            nested = [(label, option) for label, option in shape.labels.items() if _nests(option)]
            options = {label: choices.pop(label) for label, _ in nested}
            picked = {"type": "tagged-union", "choices": options, "discriminator": picker(nested)}
            choices = {PICKED: picked, **choices}
        union["choices"] = exact + [(child, label) for label, child in choices.items()]

    def _respell(self, validator: Node, shape: Shape | None) -> None:
        """What a user's validator hands on may hold names that were out of reach when the body was folded."""
        if shape and _nests(shape):
            from benzene.serialization.folding import respell

            self._respelled.add(shape)
            fold_names = partial(respell, shape, respelled_later=self._respelled)
            validator["schema"] = _before(fold_names, validator["schema"])

    def _in_own_names(self, source: Node, node: Node, config: Mapping[str, Any]) -> Node:
        """A class's own `__init__` and `before` validators were written for its own field names."""
        fields, config = self._innermost(source, config)
        if fields["type"] not in FIELD_SETS:
            return node
        namings = name_fields(fields, config, self._shape.naming, "")
        if not node.get("custom_init"):
            own = {key: naming.own for naming in namings for key in naming.keys}
            return _before(lambda v: {own.get(k, k): v[k] for k in v} if type(v) is dict else v, node)
        # `__init__` validates by the class's own rules, so what it is given must be read already.
        members = {
            naming.own: {
                "type": "typed-dict-field",
                "schema": self.rewrite(_without_validators(naming.node["schema"]), config),
                "validation_alias": _aliases(naming),
                "required": False,
            }
            for naming in namings
            if not naming.paths
        }
        first = {"type": "typed-dict", "fields": members, "extra_behavior": "allow"}
        return around({"type": "chain", "steps": [first, node]}, node)


def _bytes_after_text(choices: Mapping[str, Node], union: Choice) -> dict[str, Node]:
    """Much text is also base64, and pydantic would prefer the decoded bytes even to an option that comes first."""
    texts, found = list[Leaf](), {}
    for label, option in union.labels.items():
        if isinstance(option, Leaf) and option.kind in _TEXTS:
            texts.append(option)
        elif isinstance(option, Leaf) and option.kind == "bytes" and texts:
            from benzene.serialization.unions import unless_taken

            found[label] = _before(partial(unless_taken, tuple(texts)), choices[label])
    return found


def _nests(shape: Shape) -> bool:
    return not all(isinstance(option, Leaf) for option in options_of(shape))


def _aliases(naming: Naming) -> list[list[Any]]:
    return [*([key] for key in naming.keys), *naming.paths]


def _without_validators(node: Node) -> Node:
    while node["type"] in ("default", "function-after") and "ref" not in node:
        node = node["schema"]
    return {"type": "any"} if node["type"].startswith("function-") and "ref" not in node else node


def _before(function: Callable[[Any], Any], node: Node) -> Node:
    return around(call("before", function, node), node)


def _discriminator(given: Any) -> Any:
    if callable(given):

        def discriminate(value: Any) -> Any:
            return given({to_snake(k): v for k, v in value.items()} | value if type(value) is dict else value)

        discriminate.__name__ = getattr(given, "__name__", "discriminator")
        return discriminate
    paths = alias_paths(given)
    names = [path[0] for path in paths if len(path) == 1]
    keys = [key for name in names for key in (camel(name), pascal(camel(name)), pascal(name), name)]
    return [[key] for key in dict.fromkeys(keys)] + [path for path in paths if len(path) > 1]
