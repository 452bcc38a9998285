"""An aggregator that changes address and machine, on a network of the test's own."""

import os
import shutil
import subprocess

import pytest

from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.report import report
from support.conversation import digests
from support.fleets import enrolled_kit, kit_client
from support.processes import EDGEMAPO, program, progress, until


@pytest.fixture
def network():
    """Two namespaces joined by one wire, and to nothing else."""
    if os.geteuid():
        pytest.skip("network namespaces need root")
    device, server = (f"edgemapo-{role}-{os.getpid()}" for role in ("device", "server"))

    def ip(command):
        subprocess.run([program("ip"), *command.split()], check=True)

    try:
        for space in (device, server):
            ip(f"netns add {space}")
            ip(f"-n {space} link set lo up")
        ip(f"-n {device} link add wire type veth peer name wire netns {server}")
        for space, address in ((device, "10.77.0.2"), (server, "10.77.0.10")):
            ip(f"-n {space} address add {address}/24 dev wire")
            ip(f"-n {space} link set wire up")
            ip(f"-n {space} route add 224.0.0.0/4 dev wire")
        yield ip, device, server
    finally:
        for space in (device, server):
            subprocess.run([program("ip"), "netns", "delete", space])


@pytest.mark.slow
def test_devices_follow_the_fleet_to_a_new_address(network, bundle, data_file, processes, tmp_path):
    ip, device, server = network
    kit = enrolled_kit(init(tmp_path / "old/fleet", ["10.77.0.10"]), "ann", tmp_path, data_file)

    def start(space, *arguments, **options):
        return processes.spawn([program("ip"), "netns", "exec", space, *EDGEMAPO, *arguments], **options)

    def serve(machine, rounds):
        arguments = ["--fleet=fleet", "--out=run", "--min-devices=1", f"--rounds={rounds}"]
        return start(server, "serve", bundle.path, *arguments, cwd=tmp_path / machine)

    start(device, *kit_client(kit))
    first = serve("old", 1_000_000)
    until(lambda: progress(tmp_path / "old/run")["rounds"] > 3)
    plain = start(device, "client", "--broker=mqtt://10.77.0.10:8883", "--name=bo", "--data", data_file)
    assert plain.wait(20) == 1 and "Use mqtts://" in plain.log.read_text()
    first.terminate()
    first.wait()
    shutil.move(tmp_path / "old", tmp_path / "new")
    ip(f"-n {server} address delete 10.77.0.10/24 dev wire")
    ip(f"-n {server} address add 10.77.0.99/24 dev wire")
    rounds = report(tmp_path / "new/run")["rounds"] + 5
    assert serve("new", rounds).wait(60) == 0
    result = report(tmp_path / "new/run")
    assert result["rounds"] == rounds and digests(result) == {result["model_digest"]}
