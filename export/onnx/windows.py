"""Convolution's and max-pooling's gradients for ONNX Runtime, which has neither.

Both gather windows with the batch as the last axis, so that each copy moves a whole run of numbers, and one large
matrix product then does the work. A convolution over few places also runs forward that way, since the runtime's own
reads all the weights again for each row.
"""

import math
import operator
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx

from ..projection.splicing import Splicer, inputs_of, operator_name, outputs_of

aten: Any = torch.ops.aten

_FEW_PLACES = 64
_GATHERED = 1 << 17  # numbers at a time, so that they stay in the cache
_SMALL_WINDOW = 16


class Sliding(NamedTuple):
    """How a kernel slides over an image, from `size` to `result`."""

    size: tuple[int, ...]
    result: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


@cache
def _reads(windows: Sliding) -> np.ndarray:
    """(kernel places, result places): the place of the image that each reads. Padding is the place after the last."""
    flat, inside = np.zeros((1, 1), np.int32), np.ones((1, 1), bool)
    for size, result, kernel, stride, padding, dilation in zip(*windows, strict=True):
        own = np.add.outer(np.arange(kernel) * dilation - padding, np.arange(result) * stride)[None, :, None, :]
        shape = len(flat) * kernel, -1
        inside = (inside[:, None, :, None] & (own >= 0) & (own < size)).reshape(shape)
        flat = (flat[:, None, :, None] * size + own).reshape(shape)
    return np.where(inside, flat, math.prod(windows.size)).astype(np.int32)


@cache
def _read_by(windows: Sliding) -> np.ndarray:
    """(most readers, image places): the inverse of `_reads`, filled up with the index after its last."""
    reads, places = _reads(windows).ravel(), math.prod(windows.size)
    order = np.argsort(reads, kind="stable")[: (reads < places).sum()]
    rank = np.arange(len(order)) - np.searchsorted(reads[order], reads[order])
    table = np.full((rank.max() + 1, places), len(reads), np.int32)
    table[rank, reads[order]] = order
    return table


def _padded(x: Tensor, table: np.ndarray, fill: float = 0.0) -> Tensor:
    """x (..., places, n), with one more place if `table` reads it."""
    return torch.cat([x, torch.full((*x.shape[:-2], 1, x.shape[-1]), fill)], -2) if table.max() == x.shape[-2] else x


def _take(x: Tensor, table: np.ndarray) -> Tensor:
    return x.index_select(-2, torch.from_numpy(table.ravel()))


def _spread(columns: Tensor, windows: Sliding) -> Tensor:
    """(..., kernel places * result places, n) to (..., image places, n): each adds to the place that it read."""
    table = _read_by(windows)
    taken = _take(_padded(columns, table), table)
    if len(table) == 1:
        return taken
    return (
        taken.reshape(-1, len(table), table.shape[1] * taken.shape[-1])
        .sum(1)
        .reshape(*taken.shape[:-2], table.shape[1], -1)
    )


def _batch_last(x: Tensor) -> Tensor:
    """(n, c, ...) to (c, places, n)."""
    return x.flatten(1).T.reshape(x.shape[1], -1, len(x))


def _batch_first(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.reshape(-1, shape[0]).T.reshape(shape)


def _forward(x: Tensor, weight: Tensor, *bias: Tensor, windows: Sliding) -> Tensor:
    reads, depth = _reads(windows), weight[0].numel()
    image, step = _padded(_batch_last(x), reads), max(_GATHERED // (depth * len(x)), -(-len(weight) * 2 // len(x)))
    columns = (_take(image, reads[:, at : at + step]).reshape(depth, -1) for at in range(0, reads.shape[1], step))
    result = torch.cat([weight.flatten(1) @ each for each in columns], 1)
    return _batch_first(result + bias[0][:, None] if bias else result, (len(x), len(weight), *windows.result))


def _weight_gradient(grad: Tensor, x: Tensor, *, windows: Sliding, groups: int) -> Tensor:
    reads, outputs, inputs = _reads(windows), grad.shape[1], x.shape[1]
    image, delta = _padded(_batch_last(x), reads), _batch_last(grad).reshape(outputs, -1)
    if groups > 1:
        columns = _take(image, reads).reshape(groups, -1, delta.shape[1])
        return (columns @ delta.reshape(groups, -1, delta.shape[1]).mT).mT.reshape(outputs, -1, *windows.kernel)
    if outputs > reads.shape[1]:  # the result is the large side, so it is made once, and not transposed
        return (delta @ _take(image, reads).reshape(-1, delta.shape[1]).T).reshape(outputs, inputs, *windows.kernel)
    # The runtime repacks delta for each piece, so a piece has enough rows to repay that.
    step = max(_GATHERED // (reads.size * len(x)), -(-2 * outputs // len(reads)))
    pieces = [
        _take(image[at : at + step], reads).reshape(-1, delta.shape[1]) @ delta.T for at in range(0, inputs, step)
    ]
    return torch.cat(pieces).T.reshape(outputs, inputs, *windows.kernel)


def _input_gradient(grad: Tensor, weight: Tensor, *, windows: Sliding, groups: int) -> Tensor:
    size, result, kernel, stride, padding, dilation = windows
    if groups == 1 and math.prod(result) <= _FEW_PLACES:
        columns = weight.flatten(1).T @ _batch_last(grad).reshape(len(weight), -1)
        return _batch_first(_spread(columns.reshape(weight.shape[1], -1, len(grad)), windows), (len(grad), -1, *size))
    spans = zip(size, kernel, stride, padding, dilation, strict=True)
    unread = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in spans]
    return aten.convolution(grad, weight, None, stride, padding, dilation, True, unread, groups)


def _transposed_input_gradient(grad: Tensor, weight: Tensor, *, windows: Sliding, groups: int) -> Tensor:
    whole = aten.convolution(grad, weight, None, *windows[3:], False, [0] * len(windows.size), groups)
    return whole[(..., *map(slice, windows.result))]


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.flatten(2).sum(2).sum(0)


def _pool_gradient(grad: Tensor, x: Tensor, *, windows: Sliding) -> Tensor:
    """The first of a window's largest values takes its gradient."""
    reads, planes = _reads(windows), x.shape[0] * x.shape[1]
    step, results = max(1, _GATHERED // 16 // math.prod(windows.size)) * 16, []
    for at in range(0, planes, step):
        image = _padded(x.reshape(planes, -1)[at : at + step].T, reads, -math.inf)
        left, values = grad.reshape(planes, -1)[at : at + step].T, [_take(image, each) for each in reads]
        largest, pieces = reduce(torch.maximum, values), []
        for value in values[:-1]:
            pieces.append(left * (value == largest).to(left.dtype))
            left = left - pieces[-1]
        results.append(_spread(torch.cat([*pieces, left]), windows).T)
    return torch.cat(results).reshape(x.shape)


def _pool_gradient_by_index(grad: Tensor, x: Tensor, places: Tensor) -> Tensor:
    return torch.zeros(x.flatten(2).shape).scatter_add(2, places.flatten(2), grad.flatten(2)).reshape(x.shape)


def _windows(image: Any, result: Any, *settings: Sequence[int]) -> Sliding:
    size, result = (tuple(node.meta["val"].shape[2:]) for node in (image, result))
    return Sliding(size, result, *(tuple(each) * (len(size) // len(each)) for each in settings))


def _convolution_backward(out: Splicer, grad: fx.Node, x: fx.Node, weight: fx.Node, *settings: Any) -> list[Any]:
    _, stride, padding, dilation, transposed, _, groups, wanted = settings
    image, result = (grad, x) if transposed else (x, grad)
    named = {
        "windows": _windows(image, result, weight.meta["val"].shape[2:], stride, padding, dilation),
        "groups": groups,
    }
    by_weight = wanted[1] and out.call(_weight_gradient, result, image, **named)
    by_x = wanted[0] and out.call(_transposed_input_gradient if transposed else _input_gradient, grad, weight, **named)
    return [by_x, by_weight, wanted[2] and out.call(_bias_gradient, grad)]


def _gathers(convolution: Any) -> bool:
    """With few channels in, the runtime's own convolution is the quicker."""
    places, channels = math.prod(convolution.meta["val"].shape[2:]), convolution.args[0].meta["val"].shape[1]
    return places <= _FEW_PLACES or channels >= 8


def rewritten(traced: fx.GraphModule) -> fx.GraphModule:
    out = Splicer()
    copies: dict[fx.Node, Any] = {node: out.input(node.meta["val"]) for node in inputs_of(traced)}
    for node in traced.graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        args: Any = fx.map_arg(node.args, copies.__getitem__)
        name = operator_name(node)
        if name == "convolution_backward":
            copies[node] = _convolution_backward(out, *args)
        elif node.target is operator.getitem and isinstance(args[0], list):
            copies[node] = args[0][args[1]]
        elif name == "convolution" and not args[6] and args[8] == 1 and _gathers(node):
            windows = _windows(args[0], node, args[1].meta["val"].shape[2:], *args[3:6])
            copies[node] = out.call(_forward, *filter(None, args[:3]), windows=windows)
        elif name == "max_pool2d_with_indices_backward":
            windows = _windows(args[1], args[0], args[2], args[3] or args[2], *args[4:6])
            if math.prod(windows.kernel) <= _SMALL_WINDOW:
                copies[node] = out.call(_pool_gradient, *args[:2], windows=windows)
            else:
                copies[node] = out.call(_pool_gradient_by_index, *args[:2], args[7])
        else:
            copies[node] = out.copy(node, copies.__getitem__)
    return out.finish(*map(copies.__getitem__, outputs_of(traced)))
