"""What was last heard from each device, kept in the fleet's folder across runs."""

import dataclasses
import json
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from ..core.errors import UserError
from ..core.files import PathLike, read_record
from ..core.mqtt.address import check_name
from .fleet.folder import Fleet
from .rounds.roster import Member

log = logging.getLogger(__name__)

FORMAT = 1
DATABASE = "status.sqlite"
_SAVE_S, _SAVE_CONTACT_S = 1.0, 60.0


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


@contextmanager
def _opened(fleet: Fleet) -> Iterator[sqlite3.Connection]:
    """One database, so that a thousand changes are one write. A power cut can lose the last few, and no more."""
    path, fix = fleet.folder / DATABASE, "Check the free space, or delete it; the devices will report again."
    try:
        with closing(sqlite3.connect(path)) as db:
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"{path} was written by a newer edgemapo. Upgrade to read it.")
            db.execute("PRAGMA synchronous = NORMAL")
            if not found:
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("CREATE TABLE IF NOT EXISTS sightings (name TEXT PRIMARY KEY, json TEXT NOT NULL)")
                files = fleet.folder.glob("status/*.json")  # where earlier versions kept them
                _save(db, {file.stem: read_record(Sighting, file, "Delete it.") for file in files})
                db.execute(f"PRAGMA user_version = {FORMAT}")
            yield db
    except sqlite3.DatabaseError as error:
        raise UserError(f"Cannot use {path}: {error}. {fix}") from None


def _save(db: sqlite3.Connection, sightings: dict[str, Sighting]) -> None:
    with db:
        rows = ((name, json.dumps(vars(sighting))) for name, sighting in sightings.items())
        db.executemany("REPLACE INTO sightings VALUES (?, ?)", rows)


def _sightings(fleet: Fleet) -> defaultdict[str, Sighting]:
    with _opened(fleet) as db:
        rows = db.execute("SELECT name, json FROM sightings")
        return defaultdict(Sighting, {name: Sighting(**json.loads(text)) for name, text in rows})


class StatusKeeper:
    """Saves a device's status when it changes, and its last contact once a minute."""

    def __init__(self, fleet: Fleet, members: dict[str, Member]) -> None:
        self._members, self._saved_at, self._saved = members, 0.0, _sightings(fleet)
        self._said: dict[str, tuple[object, ...]] = {}
        self._heard_at: dict[str, float] = {}
        self._unsaved: dict[str, Sighting] = {}
        self._stack, self._failing = ExitStack(), False
        self._db = self._stack.enter_context(_opened(fleet))
        self._go_offline()

    def tick(self, now: float, *, exactly: bool = False) -> None:
        if now - self._saved_at < _SAVE_S and not exactly:
            return
        self._saved_at = now
        for name, member in self._members.items():
            if member.heard_at is None:
                continue
            said = member.state, member.reason, member.health
            if exactly or said != self._said.get(name) or member.heard_at - self._heard_at[name] > _SAVE_CONTACT_S:
                self._said[name], self._heard_at[name] = said, member.heard_at
                facts: dict[str, Any] = {"state": member.state, "reason": member.reason}
                if health := member.health:
                    facts |= {"version": health.version, "board": health.board, "rows": health.rows}
                    facts |= {"last_crash": health.crash or None, "log": health.log}
                self._change(name, last_contact=time.time() - (now - member.heard_at), **facts)
        self._flush()

    def close(self) -> None:
        with self._stack:
            self.tick(time.monotonic(), exactly=True)
            self._go_offline()

    def _go_offline(self) -> None:
        for name, sighting in self._saved.items():
            if sighting.last_contact and sighting.state != "offline":
                self._change(name, state="offline")
        self._flush()

    def _change(self, name: str, **facts: Any) -> None:
        self._saved[name] = self._unsaved[name] = dataclasses.replace(self._saved[name], **facts)

    def _flush(self) -> None:
        """The rounds do not depend on it, so a failure is logged and tried again."""
        try:
            _save(self._db, self._unsaved)
            self._unsaved, self._failing = {}, False
        except sqlite3.DatabaseError as error:
            if not self._failing:
                log.warning("Cannot save the devices' status in the fleet's %s: %s.", DATABASE, error)
            self._failing = True


def status(folder: PathLike) -> dict[str, dict[str, Any]]:
    """Each device's state, last contact, version, board, rows of data and last crash."""
    fleet = Fleet(folder)
    revoked, sightings, result = set(fleet.revoked()), _sightings(fleet), {}
    for name in sorted({*fleet.names(), *revoked}):
        facts = {key: value for key, value in vars(sightings[name]).items() if key not in ("log", "format")}
        result[name] = facts | ({"state": "revoked"} if name in revoked else {})
    return result


def logs(folder: PathLike, name: str) -> str:
    """The end of the device's own log, as it last sent it."""
    sighting = _sightings(Fleet(folder))[check_name(name)]
    if sighting.last_contact is None:
        raise UserError(
            f"No device {name} has reached this fleet. Check the name in `edgemapo fleet status`, "
            "then run `sudo edgemapo doctor` on the device."
        )
    return sighting.log
