"""CSV files with a column of text. They have a header, and their cells are taken just as they are written."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from ....core.errors import UserError
from ....core.notices import notice
from .cells import is_moment
from .layout import Dialect, Record, key, mostly_numbers

_FORMS = (("\t", True), ("\t", False), (",", True), (";", True), ("|", True))  # a separator, and whether quotes count
_HEAD_RECORDS, _HEAD_CHARACTERS = 2000, 1 << 20
_LONGEST_LINE = 1 << 20
_USUAL_NAMES = ("text", "sentence", "review", "tweet", "question", "utterance")
_WORDS = re.compile(r"[^\W\d]\W* +\W*[^\W\d]|[^\W\d\0-\u052f]")  # two words, or a script that may have no spaces
_MOST_NUMBER_COLUMNS = 2  # a label and an id


@dataclass(frozen=True)
class TextLayout(Dialect):
    """Tab-separated corpora often have no `quoting`, so that a quote is a character like any other."""

    quoting: bool

    def prose_columns(self) -> list[str]:
        """The names of the columns that hold text, likeliest first."""
        columns = {name: self.column(place) for place, name in enumerate(self.names) if name}
        found = [name for name, cells in columns.items() if _is_prose(name, cells)]
        return sorted(found, key=lambda name: (key(name) not in _USUAL_NAMES, -sum(map(len, columns[name]))))

    def records(self, path: str, *, is_log: bool) -> Iterator[Record]:
        """Those below the header, less its repeats. The last record of a log is left until it has been ended."""
        header = list(self.names)
        for record in _records(path, self.separator, quoting=self.quoting, is_log=is_log):
            if record.line > self.line and record.cells != header:
                yield record


def _is_prose(name: str, cells: Sequence[str]) -> bool:
    if not cells or mostly_numbers(cells) or is_moment(cells[0]):
        return False
    return key(name) in _USUAL_NAMES or 2 * len({cell for cell in cells if _WORDS.search(cell)}) > len(cells)


def _records(path: str, separator: str, *, quoting: bool, is_log: bool) -> Iterator[Record]:
    """Their `offset` counts characters."""
    line, first_line, offset, ended, is_exhausted = 0, 1, 0, True, False

    def lines() -> Iterator[str]:
        nonlocal line, offset, ended, is_exhausted
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            while text := file.readline(_LONGEST_LINE):
                line, offset, ended = line + 1, offset + len(text), text.endswith(("\n", "\r"))
                if len(text) == _LONGEST_LINE:
                    raise csv.Error(f"it is over {_LONGEST_LINE:,} characters")
                if is_log and not ended:
                    break
                text.encode()
                yield text.lstrip("\ufeff\0")
        is_exhausted = True

    quotes = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    try:
        for row in csv.reader(lines(), delimiter=separator, quoting=quotes, skipinitialspace=True, strict=True):
            cells, first_line = [cell.strip() for cell in row], line + 1
            while cells and not cells[-1].strip("\x1a"):
                cells.pop()
            if cells:
                yield Record(cells, len(row), line, offset, ended)
    except UnicodeError:
        raise UserError(
            f"Line {line} of {path} is not UTF-8 text. Save the file as CSV UTF-8.", notice=notice("unreadable file")
        ) from None
    except csv.Error as error:
        if not (is_log and is_exhausted):
            raise UserError(
                f"Cannot read line {first_line} of {path}: {error}. Close each quote, and double those within a text.",
                notice=notice("damaged line", line=first_line),
            ) from None


def _head(path: str, separator: str, quoting: bool) -> list[Record]:
    """The first records, up to any that cannot be read."""
    head: list[Record] = []
    try:
        for record in islice(_records(path, separator, quoting=quoting, is_log=False), _HEAD_RECORDS):
            head.append(record)
            if record.offset > _HEAD_CHARACTERS:
                break
    except UserError as error:
        if not head and error.notice and error.notice.kind == "unreadable file":
            raise
    return head


def find_text_layout(path: str) -> TextLayout | None:
    """None if the file has no table yet. The right separator splits the most records into equally many cells."""
    found: list[tuple[int, TextLayout]] = []
    for separator, quoting in _FORMS:
        head = _head(path, separator, quoting)
        widths = Counter(record.width for record in head if len(record.cells) > 1)
        for width, count in widths.most_common(1):
            full = (at for at, record in enumerate(head) if 2 * sum(map(bool, record.cells)) > width == record.width)
            if (at := next(full, None)) is not None:
                header, examples = head[at], [record.cells for record in head[at + 1 :]]
                layout = TextLayout(
                    separator=separator,
                    names=tuple(header.cells),
                    has_header=True,
                    line=header.line,
                    offset=header.offset,
                    examples=examples,
                    width=width,
                    has_row_names=False,
                    quoting=quoting,
                )
                found.append((count, layout))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def first_text_layout(files: Sequence[str]) -> TextLayout:
    for file in files:
        if (layout := find_text_layout(file)) and layout.examples:
            return layout
    raise UserError(
        f"{files[0]} has no rows that can be read. Give it a header, and a text and a label on each line.",
        notice=notice("no rows"),
    )


def holds_texts(files: Sequence[str]) -> bool:
    """A guess, for want of a bundle to say so. A log of readings with a column of remarks is not meant."""
    with suppress(UserError):
        layout = first_text_layout(files)
        numbers = sum(mostly_numbers(layout.column(place)) for place in range(len(layout.names)))
        return numbers <= _MOST_NUMBER_COLUMNS and bool(layout.prose_columns())
    return False
