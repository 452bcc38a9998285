"""The whitened step. docs/reference/method.md says why it learns faster than a plain one."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.method.layout import Layout
from ..core.method.seeds import Floats

_DAMPING = 0.1  # times the mean of a moment's diagonal
_POLYAK = 1.5  # times the loss
_SHARE_OF_CHANCE = 0.45


def most_descent(loss: float, *, classes: int) -> float:
    """How far the loss may drop in one step, if it were linear.

    Squared error shrinks with the error. Cross-entropy shrinks faster, once rows are sorted rightly, so steps in
    proportion to it would stall. Below chance's loss, they are therefore held at a share of that.
    """
    if classes < 2:
        return _POLYAK * abs(loss)  # only the user's own loss can be negative
    chance = math.log(classes)
    return _SHARE_OF_CHANCE * chance + _POLYAK * max(0.0, loss - chance)


class Whitener:
    """Lasts for one round, since A changes after it. What it learns of the inputs never leaves the device."""

    def __init__(self, layout: Layout, *, classes: int, coverage: float) -> None:
        """`coverage` is the share of the classes that the device has. With few, its inputs say less of the fleet's."""
        self._damping = _DAMPING / coverage**1.5
        self._layout, self._layers = layout, [part for part in layout.parts if part.block.rank]
        self._trained = slice(sum(block.k for block in layout.blocks if block.role == "trained"))
        self._sums = [np.zeros((part.block.rank, part.block.rank)) for part in self._layers]
        self._inverses = [np.eye(part.block.rank, dtype=np.float32) for part in self._layers]
        self._scales = layout.per_segment(trained=1, statistics=1, scaled=True)
        self._classes, self._steps = classes, 0

    def step(self, gradient: Floats, *, loss: float, moments: Sequence[Floats], rate: float) -> Floats:
        """To subtract from B (k,): rate * min(1, most_descent / <gradient, D>) * D, for D = scale * S^-1 gradient.

        S (r, r) is the mean of a layer's `moments` in this round so far, damped. A block with no rank has S = 1.
        """
        self._observe(moments)
        direction = gradient * self._scales
        for part, inverse in zip(self._layers, self._inverses, strict=True):
            direction[part.b] = (inverse @ direction[part.b].reshape(len(inverse), -1)).ravel()
        descent = float(gradient[self._trained] @ direction[self._trained])
        most = most_descent(loss, classes=self._classes)
        direction[self._trained] *= rate * (most / descent if descent > most else 1.0)
        return direction

    def _observe(self, moments: Sequence[Floats]) -> None:
        """Inverting is slow, and the mean soon settles, so S is renewed only at steps 1, 2, 4, 8 and so on."""
        self._steps += 1
        for total, moment, inverse in zip(self._sums, moments, self._inverses, strict=True):
            total += moment
            if self._steps.bit_count() == 1:
                diagonal = float(total.trace()) / len(total)
                if 0 < diagonal < math.inf:  # or the layer has had only zeros, or training has diverged
                    undamped = total.diagonal().copy()  # damping it in place spares two copies of a large matrix
                    np.fill_diagonal(total, undamped + self._damping * diagonal)
                    np.multiply(np.linalg.inv(total), self._steps, out=inverse)
                    np.fill_diagonal(total, undamped)
