"""B on the wire: float32, or a few bits a number with a step size per block, deflated where that helps."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import PeerError
from . import seeds
from .layout import Layout
from .seeds import Floats

BITS = (2, 3, 4, 5, 6, 7, 8, 32)
_DEFLATED = 0x80


@dataclass(frozen=True)
class Coding:
    """With no `coarseness`, rounding is at random and has no bias.

    With it, numbers go to the nearest multiple of that many times their block's RMS. Most become 0 or one step,
    and deflate to about a bit each; since A is random, the errors do not add up. Only the largest `keep` are kept.
    """

    bits: int = 32
    coarseness: float = 0.0
    keep: float = 1.0

    def __post_init__(self) -> None:
        if self.bits not in BITS or not 0 <= self.coarseness <= 8 or not 0 < self.keep <= 1:
            raise ValueError("there is no such coding")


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


def encode(b: Floats, layout: Layout, coding: Coding, *key: object) -> bytes:
    """Code B (k,). `key` seeds the rounding. What is not finite stays so, to be refused."""
    if coding.keep < 1:
        b, count = b.copy(), _plan(layout).coded_count
        dropped = count - max(1, round(coding.keep * count))
        b[np.argpartition(np.abs(b[:count]), dropped)[:dropped]] = 0
    if coding.bits == 32:
        plain = b"".join([bytes([32]), b.astype("<f4", copy=False).data])
    else:
        plain = _rounded(b, layout, coding, *key)
    if not coding.coarseness and 2 * np.count_nonzero(b) > len(b):
        return plain
    deflater = zlib.compressobj(wbits=-15, strategy=zlib.Z_HUFFMAN_ONLY if coding.coarseness else zlib.Z_RLE)
    return min(plain, bytes([coding.bits | _DEFLATED]) + deflater.compress(plain[1:]) + deflater.flush(), key=len)


def _rounded(b: Floats, layout: Layout, coding: Coding, *key: object) -> bytes:
    bits = coding.bits
    plan, top = _plan(layout), 2 ** (bits - 1) - 1
    values = b[: plan.coded_count]
    with np.errstate(all="ignore"):
        steps = np.maximum.reduceat(np.abs(values), plan.starts) / top
        if coding.coarseness:  # never above the largest value, or a small block would round to nothing
            steps = np.clip(coding.coarseness * np.sqrt(layout.mean_squares(b)), steps, top * steps)
        steps = np.where(plan.grids > 0, np.ceil(steps / plan.grids) * plan.grids, steps).astype(np.float32)
        # Rounding up to bfloat16 keeps a multiple of the grid, and keeps every value in range.
        halves = np.where(np.isfinite(steps), (steps.view(np.uint32) + 0xFFFF) >> 16, 0x7FC0).astype("<u2")
        levels = values / _widen(halves).repeat(plan.counts)
        levels += 0.5 if coding.coarseness else seeds.uniform(len(levels), "rounding", *key)
        levels += top
    codes = np.fmin(np.fmax(levels, 0, out=levels), 2 * top, out=levels).astype(np.uint8)  # NaN, from 0 / 0, gives 0
    packed = np.packbits(np.unpackbits(codes).reshape(-1, 8)[:, 8 - bits :])
    return b"".join([bytes([bits]), halves.data, packed.data, b[plan.coded_count :].astype("<f4").data])


def decode(data: bytes, layout: Layout) -> Floats:
    """B (k,), exactly as every other party decodes it."""
    if not data or (bits := data[0] & ~_DEFLATED) not in BITS:
        raise PeerError("malformed", "the vector names no known coding")
    expected = encoded_bytes(layout, bits)
    if data[0] & _DEFLATED:
        try:
            data = data[:1] + (inflater := zlib.decompressobj(wbits=-15)).decompress(data[1:], expected)
        except zlib.error:
            raise PeerError("malformed", "the vector does not inflate") from None
        if not inflater.eof or inflater.unused_data:
            raise PeerError("wrong-size", f"the vector does not inflate to {expected} bytes")
    if len(data) != expected:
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
