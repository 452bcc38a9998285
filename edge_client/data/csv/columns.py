"""Chooses what each column of a sample is for, and finds those columns again in a device's file."""

import logging
import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from ....core.errors import UserError, check_known
from ....core.rows import Columns
from .cells import is_moment
from .layout import Dialect, first_layout, key, mostly_numbers

log = logging.getLogger(__name__)

ROLES = ("device", "recording", "istest")
_LABELS = ("label", "y", "target", "class")
_TIME = re.compile(r"(date|time|datetime|timestamp|ts|unixtime|millis)\(?(s|ms|us|ns|utc)?\)?")
_ROW_NAME = re.compile(r"[,;]*|id|index|row|rownames|unnamed:\d+")


def find_column(wanted: str | int, names: Sequence[str], path: str | Path) -> str:
    """The column with that name or, failing that, that number from 1."""
    wanted, named = str(wanted), [name for name in names if name]
    matches = [name for name in named if name == wanted] or [name for name in named if key(name) == key(wanted)]
    if len(matches) > 1:
        raise UserError(f"{path} has {len(matches)} columns named {wanted}. Rename all but one.")
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(named):
        return named[int(wanted) - 1]
    if not matches:
        raise UserError(f"{path} has no column {wanted!r}. Its columns are: {', '.join(named[:40])}.")
    return matches[0]


def choose_columns(
    files: Sequence[str],
    *,
    label: str | int | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    time: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str = "",
) -> Columns:
    """By default, the features are all columns of numbers but the label, times, row names and `ROLES`."""
    layout, path = first_layout(files, str(label or "")), files[0]
    names = layout.names
    if decimal:
        check_known(decimal, ".,", "a decimal mark")
    if label is None:
        usual = [
            name
            for each in _LABELS
            for name in names
            if key(name) == each and (each != "y" or "x" not in map(key, names))
        ]
        if layout.has_header and not usual:
            raise UserError(
                f"Which column of {path} is to be predicted? Give --label: {', '.join(filter(None, names[:40]))}."
            )
        label = usual[0] if usual else names[-1]
    label = find_column(label, names, path)
    chosen, ignored, times = ([find_column(name, names, path) for name in given] for given in (features, ignore, time))
    if label in chosen:
        raise UserError(f"{label} is the label, so it cannot be a feature too. Take it out of --features.")
    markers = {marker.lower() for marker in missing}
    free = {
        name: [cell for cell in layout.column(at) if cell.lower() not in markers]
        for at, name in enumerate(names)
        if name not in (label, *ignored, *times, *chosen)
        and key(name) not in ROLES
        and not _ROW_NAME.fullmatch(key(name))
    }
    timely = [name for name, cells in free.items() if cells and (_TIME.fullmatch(key(name)) or is_moment(cells[0]))]
    if not times and timely:
        # A date and a clock are one time between them; any other time stands alone.
        pairs = (pair for pair in permutations(timely, 2) if is_moment(" ".join(free[name][0] for name in pair)))
        times = next(pairs, timely[:1])
    if not chosen:
        chosen = [name for name, cells in free.items() if name not in timely and mostly_numbers(cells)]
        if left := [name for name in free if name not in (*timely, *chosen)]:
            log.warning("Left out, as they begin with text or nothing: %s. --features names columns.", ", ".join(left))
    if not chosen:
        raise UserError(f"{path} has no column of numbers besides {label}. Name the inputs with --features.")
    return Columns(
        tuple(chosen),
        label,
        names,
        tuple(times),
        tuple(missing),
        decimal="," if decimal == "," else "." if decimal else "",
    )


def named(layout: Dialect, columns: Columns, path: str) -> tuple[str, ...]:
    """A file's columns in the bundle's words. Where it or the sample has no header, they go by their places."""
    numbered = columns.header and columns.header == tuple(str(at + 1) for at in range(len(columns.header)))
    if layout.has_header and not numbered:
        return layout.names
    for header in (columns.header, tuple(filter(None, columns.header))):
        if len(layout.names) == len(header):
            return header
    raise UserError(
        f"{path} has {len(layout.names)} columns, the model's sample had {len(columns.header)}, and one of them has "
        "no header to match them by. Give both a header, or the same columns."
    )
