import csv
import json

import pytest
from pytest import approx
from torch import nn

from edgemapo.aggregator.report import compare, report
from edgemapo.aggregator.reporting.memory import read_profile
from edgemapo.aggregator.reporting.pages import write_html
from edgemapo.aggregator.reporting.plots import _thinned
from edgemapo.aggregator.reporting.spreadsheet import write_csv
from edgemapo.aggregator.store.database import write_run
from edgemapo.cli.display.reports import show_report
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.messages import EnergySource
from edgemapo.export.exporter import export
from edgemapo.simulation.simulator import simulate
from support.databases import sql
from support.processes import refusal, run
from support.runs import BOARD, HOSTILE, MODELLED, TRAINING, synthetic_run
from support.task import blobs


def test_fairness_and_macro_f1_match_hand_worked_figures(tmp_path, bundle):
    synthetic_run(tmp_path, bundle, devices=40)
    for name, tallies in (("pi-0000", [[0, 6, 4, 4], [1, 4, 6, 4]]), ("pi-0001", [[0, 10, 8, 8], [2, 0, 2, 0]])):
        sql(tmp_path, "UPDATE scores SET tallies = ? WHERE device = ?", json.dumps(tallies), name)
    result = report(tmp_path)
    spread = {"variance": (40**2 - 1) / 12 / 40**2, "worst_5_percent": 1.5 / 40, "best_5_percent": 39.5 / 40}
    assert result["fairness"] == approx({"metric": "accuracy", "devices": 40} | spread)
    assert result["macro_f1"] == approx((24 / 28 + 8 / 10 + 0) / 3)


def test_spans_are_split_by_phase_and_old_throttling_does_not_count(tmp_path, bundle):
    device = report(synthetic_run(tmp_path, bundle, every=4))["devices"]["pi-0000"]
    assert device["spans"]["training"] == {"wall_s": 8, "cpu_s": 6, "peak_rss_bytes": 70_000 * 1024, "joules": 16}
    assert device["spans"]["evaluating"]["wall_s"] == 0.25 and device["spans"]["transfer"]["joules"] is None
    assert (device["throttled_answers"], device["under_voltage_answers"], device["peak_temperature_c"]) == (1, 1, 61)


def test_one_source_counts_for_a_device_and_estimates_stay_apart(tmp_path, bundle):
    plug = EnergySource("shelly", "everything behind the wall plug")
    with write_run(synthetic_run(tmp_path, bundle), bundle, {}) as store:
        store.energy.add(1, "pi-0000", plug, TRAINING, joules=20, metered_s=5, idle_watts=None)
        store.energy.add(2, "pi-0000", plug, TRAINING, joules=30, metered_s=5, idle_watts=3)
        store.energy.add(2, "pi-0001", BOARD, TRAINING, joules=1, metered_s=1, idle_watts=None)
        store.energy.add(2, "pi-0002", MODELLED, TRAINING, joules=999, metered_s=999, idle_watts=None)
        store.commit()
    result = report(tmp_path)
    keys = ("energy_source", "energy_joules", "energy_above_idle_joules", "energy_estimated")
    assert [tuple(device[key] for key in keys) for device in result["devices"].values()] == [
        ("shelly", 50, 20, False),
        ("pmic", 1, None, False),
        ("Pi 5", 24, 16, False),
        ("estimate", 24, 16, True),
    ]
    for totals in (result["energy"], result["history"][-1]):
        assert (totals["measured_joules"], totals["estimated_joules"]) == (75, 24)


def test_the_cost_to_reach_a_target(tmp_path, bundle):
    runs = [synthetic_run(tmp_path / "four", bundle), synthetic_run(tmp_path / "one", bundle, devices=1)]
    costs = json.loads(run("report", *runs, "--target=0.7", "--json").stdout)["cost_to_target"]
    reached = {"round": 3, "bytes": 900, "measured_joules": 18, "estimated_joules": None, "time_s": 30}
    assert list(costs.values()) == [None, reached]
    assert compare(runs)["target"] == 0.625
    assert "not reached" in run("report", *runs, "--target=0.7").stdout
    assert "0.9 for 90%" in refusal("report", *runs, "--target=90")


def test_a_task_with_no_classes_is_shown_by_its_loss(tmp_path, bundle, capsys):
    folder = synthetic_run(tmp_path / "run", bundle, regression=True)
    result = report(folder)
    assert result["accuracy"] is None and result["macro_f1"] is None and result["fairness"]["worst_5_percent"] == 0.75
    assert compare([folder], target=0.6)["cost_to_target"][str(folder)]["round"] == 3
    show_report(result, False)
    assert "Loss 0.375, worst device 0.75" in capsys.readouterr().out
    write_html([folder], tmp_path / "page.html")
    assert "Loss against rounds" in (tmp_path / "page.html").read_text()


def test_a_simulation_has_bytes_only(tmp_path, bundle, data_file):
    result = simulate(bundle.path, data_file, tmp_path / "run", rounds=3)
    last = result["history"][-1]
    assert 0 < last["bytes"] <= result["bytes_up"] + result["bytes_down"] and 0 < result["macro_f1"] <= 1
    assert last["time_s"] is last["measured_joules"] is result["memory"]["most_peak_rss_bytes"] is None
    write_html([tmp_path / "run"], tmp_path / "page.html")
    assert "against measured energy" not in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_fedavg_is_not_charged_for_frozen_weights(tmp_path, capsys):
    trunk = nn.Sequential(nn.Linear(12, 200), nn.ReLU(), nn.Linear(200, 500)).requires_grad_(False)
    bundle = export(
        nn.Sequential(trunk, nn.BatchNorm1d(500), nn.Linear(500, 3)), tmp_path / "b", data=blobs(), sweep=[]
    )
    result = simulate(bundle.path, blobs(), tmp_path / "run", preset="fedavg", rounds=10, rate=0.001)
    trainable, statistics = 2 * 500 + 500 * 3 + 3, 2 * 500
    for device in result["devices"].values():
        assert device["fedavg_bytes_each_way"] == 10 * 4 * (trainable + statistics)
    show_report(result, False)
    assert "FedAvg would have sent 1.0 times training's bytes up, 1.0 times down" in capsys.readouterr().out


def test_hostile_text_stays_text_in_the_csv_and_the_terminal(tmp_path, bundle, capsys):
    folder = synthetic_run(tmp_path / "run", bundle, text=HOSTILE)
    write_csv([folder], tmp_path / "rows.csv")
    lines = (tmp_path / "rows.csv").read_text().splitlines()
    rows = list(csv.DictReader(lines))
    assert len(rows) == len(lines) - 1 == 16 and rows[0]["board"].startswith("'=1+1;'@A1")
    figures = ("bytes_down", "training_wall_s", "evaluating_wall_s", "energy_joules", "accuracy", "transfer_joules")
    assert [rows[0][key] for key in figures] == ["200", "2.0", "0.25", "6.0", "0.0625", ""]
    for delimiter in ",;":
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(lines, delimiter=delimiter) for cell in row)
    show_report(report(folder), False)
    shown = capsys.readouterr().out
    assert "[/b]" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    "cases", ["3", "[3]", '[{"name": 1}]', '[{"name": "a", "step_s": NaN}]', '[{"name": "a", "k": -1}]', "[" * 9999]
)
def test_a_malformed_profile_is_left_out(cases):
    assert read_profile(f'{{"cases": {cases}, "verdicts": []}}') is None


def test_thinning_keeps_a_collapse_of_one_round():
    thinned = _thinned([(round, 0.1 if round == 4321 else 0.9) for round in range(10_000)])
    assert len(thinned) <= 402 and (4321, 0.1) in thinned


@pytest.mark.parametrize("write", [write_csv, write_html])
def test_a_file_is_written_whole_or_not_at_all(write, tmp_path, bundle):
    folder = synthetic_run(tmp_path / "run", bundle)
    with pytest.raises(UserError, match="Cannot write"):
        write([folder], tmp_path / "absent/file")
    with pytest.raises(UserError, match="holds no run"):
        write([folder, tmp_path], tmp_path / "file")
    assert list(tmp_path.iterdir()) == [folder]
