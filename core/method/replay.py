"""Applying log entries to the weights, with the same bits on every platform.

The rule: for each entry in turn, and each of a block's outer products in turn,
w[j*s + i] = float32(w[j*s + i] + float32(B[j] * A[i])).
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, cast

import numpy as np
import xxhash

from . import codec
from .layout import Block, Layout
from .seeds import Floats

_PIECE = 1 << 16  # weights changed at a time, which bounds scratch memory
_BATCH = 1 << 19  # numbers of B decoded at a time


@dataclass(frozen=True)
class Entry:
    """One round's update: which A it used, and the mixed B as coded."""

    draw: int
    b: bytes


def digest(weights: Floats) -> bytes:
    """XXH3-64 of the weights as little-endian float32. It is taken every round, and only has to catch accidents."""
    return xxhash.xxh3_64_digest(weights.data)


def read_weights(file: IO[bytes], weights: Floats) -> None:
    """Fill `weights` from `file` with no second copy. EOFError unless the sizes match."""
    raw, reader = weights.view(np.uint8), cast(io.BufferedIOBase, file)
    filled = sum(reader.readinto(raw[at : at + 4 * _PIECE].data) for at in range(0, len(raw), 4 * _PIECE))
    if filled != len(raw) or file.read(1):
        raise EOFError(f"the weights are not {len(raw)} bytes long")


def replay(weights: Floats, layout: Layout, seed: int, entries: Sequence[Entry]) -> None:
    """Add each entry's B x A to `weights` (d,), in place."""
    at_once = max(1, _BATCH // (layout.k + layout.a_size))
    for first in range(0, len(entries), at_once):
        batch = entries[first : first + at_once]
        b = np.array([codec.decode(entry.b, layout) for entry in batch])
        a = np.array([layout.expand(seed, entry.draw) for entry in batch])
        for part in layout.parts:
            count = len(batch) * part.block.products
            _add_products(
                weights[part.weights], part.block, b[:, part.b].reshape(count, -1), a[:, part.a].reshape(count, -1)
            )


def _add_products(weights: Floats, block: Block, b: Floats, a: Floats) -> None:
    """weights (size,) += the sum over n products of b (n, segments) x a (n, s)."""
    headroom = _headroom(block, b)
    segments = max(1, _PIECE // block.s)
    for first in range(0, block.segments, segments):
        piece = weights[first * block.s : (first + segments) * block.s]
        rows = b[:, first : first + segments]
        if headroom > 0 and max(piece.max(), -piece.min()) < headroom:
            piece += (rows.T @ a).ravel()[: len(piece)]
        else:
            for row, vector in zip(rows, a, strict=True):
                piece += np.dot(row[:, None], vector[None]).ravel()[: len(piece)]


def _headroom(block: Block, b: Floats) -> float:
    """Weights smaller than this take all of b (n, segments) with no rounding, so in any order: as one matmul."""
    if len(b) < 2 or not block.grid or block.a == "gaussian":
        return 0.0
    multiples = b / np.float32(block.grid)
    if (multiples != np.rint(multiples)).any():
        return 0.0
    return block.grid * 2**24 - float(np.abs(b).max(axis=1).sum(dtype=np.float64))
