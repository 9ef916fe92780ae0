import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, IntFlag
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    OnErrorOmit,
    RootModel,
    Tag,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypeAliasType

from benzene.errors import PayloadError, StartupError
from benzene.serialization import JsonSerializer

T = TypeVar("T")
serializer = JsonSerializer()


def read(text, declared):
    return serializer.deserialize(text.encode() if isinstance(text, str) else text, declared)


def refusal(text, declared, using=serializer):
    with pytest.raises(PayloadError) as caught:
        using.deserialize(text.encode() if isinstance(text, str) else text, declared)
    return caught.value.result


def faults(text, declared):
    result = refusal(text, declared)
    assert result.status == "validation-error"
    return [(error.field, error.code) for error in result.errors]


class Line(BaseModel):
    unit_price: int = 0


@dataclass
class DataLine:
    unit_price: int = 0


@pydantic.dataclasses.dataclass
class CheckedLine:
    unit_price: int = 0


class DictLine(TypedDict):
    unit_price: NotRequired[int]


class StructLine(msgspec.Struct):
    unit_price: int = 0


class Page(BaseModel, Generic[T]):
    page_items: list[T]


@dataclass
class DataPage(Generic[T]):
    page_items: list[T]


class DictPage(TypedDict, Generic[T]):
    page_items: list[T]


class StructPage(msgspec.Struct, Generic[T]):
    page_items: list[T]


class Tree(BaseModel):
    node_name: str = ""
    sub_trees: list["Tree"] = []


@dataclass
class DataTree:
    node_name: str = ""
    sub_trees: list["DataTree"] = field(default_factory=list)


class DictTree(TypedDict, total=False):
    node_name: str
    sub_trees: list["DictTree"]


class StructTree(msgspec.Struct):
    node_name: str = ""
    sub_trees: list["StructTree"] = []


LINES = [Line, DataLine, CheckedLine, DictLine, StructLine]
SPELLINGS = [
    "unitPrice",
    "UnitPrice",
    "unit_price",
    "UNIT_PRICE",
    "unit-price",
    "unitprice",
    "unit\\u0050rice",
]


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("key", SPELLINGS)
def test_a_name_matches_in_any_spelling_at_any_depth(line, key):
    text, expected = f'{{"{key}": 9}}', line(unit_price=9)
    assert read(text, line) == expected
    assert read(f'{{"A_b": [null, {text}]}}', dict[str, list[line | None]]) == {"A_b": [None, expected]}
    assert read(f"[1, {text}]", tuple[int, line]) == (1, expected)
    assert read(f'{{"a": [{text}]}}', Mapping[str, Sequence[line]]) == {"a": [expected]}
    assert read(f"[{text}]", deque[line]) == deque([expected])
    assert list(read(f"[{text}]", Iterable[line])) == [expected]
    assert read(text, int | line) == expected
    assert read(f"[{text}]", list[int] | list[line]) == [expected]


@pytest.mark.parametrize("page", [DataPage, DictPage, StructPage])
@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize(
    "text", ['{"pageItems":[{"unitPrice":9}]}', '{"PAGEITEMS":[{"Unit_Price":9,"x":1}]}']
)
def test_generic_types_hold_every_kind(page, line, text):
    assert read(text, page[line]) == page(page_items=[line(unit_price=9)])


def test_generic_model():
    assert read('{"PAGEITEMS":[{"Unit_Price":9}]}', Page[Line]).page_items == [Line(unit_price=9)]


@pytest.mark.parametrize("tree", [Tree, DataTree, DictTree, StructTree])
def test_recursive_types(tree):
    found = read('{"SubTrees": [{"sub_trees": [{"NODE-NAME": "leaf"}]}]}', tree)
    assert found == tree(sub_trees=[tree(sub_trees=[tree(node_name="leaf")])])
    assert refusal('{"subTrees":[' * 33 + "]}" * 33, tree).status == "bad-request"


Nested = TypeAliasType("Nested", "Line | list[Nested]")


def test_recursive_alias():
    assert read('[[{"UNIT_PRICE": 9}]]', Nested) == [[Line(unit_price=9)]]


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("other", ["UnitPrice", "unit_price", "UNITPRICE"])
def test_two_spellings_in_one_object_are_refused(line, other):
    for text in (f'{{"unitPrice": 1, "{other}": 2}}', f'{{"{other}": 1, "unitPrice": 1}}'):
        assert refusal(text, line).status == "bad-request"
    assert len(read(f'[{{"unitPrice": 1}}, {{"{other}": 2}}]', list[line])) == 2


def test_names_that_differ_only_in_case_are_told_apart_or_refused():
    class User(BaseModel):
        user_name: str = ""
        username: str = ""

    assert read('{"UserName": "a", "username": "b", "x": 1}', User) == User(user_name="a", username="b")
    assert refusal('{"USERNAME": "a"}', User).status == "bad-request"


def test_a_leading_underscore_is_part_of_a_name():
    class Document(BaseModel):
        id: str

    assert read('{"id": "a", "_id": "b"}', Document).id == "a"


def test_unknown_members_follow_the_models_own_setting():
    class Closed(Line, extra="forbid"):
        pass

    class Open(Line, extra="allow"):
        pass

    class ClosedStruct(StructLine, forbid_unknown_fields=True):
        pass

    text = '{"UNIT_PRICE": 9, "Other_Key": 1.5, "benzene-headers": {}}'
    assert read(text, Line) == Line(unit_price=9)
    assert faults(text, Closed) == faults(text, ClosedStruct) == [("/Other_Key", "extra_forbidden")]
    assert read(text, Open).model_dump() == {"unit_price": 9, "Other_Key": 1.5}
    assert read('{"benzene-headers": {"a": "b"}}', Closed) == Closed()
    renamed = JsonSerializer(headers_member="_benzeneHeaders")
    assert renamed.deserialize(b'{"_benzeneHeaders": {"a": "b"}}', ClosedStruct) == ClosedStruct()
    assert renamed.deserialize(b'{"_benzeneHeaders": {"a": "b"}}', Open).model_extra == {}
    assert read('[{"unitPrice": 1, "x": 1}, 5]', list[OnErrorOmit[Line]]) == [Line(unit_price=1)]


def test_own_aliases():
    class Aliased(BaseModel):
        one: int = Field(0, alias="first_one")
        two: int = Field(0, validation_alias=AliasChoices("b", "second"))
        three: Decimal = Field(0, validation_alias=AliasPath("deep", "down"))
        four: int = Field(0, serialization_alias="fourth")

    class Renamed(msgspec.Struct, rename="kebab"):
        unit_price: int

    found = read('{"FirstOne": 1, "SECOND": 2, "Deep": {"Down": 3.10}, "fourth": 4, "one": 7}', Aliased)
    assert (found.one, found.two, str(found.three), found.four) == (1, 2, "3.10", 4)
    assert faults('{"FIRSTONE": "x"}', Aliased) == [("/first_one", "int_parsing")]
    assert read('{"unit-price": 1}', Renamed) == read('{"UnitPrice": 1}', Renamed) == Renamed(1)


def test_own_validators_see_the_models_own_names():
    class Checked(BaseModel):
        unit_price: int
        total_price: int

        @model_validator(mode="before")
        @classmethod
        def fill(cls, data):
            return {"total_price": data["unit_price"] * 2, **data}

        @field_validator("unit_price")
        @classmethod
        def positive(cls, value):
            if value < 0:
                raise ValueError("A price cannot be negative")
            return value

    for key in SPELLINGS:
        assert read(f'{{"{key}": 2}}', Checked).total_price == 4
    assert refusal('{"unitPrice": -1}', Checked).detail == "A price cannot be negative"


def test_a_model_with_its_own_init():
    class Built(BaseModel):
        first_line: Line
        wait_for: timedelta = timedelta()
        count_up: Annotated[int, pydantic.AfterValidator(lambda n: n + 1)] = 0
        _seen: list

        def __init__(self, **data):
            super().__init__(**data)
            self._seen = sorted(data)

    found = read('{"firstLine": {"UnitPrice": 9}, "waitFor": "1.00:00:00", "countUp": 1}', Built)
    assert (found.first_line.unit_price, found.wait_for.days, found.count_up) == (9, 1, 2)
    assert found._seen == ["count_up", "first_line", "wait_for"]
    assert faults("{}", Built) == [("/firstLine", "missing")]


class Card(BaseModel):
    pay_kind: Literal["card"]
    card: Line
    amount: Decimal = Decimal()


class Cash(BaseModel):
    pay_kind: Literal["cash"]
    amount: str | float = 0


Tagged = Annotated[Card | Cash, Field(discriminator="pay_kind")]
ByFunction = Annotated[
    Annotated[Card, Tag("card")] | Annotated[Cash, Tag("cash")], Discriminator(lambda v: v.get("pay_kind"))
]


@pytest.mark.parametrize("union", [Card | Cash, Tagged, ByFunction])
@pytest.mark.parametrize("tag", ["payKind", "PayKind", "PAY_KIND"])
def test_unions_of_models(union, tag):
    card = read(f'{{"{tag}": "card", "CARD": {{"UNITPRICE": 1}}, "amount": 1.10}}', union)
    assert (card.card.unit_price, str(card.amount)) == (1, "1.10")
    assert read(f'{{"{tag}": "cash", "amount": 1.10}}', union).amount == 1.1
    assert ("/card/unitPrice", "int_parsing") in faults(
        f'{{"{tag}":"card","card":{{"UnitPrice":"x"}}}}', union
    )


def test_a_union_is_read_in_its_own_order_whatever_was_read_before():
    one, other = (pydantic.create_model("Twin", amount=(int, 0)) for _ in range(2))
    for first, second in [(one, other), (other, one)]:
        assert type(read("[{}]", list[first | second])[0]) is first
        assert type(read("{}", first | second)) is first
        assert type(serializer.bind(b"", first | second, {"amount": "1"}, {})) is first


def test_a_dict_in_a_union_keeps_its_keys():
    assert read('{"CARD": 1}', Card | dict[str, int]) == {"CARD": 1}


def test_tagged_structs():
    class Cat(msgspec.Struct, tag="cat"):
        pet_name: str

    class Dog(msgspec.Struct, tag="dog"):
        pet_name: str

    assert read('{"Type": "dog", "PetName": "a"}', Cat | Dog) == Dog("a")
    assert serializer.serialize(Dog("a"), Cat | Dog) == b'{"type":"dog","petName":"a"}'


def test_struct_rules():
    class Ruled(msgspec.Struct):
        the_count: Annotated[int, msgspec.Meta(ge=1)] = 1
        note: str | msgspec.UnsetType = msgspec.UNSET

        def __post_init__(self):
            if self.the_count == 13:
                raise ValueError("Unlucky")

    assert read("{}", Ruled) == Ruled()
    assert serializer.serialize(Ruled(), Ruled) == b'{"theCount":1}'
    assert faults('{"theCount": 0}', Ruled) == [("/theCount", "greater_than_equal")]
    assert refusal('{"theCount": 13}', Ruled).detail == "Unlucky"


def test_a_struct_may_carry_pydantics_rules():
    class Ruled(msgspec.Struct):
        the_count: Annotated[int, Field(ge=1)]

    assert faults('{"theCount": 0}', Ruled) == [("/theCount", "greater_than_equal")]


class Colour(IntEnum):
    NONE = 0
    DARK_RED = 1


class Size(Enum):
    SMALL = 1


class Access(IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x_at: Decimal


GUID = UUID("6f9619ff-8b86-d011-b42d-00c04fc964ff")
VALUES = [
    (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
    (Decimal, "1.50", Decimal("1.50")),
    (Decimal, '"1.50"', Decimal("1.50")),
    (Decimal, "79228162514264337593543950335", Decimal("79228162514264337593543950335")),
    (Decimal | None, "0.10", Decimal("0.10")),
    (list[Decimal], "[1.10, 2]", [Decimal("1.10"), Decimal(2)]),
    (dict[str, Decimal], '{"A_b": 1.10}', {"A_b": Decimal("1.10")}),
    (int, "123456789012345678901234567890", 123456789012345678901234567890),
    (datetime, '"2026-01-02T23:59:59.9999999Z"', datetime(2026, 1, 2, 23, 59, 59, 999999, UTC)),
    (timedelta, '"1.02:03:04"', timedelta(days=1, hours=2, minutes=3, seconds=4)),
    (timedelta, '"-00:00:01.5000009"', -timedelta(seconds=1.5)),
    (timedelta, '"00:00:00"', timedelta()),
    (timedelta, '"PT1H"', timedelta(hours=1)),
    (UUID, f'"{str(GUID).upper()}"', GUID),
    (bytes, '"+/8="', b"\xfb\xff"),
    (bytes, '"-_8"', b"\xfb\xff"),
    (str | bytes, '"test"', "test"),
    (int | str | bytes | None, '"test"', "test"),
    (UUID | bytes, f'"{GUID}"', GUID),
    (UUID | bytes, '"+/8="', b"\xfb\xff"),
    (set[bytes | str], '["+/8=", "a b"]', {b"\xfb\xff", "a b"}),
    (Colour, "1", Colour.DARK_RED),
    (Colour, '"DarkRed"', Colour.DARK_RED),
    (Colour, '"None"', Colour.NONE),
    (Size, '"small"', Size.SMALL),
    (Access, '"Read, Write"', Access.READ | Access.WRITE),
    (Access, "3", Access.READ | Access.WRITE),
    (dict[Colour, int], '{"DarkRed": 1, "0": 2}', {Colour.DARK_RED: 1, Colour.NONE: 2}),
    (dict[str, Any], '{"A_b": {"C_d": 1.5, "e": "NaN"}}', {"A_b": {"C_d": 1.5, "e": "NaN"}}),
    (str | Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
    (str | Decimal, '"1.5"', "1.5"),
    (int | Decimal, "2", 2),
    (Point, "[1.10]", Point(Decimal("1.10"))),
]


def holders(kind):
    yield pydantic.create_model("Holder", the_value=(kind, ...))
    yield pydantic.create_model("Holder", the_value=(kind, ...), __config__=ConfigDict(strict=True))
    yield msgspec.defstruct("Holder", [("the_value", kind)])


@pytest.mark.parametrize(("kind", "text", "expected"), VALUES)
@pytest.mark.parametrize("key", ["theValue", "THE_VALUE"])
def test_dotnet_values(kind, text, expected, key):
    for found in [read(text, kind), *(read(f'{{"{key}": {text}}}', h).the_value for h in holders(kind))]:
        assert found == expected
        assert isinstance(found, datetime) or repr(found) == repr(expected)


def test_types_with_their_own_encoding_are_decoded_once():
    assert read('"aGk="', Base64Bytes) == b"hi"
    assert read('[{"UNIT_PRICE": 1}]', RootModel[list[Line]]).root == [Line(unit_price=1)]


@pytest.mark.parametrize("body", [b"", b" \r\n", b"\xef\xbb\xbf"])
def test_an_empty_body_is_an_empty_request(body):
    assert [read(body, t) for t in (Line, StructLine, list[int], dict, Line | None, None)] == [
        Line(),
        StructLine(),
        [],
        {},
        None,
        None,
    ]
    assert faults(body, Card) == [("/payKind", "missing"), ("/card", "missing")]


def test_a_byte_order_mark_is_skipped():
    assert read(b'\xef\xbb\xbf{"unitPrice": 9}\r\n', Line).unit_price == 9


class Reading(BaseModel):
    unit_price: float = 0


@pytest.mark.parametrize("declared", [*LINES, Reading, Card, dict, Any, dict[str, float]])
@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b'{"unitPrice": 1} x',
        b'{"unitPrice": NaN}',
        b'{"other": -Infinity}',
        b'{"other": "\xff"}',
        '{"unitPrice": 1}'.encode("utf-16"),
        b'{"other": ' + b"[" * 64 + b"]" * 64 + b"}",
        b"[" * 1_000_000,
    ],
    ids=range(8),
)
def test_unreadable_json_is_a_bad_request(declared, body):
    assert refusal(body, declared).status == "bad-request"


def test_a_float_is_finite_however_it_is_written():
    assert faults('{"unitPrice": "NaN"}', Reading) == faults('{"unitPrice": 1e999}', Reading)


@pytest.mark.parametrize(("kind", "text"), [(Decimal | None, '"NaN"'), (list[Decimal], '["-inf"]')])
def test_a_decimal_is_finite(kind, text):
    for holder in holders(kind):
        assert [code for _, code in faults(f'{{"theValue": {text}}}', holder)] == ["finite_number"]


def test_brackets_in_strings_are_no_nesting():
    value = {"a": "[" * 100 + '\\"' + "{" * 100, "b": json.loads("[" * 63 + "]" * 63)}
    assert read(json.dumps(value), Any) == value
    assert refusal('{"pageItems":[{}]}', Page[Line], JsonSerializer(max_depth=2)).status == "bad-request"


def test_errors_point_at_wire_names():
    text = '{"a/b~": {"PAGE_ITEMS": [{}, {"UnitPrice": "x"}]}}'
    assert faults(text, dict[str, Page[Line] | None]) == [("/a~1b~0/pageItems/1/unitPrice", "int_parsing")]
    assert faults('{"x": 1}', dict[int, int]) == [("/x", "int_parsing")]
    assert faults("[]", Line) == [("", "model_type")]


def test_errors_are_capped():
    assert len(refusal(json.dumps(["x"] * 500), list[int]).errors) == 50
    assert len(refusal(json.dumps(["x"] * 500), list[int], JsonSerializer(max_errors=3)).errors) == 3
    assert faults(json.dumps(["x"] * 500_000), list[int]) == [("/0", "int_parsing")]


@pytest.mark.parametrize(
    "kind",
    [
        int,
        UUID,
        bytes,
        Decimal,
        timedelta,
        datetime,
        Colour,
        Tagged,
        pydantic.ByteSize,
        Base64Bytes,
        Annotated[str, pydantic.AfterValidator(int)],
    ],
)
@pytest.mark.parametrize("text", ['"x§§§"', '{"payKind": "§§§"}'])
def test_errors_never_repeat_the_input(kind, text):
    with pytest.raises(PayloadError) as caught:
        read(text, kind)
    assert "§" not in repr(caught.value.result.problem)
    assert caught.value.__context__ is None


@dataclass
class Parsed:
    number: str

    def __post_init__(self):
        int(self.number)


class ParsedModel(BaseModel):
    numbers: list[str]

    @model_validator(mode="after")
    def parse(self):
        int(self.numbers[0])
        return self


@pytest.mark.parametrize(
    ("kind", "text"), [(Parsed, '{"number": "SECRET"}'), (ParsedModel, '{"numbers": ["SECRET"]}')]
)
def test_an_objects_validator_does_not_repeat_its_members(kind, text):
    with pytest.raises(PayloadError) as caught:
        read(text, kind)
    assert [error.message for error in caught.value.result.errors] == [
        "invalid literal for int() with base 10: '...'"
    ]


def message_for(value, kind, check):
    return refusal(json.dumps(value), Annotated[kind, pydantic.AfterValidator(check)]).detail


def refuse(quoted):
    raise ValueError(f"Bad {quoted}")


def refuse_with_a_code(quoted):
    raise PydanticCustomError("mine", "Bad {quoted}", {"quoted": quoted})


@pytest.mark.parametrize(
    ("value", "kind", "check"),
    [
        (4111111111111111, int, refuse),
        (4111.25, float, refuse),
        ("  secret ", str, lambda text: refuse(text.strip())),
        ("Secret@Example.com", str, lambda text: refuse(text.lower())),
        ("secret", str, lambda text: refuse(text.upper())),
        ("user:secret", str, lambda text: int(text.partition(":")[2])),
        ("secret" * 60, str, int),
        ("a secret " * 200, str, refuse),
        ("é-secret", str, lambda text: refuse(json.dumps(text))),
        ("it's secret", str, lambda text: refuse([text + '"'])),
        ([*["x"] * 1500, "secret"], list[str], lambda texts: refuse(texts[-1])),
        ('{"a": "secret"}', pydantic.Json[dict[str, str]], refuse),
        ("secret", str, refuse_with_a_code),
    ],
)
def test_a_validator_does_not_repeat_a_form_or_a_piece_of_its_input(value, kind, check):
    message = message_for(value, kind, check).lower()
    assert message
    assert "secret" not in message
    assert "4111" not in message


def test_a_validator_does_not_repeat_another_field():
    class Passwords(BaseModel):
        first: str
        second: Annotated[str, pydantic.AfterValidator(lambda _, info: refuse(info.data["first"]))]

    assert refusal('{"first": "hunter22", "second": "x"}', Passwords).detail == "Bad ..."


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (10000, "must be at most 1000"),
        ("OPEN", "must be open or closed"),
        ({"endDate": "it must be late"}, "'endDate' must be after today"),
    ],
)
def test_a_validators_own_words_are_kept(value, text):
    assert message_for(value, Any, lambda _: refuse(text)) == f"Bad {text}"


class Connection:
    pass


def test_verify_names_what_cannot_be_carried():
    class Holding(BaseModel, arbitrary_types_allowed=True):
        connection: Connection

    @dataclass
    class Clash:
        unit_price: int
        unitPrice: int

    @dataclass
    class Dangling:
        other: "Nowhere"  # noqa: F821

    cases = {Connection: "Connection", list[Holding]: "Connection", Clash: "'unitPrice'", Dangling: "Nowhere"}
    for declared, named in cases.items():
        with pytest.raises(StartupError, match=named):
            serializer.verify(declared)
