"""ATen's operators on float tensors, in XNNPACK's.

Each takes the shape of its result and then the operator's arguments. One that returns None leaves the operator to
ExecuTorch's own kernel, which is general but slower.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import values as v
from .values import Operand
from .windows import Convolution, MaxPool

Shape = tuple[int, ...]
_UNARY = {"abs": "XNNAbs", "neg": "XNNNegate", "exp": "XNNExp", "sigmoid": "XNNSigmoid", "tanh": "XNNTanh"}
_BINARY = {"mul": "XNNMultiply", "maximum": "XNNMaximum", "minimum": "XNNMinimum"}


def _scaled(x: Operand | float, factor: float) -> Operand | float:
    return x if factor == 1 else v.multiply(x, factor)


def _addmm(_: Shape, bias: Operand, a: Operand, b: Operand, beta: float = 1, alpha: float = 1) -> Operand:
    return v.pointwise("XNNAdd", _scaled(v.matmul(a, b), alpha), _scaled(bias, beta))


def expand(shape: Shape, x: Operand, *_: Any, **__: Any) -> Operand:
    x = v.view(x, *[1] * (len(shape) - len(x.shape)), *x.shape)
    for axis, length in enumerate(shape):
        if x.shape[axis] != length:
            x = v.multiply(x, v.constant(torch.ones(v.resized([1] * len(shape), axis, length))))
    return x


def _sum(
    shape: Shape, x: Operand, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None
) -> Operand:
    return v.view(v.total(x, dim or range(len(x.shape))) if x.shape else x, *shape)


def _mean(shape: Shape, x: Operand, *args: Any, **kwargs: Any) -> Operand:
    return v.multiply(_sum(shape, x, *args, **kwargs), math.prod(shape) / x.size)


def _slice(shape: Shape, x: Operand, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Operand:
    return v.narrow(x, dim % len(shape), slice(start, end).indices(x.shape[dim])[0], shape[dim], step)


def _select(shape: Shape, x: Operand, dim: int, index: int) -> Operand:
    return v.view(v.narrow(x, dim % len(x.shape), index % x.shape[dim], 1), *shape)


def _split(_: Shape, x: Operand, sizes: Sequence[int], dim: int = 0) -> list[Operand]:
    return [v.narrow(x, dim % len(x.shape), sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def _pad(_: Shape, x: Operand, amounts: Sequence[int], value: float = 0.0) -> Operand | None:
    if not math.isfinite(value):
        return None
    for index in range(len(amounts) // 2):
        x = v.pad(x, len(x.shape) - 1 - index, amounts[2 * index], amounts[2 * index + 1], value)
    return x


def _clamp(_: Shape, x: Operand, min: Any = None, max: Any = None) -> Operand | None:
    return None if isinstance(min, Operand) or isinstance(max, Operand) else v.clamp(x, min, max)


def _convolution(shape: Shape, x: Operand, weight: Operand, bias: Operand | None, *settings: Any) -> Operand:
    """A transposed convolution is the input gradient of the plain one that runs from its result to its input."""
    *window, transposed, _, groups = settings
    if transposed:
        y = Convolution(shape, weight, x.shape, groups, *window).input_gradient(x)
    else:
        y = Convolution(x.shape, weight, shape, groups, *window).forward(x)
    return v.add(y, v.view(bias, -1, *[1] * (len(shape) - 2))) if bias else y


def _convolution_backward(_: Shape, grad: Operand, x: Operand, weight: Operand, *settings: Any) -> list[Operand]:
    *window, transposed, groups = *settings[1:5], settings[6]
    source, result = (grad, x) if transposed else (x, grad)
    convolution = Convolution(source.shape, weight, result.shape, groups, *window)
    by_bias = _sum(grad.shape[1:2], grad, [0, *range(2, len(x.shape))])
    by_weight = convolution.weight_gradient(source, result)
    return [convolution.forward(grad) if transposed else convolution.input_gradient(grad), by_weight, by_bias]


def _max_pool(
    shape: Shape, x: Operand, size: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil: bool = False
) -> list[Operand] | None:
    return [MaxPool(x, shape, size, stride, padding, dilation).forward()] if len(shape) == 4 else None


def _max_pool_backward(shape: Shape, grad: Operand, x: Operand, *settings: Any) -> Operand | None:
    return MaxPool(x, grad.shape, *settings[:4]).input_gradient(grad) if len(shape) == 4 else None


def _comparison(mask: Operand) -> tuple[str, Operand, float] | None:
    """For a comparison of floats with a number: its name, and its two sides."""
    if mask.op == "result" and (call := mask.inputs[0].settings)["name"].endswith(".Scalar_out"):
        x, number = call["arguments"][:2]
        if x.dtype == torch.float32 and math.isfinite(number):
            return call["name"].removeprefix("aten::").partition(".")[0], x, number
    return None


def _to_float(_: Shape, x: Operand, **__: Any) -> Operand | None:
    if x.dtype == torch.float32:
        return x
    match _comparison(x):
        case ("gt" | "le") as name, left, right:
            above = v.is_positive(v.subtract(left, right) if right else left)
            return above if name == "gt" else v.subtract(1, above)
        case ("lt" | "ge") as name, left, right:
            below = v.is_positive(v.subtract(right, left))
            return below if name == "lt" else v.subtract(1, below)
    return None


def _copy(shape: Shape, _: Operand, source: Operand, non_blocking: bool = False) -> Operand | None:
    """ExecuTorch's own kernel logs an error for each copy across types, such as that of dropout's mask."""
    floats = _to_float(shape, source)
    return None if floats is None else expand(shape, floats)


def _where(shape: Shape, mask: Operand, chosen: Operand, other: Operand) -> Operand | None:
    """Only ReLU's gradient. Elsewhere `where` may hide an infinity, which a product would not."""
    match _comparison(mask):
        case "le", x, 0 if (x.inputs[0] if x.order else x).op == "XNNClamp" and other.shape == shape:
            if chosen.op == "constant" and not chosen.settings["data"].any():
                return v.multiply(other, v.is_positive(x))
    return None


OPERATORS: dict[str, Callable[..., Operand | list[Operand] | None]] = {
    **{name: lambda _, *operands, op=op: v.pointwise(op, *operands) for name, op in (_UNARY | _BINARY).items()},
    "add": lambda _, a, b, alpha=1: v.pointwise("XNNAdd", a, _scaled(b, alpha)),
    "sub": lambda _, a, b, alpha=1: v.subtract(a, _scaled(b, alpha)),
    "div": lambda _, a, b, rounding_mode=None: None if rounding_mode else v.pointwise("XNNDiv", a, b),
    "pow": lambda _, x, power: x if power == 1 else v.multiply(x, x) if power == 2 else None,
    "rsqrt": lambda _, x: v.pointwise("XNNDiv", 1, v.pointwise("XNNSquareRoot", x)),
    "sqrt": lambda _, x: v.pointwise("XNNSquareRoot", x),
    "relu": lambda _, x: v.clamp(x, 0, None),
    "hardtanh": lambda _, x, low=-1, high=1: v.clamp(x, low, high),
    "clamp": _clamp,
    "mm": lambda _, a, b: v.matmul(a, b),
    "bmm": lambda _, a, b: v.matmul(a, b),
    "addmm": _addmm,
    "permute": lambda _, x, order: v.permute(x, order),
    "expand": expand,
    "copy": _copy,
    "sum": _sum,
    "mean": _mean,
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "cat": lambda shape, parts, dim=0: v.concatenate(parts, dim % len(shape)),
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "_to_copy": _to_float,
    "where": _where,
}
# These read masks or indices. The others are for floats alone.
MIXED = ("_to_copy", "copy", "where", "max_pool2d_with_indices_backward")
