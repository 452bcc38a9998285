"""One cell of the learning benchmark: a task, its settings and a seed, simulated on one thread."""

import dataclasses
import hashlib
import json
import logging
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.learning.faults import RARE_CLASS, Fault
from benchmarks.learning.tasks import TASKS, bundle_of, cache_folder, table_of
from edgemapo.aggregator.reporting.costs import fedavg_bytes
from edgemapo.aggregator.reporting.quality import fairness
from edgemapo.aggregator.rounds.course import Aggregator
from edgemapo.aggregator.settings import Settings, resolve
from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import DivergedError
from edgemapo.core.files import write_file
from edgemapo.core.method.codec import Coding
from edgemapo.core.method.seeds import Floats
from edgemapo.edge_client.data.table import Array, Dataset, prepare
from edgemapo.edge_client.trainer import Trainer
from edgemapo.simulation.simulator import simulate

Result = dict[str, Any]
_AVERAGED = ("accuracy", "loss", "variance", "worst_5_percent", "rare_class")
_DEALING = ("split", "devices", "shards", "concentration")


class Cell(NamedTuple):
    """The arguments of `run_cell`, with a place in the cache."""

    task: str
    settings: dict[str, Any]
    seed: int
    split: str
    fault: str
    evaluations: int
    last: int

    def path(self, bundle: Bundle) -> Path:
        """Named by every setting, defaults included, and by the bundle's hash."""
        dealing, chosen = _options(self.task, self.settings, self.seed)
        full = self._replace(settings=dealing | dataclasses.asdict(resolve(bundle, chosen)))
        key = json.dumps([full, TASKS[self.task].most_held_out, bundle.sha256.hex()], sort_keys=True)
        return cache_folder() / f"{self.task}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"

    def run_into(self, path: Path) -> tuple[Path, Result]:
        write_file(path, json.dumps(result := run_cell(**self._asdict())))
        return path, result


def _options(task: str, settings: dict[str, Any], seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """How the rows are dealt, and the run's settings."""
    chosen = TASKS[task].options | {"evaluate_every": 0} | settings | {"seed": seed}
    return {key: chosen.pop(key) for key in _DEALING if key in chosen}, chosen


class _Judge:
    """Scores the global model on clean held-out rows, outside the run's traffic and CPU time."""

    def __init__(self, bundle: Bundle, settings: Settings, data: Dataset, evaluations: int) -> None:
        self._bundle, self._layout, self._data = bundle, settings.layout, data
        self._classes = len(bundle.manifest.rows.classes)
        self._due = {math.ceil(settings.rounds * (step + 1) / evaluations) for step in range(evaluations)}
        self._label_shares: list[Array] = []
        self._began_s = time.process_time()
        self.history: list[Result] = []

    def meet(self, data: Dataset) -> None:
        if self._classes:
            counts = np.bincount(data.y[data.train].ravel(), minlength=self._classes)
            self._label_shares.append(counts / counts.sum())
        self._began_s = time.process_time()

    def score(self, weights: Floats) -> Result:
        """In points. A device's accuracy is each class's, weighted by the device's training labels.

        For a regression, the accuracy is R^2: the share of the held-out targets' variance that the model explains.
        """
        scored = Trainer(self._bundle, self._layout, weights).score(self._data)
        if not self._classes:
            variance = np.var(self._data.y[self._data.test] / self._bundle.manifest.rows.target_std[0])
            return dict.fromkeys(_AVERAGED, math.nan) | {
                "accuracy": 100 * (1 - scored.loss / float(variance)),
                "loss": scored.loss,
            }
        actual, correct = np.zeros((2, self._classes))
        for tally in scored.tallies:
            actual[tally.label], correct[tally.label] = tally.actual, tally.correct
        by_class = 100 * correct / np.maximum(actual, 1)
        return {
            "accuracy": 100 * correct.sum() / actual.sum(),
            "loss": scored.loss,
            "rare_class": by_class[RARE_CLASS],
            **fairness((float(shares @ by_class) for shares in self._label_shares), "accuracy"),
        }

    def watch(self, aggregator: Aggregator) -> None:
        if (round := aggregator.history.round) not in self._due:
            return
        self._due.remove(round)
        cpu_s = time.process_time() - self._began_s
        spent = aggregator.store.answers.totals()
        costs = _traffic(self._bundle, spent.bytes_up + spent.bytes_down, spent.devices, spent.updates)
        costs |= {"round": round, "cpu_s": cpu_s, "clock_s": aggregator.now}
        costs["down_per_update"] = (spent.bytes_down - spent.devices * self._bundle.path.stat().st_size) / spent.updates
        self.history.append(self.score(aggregator.history.weights) | costs)
        self._began_s = time.process_time() - cpu_s


def _traffic(bundle: Bundle, bytes: float, devices: int, updates: float) -> Result:
    return {
        "bytes": bytes - devices * bundle.path.stat().st_size,
        "bytes_with_bundle": bytes,
        "fedavg_bytes": 2 * fedavg_bytes(bundle.manifest) * updates,
    }


def run_cell(
    task: str,
    settings: dict[str, Any],
    seed: int = 0,
    split: str = "validation",
    fault: str = "none",
    evaluations: int = 20,
    last: int = 5,
) -> Result:
    """Simulate, with no cache. Scores are in points, and are means of the `last` of the `evaluations`.

    `bytes` is all traffic but the bundle's download. `history` has the scores and costs at each evaluation.
    Its bytes are those that devices had reported by then, so they lack what each has moved since its last answer.
    """
    bundle, table = bundle_of(task), table_of(task, split)
    dealing, chosen = _options(task, settings, seed)
    full = resolve(bundle, chosen)
    coding = Coding(full.bits_up, full.coarseness_up, full.keep)
    faults = Fault(fault, bundle.layout(full.layout), coding, table, seed)
    judge = _Judge(bundle, full, prepare(table, bundle.manifest.rows), evaluations)
    result = {"settings": dataclasses.asdict(full), "history": judge.history, "diverged": False}
    first = judge.score(bundle.initial_weights())
    result |= {"first_loss": first["loss"], "first_accuracy": first["accuracy"]}

    def alter_data(name: str, data: Dataset) -> Dataset:
        judge.meet(data)
        return faults.data(name, data)

    hooks: dict[str, Any] = {"alter_data": alter_data, "alter_update": faults.update, "on_tick": judge.watch}
    hooks["duration_s"] = faults.duration_s
    logging.disable(logging.WARNING)  # the result counts the events
    try:
        with tempfile.TemporaryDirectory(prefix="edgemapo-learning-") as folder:
            report = simulate(bundle.path, faults.dealt(), folder, threads=1, **hooks, **dealing, **chosen)
    except DivergedError:
        return result | {"diverged": True}
    finally:
        logging.disable(logging.NOTSET)
    if not math.isfinite(judge.history[-1]["loss"]):
        return result | {"diverged": True}
    odd, odd_cohort = report["devices"][faults.odd_one], full.per_round or len(report["devices"])
    devices, total = report["devices"].values(), report["bytes_up"] + report["bytes_down"]
    return (
        result
        | {key: statistics.fmean(point[key] for point in judge.history[-last:]) for key in _AVERAGED}
        | _traffic(bundle, total, len(devices), sum(device["updates"] for device in devices))
        | {key: report[key] for key in ("k", "bytes_up", "events")}
        | {"cpu_s": judge.history[-1]["cpu_s"], "round_s": judge.history[-1]["clock_s"] / full.rounds}
        | {"down_per_update": judge.history[-1]["down_per_update"], "trained": sum(bool(d["updates"]) for d in devices)}
        | {"lowest_accuracy": min(point["accuracy"] for point in judge.history)}
        | {"its_accuracy": 100 * (odd["accuracy"] or math.nan), "its_weight": (odd["mean_weight"] or 0) * odd_cohort}
        | {f"fifth_{key}": _against_all(report["devices"], faults.fifth, key) for key in ("updates", "mean_weight")}
    )


def _against_all(devices: dict[str, Result], names: list[str], key: str) -> float:
    """The mean of a figure over `names`, as a multiple of its mean over all devices."""
    some, every = (statistics.fmean(devices[name][key] or 0 for name in group) for group in (names, devices))
    return some / every
