"""What a side has spent by the end of each round. Both sides' CPU time is read alike, from outside."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.photos_against_flower.case import TARGET
from benchmarks.shared.watching import Watched


class Spent(NamedTuple):
    """By all devices together, from their start to the end of `round`. `accuracy` is on the test photos."""

    round: int
    accuracy: float
    updates: int
    cpu_s: float
    bytes_up: int
    bytes_down: int


class Side(NamedTuple):
    peak_rss_bytes: int
    rounds: list[Spent]

    @property
    def at_target(self) -> Spent:
        """The first round that reaches the target, or else the last."""
        return next((spent for spent in self.rounds if spent.accuracy >= TARGET), self.rounds[-1])


class CpuLog:
    """The CPU time of some processes since they started, as of each call of `sample`."""

    def __init__(self, processes: Sequence[Watched]) -> None:
        self._latest_s = {psutil.Process(each.process.pid): 0.0 for each in processes}
        self._samples: list[tuple[float, float]] = []

    def sample(self) -> None:
        now_s = time.time()
        for process in self._latest_s:
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                self._latest_s[process] = times.user + times.system + times.children_user + times.children_system
        self._samples.append((now_s, sum(self._latest_s.values())))

    def cpu_s(self, *, by_s: float) -> float:
        """At the first sample that is not before `by_s`, a time since the epoch."""
        return next(cpu_s for sampled_s, cpu_s in self._samples if sampled_s >= by_s)
