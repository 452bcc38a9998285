"""The user's list of devices: a CSV file with a `name` column."""

import csv
import io
import logging
import re
from pathlib import Path

from ..core.errors import UserError, check_known
from .device import OPTIONS

log = logging.getLogger(__name__)

COLUMNS = ("name", "target", "data", "data_path", "hostname", "wifi", "wifi_password", "wifi_country", "ssh_key")
_NOTES = ("notes", "remarks", "comment")  # for people, and ignored
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 4096
_TOTAL = re.compile(r"(grand |sub-?)?totals?( devices)?:?( \d+)?|sum:?", re.IGNORECASE)


def read_list(path: Path) -> list[dict[str, str]]:
    """Each device's filled cells. Files are relative to the list."""
    header, rows = _table(path)
    for column in filter(None, header):
        check_known(column, [*COLUMNS, *OPTIONS, *_NOTES], f"a column that {path} may have")
        if header.count(column) > 1:
            raise UserError(f"{path} has two {column} columns. Remove one.")
    devices: dict[str, dict[str, str]] = {}
    last = max((number for number, cells in rows if "".join(cells).strip()), default=0)
    for number, cells in rows:
        filled = {index: cell for index, cell in enumerate(cells) if cell.strip()}
        if not filled or list(map(_column, cells)) == header:
            continue
        if number == last and _TOTAL.fullmatch(next(iter(filled.values())).strip()):  # a spreadsheet's closing row
            log.warning("%s, row %d is a total, so it is left out. If it is a device, move it up.", path, number)
            continue
        if any(index >= len(header) or not header[index] for index in filled):
            raise UserError(f"{path}, row {number}: a cell has no heading. Add one, or quote text that holds commas.")
        if any(header[index] in ("wifi", "wifi_password") and cell != cell.strip() for index, cell in filled.items()):
            raise UserError(
                f"{path}, row {number}: the Wi-Fi name or password starts or ends with a space. "
                "Remove it, or if it is meant, give that network with --wifi."
            )
        row = {header[index]: cell.strip() for index, cell in filled.items() if header[index] not in _NOTES}
        if "name" not in row or row["name"].lower() in devices:
            raise UserError(f"{path}, row {number}: the name is missing or repeated. Give each device its own.")
        for column in row.keys() & {"data", "ssh_key", "target"}:
            if not row[column].startswith("ssh://"):
                row[column] = str(path.parent / Path(row[column]).expanduser())
        devices[row["name"].lower()] = row
    if not devices:
        raise UserError(f"{path} lists no device. Add a row for each, below the headings.")
    return list(devices.values())


def is_device_list(path: Path) -> bool:
    """Whether a file that was given as data is such a list, even one with a mistake in it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_HEAD_CHARACTERS).splitlines()
    for line in lines:
        headings = {_column(cell.strip(' "')) for cell in re.split(f"[{_SEPARATORS}]", line)} - {""}
        if "name" in headings:
            # Data may well have columns called name, data and target, but then it has others too.
            return bool(headings & {"wifi_password", "ssh_key", "data_path"}) or headings <= {
                *COLUMNS,
                *OPTIONS,
                *_NOTES,
            }
    return False


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings and the numbered rows below them. The separator is the one that makes `name` a heading."""
    try:
        text = path.read_text("utf-8-sig")
        for separator in _SEPARATORS:
            exact, rows = (
                list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=skip))
                for skip in (False, True)
            )
            for index, cells in enumerate(rows):
                if "name" in (header := list(map(_column, cells))):
                    if len(exact) == len(rows):
                        rows = [_meant(*pair, header=exact[index]) for pair in zip(exact, rows, strict=True)]
                    return header, list(enumerate(rows, 1))[index + 1 :]
    except UnicodeError, csv.Error:
        raise UserError(f"{path} is not CSV in UTF-8. Save it as 'CSV UTF-8'.") from None
    raise UserError(f"{path} has no name column. Start it with a row of headings, such as: name,data")


def _meant(exact: list[str], skipped: list[str], *, header: list[str]) -> list[str]:
    """A row's cells, from its readings with and without the spaces after separators.

    Spaces are layout if the headings have them too, or if every cell does. A stray one may be part of a password.
    """
    if any(heading.endswith(" ") for heading in header[:-1]):  # columns that are lined up
        return [cell.strip() for cell in skipped]
    is_spaced = any(heading.startswith(" ") for heading in header[1:])
    is_spaced |= all(cell.startswith(" ") for cell in exact[1:] if cell)
    return skipped if is_spaced or any(cell.lstrip().startswith('"') for cell in exact) else exact


def _column(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower()).replace("wi_fi", "wifi")
