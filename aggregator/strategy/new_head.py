"""The first round of a model with a new head: from the devices' sums to the B that sets it."""

import statistics
from itertools import accumulate

import numpy as np

from ...core.manifest import Manifest
from ...core.method.head import HeadSums, solve
from ...core.method.seeds import Floats
from .guards import ROWS_CAP
from .interface import Mix, RunContext, Updates

_MOST_SIZE = 10.0  # times the median of the devices' mean squared inputs


def solved_head(run: RunContext, manifest: Manifest, weights: Floats, updates: Updates) -> Mix:
    """Each update's `b` is that device's vector of sums. `weights` (d,) are the global model's."""
    assert manifest.head

    def unpacked(vector: np.ndarray) -> HeadSums:
        return HeadSums.from_vector(vector, classes=run.classes, inputs=manifest.head_inputs)

    rows, sizes = {}, {}
    for name, update in updates.items():
        sums = unpacked(update.b)
        if (count := sums.rows.sum() + sums.centred_rows) > 0:
            rows[name], sizes[name] = count, _size(sums) / count
    factors = _guarded(run, rows, sizes) if run.settings.guards and rows else dict.fromkeys(rows, 1.0)
    total = np.zeros(len(next(iter(updates.values())).b))
    for name, factor in factors.items():
        total += factor * updates[name].b.astype(np.float64)
    sums, b = unpacked(total), np.zeros(run.layout.k, np.float32)
    if lacking := [manifest.rows.classes[label] for label in manifest.head.knows if not sums.rows[label]]:
        run.note("", "head not solved", f"it would forget {lacking[0]}, of which no device has enough rows")
        return Mix(b)
    if not (head := solve(sums)):
        run.note("", "head not solved", "devices have enough rows of fewer than two classes")
        return Mix(b)
    starts = [0, *accumulate(tensor.size for tensor in manifest.tensors)]
    parts = {part.weights.start: part for part in run.layout.parts}
    for tensor, wanted in zip((manifest.head.weight, manifest.head.bias), head, strict=True):
        part = parts[starts[tensor]]
        change = wanted - weights[part.weights].reshape(wanted.shape)
        b[part.b] = np.rint((change.T if part.block.rank else change).ravel() / part.block.grid) * part.block.grid
    counted = {name: factor * rows[name] for name, factor in factors.items()}
    return Mix(b, {name: count / sum(counted.values()) for name, count in counted.items()})


def _size(sums: HeadSums) -> float:
    """The sum of the rows' squared lengths. Sums that no rows could give make it infinite."""
    size, largest = sums.products.trace(), np.abs(sums.products).max()
    of_means = (sums.totals**2).sum(axis=1) @ (1 / np.maximum(sums.rows, 1))
    possible = min(sums.rows.min(), sums.centred_rows) >= 0 and max(largest, of_means) <= 1.001 * size
    return float(size) if possible else np.inf


def _guarded(run: RunContext, rows: dict[str, float], sizes: dict[str, float]) -> dict[str, float]:
    """The factor for each device's sums. One that is left out has none."""
    # A device with no class of enough rows sends only its rows' spread, which is smaller, so the median is the upper.
    most_size = _MOST_SIZE * statistics.median_high([size for size in sizes.values() if size < np.inf] or [0])
    most_rows, factors = ROWS_CAP * statistics.median_high(rows.values()), {}
    for name, count in rows.items():
        if sizes[name] > most_size:
            run.note(name, "sums ignored", "they are impossible, or far larger than the others'")
            continue
        if count > most_rows:
            run.note(name, "rows bounded", f"it claims {count:.0f} rows")
        factors[name] = min(1.0, most_rows / count)
    return factors
