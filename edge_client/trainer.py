"""Local training and scoring. Only B changes: the graph adds B x A on the fly, so the weights are only read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from ..core.bundle import INFERENCE, Bundle
from ..core.method import seeds
from ..core.method.layout import FEWEST_STATISTICS_ROWS
from ..core.method.seeds import Floats
from ..core.protocol.messages import ClassCounts, Training
from ..core.rows import Rows
from .data.cache import Cache
from .data.media.augmenting import augment
from .data.table import Array, Dataset
from .descent import BatchGradient, Descent
from .engine.loading import Graph, load_graph
from .head_sums import head_sums
from .whitening import Whitener

if TYPE_CHECKING:
    from .trunk.features import Features

_VIEWS, _KEPT_VIEWS = 1 << 16, 4  # of an image; few where a trunk's features are kept for each
_MOST_SUMMED_ROWS = 10_000


class Trained(NamedTuple):
    b: Floats
    loss: float
    loss_before: float


class Batch(NamedTuple):
    """A graph's full batch. Too few rows are repeated, and `mask` is 0 for the repeats."""

    x: Array
    y: Array
    mask: Array


class Summed(NamedTuple):
    vector: Floats
    loss: float


class Scored(NamedTuple):
    rows: int
    loss: float
    tallies: tuple[ClassCounts, ...]


def _drawn(count: int, wanted: int, *key: object) -> Array:
    """Up to `wanted` different numbers below `count`, in random order, at a cost that does not grow with `count`."""
    if count <= 16 * wanted:
        return np.frombuffer(seeds.stream(4 * count, "rows", *key), "<u4").argsort()[:wanted]
    picks = np.frombuffer(seeds.stream(8 * (2 * wanted + 8), "rows", *key), "<u8") % count
    return picks[np.sort(np.unique(picks, return_index=True)[1])[:wanted]].astype(np.int64)


def batches(rows: Array, batch_rows: int, steps: int, *key: object) -> Iterator[Array]:
    """The row numbers for each step, in shuffled passes. With fewer rows than a batch, each step has them all."""
    size = min(batch_rows, len(rows))
    order = rows[:0]
    for step in range(steps):
        if len(order) < size:
            order = np.concatenate([order, rows[_drawn(len(rows), size * (steps - step), *key, step)]])
        yield order[:size]
        order = order[size:]


def _actual_and_predicted(y: Array, output: Array, form: Rows) -> tuple[Array, Array]:
    """As places among `form.tallied_classes`. Both are empty for a regression, or if the output has no such scores."""
    if form.binary:
        y = y.reshape(-1, form.binary_labels)
        zeros, known = 2 * np.arange(form.binary_labels), (y == 0) | (y == 1)
        return (zeros + (y == 1))[known], (zeros + form.binary.decisions(output.reshape(y.shape)))[known]
    if form.classes and output.shape == (*y.shape, len(form.classes)):
        return y, output.argmax(axis=-1)
    return np.empty(0, np.int64), np.empty(0, np.int64)


class Trainer:
    """No call affects the result of another, so devices in one process can share it, from several threads."""

    def __init__(
        self,
        bundle: Bundle,
        layout: str,
        weights: Floats,
        threads: int = 1,
        on_step: Callable[[], None] = lambda: None,
        engine: str = "onnx",
        *,
        cache: Cache | None = None,
    ) -> None:
        """`cache` keeps the features of a frozen trunk. Without one they stay in memory."""
        self._on_step, self._engine = on_step, engine
        self.bundle, self.layout = bundle, bundle.layout(layout)
        self._layout_name, self._threads = layout, threads
        self._weights, self._tensors = weights, bundle.graph_tensors(weights)
        self._no_shift = np.zeros(len(bundle.manifest.rows.classes) or 1, np.float32)
        self._graphs: dict[str, Graph] = {}
        self._features: Features | None = None
        if bundle.manifest.features:
            from .trunk import features

            self._features = features.Features(bundle, cache or Cache(), threads=threads)

    def rest(self) -> None:
        """Free what only new rows need."""
        if self._features:
            self._features.rest()

    def load(self, name: str) -> Graph:
        """Graphs are loaded when first needed."""
        if name not in self._graphs:
            self._graphs[name] = load_graph(self.bundle, name, self._threads, self._engine)
        return self._graphs[name]

    def gradient(
        self, data: Dataset, rows: Array, a: Floats, b: Floats, *key: object, shift: Floats | None = None
    ) -> BatchGradient:
        """Of at most one batch of `rows`, at weights + B x A.

        `key` seeds any dropout. `shift` (classes,) is added to the scores.
        """
        graph, size = self.load(self._layout_name), self.bundle.manifest.graph_rows
        if len(rows) <= size:
            loss, gradient, *moments = graph(
                [*self._tensors, a, b, *self.batch(data, rows, *key), *self.extras(*key, shift=shift)]
            )
            return BatchGradient(loss.item(), gradient, moments)
        loss, gradient = 0.0, np.zeros_like(b)
        moments = [np.zeros((block.rank, block.rank), np.float32) for block in self.layout.blocks if block.rank]
        for first in range(0, len(rows), size):
            found = self.gradient(data, part := rows[first : first + size], a, b, *key, first, shift=shift)
            loss += found.loss * len(part) / len(rows)
            for total, each in zip([gradient, *moments], [found.gradient, *found.moments], strict=True):
                total += each * (len(part) / len(rows))
        return BatchGradient(loss, gradient, moments)

    def train(
        self, data: Dataset, training: Training, seed: int, round: int, name: str, *, stays_here: bool = False
    ) -> Trained:
        """SGD on B from zero. The statistics of a handful of rows are left at zero, unless the result `stays_here`.

        The loss after training is the mean over the later half of the steps. Each was measured on a batch
        before the step that learnt from it, so it costs no further pass; with `exact_loss` one more batch gives it.
        """
        layout, steps, data = self.layout, training.steps, data.screened
        a = layout.expand(seed, training.draw)
        form = self.bundle.manifest.rows
        classes = len(form.classes)
        counts = data.class_counts(classes) if classes else np.ones(1)
        coverage = float((counts > 0).mean())
        whitener = Whitener(layout, classes=form.choices, coverage=coverage) if layout.whitened else None
        descent = Descent(layout, training, weights=self._weights, a=a, whitener=whitener)
        shift = self._log_prior(counts) * training.logit_adjustment if training.logit_adjustment and classes else None
        batch_count = steps + 1 if training.exact_loss else steps
        drawn = batches(data.train, self.bundle.manifest.batch_rows, batch_count, seed, round, name)
        losses = []
        statistics = layout.parts[-1]
        withheld, seen = statistics.block.role == "statistics" and not stays_here, set[bytes]()
        with np.errstate(all="ignore"):  # the aggregator hears of divergence, and acts on it
            for index, rows in enumerate(drawn):
                found = self.gradient(data, rows, a, descent.b, seed, round, name, index, shift=shift)
                losses.append(found.loss)
                if index == steps:
                    break
                descent.step(found)
                if withheld:  # by content, since a stuck sensor repeats one row
                    seen.update(xxhash.xxh3_64_digest(row.tobytes()) for row in self.batch(data, rows).x)
                    withheld = len(seen) < FEWEST_STATISTICS_ROWS
        if withheld:
            descent.b[statistics.b] = 0
        later = losses[steps if training.exact_loss else steps // 2 :]
        return Trained(b=descent.b, loss=sum(later) / len(later), loss_before=losses[0])

    def _log_prior(self, counts: Array) -> Floats:
        """(classes,) log of this device's share of each label, smoothed, over the fleet's share if that is known.

        Added to the scores, it stops the device from unlearning the classes that it has few of.
        """
        shares = (counts + 1) / (counts + 1).sum()
        return np.log(shares / np.array(self.bundle.manifest.class_shares or 1)).astype(np.float32)

    def score(self, data: Dataset) -> Scored:
        form, data = self.bundle.manifest.rows, data.screened
        classes = form.tallied_classes
        counts, total_loss = np.zeros((3, classes), np.int64), 0.0
        for y, losses, output, *_ in self._inferred(data, data.test):
            total_loss += float(losses.sum())
            actual, predicted = _actual_and_predicted(y, output, form)
            for count, labels in zip(counts, (actual, predicted, actual[actual == predicted]), strict=True):
                count += np.bincount(labels.ravel(), minlength=classes)
        tallies = tuple(
            ClassCounts(label=label, actual=actual, predicted=predicted, correct=correct)
            for label, (actual, predicted, correct) in enumerate(counts.T.tolist())
            if actual or predicted
        )
        return Scored(rows=len(data.test), loss=total_loss / max(1, len(data.test)), tallies=tallies)

    def sum_for_head(self, data: Dataset) -> Summed:
        manifest, data, total_loss = self.bundle.manifest, data.screened, 0.0
        rows = data.train[:: 1 + (len(data.train) - 1) // _MOST_SUMMED_ROWS]

        def labelled_inputs() -> Iterator[tuple[Array, Array]]:
            nonlocal total_loss
            for y, losses, _, z in self._inferred(data, rows):
                total_loss += float(losses.sum())
                yield z, y

        sums = head_sums(labelled_inputs(), classes=len(manifest.rows.classes), inputs=manifest.head_inputs)
        if self._features:  # while the trunk is loaded: later, its memory would add to that of training
            self.score(replace(data, test=data.test[:_MOST_SUMMED_ROWS]))
        return Summed(vector=sums.as_vector(), loss=total_loss / len(rows))

    def _inferred(self, data: Dataset, rows: Array) -> Iterator[list[Array]]:
        """A batch at a time: the targets, then each output of the inference graph."""
        size = self.bundle.manifest.graph_rows
        for first in range(0, len(rows), size):
            batch = self.batch(data, part := rows[first : first + size])
            outputs = self.load(INFERENCE)([*self._tensors, batch.x, batch.y])
            yield [each[: len(part)] for each in (batch.y, *outputs)]

    def batch(self, data: Dataset, rows: Array, *key: object) -> Batch:
        """A `key` makes it one for training, and seeds any flips and crops."""
        self._on_step()
        form, size = self.bundle.manifest.rows, self.bundle.manifest.graph_rows
        filled, views = rows if len(rows) == size else np.resize(rows, size), np.zeros(size, int)
        if key and form.augmented:
            views = (seeds.uniform(size, "views", *key) * (_KEPT_VIEWS if self._features else _VIEWS)).astype(int)

        def inputs(rows: Array, views: Array) -> Array:
            data.fill_inputs(rows, x := np.empty((len(rows), *form.shape), form.dtype))
            if views.any():
                augment(x, views)
            return x

        x = self._features.of(data, filled, views, inputs) if self._features else inputs(filled, views)
        data.fill_targets(filled, y := np.empty((size, *form.target_shape), form.target_dtype))
        return Batch(x=x, y=y, mask=(np.arange(size) < len(rows)).astype(np.float32))

    def extras(self, *key: object, shift: Floats | None = None) -> tuple[Floats, Floats]:
        """A training graph's last two inputs: noise and shift."""
        return self.noise(*key), self._no_shift if shift is None else shift

    def noise(self, *key: object) -> Floats:
        if not (size := self.bundle.manifest.noise_size):
            return np.zeros(1, np.float32)
        return np.random.default_rng(list(seeds.stream(8, "noise", *key))).random(size, np.float32)
