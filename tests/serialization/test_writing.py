import functools
import json
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, IntFlag, StrEnum
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, TypedDict, TypeVar
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, PlainSerializer, WrapSerializer, computed_field, model_serializer

from benzene.serialization import JsonSerializer

T = TypeVar("T")
serializer = JsonSerializer()


def write(value, declared=Any):
    return serializer.serialize(value, declared).decode()


class Colour(IntEnum):
    RED = 1


class Mood(Enum):
    GLAD = "glad"


class User(BaseModel):
    user_name: str


class Account(User, extra="allow"):
    password: str


@dataclass
class DataUser:
    user_name: str


@dataclass
class DataAccount(DataUser):
    password: str


class StructUser(msgspec.Struct):
    user_name: str


class StructAccount(StructUser):
    password: str


class DictUser(TypedDict):
    user_name: str


class Unrelated(BaseModel):
    password: str


@dataclass
class Box(Generic[T]):
    held: T


class Page(BaseModel, Generic[T]):
    held: T


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (Decimal, Decimal("12345678901234567.89"), "12345678901234567.89"),
        (Decimal, Decimal("1.50"), "1.50"),
        (Decimal, Decimal("1E+3"), "1000"),
        (Decimal, Decimal("1E+999999"), "1E+999999"),
        (str | Decimal, Decimal("-0.10"), "-0.10"),
        (Decimal | str, "0.10", '"0.10"'),
        (Sequence[Decimal], [Decimal("1.0")], "[1.0]"),
        (dict[Decimal, Decimal], {Decimal("1.0"): Decimal("2.0")}, '{"1.0":2.0}'),
        (timedelta, timedelta(days=1, hours=2, minutes=3, seconds=4), '"1.02:03:04"'),
        (timedelta, -timedelta(seconds=1.5), '"-00:00:01.5000000"'),
        (bytes, b"\xfb\xff", '"+/8="'),
        (Colour, Colour.RED, "1"),
        (Mood, Mood.GLAD, '"glad"'),
        (datetime, datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), '"2026-01-02T03:04:05Z"'),
        (date, date(2026, 1, 2), '"2026-01-02"'),
        (UUID, UUID(int=255), '"00000000-0000-0000-0000-0000000000ff"'),
        (PurePosixPath, PurePosixPath("/a"), '"/a"'),
        (pydantic.SecretStr, pydantic.SecretStr("hush"), '"**********"'),
        (str, "NaN é Infinity", '"NaN é Infinity"'),
        (str | None, None, "null"),
        (dict[str, User], {"A_b": User(user_name="a")}, '{"A_b":{"userName":"a"}}'),
    ],
)
def test_values_as_dotnet_reads_them(kind, value, text):
    assert write(value, kind) == write(value) == text
    assert write({"A_b": [value]}, dict) == f'{{"A_b":[{text}]}}'
    for declared in (kind, Any):
        model = pydantic.create_model("Holder", the_value=(declared, ...))
        struct = msgspec.defstruct("Holder", [("the_value", declared)])
        for holder in (model, struct):
            assert write(holder(the_value=value), holder) == f'{{"theValue":{text}}}'


class Size(StrEnum):
    SMALL = "s"


class Access(IntFlag):
    READ = 1
    WRITE = 2


def test_an_enum_is_written_as_its_value():
    assert write([Access.READ, Access.READ | Access.WRITE, Access(0)], list[Access]) == "[1,3,0]"
    assert write({Size.SMALL: Colour.RED}, dict[Size, Colour]) == '{"s":1}'
    assert write({Colour.RED: "s"}, dict[Colour, Size]) == '{"1":"s"}'
    assert write([True, Colour.RED], list[Colour | bool]) == "[true,1]"
    assert write([pydantic.RootModel[Size](Size.SMALL)], list[Size]) == '["s"]'


def test_members_that_compare_unlike_their_values_are_told_apart():
    class Priority(int, Enum):
        def __new__(cls, value, label):
            member = int.__new__(cls)  # So each member equals 0.
            member._value_, member.label = value, label
            return member

        LOW = 1, "Low"
        HIGH = 2, "High"

    class Code(StrEnum):
        OK = "ok"

        def __eq__(self, other):  # So it has no hash.
            return self.lower() == other.lower()

    assert write(list(Priority), list[Priority]) == "[1,2]"
    assert write([Code.OK], list[Code]) == '["ok"]'


@pytest.mark.parametrize("declared", [Size, Colour])
@pytest.mark.parametrize("value", ["hush", 7, ["hush"], Mood.GLAD, Unrelated(password="hush")])
def test_what_is_no_member_of_the_enum_is_refused(declared, value):
    for given, kind in [(value, declared), ([value], list[declared]), (Box(value), Box[declared])]:
        with pytest.raises(TypeError, match="cannot be written as") as caught:
            write(given, kind)
        assert "hush" not in str(caught.value)


def test_names():
    names = ["sha256sum", "line_2", "from_", "OrderID", "URLPath", "_id", "content-type", "alreadyCamel"]
    declared = TypedDict("declared", dict.fromkeys(names, int))
    written = list(json.loads(write(dict.fromkeys(names, 1), declared)))
    assert written == [
        "sha256sum",
        "line2",
        "from",
        "orderID",
        "urlPath",
        "_id",
        "content-type",
        "alreadyCamel",
    ]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (User, Account(user_name="a", password="x", more="x")),
        (DataUser, DataAccount("a", "x")),
        (StructUser, StructAccount("a", "x")),
        (DictUser, {"user_name": "a", "password": "x"}),
        (User, {"userName": "a", "password": "x"}),
        (User, DataAccount("a", "x")),
        (DictUser, Account(user_name="a", password="x")),
    ],
)
def test_only_declared_fields_are_written(declared, value):
    text = '{"userName":"a"}'
    assert write(value, declared) == write(value, declared | None) == write(value, int | declared) == text
    assert write([value], list[declared]) == write((value,), Sequence[declared]) == f"[{text}]"
    assert write((item for item in [value]), list[declared]) == f"[{text}]"
    assert write(Box(value), Box[declared]) == f'{{"held":{text}}}'


@pytest.mark.parametrize("declared", [User, DataUser, StructUser, DictUser, int, list[int]])
@pytest.mark.parametrize("value", [Unrelated(password="hush"), {"password": "hush"}, "hush"])
def test_a_value_that_does_not_fit_is_refused(declared, value):
    for given, kind in [
        (value, declared),
        ([value], list[declared]),
        ({"a": value}, dict[str, declared | None]),
        (Box(value), Box[declared]),
        (value, declared | bool),
    ]:
        with pytest.raises(TypeError) as caught:
            write(given, kind)
        assert "hush" not in str(caught.value)


def test_an_unparametrized_generic_model_is_checked():
    assert write(Page(held=Account(user_name="a", password="x")), Page[User]) == '{"held":{"userName":"a"}}'
    with pytest.raises(TypeError):
        write(Page(held=Unrelated(password="x")), Page[User])


def test_none_is_no_model():
    class Optional(BaseModel):
        note: str = ""

    with pytest.raises(TypeError):
        write(None, Optional)


def test_an_object_with_no_json_form_is_refused():
    for value in (object(), {"a": serializer}):
        with pytest.raises((TypeError, ValueError), match="no JSON form"):
            write(value)


@pytest.mark.parametrize("number", [float("nan"), float("inf"), float("-inf"), Decimal("NaN")])
def test_a_non_finite_number_is_a_failure(number):
    kind = type(number)
    for value, declared in [(number, kind), ([number], Any), (Box(number), Box[kind]), ([Box(number)], Any)]:
        with pytest.raises(ValueError, match="non-finite"):
            write(value, declared)
    with pytest.raises(ValueError, match="non-finite"):
        write([number], Sequence[kind | str])


def test_the_models_own_choices_are_respected():
    class Invoice(BaseModel, extra="allow"):
        net_total: Decimal = Field(serialization_alias="Net")
        as_text: Annotated[Decimal, PlainSerializer(str)]
        in_euro: Annotated[Decimal, WrapSerializer(lambda value, write: f"€{write(value)}")]
        encoded: pydantic.Base64Bytes
        hidden: str = Field("x", exclude=True)

        @computed_field
        def gross_total(self) -> Decimal:
            return self.net_total * 2

        @model_serializer(mode="wrap")
        def sign(self, write):
            return {**write(self), "signed_by": User(user_name="a")}

    one = Decimal("1.0")
    invoice = Invoice(net_total=one, as_text=one, in_euro=one, encoded=b"aGk=", More_Data=one)
    assert write(invoice, Invoice) == (
        '{"Net":1.0,"asText":"1.0","inEuro":"€1.0","encoded":"aGk=","More_Data":1.0,"grossTotal":2.0,'
        '"signed_by":{"userName":"a"}}'
    )


def test_serialize_as_any_writes_the_subclass_in_camel_case():
    assert (
        write(DataAccount("a", "x"), pydantic.SerializeAsAny[DataUser]) == '{"userName":"a","password":"x"}'
    )


def test_the_users_class_is_left_as_it_was():
    write(User(user_name="a"), User)
    serializer.deserialize(b'{"userName": "a"}', User)
    assert User.model_validate({"user_name": "a"}).model_dump(by_alias=True) == {"user_name": "a"}


def test_convert_keeps_values_exact():
    given = {"HELD": {"a": Decimal("12345678901234567.890")}}
    assert repr(serializer.convert(given, Box[dict[str, Decimal]]).held) == repr(given["HELD"])
    assert serializer.convert(Box(b"\xff"), Page[bytes]).held == b"\xff"
    assert serializer.convert(None, list[int]) == []


def test_members_that_were_never_validated_are_read_as_their_types():
    class Loose(BaseModel):
        amount: Decimal = 0
        due_on: date = "2026-01-02"
        owner: User = {"user_name": "a", "password": "x"}

    class Unset(BaseModel):
        wait_for: timedelta = None

    text = '{"amount":0,"dueOn":"2026-01-02","owner":{"userName":"a"}}'
    assert write(Loose(), Loose) == write(Loose()) == text
    assert write(Unset(), Unset) == '{"waitFor":null}'
    assert write(Box((1, 2)), Box[list[Decimal]]) == '{"held":[1,2]}'
    for declared in (DataUser, Any):
        with pytest.raises((TypeError, ValueError), match="/userName") as caught:
            write(DataUser(["hush"]), declared)
        assert "hush" not in str(caught.value)


def test_a_secret_is_masked_on_the_wire_but_survives_conversion():
    secret = Box(pydantic.SecretStr("hush"))
    assert serializer.convert(secret, Page[pydantic.SecretStr]).held.get_secret_value() == "hush"
    assert write(secret) == '{"held":"**********"}'


def test_root_models():
    users = pydantic.RootModel[list[User]]
    plain = [User(user_name="a")]
    assert write([users(plain)], list[users]) == write([plain], list[users]) == '[[{"userName":"a"}]]'


@dataclass
class Chain:
    links: "list[Chain]"


def test_a_recursive_type_is_checked_at_every_depth():
    assert write(Chain([Chain([{"links": []}])]), Chain) == '{"links":[{"links":[{"links":[]}]}]}'
    with pytest.raises((TypeError, ValueError), match="/links"):
        write(Chain([Chain([Unrelated(password="x")])]), Chain)
    loop = Chain([])
    loop.links.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        write(loop, Chain)


class Team(BaseModel):
    team_name: str
    lead: User


@pytest.mark.parametrize("lead", [User.model_construct(), Unrelated(password="hush")])
def test_a_model_that_lacks_a_member_is_refused_at_any_depth(lead):
    team = Team.model_construct(team_name="a", lead=lead)
    roster = pydantic.RootModel[list[Team]]
    for value, declared in [
        (lead, User),
        (team, Team),
        (team, Any),
        (team, Team | int),
        ([User(user_name="a"), lead], list[User]),
        ({"a": team}, dict[str, Team]),
        ([Page(held=lead)], list[Page[User]]),
        (roster.model_construct([team]), roster),
    ]:
        with pytest.raises((TypeError, ValueError), match="userName: Field required") as caught:
            write(value, declared)
        assert "hush" not in str(caught.value)


def test_a_dataclass_that_lacks_a_member_is_refused():
    box = Box(User(user_name="a"))
    del box.held
    with pytest.raises(TypeError, match="held: Field required"):
        write([box], list[Box[User]])


def test_a_whole_model_is_written_however_it_was_made():
    class Cached(User):
        keys: pydantic.Secret[list[User]] = pydantic.Secret([User(user_name="b")])

        @functools.cached_property
        def initial(self):
            return self.user_name[0]

    user = Cached.model_construct(user_name="a")
    assert user.initial == "a"
    assert write([user], list[Cached]) == '[{"userName":"a","keys":"**********"}]'


@pytest.mark.parametrize(
    "declared", [list[int], Iterable[int], Sequence[int] | None, list[int] | str, set[int] | User, Any]
)
@pytest.mark.parametrize("make", [iter, lambda items: (each for each in items), list, lambda _: range(1, 3)])
def test_no_item_of_an_iterator_is_lost(declared, make):
    assert write(make([1, 2]), declared) == "[1,2]"
    assert write(Box(make([1, 2])), Box[declared]) == '{"held":[1,2]}'
    assert write(Page.model_construct(held=make([1, 2])), Page[declared] | int) == '{"held":[1,2]}'
    # The second member does not fit as it stands, so the whole is written twice.
    assert write((make([1, 2]), "3"), tuple[declared, int]) == "[[1,2],3]"


def test_a_validated_iterable_is_written():
    assert write(Page[Iterable[User]](held=[{"user_name": "a"}])) == '{"held":[{"userName":"a"}]}'


@pytest.mark.parametrize(
    "key", [Decimal | None, Decimal | int, Annotated[Decimal, pydantic.AfterValidator(abs)]]
)
def test_a_decimal_key_stays_quoted(key):
    assert write({Decimal("1.0"): Decimal("2.0")}, dict[key, Decimal]) == '{"1.0":2.0}'


def test_a_write_keeps_no_reference_to_its_value():
    items = (each for each in [1])
    watched = weakref.ref(items)
    write(items)
    del items
    assert watched() is None
