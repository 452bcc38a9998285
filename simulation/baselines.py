"""What the same gradient steps achieve with no federation: each device alone, and all rows in one place.

Both train every weight by plain SGD, with a round's worth of steps for each update that the run took.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..aggregator.reporting.quality import fairness
from ..aggregator.store.database import Store
from ..aggregator.strategy.pacing import schedule
from ..core.method import codec, replay
from ..core.protocol.messages import Training
from ..edge_client.data.table import Dataset
from ..edge_client.trainer import Scored, Trainer

_DENSE = "fedavg"
Turn = tuple[int, str, float]  # a round, a device that trained in it, and the rate


def run_baselines(
    store: Store, rows: Dataset, shares: dict[str, Dataset], spread: Callable[..., Iterable[Any]]
) -> dict[str, Any]:
    """Scores on the devices' held-out rows. `shares` are parts of `rows`, and `spread` is `map` or a pool's."""
    bundle, settings = store.bundle, store.settings
    first_rate = settings.rate if settings.layout == _DENSE else bundle.manifest.rates[_DENSE]
    turns = [
        (cohort.round, name, first_rate * schedule(settings, cohort.round - 1))
        for cohort in store.answers.cohorts()
        for name in cohort.devices
    ]
    own: dict[str, list[Turn]] = {name: [] for name in shares}
    for turn in turns:
        own[turn[1]].append(turn)

    def learn(data: Dataset, turns: Sequence[Turn], judges: Iterable[Dataset]) -> list[Scored] | None:
        weights = bundle.initial_weights()
        trainer = Trainer(bundle, _DENSE, weights)
        for round, name, rate in turns:
            training = Training(round, settings.steps, rate, codec.Coding())
            b = trainer.train(data, training, settings.seed, round, name, stays_here=True).b
            if not np.isfinite(b).all():
                return None
            entry = replay.Entry(round, codec.encode(b, trainer.layout, codec.Coding()))
            replay.replay(weights, trainer.layout, settings.seed, [entry])
        scores = [trainer.score(judge) for judge in judges]
        return scores if all(math.isfinite(score.loss) for score in scores) else None

    pooled = replace(rows, train=np.concatenate([share.train for share in shares.values()]))
    jobs = [(pooled, turns, shares.values()), *((share, own[name], [share]) for name, share in shares.items())]
    central, *alone = spread(learn, *zip(*jobs, strict=True))
    local = None if None in alone else [scores[0] for scores in alone]
    steps = len(turns) * settings.steps
    return {"local_only": _figures(list(shares), local, steps), "centralised": _figures(list(shares), central, steps)}


def _figures(names: list[str], scores: list[Scored] | None, steps: int) -> dict[str, Any]:
    """Named as in a report. Accuracy and loss are pooled by rows, and None if training diverged."""
    scored = {name: score for name, score in zip(names, scores or (), strict=False) if score.rows}
    losses = {name: score.loss for name, score in scored.items()}
    accuracies = {
        name: sum(tally.correct for tally in score.tallies) / sum(tally.actual for tally in score.tallies)
        for name, score in scored.items()
        if score.tallies
    }

    def pooled(values: dict[str, float]) -> float | None:
        rows = [scored[name].rows for name in values]
        return float(np.average(list(values.values()), weights=rows)) if values else None

    return {
        "steps": steps,
        "diverged": scores is None,
        "accuracy": pooled(accuracies),
        "worst_accuracy": min(accuracies.values(), default=None),
        "loss": pooled(losses),
        "worst_loss": max(losses.values(), default=None),
        "fairness": fairness((accuracies or losses).values(), "accuracy" if accuracies else "loss"),
        "devices": {name: {"accuracy": accuracies.get(name), "loss": losses.get(name)} for name in names},
    }
