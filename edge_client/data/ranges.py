"""Values that are no readings, or are in another unit than the sample's. Export and devices share these rules."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.rows import ValueSpan

Array = NDArray[Any]
USUAL_MARKERS = (-32768, -9999, -999.9, -999, -200, -127, -99.9, -99, 999, 999.9, 9999, 32767, 65535, 99999)
_BETWEEN_MARKERS = (-99, 999)
_FAR_DEVIATIONS = 4.5


class Survey:
    """What some columns hold. It is taken a piece at a time, and its size does not grow with the data.

    `spans` are the sample's: one for each column, one for all, or none.
    """

    def __init__(self, pieces: Iterable[Array], columns: int, spans: Sequence[ValueSpan] = ()) -> None:
        """Each piece is (n, columns), with NaN for a missing value."""
        known = [(span.low, span.high, span.mean, span.std) for span in spans] or [(np.inf, -np.inf, np.nan, 0)]
        self._sample_low, self._sample_high, self._mean, self._std = np.array(known).T
        self._low, self._high = np.full(columns, np.inf), np.full(columns, -np.inf)
        self._total, self._readings, self._far = np.zeros((3, columns))
        self._marker_cells: dict[float, Array] = {}
        for piece in pieces:
            self._add(piece)

    def markers(self) -> dict[float, Array]:
        """The markers that were found, each with its count of cells (columns,)."""
        counts = {marker: cells * self._is_apart(marker) for marker, cells in self._marker_cells.items()}
        return {marker: cells for marker, cells in counts.items() if cells.any()}

    def marked(self, values: Array) -> Array:
        """Which of `values` (n, columns) are markers. They need not have been surveyed."""
        found = np.zeros(values.shape, bool)
        for marker, where in _usual_markers_in(values):
            found |= where & self._is_apart(marker)
        return found

    def out_of_range(self) -> list[int]:
        """The columns in which most readings lie outside the sample's range, and far from its mean."""
        return np.flatnonzero(2 * self._far > self._readings).tolist()

    def means(self) -> Array:
        """(columns,) the sample's, or for want of them those of the readings."""
        return np.where(np.isnan(self._mean), self._total / np.maximum(self._readings, 1), self._mean)

    def _add(self, piece: Array) -> None:
        values = piece.astype(np.float64)
        for marker, where in _usual_markers_in(piece):
            self._marker_cells[marker] = self._marker_cells.get(marker, 0) + where.sum(axis=0)
            values[where] = np.nan
        self._low = np.fmin(self._low, np.fmin.reduce(values, axis=0))
        self._high = np.fmax(self._high, np.fmax.reduce(values, axis=0))
        self._total += np.nansum(values, axis=0)
        self._readings += (~np.isnan(values)).sum(axis=0)
        outside = (values < self._sample_low) | (values > self._sample_high)
        far = outside & (abs(values - self._mean) > _FAR_DEVIATIONS * self._std) & (self._std > 0)
        self._far += far.sum(axis=0)

    def _is_apart(self, marker: float) -> Array:
        """(columns,) whether over half the marker's size lies between it and every reading, here and in the sample."""
        low, high = np.minimum(self._low, self._sample_low), np.maximum(self._high, self._sample_high)
        has_range = (low < high) | ~np.isnan(self._mean)  # alone, a column of 0 and 999 could be a switch
        return has_range & (np.maximum(low - marker, marker - high) > abs(marker) / 2)


def _usual_markers_in(values: Array) -> Iterable[tuple[float, Array]]:
    """Each that occurs, and where. A float16 or float32 holds only a number near some of them."""
    if not ((values <= _BETWEEN_MARKERS[0]) | (values >= _BETWEEN_MARKERS[1])).any():
        return
    precision = np.float16 if values.dtype == np.float16 else np.float32
    with np.errstate(over="ignore"):
        rounded, markers = values.astype(precision), np.array(USUAL_MARKERS).astype(precision)
    for marker, stored in zip(USUAL_MARKERS, markers, strict=True):
        if (where := rounded == stored).any():
            yield marker, where
