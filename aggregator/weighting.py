"""How much each device's update counts."""

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

WEIGHT_CAP = 2.0  # times the uniform share
ROWS_CAP = 4.0  # times the median
LENGTH_CAP = 3.0  # times the median


def entropy_weights(rows: Doubles, losses: Doubles, tau: float) -> Doubles:
    """FedEBA+: p_i is proportional to n_i * exp(F_i / tau). All (m,)."""
    # The floor leaves every device a share that capping can scale up.
    weights = rows * np.exp(np.maximum((losses - losses.max()) / tau, -500))
    return weights / weights.sum()


def capped(weights: Doubles, cap: float) -> Doubles:
    """Weights (m,) with none above `cap`. The excess goes to the others, in proportion."""
    full = np.zeros(len(weights), bool)
    while (over := ~full & (weights > cap * (1 + 1e-9))).any():
        full |= over
        weights = np.where(full, cap, weights / weights[~full].sum() * (1 - cap * full.sum()))
    return weights


def bounded(values: Doubles, times_median: float) -> Doubles:
    """Values (m,) with none above a multiple of the lower median, which one device in two cannot raise."""
    return np.minimum(values, times_median * np.sort(values)[(len(values) - 1) // 2])
