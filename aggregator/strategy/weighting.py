"""How much each device's update counts. A weighting is any function from a `Cohort` to shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.errors import UserError, check_known
from ...core.user_code import find_function
from ..settings import Settings

Doubles = NDArray[np.float64]

_AFL_STEP = 0.1
_LEAST_TAU = 0.05  # times the median loss: losses closer than this differ by chance


@dataclass(frozen=True)
class Cohort:
    """A round's devices, in name order. Each array is (m,).

    `losses` are after local training, and `losses_before` on the global model. What a weighting puts in `memory` is
    stored with the round, and comes back in the next.
    """

    names: list[str]
    rows: Doubles
    losses: Doubles
    losses_before: Doubles
    round: int
    settings: Settings
    memory: dict[str, float]


Weighting = Callable[[Cohort], ArrayLike]


def entropy_weights(rows: Doubles, losses: Doubles, tau: float) -> Doubles:
    """FedEBA+: p_i is proportional to n_i * exp(F_i / tau). All (m,)."""
    # The floor leaves every device a share that capping can scale up.
    weights = rows * np.exp(np.maximum((losses - losses.max()) / tau, -500))
    return weights / weights.sum()


def solved_tau(losses: Doubles, breadth: float) -> float:
    """The lowest temperature at which softmax(losses / tau) has the entropy of `breadth` * m equal shares."""
    below, least = losses - losses.max(), _LEAST_TAU * abs(float(np.median(losses))) + 1e-12
    taus = np.geomspace(least, max(least, -20 * below.min()), 48)
    powers = np.exp(exponents := np.maximum(below / taus[:, None], -500))
    entropies = np.log(powers.sum(axis=1)) - (powers * exponents).sum(axis=1) / powers.sum(axis=1)
    return float(taus[min(np.searchsorted(entropies, math.log(breadth * len(losses))), len(taus) - 1)])


def temperature(cohort: Cohort, losses: Doubles) -> float:
    settings = cohort.settings
    return settings.tau / (1 + settings.tau_decay * cohort.round) or solved_tau(losses, settings.breadth)


def entropy(cohort: Cohort) -> Doubles:
    """Choose it so that badly served devices count more, by a bounded amount."""
    losses = cohort.losses if cohort.settings.loss_from == "after" else cohort.losses_before
    return entropy_weights(cohort.rows, losses, temperature(cohort, losses))


def q_ffl(cohort: Cohort) -> Doubles:
    """p_i is proportional to n_i * F_i^q. Choose it to compare with q-FFL's objective; its step sizes are not used."""
    return entropy_weights(cohort.rows, np.log(np.maximum(cohort.losses_before, 1e-10)) * cohort.settings.q, 1)


def afl(cohort: Cohort) -> Doubles:
    """Each device's weight climbs while its loss is above the rest's. Choose it if only the worst device matters."""
    excess = np.clip(cohort.losses_before - cohort.losses_before.mean(), -10, 10)
    logs = np.array([cohort.memory.get(name, 0.0) for name in cohort.names]) + _AFL_STEP * excess
    cohort.memory.update(zip(cohort.names, logs.tolist(), strict=True))
    return entropy_weights(np.ones(len(logs)), logs, 1)


WEIGHTINGS: dict[str, Weighting] = {
    "entropy": entropy,
    "rows": lambda cohort: cohort.rows,
    "uniform": lambda cohort: np.ones(len(cohort.names)),
    "qffl": q_ffl,
    "afl": afl,
}


def find_weighting(name: str) -> Weighting:
    """One of `WEIGHTINGS`, or `file.py:function`."""
    if ":" in name:
        return find_function(name, "weighting", WEIGHTINGS)
    check_known(name, WEIGHTINGS, "a weighting")
    return WEIGHTINGS[name]


def shares(weighting: Weighting, cohort: Cohort) -> Doubles:
    weights = np.array(weighting(cohort), float)
    if weights.shape != cohort.rows.shape or not (weights.min() >= 0 and 0 < weights.sum() < math.inf):
        raise UserError(f"The weighting {cohort.settings.weighting} must give each device a finite share, 0 or more.")
    return weights / weights.sum()
