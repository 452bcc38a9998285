"""Nothing of the user's is replaced, and no run reports what it did not do."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import edgemapo
from edgemapo.aggregator.reporting.pages import write_html
from edgemapo.aggregator.reporting.spreadsheet import write_csv
from edgemapo.edge_client.data.table import UnreadableError
from edgemapo.simulation.smartwatch import BUNDLE
from support.processes import EDGEMAPO, program, refusal
from support.task import blobs, tiny_model


@pytest.fixture
def run(bundle, tmp_path):
    edgemapo.simulate(bundle.path, blobs(), tmp_path / "run", rounds=4)
    return tmp_path / "run"


WRITERS = {
    "out.bundle": lambda run, path: edgemapo.export_model(tiny_model(), path, data=blobs()),
    "out.csv": lambda run, path: write_csv([run], path),
    "out.html": lambda run, path: write_html([run], path),
    "out.onnx": edgemapo.finish,
    "out.safetensors": edgemapo.finish,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_users_file_is_never_replaced(name, run, tmp_path):
    (path := tmp_path / name).write_text("run,round,device\n1,2,3\n")
    with pytest.raises(edgemapo.UserError, match=f"{name} exists, and is not"):
        WRITERS[name](run, path)
    assert path.read_text() == "run,round,device\n1,2,3\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*WRITERS, "out.pte"])
def test_an_earlier_output_or_an_empty_file_is_replaced(name, run, tmp_path):
    write = WRITERS.get(name, lambda run, path: edgemapo.finish(run, path, model=tiny_model()))
    (path := tmp_path / name).touch()
    write(run, path)
    first = path.stat()
    write(run, path)
    assert first.st_size and path.stat().st_ino != first.st_ino


def test_the_data_and_a_runs_files_are_never_replaced(run, data_file, tmp_path):
    data = shutil.copy(data_file, tmp_path)
    before = {path: path.read_bytes() for path in (*run.iterdir(), tmp_path / data_file.name)}
    for path in before:
        for name in ("out.bundle", "out.csv", "out.html"):
            with pytest.raises(edgemapo.UserError, match="Name another file"):
                WRITERS[name](run, path)
    assert "Name another file" in refusal("report", run, "--csv", data)
    assert {path: path.read_bytes() for path in before} == before


def test_a_replaced_bundle_is_noticed(run, tmp_path):
    shutil.copy(BUNDLE, run / "model.bundle")
    for read in (edgemapo.report, edgemapo.trained_model, lambda run: edgemapo.finish(run, tmp_path / "m.onnx")):
        with pytest.raises(edgemapo.UserError, match="has been replaced"):
            read(run)


def shuffled_labels(name, data):
    return replace(data, y=data.y[::-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": replace(blobs(), y=np.roll(blobs().y, 1))}, "other data"),
        ({"data": blobs(601), "rounds": 8}, "other data"),
        ({"alter_data": shuffled_labels}, "other data"),
        ({"pace": 0.01}, "pace 0.01 instead of 0.35"),
        ({"rounds": 2}, "asks for 2 rounds"),
        ({"alter_update": lambda name, update: update}, "other alter_update"),
        ({"test_data": blobs()}, "other test data"),
    ],
)
def test_a_finished_simulation_does_not_answer_another_question(changes, message, run, bundle):
    before = edgemapo.report(run)
    with pytest.raises(edgemapo.UserError, match=message):
        edgemapo.simulate(bundle.path, out=run, **{"data": blobs(), "rounds": 4} | changes)
    assert edgemapo.report(run) == before


def test_the_same_data_resumes_from_another_place_and_new_settings_are_recorded(bundle, data_file, tmp_path):
    first = edgemapo.simulate(bundle.path, data_file, tmp_path / "run", rounds=4)
    moved = shutil.copy(data_file, tmp_path / "moved.npz")
    assert edgemapo.simulate(bundle.path, moved, tmp_path / "run")["model_digest"] == first["model_digest"]
    longer = edgemapo.simulate(bundle.path, moved, tmp_path / "run", rounds=6, steps=2)
    assert longer["rounds"] == 6 and longer["events"]["settings changed"] == 1


def test_a_simulation_whose_only_device_declines_ends_with_the_reason(bundle, tmp_path):
    class Vanishing:
        shape, dtype, gone = (600, 12), np.dtype("float32"), False

        def __len__(self):
            return 600

        def __getitem__(self, rows):
            if self.gone:
                raise UnreadableError("The card is gone.")
            return blobs().x[rows]

    table = replace(blobs(), x=Vanishing())
    with pytest.raises(edgemapo.UserError, match="Too few devices can train"):
        edgemapo.simulate(
            bundle.path, table, tmp_path, devices=1, split="iid", on_round=lambda _: setattr(table.x, "gone", True)
        )


@pytest.mark.parametrize("live", [False, True])
def test_a_run_on_a_read_only_disk_is_reported(live, run, bundle):
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && ! touch "$0/x" 2> /dev/null && exec "$@"'
    command = [program("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c", script, run]

    def report(record=None):
        result = subprocess.run([*command, *EDGEMAPO, "report", run], capture_output=True, text=True)
        assert f": {record.round if record else 4} rounds" in result.stdout, result.stderr

    if live:
        assert edgemapo.simulate(bundle.path, blobs(), run, rounds=5, on_round=report)["rounds"] == 5
    else:
        names = os.listdir(run)
        report()
        assert os.listdir(run) == names
