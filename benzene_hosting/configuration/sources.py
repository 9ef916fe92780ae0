"""The pydantic-settings source of each layer.

They give every key that they hold, and not only one class's fields, because many types read one layer.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_settings import (
    BaseSettings,
    DotEnvSettingsSource,
    EnvSettingsSource,
    InitSettingsSource,
    SecretsSettingsSource,
)

from benzene import StartupError
from benzene_hosting.configuration.values import Unquoted

_ENCODING = "utf-8-sig"
#: A comment or a string, in text that json5 has parsed.
_JSON_TOKEN = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.DOTALL
)
_JSON_ESCAPES = frozenset("\"'\\/bfnrtu\n")


class Values(InitSettingsSource):
    """Values from code, the command line or a settings file."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(BaseSettings, {str(key): value for key, value in values.items()})


class Environment(EnvSettingsSource):
    def __init__(self) -> None:
        super().__init__(BaseSettings)

    def __call__(self) -> dict[str, Any]:
        return dict(os.environ)  # Not `env_vars`, which is always lower-case on Windows.


class DotEnvFile(DotEnvSettingsSource):
    """Refuses a line that the library would skip. As in a shell, `${...}` is text in single quotes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _reading(path):
            super().__init__(BaseSettings, path, _ENCODING, case_sensitive=True)

    def __call__(self) -> dict[str, Any]:
        from dotenv.parser import parse_stream

        values = {}
        with _reading(self._path), self._path.open(encoding=_ENCODING) as stream:
            for binding in parse_stream(stream):
                written = binding.original.string
                if binding.error:
                    line = binding.original.line + written[: -len(written.lstrip())].count("\n")
                    raise ValueError(f"line {line} is not NAME=value.")
                if binding.key:
                    is_literal = re.match(r"[^=]*=\s*'", written)
                    values[binding.key] = binding.value if is_literal else self.env_vars.get(binding.key)
        return {name: value for name, value in values.items() if value is not None}


class SecretsFolder(SecretsSettingsSource):
    """A file for each setting, named like its variable. Spaces are part of a secret."""

    def __init__(self, folder: Path) -> None:
        super().__init__(BaseSettings, folder)
        self._folder = folder

    def __call__(self) -> dict[str, Any]:
        files = (
            path for path in sorted(self._folder.iterdir()) if path.is_file() and os.access(path, os.R_OK)
        )
        # The folder may also hold binary keys that no setting reads.
        return {path.name: path.read_text(_ENCODING, "replace").rstrip("\r\n") for path in files}


def read_settings(path: Path) -> Mapping[str, Any]:
    """A JSON, TOML or YAML file. The library's file sources would refuse comments and change `007` to 7."""
    with _reading(path):
        text = path.read_text(_ENCODING)
        values = PARSERS[path.suffix.lower()](text) if text.strip() else None
    if not isinstance(values, Mapping | None):
        raise StartupError(f"{path} must hold an object of settings, not a {type(values).__name__}.")
    return values or {}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise StartupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise StartupError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        reason = re.sub(r"^<string>:(\d+) ", r"line \1: ", str(error))
        raise StartupError(f"{path} cannot be read: {reason}") from None


def _parse_json(text: str) -> Any:
    """Allows comments and trailing commas, as .NET does."""
    with suppress(json.JSONDecodeError):  # json5 takes hundreds of times as long, at every start.
        return json.loads(text, parse_float=Unquoted, object_pairs_hook=_merged)
    import json5

    values = json5.loads(text, parse_float=Unquoted, object_pairs_hook=_merged)
    # json5 reads "C:\data" as "C:data". JSON and .NET refuse it.
    for token in _JSON_TOKEN.finditer(text):
        if not _JSON_ESCAPES.issuperset(re.findall(r"\\(.)", token["string"] or "", re.DOTALL)):
            line = text.count("\n", 0, token.start()) + 1
            raise ValueError(rf"line {line}: a backslash in a string must be written as \\.")
    return values


def _merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """As in .NET, a section may be opened twice, but a value may be set only once."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key not in values:
            values[key] = value
        elif isinstance(value, dict) and isinstance(values[key], dict):
            values[key] = _merged([*values[key].items(), *value.items()])
        else:
            raise ValueError(f"the key {key} is repeated")
    return values


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Leaves scalars as text: YAML would read `no` as False, `007` as 7 and `1:30:00` as 5400."""

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            try:
                return super().construct_object(node, deep=True)  # This refuses a node that contains itself.
            except (ValueError, LookupError, AttributeError):
                if not isinstance(node, yaml.ScalarNode):
                    raise
                # The error of a tag such as `!!int` quotes the value.
                raise ValueError(
                    f"line {node.start_mark.line + 1}: the value does not fit its tag."
                ) from None

        def construct_scalar(self, node: Any) -> Any:
            text = super().construct_scalar(node)
            return text if node.style else Unquoted(text)

        def flatten_mapping(self, node: Any) -> None:
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise ValueError(f"line {key.start_mark.line + 1}: the key {key.value} is repeated")
                seen.add(str(key.value))
            super().flatten_mapping(node)

    Loader.yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r"(['\"]).{4,}\1", "here", error.problem or "")
        raise ValueError(f"line {line}: {problem}. Put a value with punctuation in quotes.") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


#: By suffix, the winning one last.
PARSERS = {".json": _parse_json, ".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml}
