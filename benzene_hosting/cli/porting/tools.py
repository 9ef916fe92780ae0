"""The tools of the `codegen` extra."""

import subprocess
import sys
from importlib.util import find_spec

from benzene.contract.hashes import Json
from benzene_hosting.cli.porting.document import DocumentError

_STYLE = ("--isolated", "--no-cache", "--quiet", "--line-length=110", "--target-version=py311")


def require_tools() -> None:
    if missing := [name for name in ("datamodel_code_generator", "ruff") if not find_spec(name)]:
        raise DocumentError(
            f"Generating code needs {' and '.join(missing)}. Install benzene-hosting with the extra [codegen]."
        )


def generate_classes(schemas: dict[str, Json]) -> str:
    import datamodel_code_generator as generator

    return str(
        generator.generate(
            {"openapi": "3.0.3", "paths": {}, "components": {"schemas": schemas}},
            input_file_type=generator.InputFileType.OpenAPI,
            output_model_type=generator.DataModelType.PydanticV2BaseModel,
            target_python_version=generator.PythonVersion.PY_311,
            output_datetime_class=generator.DatetimeClassType.Datetime,  # .NET writes some with no offset.
            use_annotated=True,
            field_constraints=True,
            use_subclass_enum=True,
            use_schema_description=True,
            use_single_line_docstring=True,
            formatters=[],
        )
    )


def tidy(source: str) -> str:
    """Drop unused imports, sort the others, and format."""
    sorting = ("--config=src=[]", "--config=lint.isort.split-on-trailing-comma=false")
    return formatted(_ruff(source, "check", "--select=F401,I,UP,PIE790", "--fix-only", *sorting))


def formatted(source: str) -> str:
    return _ruff(source, "format")


def _ruff(source: str, *arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "ruff", *arguments, *_STYLE, "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
