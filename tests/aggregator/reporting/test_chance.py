from dataclasses import replace

import numpy as np
from torch import nn

import edgemapo
from edgemapo.aggregator.reporting.pages import write_html
from support.processes import run
from support.task import blobs


def test_a_run_that_learnt_nothing_says_so_everywhere(bundle, tmp_path):
    table = replace(blobs(), y=np.random.default_rng(1).permutation(blobs().y))
    said = edgemapo.simulate(bundle.path, table, tmp_path / "run", rounds=20)["no_better_than_chance"]
    assert "guessing would score about 3" in said and "more --rounds" in said and "label belongs to its row" in said
    write_html([tmp_path / "run"], tmp_path / "page.html")
    assert "no better than chance" in (tmp_path / "page.html").read_text()
    assert "no better than chance" in run("report", tmp_path / "run").stdout


def test_a_high_accuracy_is_chance_if_the_model_gives_one_class(bundle, tmp_path):
    table = replace(blobs(), y=(np.random.default_rng(1).random(600) < 0.04).astype(int))
    result = edgemapo.simulate(bundle.path, table, tmp_path, rounds=30, logit_adjustment=0.0)
    assert result["accuracy"] > 0.9 and "the same class" in result["no_better_than_chance"]


def test_a_run_that_learnt_says_nothing(bundle, tmp_path):
    assert edgemapo.simulate(bundle.path, blobs(), tmp_path, rounds=10)["no_better_than_chance"] is None


def test_a_regression(tmp_path):
    table = replace(blobs(), y=blobs().x[:, 0])
    bundle = edgemapo.export_model(nn.Linear(12, 1), tmp_path / "b", data=table, sweep=[])
    noise = replace(table, y=np.random.default_rng(1).normal(scale=3, size=600))
    learnt, not_learnt = (
        edgemapo.simulate(bundle.path, each, tmp_path / name, rounds=30)["no_better_than_chance"]
        for name, each in (("signal", table), ("noise", noise))
    )
    assert learnt is None and "spread of the sample's targets" in not_learnt
