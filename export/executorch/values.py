"""Tensors of an ExecuTorch program, and the arithmetic on them that XNNPACK offers.

Every tensor is contiguous, so a view is free and a transposition is a copy. These functions therefore carry
transpositions forward, in the hope that they cancel or that a matrix product absorbs them.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from executorch.backends.xnnpack.utils.xnnpack_constants import XNN_FLAG_TRANSPOSE_B

MAX_RANK, _MAX_JOINED = 6, 5  # XNNPACK's limits
_PACKED_NUMBERS, _PACKED_WIDTH = 1 << 18, 32
_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Operand:
    """`op` is "input", "constant", "view", "kernel", "result" (of a kernel), or the name of an XNNPACK node."""

    op: str
    shape: tuple[int, ...]
    inputs: tuple[Operand, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    serial: int = field(default_factory=_serials.__next__)  # values are computed in the order they were made

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def root(self) -> Operand:
        """The value whose memory this one uses."""
        return self.inputs[0] if self.op == "view" else self

    @property
    def order(self) -> list[int] | None:
        """The permutation, if this is a transposition."""
        return self.settings.get("perm")


def constant(data: torch.Tensor | float) -> Operand:
    data = data.detach() if isinstance(data, torch.Tensor) else torch.tensor(float(data))
    return Operand("constant", tuple(data.shape), (), {"data": data}, data.dtype)


def view(x: Operand, *shape: int) -> Operand:
    shape = tuple(x.size // -math.prod(shape) if n == -1 else n for n in shape)
    return x.root if shape == x.root.shape else Operand("view", shape, (x.root,), dtype=x.dtype)


def permute(x: Operand, order: Sequence[int]) -> Operand:
    order = [axis % len(order) for axis in order]
    if x.order:
        x, order = x.inputs[0], [x.order[axis] for axis in order]
    shape, moved = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return view(x, *shape)
    return Operand("XNNStaticTranspose", shape, (x,), {"num_dims": len(order), "perm": order})


def _swap(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def transpose(x: Operand) -> Operand:
    return permute(x, _swap(len(x.shape)))


def _undone(x: Operand, order: list[int]) -> Operand:
    """What `order` turns into `x`."""
    if len(x.shape) < len(order):
        x = view(x, *[1] * (len(order) - len(x.shape)), *x.shape)
    return permute(x, [order.index(axis) for axis in range(len(order))])


def pointwise(op: str, *operands: Operand | float, **settings: Any) -> Operand:
    inputs = tuple(each if isinstance(each, Operand) else constant(each) for each in operands)
    shape = tuple(torch.broadcast_shapes(*(each.shape for each in inputs)))
    orders = [each.order for each in inputs if each.shape == shape]
    if orders and (order := orders[0]) and all(each == order for each in orders):
        return permute(pointwise(op, *(_undone(each, order) for each in inputs), **settings), order)
    return Operand(op, shape, inputs, settings)


def add(*terms: Operand) -> Operand:
    return reduce(lambda a, b: pointwise("XNNAdd", a, b), terms)


def subtract(a: Operand | float, b: Operand | float) -> Operand:
    return pointwise("XNNSubtract", a, b)


def multiply(a: Operand | float, b: Operand | float) -> Operand:
    return pointwise("XNNMultiply", a, b)


def clamp(x: Operand, low: float | None, high: float | None) -> Operand:
    return pointwise("XNNClamp", x, limits=("-inf" if low is None else low, "+inf" if high is None else high))


def is_positive(x: Operand) -> Operand:
    """1 or 0. XNNPACK has no comparisons."""
    return pointwise("XNNCeiling", clamp(x, 0, 1))


def matmul(a: Operand, b: Operand) -> Operand:
    """XNNPACK reads `a` in place but repacks `b`, so a large transposed `b`, such as a weight, changes sides."""
    shape, swap = (*a.shape[:-1], b.shape[-1]), _swap(len(a.shape))
    flipped, axis, depth = b.order == swap, len(shape) - 1, a.shape[-1]
    if flipped and (a.order == swap or b.size > a.size + math.prod(shape)):
        return transpose(matmul(transpose(b), transpose(a)))
    # A deep product is summed in pieces, which bounds the repacked copy.
    step = max(_PACKED_NUMBERS // (shape[-1] + -shape[-1] % _PACKED_WIDTH), 8 * shape[-2])

    flags = {"flags": XNN_FLAG_TRANSPOSE_B * flipped}

    def piece(start: int) -> Operand:
        length = min(step, depth - start)
        right = narrow(b.inputs[0], axis, start, length) if flipped else narrow(b, axis - 1, start, length)
        return Operand("XNNBatchMatrixMultiply", shape, (narrow(a, axis, start, length), right), flags)

    return reduce(add, map(piece, range(0, depth, step)))


def total(x: Operand, axes: Sequence[int]) -> Operand:
    """The sum over `axes`, which stay with a length of 1, as products with a vector of ones."""
    if order := x.order:
        return permute(total(x.inputs[0], [order[axis] for axis in axes]), order)
    axes = [axis % len(x.shape) for axis in axes]
    for summed, run in itertools.groupby(range(len(x.shape)), axes.__contains__):
        first, last = min(run := list(run)), max(run) + 1
        before, length = math.prod(x.shape[:first]), math.prod(x.shape[first:last])
        if summed and length > 1:
            shape = (*x.shape[:first], *[1] * len(run), *x.shape[last:])
            if before * length == x.size:
                x = matmul(view(x, before, length), constant(torch.ones(length, 1)))
            else:
                x = matmul(constant(torch.ones(1, 1, length)), view(x, before, length, -1))
            x = view(x, *shape)
    return x


def resized(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def narrow(x: Operand, axis: int, start: int, length: int, step: int = 1) -> Operand:
    if length == x.shape[axis]:
        return x
    shape = resized(x.shape, axis, length)
    if step > 1 and length > 1:
        phase, first = start % step, start // step
        whole = pad(x, axis, 0, -x.shape[axis] % step)
        folded = view(whole, math.prod(x.shape[:axis]), whole.shape[axis] // step, step, -1)
        return view(narrow(narrow(folded, 2, phase, 1), 1, first, length), *shape)
    offsets = resized([0] * len(shape), axis, start)
    return Operand("XNNStaticSlice", shape, (x,), {"num_dims": len(shape), "offsets": offsets, "sizes": shape})


def pad(x: Operand, axis: int, before: int, after: int, fill: float = 0.0) -> Operand:
    """A negative amount cuts."""
    x = narrow(x, axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
    before, after, zeros = max(0, before), max(0, after), [0] * len(x.shape)
    if not before and not after:
        return x
    amounts = {"pre_paddings": resized(zeros, axis, before), "post_paddings": resized(zeros, axis, after)}
    shape = resized(x.shape, axis, before + x.shape[axis] + after)
    return Operand("XNNStaticConstantPad", shape, (x,), {**amounts, "padding_value": fill})


def concatenate(parts: Sequence[Operand], axis: int) -> Operand:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > _MAX_JOINED:
        each = -(-len(parts) // _MAX_JOINED)
        return concatenate([concatenate(parts[at : at + each], axis) for at in range(0, len(parts), each)], axis)
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Operand(f"XNNConcatenate{len(parts)}", shape, tuple(parts), {"axis": axis})
