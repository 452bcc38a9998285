"""B x A on a run of weights, and the gradient of B from the weights' gradient.

A run starts `skip` weights into the segment of b[0]. a is (s,).
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

_PIECE = 1 << 18  # weights of a large matrix that are moved at a time


def _stretches(skip: int, size: int, s: int) -> Iterator[tuple[slice, slice, slice]]:
    """(segments, the part of A, weights) for a partial first segment, the whole ones, and a partial last."""
    first, at = 0, 0
    while at < size:
        start = skip if at == 0 else 0
        length = min(s - start, size - at)
        count = (size - at) // s if length == s else 1
        yield slice(first, first + count), slice(start, start + length), slice(at, at + count * length)
        first, at = first + count, at + count * length


def moved(weights: Tensor, a: Tensor, b: Tensor, *, skip: int, ones: bool = False) -> Tensor:
    """`weights` + B x A. With `ones`, s = 1 and A = 1."""
    if ones:
        return weights + b.reshape(weights.shape)
    products = [b[rows, None] @ a[None, part] for rows, part, _ in _stretches(skip, weights.numel(), len(a))]
    change = products[0] if len(products) == 1 else torch.cat([each.flatten() for each in products])
    return (weights.reshape(change.shape) + change).reshape(weights.shape)


def projected(gradient: Tensor, a: Tensor, *, skip: int, ones: bool = False) -> Tensor:
    """Each segment's gradient dotted with A."""
    flat = gradient.flatten()
    if ones:
        return flat
    stretches = _stretches(skip, len(flat), len(a))
    return _cat([(a[None, part] @ flat[run].reshape(-1, part.stop - part.start).T)[0] for _, part, run in stretches])


def _cat(pieces: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(pieces)) if len(pieces) > 1 else pieces[0]


def joined(*gradients: Tensor, overlaps: Sequence[bool]) -> Tensor:
    """End to end, except that a segment which two runs share takes the sum of theirs."""
    pieces: list[Tensor] = []
    for gradient, overlap in zip(gradients, overlaps, strict=True):
        if overlap:
            before = pieces.pop()
            pieces += [piece for piece in (before[:-1], before[-1:] + gradient[:1], gradient[1:]) if len(piece)]
        else:
            pieces.append(gradient)
    return _cat(pieces)


# A large matrix W (O, I), a few rows at a time. x is (n, I), and the gradient of x W^T is delta (n, O).


def _row_groups(shape: Sequence[int], skip: int, s: int) -> Iterator[tuple[slice, int, int]]:
    """(rows, their first segment, their skip)."""
    step = max(1, _PIECE // shape[1])
    for row in range(0, shape[0], step):
        yield slice(row, row + step), *divmod(skip + row * shape[1], s)


def product_in_pieces(left: Tensor, weights: Tensor, a: Tensor, b: Tensor, *, skip: int, forward: bool) -> Tensor:
    """x (W + B x A)^T if `forward`, and else delta (W + B x A)."""
    results: list[Tensor] = []
    for rows, first, own_skip in _row_groups(weights.shape, skip, len(a)):
        piece = moved(weights[rows], a, b[first:], skip=own_skip)
        if forward:
            results.append(left @ piece.T)
        else:
            results = [results[0] + left[:, rows] @ piece if results else left[:, rows] @ piece]
    return torch.cat(results, 1)


def projected_in_pieces(delta: Tensor, x: Tensor, a: Tensor, *, skip: int) -> Tensor:
    groups = list(_row_groups((delta.shape[1], x.shape[1]), skip, len(a)))
    pieces = [projected(delta[:, rows].T @ x, a, skip=own_skip) for rows, _, own_skip in groups]
    return joined(*pieces, overlaps=[index > 0 and group[2] > 0 for index, group in enumerate(groups)])


# The same with W untouched. Rows meet A at only P different shifts, so each row of x is dotted with A once for each
# shift, and all that follows is small. Neither W + B x A nor the gradient of W is ever formed.


def phase_count(s: int, row: int) -> int:
    """P: after how many rows of `row` weights the segments line up again."""
    return s // math.gcd(s, row)


def _phases(s: int, row: int) -> Iterator[tuple[int, int, int]]:
    """For each of P consecutive rows: its first segment, its skip, and how many segments it touches."""
    for phase in range(phase_count(s, row)):
        first, skip = divmod(phase * row, s)
        yield first, skip, -(-(skip + row) // s)


def dots_by_phase(x: Tensor, a: Tensor) -> list[Tensor]:
    """P of (n, m): x cut as a row of that phase is, and each cut dotted with A."""
    s, row = len(a), x.shape[1]
    padded = (pad(x, (skip, count * s - skip - row)) for _, skip, count in _phases(s, row))
    return [(a[None] @ each.reshape(-1, s).T).reshape(len(x), -1) for each in padded]


def b_by_phase(b: Tensor, *, s: int, shape: tuple[int, int]) -> list[Tensor]:
    """P of (J, m): the segments of every row of that phase, for J = ceil(O / P)."""
    phases = phase_count(s, shape[1])
    groups, per_group = -(-shape[0] // phases), phases * shape[1] // s
    table = pad(b, (0, groups * per_group - len(b))).reshape(groups, per_group)
    return [table[:, first : first + count] for first, _, count in _phases(s, shape[1])]


def delta_by_phase(delta: Tensor, *, phases: int) -> list[Tensor]:
    """P of (n, J)."""
    return list(pad(delta, (0, -delta.shape[1] % phases)).reshape(-1, phases).T.reshape(phases, len(delta), -1))


def unmoved_product(left: Tensor, weights: Tensor, *, forward: bool) -> Tensor:
    """x W^T, or delta W. Engines repack a product's right side, so W goes on the left where that reads it in order."""
    return (weights @ left.T).T if forward and len(left) < len(weights) else left @ (weights.T if forward else weights)


def corrected_forward(product: Tensor, *dots_then_b: Tensor) -> Tensor:
    """x W^T (n, O) + x (B x A)^T."""
    half = len(dots_then_b) // 2
    changes = torch.cat([dots @ b.T for dots, b in zip(dots_then_b[:half], dots_then_b[half:], strict=True)])
    return product + changes.reshape(half, -1).T.reshape(len(product), -1)[:, : product.shape[1]]


def corrected_backward(product: Tensor, a: Tensor, *delta_then_b: Tensor) -> Tensor:
    """delta W (n, I) + delta (B x A)."""
    half, row = len(delta_then_b) // 2, product.shape[1]
    for delta, b, (_, skip, _) in zip(delta_then_b[:half], delta_then_b[half:], _phases(len(a), row), strict=True):
        product = product + ((delta @ b).reshape(-1, 1) @ a[None]).reshape(len(product), -1)[:, skip : skip + row]
    return product


def projected_by_phase(*delta_then_dots: Tensor, s: int, shape: tuple[int, int]) -> Tensor:
    half = len(delta_then_dots) // 2
    pairs = zip(delta_then_dots[:half], delta_then_dots[half:], strict=True)
    overlaps = [skip > 0 for _, skip, _ in _phases(s, shape[1])]
    table = joined(*(dots.T @ delta for delta, dots in pairs), overlaps=overlaps)
    return table.T.flatten()[: -(-math.prod(shape) // s)]
