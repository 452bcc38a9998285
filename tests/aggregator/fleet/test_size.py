"""What must not grow with a fleet, or run out."""

import json
import socket
import subprocess
import sys

import pytest

from edgemapo.aggregator.brokers.config import read_hashes
from edgemapo.aggregator.brokers.mosquitto import running_mosquitto
from edgemapo.aggregator.fleet_status import StatusKeeper, status
from edgemapo.aggregator.rounds.roster import Member
from edgemapo.aggregator.store.sightings import DATABASE
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.transfer import Channel
from support.processes import until


def test_enrolling_hashes_only_what_changed(fleet):
    fleet.enrol(*fleet.credentials(["ann", "bo", "cy"]))
    before = read_hashes(fleet.folder)
    fleet.revoke("cy")
    fleet.enrol(*fleet.credentials(["bo", "di"]))
    after = read_hashes(fleet.folder)
    assert after.keys() == {"aggregator", "ann", "bo", "di"}
    assert after["ann"] == before["ann"] and after["bo"] != before["bo"]
    with pytest.raises(UserError, match="spelling"):
        fleet.credentials(["eve", "Eve"])


@pytest.mark.parametrize("hard", [40, 500])
def test_the_broker_gets_all_the_files_allowed_and_too_few_are_named(hard, fleet):
    fleet.enrol(*fleet.credentials([f"pi{index}" for index in range(20)]))
    script = f"""
import resource, psutil
from edgemapo.aggregator import fleet
from edgemapo.aggregator.brokers import mosquitto
resource.setrlimit(resource.RLIMIT_NOFILE, (30, {hard}))
with mosquitto.running_mosquitto(fleet.Fleet({str(fleet.folder)!r})):
    print(*(p.rlimit(psutil.RLIMIT_NOFILE)[0] for p in psutil.Process().children() if p.name() == "mosquitto"))
"""
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True)
    assert int(result.stdout) == hard and ("ulimit" in result.stderr) == (hard == 40)


def test_the_brokers_log_is_bounded(fleet, monkeypatch):
    monkeypatch.setattr("edgemapo.aggregator.brokers.mosquitto._LOG_BYTES", 1000)

    def flap():
        for _ in range(50):
            socket.create_connection(("127.0.0.1", fleet.address.port)).close()
        older = fleet.folder / "mosquitto.log.1"
        return older.exists() and "starting" not in older.read_text()

    with running_mosquitto(fleet):
        until(flap)
    assert sum(path.stat().st_size for path in fleet.folder.glob("mosquitto.log*")) <= 2000


def test_contact_is_saved_once_a_minute_and_a_change_at_once(fleet):
    fleet.enrol(fleet.credential("ann"))
    ann = Member("ann", Channel(print), state="ready")
    keeper = StatusKeeper(fleet, {"ann": ann})

    def heard(now):
        ann.heard_at = now
        keeper.tick(now)
        return status(fleet.folder)["ann"]

    first = heard(100)
    assert first["state"] == "ready" and heard(130) == first
    assert heard(161)["last_contact"] > first["last_contact"]
    ann.state = "declined"
    assert heard(163)["state"] == "declined"
    keeper.close()
    assert status(fleet.folder)["ann"]["state"] == "offline"


def test_older_status_files_are_read_and_damage_is_named(fleet):
    fleet.enrol(fleet.credential("ann"))
    (fleet.folder / "status").mkdir()
    (fleet.folder / "status/ann.json").write_text(json.dumps({"last_contact": 5.0, "rows": 7, "format": 1}))
    assert status(fleet.folder)["ann"]["rows"] == 7
    (fleet.folder / DATABASE).write_text("not a database" * 100)
    with pytest.raises(UserError, match="delete it"):
        status(fleet.folder)
