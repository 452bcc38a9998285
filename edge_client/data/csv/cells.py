"""Numbers and times, as people and loggers spell them. Each parser raises ValueError with the cause and the fix."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from .times import READINGS, Moment, Times, moment

_BLANKS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "\u2013", "\u2014", "\\n", "<na>"))
_TRUTHS = {"true": 1.0, "false": 0.0}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\xa0": " ", "\u202f": " ", "'": " ", "\u2019": " "})
_NUMBER = re.compile(r"[-+]?(\d{1,3}([ ,.]\d{3})+|\d*)([.,]\d*)?(?<=[\d.])(e[-+]?\d+)?", re.I)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or thousands
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([ {other}]\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
_LARGEST = 3.4e38  # float32's
_ISO_TIMES = re.compile(r"(?:[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?Z?\n)*+", re.ASCII)


def is_number(cell: str) -> bool:
    return (cell != "." and bool(_NUMBER.fullmatch(cell.translate(_TYPOGRAPHY)))) or cell.lower() in _TRUTHS


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS


def _mark_of(cell: str) -> str:
    """The decimal mark that a number proves, if any."""
    marks = re.findall("[.,]", cell)
    if not marks or _EITHER.fullmatch(cell) or not is_number(cell):
        return ""
    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


class Cells:
    """Reads one file's values. Its decimal mark is the one that `examples` prove, or else `decimal`.

    `times` are its first times, as `Dialect.times` gives them.
    """

    def __init__(
        self, examples: Iterable[str], missing: Iterable[str], decimal: str, times: Sequence[str] = ()
    ) -> None:
        self._times = Times([cell for cell in times if not is_number(cell)])
        marks = [mark for cell in examples if (mark := _mark_of(cell))]
        self._mark = max(".,", key=marks.count) if marks else decimal
        self._blanks = _BLANKS | {marker.lower() for marker in missing}
        self._markers = {
            float(marker.replace(",", ".")) for marker in missing if re.fullmatch(r"-?\d+([.,]\d+)?", marker)
        }

    def doubtful(self, column: list[str]) -> str | None:
        """A cell like 1,360 among ones like 946, where what would be the decimal mark seems to mark thousands."""
        marked = [cell for cell in column if (self._mark or ".") in cell]
        hundreds = any(re.fullmatch(r"[1-9]\d\d", cell) and float(cell) not in self._markers for cell in column)
        return marked[0] if marked and hundreds and all(map(_EITHER.fullmatch, marked)) else None

    def number(self, cell: str) -> float:
        """NaN if the value is missing."""
        try:
            value = self._spelt(cell) if self._mark == "," and "." in cell else float(cell)
        except ValueError:
            value = self._spelt(cell)
        if abs(value) > _LARGEST and cell.lower() not in self._blanks:
            raise ValueError(f"{cell!r} is too large. If it marks a missing value, export with --missing={cell}")
        return math.nan if value in self._markers or math.isinf(value) else value

    def numbers(self, column: Sequence[str]) -> NDArray[np.float64]:
        """`number` of each cell, which may have spaces around it. It is far quicker where they are all plain."""
        if (values := self._plain_numbers(column)) is None:
            found = {cell: self.number(cell.strip()) for cell in dict.fromkeys(column)}
            values = np.fromiter(map(found.__getitem__, column), np.float64, len(column))
        return values

    def plain_moments(self, column: Sequence[str]) -> NDArray[np.float64] | None:
        """The one reading that `moment` gives each cell, if they are all plain numbers or all ISO times in UTC."""
        if _ISO_TIMES.fullmatch(text := "\n".join(column) + "\n"):
            with suppress(ValueError):
                return np.array(text.replace("Z", "").splitlines(), "datetime64[us]").astype(np.int64) / 1e6
        return self._plain_numbers(column)

    def _plain_numbers(self, column: Sequence[str]) -> NDArray[np.float64] | None:
        if self._mark != "," or "." not in "".join(column):
            with suppress(ValueError):
                values = np.fromiter(map(float, column), np.float64, len(column))
                if not (abs(values) > _LARGEST).any():
                    return np.where(np.isin(values, list(self._markers)), math.nan, values)
        return None

    def label(self, cell: str) -> str | None:
        """A class's name, with a number in one spelling. None if it is missing."""
        if is_number(cell):
            return None if math.isnan(value := self.number(cell)) else f"{value:.15g}"
        return None if cell.lower() in self._blanks else cell

    def moment(self, cell: str) -> Moment:
        """A plain number as it is, and otherwise as `moment`."""
        return (self.number(cell),) * READINGS if is_number(cell) or is_blank(cell) else self._times.moment(cell)

    def _spelt(self, cell: str) -> float:
        if (lower := cell.lower()) in self._blanks or lower == "none":
            return math.nan
        if lower in _TRUTHS:
            return _TRUTHS[lower]
        if not is_number(cell):
            raise ValueError(
                f"{cell[:40]!r} is not a number. Correct it or, if it marks a missing value, export with --missing"
            )
        text = cell.translate(_TYPOGRAPHY)
        self._mark = self._mark or _mark_of(text)
        if not self._mark and "," in text:
            raise ValueError(
                f"the comma in {cell!r} may mark decimals or thousands. Export with --decimal , or --decimal ."
            )
        mark = self._mark or "."
        other = ".,".replace(mark, "")
        if other in text and not _GROUPED[mark].fullmatch(text):
            raise ValueError(f"{cell!r} lacks the decimal mark {mark!r} of the other lines. Use one mark in a file")
        return float(text.replace(" ", "").replace(other, "").replace(mark, "."))


def is_moment(cell: str) -> bool:
    with suppress(ValueError):
        return not is_number(cell) and bool(cell) and bool(moment(cell))
    return False
