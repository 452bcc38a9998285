"""Adds up a meter's intervals, and learns its idle level. It has no clock and does no I/O."""

from collections import deque
from typing import NamedTuple

MOST_WATTS = 4000.0
_IDLE_SAMPLES, _FEWEST_IDLE_SAMPLES = 63, 3


class Reading(NamedTuple):
    """Both are cumulative. Time in which nothing was measured is in neither."""

    joules: float = 0.0
    metered_s: float = 0.0


class EnergyTally:
    """`settle_s` is how long the meter takes to forget a load. Another thread may read the two results."""

    def __init__(self, settle_s: float) -> None:
        self.reading = Reading()
        self.idle_watts: float | None = None
        self._settle_s, self._quiet_s = settle_s, 0.0
        self._idle: deque[float] = deque(maxlen=_IDLE_SAMPLES)

    def add(self, joules: float, seconds: float, *, idle: bool) -> None:
        """An interval of impossible power is left out: a counter was reset, or the sensor gave nonsense."""
        settled = idle and self._quiet_s >= self._settle_s
        self._quiet_s = self._quiet_s + seconds if idle else 0.0
        if not (seconds > 0 and 0 <= joules <= MOST_WATTS * seconds):
            return
        self.reading = Reading(self.reading.joules + joules, self.reading.metered_s + seconds)
        if settled:
            self._idle.append(joules / seconds)
            if len(self._idle) >= _FEWEST_IDLE_SAMPLES:
                self.idle_watts = sorted(self._idle)[len(self._idle) // 2]
