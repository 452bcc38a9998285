"""Which rows are held out of training, where the user has not said."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .table import Table

HELD_OUT_SHARE = 0.2


def is_held_out(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """An evenly spread share, by number alone: appending rows moves none. The golden ratio has no period."""
    return (numbers * 0.6180339887498949) % 1 >= 1 - HELD_OUT_SHARE


def split_rows(table: "Table") -> tuple[NDArray[Any], NDArray[Any]]:
    """The numbers of the training rows and of the held-out ones."""
    given = table.held_out if table.is_test is None else table.is_test
    held_out = is_held_out(np.arange(len(table.x))) if given is None else given.astype(bool).ravel()
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
