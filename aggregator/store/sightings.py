"""A fleet's `status.sqlite`: what was last heard from each device, across runs."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ...core.files import read_record

FORMAT = 1
DATABASE = "status.sqlite"


@dataclass(frozen=True)
class Sighting:
    """Times are the aggregator's, in Unix seconds."""

    last_contact: float | None = None
    state: str = "never seen"
    reason: str = ""
    version: str | None = None
    board: str | None = None
    rows: int | None = None
    last_crash: str | None = None
    log: str = ""
    format: int = FORMAT


class Sightings:
    """One database, so that a thousand changes are one write. A power cut can lose the last few, and no more."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path = db, path

    def by_device(self) -> dict[str, Sighting]:
        with _naming_the_fix(self._path):
            rows = self._db.execute("SELECT name, json FROM sightings")
            return {name: Sighting(**json.loads(text)) for name, text in rows}

    def save(self, sightings: Mapping[str, Sighting]) -> None:
        """Commit all of them, or raise UserError and change nothing."""
        with _naming_the_fix(self._path), self._db:
            rows = ((name, json.dumps(vars(sighting))) for name, sighting in sightings.items())
            self._db.executemany("REPLACE INTO sightings VALUES (?, ?)", rows)


@contextmanager
def _naming_the_fix(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"Cannot use {path}: {error}. Check the free space, or delete it; the devices will report again."
        ) from None


@contextmanager
def open_sightings(fleet_folder: Path) -> Iterator[Sightings]:
    """The database is made if there is none."""
    path = fleet_folder / DATABASE
    with _naming_the_fix(path):
        db = sqlite3.connect(path)
    with closing(db):
        sightings = Sightings(db, path)
        with _naming_the_fix(path):
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"{path} was written by a newer edgemapo. Upgrade to read it.")
            db.execute("PRAGMA synchronous = NORMAL")
            if not found:
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("CREATE TABLE IF NOT EXISTS sightings (name TEXT PRIMARY KEY, json TEXT NOT NULL)")
                files = fleet_folder.glob("status/*.json")  # where earlier versions kept them
                sightings.save({file.stem: read_record(Sighting, file, "Delete it.") for file in files})
                db.execute(f"PRAGMA user_version = {FORMAT}")
        yield sightings
