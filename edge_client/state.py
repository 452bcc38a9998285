"""A device's copy of the model, in memory and on its card.

The folder holds `state.json`, the bundle, the weights at some round, and the entries since. A round appends
one entry; the weights are rewritten rarely. All of it is a cache. Damage is harmless: the digest shows it, and a
snapshot mends it. A full card only leaves the stored model behind the one in memory.
"""

import dataclasses
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgpack
import numpy as np

from ..core.bundle import Bundle
from ..core.errors import DeclinedError, PeerError, UserError
from ..core.files import file_sha256, lock_folder, write_file
from ..core.manifest import Frozen
from ..core.method import replay
from ..core.method.replay import Entry
from ..core.notices import notice, warn
from ..core.notices.catalogue import megabytes
from ..core.protocol.messages import Announcement, bundle_name, snapshot_name
from ..core.protocol.schema import parse
from .data.table import Array
from .service.interface import LostBundleError

log = logging.getLogger(__name__)

FORMAT = 1
RUN_FILE = "state.json"
DAMAGE = (OSError, EOFError, ValueError, PeerError, msgpack.UnpackException)  # what reading a damaged folder raises
_LATER_FORMATS = range(FORMAT + 1, 100)  # anything else is damage
_MOST_LOGGED_ROUNDS = 5000  # bounds the replay at start-up
_FAILED_WRITE_PAUSE_S = 30.0


def stored_run(folder: Path) -> Announcement | None:
    """The run that the folder's model belongs to, or None if the file that says so is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        plain = dict(json.loads((folder / RUN_FILE).read_bytes()))
        if (format := plain.pop("format")) in _LATER_FORMATS:
            raise UserError(f"{folder} was written by a newer edgemapo. Upgrade, or give another --state.")
        if format == FORMAT:
            return parse(Announcement, plain | {"bundle_sha256": bytes.fromhex(plain["bundle_sha256"])})
    return None


def stored_rounds(folder: Path, run: Announcement) -> set[int]:
    """The rounds whose weights are in the folder."""
    endings = (path.name.rpartition("-")[2] for path in folder.glob(f"weights-{run.run}-*"))
    return {int(ending) for ending in endings if ending.isdecimal()}


def _files(folder: Path, *patterns: str, keep: Path | None = None) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern) if path != keep]


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


@contextmanager
def _lost_if_damaged() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise LostBundleError(
            "The stored bundle is damaged, and will be fetched again.", notice=notice("damaged bundle")
        ) from None


class _StoredBundle(Bundle):
    """Graphs and frozen tensors are read when first needed, which can be long after the file was checked."""

    def graph(self, engine: str, name: str) -> bytes:
        with _lost_if_damaged():
            return super().graph(engine, name)

    def stored(self, tensor: Frozen) -> dict[str, Array]:
        with _lost_if_damaged():
            return super().stored(tensor)


class StateFolder:
    """Downloads, and the model of the run that was last joined."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder = folder
        stored_run(folder)  # a later version's folder is refused before anything in it is touched
        self._lock = lock_folder(folder, f"Another client is using {folder}. Stop it, or give this one --state.")
        _remove(_files(folder, ".weights-*.tmp"))  # a write that was cut short
        self._bundle_bytes = 0
        self._replica: Replica | None = None

    def close(self) -> None:
        self._lock.close()

    def begin_download(self, name: str) -> BinaryIO:
        """The file to append to, holding whatever arrived before. DeclinedError if the rest cannot fit.

        It is the bundle until the run is joined, and a snapshot after.
        """
        partial, replica = self.folder / f"part-{name}", self._replica
        _remove(_files(self.folder, "part-*", keep=partial))
        what, size = ("the weights", replica.weights.nbytes) if replica else ("the bundle", self._bundle_bytes)
        if (lacking := size - _size(partial) - _free_bytes(self.folder)) > 0:
            replaced = _files(self.folder, "weights-*", "entries-*")
            if not replica:
                replaced += _files(self.folder, "bundle-*", RUN_FILE)
            if (lacking := lacking - sum(map(_size, replaced))) > 0:
                raise DeclinedError(
                    f"There is no room for {what}, {megabytes(size)}. Free {megabytes(lacking)} in {self.folder}.",
                    notice=notice("no room", size_bytes=size, lacking_bytes=lacking),
                )
            _remove(replaced)
            if replica:
                replica.invalidate()
        return partial.open("ab")

    def end_download(self, name: str) -> None:
        (self.folder / f"part-{name}").replace(self.folder / name)

    def join(self, run: Announcement) -> "Replica | None":
        """The model as last stored for `run`, or None if its bundle is yet to be fetched."""
        self._replica, self._bundle_bytes = None, run.bundle_bytes
        path = self.folder / bundle_name(run.bundle_sha256)
        if not path.exists():
            return None
        whole = False
        with suppress(OSError):
            whole = file_sha256(path) == run.bundle_sha256
        if not whole:
            warn(log, notice("damaged bundle"), "The stored bundle is damaged, and will be fetched again.")
            _remove([path])
            return None
        if stored_run(self.folder) != run:
            _remove(_files(self.folder, "weights-*", "entries-*", "bundle-*", "part-*", keep=path))
        self._replica = Replica(self.folder, run)
        return self._replica

    def tick(self) -> None:
        """Room can come back while no round does."""
        if self._replica:
            self._replica.store_if_behind()


class StoredModel:
    """Reads a folder's model, and never writes there. `round` is -1 unless `weights` are those of a round."""

    def __init__(self, folder: Path, run: Announcement) -> None:
        self._folder, self._run = folder, run
        self.bundle = _StoredBundle(folder / bundle_name(run.bundle_sha256))
        self._layout = self.bundle.layout(run.layout)
        self.weights = np.empty(self.bundle.manifest.weight_count, np.float32)
        self._digest: bytes | None = None
        self.round, self._base = -1, 0

    def read(self) -> int:
        """Reach the last stored round, or raise one of DAMAGE. Returns the bytes of the entries that are whole."""
        if rounds := stored_rounds(self._folder, self._run):
            self._load(max(rounds))
        else:
            self.bundle.initial_weights(into=self.weights)
            self.round = 0
        if not self._entries.exists():
            return 0
        with self._entries.open("rb") as file:  # the unpacker stops before an entry that is half written
            unpacker = msgpack.Unpacker(file, read_size=1 << 16, max_buffer_size=self.weights.nbytes + (1 << 17))
            batch, batch_start, whole_bytes = [], 0, 0
            for plain in unpacker:
                batch.append(parse(Entry, plain))
                whole_bytes = unpacker.tell()
                if whole_bytes - batch_start > 1 << 18:
                    self._advance(batch)
                    batch, batch_start = [], whole_bytes
            self._advance(batch)
        return whole_bytes

    @property
    def _entries(self) -> Path:
        return self._folder / f"entries-{self._base}"

    def _snapshot(self, round: int) -> Path:
        return self._folder / snapshot_name(self._run.run, round)

    def _load(self, round: int) -> None:
        self.round, self._digest = -1, None
        with self._snapshot(round).open("rb") as file:
            replay.read_weights(file, self.weights)
        self.round = self._base = round

    def _advance(self, entries: Sequence[Entry]) -> None:
        reached, self.round, self._digest = self.round + len(entries), -1, None
        replay.replay(self.weights, self._layout, self._run.seed, entries)
        self.round = reached


class Replica(StoredModel):
    """The global model as of `round`, which is -1 while only a snapshot can bring it back."""

    def __init__(self, folder: Path, run: Announcement) -> None:
        super().__init__(folder, run)
        self._behind, self._retry_at = False, 0.0
        whole_bytes = 0
        with self._reading():
            whole_bytes = self.read()
        with self._writing():
            self._name_run()
            if self.round >= 0 and _size(self._entries) > whole_bytes:
                os.truncate(self._entries, whole_bytes)  # a power cut can leave half an entry

    def digest(self) -> bytes:
        self._digest = self._digest or replay.digest(self.weights)
        return self._digest

    def invalidate(self) -> None:
        self.round = -1

    def restore(self, round: int) -> None:
        """Take up the snapshot that was just downloaded."""
        with self._reading():
            self._load(round)
            with self._writing():
                self._rebase()

    def apply(self, entries: Sequence[Entry]) -> None:
        self._advance(entries)
        if self._behind:
            return self.store_if_behind()
        with self._writing():
            logged_bytes = _size(self._entries) + sum(len(entry.b) for entry in entries)
            if logged_bytes > self.weights.nbytes or self.round - self._base > _MOST_LOGGED_ROUNDS:
                return self._rewrite()
            with self._entries.open("ab") as file:
                file.writelines(msgpack.Packer(buf_size=1024).pack([entry.draw, entry.b]) for entry in entries)

    def store_if_behind(self) -> None:
        """The stored entries have a gap after a failed write, so only whole weights can follow them."""
        if not self._behind or self.round < 0 or time.monotonic() < self._retry_at:
            return
        with self._writing():
            if _free_bytes(self._folder) >= self.weights.nbytes:
                self._retry_at = time.monotonic() + _FAILED_WRITE_PAUSE_S  # room may not be what is wrong
                self._rewrite()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            warn(log, notice("damaged model"), "The stored model is damaged (%s), and will be fetched again.", error)
            self.invalidate()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._behind:
                warn(
                    log,
                    notice("cannot store model", error, size_bytes=self.weights.nbytes),
                    "Cannot store the model in %s: %s. Training goes on from memory, and storing once %s is free.",
                    self._folder,
                    error.strerror,
                    megabytes(self.weights.nbytes),
                )
            self._behind = True

    def _name_run(self) -> None:
        if stored_run(self._folder) != self._run:
            (self._folder / RUN_FILE).unlink(missing_ok=True)  # it must not outlast a failed write
            facts = {"format": FORMAT, **dataclasses.asdict(self._run), "bundle_sha256": self._run.bundle_sha256.hex()}
            write_file(self._folder / RUN_FILE, json.dumps(facts))

    def _rewrite(self) -> None:
        write_file(self._snapshot(self.round), self.weights.data)
        self._rebase()

    def _rebase(self) -> None:
        """The weights of this round are on the card, so nothing else of the model need be."""
        self._base = self.round
        _remove(_files(self._folder, "entries-*", "weights-*", keep=self._snapshot(self.round)))
        self._name_run()
        if self._behind:
            warn(
                log,
                notice("model stored again", round=self.round),
                "The model is stored again, from round %d.",
                self.round,
            )
        self._behind, self._retry_at = False, 0.0
