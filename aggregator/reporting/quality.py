"""How good the model is, and how evenly it serves the devices."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

from ..store.database import Store
from ..store.tables.scores import Evaluation


def evaluation(store: Store, round: int | None = None) -> dict[str, Any]:
    """The scores at `round`, or the latest, with each device's accuracy (`devices`) and loss (`losses`)."""
    if round is None:
        round = store.scores.latest_round()
    if round is None:
        return dict.fromkeys(Evaluation._fields) | {"devices": {}, "losses": {}}
    scores = store.scores.by_device(round)
    return store.scores.evaluation(round)._asdict() | {
        "devices": {name: score.accuracy for name, score in scores.items()},
        "losses": {name: score.loss for name, score in scores.items()},
    }


def fairness(scores: Iterable[float | None], metric: str) -> dict[str, Any]:
    """Each device counts once. The worst and best 5% are means over at least one device."""
    ranked = sorted((score for score in scores if score is not None), reverse=metric == "loss")
    tail = math.ceil(len(ranked) / 20)
    return {
        "metric": metric,
        "devices": len(ranked),
        "variance": statistics.pvariance(ranked) if ranked else None,
        "worst_5_percent": statistics.fmean(ranked[:tail]) if ranked else None,
        "best_5_percent": statistics.fmean(ranked[-tail:]) if ranked else None,
    }


def macro_f1(store: Store, round: int | None) -> float | None:
    """The mean of 2 * correct / (actual + predicted) over the classes that occur, on the rows that accuracy pools."""
    if round is None:
        return None
    for on_test_set in (False, True):
        classes = store.scores.class_totals(round, on_test_set=on_test_set)
        occurring = [counts for counts in classes if counts.actual + counts.predicted]
        if scores := [2 * counts.correct / (counts.actual + counts.predicted) for counts in occurring]:
            return statistics.fmean(scores)
    return None
