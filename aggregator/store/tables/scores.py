"""How the global model scored on each device's held-out rows, and on the common test set."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ....core.protocol.messages import ClassCounts
from ....core.protocol.schema import field_values
from .connection import RunConnection

TEST_SET = ""  # the "device" whose scores are those of the common test set
_POOLED = """
SELECT round,
    sum(accuracy * rows) / sum(iif(accuracy IS NULL, 0.0, rows)), min(accuracy),
    sum(loss * rows) / sum(iif(loss IS NULL, 0.0, rows)), max(loss)
FROM scores WHERE device != ? AND round BETWEEN ? AND ? GROUP BY round
"""
# Without the rounding, two equal accuracies would differ by the error of their sums, and the loss would not decide.
_GAINS = """
SELECT round(total((new.accuracy - old.accuracy) * new.rows), 6), total((old.loss - new.loss) * new.rows)
FROM scores AS new JOIN scores AS old USING (device) WHERE new.round = ? AND old.round = ? AND (device = ?) = ?
"""


class Evaluation(NamedTuple):
    """`accuracy` and `loss` pool the devices' held-out rows. Where there are none, they are the common test set's."""

    round: int
    accuracy: float | None = None
    worst_accuracy: float | None = None
    loss: float | None = None
    worst_loss: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None


class DeviceScore(NamedTuple):
    accuracy: float | None
    loss: float | None


class Gains(NamedTuple):
    """The rise in accuracy and the drop in loss, each summed over rows."""

    accuracy: float
    loss: float


class Scores:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(
        self,
        round: int,
        device: str,
        *,
        rows: int,
        loss: float | None,
        accuracy: float | None,
        class_counts: Iterable[ClassCounts] = (),
    ) -> None:
        tallies = json.dumps([field_values(counts) for counts in class_counts])
        self._db.replace("scores", round=round, device=device, rows=rows, loss=loss, accuracy=accuracy, tallies=tallies)

    def latest_round(self) -> int | None:
        return self._db.value("SELECT max(round) FROM scores")

    def count(self, round: int) -> int:
        """The common test set counts as one."""
        return self._db.value("SELECT count(*) FROM scores WHERE round = ?", round)

    def scorers(self, round: int) -> set[str]:
        """Those that had rows to score, which may include `TEST_SET`."""
        rows = self._db.execute("SELECT device FROM scores WHERE round = ? AND loss NOT NULL", (round,))
        return {device for (device,) in rows}

    def by_device(self, round: int) -> dict[str, DeviceScore]:
        query = "SELECT device, accuracy, loss FROM scores WHERE round = ? AND device != ?"
        rows = self._db.execute(query, (round, TEST_SET))
        return {device: DeviceScore(accuracy, loss) for device, accuracy, loss in rows}

    def evaluation(self, round: int) -> Evaluation:
        """Its scores are None if the round was not evaluated."""
        found = self.evaluations(first=round, last=round)
        return found[0] if found else Evaluation(round)

    def evaluations(self, *, first: int = 0, last: int = 2**62) -> list[Evaluation]:
        """Each evaluation in that range of rounds, the oldest first."""
        by_round = {row[0]: Evaluation(*row) for row in self._db.execute(_POOLED, (TEST_SET, first, last))}
        query = "SELECT round, accuracy, loss FROM scores WHERE device = ? AND round BETWEEN ? AND ?"
        for round, accuracy, loss in self._db.execute(query, (TEST_SET, first, last)):
            pooled = by_round.get(round, Evaluation(round))
            by_round[round] = pooled._replace(
                accuracy=accuracy if pooled.accuracy is None else pooled.accuracy,
                loss=loss if pooled.loss is None else pooled.loss,
                test_accuracy=accuracy,
                test_loss=loss,
            )
        return [by_round[round] for round in sorted(by_round)]

    def class_totals(self, round: int, *, on_test_set: bool) -> list[ClassCounts]:
        """Each class's counts on the common test set, or else summed over the devices."""
        query = "SELECT tallies FROM scores WHERE round = ? AND (device = ?) = ?"
        totals = defaultdict[int, list[int]](lambda: [0, 0, 0])
        for (text,) in self._db.execute(query, (round, TEST_SET, on_test_set)):
            for label, actual, predicted, correct in json.loads(text or "[]"):
                total = totals[label]
                total[0] += actual
                total[1] += predicted
                total[2] += correct
        return [ClassCounts(label, *total) for label, total in totals.items()]

    def gains(self, round: int, *, over_round: int | None, on_test_set: bool) -> Gains:
        """On the common test set, or else on the devices that scored both rounds. Zero if nothing compares."""
        return Gains(*self._db.execute(_GAINS, (round, over_round, TEST_SET, on_test_set)).fetchone())
