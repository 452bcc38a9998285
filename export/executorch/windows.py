"""Convolution and max pooling, forward and backward, as slices and matrix products.

XNNPACK's own convolution needs constant weights, and ExecuTorch's is a plain loop. Images are held as (groups,
channels, *positions, rows), so that every slice copies long runs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from . import values as v
from .values import Operand

_LOWEST = -3e38


@dataclass(frozen=True)
class _Window:
    """How a kernel of `size` taps slides along one axis, from `length` positions to `count`."""

    axis: int
    length: int
    count: int
    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def _span(self) -> int:
        reach = (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1
        return reach + -reach % self.stride

    def taps(self, x: Operand, fill: float = 0.0) -> Iterator[Operand]:
        """For each tap, what it reads at every position."""
        x = v.pad(x, self.axis, self.padding, self._span - self.padding - self.length, fill)
        return (v.narrow(x, self.axis, tap * self.dilation, self.count, self.stride) for tap in range(self.size))

    def spread(self, grads: Iterator[Operand]) -> Operand:
        """The gradient of `taps`."""
        if self.size == self.stride and self.dilation == 1:  # the taps interleave, and never overlap
            parts = list(grads)
            shape = parts[0].shape
            whole = v.concatenate([v.view(part, math.prod(shape[: self.axis + 1]), -1) for part in parts], 1)
            whole = v.view(whole, *v.resized(shape, self.axis, self._span))
        else:
            whole = reduce(v.add, (self._placed(grad, tap * self.dilation) for tap, grad in enumerate(grads)))
        return v.pad(whole, self.axis, -self.padding, self.length + self.padding - self._span)

    def _placed(self, grad: Operand, start: int) -> Operand:
        rows = v.view(grad, math.prod(grad.shape[: self.axis + 1]), -1)
        spaced = v.pad(rows, 1, 0, rows.shape[1] * (self.stride - 1))
        spaced = v.view(spaced, *v.resized(grad.shape, self.axis, self.count * self.stride))
        return v.pad(spaced, self.axis, start, self._span - start - self.count * self.stride)


def _windows(source: Sequence[int], result: Sequence[int], *settings: Sequence[int]) -> list[_Window]:
    """`source` and `result` are shapes (rows, channels, *positions). `settings` go from size to dilation."""
    return [
        _Window(axis, source[axis], result[axis], *(each[(axis - 2) % len(each)] for each in settings))
        for axis in range(2, len(source))
    ]


def _rows_last(x: Operand, groups: int = 1) -> Operand:
    x = v.permute(x, [*range(1, len(x.shape)), 0])
    return v.view(x, groups, -1, *x.shape[1:])


def _rows_first(x: Operand, shape: Sequence[int]) -> Operand:
    return v.permute(v.view(x, *shape[1:], shape[0]), [-1, *range(len(shape) - 1)])


class Convolution:
    """The taps of all axes are stacked on the channels, except that the first axis's go in turn if that is smaller."""

    def __init__(
        self, source: Sequence[int], weight: Operand, result: Sequence[int], groups: int, *settings: Any
    ) -> None:
        self._source, self._weight, self._result, self._groups = source, weight, result, groups
        self._stacked = _windows(source, result, weight.shape[2:], *settings)
        self._looped = _Window(2, result[2], result[2], 1, 1, 0, 1)
        if len(self._stacked) > 1 and math.prod(weight.shape[1:]) * groups > weight.shape[0]:
            self._looped = self._stacked.pop(0)

    def _columns(self, x: Operand) -> Iterator[Operand]:
        """For each turn, (groups, taps x channels, positions x rows)."""
        x = _rows_last(x, self._groups)
        for window in reversed(self._stacked):
            x = v.concatenate(list(window.taps(x)), 1)
        return (v.view(tap, *tap.shape[:2], -1) for tap in self._looped.taps(x))

    def _matrices(self) -> Iterator[Operand]:
        """For each turn, (groups, outputs, taps x channels)."""
        outputs, channels = self._weight.shape[:2]
        turns = v.permute(v.view(self._weight, outputs, channels, self._looped.size, -1), [2, 0, 3, 1])
        for turn in range(self._looped.size):
            yield v.view(v.narrow(turns, 0, turn, 1), self._groups, outputs // self._groups, -1)

    def _flat(self, grad: Operand) -> Operand:
        return v.view(_rows_last(grad), self._groups, grad.shape[1] // self._groups, -1)

    def forward(self, x: Operand) -> Operand:
        return _rows_first(reduce(v.add, map(v.matmul, self._matrices(), self._columns(x), strict=False)), self._result)

    def weight_gradient(self, x: Operand, grad: Operand) -> Operand:
        grad, (outputs, channels) = self._flat(grad), self._weight.shape[:2]
        turns = [v.view(v.matmul(grad, v.transpose(each)), outputs, -1, channels) for each in self._columns(x)]
        return v.view(v.transpose(v.concatenate(turns, 1)), *self._weight.shape)

    def input_gradient(self, grad: Operand) -> Operand:
        grad, places = self._flat(grad), (*self._result[2:], self._result[0])
        turns = (v.view(v.matmul(v.transpose(each), grad), self._groups, -1, *places) for each in self._matrices())
        x = self._looped.spread(turns)
        for window in self._stacked:
            channels = x.shape[1] // window.size
            x = window.spread(v.narrow(x, 1, tap * channels, channels) for tap in range(window.size))
        return _rows_first(x, self._source)


class MaxPool:
    """One axis after the other. Among equal values the first has the gradient, as in PyTorch."""

    def __init__(self, x: Operand, result: Sequence[int], size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self._x, self._result = x, result
        self._windows = _windows(x.shape, result, size, stride or size, padding, dilation)

    def _stages(self) -> Iterator[tuple[_Window, list[Operand], Operand]]:
        x = _rows_last(self._x)
        for window in reversed(self._windows):
            taps = list(window.taps(x, _LOWEST))
            yield window, taps, (x := reduce(lambda a, b: v.pointwise("XNNMaximum", a, b), taps))

    def forward(self) -> Operand:
        return _rows_first(list(self._stages())[-1][2], self._result)

    def input_gradient(self, grad: Operand) -> Operand:
        grad = _rows_last(grad)
        for window, taps, largest in reversed(list(self._stages())):
            grad = window.spread(_shares(grad, taps, largest))
        return _rows_first(grad, self._x.shape)


def _shares(grad: Operand, taps: Sequence[Operand], largest: Operand) -> Iterator[Operand]:
    for tap in taps[:-1]:
        passed_on = v.multiply(grad, v.is_positive(v.subtract(largest, tap)))
        yield v.subtract(grad, passed_on)
        grad = passed_on
    yield grad
