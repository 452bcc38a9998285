"""What one row of data looks like. The bundle fixes it, so that every device agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

MAX_RATE_HZ, MAX_SOUND_RATE_HZ = 768_000, 48_000  # of a file, and of a row
MAX_CLIP_SAMPLES, MAX_MELS = 1 << 20, 256


@dataclass(frozen=True)
class Columns:
    """How the lines of a CSV file become rows. Names are matched whatever their order and letter case.

    A row is one line or, with `window`, that many lines, labelled by the last. Windows start `stride` lines
    apart. Lines more than `gap_s` apart by their `time` columns are never in one window.
    `missing` lists the markers of a missing value, besides the usual ones.
    `header` is all the columns of the sample, in order: a file without a header is read by it.
    `label` is empty if nothing is predicted. With `other_labels`, there is a number to predict in each.
    With `horizon`, labels come from that many lines after the window or, with `every_step`, from each line up to it.
    """

    features: tuple[str, ...]
    label: str
    header: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    window: int = 0
    stride: int = 1
    gap_s: float | None = None
    decimal: Literal["", ".", ","] = ""
    other_labels: tuple[str, ...] = ()
    horizon: int = 0
    every_step: bool = False

    def __post_init__(self) -> None:
        if self.window < 0 or self.stride < 1:
            raise ValueError("a window or its stride is negative")
        if self.horizon < 0 or (self.horizon and not self.window):
            raise ValueError("a horizon is negative, or has no window")

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.other_labels) if self.label else ()

    @property
    def row_lines(self) -> int:
        """How many lines in a row give one row its inputs and targets."""
        return max(1, self.window) + self.horizon

    @property
    def target_lines(self) -> int:
        """How many of those, at the end, hold its targets."""
        return self.horizon if self.every_step else 1


@dataclass(frozen=True)
class Binary:
    """Each output decides between 0 and 1. It is a logit or, with `probabilities`, a number from 0 to 1.

    `classes` names the 0 and the 1 of a single output, if they have names. With `own_loss`, y may hold other numbers.
    """

    classes: tuple[str, ...] = ()
    probabilities: bool = False
    own_loss: bool = False

    def __post_init__(self) -> None:
        if len(self.classes) not in (0, 2):
            raise ValueError("an output decides between two classes")

    def decisions(self, output: NDArray[Any]) -> NDArray[np.int64]:
        return (output > (0.5 if self.probabilities else 0)).astype(np.int64)


@dataclass(frozen=True)
class ValueSpan:
    """Where the sample's values of one feature lie, after any division by 255. `std` is 0 if they never vary."""

    low: float
    high: float
    mean: float
    std: float

    def times(self, factor: float) -> "ValueSpan":
        return ValueSpan(self.low * factor, self.high * factor, self.mean * factor, self.std * factor)


@dataclass(frozen=True)
class Input:
    """A parameter of the model's `forward`, and what it takes for one row. Tokens are below `tokens`."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "int64", "bool"] = "float32"
    tokens: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Text:
    """The CSV columns of a text and its label. The bundle's tokenizer makes the inputs, with the tokens first."""

    column: str
    label: str
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sound:
    """A row is a mono waveform from -1 to 1, at `rate_hz`. The other fields say what the graphs make of it.

    With `mels`, the module gets (log-mel - mean) / std, as (mels, frames) or, with `time_first`, (frames, mels).
    Without, it gets the waveform. With `channels`, there is a first axis of that many copies.
    """

    rate_hz: int
    mels: int = 0
    channels: int = 0
    time_first: bool = False
    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.rate_hz <= MAX_SOUND_RATE_HZ and 0 <= self.mels <= MAX_MELS and self.std > 0):
            raise ValueError("a sound's rate, bands or deviation is out of range")


@dataclass(frozen=True)
class Rows:
    """With `classes`, y holds class numbers: one, or `target_shape` of them for next-token prediction.

    Without, y is float32: a regression's target, the 0s and 1s of a `binary` task, or whatever the user's own loss
    takes. If the model `reconstructs`, y is the row itself, as the model takes it.

    The model takes (x - mean) / std, with a missing value (NaN) as 0.
    `mean` and `std` have a number per feature or channel, to be reshaped to `scaling_shape`; empty, they do
    nothing. They lie along the first axis of a row or, with `features_last`, the last: (time, features).
    The model learns (y - target_mean) / target_std, so a prediction is output * target_std + target_mean;
    these lie along the output's last axis. int64 rows are tokens below `tokens`, and are never scaled.

    Before that, `divided` says which stored values are divided by 255: "all" after a sample of uint8 or images, and
    "none" after any other. It is "uint8" if the sample was pixels from 0 to 1, or is not known.
    `spans` and `target_spans` have an entry for each feature, or one for all, or none if the sample is not known.
    With `numbered`, a label that is a number is known to be a place in `classes`, from 0.
    `augmented` rows are images that are flipped and cropped at random for training.

    With `inputs`, a row is flat: it holds the values of each in turn, unscaled, and the graphs take it apart.
    `text` and `sound` are set for rows that are made from those.
    """

    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    dtype: Literal["float32", "int64"] = "float32"
    target_shape: tuple[int, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    features_last: bool = False
    tokens: int | None = None
    columns: Columns | None = None
    divided: Literal["all", "uint8", "none"] = "uint8"
    spans: tuple[ValueSpan, ...] = ()
    target_spans: tuple[ValueSpan, ...] = ()
    numbered: bool = False
    augmented: bool = False
    inputs: tuple[Input, ...] = ()
    text: Text | None = None
    sound: Sound | None = None
    binary: Binary | None = None
    reconstructs: bool = False

    def __post_init__(self) -> None:
        if bool(self.classes) + bool(self.binary) + self.reconstructs > 1:
            raise ValueError("the rows have several tasks")
        if self.reconstructs and not (self.has_features and math.prod(self.target_shape) == math.prod(self.shape)):
            raise ValueError("the rows cannot be reconstructed")
        if self.inputs and self.shape != (sum(each.size for each in self.inputs),):
            raise ValueError("the inputs do not fill a row")
        if (self.text and not self.inputs) or (self.sound and len(self.shape) != 1):
            raise ValueError("the rows do not suit a text or a sound")
        for mean, std in ((self.mean, self.std), (self.target_mean, self.target_std)):
            if len(mean) != len(std) or not all(each > 0 for each in std):
                raise ValueError("each mean needs a std above 0")
        if self.spans and len(self.spans) not in (1, self.feature_count):
            raise ValueError("the spans do not fit the features")
        if len(self.target_spans) not in (0, 1, *self.target_shape[-1:]):
            raise ValueError("the spans do not fit the targets")

    @property
    def has_features(self) -> bool:
        """Whether a row is readings or pixels, which may be scaled and held against the sample's."""
        return self.dtype == "float32" and not (self.inputs or self.sound)

    @property
    def feature_count(self) -> int:
        return len(self.columns.features) if self.columns else self.shape[self._feature_axis]

    @property
    def _feature_axis(self) -> int:
        return len(self.shape) - 1 if self.features_last else 0

    def class_axis(self, scores_shape: tuple[int, ...]) -> int:
        """A batch's scores may come as (n, H, W, classes), or as PyTorch's losses take them: (n, classes, H, W)."""
        first, last = (len(self.classes), *self.target_shape), (*self.target_shape, len(self.classes))
        return 1 if scores_shape[1:] == first != last else -1

    def by_feature(self, x: NDArray[Any]) -> NDArray[Any]:
        """Rows (n, ...) as (values, feature_count)."""
        return np.moveaxis(x.reshape(-1, *self.shape), 1 + self._feature_axis, -1).reshape(-1, self.feature_count)

    def as_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `by_feature`."""
        others = [length for axis, length in enumerate(self.shape) if axis != self._feature_axis]
        return np.moveaxis(values.reshape(-1, *others, self.shape[self._feature_axis]), -1, 1 + self._feature_axis)

    def by_input(self, x: Any) -> dict[str, Any]:
        """An array or a tensor of flat rows as (n, *shape) for each of `inputs`, still in the type of the rows."""
        ends = accumulate(each.size for each in self.inputs)
        return {
            each.name: x[:, end - each.size : end].reshape(-1, *each.shape)
            for each, end in zip(self.inputs, ends, strict=True)
        }

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that a label may have, whether a softmax or a single sigmoid chooses between them."""
        return self.binary.classes if self.binary else self.classes

    @property
    def choices(self) -> int:
        """How many answers a cross-entropy is over, so a guess has a loss of log(choices). 0 for other losses."""
        return 2 if self.binary and not self.binary.own_loss else len(self.classes)

    @property
    def binary_labels(self) -> int:
        """How many separate labels a binary task has. The pixels of a mask all share one."""
        lengths = [length for length in self.target_shape if length != 1]
        return 0 if not self.binary else lengths[0] if len(lengths) == 1 else 1

    @property
    def tallied_classes(self) -> int:
        """How many classes are counted for accuracy. Binary label j has two: 2j for its 0s, and 2j + 1 for its 1s."""
        return 2 * self.binary_labels or len(self.classes)

    @property
    def target_dtype(self) -> str:
        return "int64" if self.classes else "float32"

    @property
    def scaling_shape(self) -> tuple[int, ...]:
        """The shape in which `mean` and `std` broadcast over a row, or over a batch of rows."""
        return (-1,) if self.features_last else (-1, *[1] * (len(self.shape) - 1))


def packed(inputs: Sequence[Input]) -> Rows:
    """The rows that hold `inputs`. Beside floats, whole numbers travel as float32, which is exact up to 2**24."""
    dtype = "float32" if any(each.dtype == "float32" for each in inputs) else "int64"
    return Rows((sum(each.size for each in inputs),), dtype=dtype, divided="none", inputs=tuple(inputs))
