"""A form that has been read, and how it fills a request."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import file_digest, sha256
from typing import Any, get_args

from benzene import Error, PayloadError, Result, Serializer, StartupError, Upload
from benzene.lazy import lazy
from benzene.serialization import (
    ANY,
    NamingPolicy,
    PerType,
    Record,
    Shape,
    TypeShape,
    fold,
    naming_of,
    options_of,
)
from benzene.serialization.parameters import is_object
from benzene.serialization.shapes import Entries
from benzene.serialization.uploads import is_upload, takes_files, takes_one_file
from benzene.upload import stand_ins
from benzene_hosting.http.form_names import follow, split_name, values_for

NOT_UTF8 = Result.bad_request("The form must be UTF-8.")
_NO_FILE = "Input should be a file, in a multipart/form-data body"
_NO_PLACE = "A form cannot fill this part of the field"


class Form:
    def __init__(
        self, fields: dict[str, list[str]], files: Sequence[tuple[str, Upload]] | None = None
    ) -> None:
        self.fields = fields
        self.files = files or ()
        self._is_multipart = files is not None

    @lazy
    def digest(self) -> bytes:
        """The same for two sends of one form, whatever their boundaries. It blocks while it reads the files."""
        files = [
            (name, file.filename, file.content_type, file_digest(file.file, sha256).digest())  # type: ignore[call-overload]
            for name, file in sorted(self.files, key=lambda named: named[0])
        ]
        return sha256(ascii((sorted(self.fields.items()), files)).encode()).digest()

    def bind(
        self,
        serializer: Serializer,
        declared: Any,
        route: Mapping[str, str],
        query: Mapping[str, Sequence[str]],
    ) -> Any:
        """The route beats the form, and the form beats the query. Raises `PayloadError`."""
        places = places_of(serializer, declared)
        if places.is_whole and not self.files and (places.needs_file or not self._is_multipart):
            raise _refusal(_NO_FILE)
        # OpenAPI names a bare upload `file`, and a generated client sends a nameless file as a text field.
        if places.is_whole and any(self.fields.get("file", ())):
            raise _refusal(_NO_FILE)
        texts: Mapping[str, Sequence[str]] = places.texts(self.fields)
        if query:
            taken = set(map(fold, texts))
            texts = {name: values for name, values in query.items() if fold(name) not in taken} | dict(texts)
        if not self.files:
            return serializer.bind(b"", declared, route, texts)
        # The serializer sees each file's usual form, with a few bytes that stand in for its content.
        held: dict[bytes, Upload] = {}
        named = []
        for name, file in self.files:
            held[data := os.urandom(15)] = file
            named.append((name, {"filename": file.filename, "contentType": file.content_type, "data": data}))
        body = serializer.serialize(places.files(named), Any)
        token = stand_ins.set(held)
        try:
            return serializer.bind(body, declared, route, texts)
        finally:
            stand_ins.reset(token)


class Places:
    """Where a request type takes a form's files, and the names by which the serializer will place its text."""

    def __init__(self, declared: Any, naming: NamingPolicy) -> None:
        self._root = root = shape_of(declared, naming) or ANY
        self.is_whole, self.needs_file, self.is_object = takes_files(root), is_upload(root), is_object(root)
        options = options_of(root)
        self._records = [each for each in options if isinstance(each, Record) and not is_upload(each)]
        self._ignores_unknown = all(each in self._records and each.extra == "ignore" for each in options)
        self._entries = next((each.values for each in options if isinstance(each, Entries)), None)
        fields = [field for record in self._records for field in record.fields]
        self._file_fields = {
            field: takes_one_file(field.shape) for field in fields if takes_files(field.shape)
        }

    def texts(self, fields: dict[str, list[str]]) -> dict[str, list[str]]:
        """The text fields, renamed as a query names them, without the blank inputs that give no value."""
        kept: dict[str, list[str]] = {}
        for name, values in () if self.is_whole else fields.items():
            field, keys = self._find(name)
            if field:
                if not (found := follow(field.shape, keys)):
                    raise _refusal(_NO_PLACE, field.wire)
                if field in self._file_fields and not _may_be_text(field.shape):
                    if any(values):
                        raise _refusal(_NO_FILE, field.wire)
                    continue  # Some clients send an empty file input as text.
                values = values_for(found[1], values)
                if not values:
                    continue
                if keys:
                    name = ".".join([split_name(name)[0], *found[0]])
            elif self._entries:
                values = values_for(self._entries, values) or [""]
            kept.setdefault(name, []).extend(values)
        return kept

    def lone_values(self, fields: dict[str, list[str]], own: str) -> list[str]:
        kept = []
        for name, values in fields.items():
            first, *keys = split_name(name)
            if fold(first) == fold(own):
                if not (found := follow(self._root, keys)) or found[0]:
                    raise _refusal(_NO_PLACE)
                kept += values
        return values_for(self._root, kept)

    def files(self, named: list[tuple[str, Any]]) -> Any:
        """The body that gives the request these files."""
        if self.is_whole:
            return _one_or_all([file for _, file in named], takes_one_file(self._root))
        found: dict[Any, list[Any]] = {}
        for name, file in named:
            field, keys = self._find(name)
            if field in self._file_fields and follow(field.shape, keys) == ([], field.shape):
                found.setdefault(field, []).append(file)
            elif field or not self._ignores_unknown:
                raise _refusal("Input should not be a file", field.wire if field else name[:200])
        return {field.wire: _one_or_all(files, self._file_fields[field]) for field, files in found.items()}

    def _find(self, name: str) -> tuple[Any, list[str]]:
        """The field that a name is or begins with, and the keys that follow it."""
        if field := self._field(name):
            return field, []
        first, *keys = split_name(name)
        return self._field(first) if keys else None, keys

    def _field(self, name: str) -> Any:
        for record in self._records:
            if found := record.find(name):
                return found[0]
        return None


_PLACES = {naming: PerType(partial(Places, naming=naming)) for naming in get_args(NamingPolicy)}


def places_of(serializer: Serializer, declared: Any) -> Places:
    return _PLACES[naming_of(serializer)].of(declared)


def shape_of(declared: Any, naming: NamingPolicy = "camel") -> Shape | None:
    try:
        return TypeShape(declared, naming=naming).root
    except StartupError:  # Another serializer carries it.
        return None


def _may_be_text(shape: Shape) -> bool:
    return not all(map(takes_files, options_of(shape)))


def _one_or_all(files: list[Any], takes_one: bool) -> Any:
    """Several files for one field stay a list, which the validator then refuses."""
    return files[0] if takes_one and len(files) == 1 else files


def _refusal(message: str, name: str | None = None) -> PayloadError:
    pointer = "" if name is None else "/" + name.replace("~", "~0").replace("/", "~1")
    code = "form_name" if message is _NO_PLACE else "file_type"
    return PayloadError(Result.validation_error(Error(message, pointer, code)))
