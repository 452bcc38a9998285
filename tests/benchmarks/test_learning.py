import importlib
from types import SimpleNamespace

import numpy as np
import pytest

from edgemapo.core.method.codec import Coding
from edgemapo.edge_client.data.table import prepare
from edgemapo.simulation.splits import Split
from support.task import blobs


@pytest.fixture
def bench(monkeypatch, tmp_path, bundle):
    """The benchmark's modules, with a tiny task whose bundle is already in the cache."""
    monkeypatch.setenv("EDGEMAPO_CACHE", str(tmp_path))
    parts = {name: importlib.import_module(f"benchmarks.learning.{name}") for name in ("tasks", "studies", "faults")}
    tasks = parts["tasks"]
    monkeypatch.setitem(tasks.TASKS, "tiny", tasks.Task("tiny", blobs, {"split": "shards", "devices": 10}))
    tasks.cache_folder().mkdir()
    tasks.bundle_path("tiny").write_bytes(bundle.path.read_bytes())
    return SimpleNamespace(**parts, learning=importlib.import_module("benchmarks.learning.__main__"))


def test_validation_never_sees_a_test_row(bench):
    table, carved = blobs(), bench.tasks.table_of("tiny", "validation")
    assert np.array_equal(carved.x, table.x[~table.is_test])
    assert carved.is_test.mean() == pytest.approx(1 / 6, abs=0.02)


def test_traffic_is_counted_with_and_without_the_bundle(bench, bundle):
    result = bench.learning.run_cell("tiny", {"rounds": 3, "preset": "fedavg"})
    assert result["fedavg_bytes"] == 3 * 10 * 2 * 4 * bundle.manifest.parameters
    assert result["fedavg_bytes"] < result["bytes"] < 1.2 * result["fedavg_bytes"]
    assert result["bytes_with_bundle"] - result["bytes"] == 10 * bundle.path.stat().st_size
    # When the third round is committed, three updates have gone up and two models have come down.
    assert result["history"][-1]["bytes"] == pytest.approx(result["bytes"] * 5 / 6, rel=0.02)


@pytest.mark.parametrize("fault", ["huge update", "false loss", "false rows", "shuffled labels"])
def test_each_fault_hurts_an_unguarded_run(bench, fault):
    settings = {"rounds": 8, "preset": "fedavg", "rate": 0.1, "weighting": "entropy", "tau": 1.0}
    clean, faulty = (bench.learning.run_cell("tiny", settings, fault=each, last=1) for each in ("none", fault))
    assert faulty["diverged"] or faulty["loss"] > 1.1 * clean["loss"]


def test_one_command_tunes_caches_and_rewrites_only_its_tables(bench, monkeypatch, tmp_path, capsys):
    studies = bench.studies
    methods = [
        studies.Method(studies.OURS, "tiny", 3),
        studies.Method(studies.PAPER, "tiny", 3, {"preset": "paper"}, (1e-6, 0.05)),
    ]
    study = studies.Study(methods, studies.STUDIES["shard"].columns, tuning_rounds=3)
    monkeypatch.setitem(studies.STUDIES, "shard", study)
    (page := tmp_path / "learning.md").write_text("Before\n<!-- shard -->\nstale\n<!-- /shard -->\nAfter\n")
    command = ["--studies", "shard", "--jobs", "1", "--docs", str(tmp_path)]
    bench.learning.main([*command, "--seeds", "0", "--only", "defaults"])
    assert "| Defaults | 3 | 1 |" in page.read_text() and "| Paper MAPO | 3 | 0 | not run" in page.read_text()
    capsys.readouterr()
    bench.learning.main([*command, "--seeds", "0", "1"])
    printed, text = capsys.readouterr().out, page.read_text()
    assert (printed.count(" validation "), printed.count(" test ")) == (2, 3)
    assert text.startswith("Before\n") and "\nAfter\n" in text and "stale" not in text
    assert "| Paper MAPO | 3 | 2 |" in text and "| 0.05 (edge of the grid) |" in text
    assert "Paper MAPO" in (tmp_path / "plots" / "shard-bytes.svg").read_text()


def test_one_device_holds_the_rare_class_and_no_test_row(bench, bundle):
    fault = bench.faults.Fault("rare class", bundle.layout("default"), Coding(), table := blobs(), 0)
    shares = Split("shards").deal(fault.dealt(), prepare(fault.dealt(), bundle.manifest.rows), 0)
    rows = {name: fault.data(name, share).train for name, share in shares.items()}
    assert [name for name in rows if bench.faults.RARE_CLASS in table.y[rows[name]]] == ["0"]
    assert not table.is_test[rows["0"]].any()
