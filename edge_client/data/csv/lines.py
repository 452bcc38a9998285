"""The parsed lines of one CSV file, which may be growing."""

import logging
import math
import os
from array import array
from typing import NamedTuple

import numpy as np

from ....core.errors import UserError
from ....core.rows import Columns
from ..table import Array
from .cells import Cells
from .columns import ROLES, find_column, named
from .layout import Record, find_layout, key, records
from .times import READINGS

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 26
_DAMAGED_LINES, _DAMAGED_SHARE = 3, 0.01


class Lines(NamedTuple):
    """`values` is (n, features). `target` is NaN on unlabelled lines. `times` is (n, READINGS).

    `roles` is (n, 3) where the file has any of `ROLES`, with -1 for none. `breaks` follow a damaged line.
    """

    values: Array
    target: Array
    times: Array
    roles: Array
    breaks: list[int]


class Words(dict[str, int]):
    """Numbers each text in the order first seen."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


class LineReader:
    """`labels` numbers the classes, or is None for a numeric target. `words` numbers devices and recordings.

    In a log, a last line with no line end waits until it has one, and a few damaged lines are skipped. In a
    file by itself, that line counts if it looks whole, and damage is an error.
    """

    def __init__(self, path: str, columns: Columns, labels: Words | None, words: Words, is_log: bool) -> None:
        self._path, self._columns, self._labels, self._words, self._is_log = path, columns, labels, words, is_log
        self._restart()

    def _restart(self) -> None:
        self._values, self._target, self._times, self._roles = array("f"), array("d"), array("d"), array("i")
        self._breaks: list[int] = []
        self._line = self._offset = self._count = 0
        self._separator, self._signature = "", b""

    def read(self) -> Lines:
        """All lines so far. The arrays are views, and must be let go before the next call."""
        if self._separator and self._signature != self._sign():
            self._restart()
        if self._separator or self._begin():
            try:
                self._catch_up()
            except BaseException:
                self._restart()
                raise
        count = len(self._target)
        parts = (self._values, self._target, self._times, self._roles)
        values, target, times, roles = (np.frombuffer(part, part.typecode) for part in parts)
        shaped = values.reshape(count, len(self._columns.features))
        return Lines(shaped, target, times.reshape(-1, READINGS), roles.reshape(-1, len(ROLES)), self._breaks)

    def _sign(self) -> bytes:
        """What stays the same while a file is only appended to: its identity, and both ends of what was read."""
        with open(self._path, "rb") as file:
            size, number = min(self._offset, 4096), file.fileno()
            return b"%d" % os.fstat(number).st_ino + file.read(size) + os.pread(number, size, self._offset - size)

    def _begin(self) -> bool:
        columns = self._columns
        if (layout := find_layout(self._path, columns.label)) is None:
            return False
        self._names, self._header = named(layout, columns, self._path), [name for name in layout.names if name]
        keys = list(map(key, self._names))

        def place(name: str) -> int:
            if name.isdecimal() and name not in self._names:
                raise UserError(f"{self._path} has no column {name!r}. Add it, or export the model with this data.")
            return self._names.index(find_column(name, self._names, self._path))

        self._features, self._label = list(map(place, columns.features)), place(columns.label)
        self._time = list(map(place, columns.time)) if columns.window else []
        self._role_places = [
            keys.index(role) if role in keys and role != key(columns.label) else None for role in ROLES
        ]
        self._has_roles = any(at is not None for at in self._role_places)
        examples = (cell for at in (*self._features, self._label) for cell in layout.column(at))
        self._cells = Cells(examples, columns.missing, columns.decimal, layout.times(self._time))
        for at in () if columns.decimal else (*self._features, self._label):
            if cell := self._cells.doubtful(layout.column(at)):
                raise UserError(
                    f"{cell!r} in the column {self._names[at]} of {self._path} may have decimals or thousands. "
                    "Save it without thousands marks, or export with --decimal , or --decimal ."
                )
        self._separator, self._line, self._offset = layout.separator, layout.line, layout.offset
        return True

    def _catch_up(self) -> None:
        self._drop_unfinished()
        faults = []
        for record in records(self._path, self._separator, self._line, self._offset):
            if not record.ended and self._is_log:
                break
            try:
                if record.cells != self._header and [cell for cell in record.cells if cell] != self._header:
                    self._add(record)
                else:  # a logger that restarts writes its header again
                    self._breaks.append(self._count)
            except ValueError as error:
                if not record.ended:
                    log.warning("The last line of %s looks half written, and is left out.", self._path)
                    break
                faults.append(f"Line {record.line} of {self._path}: {error}.")
                self._breaks.append(self._count)
                if not self._is_log or len(faults) > 1000:
                    raise UserError(faults[0]) from None
            if record.ended:
                self._line, self._offset, self._count = record.line, record.offset, len(self._target)
            if len(self._values) > MAX_VALUES:
                raise UserError(f"{self._path} holds over {MAX_VALUES:,} values. Save data of this size as .npy.")
        if len(faults) > _DAMAGED_LINES + _DAMAGED_SHARE * self._count:
            raise UserError(faults[0])
        if faults:
            log.warning("Skipped %d damaged line(s). %s", len(faults), faults[0])
        self._signature = self._sign()

    def _drop_unfinished(self) -> None:
        widths = (len(self._columns.features), 1, READINGS, len(ROLES))
        for part, width in zip((self._values, self._target, self._times, self._roles), widths, strict=True):
            del part[self._count * width :]

    def _add(self, record: Record) -> None:
        width, reader = len(self._names), self._cells
        # A logger may leave an empty last label out altogether.
        fewest = width - (self._label == width - 1)
        if len(record.cells) > width or record.width < fewest:
            raise ValueError(f"it has {record.width} cells, not {width}. Correct or remove it")
        cells = record.cells + [""] * (width - len(record.cells))
        values = [reader.number(cells[at]) for at in self._features]
        times = reader.moment(" ".join(cells[at] for at in self._time).strip()) if self._time else ()
        roles = self._read_roles(cells) if self._has_roles else ()
        if self._labels is None:
            target = reader.number(cells[self._label])
        elif (label := reader.label(cells[self._label])) is None:
            target = math.nan
        elif (
            not record.ended
            and any(known != label and known.startswith(label) for known in self._labels)
            and label not in self._labels
        ):
            raise ValueError("its label is cut short")
        else:
            target = self._labels[label]
        self._values.extend(values)
        self._target.append(target)
        self._times.extend(times)
        self._roles.extend(roles)

    def _read_roles(self, cells: list[str]) -> list[int]:
        device, recording, is_test = (None if at is None else cells[at] for at in self._role_places)
        if device == "":
            raise ValueError("its device is empty. Name the owner of every line")
        flag = -1 if is_test is None else self._cells.number(is_test or "0")
        if is_test is not None and flag not in (0, 1):
            raise ValueError(f"is_test is {is_test!r}. Use 1 and 0, or True and False")
        return [self._words[device] if device else -1, self._words[recording] if recording else -1, int(flag)]
