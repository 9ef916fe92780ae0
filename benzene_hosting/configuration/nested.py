"""Validates a settings type so that each `BaseSettings` class in it is made by us, where pydantic would make it.

Until then the class is a dictionary, which is what the validators around it expect.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from benzene.serialization.core_schemas import Node, around, call, child_nodes, map_children
from benzene.serialization.pydantic_internals import compile_validator
from benzene_hosting.configuration.entries import Entry, flatten
from benzene_hosting.configuration.fields import (
    holds_settings_class,
    is_settings_class,
    members,
    nests_settings_class,
)
from benzene_hosting.configuration.shaping import Key, choose

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)
_UNSET = object()


class Validation:
    def __init__(self, create_settings: Callable[[Any, dict[str, Any]], Any]) -> None:
        self._create_settings = create_settings

    def validate(self, hint: Any, values: Any) -> Any:
        config = _ANY_CLASS if members(hint) is None else None  # A model or dataclass brings its own.
        adapter = TypeAdapter(hint, config=config)
        validator = self._compile(adapter) if holds_settings_class(hint) else adapter
        return validator.validate_python(values, strict=False)

    def construct(self, cls: Any, arguments: Mapping[str, Any], **hooks: Any) -> Any:
        """Call a model's own `__init__`. pydantic reads hooks from the class, so a temporary subclass carries ours."""
        temporary: Any = type(cls.__name__, (cls,), {"__module__": cls.__module__, **hooks})
        if nests_settings_class(cls):
            temporary.__pydantic_validator__ = self._compile(TypeAdapter(temporary), temporary)
        made = temporary(**arguments)
        object.__setattr__(made, "__class__", cls)  # The subclass would break comparison and pickling.
        return made

    def _compile(self, adapter: TypeAdapter[Any], under_construction: type | None = None) -> Any:
        schema: Node = dict(adapter.core_schema)
        definitions = {each["ref"]: each for each in schema.get("definitions", ())}

        def rewrite(original: Node, config: Node) -> Node:
            config = original.get("config", config)
            node = map_children(original, partial(rewrite, config=config))
            cls, factory = node.get("cls"), node.get("default_factory")
            if node.get("custom_init") and cls is not under_construction and holds_settings_class(cls):
                return around({"type": "chain", "steps": [_maker(partial(self._make, cls)), node]}, node)
            if node["type"] in ("union", "tagged-union") and not callable(node.get("discriminator")):
                options = [_class_of(each, definitions) for each in child_nodes(original)]
                return around(call("before", partial(self._make_chosen, options), node), node)
            if members(factory) and holds_settings_class(factory):
                validates = node.get("validate_default", config.get("validate_default", False))
                # An error in a factory would end validation, and hide the problems of the other fields.
                inner = call("wrap", partial(self._or_default, factory, validates), node["schema"])
                return node | {"schema": inner, "default_factory": lambda: _UNSET, "validate_default": True}
            return node

        return compile_validator(rewrite(schema, {}))

    def _make(self, cls: Any, value: dict[str, Any]) -> Any:
        return self._create_settings(cls, value) if is_settings_class(cls) else self.construct(cls, value)

    def _make_chosen(self, options: list[Any], value: Any) -> Any:
        """Choose a union's member by its keys. pydantic would take the first, since unknown keys are ignored."""
        keys = value if isinstance(value, dict) else ()
        meant = next((key.cls for key in keys if isinstance(key, Key)), None)
        if meant not in options:
            return value
        chosen = choose([meant, *options], list(flatten(value, Entry((), None, "", "", 0))), None)
        return self._create_settings(chosen, value) if is_settings_class(chosen) else value

    def _or_default(self, factory: Any, validates: bool, value: Any, validate: Callable[[Any], Any]) -> Any:
        if value is not _UNSET:
            return validate(value)
        made = self._make(factory, {}) if is_settings_class(factory) else self.validate(factory, {})
        return validate(made) if validates else made


def _maker(make: Callable[[dict[str, Any]], Any]) -> Node:
    """Gives a dictionary to `make`, and passes anything else on.

    It poses as a model with its own `__init__`, so that a union ranks it as it would the class itself.
    """

    class Maker(type):
        def __instancecheck__(cls, value: object) -> bool:
            return not isinstance(value, dict)

        def __call__(cls, /, **values: Any) -> Any:
            return make(values)

    return {"type": "model", "cls": Maker("Maker", (), {}), "custom_init": True, "schema": {"type": "any"}}


def _class_of(node: Node, definitions: Mapping[str, Node]) -> Any:
    """The class of a union's member, or `Any` if one of its validators must see the input first."""
    if node["type"] == "definition-ref":
        return _class_of(definitions[node["schema_ref"]], definitions)
    return (
        _class_of(node["schema"], definitions) if node["type"] == "function-after" else node.get("cls", Any)
    )
