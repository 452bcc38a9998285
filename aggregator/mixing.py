"""From a cohort's updates to one B. Given one A, mixing is linear, so it runs on the k-vectors."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.layout import Layout
from ..core.seeds import Floats
from .settings import Settings
from .weighting import LENGTH_CAP, ROWS_CAP, WEIGHT_CAP, bounded, capped, entropy_weights


class Contribution(NamedTuple):
    rows: int
    loss: float
    b: Floats


class Mix(NamedTuple):
    b: Floats
    weights: dict[str, float]


def mix(contributions: Mapping[str, Contribution], layout: Layout, settings: Settings) -> Mix:
    """The weighted sum (k,) times the server rate, added up in name order so that arrival order is moot."""
    names = sorted(contributions)
    ordered = [contributions[name] for name in names]
    rows = np.array([1 if settings.weighting == "uniform" else each.rows for each in ordered], float)
    losses = np.array([each.loss if settings.weighting == "entropy" else 0 for each in ordered], float)
    if settings.guards:
        weights = capped(entropy_weights(bounded(rows, ROWS_CAP), losses, settings.tau), WEIGHT_CAP / len(names))
        lengths = np.array([layout.norm(each.b) for each in ordered]) + 1e-30
        factors = weights * bounded(lengths, LENGTH_CAP) / lengths
    else:
        factors = weights = entropy_weights(rows, losses, settings.tau)
    total = np.zeros(layout.k, np.float32)
    with np.errstate(all="ignore"):  # the result is checked before it is committed
        for factor, each in zip(factors.tolist(), ordered, strict=True):
            total += factor * each.b
        total *= layout.per_segment(settings.server_rate, 1)
    return Mix(total, dict(zip(names, weights.tolist(), strict=True)))
