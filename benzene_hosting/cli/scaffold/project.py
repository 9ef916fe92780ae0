"""The files that every new project has, whatever its handlers are."""

import importlib.util
import keyword
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from string import Template

from benzene_hosting.cli.scaffold.hosts import HOSTS
from benzene_hosting.cli.scaffold.wheel import wheel_path
from benzene_hosting.parts import HostKind

_TEMPLATES = Path(__file__).parent / "templates"
#: Names that Benzene, or a project's own files and folders, have.
_RESERVED = {
    "benzene_hosting",
    "build_lambda",
    "dist",
    "function_app",
    "lambda_function",
    "tests",
    "vendor",
}
_SECRETS = (".env", ".env.*", "local.settings.json", "*.key", "*.pem")
#: Secrets and local data, which stay out of the repository, images and packages.
#: In .funcignore, `*` needs at least one character, so `*.sqlite*` does not cover `*.sqlite`.
_PRIVATE = (*_SECRETS, "*.db", "*.db-*", "*.sqlite", "*.sqlite*")

_TRYING = """
To call a handler in process, with no server or broker: `benzene invoke greet '{"name": "Ada"}'`.
"""
_FROZEN_JOBS = """
Nothing runs between a function's invocations, so a job that is delayed or has failed waits for a later one.
If traffic can pause, invoke the function on a schedule.
"""
_DATABASE_IMPORTS = (
    "from benzene_hosting.outbox.sql import add_sql_outbox",
    "from benzene_hosting.sending import InProcessSender",
    "from benzene_hosting.sql import session_unit_of_work",
)
#: What a project with a database has in the templates' slots. Without one, they are empty.
_DATABASE = {
    "database_libraries": "from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession\n",
    "database_module": "from .database import open_database\n",
    "database_services": "\n        services.add_singleton(AsyncEngine, open_database)"
    "\n        services.add_scoped(AsyncSession, session_unit_of_work)"
    "\n        add_sql_outbox(services)",
    "database_routes": '\n        app.route_outbound("job:*", to=InProcessSender(max_attempts=20), outbox=True)',
    "database_types": ", SecretStr",
    "database_settings": "\n    #: A SQLAlchemy URL. A default file would be lost with each deployment."
    "\n    database_url: SecretStr",
    "database_readme": "\n`${variables}__DATABASE_URL` names the database. To deploy, set it to one that outlives the"
    " service, such as\n`postgresql+asyncpg://...`, and add its driver to `pyproject.toml`.\n",
    "database_parameter": "\nParameters:\n  DatabaseUrl:\n    Type: String\n    NoEcho: true\n",
    "database_variable": "\n          ${variables}__DATABASE_URL: !Ref DatabaseUrl",
}


class Project:
    """`name` may be any text. Only its ASCII letters and digits reach the code."""

    def __init__(self, name: str, host: str = HostKind.SERVER, *, database: bool = False) -> None:
        words = _words_of(name)
        package = "_".join(words)
        self.package = f"{package}_service" if _is_taken(package) else package
        self.prefix = "".join(word.capitalize() for word in words)
        self.host = HOSTS[host]
        self.name = "-".join(words)
        self._kind, self._database, self._section = host, database, package

    @property
    def first_steps(self) -> str:
        """The commands that install, test and run it, a line each."""
        database = f"echo {self._section.upper()}__DATABASE_URL=sqlite+aiosqlite:///{self.package}.db >> .env"
        steps = ['pip install -e ".[test]"', "pytest", *([database] if self._database else [])]
        return "\n".join([*steps, f"benzene check --host {self._kind}", self.host.how_to_run])

    def files(self, *, example: bool = True, modules: Mapping[str, str] | None = None) -> dict[str, str]:
        """Each file's path and text. Without the `example`, the caller adds `handlers.py` and its tests.

        `modules` are those of the package that the Startup uses, each with its statement in `configure`.
        """
        modules = {"handlers": "app.add_handlers(handlers)"} if modules is None else {**modules}
        paths = ["pyproject.toml", "README.md", ".gitignore", "appsettings.json", *self.host.files]
        paths += [f"{self.package}/{name}.py" for name in ("__init__", "settings", "startup")]
        if example:
            paths += [f"{self.package}/models.py", f"{self.package}/handlers.py", "tests/test_handlers.py"]
        if self._database:
            paths += [f"{self.package}/database.py", f"{self.package}/notes.py"]
            paths += ["tests/conftest.py", "tests/test_notes.py"]
            modules["notes"] = "app.add_handlers(notes)"
        mounts = [
            f"app.mount({Template(each).substitute(package=self.package)})" for each in self.host.mounts
        ]
        values = self._values() | {
            "modules": f"from . import {', '.join(sorted(modules))}\n" if modules else "",
            "configure": "\n        ".join(["app.use(LogResult())", *modules.values(), *mounts]),
            "settings": '\n\n    greeting: str = "Hello"' if example else "",
            "trying": _TRYING if example else "",
        }
        values["running"] = _render(self.host.running, values).rstrip()
        values["deploying"] = _render(self.host.deploying, values).rstrip()
        return {path: _render(Path(path).name.lstrip("."), values) for path in paths}

    def _values(self) -> dict[str, str]:
        imports = [*self.host.imports.splitlines(), *(_DATABASE_IMPORTS if self._database else ())]
        values = {
            "name": self.name,
            "package": self.package,
            # A project that is named after one of its dependencies could not be installed beside it.
            "distribution": self.package.replace("_", "-"),
            "prefix": self.prefix,
            "section": self._section,
            "variables": self._section.upper(),
            "host": self._kind,
            "imports": "\n".join(sorted(imports)),
            "first_steps": self.first_steps,
            "frozen_jobs": _FROZEN_JOBS if self._database and HostKind(self._kind).may_freeze else "",
            "image_variables": self.host.image_variables,
            "extras": ",".join(self.host.extras + (("sql",) if self._database else ())),
            "wheel": wheel_path(),
            "private": "\n".join(_PRIVATE),
            "private_below": "\n".join(f"**/{pattern}" for pattern in _PRIVATE),
        }
        return values | {
            slot: Template(text).substitute(values) if self._database else ""
            for slot, text in _DATABASE.items()
        }


def _words_of(name: str) -> list[str]:
    """The words of a name, in lower case. The first begins with a letter, as an identifier must."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name[:80])]
    if words == ["benzene"]:  # That section of the settings is the framework's.
        return ["benzene", "service"]
    return words if words and words[0][0].isalpha() else ["service", *words]


def _render(template: str, values: Mapping[str, str]) -> str:
    return Template((_TEMPLATES / f"{template}.tmpl").read_text("utf-8")).substitute(values)


def _is_taken(package: str) -> bool:
    """Whether a package of this name would hide another, or could not be imported."""
    if keyword.iskeyword(package) or package in _RESERVED or package in sys.stdlib_module_names:
        return True
    found = importlib.util.find_spec(package)
    return bool(found and found.origin and not Path(found.origin).resolve().is_relative_to(Path.cwd()))
