"""What the folders above an image or a sound say: its class, and whether it is held out."""

import os
import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ....core.errors import UserError

_FILLER = r"(?:[\W_\d]|seg|data|set|split|images?|imgs?|photos?)*"
_HELD_OUT = r"test(?:ing)?|val(?:id(?:ation|ate)?)?|dev|eval(?:uation)?|h[eo]ld[ _-]?out"
_SPLIT = re.compile(rf"{_FILLER}(?:(?P<train>train(?:ing)?)|{_HELD_OUT}){_FILLER}", re.I)


class Place(NamedTuple):
    """`is_test` is None outside any split."""

    label: str
    is_test: bool | None


def _is_test(name: str) -> bool | None:
    return not split["train"] if (split := _SPLIT.fullmatch(name)) else None


def places(top: Path, files: list[str]) -> dict[str, Place]:
    """The place of each folder that holds some of `files`, less those that lie beside the splits.

    Classes may lie in splits (`train/cat`), as may one more folder (`pets/train/cat`), or splits in classes
    (`cat/train`). A class may itself be called `train`.
    """
    folders = {folder: Path(folder).relative_to(top).parts for folder in dict.fromkeys(map(os.path.dirname, files))}
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders.values(), strict=False))))
    for depth in range(shared + 1):
        if found := _classes_in_splits(folders, depth):
            return found
    if all(len(parts) > 1 and _is_test(parts[1]) is not None for parts in folders.values()):
        return {folder: Place(parts[0], _is_test(parts[1])) for folder, parts in folders.items()}
    only_splits = len(tops := {parts[:1] for parts in folders.values()}) > 1 and all(
        names and _is_test(names[0]) is not None for names in tops
    )
    if only_splits or () in tops:
        raise _no_class(next(folder for folder, parts in folders.items() if only_splits or not parts))
    return {folder: Place(parts[0], None) for folder, parts in folders.items()}


def _classes_in_splits(folders: dict[str, tuple[str, ...]], depth: int) -> dict[str, Place]:
    """Nothing, unless the folders at `depth` are splits: all of them, or a training one and a held-out one."""
    names = {folder: parts[depth:] for folder, parts in folders.items()}
    inside = {folder: parts for folder, parts in names.items() if parts and _is_test(parts[0]) is not None}
    sides = {_is_test(parts[0]) for parts in inside.values() if len(parts) > 1}
    if not sides or (len(inside) < len(folders) and len(sides) < 2):
        return {}
    found = {}
    for folder, (split, *below) in inside.items():
        if below[:1] == [split] and len(below) > 1:  # unpacking an archive often repeats its name
            below.pop(0)
        if not below:
            raise _no_class(folder)
        found[folder] = Place(below[0], _is_test(split))
    return found


def _no_class(folder: str) -> UserError:
    return UserError(f"The files in {folder} have no class. Put each in a folder named after its class.")
