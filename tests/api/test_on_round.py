import dataclasses
import os
import re

import pytest

import edgemapo
from support.paths import ROOT
from support.processes import run
from support.task import NAMES, blobs

PAGE = ROOT / "docs/reference/python.md"


class EnoughError(Exception):
    pass


def stop_after(round):
    def on_round(record):
        if record.round == round:
            raise EnoughError

    return on_round


def test_each_round_is_told_once_with_the_latest_scores(bundle, tmp_path):
    records = []
    result = edgemapo.simulate(bundle.path, blobs(), tmp_path, rounds=5, evaluate_every=2, on_round=records.append)
    assert [(each.round, each.evaluated_round) for each in records] == [(1, None), (2, None), (3, 2), (4, 2), (5, 4)]
    assert {(each.run, each.planned_rounds, each.devices) for each in records} == {(tmp_path, 5, len(NAMES))}
    for score in ("accuracy", "loss", "worst_accuracy", "worst_loss"):
        second, fourth, _ = (point[score] for point in result["history"])
        assert [getattr(each, score) for each in records] == [None, None, second, second, fourth]
    with pytest.raises(dataclasses.FrozenInstanceError):
        records[0].round = 7


def test_the_round_is_on_disk_when_it_is_told(bundle, tmp_path):
    def on_round(record):
        stored.append(edgemapo.trained_model(record.run).round)

    stored = []
    edgemapo.simulate(bundle.path, blobs(), tmp_path, rounds=3, on_round=on_round)
    assert stored == [1, 2, 3]


@pytest.mark.parametrize("last", [1, 2, 4])
def test_a_run_whose_callback_raised_resumes_to_the_same_model(bundle, tmp_path, last):
    def simulate(out, on_round=None):
        return edgemapo.simulate(bundle.path, blobs(), tmp_path / out, rounds=4, evaluate_every=2, on_round=on_round)

    with pytest.raises(EnoughError):
        simulate("stopped", stop_after(last))
    stopped, records = edgemapo.report(tmp_path / "stopped"), []
    assert (stopped["rounds"], stopped["finished"]) == (last, False)
    resumed, whole = simulate("stopped", records.append), simulate("whole")
    assert [each.round for each in records] == list(range(last + 1, 5))
    assert resumed["finished"] and resumed["model_digest"] == whole["model_digest"]
    assert [point["loss"] for point in resumed["history"]] == [point["loss"] for point in whole["history"]]


def test_a_callback_that_cannot_be_called_is_refused_before_anything_is_written(bundle, tmp_path):
    with pytest.raises(edgemapo.UserError, match="Give a function"):
        edgemapo.simulate(bundle.path, blobs(), tmp_path / "run", on_round=[])
    with pytest.raises(edgemapo.UserError, match="other processes"):
        edgemapo.repeat(bundle.path, blobs(), tmp_path / "run", 2, on_round=print)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_serve_tells_each_round_and_resumes_after_the_callback_raised(
    mosquitto, bundle, data_file, processes, tmp_path
):
    processes.client(mosquitto.url, "ann", data_file)
    options, records = {"broker": mosquitto.url, "min_devices": 1}, []
    with pytest.raises(EnoughError):
        edgemapo.serve(bundle.path, tmp_path / "run", until="never", on_round=stop_after(2), **options)
    with pytest.raises(EnoughError):
        edgemapo.serve(
            bundle.path, tmp_path / "run", on_round=lambda each: records.append(each) or stop_after(4)(each), **options
        )
    assert [(each.round, each.planned_rounds, each.devices) for each in records] == [(3, None, 1), (4, None, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("terminal", "progress"), [("0", "Round 1/3: 4 devices"), ("1", "3/3")])
def test_the_command_shows_the_wait_and_the_rounds(bundle, data_file, tmp_path, terminal, progress, monkeypatch):
    monkeypatch.setitem(os.environ, "TTY_COMPATIBLE", terminal)  # how rich is told whether it has a terminal
    shown = run("simulate", bundle.path, "--data", data_file, "--out", tmp_path, "--rounds=3", "--min-devices=4").stderr
    assert "Waiting for 4 devices" in re.sub(r"\x1b\[[\d;]*m", "", shown) and progress in shown


def test_the_docs_list_every_name_and_every_field_of_the_record():
    names = [*edgemapo.__all__, *(field.name for field in dataclasses.fields(edgemapo.RoundRecord))]
    assert [name for name in names if not re.search(rf"`{name}[`(]", PAGE.read_text())] == []


@pytest.mark.slow
def test_the_examples_in_the_docs_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert "Round 30 of 30" in printed and "Good enough" in printed and (tmp_path / "clouds.onnx").exists()
    assert float(re.search(r"Accuracy (\d+)%", printed)[1]) > 85
