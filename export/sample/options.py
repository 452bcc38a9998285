"""The options of `export` that concern data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from ...core.errors import UserError, check_known
from ...core.files import PathLike

_LISTS = ("features", "ignore", "time", "missing", "classes")
_POSITIVE = ("window", "horizon", "stride", "gap_s", "image_size", "tokens", "sample_rate_hz", "clip_s")


@dataclass(frozen=True)
class DataOptions:
    """The options of `export` that concern data. docs/guides/data.md and media.md explain each."""

    label: str | int | Sequence[str | int] | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    time: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str = ""
    window: int | None = None
    horizon: int | None = None
    stride: int | None = None
    gap_s: float | None = None
    features_last: bool | None = None
    task: str | None = None
    classes: Sequence[str] = ()
    scale: bool | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    image_size: int | None = None
    augment: bool = False
    text: str | int | None = None
    tokenizer: PathLike | None = None
    tokens: int | None = None
    sample_rate_hz: int | None = None
    clip_s: float | None = None
    mels: int | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> DataOptions:
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            check_known(name, [each.name for each in fields(cls)], "an option of export")
            if name in _LISTS:
                given[name] = tuple(map(str, [value] if isinstance(value, str | int | float) else value))
            elif name in _POSITIVE and not value > 0:
                raise UserError(f"{name} is {value}. Make it more than 0.")
        if isinstance(labels := given.get("label"), list | tuple):
            given["label"] = tuple(labels) if len(labels) > 1 else next(iter(labels), None)
        reading = cls(**given)
        if reading.task:
            check_known(reading.task, ("classification", "multi-label", "regression", "reconstruction"), "a task")
        reading._check_task()
        if (reading.stride or reading.gap_s) and not reading.window:
            raise UserError("--stride and --gap-s concern windows. Give --window too.")
        if len(reading.mean) != len(reading.std) or not all(each > 0 for each in reading.std):
            raise UserError("Give --mean and --std once for each channel, with every std above 0.")
        if len(set(reading.classes)) < len(reading.classes):
            raise UserError("--classes names a class twice. Name each once.")
        return reading

    def _check_task(self) -> None:
        if self.task == "reconstruction" and (self.label is not None or self.classes or self.horizon or self.augment):
            raise UserError(
                "--task reconstruction learns the input itself, so it takes no --label, --classes, --horizon or "
                "--augment. To leave a column out, give --ignore."
            )
        if self.horizon and not self.window:
            raise UserError("--horizon forecasts from the lines before. Say how many with --window.")
        if self.horizon and (self.classes or self.task not in (None, "regression")):
            raise UserError("--horizon forecasts numbers. Leave out --task and --classes.")
