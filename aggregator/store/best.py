"""The model of the best evaluation so far, kept for `finish --round best`."""

from pathlib import Path

from ...core.files import write_file
from ...core.method.seeds import Floats
from .database import Store
from .tables.scores import TEST_SET

_MEMORY = 0.8  # of the usual number of devices in an evaluation


def best_path(store: Store, round: int) -> Path:
    return store.folder / f"best-{round}.f32"


def best_accuracy(store: Store) -> float | None:
    """On the common test set if there is one, since no device can sway that."""
    if (round := store.facts.best_round) is None:
        return None
    best = store.scores.evaluation(round)
    return best.accuracy if best.test_accuracy is None else best.test_accuracy


def keep_if_best(store: Store, round: int, weights: Floats) -> None:
    """Judge the evaluation of `round`, and commit it.

    Two rounds are compared on the common test set or else on the devices that scored both, so that the absence of
    the badly served wins nothing. Without a test set, an evaluation by under half the usual devices is passed over.
    """
    scorers, best = store.scores.scorers(round), store.facts.best_round
    if (usual := store.facts.usual_scorers) is None:
        usual = len(scorers)
    store.facts.usual_scorers = _MEMORY * usual + (1 - _MEMORY) * len(scorers)
    tested = TEST_SET in scorers
    gains = store.scores.gains(round, over_round=best, on_test_set=tested)
    if not scorers or round == best or not (tested or 2 * len(scorers) >= usual) or gains < (0, 0):
        return store.commit()
    write_file(best_path(store, round), weights.data)
    store.facts.best_round = round
    store.commit()
    for path in set(store.folder.glob("best-*")) - {
        best_path(store, kept) for kept in (round, best) if kept is not None
    }:
        path.unlink()  # the last but one stays, since `finish` may be reading it
