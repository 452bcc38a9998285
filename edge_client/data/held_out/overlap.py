"""Finds the rows of an array that are overlapping windows of one recording, in whatever order they are stored.

Two windows overlap if one holds the first or the last few samples of the other: its edges. That needs the very same
numbers in both, so windows that were each scaled or transformed by themselves cannot be recognised.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..cache import Cache
from ..table import Array, Indexed, pieces
from .keys import NO_KEY, Keys, KeySet, run_keys, sample_keys

_PROBED_VALUES, _LEAST_PROBED_ROWS = 1 << 21, 64
_SURPRISE_BITS, _LEAST_SURPRISE_BITS = 56, 24  # how unlikely a chance match of an edge should be, and must be


class _Axis(NamedTuple):
    """An axis of x that may be time, its length, and the length of an edge along it."""

    number: int
    samples: int
    edge: int


class Chains(NamedTuple):
    """For each row, the chain of overlapping windows that it is in, and where it starts there. Chains count from 0."""

    chain: Array
    start: Array
    window: int

    def near(self, chosen: Array) -> Array:
        """Which rows share a sample with any of the rows that the mask `chosen` marks."""
        places = self.chain * (int(self.start.max()) + 2 * self.window) + self.start
        marks = np.sort(places[chosen])
        return np.searchsorted(marks, places + self.window) > np.searchsorted(marks, places - self.window, "right")


class Edges:
    """`keys` is (n, axes, 2): each row's first and last samples, along each axis that may be time."""

    def __init__(self, x: Indexed, cache: Cache) -> None:
        self._x, self._cache = x, cache
        self._axes = _possible_axes(x)
        self.keys = np.empty((len(x), len(self._axes), 2), np.uint64)
        for rows, values in self._pieces(None) if self._axes else ():
            for at, axis in enumerate(self._axes):
                for end, first in enumerate((0, axis.samples - axis.edge)):
                    edge = values.take(range(first, first + axis.edge), axis.number)
                    self.keys[rows, at, end] = _runs(edge, axis)[:, 0]

    def held_by(self, rows: Array, edges: Keys) -> Array:
        """Which of all rows are among `rows`, and hold any of `edges` anywhere."""
        wanted, found = KeySet(edges), np.zeros(len(self._x), bool)
        for numbers, values in self._pieces(rows) if len(wanted) else ():
            for axis in self._axes:
                runs = _runs(values, axis)
                found[numbers[wanted.find(runs)[0] // runs.shape[1]]] = True
        return found

    def probed(self, rows: Array) -> Array:
        """As many of `rows` as can be searched in a moment. If these overlap nothing, the rest are not searched."""
        most = max(_LEAST_PROBED_ROWS, _PROBED_VALUES // math.prod(self._x.shape[1:]))
        return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]

    def chains(self) -> Chains | None:
        """None if no rows overlap."""
        every = np.arange(len(self._x))
        links = [np.count_nonzero(self._successors(at, self.probed(every))[0] >= 0) for at in range(len(self._axes))]
        if not any(links):
            return None
        at = int(np.argmax(links))
        heads = self.keys[:, at, 0]
        distinct, original = KeySet(heads), every.copy()
        keyed, places = distinct.find(heads)
        original[keyed] = distinct.firsts[places]  # a copy of a window starts where that does
        chain, start = _walk(*self._successors(at, np.flatnonzero(original == every)))
        return Chains(np.unique(chain[original], return_inverse=True)[1], start[original], self._axes[at].samples)

    def _successors(self, at: int, rows: Array) -> tuple[Array, Array]:
        """For all rows: the row that starts soonest inside it, or -1, and how many samples later that starts."""
        heads, axis = KeySet(self.keys[:, at, 0]), self._axes[at]
        successor, shift = np.full(len(self._x), -1), np.zeros(len(self._x), np.int64)
        for numbers, values in self._pieces(rows):
            runs = _runs(values, axis)
            runs[runs == runs[:, :1]] = NO_KEY  # its own start
            found, places = heads.find(runs)
            within, firsts = np.unique(found // runs.shape[1], return_index=True)
            successor[numbers[within]] = heads.firsts[places[firsts]]
            shift[numbers[within]] = found[firsts] % runs.shape[1]
        return successor, shift

    def _pieces(self, rows: Array | None) -> Iterator[tuple[Array, Array]]:
        for piece in pieces(self._x, rows):
            self._cache.on_progress()
            yield piece


def _runs(values: Array, axis: _Axis) -> Keys:
    """The key (n, places) of the run of samples that starts at each place of each row."""
    samples = np.moveaxis(values, axis.number, 1).reshape(len(values), values.shape[axis.number], -1)
    return run_keys(sample_keys(samples), axis.edge, least_changes=(axis.edge + 1) // 2)


def _possible_axes(x: Indexed) -> list[_Axis]:
    """Time may be a row's first axis or its last. The fewer values the data takes, the longer an edge must be."""
    long = [number for number, length in enumerate(x.shape) if number and length > 1]
    counts = np.unique(next(pieces(x))[1], return_counts=True)[1]
    value_bits = -math.log2(((counts / counts.sum()) ** 2).sum()) if len(counts) > 1 else 0
    axes = []
    for number in sorted({*long[:1], *long[-1:]}) if value_bits else ():
        samples = x.shape[number]
        sample_bits = min(value_bits, 7) * math.prod(x.shape[1:]) / samples
        # A power of two, so that edges keep their keys while the data changes a little.
        edge = min(samples - 1, max(4, 1 << math.ceil(math.log2(max(1, _SURPRISE_BITS / sample_bits)))))
        if edge > 1 and edge * value_bits * math.prod(x.shape[1:]) / samples >= _LEAST_SURPRISE_BITS:
            axes.append(_Axis(number, samples, edge))
    return axes


def _walk(successor: Array, shift: Array) -> tuple[Array, Array]:
    """Each row's chain, named by a row of it, and its start in that chain."""
    chain, start = np.full(len(successor), -1), np.zeros(len(successor), np.int64)
    followed = np.zeros(len(successor), bool)
    followed[successor[successor >= 0]] = True
    for first in np.argsort(followed, kind="stable").tolist():
        row, place, path = first, 0, []
        while row >= 0 and chain[row] < 0:
            chain[row], start[row] = first, place
            path.append(row)
            row, place = successor[row], place + shift[row]
        if row >= 0 and chain[row] != first:  # it runs into an earlier chain, and is a part of that
            chain[path] = chain[row]
            start[path] += start[row] - place
    return chain, start - start.min()
