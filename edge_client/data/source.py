"""Tells the kinds of data apart. Each kind's reader is imported only when needed, to keep a device light."""

import logging
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.notices import notice, warn
from ...core.rows import Rows
from .arrays import read_npy, read_npz, unmapped
from .cache import Cache
from .folders import IN_CLASS_FOLDERS, Kind, contents, describe_skipped
from .inputs import NamedArrays
from .media.folder import ClassFolders
from .table import Table

if TYPE_CHECKING:
    from .csv.logs import Logs
    from .media.texts import Texts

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

    For want of `rows`, `inputs` names the arrays that the model may take. Texts need `tokenizer`, which is the
    bundle's method of that name.
    """

    def __init__(
        self,
        data: PathLike | Table,
        rows: Rows | None = None,
        label: str | None = None,
        cache: Cache | None = None,
        *,
        inputs: Collection[str] = (),
        tokenizer: Callable[[], bytes] | None = None,
    ) -> None:
        self._inputs = [each.name for each in rows.inputs] if rows else inputs
        self._data, self._rows, self._label, self._cache = data, rows, label, cache
        self._logs: Logs | None = None
        self._folders: ClassFolders | None = None
        self._texts: Texts | None = None
        self._tokenizer = tokenizer

    def version(self) -> object:
        """Changes when the data does. Images and sounds are read for each batch, so only names and damage count."""
        if isinstance(self._data, Table):
            return None
        kind, files, skipped = contents(Path(self._data))
        if kind in IN_CLASS_FOLDERS:
            return hash((*files, *skipped)), self._folders.version() if self._folders else []
        return [(file, (status := os.stat(file)).st_mtime_ns, status.st_size) for file in files], skipped

    def read(self) -> Table:
        """Of CSV files, only the lines added since the last call are parsed."""
        if isinstance(self._data, Table):
            return replace(self._data, x=unmapped(self._data.x), y=unmapped(self._data.y))
        path, (kind, files) = Path(self._data), survey(self._data)
        if kind == "csv" and self._rows and self._rows.text:
            self._texts = self._texts or self._open_texts(path, self._rows)
            return self._texts.read(files, numeric=not self._rows.class_names)
        if kind == "csv":
            self._logs = self._logs or self._open_logs(path, files)
            return self._logs.read(files)
        if self._label:
            raise UserError(f"--label names a CSV column, and {path} is not CSV. Leave it out.")
        if kind in IN_CLASS_FOLDERS:
            self._folders = self._folders or open_class_folders(path, kind, self._rows)
            table = self._folders.read(files, self._rows and self._rows.shape)
            self._folders.warn_of_damage()
            return table
        return (read_npy if kind == "npy" else read_npz)(path, self._inputs)

    def _open_texts(self, path: Path, rows: Rows) -> "Texts":
        from .media.texts import Texts

        assert rows.text and self._tokenizer
        return Texts(path, replace(rows.text, label=self._label or rows.text.label), rows.inputs, self._tokenizer)

    def _open_logs(self, path: Path, files: list[str]) -> "Logs":
        from .csv.columns import choose_columns, column_numbered
        from .csv.logs import Logs

        rows = self._rows
        if rows and rows.columns:
            columns = rows.columns
            if self._label:
                if len(columns.labels) != 1 or columns.horizon:
                    raise UserError("--label renames a single label, and cannot for this model's task. Leave it out.")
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
            numeric=bool(rows and not rows.class_names),
            features_last=bool(rows and rows.features_last),
            complete=bool(rows and not rows.mean),
            cache=self._cache,
        )


def open_class_folders(path: Path, kind: Kind, rows: Rows | None) -> ClassFolders:
    if kind == "images":
        from .media.images import images

        if not rows or (len(rows.shape) > 1 and rows.shape[:-2] in ((), (1,), (3,))):
            return ClassFolders(path, images())
    elif not rows or rows.sound:
        from .media.sounds import sounds

        return ClassFolders(path, sounds(rows.sound.rate_hz if rows and rows.sound else None))
    raise UserError(
        f"{path} holds {kind}, and the model takes rows of {rows.shape}. Export it with this data.",
        notice=notice("wrong shape"),
    )


def read_table(
    data: PathLike | Table,
    rows: Rows | None = None,
    label: str | None = None,
    *,
    tokenizer: Callable[[], bytes] | None = None,
) -> Table:
    return Source(data, rows, label, tokenizer=tokenizer).read()


def summary(data: PathLike | Table) -> str:
    """What can be said of the data with no bundle to hold it against. A UserError if it is plainly unusable."""
    if not isinstance(data, Table) and contents(Path(data)).kind == "csv":
        from .csv.layout import first_layout
        from .csv.texts import first_text_layout, holds_texts
        from .media.tokenizing import load_library

        _, files = survey(data)
        if are_texts := holds_texts(files):
            load_library()
        names = ", ".join(filter(None, (first_text_layout if are_texts else first_layout)(files).names))
        return f"{len(files):,} CSV file(s) with the columns {names} in {data}"
    table = read_table(data)
    if isinstance(table.x, NamedArrays):
        return f"{len(table.x):,} rows of {', '.join(table.x.arrays)} in {table.source}"
    return f"{len(table.x):,} rows of shape {table.x.shape[1:]} in {table.source}"
