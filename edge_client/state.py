"""A device's copy of the model, in memory and on its card.

The folder holds `state.json`, the bundle, the weights at some round, and the entries since. A round appends
one entry; the weights are rewritten rarely. Damage is harmless: the digest shows it, and a snapshot mends it.
"""

import dataclasses
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgpack
import numpy as np

from ..core import replay
from ..core.bundle import Bundle
from ..core.errors import PeerError, UserError
from ..core.files import file_sha256, lock_folder, write_file
from ..core.messages import Announcement, bundle_name, snapshot_name
from ..core.replay import Entry
from ..core.schema import parse

log = logging.getLogger(__name__)

FORMAT = 1
_MOST_LOGGED_ROUNDS = 5000  # bounds the replay at start-up


class StateFolder:
    """Downloads, and the model of the run that was last joined."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder = folder
        self._lock = lock_folder(folder, f"Another client is using {folder}. Stop it, or give this one --state.")
        self._joined: dict[str, object] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._joined = dict(json.loads((folder / "state.json").read_bytes()))
        if self._joined.get("format", FORMAT) != FORMAT:
            raise UserError(f"{folder} was written by a newer edgemapo. Upgrade, or give another --state.")

    def close(self) -> None:
        self._lock.close()

    def begin_download(self, name: str) -> BinaryIO:
        """The file to append to, holding whatever arrived before."""
        partial = self.folder / f"part-{name}"
        self._remove("part-*", keep=partial)
        return partial.open("ab")

    def end_download(self, name: str) -> None:
        (self.folder / f"part-{name}").replace(self.folder / name)

    def join(self, run: Announcement) -> "Replica | None":
        """The model as last stored for `run`, or None if its bundle is yet to be fetched."""
        path = self.folder / bundle_name(run.bundle_sha256)
        if not path.exists():
            return None
        if file_sha256(path) != run.bundle_sha256:
            log.warning("The stored bundle is damaged, and will be fetched again.")
            path.unlink()
            return None
        joined = {"format": FORMAT, **dataclasses.asdict(run), "bundle_sha256": run.bundle_sha256.hex()}
        if joined != self._joined:
            self._remove("weights-*")
            self._remove("entries-*")
            self._remove("bundle-*", keep=path)
            write_file(self.folder / "state.json", json.dumps(joined))
            self._joined = joined
        return Replica(self.folder, Bundle(path), run)

    def _remove(self, pattern: str, keep: Path | None = None) -> None:
        for path in self.folder.glob(pattern):
            if path != keep:
                path.unlink()


class Replica:
    """The global model as of `round`, which is -1 while only a snapshot can bring it back."""

    def __init__(self, folder: Path, bundle: Bundle, run: Announcement) -> None:
        self._folder, self.bundle, self._run = folder, bundle, run
        self._layout = bundle.layout(run.layout)
        self.weights = np.empty(bundle.manifest.weight_count, np.float32)
        self._digest: bytes | None = None
        self.round = self._base = 0
        saved = [int(path.name.rpartition("-")[2]) for path in folder.glob(f"weights-{run.run}-[0-9]*")]
        try:
            if saved:
                self._load(max(saved))
            else:
                bundle.initial_weights(into=self.weights)
            self._replay_stored()
        except (EOFError, ValueError, PeerError, msgpack.UnpackException) as error:
            log.warning("The stored model is damaged (%s), and will be fetched again.", error)
            self.invalidate()

    def digest(self) -> bytes:
        self._digest = self._digest or replay.digest(self.weights)
        return self._digest

    def invalidate(self) -> None:
        self.round = -1

    def restore(self, round: int) -> None:
        """Take up the snapshot that was just downloaded."""
        self._load(round)
        self._rebase()

    def apply(self, entries: Sequence[Entry]) -> None:
        self._advance(entries)
        logged_bytes = self._entries.stat().st_size if self._entries.exists() else 0
        logged_bytes += sum(len(entry.b) for entry in entries)
        if logged_bytes > self.weights.nbytes or self.round - self._base > _MOST_LOGGED_ROUNDS:
            write_file(self._snapshot(self.round), self.weights.data)
            self._rebase()
        else:
            with self._entries.open("ab") as file:
                file.writelines(msgpack.Packer(buf_size=1024).pack([entry.draw, entry.b]) for entry in entries)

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

    def _rebase(self) -> None:
        self._base = self.round
        for path in [*self._folder.glob("entries-*"), *self._folder.glob("weights-*")]:
            if path != self._snapshot(self.round):
                path.unlink()

    def _advance(self, entries: Sequence[Entry]) -> None:
        reached, self.round, self._digest = self.round + len(entries), -1, None
        replay.replay(self.weights, self._layout, self._run.seed, entries)
        self.round = reached

    def _replay_stored(self) -> None:
        if not self._entries.exists():
            return
        with self._entries.open("r+b") as file:
            unpacker = msgpack.Unpacker(file, read_size=1 << 16, max_buffer_size=self.weights.nbytes + (1 << 17))
            batch, batch_start, whole_bytes = [], 0, 0
            for plain in unpacker:
                batch.append(parse(Entry, plain))
                whole_bytes = unpacker.tell()
                if whole_bytes - batch_start > 1 << 18:
                    self._advance(batch)
                    batch, batch_start = [], whole_bytes
            self._advance(batch)
            file.truncate(whole_bytes)  # a power cut can leave half an entry
