import numpy as np
import pytest
import torch
from torch import nn

import edgemapo


@pytest.mark.parametrize("width", [3, 5])
def test_scores_may_have_their_classes_first(width, tmp_path):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(200, 3, 4, width)).astype(np.float32)
    table = edgemapo.Table(x, x.argmax(axis=1))
    edgemapo.export_model(nn.Conv2d(3, 3, 1), tmp_path / "b", data=table, sweep=[])
    assert edgemapo.simulate(tmp_path / "b", table, tmp_path / "run", devices=2, rounds=15)["accuracy"] > 0.9
    assert (edgemapo.trained_model(tmp_path / "run").labels(x) == table.y.astype(str)).mean() > 0.9
