"""Turns validation errors into start-up problems that give a setting's source and never its value."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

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
                reason = item["msg"] if item["type"] in ("literal_error", "enum") else self._mask(item["msg"])
                entries = below(self._entries, path)
                where = f" (from {entries[-1].source})" if entries else ""
                yield f"The setting {key}{where} is invalid: {reason}."

    def _mask(self, message: str) -> str:
        """A user's validator, and a few of pydantic's, put the value in the message."""
        texts = [text for _, value in walk(self._values) if len(text := str(value)) > 3]
        for text in sorted(texts, key=len, reverse=True):
            message = message.replace(text, "***")
        return message
