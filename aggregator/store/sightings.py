"""A fleet's `status.sqlite`: what was last heard from each device, across runs."""

import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.errors import UserError
from ...core.files import read_record

FORMAT = 2  # format 1 held text that devices wrote
DATABASE = "status.sqlite"
_ERASED = "What this device sent to an older edgemapo could quote its data, and has been erased. Its own log has it."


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
    findings: list[str] = field(default_factory=list)
    format: int = FORMAT

    def without_troubles(self) -> Sighting:
        return replace(self, reason="", last_crash=None, log="", findings=[], format=FORMAT)


def _without_device_text(old: Sighting) -> Sighting:
    """Of a crash, only the time is kept."""
    crashed_at = re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d ", old.last_crash or "")
    last_crash = f"{crashed_at[0] if crashed_at else ''}Crashed." if old.last_crash else None
    return replace(old.without_troubles(), last_crash=last_crash, log=_ERASED if old.log else "")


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

    def erase_troubles(self, name: str) -> None:
        if sighting := self.by_device().get(name):
            self.save({name: sighting.without_troubles()})
            self._scrub()

    def forget(self, name: str) -> None:
        with _naming_the_fix(self._path), self._db:
            self._db.execute("DELETE FROM sightings WHERE name = ?", (name,))
        self._scrub()

    def upgrade(self, found: int) -> None:
        """Rows are looked at whatever the file's format, since an older aggregator may have had it open since."""
        folder = self._path.parent / "status"  # where the earliest versions kept a file for each device
        files = sorted(folder.glob("*.json"))
        old = {} if found else {file.stem: read_record(Sighting, file, "Delete it.") for file in files}
        rows = self._db.execute("SELECT name, json FROM sightings WHERE json_extract(json, '$.format') < ?", (FORMAT,))
        old |= {name: Sighting(**json.loads(text)) for name, text in rows}
        if found == FORMAT and not old and not files:
            return
        self._db.execute("PRAGMA user_version = 1")  # so that an upgrade which is cut short is done again
        self.save({name: _without_device_text(sighting) for name, sighting in old.items()})
        for file in files:
            file.unlink(missing_ok=True)
        self._scrub()
        self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _scrub(self) -> None:
        """Deleted rows linger in free pages and in the write-ahead log, so both files are written anew."""
        with _naming_the_fix(self._path):
            self._db.execute("VACUUM")
            is_busy, _, _ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise UserError(
                f"Another program is reading {self._path}, so it cannot be erased. Close it, and try again."
            )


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
    """The database is made if there is none, and cleared of any text that devices sent to an older version."""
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
            sightings.upgrade(found)
        yield sightings
