"""Operators that engines lack, in terms of ones they have. Convolution and max-pooling are left to each engine."""

from collections.abc import Callable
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


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **core_aten_decompositions(),
        **get_decompositions(_ALSO),
        aten.threshold_backward.default: _threshold_backward,
        aten.select_backward.default: _select_backward,
        aten._safe_softmax.default: _safe_softmax,
    }
