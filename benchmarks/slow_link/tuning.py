"""Tunes Flower off the link, in its environment: ACCURACY LINK_S_A_ROUND WEIGHTS DATA...

It varies one thing at a time until nothing helps, and prints a JSON line for each trial. A trial's cost is an estimate
of its time on the link: for each round, the transfers, and the clients' steps shared among this machine's cores.
"""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.slow_link.peer import Tuning, rehearse

_FIRST = Tuning(steps=100, rate=0.03, momentum=0.9, server_momentum=0.0)
_AXES = (
    [{"server_momentum": each} for each in (0.0, 0.3, 0.6, 0.9)],
    [
        *({"rate": rate, "momentum": 0.9} for rate in (0.015, 0.03, 0.06)),
        *({"rate": rate, "momentum": 0.0} for rate in (0.1, 0.2)),
    ],
    [{"steps": each} for each in (25, 50, 100, 200, 400)],
)
_MOST_ROUNDS = 30


def tune(wanted: float, link_s: float, weights: str, data: list[Path]) -> Tuning:
    costs_s: dict[Tuning, float] = {}

    def trial(tuning: Tuning) -> float:
        """It is given up once another round would put it behind the best."""
        best_s, started_s = min(costs_s.values(), default=float("inf")), time.process_time()
        for round, accuracy in enumerate(rehearse(tuning, 0, weights, data), 1):
            cost_s = round * link_s + (time.process_time() - started_s) / min(len(data), os.cpu_count() or 1)
            if accuracy >= wanted or round == _MOST_ROUNDS or cost_s * (round + 1) / round > best_s:
                break
        outcome = {"rounds": round, "accuracy": accuracy, "estimated_s": cost_s if accuracy >= wanted else None}
        print(json.dumps(tuning._asdict() | outcome), flush=True)
        return outcome["estimated_s"] or float("inf")

    best, before = _FIRST, None
    while best != before:
        before = best
        for axis in _AXES:
            for tuning in [best._replace(**change) for change in axis]:
                if tuning not in costs_s:
                    costs_s[tuning] = trial(tuning)
            best = min(costs_s, key=costs_s.__getitem__)
    return best


if __name__ == "__main__":
    accuracy, link_s, weights, *data = sys.argv[1:]
    print(json.dumps({"best": tune(float(accuracy), float(link_s), weights, list(map(Path, data)))._asdict()}))
