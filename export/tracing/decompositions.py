"""Operators that engines lack, in terms of ones they have. Convolution and max-pooling are left to each engine."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

aten: Any = torch.ops.aten

_ALSO = (
    *(aten.native_layer_norm, aten.native_layer_norm_backward),
    *(aten.gelu, aten.elu, aten.leaky_relu, aten.hardtanh, aten.embedding_dense_backward),
    *(aten._native_batch_norm_legit, aten.native_batch_norm, aten.native_batch_norm_backward),
)


def _threshold_backward(grad: Tensor, result: Tensor, threshold: float) -> Tensor:
    return grad * (result > threshold).to(grad.dtype)


def _select_backward(grad: Tensor, sizes: list[int], dim: int, index: int) -> Tensor:
    dim, index = dim % len(sizes), index % sizes[dim]
    return aten.constant_pad_nd(grad.unsqueeze(dim), [0, 0] * (len(sizes) - 1 - dim) + [index, sizes[dim] - index - 1])


def _safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A row that is masked whole gives zeros."""
    return x.clamp(min=-1e30).softmax(dim) * (x.amax(dim, keepdim=True) > -1e30).to(x.dtype)


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """The axis is cut into blocks of `step`, and each window is a few neighbouring blocks, joined."""
    dim %= x.dim()
    x = x.movedim(dim, -1)
    count, blocks = (x.shape[-1] - size) // step + 1, -(-size // step)
    cut = aten.constant_pad_nd(x, [0, (count + blocks - 1) * step - x.shape[-1]]).reshape(*x.shape[:-1], -1, step)
    pieces = [cut[..., at : at + count, : size - at * step] for at in range(blocks)]
    return torch.cat(pieces, -1).movedim(-2, dim)


def _reflection_pad(x: Tensor, widths: Sequence[int]) -> Any:
    """PyTorch's own stores an index for every place, in every graph."""
    if min(widths) < 0:
        return NotImplemented
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        dim = x.dim() - 1 - axis
        left, right = x.narrow(dim, 1, before), x.narrow(dim, x.shape[dim] - 1 - after, after)
        x = torch.cat([piece for piece in (left.flip(dim), x, right.flip(dim)) if piece.numel()], dim)
    return x


def _as_one_index(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[int], list[int], list[Any]] | None:
    """For indexing by several tensors of integers: an order of x's axes, a shape that then merges the indexed ones,
    and the indices of that shape. As in NumPy, indexed axes that lie apart go first."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if len(given) < 2 or any(index.dtype == torch.bool for index in given.values()):
        return None
    at = min(given) if max(given) - min(given) < len(given) else 0
    others = [axis for axis in range(x.dim()) if axis not in given]
    merged = torch.zeros((), dtype=torch.int64)
    for axis, index in given.items():
        merged = merged * x.shape[axis] + torch.where(index < 0, index + x.shape[axis], index)
    lengths = [x.shape[axis] for axis in others]
    return [*others[:at], *given, *others[at:]], [*lengths[:at], -1, *lengths[at:]], [*[None] * at, merged]


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if (found := _as_one_index(x, indices)) is None:
        return NotImplemented
    order, shape, index = found
    return aten.index(x.permute(order).reshape(shape), index)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and values.numel() == 1:  # x[mask] = 0
        mask, value = mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim())), values.reshape(())
        return torch.where(mask, x + value if accumulate else value, x)
    if (found := _as_one_index(x, indices)) is None:
        return NotImplemented
    order, shape, index = found
    moved = x.permute(order)
    result = aten.index_put(moved.reshape(shape), index, values, accumulate).reshape(moved.shape)
    return result.permute([order.index(axis) for axis in range(x.dim())])


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **core_aten_decompositions(),
        **get_decompositions(_ALSO),
        aten.threshold_backward.default: _threshold_backward,
        aten.select_backward.default: _select_backward,
        aten._safe_softmax.default: _safe_softmax,
        aten.unfold.default: _unfold,
        aten.log10.default: lambda x: x.log() / math.log(10),
        aten.log2.default: lambda x: x.log() / math.log(2),
        **dict.fromkeys((aten.reflection_pad1d.default, aten.reflection_pad2d.default), _reflection_pad),
        aten.index.Tensor: _index,
        aten.index_put.default: _index_put,
        aten._unsafe_index.Tensor: aten.index.Tensor,  # ExecuTorch has only the checked forms
        aten._unsafe_index_put.default: aten.index_put.default,
    }
