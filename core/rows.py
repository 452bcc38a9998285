"""What one row of data looks like. The bundle fixes it, so that every device agrees."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rows:
    """With `classes`, y holds class numbers: one, or `target_shape` of them for next-token prediction.

    Without, y is float32: a regression's target, or whatever the user's own loss takes.
    """

    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    dtype: Literal["float32", "int64"] = "float32"
    target_shape: tuple[int, ...] = ()

    @property
    def target_dtype(self) -> str:
        return "int64" if self.classes else "float32"
