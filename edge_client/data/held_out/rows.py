"""The held-out rows of arrays."""

from dataclasses import replace

import numpy as np

from ..cache import Cache
from ..inputs import NamedArrays
from ..table import Array, Table, pieces
from . import HELD_OUT_NUMBER, TRAINED_NUMBER, UNUSED, explain_none_held_out, is_held_out, rows_where
from .keys import Keys, sample_keys
from .ledger import BATCH_KEYS, Count, Ledger, Stretch
from .overlap import Chains, Edges

_STRETCH_WINDOWS, _LEAST_STRETCHES = 5, 10
_MOST_ROWS_WITH_EDGES = 1 << 17  # their edges are loaded whole


def split_rows(table: Table) -> tuple[Array, Array]:
    """The numbers of the training rows and of the held-out ones."""
    sides = RowSplitter(Cache()).split(table).held_out if table.is_test is None else table.is_test.ravel()
    assert sides is not None
    return rows_where(sides, 0), rows_where(sides, 1)


class RowSplitter:
    """Splits each version of one array so that it agrees with the versions before."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._rows, self._edges = (Ledger(cache, cache.ledger_name(kind)) for kind in ("rows", "edges"))

    def split(self, table: Table) -> Table:
        """The table with `held_out` filled in, unless the user or its reader has chosen."""
        is_chosen = table.is_test is not None or table.held_out is not None
        return table if is_chosen else replace(table, held_out=self._sides(table))

    def _sides(self, table: Table) -> Array:
        """For each row, 0 to train on it, 1 to hold it out, or UNUSED."""
        series = table.x.richest() if isinstance(table.x, NamedArrays) else table.x
        keys, edges = self._keys(table), Edges(series, self._cache)
        chains, in_whole = edges.chains(), table.held_out_in_whole
        if self._cache.inherited_run is not None and not len(self._rows):
            self._note_inherited(keys, edges, in_whole, overlap=chains is not None)
        numbers, new = self._number(keys)
        held = is_held_out(numbers)
        if in_whole is not None:
            held[new] = in_whole[new]
        elif chains:
            held[new] = _by_chains(chains, table)[new]
        self._follow_earlier_windows(edges, held, new)
        unused = _part(edges, chains, held, new) if chains else np.zeros(len(keys), bool)
        if new.all() and (held | unused).all():  # training comes first
            held[:] = unused[:] = False
        moved = held != is_held_out(numbers)
        numbers[moved] = np.where(held[moved], HELD_OUT_NUMBER, TRAINED_NUMBER)
        self._rows.add(keys[new], numbers[new])
        self._remember_edges(edges, new & ~held & ~unused, TRAINED_NUMBER)
        self._remember_edges(edges, new & held, HELD_OUT_NUMBER)
        self._tidy(keys, edges)
        if not held.any():
            few = len(keys) <= HELD_OUT_NUMBER
            reason = "it has too few rows" if few else "all rows repeat or overlap rows that are or were trained on"
            explain_none_held_out(table.source, reason)
        return np.where(unused, np.uint8(UNUSED), held)

    def _note_inherited(self, keys: Keys, edges: Edges, in_whole: Array | None, *, overlap: bool) -> None:
        """The run began under a version that went by each row's place alone, and kept no record."""
        numbers = np.arange(len(keys))
        if in_whole is not None:  # their places are lost, but gave this same split unless rows overlap
            numbers = np.where(in_whole.astype(bool) & (not overlap), HELD_OUT_NUMBER, TRAINED_NUMBER)
        trained = ~is_held_out(numbers)
        self._rows.add(keys[trained], numbers[trained])
        self._remember_edges(edges, trained, TRAINED_NUMBER)

    def _keys(self, table: Table) -> Keys:
        keys = np.empty(len(table.x), np.uint64)
        for rows, values in pieces(table.x):
            self._cache.on_progress()
            keys[rows] = sample_keys(values.reshape(len(rows), -1))
        return keys

    def _number(self, keys: Keys) -> tuple[Array, Array]:
        """Nothing is added to the ledger yet, so only a second one can tell a later batch of an earlier one's rows."""
        numbers, new, count = np.empty(len(keys), np.int32), np.empty(len(keys), bool), Count()
        fresh = Ledger(Cache(), "")
        for first in range(0, len(keys), BATCH_KEYS):
            part = slice(first, first + BATCH_KEYS)
            numbers[part], new[part] = self._rows.number([Stretch(keys[part], count)])
            if len(keys) > BATCH_KEYS:
                earlier, unseen = fresh.number([Stretch(keys[part], Count())])
                np.copyto(numbers[part], earlier, where=~unseen)
                fresh.add(keys[part][unseen & new[part]], numbers[part][unseen & new[part]])
        return numbers, new

    def _follow_earlier_windows(self, edges: Edges, held: Array, new: Array) -> None:
        """New rows may be the old recording, cut at other places."""
        rows = np.flatnonzero(new)
        if not (len(rows) and len(self._edges)):
            return
        earlier = self._edges.entries()
        if edges.held_by(edges.probed(rows), earlier["key"]).any():
            was_held = is_held_out(earlier["number"])
            held |= edges.held_by(rows, earlier["key"][was_held])
            held &= ~edges.held_by(rows, earlier["key"][~was_held])

    def _remember_edges(self, edges: Edges, chosen: Array, number: int) -> None:
        if len(chosen) <= _MOST_ROWS_WITH_EDGES:
            keys = edges.keys[chosen].ravel()
            self._edges.add(keys, np.full(len(keys), number))

    def _tidy(self, keys: Keys, edges: Edges) -> None:
        for ledger, present in ((self._rows, keys), (self._edges, edges.keys.ravel())):
            if ledger.is_bloated(len(present)):
                ledger.forget_absent(
                    present[first : first + BATCH_KEYS] for first in range(0, len(present), BATCH_KEYS)
                )
            ledger.sync()


def _part(edges: Edges, chains: Chains, held: Array, new: Array) -> Array:
    """The rows to leave unused, so that the sides share nothing. New rows give way in `held` to those seen before."""
    settled = ~new & ~held
    held &= ~(new & chains.near(settled))
    unused = ~held & (chains.near(held) | edges.held_by(np.flatnonzero(~held), edges.keys[held].ravel()))
    # An edge that hardly varies has no key, so the other row's edges may be the only sign of an overlap.
    spoilt = edges.held_by(np.flatnonzero(held & new), edges.keys[settled | (~held & ~unused)].ravel())
    held &= ~spoilt
    return unused | spoilt


def _by_chains(chains: Chains, table: Table) -> Array:
    """Hold out whole recordings. One that the data, a class or a device could not spare is cut into stretches."""
    chain, count = chains.chain, len(chains.chain)
    sizes = np.bincount(chain)
    is_vital = sizes > count / 5
    labels = table.y[np.arange(count)] if table.y.shape in ((count,), (count, 1)) else None
    for column in (labels, table.device):
        if column is not None:
            group = np.unique(column.ravel(), return_inverse=True)[1]
            totals = np.bincount(group)
            if len(totals) <= count / 2:  # or these are numbers to predict
                pairs, shared = np.unique(chain * len(totals) + group, return_counts=True)
                is_vital[pairs[2 * shared > totals[pairs % len(totals)]] // len(totals)] = True
    firsts, lasts = np.full(len(sizes), chains.start.max()), np.zeros(len(sizes), np.int64)
    np.minimum.at(firsts, chain, chains.start)
    np.maximum.at(lasts, chain, chains.start)
    spans = lasts - firsts + 1
    stretch = int(np.clip(spans[is_vital].sum() // _LEAST_STRETCHES, chains.window, _STRETCH_WINDOWS * chains.window))
    stretches = np.where(is_vital, -(-spans // stretch), 1)
    within = np.where(is_vital[chain], (chains.start - firsts[chain]) // stretch, 0)
    return is_held_out((np.cumsum(stretches) - stretches)[chain] + within)
