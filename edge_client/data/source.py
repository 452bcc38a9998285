"""Tells the kinds of data apart. Each kind's reader is imported only when needed, to keep a device light."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.notices import notice
from ...core.rows import Rows
from .arrays import read_npy, read_npz, unmapped
from .table import Table

if TYPE_CHECKING:
    from .csv.logs import Logs

log = logging.getLogger(__name__)

Kind = Literal["npz", "npy", "csv", "images"]
_IN_FOLDERS: dict[Kind, tuple[str, ...]] = {
    "npy": (".npy",),
    "images": (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm"),
    "csv": (".csv", ".tsv"),
}


def survey(path: PathLike) -> tuple[Kind, list[str]]:
    """The kind of data at `path`, and its files in order. In a mixed folder, the commonest kind is meant."""
    path = Path(path)
    if path.is_file():
        if (suffix := path.suffix.lower()) == ".npy":
            return "npy", sorted(map(str, path.parent.glob("*.npy")))
        if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip", ".json", ".pt", ".pkl", ".h5", ".mat"):
            raise UserError(f"{path} is a {suffix} file, which cannot be read. Save the rows as CSV or .npz.")
        with path.open("rb") as file:
            return "npz" if suffix == ".npz" or file.read(4) == b"PK\3\4" else "csv", [str(path)]
    if not path.is_dir():
        raise UserError(f"There is no data file at {path}. Check the path.", notice=notice("no data"))
    names = []
    for folder, below, files in os.walk(path, followlinks=True):
        below[:] = [name for name in below if not name.startswith((".", "__MACOSX"))]
        names += [os.path.join(folder, name) for name in files if not name.startswith(".")]
    found: dict[Kind, list[str]] = {
        kind: sorted(name for name in names if name.lower().endswith(ends)) for kind, ends in _IN_FOLDERS.items()
    }
    kind = max(found, key=lambda each: len(found[each]))
    if not found[kind]:
        raise UserError(f"{path} holds no CSV files, images or .npy files. Check the path; name an .npz file itself.")
    return kind, found[kind]


class Source:
    """The data at one place, read as `rows` says. `label` names a CSV's label, if it is not the bundle's."""

    def __init__(self, data: PathLike | Table, rows: Rows | None = None, label: str | None = None) -> None:
        self._data, self._rows, self._label = data, rows, label
        self._logs: Logs | None = None

    def version(self) -> object:
        """Changes when the data does. Images are read afresh for each batch, so only their names count."""
        if isinstance(self._data, Table):
            return None
        kind, files = survey(self._data)
        if kind == "images":
            return hash(tuple(files))
        return [(file, (status := os.stat(file)).st_mtime_ns, status.st_size) for file in files]

    def read(self) -> Table:
        """Of CSV files, only the lines added since the last call are parsed."""
        if isinstance(self._data, Table):
            return replace(self._data, x=unmapped(self._data.x), y=unmapped(self._data.y))
        path, (kind, files) = Path(self._data), survey(self._data)
        if kind == "csv":
            self._logs = self._logs or self._open_logs(path, files)
            return self._logs.read(files)
        if self._label:
            raise UserError(f"--label names a CSV column, and {path} is not CSV. Leave it out.")
        if kind == "images":
            from .images import read_images

            return read_images(path, files, self._rows and self._rows.shape)
        return read_npy(path) if kind == "npy" else read_npz(path)

    def _open_logs(self, path: Path, files: list[str]) -> "Logs":
        from .csv.columns import choose_columns, find_column
        from .csv.logs import Logs

        rows = self._rows
        if rows and rows.columns:
            columns = rows.columns
            if self._label:
                label = find_column(self._label, columns.header, path) if self._label.isdigit() else self._label
                if label.casefold() in map(str.casefold, columns.features):
                    raise UserError(f"{label} is an input of this model. To predict it, export with --label {label}.")
                columns = replace(columns, label=label)
        else:
            columns = choose_columns(files, label=self._label)
            log.warning("The bundle names no columns, so those of %s are taken in the file's order.", path)
        return Logs(
            path,
            columns,
            numeric=bool(rows and not rows.classes),
            features_last=bool(rows and rows.features_last),
            complete=bool(rows and not rows.mean),
        )


def read_table(data: PathLike | Table, rows: Rows | None = None, label: str | None = None) -> Table:
    return Source(data, rows, label).read()


def summary(data: PathLike | Table) -> str:
    """What can be said of the data with no bundle to hold it against. A UserError if it is plainly unusable."""
    kind, files = ("npz", []) if isinstance(data, Table) else survey(data)
    if kind == "csv":
        from .csv.layout import first_layout

        names = ", ".join(filter(None, first_layout(files).names))
        return f"{len(files):,} CSV file(s) with the columns {names} in {data}"
    table = read_table(data)
    return f"{len(table.x):,} rows of shape {table.x.shape[1:]} in {table.source}"
