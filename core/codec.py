"""B on the wire: float32, or a few bits a number with stochastic rounding and a step size per block."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import seeds
from .errors import PeerError
from .layout import Layout
from .seeds import Floats

BITS = (2, 3, 4, 5, 6, 7, 8, 32)


class _Plan(NamedTuple):
    """Trained blocks are coded. Statistics follow as float32."""

    counts: NDArray[np.int64]
    grids: NDArray[np.float64]
    starts: NDArray[np.int64]
    coded_count: int


@lru_cache(maxsize=8)
def _plan(layout: Layout) -> _Plan:
    trained = [part.block for part in layout.parts if part.block.role == "trained"]
    counts = np.array([block.k for block in trained])
    grids = np.array([block.grid for block in trained])
    return _Plan(counts, grids, np.cumsum(counts) - counts, int(counts.sum()))


def encoded_bytes(layout: Layout, bits: int) -> int:
    if bits == 32:
        return 1 + 4 * layout.k
    plan = _plan(layout)
    return 1 + 2 * len(plan.counts) + -(-plan.coded_count * bits // 8) + 4 * (layout.k - plan.coded_count)


def encode(b: Floats, layout: Layout, bits: int, *key: object) -> bytes:
    """Code B (k,) without bias. `key` seeds the rounding. What is not finite stays so, to be refused."""
    if bits == 32:
        return b"".join([bytes([bits]), b.astype("<f4", copy=False).data])
    plan, top = _plan(layout), 2 ** (bits - 1) - 1
    values = b[: plan.coded_count]
    with np.errstate(all="ignore"):
        steps = np.maximum.reduceat(np.abs(values), plan.starts) / top
        steps = np.where(plan.grids > 0, np.ceil(steps / plan.grids) * plan.grids, steps).astype(np.float32)
        # Rounding up to bfloat16 keeps a multiple of the grid, and keeps every value in range.
        halves = np.where(np.isfinite(steps), (steps.view(np.uint32) + 0xFFFF) >> 16, 0x7FC0).astype("<u2")
        levels = values / _widen(halves).repeat(plan.counts)
        levels += seeds.uniform(len(levels), "rounding", *key)
        levels += top
    codes = np.fmin(np.fmax(levels, 0, out=levels), 2 * top, out=levels).astype(np.uint8)  # NaN, from 0 / 0, gives 0
    packed = np.packbits(np.unpackbits(codes).reshape(-1, 8)[:, 8 - bits :])
    return b"".join([bytes([bits]), halves.data, packed.data, b[plan.coded_count :].astype("<f4").data])


def decode(data: bytes, layout: Layout) -> Floats:
    """B (k,), exactly as every other party decodes it."""
    if not data or data[0] not in BITS:
        raise PeerError("malformed", "the vector names no known coding")
    bits = data[0]
    if len(data) != (expected := encoded_bytes(layout, bits)):
        raise PeerError("wrong-size", f"the vector has {len(data)} bytes, not {expected}")
    if bits == 32:
        b = np.frombuffer(data, "<f4", offset=1)
    else:
        plan = _plan(layout)
        start, stop = 1 + 2 * len(plan.counts), expected - 4 * (layout.k - plan.coded_count)
        b = np.empty(layout.k, np.float32)
        coded = b[: plan.coded_count]
        np.subtract(_unpack(data[start:stop], bits)[: len(coded)], np.float32(2 ** (bits - 1) - 1), out=coded)
        with np.errstate(all="ignore"):
            coded *= _widen(np.frombuffer(data[1:start], "<u2")).repeat(plan.counts)
        b[plan.coded_count :] = np.frombuffer(data[stop:], "<f4")
    if not np.isfinite(b).all():
        raise PeerError("non-finite", "the vector holds NaN or infinity")
    return b


def _widen(halves: NDArray[np.uint16]) -> Floats:
    return (halves.astype(np.uint32) << 16).view(np.float32)


def _unpack(packed: bytes, bits: int) -> NDArray[np.uint8]:
    """Codes of `bits` bits, most significant first, taken a group of whole bytes at a time."""
    count, width = 8 // math.gcd(bits, 8), bits // math.gcd(bits, 8)
    groups = np.frombuffer(packed + bytes(-len(packed) % width), np.uint8).reshape(-1, width)
    codes = np.empty((len(groups), count), np.uint8)
    for index in range(count):
        byte, used = divmod(index * bits, 8)
        code = groups[:, byte] << used
        if used + bits > 8:
            code |= groups[:, byte + 1] >> (8 - used)
        codes[:, index] = code >> (8 - bits)
    return codes.ravel()
