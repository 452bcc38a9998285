"""A model's several inputs, read as one array so that nothing after the reader need know of them."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.errors import UserError
from ...core.notices import notice
from ...core.rows import Input

if TYPE_CHECKING:
    from .table import Array, Indexed


def squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


class NamedArrays:
    """Rows (n, values) in which a row of each of `arrays` lies flat, one after another. They are joined when read."""

    def __init__(self, arrays: Mapping[str, Any], source: str) -> None:
        self.arrays = {name: _numbers(name, values, source) for name, values in arrays.items()}
        self._source = source
        if len(counts := {len(values) for values in self.arrays.values()}) != 1:
            lengths = ", ".join(f"{name} has {len(values)}" for name, values in self.arrays.items()) or "there are none"
            raise UserError(
                f"The inputs in {source} must have the same number of rows, and {lengths}.",
                notice=notice("wrong shape"),
            )
        self.shape = (counts.pop(), sum(math.prod(values.shape[1:]) for values in self.arrays.values()))
        has_floats = any(values.dtype.kind == "f" for values in self.arrays.values())
        self.dtype = np.dtype(np.float32 if has_floats else np.int64)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: "Array", /) -> "Array":
        parts = [values[rows].reshape(len(rows), math.prod(values.shape[1:])) for values in self.arrays.values()]
        return np.concatenate(parts, axis=1, dtype=self.dtype, casting="unsafe")

    def richest(self) -> "Indexed":
        """The array whose first rows take the most values. It shows best whether rows overlap."""
        first = np.arange(min(len(self), 16))
        return max(self.arrays.values(), key=lambda values: len(np.unique(values[first], return_counts=True)[0]))

    def arranged(self, inputs: Sequence[Input]) -> "NamedArrays":
        """Only the arrays of `inputs`, in their order. Letter case does not count."""
        stored = {name.lower(): values for name, values in self.arrays.items()}
        for each in inputs:
            if (values := stored.get(each.name.lower())) is None:
                raise missing_input(each.name, self._source)
            if squeezed(values.shape[1:]) != squeezed(each.shape):
                raise UserError(
                    f"Rows of {each.name} in {self._source} have shape {values.shape[1:]}, and the model takes "
                    f"{each.shape}. Pad or reshape them, or export the model with this data.",
                    notice=notice("wrong shape"),
                )
        return NamedArrays({each.name: stored[each.name.lower()] for each in inputs}, self._source)


def missing_input(name: str, source: str) -> UserError:
    return UserError(
        f"The model takes an input named {name}, which {source} lacks. Add an array of that name.",
        notice=notice("missing input"),
    )


def _numbers(name: str, values: Any, source: str) -> "Indexed":
    try:
        array = values if isinstance(getattr(values, "dtype", None), np.dtype) else np.asarray(values)
    except ValueError:  # lists of several lengths
        array = np.empty(0, object)
    if not array.shape or array.dtype.kind not in "fiub":
        raise UserError(
            f"{name} in {source} is not an array of numbers. Give it rows of numbers, padded to one length.",
            notice=notice("unreadable file"),
        )
    return array
