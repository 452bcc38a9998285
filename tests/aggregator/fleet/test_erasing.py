"""What is erased from a fleet's status is gone from its files, byte for byte."""

import json
import sqlite3
from contextlib import closing

import pytest

from edgemapo.aggregator.fleet_status import StatusKeeper, logs, status
from edgemapo.aggregator.rounds.roster import Member
from edgemapo.aggregator.store.sightings import DATABASE
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.messages import Health
from edgemapo.core.protocol.transfer import Channel
from support.processes import refusal, run

CANARY = "Jane Doe room 12"
OLD = {"last_contact": 5.0, "state": "offline", "reason": CANARY, "version": "0.1.0", "board": "Pi", "rows": 7}
OLD |= {"last_crash": f"2027-01-02 09:30 UserError: {CANARY}", "log": CANARY * 500, "format": 1}


def holders(fleet, text):
    return [path.name for path in fleet.folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def report_as_0_1_0(db, name):
    with db:
        db.execute("REPLACE INTO sightings VALUES (?, ?)", (name, json.dumps(OLD)))


@pytest.fixture
def old_aggregator(fleet):
    """The connection of a 0.1.0 that is still running, with text in rows, in free pages and in the write-ahead log."""
    fleet.enrol(*fleet.credentials(["ann", "bo"]))
    with closing(sqlite3.connect(fleet.folder / DATABASE)) as db:
        db.executescript("PRAGMA secure_delete = OFF; PRAGMA journal_mode = WAL; PRAGMA user_version = 1")
        db.execute("CREATE TABLE sightings (name TEXT PRIMARY KEY, json TEXT NOT NULL)")
        for name in ("ann", *map(str, range(20))):
            report_as_0_1_0(db, name)
        db.executescript("DELETE FROM sightings WHERE name != 'ann'; PRAGMA wal_checkpoint")
        report_as_0_1_0(db, "bo")
        (fleet.folder / "status").mkdir()
        (fleet.folder / "status/ann.json").write_text(json.dumps(OLD))
        assert sorted(holders(fleet, CANARY)) == ["ann.json", DATABASE, f"{DATABASE}-wal"]
        yield db


@pytest.mark.parametrize("opening", [lambda fleet: status(fleet.folder), lambda fleet: fleet.revoke("bo")])
def test_text_that_0_1_0_stored_is_purged_and_the_facts_stay(fleet, old_aggregator, opening):
    opening(fleet)
    assert not holders(fleet, CANARY)
    ann = status(fleet.folder)["ann"]
    assert (ann["last_contact"], ann["rows"], ann["last_crash"]) == (5.0, 7, "2027-01-02 09:30 Crashed.")
    assert "erased" in logs(fleet.folder, "ann")
    report_as_0_1_0(old_aggregator, "ann")
    assert CANARY not in logs(fleet.folder, "ann") and not holders(fleet, CANARY)


def test_a_running_aggregator_writes_back_neither_the_revoked_nor_the_forgotten(fleet):
    names = ("kitchen", "nursery", "garage")
    fleet.enrol(*fleet.credentials(names))
    members = {
        name: Member(name, Channel(print), state="ready", heard_at=100, health=Health("1", "Pi", log=f"{name}'s log"))
        for name in names
    }
    with closing(StatusKeeper(fleet, members)) as keeper:
        keeper.tick(100)
        fleet.revoke("kitchen")
        fleet.forget("nursery")
        assert not holders(fleet, "kitchen's log") and not holders(fleet, "nursery")
    assert not holders(fleet, "kitchen's log") and not holders(fleet, "nursery")
    devices = status(fleet.folder)
    assert {name: device["state"] for name, device in devices.items()} == {"garage": "offline", "kitchen": "revoked"}
    assert devices["kitchen"]["last_contact"] and logs(fleet.folder, "garage") == "garage's log"
    with pytest.raises(UserError, match="no device nursery"):
        fleet.forget("nursery")


@pytest.mark.slow
def test_a_revoked_device_is_forgotten_from_the_command_line(fleet, old_aggregator):
    fleet.revoke("ann")
    assert "Forgot ann" in run("fleet", "forget", "ann", "--fleet", fleet.folder).stdout
    assert list(status(fleet.folder)) == ["bo"]
    assert "no device ann" in refusal("fleet", "forget", "ann", "--fleet", fleet.folder)
