"""A CSV file, or a folder of growing ones, as rows: labelled lines or windows, each wholly in one split."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....core.errors import UserError
from ....core.rows import Columns
from ..held_out import is_held_out
from ..table import Array, Table, grouped
from .lines import MAX_VALUES, LineReader, Lines, Words
from .times import steps

_STRETCH_LINES, _STRETCH_WINDOWS = 50, 5
_GAP_STEPS = 2.5


class _Series(NamedTuple):
    """One device's or recording's lines in one file. Each row ends at one of `ends`, a place in `order`."""

    values: Array
    order: Array | None
    ends: Array
    target: Array
    held_out: Array
    device: int
    is_explicit: bool


class Windows:
    """Rows cut from the lines when asked for, so that overlapping windows take no more memory than the lines."""

    dtype = np.dtype(np.float32)

    def __init__(self, series: list[_Series], window: int, features_last: bool) -> None:
        self._series, self._window, self._features_last = series, window, features_last
        self._firsts = np.cumsum([0, *(len(each.ends) for each in series)])
        self._features = features = series[0].values.shape[1]
        row = (features,) if not window else (window, features) if features_last else (features, window)
        self.shape = (int(self._firsts[-1]), *row)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array, /) -> Array:
        back = np.arange(1 - max(1, self._window), 1)
        x = np.empty((len(rows), len(back), self._features), np.float32)
        which = np.searchsorted(self._firsts, rows, "right") - 1
        for number in set(which.tolist()):
            series, here = self._series[number], which == number
            lines = series.ends[rows[here] - self._firsts[number], None] + back
            x[here] = series.values[lines if series.order is None else series.order[lines]]
        return (x if self._features_last else x.transpose(0, 2, 1)).reshape(len(rows), *self.shape[1:])


class Logs:
    """With `numeric`, the label is a number to predict. With `complete`, a missing feature is an error."""

    def __init__(
        self,
        path: Path,
        columns: Columns,
        *,
        numeric: bool = False,
        features_last: bool = False,
        complete: bool = False,
    ) -> None:
        self._path, self._columns, self._features_last, self._complete = path, columns, features_last, complete
        self._labels, self._words = None if numeric else Words(), Words()
        self._readers: dict[str, LineReader] = {}
        self._series: dict[str, tuple[object, list[_Series]]] = {}

    def read(self, files: list[str]) -> Table:
        self._readers = {file: self._readers.get(file) or self._reader(file) for file in files}
        self._series = {file: self._series[file] for file in files if file in self._series}
        held = 0
        for file in files:
            status = os.stat(file)
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            if self._series.get(file, (None,))[0] != version:
                self._series.pop(file, None)
                self._series[file] = version, self._cut(self._lines(file))
            held += sum(each.values.size for each in self._series[file][1][:1])
            if held > MAX_VALUES:
                raise UserError(f"{self._path} holds over {MAX_VALUES:,} values. Move the oldest files away.")
        return self._table([each for file in files for each in self._series[file][1]])

    def usual_gap_s(self, files: list[str]) -> float | None:
        """A pause that is clearly longer than the usual one between lines."""
        found = [np.empty(0)]
        for file in files:
            lines = self._reader(file).read()
            found += [steps(lines.times if order is None else lines.times[order]) for order in _orders(lines)]
        forward = (every := np.concatenate(found))[every > 0]
        return _GAP_STEPS * float(np.median(forward)) if len(forward) else None

    def _reader(self, file: str) -> LineReader:
        return LineReader(file, self._columns, self._labels, self._words, self._path.is_dir())

    def _lines(self, file: str) -> Lines:
        try:
            return self._readers[file].read()
        except BufferError:  # an earlier table is still in use. It keeps its lines, and the reader has started afresh
            return self._readers[file].read()

    def _table(self, series: list[_Series]) -> Table:
        columns = self._columns
        if not series:
            what = f"{columns.window} lines in a row, with no gap, that end in" if columns.window else "line with"
            raise UserError(f"{self._path} has no {what} a value for {columns.label}. Add labelled lines.")
        y, held_out = (np.concatenate(parts) for parts in zip(*((s.target, s.held_out) for s in series), strict=True))
        owners = [each.device for each in series]
        if min(owners) < 0 <= max(owners):
            raise UserError(f"Only some files in {self._path} have a device column. Give it to all or none.")
        return Table(
            Windows(series, columns.window, self._features_last),
            y,
            held_out if any(each.is_explicit for each in series) else None,
            np.repeat(np.array(owners, np.int32), [len(each.ends) for each in series]) if owners[0] >= 0 else None,
            str(self._path),
            labels=tuple(self._labels or ()),
            device_names=tuple(self._words),
            held_out=held_out,
            checked=not self._complete,
        )

    def _cut(self, lines: Lines) -> list[_Series]:
        found = (self._cut_series(lines, order) for order in _orders(lines)) if len(lines.target) else ()
        return [series for series in found if len(series.ends)]

    def _cut_series(self, lines: Lines, order: Array | None) -> _Series:
        columns, chosen = self._columns, slice(None) if order is None else order
        target, roles = lines.target[chosen], lines.roles[chosen]
        device, recording, is_test = roles[0].tolist() if len(roles) else (-1, -1, -1)
        places = np.arange(len(target), dtype=np.int32)
        if is_test >= 0:
            held_out = roles[:, 2] > 0
        elif recording >= 0:
            held_out = np.full(len(target), is_held_out(np.array(zlib.crc32(list(self._words)[recording].encode()))))
        else:
            stretch = max(_STRETCH_LINES, _STRETCH_WINDOWS * columns.window) if columns.time or columns.window else 1
            # Each log starts at its own point of the pattern, or short ones would never be held out.
            first = lines.values[0 if order is None else order[0]]
            held_out = is_held_out(
                places // stretch + (zlib.crc32(first.tobytes()) % 9973 if self._path.is_dir() else 0)
            )
        usable = ~np.isnan(target)
        if columns.window:
            starts = np.zeros(len(target) + 1, bool)
            starts[1:-1] = held_out[1:] != held_out[:-1]
            starts[np.searchsorted(places if order is None else order, lines.breaks)] = True
            if len(lines.times):
                pauses = steps(lines.times[chosen])
                starts[1:-1] |= ~((pauses >= 0) & (pauses <= (columns.gap_s or np.inf)))
            spare = places - np.maximum.accumulate(np.where(starts[:-1], places, 0)) - (columns.window - 1)
            usable &= (spare >= 0) & (spare % columns.stride == 0)
        labels = target[usable].astype(np.float64 if self._labels is None else np.int32)
        return _Series(lines.values, order, places[usable], labels, held_out[usable], device, is_test >= 0)


def _orders(lines: Lines) -> list[Array | None]:
    """The line numbers of each device and recording, whose lines may be interleaved. None stands for all."""
    if not len(lines.roles):
        return [None]
    return [*grouped((lines.roles[:, 0].astype(np.int64) << 32) + lines.roles[:, 1])]
