"""Links registrations into a graph and finds everything that is wrong with it."""

from collections import abc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import Parameter
from itertools import chain
from types import NoneType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from benzene.container.hints import EMPTY, is_hashable, name_of, open_aliases, union_members
from benzene.container.node import Lifetime, Node
from benzene.container.services import Alias, Services
from benzene.container.signatures import Signature, instead_of_fastapi
from benzene.container.wrappers import wrappers_take
from benzene.errors import Problems, StartupError
from benzene.scope import Scope

_COLLECTIONS = (abc.Sequence, abc.Iterable, abc.Collection, list)


class Need(NamedTuple):
    """A key that nothing is registered under."""

    key: Any
    #: The class or function that asks; `None` for `scope.get`.
    consumer: Any = None
    #: Whether it has no default and does not allow `None`.
    required: bool = True


#: Answers needs that cannot be registered one by one, such as a logger that is named after its consumer.
Fallback = Callable[["Graph", Need], Node | None]


class Graph:
    """The linked registrations. `problems` lists what is wrong with them."""

    def __init__(
        self, services: Services, roots: Iterable[Any], fallback: Fallback, on_link: Callable[[Node], object]
    ) -> None:
        self.problems = Problems(services.seal())
        #: The winning node of each key that has been asked for.
        self.nodes: dict[Any, Node] = {}
        #: Every linked node, dependencies first.
        self.order: list[Node] = []
        self._entries = services.entries
        self._fallback = fallback
        #: The keys that `scope.get` and the like have asked for, though they are not registered.
        self._unregistered: set[Any] = set()
        self._on_link = on_link
        self._known = {key.__name__: key for key in self._entries if isinstance(key, type)}
        #: For each linked node, the path from it to a scoped service that it needs, if it needs one.
        self._to_scoped: dict[Node, list[Node]] = {}
        self.scope_node = self.nodes[Scope] = Node.view(Scope, Lifetime.TRANSIENT, Scope)
        self.scope_node.plain = False
        # Roots go first, so that a problem is reported with the path from its handler.
        self.in_use = closure(self._link_keys(roots), lambda node: not node.lazy)
        self._link_keys(self._entries)
        for entry in chain.from_iterable(self._entries.values()):
            # Link even a replaced instance, so that scopes know not to close it.
            if isinstance(entry, Node) and entry.given:
                self._link(entry)

    def node(self, key: Any) -> Node:
        """The node for a key that may not have been asked for before. Raises `LookupError` if there is none."""
        try:
            return self.require(key)
        except StartupError as error:
            raise LookupError(" ".join(error.problems)) from None

    def require(self, key: Any) -> Node:
        """`node` for start-up, which gathers a `StartupError` with its other problems."""
        if (node := self.nodes.get(key)) is not None:
            return node
        try:
            with self._raising():
                found = self._link_keys([key])
        except StartupError:
            self.nodes.pop(key, None)
            raise
        return found[0]

    def link(self, node: Node) -> Node:
        """Join a node that has no key. Raises `StartupError` for what it lacks."""
        with self._raising():
            self._link(node)
        return node

    @contextmanager
    def _raising(self) -> Iterator[None]:
        earlier, self.problems = self.problems, Problems()
        try:
            yield
            self.problems.check()
        finally:
            self.problems = earlier

    def _link_keys(self, keys: Iterable[Any]) -> list[Node]:
        found = []
        for key in keys:
            if node := self._find(Need(key)):
                self._link(node)
                found.append(node)
            else:
                self.problems.append(self._missing(key, "was asked for"))
        return found

    def _link(self, start: Node) -> None:
        # Depth-first on a stack of our own: a long chain of services must not hit the recursion limit.
        if start in self._to_scoped:
            return
        path = {start: self._dependencies(start, [start])}
        while path:
            node = next(reversed(path))
            dependency = next(path[node], None)
            if dependency is None:
                del path[node]
                self._finish(node)
            elif dependency in path:
                cycle = [*list(path)[list(path).index(dependency) :], dependency]
                self._blame(
                    node, f"These services form a cycle: {_trail(cycle)}. Move what they share into a third."
                )
            elif dependency not in self._to_scoped:
                path[dependency] = iter(())  # Put it on the path first: its problems quote the path.
                path[dependency] = self._dependencies(dependency, path)

    def _finish(self, node: Node) -> None:
        paths = (self._to_scoped.get(dependency) for dependency in node.dependencies)
        path = [] if node.scoped else next(filter(None, paths), [])
        if path and node.lifetime is Lifetime.SINGLETON:
            self._blame(node, _held_too_long(node, path))
            path = []
        self._to_scoped[node] = [node, *path] if path or node.scoped else []
        self.order.append(node)
        self._on_link(node)

    def _blame(self, node: Node, problem: str) -> None:
        self.problems.append(problem)
        node.problems.append(problem)

    def _dependencies(self, node: Node, path: Iterable[Node]) -> Iterator[Node]:
        if node.linked:
            self.problems += node.problems  # So far only a `Node.faulty` has problems.
        else:
            node.linked, before = True, len(self.problems)
            with self.problems.gather():
                if node.foreign:
                    node.prepare_foreign()
                else:
                    self._wire(node, path)
            node.problems += self.problems[before:]
        return iter(node.dependencies)

    def _wire(self, node: Node, path: Iterable[Node]) -> None:
        signature = Signature(node.implementation, self._known)
        with self.problems.gather():
            signature.refuse_markers(name_of(node.implementation))
        filled: list[tuple[Parameter, Node]] = []
        positional, skipped = 0, bool(node.named)
        for parameter in signature.parameters[node.leading or 0 :]:
            if parameter.name in node.named:
                continue
            dependency = None
            with self.problems.gather():
                dependency = self._parameter(node, parameter, signature, path)
            skipped |= dependency is None or parameter.kind is parameter.KEYWORD_ONLY
            if dependency is not None:
                filled.append((parameter, dependency))
                positional += not skipped
        node.dependencies = tuple(dependency for _, dependency in filled)
        names = [parameter.name for parameter, _ in filled]
        leading = (node.leading or 0) + (signature.function is not node.implementation)  # `self` is one.
        for count in range(positional, -1, -1):
            if wrappers_take(signature.function, leading + count, [*names[count:], *node.named]):
                return node.prepare(signature, count, names[count:])
        raise StartupError(
            f"A decorator of {_trail(path)} does not take the parameters of the function that it wraps "
            f"({', '.join(names)}). Give its wrapper *args and **kwargs, and pass them on."
        )

    def _parameter(
        self, node: Node, parameter: Parameter, signature: Signature, path: Iterable[Node]
    ) -> Node | None:
        optional = parameter.default is not EMPTY
        try:
            hint = signature.hint_of(parameter)
        except StartupError:
            if optional:
                return None
            raise
        if hint is EMPTY and not optional:
            raise StartupError(
                f"The parameter `{parameter.name}` of {_trail(path)} has no annotation. "
                "Annotate it with a registered type, or give it a default."
            )
        found = None if hint is EMPTY else self._find(Need(hint, node.implementation, not optional))
        if found is None and not optional:
            problem = self._missing(hint, f"is needed by `{parameter.name}` of {_trail(path)}")
            raise StartupError(problem + node.advice)
        nothing_registered = found is None or found.implementation is _none
        empty = found is not None and found.implementation is _listed and not found.dependencies
        return None if optional and (nothing_registered or empty) else found

    def _find(self, need: Need) -> Node | None:
        key = need.key
        if not is_hashable(key):
            return self._derive(need)
        if key in self.nodes and (need.consumer is None or key not in self._unregistered):
            return self.nodes[key]
        node: Node | None
        if entries := self._entries.get(key):
            node = self._follow(key, entries[-1])
        else:
            node = self._derive(need) or self._fallback(self, need)
            # What is made for one consumer, such as its logger, is not for the next.
            if need.consumer is not None:
                return node
            self._unregistered.add(key)
        if node is not None:
            self.nodes[key] = node
        return node

    def _follow(self, key: Any, entry: Node | Alias) -> Node:
        seen = [key]
        while isinstance(entry, Alias):
            if (target := entry.target) in seen:
                cycle = sorted(map(name_of, seen[seen.index(target) :]))
                return Node.faulty(key, f"These aliases form a cycle: {', '.join(cycle)}.")
            if target not in self._entries:
                return self._find(Need(target)) or Node.faulty(
                    key, self._missing(target, f"is the target of {name_of(seen[-1])}")
                )
            seen.append(target)
            entry = self._entries[target][-1]
        return entry

    def _derive(self, need: Need) -> Node | None:
        """The node for a key that is made of registered ones."""
        key = need.key
        origin, arguments = get_origin(key), get_args(key)
        if (opened := open_aliases(key)) is not key:
            return self._find(need._replace(key=opened))
        if origin is Annotated:
            named = any(isinstance(note, str) for note in key.__metadata__)
            return None if named else self._find(need._replace(key=key.__origin__))
        if NoneType in union_members(key):
            wanted = Union[tuple(member for member in arguments if member is not NoneType)]  # type: ignore[valid-type] # noqa: UP007
            return self._find(Need(wanted, need.consumer, False)) or Node.view(key, Lifetime.TRANSIENT, _none)
        # An empty list of strings, say, is a registration that was forgotten, not a service with no plug-ins.
        if origin in _COLLECTIONS and arguments and (arguments[0] in self._entries or _may_be_empty(key)):
            every = (self._follow(arguments[0], entry) for entry in self._entries.get(arguments[0], ()))
            return Node.view(key, Lifetime.TRANSIENT, _listed, *every)
        return None

    def _missing(self, key: Any, reason: str) -> str:
        name = name_of(key)
        if advice := instead_of_fastapi(key):
            return f"{name} {reason}, but only FastAPI's own routes get one. {advice}"
        if advice := getattr(get_origin(key) or key, "how_to_register", ""):
            return f"{name} {reason}, but is not registered. {advice}"
        # Comparing with every key for each of many problems would make start-up quadratic.
        keys = map(name_of, self._entries) if len(self.problems) < 20 else ()
        import difflib

        near = difflib.get_close_matches(name, list(keys), n=1, cutoff=0.85)
        return (
            f"{name} {reason}, but is not registered. "
            f"Add services.add_scoped({name}), add_singleton or add_instance in configure_services."
            + (f" (A registered key has a similar name: {near[0]}.)" if near else "")
        )


def closure(nodes: Iterable[Node], opens: Callable[[Node], bool] = lambda node: True) -> set[Node]:
    """The nodes and all that they depend on. It does not look into a node that `opens` refuses."""
    seen: set[Node] = set()
    waiting = list(nodes)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting.extend(node.dependencies if opens(node) else ())
    return seen


def _trail(path: Iterable[Node]) -> str:
    names = list(map(str, path))
    return " -> ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-6:]])


def _held_too_long(node: Node, held: list[Node]) -> str:
    advice = "ask for Scope and open `scope.child()` for each piece of work."
    path = _trail([node, *held])
    if node.leading is not None:
        return f"{node} runs outside any scope, so it cannot have the scoped {held[-1]}: {path}. Have it {advice}"
    return (
        f"The singleton {node} would hold the scoped {held[-1]} beyond its invocation: {path}. "
        f"Register {name_of(node.key)} with add_scoped, or have it {advice}"
    )


def _may_be_empty(key: Any) -> bool:
    item = get_args(key)[0]
    return get_origin(key) is abc.Sequence and not (isinstance(item, type) and item.__module__ == "builtins")


def _listed(*items: Any) -> list[Any]:
    return list(items)


def _none() -> None:
    return None
