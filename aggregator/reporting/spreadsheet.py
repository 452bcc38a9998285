"""Runs as CSV, with a row for each device and round."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ...core.errors import UserError
from ...core.files import PathLike, replacing
from ...core.protocol.messages import Phase
from ..rounds.roster import stored_accounts
from ..store.database import Store, read_run
from .costs import CHOSEN_ENERGY, NO_ENERGY, chosen_sources, energy_by_device, span_columns
from .wording import one_line

_ANSWERED = {
    "updates": f"sum(merged) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_rows": f"max(rows) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_loss": f"max(loss) FILTER (WHERE phase = {Phase.TRAIN})",
    "weight": "max(weight)",
    **{name: f"sum({name})" for name in ("bytes_up", "bytes_down", "catch_up_bytes")},
    **{f"{span}_{figure}": sql for (span, figure), sql in span_columns().items()},
    "swap_bytes": "1024 * max(swap_kib)",
    "temperature_c": "max(temperature_c)",
    "throttled_bits": "max(throttled)",
}
_SCORED = ("accuracy", "held_out_loss")
_SPENT = ("energy_joules", "energy_above_idle_joules", "energy_metered_s")
_DESCRIBED = ("energy_source", "energy_covers", "energy_estimated", "board", "version")
COLUMNS = ("run", "round", "device", *_ANSWERED, *_SCORED, *_SPENT, *_DESCRIBED)


def cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe, as does what follows a semicolon."""
    if not isinstance(value, str):
        return value
    # Where the decimal mark is a comma, spreadsheets split cells at semicolons.
    pieces = one_line(value).split(";")
    return ";".join("'" * piece.lstrip(' "').startswith(("=", "+", "-", "@")) + piece for piece in pieces)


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
    with text_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for run in runs:
            with read_run(run) as store:
                writer.writerows(_rows(store, cell(str(run))))


def _rows(store: Store, run: object) -> Iterator[list[Any]]:
    energy = energy_by_device(store)
    facts = {name: vars(account) | energy.get(name, NO_ENERGY) for name, account in stored_accounts(store).items()}
    described = {name: [cell(each[key]) for key in _DESCRIBED] for name, each in facts.items()}
    # A meter may report in a round that its device sat out, so the rows are those of either table.
    query = f"""
        WITH answered AS (SELECT round, device, {", ".join(f"{sql} AS {name}" for name, sql in _ANSWERED.items())}
            FROM answers GROUP BY round, device),
        spent AS (SELECT round, device, sum(joules) AS j, sum(above_idle_joules) AS above, sum(metered_s) AS s
            FROM {CHOSEN_ENERGY} GROUP BY round, device)
        SELECT round, device, {", ".join(_ANSWERED)}, accuracy, loss, j, above, s
        FROM (SELECT round, device FROM answered UNION SELECT round, device FROM spent)
        LEFT JOIN answered USING (round, device) LEFT JOIN spent USING (round, device)
        LEFT JOIN scores USING (round, device) ORDER BY round, device"""
    for round, device, *figures in store.db.execute(query, (chosen_sources(energy),)):
        yield [run, round, cell(device), *figures, *described.get(device, [None] * len(_DESCRIBED))]
