"""Chooses what each column of a sample is for, and finds those columns again in a device's file."""

import logging
import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from ....core.errors import UserError, check_known
from ....core.notices import notice
from ....core.rows import Columns
from .cells import is_moment
from .counters import counts_lines, is_clock, is_counter
from .layout import Dialect, first_layout, key, mostly_numbers, numbered

log = logging.getLogger(__name__)

ROLES = ("device", "recording", "istest")
_LABELS = ("label", "y", "target", "class")
_NO_LABEL = (
    "To forecast a column from its past, give --window N --horizon N. "
    "To find anomalies with no labels, give --task reconstruction."
)
_TIME = re.compile(r"(date|time|datetime|timestamp|ts|unixtime|millis)\(?(s|ms|us|ns|utc)?\)?")
_ROW_NAME = re.compile(r"[,;]*|#|id|index|row|rownames|unnamed:\d+")
_SERIAL_NUMBER = re.compile(
    r"(?<![a-z])(s/?n|serial)[ _]*(no|number)?[ _.:#=]*[a-z]*\d[\da-z-]*"  # one that is called so
    r"|([\da-f]{2}:){5}[\da-f]{2}"  # a MAC address
    r"|(?<![\da-z])(?=[a-f]*\d)[\da-f]{7,}(?![\da-z])",  # too long for a channel's number or a wavelength
    re.I,
)


def find_column(wanted: str | int, names: Sequence[str], path: str | Path) -> str:
    """The column with that name or, failing that, that number from 1. Columns with no name are counted too."""
    wanted, named = str(wanted), [name for name in names if name]
    matches = [name for name in named if name == wanted] or [name for name in named if key(name) == key(wanted)]
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        if not (name := names[int(wanted) - 1]):
            raise UserError(f"Column {wanted} of {path} has no name. Name it in the header, or choose another.")
        wanted, matches = name, [each for each in named if each == name]
    if len(matches) > 1:
        raise UserError(f"{path} has {len(matches)} columns named {wanted}. Rename all but one.")
    if not matches:
        raise UserError(f"{path} has no column {wanted!r}. Its columns are: {', '.join(named[:40])}.")
    return matches[0]


def choose_columns(
    files: Sequence[str],
    *,
    label: str | int | Sequence[str | int] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    time: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str = "",
    forecasts: bool = False,
    reconstructs: bool = False,
) -> Columns:
    """By default, the features are all columns of numbers but the label, times, counters, row names and `ROLES`.

    The labels of a model that `forecasts` are among its features. If no column is a label, every feature is.
    """
    wanted = [] if label is None else [label] if isinstance(label, str | int) else list(label)
    layout, path = first_layout(files, str(wanted[0]) if wanted else ""), files[0]
    names = layout.names
    if decimal:
        check_known(decimal, ".,", "a decimal mark")
    labels = list(dict.fromkeys(find_column(name, layout.written_names, path) for name in wanted))
    if not labels:
        labels = _named_as_label(layout, path) if forecasts or reconstructs else [usual_label(layout, path)]
    apart = [] if forecasts else labels
    chosen, ignored, times = (
        [find_column(name, layout.written_names, path) for name in given] for given in (features, ignore, time)
    )
    if not reconstructs and (both := [name for name in apart if name in chosen]):
        raise UserError(
            f"{both[0]} is the label, so it cannot be a feature too. Take it out of --features. {_NO_LABEL}"
        )
    markers = {marker.lower() for marker in missing}
    free = {
        name: [cell for cell in layout.column(at) if cell.lower() not in markers]
        for at, name in enumerate(names)
        if name not in (*apart, *ignored, *times, *chosen)
        and key(name) not in ROLES
        and not _ROW_NAME.fullmatch(key(name))
    }
    timely = [name for name, cells in free.items() if cells and (_TIME.fullmatch(key(name)) or is_moment(cells[0]))]
    numeric = [name for name, cells in free.items() if name not in timely and mostly_numbers(cells)]
    clocks = [name for name in numeric if is_clock(name, free[name], is_first=name == names[0])]
    counters = [name for name in numeric if is_counter(name, free[name], is_first=name == names[0])]
    if not chosen:
        # With nothing else to learn from, the label is meant as a function of the count or the time.
        chosen = [name for name in numeric if name not in (*clocks, *counters)] or numeric
        if left := [name for name in numeric if name not in chosen]:
            log.warning("Left out, as they count lines or time: %s. --features names columns.", ", ".join(left))
        if left := [name for name in free if name not in (*timely, *numeric)]:
            log.warning("Left out, as they begin with text or nothing: %s. --features names columns.", ", ".join(left))
    if not times:
        # A date and a clock are one time between them; any other time stands alone.
        pairs = (pair for pair in permutations(timely, 2) if is_moment(" ".join(free[name][0] for name in pair)))
        times = next(pairs, [name for name in (*timely, *clocks) if name not in chosen][:1])
    if not chosen:
        besides = f" besides {', '.join(apart)}" if apart else ""
        advice = "" if forecasts or reconstructs else f" {_NO_LABEL}"
        raise UserError(f"{path} has no column of numbers{besides}. Name the inputs with --features.{advice}")
    first, *others = [""] if reconstructs else labels or chosen
    return Columns(
        tuple(chosen),
        first,
        names,
        tuple(times),
        tuple(missing),
        decimal="," if decimal == "," else "." if decimal else "",
        other_labels=tuple(others),
    )


def _named_as_label(layout: Dialect, path: str) -> list[str]:
    """The column with a label's usual name, if there is one."""
    keys = list(map(key, layout.names))
    for usual in _LABELS:
        if usual in keys and not (usual == "y" and "x" in keys):  # beside x, y is an axis
            return [find_column(layout.names[keys.index(usual)], layout.names, path)]
    return []


def usual_label(layout: Dialect, path: str) -> str:
    if not layout.has_header:
        return layout.names[-1]
    if found := _named_as_label(layout, path):
        return found[0]
    listed = ", ".join(filter(None, layout.names[:40]))
    raise UserError(f"Which column of {path} is to be predicted? Give --label: {listed}. {_NO_LABEL}")


def named(layout: Dialect, columns: Columns, path: str) -> tuple[str, ...]:
    """A file's columns in the bundle's words. Where it or the sample has no header, they go by their places."""
    header = columns.header
    if layout.has_header and not (header and header == numbered(len(header))):
        return _with_the_samples_serial_numbers(layout.names, header)
    if len(layout.names) == len(header):
        return header
    ends_empty = not layout.has_header and len(layout.names) < layout.width == len(header)
    if ends_empty and (header[0] or counts_lines(layout.column(0))):
        return header
    if len(layout.names) == len(without_row_names := tuple(filter(None, header))):
        return without_row_names
    raise UserError(
        f"{path} has {len(layout.names)} columns, the model's sample had {len(header)}, and one of them has "
        "no header to match them by. Give both a header, or the same columns.",
        notice=notice("wrong shape"),
    )


def column_numbered(number: str, files: Sequence[str], columns: Columns) -> str:
    """The column of these files that has this number, in the bundle's words."""
    layout = first_layout(files, columns.label)
    return named(layout, columns, files[0])[layout.names.index(find_column(number, layout.written_names, files[0]))]


def general_name(name: str) -> str:
    """What a column's name has in common on all loggers of one make."""
    return key(_SERIAL_NUMBER.sub("#", name))


def _with_the_samples_serial_numbers(names: tuple[str, ...], header: tuple[str, ...]) -> tuple[str, ...]:
    """Loggers put their serial numbers into column names. Names that differ only in these are matched in order."""
    ours, theirs = set(map(key, header)), set(map(key, names))
    unmatched: dict[str, list[str]] = {}
    for name in header:
        if key(name) not in theirs:
            unmatched.setdefault(general_name(name), []).append(name)
    renamed = []
    for name in names:
        alike = [] if key(name) in ours else unmatched.get(general_name(name))
        renamed.append(alike.pop(0) if alike else name)
    return tuple(renamed)
