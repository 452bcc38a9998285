"""Runs each graph on its engine beside the untouched module and autograd."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.method.layout import Layout
from ..core.rows import Rows
from ..edge_client.data.table import Dataset
from ..edge_client.engine.loading import Graph
from .tracing.losses import classes_last, row_losses
from .tracing.pure_module import Loss, PureModel

# A ReLU whose input rounds to the other side of zero moves a little of a gradient. A wrong operator moves most of it.
_TOLERANCE = 0.05


class MismatchError(NotImplementedError):
    pass


def example_batch(rows: Rows, count: int, sample: Dataset | None) -> tuple[Tensor, Tensor]:
    """Rows from all over the sample, or else random ones."""
    random = np.random.default_rng(0)
    x, y = np.empty((count, *rows.shape), rows.dtype), np.empty((count, *rows.target_shape), rows.target_dtype)
    if sample:
        sample.fill(random.choice(np.concatenate([sample.train, sample.test]), count), x, y)
    else:
        x[...] = random.random(x.shape) * (1 if rows.dtype == "float32" else rows.tokens or len(rows.classes))
        y[...] = random.random(y.shape) * (len(rows.classes) or 1)
    return torch.from_numpy(x), torch.from_numpy(y)


def _compare(what: str, ours: Any, expected: Tensor, floor: float = 1e-6) -> None:
    error = float(np.linalg.norm((np.reshape(ours, expected.shape) - expected.detach().numpy()).ravel()))
    if not error <= _TOLERANCE * float(expected.detach().norm()) + floor:
        raise MismatchError(f"arithmetic whose {what} differs from PyTorch's")


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().numpy() for tensor in tensors]


class Differentiated(NamedTuple):
    """The mean loss, and a gradient for each tensor that moves, as `joint_graph` defines them."""

    loss: Tensor
    gradients: list[Tensor]


class Checker:
    def __init__(self, model: PureModel, y: Tensor, rows: Rows, loss: Loss | None) -> None:
        self._model, self._y, self._rows, self._loss = model, y, rows, loss
        self._noise = torch.rand(max(1, model.noise_size), generator=torch.Generator().manual_seed(0))

    def prediction(self, graph: Graph) -> None:
        model = self._model
        _compare(
            "output",
            graph(_arrays(*model.values, model.x[:1]))[0],
            model.forward(model.values, model.x[:1])[0],
        )

    def inference(self, graph: Graph) -> None:
        model = self._model
        losses, output, *_ = graph(_arrays(*model.values, model.x, self._y))
        expected = model.forward(model.values, model.x)[0]
        _compare("output", output, classes_last(expected, self._rows))
        _compare("loss", losses, row_losses(expected, self._y, self._rows, self._loss).expand(len(self._y)))

    def differentiate(self, values: Sequence[Tensor]) -> Differentiated:
        roles = [tensor.role for tensor in self._model.tensors]
        values = self._model.as_when_trained(values)
        output, statistics = self._model.forward(values, self._model.x, self._noise)
        loss, trained = row_losses(output, self._y, self._rows, self._loss).mean(), values[: roles.count("trained")]
        of_statistics = [old - new for old, new in zip(values[len(trained) :], statistics, strict=False)]
        return Differentiated(loss, [*torch.autograd.grad(loss, trained, materialize_grads=True), *of_statistics])

    def _batch(self) -> list[Any]:
        return _arrays(
            self._model.x, self._y, torch.ones(len(self._y)), self._noise, torch.zeros(len(self._rows.classes) or 1)
        )

    def training(self, graphs: Sequence[Graph], layout: Layout) -> None:
        """At a B other than zero, so that every use of B x A is put to the test."""
        a, values = torch.from_numpy(layout.expand(0, 1)), self._model.values
        weights = torch.cat([value.flatten() for value in values])
        b = torch.rand(layout.k, generator=torch.Generator().manual_seed(0))
        for part in layout.parts:
            own = weights[part.weights]
            b[part.b] *= 0.05 * float(own[:: 1 + len(own) // 4096].abs().median() + 1e-3)
            products = part.block.products
            b[part.b] /= products
            own += (b[part.b].view(products, -1).T @ a[part.a].view(products, -1)).flatten()[: len(own)]
        pieces = weights.split([value.numel() for value in values])
        loss, gradients = self.differentiate(
            [piece.view(value.shape) for piece, value in zip(pieces, values, strict=True)]
        )
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        padded = ((torch.nn.functional.pad(flat[p.weights], (0, -p.block.size % p.block.s)), p) for p in layout.parts)
        expected = [
            (a[part.a].view(-1, part.block.s) @ gradient.view(-1, part.block.s).T).flatten()
            for gradient, part in padded
        ]
        floor = 1e-4 * float(torch.cat(expected).norm())
        for graph in graphs:
            ours, gradient, *_ = graph([*_arrays(*values, a, b), *self._batch()])
            _compare("loss", ours, loss)
            for part, block in zip(layout.parts, expected, strict=True):
                _compare("gradient", gradient[part.b], block, floor)

    def plain_sgd(self, graph: Graph) -> None:
        values, gradients = self._model.values, self.differentiate(self._model.values).gradients
        floor = 1e-4 * sum(float(gradient.norm()) for gradient in gradients) + 1e-4
        results = graph([*_arrays(*values), *self._batch(), np.array(-1, np.float32)])
        for value, result, gradient in zip(values, results, gradients, strict=False):
            _compare("step", value.numpy() - result, gradient, floor)
