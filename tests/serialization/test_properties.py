import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Any
from uuid import UUID

import jsonschema
import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from benzene import JsonSerializer, PayloadError
from benzene.contract import input_schema, output_schema

serializer = JsonSerializer()


class Grade(IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Part:
    unit_price: Decimal
    lead_time: timedelta
    raw_data: bytes
    the_grade: Grade | None


class Stamp(msgspec.Struct):
    made_at: datetime
    made_by: UUID
    net_cost: Decimal
    raw_data: bytes


class Plain(BaseModel):
    big_count: int
    the_ratio: float
    free_text: str
    by_name: dict[str, int]


class Kit(BaseModel):
    the_parts: list[Part]
    plain_one: Plain
    price_or_note: Decimal | str


decimals = st.decimals(allow_nan=False, allow_infinity=False)
parts = st.builds(
    Part,
    decimals,
    st.timedeltas(timedelta(-10675199), timedelta(10675199)),
    st.binary(),
    st.none() | st.sampled_from(Grade),
)
plains = st.builds(
    Plain,
    the_ratio=st.floats(allow_nan=False, allow_infinity=False),
    by_name=st.dictionaries(st.text().map("#".__add__), st.integers()),
)
stamps = st.builds(Stamp, st.datetimes(timezones=st.just(UTC)), st.uuids(), decimals, st.binary())
kits = st.builds(
    Kit, the_parts=st.lists(parts, max_size=3), plain_one=plains, price_or_note=decimals | st.text()
)
payloads = kits | parts | plains | stamps
TYPES = [Kit, Part, Plain, Stamp, Part | Plain | list[Part], Any]
NAMES = [name for t in (Kit, Part, Plain, Stamp) for name in t.__annotations__]
documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["[", '\\"', "]\\"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*NAMES, *map(str.upper, NAMES), "\0", "{"]), inner, max_size=5)
    ),
    max_leaves=15,
)


@given(payloads)
def test_what_is_written_reads_back_and_fits_its_schemas(value):
    data = serializer.serialize(value, type(value))
    assert serializer.deserialize(data, type(value)) == value
    assert serializer.serialize(value, Any) == data
    for schema in (input_schema(type(value)), output_schema(type(value))):
        jsonschema.Draft202012Validator(schema).validate(json.loads(data))


@given(payloads, st.randoms())
def test_the_spelling_of_names_makes_no_difference(value, random):
    def respell(found):
        letters = [random.choice([each.upper(), each.lower()]) for each in found[1].decode()]
        return b'"%b":' % random.choice(["", "_", "-"]).join(letters).encode()

    data = re.sub(rb'(?<=[{,])"([a-zA-Z]+)":', respell, serializer.serialize(value, type(value)))
    assert serializer.deserialize(data, type(value)) == value


@given(parts)
def test_the_text_is_dotnets(part):
    written = json.loads(serializer.serialize(part, Part), parse_float=Decimal, parse_int=Decimal)
    assert written["unitPrice"] == part.unit_price
    assert re.fullmatch(r"-?(\d+\.)?([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{7})?", written["leadTime"])
    assert re.fullmatch(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", written["rawData"])


@example(timedelta.min)
@example(timedelta.max)
@given(st.timedeltas())
def test_any_duration_reads_back(length):
    assert serializer.deserialize(serializer.serialize(length, timedelta), timedelta) == length


def test_a_duration_beyond_pythons_range_is_refused():
    with pytest.raises(PayloadError, match="duration"):
        serializer.deserialize(b'"-999999999.00:00:01"', timedelta)


def read_or_refuse(read):
    try:
        read()
    except PayloadError as error:
        assert error.result.status in ("bad-request", "validation-error")
        assert 1 <= len(error.result.errors) <= 50


@settings(max_examples=200)
@given(st.sampled_from(TYPES), st.binary() | documents.map(lambda each: json.dumps(each).encode()))
def test_any_body_is_read_or_refused(declared, data):
    read_or_refuse(lambda: serializer.deserialize(data, declared))


@pytest.mark.slow
@settings(max_examples=200)
@given(payloads, st.data())
def test_a_damaged_body_is_read_or_refused(value, data):
    text = serializer.serialize(value, type(value))
    at = data.draw(st.integers(0, len(text)))
    patch = data.draw(
        st.binary(max_size=2) | st.sampled_from([b"e99999999999999999999", b"9" * 5000, b"\\ud800"])
    )
    read_or_refuse(lambda: serializer.deserialize(text[:at] + patch + text[at:], type(value)))


@pytest.mark.slow
@given(
    st.sampled_from(TYPES),
    st.dictionaries(st.sampled_from(NAMES), st.text()),
    st.dictionaries(st.lists(st.sampled_from(NAMES)).map(".".join), st.lists(st.text(), max_size=2)),
    st.just(b"") | documents.map(lambda each: json.dumps(each).encode()),
)
def test_any_parameters_are_bound_or_refused(declared, route, query, body):
    read_or_refuse(lambda: serializer.bind(body, declared, route, query))


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=300)
@given(documents.filter(lambda each: not re.search("NaN|Infinity", json.dumps(each))), st.integers(1, 4))
def test_the_depth_limit_is_exact(document, limit):
    limited, data = LIMITED[limit], json.dumps(document).encode()
    if depth(document) <= limit:
        assert limited.deserialize(data, Any) == document
    else:
        with pytest.raises(PayloadError, match="nested"):
            limited.deserialize(data, Any)


LIMITED = {limit: JsonSerializer(max_depth=limit) for limit in range(1, 5)}
