"""The default strategy: a weighted mean, behind the guards. Given one A, all of it runs on the k-vectors."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from .combining import combine
from .guards import Guards
from .interface import Contribution, Mix, Strategy, Updates
from .weighting import Cohort, Doubles, find_weighting, shares


def extrapolated(updates: Updates, steps: int, layout: Layout) -> Updates:
    """The updates as if each device had done all `steps`, so that a slow device counts as much as a fast one.

    Steps add up much as a random walk does, so B grows with the root of their number. Over the steps left out, the
    loss is assumed to shrink at the median rate of the devices that did them all.
    """
    complete = [update for update in updates.values() if update.steps >= steps]
    ratios = [update.loss / update.loss_before for update in complete if min(update.loss, update.loss_before) > 0]
    loss_ratio = min(1.0, statistics.median(ratios)) if ratios else 1.0

    def stretched(update: Contribution) -> Contribution:
        loss = update.loss * loss_ratio ** ((steps - update.steps) / (steps - 1))
        growth = layout.per_segment(trained=math.sqrt(steps / update.steps), statistics=1)
        return update._replace(loss=loss, b=np.nan_to_num(update.b * growth))

    return {name: each if each.steps >= steps else stretched(each) for name, each in updates.items()}


class Stacked(NamedTuple):
    """m updates in name order: what the devices claim, their vectors (k,), and the factor (m,) that shortens each."""

    cohort: Cohort
    vectors: list[Floats]
    shortening: Doubles


class WeightedMean(Strategy):
    """sum p_i B_i, with p from the setting `weighting`, or else the robust rule that `aggregation` names."""

    def start(self) -> None:
        run = self.run
        self._weighting = find_weighting(run.settings.weighting)
        self._memory: dict[str, float] = run.state.setdefault("memory", {})
        self._guards = Guards(run) if run.settings.guards else None

    def aggregate(self, updates: Updates, round: int) -> Mix:
        settings, layout = self.run.settings, self.run.layout
        stacked = self._stacked(extrapolated(updates, settings.steps, layout), round)
        if self._guards:
            stacked = stacked._replace(cohort=self._guards.believable(stacked.cohort))
        weights = shares(self._weighting, stacked.cohort)
        if self._guards:
            weights = self._guards.bounded_shares(stacked.cohort, weights)
        b, weights = combine(settings.aggregation, stacked.vectors, weights, stacked.shortening, layout)
        return Mix(self._aligned(b, stacked), dict(zip(stacked.cohort.names, weights.tolist(), strict=True)))

    def needs_all_steps(self, device: str) -> bool:
        """Before it is distrusted, only more steps can show whether a device has a rare class or wrong labels."""
        return bool(self._guards and self._guards.is_on_trial(device))

    def _aligned(self, b: Floats, stacked: Stacked) -> Floats:
        """Where FedEBA+ adjusts the mean."""
        return b

    def _stacked(self, updates: Updates, round: int) -> Stacked:
        layout = self.run.layout
        cohort = Cohort(
            names=list(updates),
            rows=np.array([update.rows for update in updates.values()], float),
            losses=np.array([update.loss for update in updates.values()], float),
            losses_before=np.array([update.loss_before for update in updates.values()], float),
            round=round,
            settings=self.run.settings,
            memory=self._memory,
        )
        vectors = [update.b for update in updates.values()]
        if not self._guards:
            return Stacked(cohort, vectors, np.ones(len(vectors)))
        factors = self._guards.shortening(cohort, np.array([layout.norm(vector) for vector in vectors]))
        return Stacked(cohort, vectors, factors)
