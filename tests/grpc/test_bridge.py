"""Plain types on the proto3 JSON mapping, with protobuf's own `json_format` as the reference."""

import enum
import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import grpc
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel, WrapSerializer, computed_field, create_model

from benzene import JsonSerializer, PayloadError, Result
from benzene_hosting.grpc.bridge import Bridge, Unfit
from tests.grpc.support import Note, pb, refusal, serving

BRIDGE = Bridge(pb.Everything.DESCRIPTOR, JsonSerializer())


class Color(enum.Enum):
    UNSPECIFIED = "none"
    RED = "red"
    DARK_BLUE = "darkBlue"


class Everything(BaseModel):
    big: int
    unsigned: int
    single: float
    real: float
    flag: bool
    display_name: str
    blob: bytes
    color: Color
    at: datetime | None
    took: timedelta | None
    notes: list[Note]
    colors: list[Color]
    by_name: dict[str, Note]
    by_number: dict[int, str]
    by_flag: dict[bool, bytes]
    word: str | None
    number: int | None
    maybe: int | None
    wrapped: int | None
    free: dict[str, Any] | None
    next: "Everything | None"
    tags: list[str]
    alias: str


int32, int64 = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1)
notes = st.builds(pb.Note, text=st.text(), count=int32)
reals = {"allow_nan": False, "allow_infinity": False}
FIELDS = {
    "big": int64,
    "unsigned": st.integers(0, 2**64 - 1),
    "single": st.floats(width=32, **reals).filter(lambda value: abs(value) < 3.4e38),
    "real": st.floats(**reals),
    "flag": st.booleans(),
    "display_name": st.text(),
    "blob": st.binary(),
    "color": st.integers(0, 2),
    "at": st.datetimes(),
    "took": st.timedeltas(timedelta(days=-3_000_000), timedelta(days=3_000_000)),
    "notes": st.lists(notes, max_size=3),
    "colors": st.lists(st.integers(0, 2), max_size=3),
    "by_name": st.dictionaries(st.text(), notes, max_size=3),
    "by_number": st.dictionaries(int64, st.text(), max_size=3),
    "by_flag": st.dictionaries(st.booleans(), st.binary()),
    "word": st.text(),
    "number": int32,
    "maybe": int32,
    "wrapped": st.fixed_dictionaries({"value": int64}),
    "free": st.dictionaries(st.sampled_from(["a", "B_c"]), st.none() | st.text() | st.floats(**reals)),
    "tags": st.lists(st.text(), max_size=3),
    "renamed": st.text(),
}
flat = st.fixed_dictionaries({}, optional=FIELDS).map(lambda fields: pb.Everything(**fields))
messages = st.fixed_dictionaries({}, optional={**FIELDS, "next": flat}).map(lambda f: pb.Everything(**f))


def written(value, declared=Any):
    return pb.Everything.FromString(BRIDGE.write(value, declared))


def model(**fields):
    return create_model("Model", **fields)


@given(messages)
def test_a_model_loses_nothing_of_a_message(message):
    assert written(BRIDGE.read(message, Everything), Everything) == message


@given(messages)
def test_a_dictionary_is_proto3_json(message):
    reference = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
    assert BRIDGE.read(message, dict) == reference
    assert written(reference) == message


@given(st.binary())
def test_any_bytes_are_read_or_refused(data):
    try:
        assert isinstance(BRIDGE.read(data, Everything), Everything)
    except PayloadError as error:
        assert error.result.status in ("bad-request", "validation-error")


def nested(depth, size):
    message = pb.Note(text="a" * size)
    for _ in range(depth):
        inner, message = message, pb.Everything()
        message.packed.Pack(inner)
    return message


async def test_an_any_that_is_corrupt_or_nested_too_deeply_is_a_bad_request():
    async def echo(request: model(packed=dict[str, Any])) -> None:
        pass

    corrupt = pb.Everything(packed={"type_url": "type.googleapis.com/lab.Note", "value": b"\x0a\x45a"})
    unknown = pb.Everything(packed={"type_url": "type.googleapis.com/lab.Other", "value": b"a" * 20_000})
    deep_below = pb.Everything()
    deep_below.packed.Pack(pb.Everything(next=nested(8, 20_000), by_name={"a": {}}, by_number={1: "a"}))
    async with serving(Echo=echo) as stub:
        for message in (corrupt, unknown, nested(300, 1), nested(9, 20_000), deep_below):
            assert (await refusal(stub.Echo(message))).code() == grpc.StatusCode.INVALID_ARGUMENT
        for message in (nested(20, 1), nested(8, 20_000)):
            assert await stub.Echo(message) == pb.Everything()


async def test_values_arrive_as_python_has_them():
    seen = []

    async def echo(request: Everything) -> Result[Everything]:
        seen.append(request)
        return Result.ok(request)

    at, took = datetime(2024, 2, 29, 1, 2, 3, 456789, UTC), timedelta(days=-2, microseconds=5)
    message = pb.Everything(big=2**63 - 1, single=0.1, blob=b"\xfb\xff", color=2, at=at, took=took, number=0)
    async with serving(Echo=echo) as stub:
        assert await stub.Echo(message) == message
    (got,) = seen
    assert (got.big, got.single, got.blob, got.color) == (2**63 - 1, 0.1, b"\xfb\xff", Color.DARK_BLUE)
    assert (got.at, got.took, got.number, got.word, got.maybe) == (at, took, 0, None, None)


def test_zero_is_a_value_and_only_an_unset_field_takes_the_default():
    @dataclass
    class Page:
        flag: bool
        big: int = 20
        maybe: int = 5

    assert BRIDGE.read(pb.Everything(), Page) == Page(False, 0, 5)
    assert BRIDGE.read(pb.Everything(maybe=0), Page) == Page(False, 0, 0)


async def test_a_broken_rule_names_its_field():
    line = create_model("Line", text=Annotated[str, Field(min_length=1)])

    async def check(request: model(notes=list[line])) -> None:
        pass

    async with serving(Echo=check) as stub:
        error = await refusal(stub.Echo(pb.Everything(notes=[{"text": "a"}, {}])))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert b"notes[1].text" in error.trailing_metadata()["grpc-status-details-bin"]


Counted = enum.IntEnum("Counted", ["UNSPECIFIED", "RED", "DARK_BLUE"])  # Its numbers begin at 1.
Numbered = enum.IntEnum("Numbered", {"A": 0, "B": 1})


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Counted, Counted.RED), (Numbered, Numbered.B), (Literal["red"], "red"), (str, "COLOR_RED"), (int, 1)],
)
def test_an_enum_is_matched_by_name_before_number(kind, value):
    declared = model(color=kind)
    assert BRIDGE.read(pb.Everything(color=1), declared).color == value
    assert written(declared(color=value), declared).color == 1


Unchanged = WrapSerializer(lambda value, handler: handler(value))
Painted = model(color=Counted, colors=list[Counted])


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[Painted, Unchanged],
        Annotated[RootModel[Painted], Unchanged],
        Painted | Note,
        model(color=Annotated[Counted, Unchanged], colors=Annotated[list[Counted], Unchanged]),
    ],
)
def test_an_enum_keeps_its_name_behind_a_wrap_serializer_or_in_a_union(kind):
    declared = model(next=kind)
    value = declared(next={"color": Counted.RED, "colors": [Counted.DARK_BLUE]})
    assert written(value, declared).next == pb.Everything(color="COLOR_RED", colors=["COLOR_DARK_BLUE"])


def test_an_enum_keeps_its_name_when_the_serializer_respells_the_field():
    class Shouting(JsonSerializer):
        def serialize(self, value, declared):
            return super().serialize(value, declared).upper()

    data = Bridge(pb.Everything.DESCRIPTOR, Shouting()).write(Painted(color=Counted.RED, colors=[]), Painted)
    assert pb.Everything.FromString(data) == pb.Everything(color="COLOR_RED")


def test_a_number_that_a_unions_enums_disagree_on_is_not_guessed():
    declared = model(next=model(color=Counted) | model(color=Numbered))
    with pytest.raises(Unfit, match="no such value"):
        written(declared(next={"color": 1}), declared)


def test_an_unknown_enum_number_is_not_taken_for_a_member():
    with pytest.raises(PayloadError):
        BRIDGE.read(pb.Everything(color=3), model(color=Counted))


def test_a_decimal_keeps_its_digits_in_a_string_field():
    declared, price = model(price=Decimal, real=Decimal), Decimal("12345678901234567.890")
    assert BRIDGE.read(pb.Everything(price=str(price)), declared).price == price
    value = declared(price=price, real=Decimal("0.5"))
    assert written(value, declared) == written(value) == pb.Everything(price=str(price), real=0.5)


def test_a_small_decimal_is_text_with_no_exponent():
    assert written({"price": Decimal("0.00000001")}).price == "0.00000001"


def test_a_struct_holds_a_model_with_integers():
    declared = model(free=model(id=int))
    value = declared(free={"id": 2**53})
    assert BRIDGE.read(written(value, declared), declared) == value


def test_the_largest_float_is_written():
    message = pb.Everything(single=3.4028234663852886e38)
    assert written(BRIDGE.read(message, Everything), Everything) == message


def test_nan_and_infinity_cross_as_text_or_where_the_type_allows_them():
    message = pb.Everything(real=math.inf, single=-math.inf)
    assert written(BRIDGE.read(message, dict)) == message
    declared = model(real=Annotated[float, Field(allow_inf_nan=True)])
    assert math.isnan(BRIDGE.read(pb.Everything(real=math.nan), declared).real)


def test_a_payload_of_an_open_type_keeps_the_names_of_its_enums():
    own = model(color=Counted)
    for declared in (Any, own | Note):
        assert written(own(color=Counted.RED), declared).color == pb.COLOR_RED


Lettered = enum.Enum("Lettered", {"RED": "r", "DARK_BLUE": "red-blue"})
Plain = enum.Enum("Plain", ["UNSPECIFIED", "RED", "DARK_BLUE"])


@dataclass
class Loose:
    color: Any
    colors: list


@pytest.mark.parametrize("kind", [Counted, Plain, Lettered])
@pytest.mark.parametrize(
    "holder",
    [
        dict,
        Loose,
        model(color=Any, colors=tuple[Any, ...]),
        model(color=object, colors=set[Any]),
        lambda **members: RootModel[dict](members),
        lambda **members: create_model("Open", __config__={"extra": "allow"})(**members),
        lambda color, colors: {"Color": color, "COLORS": colors},
        lambda color, colors: model(
            shade=Annotated[type(color), Field(alias="color")], colors=list[type(color)]
        )(color=color, colors=colors),
    ],
)
def test_an_enum_keeps_its_name_where_no_type_is_declared(kind, holder):
    value, expected = holder(color=kind.RED, colors=[kind.DARK_BLUE]), pb.Everything(color=1, colors=[2])
    assert written(value) == expected
    declared = model(next=Any)
    assert written(declared(next={"next": value}), declared).next.next == expected


class Computed(BaseModel):
    source: Any = Field(exclude=True)

    @computed_field
    def colors(self) -> Any:
        return (each for each in self.source)


@pytest.mark.parametrize("kind", [Counted, Plain, Lettered])
@pytest.mark.parametrize(
    "lazy", [iter, lambda items: (each for each in items), lambda items: map(copy, items)]
)
@pytest.mark.parametrize(
    "holder",
    [
        dict,
        lambda colors: Loose(None, colors),
        model(colors=Any),
        model(colors=Iterable),
        model(colors=Iterable[Any]),
        make_dataclass("Lazy", [("colors", Iterable[Any])]),
        lambda colors: Computed(source=list(colors)),
    ],
)
def test_an_enum_keeps_its_name_in_an_untyped_generator(kind, lazy, holder):
    def value():
        return holder(colors=lazy([kind.DARK_BLUE, kind.RED]))

    assert written(value()).colors == [pb.COLOR_DARK_BLUE, pb.COLOR_RED]
    declared = model(next=Any)
    assert written(declared(next=value()), declared).next.colors == [pb.COLOR_DARK_BLUE, pb.COLOR_RED]


def test_an_untyped_enum_is_its_value_outside_enum_fields_and_a_number_stays_a_number():
    found = written({"big": Counted.RED, "free": {"a": Counted.RED}, "colors": [2, Counted.RED, Numbered.B]})
    assert (found.big, found.free["a"], found.colors) == (2, 2, [2, 1, 1])


def test_a_dictionary_that_fills_the_message_may_hold_more():
    assert written({"notes": [{"text": "a", "count": None, "more": 1}]}).notes == [pb.Note(text="a")]


@pytest.mark.parametrize(
    ("name", "kind", "zero", "other"),
    [
        ("color", Literal["red"], None, "red"),
        ("color", Color, Color.UNSPECIFIED, Color.RED),
        ("price", UUID, None, UUID(int=1)),
        ("price", Decimal, None, Decimal(0)),
        ("price", Literal["a"], None, "a"),
        ("price", Literal["", "a"], "", "a"),
        ("price", str, "", "a"),
        ("big", int, 0, 1),
    ],
)
def test_a_zero_is_none_only_for_a_type_that_has_no_such_value(name, kind, zero, other):
    declared = model(**{name: kind | None})
    for value, expected in ((None, zero), (other, other)):
        assert getattr(BRIDGE.read(written(declared(**{name: value}), declared), declared), name) == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list[str], ["by_name", "at"]),
        (str, "byName,at"),
        (model(paths=list[str]), {"paths": ["by_name", "at"]}),
    ],
)
def test_a_field_mask_takes_the_types_form(kind, value):
    declared, message = model(mask=kind), pb.Everything(mask={"paths": ["by_name", "at"]})
    assert BRIDGE.read(message, declared) == declared(mask=value)
    assert written(declared(mask=value), declared) == message


@pytest.mark.parametrize("fields", [{"blob": UUID}, {"took": float}, {"at": int}], ids=str)
def test_a_type_that_no_value_could_fit_is_refused_beforehand(fields):
    for plan in (BRIDGE.reader, BRIDGE.writer):
        with pytest.raises(Unfit):
            plan(model(**fields))


def test_any_is_unpacked():
    message = pb.Everything()
    message.packed.Pack(pb.Note(text="a"))
    declared = model(packed=dict[str, Any])
    read = BRIDGE.read(message, declared)
    assert read.packed == {"@type": "type.googleapis.com/lab.Note", "text": "a", "count": 0}
    assert written(read, declared) == message


@pytest.mark.parametrize(
    "fields",
    [
        {"at": {"seconds": 2**60}},
        {"took": {"seconds": 1, "nanos": -1}},
        {"real": math.nan},
        {"single": math.inf},
    ],
)
def test_what_a_type_cannot_hold_is_the_callers_fault(fields):
    with pytest.raises(PayloadError):
        BRIDGE.read(pb.Everything.FromString(pb.Everything(**fields).SerializeToString()), Everything)


@pytest.mark.parametrize(
    "value",
    [
        {"word": "a", "number": 1},
        {"tags": "abc"},
        {"big": 1.5},
        {"color": "green"},
        {"next": 1},
        {"single": 1e39},
        {"real": Decimal("1e999")},
        {"free": {"ids": [2**53 + 1]}},
        {"notes": [{"txet": "a", "count": 1}]},
        pb.Note(),
    ],
    ids=str,
)
def test_what_a_message_cannot_hold_is_not_written(value):
    with pytest.raises(Unfit):
        written(value)


def test_the_bridge_follows_the_serializers_naming():
    @dataclass
    class Named:
        display_name: str

    bridge = Bridge(pb.Everything.DESCRIPTOR, JsonSerializer(naming="as_is"), lossless=True)
    data = bridge.write(Named("Ada"), Named)
    assert (pb.Everything.FromString(data).display_name, bridge.read(data, Named)) == ("Ada", Named("Ada"))
