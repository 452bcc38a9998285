"""Forecasts and reconstruction, whose targets come from the readings themselves."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import edgemapo
from edgemapo.core.errors import UserError
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.export.sample.rows import describe
from edgemapo.flashing.data.selection import select_data


def linear(inputs, *output):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, int(np.prod(output))), nn.Unflatten(1, output))


def counting(path, lines, *, blank=()):
    """Each line's readings tell its time: a is the second, and b is a half more."""
    text = "".join(f"{1_700_000_000 + at},{'' if at in blank else at},{at + 0.5}\n" for at in lines)
    path.write_text(f"timestamp,a,b\n{text}")
    return path


def waves(path, lines=600):
    values = 500 + 40 * np.sin(np.arange(lines) / 4)
    path.write_text("timestamp,value\n" + "".join(f"{1_700_000_000 + at},{v:.3f}\n" for at, v in enumerate(values)))
    return values


@pytest.mark.parametrize(("output", "ahead"), [((2,), [3]), ((3, 2), [1, 2, 3]), ((6,), [1, 2, 3])])
def test_targets_follow_their_window_and_cross_no_gap_file_or_split(tmp_path, output, ahead):
    counting(tmp_path / "1.csv", [*range(1000, 1300), *range(1310, 1700)])
    counting(tmp_path / "2.csv", range(1700, 2200))
    rows, data = describe(linear(8, *output), tmp_path, None, window=4, horizon=3)
    every = np.arange(len(data.x))
    x, y = data.x[every], data.y[every].reshape(len(every), -1, 2)
    assert rows.columns.features == rows.columns.labels == ("a", "b") and (np.diff(x[:, 0]) == 1).all()
    np.testing.assert_array_equal(y, x[:, None, :, -1] + np.array(ahead)[:, None])
    lines = np.concatenate([x[:, 0], y[..., 0]], axis=1)
    assert not ((lines.min(1) < 1700) & (lines.max(1) >= 1700)).any()
    assert len(data.test) > 100 and not set(lines[data.train].ravel()) & set(lines[data.test].ravel())


def test_a_growing_log_gives_no_row_whose_target_is_missing(tmp_path):
    file = counting(tmp_path / "log.csv", range(1000, 1041), blank={1040})
    rows, _ = describe(linear(8, 3), tmp_path, None, window=4, horizon=3, label="a")
    local = LocalRows("ann", tmp_path)
    before = len(local.dataset(rows).x)
    with file.open("a") as log:
        log.writelines(f"{1_700_000_000 + at},{at},{at + 0.5}\n" for at in range(1041, 1048))
    data = local.dataset(rows)
    assert len(data.y) > before and np.isfinite(data.y[np.arange(len(data.y))]).all()


@pytest.mark.parametrize(("outputs", "options"), [(1, {"horizon": 2}), (12, {"task": "reconstruction"})])
def test_the_end_of_a_short_series_is_held_out(tmp_path, outputs, options):
    file = counting(tmp_path / "short.csv", range(1000, 1096))
    _, data = describe(linear(12, outputs), file, None, window=12, ignore="b", **options)
    assert len(data.train) > 50 and len(data.test) > 5
    assert data.x[data.train].max() + options.get("horizon", 0) < data.x[data.test].min()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--horizon.*--task reconstruction"),
        ({"label": "value"}, "--horizon.*--task reconstruction"),
        ({"label": "value", "features": "value"}, "--horizon.*--task reconstruction"),
        ({"horizon": 2}, "with --window"),
        ({"window": 4, "horizon": 2}, r"gives \(5,\).*\(1,\).*\(2, 1\)"),
        ({"window": 4, "task": "reconstruction"}, r"shape \(1, 4\).*gives \(5,\)"),
        ({"label": "value", "task": "reconstruction"}, "takes no --label"),
    ],
)
def test_each_refusal_names_a_way_on(tmp_path, options, message):
    waves(tmp_path / "series.csv")
    with pytest.raises(UserError, match=message):
        describe(linear(4, 5), tmp_path / "series.csv", None, **options)


def test_arrays_with_no_y_need_the_task_and_go_into_a_kit(tmp_path):
    x = np.random.default_rng(0).normal(5, 3, (40, 4)).astype(np.float32)
    np.savez(file := tmp_path / "rows.npz", x=x, device=["ann", "bo"] * 20)
    with pytest.raises(UserError, match=r"no y.*--task reconstruction"):
        describe(linear(4, 4), file, None)
    rows, data = describe(linear(4, 4), file, None, task="reconstruction", scale=True)
    data.fill(np.arange(40), inputs := np.empty_like(x), targets := np.empty_like(x))
    np.testing.assert_allclose([inputs, targets], [(x - rows.mean) / rows.std] * 2, atol=1e-5)
    kit = select_data(file, name="bo", others=["ann"], scratch=tmp_path).files["rows.npz"]
    own = LocalRows("bo", kit).dataset(rows)
    np.testing.assert_array_equal(own.x[np.arange(len(own.x))], x[1::2])


@pytest.mark.slow
def test_a_forecast_is_in_the_columns_own_units_and_so_is_the_finished_file(tmp_path):
    values = waves(data := tmp_path / "series.csv")
    edgemapo.export_model(linear(12, 3), tmp_path / "bundle", data=data, window=12, horizon=3)
    edgemapo.simulate(tmp_path / "bundle", data, tmp_path / "run", devices=2, rounds=20)
    x = values[None, None, 100:112].astype(np.float32)
    np.testing.assert_allclose(edgemapo.trained_model(tmp_path / "run")(x)[0], values[112:115], atol=3)
    (file,) = edgemapo.finish(tmp_path / "run", tmp_path / "model.onnx")
    np.testing.assert_allclose(onnxruntime.InferenceSession(file).run(None, {"x": x})[0][0], values[112:115], atol=3)


@pytest.mark.slow
def test_a_real_client_scores_anomalies(tmp_path, mosquitto, processes):
    values = waves(data := tmp_path / "series.csv")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(12, 3), nn.Linear(3, 12))
    edgemapo.export_model(module, tmp_path / "bundle", data=data, window=12, task="reconstruction")
    client = processes.client(mosquitto.url, "ann", data, "--once")
    result = edgemapo.serve(tmp_path / "bundle", tmp_path / "run", broker=mosquitto.url, rounds=20, min_devices=1)
    assert client.wait(10) == 0 and result["loss"] < 0.05
    model, x = edgemapo.current_model(tmp_path / "state-ann"), np.stack([values[:12], values[:12] + [30, -30] * 6])
    normal, odd = scores = model.anomaly_scores(x)
    np.testing.assert_allclose(scores, ((model(x) - (x - model.rows.mean) / model.rows.std) ** 2).mean(1), rtol=1e-3)
    assert odd > 10 * normal
