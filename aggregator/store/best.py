"""The model of the best evaluation so far, kept for `finish --round best`."""

from pathlib import Path

from ...core.files import write_file
from ...core.method.seeds import Floats
from ..reporting.quality import evaluations
from .database import TEST_SET, Store

_MEMORY = 0.8  # of the usual number of devices in an evaluation
_GAINS = """
SELECT sum((new.accuracy - old.accuracy) * new.rows), sum((old.loss - new.loss) * new.rows)
FROM scores AS new JOIN scores AS old USING (device) WHERE new.round = ? AND old.round = ? AND (device = ?) = ?
"""


def best_path(store: Store, round: int) -> Path:
    return store.folder / f"best-{round}.f32"


def best_accuracy(store: Store) -> float | None:
    """On the common test set if there is one, since no device can sway that."""
    if (round := store.fact("best")) is None:
        return None
    (point,) = evaluations(store, round, round)
    return point["accuracy"] if point["test_accuracy"] is None else point["test_accuracy"]


def keep_if_best(store: Store, round: int, weights: Floats) -> None:
    """Judge the evaluation of `round`, and commit it.

    Two rounds are compared on the common test set or else on the devices that scored both, so that the absence of
    the badly served wins nothing. Without a test set, an evaluation by under half the usual devices is passed over.
    """
    scorers = {row["device"] for row in store.all("SELECT device FROM scores WHERE round = ? AND loss NOT NULL", round)}
    best, usual, tested = store.fact("best"), store.fact("usual_scorers", len(scorers)), TEST_SET in scorers
    store.set_fact("usual_scorers", _MEMORY * usual + (1 - _MEMORY) * len(scorers))
    gains = tuple(gain or 0 for gain in store.db.execute(_GAINS, (round, best, TEST_SET, tested)).fetchone())
    if not scorers or round == best or not (tested or 2 * len(scorers) >= usual) or gains < (0, 0):
        return store.commit()
    write_file(best_path(store, round), weights.data)
    store.set_fact("best", round)
    store.commit()
    for path in set(store.folder.glob("best-*")) - {best_path(store, round), best_path(store, best)}:
        path.unlink()  # the last but one stays, since `finish` may be reading it
