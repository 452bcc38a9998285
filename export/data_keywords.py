"""The options of export that concern data, as keywords that an editor can complete and check."""

from collections.abc import Sequence
from typing import TypedDict

from ..core.files import PathLike


class DataKeywords(TypedDict, total=False):
    """The fields of `DataOptions`. docs/guides/data.md and media.md explain each."""

    label: str | int | Sequence[str | int] | None
    features: Sequence[str]
    ignore: Sequence[str]
    time: Sequence[str]
    missing: Sequence[str]
    decimal: str
    window: int | None
    horizon: int | None
    stride: int | None
    gap_s: float | None
    features_last: bool | None
    task: str | None
    classes: Sequence[str]
    scale: bool | None
    mean: Sequence[float]
    std: Sequence[float]
    image_size: int | None
    augment: bool
    text: str | int | None
    tokenizer: PathLike | None
    tokens: int | None
    sample_rate_hz: int | None
    clip_s: float | None
    mels: int | None
