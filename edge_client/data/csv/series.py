"""Cuts the lines of one device's recording into rows, a piece at a time, and fetches those rows when asked."""

import math
from array import array
from typing import NamedTuple

import numpy as np

from ....core.rows import Columns
from ..cache import Records
from ..held_out import is_held_out
from ..held_out.keys import Keys, run_keys, sample_keys
from ..held_out.ledger import Count
from ..inputs import squeezed
from ..table import Array
from .times import steps

_STRETCH_LINES, _STRETCH_WINDOWS = 50, 5
_RUN_LINES, _RUN_CHANGES = 32, 6
_LEAST_DATE = 1e8  # a smaller time counts from a boot or from midnight, and so comes again


def stretch_lines(columns: Columns) -> int:
    """How many lines in a row are held out together. Neighbours in time are too alike to be parted."""
    return max(_STRETCH_LINES, _STRETCH_WINDOWS * columns.row_lines) if columns.time or columns.window else 1


class Runs:
    """A growing list of numbers that mostly rise by `step`. Only the places where they do not take memory."""

    def __init__(self, step: int) -> None:
        self._step, self._length, self._expected = step, 0, -1
        self._places, self._numbers = array("i"), array("i")

    def __len__(self) -> int:
        return self._length

    def extend(self, numbers: Array) -> None:
        if len(numbers):
            jumps = np.flatnonzero(np.diff(numbers, prepend=self._expected - self._step) != self._step)
            self._places.frombytes((jumps + self._length).astype(np.intc).tobytes())
            self._numbers.frombytes(numbers[jumps].astype(np.intc).tobytes())
            self._length, self._expected = self._length + len(numbers), int(numbers[-1]) + self._step

    def __getitem__(self, places: Array) -> Array:
        starts, numbers = np.frombuffer(self._places, np.intc), np.frombuffer(self._numbers, np.intc)
        run = np.searchsorted(starts, places.astype(np.intc), "right") - 1
        return numbers[run] + (places - starts[run]) * self._step


class Piece(NamedTuple):
    """What is needed of a series' next lines. `cuts` marks those that no window joins to the line before."""

    series: "Series"
    lines: Array
    keys: Keys
    target: Array
    cuts: Array
    is_test: Array | None


class Series:
    """`count` numbers the lines for the held-out split, and is None if the file has an is_test column."""

    def __init__(self, records: Records, columns: Columns, first: Array, *, device: int, count: Count | None) -> None:
        self.records, self.device, self.count, self._columns = records, device, count, columns
        self.held_out: list[Array] = []
        self.classes: list[Array] = []
        self._lines, self._ends = Runs(1), Runs(columns.stride if columns.window else 1)
        self._last, self._was_held_out, self._unbroken = first[:1].copy(), False, 0
        self._labelled = 0
        # A line is known by its date and values. With no date, equal lines come by chance, so it takes a run of them.
        is_dated = "times" in _fields(first) and bool((first["times"] > _LEAST_DATE).any())
        self._run_lines = 1 if is_dated or stretch_lines(columns) == 1 else _RUN_LINES
        self._recent = np.zeros(self._run_lines - 1, np.uint64)
        if count:
            count.reach = self._run_lines - 1

    def __len__(self) -> int:
        return len(self._ends)

    def piece(self, lines: Array, records: Array, target: Array) -> Piece:
        """Look at the next `records`, whose places in the file are `lines`. `add` must get the pieces in this order."""
        cuts = np.zeros(len(records), bool)
        if self._columns.window:
            joined = np.concatenate([self._last, records])
            cuts |= np.diff(joined["breaks"]) != 0
            if "times" in _fields(records):
                pauses = steps(joined["times"])
                cuts |= ~((pauses >= 0) & (pauses <= (self._columns.gap_s or math.inf)))
            self._last = records[-1:].copy()
        if not self.count:
            return Piece(self, lines, np.empty(0, np.uint64), target, cuts, records["roles"][:, 2] > 0)
        return Piece(self, lines, self._keys(records), target, cuts, None)

    def add(self, piece: Piece, numbers: Array, *, numeric: bool) -> None:
        """`numbers` are those of the piece's keys. No row's inputs and targets span a held-out line and another."""
        columns, usable = self._columns, ~np.isnan(piece.target)
        held_out = is_held_out(numbers // stretch_lines(columns)) if piece.is_test is None else piece.is_test
        if columns.window:
            places = np.arange(len(usable))
            cuts = piece.cuts | np.diff(held_out, prepend=self._was_held_out)
            unbroken = places + 1 - np.maximum.accumulate(np.where(cuts, places, -self._unbroken))
            labelled = places + 1 - np.maximum.accumulate(np.where(usable, -self._labelled, places + 1))
            usable = (unbroken >= columns.row_lines) & ((unbroken - columns.row_lines) % columns.stride == 0)
            usable &= labelled >= columns.target_lines
            self._labelled = int(labelled[-1])
            self._was_held_out, self._unbroken = bool(held_out[-1]), int(unbroken[-1])
        self._ends.extend(len(self._lines) + np.flatnonzero(usable))
        self._lines.extend(piece.lines)
        self.held_out.append(held_out[usable])
        if not numeric:
            classes = piece.target[usable]
            self.classes.append(classes.astype(np.min_scalar_type(int(classes.max(initial=0)))))

    def take(self, rows: Array, field: str, length: int, *, before: int) -> Array:
        """(rows, length, ...) of a field of `length` lines of each row, which end `before` lines before it does."""
        return self.records.take(self._lines[self._ends[rows][:, None] - before + np.arange(1 - length, 1)], field)

    def _keys(self, records: Array) -> Keys:
        values = records["values"]
        if "times" in _fields(records):
            seconds = np.nan_to_num(np.fmin.reduce(records["times"], axis=1))
            digits = seconds.view(np.uint16).reshape(len(records), -1)  # float32 could not hold a time whole
            values = np.concatenate([values, digits], axis=1)
        if self._run_lines == 1:
            return sample_keys(values)
        samples = np.concatenate([self._recent, sample_keys(values)])
        self._recent = samples[len(records) :].copy()
        return run_keys(samples, self._run_lines, _RUN_CHANGES)


class StackedSeries:
    """The rows of many series as one array. They are read when asked for, so overlapping windows take no memory."""

    def __init__(self, series: list[Series], row_shape: tuple[int, ...], dtype: type) -> None:
        self._series, self._firsts = series, np.cumsum([0, *map(len, series)])
        self.shape, self.dtype = (int(self._firsts[-1]), *row_shape), np.dtype(dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _take(self, rows: Array, field: str, shape: tuple[int, ...], *, before: int = 0) -> Array:
        found = np.empty((len(rows), *shape), self.dtype)
        which = np.searchsorted(self._firsts, rows, "right") - 1
        for number in set(which.tolist()):
            here = which == number
            found[here] = self._series[number].take(rows[here] - self._firsts[number], field, shape[0], before=before)
        return found


class Windows(StackedSeries):
    def __init__(self, series: list[Series], columns: Columns, features_last: bool) -> None:
        window, features = columns.window, len(columns.features)
        row = (features,) if not window else (window, features) if features_last else (features, window)
        super().__init__(series, row, np.float32)
        self._stored_shape, self._features_last = (max(1, window), features), features_last
        self._horizon = columns.horizon

    def __getitem__(self, rows: Array, /) -> Array:
        x = self._take(rows, "values", self._stored_shape, before=self._horizon)
        return (x if self._features_last else x.transpose(0, 2, 1)).reshape(len(rows), *self.shape[1:])


class Targets(StackedSeries):
    """The numbers to predict: (lines, labels) for each row, less any axis of length 1."""

    def __init__(self, series: list[Series], columns: Columns) -> None:
        self._stored_shape = (columns.target_lines, len(columns.labels))
        super().__init__(series, tuple(squeezed(self._stored_shape)), np.float64)

    def __getitem__(self, rows: Array, /) -> Array:
        if 0 in self._stored_shape:
            return np.empty((len(rows), 0))
        return self._take(rows, "target", self._stored_shape).reshape(len(rows), *self.shape[1:])


def _fields(records: Array) -> tuple[str, ...]:
    return records.dtype.names or ()
