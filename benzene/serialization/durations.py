"""Durations as .NET's TimeSpan writes them: `[-][d.]hh:mm:ss[.fffffff]`."""

import re
from datetime import timedelta

_TIME_SPAN = re.compile(
    r"(-?)(?:(\d{1,9})\.)?([01]?\d|2[0-3]):([0-5]?\d):([0-5]?\d)(?:\.(\d{1,7}))?", re.ASCII
)


def parse_duration(text: str) -> timedelta | None:
    """The duration, or `None` if the text is not one. A seventh fraction digit is dropped."""
    if not (found := _TIME_SPAN.fullmatch(text)):
        return None
    sign, days, hours, minutes, seconds, fraction = found.groups("0")
    whole = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
    length = timedelta(int(days), whole, int(fraction[:6].ljust(6, "0")))
    try:
        return -length if sign else length
    except OverflowError:  # The negative range is almost a day shorter.
        return None


def format_duration(value: timedelta) -> str:
    length = abs(value)
    minutes, seconds = divmod(length.seconds, 60)
    sign = "-" if value.days < 0 else ""
    days = f"{length.days}." if length.days else ""
    fraction = f".{length.microseconds:06}0" if length.microseconds else ""
    return f"{sign}{days}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{fraction}"
