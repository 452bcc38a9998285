"""Randomness that every platform reproduces: SHAKE-128 (FIPS 202) of a key in text."""

import hashlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def stream(count: int, *key: object) -> bytes:
    """The first `count` bytes for the key, whose parts are joined by slashes: `edgemapo/A/7/1`."""
    return hashlib.shake_128("/".join(map(str, ("edgemapo", *key))).encode()).digest(count)


def uniform(count: int, *key: object) -> Floats:
    """(count,) values strictly between 0 and 1, from 16 bits each."""
    return np.divide(np.frombuffer(stream(2 * count, *key), "<u2") + np.float32(0.5), 65536, dtype=np.float32)


@cache
def gaussian_table() -> Floats:
    """(256,) the standard normal's quantiles at (i + 0.5) / 256, rounded to multiples of 2^-12.

    No quantile lies near a rounding tie, so the table does not depend on the maths library.
    """
    from statistics import NormalDist  # only the paper's layout pays for this import

    quantiles = [NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)]
    return np.array([round(value * 4096) / 4096 for value in quantiles], np.float32)
