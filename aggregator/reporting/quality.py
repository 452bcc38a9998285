"""How good the model is, and how evenly it serves the devices."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

from ...core.protocol.messages import ClassCounts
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
    """The mean F1 of the classes that occur or, in a multi-label task, of the labels that do."""
    classes = _occurring(store, round, only_ones=store.bundle.manifest.rows.binary_labels > 1)
    return statistics.fmean(_f1([counts]) for counts in classes) if classes else None


def binary_f1(store: Store, round: int | None) -> float | None:
    """The F1 of the 1s of a single-sigmoid or multi-label task, all labels together."""
    ones = _occurring(store, round, only_ones=True) if store.bundle.manifest.rows.binary else []
    return _f1(ones) if ones else None


def _f1(classes: list[ClassCounts]) -> float:
    return 2 * sum(each.correct for each in classes) / sum(each.actual + each.predicted for each in classes)


def _occurring(store: Store, round: int | None, *, only_ones: bool) -> list[ClassCounts]:
    """On the rows that accuracy pools. The 1s of binary labels are the odd classes."""
    for on_test_set in (False, True) if round is not None else ():
        classes = store.scores.class_totals(round or 0, on_test_set=on_test_set)
        if occurring := [counts for counts in classes if counts.actual + counts.predicted]:
            return [counts for counts in occurring if counts.label % 2 or not only_ones]
    return []
