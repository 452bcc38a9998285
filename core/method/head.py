"""A classifier's last layer in closed form, by linear discriminant analysis.

Each device sends one vector of sums over its rows. The head depends only on the total of those vectors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
_CONFIDENCE = 0.25  # real classes are not Gaussian, so the plain solution is too sure of itself


class HeadSums(NamedTuple):
    """Over the head's inputs z (D,): each class's `rows` (C,) and `totals` (C, D), and the sum of z z^T (D, D).

    A class with too few rows has zeros for the first two. Its rows are in `products` less their mean, which adds
    `centred_rows` degrees of freedom.
    """

    rows: Doubles
    totals: Doubles
    products: Doubles
    centred_rows: float

    def as_vector(self) -> NDArray[np.float32]:
        triangle = (row[place:] for place, row in enumerate(self.products))
        return np.concatenate([[self.centred_rows], self.rows, self.totals.ravel(), *triangle], dtype=np.float32)

    @classmethod
    def from_vector(cls, vector: NDArray[np.floating], *, classes: int, inputs: int) -> "HeadSums":
        centred, rows, totals, triangle = np.split(vector.astype(np.float64), np.cumsum([1, classes, classes * inputs]))
        products, upper = np.empty((inputs, inputs)), np.triu_indices(inputs)
        products[upper] = products.T[upper] = triangle
        return cls(rows=rows, totals=totals.reshape(classes, inputs), products=products, centred_rows=centred.item())


def vector_size(*, classes: int, inputs: int) -> int:
    return 1 + classes * (1 + inputs) + inputs * (inputs + 1) // 2


def shrinkage(*, inputs: int, rows: float) -> float:
    """How far the covariance is moved towards a multiple of the identity. Fewer rows need more."""
    return max(0.001, (inputs / (inputs + rows)) ** 2)


def solve(sums: HeadSums) -> tuple[Doubles, Doubles] | None:
    """The weight (C, D) and bias (C,), or None without two classes to tell apart.

    The scores of the classes that have rows average to 0, and those of any others are 0.
    """
    present = sums.rows > 0
    rows, totals = sums.rows[present], sums.totals[present]
    freedom, inputs = rows.sum() - len(rows) + sums.centred_rows, len(sums.products)
    if len(rows) < 2 or freedom < 1:
        return None
    means = totals / rows[:, None]
    centre = means.mean(axis=0)
    covariance = (sums.products - totals.T @ means) / freedom
    variance = max(covariance.trace() / inputs, 0.01 * means.var(axis=0).mean())  # rows may never vary in a class
    if not variance > 0:
        return None
    share = shrinkage(inputs=inputs, rows=freedom)
    directions = np.linalg.solve((1 - share) * covariance + share * variance * np.eye(inputs), (means - centre).T).T
    offsets = np.log(rows) - (directions * (means + centre)).sum(axis=1) / 2
    weight, bias = np.zeros_like(sums.totals), np.zeros_like(sums.rows)
    weight[present], bias[present] = _CONFIDENCE * directions, _CONFIDENCE * (offsets - offsets.mean())
    return weight, bias
