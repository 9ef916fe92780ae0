"""Reads JSON as one type."""

from codecs import BOM_UTF8
from functools import cached_property
from typing import TYPE_CHECKING, Any

from benzene.headers import DOTNET_HEADERS_MEMBER
from benzene.serialization.limits import HARMLESS_SIZE, LARGE_BODY, Limits
from benzene.serialization.numbers import may_hold_non_finite, may_lose_digits, may_overflow
from benzene.serialization.read_schema import Mode
from benzene.serialization.shapes import Choice, Items, Leaf, Record, TypeShape, options_of, reachable
from benzene.serialization.validation import Validate, Validation

if TYPE_CHECKING:
    from benzene.serialization.folding import Folding

_FIRST_PASS = Mode(first_pass=True, fail_fast=True)
_WATCHFUL_FIRST_PASS = _FIRST_PASS._replace(watch_hashes=True)


class Reader:
    """Tries the bytes as they are, with a validator that refuses any member it does not know by name.

    Only what that refuses is parsed, has its names folded, and is validated by the type's own rules.
    """

    def __init__(self, shape: TypeShape, limits: Limits, headers_member: str) -> None:
        self.root = shape.root
        self._shape = shape
        self._limits = limits
        shapes = list(reachable(shape.root))
        records = [each for each in shapes if isinstance(each, Record)]
        leaves = [each for each in shapes if isinstance(each, Leaf)]
        self._validation = Validation(shape, records, limits)
        #: Validates JSON that needs no folding.
        self.validate = self._validation.validate
        self._has_records = bool(records)
        outermost = [option for option in options_of(self.root) if isinstance(option, Record)]
        self._headers_members = {
            member
            for member in (headers_member, DOTNET_HEADERS_MEMBER)
            if any(member not in record.exact for record in outermost)
        }
        # A closed type bounds the depth and refuses NaN by itself, so its input needs no scan.
        containers = sum(not isinstance(each, Leaf | Choice) for each in shapes)
        self._open = shape.open or containers > limits.max_depth
        self._may_round = _may_round(shape, leaves)
        self._needs_scan = self._open or self._may_round
        hides_unknown_members = shape.forgiving and records
        self._has_first_pass = not (hides_unknown_members or any(leaf.keeps_digits for leaf in leaves))
        self._direct: Validate | None = None
        if any(record.is_struct for record in records):
            from benzene.serialization.struct_reader import struct_reader

            self._direct = struct_reader(shape)
        if self._has_first_pass and not self._direct:
            self._direct = self._validation.validator(_FIRST_PASS)

    def read(self, data: bytes) -> Any:
        direct = self._direct
        if len(data) > HARMLESS_SIZE:
            self._limits.check_density(bytes(data))
            direct = direct and self._first_pass_for(data)
        elif direct and self._needs_scan:
            direct = self._first_pass_for(data)
        if direct:
            try:
                return direct(data)
            except ValueError:
                pass
        return self.finish(self._parse(data))

    def parse(self, data: bytes) -> Any:
        """The body as plain values, with every number as it was written."""
        self._limits.check_density(bytes(data))
        return self._parse(data)

    def _parse(self, data: bytes) -> Any:
        data = bytes(data).removeprefix(BOM_UTF8)
        if data and not data.isspace():
            self._limits.check_depth(data)
            return self._folding.parse(data)
        match self.root:
            case Choice(nullable=True) | Leaf(kind="none"):
                return None
        return [] if all(isinstance(option, Items) for option in options_of(self.root)) else {}

    def finish(self, parsed: Any) -> Any:
        if type(parsed) is dict:
            for member in self._headers_members:
                parsed.pop(member, None)
        elif parsed is None and isinstance(self.root, Record) and not self.root.fields:
            parsed = {}  # .NET's callers may send null for its empty type, `Void`.
        data = self._folding.encode(self.root, parsed, is_open=self._open)
        del parsed  # Free it before the validator builds a value of the same size.
        return self.validate(data)

    def _first_pass_for(self, data: bytes) -> Validate | None:
        """`None` where the first pass would let something through, or cost too much."""
        if self._open:
            self._limits.check_depth(data)
            if may_hold_non_finite(data) or may_overflow(data):
                return None
        if self._may_round and may_lose_digits(data):
            return None
        if len(data) <= HARMLESS_SIZE:
            return self._direct
        if self._has_records and len(data) > LARGE_BODY and self._limits.is_crowded(data):
            return None  # It would hold an error for each unknown member.
        if self._validation.must_count_roots(data):
            return None
        if not self._shape.hashes:
            return self._direct
        return self._validation.validator(_WATCHFUL_FIRST_PASS) if self._has_first_pass else None

    @cached_property
    def _folding(self) -> "Folding":
        # It imports msgspec, which a clean payload never needs.
        from benzene.serialization.folding import Folding

        return Folding(trim=not self._shape.moved)


def _may_round(shape: TypeShape, leaves: list[Leaf]) -> bool:
    """Whether the first pass could take a number through a float on its way to an `int` or a `Decimal`."""
    has_lenient = shape.forgiving and any(leaf.kind == "int" for leaf in leaves)
    return has_lenient or any(shape.lenient_integers.values()) or bool(shape.moved_numbers)
