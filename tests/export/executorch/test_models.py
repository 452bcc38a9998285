"""Whole bundles: each engine gives the same losses and gradients."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.engine.loading import ENGINES
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export

zoo = runpy.run_path(str(Path(__file__).parents[1] / "zoo.py"))


@pytest.mark.slow
@pytest.mark.parametrize("name", zoo["ZOO"])
def test_the_engines_agree(name, tmp_path, capfd):
    module, x, y = zoo["specimen"](name)
    bundle = export(
        module,
        tmp_path / "b",
        data=Table(x.numpy(), y.numpy()),
        batch_rows=8,
        sweep=[],
        engines=ENGINES,
        k=1000 if name == "lstm" else None,
    )
    data, layout = Dataset(x.numpy(), y.numpy(), np.arange(5), np.arange(11)), bundle.layout("default")
    a, b = layout.expand(0, 1), np.full(layout.k, 1e-3, np.float32)
    trainers = [Trainer(bundle, "default", bundle.initial_weights(), engine=engine) for engine in ENGINES]
    one, other = (trainer.gradient(data, data.train, a, b) for trainer in trainers)
    assert other.loss == pytest.approx(one.loss, rel=1e-4)
    for expected, found in zip([one.gradient, *one.moments], [other.gradient, *other.moments], strict=True):
        assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
    assert trainers[1].score(data).loss == pytest.approx(trainers[0].score(data).loss, rel=1e-4)
    assert "Check failed" not in capfd.readouterr().err  # a line at each step would fill a device's journal
