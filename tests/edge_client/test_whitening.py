"""The whitened step, against PyTorch and in whole runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import edgemapo
from edgemapo.aggregator.settings import resolve
from edgemapo.core.method import codec, replay
from edgemapo.core.method.layout import Block, Layout
from edgemapo.core.protocol.messages import Training
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.trainer import Trainer
from support.task import blobs, tiny_model


def test_a_step_is_the_formula(tmp_path):
    """The convolution is small enough for all of its places to be sampled."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(4, 6, 3, padding=1, groups=2), nn.Tanh(), nn.Flatten(), nn.Linear(30, 3))
    x, y = torch.randn(8, 4, 5) + 1, torch.arange(8) % 2
    table = edgemapo.Table(x.numpy(), y.numpy())
    bundle = edgemapo.export_model(module, tmp_path / "b", data=table, batch_rows=8, k=45, sweep=[])
    layout = bundle.layout("default")
    a, loss = torch.from_numpy(layout.expand(0, 1)), functional.cross_entropy(module(x), y)
    patches = functional.pad(x, (1, 1)).reshape(16, 2, 7).unfold(2, 3, 1).transpose(1, 2).reshape(-1, 6)
    inputs, gradients, directions = [patches, None, module[:3](x), None], [], []
    for part, whole, given in zip(layout.parts, torch.autograd.grad(loss, module.parameters()), inputs, strict=True):
        own = a[part.a].view(-1, part.block.s)
        gradients.append(gradient := own @ whole.reshape(-1, part.block.s).T)
        if given is not None:
            moment = own @ given.T @ given @ own.T / len(given)
            gradient = torch.linalg.solve(
                moment + 0.1 / (2 / 3) ** 1.5 * moment.diag().mean() * torch.eye(len(own)), gradient
            )
        directions.append(part.block.scale * gradient.flatten())
    direction = torch.cat(directions)
    most = 0.45 * np.log(3) + 1.5 * max(0, loss.item() - np.log(3))
    length = min(1, (most / (torch.cat([each.flatten() for each in gradients]) @ direction)).item())

    data = Dataset(table.x, table.y, np.arange(8), np.arange(0))
    trained = Trainer(bundle, "default", bundle.initial_weights()).train(
        data, Training(1, 1, 0.5, codec.Coding()), 0, 0, "a"
    )
    assert min(layout.blocks[0].rank, layout.blocks[2].rank) > 1
    assert trained.b == pytest.approx(-0.5 * length * direction.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("bits", [4, 32])
def test_a_block_with_a_rank_replays_as_its_products_in_turn(bits):
    layout, random = Layout((Block(60, 12, "sign", grid=2.0**-20, rank=4),)), np.random.default_rng(0)
    coded = [codec.encode(np.float32(random.normal(size=20) / 9), layout, codec.Coding(bits)) for _ in range(3)]
    weights = np.float32(random.integers(-(2**20), 2**20, 60) / 2**20)
    expected = weights.reshape(5, 12).copy()
    for draw, b in enumerate(coded):
        for left, right in zip(
            codec.decode(b, layout).reshape(4, 5), layout.expand(7, draw).reshape(4, 12), strict=True
        ):
            expected += np.outer(left, right)
    replay.replay(weights, layout, 7, [replay.Entry(draw, b) for draw, b in enumerate(coded)])
    assert weights.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("chosen", "layout"),
    [
        ({}, "default"),
        ({"preset": "fedeba"}, "segments"),
        ({"pace": 0.1}, "segments"),
        ({"rate": 0.01}, "segments"),
        ({"rate": 0.5, "layout": "default"}, "default"),
    ],
)
def test_sizes_of_plain_steps_choose_the_plain_layout(chosen, layout, bundle):
    settings = resolve(bundle, chosen)
    assert settings.layout == layout and bundle.layout(layout).whitened == (layout == "default")
    assert resolve(bundle, {"pace": 0.2}, vars(settings)).layout == layout


@pytest.mark.parametrize("options", [{"k": 16}, {"loss": lambda *given: 1000 * functional.cross_entropy(*given)}])
def test_a_tiny_k_and_the_users_own_loss_need_no_tuning(options, tmp_path):
    bundle = edgemapo.export_model(tiny_model(), tmp_path / "b", data=blobs(), sweep=[], **options)
    assert edgemapo.simulate(bundle.path, blobs(), tmp_path / "run", rounds=40)["accuracy"] > 0.75


def test_a_trained_model_is_not_harmed(bundle, tmp_path):
    """Each of the 150 held-out rows is worth 0.007, and a few lie on the boundary."""
    edgemapo.simulate(bundle.path, blobs(), tmp_path / "first", rounds=40)
    module = tiny_model()
    nn.utils.vector_to_parameters(
        torch.from_numpy(edgemapo.trained_model(tmp_path / "first").weights), module.parameters()
    )
    warm = edgemapo.export_model(module, tmp_path / "b", data=blobs(), batch_rows=16, sweep=[])
    result = edgemapo.simulate(warm.path, blobs(), tmp_path / "second", rounds=20, evaluate_every=1)
    assert min(each["accuracy"] for each in result["history"]) >= edgemapo.report(tmp_path / "first")["accuracy"] - 0.02
    assert "rolled back" not in result["events"]


def test_it_needs_fewer_rounds_than_segments(bundle, tmp_path):
    losses = {
        layout: edgemapo.simulate(bundle.path, blobs(), tmp_path / layout, rounds=rounds, layout=layout)["loss"]
        for layout, rounds in (("default", 5), ("segments", 8))
    }
    assert losses["default"] < losses["segments"]


@pytest.mark.parametrize(("scale", "steps"), [(0.01, 5), (100, 5), (1, 1), (1, 30)])
def test_it_learns_at_any_scale_of_the_inputs_and_number_of_steps(scale, steps, tmp_path):
    table = replace(blobs(), x=blobs().x * np.float32(scale))
    bundle = edgemapo.export_model(tiny_model(), tmp_path / "b", data=table, sweep=[])
    assert edgemapo.simulate(bundle.path, table, tmp_path / "run", rounds=20, steps=steps)["accuracy"] > 0.75
