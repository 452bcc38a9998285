"""Whether a simulation that is resumed has been given the rows that it began with."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import numpy as np

from ..aggregator.store.data_digest import arrays_digest
from ..aggregator.store.database import Store
from ..aggregator.store.history import History
from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data.cache import Cache
from ..edge_client.data.held_out.rows import RowSplitter
from ..edge_client.data.source import Source
from ..edge_client.data.table import Dataset, Table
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


def check_never_trained_on(store: Store, data: PathLike | Table, label: str | None, rows: Dataset) -> None:
    """A run from 0.1.0, which has no digest, held rows out by their places, even if they overlapped others."""
    if store.round and not store.facts.data_digest:
        cache = Cache(inherited_run=0)
        untouched = RowSplitter(cache).split(Source(data, rows.form, label, cache).read()).split()[1]
        if not np.isin(rows.test, untouched).all():
            raise UserError(
                f"{store.folder} was begun by edgemapo 0.1.0, which trained on samples of rows that are now held out. "
                "Its scores would be too high. Give a new --out to start afresh."
            )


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
