"""Learns from the sample how its values are to be scaled, and where they lie."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from ...core.errors import UserError
from ...core.rows import Rows, ValueSpan
from ...edge_client.data.ranges import Survey
from ...edge_client.data.table import Array, Dataset, Table, is_divided_already
from .options import DataOptions

_MEASURED_VALUES = 1 << 24
_MOST_SPANS = 256  # unscaled rows with more features share one, to keep the bundle small


def division(table: Table, rows: Rows) -> Literal["all", "uint8", "none"]:
    """What `Rows.divided` is after this sample."""
    if not rows.has_features or rows.columns:
        return "none"
    if table.x.dtype == np.uint8:
        return "all"
    return "uint8" if is_divided_already(table.x) else "none"


def measured(rows: Rows, data: Dataset, reading: DataOptions, *, own_loss: bool, images: bool) -> Rows:
    """`rows` with its scaling and spans. They come from training rows only, spread over the whole sample."""
    chosen = data.train[:: math.ceil(len(data.train) * math.prod(rows.shape) / _MEASURED_VALUES)]
    if not (rows.class_names or rows.reconstructs) and (rows.columns or not own_loss):
        y = data.y[chosen].reshape(-1, rows.target_shape[-1] if rows.target_shape else 1)
        _check_markers(y, [" or ".join(rows.columns.labels) if rows.columns else "y"] * y.shape[1], rows, reading)
        rows = replace(rows, target_spans=_spans(y))
        if not (own_loss or rows.binary):
            mean, std = _moments(y)
            rows = replace(rows, target_mean=mean, target_std=std)
    if not rows.has_features:
        if rows.dtype == "float32" and (reading.scale or reading.mean):
            raise UserError("--scale and --mean cannot be applied to this data. Scale it in the model instead.")
        return rows
    if images and not reading.scale:  # nothing is wanted of them that is worth decoding them for
        return _with_scaling(rows, None, reading)
    stored = rows.by_feature(data.x[chosen])
    names = [f"Feature {place + 1} of x" for place in range(rows.feature_count)]
    _check_markers(stored, list(rows.columns.features) if rows.columns else names, rows, reading)
    x = stored.astype(np.float32) / np.float32(data.divisor or 1)
    if rows.columns and (empty := np.isnan(x).all(axis=0)).any():
        name = rows.columns.features[empty.argmax()]
        raise UserError(f"The column {name} has no values in the training rows. Leave it out with --ignore.")
    rows = _with_scaling(rows, x, reading)
    if images:
        return rows
    return replace(rows, spans=_spans(x if rows.mean or rows.feature_count <= _MOST_SPANS else x.reshape(-1, 1)))


def _with_scaling(rows: Rows, x: Array | None, reading: DataOptions) -> Rows:
    """`x` is (values, features)."""
    count = rows.feature_count
    if reading.mean:
        if len(reading.mean) not in (1, count):
            raise UserError(
                f"Rows have {count} channels, and --mean was given {len(reading.mean)} times. Give one each."
            )
        return replace(rows, mean=tuple(map(float, reading.mean)), std=tuple(map(float, reading.std)))
    if reading.scale is False:  # CSV keeps a mean of 0, so that its missing values still become 0
        return replace(rows, mean=(0.0,) * count, std=(1.0,) * count) if rows.columns else rows
    if x is None or not (reading.scale or rows.columns):
        return rows
    mean, std = _moments(x)
    return replace(rows, mean=mean, std=std)


def _check_markers(values: Array, names: list[str], rows: Rows, reading: DataOptions) -> None:
    """Refuse `values` (n, columns) that hold a well-known marker of missing values, far from a column's others."""
    if "na" in map(str.lower, reading.missing):
        return
    for marker, cells in Survey([values], len(names)).markers().items():
        name = names[int(cells.argmax())]
        subject, fix = (f"The column {name}", f"give --missing={marker:g}") if rows.columns else (name, "replace it")
        raise UserError(
            f"{subject} holds {marker:g}, far from its other values. If that marks a missing value, {fix}. "
            "If it is a real one, give --missing=NA."
        )


def _moments(values: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each column. One that never varies gets a deviation of 1."""
    mean, std = _mean_and_std(values)
    return tuple(mean.tolist()), tuple(np.where(std > 0, std, 1.0).tolist())


def _mean_and_std(values: Array) -> tuple[Array, Array]:
    columns = np.ascontiguousarray(values.T, np.float64)
    mean, std = np.nanmean(columns, axis=1), np.nanstd(columns, axis=1)
    return mean, np.where(std > 1e-7 * abs(mean), std, 0.0)


def _spans(values: Array) -> tuple[ValueSpan, ...]:
    """For each column. The ends are moved outwards to a quarter of a deviation, so that neither is a row's value."""
    spans = []
    for low, high, mean, std in zip(np.nanmin(values, 0), np.nanmax(values, 0), *_mean_and_std(values), strict=True):
        if not std:
            spans.append(ValueSpan(low=float(mean), high=float(mean), mean=float(mean), std=0.0))
            continue
        step, digits = std / 4, 2 - math.floor(math.log10(std))
        ends = (math.ceil(float(low) / step) - 1) * step, (math.floor(float(high) / step) + 1) * step
        spans.append(ValueSpan(*(round(float(each), digits) for each in (*ends, mean, std))))
    return tuple(spans)
