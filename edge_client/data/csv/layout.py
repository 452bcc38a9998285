"""Finds a CSV file's separator and header, and reads its records from any point on."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ....core.errors import UserError
from ....core.notices import notice
from .cells import is_blank, is_moment, is_number
from .counters import counts_lines, suggests_counter, suggests_time

_SEPARATORS = "\t;|, "  # in the order tried: commas and spaces also occur inside cells
_HEAD_LINES, _HEAD_BYTES = 500, 1 << 18
_FEWEST_HEAD_LINES = 20  # however long they are
_MOST_OPENING_LINES = 2  # a logger may write a header and units before its first reading
_TITLE_SHARE = 0.6
_FEWEST_COUNTED_LINES = 4  # in fewer, a reading may rise by ones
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
    """`names` is empty for a column of row names, and counts from 1 without a header. Data starts after `line`.

    `width` is the usual number of cells in a line, empty ones included. With `has_row_names`, the header has no cell
    at all above the first column.
    """

    separator: str
    names: tuple[str, ...]
    has_header: bool
    line: int
    offset: int
    examples: list[list[str]]
    width: int
    has_row_names: bool

    @property
    def written_names(self) -> tuple[str, ...]:
        """The header's cells, which are what a column's number counts."""
        return self.names[1:] if self.has_row_names else self.names

    def column(self, place: int) -> list[str]:
        """The first values of a column, less the missing ones."""
        return _column(self.examples, place)

    def times(self, places: Sequence[int]) -> list[str]:
        """The first times, where the columns at `places` hold a time between them."""
        return [" ".join(parts) for parts in zip(*map(self.column, places), strict=False)]


def key(name: str) -> str:
    """What is left of a column's name when letter case, spaces, underscores and a closing semicolon do not count."""
    return "".join(name.rstrip(";").casefold().replace("_", " ").split())


def records(path: str, separator: str, line: int = 0, offset: int = 0) -> Iterator[Record]:
    """The records that hold anything, other than comments, from byte `offset` on."""
    ended = True

    def lines(file: io.TextIOWrapper) -> Iterator[str]:
        nonlocal line, offset, ended
        while ended and (text := file.readline(_LONGEST_LINE)):
            line, ended = line + 1, text.endswith(("\n", "\r"))
            if len(text) == _LONGEST_LINE:
                raise UserError(
                    f"Line {line} of {path} is over {_LONGEST_LINE:,} characters. Is it a CSV file?",
                    notice=notice("damaged line", line=line),
                )
            try:
                offset += len(text.encode(errors="strict" if ended else "surrogateescape"))
            except UnicodeError:
                raise UserError(
                    f"Line {line} of {path} is not UTF-8 text. Save the file as CSV UTF-8.",
                    notice=notice("unreadable file"),
                ) from None
            yield text.lstrip("\ufeff\0")  # a power cut leaves NULs

    with open(path, "rb") as raw:
        raw.seek(offset)
        text = io.TextIOWrapper(raw, "utf-8", "surrogateescape", newline="")
        try:
            for row in csv.reader(lines(text), delimiter=separator, skipinitialspace=True):
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1].strip(",;\x1a"):
                    cells.pop()
                if cells and cells[-1].endswith(";"):  # some loggers end each line with one
                    cells[-1] = cells[-1].rstrip("; ")
                if cells and not (cells[0].startswith("#") and len(cells) == 1):
                    yield Record(cells, len(row), line, offset, ended)
        except csv.Error as error:
            raise UserError(
                f"Cannot read line {line} of {path}: {error}. Look for an unclosed quote above it.",
                notice=notice("damaged line", line=line),
            ) from None


def mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


class _Head:
    """A file's first records, split at one separator. Their later half, `body`, lies below any title and header."""

    def __init__(self, path: str, separator: str) -> None:
        self.path, self.separator = path, separator
        self.records: list[Record] = []
        for record in islice(records(path, separator), _HEAD_LINES):
            self.records.append(record)
            if record.offset > _HEAD_BYTES and len(self.records) > _FEWEST_HEAD_LINES:
                break
        self.body = self.records[len(self.records) // 2 :]

    def is_table(self) -> bool:
        """The separator is right if it splits half of the body into cells, one of them a number."""
        split = sum(len(record.cells) > 1 and any(map(is_number, record.cells)) for record in self.body)
        return 2 * split >= max(1, len(self.body))

    @cached_property
    def usual_cells(self) -> int:
        return _commonest(len(record.cells) for record in self.body)

    @cached_property
    def usual_width(self) -> int:
        """With the empty cells at the end of a line."""
        return _commonest(record.width for record in self.body)

    @cached_property
    def _numeric_places(self) -> list[int]:
        body = [record.cells for record in self.body]
        return [place for place in range(self.usual_cells) if mostly_numbers(_column(body, place))]

    @cached_property
    def _most_title_cells(self) -> float:
        return max(1, _TITLE_SHARE * min(map(_filled_cells, self.body)))

    def is_title(self, record: Record) -> bool:
        """A title or a remark is clearly shorter than the body's shortest line."""
        return _filled_cells(record) <= self._most_title_cells

    def is_data(self, record: Record, label: str) -> bool:
        """Data has numbers where the body does. So may a header, but it holds the label's name or counts from 0."""
        if self.is_title(record) or not mostly_numbers(self._where_numbers_belong(record)):
            return False
        names_label = label and not is_number(label) and key(label) in map(key, record.cells)
        return not names_label and not _is_pandas_header(record)

    def is_units(self, record: Record) -> bool:
        """A line between the header and the data has no number where the body does."""
        return not any(map(is_number, self._where_numbers_belong(record)))

    def _where_numbers_belong(self, record: Record) -> list[str]:
        cells = record.cells
        return [cells[place] for place in self._numeric_places if place < len(cells) and not is_blank(cells[place])]


def _column(lines: list[list[str]], place: int) -> list[str]:
    return [cells[place] for cells in lines if place < len(cells) and not is_blank(cells[place])]


def _commonest(counts: Iterable[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def _filled_cells(record: Record) -> int:
    return sum(map(bool, record.cells))


def _is_pandas_header(record: Record) -> bool:
    """pandas calls unnamed columns 0, 1, 2 and so on. Just 0 and 1 may well be data."""
    cells = [cell for cell in record.cells if cell]
    return len(cells) > 2 and cells == [str(number) for number in range(len(cells))]


def _header_names(head: _Head, header: Record) -> tuple[str, ...]:
    """Without the # that makes a header a comment. A # by itself names a column, if there is one for it."""
    first, *others = header.cells
    if first == "#" and head.separator.isspace() and head.usual_cells <= len(others):
        return tuple(others)
    return (first.lstrip("# ") or first, *others)


def _has_row_names(head: _Head, header: Record, names: tuple[str, ...], data: list[Record]) -> bool:
    """R starts each line with a name of its own, and writes nothing above these, so its header is one cell short.

    Where the last column is empty, such lines look like those of a logger that ends each with a separator.
    """
    count = len(names)
    if header.width > len(header.cells) or count + 1 not in (head.usual_cells, head.usual_width):
        return False
    firsts = [record.cells[0] for record in head.body]
    are_distinct = len(set(firsts)) == len(firsts)
    if head.usual_cells == count + 1:
        if not are_distinct:
            raise UserError(f"{head.path} has {count} names for {count + 1} columns. Name every column.")
        return True
    if not are_distinct or is_moment(firsts[0]) or any(is_number(cell) and not cell.isdecimal() for cell in firsts):
        return False
    return _quotes_only_some_cells(head.path, head.body[-1].line) or _count_has_no_name(head, names, data)


def _count_has_no_name(head: _Head, names: tuple[str, ...], data: list[Record]) -> bool:
    """Whether lines that end with an empty cell begin with a count that the header's first name is not meant for."""
    if len(data) < _FEWEST_COUNTED_LINES or not counts_lines([record.cells[0] for record in data]):
        return False
    if suggests_counter(names[0]):
        return False
    if suggests_time(names[0]):  # it names the count, unless the next cell is a time that would be left with no name
        return any(map(is_moment, head.body[0].cells[1:2])) and not any(map(suggests_time, names[1:2]))
    if any(len(record.cells) == record.width == len(names) + 1 for record in data):
        return True
    raise UserError(
        f"The lines of {head.path} begin with a count and end with an empty cell, and its header is one name short. "
        f"If the count is {names[0]}, end the header with a separator too. If it is not, give it a name.",
        notice=notice("unreadable file"),
    )


def _quotes_only_some_cells(path: str, line: int) -> bool:
    """R quotes a row's name, and not the numbers after it."""
    with open(path, encoding="utf-8", errors="replace") as file:
        text = next(islice(file, line - 1, None), "")
    return text.startswith('"') and not text.rstrip().endswith('""')


def find_layout(path: str, label: str = "") -> Dialect | None:
    """None if the file has no rows yet. A line that holds `label` is the header, even if its names are numbers."""
    for separator in _SEPARATORS:
        if (head := _Head(path, separator)).is_table():
            return _layout(head, label)
    if len(_Head(path, _SEPARATORS[-1]).records) <= _MOST_OPENING_LINES:
        return None
    raise UserError(
        f"{path} has no columns of numbers. Give it features and a label, separated by commas. "
        "A lone column of readings needs a time column beside it. "
        "Text needs a model that takes tokens, exported with its tokenizer.",
        notice=notice("unreadable file"),
    )


def _layout(head: _Head, label: str) -> Dialect | None:
    """The header is the fullest line above the data that is no title."""
    lines = head.records
    start = next((at for at, record in enumerate(lines) if head.is_data(record, label)), None)
    if start is None:
        return None
    above = [at for at in range(start) if not head.is_title(lines[at])]
    if above:
        header = max(above, key=lambda at: _filled_cells(lines[at]))
        start = next(at for at in range(header + 1, start + 1) if not head.is_units(lines[at]))
        names = _header_names(head, lines[header])
        has_row_names = _has_row_names(head, lines[header], names, lines[start:])
    else:
        names, has_row_names = numbered(max(len(record.cells) for record in lines[start:])), False
    return Dialect(
        separator=head.separator,
        names=("", *names) if has_row_names else names,
        has_header=bool(above),
        line=lines[start - 1].line if start else 0,
        offset=lines[start - 1].offset if start else 0,
        examples=[record.cells for record in lines[start:]],
        width=head.usual_width,
        has_row_names=has_row_names,
    )


def numbered(count: int) -> tuple[str, ...]:
    """The names of columns that have no header."""
    return tuple(str(place + 1) for place in range(count))


def first_layout(files: Sequence[str], label: str = "") -> Dialect:
    for file in files:
        if layout := find_layout(file, label):
            return layout
    raise UserError(f"{files[0]} has no rows of numbers. Give it a line for each example.", notice=notice("no rows"))
