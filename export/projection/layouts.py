"""The layouts that a bundle offers. Tensors lie in role order: trained, then statistics."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.manifest import Tensor
from ...core.method.layout import Block, Layout
from .segments import phase_count

LARGE = 1 << 19  # weights, from which a matrix is never moved whole
_FEWEST_PHASES, MOST_PHASES = 5, 9
_MOST_RANK = 256  # each step solves a system of this size
_MOST_HEAD_RANK = 1024
_PLAIN_SCALE = 0.25  # of the steps of biases, gains and all else that is not whitened
_MOST_TOKENS = 100  # in a larger vocabulary, the commonest tokens are still a hundredth of the text or more
_GRID = 2.0**-20  # float32 holds every multiple of this up to 16


def _trained_size(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.size for tensor in tensors if tensor.role == "trained")


def default_k(tensors: Sequence[Tensor]) -> int:
    """A hundredth of the weights. Small models get more, since headers would swamp the saving."""
    d = _trained_size(tensors)
    return max(d // 100, min(8000, d // 16), min(d, 128))


def _with_statistics(trained: list[Block], tensors: Sequence[Tensor]) -> Layout:
    size = sum(tensor.size for tensor in tensors if tensor.role == "statistics")
    return Layout((*trained, Block(size, role="statistics")) if size else tuple(trained))


def per_tensor(tensors: Sequence[Tensor], k: int, spreads: Sequence[float]) -> Layout:
    """A block for each tensor, with k shared out by the square root of their sizes, and A of +-1."""
    trained = [tensor for tensor in tensors if tensor.role == "trained"]
    total = sum(tensor.size**0.5 for tensor in trained)
    blocks = []
    for tensor, spread in zip(trained, spreads, strict=False):
        s = _segment_length(tensor, tensor.size**0.5 * total / k)
        blocks.append(
            Block(tensor.size, s, "sign" if s > 1 else "one", scale=s**-0.5, grid=_GRID, stride=spread / s**0.5)
        )
    return _with_statistics(blocks, tensors)


def whitened(tensors: Sequence[Tensor], k: int, kinds: Sequence[str], reach: float) -> Layout:
    """As `per_tensor`, but each layer's rows all meet the same few vectors of A. `kinds` are as in `Use`.

    A tensor of the kind "head" is not projected, and its numbers come on top of `k`.
    If k is too small to give each row a number, the layers keep segments, and only the step's length is automatic.
    """
    trained = [tensor for tensor in tensors if tensor.role == "trained"]

    def blocks(share: float, kinds: Sequence[str]) -> list[Block]:
        return [_block(tensor, kind, share * tensor.size**0.5) for tensor, kind in zip(trained, kinds, strict=False)]

    def fits(share: float) -> bool:
        return sum(block.k for block, kind in zip(blocks(share, kinds), kinds, strict=False) if kind != "head") <= k

    low, high = 1e-2, 1e5
    if fits(low):
        for _ in range(40):  # a search for the largest share that fits
            share = math.sqrt(low * high)
            low, high = (share, high) if fits(share) else (low, share)
        chosen = blocks(low, kinds)
    else:
        share = k / sum(tensor.size**0.5 for tensor in trained)
        chosen = blocks(share, ["other" if kind == "layer" else kind for kind in kinds])
    scaled = [replace(block, scale=reach * block.scale) for block in chosen]
    return replace(_with_statistics(scaled, tensors), whitened=True)


def _block(tensor: Tensor, kind: str, k: float) -> Block:
    """With about `k` numbers. A step in a random subspace is lengthened by the root of the share that it leaves out."""
    rows = tensor.shape[0] if tensor.shape else 1
    row = tensor.size // rows
    if kind == "head" and len(tensor.shape) == 2 and row <= _MOST_HEAD_RANK:
        return Block(tensor.size, row, "identity", grid=_GRID, rank=row)
    if kind == "layer":
        rank = max(1, min(round(k / rows), row, _MOST_RANK))
        return Block(tensor.size, row, "sign", scale=(row / rank) ** 0.5, grid=_GRID, rank=rank)
    s = _segment_length(tensor, tensor.size / k) if k < tensor.size and kind != "head" else 1
    # Each row of an embedding is in only a few of a batch's tokens, so its gradient is small.
    scale = _PLAIN_SCALE * (min(rows, _MOST_TOKENS) if kind == "embedding" else 1) / s**0.5
    return Block(tensor.size, s, "sign" if s > 1 else "one", scale=scale, grid=_GRID)


def _segment_length(tensor: Tensor, wanted: float) -> int:
    """A length near `wanted` at which rows meet A at several shifts. With one, they would all move alike.

    A length that divides the tensor is quicker, and so for a large matrix is one with few shifts.
    """
    row, large = math.prod(tensor.shape[1:]), len(tensor.shape) == 2 and tensor.size >= LARGE

    def cost(s: int) -> float:
        phases = phase_count(s, row)
        slow = phases > MOST_PHASES if large else tensor.size % s > 0
        return abs(math.log(s / wanted)) + (0.5 if large else 0.15) * slow + (phases < min(s, _FEWEST_PHASES))

    nearby = range(max(1, int(0.7 * wanted)), int(1.4 * wanted) + 2)
    if len(nearby) >= 1 << 16:
        return min(tensor.size, round(wanted))
    # A length's distance alone may cost more than one of the closest does in all, and then it need not be tried.
    closest = range(max(1, int(wanted) - 8), int(wanted) + 9)
    reach = math.exp(min(cost(s) for s in closest if s in nearby))
    hopeful = range(max(nearby.start, int(wanted / reach)), min(nearby.stop, int(wanted * reach) + 2))
    return min(tensor.size, min(hopeful, key=cost))


def flat(tensors: Sequence[Tensor], k: int) -> Layout:
    """MAPO as published: the model as one vector, and a Gaussian A."""
    d = _trained_size(tensors)
    return _with_statistics([Block(d, -(-d // k), "gaussian")], tensors)


def dense(tensors: Sequence[Tensor]) -> Layout:
    """FedAvg: s = 1 and A = 1, so B is the whole update."""
    return _with_statistics([Block(_trained_size(tensors))], tensors)


def offered(
    tensors: Sequence[Tensor],
    spreads: Sequence[float],
    kinds: Sequence[str],
    *,
    k: int | None,
    sweep: Sequence[int] | None,
    reach: float,
) -> dict[str, Layout]:
    """The presets' layouts, then the same at other sizes. The usual sweep starts low, where A is large.

    That sweep is there for `profile`, and leaves `segments` out to keep the bundle small.
    """

    def at(size: int, *, with_segments: bool) -> dict[str, Layout]:
        found = {"default": whitened(tensors, size, kinds, reach), "paper": flat(tensors, size)}
        return found | {"segments": per_tensor(tensors, size, spreads)} if with_segments else found

    k = k or default_k(tensors)
    layouts = at(k, with_segments=True) | {"fedavg": dense(tensors)}
    for size in (min(16, -(-k // 16)), -(-k // 4), 4 * k) if sweep is None else sweep:
        for kind, layout in at(size, with_segments=sweep is not None).items():
            if layout not in layouts.values():
                layouts[f"{kind}-k{size}"] = layout
    return layouts
