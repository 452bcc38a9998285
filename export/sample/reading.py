"""Reads the user's sample as the options of `export` say."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from ...core.errors import UserError, check_known
from ...core.files import PathLike
from ...core.rows import Columns, Rows
from ...edge_client.data.csv.columns import choose_columns
from ...edge_client.data.csv.logs import Logs
from ...edge_client.data.images.folder import ImageFolder
from ...edge_client.data.source import Source, survey
from ...edge_client.data.table import Table
from ..calling import parameters

_FOR_CSV = ("label", "features", "ignore", "time", "missing", "decimal", "window", "stride", "gap_s")
_LISTS = ("features", "ignore", "time", "missing", "classes")


@dataclass(frozen=True)
class DataOptions:
    """The options of `export` that concern data. docs/guides/data.md explains each."""

    label: str | int | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    time: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str = ""
    window: int | None = None
    stride: int | None = None
    gap_s: float | None = None
    features_last: bool | None = None
    task: str | None = None
    classes: Sequence[str] = ()
    scale: bool | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    image_size: int | None = None
    augment: bool = False

    @classmethod
    def of(cls, options: dict[str, Any]) -> DataOptions:
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            check_known(name, [each.name for each in fields(cls)], "an option of export")
            if name in _LISTS:
                given[name] = tuple(map(str, [value] if isinstance(value, str | int | float) else value))
            elif name in ("window", "stride", "gap_s", "image_size") and not value > 0:
                raise UserError(f"{name} is {value}. Make it more than 0.")
        reading = cls(**given)
        if reading.task:
            check_known(reading.task, ("classification", "regression"), "a task")
        if (reading.stride or reading.gap_s) and not reading.window:
            raise UserError("--stride and --gap-s concern windows. Give --window too.")
        if len(reading.mean) != len(reading.std) or not all(each > 0 for each in reading.std):
            raise UserError("Give --mean and --std once for each channel, with every std above 0.")
        if len(set(reading.classes)) < len(reading.classes):
            raise UserError("--classes names a class twice. Name each once.")
        return reading


class Sample:
    """The sample, in each form that the model might take."""

    def __init__(self, data: PathLike | Table, reading: DataOptions, module: nn.Module) -> None:
        self._data, self._reading, self._inputs = data, reading, list(parameters(module))
        self.kind, self._files = ("npz", []) if isinstance(data, Table) else survey(data)
        self.columns: Columns | None = None
        self._images = ImageFolder(Path(str(data))) if self.kind == "images" else None
        self._has_warned = False
        if self.kind == "csv":
            self.columns = self._choose_columns()
        elif extra := [name for name in _FOR_CSV if getattr(reading, name) not in (None, "", (), ("NA",))]:
            raise UserError(f"--{extra[0].replace('_', '-')} is for CSV, and the data is not CSV. Leave it out.")
        if reading.image_size and self.kind != "images":
            raise UserError("--image-size is for a folder of images. Leave it out.")

    def table(self, rows: Rows | None = None) -> Table:
        """With no `rows`, labels are text and windows are (features, time)."""
        if self._images:
            table = self._images.read(self._files, rows and rows.shape)
            if not self._has_warned:
                self._images.warn_of_damage()
                self._has_warned = True
            return table
        if self.columns is None:
            return Source(self._data, rows, inputs=self._inputs).read()
        numeric, features_last = bool(rows and not rows.classes), bool(rows and rows.features_last)
        return Logs(Path(str(self._data)), self.columns, numeric=numeric, features_last=features_last).read(self._files)

    def _choose_columns(self) -> Columns:
        reading = self._reading
        columns = choose_columns(self._files, **{name: getattr(reading, name) for name in _FOR_CSV[:6]})
        columns = replace(columns, window=reading.window or 0, stride=reading.stride or 1, gap_s=reading.gap_s)
        if columns.window and columns.time and not columns.gap_s:
            return replace(columns, gap_s=Logs(Path(str(self._data)), columns).usual_gap_s(self._files))
        if columns.gap_s and not columns.time:
            raise UserError("--gap-s needs to know each line's time. Name that column with --time.")
        return columns
