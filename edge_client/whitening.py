"""The whitened step. docs/reference/method.md says why it learns faster than a plain one."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.method.layout import Layout
from ..core.method.seeds import Floats

_DAMPING = 0.1  # times the mean of a moment's diagonal
_MOST_DESCENT = 1.5  # times the loss: how far it would drop in one step, if it were linear


class Whitener:
    """Lasts for one round, since A changes after it. What it learns of the inputs never leaves the device."""

    def __init__(self, layout: Layout, *, coverage: float) -> None:
        """`coverage` is the share of the classes that the device has. With few, its inputs say less of the fleet's."""
        self._damping = _DAMPING / coverage**1.5
        self._layout, self._layers = layout, [part for part in layout.parts if part.block.rank]
        self._trained = slice(sum(block.k for block in layout.blocks if block.role == "trained"))
        self._sums = [np.zeros((part.block.rank, part.block.rank)) for part in self._layers]
        self._steps = 0

    def step(self, gradient: Floats, *, loss: float, moments: Sequence[Floats], rate: float) -> Floats:
        """What to subtract from B (k,): rate * min(1, 1.5 loss / <gradient, D>) * D, for D = scale * S^-1 gradient.

        S (r, r) is the mean of a layer's `moments` in this round so far, damped. A block with no rank has S = 1.
        """
        self._steps += 1
        direction = gradient * self._layout.per_segment(trained=1, statistics=1, scaled=True)
        for part, total, moment in zip(self._layers, self._sums, moments, strict=True):
            total += moment
            rank = part.block.rank
            diagonal = float(total.trace()) / rank
            if 0 < diagonal < math.inf:  # or the layer has had only zeros, or training has diverged
                damped = (total + self._damping * diagonal * np.eye(rank)) / self._steps
                direction[part.b] = np.linalg.solve(damped, direction[part.b].reshape(rank, -1)).ravel()
        descent = float(np.einsum("i,i", gradient[self._trained], direction[self._trained], dtype=np.float64))
        most = _MOST_DESCENT * max(loss, 0.0)
        direction[self._trained] *= rate * (most / descent if descent > most else 1.0)
        return direction
