"""A layer whose weights W (O, I) move by B^T A, for B (r, O) and A (r, I), and the second moment of A x.

A convolution's I is its channels times its kernel.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, fx

from ...core.method.layout import Part
from . import segments
from .splicing import Splicer, operator_name

aten: Any = torch.ops.aten

_POSITIONS = 1024  # about how many of a batch's inputs to a layer go into its moment
_MOST_USES = 8  # of a recurrent layer's time steps


def _factor(vector: Tensor, *, start: int, stop: int, rank: int) -> Tensor:
    return vector[start:stop].reshape(rank, -1)


def _moved(weights: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return weights + (b.T @ a).reshape(weights.shape)


def _projected(gradient: Tensor, a: Tensor) -> Tensor:
    return (a @ gradient.reshape(len(gradient), -1).T).flatten()


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    return left @ right.T


def _plus_product(base: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return base + left @ right


def _projected_product(z: Tensor, delta: Tensor) -> Tensor:
    return (z.T @ delta).flatten()


def _moment(first: Tensor, *others: Tensor) -> Tensor:
    """The mean of z z^T (r, r) over the rows of all the arguments, each (n, r)."""
    z = torch.cat([first, *others]) if others else first
    return z.T @ z * (1 / len(z))


def _first_rows(x: Tensor) -> Tensor:
    return x[:_POSITIONS]


def _sampled_convolution(x: Tensor, a: Tensor, *, shape: tuple[int, ...], settings: tuple[Any, ...]) -> Tensor:
    """z (n, r) at a sparse grid of places in each image. The groups of a grouped convolution count as more images."""
    stride, padding, dilation = (list(each) * ((len(shape) - 2) // len(each)) for each in settings)
    x = x.reshape(-1, shape[1], *x.shape[2:])[:_POSITIONS]
    wanted = max(1, int((_POSITIONS / len(x)) ** (1 / len(stride))))
    for axis, length in enumerate(x.shape[2:]):
        reach = dilation[axis] * (shape[2 + axis] - 1) + 1
        if length >= 2 * reach:  # or a sparse grid would see too much of the padding
            padding[axis] = 0
        room = length + 2 * padding[axis] - reach
        stride[axis] = max(stride[axis], room // (wanted - 1) if wanted > 1 else room + 1)
    z = aten.convolution(x, a.reshape(len(a), *shape[1:]), None, stride, padding, dilation, False, [0] * len(stride), 1)
    return z.reshape(len(x), len(a), -1).permute(0, 2, 1).reshape(-1, len(a))


class LowRank:
    """One layer's weights and the part of the layout that moves them. `uses` are the nodes that apply them."""

    skip, ones = 0, False

    def __init__(
        self, out: Splicer, weights: fx.Node, a: fx.Node, b: fx.Node, part: Part, uses: Sequence[fx.Node]
    ) -> None:
        self._out, self.weights, self._vectors, self._part = out, weights, (a, b), part
        self.size = part.block.size
        self.sampled_uses = list(uses)[:: -math.ceil(len(uses) / _MOST_USES)]
        self._z = cache(lambda x: out.call(_times_transposed, x, self._a))
        self._samples: list[fx.Node] = []

    @cached_property
    def _a(self) -> fx.Node:
        place = self._part.a
        return self._out.call(_factor, self._vectors[0], start=place.start, stop=place.stop, rank=self._part.block.rank)

    @cached_property
    def _b(self) -> fx.Node:
        place = self._part.b
        return self._out.call(_factor, self._vectors[1], start=place.start, stop=place.stop, rank=self._part.block.rank)

    def whole(self) -> fx.Node:
        return self._out.call(_moved, self.weights, self._a, self._b)

    def projected(self, gradient: fx.Node) -> fx.Node:
        return self._out.call(_projected, gradient, self._a)

    def product(self, left: fx.Node, forward: bool) -> fx.Node:
        """`left` times the moved matrix, which is transposed if `forward`. That matrix is never formed."""
        out = self._out
        unmoved = out.call(segments.unmoved_product, left, self.weights, forward=forward)
        if forward:
            return out.call(_plus_product, unmoved, self._z(left), self._b)
        return out.call(_plus_product, unmoved, out.call(_times_transposed, left, self._b), self._a)

    def projected_product(self, delta: fx.Node, x: fx.Node) -> fx.Node:
        """The projection of delta^T x."""
        return self._out.call(_projected_product, self._z(x), delta)

    def observe(self, use: Any, value: Callable[[fx.Node], fx.Node]) -> None:
        """Sample the input of one of `sampled_uses`, where that input is still in memory."""
        if operator_name(use) == "convolution":
            shape, settings = tuple(self.weights.meta["val"].shape), tuple(map(tuple, use.args[3:6]))
            z = self._out.call(_sampled_convolution, value(use.args[0]), self._a, shape=shape, settings=settings)
        else:
            x = value(use.args[-2])
            z = self._z(self._out.call(_first_rows, x) if len(x.meta["val"]) > 4 * _POSITIONS else x)
        self._samples.append(z)
        if len(self._samples) == len(self.sampled_uses):
            self.moment = self._out.call(_moment, *self._samples)
