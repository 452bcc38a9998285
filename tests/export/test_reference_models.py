import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgemapo.core.bundle import Bundle
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export
from edgemapo.models import TASKS
from edgemapo.simulation.smartwatch import BUNDLE

PARAMETERS = {
    "cnn-11k": 11_274,
    "mlp-200k": 199_210,
    "cnn-1.7m": 1_663_370,
    "mlp-27m": 26_806_282,
    "motion": 53_671,
}


def sample(task, rows=27):
    random = np.random.default_rng(1)
    x, y = (
        random.normal(size=(rows, *task.rows.shape)).astype(np.float32),
        random.integers(len(task.rows.classes), size=rows),
    )
    x[:, ..., :9] = 0  # a flat background makes ties for max-pooling
    return Dataset(x, y, np.arange(rows), np.arange(rows))


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_gradient_of_b_is_autograds(name, tmp_path):
    bundle, task = export(name, tmp_path / "b", sweep=[]), TASKS[name]
    assert bundle.manifest.parameters == PARAMETERS[name]
    module, data, weights = task.build(), sample(task), bundle.initial_weights()
    for key in ("default", "segments", "paper", "fedavg"):
        layout = bundle.layout(key)
        a = torch.from_numpy(layout.expand(0, 1))
        b = (1e-3 * torch.randn(layout.k, generator=torch.Generator().manual_seed(0))).requires_grad_()
        factors = [(b[p.b].view(p.block.products, -1), a[p.a].view(p.block.products, -1), p) for p in layout.parts]
        change = torch.cat([(left.T @ right).flatten()[: p.block.size] for left, right, p in factors])
        vector_to_parameters(torch.from_numpy(weights) + change.detach(), module.parameters())
        loss = torch.nn.functional.cross_entropy(module(torch.from_numpy(data.x)), torch.from_numpy(data.y))
        change.backward(parameters_to_vector(torch.autograd.grad(loss, list(module.parameters()))))
        ours, gradient, _ = Trainer(bundle, key, weights).gradient(data, data.train, a.numpy(), b.detach().numpy())
        assert ours == pytest.approx(loss.item(), rel=1e-5)
        # A ReLU whose input rounds to the other side of zero moves a little of the gradient.
        assert np.linalg.norm(gradient - b.grad.numpy()) < 2e-3 * b.grad.norm(), key
    assert weights.tobytes() == bundle.initial_weights().tobytes()


def test_the_shipped_bundle_is_what_export_writes(tmp_path):
    shipped, fresh, data = Bundle(BUNDLE), export("motion", tmp_path / "b"), sample(TASKS["motion"])
    for name in ("rows", "batch_rows", "tensors", "layouts"):
        assert getattr(shipped.manifest, name) == getattr(fresh.manifest, name)
    assert shipped.manifest.rates == pytest.approx(fresh.manifest.rates, rel=0.01)
    assert shipped.initial_weights() == pytest.approx(fresh.initial_weights(), abs=2e-6)
    for key, layout in fresh.manifest.layouts.items():
        old, new = (Trainer(bundle, key, fresh.initial_weights()) for bundle in (shipped, fresh))
        arguments = data, data.train, layout.expand(0, 1), np.full(layout.k, 1e-3, np.float32)
        assert old.gradient(*arguments)[1] == pytest.approx(new.gradient(*arguments)[1], abs=1e-4)
        assert old.score(data).loss == pytest.approx(new.score(data).loss)


@pytest.mark.parametrize("name", ["cnn-11k", "mlp-200k", "motion"])
def test_the_profiles_baseline_is_sgd_in_place(name, tmp_path):
    bundle, module, data = export(name, tmp_path / "b", sweep=[]), TASKS[name].build(), sample(TASKS[name])
    weights = bundle.initial_weights()
    vector_to_parameters(torch.tensor(weights), module.parameters())
    torch.nn.functional.cross_entropy(module(torch.from_numpy(data.x)), torch.from_numpy(data.y)).backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()
    trainer, tensors = Trainer(bundle, "default", weights), bundle.manifest.views(weights)
    trainer.load("sgd").run_into(
        [*tensors, *trainer.batch(data, data.train), *trainer.extras(), np.array(-0.5, np.float32)], tensors
    )
    assert np.abs(weights - parameters_to_vector(module.parameters()).detach().numpy()).max() < 1e-4
