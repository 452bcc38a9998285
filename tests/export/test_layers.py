"""Unmodified modules, through `export`, against eager PyTorch."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export
from edgemapo.export.tracing.layers import Noise
from edgemapo.simulation.simulator import simulate
from support.hooks import each_round
from support.task import blobs

zoo = runpy.run_path(str(Path(__file__).with_name("zoo.py")))
stock = runpy.run_path(str(Path(__file__).with_name("stock_models.py")))
SPECIMENS = {**dict.fromkeys(zoo["ZOO"], zoo["specimen"]), **dict.fromkeys(stock["STOCK"], stock["specimen"])}
SLOW = {"lstm", *stock["STOCK"]}


def scores(module, x):
    output = module(x)
    output = getattr(output, "logits", output)
    return output if output.dim() == 4 else output.movedim(-1, 1)  # a mask's classes are first already


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in SPECIMENS])
def test_a_short_batch_has_autograds_gradient_and_statistics(name, tmp_path):
    module, x, y = SPECIMENS[name](name)
    bundle = export(
        module,
        tmp_path / "b",
        data=Table(x.numpy(), y.numpy()),
        batch_rows=8,
        sweep=[],
        k=1000 if name == "lstm" else None,
    )
    manifest, weights = bundle.manifest, bundle.initial_weights()
    count = 8 if manifest.noise_size else 5  # dropout's noise is laid out for a whole batch
    data, state = Dataset(x.numpy(), y.numpy(), np.arange(count), np.arange(11)), module.state_dict(keep_vars=True)
    for tensor, view in zip(manifest.tensors, manifest.views(weights), strict=True):
        state[tensor.name].data.copy_(torch.from_numpy(view))
    trainer, layout = Trainer(bundle, "fedavg", weights), bundle.layout("fedavg")
    assert trainer.score(data).loss == pytest.approx(
        F.cross_entropy(scores(module.eval(), x[:11]), y[:11]).item(), rel=1e-4
    )
    before = {name: value.clone() for name, value in state.items()}
    for layer in module.train().modules():
        if (own := list(layer.parameters())) and not any(each.requires_grad for each in own):
            layer.eval()  # a frozen layer has no dropout
    with Noise(torch.from_numpy(trainer.noise())), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        F.cross_entropy(scores(module, x[:count]), y[:count]).backward()
    moved = [tensor for tensor in manifest.tensors if tensor.role != "frozen"]
    gradients = [state[t.name].grad if t.role == "trained" else before[t.name] - state[t.name] for t in moved]
    gradients = [torch.zeros(t.shape) if each is None else each for t, each in zip(moved, gradients, strict=True)]
    gradient = trainer.gradient(data, data.train, layout.expand(0, 1), np.zeros(layout.k, np.float32))[1]
    assert (
        np.abs(gradient - torch.cat([each.flatten() for each in gradients]).numpy()).max()
        < 1e-4 * np.abs(gradient).max()
    )


def test_frozen_weights_stay_and_statistics_follow_the_data(tmp_path):
    torch.manual_seed(0)
    module, table, seen = nn.Sequential(nn.BatchNorm1d(12), nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, 3)), blobs(), []
    module[1].requires_grad_(False)
    table = Table(table.x + 50, table.y, table.is_test, table.device)
    bundle = export(module, tmp_path / "b", data=table, sweep=[], batch_rows=64)  # more than one device has
    result = simulate(
        bundle.path,
        table,
        tmp_path / "run",
        rounds=40,
        on_tick=each_round(lambda run: seen.append(run.history.weights)),
    )
    final = dict(zip((tensor.name for tensor in bundle.manifest.tensors), bundle.manifest.views(seen[-1]), strict=True))
    assert "1.weight" not in final
    assert (bundle.frozen_values(bundle.manifest.frozen[0]) == module[1].weight.numpy()).all()
    assert final["0.running_mean"] == pytest.approx(table.x.mean(0), abs=0.4)
    assert result["accuracy"] > 0.8


@pytest.mark.parametrize(
    "loss",
    [None, lambda output, y: (output[:, 0] - y.flatten()).abs(), lambda o, y: F.huber_loss(o.flatten(), y.flatten())],
)
def test_regression_and_own_losses_learn(loss, tmp_path):
    torch.manual_seed(0)
    x, losses = blobs().x, []
    table = Table(x, x[:, 0] - 0.5 * x[:, 3])
    module = nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 1))
    bundle = export(module, tmp_path / "b", data=table, loss=loss, sweep=[])

    def watch(run):
        losses.append(run.store.rounds.latest().loss)

    result = simulate(bundle.path, table, tmp_path / "run", devices=3, rounds=60, on_tick=each_round(watch))
    assert losses[-1] < losses[0] / 5 and result["accuracy"] is None
