"""The tables of `run.sqlite`, and the upgrades from each format to the next."""

from .tables.connection import RunConnection
from .tables.facts import RunFacts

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


def _to_format_2(db: RunConnection) -> None:
    """Thinning merges several answers into one row."""
    db.execute("ALTER TABLE answers ADD merged INTEGER NOT NULL DEFAULT 1")
    db.execute("ALTER TABLE answers ADD throttled_answers INTEGER")
    db.execute("ALTER TABLE answers ADD under_voltage_answers INTEGER")


def _to_format_3(db: RunConnection) -> None:
    """Costs are divided among stages, and the strategy's own state lies apart from that of the step sizes."""
    for column in ("setup_bytes", "profiling_bytes", "idling_bytes", "training_bytes"):
        db.execute(f"ALTER TABLE answers ADD {column} INTEGER")
    for column in ("setup_wall_us", "setup_cpu_us", "setup_peak_rss_kib", "setup_millijoules"):
        db.execute(f"ALTER TABLE answers ADD {column} INTEGER")
    db.execute("ALTER TABLE energy ADD stage TEXT")
    db.execute("ALTER TABLE energy ADD resolved INTEGER")
    db.execute("ALTER TABLE rounds ADD training_s REAL")
    facts = RunFacts(db)
    if old := facts.strategy_state:
        facts.strategy_state = {
            "trend": old["trend"],
            "pace": {"squares": old["pace"]["squares"], "backoff": old["pace"]["caution"]},
            "strategy": {"strikes": old["strikes"], "memory": old["memory"]},
        }


_UPGRADES = (_to_format_2, _to_format_3)  # a new run goes through them too
FORMAT = 1 + len(_UPGRADES)
# Reading needs no later format than this. A reader upgrades no further, since an older aggregator may still be writing.
READABLE_FORMAT = 2


def stored_format(db: RunConnection) -> int:
    """0 for a database that has no tables yet."""
    return db.value("PRAGMA user_version")


def create(db: RunConnection) -> None:
    db.executescript(_SCHEMA)
    upgrade(db)


def upgrade(db: RunConnection, *, to: int = FORMAT) -> None:
    while 0 < stored_format(db) < to:
        db.execute("BEGIN IMMEDIATE")
        if (version := stored_format(db)) < to:  # or another process has just done it
            _UPGRADES[version - 1](db)
            db.execute(f"PRAGMA user_version = {version + 1}")
        db.commit()
