"""A folder with a folder of images or sounds for each class. Files are decoded a batch at a time.

A damaged file costs only itself. One that is cut short is left out when the folder is read. One that fails later has
a stand-in until the folder is read again, which a device does before its next round.
"""

import logging
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import UserError
from ....core.notices import warn
from ....core.protocol.messages import Notice
from ..held_out import is_held_out
from ..table import Array, Table, UnreadableError
from .classes import places

log = logging.getLogger(__name__)

_TRIAL_SHAPE = (1, 1, 1)


class Medium(NamedTuple):
    """A kind of file. `read` gives a row of the given shape or of the file's own, or raises UnreadableError.

    `looks_whole` is a quick check. `damage` makes the notice for a count of damaged files. `setting` is whatever else
    decides what `read` gives.
    """

    noun: str
    dtype: np.dtype[Any]
    read: Callable[[str, tuple[int, ...] | None], Array]
    looks_whole: Callable[[str], bool]
    damage: Callable[[int], Notice]
    setting: object = None


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


class ClassFolders:
    """Remembers which files are damaged, so that each is tried again only once it has changed."""

    def __init__(self, path: Path, medium: Medium) -> None:
        self._path, self.medium = path, medium
        self._checked: set[str] = set()
        self._damaged: dict[str, tuple[object, str]] = {}  # the file's version, and what is wrong

    def version(self) -> object:
        """Changes when a file is found damaged, or a damaged one is written to."""
        return [(file, _version(file)) for file in list(self._damaged)]

    def read(self, files: list[str], shape: tuple[int, ...] | None) -> Table:
        """Unless the folders are split into training and test, a file's name decides whether it is held out."""
        folders = places(self._path, files)
        files = self._whole(files)
        found = [folders[os.path.dirname(file)] for file in files]
        labels: dict[str, int] = {}
        y = np.array([labels.setdefault(place.label, len(labels)) for place in found], np.int32)
        sides = np.array([bool(place.is_test) for place in found])
        is_test = sides if sides.any() and not sides.all() else None
        held_out = is_held_out(np.array([zlib.crc32(os.path.basename(f).encode(errors="replace")) for f in files]))
        groups = 2 * y + (held_out if is_test is None else is_test)
        x = Decoded(self, files, groups, shape or self._first_shape(files))
        return Table(x, y, is_test, source=str(self._path), labels=tuple(labels), held_out=held_out, checked=True)

    def warn_of_damage(self) -> None:
        if damaged := list(self._damaged.values()):
            count, text = len(damaged), "Left out %d damaged %s(s). %s"
            warn(log, self.medium.damage(count), text, count, self.medium.noun, damaged[-1][1])

    def decode(self, file: str, shape: tuple[int, ...] | None) -> Array | None:
        """None if the file is damaged."""
        if file in self._damaged:
            return None
        version = _version(file)
        try:
            return self.medium.read(file, shape)
        except UnreadableError as error:
            self._damaged[file] = version, str(error)
            return None

    def _whole(self, files: list[str]) -> list[str]:
        present, earlier = set(files), self._damaged
        self._damaged = {file: was for file, was in earlier.items() if file in present and was[0] == _version(file)}
        for file in files:
            if file in earlier or not (file in self._checked or self.medium.looks_whole(file)):
                self.decode(file, _TRIAL_SHAPE)
        self._checked = present
        if len(self._damaged) == len(files):
            raise self._all_damaged()
        return [file for file in files if file not in self._damaged]

    def _first_shape(self, files: list[str]) -> tuple[int, ...]:
        for file in files:
            if (values := self.decode(file, None)) is not None:
                return values.shape
        raise self._all_damaged()

    def _all_damaged(self) -> UserError:
        cause = next(iter(self._damaged.values()))[1]
        return UserError(
            f"No {self.medium.noun} in {self._path} can be read. {cause}", notice=self.medium.damage(len(self._damaged))
        )


class Decoded:
    """Rows that are a file each.

    Rows with the same number in `groups` have the same class and split, so one can stand in for another.
    """

    def __init__(self, folder: ClassFolders, files: list[str], groups: Array, shape: tuple[int, ...]) -> None:
        self._folder, self._files, self._groups, self.shape = folder, files, groups, (len(files), *shape)
        self.dtype = folder.medium.dtype
        self._replaced: set[int] = set()

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Array, /) -> Array:
        return np.stack([self._row(row) for row in rows.tolist()])

    def identity(self, row: int, /) -> object:
        return self._files[row], _version(self._files[row]), self._folder.medium.setting

    def _row(self, row: int) -> Array:
        if (values := self._folder.decode(self._files[row], self.shape[1:])) is not None:
            return values
        if row not in self._replaced:
            self._replaced.add(row)
            self._folder.warn_of_damage()
        alike = np.flatnonzero(self._groups == self._groups[row])
        for other in np.roll(alike, -np.searchsorted(alike, row)).tolist():
            if (values := self._folder.decode(self._files[other], self.shape[1:])) is not None:
                return values
        medium = self._folder.medium
        raise UnreadableError(
            f"Cannot read the {medium.noun} {self._files[row]}, nor any that could stand in for it. "
            "Replace or remove it.",
            notice=medium.damage(len(alike)),
        )
