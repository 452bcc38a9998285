"""A canary is put wherever a device's data has text. It must reach neither the wire nor the aggregator's files."""

import dataclasses
import json
import shutil
import signal
import sys

import pytest
from torch import nn

from edgemapo.aggregator.rounds.troubles import UPGRADE
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Health, Status
from edgemapo.export.exporter import export
from support.conversation import Conversation, digests
from support.processes import Trial, until
from support.proxy import Proxy

CANARY = "janedoe"
HEADER = "light,co2,state\n"
LINES = "".join(f"{row % 7}.5,{row % 11},{('off', 'on')[row % 2]}\n" for row in range(80))
CRASHING = f"""
import logging
from edgemapo.edge_client import commands, trainer

class {CANARY}Error(KeyError): ...

def {CANARY}(*arguments, **keywords):
    logging.getLogger("edgemapo.{CANARY}").warning("{CANARY}")
    raise {CANARY}Error("{CANARY}")

trainer.Trainer.train = {CANARY}
commands.main()
"""


@pytest.fixture(scope="module")
def csv_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    (folder / "sample.csv").write_text(HEADER + LINES)
    return export(nn.Linear(2, 2), folder / "rooms.bundle", data=folder / "sample.csv", label="state")


def holders(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and CANARY.encode() in path.read_bytes().lower()]


def events(run, kind):
    with read_run(run) as store:
        return [(event.device, event.detail) for event in store.events.latest(of_each_kind=9) if event.kind == kind]


@pytest.mark.slow
def test_no_cell_label_header_name_or_crash_crosses_the_wire(csv_bundle, mosquitto, processes, tmp_path):
    (data := tmp_path / f"{CANARY} logs").mkdir()
    file, card, wire = data / f"{CANARY}.csv", tmp_path / f"{CANARY}-state", bytearray()
    trial = Trial(processes, mosquitto.url, csv_bundle, data, ["ann"])
    trial.serve()

    def write(text):
        (tmp_path / "next").write_text(text)
        shutil.move(tmp_path / "next", file)

    def start(**options):
        """Wait until a new client has reported what became of the last."""
        before = wire.count(b"started")
        client = trial.client("ann", state=card, broker=f"mqtt://127.0.0.1:{proxy.port}", **options)
        until(lambda: wire.count(b"started") > before or client.poll() is not None, 60)
        return client

    with Proxy(mosquitto.port) as proxy:
        proxy.on_up = wire.extend
        write(HEADER + LINES + f"1,{CANARY} room 12,on\n" + LINES)
        client = start()
        trial.advance()
        for text, logged in [
            (HEADER + f"1,{CANARY} insulin,on\n" * 60 + LINES, f"{CANARY} insulin"),
            (HEADER + LINES.replace("off", f"{CANARY}-asleep"), f"{CANARY}-asleep"),
            (f"light,{CANARY},state\n" + LINES, "no column 'co2'"),
        ]:
            write(text)
            until(lambda logged=logged: logged in (card / "client.log").read_text(), 60)
        until(lambda: "missing column" in trial.aggregator.log.read_text())
        client.send_signal(signal.SIGABRT)
        client.wait()
        assert start().wait(60) == 1  # with someone to read it, bad data ends the client
        write(HEADER + LINES)
        (script := tmp_path / f"{CANARY}.py").write_text(CRASHING)
        assert start(edgemapo=[sys.executable, script]).wait(60) == 1
        assert f"{CANARY}Error" in (card / "last-crash").read_text()
        start()
        trial.advance().stop()
    for said in (b"lines skipped", b"damaged line", b"unknown label", b"missing column", b"SIGABRT", b"KeyError"):
        assert said in wire
    assert CANARY.encode() not in wire.lower()
    assert not holders(trial.out) and CANARY not in trial.aggregator.log.read_text()
    assert "'co2'" in events(trial.out, "missing column")[0][1]


def test_a_finding_is_one_event_in_each_run_and_ends_with_its_data(csv_bundle, tmp_path):
    (file := tmp_path / "room.csv").write_text(HEADER + "1.5,-9999,on\n" * 26 + LINES)
    with Conversation(tmp_path, csv_bundle, ["ann"], table=file) as talk:
        assert "refused duplicate" not in talk.run()["events"]
        talk.folder = tmp_path / "second"
        talk.start_aggregator()
        talk.run(to_round=2)
        assert talk.aggregator.switchboard.members["ann"].findings
        file.write_text(HEADER + LINES + LINES)
        talk.run()
        assert not talk.aggregator.switchboard.members["ann"].findings
    for run in (tmp_path / "run", tmp_path / "second/run"):
        ((device, detail),) = events(run, "missing marker")
        assert device == "ann" and "'co2', 26 value" in detail


def test_an_old_clients_text_is_dropped_and_it_trains_on(bundle, tmp_path, caplog):
    with Conversation(tmp_path, bundle, ["ann"]) as talk:
        talk.run(to_round=2)
        status, member = talk.sent("ann", Status)[-1], talk.aggregator.switchboard.members["ann"]
        health = Health("0.1.0", "Pi", 40, crash=CANARY, log=CANARY)
        for message in (health, dataclasses.replace(status, state="declined", reason=CANARY), health):
            talk.deliver("ann", True, messages.encode(message))
        assert member.reason == member.health.log == UPGRADE and "flash it again" in UPGRADE
        assert CANARY not in repr(member.health)
        result = talk.run()
    assert result["rounds"] == 6 and digests(result) == {result["model_digest"]} and result["events"]["old client"] == 1
    assert not holders(tmp_path / "run") and CANARY not in caplog.text + json.dumps(result)
