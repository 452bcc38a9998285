"""The global model: the initial weights plus an append-only log, with checkpoints so that both stay short."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import PeerError, UserError
from ...core.files import write_file
from ...core.method import replay
from ...core.method.replay import Entry
from ...core.protocol.messages import MAX_PAYLOAD_BYTES
from .best import best_path
from .database import Store
from .tables.rounds import CommittedRound, LogPosition

_PAGE_BYTES = MAX_PAYLOAD_BYTES - 20_000
_PAGE_ENTRIES = 1000
_ENTRY_OVERHEAD_BYTES = 7
_SNAPSHOT_OVERHEAD_BYTES = 100
_CHECKPOINT_ROUNDS = 1000
_CHECKPOINTS_KEPT = 3  # a device may still be fetching an older one


class CatchUp(NamedTuple):
    base: int
    entries: tuple[Entry, ...]
    snapshot: bool = False


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.bundle, settings = store.bundle, store.settings
        self.layout, self._seed = self.bundle.layout(settings.layout), settings.seed
        self.round = store.round
        self._checkpoints = store.facts.checkpoints
        self._floor = store.facts.log_floor  # the log holds the entries after this round
        self._floor_bytes = store.facts.log_floor_bytes
        self.weights = np.empty(self.bundle.manifest.weight_count, np.float32)
        self._rebuild(self.round)

    def _rebuild(self, target: int, saved: Path | None = None) -> None:
        """Make the weights those of round `target`, which must be `saved` or not before the log's floor."""
        reached = target if saved else max((round for round in self._checkpoints if round <= target), default=0)
        try:
            if saved or reached or 0 in self._checkpoints:
                with (saved or self.checkpoint_path(reached)).open("rb") as file:
                    replay.read_weights(file, self.weights)
            else:
                self.bundle.initial_weights(into=self.weights)
            while entries := self._page(reached)[: target - reached]:
                replay.replay(self.weights, self.layout, self._seed, entries)
                reached += len(entries)
            self.digest = replay.digest(self.weights)
            stored = self._store.rounds.get(target)
            whole = stored is None or stored.digest == self.digest
        except EOFError, FileNotFoundError, PeerError:
            whole = False
        if not whole:
            raise UserError(f"The checkpoint or log in {self._store.folder} is damaged. Restore it from a copy.")

    def rewind(self, target: int) -> None:
        """Hold the model of an earlier round instead, to read it. Nothing may be appended after this."""
        first = min(round for round in (0, *self._checkpoints) if round >= self._floor)
        best = target == self._store.facts.best_round
        if not (best or target in (0, *self._checkpoints) or first <= target <= self.round):
            raise UserError(
                f"The run does not keep round {target}. Give best, or a round from {first} to {self.round}."
            )
        self._rebuild(target, best_path(self._store, target) if best else None)
        self.round = target

    def revert(self, target: int, *, time: float | None = None) -> int:
        """Commit a round that goes back to `target`, or to the nearest earlier model that is kept; return which.

        The log then starts afresh, so every device takes a snapshot.
        """
        base = max((round for round in self._checkpoints if round <= target), default=0)
        self._rebuild(target := target if base >= self._floor else base)
        total_bytes, self.round = self._total_bytes(self.round), self.round + 1
        self._store.rounds.add(CommittedRound(self.round, self.digest, time=time))
        self._raise_floor(self.round, total_bytes)
        self._checkpoints = tuple(round for round in self._checkpoints if round <= target)
        self._save_checkpoint()
        return target

    def checkpoint_path(self, round: int) -> Path:
        return self._store.folder / f"checkpoint-{round}.f32"

    def append(
        self,
        entry: Entry,
        *,
        time: float | None = None,
        invited: int | None = None,
        rate: float | None = None,
        loss: float | None = None,
    ) -> None:
        """Commit a round, with whatever else the store has gathered. The keywords are those of `CommittedRound`."""
        replay.replay(self.weights, self.layout, self._seed, [entry])
        self.digest = replay.digest(self.weights)
        total_bytes = self._total_bytes(self.round) + len(entry.b) + _ENTRY_OVERHEAD_BYTES
        self.round += 1
        self._store.rounds.add(
            CommittedRound(self.round, self.digest, time=time, invited=invited, rate=rate, loss=loss)
        )
        if len(entry.b) > max(self.weights.nbytes, _PAGE_BYTES):  # a snapshot is as small, and streams to disk
            self._raise_floor(self.round, total_bytes)
            return self._save_checkpoint()
        self._store.log.add(LogPosition(self.round, total_bytes), entry)
        since_bytes = total_bytes - self._total_bytes(self._checkpoint)
        if 4 * since_bytes >= self.weights.nbytes or self.round - self._checkpoint >= _CHECKPOINT_ROUNDS:
            return self._save_checkpoint()
        self._store.commit()

    def catch_up(self, held: int, page_bytes: int) -> CatchUp:
        """The first page of the shortest way from round `held` to now.

        The log reaches back exactly as far as replaying it is fewer bytes than the last checkpoint.
        """
        if self._floor <= held <= self.round:
            return CatchUp(held, self._page(held, page_bytes))
        if not 0 <= held <= self.round and self.round not in self._checkpoints:
            self._save_checkpoint()  # its own replay went wrong, so it gets weights that need none
        return CatchUp(self._checkpoint, self._page(self._checkpoint, page_bytes), snapshot=True)

    @property
    def _checkpoint(self) -> int:
        return self._checkpoints[-1] if self._checkpoints else 0

    def _total_bytes(self, round: int) -> int:
        return self._store.log.total_bytes(round) or self._floor_bytes

    def _page(self, after: int, most_bytes: int = _PAGE_BYTES) -> tuple[Entry, ...]:
        entries, size = [], 0
        for entry in self._store.log.entries(after_round=after, limit=_PAGE_ENTRIES):
            size += len(entry.b) + _ENTRY_OVERHEAD_BYTES
            if entries and size > min(most_bytes, _PAGE_BYTES):
                break
            entries.append(entry)
        return tuple(entries)

    def _raise_floor(self, round: int, total_bytes: int) -> None:
        self._floor, self._floor_bytes = round, total_bytes
        self._store.facts.log_floor = round
        self._store.facts.log_floor_bytes = total_bytes
        self._store.log.drop_through(round)

    def _save_checkpoint(self) -> None:
        write_file(self.checkpoint_path(self.round), self.weights.data)
        self._checkpoints = (*self._checkpoints, self.round)[-_CHECKPOINTS_KEPT:]
        self._store.facts.checkpoints = self._checkpoints
        useful_from = self._total_bytes(self.round) - self.weights.nbytes - _SNAPSHOT_OVERHEAD_BYTES
        if self._floor_bytes < useful_from:
            self._raise_floor(*self._store.log.first_reaching(useful_from))
        self._store.commit()
        for path in set(self._store.folder.glob("checkpoint-*")) - set(map(self.checkpoint_path, self._checkpoints)):
            path.unlink()
