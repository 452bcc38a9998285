"""Notices when training has run away, from the devices' losses on the global model."""

import math
from dataclasses import dataclass

_MEMORY = 0.8
_SETTLING_ROUNDS = 10
_SHARE_OF_CHANCE = 0.3
_HEALTHY, _RUNAWAY = 1.2, 2.0


@dataclass
class Trend:
    """`healthy_round` is the last model at which the running loss was near its lowest."""

    first: float = 0.0
    running: float = 0.0
    lowest: float = 0.0
    count: int = 0
    healthy_round: int = 0

    def has_run_away(self, loss: float, round: int, *, classes: int) -> bool:
        """Take the median loss at `round`. True once it stays far above its lowest, and above where it began.

        A loss far below chance doubles from one cohort to the next by luck alone, so it is never a runaway.
        """
        self.count += 1
        self.running += (loss - self.running) * max(1 - _MEMORY, 1 / self.count)
        if self.count == 1:
            self.first = self.lowest = loss
        if self.count >= _SETTLING_ROUNDS:
            self.lowest = min(self.lowest, self.running)
        rise = min(loss, self.running) - self.lowest
        if max(loss, self.running) - self.lowest <= (_HEALTHY - 1) * abs(self.lowest):
            self.healthy_round = round
        return (
            self.count > 2
            and rise > (_RUNAWAY - 1) * abs(self.lowest)
            and min(loss, self.running) > self.first + abs(self.first) / 2
            and (not classes or min(loss, self.running) > _SHARE_OF_CHANCE * math.log(classes))
        )

    def rolled_back(self, round: int) -> None:
        self.running, self.healthy_round = self.lowest, round
