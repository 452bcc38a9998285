import json
import runpy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from edgemapo.core.errors import UserError
from edgemapo.edge_client.data import Table
from edgemapo.export.exporter import export
from edgemapo.export.finishing.finish import finish, trained_model
from edgemapo.export.finishing.torch_files import run_pte
from edgemapo.simulation.simulator import simulate
from support.processes import run
from support.task import blobs, tiny_model

AWKWARD = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.full((12,), 0.5))
        self.register_buffer("unsaved", torch.ones(12), persistent=False)
        self.first, self.second = nn.Linear(12, 12), nn.Linear(12, 12)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.norm, self.drop, self.head = nn.BatchNorm1d(12), nn.Dropout(0.2), nn.Linear(12, 3)

    def forward(self, x):
        x = self.norm(self.first(x * self.gain + self.unsaved)).relu()
        return self.head(self.drop(self.second(x).relu()))
"""


@pytest.fixture(scope="module")
def tiny_run(bundle, data_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finish") / "run"
    return folder, simulate(bundle.path, data_file, folder, rounds=10)


def onnx_output(path, x):
    return onnxruntime.InferenceSession(path).run(["output"], {"x": x})[0]


def test_the_files_score_as_the_run_did(tiny_run, tmp_path):
    (folder, report), table, module = tiny_run, blobs(), tiny_model()
    assert [path.name for path in finish(folder, tmp_path)] == ["model.safetensors", "model.onnx"]
    module.load_state_dict(load_file(tmp_path / "model.safetensors"))
    expected = module(torch.from_numpy(table.x)).detach().numpy()
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for count in (1, 17, 600):
        np.testing.assert_allclose(onnx_output(tmp_path / "model.onnx", table.x[:count]), expected[:count], atol=1e-4)
    right = expected.argmax(-1) == table.y
    for name, device in report["devices"].items():
        assert right[table.is_test & (table.device == name)].mean() == pytest.approx(device["accuracy"])
    with safe_open(tmp_path / "model.safetensors", "np") as file:
        about = json.loads(file.metadata()["edgemapo"])
    assert (about["classes"], about["round"], about["model_digest"]) == (["0", "1", "2"], 10, report["model_digest"])


def test_mistakes_write_nothing(tiny_run, tmp_path):
    folder, other = tiny_run[0], nn.Sequential(nn.Linear(12, 40), nn.Tanh(), nn.Linear(40, 3))
    for out, model, cause in [
        ("model.pt", None, "names no format"),
        ("model.pte", None, "--model"),
        ("all", nn.Linear(12, 3), "do not fit"),
        ("all", other, "does not predict as"),
    ]:
        with pytest.raises(UserError, match=cause):
            finish(folder, tmp_path / out, model=model)
    with pytest.raises(UserError, match="holds no run"):
        finish(tmp_path, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_tied_weights_and_buffers_come_back_in_every_format(data_file, tmp_path):
    (tmp_path / "net.py").write_text(AWKWARD)
    model, folder, x = f"{tmp_path}/net.py:Net", tmp_path / "run", blobs().x[:4]
    simulate(export(model, tmp_path / "net.bundle", data=data_file).path, data_file, folder, rounds=5)
    module = runpy.run_path(str(tmp_path / "net.py"))["Net"]().eval()
    module.load_state_dict(load_file(*finish(folder, tmp_path / "alone.safetensors")), strict=True)
    assert module.norm.running_mean.any()
    result = run("finish", folder, "--out", tmp_path / "all", "--model", model, "--pte-rows", 4)
    assert result.returncode == 0, result.stderr
    expected = module(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(onnx_output(tmp_path / "all/model.onnx", x), expected, atol=1e-4)
    np.testing.assert_allclose(run_pte((tmp_path / "all/model.pte").read_bytes(), [x]), expected, atol=1e-4)


@pytest.mark.slow
def test_a_regression_takes_and_gives_its_own_units(tmp_path):
    x = np.random.default_rng(0).normal([1000, -5], [100, 0.1], (400, 2)).astype(np.float32)
    y = 3 * x[:, 0] + 0.5
    lines = "".join(f"{a},{b},{c}\n" for (a, b), c in zip(x, y, strict=True))
    (data := tmp_path / "log.csv").write_text(f"pressure,tilt,load\n{lines}")
    module = nn.Linear(2, 1)
    bundle = export(module, tmp_path / "log.bundle", data=data, label="load")
    simulate(bundle.path, Table(x, y), tmp_path / "run", devices=2, rounds=30)
    finish(tmp_path / "run", tmp_path, model=module, pte_rows=400)
    x[0, 1] = np.nan
    expected = trained_model(tmp_path / "run")(x)
    np.testing.assert_allclose(expected.ravel(), y, rtol=0.02)
    np.testing.assert_allclose(onnx_output(tmp_path / "model.onnx", x), expected, rtol=1e-5)
    np.testing.assert_allclose(run_pte((tmp_path / "model.pte").read_bytes(), [x]), expected, rtol=1e-5)
