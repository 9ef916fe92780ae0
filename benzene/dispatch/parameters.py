"""Builds the request model of a handler that takes the request's fields as named parameters."""

import dataclasses
import re
import warnings
from collections import abc
from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Literal, NewType, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel, RootModel, create_model, model_validator
from pydantic.fields import FieldInfo

from benzene.container.hints import EMPTY, class_of, name_of, open_aliases, underlying, union_members
from benzene.container.signatures import Signature
from benzene.errors import StartupError
from benzene.markers import BODY, field_hints, header_of, parts_of
from benzene.serialization import fold
from benzene.topics import Topic
from benzene.upload import Upload

IsService = Callable[[Any], bool]
_VALUES = (Upload, str, bytes, int, float, Decimal, UUID, date, time, timedelta, Enum)
_COLLECTIONS = (list, tuple, set, frozenset, dict, abc.Sequence, abc.Set, abc.Mapping)
#: The modules whose classes are all values, such as `EmailStr`, `SecretStr` and `IPv4Address`.
_VALUE_MODULES = ("pydantic.types", "pydantic.networks", "ipaddress")


class NamedParameters:
    """Those of a handler's parameters that the request fills."""

    def __init__(self, signature: Signature, parameters: Sequence[Parameter], is_service: IsService) -> None:
        self._defaults = {each.name: each.default for each in parameters}
        self._body_class: Any = None
        #: The type of each such parameter. Empty if the first parameter is the whole request.
        self.hints: dict[str, Any] = {}
        #: Parameters that look like fields, but follow a whole request and so always get their defaults.
        self.unfilled: list[str] = []
        #: Parameters such as `change: Change | None = None` after plain data, which FastAPI would fill from the body.
        self.optional_models: dict[str, type] = {}
        #: The first parameter, if it is the whole request but is plain data and is not named `request`.
        self.lone: Parameter | None = None
        if not parameters or (first := _hint(signature, parameters[0])) is EMPTY:
            return
        later = {each.name: _hint(signature, each) for each in parameters[1:]}
        marked = {name: hint for name, hint in later.items() if _is_marked(hint)}
        plain = {
            name: hint
            for name, hint in later.items()
            if name in marked
            or (_is_plain(hint) and not (name[0] == "_" or _is_key(hint) or is_service(hint)))
        }
        # A parameter named `request` is the whole request, so plain parameters after it are not fields.
        is_whole = parameters[0].name == "request" and plain and not marked
        if first is NoneType and marked:
            self.hints = plain
        elif (_is_plain(first) and not is_whole) or _is_marked(first):
            is_file = Upload in parts_of(first) and parameters[0].name != "request"
            if plain or is_file or header_of(first) or isinstance(parameters[0].default, FieldInfo):
                self.hints = {parameters[0].name: first, **plain}
            elif parameters[0].name != "request" and _is_plain(first) and underlying(first) is not bytes:
                self.lone = parameters[0]
        elif marked:
            self.hints = {parameters[0].name: Annotated[first, BODY], **plain}
        else:
            self.unfilled = [name for name in plain if self._defaults[name] is not EMPTY]
        self._body = [name for name, hint in self.hints.items() if BODY in parts_of(hint)]
        if (self.hints or self.lone) and not self._body:
            self.optional_models = {
                name: cls
                for name, hint in later.items()
                if name[0] != "_" and name not in self.hints and self._defaults[name] is not EMPTY
                for cls in union_members(hint) or (hint,)
                if isinstance(cls, type) and issubclass(cls, BaseModel)
            }

    def model(self, topic: Topic, handler: object) -> type[BaseModel]:
        """The request's type. Raises `StartupError` if the parameters do not make one."""
        fields = {
            name: (hint, ... if self._defaults[name] is EMPTY else self._defaults[name])
            for name, hint in self.hints.items()
            if name not in self._body
        }
        if private := [name for name in fields if name.startswith("_")]:
            raise StartupError(
                f"A field of a request is public. Rename `{private[0]}` of the handler {handler}."
            )
        self._own = list(fields)
        self._body_class = body = self._find_body(handler)
        if shared := sorted(name for name in field_hints(body or object) if fold(name) in map(fold, fields)):
            raise StartupError(
                f"The handler {handler} takes `{shared[0]}`, which is also a field of {name_of(body)}. "
                "Drop the parameter: a route's value fills the field."
            )
        options: dict[str, Any] = {"__doc__": "", "__module__": __name__}
        if body and issubclass(body, BaseModel):
            options |= {"__base__": body, "__doc__": vars(body).get("__doc__") or ""}
        elif body:
            fields |= _dataclass_fields(body)
            options["__validators__"] = {
                "build": model_validator(mode="after")(lambda made: self._check(made))
            }
        title = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", str(topic)))
        try:
            with warnings.catch_warnings(action="ignore"):  # A name such as `schema` shadows nothing in use.
                model: type[BaseModel] = create_model(f"{title}Parameters", **options, **fields)  # type: ignore[call-overload]
        except Exception as error:
            raise StartupError(f"The parameters of the handler {handler} make no model: {error}") from None
        return model

    @property
    def body(self) -> tuple[type, Callable[[Any], Any]] | None:
        """The class of the `Body[...]` parameter, and what gives that argument from an object of `model`."""
        return self._body_class and (self._body_class, lambda request: self.arguments(request)[self._body[0]])

    def arguments(self, request: BaseModel) -> dict[str, Any]:
        """The handler's arguments, from an object of `model`."""
        found = {name: request.__dict__[name] for name in self._own}
        if (cls := self._body_class) is None:
            return found
        if not issubclass(cls, BaseModel):
            return found | {self._body[0]: request.__dict__[_BUILT]}
        # The request subclasses the body's model. Change a copy's class, so that no validator runs twice.
        body = request.__copy__()
        for name in self._own:
            del body.__dict__[name]
        body.model_fields_set.difference_update(self._own)
        object.__setattr__(body, "__class__", cls)
        return found | {self._body[0]: body}

    def _find_body(self, handler: object) -> Any:
        if not self._body:
            return None
        name, *others = self._body
        cls = underlying(self.hints[name])
        is_model = isinstance(cls, type) and issubclass(cls, BaseModel) and not issubclass(cls, RootModel)
        if others:
            raise StartupError(
                f"The handler {handler} has several bodies. Make them the fields of one model."
            )
        if not (is_model and not cls.model_config.get("table")) and not _is_dataclass(cls):
            raise StartupError(
                f"`{name}` of the handler {handler} is the body beside other parameters, so it must be a pydantic "
                f"model or a dataclass, and not {name_of(cls)}. Or take one request model with all the fields."
            )
        return cls

    def _check(self, request: BaseModel) -> BaseModel:
        """Build the dataclass during validation, so that what its `__post_init__` raises is the caller's error."""
        members = {name: value for name, value in request.__dict__.items() if name not in self._own}
        request.__dict__[_BUILT] = self._body_class(**members)
        return request


_BUILT = "built body"


def _hint(signature: Signature, parameter: Parameter) -> Any:
    try:
        return open_aliases(signature.evaluate(parameter.annotation))
    except StartupError:  # The handler or the container reports the unreadable annotation.
        return EMPTY


def _is_marked(hint: Any) -> bool:
    """Whether the hint has `Body`, `Upload` or `FromHeader`, and so cannot be a service."""
    return any(each is BODY or each is Upload for each in parts_of(hint)) or header_of(hint) is not None


def _is_plain(hint: Any) -> bool:
    """Whether it is data that no one would register: text, a number, an id, a time, or a collection of them."""
    hint = underlying(hint)
    if members := union_members(hint):
        return all(member is NoneType or _is_plain(member) for member in members)
    if get_origin(hint) is Literal:
        return True
    if (cls := class_of(hint)) in _COLLECTIONS:
        return all(each is ... or each is Any or _is_plain(each) for each in get_args(hint))
    return cls is not None and (issubclass(cls, _VALUES) or cls.__module__ in _VALUE_MODULES)


def _is_key(hint: Any) -> bool:
    """A `NewType` or `Annotated[T, "name"]` is a service's key, even if its registration was forgotten."""
    names = (note for each in parts_of(hint) for note in getattr(each, "__metadata__", ()))
    return any(isinstance(each, NewType) for each in parts_of(hint)) or any(isinstance(n, str) for n in names)


def _is_dataclass(cls: Any) -> bool:
    return isinstance(cls, type) and dataclasses.is_dataclass(cls)


def _dataclass_fields(cls: Any) -> dict[str, tuple[Any, Any]]:
    hints, found = field_hints(cls), {}
    for field in dataclasses.fields(cls):
        if field.init:
            default = ... if field.default is dataclasses.MISSING else field.default
            if field.default_factory is not dataclasses.MISSING:
                default = FieldInfo(default_factory=field.default_factory)
            found[field.name] = hints.get(field.name, field.type), default
    return found
