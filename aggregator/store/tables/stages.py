"""The stages among which a device's bytes and energy are divided.

- setup: fetching and loading the bundle, and reading the data.
- profiling: testing the memory claim.
- idling: waiting while no round is under way, and keeping in touch.
- training: all that happens while rounds and evaluations are under way.
"""

from typing import Literal, NamedTuple, get_args

Stage = Literal["setup", "profiling", "idling", "training"]
STAGES: tuple[Stage, ...] = get_args(Stage)
MOST_UNRESOLVED = 0.05  # of a stage's seconds, for its energy to be known


class StageBytes(NamedTuple):
    up: int = 0
    down: int = 0


class Portion(NamedTuple):
    """Where some energy went. Unless `resolved`, the meter could not tell it from another stage's."""

    stage: Stage
    resolved: bool = True


class StageEnergy(NamedTuple):
    """`unresolved_s` are among `metered_s`. Their joules were shared out by time."""

    joules: float = 0.0
    metered_s: float = 0.0
    unresolved_s: float = 0.0

    def plus(self, other: StageEnergy) -> StageEnergy:
        return StageEnergy._make(ours + theirs for ours, theirs in zip(self, other, strict=True))

    @property
    def known_joules(self) -> float | None:
        return self.joules if self.metered_s and self.unresolved_s <= MOST_UNRESOLVED * self.metered_s else None
