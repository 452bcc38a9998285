"""What keeps one device from taking over a round. Medians are the lower ones, which one device in two cannot raise."""

import math
import statistics
from dataclasses import replace

import numpy as np

from .interface import Note
from .weighting import Cohort, Doubles

WEIGHT_CAP = 2.0  # times the uniform share
ROWS_CAP = 4.0  # times the median
LENGTH_CAP = 2.5  # times the median
_DISTRUSTED_SHARE = 0.1
_STRIKES = 2


def _median(values: Doubles) -> float:
    return statistics.median_low(values.tolist())


def capped(weights: Doubles, cap: float) -> Doubles:
    """Weights (m,) with none above `cap`. The excess goes to the others, in proportion."""
    full, weights = np.zeros(len(weights), bool), np.maximum(weights, 1e-200)
    while (over := ~full & (weights > cap * (1 + 1e-9))).any():
        full |= over
        weights = np.where(full, cap, weights / weights[~full].sum() * (1 - cap * full.sum()))
    return weights


class Guards:
    """`strikes` counts the rounds in a row in which each device has learnt nothing. It is stored with the run."""

    def __init__(self, classes: int, strikes: dict[str, float], note: Note) -> None:
        self._chance_loss, self._strikes, self._note = math.log(classes) if classes else None, strikes, note

    def _tell(self, cohort: Cohort, which: np.ndarray, kind: str, detail: str, values: Doubles) -> None:
        for index in np.flatnonzero(which):
            self._note(cohort.names[index], kind, detail.format(values[index]))

    def with_rows_bounded(self, cohort: Cohort) -> Cohort:
        most = ROWS_CAP * _median(cohort.rows)
        self._tell(cohort, cohort.rows > most, "rows bounded", "it claims {:.0f} rows", cohort.rows)
        return replace(cohort, rows=np.minimum(cohort.rows, most))

    def believable(self, cohort: Cohort) -> Cohort:
        """The cohort with its claims bounded.

        Wrong labels and a rare class both give a high loss, but only the rare class can be learnt. A device that
        ends local training no better than chance, while the others do far better, gets no credit for its loss.
        """
        usual = _median(cohort.losses)
        hopeless = cohort.losses > (max(0.9 * self._chance_loss, 1.5 * usual) if self._chance_loss else 10 * abs(usual))
        self._tell(cohort, hopeless, "loss ignored", "its loss after training is {:.3g}", cohort.losses)
        for name, struck in zip(cohort.names, hopeless.tolist(), strict=True):
            if struck:
                self._strikes[name] = self._strikes.get(name, 0) + 1
            else:
                self._strikes.pop(name, None)
        return replace(
            self.with_rows_bounded(cohort),
            losses=np.where(hopeless, usual, cohort.losses),
            losses_before=np.where(hopeless, _median(cohort.losses_before), cohort.losses_before),
        )

    def bounded_shares(self, cohort: Cohort, weights: Doubles) -> Doubles:
        strikes, cap = np.array([self._strikes.get(name, 0) for name in cohort.names]), WEIGHT_CAP / len(weights)
        self._tell(cohort, strikes >= _STRIKES, "distrusted", "no better than chance, {:.0f} times running", strikes)
        weights = weights * np.where(strikes >= _STRIKES, _DISTRUSTED_SHARE, 1)
        weights /= weights.sum()
        self._tell(cohort, weights > cap * (1 + 1e-9), "weight capped", "it would have had {:.1%}", weights)
        return capped(weights, cap)

    def shortening(self, cohort: Cohort, lengths: Doubles) -> Doubles:
        """(m,) the factor for each update."""
        times = (lengths + 1e-30) / (_median(lengths) + 1e-30)
        self._tell(cohort, times > LENGTH_CAP, "update shortened", "it was {:.3g} times the median", times)
        return np.minimum(1, LENGTH_CAP / times)
