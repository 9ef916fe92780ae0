"""State reads back equal or is not saved, and a changed model loses nothing."""

import math
import random
from collections import deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntFlag
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
)

from benzene_hosting.sagas import SagaStateError, add_sql_sagas
from benzene_hosting.testing import TestHost
from tests.sagas.support import App, Tally, complete, load, sagas_of, start

T = TypeVar("T")
#: The second 01:30 of that night.
REPEATED = datetime(2031, 10, 26, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London"))


class Colour(Enum):
    RED = "red"


class Access(IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Line:
    sku: str


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: SecretStr = Field(alias="cardNumber")


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"


def pydantic_model(**hints):
    return create_model("State", **{name: (hint, ...) for name, hint in hints.items()})


MAKERS = {
    "pydantic": pydantic_model,
    "dataclass": lambda **hints: make_dataclass("State", hints.items()),
    "msgspec": lambda **hints: msgspec.defstruct("State", list(hints.items()), rename="upper"),
}
VALUES = [
    (str, "a\0é😀"),
    (int, 2**80),
    (float, -math.inf),
    (Decimal, Decimal("1.10")),
    (bytes, b"\xff\0"),
    (datetime, REPEATED),
    (datetime, datetime(2031, 1, 1, 0, 0, 0, 1)),
    (date, date.max),
    (time, time(1, 2, tzinfo=UTC)),
    (timedelta, timedelta(days=-999_999, microseconds=1)),
    (UUID, UUID(int=1)),
    (Colour, Colour.RED),
    (Access, Access.READ | Access.WRITE),
    (SecretStr, SecretStr("hush")),
    (SecretBytes, SecretBytes(b"\xff")),
    (set[int], {1, 2}),
    (frozenset[Line], frozenset({Line("a")})),
    (Point, Point(1, 2)),
    (dict[tuple[int, date], str], {(1, date.min): "a"}),
    (dict[str, Any], {"$decimal": "1", "": [Decimal(1), (1,), {b"a"}, REPEATED, None]}),
    (list[Card], [Card(cardNumber="4242")]),
    (AnyUrl, AnyUrl("https://example.com/a")),
    (IPv4Address, IPv4Address("127.0.0.1")),
    (PurePosixPath, PurePosixPath("/a")),
    (RootModel[list[int]], RootModel[list[int]]([1])),
]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
async def test_values_read_back_as_they_were(url, make):
    model = make(**{f"f{index}": hint for index, (hint, _) in enumerate(VALUES)})
    state = model(**{f"f{index}": value for index, (_, value) in enumerate(VALUES)})
    async with App(url).host(model) as host:
        await start(host, state=state)
        back = await load(host, model=model)
    assert back == state
    assert (str(back.f3), back.f5.tzinfo, back.f5.fold) == ("1.10", REPEATED.tzinfo, 1)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
async def test_a_time_of_day_keeps_its_zone(sqlite, make):
    model = make(opens=time)
    async with App(sqlite).host(model) as host:
        await start(host, state=model(opens=REPEATED.timetz()))
        opens = (await load(host, model=model)).opens
    # It equals the same time with no zone, so `==` would not tell.
    assert (opens.hour, opens.minute, opens.tzinfo, opens.fold) == (1, 30, REPEATED.tzinfo, 1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("damaged", ['{"count":', '{"count":{"$nothing":1}}', '{"count":{"$decimal":"x"}}'])
async def test_damaged_state_is_refused_by_name_with_or_without_an_upgrade(sqlite, version, damaged):
    async with (app := App(sqlite)).host(version=2, upgrades={1: dict}) as host:
        await start(host)
        await app.sql("update benzene_sagas set state = :s, version = :v", {"s": damaged, "v": version})
        with pytest.raises(SagaStateError, match=f"Tally 'a', stored at version {version}, cannot be read"):
            await load(host)


class Awkward(BaseModel, Generic[T]):
    model_config = ConfigDict(strict=True, extra="allow", alias_generator=str.upper, validate_by_name=True)

    hidden: T = Field(exclude=True)
    masked: Annotated[str, PlainSerializer(lambda _: "***")]
    colour: Colour
    either: list[str | datetime | Decimal | bytes | int | float]
    payment: Annotated[Card | Cash, Field(discriminator="kind")]
    queue: deque[int]
    _untouched: int = PrivateAttr(0)

    @computed_field
    @cached_property
    def twice(self) -> int:
        return 2


class Left(msgspec.Struct, tag=True, array_like=True):
    number: int


class Right(Left): ...


class Tagged(msgspec.Struct, omit_defaults=True):
    sides: list[Left | Right]
    unset: int | msgspec.UnsetType = msgspec.UNSET


@dataclass
class Box(Generic[T]):
    item: T


async def test_the_wires_view_of_a_model_does_not_matter(sqlite):
    either = ["2031-01-01T00:00:00", datetime(2031, 1, 1), "1", Decimal(1), b"1", 1, 1.0]
    awkward = Awkward[int](
        hidden=1, masked="a", colour=Colour.RED, either=either, payment=Cash(), queue=deque([1]), more=2
    )
    assert awkward.twice
    for model, state in (
        (Awkward[int], awkward),
        (Tagged, Tagged([Right(1), Left(2)])),
        (Box[Line], Box(Line("a"))),
    ):
        async with App(sqlite).host(model) as host:
            async with sagas_of(host, model) as sagas:
                assert await sagas.start(str(model), state)
            assert await load(host, str(model), model) == state


async def test_any_nesting_of_plain_values_reads_back(sqlite):
    choose = random.Random(1).choice
    leaves = [None, True, 0, -0.0, math.inf, "", "$set", "\ud800", b"", Decimal("1E+3"), REPEATED, date.min]

    def value(depth):
        kind = choose([None, list, tuple, set, dict]) if depth else None
        some = range(choose(range(4)))
        if kind is dict:
            return {choose([*leaves, (1, "a")]): value(depth - 1) for _ in some}
        return kind(value(0 if kind is set else depth - 1) for _ in some) if kind else choose(leaves)

    model = pydantic_model(values=Any)
    state = model(values=[value(4) for _ in range(300)])
    async with App(sqlite).host(model) as host:
        await start(host, state=state)
        assert await load(host, model=model) == state


@dataclass
class Waiting: ...


@dataclass
class Paid: ...


@dataclass(frozen=True)
class GiftLine(Line):
    note: str = ""


class Careful(BaseModel):
    step: Waiting | Paid = Waiting()
    line: Line = Line("a")
    anything: Any = None
    positive: Annotated[int, Field(gt=0)] = 1
    doubled: Annotated[int, AfterValidator(lambda number: number * 2)] = 0
    _private: int = PrivateAttr(0)


def circle():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("step", Paid(), "Careful.step would not read back"),
        ("line", GiftLine("a", "hush"), "Careful.line would not read back"),
        ("anything", {"a": [Colour.RED]}, r"Careful.anything.a\[0\] would not read back"),
        ("anything", SecretStr("hush"), "Careful.anything would not read back"),
        ("anything", object(), "Careful.anything would not read back"),
        ("anything", circle(), "RecursionError"),
        ("positive", "hush", "positive: Input should be a valid integer"),
        ("positive", 0, "positive: Input should be greater than 0"),
        ("doubled", 1, "Careful.doubled would not read back"),
        ("_private", 1, "Careful._private would not read back"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_change_that_would_not_read_back_fails_its_save(sqlite, name, value, expected):
    async with App(sqlite).host(Careful) as host:
        await start(host, state=Careful())
        with pytest.raises(SagaStateError, match=expected) as caught:
            async with sagas_of(host, Careful) as sagas:
                setattr(await sagas.load("a"), name, value)
        assert "hush" not in str(caught.value)
        assert await load(host, model=Careful) == Careful()


async def test_a_change_is_noticed_whatever_the_class_calls_equal(sqlite):
    @dataclass(eq=False)
    class Loose:
        amount: Decimal = field(compare=False)
        ratio: float = math.nan

    async with App(sqlite).host(Loose) as host:
        await start(host, state=Loose(Decimal("1.0")))
        async with sagas_of(host, Loose) as sagas:
            (await sagas.load("a")).amount = Decimal("1.00")
        assert str((await load(host, model=Loose)).amount) == "1.00"
        with pytest.raises(SagaStateError, match=r"Loose\.ammount"):
            async with sagas_of(host, Loose) as sagas:
                (await sagas.load("a")).ammount = 2


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        (lambda make: {"lines": list[make(sku=str, size=int)]}, r"would drop State\.total"),
        (lambda make: {"total": int, "lines": list[make(sku=str)]}, r"would drop State\.lines\[0\]\.size"),
        (lambda make: {"total": date, "lines": list[make(sku=str, size=int)]}, "total"),
        (lambda make: {"total": int, "lines": list[make(sku=str, size=int)], "more": int}, "more"),
    ],
)
async def test_a_changed_model_gets_an_error(sqlite, make, hints, expected):
    app, line = App(sqlite), make(sku=str, size=int)
    old, new = make(total=int, lines=list[line]), make(**hints(make))
    async with app.host(old) as host:
        await start(host, state=old(total=1, lines=[line(sku="a", size=2)]))
    async with app.host(new) as host:
        with pytest.raises(SagaStateError, match=f"(?i){expected}.*higher version"):
            await load(host, model=new)


@pytest.mark.parametrize(
    ("before", "value", "after", "expected"),
    [(Decimal, Decimal("0.1234567890123456789"), float, "digits"), (list[int], [1, 1], set[int], "items")],
)
async def test_a_narrower_type_gets_an_error(sqlite, before, value, after, expected):
    app, old, new = App(sqlite), pydantic_model(total=before), pydantic_model(total=after)
    async with app.host(old) as host:
        await start(host, state=old(total=value))
    async with app.host(new) as host:
        with pytest.raises(SagaStateError, match=f"would drop {expected} of State.total"):
            await load(host, model=new)


@dataclass
class Score:
    points: Decimal
    notes: list[str]
    level: int = 1


def rename(state):
    state["points"] = state.pop("count")
    return state


UPGRADED = {"name": "Tally", "version": 3, "upgrades": {1: rename, 2: lambda state: state | {"level": 5}}}


async def test_old_and_new_releases_overlap(url):
    app = App(url)
    async with app.host() as old, app.host(Score, **UPGRADED) as new:
        await start(old, state=Tally(2))
        assert await load(new, model=Score) == Score(Decimal(2), [], 5)
        assert await load(old) == Tally(2)  # To read it has changed nothing.
        async with sagas_of(new, Score) as sagas:
            (await sagas.load("a")).points += 1
        assert not await start(old)
        for call in (load, complete):
            with pytest.raises(SagaStateError, match="A newer one must handle it"):
                await call(old)
        assert await load(new, model=Score) == Score(Decimal(3), [], 5)


@pytest.mark.parametrize(
    ("upgrades", "expected"),
    [
        ({}, "no upgrade from that version"),
        ({1: lambda state: state["absent"]}, "upgrade from 1 raised"),
        ({1: lambda state: None}, "must return the state"),
        ({1: lambda state: state | {"points": 1}}, r"would drop Tally\.count"),
    ],
)
async def test_an_upgrade_that_is_missing_or_wrong_gets_an_error(sqlite, upgrades, expected):
    app = App(sqlite)
    async with app.host() as old, app.host(Score, name="Tally", version=2, upgrades=upgrades) as new:
        await start(old)
        with pytest.raises(SagaStateError, match=expected):
            await load(new, model=Score)


async def test_a_renamed_class_is_warned_of_while_its_sagas_run(url, capsys):
    app = App(url)
    async with app.host() as old:
        await start(old)
        async with app.host(Score, **UPGRADED):
            assert "nothing registers" not in capsys.readouterr().err
        async with app.host(Score):
            assert "nothing registers" in capsys.readouterr().err
        await complete(old)
        async with app.host(Score):
            assert "nothing registers" not in capsys.readouterr().err


async def test_a_key_that_is_running_under_a_former_name_is_an_error_and_not_absent(app):
    async with app.host() as old:
        for key in ("a", "done"):
            await start(old, key)
        await complete(old, "done")
        async with app.host(Score) as new:
            for call in (load(new, model=Score), complete(new, model=Score), start(new, "a", Score(1, []))):
                with pytest.raises(SagaStateError, match="name='Tally'"):
                    await call
            with pytest.raises(SagaStateError, match="was completed as Tally"):
                await start(new, "done", Score(1, []))
            assert (await load(new, "done", Score), await start(new, "b", Score(1, []))) == (None, True)
        assert await load(old) == Tally()
    rows = await app.sql("select kind, key from benzene_sagas order by 1, 2")
    assert rows == [("Score", "b"), ("Tally", "a"), ("Tally", "done")]


async def test_a_kind_that_another_release_begins_to_store_is_noticed(url):
    app = App(url)
    async with TestHost(app.builder(Score)) as new, TestHost(app.builder()) as old:
        await start(old)
        with pytest.raises(SagaStateError, match="running as Tally"):
            await load(new, model=Score)


async def test_two_kinds_share_a_key_in_a_process_that_does_no_upkeep(url):
    app = App(url)
    async with TestHost(app.builder()) as host:
        await start(host)
    both = app.builder().with_services(lambda services: add_sql_sagas(services, Score))
    async with TestHost(both, config={"benzene:sagas:enabled": False}) as host:
        assert await start(host, "a", Score(1, []))


async def test_a_row_of_format_1_opens_and_a_later_format_is_left_alone(url):
    app, model = App(url), pydantic_model(total=Decimal, at=datetime, tags=set[bytes])
    stored = (
        '{"total":{"$decimal":"1.10"},"at":{"$datetime":["2031-10-26T01:30:00+00:00","Europe/London",1]},'
        '"tags":{"$set":[{"$bytes":"/w=="}]}}'
    )
    async with app.host(model) as host:
        await app.sql(
            "insert into benzene_sagas values "
            "('State', 'ca978112ca1bbdcafac231b39a23dc4d', 'a', 1, 1, 7, :state, 0, null)",
            {"state": stored},
        )
        assert await load(host, model=model) == model(total=Decimal("1.10"), at=REPEATED, tags={b"\xff"})
        await app.sql("update benzene_sagas set format = 2")
        with pytest.raises(SagaStateError, match="has format 2"):
            await load(host, model=model)
