"""From m vectors (k,) to one. Only the mean uses weights; the others are for fleets in which many may lie."""

from collections.abc import Sequence

import numpy as np

from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from .weighting import Doubles

_OUTLYING = 0.2  # the share of a cohort that trimming and Krum expect to be bad


def weighted_sum(vectors: Sequence[Floats], factors: Doubles) -> Floats:
    """Added up in the order given, so the bits do not depend on a library's threads."""
    total = np.zeros_like(vectors[0])
    for factor, vector in zip(factors.tolist(), vectors, strict=True):
        total += factor * vector
    return total


def trimmed_mean(vectors: Sequence[Floats], cut: int) -> Floats:
    """Each number's mean without its `cut` lowest and highest values."""
    return np.sort(vectors, axis=0)[cut : len(vectors) - cut].mean(axis=0)


def krum(vectors: Sequence[Floats], layout: Layout, bad: int) -> int:
    """Which vector is nearest to its m - bad - 2 nearest neighbours."""
    scaled = np.array(vectors, np.float64) * np.sqrt(layout.repeat([part.block.s for part in layout.parts]))
    products = scaled @ scaled.T
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    return int(np.sort(squares, axis=1)[:, : 1 + max(1, len(vectors) - bad - 2)].sum(axis=1).argmin())


def combine(
    how: str, vectors: Sequence[Floats], weights: Doubles, factors: Doubles, layout: Layout
) -> tuple[Floats, Doubles]:
    """The result, and the weights that it in fact used. `factors` shorten each vector in a mean."""
    count = len(vectors)
    bad = min(max(1, int(_OUTLYING * count)), (count - 1) // 2)
    if how == "mean":
        return weighted_sum(vectors, weights * factors), weights
    if how == "krum":
        chosen = krum(vectors, layout, bad)
        return vectors[chosen].copy(), np.eye(count)[chosen]
    return trimmed_mean(vectors, bad if how == "trimmed" else (count - 1) // 2), np.full(count, 1 / count)
