"""The structure of a type as JSON: what name folding, parameter binding and schema derivation walk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast

from benzene.serialization.core_schemas import (
    ARRAYS,
    FIELD_SETS,
    MAPS,
    MESSAGE,
    STRUCT,
    UNTYPED,
    Node,
    type_name,
)
from benzene.serialization.generation import cannot_carry, core_schema_of
from benzene.serialization.limits import hashed_part
from benzene.serialization.names import NamingPolicy, dumped_names, fold, name_fields
from benzene.serialization.pydantic_internals import is_pydantics, is_secret, is_users_wrap
from benzene.upload import WRITTEN_AS_READ


@dataclass(eq=False, repr=False, slots=True)
class Leaf:
    """A value that we do not look into. `node` says what it is; `outer` adds its rules and notes."""

    kind: str
    node: Node
    outer: Node
    keeps_digits: bool = False  # it takes a number as it was written, which a float would not keep
    is_integer: bool = False  # it takes a whole number, of which a float could hold a neighbour instead

    @property
    def cls(self) -> Any:
        """The class of an enum, a protobuf message or a `RootModel`."""
        return self.node["cls"]

    @property
    def constants(self) -> list[tuple[Any, Any]]:
        """The name and value of each member of an `Enum` or `Literal`. A plain value is its own name."""
        members = self.node.get("members") or self.node.get("expected", ())
        return [(each.name, each.value) if isinstance(each, Enum) else (each, each) for each in members]


@dataclass(eq=False, repr=False, slots=True)
class Items:
    """An array: one shape for each leading position, and `rest` for all further ones."""

    node: Node
    leading: list["Shape"] = field(default_factory=list)
    rest: "Shape | None" = None


@dataclass(eq=False, repr=False, slots=True)
class Entries:
    """An object whose keys are data."""

    node: Node
    values: "Shape"


@dataclass(eq=False, repr=False, slots=True)
class Choice:
    """A union. `labels` are what pydantic calls the options in the location of an error."""

    node: Node
    options: list["Shape"] = field(default_factory=list)
    labels: dict[str, "Shape"] = field(default_factory=dict)
    nullable: bool = False
    recursive: bool = False  # it holds itself, and one object or array could be several of its options


@dataclass(eq=False, repr=False, slots=True)
class Field:
    name: str
    wire: str
    shape: "Shape"
    required: bool  # in reading, it has no default; in writing, it is never left out
    node: Node
    alias: str | None = None  # the wire name, if the class itself gives it

    @property
    def is_aliased(self) -> bool:
        return fold(self.name) != fold(self.wire)


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An object with named fields. `ref` tells the instances of a generic class apart."""

    cls: Any
    ref: str
    node: Node
    extra: str
    config: Mapping[str, Any] = field(default_factory=dict)
    fields: list[Field] = field(default_factory=list)
    exact: dict[str, Field] = field(default_factory=dict)  # by each spelling that pydantic knows
    folded: dict[str, list[Field]] = field(default_factory=dict)
    extras: "Shape | None" = None  # of the unknown members, if it keeps them and gives them a type

    @property
    def is_struct(self) -> bool:
        return hasattr(self.node.get("cls"), STRUCT)

    @property
    def has_class(self) -> bool:
        """Whether its values are objects of `cls`, and not dicts."""
        return self.cls is not None and (self.node["type"] != "typed-dict" or self.is_struct)

    def find(self, key: str) -> list[Field]:
        """The fields that a key may mean: more than one only where their names differ just in case."""
        return [self.exact[key]] if key in self.exact else self.folded.get(fold(key), [])


Shape: TypeAlias = Leaf | Items | Entries | Choice | Record
S = TypeVar("S", bound=Shape)

ANY = Leaf("any", {"type": "any"}, {"type": "any"})
_INNER = {
    **dict.fromkeys(("default", "custom-error", "model", "dataclass", "definitions"), "schema"),
    **dict.fromkeys(("function-after", "function-before", "function-wrap"), "schema"),
    "json-or-python": "json_schema",
    "lax-or-strict": "lax_schema",
}


class TypeShape:
    """The shape of a declared type as it is read, or as it is written.

    With `as_python` it is that of the values to write: a `RootModel` is a leaf, and wrap serializers hide nothing.
    """

    def __init__(
        self, declared: Any, *, writing: bool = False, as_python: bool = False, naming: NamingPolicy = "camel"
    ) -> None:
        self.declared = declared
        self.naming = naming
        self.schema = core_schema_of(declared)
        self.definitions: dict[str, Node] = {}
        self.open = False  # some part takes JSON of any depth or kind
        self.forgiving = False  # some part would hide or change the refusal of an unknown member
        # The parts whose values the user's code or an `AliasPath` may take from anywhere in the body.
        self.moved: list[Shape] = []
        self.hashes = False  # some set's items or dict's keys could be chosen to collide
        self.root_models: set[type] = set()
        self.roots: set[Shape] = set()  # the shapes of their values
        # By its node's id, each `int` whose refusal a validator or another option of a union could hide,
        # and whether a number with a fraction could reach it.
        self.lenient_integers: dict[int, bool] = {}
        # By a node's id: a union's shape, or that inside a `before` validator, `Json[...]` or RootModel.
        self.at: dict[int, Shape] = {}
        self._writing = writing
        self._as_python = as_python
        self._custom_depth = 0  # how many parts with a validator or serializer of their own we are inside
        self._known: dict[str, Shape] = {}
        self._unfinished: set[Shape] = set()
        self.unions: list[Choice] = []
        self.root = self.of(self.schema, {})
        for union in self.unions:
            union.recursive = _has_rivals(union) and any(union in reachable(o) for o in union.options)

    @cached_property
    def moved_numbers(self) -> set[int]:
        """The ids of the schemas of each `int` and `Decimal` in those parts."""
        parts = (part for each in self.moved for part in reachable(each))
        return {id(part.node) for part in parts if isinstance(part, Leaf) and part.kind in ("int", "decimal")}

    def of(self, node: Node, config: Mapping[str, Any]) -> Shape:
        """The shape of this type's schema, or of one that lies inside it."""
        outer = node["schema"] if node["type"] == "default" else node
        layers = []  # from the outermost schema to the one that says what the value is
        while True:
            if leaf := self._as_leaf(node, outer, config):
                return leaf
            layers.append(node)
            if node.get("root_model"):
                self.root_models.add(node["cls"])
            if "cls" in node:
                config = node.get("config", config)
            if not (inner := self._inside(node)):
                break
            node = inner
        if node["type"] == "definition-ref":
            shape = self._known[node["schema_ref"]]
            self.open |= shape in self._unfinished
        else:
            is_customised = any(_may_replace(each) or "serialization" in each for each in layers)
            self._custom_depth += is_customised
            shape = self._structure(layers, outer, config)
            self._custom_depth -= is_customised
            self._unfinished.discard(shape)
        self._note_layers(layers, shape)
        return shape

    def _as_leaf(self, node: Node, outer: Node, config: Mapping[str, Any]) -> Leaf | None:
        """A leaf for a schema whose inside does not give the value's form."""
        if MESSAGE in node.get("metadata", ()):
            self.open = True
            return Leaf("message", node | {"cls": node["metadata"][MESSAGE]}, outer)
        if WRITTEN_AS_READ in node.get("metadata", ()) and not self._as_python:
            return None
        custom = node.get("serialization", {})
        # A wrap serializer changes the JSON, but its handler still needs a value of the declared type.
        if self._writing and _has_own_serializer(node) and not (self._as_python and is_users_wrap(custom)):
            return ANY
        if self._as_python and is_secret(custom):
            return ANY
        if self._as_python and node.get("root_model"):
            self._note_inside(node, config)
            return Leaf("root-model", node, outer)
        return None

    def _inside(self, node: Node) -> Node | None:
        """The schema that this one wraps, or refers to for the first time."""
        match node["type"]:
            case "definitions":
                self.definitions.update((each["ref"], each) for each in node["definitions"])
            case "definition-ref" if node["schema_ref"] not in self._known:
                return self.definitions[node["schema_ref"]]
            case "chain":
                return cast(Node, node["steps"][0])
        return node[_INNER[node["type"]]] if node["type"] in _INNER else _plain_decimal(node)

    def _note_inside(self, node: Node, config: Mapping[str, Any]) -> None:
        if id(node) not in self.at:
            self.at[id(node)] = ANY  # until it is known, for it may hold itself
            self.at[id(node)] = self.of(node.get("schema", ANY.node), config)

    def _note_layers(self, layers: list[Node], shape: Shape) -> None:
        converters = list(filter(_converts, layers))
        self.at.update((id(each), shape) for each in converters)
        if any(each.get("root_model") for each in layers):
            self.roots.update(options_of(shape))
        if any(map(_may_replace, layers)):
            self.open = True
            self.forgiving |= not isinstance(shape, Leaf)
            if converters and not isinstance(shape, Leaf):
                self.moved.append(shape)
            self._note_lenient([shape], takes_fractions=True)

    def _structure(self, layers: list[Node], outer: Node, config: Mapping[str, Any]) -> Shape:
        node, refs = layers[-1], [each["ref"] for each in layers if "ref" in each]

        def begin(shape: S) -> S:
            self._known.update(dict.fromkeys(refs, shape))
            self._unfinished.add(shape)
            return shape

        def inner(child: Node | None) -> Shape:
            return self.of(child or ANY.node, config)

        kind = node["type"]
        self.hashes |= hashed_part(node) is not None
        if kind in FIELD_SETS:
            cls = next((each["cls"] for each in reversed(layers) if "cls" in each), None)
            extra = node.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore"
            record = Record(getattr(cls, STRUCT, cls), refs[-1] if refs else "", node, extra, config)
            return self._fill(begin(record))
        if kind in ARRAYS:
            items = begin(Items(node))
            items.rest = inner(node.get("items_schema"))
            return items
        if kind in ("tuple", "named-tuple"):
            items = begin(Items(node))
            children = node["items_schema"] if kind == "tuple" else [f["schema"] for f in node["fields"]]
            items.leading = [inner(child) for child in children]
            if (variadic := node.get("variadic_item_index")) is not None:
                items.leading, items.rest = items.leading[:variadic], items.leading[variadic]
            return items
        if kind in MAPS:
            entries = begin(Entries(node, ANY))
            entries.values = inner(node.get("values_schema"))
            return entries
        if kind == "nullable":
            choice = begin(Choice(node, nullable=True))
            choice.options = [inner(node["schema"])]
            return choice
        if kind in ("union", "tagged-union"):
            choice = self.at[id(node)] = begin(Choice(node))
            self.unions.append(choice)
            choice.labels = {label: inner(child) for label, child in labelled_choices(node)}
            choice.options = list(dict.fromkeys(choice.labels.values()))
            nesting = sum(not isinstance(o, Leaf) or o.kind == "any" for o in choice.options)
            self.forgiving |= kind == "union" and nesting > 1
            kinds = {option.kind for option in options_of(choice) if isinstance(option, Leaf)}
            if node.get("mode") == "left_to_right" or not kinds <= {"int", "str"}:
                self._note_lenient(options_of(choice), takes_fractions="float" not in kinds)
            return choice
        return self._leaf(node, outer, config)

    def _leaf(self, node: Node, outer: Node, config: Mapping[str, Any]) -> Leaf:
        if (kind := node["type"]) == "json":
            self._note_inside(node, config)
        if kind in ("is-instance", "is-subclass", "callable") and not (self._custom_depth or self._writing):
            held = type_name(node["cls"]) if "cls" in node else "a callable"
            raise cannot_carry(self.declared, f"it holds {held}, which has no JSON form")
        self.open |= kind in UNTYPED or kind == "call"
        self.open |= bool(config.get("coerce_numbers_to_str") or {**config, **node}.get("allow_inf_nan"))
        as_text = kind == "str" and node.get("coerce_numbers_to_str", config.get("coerce_numbers_to_str"))
        leaf = Leaf(kind, node, outer, kind in ("decimal", "fraction") or bool(as_text), kind == "int")
        if any(type(value) is int and abs(value) >= 2**53 for _, value in leaf.constants):
            leaf.is_integer = self.lenient_integers[id(node)] = True  # A float cannot hold that member.
        return leaf

    def _note_lenient(self, shapes: list[Shape], *, takes_fractions: bool) -> None:
        integers = [each for each in shapes if isinstance(each, Leaf) and each.kind == "int"]
        self.lenient_integers |= {id(each.node): takes_fractions for each in integers}

    def _fill(self, record: Record) -> Record:
        config = record.config
        if record.extra == "allow":
            self.open = self.forgiving = True
            if "extras_schema" in record.node:
                record.extras = self.of(record.node["extras_schema"], config)
        for naming in name_fields(record.node, config, self.naming, type_name(record.cls)):
            node, keys = naming.node, naming.keys
            is_unwritten = node.get("serialization_exclude") or node.get("init_only")
            if is_unwritten if self._writing else node.get("init") is False:
                continue
            shape = self.of(node["schema"], config)
            if self._writing:
                always = node.get("required", True)
                if record.is_struct:
                    always = naming.name in record.node["cls"].always_written
                always = always and "serialization_exclude_if" not in node
                alias = node.get("serialization_alias")
                _add(record, Field(naming.name, naming.written, shape, always, node, alias), [naming.name])
                continue
            required = node.get("required", True) and node["schema"]["type"] != "default"
            if keys:
                required = required and not naming.paths
                _add(record, Field(naming.name, keys[0], shape, required, node, naming.read_alias), keys)
            for path in naming.paths:
                _add_path(record, path, shape, naming.name)
                if not all(isinstance(step, str) for step in path):
                    self.moved.append(shape)
        if self._writing:
            names = dumped_names(record.node, config, self.naming)
            for node in record.node.get("computed_fields", ()):
                name, shape = node["property_name"], self.of(node["return_schema"], config)
                record.fields.append(Field(name, names[name][1], shape, True, node, node.get("alias")))
        return record


def _has_rivals(union: Choice) -> bool:
    options = options_of(union)
    return any(sum(isinstance(o, kind) for o in options) > 1 for kind in (Items, Record | Entries))


def _converts(node: Node) -> bool:
    return node["type"] in ("function-before", "function-wrap") or bool(node.get("custom_init"))


def _may_replace(node: Node) -> bool:
    """Whether the schema inside may get another value than was sent, or have its refusal passed over."""
    return _converts(node) or node.get("on_error", "raise") != "raise" or bool(_plain_decimal(node))


def _plain_decimal(node: Node) -> Node | None:
    """The schema of a `Decimal` that has a `PlainValidator`, which must get every digit too."""
    declared: Node = node.get("serialization", {}).get("schema", {})
    return declared if (node["type"], declared.get("type")) == ("function-plain", "decimal") else None


def _add(record: Record, member: Field, keys: list[str]) -> None:
    record.fields.append(member)
    record.exact.update(dict.fromkeys(keys, member))
    for key in {fold(key) for key in keys}:
        record.folded.setdefault(key, []).append(member)


def _add_path(record: Record, path: list[str | int], shape: Shape, name: str) -> None:
    """An `AliasPath` implies objects on its way, which have no class."""
    key, *rest = path
    assert isinstance(key, str)
    if not rest or isinstance(rest[0], int):
        if key not in record.exact:
            _add(record, Field(name, key, ANY if rest else shape, False, {}, key), [key])
        return
    if key not in record.exact:
        _add(record, Field(name, key, Record(None, "", {}, "ignore"), False, {}, key), [key])
    if isinstance(child := record.exact[key].shape, Record) and child.cls is None:
        _add_path(child, rest, shape, name)


def _has_own_serializer(node: Node) -> bool:
    custom = node.get("serialization")
    if custom is None or custom["type"] in ("include-exclude-sequence", "include-exclude-dict", "to-string"):
        return False
    return not is_pydantics(custom.get("function")) or custom.get("schema", {}).get("type") == "any"


def labelled_choices(node: Node) -> list[tuple[str, Node]]:
    if node["type"] == "tagged-union":
        return [(str(getattr(tag, "value", tag)), child) for tag, child in node["choices"].items()]
    return [(str(at), c[0] if isinstance(c, tuple) else c) for at, c in enumerate(node["choices"])]


def options_of(shape: Shape) -> list[Shape]:
    """What a value can be, with unions flattened and null left out."""
    if isinstance(shape, Choice):
        return [each for option in shape.options for each in options_of(option)]
    return [shape]


def children_of(shape: Shape) -> list[Shape]:
    match shape:
        case Record():
            return [member.shape for member in shape.fields] + ([shape.extras] if shape.extras else [])
        case Items():
            return [*shape.leading, shape.rest] if shape.rest else shape.leading
        case Entries():
            return [shape.values]
        case Choice():
            return shape.options
    return []


def reachable(root: Shape) -> Iterator[Shape]:
    seen, pending = {root}, [root]
    while pending:
        yield (shape := pending.pop())
        fresh = [child for child in children_of(shape) if child not in seen]
        seen.update(fresh)
        pending += dict.fromkeys(fresh)
