"""Writes that survive a power cut, and locks that do not survive their process."""

import errno
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import UserError
from .protocol.schema import T, parse

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename: a reader sees the old file or the whole new one."""
    aside = path.with_name(f".{path.name}.tmp")
    aside.unlink(missing_ok=True)
    try:
        with open(os.open(aside, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # a failed write names no file, and the user must know which disk is full
            error.filename = str(path)
        raise
    finally:
        aside.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_file(path: Path, content: bytes | memoryview | str, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read_record(kind: type[T], path: Path, fix: str) -> T:
    """A dataclass with a `format` field, from a JSON file."""
    try:
        plain = json.loads(path.read_bytes())
        if plain["format"] > vars(kind)["format"]:
            raise UserError(f"{path} was written by a newer edgemapo. Upgrade to read it.")
        return parse(kind, plain)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. {fix}") from None


def file_sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def lock_folder(folder: Path, when_taken: str) -> BinaryIO:
    """Hold `folder` until the returned file is closed."""
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise UserError(when_taken) from None
    return file
