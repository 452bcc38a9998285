"""64-bit fingerprints of rows and of runs of samples. Ledgers store them, so a change needs a new cache format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
NO_KEY = 0  # for what is too plain to be told apart by its content, such as a run of zeros

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def mixed(keys: Keys) -> Keys:
    keys = (keys ^ (keys >> _HALF)) * _ODD
    keys ^= keys >> _HALF
    keys *= _ODD
    return keys ^ (keys >> _HALF)


def sample_keys(values: NDArray[Any]) -> Keys:
    """A key (...) for each vector in `values` (..., channels). Numbers count as float32, as the model gets them."""
    with np.errstate(over="ignore", invalid="ignore"):
        bits = np.add(values, np.float32(0), dtype=np.float32).view(np.uint32)  # the sum makes -0 into 0
    weights = mixed(np.arange(1, values.shape[-1] + 1, dtype=np.uint64)) | np.uint64(1)
    return mixed(bits.astype(np.uint64) @ weights + _ODD)


def run_keys(samples: Keys, length: int, least_changes: int) -> Keys:
    """A key (..., n - length + 1) for each run of `length` in `samples` (..., n), or NO_KEY if it hardly varies."""
    count = samples.shape[-1] - length + 1
    keys = samples[..., :count].copy()
    for at in range(1, length):
        keys *= _ODD
        keys += samples[..., at : at + count]
    changes = np.zeros(samples.shape, np.int32)
    np.cumsum(samples[..., 1:] != samples[..., :-1], axis=-1, out=changes[..., 1:])
    keys[changes[..., length - 1 :] - changes[..., :count] < least_changes] = NO_KEY
    return keys


class KeySet:
    """`keys` are the distinct ones in order, and `firsts` says where each first stood among those given."""

    def __init__(self, given: Keys) -> None:
        self.keys, self.firsts = np.unique(given, return_index=True)
        if len(self.keys) and self.keys[0] == NO_KEY:
            self.keys, self.firsts = self.keys[1:], self.firsts[1:]
        # A table of the keys' top bits turns most strangers away, far more quickly than a search.
        bits = min(22, len(self.keys).bit_length() + 5)
        self._shift, self._likely = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._likely[self._tops(self.keys)] = True

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, wanted: Keys) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The places in the flattened `wanted` of the keys that are here, and their places in `keys`."""
        wanted = wanted.ravel()
        at = np.flatnonzero(self._likely[self._tops(wanted)])
        places = np.searchsorted(self.keys, wanted[at]).clip(max=len(self.keys) - 1)
        found = self.keys[places] == wanted[at]
        return at[found], places[found]

    def _tops(self, keys: Keys) -> NDArray[np.int64]:
        return (keys >> self._shift).view(np.int64)
