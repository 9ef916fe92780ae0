"""XML as .NET's XmlSerializer has it."""

import enum
import json
import xml.etree.ElementTree as ET
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, create_model
from typing_extensions import TypeAliasType, TypedDict

from benzene import JsonSerializer, PayloadError, XmlFormat

T = TypeVar("T")
JSON = JsonSerializer()
XML = XmlFormat(JSON)
XSI = ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:xsd="http://www.w3.org/2001/XMLSchema"'


def write(value, declared):
    return XML.from_json(JSON.serialize(value, declared), declared)


def read(data, declared):
    return JSON.deserialize(XML.to_json(data.encode() if isinstance(data, str) else data, declared), declared)


def refusal(data, declared):
    with pytest.raises(PayloadError) as caught:
        read(data, declared)
    return caught.value.result


class Mode(enum.IntEnum):
    FAST = 0
    SAFE_FIRST = 1


class Handling(enum.IntFlag):
    FRAGILE = 1
    CHILLED = 2
    GIFT = 4


class Channel(enum.StrEnum):
    WEB = "web"


@dataclass
class Line:
    sku: str | None = None
    quantity: int = 0
    tags: list[str] | None = None


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_page: int | None = None


@dataclass
class Cat:
    kind: Literal["cat"]
    age: int


@dataclass
class Dog:
    kind: Literal["dog"]
    age: str


@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)


class Point(msgspec.Struct):
    x: int
    label: str | None = None


class Patch(TypedDict, total=False):
    name: str | None


class Odd(BaseModel):
    kind: str = Field("", alias="$type")
    entry: str = ""
    lower: int = Field(0, alias="a")
    upper: int = Field(0, alias="A")
    greeting: str | None = "hello"
    must: str | None


@dataclass
class Box(Generic[T]):
    größe: T


class Crate(msgspec.Struct, Generic[T]):
    held: T


Long = Annotated[int, Field(json_schema_extra={"format": "int64"})]


class Tags(RootModel[list[str]]):
    pass


@pytest.mark.parametrize(
    ("value", "declared", "text"),
    [
        (2, int, "<int>2</int>"),
        ("a<&\r\n", str, "<string>a&lt;&amp;&#xD;\n</string>"),
        (Decimal("12345678901234567.890"), Decimal, "<decimal>12345678901234567.890</decimal>"),
        (True, bool, "<boolean>true</boolean>"),
        (b"\xff\xfe", bytes, "<base64Binary>//4=</base64Binary>"),
        (Mode.SAFE_FIRST, Mode, "<Mode>SafeFirst</Mode>"),
        (Handling.FRAGILE | Handling.GIFT, Handling, "<Handling>Fragile Gift</Handling>"),
        (Handling(0), Handling, "<Handling />"),
        (Channel.WEB, Channel, "<Channel>web</Channel>"),
        (timedelta(days=1, hours=2, milliseconds=500), timedelta, "<TimeSpan>P1DT2H0.5S</TimeSpan>"),
        (timedelta(seconds=-10), timedelta, "<TimeSpan>-PT10S</TimeSpan>"),
        (timedelta(), timedelta, "<TimeSpan>PT0S</TimeSpan>"),
        (Line(), Line, "<Line><Quantity>0</Quantity></Line>"),
        (Line("", 1, []), Line, "<Line><Sku /><Quantity>1</Quantity><Tags /></Line>"),
        (
            [["a"]],
            list[list[str]],
            "<ArrayOfArrayOfString><ArrayOfString><string>a</string></ArrayOfString></ArrayOfArrayOfString>",
        ),
        (
            Page[int](items=[1]),
            Page[int],
            '<PageOfInt32><Items><int>1</int></Items><NextPage xsi:nil="true" /></PageOfInt32>',
        ),
        (
            {"tea": 1, 'a "b"': 2},
            dict[str, int],
            "<Dictionary><tea>1</tea><Entry Key='a \"b\"'>2</Entry></Dictionary>",
        ),
        (
            [Cat("cat", 1)],
            list[Cat | Dog],
            '<ArrayOfAnyType><anyType xsi:type="Cat"><Kind>cat</Kind><Age>1</Age></anyType></ArrayOfAnyType>',
        ),
        ([2**40], list[Long], "<ArrayOfLong><long>1099511627776</long></ArrayOfLong>"),
        (Box("a"), Box[str], "<BoxOfString><Größe>a</Größe></BoxOfString>"),
        (Box("1"), Box[str] | Cat, "<BoxOfString><Größe>1</Größe></BoxOfString>"),
        (Crate([]), Crate[list[Line]], "<CrateOfListOfLine><Held /></CrateOfListOfLine>"),
        (Dog("dog", "1"), Cat | Dog, "<Dog><Kind>dog</Kind><Age>1</Age></Dog>"),
        (Tags(["a"]), Tags, "<ArrayOfString><string>a</string></ArrayOfString>"),
    ],
)
def test_a_value_has_dotnets_form_and_is_read_back(value, declared, text):
    written = write(value, declared)
    assert written.decode().replace(XSI, "") == '<?xml version="1.0" encoding="utf-8"?>' + text
    assert read(written, declared) == value


TEXT = st.text(
    st.characters(codec="utf-8", min_codepoint=32, exclude_characters="\ufffe\uffff")
    | st.sampled_from("\t\r\n<&\"']")
)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | FLOATS | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(TEXT | st.sampled_from(["a", "Entry"]), inner, max_size=3)
    ),
    max_leaves=8,
)
LINES = st.builds(Line, st.none() | TEXT, st.integers(), st.none() | st.lists(TEXT))
PETS = st.builds(Cat, st.just("cat"), st.integers()) | st.builds(
    Dog, st.just("dog"), st.sampled_from(["1", "old"])
)
VALUES = [
    (dict[str, Any], st.dictionaries(TEXT, DATA, max_size=3)),
    (list[Any], st.lists(DATA, max_size=3)),
    (list[Line | None], st.lists(st.none() | LINES)),
    (dict[str, Line], st.dictionaries(TEXT, LINES)),
    (dict[int, list[int]], st.dictionaries(st.integers(), st.lists(st.integers()))),
    (list[Cat | Dog], st.lists(PETS)),
    (list[Annotated[Cat | Dog, Field(discriminator="kind")]], st.lists(PETS)),
    (list[int | str | bool | None], st.lists(st.integers() | TEXT | st.booleans() | st.none())),
    (list[str | list[str] | Line], st.lists(TEXT | st.lists(TEXT) | LINES)),
    (
        list[dict[str, int] | list[int]],
        st.lists(st.dictionaries(TEXT, st.integers()) | st.lists(st.integers())),
    ),
    (
        Tree,
        st.recursive(
            st.builds(Tree), lambda inner: st.builds(Tree, st.lists(inner, max_size=3)), max_leaves=8
        ),
    ),
    (
        tuple[float, bytes, UUID, Handling],
        st.tuples(FLOATS, st.binary(), st.uuids(), st.integers(0, 7).map(Handling)),
    ),
    (tuple[datetime, date, time], st.tuples(st.datetimes(timezones=st.just(UTC)), st.dates(), st.times())),
    (timedelta, st.timedeltas(timedelta(-(10**6)), timedelta(10**6))),
    (Decimal, st.decimals(-(10**20), 10**20, places=6)),
    (Point, st.builds(Point, st.integers(), st.none() | TEXT)),
    (Patch, st.fixed_dictionaries({}, optional={"name": st.none() | TEXT})),
    (
        Odd,
        st.fixed_dictionaries(
            {
                "$type": TEXT,
                "entry": TEXT,
                "a": st.integers(),
                "A": st.integers(),
                "greeting": st.none() | TEXT,
                "must": st.none() | TEXT,
            }
        ).map(Odd.model_validate),
    ),
]


@pytest.mark.parametrize(("declared", "values"), VALUES, ids=[str(each) for each, _ in VALUES])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(data=st.data())
def test_any_value_comes_back_as_it_was(declared, values, data):
    value = data.draw(values)
    written = write(value, declared)
    assert ET.fromstring(written) is not None  # Its prefixes are declared, too.
    assert repr(read(written, declared)) == repr(JSON.deserialize(JSON.serialize(value, declared), declared))


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf<Line><Sku>th\xc3\xa9</Sku><Quantity>2</Quantity></Line>",
        '<?xml version="1.0" encoding="utf-16"?><Line><Sku>thé</Sku><Quantity>2</Quantity></Line>',  # A StringWriter's
        "<Line>\r\n  <!-- one -->\r\n  <Sku>thé</Sku>\r\n  <Quantity>\r\n 2 </Quantity>\r\n</Line>\r\n",
        "<line><SKU><![CDATA[th]]>&#233;</SKU><quantity>+2</quantity><Note><a/><a/></Note><Note/></line>",
        '<s:Line xmlns:s="s" xmlns:i="i"><s:Sku>thé</s:Sku><s:Quantity>2</s:Quantity><Tags i:nil="true"/></s:Line>',
        '<Line xmlns="urn:shop" sku="thé" Quantity="2"/>',
    ],
)
def test_a_document_as_other_programs_write_it_is_read(data):
    assert read(data, Line) == Line("thé", 2)


def test_the_members_choose_an_option_that_is_not_named():
    pets = "<a><Pet><Kind>dog</Kind><Age>1</Age></Pet><Pet><Kind>cat</Kind><Age>1</Age></Pet></a>"
    assert read(pets, list[Cat | Dog]) == [Dog("dog", "1"), Cat("cat", 1)]


def test_without_a_type_a_value_is_text_and_a_repeated_name_is_a_list():
    assert read("<a><n>1</n><b>x</b><b><c/></b></a>", dict) == {"n": "1", "b": ["x", {"c": ""}]}


class Open(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(
    ("data", "declared", "value"),
    [
        ('<a xmlns="urn:a" k="1"><b c="2"/></a>', Any, {"k": "1", "b": {"c": "2"}}),
        ('<a k="1"><b>2</b></a>', dict[str, int], {"k": 1, "b": 2}),
        ('<a k="1"/>', Open, Open(k="1")),
        ('<a kind="cat" age="2"/>', Cat | Dog | str, Cat("cat", 2)),
        ('<a i:type="boolean">yes</a>', Any, "yes"),
        ('<a i:type="xsd:anyType">text</a>', Any, "text"),
        ("<a>é</a>".encode("utf-16"), str, "é"),
        pytest.param(f"<a>{'€' * 400_000}</a>", str, "€" * 400_000, id="long"),
    ],
)
def test_nothing_that_a_document_says_is_dropped(data, declared, value):
    assert read(data, declared) == value


Separator = enum.StrEnum("Separator", {"COMMA": ",", "COMMA_SPACE": ", ", "TAB": "\t"})
Grid = TypeAliasType("Grid", "list[list[Grid]] | None")


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        ([b"", None], list[bytes | None]),
        (list(Separator), list[Separator]),
        (["", " a b,c"], list[Handling | str]),
        ({"n": 1}, Cat | dict[str, Any]),
        ({}, Cat | dict[str, int]),
        (Line("a", 1), Line | dict[str, Any]),
        ([[None, []]], Grid),
        ([timedelta.min, timedelta.max], list[timedelta]),
    ],
)
def test_an_unusual_value_is_read_back_unchanged(value, declared):
    assert read(write(value, declared), declared) == value


def test_a_dictionary_is_not_written_as_the_class_beside_it_in_a_union():
    assert ET.fromstring(write({"n": 1}, Line | dict[str, int])).tag == "anyType"
    assert ET.fromstring(write(Line(), Line | dict[str, int])).tag == "Line"


def test_a_key_of_any_letter_is_written_so_that_it_parses():
    keys = dict.fromkeys(map(chr, range(0x20, 0xD800)), "")
    assert XML.to_json(write(keys, dict), dict) == msgspec.json.encode(keys)


Sparse = create_model("Sparse", **{f"member_{n}": (int | None, ...) for n in range(20)})


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    count: int = 0


@pytest.mark.parametrize(
    ("data", "declared", "status", "words"),
    [
        ("<Line><Quantity>two</Quantity></Line>", Line, "validation-error", "/quantity"),
        ("<Line><Quantity/></Line>", Line, "validation-error", "/quantity"),
        ("<Line><Sku><b/></Sku></Line>", Line, "validation-error", "/sku"),
        ("<Line><Tags>a</Tags></Line>", Line, "validation-error", "/tags"),
        ("<Closed><Count>1</Count><More/></Closed>", Closed, "validation-error", "/More"),
        ('<Closed cuont="1"/>', Closed, "validation-error", "/cuont"),
        ("<a><b>1</b><b>2</b></a>", Open, "bad-request", "twice"),
        pytest.param("<a>" * 1_000_000, Any, "bad-request", "64 levels", id="before its end"),
        pytest.param(
            ("<a>" * 2000 + "</a>" * 2000).encode("utf-16"), Any, "bad-request", "64 levels", id="wide"
        ),
        pytest.param(f"<a>{'<a/>' * 20_000}</a>", list[Sparse], "bad-request", "max_objects_per", id="nulls"),
        ("<Line><Sku>a<b/>c</Sku></Line>", Line, "bad-request", "both text and"),
        ("<Line><Sku>a</Sku>lost</Line>", Line, "bad-request", "both text and"),
        ("<Line><Sku>a</Sku><sku>b</sku></Line>", Line, "bad-request", "twice"),
        ('<Line sku="a"><Sku>b</Sku></Line>', Line, "bad-request", "twice"),
        ("<a><k>1</k><k>2</k></a>", dict[str, int], "bad-request", "twice"),
        ("<Line><Sku>", Line, "bad-request", "line 1"),
        ('{"sku": "a"}', Line, "bad-request", "not well-formed XML"),
        ("<Line><Sku>&secret;</Sku></Line>", Line, "bad-request", "undefined entity"),
        (
            '<?xml version="1.0" encoding="latin-1"?><Line><Sku>é</Sku></Line>'.encode("latin-1"),
            Line,
            "bad-request",
            "UTF-8",
        ),
        (
            '<!DOCTYPE Line [<!ENTITY a "b">]><Line><Sku>&a;</Sku></Line>',
            Line,
            "bad-request",
            "document type",
        ),
        ('<!DOCTYPE Line SYSTEM "line.dtd"><Line/>', Line, "bad-request", "document type"),
        pytest.param("<a>" * 100_000 + "</a>" * 100_000, Line, "bad-request", "64 levels", id="deep"),
        pytest.param(
            "<a>" + "<Line/>" * 100_000 + "</a>", list[Line], "bad-request", "max_objects_per_kib", id="dense"
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(data, declared, status, words):
    result = refusal(data, declared)
    assert result.status == status and words in json.dumps(result.problem)


@pytest.mark.parametrize("depth", [1, 64, 200])
def test_the_limit_on_depth_is_that_of_json(depth):
    serializer = JsonSerializer(max_depth=depth)
    xml = XmlFormat(serializer)
    value = "x"
    for _ in range(depth):
        value = {"a": value}
    written = xml.from_json(serializer.serialize(value, Any), Any)
    assert serializer.deserialize(xml.to_json(written, Any), Any) == value
    with pytest.raises(PayloadError):
        xml.to_json(b"<a>" * (depth + 2) + b"</a>" * (depth + 2), Any)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_a_document_of_any_structure_is_read_or_refused(data):
    names = st.sampled_from(["Sku", "Tags", "Kind", "Age", "Entry", "Line", "Cat", "Items", "x:y"])
    attributes = st.sampled_from(
        [
            "",
            ' i:nil="true"',
            ' i:type="Dog"',
            ' i:type="ArrayOfX"',
            ' i:type="int"',
            ' i:type="boolean"',
            ' Key="age"',
            ' sku="a"',
        ]
    )

    def element(inner):
        content = st.lists(inner, max_size=3).map("".join)
        return st.builds("<{0}{1}>{2}</{0}>".format, names, attributes, content)

    document = data.draw(
        element(st.recursive(st.sampled_from(["1", "cat", " ", "1e999", "-"]), element, max_leaves=6))
    )
    declared = data.draw(st.sampled_from([Line, Any, Page[Line], None, *(each for each, _ in VALUES)]))
    try:
        value = read(document, declared)
    except PayloadError as error:
        assert error.result.status in ("bad-request", "validation-error")
    else:
        assert JSON.serialize(read(write(value, declared), declared), declared) == JSON.serialize(
            value, declared
        )


def test_a_control_character_is_not_written():
    with pytest.raises(ValueError, match=r"U\+0000"):
        write({"a\0": 1}, dict)


def test_a_class_can_be_renamed():
    class Renaming(XmlFormat):
        def type_name(self, cls):
            return "OrderLine" if cls is Line else super().type_name(cls)

    assert ET.fromstring(Renaming(JSON).from_json(b"[{}]", list[Line])).tag == "ArrayOfOrderLine"


def test_names_on_the_wire_do_not_change_the_elements():
    serializer = JsonSerializer(naming="as_is")
    page = Page[int](items=[], next_page=2)
    written = XmlFormat(serializer).from_json(serializer.serialize(page, Page[int]), Page[int])
    assert written == write(page, Page[int])
    assert serializer.deserialize(XmlFormat(serializer).to_json(written, Page[int]), Page[int]) == page


class Pet(BaseModel):
    name: str | None = None


class Fish(Pet):
    kind: Literal["fish"] = "fish"


class Bird(Pet):
    kind: Literal["bird"] = "bird"


@pytest.mark.parametrize("item", [Pet | Fish | Bird, Annotated[Fish | Bird, Field(discriminator="kind")]])
def test_a_derived_class_is_told_by_its_xsi_type_under_the_name_of_its_base(item):
    dotnets = (
        f'<ArrayOfPet{XSI}><Pet xsi:type="Bird"><Name>a</Name></Pet><Pet xsi:type="q1:Fish"/></ArrayOfPet>'
    )
    assert read(dotnets, list[item]) == [Bird(name="a"), Fish()]
    root = ET.fromstring(write([Bird()], list[item]))
    assert (root.tag, root[0].tag, *root[0].attrib.values()) == ("ArrayOfPet", "Pet", "Bird")


def test_a_member_can_name_its_element():
    class Firm(BaseModel):
        vat: Annotated[str | None, Field(json_schema_extra={"xml": {"name": "VATNumber"}})] = None

    written = write(Firm(vat="1"), Firm)
    assert [each.tag for each in ET.fromstring(written)] == ["VATNumber"]
    assert read(written, Firm) == Firm(vat="1")
