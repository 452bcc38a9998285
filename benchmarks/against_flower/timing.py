"""One stopwatch for both sides."""

import statistics
import time
from collections.abc import Callable

_LEAST_CALLS, _LEAST_S = 3, 0.7


def median_s(work: Callable[[], object]) -> float:
    """The median time of `work`, after one call to warm up."""
    work()
    times_s: list[float] = []
    while len(times_s) < _LEAST_CALLS or sum(times_s) < _LEAST_S:
        start = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start)
    return statistics.median(times_s)
