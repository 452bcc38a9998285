"""Runs that the release began go on, and end on the model on which the release itself ends them."""

import os
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from released.processor import processor_kind

import edgemapo
from edgemapo.core.method.replay import digest
from edgemapo.edge_client.service.workspace import inherited_run
from edgemapo.edge_client.state import stored_run
from support.processes import program

DEVICES = ("ann", "bo")


def assert_same_end(result, wanted, *, recorded_on):
    """Another kind of processor rounds gradients differently, so there the model can only be as good."""
    assert result["finished"] and result["rounds"] == wanted["rounds"]
    assert {device["model_digest"] for device in result["devices"].values()} == {result["model_digest"]}
    assert result["loss"] == pytest.approx(wanted["loss"], rel=0.05)
    if processor_kind() == recorded_on:
        assert result["model_digest"] == wanted["model_digest"]


def start_todays_client(processes, kit, arguments):
    return processes.start(*arguments)


def start_the_kits_client(processes, kit, arguments):
    """As on a device that nobody has flashed again. With -S, the installed edgemapo is out of reach."""
    path = os.pathsep.join([str(kit / "edgemapo.zip"), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    python, environment = [sys.executable, "-P", "-S"], os.environ | {"PYTHONPATH": path, "ORT_DISABLE_TELEMETRY": "1"}
    where = "import edgemapo.edge_client.client as client; print(client.__file__)"
    assert subprocess.check_output([*python, "-c", where], env=environment, text=True).startswith(str(kit))
    return processes.spawn([*python, "-m", "edgemapo.edge_client", *arguments], env=environment)


@pytest.mark.slow
@pytest.mark.parametrize("start_client", [start_todays_client, start_the_kits_client])
def test_a_fleets_run_resumes_from_what_the_devices_hold(start_client, released, expected, processes):
    program("mosquitto")
    clients = []
    for name in DEVICES:
        kit, state = released / f"kit-{name}", released / f"state-{name}"
        clients.append(start_client(processes, kit, ["client", "--kit", kit, "--state", state, "--once"]))

    result = edgemapo.serve(released / "model.bundle", released / "run", fleet=released / "fleet")

    assert_same_end(result, expected["resumed"], recorded_on=expected["processor"])
    assert [client.wait(60) for client in clients] == [0, 0]
    for name in DEVICES:
        held = edgemapo.current_model(released / f"state-{name}")
        assert digest(held.weights).hex() == result["model_digest"]
        before, after = expected["run"]["devices"][name], result["devices"][name]
        assert after["updates"] == result["rounds"]
        assert after["bytes_down"] - before["bytes_down"] < held.bundle.path.stat().st_size, "it fetched the bundle"
        assert after["catch_up_bytes"] - before["catch_up_bytes"] < held.weights.nbytes, "it fetched the weights"


@pytest.mark.slow
def test_a_device_of_the_release_is_told_to_upgrade_for_a_new_bundle(released, bundle, processes, caplog):
    program("mosquitto")
    kit = released / "kit-ann"
    client = start_the_kits_client(processes, kit, ["client", "--kit", kit, "--state", released / "state-ann"])

    def stop_once_both_know(aggregator):
        if "Upgrade edgemapo" in client.log.read_text() and "flash it again" in caplog.text:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        edgemapo.serve(
            bundle.path,
            released / "new",
            fleet=released / "fleet",
            until="30s",
            deadline_s=1,
            on_tick=stop_once_both_know,
        )


def test_a_simulation_resumes(released, expected):
    bundle, data, run = released / "model.bundle", released / "data.npz", released / "simulation"
    with pytest.raises(edgemapo.UserError, match="began with --split iid --devices 4"):
        edgemapo.simulate(bundle, data, run, rounds=8)
    result = edgemapo.simulate(bundle, data, run, rounds=8, devices=4, split="iid")
    assert_same_end(result, expected["simulation-resumed"], recorded_on=expected["processor"])


def test_a_simulation_is_not_scored_on_what_the_release_trained_on(released):
    """The release held out every fifth row or so, which leaks if the rows are overlapping windows."""
    x = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=2000), 12)
    data = edgemapo.Table(x, np.arange(len(x)) % 3)
    with pytest.raises(edgemapo.UserError, match="trained on samples of rows that are now held out"):
        edgemapo.simulate(released / "model.bundle", data, released / "simulation", rounds=8, devices=4, split="iid")


def test_a_device_knows_which_run_the_release_began(released):
    from_release = stored_run(state := released / "state-ann").run
    assert inherited_run(state) == from_release
    (state / "state.json").unlink()
    assert inherited_run(state) == from_release
    (fresh := released / "fresh").mkdir()
    assert inherited_run(fresh) is None
    shutil.copy(released / "state-bo/state.json", fresh)
    assert inherited_run(fresh) is None
