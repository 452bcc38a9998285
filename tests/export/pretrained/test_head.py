import inspect
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import edgemapo
from edgemapo.core.method.head import HeadSums, solve
from edgemapo.core.protocol.messages import Update
from edgemapo.edge_client.head_sums import head_sums
from edgemapo.export.pretrained.head import is_pretrained
from support import pretrained
from support.conversation import Conversation, digests
from support.pretrained import frozen_model
from support.processes import refusal, run
from support.task import NAMES, blobs, tiny_model


def vector(z, y):
    return head_sums([(z, y)], classes=3, inputs=z.shape[1]).as_vector()


def head_of(total):
    return solve(HeadSums.from_vector(total, classes=3, inputs=12))


@given(st.integers(2, 6), st.integers(0, 1000))
def test_the_head_depends_only_on_the_total_and_not_on_the_split(devices, seed):
    table = blobs()
    parts = np.array_split(np.random.default_rng(seed).permutation(600), devices)
    weight, bias = head_of(sum(vector(table.x[rows], table.y[rows]) for rows in parts))
    assert weight == pytest.approx(head_of(vector(table.x, table.y))[0], abs=1e-4)
    assert ((table.x @ weight.T + bias).argmax(axis=1) == table.y).mean() > 0.9


def test_the_head_uses_the_covariance():
    """The classes differ a little along one direction, and all rows vary a lot along a nearby one."""
    random, y = np.random.default_rng(0), np.arange(3000) % 2
    z = random.normal(size=(3000, 12)) / 10 + random.normal(size=(3000, 1)) + np.outer(y, np.arange(12) < 6)
    weight, bias = head_of(vector(z, y))
    assert ((z @ weight.T + bias).argmax(axis=1) == y).mean() > 0.99 and not weight[2].any()


def test_sums_give_away_no_handful_of_rows():
    z = blobs().x
    assert not vector(z[:9], np.zeros(9, int)).any()
    assert not vector(np.repeat(z[:2], 50, axis=0), np.zeros(100, int)).any()
    assert vector(z[:40], np.repeat([0, 1], [39, 1])) == pytest.approx(vector(z[:39], np.zeros(39, int)), abs=1e-4)
    few, moved = z[:40].copy(), z[:40] + 5 * (np.arange(40) >= 31)[:, None]
    assert vector(few, y := np.repeat([0, 1], [31, 9])) == pytest.approx(vector(moved, y), abs=1e-3)


def test_a_new_head_is_right_after_one_round_and_its_sums_are_sent_once(frozen, tmp_path):
    with Conversation(tmp_path, frozen, rounds=5, per_round=2, evaluate_every=1) as talk:
        result = talk.run()
    assert min(each["accuracy"] for each in result["history"]) > 0.85 and len(digests(result)) == 1
    for name in NAMES:
        first, *later = (list(update.vectors) for update in talk.sent(name, Update))
        assert first == ["sums"] and all(names == ["b"] for names in later)
    assert frozen.layout("default").k == frozen.manifest.weight_count


@pytest.mark.slow
def test_real_devices_agree_with_the_simulator(frozen, mosquitto, data_file, processes, tmp_path):
    for name in NAMES:
        processes.client(mosquitto.url, name, data_file)
    real = edgemapo.serve(frozen.path, tmp_path / "real", broker=mosquitto.url, rounds=3, min_devices=4)
    assert digests(real) == {edgemapo.simulate(frozen.path, data_file, tmp_path / "sim", rounds=3)["model_digest"]}


def test_the_plain_presets_only_train(frozen, tmp_path):
    with Conversation(tmp_path, frozen, rounds=1, preset="fedavg") as talk:
        talk.run()
    assert [list(update.vectors) for update in talk.sent("ann", Update)] == [["b"]]


@pytest.mark.parametrize(
    ("change", "event"),
    [
        (lambda sums: np.where(np.arange(len(sums)) < 4, sums, 1e6 * sums), "sums ignored"),
        (lambda sums: 1e6 * sums, "rows bounded"),
        (lambda sums: sums[1:], "refused wrong-size"),
        (lambda sums: np.nan * sums, "refused non-finite"),
    ],
)
def test_one_device_cannot_spoil_the_head(change, event, frozen, tmp_path):
    def tamper(name, _upward, message):
        if name == "di" and isinstance(message, Update):
            sums = change(np.frombuffer(message.vectors["sums"], "<f4"))
            message = replace(message, vectors={"sums": sums.astype("<f4").tobytes()})
        return [message]

    with Conversation(tmp_path, frozen, rounds=1) as talk:
        talk.tamper = tamper
        result = talk.run()
    assert result["accuracy"] > 0.8 and result["events"] == {event: 1}


@pytest.mark.slow
def test_a_fleet_with_too_few_rows_says_so_and_trains_the_head_instead(frozen, tmp_path):
    result = edgemapo.simulate(frozen.path, blobs(), tmp_path / "run", devices=60, split="iid", per_round=10, rounds=30)
    assert result["events"]["head not solved"] == 1 and result["accuracy"] > 0.8


def test_only_a_trained_body_gets_a_solved_head(bundle, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(12, 64), nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 3))
    assert not is_pretrained(module) and not bundle.manifest.head
    with torch.no_grad():
        module[1].weight += torch.randn(64, 1) @ torch.randn(1, 64) / 20  # as training does
        module[2].running_var *= 0.5
    manifest = edgemapo.export_model(module, tmp_path / "b", data=blobs(), sweep=[]).manifest
    assert manifest.head and {tensor.role for tensor in manifest.tensors} == {"trained"}
    with pytest.raises(edgemapo.UserError, match=r"ends in a trainable nn\.Linear"):
        edgemapo.export_model(nn.Sequential(*tiny_model(), nn.Tanh()), tmp_path / "b", data=blobs(), solve_head=True)


def named(table, keep):
    rows, names = np.isin(table.y, keep), np.array(["owl", "cat", "ant"])
    return edgemapo.Table(table.x[rows] * 3 + 1, names[table.y[rows]], table.is_test[rows], table.device[rows])


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("earlier"), named(blobs(), [0, 1])
    edgemapo.export_model(frozen_model(2), folder / "b", data=table, sweep=[], scale=True)
    edgemapo.simulate(folder / "b", table, folder / "run", rounds=2)
    return folder / "run"


def test_a_new_bundle_carries_on_from_a_run(earlier, tmp_path):
    module, x = frozen_model(2, seed=1), named(blobs(), [0, 1]).x
    bundle = edgemapo.export_model(module, tmp_path / "b", from_run=earlier, sweep=[])
    carried = edgemapo.Predictor(bundle, bundle.initial_weights(), 0)
    assert (carried.labels(x) == edgemapo.trained_model(earlier).labels(x)).mean() > 0.99 and not bundle.manifest.head
    assert module[2].weight.equal(frozen_model(2, seed=1)[2].weight)


def test_a_class_can_be_added_and_none_is_forgotten(earlier, tmp_path):
    table, old = named(blobs(), [0, 1, 2]), named(blobs(), [0, 1])
    bundle = edgemapo.export_model(frozen_model(3, seed=1), tmp_path / "b", data=table, from_run=earlier, sweep=[])
    assert bundle.manifest.rows.classes == ("ant", "cat", "owl")
    assert edgemapo.simulate(bundle.path, table, tmp_path / "all", rounds=1)["accuracy"] > 0.8
    result = edgemapo.simulate(bundle.path, named(blobs(), [1, 2]), tmp_path / "no-owl", rounds=1)
    assert result["events"] == {"head not solved": 1}
    assert (edgemapo.trained_model(tmp_path / "no-owl").labels(old.x) == old.y).mean() > 0.9


def test_another_model_or_other_rows_are_refused(earlier, tmp_path):
    table = named(blobs(), [0, 1])
    with pytest.raises(edgemapo.UserError, match="Give the model that"):
        edgemapo.export_model(nn.Linear(12, 2), tmp_path / "b", data=table, from_run=earlier)
    with pytest.raises(edgemapo.UserError, match=r"was trained on float32 rows \(12,\)"):
        edgemapo.export_model(nn.Linear(5, 2), tmp_path / "b", data=replace(table, x=table.x[:, :5]), from_run=earlier)


@pytest.mark.slow
def test_the_command_takes_a_run(earlier, tmp_path):
    (tmp_path / "m.py").write_text(f"{inspect.getsource(pretrained)}\nbuild = lambda: frozen_model(2)\n")
    exporting = ["export", f"{tmp_path}/m.py:build", "--out", tmp_path / "b", "--from"]
    assert "frozen trunk runs once" in run(*exporting, earlier).stdout
    assert str(tmp_path / "nothing") in refusal(*exporting, tmp_path / "nothing")
