"""Turns the text of one CSV file into records of numbers: a block at a time where it is clean, or line by line."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ....core.errors import UserError
from ....core.notices import LABEL, notice
from ....core.rows import Columns
from ..table import Array
from .cells import Cells
from .columns import ROLES, find_column, named
from .layout import Dialect, Record, key
from .times import READINGS

_NO_ROLE = -1


class Words(dict[str, int]):
    """Numbers each text in the order first seen."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def add(self, text: str) -> int:
        self.texts.append(text)
        return self.setdefault(text, len(self))

    __missing__ = add


class LineParser:
    """Each line becomes one record of `dtype`. These are its fields, of which the last three are not always there:

    - `values`, the features, with NaN for a missing one.
    - `target`: a number for each label or, unless `numeric`, a place in `labels`. NaN on an unlabelled line.
    - `times`: every reading of the time for windows, and otherwise one, which only tells lines apart.
    - `roles`: places in `words` of the device and the recording, and is_test. -1 stands for none.
    - `breaks`: how many damaged lines and repeated headers came before. No window spans one.
    """

    def __init__(self, path: str, layout: Dialect, columns: Columns, *, numeric: bool) -> None:
        self.labels, self.words = Words(), Words()
        self._separator, self._numeric, self._windowed = layout.separator, numeric, bool(columns.window)
        names = self._names = named(layout, columns, path)
        self._header = [name for name in layout.names if name]

        def place(name: str, column: int | None = None) -> int:
            try:
                if name.isdecimal() and name not in names:
                    raise UserError(f"{path} has no column {name!r}. Add it, or export the model with this data.")
                return names.index(find_column(name, names, path))
            except UserError as error:
                error.notice = None if column is None else notice("missing column", column=column)
                raise

        self._features = [place(name, column) for column, name in enumerate(columns.features)]
        self._targets = [place(name, LABEL) for name in columns.labels]
        try:
            self._time = list(map(place, columns.time))
        except UserError:
            if self._windowed:
                raise
            self._time = []
        keys = list(map(key, names))
        self._roles = [keys.index(role) if role in keys and role != key(columns.label) else None for role in ROLES]
        self._has_roles = any(at is not None for at in self._roles)
        examples = (cell for at in (*self._features, *self._targets) for cell in layout.column(at))
        self._cells = Cells(examples, columns.missing, columns.decimal, layout.times(self._time))
        for at in () if columns.decimal else (*self._features, *self._targets):
            if cell := self._cells.doubtful(layout.column(at)):
                raise UserError(
                    f"{cell!r} in the column {names[at]} of {path} may have decimals or thousands. "
                    "Save it without thousands marks, or export with --decimal , or --decimal .",
                    notice=notice("doubtful decimals"),
                )
        target = ("target", "<f8", (len(self._targets),)) if numeric else ("target", "<f4")
        fields: list[Any] = [("values", "<f4", (len(self._features),)), target]
        if self._time:
            fields.append(("times", "<f8", (READINGS if self._windowed else 1,)))
        if self._has_roles:
            fields.append(("roles", "<i4", (len(ROLES),)))
        if self._windowed:
            fields.append(("breaks", "<i4"))
        self.dtype = np.dtype(fields)

    def is_header(self, cells: Sequence[str]) -> bool:
        """A logger that restarts writes its header again."""
        return [cell for cell in cells if cell] == self._header

    def line(self, record: Record, breaks: int) -> tuple[Any, ...]:
        """ValueError if the line is damaged."""
        width = len(self._names)
        # A logger may leave an empty last label out altogether.
        fewest = width - (width - 1 in self._targets)
        if len(record.cells) > width or record.width < fewest:
            raise ValueError(f"it has {record.width} cells, not {width}. Correct or remove it")
        cells = record.cells + [""] * (width - len(record.cells))
        values = [self._cells.number(cells[at]) for at in self._features]
        rest: list[Any] = []
        if self._time:
            rest.append(self._moment(" ".join(cells[at] for at in self._time).strip()))
        if self._has_roles:
            readers = zip(self._role_readers(), self._roles, strict=True)
            rest.append([_NO_ROLE if at is None else read(cells[at]) for read, at in readers])
        if self._windowed:
            rest.append(breaks)
        if self._numeric:
            return values, [self._cells.number(cells[at]) for at in self._targets], *rest
        label = None if record.ended else self._cells.label(cells[self._targets[0]])
        if label and label not in self.labels and any(known.startswith(label) for known in self.labels):
            raise ValueError("its label is cut short")
        return values, self._class(cells[self._targets[0]]), *rest

    def block(self, text: bytes, breaks: int) -> Array | None:
        """The records of whole lines, one for each, as `line` would give them. None if any needs a closer look."""
        with suppress(ValueError, csv.Error):
            if columns := self._split(text.decode()):
                return self._convert(columns, breaks)
        return None

    def _split(self, text: str) -> list[tuple[str, ...]] | None:
        if any(odd in text for odd in "\0\ufeff\x1a;" if odd != self._separator):  # `records` tidies these away
            return None
        lines = io.StringIO(text, newline="").readlines()
        rows = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True))
        if not len(rows) == len(lines) == text.count("\n"):
            return None
        columns, width = list(zip(*rows, strict=True)), len(self._names)
        if len(columns) < width or any("".join(column).strip() for column in columns[width:]):
            return None
        return columns

    def _convert(self, columns: list[tuple[str, ...]], breaks: int) -> Array | None:
        records = np.empty(len(columns[0]), self.dtype)
        for place, at in enumerate(self._features):
            records["values"][:, place] = self._cells.numbers(columns[at])
        telling = (*self._targets, *self._features)[0]
        if self._names[telling] in columns[telling] and any(map(self.is_header, zip(*columns, strict=True))):
            return None
        if self._time:
            times = columns[self._time[0]]
            if len(self._time) > 1:
                parts = zip(*(map(str.strip, columns[at]) for at in self._time), strict=True)
                times = list(map(" ".join, parts))
            seconds = self._cells.plain_moments(times)
            records["times"] = _each(self._moment, times) if seconds is None else seconds[:, None]
        if self._has_roles:
            for place, (read, at) in enumerate(zip(self._role_readers(), self._roles, strict=True)):
                records["roles"][:, place] = _NO_ROLE if at is None else _each(read, columns[at])
        if self._windowed:
            records["breaks"] = breaks
        if self._numeric:
            for place, at in enumerate(self._targets):
                records["target"][:, place] = self._cells.numbers(columns[at])
        else:
            records["target"] = _each(self._class, columns[self._targets[0]])
        unlabelled = np.isnan(records["target"]).all(axis=1) if self._numeric else np.isnan(records["target"])
        if (unlabelled & np.isnan(records["values"]).all(axis=1)).any():
            return None  # perhaps no line at all, but a comment or a row of separators
        return records

    def _class(self, cell: str) -> float:
        label = self._cells.label(cell) if cell.strip(",;") else None
        return math.nan if label is None else self.labels[label]

    def _moment(self, cell: str) -> Sequence[float]:
        if self._windowed:
            return self._cells.moment(cell)
        with suppress(ValueError):  # only windows depend on times
            return [min(reading for reading in self._cells.moment(cell) if not math.isnan(reading))]
        return [math.nan]

    def _role_readers(self) -> tuple[Callable[[str], int], ...]:
        return self._device, self._recording, self._is_test

    def _device(self, cell: str) -> int:
        if not cell:
            raise ValueError("its device is empty. Name the owner of every line")
        return self.words[cell]

    def _recording(self, cell: str) -> int:
        return self.words[cell] if cell else _NO_ROLE

    def _is_test(self, cell: str) -> int:
        if (flag := self._cells.number(cell or "0")) not in (0, 1):
            raise ValueError(f"is_test is {cell!r}. Use 1 and 0, or True and False")
        return int(flag)


def _each(read: Callable[[str], Any], column: Sequence[str]) -> list[Any]:
    """`read` of each cell, called once for each distinct one."""
    found = {cell: read(cell.strip()) for cell in dict.fromkeys(column)}
    return list(map(found.__getitem__, column))
