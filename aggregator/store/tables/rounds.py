"""The committed rounds, and the log of entries that replays them."""

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

from ....core.method.replay import Entry
from .connection import RunConnection

_SELECT = "SELECT round, digest, time, invited, rate, loss FROM rounds"


class CommittedRound(NamedTuple):
    """`time` is that of the commit, in Unix seconds. A round that rolled back has no cohort, rate or loss."""

    round: int
    digest: bytes
    time: float | None = None
    invited: int | None = None
    rate: float | None = None
    loss: float | None = None


class LogPosition(NamedTuple):
    """`total_bytes` counts every entry of the run up to and including that of `round`."""

    round: int
    total_bytes: int


class Rounds:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(self, record: CommittedRound) -> None:
        self._db.replace("rounds", **record._asdict())

    def get(self, round: int) -> CommittedRound | None:
        """None if the round has not been committed, or has been thinned away."""
        row = self._db.execute(f"{_SELECT} WHERE round = ?", (round,)).fetchone()
        return CommittedRound(*row) if row else None

    def latest(self) -> CommittedRound | None:
        row = self._db.execute(f"{_SELECT} ORDER BY round DESC LIMIT 1").fetchone()
        return CommittedRound(*row) if row else None

    def records(self) -> list[CommittedRound]:
        """The oldest first."""
        return list(starmap(CommittedRound, self._db.execute(f"{_SELECT} ORDER BY round")))

    def commit_times(self) -> dict[int, float]:
        """By round, in Unix seconds."""
        return dict(self._db.execute("SELECT round, time FROM rounds WHERE time IS NOT NULL"))

    def set_training_s(self, round: int, training_s: float) -> None:
        self._db.execute("UPDATE rounds SET training_s = ? WHERE round = ? AND training_s IS NULL", (training_s, round))

    def training_s(self) -> dict[int, float]:
        """By round, for how long rounds had been under way when it was committed. 0.1.0 did not store that."""
        rounds = self._db.having_columns("rounds", ["training_s"])
        return dict(self._db.execute(f"SELECT round, training_s FROM {rounds} WHERE training_s IS NOT NULL"))


class Log:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(self, position: LogPosition, entry: Entry) -> None:
        self._db.replace("log", round=position.round, draw=entry.draw, total_bytes=position.total_bytes, b=entry.b)

    def entries(self, *, after_round: int, limit: int) -> Iterator[Entry]:
        """The oldest first. Each is read only when it is asked for."""
        query = "SELECT draw, b FROM log WHERE round > ? ORDER BY round LIMIT ?"
        return starmap(Entry, self._db.execute(query, (after_round, limit)))

    def total_bytes(self, round: int) -> int | None:
        """None if the log does not hold the round."""
        return self._db.value("SELECT total_bytes FROM log WHERE round = ?", round)

    def first_reaching(self, total_bytes: int) -> LogPosition:
        """The log must reach that total."""
        query = "SELECT round, total_bytes FROM log WHERE total_bytes >= ? ORDER BY round LIMIT 1"
        return LogPosition(*self._db.execute(query, (total_bytes,)).fetchone())

    def drop_through(self, round: int) -> None:
        self._db.execute("DELETE FROM log WHERE round <= ?", (round,))
