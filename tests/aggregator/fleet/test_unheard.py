"""A device whose messages the broker drops in silence."""

import dataclasses
import logging
import time

import pytest

from edgemapo.aggregator.brokers.embedded import embedded_broker, free_port
from edgemapo.aggregator.fleet.waiting import WaitingNotes
from edgemapo.aggregator.serve import fleet_broker
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.inbox import Connection
from edgemapo.core.mqtt.rights import may_publish
from edgemapo.edge_client.client import device_link
from edgemapo.edge_client.service.echo import EchoWatch, Ping
from support.fleets import enrolled_kit, kit_client
from support.processes import run, until

DENIED = "does not let this device publish to other/up/ann"


@pytest.mark.slow
def test_the_device_doctor_and_serve_all_say_so(fleet, bundle, data_file, processes, tmp_path):
    kit = enrolled_kit(fleet, "ann", tmp_path, data_file)
    (kit / "credential.json").write_text(dataclasses.replace(fleet.credential("ann"), prefix="other").to_json())
    enrolled_kit(fleet, "bo", tmp_path, data_file)
    aggregator = processes.start("serve", bundle.path, "--fleet", fleet.folder, "--out", tmp_path / "run")
    processes.start(*kit_client(kit))
    until(lambda: "none of their messages arrive: ann." in aggregator.log.read_text(), 90)
    assert "Not connected to the broker: bo." in aggregator.log.read_text()
    until(lambda: DENIED in (kit / "state/client.log").read_text(), 90)
    result = run("doctor", "--kit", kit)
    assert result.returncode == 1 and DENIED in result.stdout


@pytest.mark.parametrize(("prefix", "told"), [("other", DENIED), ("emo", "No answer from the aggregator")])
def test_silence_is_explained_once_and_the_device_stays_connected(fleet, caplog, prefix, told):
    caplog.set_level(logging.INFO)
    fleet.enrol(credential := fleet.credential("ann"))
    with fleet_broker(fleet), device_link(dataclasses.replace(credential.address, prefix=prefix), "ann", 10) as link:
        echo = EchoWatch(link, "ann")
        for minute in range(5):
            echo.see(link.receive(0), 60 * minute)
        assert link.receive(20) == Connection()
        echo.see(Connection(), 300)
        for minute in range(6, 20):
            echo.see(None, 60 * minute)
        assert link.receive(0.2) is None
    (record,) = caplog.records
    assert told in record.message and (record.levelname == "WARNING") == (told == DENIED)


@pytest.mark.parametrize("slowly", [False, True])
def test_a_device_that_is_answered_is_left_alone(fleet, caplog, slowly):
    fleet.enrol(credential := fleet.credential("ann"))
    with fleet_broker(fleet), device_link(credential.address, "ann", 10) as link:
        echo = EchoWatch(link, "ann")
        for minute in range(30):
            echo.see(link.receive(0), 60 * minute)
            if slowly:
                link.traffic.down += 2000
            elif minute % 3 == 2:
                echo.see(Ping("emo", "ann").reply, 60 * minute)
        assert link.receive(0.3) is None and not caplog.records


def test_a_broker_without_mqtt_5_gives_no_verdict():
    with embedded_broker(free_port()) as address, device_link(address, "ann", 10) as link:
        assert may_publish(address, link.host, Ping("emo", "ann").request) is None


def test_serve_tells_of_refused_logins_and_of_devices_that_left(fleet, caplog):
    caplog.set_level(logging.INFO)
    fleet.enrol(credential := fleet.credential("ann"))
    notes = WaitingNotes(fleet, {}, wanted=1, prefix="emo")

    def has_said(text):
        notes.tick(1000 * time.monotonic())
        return text in caplog.text

    with fleet_broker(fleet):
        with device_link(credential.address, "ann", 10):
            until(lambda: has_said("none of their messages arrive: ann."))
        caplog.clear()
        until(lambda: has_said("Not connected to the broker: ann."))
        with pytest.raises(UserError), device_link(dataclasses.replace(credential.address, password="old"), "ann", 0.3):
            pass
        until(lambda: has_said("refused a login"))
    assert caplog.text.count("Not connected") == 1
