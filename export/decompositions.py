"""Backward operators, which no inference engine has, written in forward ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions

aten: Any = torch.ops.aten


def _convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    if transposed:
        return NotImplemented
    kernel, zeros = weight.shape[2:], [0] * (x.dim() - 2)
    grad_x = grad_weight = grad_bias = None
    if wanted[1]:
        # A convolution in which the batch and the channels swap places.
        swapped = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        whole = aten.convolution(swapped, grad.transpose(0, 1), None, dilation, padding, stride, False, zeros, groups)
        grad_weight = whole[(..., *map(slice, kernel))].transpose(0, 1)
    if wanted[2]:
        grad_bias = grad.sum([0, *range(2, grad.dim())])
    if wanted[0]:
        spans = zip(x.shape[2:], kernel, stride, padding, dilation, strict=True)
        unread = [(n + 2 * p - d * (size - 1) - 1) % s for n, size, s, p, d in spans]
        grad_x = aten.convolution(grad, weight, None, stride, padding, dilation, True, unread, groups)
    return grad_x, grad_weight, grad_bias


def _max_pool_backward(grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    spread = torch.zeros(x.flatten(2).shape).scatter_add(2, settings[-1].flatten(2), grad.flatten(2))
    return spread.reshape(x.shape)


def _threshold_backward(grad: Tensor, result: Tensor, threshold: float) -> Tensor:
    return grad * (result > threshold).to(grad.dtype)


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **core_aten_decompositions(),
        aten.convolution_backward.default: _convolution_backward,
        aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
        aten.threshold_backward.default: _threshold_backward,
    }
