"""Tells a device's data from what may lie beside it: our own folders and files, and other devices' data."""

import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from ...core.errors import UserError
from ..device_list import is_device_list

_OUR_FOLDERS = {
    "a fleet's folder": ("fleet.json", "devices"),
    "a kit": ("credential.json", "edgemapo.zip"),
    "a run": ("run.sqlite",),
    "an experiment": ("experiment.json", "results.csv"),
}
_REPORT_HEADINGS = ["run", "round", "device"]


def kind_of_folder(folder: Path) -> str | None:
    """What the folder is, if edgemapo made it."""
    kinds = (kind for kind, names in _OUR_FOLDERS.items() if all(os.path.exists(folder / name) for name in names))
    return next(kinds, None)


class FileFilter:
    """Judges the files found at `source`, each by where it really lies, so that a link hides nothing."""

    def __init__(self, source: Path) -> None:
        self._source = source.resolve()
        self._kind_of_folder = cache(kind_of_folder)

    def objection(self, file: Path) -> str | None:
        """Why the file is no device's data, as the end of a sentence about it."""
        real = file.resolve()
        for folder in real.parents:
            if kind := self._kind_of_folder(folder):
                return f"belongs to {kind}, {folder}"
        # The user chose the folders above the source, so those may be hidden ones, such as ~/.cache.
        below = real.relative_to(os.path.commonpath([real, self._source])).parts
        if any(part.startswith(".") for part in (file.name, real.name, *below)):
            return "is a hidden file, or a link to one"
        return None if real.is_file() else "is not a file, or is a broken link"


def kind_of_table(file: Path) -> str | None:
    """What a CSV file is, if it is about a fleet and so no data to train on."""
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        if re.findall(r"\w+", opened.readline(100))[: len(_REPORT_HEADINGS)] == _REPORT_HEADINGS:
            return "a report"
    return "a list of devices" if is_device_list(file) else None


def sign_of_project(folder: Path) -> Path | None:
    """Something in the folder which shows that it is a place of work, and not one device's data."""
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix == ".bundle" or kind_of_folder(path):
            return path
    marks = (mark for names in _OUR_FOLDERS.values() for mark in folder.glob(f"[!.]*/*/{names[0]}"))
    return next((mark.parent for mark in marks if kind_of_folder(mark.parent)), None)


def check_named_for(name: str, others: Collection[str], folder: Path, paths: Sequence[Path]) -> None:
    """Refuse if the `paths` within `folder` are named after devices, and not all after this one."""
    # The longest name first, so that pi-2.csv is not taken for pi's. A number inside a file's name may be a date.
    names = sorted({each.casefold() for each in (name, *others)}, key=len, reverse=True)
    spellings = [rf"(?:^|(?<=/)){each}(?=[./]|$)" if each.isdecimal() else re.escape(each) for each in names]
    pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(spellings)})(?![^\W_])")
    named = {path: set(pattern.findall(path.as_posix().casefold())) for path in paths}
    own = [path for path, found in named.items() if found == {name.casefold()}]
    for path, found in named.items():
        if found != {name.casefold()} and (found or own):
            raise UserError(
                f"{folder / path} may be another device's, going by the names in {folder}. Give --data "
                f"{folder / own[0].parts[0] if own else 'a file'}, or a folder with only the data of {name}, "
                "with its name on every file or no device's name on any."
            )
