"""Elementwise operators, reductions and products in ONNX. Each function takes the PyTorch operator's arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .tidying import SAME_SHAPES
from .writer import OPERATORS, Lowering, Value, Writer, lowers


def _elementwise(kind: str, dtype: Any = None) -> Lowering:
    return lambda w, *inputs: w.op(kind, *(w.typed(each, dtype) for each in inputs))


def _comparison(kind: str) -> Lowering:
    def compare(w: Writer, x: Any, y: Any) -> str:
        types = (
            torch.empty(each.shape[:1] and 1, dtype=each.dtype) if isinstance(each, Value) else each for each in (x, y)
        )
        dtype = torch.result_type(*types)
        return w.op(kind, w.typed(x, dtype), w.typed(y, dtype))

    return compare


def _sum_or_difference(kind: str) -> Lowering:
    def combine(w: Writer, x: Any, y: Any, alpha: float = 1) -> str:
        name = SAME_SHAPES if list(getattr(x, "shape", [-1])) == list(getattr(y, "shape", [-2])) else None
        scaled = w.typed(y) if alpha == 1 else w.op("Mul", w.typed(y), w.typed(alpha))
        return w.op(kind, w.typed(x), scaled, name=name)

    return combine


def _axes(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    return [dims] if isinstance(dims, int) else list(dims or range(len(x.shape)))


def _reduction(kind: str) -> Lowering:
    def reduce(w: Writer, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> str:
        return w.op(kind, w.typed(x), _axes(x, dims), keepdims=int(keepdim))

    return reduce


for _kind in ("Abs", "Exp", "Log", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh", "Erf", "Sin", "Cos", "Sign", "Floor"):
    OPERATORS[_kind.lower()] = _elementwise(_kind)
for _name, _kind in {"mul": "Mul", "reciprocal": "Reciprocal", "maximum": "Max", "minimum": "Min"}.items():
    OPERATORS[_name] = _elementwise(_kind)
for _kind in ("And", "Or", "Not"):
    OPERATORS[f"logical_{_kind.lower()}"] = OPERATORS[f"bitwise_{_kind.lower()}"] = _elementwise(_kind, torch.bool)
for _name, _kind in {"eq": "Equal", "gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual"}.items():
    OPERATORS[_name] = _comparison(_kind)
for _name, _kind in {"sum": "Sum", "mean": "Mean", "amax": "Max", "amin": "Min", "any": "Max"}.items():
    OPERATORS[_name] = _reduction(f"Reduce{_kind}")
OPERATORS.update(
    mm=_elementwise("Gemm"),
    bmm=_elementwise("MatMul"),
    isnan=_elementwise("IsNaN", torch.float32),
    add=_sum_or_difference("Add"),
    sub=_sum_or_difference("Sub"),
    ne=lambda w, x, y: w.op("Not", OPERATORS["eq"](w, x, y)),
    rsqrt=lambda w, x: w.op("Reciprocal", w.op("Sqrt", x)),
    log1p=lambda w, x: w.op("Log", w.op("Add", x, w.typed(1))),
    expm1=lambda w, x: w.op("Sub", w.op("Exp", x), w.typed(1)),
    where=lambda w, condition, x, y: w.op("Where", condition, w.typed(x), w.typed(y)),
    cumsum=lambda w, x, dim, **_: w.op("CumSum", w.typed(x), torch.tensor(dim)),
    _softmax=lambda w, x, dim, _half: w.op("Softmax", x, axis=dim),
    _log_softmax=lambda w, x, dim, _half: w.op("LogSoftmax", x, axis=dim),
)


@lowers("div")
def _div(w: Writer, x: Any, y: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise NotImplementedError("a division that rounds")
    return w.op("Div", w.typed(x), w.typed(y))


@lowers("pow")
def _pow(w: Writer, x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (1, 2):
        return w.typed(x) if exponent == 1 else w.op("Mul", w.typed(x), w.typed(x))
    return w.op("Pow", w.typed(x), w.typed(exponent))


@lowers("clamp")
def _clamp(w: Writer, x: Any, min: Any = None, max: Any = None) -> Any:
    raised = w.typed(x) if min is None else w.op("Max", w.typed(x), w.typed(min))
    return raised if max is None else w.op("Min", raised, w.typed(max))


@lowers("var_mean", "var")
def _var_mean(w: Writer, x: Value, dims: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dims)
    centred = w.op("Sub", x, mean := w.op("ReduceMean", x, axes))
    squares = w.op("ReduceSum", w.op("Mul", centred, centred), axes, keepdims=int(keepdim))
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    variance = w.op("Div", squares, w.typed(count, x.dtype))
    return variance if isinstance(w.result, torch.Tensor) else [variance, w.op("Reshape", mean, w.result[1].shape)]


def _place_of(kind: str) -> Lowering:
    def place(w: Writer, x: Value, dim: int | None = None, keepdim: bool = False) -> str:
        return w.op(kind, w.op("Reshape", x, [-1]) if dim is None else x, axis=dim or 0, keepdims=int(keepdim))

    return place


def _extreme(kind: str) -> Lowering:
    def extreme(w: Writer, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        value = w.op(f"Reduce{kind}", x, _axes(x, dim), keepdims=int(keepdim))
        return value if dim is None else [value, _place_of(f"Arg{kind}")(w, x, dim, keepdim)]

    return extreme


OPERATORS.update(max=_extreme("Max"), min=_extreme("Min"), argmax=_place_of("ArgMax"), argmin=_place_of("ArgMin"))


@lowers("topk")
def _topk(w: Writer, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[str]:
    return w.ops(2, "TopK", x, [k], axis=dim, largest=int(largest))


@lowers("sort")
def _sort(w: Writer, x: Value, dim: int = -1, descending: bool = False, **_: Any) -> list[str]:
    return _topk(w, x, x.shape[dim], dim, largest=descending)


@lowers("addmm")
def _addmm(w: Writer, bias: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> str:
    return w.op("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta))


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
