"""The models of a document as Python source, and the annotation of each payload."""

import ast
from collections.abc import Iterable
from copy import deepcopy

from benzene.contract.extensions import FILE, HEADER
from benzene.contract.hashes import Json
from benzene.serialization import camel
from benzene_hosting.cli.porting.document import closure, payloads
from benzene_hosting.cli.porting.helpers import HELPERS
from benzene_hosting.cli.porting.names import Names
from benzene_hosting.cli.porting.patterns import linear_test
from benzene_hosting.cli.porting.plan import Member, Model, Plan
from benzene_hosting.cli.porting.schemas import descendants
from benzene_hosting.cli.porting.tools import generate_classes, require_tools

#: What annotations can name besides the models. Formatting drops the imports that a file does not use.
TYPE_IMPORTS = """
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID
from pydantic import Field
"""
MODEL_IMPORTS = f"""from __future__ import annotations
{TYPE_IMPORTS}
import re
from datetime import UTC
from enum import IntEnum, IntFlag, StrEnum
from typing import Self
from pydantic import AfterValidator, BaseModel, ConfigDict
from pydantic_core import PydanticCustomError
from benzene.contract import publish_rules
"""
_IMPORTED = (
    "Annotated Any BaseModel ConfigDict Coroutine Decimal Enum Field IntEnum IntFlag Literal Mapping "
    "MessageSender Result StrEnum UTC UUID AfterValidator PydanticCustomError Self Iterable"
)
_HOLDER = "Payloads"


class Models:
    """The models that the lists `kinds` need. None is given a name that is `reserved`."""

    def __init__(self, document: Json, *kinds: str, reserved: Iterable[str], rules: bool) -> None:
        require_tools()
        self._is_client = not rules
        ours = _from_benzene(document, *kinds)
        #: What annotations can name besides the models and `TYPE_IMPORTS`.
        self.imports = "".join(f"from benzene import {name}\n" for name in ours)
        names = Names([*_IMPORTED.split(), *HELPERS, *ours, *reserved], suffix="Model")
        plan = Plan(document, *kinds, names=names, rules=rules)
        planned = {
            (id(entry), part): plan.payload(
                entry[part], f"{entry['topic']} {entry.get('version', '')} {part}", part
            )
            for entry, part in payloads(document, *kinds)
        }
        self._defaults = {use: default for use, (_, default) in planned.items()}
        self._wholes = {use: plan.models_in(_wholes(schema)) for use, (schema, _) in planned.items()}
        self.lost_defaults = plan.lost_defaults
        # Each payload is a field of one more class, from which we take the annotations.
        held = {f"field{number}": schema for number, (schema, _) in enumerate(planned.values())}
        holder = {"type": "object", "properties": held, "required": list(held)}
        module = ast.parse(generate_classes(plan.schemas | {_HOLDER: holder}) if held else "")
        found = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
        restore = _Annotations(plan, module)
        own = {key: model for key, model in plan.models.items() if not model.is_file}
        classes = {key: restore.visit(node) for key, node in found.items() if key in own}
        annotations = (
            [ast.unparse(restore.visit(f.annotation)) for f in _fields(found[_HOLDER])] if held else []
        )
        self._types = dict(zip(planned, annotations, strict=True))
        self.classes = list(own.values())
        self._helpers: set[str] = set()
        for key, node in classes.items():
            self._finish(node, plan.models[key])
        enums_first = sorted(classes, key=lambda key: not plan.models[key].values)
        body = [ast.unparse(classes[key]) for key in enums_first]
        helpers = [text for name, text in HELPERS.items() if name in self._helpers]
        self.source = "\n\n".join([*helpers, *body])

    def type_of(self, entry: Json, part: str) -> str:
        return self._types.get((id(entry), part), "None")

    def default_of(self, entry: Json, part: str) -> str | None:
        return self._defaults[id(entry), part]

    def classes_of(self, entry: Json, part: str) -> list[Model]:
        """The classes that the payload is, or is a list of."""
        return self._wholes[id(entry), part]

    def _finish(self, node: ast.ClassDef, model: Model) -> None:
        """Give a generated class its real names, and what Benzene needs to derive the same schema."""
        node.name = model.name
        body = node.body[:1] if ast.get_docstring(node) is not None else []
        if model.has_rules:
            node.decorator_list.append(ast.Name("publish_rules"))
        if model.base:
            node.bases = [ast.Name(model.base)]
            self._helpers.add(model.base)
        if model.values:
            node.body = body + [_statement(f"{name} = {value!r}") for name, value in model.values.items()]
            return
        if model.config:
            settings = ", ".join(f"{key}={value!r}" for key, value in model.config.items())
            body.append(_statement(f"model_config = ConfigDict({settings})"))
        pairs = zip(model.members, _fields(node), strict=True)
        node.body = body + [self._field(member, f.annotation) for member, f in pairs] or [ast.Pass()]

    def _field(self, member: Member, annotation: ast.expr) -> ast.stmt:
        kind, options = _parts(annotation)
        if member.tags:
            kind, options = "None" if member.tags == [None] else f"Literal{member.tags!r}", {}
        if (member.nullable or member.default == "None") and kind != "Any" and not kind.endswith("None"):
            kind += " | None"
        if camel(member.name) != member.wire:
            options["alias"] = repr(member.wire)
        elif self._is_client and member.name != member.wire:
            options["serialization_alias"] = repr(member.wire)  # The caller's own naming may be as_is.
        texts = [kind, f"Field({', '.join(map('='.join, options.items()))})"] if options else [kind]
        texts += member.checks
        self._helpers.update(member.checks)
        if member.xml_name:
            texts.append(f"XmlName({member.xml_name!r})")
            self._helpers.add("XmlName")
        if member.header:
            texts.append(f"FromHeader({member.header!r})")
        # Where the default is a value, leaving out a None would turn it into that value.
        if not member.required and (member.default == "None" or not member.nullable):
            texts.append("OPTIONAL" if member.nullable else "OMIT_NONE")
            self._helpers.add(texts[-1])
        hint = f"Annotated[{', '.join(texts)}]" if len(texts) > 1 else texts[0]
        return _statement(f"{member.name}: {hint}" + (f" = {member.default}" if member.default else ""))


class _Annotations(ast.NodeTransformer):
    """Puts real names for placeholders, and writes out in place the types that only the generator named."""

    def __init__(self, plan: Plan, module: ast.Module) -> None:
        self._models, self._patterns = plan.models, plan.patterns
        self._is_csharp = plan.is_csharp
        self._aliases: dict[str, ast.expr] = {}
        for node in module.body:
            match node:
                case ast.ClassDef(name=name) if name not in plan.models and name != _HOLDER:
                    self._aliases[name] = _fields(node)[0].annotation  # a RootModel
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[_, value])):
                    self._aliases[name] = value  # a TypeAliasType

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._models:
            return ast.Name(self._models[node.id].name)
        if node.id in self._aliases:
            root: ast.AST = self.visit(deepcopy(self._aliases[node.id]))
            return root
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Give a union of tagged classes a discriminator. Otherwise its first class accepts an untagged value."""
        keys = [text for text in map(ast.unparse, _operands(node)) if text != "None"]
        members = [self._models[key].members[:1] if key in self._models else [] for key in keys]
        tags = {
            each[0].name if each and each[0].tags and None not in each[0].tags else "" for each in members
        }
        union = ast.parse(
            " | ".join(ast.unparse(self.visit(each)) for each in _operands(node)), mode="eval"
        ).body
        if not self._is_csharp or len(keys) < 2 or len(tags) > 1 or "" in tags:
            return union
        return ast.parse(
            f"Annotated[{ast.unparse(union)}, Field(discriminator={tags.pop()!r})]", mode="eval"
        ).body

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        match node:
            case ast.keyword(arg="pattern", value=ast.Constant(value=str(placeholder))):
                text = self._patterns[placeholder]
                source = repr(text) if linear_test(text) else f"re.compile({text!r})"
                return ast.keyword("pattern", ast.parse(source, mode="eval").body)
        return node


def _from_benzene(document: Json, *kinds: str) -> list[str]:
    """Only the names that are needed, so that any other document's own `Content` keeps its name."""
    roots = [
        *closure(document, *kinds).values(),
        *(entry[part] for entry, part in payloads(document, *kinds)),
    ]
    schemas = list(descendants(roots))
    files = {schema[FILE] for schema in schemas if FILE in schema}
    return sorted(files) + ["FromHeader"] * any(HEADER in schema for schema in schemas)


def _wholes(schema: Json) -> list[Json]:
    inner = [schema["items"]] if "items" in schema else schema.get("anyOf", ())
    return [schema, *(each for option in inner for each in _wholes(option))]


def _parts(annotation: ast.expr) -> tuple[str, dict[str, str]]:
    """The type, and the arguments of the `Field` on it."""
    match annotation:
        case ast.Subscript(
            value=ast.Name(id="Annotated"), slice=ast.Tuple(elts=[inner, ast.Call() as field])
        ):
            kind, options = _parts(inner)
            return kind, options | {str(each.arg): ast.unparse(each.value) for each in field.keywords}
    return ast.unparse(annotation), {}


def _operands(node: ast.expr) -> list[ast.expr]:
    return [*_operands(node.left), *_operands(node.right)] if isinstance(node, ast.BinOp) else [node]


def _fields(node: ast.ClassDef) -> list[ast.AnnAssign]:
    return [each for each in node.body if isinstance(each, ast.AnnAssign)]


def _statement(source: str) -> ast.stmt:
    return ast.parse(source).body[0]
