"""What stored values and labels mean is fixed by the bundle, and values that cannot be readings are not learnt."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from edgemapo import finish, trained_model
from edgemapo.cli.display.reports import show_report
from edgemapo.core import notices
from edgemapo.core.errors import UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data import Table, model_input
from edgemapo.edge_client.data.source import read_table
from edgemapo.edge_client.data.table import prepare
from edgemapo.export.exporter import export
from edgemapo.export.sample.rows import describe
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation
from support.values import as_released, taken

READINGS = np.arange(240).reshape(60, 4)
LABELS = np.arange(60) % 2


@pytest.mark.parametrize("stored", [np.uint8, np.int16, np.int64, np.float16, np.float32])
@pytest.mark.parametrize(("sample", "divisor"), [(np.int16, 1), (np.float32, 1), (np.uint8, 255)])
def test_the_sample_and_not_the_storage_decides_the_division(sample, divisor, stored):
    rows, _ = describe(nn.Linear(4, 2), Table(READINGS.astype(sample), LABELS), None)
    x, _, found = taken(Table(READINGS.astype(stored), LABELS), rows)
    assert x == pytest.approx(READINGS / divisor) and not found
    assert (model_input(READINGS.astype(stored), rows) == x).all()


@pytest.mark.parametrize("sample", [READINGS.astype(np.uint8), READINGS / 255])
@pytest.mark.parametrize("stored", [READINGS.astype(np.uint8), READINGS / 255])
def test_pixels_are_divided_exactly_once(sample, stored):
    rows, _ = describe(nn.Linear(4, 2), Table(sample, LABELS), None)
    assert taken(Table(stored, LABELS), rows)[0] == pytest.approx(READINGS / 255)


@pytest.mark.slow
@pytest.mark.parametrize(("sample", "divisor"), [(np.int16, 1), (np.uint8, 255)])
def test_prediction_and_finished_files_divide_as_training_did(sample, divisor, tmp_path):
    table = Table(READINGS.astype(sample), LABELS)
    bundle = export(nn.Linear(4, 2), tmp_path / "b", data=table, scale=True, sweep=[])
    assert as_released(bundle, tmp_path / "old").manifest.rows.divided == ("none" if divisor == 1 else "uint8")
    simulate(bundle.path, table, tmp_path / "run", devices=2, rounds=2)
    (path,) = finish(tmp_path / "run", tmp_path / "model.onnx")
    expected = onnxruntime.InferenceSession(path).run(None, {"x": np.float32(READINGS / divisor)})[0]
    for stored in (np.uint8, np.int16, np.float32):
        assert trained_model(tmp_path / "run")(READINGS.astype(stored)) == pytest.approx(expected, abs=1e-4)


NAMES = ("lie", "run", "sit", "walk")


@pytest.mark.parametrize("labels", [[1, 2, 3], [1.0, 2.0, 3.0], ["1", "2", "3"], ["lie", "run", "3"], [2, 3, 4]])
def test_numbers_that_could_count_from_one_are_not_taken_as_places(labels):
    rows, _ = describe(nn.Linear(4, 4), Table(READINGS, np.array(NAMES * 15)), None)
    with pytest.raises(UserError, match="could count from 0 or from 1"):
        prepare(Table(READINGS[:3], labels), rows)
    with pytest.raises(UserError, match="could count from 0 or from 1"):
        describe(nn.Linear(4, 4), Table(READINGS[:3], labels), None, classes=NAMES)


def test_numbers_are_places_if_they_or_the_sample_count_from_zero():
    assert prepare(Table(READINGS[:3], [0, 2, 3]), Rows((4,), NAMES)).y.tolist() == [0, 2, 3]
    rows, _ = describe(nn.Linear(4, 4), Table(READINGS, LABELS), None, classes=NAMES)
    assert prepare(Table(READINGS[:3], [1, 2, 3]), rows).y.tolist() == [1, 2, 3]


def room(count=400, seed=0):
    """Temperature, humidity and CO2."""
    return np.random.default_rng(seed).normal([21, 40, 700], [2, 8, 200], (count, 3))


def csv(path, x, y, device=None):
    lines = [
        ",".join(map(str, [*row, label, *([device[at]] if device else [])]))
        for at, (row, label) in enumerate(zip(x.round(2), y, strict=True))
    ]
    path.write_text("\n".join(["temp,humidity,co2,label" + (",device" if device else ""), *lines, ""]))
    return path


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    """A BatchNorm model's bundle, of today and of 0.1.0."""
    folder, x = tmp_path_factory.mktemp("rooms"), room()
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2))
    bundle = export(module, folder / "new", data=csv(folder / "sample.csv", x, (x[:, 0] > 21) * 1), sweep=[])
    return {"new": bundle, "released": as_released(bundle, folder / "old")}


@pytest.mark.parametrize("age", ["new", "released"])
@pytest.mark.parametrize(("column", "markers"), [(0, [-9999]), (0, [-127, 999.9]), (2, [-200]), (1, [65535] * 40)])
def test_markers_in_a_devices_csv_are_missing_values(age, column, markers, rooms, tmp_path):
    rows, marked, blank = rooms[age].manifest.rows, room(40, seed=1), room(40, seed=1)
    marked[: len(markers), column], blank[: len(markers), column] = markers, np.nan
    (x, _, found), (expected, _, nothing) = (
        taken(read_table(csv(tmp_path / "d.csv", each, LABELS[:40]), rows), rows) for each in (marked, blank)
    )
    assert (x == expected).all() and (found, nothing) == ([("missing marker", column, len(markers))], [])


@pytest.mark.parametrize("stored", [np.int16, np.float16, np.float64])
@pytest.mark.parametrize("sample_known", [True, False])
def test_markers_in_unscaled_windows_become_the_channels_mean(stored, sample_known):
    clean = room(600).reshape(60, 10, 3).transpose(0, 2, 1).astype(stored)
    rows, _ = describe(nn.Sequential(nn.Conv1d(3, 2, 10), nn.Flatten()), Table(clean, LABELS), None)
    marked = clean.copy()
    marked[7, 1, 2:5] = -9999
    x, _, found = taken(Table(marked, LABELS), rows if sample_known else replace(rows, spans=()))
    assert found == [("missing marker", 1, 3)] and x[7, 1, 2:5] == pytest.approx([40] * 3, abs=1.5)
    assert (x != np.float32(clean)).sum() == 3


def test_export_refuses_a_marker_in_arrays_unless_it_is_real():
    x = room(60)
    x[1, 0] = 999
    with pytest.raises(UserError, match=r"Feature 1 of x holds 999.*--missing=NA"):
        describe(nn.Linear(3, 2), Table(x, LABELS), None)
    rows, _ = describe(nn.Linear(3, 2), Table(x, LABELS), None, missing="NA")
    kept, _, found = taken(Table(x, LABELS), rows)
    assert kept[1, 0] == 999 and not found


def test_declaring_one_marker_does_not_hide_another_from_export(tmp_path):
    x = room(60)
    x[1:3, 0] = -200, -9999
    with pytest.raises(UserError, match="temp holds -9999"):
        describe(nn.Linear(3, 2), csv(tmp_path / "d.csv", x, LABELS), None, missing=-200)


@pytest.mark.parametrize("sample_known", [True, False])
def test_rows_whose_target_is_a_marker_are_left_out(sample_known):
    x = room(60)
    rows, _ = describe(nn.Linear(3, 1), Table(x, x[:, 0]), None)
    rows = rows if sample_known else replace(rows, spans=(), target_spans=())
    _, y, found = taken(Table(x, np.where(np.arange(60) < 9, -9999, x[:, 0])), rows)
    assert len(y) == 51 and abs(y).max() < 4 and found == [("missing marker", notices.LABEL, 9)]
    assert taken(Table(x, 1.8 * x[:, 0] + 32), rows)[2] == [("out of range", notices.LABEL)]
    with pytest.raises(UserError, match="Every target to train on is -9999"):
        taken(Table(x, np.full(60, -9999.0)), rows)


def test_large_data_is_surveyed_in_part_and_a_marker_elsewhere_is_still_caught(rooms):
    class Counted:
        shape, dtype, read = (1_000_000, 3), np.dtype(np.float32), 0

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, numbers):
            self.read += len(numbers)
            return np.where(numbers[:, None] == 17, [-9999, 40, 700], room(len(numbers))).astype(np.float32)

    table = Table(Counted(), np.zeros(1_000_000, np.int8), is_test=np.arange(1_000_000) % 5 == 0, checked=True)
    data = prepare(table, rooms["new"].manifest.rows)
    tracemalloc.start()
    with notices.collecting() as found:
        screened, peak_bytes = data.screened, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert data.x.read < 40_000 and peak_bytes < 6 << 20 and not found
        screened.fill(np.array([17]), x := np.empty((1, 3), np.float32), np.empty(1, np.int64))
    assert x[0, 0] == 0 and [each.kind for each in found] == ["missing marker"]


@pytest.mark.slow
@pytest.mark.parametrize("age", ["new", "released"])
def test_the_report_names_faulty_devices_and_columns_in_a_simulation_too(age, rooms, tmp_path):
    x, names = room(1600, seed=2), ("ann", "bo", "cy", "di")
    y = (x[:, 0] > 21) * 1
    x[1::4, 0][:26] = -9999
    x[2::4, 0] = 1.8 * x[2::4, 0] + 32
    x[3::4, 1] += 25  # a bathroom
    data = csv(tmp_path / "all.csv", x, y, names * 400)
    simulated = simulate(rooms[age].path, data, tmp_path / "simulated", rounds=30)
    with Conversation(tmp_path, rooms[age], names, data, rounds=30) as talk:
        real = talk.run()
    for result in (simulated, real):
        events = [each for each in result["latest_events"] if each["kind"] in ("missing marker", "out of range")]
        assert sorted((each["device"], each["kind"]) for each in events) == [
            ("bo", "missing marker"),
            ("cy", "out of range"),
        ]
        assert all("the column 'temp'" in each["detail"] and each["round"] == 0 for each in events)
        assert "refused duplicate" not in result["events"]
        assert result["devices"]["ann"]["accuracy"] > 0.9


def test_a_model_may_take_a_line_of_csv_as_one_channel(tmp_path):
    module, x = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten()), room(60)
    rows, _ = describe(module, data := csv(tmp_path / "d.csv", x, LABELS), None)
    scaled = taken(read_table(data, rows), rows)[0]
    assert rows.shape == (1, 3) and scaled.std(axis=0).ravel() == pytest.approx([1] * 3, abs=0.2)


def test_a_fault_that_is_told_once_stays_in_sight_among_many_events(bundle, tmp_path, capsys):
    with Conversation(tmp_path, bundle, rounds=1) as talk:
        events = talk.aggregator.store.events
        events.add(0, "cy", "out of range", "in the column 'temp'")
        for round in range(10_100):
            events.add(round, f"device-{round % 9}", "update shortened", "")
        show_report(talk.run(), False)
        assert len(events.latest(of_each_kind=20_000)) <= 10_001
    assert "cy: out of range: in the column 'temp'" in capsys.readouterr().out
