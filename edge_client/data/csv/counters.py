"""Tells the columns that only count lines or time from those that measure something.

A model that learns from a counter scores well on the sample, and fails on every later line. A name alone proves
little, since `response_time` and `NO` are readings, so the first values must rise too.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from .cells import is_number

_COUNTER_WORDS = re.compile(
    r"#|(row|line|rec|record|sample|entry|event|seq|frame|packet|scan|obs|s|sl|sr)?(id|idx|index|n|no|nr|num|number)?"
    r"|i|sequence|counter|observation|tick|ticks",
    re.I,
)
_TIME_WORDS = re.compile(
    r"ts|when|(date|unix|up|run)?time(stamp)?|date|elapsed|epoch|clock|secs?|(milli|micro|nano)?seconds?|millis|micros|ms",
    re.I,
)
_STEADY_SHARE = 0.9  # a counter may wrap, and a logger may restart
_FEWEST_NAMED_VALUES, _FEWEST_VALUES = 3, 10
_EPOCH_S = 1e9  # Unix time passed this in 2001
_SPREADSHEET_DAYS = (36526, 73051)  # 2000 and 2100, as Excel numbers them


def _words(name: str) -> list[str]:
    """Less the unit, which follows in brackets or after a slash, as in `force (N)` and `m/sec`."""
    return re.findall(r"#|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.split(r"[(\[/]|(?<![a-z])per[ _]", name)[0])


def suggests_counter(name: str) -> bool:
    return any(map(_COUNTER_WORDS.fullmatch, _words(name)))


def suggests_time(name: str) -> bool:
    words = _words(name)
    return words in (["t"], ["t", "s"]) or any(map(_TIME_WORDS.fullmatch, words))  # a capital T is a temperature


def _values(cells: Sequence[str]) -> list[float]:
    plain = (cell.replace(",", ".") for cell in cells if is_number(cell))
    return [float(cell) for cell in plain if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", cell)]


def _steadily(steps: Sequence[bool]) -> bool:
    return bool(steps) and sum(steps) >= _STEADY_SHARE * len(steps)


def counts_lines(cells: Sequence[str]) -> bool:
    """Whole numbers, each one more than the last."""
    values = _values(cells)
    return all(value.is_integer() for value in values) and _steadily([b - a == 1 for a, b in pairwise(values)])


def is_counter(name: str, cells: Sequence[str], *, is_first: bool) -> bool:
    """Whatever its name, the first column is a counter if it counts the lines."""
    values = _values(cells)
    if suggests_counter(name) and len(values) >= _FEWEST_NAMED_VALUES and all(value.is_integer() for value in values):
        return _rises(values) or _rises(values[::-1])
    return is_first and len(values) >= _FEWEST_VALUES and counts_lines(cells)


def is_clock(name: str, cells: Sequence[str], *, is_first: bool) -> bool:
    """A time in plain numbers: named as one, Unix time, a spreadsheet's days, or whole and first with no header."""
    values = _values(cells)
    if suggests_time(name):
        return len(values) >= _FEWEST_NAMED_VALUES and _rises(values)
    if len(values) < _FEWEST_VALUES or not _rises(values):
        return False
    is_unnamed_first = is_first and name.isdecimal() and all(value.is_integer() for value in values)
    return min(values) >= _EPOCH_S or _are_spreadsheet_days(values) or (is_unnamed_first and not counts_lines(cells))


def _are_spreadsheet_days(values: Sequence[float]) -> bool:
    """Evenly spaced, unlike a meter's readings of that size."""
    first, last = _SPREADSHEET_DAYS
    steps = sorted(b - a for a, b in pairwise(values))
    usual = steps[len(steps) // 2]
    return first <= min(values) <= max(values) < last and _steadily([abs(step - usual) < usual / 20 for step in steps])


def _rises(values: Sequence[float]) -> bool:
    """Lines may share a value, as when a clock is coarser than the readings, but a slow reading is no counter."""
    changes = [b > a for a, b in pairwise(values) if a != b]
    return _steadily(changes) and len(changes) >= min(_FEWEST_VALUES, len(values) - 1)
