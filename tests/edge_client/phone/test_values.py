"""The page gives values and labels the meaning that the Python client does, and withholds the same statistics."""

import json
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from edgemapo.core.method.codec import Coding
from edgemapo.core.protocol.messages import Training
from edgemapo.edge_client.data.table import Table, prepare
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export
from support.node import run_under_node
from support.values import as_released, taken

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).normal([20, 60, 150], [2, 8, 20], (60, 3)).round()
Y = np.array(["run", "sit", "walk"] * 20)


def on_the_page(folder, cases):
    listed = []
    for number, (bundle, x, y) in enumerate(cases):
        np.savez(folder / f"{number}.npz", x=x, y=y, is_test=np.zeros(len(x), bool))
        listed.append({"bundle": str(bundle.path), "data": str(folder / f"{number}.npz")})
    return run_under_node(Path(__file__).with_name("values_under_node.ts"), folder, json.dumps(listed))


def test_the_model_gets_the_rows_that_it_gets_in_python(tmp_path):
    def exported(name, x, y, outputs=3, **options):
        return export(nn.Linear(3, outputs), tmp_path / name, data=Table(x, y), sweep=[], **options)

    readings, pixels = exported("readings", np.int16(X), Y), exported("pixels", np.uint8(X), Y)
    scaled, regression = exported("scaled", X, Y, scale=True), exported("regression", X, X[:, 0], outputs=1)
    marked, fahrenheit = X.copy(), X * [1.8, 1, 1] + [32, 0, 0]
    marked[:4, 1] = -9999
    bundles = (readings, scaled, as_released(scaled, tmp_path / "old"))
    cases = [(bundle, x, Y) for bundle in bundles for x in (np.uint8(X), marked, fahrenheit)]
    cases += [(pixels, x, Y) for x in (np.uint8(X), np.int16(X), X, X / 255)]
    cases += [(regression, X, y) for y in (np.where(marked[:, 1] < 0, -9999, X[:, 0]), fahrenheit[:, 0])]
    cases += [(readings, X, np.arange(60) % 3)]
    *results, refused = on_the_page(tmp_path, [*cases, (readings, X, 1 + np.arange(60) % 2)])
    for (bundle, x, y), result in zip(cases, results, strict=True):
        expected, _, found = taken(Table(x, y), bundle.manifest.rows)
        assert "error" not in result, result
        assert result["x"] == pytest.approx(expected.ravel(), abs=1e-4)
        assert [(each["kind"], *each["numbers"]) for each in result["findings"]] == found
    assert sum(bool(result["findings"]) for result in results) == 8
    assert "could count from 0 or from 1" in refused["error"]


def test_statistics_of_a_handful_of_different_rows_are_not_sent(tmp_path):
    bundle = export(
        nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3)), tmp_path / "b", data=Table(X, Y), batch_rows=10, sweep=[]
    )
    chosen = [[0], range(9), [*range(3)] * 20, range(10)]
    results = on_the_page(tmp_path, [(bundle, X[list(rows)], Y[list(rows)]) for rows in chosen])
    assert [any(result["b"][-6:]) for result in results] == [False, False, False, True]
    assert all(any(result["b"][:-6]) for result in results)
    ten = prepare(Table(X[:10], Y[:10], np.zeros(10, bool)), bundle.manifest.rows)
    trained = Trainer(bundle, "default", bundle.initial_weights()).train(ten, Training(1, 5, 0.1, Coding()), 0, 0, "")
    assert results[-1]["b"] == pytest.approx(trained.b, rel=1e-4, abs=1e-5)
