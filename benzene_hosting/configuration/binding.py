"""Fills a settings type from entries, and validates it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import PydanticUserError, ValidationError

from benzene import StartupError
from benzene.container.hints import name_of
from benzene_hosting.configuration.entries import Entry, Rank, below, fold
from benzene_hosting.configuration.fields import is_settings_class, members
from benzene_hosting.configuration.invalid import Invalid, mask
from benzene_hosting.configuration.layers import Layer
from benzene_hosting.configuration.nested import Validation
from benzene_hosting.configuration.shaping import Key, Shaper


class Binding:
    """One section being read into one type."""

    def __init__(self, layers: Sequence[Layer], section: str, entries: Sequence[Entry]) -> None:
        self._layers, self._section, self._entries = layers, section, entries
        self.shaper = Shaper(marks_keys=True)
        self._validation = Validation(self._create_from_keys)
        #: The `BaseSettings` objects, whose values a validator's message must not show either.
        self._made: list[Any] = []
        #: The entries that were looked at.
        self.read: list[Entry] = []
        #: By the `id` of each `BaseSettings` object, the entries that it was made from.
        self.origins: dict[int, Sequence[Entry]] = {}

    def create(self, model: Any) -> Any:
        """The settings, or `Invalid`."""
        if members(model) is None:
            raise StartupError(f"The settings {name_of(model)} must be a pydantic model or a dataclass.")
        try:
            if is_settings_class(model) and not self._section:
                # The class itself says which variables are its own.
                keys = [entry for entry in self._entries if not Rank.DOTENV <= entry.layer < Rank.OVERRIDES]
                return self._create_settings(model, keys, {}, {}, bare=True)
            return self._create_from_section(model)
        except Invalid as invalid:
            return invalid
        except PydanticUserError as error:
            raise StartupError(
                f"The settings {name_of(model)} cannot be validated: {error.message}"
            ) from None

    def fill(self, options: Any) -> Iterator[str]:
        """Set a dataclass's fields, and yield what is wrong with them."""
        for entry in self._entries:
            if not entry.path and entry.value not in (None, "", {}):
                yield f"{entry} must be a section, with a key for each setting."
        fields = members(type(options)) or {}
        given = {field.name: getattr(options, field.name) for field in fields.values()}
        values = self.shaper.record(fields, self._entries, given)
        for field in dataclasses.fields(options):
            default = (
                field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            )
            # Defaults need no validation, and building validators is much of a cold start.
            if field.init and (field.name in values or given[field.name] != default):
                hint, entries = fields[fold(field.name)].hint, below(self._entries, field.name)
                try:
                    value = self._validation.validate(hint, values.get(field.name, given[field.name]))
                    object.__setattr__(options, field.name, value)
                except ValidationError as error:
                    invalid = Invalid(error, hint, entries, (values.get(field.name), self._made))
                    yield from invalid.problems(f"{self._section}:{field.name}")

    def _create_from_section(self, model: Any) -> Any:
        entries = list(filter(_is_for_a_model, self._entries))
        self.read += entries
        values = self.shaper.shape(model, entries) if entries else self.shaper.model(model, [], {})
        if not isinstance(values, dict | model):
            raise StartupError(f"{entries[-1]} must be a section with the settings of {name_of(model)}.")
        if is_settings_class(model):
            return self._create_from_keys(model, values) if isinstance(values, dict) else values
        try:
            return self._validation.validate(model, values)
        except ValidationError as error:
            raise Invalid(error, model, entries, (values, self._made)) from None

    def _create_from_keys(self, cls: Any, values: dict[str, Any]) -> Any:
        """What a validator has added goes to the constructor, as it does in pydantic-settings."""
        entries: list[Entry] = []
        given: dict[str, Any] = {}
        arguments: dict[str, Any] = {}
        for key, value in values.items():
            if not isinstance(key, Key):
                arguments[key] = value
            elif key.entries:
                entries += key.entries_for(value)
                given |= key.given
            else:
                given[str(key)] = value
        return self._create_settings(cls, entries, given, arguments)

    def _create_settings(
        self,
        cls: Any,
        entries: Sequence[Entry],
        given: dict[str, Any],
        arguments: dict[str, Any],
        bare: bool = False,
    ) -> Any:
        # Imported here, so that only a service with a `BaseSettings` class pays for it on a cold start.
        from benzene_hosting.configuration.class_sources import ClassSources
        from benzene_hosting.configuration.settings_class import SettingsClass

        reader = SettingsClass(cls, ClassSources(cls, self._layers, bare=bare), self.shaper, entries, given)
        try:
            settings = reader.create(self._validation, arguments)
        except ValidationError as error:
            raise Invalid(error, cls, reader.entries.all, (reader.values, self._made)) from None
        except StartupError:
            raise
        except Exception as error:  # The class's own sources may be files or remote services.
            reason = mask(str(error), (reader.values, self._made))
            cause = error if reason == str(error) else None
            raise StartupError(f"The settings {name_of(cls)} cannot be read: {reason}") from cause
        finally:
            self.read += [*reader.entries.all, *reader.entries.variables]
        self._made.append(settings)
        self.origins[id(settings)] = reader.entries.all
        return settings


def _is_for_a_model(entry: Entry) -> bool:
    """A variable that merely has the section's name, such as DATABASE=orders, is meant for another reader."""
    is_object = str(entry.value).lstrip().startswith("{")
    return bool(entry.path or is_object or (entry.layer < Rank.DOTENV and entry.value))
