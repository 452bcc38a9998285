"""Fourier transforms in real arithmetic, since the engines have no complex numbers."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

aten: Any = torch.ops.aten

# Each of these does to the real and the imaginary part what it does to the whole.
_PARTWISE = (
    *("view", "_unsafe_view", "clone", "detach", "alias", "squeeze", "unsqueeze", "permute", "transpose", "t"),
    *("slice", "select", "mul", "div"),
)


class _Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor


def _rotations(steps: Tensor, length: int) -> _Complex:
    """exp(-2 pi i steps / length)."""
    angles = (steps % length).double() * (-2 * math.pi / length)
    return _Complex(angles.cos().float(), angles.sin().float())


def _transform(x: Tensor, bins: int) -> _Complex:
    """The first `bins` frequencies along the last axis.

    One matrix of length x bins would add megabytes to every graph. So the samples are laid out as (rows, columns), and
    transformed first down the columns and then along the rows, as in one step of Cooley and Tukey's method.
    """
    length = x.shape[-1]
    divisors = [each for each in range(1, length + 1) if length % each == 0]
    columns = min(divisors, key=lambda each: (length // each) ** 2 + length * each)
    rows = length // columns
    with _disable_current_modes():
        row, column = torch.arange(rows), torch.arange(columns)
        down = torch.stack(_rotations(row[:, None] * row, rows), 1).reshape(2 * rows, rows)
        frequencies = row[:, None] + rows * torch.arange(math.ceil(bins / rows))
        cos, sin = _rotations(frequencies[:, :, None] * column, length)
        along = torch.cat([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2)], 1)
    halfway = down @ x.reshape(-1, length).T.reshape(rows, -1)
    result = along @ halfway.reshape(rows, 2 * columns, -1)  # (rows, real and imaginary parts, signals)
    parts = (part.transpose(0, 1).flatten(0, 1)[:bins].T.reshape(*x.shape[:-1], bins) for part in result.chunk(2, 1))
    return _Complex(*parts)


def _real_fft(x: Tensor, axes: list[int], normalization: int, onesided: bool) -> _Complex:
    if len(axes) > 1:
        raise NotImplementedError("a Fourier transform over several axes")
    length = x.shape[axes[0]]
    parts = _transform(x.transpose(axes[0], -1), length // 2 + 1 if onesided else length)
    if normalization:  # 1 divides by the root of the length, and 2 by the length
        parts = [part * length ** (-normalization / 2) for part in parts]
    return _Complex(*(part.transpose(axes[0], -1) for part in parts))


def _magnitude(z: _Complex) -> Tensor:
    """The least positive number is added under the root, so that silence has a gradient of 0, as in PyTorch."""
    return (z.real * z.real + z.imaginary * z.imaginary + torch.finfo(torch.float32).tiny).sqrt()


class InRealNumbers(fx.Interpreter):
    """Runs a traced graph with each complex tensor as a pair of real ones."""

    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is aten._fft_r2c.default:
            return _real_fft(*args)
        are_complex = [isinstance(each, _Complex) for each in args]
        if not any(are_complex):
            return target(*args, **kwargs)
        name = target.__name__.partition(".")[0]
        if name == "abs":
            return _magnitude(args[0])
        if name == "view_as_real":
            return torch.stack(args[0], -1)
        if name in _PARTWISE and not any(are_complex[1:]):
            plain = aten.reshape.default if name in ("view", "_unsafe_view") else target  # the strides differ
            return _Complex(*(plain(part, *args[1:], **kwargs) for part in args[0]))
        raise NotImplementedError(f"the operator {name} on complex numbers")


def has_complex_numbers(traced: fx.GraphModule) -> bool:
    return bool(traced.graph.find_nodes(op="call_function", target=aten._fft_r2c.default))
