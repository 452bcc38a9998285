"""Divides time, and the energy that was metered in it, among stages."""

from collections import defaultdict
from collections.abc import Mapping

from ...core.energy_tally import Reading
from ...core.protocol.messages import Phase
from ..store.tables.stages import MOST_UNRESOLVED, STAGES, Portion, Stage

_BRIEF = 0.01  # of the time that one report covers


def stage_of(phase: Phase) -> Stage:
    return "profiling" if phase == Phase.PROFILE else "training"


class StageClock:
    """A stopwatch for each stage. It starts with the first `enter`."""

    def __init__(self) -> None:
        self.stage: Stage = "idling"
        self._since: float | None = None
        self._seconds: dict[Stage, float] = dict.fromkeys(STAGES, 0.0)

    def enter(self, stage: Stage, now: float) -> None:
        if stage != self.stage or self._since is None:
            self._seconds, self.stage, self._since = self.seconds(now), stage, now

    def seconds(self, now: float) -> dict[Stage, float]:
        seconds = self._seconds.copy()
        if self._since is not None:
            seconds[self.stage] += now - self._since
        return seconds

    def since(self, earlier: Mapping[Stage, float], now: float) -> dict[Stage, float]:
        """The stages that have had any time since `seconds` returned `earlier`, and how much."""
        return {stage: total - earlier[stage] for stage, total in self.seconds(now).items() if total > earlier[stage]}


def divide(total: Reading, pieces: Mapping[Portion, Reading]) -> dict[Portion, Reading]:
    """Share `total` among the pieces of time that it covers. The shares add up to it.

    A resolved piece comes with its own joules. The others share what is left by time, and stay unresolved
    unless their stage had nearly all of the time.
    """
    if not (all_s := sum(piece.metered_s for piece in pieces.values())):
        return {}
    unresolved_s = sum(piece.metered_s for portion, piece in pieces.items() if not portion.resolved)
    left_joules = total.joules - sum(piece.joules for portion, piece in pieces.items() if portion.resolved)
    # What is left for a brief piece is mostly the error of the long ones, so it gets the mean power.
    is_brief = unresolved_s <= _BRIEF * all_s
    watts = total.joules / all_s if is_brief else max(0.0, left_joules) / unresolved_s
    joules, seconds = defaultdict[Portion, float](float), defaultdict[Portion, float](float)
    for portion, piece in pieces.items():
        stage_s = sum(each.metered_s for other, each in pieces.items() if other.stage == portion.stage)
        share = Portion(portion.stage, portion.resolved or stage_s >= (1 - MOST_UNRESOLVED) * all_s)
        joules[share] += piece.joules if portion.resolved else watts * piece.metered_s
        seconds[share] += piece.metered_s
    weights = joules if any(joules.values()) else seconds
    return {
        share: Reading(total.joules * (weights[share] / sum(weights.values())), total.metered_s * (share_s / all_s))
        for share, share_s in seconds.items()
        if share_s
    }
