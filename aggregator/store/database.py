"""A run's folder: `run.sqlite`, a copy of the bundle, and checkpoints of the weights."""

import dataclasses
import json
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ...core import VERSION
from ...core.bundle import Bundle
from ...core.errors import UserError
from ...core.files import PathLike, lock_folder, replacing
from ..settings import Settings, resolve

DATABASE, BUNDLE = "run.sqlite", "model.bundle"
TEST_SET = ""  # the "device" whose scores are those of the common test set
_MOST_EVENTS = 10_000
_MOST_JOURNAL_BYTES = 8 << 20  # what it shrinks back to after a large transaction

_SCHEMA = """
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE log (round INTEGER PRIMARY KEY, draw INTEGER, total_bytes INTEGER, b BLOB);
CREATE TABLE rounds (
    round INTEGER PRIMARY KEY, digest BLOB, time REAL, invited INTEGER, rate REAL, loss REAL);
CREATE TABLE answers (
    round INTEGER, phase INTEGER, device TEXT, rows INTEGER, loss REAL, weight REAL,
    bytes_up INTEGER, bytes_down INTEGER, catch_up_bytes INTEGER,
    catch_up_wall_us INTEGER, catch_up_cpu_us INTEGER, catch_up_peak_rss_kib INTEGER, catch_up_millijoules INTEGER,
    work_wall_us INTEGER, work_cpu_us INTEGER, work_peak_rss_kib INTEGER, work_millijoules INTEGER,
    transfer_wall_us INTEGER, transfer_cpu_us INTEGER, transfer_peak_rss_kib INTEGER, transfer_millijoules INTEGER,
    swap_kib INTEGER, temperature_c INTEGER, throttled INTEGER,
    PRIMARY KEY (round, phase, device)) WITHOUT ROWID;
CREATE TABLE energy (
    round INTEGER, device TEXT, source TEXT, covers TEXT, estimated INTEGER,
    joules REAL, metered_s REAL, above_idle_joules REAL);
CREATE TABLE profiles (device TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE scores (
    round INTEGER, device TEXT, rows INTEGER, loss REAL, accuracy REAL, tallies TEXT,
    PRIMARY KEY (round, device)) WITHOUT ROWID;
CREATE TABLE devices (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL, round INTEGER, device TEXT, kind TEXT, detail TEXT);
CREATE TABLE event_counts (kind TEXT PRIMARY KEY, count INTEGER);
PRAGMA user_version = 1;
COMMIT;
"""
# From each format to the next. A new run goes through them too.
_UPGRADES = (
    (
        "ALTER TABLE answers ADD merged INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE answers ADD throttled_answers INTEGER",
        "ALTER TABLE answers ADD under_voltage_answers INTEGER",
    ),
)
FORMAT = 1 + len(_UPGRADES)


class Store:
    """Writes gather in one transaction until `commit`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.db = sqlite3.connect(folder / DATABASE)
        self.db.row_factory = sqlite3.Row
        if self.one("PRAGMA user_version") > FORMAT:
            self.db.close()
            raise UserError(f"{folder} was written by a newer edgemapo. Upgrade to open it.")
        self.upgrade()

    def upgrade(self) -> None:
        while 0 < self.one("PRAGMA user_version") < FORMAT:
            self.db.execute("BEGIN IMMEDIATE")
            if (version := self.one("PRAGMA user_version")) < FORMAT:  # or another process has just done it
                for statement in (*_UPGRADES[version - 1], f"PRAGMA user_version = {version + 1}"):
                    self.db.execute(statement)
            self.commit()

    def close(self) -> None:
        self.db.close()

    def commit(self) -> None:
        self.db.commit()

    def one(self, query: str, *values: object) -> Any:
        row = self.db.execute(query, values).fetchone()
        return row[0] if row else None

    def all(self, query: str, *values: object) -> list[dict[str, Any]]:
        return [dict(row) for row in self.db.execute(query, values)]

    def put(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self.db.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values()))

    def fact(self, name: str, default: Any = None) -> Any:
        text = self.one("SELECT json FROM facts WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def set_fact(self, name: str, value: object) -> None:
        self.put("facts", name=name, json=json.dumps(value))

    def note(self, round: int, device: str, kind: str, detail: str) -> int:
        """Record an event, and return how many of its kind there have been. Only the latest are kept whole."""
        self.put("events", time=time.time(), round=round, device=device, kind=kind, detail=detail[:300])
        self.db.execute("DELETE FROM events WHERE id <= last_insert_rowid() - ?", (_MOST_EVENTS,))
        count = 1 + (self.one("SELECT count FROM event_counts WHERE kind = ?", kind) or 0)
        self.put("event_counts", kind=kind, count=count)
        return count

    @property
    def round(self) -> int:
        return self.one("SELECT max(round) FROM rounds") or 0

    @property
    def bundle(self) -> Bundle:
        return Bundle(self.folder / BUNDLE)

    @property
    def settings(self) -> Settings:
        return Settings(**self.fact("settings"))


@contextmanager
def _opened(folder: Path) -> Iterator[Store]:
    try:
        with closing(Store(folder)) as store:
            yield store
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"Cannot use {folder / DATABASE}: {error}. Check the free space and the file; "
            "the same command then resumes from the last committed round."
        ) from None


@contextmanager
def read_run(run: PathLike) -> Iterator[Store]:
    """One consistent view, even while an aggregator writes."""
    missing = UserError(f"{run} holds no run. Give the folder that --out named.")
    if not Path(run, DATABASE).is_file():
        raise missing
    with _opened(Path(run)) as store:
        store.db.execute("BEGIN")
        if not store.one("PRAGMA user_version") or not store.fact("run"):
            raise missing
        yield store


@contextmanager
def write_run(run: PathLike, bundle: Bundle, chosen: dict[str, Any], *, simulated: bool = False) -> Iterator[Store]:
    """Begin a run, or resume the one in the folder."""
    folder = Path(run)
    if not (folder / DATABASE).exists():
        resolve(bundle, chosen)  # refuse bad settings before anything is written
        if any(path.name != "lock" and not path.name.startswith(".") for path in folder.glob("*")):
            raise UserError(f"{folder} holds other files and no run. Give a new or empty folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(lock_folder(folder, f"Another aggregator is running {folder}. Stop it first."))
        store = stack.enter_context(_opened(folder))
        store.db.execute("PRAGMA journal_mode = WAL")
        store.db.execute(f"PRAGMA journal_size_limit = {_MOST_JOURNAL_BYTES}")
        # A simulation that loses its last rounds to a power cut can repeat them; a fleet has heard of them.
        store.db.execute(f"PRAGMA synchronous = {'NORMAL' if simulated else 'FULL'}")
        if not store.one("PRAGMA user_version"):
            store.db.executescript(_SCHEMA)
            store.upgrade()
        if not store.fact("run"):
            with bundle.path.open("rb") as source, replacing(folder / BUNDLE) as copy:
                shutil.copyfileobj(source, copy)
            store.set_fact("run", 1 + secrets.randbelow(2**32 - 1))
            store.set_fact("bundle_sha256", bundle.sha256.hex())
            store.set_fact("simulated", simulated)
            store.set_fact("version", VERSION)
        if store.fact("bundle_sha256") != bundle.sha256.hex():
            raise UserError(
                f"{folder} holds a run of another bundle. Resume it with {folder / BUNDLE}, or give a new --out."
            )
        if store.fact("simulated") != simulated:
            kind = "a simulation" if store.fact("simulated") else "a run of real devices"
            raise UserError(f"{folder} holds {kind}. Give a new --out.")
        store.set_fact("settings", dataclasses.asdict(resolve(bundle, chosen, store.fact("settings"))))
        store.commit()
        yield store
