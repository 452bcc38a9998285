"""Refusals, missed deadlines and the like. All are counted, and only the latest and the rare are kept whole."""

import time
from typing import NamedTuple

from .connection import RunConnection

_MOST_EVENTS = 10_000
_RARE_COUNT = 1000  # of a kind
_MOST_DETAIL_CHARACTERS = 300


class Event(NamedTuple):
    """`time` is in Unix seconds. `device` is empty for an event of the whole run."""

    time: float
    round: int
    device: str
    kind: str
    detail: str


class Events:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(self, round: int, device: str, kind: str, detail: str) -> int:
        """Record an event, and return how many of its kind there have been."""
        detail = detail[:_MOST_DETAIL_CHARACTERS]
        self._db.replace("events", time=time.time(), round=round, device=device, kind=kind, detail=detail)
        self._db.execute(
            """DELETE FROM events WHERE id = last_insert_rowid() - ?
            AND (SELECT count FROM event_counts WHERE event_counts.kind = events.kind) > ?""",
            (_MOST_EVENTS, _RARE_COUNT),
        )
        count = 1 + (self._db.value("SELECT count FROM event_counts WHERE kind = ?", kind) or 0)
        self._db.replace("event_counts", kind=kind, count=count)
        return count

    def counts(self) -> dict[str, int]:
        """By kind, in alphabetical order."""
        return dict(self._db.execute("SELECT kind, count FROM event_counts ORDER BY kind"))

    def latest(self, *, of_each_kind: int) -> list[Event]:
        """The newest first."""
        query = """SELECT time, round, device, kind, detail FROM
            (SELECT *, row_number() OVER (PARTITION BY kind ORDER BY id DESC) AS age FROM events)
            WHERE age <= ? ORDER BY id DESC"""
        return list(map(Event._make, self._db.execute(query, (of_each_kind,))))
