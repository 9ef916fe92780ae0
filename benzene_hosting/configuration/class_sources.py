"""Puts the sources of a `BaseSettings` class in order among the layers."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    CliSettingsSource,
    DotEnvSettingsSource,
    EnvSettingsSource,
    InitSettingsSource,
    SecretsSettingsSource,
)
from pydantic_settings.sources.utils import parse_env_vars

from benzene.container.hints import class_of, underlying, union_members
from benzene_hosting.configuration.entries import Entry, Rank, flatten
from benzene_hosting.configuration.fields import LISTS, explicit_aliases
from benzene_hosting.configuration.layers import Layer

#: The library also takes a plain function as a source.
Source = Callable[[], dict[str, Any]]


class ClassSources:
    """Unless `bare`, a class with no prefix reads only the variables that its aliases name."""

    def __init__(self, cls: type[BaseSettings], layers: Sequence[Layer], *, bare: bool) -> None:
        self._cls, self._layers, self._bare = cls, layers, bare
        #: What the sources gave, once the library has called them.
        self.entries: list[Entry] = []
        #: The source whose options say how the class names its variables.
        self.environment: EnvSettingsSource
        #: The layers in which the class looks for its variables.
        self.variable_layers = [layer for layer in layers if layer.rank >= Rank.DOTENV]

    def arrange(self, **standard: Any) -> tuple[Source, ...]:
        """The class's sources, and one for each layer of variables, the winning one first."""
        own: list[Any] = list(self._cls.settings_customise_sources(self._cls, **standard))
        reads_process = [each for each in own if _reads_process(each)]
        self.environment = next(iter(reads_process), standard["env_settings"])
        if not reads_process:
            self.variable_layers = [each for each in self.variable_layers if each.rank != Rank.ENVIRONMENT]
        middle = own.index(self.environment) if reads_process else len(own)
        ranked = list(self._layer_sources())
        for index, source in enumerate(own):
            rank = (Rank.CLASS_OVERRIDES if index < middle else Rank.CLASS_FALLBACKS) + len(own) - index
            self._adapt(source)
            ranked.append((source, _origin(source, Rank.ENVIRONMENT if index == middle else rank)))
        return tuple(self._recorded(sorted(ranked, key=lambda pair: -pair[1].layer)))

    @property
    def reads_field_names(self) -> bool:
        return self._bare or bool(self.environment.env_prefix)

    def _recorded(self, ranked: Sequence[tuple[Source, Entry]]) -> Iterator[Source]:
        # With `cli_parse_args`, the library puts a source of its own before all these.
        command_line = Entry((), None, "", "the command line", 2 * Rank.OVERRIDES)
        yield _Recorder(self.entries, CliSettingsSource.__name__, command_line)
        for source, origin in ranked:
            yield source
            yield _Recorder(self.entries, _name(source), origin)

    def _layer_sources(self) -> Iterator[tuple[Source, Entry]]:
        for layer in self.variable_layers:
            if layer.rank != Rank.ENVIRONMENT:
                source = copy.copy(self.environment)
                _replace_variables(source, self._visible(source, _parse(source, layer.values)))
                _accept_plain_lists(source)
                # The library files each source's values under its name, where a class may look them up.
                vars(source)["__name__"] = layer.name
                yield source, Entry((), None, "", layer.name, layer.rank, layer.secret)

    def _adapt(self, source: Source) -> None:
        isolated = not any(layer.rank == Rank.ENVIRONMENT for layer in self._layers)
        if isinstance(source, SecretsSettingsSource) and isolated:
            source.secrets_dir = None
        if not isinstance(source, EnvSettingsSource) or isinstance(source, CliSettingsSource):
            return
        _accept_plain_lists(source)
        if isolated:
            _replace_variables(source, {})
        elif _reads_process(source):
            source.env_vars = self._visible(source, source.env_vars)
        elif isinstance(source, DotEnvSettingsSource) and self._forbids_the_hosts_keys(source):
            source.dotenv_filtering = "only_existing"

    def _visible(self, source: EnvSettingsSource, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._bare or source.env_prefix:
            return variables
        names = {alias.lower() for alias in explicit_aliases(self._cls)}
        nested = tuple(name + source.env_nested_delimiter for name in names if source.env_nested_delimiter)
        return {k: v for k, v in variables.items() if k.lower() in names or k.lower().startswith(nested)}

    def _forbids_the_hosts_keys(self, source: DotEnvSettingsSource) -> bool:
        """Whether the class would refuse the `.env` that it shares with the rest of the host."""
        files = [source.env_file] if isinstance(source.env_file, str | os.PathLike) else source.env_file or ()
        shared = {layer.name for layer in self._layers}.intersection(map(os.path.realpath, files))
        return bool(shared) and source.config.get("extra") == "forbid" and not source.dotenv_filtering


class _Recorder(InitSettingsSource):
    """An empty source that records the previous source's values, whose origin merging would lose."""

    def __init__(self, entries: list[Entry], name: str, origin: Entry) -> None:
        super().__init__(BaseSettings, {})
        self._entries, self._name, self._origin = entries, name, origin._replace(parsed=True)

    def __call__(self) -> dict[str, Any]:
        if values := self.settings_sources_data.get(self._name):
            self._entries.extend(flatten(values, self._origin))
        return {}


def _name(source: Source) -> str:
    return getattr(source, "__name__", type(source).__name__)


def _origin(source: Source, rank: int) -> Entry:
    """A source that we do not know may be a vault, and a validator may pass a secret to the constructor."""
    if rank == Rank.ENVIRONMENT:
        return Entry((), None, "", "the environment", rank)
    known = isinstance(source, InitSettingsSource | DotEnvSettingsSource | CliSettingsSource)
    secret = not known or type(source) is InitSettingsSource
    return Entry((), None, "", _name(source), rank, secret)


def _parse(source: EnvSettingsSource, variables: Mapping[str, str]) -> Mapping[str, str | None]:
    options = bool(source.case_sensitive), bool(source.env_ignore_empty), source.env_parse_none_str
    return parse_env_vars(variables, *options)


def _reads_process(source: Source) -> bool:
    """The library's `.env` and vault sources are environment sources too; only their variables differ."""
    return isinstance(source, EnvSettingsSource) and source.env_vars == _parse(source, os.environ)


def _replace_variables(source: EnvSettingsSource, variables: Mapping[str, Any]) -> None:
    """A class's own parser may count on text, but a layer lacks most variables and `with_config` takes any value."""
    parse = source.prepare_field_value

    def prepare(name: str, field: FieldInfo, value: Any, is_complex: bool) -> Any:
        if isinstance(value, str):
            return parse(name, field, value, is_complex)
        nested = EnvSettingsSource.prepare_field_value(source, name, field, None, is_complex)
        return nested or value

    source.env_vars = variables
    vars(source)["prepare_field_value"] = prepare


def _accept_plain_lists(source: EnvSettingsSource) -> None:
    """The library refuses a list that is not JSON, such as `a,b` or `5`. Keep it as text, to be split later."""
    vars(source)["decode_complex_value"] = partial(_decode, source.decode_complex_value)


def _decode(decode: Callable[..., Any], name: str, field: FieldInfo | None, text: Any) -> Any:
    try:
        value = decode(name, field, text)
    except (ValueError, TypeError):
        return text
    hint = underlying(field.annotation if field else Any)
    is_list = all(class_of(underlying(each)) in (*LISTS, NoneType) for each in union_members(hint) or [hint])
    return text if is_list and isinstance(value, int | float) else value
