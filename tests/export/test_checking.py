"""Export's own check of each graph: it catches a small error, and does not mistake rounding for one."""

import pytest
import torch
from torch import nn

from edgemapo.core.errors import UserError
from edgemapo.export.exporter import export
from edgemapo.export.onnx.writer import OPERATORS
from edgemapo.export.tracing.decompositions import decompositions
from support.task import blobs


def network(depth):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(24, 24), nn.BatchNorm1d(24), nn.ReLU()) for _ in range(depth)]
    return nn.Sequential(nn.Linear(12, 24), nn.Tanh(), *blocks, nn.Linear(24, 3))


DEPTHS = [0, pytest.param(8, marks=pytest.mark.slow)]


@pytest.mark.parametrize("depth", DEPTHS)
def test_an_operator_that_is_wrong_by_a_hundredth_is_caught(depth, tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "tanh", lambda w, x: w.op("Mul", w.op("Tanh", x), w.typed(1.01)))
    with pytest.raises(UserError, match=r"\(Tanh\).*differs from PyTorch's"):
        export(network(depth), tmp_path / "b", data=blobs(), sweep=[])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_derivative_that_is_wrong_by_a_hundredth_is_caught(depth, tmp_path, monkeypatch):
    derivative = torch.ops.aten.tanh_backward.default
    monkeypatch.setitem(decompositions(), derivative, lambda grad, result: 1.01 * grad * (1 - result * result))
    with pytest.raises(UserError, match=r"\(Tanh\).*gradient differs from PyTorch's"):
        export(network(depth), tmp_path / "b", data=blobs(), sweep=[])


@pytest.mark.slow
def test_a_deep_stack_of_batch_norm_is_not_refused(tmp_path):
    assert export(network(16), tmp_path / "b", data=blobs(), sweep=[]).path.exists()


def test_a_model_that_magnifies_rounding_is_not_refused_for_it(tmp_path, monkeypatch):
    module = network(1)
    nn.init.uniform_(module[2][0].bias, 30_000, 40_000)  # BatchNorm takes this away again, and five digits with it
    assert export(module, tmp_path / "b", data=blobs(), sweep=[]).path.exists()
    monkeypatch.setattr("edgemapo.export.checking._NUDGES_ALLOWED", 0)
    with pytest.raises(UserError, match="differs from PyTorch's"):
        export(module, tmp_path / "b", data=blobs(), sweep=[])
