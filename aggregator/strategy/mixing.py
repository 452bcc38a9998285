"""From a cohort's updates to one B, with FedEBA+'s alignments. Given one A, all of it runs on the k-vectors."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from ..settings import Settings
from .combining import combine, weighted_sum
from .guards import WEIGHT_CAP, Guards, capped
from .weighting import Cohort, Doubles, entropy_weights, find_weighting, shares, temperature


class Contribution(NamedTuple):
    rows: int
    loss: float
    loss_before: float
    steps: int
    b: Floats


class Mix(NamedTuple):
    b: Floats
    weights: dict[str, float]


Updates = Mapping[str, Contribution]


def fair_angle_degrees(losses: Doubles) -> float:
    """The angle between the losses (m,) and the all-ones vector: 0 when every device is served alike."""
    length = float(np.linalg.norm(losses)) * math.sqrt(len(losses))
    return math.degrees(math.acos(min(1.0, max(-1.0, losses.sum() / length)))) if length else 0.0


def evened(updates: Updates, steps: int, layout: Layout) -> Updates:
    """As if each device had done all `steps`, so that neither its weight nor its pull follows its speed.

    Steps add up much as a random walk does, so B grows with the root of their number. Over the steps left out, the
    loss is taken to fall as it did for the devices that did them.
    """
    falls = [u.loss / u.loss_before for u in updates.values() if u.steps >= steps and min(u.loss, u.loss_before) > 0]
    fall = min(1.0, statistics.median(falls)) if falls else 1.0

    def stretched(update: Contribution) -> Contribution:
        loss = update.loss * fall ** ((steps - update.steps) / (steps - 1))
        return update._replace(
            loss=loss, b=np.nan_to_num(update.b * layout.per_segment(math.sqrt(steps / update.steps), 1))
        )

    return {name: each if each.steps >= steps else stretched(each) for name, each in updates.items()}


class Mixer:
    def __init__(self, layout: Layout, settings: Settings, guards: Guards | None, memory: dict[str, float]) -> None:
        self._layout, self._settings, self._guards, self._memory = layout, settings, guards, memory
        self._weighting = find_weighting(settings.weighting)

    def _prepared(self, updates: Updates, round: int) -> tuple[Cohort, list[Floats], Doubles]:
        """In name order, so that the order of arrival is moot: the claims, the vectors, and how to shorten each."""
        names = sorted(updates)
        rows, losses, before = np.array([updates[name][:3] for name in names], float).T
        cohort = Cohort(names, rows, losses, before, round, self._settings, self._memory)
        vectors = [updates[name].b for name in names]
        if not self._guards:
            return cohort, vectors, np.ones(len(names))
        factors = self._guards.shortening(cohort, np.array([self._layout.norm(vector) for vector in vectors]))
        if (last := self._layout.parts[-1]).block.role == "statistics":  # which the norm leaves out
            lengths = np.array([np.linalg.norm(vector[last.b].astype(float)) for vector in vectors], np.float64)
            factors = np.minimum(factors, self._guards.shortening(cohort, lengths))
        return cohort, vectors, factors

    def _unfair(self, cohort: Cohort) -> bool:
        return fair_angle_degrees(cohort.losses_before) > self._settings.theta_degrees

    def _fair_shares(self, cohort: Cohort) -> Doubles:
        """q (m,): the entropy weights of the losses on the global model."""
        q = entropy_weights(cohort.rows, cohort.losses_before, temperature(cohort, cohort.losses_before))
        return capped(q, WEIGHT_CAP / len(q)) if self._guards else q

    def first_exchange(self, probes: Updates, round: int) -> tuple[Floats, bool]:
        """From one-step updates: the fair step for devices to follow and True, or else their mean and False."""
        cohort, vectors, factors = self._prepared(probes, round)
        cohort = self._guards.with_rows_bounded(cohort) if self._guards else cohort
        unfair = self._unfair(cohort)
        return weighted_sum(vectors, factors * (self._fair_shares(cohort) if unfair else 1 / len(vectors))), unfair

    def mix(self, updates: Updates, round: int, one_step_mean: Floats | None = None) -> Mix:
        """sum p_i B_i, aligned: (1 - alpha) of it, and alpha of `one_step_mean` or of Prac-FedEBA+'s stand-in."""
        settings = self._settings
        cohort, vectors, factors = self._prepared(evened(updates, settings.steps, self._layout), round)
        cohort = self._guards.believable(cohort) if self._guards else cohort
        weights = shares(self._weighting, cohort)
        weights = self._guards.bounded_shares(cohort, weights) if self._guards else weights
        b, weights = combine(settings.aggregation, vectors, weights, factors, self._layout)
        toward = one_step_mean
        if settings.alignment == "prac":  # B / steps stands in for a device's one-step update
            ideal = self._fair_shares(cohort) if self._unfair(cohort) else 1 / len(vectors) / settings.steps
            toward = weighted_sum(vectors, factors * ideal)
        if toward is not None:
            b += self._layout.per_segment(settings.alpha, 0) * (toward - b)
        return Mix(b, dict(zip(cohort.names, weights.tolist(), strict=True)))
