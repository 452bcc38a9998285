"""A folder with a folder of images for each class. Images are decoded a batch at a time.

A damaged image costs only itself. One that is cut short is left out when the folder is read. One that fails later has
a stand-in until the folder is read again, which a device does before its next round.
"""

import logging
import os
import zlib
from pathlib import Path

import numpy as np

from ....core.errors import UserError
from ....core.notices import notice, warn
from ..held_out import is_held_out
from ..table import Array, Table, UnreadableError
from .classes import places
from .pixels import looks_whole, read_image

log = logging.getLogger(__name__)

_TRIAL_SHAPE = (1, 1, 1)


def _version(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


class ImageFolder:
    """Remembers which images are damaged, so that each is tried again only once it has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._checked: set[str] = set()
        self._damaged: dict[str, tuple[object, str]] = {}  # the file's version, and what is wrong

    def version(self) -> object:
        """Changes when an image is found damaged, or a damaged one is written to."""
        return [(file, _version(file)) for file in list(self._damaged)]

    def read(self, files: list[str], shape: tuple[int, ...] | None) -> Table:
        """Unless the folders are split into training and test, an image's name decides whether it is held out."""
        if shape and (len(shape) < 2 or shape[:-2] not in ((), (1,), (3,))):
            raise UserError(
                f"{self._path} holds images, and the model takes rows of {shape}. Export it with this data.",
                notice=notice("wrong shape"),
            )
        folders = places(self._path, files)
        files = self._whole(files)
        found = [folders[os.path.dirname(file)] for file in files]
        labels: dict[str, int] = {}
        y = np.array([labels.setdefault(place.label, len(labels)) for place in found], np.int32)
        sides = np.array([bool(place.is_test) for place in found])
        is_test = sides if sides.any() and not sides.all() else None
        held_out = is_held_out(np.array([zlib.crc32(os.path.basename(f).encode(errors="replace")) for f in files]))
        groups = 2 * y + (held_out if is_test is None else is_test)
        x = Images(self, files, groups, shape or self._first_shape(files))
        return Table(x, y, is_test, source=str(self._path), labels=tuple(labels), held_out=held_out)

    def warn_of_damage(self) -> None:
        if damaged := list(self._damaged.values()):
            count = len(damaged)
            warn(log, notice("images damaged", files=count), "Left out %d damaged image(s). %s", count, damaged[-1][1])

    def decode(self, file: str, shape: tuple[int, ...] | None) -> Array | None:
        """None if the image is damaged."""
        if file in self._damaged:
            return None
        version = _version(file)
        try:
            return read_image(file, shape)
        except UnreadableError as error:
            self._damaged[file] = version, str(error)
            return None

    def _whole(self, files: list[str]) -> list[str]:
        present, earlier = set(files), self._damaged
        self._damaged = {file: was for file, was in earlier.items() if file in present and was[0] == _version(file)}
        for file in files:
            if file in earlier or not (file in self._checked or looks_whole(file)):
                self.decode(file, _TRIAL_SHAPE)
        self._checked = present
        if len(self._damaged) == len(files):
            raise self._all_damaged()
        return [file for file in files if file not in self._damaged]

    def _first_shape(self, files: list[str]) -> tuple[int, ...]:
        for file in files:
            if (pixels := self.decode(file, None)) is not None:
                return pixels.shape
        raise self._all_damaged()

    def _all_damaged(self) -> UserError:
        cause = next(iter(self._damaged.values()))[1]
        return UserError(
            f"No image in {self._path} can be read. {cause}", notice=notice("images damaged", files=len(self._damaged))
        )


class Images:
    """uint8 rows (channels, height, width): each image upright, cropped about its centre and resized.

    Rows with the same number in `groups` have the same class and split, so one can stand in for another.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, folder: ImageFolder, files: list[str], groups: Array, shape: tuple[int, ...]) -> None:
        self._folder, self._files, self._groups, self.shape = folder, files, groups, (len(files), *shape)
        self._replaced: set[int] = set()

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Array, /) -> Array:
        return np.stack([self._row(row) for row in rows.tolist()])

    def identity(self, row: int, /) -> object:
        return self._files[row], _version(self._files[row])

    def _row(self, row: int) -> Array:
        if (pixels := self._folder.decode(self._files[row], self.shape[1:])) is not None:
            return pixels
        if row not in self._replaced:
            self._replaced.add(row)
            self._folder.warn_of_damage()
        alike = np.flatnonzero(self._groups == self._groups[row])
        for other in np.roll(alike, -np.searchsorted(alike, row)).tolist():
            if (pixels := self._folder.decode(self._files[other], self.shape[1:])) is not None:
                return pixels
        raise UnreadableError(
            f"Cannot read the image {self._files[row]}, nor any that could stand in for it. Replace or remove it.",
            notice=notice("images damaged", files=len(alike)),
        )
