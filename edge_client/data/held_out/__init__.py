"""Which rows are held out of training, where the user has not said.

No held-out row may share samples with a row that is, or ever was, trained on. So rows and lines are numbered in the
order in which they are first seen, and the number decides the side. A `Ledger` knows each by its content, so that it
keeps its number wherever it turns up again: in a trimmed log, in a second export, or as a copy.
"""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.notices import notice, warn

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
TRAINED_NUMBER, HELD_OUT_NUMBER = 0, 3  # one number of each side
UNUSED = 2  # in `Table.held_out`, beside 0 and 1: a row that overlaps a held-out one, and so serves neither side


def is_held_out(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """An evenly spread share, by number alone. The golden ratio has no period."""
    return (numbers * 0.6180339887498949) % 1 >= 1 - HELD_OUT_SHARE


def rows_where(sides: NDArray[Any], side: int) -> NDArray[np.int32]:
    """Like `flatnonzero(sides == side)`, in half of the memory and with no temporary as long as `sides`."""
    step = 1 << 16
    parts = [sides[first : first + step] for first in range(0, len(sides), step)]
    rows, filled = np.empty(sum(int(np.count_nonzero(part == side)) for part in parts), np.int32), 0
    for number, part in enumerate(parts):
        found = np.flatnonzero(part == side)
        rows[filled : filled + len(found)] = found + number * step
        filled += len(found)
    return rows


def explain_none_held_out(source: str, reason: str) -> None:
    text = "Nothing in %s is held out, so it gives no scores: %s. Add data, or set is_test."
    warn(log, notice("nothing held out"), text, source, reason)
