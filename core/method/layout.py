"""How the flat vector of weights is cut into blocks, and each block into k segments of s weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import seeds
from .seeds import Floats

ROLES = ("trained", "statistics", "frozen")
FEWEST_STATISTICS_ROWS = 10  # statistics of fewer different rows would give those rows away, and are sent as zeros


@dataclass(frozen=True)
class Block:
    """`size` consecutive weights that move by the outer product of B (k,) and A (s,), cut to `size`.

    `scale` multiplies the step size. Where `grid` is not 0, weights and coded values of B are
    multiples of it, which makes their sums exact. `stride` is how far a round at a pace of 1 moves each weight.

    With a `rank`, the block is a layer whose rows have s weights. It moves by the sum of that many outer products, so
    its B is (rank, rows) and its A is (rank, s). If A is the "identity", nothing is projected.
    """

    size: int
    s: int = 1
    a: Literal["sign", "gaussian", "one", "identity"] = "one"
    role: Literal["trained", "statistics", "frozen"] = "trained"
    scale: float = 1.0
    grid: float = 0.0
    stride: float = 0.0
    rank: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.s <= self.size:
            raise ValueError(f"a block of {self.size} weights cannot have segments of {self.s}")
        if self.rank and not (0 < self.rank <= self.s and self.size % self.s == 0 and self.role == "trained"):
            raise ValueError(f"a block of {self.size} weights in rows of {self.s} cannot have rank {self.rank}")
        if self.a == "identity" and self.rank != self.s:
            raise ValueError("an identity needs as many rows as columns")

    @property
    def products(self) -> int:
        return self.rank or 1

    @property
    def a_squared(self) -> int:
        """The squared length of one vector of A."""
        return 1 if self.a == "identity" else self.s

    @property
    def segments(self) -> int:
        return -(-self.size // self.s)

    @property
    def k(self) -> int:
        return 0 if self.role == "frozen" else self.products * self.segments


class Part(NamedTuple):
    """A block, with its place in the weights, in A and in B."""

    block: Block
    weights: slice
    a: slice
    b: slice


@dataclass(frozen=True)
class Layout:
    """If it is `whitened`, devices choose the length of their own steps, and the aggregator does not rescale them."""

    blocks: tuple[Block, ...]
    whitened: bool = False

    def __post_init__(self) -> None:
        roles = [ROLES.index(block.role) for block in self.blocks]
        if roles[:1] != [0] or roles != sorted(roles):
            raise ValueError("a layout needs trained blocks, then any of statistics, then any frozen")

    def __hash__(self) -> int:
        return hash((len(self.blocks), self.k))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The blocks that can move."""
        parts, w, a, b = [], 0, 0, 0
        for block in self.blocks:
            if block.k:
                a_size = block.products * block.s
                parts.append(Part(block, slice(w, w + block.size), slice(a, a + a_size), slice(b, b + block.k)))
                a, b = a + a_size, b + block.k
            w += block.size
        return tuple(parts)

    @property
    def k(self) -> int:
        return self.parts[-1].b.stop

    @property
    def a_size(self) -> int:
        return self.parts[-1].a.stop

    def expand(self, seed: int, draw: int) -> Floats:
        """A, (a_size,): every block's vector end to end, from one byte of the stream per number."""
        stream = np.frombuffer(seeds.stream(self.a_size, "A", seed, draw), np.uint8)
        a = 1 - 2 * (stream & 1).astype(np.float32)
        for part in self.parts:
            if part.block.a == "gaussian":
                a[part.a] = seeds.gaussian_table()[stream[part.a]]
            elif part.block.a == "one":
                a[part.a] = 1
            elif part.block.a == "identity":
                a[part.a] = np.eye(part.block.s, dtype=np.float32).ravel()
        return a

    def project(self, weights: Floats, a: Floats) -> Floats:
        """(k,) the dot product of each segment of the trained `weights` (d,) with A. It is 0 for statistics."""
        dots = np.zeros(self.k, np.float32)
        for part in self.parts:
            if (block := part.block).role == "trained":
                own, vectors, whole = weights[part.weights], a[part.a].reshape(-1, block.s), block.size // block.s
                products = dots[part.b].reshape(block.products, -1)
                products[:, :whole] = vectors @ own[: whole * block.s].reshape(whole, block.s).T
                if rest := block.size % block.s:
                    products[:, -1] = vectors[:, :rest] @ own[-rest:]
        return dots

    def per_segment(self, trained: float, statistics: float, *, scaled: bool = False) -> Floats:
        """(k,) a factor for each number of B by its role; if `scaled`, trained ones times their scale."""
        factors = [
            trained * (block.scale if scaled else 1) if block.role == "trained" else statistics
            for block, *_ in self.parts
        ]
        return self.repeat(factors)

    def repeat(self, factors: Sequence[float]) -> Floats:
        """(k,) from one number for each block that moves."""
        return np.array(factors, np.float32).repeat([part.block.k for part in self.parts])

    def mean_squares(self, b: Floats) -> NDArray[np.float64]:
        """Of B (k,), in each trained block."""
        trained = (b[part.b] for part in self.parts if part.block.role == "trained")
        return np.array([np.einsum("i,i", each, each, dtype=np.float64) / len(each) for each in trained])

    def norm(self, b: Floats) -> float:
        """The length of the change that B (k,) makes to the trained weights: a block counts |A|^2 times."""
        squares = zip(self.parts, self.mean_squares(b).tolist(), strict=False)
        return sum(part.block.a_squared * part.block.k * square for part, square in squares) ** 0.5
