"""Step sizes that need no tuning.

In a whitened layout, devices find the length of their own steps, and the rate only warms them up and winds them down.

In the others, a round moves each block by a set fraction, the pace, of its weights' own size, however large or small
the gradients are. The devices' rate follows, so that their steps are about as long as the aggregator's.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from ..settings import Settings

_MEMORY = 0.9  # of the running mean squares, a round
_LONGEST_STEP = 2.0  # times the pace
_FURTHEST = 8.0  # times the pace, that a device may go in a round
_WARM_UP_ROUNDS = 5
_WHITENED_WARM_UP_ROUNDS = 3
_MOST_BOOST = 1e3  # of one block over the model as a whole
_MOST_RATE = 30.0  # times the first
_ENDLESS_ROUNDS = 200  # after which an endless run's steps shrink as 1 / sqrt(round)


def schedule(settings: Settings, round: int) -> float:
    """What scales the steps of the round that follows `round` committed ones. Annealing A's variance does the same."""
    variance = 1 / (1 + settings.variance_decay * round)
    if settings.schedule == "constant":
        return variance
    if settings.schedule == "endless":
        return variance / math.sqrt(1 + round / _ENDLESS_ROUNDS) / 2
    return variance * (1 + math.cos(math.pi * round / settings.rounds)) / 2


def draw(settings: Settings, round: int) -> int:
    """Which A that round uses: the first until the warm-up ends, then a new one every so many rounds, or never."""
    since = round - settings.redraw_after
    return 1 if since < 0 or not settings.redraw_every else 1 + round - since % settings.redraw_every


@dataclass
class Pace:
    """What is stored between rounds. `squares` is each block's running mean of (B / rate)^2.

    `backoff` multiplies every step size, and is halved at each rollback.
    """

    squares: list[float] = field(default_factory=list)
    backoff: float = 1.0


class Pacer:
    def __init__(self, layout: Layout, settings: Settings, state: Pace) -> None:
        self._layout, self._settings, self.state = layout, settings, state
        blocks = [part.block for part in layout.parts if part.block.role == "trained"]
        self._sizes = np.array([block.size for block in blocks], float)
        self._strides = np.array([block.stride for block in blocks])

    def _overall(self, squares: np.ndarray) -> float:
        return math.sqrt(self._sizes @ squares / self._sizes.sum())

    def _pace(self, round: int) -> float:
        """A longer run goes slower, since the noise of its steps has longer to add up."""
        settings = self._settings
        horizon = (
            (_ENDLESS_ROUNDS / max(settings.rounds, _ENDLESS_ROUNDS)) ** 0.25 if settings.schedule == "cosine" else 1
        )
        warmth = min(1, (round + 1) / _WARM_UP_ROUNDS)
        return settings.pace * horizon * warmth * schedule(settings, round) * self.state.backoff

    def rate(self, round: int) -> float:
        settings = self._settings
        first = settings.rate * schedule(settings, round) * self.state.backoff
        if self._layout.whitened:
            return first * min(1, (round + 1) / _WHITENED_WARM_UP_ROUNDS)
        if not settings.pace or not any(self.state.squares):
            return first
        wanted = self._pace(round) * self._overall(self._strides**2) / settings.server_rate
        return min(wanted / self._overall(np.array(self.state.squares)), _MOST_RATE * first)

    def clip(self, round: int) -> float:
        """The furthest that one local step may move the weights."""
        return _FURTHEST * self._pace(round) * math.sqrt(self._sizes @ self._strides**2) / self._settings.steps

    def step(self, b: Floats, rate: float, round: int) -> Floats:
        """The mixed B (k,) as it is to be applied. Statistics are left as they are."""
        layout, settings = self._layout, self._settings
        if not settings.pace or layout.whitened:
            return b * layout.per_segment(settings.server_rate, 1)
        squares = layout.mean_squares(b) / rate**2
        running = _MEMORY * np.array(self.state.squares) + (1 - _MEMORY) * squares if self.state.squares else squares
        self.state.squares = running.tolist()
        lengths = rate * np.sqrt(np.maximum(running, squares / _LONGEST_STEP**2)) + 1e-30
        # A block with next to no gradient, such as a bias before BatchNorm, holds only rounding noise.
        most = _MOST_BOOST * self._overall(self._strides**2) / self._overall(lengths**2)
        factors = self._pace(round) * np.minimum(self._strides / lengths, most)
        return b * layout.repeat([*factors.tolist(), 1][: len(layout.parts)])
