"""Creates a `BaseSettings` object: pydantic-settings reads the class's sources, and our key rules add the rest."""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any

from pydantic import ValidationError, model_validator
from pydantic_settings import BaseSettings

from benzene_hosting.configuration.class_entries import ClassEntries
from benzene_hosting.configuration.class_sources import ClassSources
from benzene_hosting.configuration.entries import Entry
from benzene_hosting.configuration.fields import (
    Member,
    defaults,
    has_other_spelling,
    members,
    nests_settings_class,
)
from benzene_hosting.configuration.nested import Validation
from benzene_hosting.configuration.shaping import Shaper

Values = dict[str, Any]
#: Whether a class is being validated with only what the library has read, as are all the classes in it.
_in_first_try = ContextVar("in_first_try", default=False)


class SettingsClass:
    """`section` has the class's keys, and `given` its values from code, which every source beats."""

    def __init__(
        self,
        cls: type[BaseSettings],
        sources: ClassSources,
        shaper: Shaper,
        section: Sequence[Entry],
        given: Values,
    ) -> None:
        self._cls, self._sources, self._shaper = cls, sources, shaper
        self._section, self._given = section, given
        #: Complete once the library has called the sources.
        self.entries = ClassEntries(cls, sources)
        #: What was last validated.
        self.values: Values = {}

    def create(self, validation: Validation, arguments: Values) -> Any:
        # Sources that we built ourselves would lack what the class's own `__init__` passes, such as `_env_file`.
        return validation.construct(
            self._cls,
            arguments,
            settings_customise_sources=staticmethod(lambda _, **sources: self._sources.arrange(**sources)),
            add_benzene_layers=model_validator(mode="wrap")(
                lambda cls, merged, handler: self._validate(merged, handler)
            ),
        )

    def _validate(self, merged: Any, validate: Callable[[Any], Any]) -> Any:
        if not isinstance(merged, dict):  # A validator of the class is assigning to a field.
            return validate(merged)
        self.entries.gather(self._section)
        self.values = self._with_our_keys(merged)
        # A nested class that forgave its input could be chosen over another member of a union.
        is_nested, first_try = _in_first_try.get(), _in_first_try.set(True)
        try:
            return validate(self.values)
        except ValidationError as error:
            refused = {self.entries.member(item["loc"][0]) for item in error.errors() if item["loc"]} - {None}
            if is_nested or not (self.entries.of(refused) or nests_settings_class(self._cls)):
                raise
        finally:
            _in_first_try.reset(first_try)
        # Only what the class alone would refuse is read by our rules: `a,b`, `1.00:00` or an enum's name.
        self.values = self._by_our_rules(self._with_our_keys(merged), refused)
        return validate(self.values)

    def _with_our_keys(self, merged: Values) -> Values:
        """The values that pydantic-settings has merged, with the fields that our key rules add or change."""
        entries = self.entries
        added = {entries.member(entry.path[0]) for entry in entries.added} - {None}
        unknown = [entry for entry in entries.added if entries.member(entry.path[0]) is None]
        values = self._over(self._given, _copied(merged))
        values = self._over(values, self._shape(entries.of(added) + unknown))
        return self._by_our_rules(values, self._spelt_otherwise(values))

    def _spelt_otherwise(self, values: Values) -> set[Member]:
        """The fields in which a nested model would ignore a key, such as `HostName` for `host_name`."""
        if self._cls.model_config.get("case_sensitive"):
            return set()
        given = ((self.entries.accepting(key), value) for key, value in values.items())
        return {member for member, value in given if member and has_other_spelling(member.hint, value)}

    def _by_our_rules(self, values: Values, fields: Collection[Member | None]) -> Values:
        """Read these fields again, as if the library had not parsed their entries."""
        return self._over(values, self._shape([e._replace(parsed=False) for e in self.entries.of(fields)]))

    def _shape(self, entries: Sequence[Entry]) -> Values:
        """Our keys change part of a default. The library's replace it, but for an index or a partial update."""
        if not entries:
            return {}
        fields, member = self.entries.fields, self.entries.member
        ours = {member(entry.path[0]) for entry in self.entries.added if not entry.parsed}
        updates = self._cls.model_config.get("nested_model_default_partial_update")
        bases = defaults(self._cls, fields) | self._given
        kept = {
            key: base
            for key, base in bases.items()
            if member(key) in ours or isinstance(base, list | tuple) or (updates and members(type(base)))
        }
        return self._shaper.record(fields, entries, kept, self._cls.model_config.get("extra") == "allow")

    def _over(self, lower: Values, higher: Values) -> Values:
        """`higher` replaces a field of `lower`, whichever of its names each uses."""
        replaced = {self.entries.accepting(key) for key in higher} - {None}
        kept = {key: value for key, value in lower.items() if self.entries.accepting(key) not in replaced}
        return kept | higher


def _copied(value: Any) -> Any:
    """A validator may change a dictionary or list in place, and the values may be validated a second time."""
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    return list(map(_copied, value)) if type(value) is list else value
