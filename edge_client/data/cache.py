"""What a device has worked out about its data, kept in its state folder so that it is not worked out at each start.

A card that is full or read-only stops nothing: what cannot be written stays in memory. With no folder, all of it does.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.files import replacing
from ...core.notices import notice, warn
from .table import Array, UnreadableError

log = logging.getLogger(__name__)

FORMAT = 1  # part of every file's name. Raise it when records, keys or the meaning of a cell change
_PIECE_BYTES = 1 << 19
_SPARED_BYTES = 64 << 20  # of the card, for the model and for whatever writes the logs
_SKIPPED_BYTES = 128  # between two wanted records, this much is read in vain to save a call


class Cache:
    """`on_progress` is called often during long work.

    `inherited_run` is set while serving a run that began before devices kept a record of their held-out rows.
    """

    def __init__(
        self,
        folder: Path | None = None,
        *,
        on_progress: Callable[[], None] = lambda: None,
        inherited_run: int | None = None,
    ) -> None:
        self.folder, self.on_progress, self.inherited_run = folder, on_progress, inherited_run
        self.is_lost = False  # a file failed in use, so all that was read through this cache must be read again
        self._warned = False

    def path(self, name: str) -> Path | None:
        return self.folder and self.folder / f"{name}.{FORMAT}"

    def ledger_name(self, *facts: object) -> str:
        """What an inherited run trained on must not bind the runs after it."""
        return short_digest(self.inherited_run, *facts)

    def records(self, name: str, dtype: np.dtype[Any], *, essential: bool = False) -> "Records":
        return Records(self, self.path(name), dtype, spared_bytes=0 if essential else _SPARED_BYTES)

    def sweep(self, pattern: str, keep: Collection[Path | None]) -> None:
        with suppress(OSError):
            for path in self.folder.glob(pattern) if self.folder else ():
                if path not in keep:
                    path.unlink()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                warn(
                    log,
                    notice("cannot store rows", error),
                    "Cannot write in %s: %s. Training goes on, but parsed lines and the record of held-out rows stay "
                    "in memory, and are lost at the next start.",
                    self.folder,
                    error.strerror,
                )
            self._warned = True


def short_digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class Records:
    """An array that only grows: the first `stored` records are in the file, and the rest in memory.

    It is read with pread, as the pages of a memory map would count as resident. No file is kept open, since a folder
    may hold more logs than a process may open.
    """

    def __init__(self, cache: Cache, path: Path | None, dtype: np.dtype[Any], *, spared_bytes: int) -> None:
        self._cache, self.path, self.dtype, self._spared_bytes = cache, path, dtype, spared_bytes
        self.stored, self._rest, self._unsynced = 0, bytearray(), False
        with suppress(OSError):
            self.stored = path.stat().st_size // dtype.itemsize if path else 0

    def __len__(self) -> int:
        return self.stored + len(self._rest) // self.dtype.itemsize

    def append(self, records: Array) -> None:
        self._rest += records.tobytes()
        if self.path and self._rest:
            with self._cache.writing():
                self._store(self.path)

    def truncate(self, count: int) -> None:
        """The file itself is cut at the next write."""
        del self._rest[max(0, count - self.stored) * self.dtype.itemsize :]
        self.stored = min(self.stored, count)

    def sync(self) -> None:
        if self.path and self._unsynced:
            with self._cache.writing(), self.path.open("rb") as file:
                os.fsync(file.fileno())
                self._unsynced = False

    def replace(self, pieces: Iterable[Array]) -> None:
        """`pieces` may come from these very records, which stay as they are if the new ones cannot be written."""
        if not self.path:
            self._rest = bytearray().join(piece.tobytes() for piece in pieces)
            return
        with self._cache.writing():
            with replacing(self.path, 0o600) as file:
                size = sum(file.write(piece.tobytes()) for piece in pieces)
            self.stored, self._rest = size // self.dtype.itemsize, bytearray()

    def read(self, first: int, end: int) -> Array:
        return self._gather([(first, end)])

    def pieces(self, first: int = 0, end: int | None = None) -> Iterator[Array]:
        end, step = len(self) if end is None else end, max(1, _PIECE_BYTES // self.dtype.itemsize)
        for start in range(first, end, step):
            yield self.read(start, min(end, start + step))

    def take(self, numbers: Array, field: str) -> Array:
        """One field of the records with these `numbers`, which may have any shape and order."""
        if not self.stored:
            return np.frombuffer(self._rest, self.dtype)[field][numbers]
        wanted, inverse = np.unique(numbers, return_inverse=True)
        skipped_bytes = (np.diff(wanted, prepend=-_SKIPPED_BYTES) - 1) * self.dtype.itemsize
        starts = np.flatnonzero(skipped_bytes > _SKIPPED_BYTES)
        counts = np.diff(starts, append=len(wanted))
        firsts, ends = wanted[starts], wanted[starts + counts - 1] + 1
        places = wanted + np.repeat(np.cumsum(ends - firsts) - ends, counts)
        spans = zip(firsts.tolist(), ends.tolist(), strict=True)
        return self._gather(spans)[field][places[inverse.reshape(numbers.shape)]]

    def _gather(self, spans: Iterable[tuple[int, int]]) -> Array:
        self._cache.on_progress()
        size, stored, parts = self.dtype.itemsize, self.stored, []
        with self._reading() as file:
            for first, end in spans:
                if (length := (min(end, stored) - first) * size) > 0:
                    parts.append(os.pread(file, length, first * size))
                    if len(parts[-1]) < length:
                        raise OSError("it is cut short")
                if end > stored:
                    parts.append(self._rest[max(0, first - stored) * size : (end - stored) * size])
        return np.frombuffer(b"".join(parts), self.dtype)

    @contextmanager
    def _reading(self) -> Iterator[int]:
        if not (self.path and self.stored):
            yield -1
            return
        try:
            with self.path.open("rb", buffering=0) as file:
                yield file.fileno()
        except OSError as error:
            self._cache.is_lost = True
            raise UnreadableError(f"Cannot read {self.path}: {error}. It will be made again.") from None

    def _store(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        disk, length = os.statvfs(path.parent), self.stored * self.dtype.itemsize
        if disk.f_bavail * disk.f_frsize < len(self._rest) + self._spared_bytes:
            raise OSError(0, "the card is nearly full")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            if file.tell() < length:
                self._cache.is_lost = True
                raise UnreadableError(f"{path} was removed or cut short while in use. It will be made again.")
            file.truncate(length)
            file.write(self._rest)
        self.stored, self._rest, self._unsynced = len(self), bytearray(), True
