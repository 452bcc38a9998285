"""Copies of data files that hold one device's rows, and nothing else of the original."""

import csv
import dataclasses
import difflib
import logging
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ...core.errors import UserError
from ...edge_client.data.arrays import label_name
from ...edge_client.data.csv.layout import Dialect, Record, key, records
from ...edge_client.data.csv.texts import TextLayout
from ...edge_client.data.inputs import NamedArrays
from ...edge_client.data.table import Array, Indexed, Table, pieces

log = logging.getLogger(__name__)


def no_rows_error(name: str, source: Path, owners: Collection[str]) -> UserError:
    close = difflib.get_close_matches(name.casefold(), owners, 3, cutoff=0)
    return UserError(
        f"No row of {source} has the device {name}, only others such as {', '.join(close) or 'none'}. "
        "Use the name that is in the data. If every row is this device's, remove or rename `device` there."
    )


def arrays_read(table: Table, stored: Collection[str]) -> dict[str, Indexed]:
    """Of the `stored` names, the arrays that the reader took."""
    fields = {field.name: getattr(table, field.name) for field in dataclasses.fields(table)}
    fields[label_name(stored)] = fields.pop("y")
    arrays = {name: values for name, values in fields.items() if name in stored and hasattr(values, "dtype")}
    arrays |= table.x.arrays if isinstance(table.x, NamedArrays) else {}
    if left := [name for name in stored if name not in arrays]:
        log.warning("Left out these arrays: %s. If the model takes one of them, give --bundle.", ", ".join(left))
    return arrays


def split_of_whole(table: Table) -> dict[str, Indexed]:
    """The array, if one is needed, by which a device's own rows are held out as in a simulation of all of them."""
    if table.device is None or table.is_test is not None:
        return {}
    held_out = np.zeros(len(table.x), bool)
    held_out[table.split()[1]] = True
    return {"held_out_in_whole": held_out}


def write_npy(values: Indexed, rows: Array, file: IO[bytes]) -> None:
    """A piece at a time, since the array may be larger than memory."""
    if values.dtype.kind in "SU":  # made afresh, or its width would be that of the others' longest text
        return np.save(file, np.array(values[rows].tolist()))
    shape = (len(rows), *values.shape[1:])
    header = {"descr": np.lib.format.dtype_to_descr(values.dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for _, piece in pieces(values, rows):
        file.write(piece.tobytes())


def write_npz(arrays: dict[str, Indexed], rows: Array, path: Path, *, compression: int) -> None:
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(values, rows, member)


def device_column(layout: Dialect, source: Path) -> int | None:
    places = [place for place, name in enumerate(layout.names) if key(name) == "device"]
    if len(places) > 1:
        raise UserError(f"{source} has {len(places)} columns named device. Rename all but the one that names owners.")
    return places[0] if places else None


def write_csv(name: str, source: Path, layout: Dialect, path: Path, *, is_log: bool) -> set[str]:
    """Write the header and the lines of `name`, and return every owner that was seen.

    Titles and comments are left out, since they may speak of anyone.
    """
    owners: set[str] = set()
    header = [*layout.names, *[""] * (layout.width - len(layout.names))]  # a short one would suggest row names
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=layout.separator, lineterminator="\n")
        writer.writerow(header)
        follows_break = False
        for owner, record in _owned_records(source, layout, is_log=is_log):
            if owner is None:
                follows_break = name in owners
                continue
            owners.add(owner)
            if owner == name:
                if follows_break:
                    writer.writerow(header)  # a client takes this as a break, which no window spans
                writer.writerow(record.cells + [""] * (record.width - len(record.cells)))
                follows_break = False
    return owners


def _owned_records(source: Path, layout: Dialect, *, is_log: bool) -> Iterator[tuple[str | None, Record]]:
    """The owner is None for a repeated header, and for a log's damaged line, which may hold part of another's."""
    place, width = device_column(layout, source), len(layout.names)
    assert place is not None
    header = list(filter(None, layout.names))
    is_text = isinstance(layout, TextLayout)  # whose cells may well hold line breaks, and whose quotes are strict
    found = (
        layout.records(str(source), is_log=is_log)
        if is_text
        else records(str(source), layout.separator, layout.line, layout.offset)
    )
    for record in found:
        cells = record.cells
        swallowed_lines = not is_text and any(
            "\n" in cell and cell.count(layout.separator) >= width - 1 for cell in cells
        )
        is_whole = place < len(cells) <= width and record.width >= width - 1 and cells[place] and not swallowed_lines
        if not record.ended and (is_log or not is_whole):  # it is still being written
            return
        if list(filter(None, cells)) == header:
            yield None, record
        elif is_whole or is_log:
            yield cells[place] if is_whole else None, record
        else:
            raise UserError(
                f"Line {record.line} of {source} does not show whose it is: it needs {width} cells, "
                "with a name under device. Correct or remove it."
            )
