"""How good the model is, and how evenly it serves the devices."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..store.database import TEST_SET, Store

_POOLED = """
SELECT round,
    sum(accuracy * rows) / sum(iif(accuracy IS NULL, 0.0, rows)) AS accuracy, min(accuracy) AS worst_accuracy,
    sum(loss * rows) / sum(iif(loss IS NULL, 0.0, rows)) AS loss, max(loss) AS worst_loss
FROM scores WHERE device != ? AND round BETWEEN ? AND ? GROUP BY round
"""
_UNSCORED = dict.fromkeys(("accuracy", "worst_accuracy", "loss", "worst_loss"))


def evaluations(store: Store, first: int = 0, last: int = 2**62) -> list[dict[str, Any]]:
    """Each evaluation in that range of rounds. It pools the devices' held-out rows, or else is the common test's."""
    pooled = {row["round"]: row for row in store.all(_POOLED, TEST_SET, first, last)}
    query = "SELECT round, accuracy, loss FROM scores WHERE device = ? AND round BETWEEN ? AND ?"
    common = {row["round"]: row for row in store.all(query, TEST_SET, first, last)}
    result = []
    for round in sorted(pooled.keys() | common.keys()):
        point: dict[str, Any] = {"round": round} | _UNSCORED | pooled.get(round, {})
        for metric in ("accuracy", "loss"):
            point[f"test_{metric}"] = common.get(round, {}).get(metric)
            if point[metric] is None:
                point[metric] = point[f"test_{metric}"]
        result.append(point)
    return result


def evaluation(store: Store, round: int | None = None) -> dict[str, Any]:
    """The scores at `round`, or the latest, with each device's accuracy (`devices`) and loss (`losses`)."""
    round = store.one("SELECT max(round) FROM scores") if round is None else round
    found = [] if round is None else evaluations(store, round, round)
    rows = store.all("SELECT device, accuracy, loss FROM scores WHERE round = ? AND device != ?", round, TEST_SET)
    return (found[0] if found else {"round": round, "test_accuracy": None, "test_loss": None} | _UNSCORED) | {
        "devices": {row["device"]: row["accuracy"] for row in rows},
        "losses": {row["device"]: row["loss"] for row in rows},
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
    for whose in ("device != ?", "device = ?"):
        hits, chances = Counter[int](), Counter[int]()
        for (text,) in store.db.execute(f"SELECT tallies FROM scores WHERE round = ? AND {whose}", (round, TEST_SET)):
            for label, actual, predicted, correct in json.loads(text or "[]"):
                hits[label] += 2 * correct
                chances[label] += actual + predicted
        if scores := [hits[label] / count for label, count in chances.items() if count]:
            return statistics.fmean(scores)
    return None
