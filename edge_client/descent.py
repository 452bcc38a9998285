"""From a batch's gradient to a change of B: the optimiser of one round's local training."""

from typing import NamedTuple

import numpy as np

from ..core.method import codec
from ..core.method.layout import Layout
from ..core.method.seeds import Floats
from ..core.protocol.messages import Training
from .whitening import Whitener


class BatchGradient(NamedTuple):
    """A batch's mean loss, its gradient (k,) by B, and for each block with a rank the mean z z^T (r, r) of z = A x."""

    loss: float
    gradient: Floats
    moments: list[Floats]


class Descent:
    """`b` (k,) starts at zero. Statistics take none of the options: each step just moves them to their new values."""

    def __init__(
        self, layout: Layout, training: Training, *, weights: Floats, a: Floats, whitener: Whitener | None
    ) -> None:
        self._layout, self._training, self._whitener = layout, training, whitener
        self._guide = codec.decode(training.guide, layout) if training.guide else None
        self._decay = training.weight_decay * layout.project(weights, a) if training.weight_decay else None
        self._velocity = np.zeros(layout.k, np.float32) if training.momentum else None
        self.b = np.zeros(layout.k, np.float32)

    def step(self, batch: BatchGradient) -> None:
        """The batch's gradient is overwritten, to save memory."""
        layout, training, gradient = self._layout, self._training, batch.gradient
        self._add_penalties(gradient)
        if self._whitener:
            step = self._whitener.step(gradient, loss=batch.loss, moments=batch.moments, rate=training.rate)
        else:
            rates = layout.per_segment(trained=training.rate, statistics=1, scaled=True)
            step = np.multiply(gradient, rates, out=gradient)
        if self._velocity is not None:
            self._velocity *= layout.per_segment(trained=training.momentum, statistics=0)
            self._velocity += step
            step[:] = self._velocity
        if self._guide is not None:
            step -= layout.per_segment(trained=training.alpha, statistics=0) * (step + self._guide)
        if training.clip and (length := layout.norm(step)) > training.clip:
            step *= layout.per_segment(trained=training.clip / length, statistics=1)
        self.b -= step

    def _add_penalties(self, gradient: Floats) -> None:
        """The gradients by B of proximal / 2 * |B x A|^2 and weight_decay / 2 * |weights + B x A|^2."""
        if pull := self._training.proximal + self._training.weight_decay:
            blocks = (part.block for part in self._layout.parts)
            gradient += self.b * self._layout.repeat(
                [pull * each.a_squared if each.role == "trained" else 0 for each in blocks]
            )
        if self._decay is not None:
            gradient += self._decay
