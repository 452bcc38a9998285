"""NumPy's files. Large arrays stay on the card, and a batch reads only its own rows."""

import math
import mmap
import os
import struct
import weakref
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.notices import notice
from .inputs import NamedArrays
from .table import Array, Indexed, Table, UnreadableError

_LOADED_BYTES = 1 << 20
_LABELS = ("y", "labels", "label")
_ABOUT_ROWS = ("is_test", "device", "held_out_in_whole")
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


class StoredArray:
    """Read with pread: the pages that a memory map touches would count as resident until memory ran short."""

    def __init__(self, path: str | Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self._path, self._offset = shape, dtype, path, offset
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._opened = self._version()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array, /) -> Array:
        size = self._row_bytes
        if len(rows) and (np.diff(rows) == 1).all():
            raw = os.pread(self._file, size * len(rows), self._offset + size * int(rows[0]))
        else:
            raw = b"".join([os.pread(self._file, size, self._offset + size * row) for row in rows.tolist()])
        if len(raw) != size * len(rows) or self._version() != self._opened:
            raise UnreadableError(
                f"{self._path} changed while in use. Write a new file beside it, and rename that.",
                notice=notice("changed in use"),
            )
        return np.frombuffer(raw, self.dtype).reshape(len(rows), *self.shape[1:])

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._file)
        return status.st_mtime_ns, status.st_size


def unmapped(values: Indexed) -> Indexed:
    """A whole, read-only memory map as a `StoredArray`. Anything else is left as it is."""
    if not (isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap) and values.mode == "r"):
        return values
    if values.nbytes <= _LOADED_BYTES:
        return np.array(values)
    if not values.flags.c_contiguous:
        raise UserError(
            f"{values.filename} is stored by columns. Save numpy.ascontiguousarray(x) instead.",
            notice=notice("unreadable file"),
        )
    return StoredArray(str(values.filename), values.offset, values.shape, values.dtype)


def read_npy(path: Path, inputs: Collection[str] = ()) -> Table:
    """`path` is a folder of x.npy and y.npy, or its x.npy. `inputs` are as for `_table`."""
    files = {file.stem.lower(): file for file in (path if path.is_dir() else path.parent).glob("*.npy")}
    if not _has_rows(files) or not (path.is_dir() or path.stem.lower() == "x"):
        raise UserError(
            f"{path} is not a pair of x.npy and y.npy. Save the rows and their labels so, in one folder. "
            "For several inputs, give the folder.",
            notice=notice("unreadable file"),
        )

    def load(name: str, may_stay: bool) -> Any:
        try:
            return unmapped(np.load(files[name], mmap_mode="r")) if may_stay else np.load(files[name])
        except (ValueError, EOFError) as error:
            raise UserError(
                f"Cannot read {files[name]}: {error}. Save numbers or text with numpy.save.",
                notice=notice("unreadable file"),
            ) from None

    return _table(files, load, inputs, source=str(path))


def read_npz(path: Path, inputs: Collection[str] = ()) -> Table:
    expected = "Save it with numpy.savez(path, x=..., y=...)"
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not an .npz file. {expected}.", notice=notice("unreadable file"))
    try:
        with zipfile.ZipFile(path) as archive:
            members = {each.filename.removesuffix(".npy").lower(): each for each in archive.infolist()}
            if not _has_rows(members):
                raise UserError(
                    f"{path} holds {', '.join(list(members)[:9]) or 'nothing'}, not x and y. {expected}.",
                    notice=notice("unreadable file"),
                )
            return _table(
                members, lambda name, may_stay: _member(path, archive, members[name], may_stay), inputs, str(path)
            )
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {error}. {expected}, from arrays of numbers or text.",
            notice=notice("unreadable file"),
        ) from None


def label_name(stored: Collection[str]) -> str:
    return next((name for name in _LABELS if name in stored), "")


def _has_rows(stored: Collection[str]) -> bool:
    """Without labels, only its name shows that an array is rows."""
    has_others = any(name not in (*_LABELS, *_ABOUT_ROWS) for name in stored)
    return "x" in stored or (bool(label_name(stored)) and has_others)


def _table(stored: Collection[str], load: Callable[[str, bool], Any], inputs: Collection[str], source: str) -> Table:
    """The model's input is x, unless others of `inputs` are stored. With neither, any array that fits y may be one."""
    y: Any = load(label, True) if (label := label_name(stored)) else None
    about = {name: load(name, False) for name in _ABOUT_ROWS if name in stored}
    free = [name for name in stored if name not in (*_LABELS, *_ABOUT_ROWS)]
    wanted = {"x", *map(str.lower, inputs)}
    x = {name: load(name, True) for name in free if name in wanted}
    if not x:
        x = {name: load(name, True) for name in free}
        x = {name: each for name, each in x.items() if each.shape[:1] == y.shape[:1] and each.dtype.kind in "fiub"} or x
    return Table(x["x"] if list(x) == ["x"] else NamedArrays(x, source), y, **about, source=source)


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, may_stay: bool) -> Any:
    if may_stay and member.compress_type == zipfile.ZIP_STORED and member.file_size > _LOADED_BYTES:
        with path.open("rb") as file:
            file.seek(member.header_offset)
            file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), os.SEEK_CUR)
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
                if shape and not by_columns and not dtype.hasobject:
                    return StoredArray(path, file.tell(), shape, dtype)
    with archive.open(member) as file:
        return np.lib.format.read_array(file)
