"""A device's sums for a head in closed form. Like statistics, they are never those of a handful of rows."""

from collections.abc import Iterable

import numpy as np
import xxhash

from ..core.method.head import HeadSums
from ..core.method.layout import FEWEST_STATISTICS_ROWS
from .data.table import Array

_STRIP = 128  # rows of the products that are added at a time, which bounds scratch memory


def head_sums(batches: Iterable[tuple[Array, Array]], *, classes: int, inputs: int) -> HeadSums:
    """Each of `batches` is the head's inputs (n, inputs) and their labels (n,)."""
    rows, totals, products = np.zeros(classes), np.zeros((classes, inputs)), np.zeros((inputs, inputs))
    seen = [set[bytes]() for _ in range(classes)]  # by content, since a stuck sensor repeats one row

    def add_products(left: Array, right: Array) -> None:
        for first in range(0, inputs, _STRIP):
            products[first : first + _STRIP] += left[:, first : first + _STRIP].T @ right

    for z, labels in batches:
        z = z.astype(np.float64)
        add_products(z, z)
        for row, label in zip(z, labels.tolist(), strict=True):
            rows[label] += 1
            totals[label] += row
            if len(seen[label]) < FEWEST_STATISTICS_ROWS:
                seen[label].add(xxhash.xxh3_64_digest(row.tobytes()))
    different = np.array([len(each) for each in seen])
    few = (different > 0) & (different < FEWEST_STATISTICS_ROWS)
    add_products(-totals[few] / rows[few, None], totals[few])
    centred_rows = float((rows[few] - 1).sum())
    rows[few] = totals[few] = 0
    if not rows.any() and (different[few] - 1).sum() < FEWEST_STATISTICS_ROWS:
        products[:], centred_rows = 0, 0.0
    return HeadSums(rows=rows, totals=totals, products=products, centred_rows=centred_rows)
