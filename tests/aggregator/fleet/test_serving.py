"""Headless devices under `serve --fleet`."""

import json
import os
import shutil
import socket
import subprocess

import psutil

from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.fleet_status import status
from edgemapo.aggregator.report import report
from edgemapo.aggregator.serve import fleet_broker, serve
from edgemapo.aggregator.service import UNIT
from edgemapo.core import VERSION
from edgemapo.edge_client.doctor import doctor
from support.brokers import listening
from support.conversation import digests
from support.fleets import enrolled_kit, kit_client
from support.processes import EDGEMAPO, program, progress, run, until


def endless(bundle, fleet, out):
    return ["serve", bundle.path, "--fleet", fleet.folder, "--out", out, "--rounds=1000000", "--min-devices=1"]


def test_a_device_a_year_behind_trains_and_feeds_its_watchdog(fleet, bundle, data_file, processes, tmp_path):
    kit = enrolled_kit(fleet, "ann", tmp_path, data_file)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0edgemapo-test-{os.getpid()}")
        systemd.settimeout(1)
        variables = {"NOTIFY_SOCKET": f"@edgemapo-test-{os.getpid()}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        command = [program("faketime"), "-f", "-366d", *EDGEMAPO, *kit_client(kit, "--once")]
        client = processes.spawn(command, env=os.environ | variables)
        result = serve(bundle.path, tmp_path / "run", fleet=fleet.folder, rounds=3, min_devices=1)
        assert b"WATCHDOG=1" in systemd.recv(100)
    assert client.wait(10) == 0 and digests(result) == {result["model_digest"]}
    assert (kit / "state/client.log").read_text()[:10] < subprocess.getoutput("date -d '-360 days' +%F")
    everything = client.log.read_text() + (fleet.folder / "mosquitto.log").read_text() + json.dumps(result)
    assert fleet.credential("ann").password not in everything


def test_status_and_logs_tell_why_a_device_is_not_training(fleet, bundle, data_file, processes, tmp_path):
    kit = enrolled_kit(fleet, "ann", tmp_path, tmp_path / "later.npz")
    enrolled_kit(fleet, "bo", tmp_path, data_file)
    aggregator, client = processes.start(*endless(bundle, fleet, tmp_path / "run")), processes.start(*kit_client(kit))
    assert "no data file" in until(lambda: status(fleet.folder)["ann"]["reason"])
    shutil.copy(data_file, tmp_path / "later.npz")
    until(lambda: status(fleet.folder)["ann"]["rows"])
    client.send_signal(6)  # as the watchdog does
    client.wait()
    processes.start(*kit_client(kit))
    until(lambda: status(fleet.folder)["ann"]["last_crash"])
    aggregator.terminate()
    aggregator.wait()
    devices = json.loads(run("fleet", "status", "--fleet", fleet.folder, "--json").stdout)
    assert devices["ann"]["version"] == VERSION and devices["ann"]["state"] == "offline"
    assert "SIGABRT" in devices["ann"]["last_crash"] and devices["bo"]["last_contact"] is None
    assert "never seen" in run("fleet", "status", "--fleet", fleet.folder).stdout
    logs = run("fleet", "logs", "ann", "--fleet", fleet.folder).stdout
    assert "There is no data file" in logs and "edgemapo doctor" in logs and "later.npz" not in logs
    assert any("later.npz" in each.text for each in doctor(kit, state=kit / "state") if each.check == "log")


def test_mosquitto_is_restarted_and_never_orphaned(fleet, bundle, data_file, processes, tmp_path):
    aggregator = processes.start(*endless(bundle, fleet, tmp_path / "run"))
    processes.start(*kit_client(enrolled_kit(fleet, "ann", tmp_path, data_file)))
    until(lambda: progress(tmp_path / "run")["rounds"])
    (broker,) = (child for child in psutil.Process(aggregator.pid).children() if child.name() == "mosquitto")
    broker.kill()
    reached = report(tmp_path / "run")["rounds"]
    until(lambda: report(tmp_path / "run")["rounds"] > reached + 20)
    aggregator.kill()
    until(lambda: not listening(fleet.address.port), 5)


def test_doctor_names_the_first_thing_that_is_wrong(fleet, bundle, data_file, processes, tmp_path, monkeypatch):
    monkeypatch.setattr("edgemapo.edge_client.doctor._WAIT_S", 1.0)
    kit = enrolled_kit(fleet, "ann", tmp_path, data_file)

    def faults(kit=kit, **options):
        return {finding.check: finding.text for finding in doctor(kit, **options) if finding.passed is False}

    assert "Start `edgemapo serve" in faults()["TLS"]
    assert "no data file" in faults(data=tmp_path / "none.npz")["data"]
    assert list(faults(tmp_path)) == ["kit"]
    with fleet_broker(fleet):
        assert list(faults()) == ["topic rights"]
    processes.start(*endless(bundle, fleet, tmp_path / "run"))
    until(lambda: listening(fleet.address.port))
    result = run("doctor", "--kit", kit)
    assert result.returncode == 0 and "ok    topic rights" in result.stdout, result
    stranger = enrolled_kit(init(tmp_path / "other", ["127.0.0.1"], port=fleet.address.port), "bo", tmp_path, data_file)
    assert "not this fleet's broker" in faults(stranger)["TLS"]
    assert run("fleet", "revoke", "ann", "--fleet", fleet.folder).returncode == 0
    assert "revoked" in until(lambda: faults().get("credential"))


def test_an_existing_broker_can_carry_a_fleet(fleet, bundle, data_file, processes, tmp_path):
    """Another fleet's certificate stands in for a private authority's. Its name must now be checked."""
    external = init(
        tmp_path / "external", ["localhost"], port=fleet.address.port, external=True, ca=fleet.folder / "authority.pem"
    )
    kit = enrolled_kit(external, "ann", tmp_path, data_file)
    with fleet_broker(fleet):
        assert "Hostname mismatch" in doctor(kit)[-1].text
    key, certificate = tmp_path / "own.key", tmp_path / "own.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([program("openssl"), *make.split(), "-keyout", key, "-out", certificate], check=True)
    own = init(tmp_path / "own", ["localhost"], port=fleet.address.port, external=True, ca=certificate, prefix="a/b")
    kit = enrolled_kit(own, "ann", tmp_path, data_file)
    for source, name in ((key, "broker.key"), (certificate, "broker.pem"), (fleet.folder / "mosquitto.conf", "conf")):
        shutil.copy(source, own.folder / name)
    processes.spawn([program("mosquitto"), "-c", "conf"], cwd=own.folder)
    processes.start(*kit_client(kit))
    result = serve(bundle.path, tmp_path / "run", fleet=own.folder, rounds=2, min_devices=1)
    assert digests(result) == {result["model_digest"]}


def test_serve_installs_a_unit_that_systemd_accepts(fleet, bundle, tmp_path):
    for name in ("systemctl", "loginctl"):  # the real ones would act on this machine
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tmp_path / name).chmod(0o755)
    variables = {"XDG_CONFIG_HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run(*endless(bundle, fleet, '100% "$HOME"'), "--install-service", env=os.environ | variables, check=True)
    unit = tmp_path / "systemd/user" / UNIT
    assert r'"--out" "100%% \x22$$HOME\x22"' in unit.read_text() and "--install" not in unit.read_text()
    assert f"systemctl --user enable {UNIT}" in (tmp_path / "calls").read_text()
    verdict = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0 and UNIT not in verdict.stderr
