"""Runs as CSV, with a row for each device and round."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ...core.errors import UserError
from ...core.files import PathLike, replacing
from ...core.outputs import check_output
from ..store.database import Store, read_run
from ..store.tables.device_rounds import DeviceRound
from .costs import energy_by_device, energy_figures
from .wording import one_line

_DESCRIBED = ("energy_source", "energy_covers", "energy_estimated", "board", "version")
# The columns that 0.1.0 lacked come last, so that the others keep their places.
_LATER = DeviceRound._fields.index("setup_wall_s")
COLUMNS = ("run", *DeviceRound._fields[:_LATER], *_DESCRIBED, *DeviceRound._fields[_LATER:])


def cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe, as does what follows a semicolon."""
    if not isinstance(value, str):
        return value
    # Where the decimal mark is a comma, spreadsheets split cells at semicolons.
    pieces = one_line(value).split(";")
    return ";".join(f"'{piece}" if _looks_like_a_formula(piece) else piece for piece in pieces)


def _looks_like_a_formula(text: str) -> bool:
    return text.lstrip(' "').startswith(("=", "+", "-", "@"))


@contextmanager
def text_file(path: PathLike) -> Iterator[TextIO]:
    """A file that appears whole or not at all."""
    try:
        with replacing(Path(path)) as file:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            yield text
            text.detach()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot write {path}: {cause}. Name a file in a folder that you can write to.") from None


def write_csv(runs: Sequence[PathLike], path: PathLike) -> None:
    """What was not measured is an empty cell."""
    check_output(Path(path), "a report's CSV", _is_report)
    with text_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for run in runs:
            with read_run(run) as store:
                writer.writerows(_rows(store, cell(str(run))))


def _is_report(path: Path) -> bool:
    """One to which the user has added a column is theirs."""
    with path.open(errors="replace") as file:
        header = file.readline(1 << 16).rstrip().split(",")
    return header[:3] == list(COLUMNS[:3]) and set(header) <= set(COLUMNS) and len(header) > len(_DESCRIBED)


def _rows(store: Store, run: object) -> Iterator[list[Any]]:
    energy = energy_by_device(store)
    described = {}
    for name, account in store.devices.accounts().items():
        facts = vars(account) | energy_figures(energy.get(name))
        described[name] = [cell(facts[key]) for key in _DESCRIBED]
    for row in store.device_rounds(energy.values()):
        round, device, *figures = row[:_LATER]
        yield [run, round, cell(device), *figures, *described.get(row.device, [None] * len(_DESCRIBED)), *row[_LATER:]]
