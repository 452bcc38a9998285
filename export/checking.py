"""Runs each graph on its engine beside the untouched module and autograd.

Two correct programs differ by rounding, and some models magnify it: a ReLU's input falls on the other side of zero, or
it grows through a deep stack of BatchNorm. So a result that is out of tolerance gets two more chances:

- It may also differ by a few times what PyTorch's own result does when the weights are nudged in their last digits.
- It is tried again at other weights. A ReLU on the edge is then no longer there, but a wrong operator is still wrong.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.method.layout import Layout
from ..core.rows import Rows
from ..edge_client.data.table import Dataset
from ..edge_client.engine.loading import Graph
from .onnx.memory import release_arena
from .tracing.losses import classes_last, row_losses
from .tracing.memory import trim_heap
from .tracing.pure_module import Loss, PureModel

_OUTPUT_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 1e-3  # of the length of a result, or of one tensor's gradient
_NEGLIGIBLE = 1e-6  # of the whole gradient. Some tensors' gradients are zero but for rounding
_NUDGE = 5e-7  # of each number: a few times what rounding does to it
_NUDGES_ALLOWED = 3
_ATTEMPTS = 3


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


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().numpy() for tensor in tensors]


def _length(tensor: Tensor) -> float:
    return float(tensor.detach().norm())


def _distance(found: Any, expected: Tensor) -> float:
    return float(np.linalg.norm((np.reshape(found, expected.shape) - expected.detach().numpy()).ravel()))


def _nudged(tensor: Tensor, random: torch.Generator, share: float = _NUDGE) -> Tensor:
    """Whole numbers stay as they are, since they may be tokens or masks."""
    if not tensor.is_floating_point():
        return tensor
    factor = torch.empty(tensor.shape).uniform_(1 - 2 * share, 1 + 2 * share, generator=random)
    return factor.masked_fill_(tensor == tensor.round(), 1).mul_(tensor)


def _run(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """The engine and PyTorch take turns with the memory. Results are copied, since each would pin a part of it."""
    trim_heap()
    results = [np.array(result) for result in graph(inputs)]
    release_arena()
    trim_heap()
    return results


class _Result(NamedTuple):
    """What PyTorch gives for one thing that a graph computes, and how far from it the graph may always be."""

    name: str
    expected: Tensor
    allowed: float


def _output(name: str, expected: Tensor) -> _Result:
    return _Result(name, expected, _OUTPUT_TOLERANCE * _length(expected) + 1e-6 * expected.numel() ** 0.5)


def _gradients(gradients: Sequence[Tensor]) -> list[_Result]:
    lengths = [_length(gradient) for gradient in gradients]
    floor = _NEGLIGIBLE * math.hypot(*lengths)
    pairs = zip(gradients, lengths, strict=True)
    return [_Result("gradient", gradient, _GRADIENT_TOLERANCE * length + floor) for gradient, length in pairs]


class _Trial(NamedTuple):
    """The weights at which a graph was run, and what it gave."""

    values: Sequence[Tensor]
    found: Sequence[Any]


class Differentiated(NamedTuple):
    """The mean loss, and a gradient for each tensor that moves, as `joint_graph` defines them."""

    loss: Tensor
    gradients: list[Tensor]


class Checker:
    def __init__(self, model: PureModel, y: Tensor, rows: Rows, loss: Loss | None) -> None:
        self._model, self._y, self._rows, self._loss = model, y, rows, loss
        self._random = torch.Generator().manual_seed(0)
        self._noise = torch.rand(max(1, model.noise_size), generator=self._random)

    def _check(
        self, run: Callable[[int], _Trial], reference: Callable[[Sequence[Tensor], Tensor], list[_Result]]
    ) -> None:
        """`run(attempt)` runs the graph, and `reference(values, x)` PyTorch. Each result must agree in one attempt."""
        wrong: dict[int, str] | None = None
        for attempt in range(_ATTEMPTS):
            values, found = run(attempt)
            results = reference(values, self._model.x)
            errors = [_distance(ours, result.expected) for ours, result in zip(found, results, strict=False)]
            suspects = [at for at in wrong or range(len(results)) if not errors[at] <= results[at].allowed]
            if not suspects:
                return
            nudged = reference([_nudged(each, self._random) for each in values], _nudged(self._model.x, self._random))
            wrong = {}
            for at in suspects:
                name, expected, allowed = results[at]
                if not errors[at] <= allowed + _NUDGES_ALLOWED * _length(nudged[at].expected - expected):
                    wrong[at] = name
            if not wrong:
                return
        raise MismatchError(f"arithmetic whose {next(iter((wrong or {}).values()))} differs from PyTorch's")

    def _values(self, attempt: int) -> Sequence[Tensor]:
        """The model's own weights at first, and then others near them."""
        values = self._model.values
        return [_nudged(value, self._random, 1e-3) for value in values] if attempt else values

    def prediction(self, graph: Graph) -> None:
        def run(attempt: int) -> _Trial:
            return _Trial(values := self._values(attempt), _run(graph, _arrays(*values, self._model.x[:1])))

        self._check(run, lambda values, x: [_output("output", self._model.forward(values, x[:1])[0])])

    def inference(self, graph: Graph) -> None:
        def run(attempt: int) -> _Trial:
            return _Trial(values := self._values(attempt), _run(graph, _arrays(*values, self._model.x, self._y)))

        def reference(values: Sequence[Tensor], x: Tensor) -> list[_Result]:
            output = self._model.forward(values, x)[0]
            losses = row_losses(output, self._y, self._rows, self._loss).expand(len(self._y))
            return [_output("loss", losses), _output("output", classes_last(output, self._rows))]

        self._check(run, reference)

    def differentiate(self, values: Sequence[Tensor], x: Tensor | None = None) -> Differentiated:
        roles = [tensor.role for tensor in self._model.tensors]
        values = self._model.as_when_trained(values)
        output, statistics = self._model.forward(values, self._model.x if x is None else x, self._noise)
        loss, trained = row_losses(output, self._y, self._rows, self._loss).mean(), values[: roles.count("trained")]
        of_statistics = [old - new for old, new in zip(values[len(trained) :], statistics, strict=False)]
        gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
        trim_heap()
        return Differentiated(loss.detach(), [*gradients, *of_statistics])

    def _batch(self) -> list[Any]:
        return _arrays(
            self._model.x, self._y, torch.ones(len(self._y)), self._noise, torch.zeros(len(self._rows.classes) or 1)
        )

    def _moved(self, layout: Layout, a: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A small random B, and the tensors with B x A added."""
        values = self._model.values
        weights = torch.cat([value.flatten() for value in values])
        b = torch.rand(layout.k, generator=self._random)
        for part in layout.parts:
            own = weights[part.weights]
            b[part.b] *= 0.05 * float(own[:: 1 + len(own) // 4096].abs().median() + 1e-3)
            products = part.block.products
            b[part.b] /= products
            own += (b[part.b].view(products, -1).T @ a[part.a].view(products, -1)).flatten()[: len(own)]
        pieces = weights.split([value.numel() for value in values])
        return b, [piece.view(value.shape) for piece, value in zip(pieces, values, strict=True)]

    def training(self, graphs: Sequence[Graph], layout: Layout) -> None:
        """At a B other than zero, so that every use of B x A is put to the test."""
        a = torch.from_numpy(layout.expand(0, 1))

        def run(graph: Graph, _attempt: int) -> _Trial:
            b, values = self._moved(layout, a)
            loss, gradient, *_ = _run(graph, [*_arrays(*self._model.values, a, b), *self._batch()])
            return _Trial(values, [loss, *(gradient[part.b] for part in layout.parts)])

        def reference(values: Sequence[Tensor], x: Tensor) -> list[_Result]:
            loss, gradients = self.differentiate(values, x)
            flat, projected = torch.cat([gradient.flatten() for gradient in gradients]), []
            for part in layout.parts:
                padded = torch.nn.functional.pad(flat[part.weights], (0, -part.block.size % part.block.s))
                projected.append((a[part.a].view(-1, part.block.s) @ padded.view(-1, part.block.s).T).flatten())
            return [_output("loss", loss), *_gradients(projected)]

        for graph in graphs:
            self._check(partial(run, graph), reference)

    def plain_sgd(self, graph: Graph) -> None:
        def run(attempt: int) -> _Trial:
            arrays = _arrays(*(values := self._values(attempt)))
            stepped = _run(graph, [*arrays, *self._batch(), np.array(-1, np.float32)])
            return _Trial(values, [old - new for old, new in zip(arrays, stepped, strict=False)])

        def reference(values: Sequence[Tensor], x: Tensor) -> list[_Result]:
            """A step that is added to a tensor loses the digits that lie below the tensor's last."""
            pairs = zip(_gradients(self.differentiate(values, x).gradients), values, strict=False)
            return [_Result("step", each.expected, each.allowed + 2e-7 * _length(value)) for each, value in pairs]

        self._check(run, reference)
