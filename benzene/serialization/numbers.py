"""JSON numbers that a float cannot hold."""

import json
import re
from contextvars import ContextVar, Token
from decimal import Decimal, InvalidOperation
from typing import Any

_FORM = bytes.maketrans(b"123456789E]} \t\r\n", b"000000000e,,,,,,")
_LONG_EXPONENT = re.compile(rb"0e000+(?:,|$)")
_DIGITS = bytes.maketrans(b"123456789.E]} \t\r\n", b"0000000000e,,,,,,")
_EXPONENT = re.compile(rb"e(?<=0e)[+-]?0+(?:,|$)")
_LONG_NUMBER = b"0" * 200
_MORE_THAN_A_FLOAT_KEEPS = b"0" * 17  # sixteen digits and the point
_MOST_DIGITS = 40  # `1e4000` must not take a thousand times its size
_written: ContextVar[dict[float, set[str]]] = ContextVar("written")


def may_hold_non_finite(data: bytes) -> bool:
    """A quick test, which a string can also trip. Looking for one byte is far cheaper than for a word."""
    # For a short word CPython's `rfind` is about four times as fast as `in`.
    return (78 in data and data.rfind(b"NaN") >= 0) or (73 in data and data.rfind(b"Infinity") >= 0)


def may_overflow(data: bytes) -> bool:
    """Whether a number may be beyond a float, as `1e999` is. pydantic would read it as infinity."""
    form = data.translate(_FORM, b"+")
    return _LONG_NUMBER in form or _LONG_EXPONENT.search(form) is not None


def may_lose_digits(data: bytes) -> bool:
    """Whether a number may be rounded on its way to an `int`, which pydantic takes through a float."""
    form = data.translate(_DIGITS)
    return _MORE_THAN_A_FLOAT_KEEPS in form or _EXPONENT.search(form) is not None


def for_integer(text: str) -> int | float | None:
    """What to give an `int` for a number that pydantic would round, or `None` if it would not.

    That is the integer that the text stands for, or else a fraction, which pydantic refuses.
    """
    if not (nearest := float(text)).is_integer():
        return None
    whole = as_integer(text)
    return None if whole == nearest else 0.5 if whole is None else whole


def as_integer(text: str) -> int | None:
    """The whole number that the text stands for, if it is one of a sensible size."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    is_sensible = number.is_zero() or (number.is_finite() and abs(number.adjusted()) < _MOST_DIGITS)
    return int(number) if is_sensible and number == int(number) else None


def start_remembering(data: bytes) -> Token[Any]:
    """A validator or an `AliasPath` may move a number to its field as a float, so its text is kept."""
    written: dict[float, set[str]] = {}
    json.loads(data, parse_float=lambda text: written.setdefault(float(text), set()).add(text), parse_int=len)
    return _written.set(written)


def with_its_digits(kind: str, value: Any) -> Any:
    texts = type(value) is float and _written.get().get(value)
    if not texts:
        return value
    try:
        numbers = {Decimal(text) if kind == "decimal" else for_integer(text) for text in texts}
    except ArithmeticError:  # an exponent beyond a Decimal's
        raise ValueError("Input should be a smaller number") from None
    if len(numbers) > 1:
        raise ValueError("Input should be quoted, to tell it from a number that differs only in late digits")
    return value if (number := numbers.pop()) is None else number
