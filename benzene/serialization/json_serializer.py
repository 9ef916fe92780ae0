"""The default payload format."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, get_args

from benzene.errors import PayloadError
from benzene.headers import HeaderNames
from benzene.serialization.conversion import Conversion
from benzene.serialization.core_schemas import type_name
from benzene.serialization.limits import Limits
from benzene.serialization.names import NamingPolicy, by_policy
from benzene.serialization.parameters import Binder
from benzene.serialization.per_type import PerType
from benzene.serialization.reader import Reader
from benzene.serialization.serializer import Serializer
from benzene.serialization.shapes import TypeShape
from benzene.serialization.writer import Misfit, Writers

#: While `bind` has a subclass's `deserialize` read a body: the type, and what reads it with the parameters.
_binding: ContextVar[tuple[Any, Callable[[bytes], Any]] | None] = ContextVar("binding", default=None)


class JsonSerializer(Serializer):
    """JSON as .NET's System.Text.Json reads and writes it, with camelCase names unless `naming` is `as_is`."""

    content_type = "application/json"

    def __init__(
        self,
        *,
        naming: NamingPolicy = "camel",
        max_depth: int = Limits.max_depth,
        max_errors: int = Limits.max_errors,
        max_objects_per_kib: int = Limits.max_objects_per_kib,
        headers_member: str = HeaderNames.headers,
    ) -> None:
        if naming not in get_args(NamingPolicy):
            raise ValueError(f'naming is "camel" or "as_is", not {naming!r}.')
        self._naming = naming
        limits = self.limits = Limits(max_depth, max_errors, max_objects_per_kib)
        shapes = self._shapes = PerType(partial(TypeShape, naming=naming))
        readers = self._readers = PerType(lambda t: Reader(shapes.of(t), limits, headers_member))
        writers = Writers(self._write_converted, naming)
        self._writers, self._iterators = writers.by_type, writers.iterators
        self._binders = PerType(lambda t: Binder(readers.of(t)))
        self._conversions = PerType(lambda t: Conversion(shapes.of(t), writers, limits, headers_member))
        # A subclass that changes how bodies are read means those of routes with parameters too.
        reads_itself = type(self).deserialize is not JsonSerializer.deserialize
        self._binds_through_subclass = reads_itself and type(self).bind is JsonSerializer.bind

    def verify(self, declared: Any) -> None:
        self._shapes.of(declared)  # validators are compiled on first use, to keep a cold start short

    def deserialize(self, data: bytes, declared: Any) -> Any:
        if self._binds_through_subclass and (binding := _binding.get()) and binding[0] is declared:
            return binding[1](data)
        return self._readers.of(declared).read(data)

    def bind(
        self, data: bytes, declared: Any, route: Mapping[str, str], query: Mapping[str, Sequence[str]]
    ) -> Any:
        if not (self._binds_through_subclass and data):
            return self._binders.of(declared).bind(data, route, query)
        is_bound = False

        def read(body: bytes) -> Any:
            nonlocal is_bound
            is_bound = True
            return self._binders.of(declared).bind(body, route, query)

        token = _binding.set((declared, read))
        try:
            request = self.deserialize(data, declared)
        except PayloadError:
            if is_bound:
                raise
        finally:
            _binding.reset(token)
        # A subclass that never called our `deserialize` is bound as any other format is.
        return request if is_bound else super().bind(data, declared, route, query)

    def serialize(self, value: Any, declared: Any) -> bytes:
        writer = self._writers.of(declared)
        try:
            try:
                return writer.write(value)
            except Misfit:
                pass
            return self._write_converted(value, declared, writer.write)  # type: ignore[no-any-return]
        finally:
            if self._iterators.emptied:
                self._iterators.emptied.clear()

    def convert(self, value: Any, declared: Any) -> Any:
        return self.deserialize(b"", declared) if value is None else super().convert(value, declared)

    def wire_name(self, cls: type, name: str, alias: str | None) -> str:
        if type(self).serialize is not JsonSerializer.serialize:  # A subclass may write other names.
            return super().wire_name(cls, name, alias)
        return by_policy(name, self._naming) if alias is None else alias

    def _write_converted(self, value: Any, declared: Any, write: Callable[[Any], Any]) -> Any:
        """A value that does not fit is the program's fault, so it must not pass for a caller's bad request."""
        try:
            return self._conversions.of(declared).write(value, write)
        except (PayloadError, Misfit) as error:
            errors = error.result.errors if isinstance(error, PayloadError) else ()
        reason = "; ".join(f"{e.field or '/'}: {e.message}" for e in errors) or "a member has another type"
        raise TypeError(
            f"A {type(value).__name__} cannot be written as {type_name(declared)}: {reason.rstrip('.')}."
        )


def json_or_default(serializer: Serializer) -> JsonSerializer:
    """For a transport that needs JSON, whatever format the application's others speak."""
    return serializer if isinstance(serializer, JsonSerializer) else JsonSerializer()


def naming_of(serializer: Serializer) -> NamingPolicy:
    """The policy of the JSON that `json_or_default` writes, for a `TypeShape` that must agree with it."""
    return serializer._naming if isinstance(serializer, JsonSerializer) else "camel"
