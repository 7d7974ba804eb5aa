"""One form for the answers of both engines, which depends on values and not on their types."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal

from ..kinds import Value
from ..query import Answer

TIME = re.compile(r"\d{4}-\d\d-\d\d(T[\d:.]+)?")
# The shell prints a difference of timestamps as -PT1.5S or P0D, and an interval as `1 days -2 hours`.
DURATION = re.compile(r"(-?)P(?:0D|T([\d.]+)S)")
INTERVAL = re.compile(r"(-?[\d.]+ (days|hours|mins|secs) ?)+")
SECONDS_PER_UNIT = {"days": 86400, "hours": 3600, "mins": 60, "secs": 1}


def canonical(value: Value) -> Value:
    match value:
        case float():
            return canonical(Decimal(repr(value)))
        case Decimal():
            return int(value) if value.is_finite() and value == int(value) else f"{value:f}".rstrip("0")
        case datetime():
            return value.isoformat()
        case date():
            return datetime(value.year, value.month, value.day).isoformat()
        case timedelta():
            return f"{value.total_seconds()} s"
        case list():
            return tuple(map(canonical, value))
        case dict():
            return tuple(map(canonical, value.values()))
        case str():
            return canonical_text(value)
    return value


def canonical_text(text: str) -> Value:
    """JSON has times and intervals as strings. A string that only looks like one is changed for both engines alike."""
    with suppress(ValueError, OverflowError):
        if TIME.fullmatch(text):
            return canonical(datetime.fromisoformat(text))
        if duration := DURATION.fullmatch(text):
            return canonical(timedelta(seconds=float(duration[1] + (duration[2] or "0"))))
        if INTERVAL.fullmatch(text):
            words = text.split()
            parts = zip(words[::2], words[1::2], strict=True)
            return canonical(timedelta(seconds=sum(float(number) * SECONDS_PER_UNIT[unit] for number, unit in parts)))
    return text


def answer(rows: Iterable[Iterable[Value]], is_ordered: bool) -> Answer:
    """A row of an ordered query starts with its position."""
    values = (tuple(map(canonical, row)) for row in rows)
    return Counter((position, *row) if is_ordered else row for position, row in enumerate(values))


def parse(lines: Iterable[bytes], is_ordered: bool) -> Answer:
    return answer((json.loads(line, parse_float=Decimal).values() for line in lines), is_ordered)
