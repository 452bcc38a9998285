"""What `on_round` is told, and when."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.files import PathLike
from .report import evaluation
from .rounds.course import Aggregator


@dataclass(frozen=True, kw_only=True)
class RoundRecord:
    """A run just after a round was committed. What is unknown is None.

    The scores are those of the latest evaluation, which is of an earlier round: a model is evaluated only after its
    round is committed. The last model's scores are in the report.
    """

    run: Path
    """The run's folder."""
    round: int
    """The number of this round, from 1."""
    planned_rounds: int | None
    """Rounds in all; None if only `until` ends the run."""
    devices: int
    """Devices that are online and ready to train."""
    evaluated_round: int | None
    """The round whose model the scores describe."""
    accuracy: float | None
    """From 0 to 1, over the devices' held-out rows. A regression has none."""
    loss: float | None
    """The mean over the same rows."""
    worst_accuracy: float | None
    """The lowest accuracy of any device."""
    worst_loss: float | None
    """The highest loss of any device."""


OnRound = Callable[[RoundRecord], object]


def check_on_round(on_round: object) -> None:
    if on_round is not None and not callable(on_round):
        raise UserError(f"on_round is {on_round!r}. Give a function that takes a RoundRecord, such as print.")


class RoundNotifier:
    """Calls `on_round` once for each round that the aggregator commits from now on."""

    def __init__(self, aggregator: Aggregator, run: PathLike, on_round: OnRound | None) -> None:
        self._aggregator, self._run, self._on_round = aggregator, Path(run), on_round
        self._notified_round = aggregator.history.round

    def notify(self) -> None:
        """Call this after each tick of the aggregator. What `on_round` raises is passed on."""
        while self._on_round and self._notified_round < self._aggregator.history.round:
            self._notified_round += 1
            self._on_round(self._record(self._notified_round))

    def _record(self, round: int) -> RoundRecord:
        scores = evaluation(self._aggregator.store)
        return RoundRecord(
            run=self._run,
            round=round,
            planned_rounds=self._aggregator.settings.planned_rounds,
            devices=len(self._aggregator.switchboard.names("ready")),
            evaluated_round=scores["round"],
            accuracy=scores["accuracy"],
            loss=scores["loss"],
            worst_accuracy=scores["worst_accuracy"],
            worst_loss=scores["worst_loss"],
        )
