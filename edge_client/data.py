"""A device's rows: read from a file, checked against the bundle, and split into training and held-out rows."""

import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.rows import Rows

Array = NDArray[Any]
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Table:
    """Rows as the user stored them. `device` says who owns each."""

    x: Array
    y: Array
    is_test: Array | None = None
    device: Array | None = None
    source: str = "the data"

    def __post_init__(self) -> None:
        if self.x.ndim == 0 or len(self.x) == 0:
            raise UserError(f"x in {self.source} has no rows. Give it one row per example.")
        if self.x.dtype.kind not in "fiub":
            raise UserError(f"x in {self.source} holds {self.x.dtype}, not numbers. Save it as float32.")
        for name in ("y", "is_test", "device"):
            column = getattr(self, name)
            if column is not None and column.shape[:1] != self.x.shape[:1]:
                raise UserError(
                    f"{self.source} has {len(self.x)} rows of x, but {name} has shape {column.shape}. "
                    "Give each one entry per row."
                )
        if self.is_test is not None and not np.isin(self.is_test, (0, 1)).all():
            raise UserError(f"is_test in {self.source} must hold only True and False, or 1 and 0.")

    def owners(self) -> dict[str, Array]:
        """The row numbers of each owner."""
        if self.device is None:
            return {}
        names, which = np.unique(self.device.ravel(), return_inverse=True)
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
        return dict(zip(as_text(names), groups, strict=True))


@dataclass(frozen=True)
class Dataset:
    """Rows that fit the bundle. `train` and `test` are row numbers, so that many devices can share `x`."""

    x: Array
    y: Array
    train: Array
    test: Array

    def fill(self, rows: Array, x: Array, y: Array) -> None:
        """Copy `rows` into a batch."""
        x[...] = self.x[rows]
        if self.x.dtype == np.uint8:
            x /= 255
        y[...] = self.y[rows]

    def all_held_out(self) -> "Dataset":
        return replace(self, train=self.train[:0], test=np.arange(len(self.x)))

    def only(self, rows: Array) -> "Dataset":
        held_out = np.searchsorted(self.test, rows, "right") > np.searchsorted(self.test, rows)
        return replace(self, train=rows[~held_out], test=rows[held_out])


def model_input(x: Array, rows: Rows) -> Array:
    """Raw rows (n, *rows.shape) as the model takes them, by the rule that `Rows` states. `x` is not changed."""
    scaled = x.astype(rows.dtype)
    if rows.dtype == "int64":
        return scaled
    if x.dtype == np.uint8:
        scaled /= 255
    if rows.mean:
        scaled -= np.array(rows.mean, np.float32).reshape(rows.scaling_shape)
        scaled /= np.array(rows.std, np.float32).reshape(rows.scaling_shape)
        scaled[np.isnan(scaled)] = 0
    return scaled


def read_table(path: PathLike | Table) -> Table:
    if isinstance(path, Table):
        return path
    if not Path(path).is_file():
        raise UserError(f"There is no data file at {path}. Check the path.")
    expected = "Save it with numpy.savez(path, x=..., y=...)"
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not an .npz file. {expected}.")
    try:
        with np.load(path) as archive:
            keys = {key.lower(): key for key in archive.files}
            if not {"x", "y"} <= keys.keys():
                raise UserError(f"{path} holds {', '.join(archive.files) or 'nothing'}, not x and y. {expected}.")
            columns = {name: archive[keys[name]] for name in ("x", "y", "is_test", "device") if name in keys}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. {expected}, from arrays of numbers or text.") from None
    return Table(**columns, source=str(path))


def prepare(table: Table, rows: Rows) -> Dataset:
    x = table.x
    if _squeezed(x.shape[1:]) != _squeezed(rows.shape):
        raise UserError(
            f"Rows of x in {table.source} have shape {x.shape[1:]}, and the model takes {rows.shape}. "
            "Reshape them, or export the model with this data."
        )
    x = x.reshape(len(x), *rows.shape)
    if x.dtype.kind == "f" and not np.isfinite([x.min(), x.max()]).all():
        first = int(np.isfinite(x.reshape(len(x), -1)).all(axis=1).argmin())
        raise UserError(f"Row {first} of x in {table.source} holds NaN or infinity. Fill or remove such rows.")
    held_out = _held_out(len(x)) if table.is_test is None else table.is_test.astype(bool).ravel()
    return Dataset(x, _class_numbers(table, rows.classes), np.flatnonzero(~held_out), np.flatnonzero(held_out))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _held_out(count: int) -> Array:
    """An evenly spread share, by row number alone: appending rows moves none. The golden ratio has no period."""
    return (np.arange(count) * 0.6180339887498949) % 1 >= 1 - HELD_OUT_SHARE


def as_text(values: Array) -> list[str]:
    if values.dtype.kind in "fb" and np.isfinite(values).all() and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _class_numbers(table: Table, classes: tuple[str, ...]) -> Array:
    """A label is a class's name or, where no class is named by a number, its place in the list."""
    if table.y.size != len(table.y):
        raise UserError(f"y in {table.source} has shape {table.y.shape}. Give one label per row, not one-hot rows.")
    known = {name: number for number, name in enumerate(classes)}
    if not any(name.isdigit() for name in classes):
        known |= {str(number): number for number in range(len(classes))}
    labels, which = np.unique(table.y.ravel(), return_inverse=True)
    for label in (names := as_text(labels)):
        if label not in known:
            raise UserError(
                f"y in {table.source} holds the label {label}, and the model's {len(classes)} classes are "
                f"{', '.join(classes[:20])}. Relabel those rows, or export the model with this data."
            )
    return np.array([known[label] for label in names], np.int64)[which]
