import json
import statistics
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edgemapo.core.errors import UserError
from edgemapo.core.rows import Rows
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import prepare
from edgemapo.simulation.simulator import simulate
from edgemapo.simulation.splits import Split
from support.task import NAMES, blobs

Y = np.repeat(np.arange(10), 500)
TABLE = Table(np.zeros((len(Y), 1)), Y, np.arange(len(Y)) % 5 == 0)
DATA = prepare(TABLE, Rows((1,), tuple("0123456789")))


def label_counts(split, part="train", seed=0):
    shares = split.deal(TABLE, DATA, seed).values()
    return np.array([np.bincount(Y[getattr(share, part)], minlength=10) for share in shares])


@pytest.mark.parametrize("split", [Split("iid", 7), Split("shards", 30, 3), Split("dirichlet", 200, None, 0.001)])
def test_every_row_is_dealt_once_and_every_device_can_train(split):
    shares = split.deal(TABLE, DATA, 0).values()
    assert len(shares) == split.devices and all(len(share.train) for share in shares)
    for part in ("train", "test"):
        assert sorted(np.concatenate([getattr(share, part) for share in shares])) == list(getattr(DATA, part))


def test_shards_are_equal_and_follow_the_seed():
    counts = label_counts(split := Split("shards", 20))
    assert set(counts.sum(axis=1)) == {200} and (counts > 0).sum(axis=1).max() == 2
    assert (counts == label_counts(split)).all() and (counts != label_counts(split, seed=1)).any()


def test_a_lower_concentration_is_more_skewed():
    skewed, even = (label_counts(Split("dirichlet", 10, None, each)) for each in (0.05, 100))
    assert skewed.max(axis=0).mean() > 200 and even.max() < 60


@pytest.mark.parametrize("split", [Split("shards", 20), Split("dirichlet", 20)])
def test_held_out_rows_follow_each_devices_labels(split):
    train, test = label_counts(split), label_counts(split, "test")
    assert np.abs(test - train / 4).max() <= 1 and not test[train == 0].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "shard"}, "Did you mean shards"),
        ({"shards": 2}, "Add --split shards"),
        ({"split": "dirichlet", "concentration": float("nan")}, "above 0"),
        ({"split": "shards", "shards": 1000}, "Lower --shards"),
        ({"split": "owner", "devices": 3}, "names 4 owners"),
        ({"threads": 0}, "--threads is 0"),
    ],
)
def test_mistakes_name_their_fix(bundle, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        simulate(bundle.path, blobs(), tmp_path, **options)


def test_a_label_split_needs_classes():
    with pytest.raises(UserError, match="one class for each row"):
        Split("shards").deal(TABLE, prepare(TABLE, Rows((1,))), 0)


def test_a_resumed_run_keeps_its_split(bundle, tmp_path):
    simulate(bundle.path, blobs(), tmp_path, split="shards", rounds=1)
    with pytest.raises(UserError, match="began with --split shards"):
        simulate(bundle.path, blobs(), tmp_path, split="iid", rounds=2)
    assert simulate(bundle.path, blobs(), tmp_path, split="shards", rounds=2)["rounds"] == 2


def test_threads_do_not_change_the_result(bundle, tmp_path):
    one, three = (
        simulate(bundle.path, blobs(), tmp_path / str(n), rounds=3, threads=n, baselines=True) for n in (1, 3)
    )
    assert (one["model_digest"], one["baselines"]) == (three["model_digest"], three["baselines"])


def test_baselines_take_the_runs_steps_and_only_their_own_rows(bundle, tmp_path):
    def mislabel(name, data):
        y = data.y.copy()
        y[data.train] = (y[data.train] + (name == "di")) % 3
        return replace(data, y=y)

    result = simulate(
        bundle.path, blobs(), tmp_path, rounds=20, per_round=3, steps=4, baselines=True, alter_data=mislabel
    )
    local, central = result["baselines"]["local_only"], result["baselines"]["centralised"]
    assert local["steps"] == central["steps"] == 20 * 3 * 4
    assert local["devices"]["di"]["accuracy"] < 0.2 < 0.85 < local["devices"]["ann"]["accuracy"]
    assert central["devices"]["di"]["accuracy"] > 0.85


def test_the_aggregator_hears_the_altered_update(bundle, tmp_path):
    def boast(name, update):
        return replace(update, rows=10**6) if name == "di" else update

    result = simulate(bundle.path, blobs(), tmp_path, rounds=2, preset="fedavg", alter_update=boast)
    assert tuple(result["devices"]) == NAMES and result["devices"]["di"]["mean_weight"] > 0.99


@pytest.mark.slow
def test_repeats_are_the_single_runs_of_their_seeds(bundle, data_file, tmp_path):
    command = [
        sys.executable,
        "-m",
        "edgemapo.cli",
        "simulate",
        bundle.path,
        "--data",
        data_file,
        "--out",
        tmp_path / "r",
    ]
    command += ["--split", "dirichlet", "--rounds", "2", "--repeats", "2", "--seed", "5", "--baselines"]
    result = json.loads(subprocess.check_output([*command, "--json"]))
    alone = [simulate(bundle.path, data_file, tmp_path / str(s), split="dirichlet", rounds=2, seed=s) for s in (5, 6)]
    assert [run["model_digest"] for run in result["runs"].values()] == [run["model_digest"] for run in alone]
    losses = [run["loss"] for run in alone]
    assert result["summary"]["federated"]["loss"] == {
        "mean": statistics.fmean(losses),
        "spread": statistics.stdev(losses),
    }
    shown = subprocess.check_output(command, text=True)
    assert "Local only" in shown and "% ± " in shown
