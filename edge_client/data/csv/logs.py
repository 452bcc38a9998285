"""A CSV file, or a folder of growing ones, as rows: labelled lines or windows, each wholly in one split."""

import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ....core.errors import UserError
from ....core.notices import notice, warn
from ....core.rows import Columns
from ..cache import Cache
from ..held_out import HELD_OUT_NUMBER, TRAINED_NUMBER, explain_none_held_out, is_held_out
from ..held_out.ledger import BATCH_KEYS, Count, Ledger, Stretch
from ..held_out.recordings import LEAST_RECORDINGS, Recordings
from ..table import Array, Table, grouped
from .lines import LineReader, Lines
from .parsing import Words
from .series import Piece, Series, Targets, Windows, stretch_lines
from .times import steps

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 26
_GAP_STEPS = 2.5
_LEAST_VALUE_BYTES = 2  # a digit and a separator
_STARTING_POINTS = 9973


@dataclass
class _ParsedFile:
    """The series of one file, by device and recording, which hold its first `done` records."""

    lines: Lines
    series: dict[tuple[int, int], Series] = field(default_factory=dict)
    done: int = 0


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
        cache: Cache | None = None,
    ) -> None:
        self._path, self._columns, self._cache = path, columns, cache or Cache()
        self._numeric = numeric or len(columns.labels) != 1 or bool(columns.horizon)
        self._features_last, self._complete, self._is_folder = features_last, complete, path.is_dir()
        self._labels, self._devices, self._recordings = Words(), Words(), Recordings()
        self._stretch = stretch_lines(columns)
        self._ledger = Ledger(self._cache, self._cache.ledger_name(columns.features, columns.time, columns.window))
        self._readers: dict[object, LineReader] = {}
        self._files: dict[object, _ParsedFile] = {}

    def read(self, paths: list[str]) -> Table:
        parsed = self._parse(paths)
        earlier, self._files = self._files, {}  # after a failure, no file is left half cut
        files = {}
        for identity, lines in parsed.items():
            file = earlier.get(identity)
            files[identity] = file if file and file.lines is lines else _ParsedFile(lines)
        if self._cache.inherited_run is not None and not len(self._ledger):
            self._note_inherited(parsed.values())
        for batch in self._batches(files.values(), self._recordings):
            self._add(batch)
        if self._ledger.is_bloated(sum(file.done for file in files.values())):
            batches = self._batches(map(_ParsedFile, parsed.values()), None)
            self._ledger.forget_absent(np.concatenate([piece.keys for piece in batch]) for batch in batches)
        self._ledger.sync()
        # An unfinished last line may yet change, so its file is cut afresh next time.
        self._files = {identity: file for identity, file in files.items() if file.done == file.lines.whole}
        return self._table([file.series[key] for file in files.values() for key in sorted(file.series)])

    def usual_gap_s(self, paths: list[str]) -> float | None:
        """A pause that is clearly longer than the usual one between lines."""
        found = [np.empty(0)]
        for lines in self._parse(paths).values():
            records = lines.records.read(0, len(lines.records))
            found += [steps(records["times"][places]) for _, places in _by_series(records)]
        forward = (every := np.concatenate(found))[every > 0]
        return _GAP_STEPS * float(np.median(forward)) if len(forward) else None

    def _parse(self, paths: list[str]) -> dict[object, Lines]:
        """Files are known by their inodes, so a log that is renamed is not parsed again."""
        named = {((status := os.stat(path)).st_dev, status.st_ino): path for path in paths}
        self._readers = {identity: self._readers.get(identity) or self._reader(identity) for identity in named}
        self._cache.sweep("lines-*", {path for reader in self._readers.values() for path in reader.cache_paths})
        opened: dict[object, Lines] = {
            identity: lines for identity, path in named.items() if (lines := self._readers[identity].open(path))
        }
        readers, features = [self._readers[identity] for identity in opened], len(self._columns.features)
        room = MAX_VALUES // features - sum(lines.whole for lines in opened.values())
        if sum(reader.unread_bytes() for reader in readers) > room * features * _LEAST_VALUE_BYTES:
            left = room  # counting lines is far quicker than parsing them
            for count in (count for reader in readers for count in reader.unread_lines()):
                self._check_room(left := left - count)
        for reader, lines in zip(readers, opened.values(), strict=True):
            most_lines = lines.whole + room
            reader.catch_up(most_lines)
            self._check_room(room := most_lines - lines.whole)
        if damaged := [reader for reader in readers if reader.damaged]:
            count, example = sum(reader.damaged for reader in damaged), damaged[-1].latest_damage()
            warn(log, notice("lines skipped", lines=count), "Skipped %d damaged line(s). %s", count, example)
        return opened

    def _reader(self, identity: object) -> LineReader:
        return LineReader(identity, self._columns, self._cache, numeric=self._numeric, is_log=self._is_folder)

    def _check_room(self, lines: int) -> None:
        if lines < 0:
            fix = "Move the oldest files away" if self._is_folder else "Save data of this size as .npy"
            raise UserError(f"{self._path} holds over {MAX_VALUES:,} values. {fix}.", notice=notice("too much data"))

    def _batches(self, files: Iterable[_ParsedFile], recordings: Recordings | None) -> Iterator[list[Piece]]:
        """The lines that are new, gathered across files so that the ledger is read as seldom as may be."""
        batch, size = [], 0
        for file in files:
            for piece in self._pieces(file, recordings):
                batch.append(piece)
                if (size := size + len(piece.lines)) >= BATCH_KEYS:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _pieces(self, file: _ParsedFile, recordings: Recordings | None) -> Iterator[Piece]:
        classes = np.array([*(self._labels[label] for label in file.lines.labels), np.nan], np.float32)
        for records in file.lines.records.pieces(file.done):
            target = records["target"]
            # One number for each line, which is NaN if any label is missing.
            target = target.sum(axis=1) if self._numeric else classes[np.nan_to_num(target, nan=-1).astype(np.intp)]
            for key, places in _by_series(records):
                own = records[places]
                if key not in file.series:
                    file.series[key] = self._begin_series(file.lines, own, target[places], recordings)
                yield file.series[key].piece((file.done + places).astype(np.int32), own, target[places])
            file.done += len(records)

    def _begin_series(self, lines: Lines, records: Array, target: Array, recordings: Recordings | None) -> Series:
        """Without `recordings`, a recording's name alone decides its side."""
        device, recording, is_test = records["roles"][0].tolist() if _has_roles(records) else (-1, -1, -1)
        words = lines.words.texts
        owner = self._devices[words[device]] if device >= 0 else -1
        if is_test >= 0:
            count = None
        elif recording >= 0:
            label = None if self._numeric else next(iter(target[~np.isnan(target)].tolist()), None)
            held_out = (recordings or Recordings()).is_held_out(owner, words[recording], label)
            count = Count(self._stretch * (HELD_OUT_NUMBER if held_out else TRAINED_NUMBER), step=0)
        elif self._is_folder:  # each log starts at its own point of the pattern, or short ones would never be held out
            count = Count(self._stretch * (zlib.crc32(records["values"][0].tobytes()) % _STARTING_POINTS))
        else:
            count = Count(self._first_number(len(records)))
        return Series(lines.records, self._columns, records, device=owner, count=count)

    def _first_number(self, lines: int) -> int:
        """A series to forecast or reconstruct may end before its first held-out stretch. Then its end is held out."""
        columns, boundary = self._columns, HELD_OUT_NUMBER * self._stretch
        trained = lines - max(lines // 5, columns.row_lines + lines // 10)
        is_short = 2 * columns.row_lines <= trained < boundary and lines < boundary + columns.row_lines
        return boundary - trained if is_short and (columns.horizon or not columns.label) else 0

    def _add(self, batch: list[Piece]) -> None:
        numbers = np.empty(0, np.int32)
        if stretches := [Stretch(piece.keys, piece.series.count) for piece in batch if piece.series.count]:
            numbers, new = self._ledger.number(stretches)
            self._ledger.add(np.concatenate([stretch.keys for stretch in stretches])[new], numbers[new])
        for piece in batch:
            piece.series.add(piece, numbers[: len(piece.keys)], numeric=self._numeric)
            numbers = numbers[len(piece.keys) :]

    def _note_inherited(self, parsed: Iterable[Lines]) -> None:
        """The run began under a version that went by each line's place alone, and kept no record."""
        for batch in self._batches(map(_ParsedFile, parsed), None):
            for piece in batch:
                if count := piece.series.count:
                    numbers = count.next + count.step * np.arange(len(piece.keys))
                    count.next += count.step * len(piece.keys)
                    trained = ~is_held_out(numbers // self._stretch)
                    self._ledger.add(piece.keys[trained], numbers[trained])

    def _table(self, series: list[Series]) -> Table:
        columns = self._columns
        if not (series := [each for each in series if len(each)]):
            what = f"{columns.row_lines} lines in a row, with no gap, that end in" if columns.window else "line with"
            wanted = f"a value for {' and '.join(columns.labels)}. Add labelled" if columns.label else "a reading. Add"
            text = f"{self._path} has no {what} {wanted} lines."
            raise UserError(text, notice=notice("no rows"))
        owners = [each.device for each in series]
        if min(owners) < 0 <= max(owners):
            raise UserError(f"Only some files in {self._path} have a device column. Give it to all or none.")
        is_explicit = any(each.count is None for each in series)
        if not is_explicit:
            self._explain_lack(series)
        held_out, device = _joined([each.held_out for each in series]), None
        if owners[0] >= 0:
            device = np.repeat(np.array(owners, np.min_scalar_type(max(owners))), list(map(len, series)))
        return Table(
            Windows(series, columns, self._features_last),
            Targets(series, columns) if self._numeric else _joined([each.classes for each in series]),
            held_out if is_explicit else None,
            device,
            str(self._path),
            labels=tuple(self._labels),
            device_names=tuple(self._devices),
            held_out=held_out,
            checked=not self._complete,
        )

    def _explain_lack(self, series: list[Series]) -> None:
        by_owner = defaultdict(list)
        for each in series:
            by_owner[each.device].append(each)
        for owner, own in by_owner.items():
            if any(part.any() for each in own for part in each.held_out):
                continue
            if all(each.count and not each.count.step for each in own):
                reason = f"whole recordings are held out, which takes {LEAST_RECORDINGS}, two of them of one class"
            else:
                fewest = HELD_OUT_NUMBER * self._stretch + self._columns.window + self._columns.horizon
                reason = f"that takes over {fewest} lines in a file"
            whose = f" for {self._devices.texts[owner]}" if owner >= 0 else ""
            explain_none_held_out(f"{self._path}{whose}", f"{reason}, and lines that were never trained on")


def _joined(parts_of_each: list[list[Array]]) -> Array:
    """One array of all the parts. They become views of it, so that nothing is held twice."""
    whole, first = np.concatenate([part for parts in parts_of_each for part in parts]), 0
    for parts in parts_of_each:
        end = first + sum(map(len, parts))
        parts[:], first = [whole[first:end]], end
    return whole


def _has_roles(records: Array) -> bool:
    return "roles" in (records.dtype.names or ())


def _by_series(records: Array) -> Iterator[tuple[tuple[int, int], Array]]:
    """Each device and recording, whose lines may be interleaved, and the places of its records."""
    if not _has_roles(records):
        yield (-1, -1), np.arange(len(records))
    elif len(roles := records["roles"]):
        for places in grouped((roles[:, 0].astype(np.int64) << 32) + roles[:, 1]):
            yield (int(roles[places[0], 0]), int(roles[places[0], 1])), places
