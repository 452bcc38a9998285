"""Finds a CSV file's separator and header, and reads its records from any point on."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ....core.errors import UserError
from .cells import is_blank, is_number

_HEAD_LINES, _HEAD_BYTES = 500, 1 << 18
_LONGEST_LINE = 1 << 20


class Record(NamedTuple):
    """`cells` lacks the empty ones at the end, which `width` counts. `line` and `offset` are those read so far."""

    cells: list[str]
    width: int
    line: int
    offset: int
    ended: bool


@dataclass(frozen=True)
class Dialect:
    """`names` is empty for a column of row names, and counts from 1 without a header. Data starts after `line`."""

    separator: str
    names: tuple[str, ...]
    has_header: bool
    line: int
    offset: int
    examples: list[list[str]]

    def column(self, place: int) -> list[str]:
        """The first values of a column, less the missing ones."""
        return [cells[place] for cells in self.examples if place < len(cells) and not is_blank(cells[place])]

    def times(self, places: Sequence[int]) -> list[str]:
        """The first times, where the columns at `places` hold a time between them."""
        return [" ".join(parts) for parts in zip(*map(self.column, places), strict=False)]


def key(name: str) -> str:
    """What is left of a column's name when letter case, spaces and underscores do not count."""
    return "".join(name.casefold().replace("_", " ").split())


def records(path: str, separator: str, line: int = 0, offset: int = 0) -> Iterator[Record]:
    """The records that hold anything, other than comments, from byte `offset` on."""
    ended = True

    def lines(file: io.TextIOWrapper) -> Iterator[str]:
        nonlocal line, offset, ended
        while ended and (text := file.readline(_LONGEST_LINE)):
            line, ended = line + 1, text.endswith(("\n", "\r"))
            if len(text) == _LONGEST_LINE:
                raise UserError(f"Line {line} of {path} is over {_LONGEST_LINE:,} characters. Is it a CSV file?")
            try:
                offset += len(text.encode(errors="strict" if ended else "surrogateescape"))
            except UnicodeError:
                raise UserError(f"Line {line} of {path} is not UTF-8 text. Save the file as CSV UTF-8.") from None
            yield text.lstrip("\ufeff\0")  # a power cut leaves NULs

    with open(path, "rb") as raw:
        raw.seek(offset)
        text = io.TextIOWrapper(raw, "utf-8", "surrogateescape", newline="")
        try:
            for row in csv.reader(lines(text), delimiter=separator, skipinitialspace=True):
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1].strip(",;\x1a"):
                    cells.pop()
                if cells and not (cells[0].startswith("#") and len(cells) == 1):
                    yield Record(cells, len(row), line, offset, ended)
        except csv.Error as error:
            raise UserError(
                f"Cannot read line {line} of {path}: {error}. Look for an unclosed quote above it."
            ) from None


def _head(path: str, separator: str) -> list[Record]:
    head = []
    for record in islice(records(path, separator), _HEAD_LINES):
        head.append(record)
        if record.offset > _HEAD_BYTES and len(head) > 20:
            break
    return head


def mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def find_layout(path: str, label: str = "") -> Dialect | None:
    """None if the file has no rows yet. A line that holds `label` is the header, even if its names are numbers."""
    head: list[Record] = []
    for separator in "\t;|, ":  # commas and spaces also occur inside cells
        head = _head(path, separator)
        body = [record.cells for record in head[len(head) // 2 :]]
        if sum(len(cells) > 1 and any(map(is_number, cells)) for cells in body) * 2 >= max(1, len(body)):
            break
    else:
        if len(head) <= 2:
            return None
        raise UserError(f"{path} has no columns of numbers. Give it features and a label, separated by commas.")
    width = Counter(map(len, body)).most_common(1)[0][0]
    filled = [[cells[at] for cells in body if at < len(cells) and not is_blank(cells[at])] for at in range(width)]
    numeric = [at for at in range(width) if mostly_numbers(filled[at])]

    def size(record: Record) -> int:
        return sum(map(bool, record.cells))

    def numbers(record: Record) -> list[str]:
        return [record.cells[at] for at in numeric if at < len(record.cells) and not is_blank(record.cells[at])]

    def is_data(record: Record) -> bool:
        counting = [cell for cell in record.cells if cell] == list(map(str, range(size(record))))  # pandas' names
        named = label and not is_number(label) and key(label) in map(key, record.cells)
        return mostly_numbers(numbers(record)) and not named and not (counting and size(record) > 2)

    wide = min(size(record) for record in head[len(head) // 2 :]) * 0.6
    first = next((at for at, record in enumerate(head) if size(record) > max(1, wide) and is_data(record)), None)
    if first is None:
        return None
    above = [at for at in range(first) if size(head[at]) > max(1, wide)]
    if not above:
        names = tuple(str(at + 1) for at in range(max(len(record.cells) for record in head[first:])))
    else:
        at = max(above, key=lambda at: size(head[at]))
        names, header = tuple(head[at].cells), head[at]
        first = next(at for at in range(at + 1, first + 1) if any(map(is_number, numbers(head[at]))))  # skips units
        if width == len(names) + 1 and header.width == len(names):
            if len(set(filled[0])) < len(body):
                raise UserError(f"{path} has {len(names)} names for {width} columns. Name every column.")
            names = ("", *names)  # R writes no name above its row names
        names = (names[0].lstrip("# "), *names[1:])
    line, offset = (head[first - 1].line, head[first - 1].offset) if first else (0, 0)
    return Dialect(separator, names, bool(above), line, offset, [record.cells for record in head[first:]])


def first_layout(files: Sequence[str], label: str = "") -> Dialect:
    for file in files:
        if layout := find_layout(file, label):
            return layout
    raise UserError(f"{files[0]} has no rows of numbers. Give it a line for each example.")
