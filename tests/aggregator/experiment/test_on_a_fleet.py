"""Experiments over the fleet's Mosquitto, with real client processes."""

import csv
import json
import statistics

import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.experiment import experiment
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.report import report
from support.fleets import enrolled_kit, kit_client
from support.processes import program, progress, refusal, run, until

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(tmp_path):
    program("mosquitto")
    return init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())


@pytest.fixture
def start(fleet, data_file, processes, tmp_path):
    return lambda name, **options: processes.start(
        *kit_client(enrolled_kit(fleet, name, tmp_path, data_file, **options))
    )


@pytest.fixture
def plan(bundle, tmp_path):
    def write(text):
        (tmp_path / "plan.toml").write_text(f'bundle = "{bundle.path}"\n{text}\n')
        return tmp_path / "plan.toml"

    return write


def test_a_killed_experiment_resumes_and_a_changed_plan_is_refused(fleet, start, plan, processes, tmp_path):
    for name in ("ann", "bo", "cy"):
        start(name)
    out, grid = tmp_path / "out", 'presets = ["default", "fedavg"]\nper_round = 2\n'
    command = ["experiment", plan(f"{grid}rounds = 60\nseeds = [1]"), "--fleet", fleet.folder, "--out", out, "--json"]
    first = processes.start(*command)
    until(lambda: any(progress(folder)["rounds"] for folder in out.glob("runs/fedavg*")), 120)
    first.kill()
    first.wait()
    (done,) = out.glob("runs/default*")
    before = report(done)

    plan(f"{grid}rounds = 61\nseeds = [1]")
    assert "holds a run with rounds 60" in refusal(*command)
    plan(f"{grid}rounds = 60\nseeds = [1, 2]")
    results = json.loads(run(*command, check=True).stdout)

    assert report(done) == before
    assert [each["resumed"] for each in results["runs"]] == [False, True, False, False]
    for method in results["methods"]:
        assert (method["finished"], method["cohorts_matched"], method["fresh_processes"]) == (2, True, True)
    reports = [report(folder) for folder in out.glob("runs/fedavg*")]
    sent = [statistics.mean(device["bytes_up"] for device in each["devices"].values()) for each in reports]
    with (out / "results.csv").open(newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if (row["method"], row["figure"]) == ("fedavg", "bytes_up"))
    assert (float(row["mean"]), float(row["sd"])) == pytest.approx((sum(sent) / 2, abs(sent[0] - sent[1]) / 2**0.5))
    assert row["board"] == before["devices"]["ann"]["board"] and row["devices"] == "3"


def test_neither_divergence_nor_a_lost_device_ends_the_grid(fleet, start, plan, tmp_path):
    start("ann")
    leaver = start("bo")

    def lose_a_device(record):
        if record.round == 3 and report(record.run)["settings"]["rate"] == 0.01:
            leaver.terminate()
            leaver.wait()

    grid = plan('presets = "fedavg"\nrate = [1e6, 0.01, 0.02]\nsteps = 20\nrounds = 6\nwait_s = 12\ndeadline_s = 5')
    results = experiment(grid, tmp_path / "out", fleet=fleet.folder, on_round=lose_a_device)
    assert [each["status"] for each in results["runs"]] == ["diverged", "finished", "finished"]
    assert [each["cohorts_matched"] for each in results["methods"]] == [None, False, False]
    assert not any(each["method"] == results["runs"][0]["method"] for each in results["figures"])
    text = (tmp_path / "out/results.md").read_text()
    assert "diverged in round" in text and "in 3 of 6 rounds, first in round 1" in text
    assert experiment(grid, tmp_path / "out", fleet=fleet.folder) == results


def test_a_run_that_devices_decline_is_tried_again(fleet, data_file, processes, plan, tmp_path):
    processes.start(*kit_client(enrolled_kit(fleet, "ann", tmp_path, tmp_path / "later.npz")))
    (declined,) = experiment(plan("rounds = 2\nwait_s = 6"), tmp_path / "out", fleet=fleet.folder)["runs"]
    assert declined["status"] == "declined" and "no data file" in declined["detail"]
    (tmp_path / "later.npz").write_bytes(data_file.read_bytes())
    assert experiment(plan("rounds = 2"), tmp_path / "out", fleet=fleet.folder)["runs"][0]["status"] == "finished"


def test_nothing_is_written_after_a_mistake(fleet, plan, tmp_path):
    command = ["experiment", plan("seed = 1"), "--fleet", fleet.folder, "--out", tmp_path / "out"]
    assert "Did you mean seeds" in refusal(*command)
    plan("seeds = 1")
    assert "has 0 devices" in refusal(*command)
    fleet.enrol(fleet.credential("ann"))
    assert "holds other files" in refusal(*command[:-1], tmp_path)
    assert not (tmp_path / "out").exists()
