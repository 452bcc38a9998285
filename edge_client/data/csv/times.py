"""Dates and times, as people and loggers spell them.

01/02/03 may have its day, its month or its year first. A time is therefore read in each of these ways, and `steps`
takes the reading that lies nearest to the line before. Only the pauses between lines matter, never the dates.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d", "%y %b %d"))
_YEAR_FIRST = ("%Y %m %d", "%Y %b %d")
_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y", "%A %B %d %Y")
_CLOCK = re.compile(
    r"(?:^|,? +|[T,_])(\d\d?)(?:[:]|\.(?=\d\d\.\d\d\b(?!\.)))(\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?"
    r" *([ap]m)? *(?:Z|UTC|GMT)?$",
    re.I,
)
_DATE_OR_CLOCK = re.compile(r"\d\d?\.\d\d\.\d\d")
_MONTHS = 12
_YEAR_S = 365 * 86400

READINGS = len(_ORDERS)
Moment = tuple[float, ...]


def moment(cell: str) -> Moment:
    """Seconds, for each of the `READINGS` of a date. A reading that cannot be is NaN."""
    with suppress(ValueError):
        if cell[4:5] == "-" or cell[8:9] in ("T", " "):
            time = datetime.fromisoformat(cell)
            return ((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp(),) * READINGS
    date, seconds = cell, 0.0
    if clock := _CLOCK.search(cell):
        hour, minute, second, half = clock.groups()
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        date = cell[: clock.start()]
        seconds = 3600 * hours + 60 * int(minute) + float((second or "0").replace(",", "."))
    midnights = _midnights(date) if date else (0.0,) * READINGS
    if all(map(math.isnan, midnights)):
        raise ValueError(f"{cell[:40]!r} is not a time. Write it like 2024-01-31 18:00:00, or as a number of seconds")
    return tuple(midnight + seconds for midnight in midnights)


def steps(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Seconds (n - 1,) from each line to the next, by the nearest reading of `times` (n, READINGS). NaN if unknown."""
    nearest = np.diff(times[:, 0])
    for reading in range(1, times.shape[1]):
        other = np.diff(times[:, reading])
        np.copyto(nearest, other, where=np.isnan(nearest) | (abs(other) < abs(nearest)))
    return nearest


class Times:
    """Reads one file's times. `examples`, its first ones, settle what two neighbouring lines cannot.

    That concerns dates with no time of day: 01.03.24 looks like a clock, and the months 01/02/2024 and 01/03/2024 look
    like two days of January.
    """

    def __init__(self, examples: Sequence[str]) -> None:
        dates = list(dict.fromkeys(examples))
        readings = np.array([_midnights(date) for date in dates]).reshape(-1, READINGS)
        # The right order has no great leaps. One that some example rules out gets NaN.
        pauses = abs(np.diff(readings, axis=0))
        leaps = (pauses**2).sum(axis=0)
        if len(dates) > 1 and _DATE_OR_CLOCK.fullmatch(dates[0]):
            leaps[np.median(pauses, axis=0) >= _YEAR_S] = math.nan  # these years are a clock's seconds
        self._dates_only = len(dates) > 1 and not np.isnan(leaps).all()
        self._order = int(np.nanargmin(leaps)) if self._dates_only and len(dates) > _MONTHS else None

    def moment(self, cell: str) -> Moment:
        if not self._dates_only:
            return moment(cell)
        if all(map(math.isnan, readings := _midnights(cell))):
            return moment(cell)
        if self._order is None or math.isnan(readings[self._order]):
            return readings
        return (readings[self._order],) * READINGS


@lru_cache(16)
def _midnights(date: str) -> Moment:
    if ":" in date:
        return (math.nan,) * READINGS
    spaced = re.sub(r"[-/., ]+", " ", date)

    def read(spellings: Iterable[str]) -> float:
        for spelling in spellings:
            with suppress(ValueError):
                return datetime.strptime(spaced, spelling).replace(tzinfo=UTC).timestamp()
        return math.nan

    return tuple(read((*_YEAR_FIRST, *order, *_NAMED)) for order in _ORDERS)
