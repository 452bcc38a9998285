"""Tells the kinds of data apart. Each kind's reader is imported only when needed, to keep a device light."""

import logging
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.notices import notice, warn
from ...core.rows import Rows
from .arrays import read_npy, read_npz, unmapped
from .cache import Cache
from .folders import Kind, contents, describe_skipped
from .inputs import NamedArrays
from .table import Table

if TYPE_CHECKING:
    from .csv.logs import Logs
    from .images.folder import ImageFolder

log = logging.getLogger(__name__)


def survey(path: PathLike) -> tuple[Kind, list[str]]:
    """The kind of data at `path`, and the files that are read, in order. It warns of data that it passes over."""
    kind, files, skipped = contents(Path(path))
    if skipped:
        count = len(skipped)
        warn(log, notice("files skipped", files=count), "Skipped %d file(s). %s", count, describe_skipped(skipped))
    return kind, files


class Source:
    """The data at one place, read as `rows` says. `label` names a CSV's label, if it is not the bundle's.

    For want of `rows`, `inputs` names the arrays that the model may take.
    """

    def __init__(
        self,
        data: PathLike | Table,
        rows: Rows | None = None,
        label: str | None = None,
        cache: Cache | None = None,
        *,
        inputs: Collection[str] = (),
    ) -> None:
        self._inputs = [each.name for each in rows.inputs] if rows else inputs
        self._data, self._rows, self._label, self._cache = data, rows, label, cache
        self._logs: Logs | None = None
        self._images: ImageFolder | None = None

    def version(self) -> object:
        """Changes when the data does. Images are read afresh for each batch, so only names and damage count."""
        if isinstance(self._data, Table):
            return None
        kind, files, skipped = contents(Path(self._data))
        if kind == "images":
            return hash((*files, *skipped)), self._images.version() if self._images else []
        return [(file, (status := os.stat(file)).st_mtime_ns, status.st_size) for file in files], skipped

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
            from .images.folder import ImageFolder

            self._images = self._images or ImageFolder(path)
            table = self._images.read(files, self._rows and self._rows.shape)
            self._images.warn_of_damage()
            return table
        return (read_npy if kind == "npy" else read_npz)(path, self._inputs)

    def _open_logs(self, path: Path, files: list[str]) -> "Logs":
        from .csv.columns import choose_columns, column_numbered
        from .csv.logs import Logs

        rows = self._rows
        if rows and rows.columns:
            columns = rows.columns
            if self._label:
                label = column_numbered(self._label, files, columns) if self._label.isdigit() else self._label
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
            cache=self._cache,
        )


def read_table(data: PathLike | Table, rows: Rows | None = None, label: str | None = None) -> Table:
    return Source(data, rows, label).read()


def summary(data: PathLike | Table) -> str:
    """What can be said of the data with no bundle to hold it against. A UserError if it is plainly unusable."""
    if not isinstance(data, Table) and contents(Path(data)).kind == "csv":
        from .csv.layout import first_layout

        _, files = survey(data)
        names = ", ".join(filter(None, first_layout(files).names))
        return f"{len(files):,} CSV file(s) with the columns {names} in {data}"
    table = read_table(data)
    if isinstance(table.x, NamedArrays):
        return f"{len(table.x):,} rows of {', '.join(table.x.arrays)} in {table.source}"
    return f"{len(table.x):,} rows of shape {table.x.shape[1:]} in {table.source}"
