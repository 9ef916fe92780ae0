"""Which layers there are, and their order."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic_settings import PydanticBaseSettingsSource

from benzene import StartupError
from benzene_hosting.configuration.entries import Entry, Rank, from_mapping
from benzene_hosting.configuration.sources import PARSERS, Values

#: Azure App Service puts the kind of a connection string before its name.
_CONNECTION_STRING = re.compile(
    "(?:SQL|SQLAZURE|MYSQL|POSTGRESQL|CUSTOM|APIHUB|DOCDB|EVENTHUB|NOTIFICATIONHUB|REDISCACHE|SERVICEBUS)"
    "CONNSTR_(.+)",
    re.IGNORECASE,
)
#: .NET's installers and images set DOTNET_ROOT and DOTNET_VERSION, which must not fill a `root` or `version` field.
_HOST_SETTING = re.compile(r"(?:ASPNETCORE|DOTNET)_(?!(?:ROOT|VERSION)$)(.+)", re.IGNORECASE)


class Layer:
    """What one source holds, as written and as entries."""

    def __init__(self, source: PydanticBaseSettingsSource, name: str, rank: int) -> None:
        self.name, self.rank, self.values = name, rank, source()
        self.secret = rank == Rank.SECRETS
        self.entries = [*self._connection_strings(), *from_mapping(self.values, name, rank, self.secret)]

    def host_settings(self) -> Iterator["Layer"]:
        """A layer for each variable with a host prefix. In sorted order, `DOTNET_` wins, as it does in .NET."""
        for variable in sorted(filter(_HOST_SETTING.fullmatch, self.values), key=str.upper):
            setting = {variable.partition("_")[2]: self.values[variable]}
            yield Layer(Values(setting), f"{variable} in {self.name}", Rank.HOST)

    def _connection_strings(self) -> Iterator[Entry]:
        """App Service's variables, under the keys that .NET gives them."""
        for variable, value in self.values.items():
            if match := _CONNECTION_STRING.fullmatch(variable):
                setting = {f"ConnectionStrings:{match[1]}": value}
                yield from from_mapping(setting, f"{variable} in {self.name}", self.rank, self.secret)


def distinct_folders(paths: Sequence[Path]) -> list[Path]:
    """A folder that is named twice keeps its later place, since the later one wins."""
    return [*dict.fromkeys(path.resolve() for path in reversed(paths) if path.is_dir())][::-1]


def settings_files(folders: Sequence[Path], environment: str) -> Iterator[Path]:
    # Windows ignores case, so `AppSettings.json` and the environment `development` must work here too.
    present = [{name.lower(): folder / name for name in os.listdir(folder)} for folder in folders]
    for stem in ("appsettings", f"appsettings.{environment.lower()}"):
        for files in present:
            yield from filter(None, (files.get(stem + suffix) for suffix in PARSERS))


def secrets_folder(named: str | None, isolated: bool) -> Path | None:
    if named and not os.path.isdir(named):
        raise StartupError(f"BENZENE_SECRETS_DIR is {named}, which is not a folder.")
    folder = Path(named or "/run/secrets")
    return folder if (named or not isolated) and os.access(folder, os.R_OK) else None
