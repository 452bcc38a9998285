"""How long each device takes, and so how many steps it gets, how long it is awaited, and how many spares are asked."""

import math
import statistics
from collections.abc import Callable, Mapping

from ...core.protocol.messages import Answer, Phase, Update
from ..settings import Settings
from ..store.tables.devices import Account

_SLOW = 2.0  # times the median device's training
_BRIEF_S = 1.0  # training this short is never cut: its timing is mostly noise
_FEWEST_STEPS = 2  # if the deadline allows: after one, the guards have no loss that shows learning
_MARGIN, _HURRIED_MARGIN, _HURRIED_GRACE = 2.0, 1.25, 0.1
_TURNOUT_MEMORY = 0.9


def observe(account: Account, answer: Answer, waited_s: float, deadline_s: float) -> None:
    """Learn from an answer, however late. One that does not time its work is taken to have been all work."""
    work_s = max(0, answer.usage.work.wall_us / 1e6) if answer.usage.work else waited_s
    lag_s = min(max(0.0, waited_s - work_s), deadline_s)
    account.lag_s = max(lag_s, 0.8 * account.lag_s + 0.2 * lag_s)
    if isinstance(answer, Update) and answer.stamp.phase == Phase.TRAIN and "b" in answer.vectors:
        step_s = work_s / max(1, answer.steps)
        # One stall says little, so a longer time is believed by halves and a shorter one at once.
        account.step_s = min(step_s, (step_s + (account.step_s or step_s)) / 2)
    elif answer.stamp.phase == Phase.EVALUATE:
        account.score_s = work_s


def fitted_steps(
    accounts: Mapping[str, Account], steps: int, deadline_s: float, needs_all_steps: Callable[[str], bool]
) -> dict[str, int]:
    """Fewer steps for devices that would miss the deadline or, unless they need them all, hold the round up."""
    known = {name: account.step_s for name, account in accounts.items() if account.step_s}
    usual_s, fitted = max(_SLOW * steps * statistics.median_low(known.values() or [0]), _BRIEF_S), {}
    for name, step_s in known.items():
        keeping_up = steps if needs_all_steps(name) else max(_FEWEST_STEPS, usual_s / step_s)
        if (most := min(keeping_up, deadline_s / 2 / step_s)) < steps:
            fitted[name] = max(1, int(most))
    return fitted


def expected_s(account: Account, phase: Phase, steps: int) -> float:
    """From invitation to answer. Infinite if the device has not been timed at such work."""
    if phase == Phase.EVALUATE and account.score_s is not None:
        return account.lag_s + account.score_s
    return account.lag_s + steps * account.step_s if steps and account.step_s is not None else math.inf


def allowance_s(expected_s: float, grace_s: float, *, hurried: bool) -> float:
    """How long a device may stay silent. Even a `hurried` round, which has enough, waits out a slow device's usual."""
    return _HURRIED_MARGIN * expected_s + _HURRIED_GRACE * grace_s if hurried else _MARGIN * expected_s + grace_s


def over_selected(settings: Settings, turnout: float) -> int:
    """How many to sample so that `per_round` answer, if `turnout` is the share that does. 0 is all."""
    return round(settings.per_round * min(1 / turnout, 1 + settings.spare))


def next_turnout(turnout: float, answered: int, invited: int) -> float:
    return turnout + (1 - _TURNOUT_MEMORY) * (answered / invited - turnout)
