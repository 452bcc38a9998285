"""The number of every row or line that was seen, by its key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cache import Cache
from . import TRAINED_NUMBER
from .keys import NO_KEY, Keys, KeySet

Numbers = NDArray[np.int32]
BATCH_KEYS = 1 << 18  # each batch is one pass over the ledger, and takes some 60 bytes of memory a key
ENTRY = np.dtype([("key", "<u8"), ("number", "<i4")])

_UNKNOWN = np.iinfo(np.int32).min
_ABSENT_KEPT = 1 << 20
_COMMON_COPIES, _COMMON_SHARE = 5, 0.01


@dataclass
class Count:
    """How one sequence is numbered. `step` is 0 if all of it has one number. A key covers `reach` earlier items too."""

    next: int = 0
    step: int = 1
    reach: int = 0


class Stretch(NamedTuple):
    """The keys of the next items of the sequence that `numbering` counts."""

    keys: Keys
    numbering: Count


class Ledger:
    def __init__(self, cache: Cache, name: str) -> None:
        self._entries = cache.records(f"ledger-{name}", ENTRY, essential=True)
        self._cursor = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, keys: Keys, numbers: NDArray[Any]) -> None:
        keyed = keys != NO_KEY
        entries = np.empty(np.count_nonzero(keyed), ENTRY)
        entries["key"], entries["number"] = keys[keyed], numbers[keyed]
        self._entries.append(entries)

    def sync(self) -> None:
        """Call before anything is trained on."""
        self._entries.sync()

    def entries(self) -> NDArray[Any]:
        return self._entries.read(0, len(self))

    def number(self, stretches: Sequence[Stretch]) -> tuple[Numbers, NDArray[np.bool_]]:
        """The numbers of all the items, and which of them are new and should be added.

        A known item keeps its number, and a new one counts on from its known neighbour. Copies take the first's.
        """
        keys = np.concatenate([stretch.keys for stretch in stretches])
        distinct = KeySet(keys)
        keyed, places = distinct.find(keys)
        numbers = np.full(len(keys), _UNKNOWN, np.int32)
        numbers[keyed] = self._recall(distinct)[places]
        known = numbers != _UNKNOWN
        ends = np.cumsum([len(stretch.keys) for stretch in stretches]).tolist()
        parts = [slice(end - len(stretch.keys), end) for end, stretch in zip(ends, stretches, strict=True)]
        for part, stretch in zip(parts, stretches, strict=True):
            _count_on(numbers[part], known[part], stretch)
        firsts = distinct.firsts[places]
        copied = np.zeros(len(keys), bool)
        copied[keyed] = (firsts != keyed) & ~known[keyed]
        if copied.any():
            # A reading that is this common is a case to learn, and holding out all of its copies would hide it.
            common = distinct.firsts[np.bincount(places) >= max(_COMMON_COPIES, _COMMON_SHARE * len(keys))]
            numbers[common[~known[common]]] = TRAINED_NUMBER
            numbers[keyed] = numbers[firsts]
            for part, stretch in zip(parts, stretches, strict=True):
                _count_back(numbers[part], copied[part], known[part], stretch.numbering)
            numbers[keyed] = numbers[firsts]
        return numbers, ~known & (keys != NO_KEY)

    def is_bloated(self, present: int) -> bool:
        return len(self) > 2 * (present + _ABSENT_KEPT)

    def forget_absent(self, present: Iterable[Keys]) -> None:
        """Keep the batches of keys in `present`, and a million of the latest entries. Logs rotate for years."""

        def kept() -> Iterable[NDArray[Any]]:
            for keys in present:
                distinct = KeySet(keys)
                entries = np.empty(len(distinct), ENTRY)
                entries["key"], entries["number"] = distinct.keys, self._recall(distinct)
                yield entries[entries["number"] != _UNKNOWN]
            yield from self._entries.pieces(max(0, len(self) - _ABSENT_KEPT))

        self._entries.replace(kept())
        self._cursor = 0

    def _recall(self, wanted: KeySet) -> Numbers:
        """After a restart, keys are asked for in the order in which they were added. So each pass goes on."""
        numbers, start = np.full(len(wanted), _UNKNOWN, np.int32), self._cursor
        for first, end in ((start, len(self)), (0, start)):
            for entries in self._entries.pieces(first, end):
                at, places = wanted.find(np.ascontiguousarray(entries["key"]))
                numbers[places] = entries["number"][at]
                if len(at) and (numbers != _UNKNOWN).all():
                    self._cursor = first
                    return numbers
                first += len(entries)
        return numbers


def _count_on(numbers: Numbers, known: NDArray[np.bool_], stretch: Stretch) -> None:
    """Number the items that are not `known`, from the last known one before each or else from the first after."""
    count, places = stretch.numbering, np.arange(len(numbers))
    by_place = count.next + count.step * places
    if not known.any():
        numbers[:] = by_place
    elif not known.all():
        anchors = np.maximum.accumulate(np.where(known, places, known.argmax()))
        numbers[:] = numbers[anchors] + count.step * (places - anchors)
        if not count.step:
            np.copyto(numbers, by_place, where=~known & (stretch.keys != NO_KEY), casting="unsafe")
        _count_back(numbers, known, known, count)
    if count.step:
        count.next = int(numbers[-1]) + count.step


def _count_back(numbers: Numbers, anchors: NDArray[np.bool_], fixed: NDArray[np.bool_], count: Count) -> None:
    """The items that an anchor's key covers were seen with it, though their own keys are new."""
    if count.reach and anchors.any():
        places = np.arange(len(numbers))
        following = np.minimum.accumulate(np.where(anchors, places, len(places) + count.reach)[::-1])[::-1]
        covered = np.flatnonzero((following - places <= count.reach) & ~fixed)
        numbers[covered] = numbers[following[covered]] - count.step * (following[covered] - covered)
