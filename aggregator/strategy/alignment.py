"""FedEBA+'s alignments, on top of the weighted mean: in two exchanges as published, or in one."""

import math
from dataclasses import replace

import numpy as np

from ...core.method.seeds import Floats
from ...core.protocol.messages import Training
from .combining import weighted_sum
from .guards import WEIGHT_CAP, capped
from .interface import LARGEST, Updates
from .mixing import Stacked, WeightedMean
from .weighting import Cohort, Doubles, entropy_weights, temperature


def fair_angle_degrees(losses: Doubles) -> float:
    """The angle between the losses (m,) and the all-ones vector: 0 when every device is served alike."""
    length = float(np.linalg.norm(losses)) * math.sqrt(len(losses))
    return math.degrees(math.acos(min(1.0, max(-1.0, losses.sum() / length)))) if length else 0.0


class _Aligning(WeightedMean):
    def _is_unfair(self, cohort: Cohort) -> bool:
        return fair_angle_degrees(cohort.losses_before) > self.run.settings.theta_degrees

    def _fair_step(self, stacked: Stacked) -> Floats:
        """sum q_i B_i (k,), where q are the entropy weights of the losses on the global model."""
        cohort = stacked.cohort
        q = entropy_weights(cohort.rows, cohort.losses_before, temperature(cohort, cohort.losses_before))
        if self._guards:
            q = capped(q, WEIGHT_CAP / len(q))
        return weighted_sum(stacked.vectors, stacked.shortening * q)

    def _blended(self, b: Floats, target: Floats) -> Floats:
        """(1 - alpha) b + alpha target, both (k,). Statistics stay as they are in b."""
        return b + self.run.layout.per_segment(trained=self.run.settings.alpha, statistics=0) * (target - b)


class FedEBAPlus(_Aligning):
    """Asks each device for one step first.

    If the losses are unfair, the devices' local steps then follow the fair step (gradient alignment). Otherwise the
    mean of those single steps is blended into the round's result (model alignment).
    """

    _one_step_mean: Floats | None = None

    def probe(self, training: Training, round: int) -> Training:
        return replace(training, steps=1, exact_loss=False)

    def configure(self, training: Training, probes: Updates, round: int) -> Training:
        self._one_step_mean = None
        if not probes:
            return training
        stacked = self._stacked(probes, round)
        if self._guards:
            stacked = stacked._replace(cohort=self._guards.with_rows_bounded(stacked.cohort))
        if self._is_unfair(stacked.cohort):
            guide = self._fair_step(stacked) * self.run.layout.per_segment(trained=1, statistics=0)
            if np.abs(guide).max() < LARGEST:
                return replace(training, alpha=self.run.settings.alpha, guide=self.run.encode(guide, round, "guide"))
        else:
            mean = weighted_sum(stacked.vectors, stacked.shortening * (1 / len(probes)))
            if np.abs(mean).max() < LARGEST:
                self._one_step_mean = mean
        return training

    def _aligned(self, b: Floats, stacked: Stacked) -> Floats:
        return b if self._one_step_mean is None else self._blended(b, self._one_step_mean)


class PracFedEBAPlus(_Aligning):
    """Needs no first exchange: B / steps stands in for a device's one-step update."""

    def _aligned(self, b: Floats, stacked: Stacked) -> Floats:
        if self._is_unfair(stacked.cohort):
            return self._blended(b, self._fair_step(stacked))
        share = 1 / len(stacked.vectors) / self.run.settings.steps
        return self._blended(b, weighted_sum(stacked.vectors, stacked.shortening * share))
