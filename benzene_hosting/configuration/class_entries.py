"""Gathers everything that is set for a `BaseSettings` class, whoever read it."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from pydantic_settings import BaseSettings

from benzene_hosting.configuration.class_sources import ClassSources
from benzene_hosting.configuration.entries import Entry, Rank, fold, split
from benzene_hosting.configuration.fields import Member, aliases, members


class ClassEntries:
    def __init__(self, cls: type[BaseSettings], sources: ClassSources) -> None:
        self._cls, self._sources = cls, sources
        self.fields = members(cls) or {}
        #: Every entry for the class, the winning one last.
        self.all: list[Entry] = []
        #: The entries that only our key rules find: the section's keys, and other spellings of the class's variables.
        self.added: list[Entry] = []
        #: The variables that the class may have read under names of its own.
        self.variables: list[Entry] = []

    def gather(self, section: Sequence[Entry]) -> None:
        options = self._sources.environment
        prefix = "" if options.env_prefix_target == "alias" else options.env_prefix.lower()
        variables = [entry for layer in self._sources.variable_layers for entry in layer.entries]
        prefixed = [entry for entry in variables if entry.key.lower().startswith(prefix)]
        self.variables = [e for e in variables if self.member(e.key)] + (prefixed if prefix else [])
        from_outer_class = [entry for entry in section if entry.parsed]
        keyed = list(self._with_options(entry for entry in section if not entry.parsed))
        own = self._own()
        others = list(self._with_options(self._other_spellings(prefixed, prefix, own)))
        own = _yielding(own, to=from_outer_class)
        self.added = [*keyed, *others, *from_outer_class]
        self.all = sorted([*keyed, *own, *others, *from_outer_class], key=lambda entry: entry.layer)

    def member(self, key: object) -> Member | None:
        """The field that a key names, however it is spelt."""
        return self.fields.get(fold(split(str(key))[0]))

    def accepting(self, key: object) -> Member | None:
        """The field that validation fills from exactly this key."""
        if (member := self.member(key)) is None:
            return None
        config, alias = self._cls.model_config, self._cls.model_fields[member.name].validation_alias
        by_name = alias is None or config.get("validate_by_name") or config.get("populate_by_name")
        return member if key in aliases(alias) or (by_name and key == member.name) else None

    def of(self, wanted: Collection[Member | None]) -> list[Entry]:
        return [entry for entry in self.all if self.member(entry.path[0]) in wanted]

    def _own(self) -> list[Entry]:
        """A source also passes on extra keys. One that only resembles a field's name does not set the field."""
        return [e for e in self._sources.entries if self.accepting(e.path[0]) or not self.member(e.path[0])]

    def _with_options(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """The class's `env_parse_none_str` and `env_ignore_empty` hold for the variables that we find, too."""
        for entry in entries:
            is_variable = entry.layer >= Rank.DOTENV and isinstance(entry.value, str)
            if is_variable and entry.value == self._sources.environment.env_parse_none_str:
                yield entry._replace(value=None)
            elif not (is_variable and entry.value == "" and self._sources.environment.env_ignore_empty):
                yield entry

    def _other_spellings(
        self, prefixed: Sequence[Entry], prefix: str, own: Sequence[Entry]
    ) -> Iterator[Entry]:
        """The class's variables that only .NET's rules find, such as `MAIL_APIKEY` and `MAIL_HOSTS__1`."""
        if self._cls.model_config.get("case_sensitive") or not self._sources.reads_field_names:
            return
        found = {(entry.layer, self.member(entry.path[0])) for entry in own}
        nests = self._sources.environment.env_nested_delimiter == "__"
        for entry in prefixed:
            name, *rest = path = split(entry.key[len(prefix) :]) if prefix else entry.path
            is_variable = isinstance(entry.value, str) and ":" not in entry.key
            member = self.member(name)
            is_known = (entry.layer, member) in found or (member and name.lower() == member.key.lower())
            if self._names_a_field(name) and not (is_known and is_variable and (nests or not rest)):
                yield entry._replace(path=path)

    def _names_a_field(self, name: str) -> bool:
        """An alias replaces both the prefix and the field's name."""
        if (member := self.member(name)) is None:
            return False
        alias = self._cls.model_fields[member.name].validation_alias
        prefix = self._sources.environment.env_prefix
        return alias is None or (not prefix and fold(name) in map(fold, aliases(alias)))


def _yielding(own: Sequence[Entry], to: Sequence[Entry]) -> list[Entry]:
    """In pydantic-settings, the outer class's sources beat those of a nested one."""
    taken = {tuple(map(fold, entry.path)) for entry in to}
    return [e for e in own if e.layer >= Rank.OVERRIDES or tuple(map(fold, e.path)) not in taken]
