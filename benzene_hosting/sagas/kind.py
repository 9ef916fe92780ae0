"""One class of saga, and the checks that keep its state whole as it is saved and read."""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import timedelta
from decimal import Decimal
from functools import cache
from math import inf
from typing import Any

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from benzene import StartupError
from benzene.container.hints import class_of, name_of
from benzene_hosting.sagas.errors import SagaStateError
from benzene_hosting.sagas.format import attributes_of, read, write
from benzene_hosting.sagas.store import StoredSaga

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
_ADVICE = "If the model has changed, give add_sql_sagas a higher version and an upgrade."


class Kind:
    def __init__(
        self,
        model: Any,
        name: str | None,
        version: int,
        upgrades: Mapping[int, Upgrade],
        keep_completed: float | timedelta,
    ) -> None:
        cls = class_of(model)
        if cls is None or not (issubclass(cls, BaseModel | msgspec.Struct) or dataclasses.is_dataclass(cls)):
            raise StartupError(
                f"A saga's state is a pydantic model, a dataclass or a msgspec struct, not {name_of(model)}."
            )
        self.model, self.cls, self.version, self._upgrades = model, cls, version, dict(upgrades)
        self.name = name_of(model) if name is None else name
        self.keep = (
            keep_completed.total_seconds() if isinstance(keep_completed, timedelta) else keep_completed
        )
        #: The log has said that a handler ignores what `start` returns.
        self.warned = False
        #: The names of all of the application's kinds. Any other may be this class's, before it was renamed.
        self.registered: Collection[str] = (self.name,)
        if problems := [f"The saga {name_of(model)} {problem}" for problem in self._problems()]:
            raise StartupError(*problems)

    def _problems(self) -> Iterator[str]:
        if not (isinstance(self.name, str) and self.name.isprintable() and 0 < len(self.name) <= 200):
            yield "needs a name of 1 to 200 printable characters."
        if not (isinstance(self.keep, int | float) and 0 <= self.keep < inf):
            yield "needs a keep_completed of 0 seconds or more."
        if type(self.version) is not int or not 0 < self.version < 2**31:
            yield "needs a whole number from 1 as its version."
        elif set(self._upgrades) != set(range(max(self.version - len(self._upgrades), 1), self.version)):
            yield (
                f"is at version {self.version}, but has upgrades from {list(self._upgrades)}. Each leads from "
                "its number to the next, and they must end at that version with no gap."
            )
        if not all(map(callable, self._upgrades.values())):
            yield "needs a function for each upgrade."
        try:
            if issubclass(self.cls, msgspec.Struct):
                msgspec.json.Decoder(self.model)
            else:
                _adapter(self.model).rebuild()
        except (PydanticUserError, TypeError, NameError) as error:
            yield f"has a field that cannot be stored: {str(error).splitlines()[0]}"

    def to_text(self, key: str, state: Any) -> str:
        """Reading it back first means that a state which no later message could load is never stored."""
        failure = f"The saga {self.name} {key!r} cannot be saved"
        try:
            text = write(state)
            changed = next(_differences(state, self._validate(read(text)), self.name), None)
        except Exception as error:
            raise SagaStateError(f"{failure}: {_reason(error)}.") from None
        if changed:
            raise SagaStateError(
                f"{failure}: {changed} would not read back equal. It must be a plain field, whose type names "
                "its value's own class, with a tag in a union of like classes, and validators that can run twice."
            )
        return text

    def from_stored(self, saga: StoredSaga) -> Any:
        assert saga.state is not None
        failure = f"The saga {self.name} {saga.key!r}, stored at version {saga.version}, cannot be read"
        if saga.version > self.version:
            raise SagaStateError(
                f"{failure}: this release has version {self.version}. A newer one must handle it."
            )
        if saga.version < self.version and saga.version not in self._upgrades:
            raise SagaStateError(f"{failure}: add_sql_sagas has no upgrade from that version.")
        text = saga.state if saga.version == self.version else self._upgrade(saga, failure)
        try:
            state = self._validate(read(text))
            kept = write(state)
            lost = [] if kept == text else list(_missing(read(text), read(kept), self.name))
        except Exception as error:
            raise SagaStateError(f"{failure}: {_reason(error)}. {_ADVICE}") from None
        if lost:
            raise SagaStateError(f"{failure}: the model would drop {', '.join(lost[:10])}. {_ADVICE}")
        return state

    def _upgrade(self, saga: StoredSaga, failure: str) -> str:
        try:
            members = read(saga.state or "")
        except Exception as error:
            raise SagaStateError(f"{failure}: {_reason(error)}.") from None
        for version in range(saga.version, self.version):
            try:
                members = self._upgrades[version](members)
            except Exception as error:
                raise SagaStateError(f"{failure}: the upgrade from {version} raised an exception.") from error
            if members is None:
                raise SagaStateError(f"{failure}: the upgrade from {version} must return the state.")
        return write(members)

    def _validate(self, members: Any) -> Any:
        if issubclass(self.cls, msgspec.Struct):
            return msgspec.convert(members, self.model, dec_hook=_validate_by_name)
        return _validate_by_name(self.model, members)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _validate_by_name(model: Any, members: Any) -> Any:
    return _adapter(model).validate_python(members, strict=False, by_alias=False, by_name=True)


def _reason(error: Exception) -> str:
    """pydantic's own text quotes the values, which may be secrets."""
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
    return f"{type(error).__name__}: {error}"


def _differences(saved: Any, back: Any, path: str) -> Iterator[str]:
    """Where two states differ. A class's own `==` may pass over fields, or compare by identity."""
    if (attributes := attributes_of(saved)) is not None and type(saved) is type(back):
        saved, back = attributes, attributes_of(back)
    if isinstance(saved, Mapping) and isinstance(back, Mapping):
        yield from (f"{path}.{name}" for name in saved.keys() ^ back.keys())
        for name in saved.keys() & back.keys():
            yield from _differences(saved[name], back[name], f"{path}.{name}")
    elif isinstance(saved, list | tuple | deque) and type(saved) is type(back) and len(saved) == len(back):
        for index, pair in enumerate(zip(saved, back, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif saved != back and not (saved != saved and back != back):  # NaN equals nothing.
        yield path


def _missing(stored: Any, kept: Any, path: str) -> Iterator[str]:
    """The stored members, items and digits that a state which was read from them would not save again."""
    if isinstance(stored, dict):
        for name, each in stored.items():
            if isinstance(kept, dict) and name in kept:
                yield from _missing(each, kept[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}"
    elif isinstance(stored, list | tuple | set) and isinstance(kept, list | tuple | set):
        if len(kept) < len(stored):
            yield f"items of {path}"
        if not isinstance(stored, set) and not isinstance(kept, set):  # A set of records is read as a list.
            for index, pair in enumerate(zip(stored, kept, strict=False)):
                yield from _missing(*pair, f"{path}[{index}]")
    elif {type(stored), type(kept)} <= {int, float, Decimal}:
        before, after = Decimal(str(stored)), Decimal(str(kept))
        if not before.is_nan() and before != after:
            yield f"digits of {path}"
