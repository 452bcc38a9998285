"""The presets against the methods written plainly in PyTorch. Only batches and A are taken from edgemapo."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgemapo.edge_client.trainer import batches
from edgemapo.simulation.simulator import simulate
from support.hooks import each_round
from support.task import blobs, tiny_model

ROUNDS, STEPS, TABLE = 5, 4, blobs()
ROWS = {name: rows[~TABLE.is_test[rows]] for name, rows in TABLE.owners().items()}
X, Y = torch.from_numpy(TABLE.x), torch.from_numpy(TABLE.y)


def trained(bundle, out, **settings):
    seen = []
    fixed = {"rounds": ROUNDS, "steps": STEPS, "schedule": "constant"}
    simulate(
        bundle.path,
        TABLE,
        out,
        on_tick=each_round(lambda run: seen.append(run.history.weights.copy())),
        **fixed,
        **settings,
    )
    assert np.abs(seen[-1] - bundle.initial_weights()).max() > 0.05
    return seen[-1]


def test_fedavg(bundle, tmp_path):
    model, weights = tiny_model(), torch.from_numpy(bundle.initial_weights())
    for round in range(ROUNDS):
        total = 0
        for name, rows in ROWS.items():
            vector_to_parameters(weights.clone(), model.parameters())
            optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
            for batch in batches(rows, 16, STEPS, 0, round, name):
                optimiser.zero_grad()
                cross_entropy(model(X[batch]), Y[batch]).backward()
                optimiser.step()
            total += len(rows) * parameters_to_vector(model.parameters()).detach()
        weights = total / sum(map(len, ROWS.values()))
    assert trained(bundle, tmp_path, preset="fedavg", rate=0.1) == pytest.approx(weights.numpy(), abs=1e-6)


def test_paper(bundle, tmp_path):
    model, weights, layout = tiny_model(), torch.from_numpy(bundle.initial_weights()), bundle.layout("paper")
    d, k = len(weights), layout.k
    for round in range(ROUNDS):
        a, uploads = torch.from_numpy(layout.expand(0, round + 1)), []
        assert len(a) == -(-d // k) and len(a.abs().unique()) > 1
        for name, rows in ROWS.items():
            b = torch.zeros(k)
            for batch in batches(rows, 16, STEPS, 0, round, name):
                vector_to_parameters(weights + torch.outer(b, a).flatten()[:d], model.parameters())
                gradient = torch.autograd.grad(cross_entropy(model(X[batch]), Y[batch]), list(model.parameters()))
                b -= 0.05 * pad(parameters_to_vector(gradient), (0, k * len(a) - d)).reshape(k, -1) @ a
            uploads.append(b)
        weights = weights + torch.outer(torch.stack(uploads).mean(0), a).flatten()[:d]
    assert trained(bundle, tmp_path, preset="paper", rate=0.05) == pytest.approx(weights.numpy(), abs=1e-6)
