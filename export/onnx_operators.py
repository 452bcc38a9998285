"""PyTorch's core operators in ONNX. Every shape is known, and each function takes the operator's own arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .onnx_tidying import SAME_SHAPES
from .onnx_writer import Value, Writer

Lowering = Callable[..., Any]
OPERATORS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def _elementwise(kind: str) -> Lowering:
    return lambda w, *inputs: w.op(kind, *map(w.typed, inputs))


def _comparison(kind: str) -> Lowering:
    def compare(w: Writer, x: Any, y: Any) -> str:
        dtype = torch.result_type(*(each.example if isinstance(each, Value) else each for each in (x, y)))
        return w.op(kind, w.typed(x, dtype), w.typed(y, dtype))

    return compare


def _sum_or_difference(kind: str) -> Lowering:
    def combine(w: Writer, x: Any, y: Any, alpha: float = 1) -> str:
        name = SAME_SHAPES if getattr(x, "shape", 0) == getattr(y, "shape", 1) else None
        scaled = w.typed(y) if alpha == 1 else w.op("Mul", w.typed(y), w.typed(alpha))
        return w.op(kind, w.typed(x), scaled, name=name)

    return combine


def _reduction(kind: str) -> Lowering:
    def reduce(w: Writer, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> str:
        return w.op(kind, w.typed(x), list(dims or range(len(x.shape))), keepdims=int(keepdim))

    return reduce


for _name in ("Abs", "Exp", "Log", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh", "Mul", "Div"):
    OPERATORS[_name.lower()] = _elementwise(_name)
OPERATORS.update(
    mm=_elementwise("Gemm"),
    add=_sum_or_difference("Add"),
    sub=_sum_or_difference("Sub"),
    eq=_comparison("Equal"),
    gt=_comparison("Greater"),
    sum=_reduction("ReduceSum"),
    mean=_reduction("ReduceMean"),
)


@lowers("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(w: Writer, x: Value, *_: Any) -> Any:
    return x if x.shape == list(w.result.shape) else w.op("Reshape", x, w.result.shape)


@lowers("alias", "clone", "detach", "_to_copy")
def _copy(w: Writer, x: Value, **_: Any) -> Any:
    return w.typed(x)


@lowers("full_like")
def _full_like(w: Writer, x: Value, fill: float, **_: Any) -> torch.Tensor:
    return torch.full(x.shape, fill, dtype=w.result.dtype)


@lowers("expand")
def _expand(w: Writer, x: Value, *_: Any) -> Any:
    return x if x.shape == list(w.result.shape) else w.op("Expand", x, w.result.shape)


@lowers("permute")
def _permute(w: Writer, x: Value, dims: Sequence[int]) -> Any:
    order = [dim % len(dims) for dim in dims]
    moved = [dim for dim in order if x.shape[dim] > 1]
    return _reshape(w, x) if moved == sorted(moved) else w.op("Transpose", x, perm=order)


@lowers("slice")
def _slice(w: Writer, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return x if x.shape == list(w.result.shape) else w.op("Slice", x, [start], [end], [dim], [step])


@lowers("slice_scatter")
def _slice_scatter(w: Writer, base: Any, x: Any, dim: int = 0, start: int = 0, end: Any = None, step: int = 1) -> Any:
    length = base.shape[dim]
    start, end, step = slice(start, end, step).indices(length)
    if step != 1:
        places = torch.arange(start, end, step).reshape(-1, *[1] * (len(x.shape) - 1 - dim % len(x.shape)))
        return w.op("ScatterElements", base, w.op("Expand", places, list(x.shape)), x, axis=dim)

    def kept(first: int, last: int) -> list[Any]:
        if first == last:
            return []
        if isinstance(base, Value):
            return [w.op("Slice", base, [first], [last], [dim])]
        return [base.narrow(dim, first, last - first)]

    pieces = [*kept(0, start), x, *kept(end, length)]
    return w.op("Concat", *pieces, axis=dim) if len(pieces) > 1 else x


@lowers("cat")
def _cat(w: Writer, pieces: Sequence[Any], dim: int = 0) -> str:
    return w.op("Concat", *map(w.typed, pieces), axis=dim)


@lowers("scatter_add")
def _scatter_add(w: Writer, base: Any, dim: int, index: Any, values: Any) -> str:
    return w.op("ScatterElements", base, index, values, axis=dim, reduction="add")


@lowers("addmm")
def _addmm(w: Writer, bias: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> str:
    return w.op("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta))


@lowers("_log_softmax")
def _log_softmax(w: Writer, x: Value, dim: int, _half: bool) -> str:
    return w.op("LogSoftmax", x, axis=dim)


@lowers("convolution")
def _convolution(w: Writer, x: Any, weight: Any, bias: Any, *settings: Any) -> str:
    stride, padding, dilation, transposed, output_padding, groups = settings
    inputs = [x, weight] if bias is None else [x, weight, bias]
    attributes = {"strides": stride, "pads": [*padding, *padding], "dilations": dilation, "group": groups}
    if transposed:
        return w.op("ConvTranspose", *inputs, output_padding=output_padding, **attributes)
    return w.op("Conv", *inputs, **attributes)


def _pair(value: int | Sequence[int]) -> list[int]:
    return [value] * 2 if isinstance(value, int) else (list(value) * 2)[:2]


@lowers("max_pool2d_with_indices")
def _max_pool(
    w: Writer,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> list[str]:
    attributes = {
        "kernel_shape": _pair(kernel),
        "strides": _pair(stride or kernel),
        "pads": _pair(padding) * 2,
    }
    pooled, places = w.ops(2, "MaxPool", x, dilations=_pair(dilation), ceil_mode=int(ceil), **attributes)
    # ONNX counts places from the start of the batch, PyTorch from the start of the plane.
    planes = torch.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], 1, 1) * math.prod(x.shape[2:])
    return [pooled, w.op("Sub", places, planes)]
