"""Turns validation errors into start-up problems that give a setting's source and never its value."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr, ValidationError

from benzene.container.hints import name_of
from benzene_hosting.configuration.entries import Entry, below, missing_setting
from benzene_hosting.configuration.fields import variable_of
from benzene_hosting.configuration.values import walk


class Invalid(ValueError):
    """Settings that failed. Where they are nested, pydantic notes this and goes on to the other fields."""

    def __init__(self, error: ValidationError, hint: Any, entries: Sequence[Entry], values: Any) -> None:
        super().__init__("The settings are invalid.")
        self._error, self._hint, self._entries, self._values = error, hint, entries, values

    def problems(self, section: str, outer_variable: str = "") -> Iterator[str]:
        def locate(path: str) -> tuple[str, str]:
            key = ":".join(filter(None, [section, path]))
            return key, variable_of(self._hint, path, outer_variable or section)

        for item in self._error.errors(include_url=False):
            path = ":".join(map(str, item["loc"]))
            key, variable = locate(path)
            if isinstance(nested := item.get("ctx", {}).get("error"), Invalid):
                yield from nested.problems(key, variable)
            elif item["type"] == "missing":
                yield missing_setting(key, variable)
            else:
                lists_choices = item["type"] in ("literal_error", "enum")
                reason = item["msg"] if lists_choices else mask(item["msg"], self._values)
                entries = below(self._entries, path)
                where = f" (from {entries[-1].source})" if entries else ""
                subject = f"setting {key}{where} is" if key else f"settings {name_of(self._hint)} are"
                yield f"The {subject} invalid: {reason}."


def mask(message: str, values: Any) -> str:
    """A user's validator, and a few of pydantic's, put the value in the message."""
    secrets = (Secret, SecretStr, SecretBytes)
    plain = (each.get_secret_value() if isinstance(each, secrets) else each for _, each in walk(values))
    for text in sorted(map(str, plain), key=len, reverse=True):
        if len(text) > 3:
            message = message.replace(repr(text)[1:-1], "***").replace(text, "***")
    return message
