"""Forward, loss, backward and the projection onto B, traced into one graph of plain operators."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, fx, nn
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx

from ..core.bundle import Manifest
from ..core.layout import Layout, Part
from .decompositions import decompositions


def _places(manifest: Manifest, layout: Layout) -> Iterator[tuple[Part, int] | None]:
    """For each tensor, the block that moves it and where in that block it starts."""
    start = 0
    for tensor in manifest.tensors:
        part = next((part for part in layout.parts if part.weights.start <= start < part.weights.stop), None)
        yield part and (part, start - part.weights.start)
        start += tensor.size


def _moved(weights: Tensor, part: Part, offset: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """`weights` plus its stretch of B x A, and the segments of B that it takes, to differentiate by."""
    s, size = part.block.s, weights.numel()
    first, skip = divmod(offset, s)
    segments = b[part.b.start + first : part.b.start - (-(offset + size) // s)].requires_grad_()
    if part.block.a == "one" and s == 1:
        return weights + segments.reshape(weights.shape), segments
    product = segments[:, None] @ a[None, part.a]
    return weights + product.flatten()[skip : skip + size].reshape(weights.shape), segments


def row_losses(output: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy (n,) of scores (n, classes). One-hot rows spare the backward pass a scatter."""
    one_hot = (y[..., None] == torch.arange(output.shape[-1])).to(output.dtype)
    return -(output.log_softmax(-1) * one_hot).sum(-1)


def _mean_loss(module: nn.Module, named: dict[str, Tensor], x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return (row_losses(functional_call(module, named, (x,)), y) * mask).sum() / mask.sum()


def _batch(manifest: Manifest) -> tuple[Tensor, Tensor]:
    rows = manifest.batch_rows
    return torch.zeros(rows, *manifest.rows.shape), torch.zeros(rows, dtype=torch.int64)


def _trace(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> fx.GraphModule:
    traced = make_fx(lambda values: function(*values), decompositions())(list(inputs))
    traced.graph.eliminate_dead_code()
    return traced


def training_graph(module: nn.Module, manifest: Manifest, layout: Layout, tensors: Sequence[Tensor]) -> fx.GraphModule:
    """(each tensor, A, B, x, y, mask) -> (the mean loss of the unmasked rows, its gradient by B)."""

    def step(*inputs: Tensor) -> Sequence[Tensor]:
        *committed, a, b, x, y, mask = inputs
        named, leaves, overlaps = {}, [], []
        for tensor, weights, place in zip(manifest.tensors, committed, _places(manifest, layout), strict=True):
            named[tensor.name] = weights
            if place:
                named[tensor.name], segments = _moved(weights, *place, a, b)
                leaves.append(segments)
                overlaps.append(place[1] % place[0].block.s > 0)
        loss = _mean_loss(module, named, x, y, mask)
        return loss, _joined(torch.autograd.grad(loss, leaves, materialize_grads=True), overlaps)

    module.train()
    vectors = torch.zeros(layout.a_size), torch.zeros(layout.k)
    return _trace(step, *tensors, *vectors, *_batch(manifest), torch.ones(manifest.batch_rows))


def _joined(gradients: Sequence[Tensor], overlaps: Sequence[bool]) -> Tensor:
    """End to end, except that a segment which two tensors share takes the sum of theirs."""
    pieces: list[Tensor] = []
    for gradient, overlap in zip(gradients, overlaps, strict=True):
        if overlap:
            before = pieces.pop()
            pieces += [piece for piece in (before[:-1], before[-1:] + gradient[:1], gradient[1:]) if len(piece)]
        else:
            pieces.append(gradient)
    return torch.cat(pieces)


def plain_sgd_graph(module: nn.Module, manifest: Manifest, tensors: Sequence[Tensor]) -> fx.GraphModule:
    """(each tensor, rate, x, y, mask) -> each moved tensor after one step. The profile's baseline, with no MAPO."""

    def step(*inputs: Tensor) -> Sequence[Tensor]:
        *weights, rate, x, y, mask = inputs
        pairs = zip(manifest.tensors, weights, strict=True)
        named = {tensor.name: value.detach().requires_grad_(tensor.role == "trained") for tensor, value in pairs}
        moved = [value for value in named.values() if value.requires_grad]
        changes = torch.autograd.grad(-rate * _mean_loss(module, named, x, y, mask), moved, materialize_grads=True)
        return [value + change for value, change in zip(moved, changes, strict=True)]

    module.train()
    return _trace(step, *tensors, torch.zeros(1), *_batch(manifest), torch.ones(manifest.batch_rows))


def inference_graph(module: nn.Module, manifest: Manifest, tensors: Sequence[Tensor]) -> fx.GraphModule:
    """(each tensor, x, y) -> (each row's loss, the model's output)."""

    def infer(*inputs: Tensor) -> Sequence[Tensor]:
        *weights, x, y = inputs
        named = {tensor.name: value for tensor, value in zip(manifest.tensors, weights, strict=True)}
        output = functional_call(module, named, (x,))
        return row_losses(output, y), output

    module.eval()
    return _trace(infer, *tensors, *_batch(manifest))
