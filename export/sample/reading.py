"""Reads the user's sample as the options of `export` say."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from torch import nn

from ...core.bundle import Bundle
from ...core.errors import UserError
from ...core.files import PathLike
from ...core.rows import Columns, Rows
from ...edge_client.data.csv.columns import choose_columns
from ...edge_client.data.csv.logs import Logs
from ...edge_client.data.folders import IN_CLASS_FOLDERS
from ...edge_client.data.media.folder import ClassFolders
from ...edge_client.data.media.texts import Texts
from ...edge_client.data.source import Source, open_class_folders, survey
from ...edge_client.data.table import Table
from ..calling import parameters
from .options import DataOptions
from .sound import sound_forms
from .text import text_form, wants_text

_FOR_CSV = ("label", "features", "ignore", "time", "missing", "decimal", "window", "horizon", "stride", "gap_s")
_OPTIONS = {  # by the kind of data: its name, and the options that suit it
    "csv": ("CSV of numbers", _FOR_CSV),
    "texts": ("CSV of text", ("label", "missing", "text", "tokenizer", "tokens")),
    "images": ("a folder of images", ("image_size",)),
    "sounds": ("a folder of sounds", ("sample_rate_hz", "clip_s", "mels")),
}


def _check_options(reading: DataOptions, kind: str) -> None:
    own = _OPTIONS[kind][1] if kind in _OPTIONS else ()
    for what, names in _OPTIONS.values():
        for name in names:
            if name not in own and getattr(reading, name) not in (None, "", (), ("NA",)):
                raise UserError(f"--{name.replace('_', '-')} is for {what}, and the data is not that. Leave it out.")


class Sample:
    """The sample, in each form that the model might take. For texts and sounds, `forms` lists those."""

    def __init__(self, data: PathLike | Table, reading: DataOptions, module: nn.Module, earlier: Bundle | None) -> None:
        self._data, self._reading, self._inputs = data, reading, list(parameters(module))
        self._kind, self._files = ("npz", []) if isinstance(data, Table) else survey(data)
        self.kind = "texts" if self._kind == "csv" and wants_text(module, self._files, reading) else self._kind
        _check_options(reading, self.kind)
        self.columns: Columns | None = self._choose_columns() if self.kind == "csv" else None
        self.forms: Iterable[Rows] = ()
        self.tokenizer, self._texts, self._has_warned = b"", None, False
        if self.kind == "texts":
            rows, self.tokenizer = text_form(module, Path(str(data)), self._files, reading, earlier)
            assert rows.text
            self.forms, self._texts = [rows], Texts(Path(str(data)), rows.text, rows.inputs, lambda: self.tokenizer)
        elif self.kind == "sounds":
            old = earlier and earlier.manifest.rows
            kept = old and old.sound and [Rows(old.shape, divided="none", sound=old.sound)]
            self.forms = kept or sound_forms(module, self._files, reading)

    def table(self, rows: Rows | None = None) -> Table:
        """With no `rows`, labels are text and windows are (features, time)."""
        numeric, features_last = bool(rows and not rows.class_names), bool(rows and rows.features_last)
        if self._texts:
            return self._texts.read(self._files, numeric=numeric)
        if self._kind in IN_CLASS_FOLDERS:
            return self._from_folders(open_class_folders(Path(str(self._data)), self._kind, rows), rows)
        if self.columns is None:
            return Source(self._data, rows, inputs=self._inputs).read()
        return Logs(Path(str(self._data)), self.columns, numeric=numeric, features_last=features_last).read(self._files)

    def _from_folders(self, folders: ClassFolders, rows: Rows | None) -> Table:
        table = folders.read(self._files, rows and rows.shape)
        if not self._has_warned:
            folders.warn_of_damage()
            self._has_warned = True
        return table

    def _choose_columns(self) -> Columns:
        reading = self._reading
        columns = choose_columns(
            self._files,
            **{name: getattr(reading, name) for name in _FOR_CSV[:6]},
            forecasts=bool(reading.horizon),
            reconstructs=reading.task == "reconstruction",
        )
        columns = replace(columns, window=reading.window or 0, stride=reading.stride or 1, gap_s=reading.gap_s)
        columns = replace(columns, horizon=reading.horizon or 0)
        if columns.window and columns.time and not columns.gap_s:
            return replace(columns, gap_s=Logs(Path(str(self._data)), columns).usual_gap_s(self._files))
        if columns.gap_s and not columns.time:
            raise UserError("--gap-s needs to know each line's time. Name that column with --time.")
        return columns
