"""Reading what a class or function needs from its signature."""

import functools
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from benzene.container.hints import EMPTY, class_of, name_of, open_aliases, substitute, type_arguments
from benzene.container.wrappers import layers, unwrap
from benzene.errors import StartupError

#: Other frameworks' markers, by the module that defines them, and what to write here.
_MARKERS = {
    "fastapi.params": "Guard a handler with @requires or middleware, and ask for a service by its type.",
    "fast_depends.": "Guard a handler with @requires or middleware, and ask for a service by its type.",
    "dependency_injector.wiring": "Remove it and register the parameter's type.",
}
_AS_A_FIELD = "Write a plain parameter, with its rules in pydantic's Field: `limit: int = Field(10, le=100)`."
#: FastAPI's markers for a request's parts, by name.
_FOR_INPUT = {
    **dict.fromkeys(("Query", "Path", "Form"), _AS_A_FIELD),
    "Header": 'Write `Annotated[str | None, FromHeader("name")]`, with FromHeader from benzene.',
    "Cookie": "Ask for HttpContext, and read its `cookies`.",
    "Body": "Write `Body[Model]`, with Body from benzene.",
    "File": "Give the parameter the type benzene.Upload.",
}
#: The classes that FastAPI fills a parameter with, by name.
_FOR_CLASSES = {
    "Request": "Ask for HttpContext, which has the request's headers, query and cookies.",
    "Response": "Ask for HttpContext, to set `response_headers` and cookies. The Result gives the code.",
    "BackgroundTasks": "Ask for MessageSender, and send the work as a message.",
    "UploadFile": _FOR_INPUT["File"],
}


def instead_of_fastapi(hint: Any) -> str | None:
    """What to write in place of one of FastAPI's own classes."""
    is_theirs = isinstance(hint, type) and hint.__module__.startswith(("fastapi.", "starlette."))
    return _FOR_CLASSES.get(hint.__name__) if is_theirs else None


class Signature:
    """The parameters of a callable, with annotations evaluated one at a time and only on need."""

    def __init__(
        self, target: Callable[..., Any], known: Mapping[str, Any] | None = None, owner: Any = None
    ) -> None:
        """`owner` is the class, generic or not, that a method was found on."""
        code = unwrap(target)
        self._name = name_of(code)
        cls = class_of(target)
        self._owner = owner = owner or (code if class_of(code) else _owner_of(target))
        #: For a class, its `__init__`.
        self.function = _initialiser(class_of(code) or object) if class_of(code) else target
        function = unwrap(self.function)
        self._bases = bases = getattr(class_of(owner), "__mro__", ())
        self._declaring = _declaring_class(bases, function) or class_of(owner)
        nested = {
            name: value
            for base in bases[::-1]
            for name, value in vars(base).items()
            if isinstance(value, type)
        }
        scopes = (*bases[::-1], self._declaring, function)
        generic = {p.__name__: p for each in scopes for p in _type_parameters(each)}
        modules = [vars(sys.modules[base.__module__]) for base in bases if base.__module__ in sys.modules]
        self._globals = getattr(function, "__globals__", {})
        # `known` names registered classes, which postponed annotations cannot see when they are local.
        self._names = ChainMap(generic, nested, self._globals, *modules, known or {})  # type: ignore[arg-type]
        try:
            if cls is target and _takes_nothing(target):
                signature = inspect.Signature()  # `inspect` would compile a tokenizer to find that out.
            elif cls and inspect.isfunction(function) and not hasattr(cls, "__signature__"):
                signature = inspect.signature(functools.partial(function, None))
            else:
                signature = inspect.signature(cls or target)
        except ValueError:  # A built-in such as `dict` publishes no signature and needs nothing.
            signature = inspect.Signature()
        except NameError as error:
            raise self._unreadable(error) from None
        given = {
            name for each in layers(target) if isinstance(each, functools.partial) for name in each.keywords
        }
        self.parameters = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in given
        ]
        self.returns = target if cls else signature.return_annotation

    def evaluate(self, annotation: Any, declaring: type | None = None) -> Any:
        if annotation is EMPTY or type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        names = self._names.new_child({p.__name__: p for p in _type_parameters(declaring)})
        try:
            hint = get_type_hints(holder, self._globals, names, include_extras=True)["hint"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise self._unreadable(error) from None
        declaring = declaring or self._declaring
        return substitute(hint, type_arguments(self._owner, declaring)) if declaring else hint

    def hint_of(self, parameter: inspect.Parameter) -> Any:
        """A parameter's type. A generated `__init__` also takes the fields of its bases, in their terms."""
        declaring = (base for base in self._bases if _declares_field(base, parameter))
        return self.evaluate(parameter.annotation, next(declaring, None))

    def refuse_markers(self, whose: str) -> None:
        """Fail start-up for a marker such as `Depends(guard)`, which nothing would ever run."""
        if problems := [
            f"The parameter `{parameter.name}` of {whose} has a {name} marker, which does nothing here. {advice}"
            for parameter in self.parameters
            for name, advice in self._markers(parameter)
        ]:
            raise StartupError(*problems)

    def _markers(self, parameter: inspect.Parameter) -> Iterator[tuple[str, str]]:
        try:
            hint = open_aliases(self.hint_of(parameter))
        except StartupError:
            hint = None
            if written := re.search(r"\b(Depends|Security)\(", str(parameter.annotation)):
                yield written[1], _MARKERS["fastapi.params"]
        for candidate in (parameter.default, hint, *_leaves(hint)):
            # An UploadFile passes for a payload type, but no request can fill one.
            if instead_of_fastapi(candidate) == _FOR_INPUT["File"]:
                yield "FastAPI file", _FOR_INPUT["File"]
            modules = [base.__module__ for base in type(candidate).__mro__]
            for prefix, advice in _MARKERS.items():
                if any(module.startswith(prefix) for module in modules):
                    yield (name := type(candidate).__name__), _FOR_INPUT.get(name, advice)

    def _unreadable(self, error: Exception) -> StartupError:
        return StartupError(
            f"An annotation of {self._name} cannot be evaluated ({error}). "
            "Define or import the type at module level, outside `if TYPE_CHECKING`."
        )


def generic_type(instance: Any) -> Any:
    """An object's class, with the type arguments that it was made with."""
    return getattr(instance, "__dict__", {}).get("__orig_class__", type(instance))


def _owner_of(function: Any) -> Any:
    """The class of a bound method or a callable object."""
    bound = [each.__self__ for each in layers(function) if inspect.ismethod(each)]
    return None if not bound else bound[-1] if isinstance(bound[-1], type) else generic_type(bound[-1])


def _declaring_class(bases: Sequence[type], function: Any) -> type | None:
    """A method nearly always stands under its own name, so the other members are looked at last."""
    function, name = getattr(function, "__func__", function), getattr(function, "__name__", "")
    named = ((base, vars(base).get(name)) for base in bases)
    members = chain(named, ((base, member) for base in bases for member in vars(base).values()))
    return next(
        (base for base, each in members if inspect.isroutine(each) and unwrap(each) is function), None
    )


def _declares_field(cls: type, parameter: inspect.Parameter) -> bool:
    """Whether a parameter is a field that this dataclass or attrs class has written itself."""
    own, *inherited = (vars(base).get("__dataclass_fields__", {}).get(parameter.name) for base in cls.__mro__)
    fields = [] if own is None or own in inherited else [own]
    fields += [
        a for a in vars(cls).get("__attrs_attrs__", ()) if a.alias == parameter.name and not a.inherited
    ]
    return any(field.type is parameter.annotation for field in fields)


def _leaves(hint: Any) -> Iterator[Any]:
    for argument in get_args(hint):
        yield argument
        yield from _leaves(argument)


def _type_parameters(owner: Any) -> tuple[Any, ...]:
    found = getattr(owner, "__type_params__", ())
    return found if isinstance(found, tuple) else ()


def _takes_nothing(cls: Any) -> bool:
    plain = cls.__init__ is object.__init__ and cls.__new__ is object.__new__
    return plain and type(cls).__call__ is type.__call__ and not hasattr(cls, "__signature__")


def _initialiser(cls: type) -> Any:
    # A Protocol among the bases puts a stand-in `__init__` ahead of the real one.
    found = (vars(base).get("__init__") for base in cls.__mro__)
    return next(init for init in found if init and not name_of(init).startswith("_no_init"))
