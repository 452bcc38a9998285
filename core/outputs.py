"""The rule for every file that a user names as an output: it may replace only an earlier output of its own kind."""

import mmap
from collections.abc import Callable
from pathlib import Path

from .errors import UserError

RUN_DATABASE, RUN_BUNDLE = "run.sqlite", "model.bundle"


def check_output(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Call this before the work that leads to the file. `kind` is a phrase such as "a bundle"."""
    if not path.exists():
        return
    if (path.parent / RUN_DATABASE).exists() and path.name.startswith((RUN_DATABASE, RUN_BUNDLE, "lock", "paused")):
        raise UserError(f"{path} is part of the run in that folder, and is never replaced. Name another file.")
    if not path.is_file() or (path.stat().st_size and not is_of_kind(path)):
        raise UserError(f"{path} exists, and is not {kind} from edgemapo. Name another file, or move this one away.")


def contains(path: Path, *marks: bytes) -> bool:
    """Whether a file, which may be large but not empty, has all of `marks` in it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(mark) >= 0 for mark in marks)
