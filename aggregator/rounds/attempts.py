"""One attempt at a round, and what the failed ones teach the next."""

from dataclasses import dataclass, field

from ...core.protocol.messages import Training
from .exchange import Exchange

_DIVERGED_ATTEMPTS = 2
_MOST_PATIENCE = 64  # deadlines


@dataclass(frozen=True)
class Attempt:
    """`exchange` holds the answers to `training`. It needs `quorum` updates to become a round."""

    cohort: list[str]
    quorum: float
    training: Training
    probe: Exchange | None
    exchange: Exchange

    @property
    def has_quorum(self) -> bool:
        return len(self.exchange.updates) >= self.quorum


@dataclass
class Retries:
    """`patience` multiplies the deadline. Devices with `refused` answers are asked only if no others are ready."""

    patience: int = 1
    refused: set[str] = field(default_factory=set)
    non_finite_attempts: int = 0

    @property
    def has_diverged(self) -> bool:
        return self.non_finite_attempts >= _DIVERGED_ATTEMPTS

    def learn_from(self, attempt: Attempt) -> None:
        exchange, probe = attempt.exchange, attempt.probe
        refusals = exchange.refusals | (probe.refusals if probe else {})
        if not exchange.updates and "non-finite" in refusals.values():
            self.non_finite_attempts += 1
        self.refused |= refusals.keys()
        if exchange.late or (probe and probe.late):
            self.patience = min(2 * self.patience, _MOST_PATIENCE)
