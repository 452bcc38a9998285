"""A device's rows, held against the sample: markers of missing values are not learnt, and a wrong unit is reported."""

import logging
import math
from dataclasses import replace

import numpy as np

from ...core.notices import LABEL, notice, warn
from ...core.rows import Rows, ValueSpan
from .ranges import Survey
from .table import Array, Dataset, UnreadableError, pieces, spread

log = logging.getLogger(__name__)

_MOST_COLUMNS_NAMED = 4  # for each kind of fault


def screened(data: Dataset, form: Rows) -> Dataset:
    """`data` less the rows whose target is a marker, and with a `screen` for the markers among its inputs."""
    has_numbers = not (form.class_names or form.reconstructs)
    if has_numbers and (form.target_mean or form.columns):  # a user's own loss may take anything
        data = _without_marked_targets(data, form)
    if not form.has_features:
        return data
    spans = form.spans or _spans_by_scaling(form.mean, form.std)
    if data.x.dtype.itemsize == 1 and data.x.dtype.kind in "ub" and not spans:
        return data
    return replace(data, screen=Screen(data, form, spans))


class Screen:
    """Surveys a bounded share of the rows, so that a growing log is not read whole each round.

    A marker in the other rows is still caught, when its row is drawn for a batch.
    """

    def __init__(self, data: Dataset, form: Rows, spans: tuple[ValueSpan, ...]) -> None:
        self._form, self._named = form, set[int]()
        rows = np.sort(np.concatenate([spread(part, form.shape) for part in (data.train, data.test)]))
        as_stored = [span.times(data.divisor or 1) for span in spans]
        self._survey = Survey((form.by_feature(x) for _, x in pieces(data.x, rows)), form.feature_count, as_stored)
        self._finds_markers = bool(form.spans) or not _markers_are_real(form)
        if self._finds_markers:
            self._name(sum(self._survey.markers().values(), np.zeros(form.feature_count, int)))
        for column in self._survey.out_of_range()[:_MOST_COLUMNS_NAMED]:
            _warn_of_range(form, column)

    def cleaned(self, x: Array) -> Array:
        """Rows (n, *shape) with each marker made a missing value or, where the bundle has no mean, the feature's."""
        if not self._finds_markers or not (marked := self._survey.marked(values := self._form.by_feature(x))).any():
            return x
        self._name(marked.sum(axis=0))
        return self._form.as_rows(np.where(marked, np.nan if self._form.mean else self._survey.means(), values))

    def _name(self, cells: Array) -> None:
        for column in np.flatnonzero(cells).tolist():
            if column not in self._named and len(self._named) < _MOST_COLUMNS_NAMED:
                self._named.add(column)
                _warn_of_markers(self._form, column, cells[column])


def _without_marked_targets(data: Dataset, form: Rows) -> Dataset:
    columns = form.target_shape[-1] if form.target_shape else 1
    targets = (y.reshape(-1, columns) for part in (data.train, data.test) for _, y in pieces(data.y, part))
    survey = Survey(targets, columns, form.target_spans or _spans_by_scaling(form.target_mean, form.target_std))
    if survey.out_of_range():
        _warn_of_range(form, LABEL)
    if not (markers := survey.markers()) or (not form.target_spans and _markers_are_real(form)):
        return data

    def unmarked(rows: Array) -> Array:
        kept = [
            numbers[~survey.marked(y.reshape(-1, columns)).reshape(len(numbers), -1).any(axis=1)]
            for numbers, y in pieces(data.y, rows)
        ]
        return np.concatenate([rows[:0], *kept])

    cells = sum(int(each.sum()) for each in markers.values())
    if len(data.train) and not len(unmarked(data.train)):
        raise UnreadableError(
            f"Every target to train on is {next(iter(markers)):g}, a marker of a missing value. Add labelled rows.",
            notice=notice("missing marker", column=LABEL, cells=cells),
        )
    _warn_of_markers(form, LABEL, cells)
    return replace(data, train=unmarked(data.train), test=unmarked(data.test))


def _spans_by_scaling(means: tuple[float, ...], stds: tuple[float, ...]) -> tuple[ValueSpan, ...]:
    """For a bundle of 0.1.0. A std of exactly 1 was not measured, and a mean from 0 to 1 may be that of a rare flag."""
    if all(mean == 0 and std == 1 for mean, std in zip(means, stds, strict=True)):
        return ()
    return tuple(
        ValueSpan(
            low=min(mean - std, 0 if 0 <= mean <= 1 else math.inf),
            high=max(mean + std, 1 if 0 <= mean <= 1 else -math.inf),
            mean=mean,
            std=0.0 if std == 1 else std,
        )
        for mean, std in zip(means, stds, strict=True)
    )


def _markers_are_real(form: Rows) -> bool:
    """`--missing=NA` says so. A bundle with spans needs no such word: a real marker lies within them."""
    return bool(form.columns) and "na" in map(str.lower, form.columns.missing)


def _warn_of_markers(form: Rows, column: int, cells: int) -> None:
    outcome = "Those rows are left out" if column == LABEL else "They are taken as missing"
    text = "In %s, %d value(s) are a marker such as -9999, far from all readings. %s."
    warn(log, notice("missing marker", column=column, cells=cells), text, _column(form, column), cells, outcome)


def _warn_of_range(form: Rows, column: int) -> None:
    text = "Most values of %s lie far outside the sample's range. Check the unit."
    warn(log, notice("out of range", column=column), text, _column(form, column))


def _column(form: Rows, column: int) -> str:
    if column == LABEL:
        return " or ".join(form.columns.labels) if form.columns else "y"
    return form.columns.features[column] if form.columns else f"feature {column + 1}"
