"""Whether a simulation that is resumed has been given the rows that it began with."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict

from ..aggregator.store.data_digest import arrays_digest
from ..aggregator.store.database import Store
from ..aggregator.store.history import History
from ..core.errors import UserError
from ..edge_client.data.table import Dataset
from ..edge_client.trainer import Trainer
from .splits import Split


def check_same_rows(store: Store, digest: str, dealing: Split, shares: Mapping[str, Dataset]) -> None:
    """Store what the run is given, or refuse it. `digest` stands for all the rows, before they are dealt."""
    facts = store.facts
    if store.round:
        if facts.split and facts.split != asdict(dealing):
            given = " ".join(f"--{key.replace('kind', 'split')} {value}" for key, value in facts.split.items() if value)
            raise UserError(f"This run began with {given or 'the default split'}. Keep that, or give a new --out.")
        if not (digest == facts.data_digest if facts.data_digest else _scores_hold(store, shares)):
            raise UserError(
                f"{store.folder} holds a simulation of other data. Give a new --out to start afresh, "
                "or the same data to resume it."
            )
    facts.split, facts.data_digest = asdict(dealing), digest


def altered_digest(shares: Iterable[Dataset], whole: Dataset) -> str:
    """Of what `alter_data` returned. The arrays that it has left alone are in the data's own digest."""
    arrays = {id(array): array for share in shares for array in (share.x, share.y, share.train, share.test)}
    return arrays_digest(*(array for array in arrays.values() if array is not whole.x and array is not whole.y))


def _scores_hold(store: Store, shares: Mapping[str, Dataset]) -> bool:
    """A run from 0.1.0 has no digest. Its latest scores, if they are of its present model, must come out again."""
    history = History(store)
    trainer = Trainer(history.bundle, store.settings.layout, history.weights)
    return all(
        name in shares and math.isclose(trainer.score(shares[name]).loss, score.loss or 0, rel_tol=1e-3, abs_tol=1e-6)
        for name, score in store.scores.by_device(store.round).items()
    )
