"""What keeps one device from taking over a round. Medians are the lower ones, which one device in two cannot raise."""

import math
import statistics
from dataclasses import replace

import numpy as np

from .interface import RunContext
from .pacing import schedule
from .weighting import Cohort, Doubles

WEIGHT_CAP = 2.0  # times the uniform share
ROWS_CAP = 4.0  # times the median
LENGTH_CAP = 2.5  # times the median
_ABSURD_LENGTH = 10.0  # times the median
_DISTRUSTED_SHARE = 0.03
_DOUBTING_STRIKES, _STRIKES = 2, 4
_PROGRESS = 0.95  # times its lowest loss
_LENGTH_MEMORY = 0.999  # a round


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
    """They must leave alone an honest device that the model serves badly, which has a high loss and a long update.

    In the run's state, `strikes` counts the rounds in which each device has learnt nothing, `lowest` is its lowest
    loss in those, and `length` is that of the fleet's longest usual update.
    """

    def __init__(self, run: RunContext) -> None:
        self._run, self._note = run, run.note
        self._strikes: dict[str, int] = run.state.setdefault("strikes", {})
        self._lowest: dict[str, float] = run.state.setdefault("lowest", {})

    def _tell(self, cohort: Cohort, which: np.ndarray, kind: str, detail: str, values: Doubles) -> None:
        for index in np.flatnonzero(which):
            self._note(cohort.names[index], kind, detail.format(values[index]))

    def with_rows_bounded(self, cohort: Cohort) -> Cohort:
        most = ROWS_CAP * _median(cohort.rows)
        self._tell(cohort, cohort.rows > most, "rows bounded", "it claims {:.0f} rows", cohort.rows)
        return replace(cohort, rows=np.minimum(cohort.rows, most))

    def is_on_trial(self, name: str) -> bool:
        return _DOUBTING_STRIKES <= self._strikes.get(name, 0) < _STRIKES

    def believable(self, cohort: Cohort) -> Cohort:
        """The cohort with its claims bounded, and with the median loss for each device that keeps failing to learn."""
        self._count_strikes(cohort)
        doubted = self._has_strikes(cohort, _DOUBTING_STRIKES)
        self._tell(
            cohort,
            self._has_strikes(cohort, _STRIKES),
            "distrusted",
            "its loss after training stays at {:.3g}",
            cohort.losses,
        )
        return replace(
            self.with_rows_bounded(cohort),
            losses=np.where(doubted, _median(cohort.losses), cohort.losses),
            losses_before=np.where(doubted, _median(cohort.losses_before), cohort.losses_before),
        )

    def bounded_shares(self, cohort: Cohort, weights: Doubles) -> Doubles:
        weights = weights * np.where(self._has_strikes(cohort, _STRIKES), _DISTRUSTED_SHARE, 1)
        return capped(weights / weights.sum(), WEIGHT_CAP / len(weights))

    def shortening(self, cohort: Cohort, lengths: Doubles) -> Doubles:
        """(m,) the factor for each update.

        Once most devices are served well, their updates are short. A newcomer's may be as long as theirs once were.
        No honest update is absurdly long, so such a one is cut to the usual length, and gains nothing by its size.
        """
        moved = lengths[lengths > 0]  # a device whose rows the model fits perfectly sends zeros
        usual, state = _median(moved if len(moved) else lengths), self._run.state
        if len(moved) >= 3:  # or one device could set it
            longest = state.get("length") or usual
            state["length"] = max(_LENGTH_MEMORY * longest, min(usual, 2 * longest))
        usual = max(usual, state.get("length", 0.0) * schedule(cohort.settings, cohort.round))
        times = (lengths + 1e-30) / (usual + 1e-30)
        self._tell(cohort, times > LENGTH_CAP, "update shortened", "it was {:.3g} times the usual length", times)
        return np.minimum(1, np.where(times > _ABSURD_LENGTH, 1, LENGTH_CAP) / times)

    def _count_strikes(self, cohort: Cohort) -> None:
        """Wrong labels and unusual rows both give a high loss, but only unusual rows can be learnt.

        A strike is a round that a device ends no better than chance, far behind the others, and with no progress.
        """
        usual, classes = _median(cohort.losses), self._run.classes
        chance = 0.9 * (math.log(classes) if classes else 1.0)  # a regression's targets are standardised
        hopeless = max(chance, (1.5 if classes else 10) * abs(usual))
        if classes and usual > chance:  # nobody has learnt much yet
            hopeless = max(hopeless, 10 * usual)
        for name, loss in zip(cohort.names, cohort.losses.tolist(), strict=True):
            if loss <= hopeless:
                self._strikes.pop(name, None)
                self._lowest.pop(name, None)
            elif name in self._lowest and loss < _PROGRESS * self._lowest[name]:
                self._lowest[name] = loss
            else:
                self._lowest.setdefault(name, loss)
                self._strikes[name] = self._strikes.get(name, 0) + 1

    def _has_strikes(self, cohort: Cohort, count: int) -> np.ndarray:
        return np.array([self._strikes.get(name, 0) >= count for name in cohort.names])
