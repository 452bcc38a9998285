"""Notices a run that has ended without learning anything, and says why that may be."""

import math

from ...core.protocol.messages import ClassCounts
from ..store.database import Store
from ..store.tables.scores import Evaluation

_FEW_ROUNDS = 30
_STANDARD_ERRORS = 2


def no_better_than_chance(store: Store) -> str | None:
    """A few sentences for the user, or None if the model has learnt something or the run is not over."""
    round = store.scores.latest_round()
    if not store.facts.finished or not round:
        return None
    classes = store.scores.class_totals(round, on_test_set=False) or store.scores.class_totals(round, on_test_set=True)
    if classes:
        finding = _of_classes(classes, labels=store.bundle.manifest.rows.binary_labels or 1)
    else:
        finding = _of_regression(store, store.scores.evaluation(round))
    return finding and f"The model is no better than chance: {finding}. {' '.join(_causes(store))}"


def _of_classes(classes: list[ClassCounts], *, labels: int = 1) -> str | None:
    """Chance is the accuracy that the same predictions would have if they were dealt to the rows at random.

    In a multi-label task, each row is counted once for each of its `labels`.
    """
    rows, correct = sum(each.actual for each in classes), sum(each.correct for each in classes)
    if correct == rows:
        return None
    chance = labels * sum(each.actual * each.predicted for each in classes) / rows**2
    if correct / rows > chance + _STANDARD_ERRORS * math.sqrt(max(0.0, chance * (1 - chance)) / rows):
        return None
    if sum(each.predicted > 0 for each in classes) == labels:
        return f"it gives all {rows // labels:,} held-out rows the same {'class' if labels == 1 else 'labels'}"
    return f"on {rows // labels:,} held-out rows, guessing would score about {chance:.0%}"


def _of_regression(store: Store, scores: Evaluation) -> str | None:
    """Targets are standardised, so a loss of 1 is their variance in the sample. A user's loss has no such mark."""
    loss = scores.test_loss if scores.loss is None else scores.loss
    if store.bundle.manifest.rows.target_std and loss is not None and loss >= 1:
        return "its errors are as large as the spread of the sample's targets"
    return None


def _causes(store: Store) -> list[str]:
    settings, events, causes = store.settings, store.events.counts(), []
    if not store.bundle.layout(settings.layout).whitened:
        causes.append("Its steps may be too long: try a lower --pace or --rate, or the defaults with a new bundle.")
    elif "rolled back" in events or settings.rate * settings.server_rate > 1:
        causes.append("Its steps may be too long: try --layout default --rate 0.3.")
    if store.round < _FEW_ROUNDS:
        causes.append("It may need more --rounds.")
    if events.keys() & {"out of range", "missing marker"}:
        causes.append("Some devices' values are unlike the sample's: see the events.")
    return [*causes, "Check that each label belongs to its row, and that the inputs are scaled as the model expects."]
