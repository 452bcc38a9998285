"""Labelled texts in CSV files, as rows of tokens."""

import logging
import math
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ....core.errors import UserError
from ....core.notices import LABEL, notice, warn
from ....core.rows import Input, Text
from ..csv.cells import Cells
from ..csv.columns import find_column
from ..csv.layout import key
from ..csv.texts import TextLayout, find_text_layout
from ..held_out import explain_none_held_out, is_held_out
from ..inputs import NamedArrays
from ..table import Array, Table
from .tokenizing import Encoded, Tokenizer

log = logging.getLogger(__name__)

MAX_TOKENS = 1 << 24  # they take 80 MiB
_TRUTHS = {"1": True, "true": True, "0": False, "false": False, "": False}


class Example(NamedTuple):
    """`device` and `is_test` are None if the file has no such column."""

    text: str
    label: str | float
    device: str | None
    is_test: bool | None


def examples(path: Path, files: Sequence[str], columns: Text, *, numeric: bool = False) -> Iterator[Example]:
    """The lines that have both a text and a label. In a folder, which may hold growing logs, damage is skipped."""
    damaged: list[UserError] = []
    for file in files:
        if layout := find_text_layout(file):
            yield from _examples_in(file, layout, columns, damaged if path.is_dir() else None, numeric=numeric)
    if count := len(damaged):
        warn(log, notice("lines skipped", lines=count), "Skipped %d damaged line(s). %s", count, damaged[0])


def _place(name: str, layout: TextLayout, file: str, column: int) -> int:
    try:
        return layout.names.index(find_column(name, layout.names, file))
    except UserError as error:
        raise UserError(str(error), notice=notice("missing column", column=column)) from None


def _examples_in(
    file: str, layout: TextLayout, columns: Text, damaged: list[UserError] | None, *, numeric: bool
) -> Iterator[Example]:
    text, label = _place(columns.column, layout, file, 0), _place(columns.label, layout, file, LABEL)
    roles = {key(name): place for place, name in enumerate(layout.names)}
    values, width = Cells(layout.column(label), columns.missing, ""), len(layout.names)

    def example(cells: list[str]) -> Example | None:
        if len(cells) > width:
            raise ValueError(f"it has {len(cells)} cells, and the header {width}. Put quotes around the text")
        cells = cells + [""] * (width - len(cells))
        if not cells[text] or (name := values.label(cells[label])) is None:
            return None
        if "istest" in roles and cells[roles["istest"]].lower() not in _TRUTHS:
            raise ValueError("is_test must be True or False, or 1 or 0. Correct it")
        if numeric and math.isnan(values.number(cells[label])):
            return None
        return Example(
            text=cells[text],
            label=values.number(cells[label]) if numeric else name,
            device=cells[roles["device"]] if "device" in roles else None,
            is_test=_TRUTHS[cells[roles["istest"]].lower()] if "istest" in roles else None,
        )

    for record in layout.records(file, is_log=damaged is not None):
        try:
            if found := example(record.cells):
                yield found
        except ValueError as error:
            fault = UserError(
                f"Line {record.line} of {file}: {error}.", notice=notice("damaged line", line=record.line)
            )
            if damaged is None:
                raise fault from None
            damaged.append(fault)


class Texts:
    """Remembers what it has encoded, so that in a growing file only new texts need the tokenizer."""

    def __init__(self, path: Path, columns: Text, inputs: Sequence[Input], tokenizer: Callable[[], bytes]) -> None:
        self._path, self._columns, self._inputs, self._tokenizer = path, columns, inputs, tokenizer
        self._digests = array("Q")
        self._tokens, self._mask = Encoded(inputs).tokens_and_mask()

    def read(self, files: Sequence[str], *, numeric: bool) -> Table:
        """For want of `is_test`, a text's tokens decide whether it is held out. So it never changes sides."""
        encoded, digests, tokenizer = Encoded(self._inputs), array("Q"), None
        labels, owners, sides = [], [], []
        shared: dict[object, object] = {}  # one string for all the rows that have it
        for row, (text, label, device, is_test) in enumerate(
            examples(self._path, files, self._columns, numeric=numeric)
        ):
            self._check_size(row + 1)
            digests.append(xxhash.xxh3_64_intdigest(text.encode()))
            if row < len(self._digests) and self._digests[row] == digests[row]:
                encoded.add(self._tokens[row].tolist(), self._mask[row].tolist())
            else:
                tokenizer = tokenizer or Tokenizer(self._tokenizer())
                encoded.add(*tokenizer.encode(text))
            labels.append(label if numeric else shared.setdefault(label, label))
            owners.append(shared.setdefault(device, device))
            sides.append(is_test)
        if not digests:
            raise UserError(
                f"No line of {self._path} has both a text and a label. It needs a header, and cells under "
                f"{self._columns.column} and {self._columns.label}.",
                notice=notice("no rows"),
            )
        self._digests, (self._tokens, self._mask) = digests, encoded.tokens_and_mask()
        label_names, y = ((), np.array(labels, np.float32)) if numeric else _numbered(labels)
        device_names, device = ((), None) if None in owners else _numbered(owners)
        return Table(
            NamedArrays(encoded.by_input(), str(self._path)),
            y,
            device=device,
            source=str(self._path),
            labels=label_names,
            device_names=device_names,
            held_out=self._held_out(sides),
        )

    def _check_size(self, rows: int) -> None:
        if rows > (most := MAX_TOKENS // self._inputs[0].size):
            raise UserError(
                f"{self._path} has over {most:,} texts, which is the limit at this length. Move the oldest away.",
                notice=notice("too much data"),
            )

    def _held_out(self, chosen: list[bool | None]) -> Array:
        by_tokens = is_held_out(np.array([zlib.crc32(tokens) for tokens in self._tokens]))
        held_out = np.array([own if side is None else side for own, side in zip(by_tokens, chosen, strict=True)])
        if not held_out.any() and None in chosen:
            explain_none_held_out(str(self._path), "it has too few different texts")
        return held_out


def _numbered(names: list[str]) -> tuple[tuple[str, ...], Array]:
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(name, len(places)) for name in names], np.int32)
    return tuple(places), numbers
